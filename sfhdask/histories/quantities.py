"""The kinds of history that are expanded in principal components, and how each is normalised."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import xarray as xr

from sfhdask.catalog.schema import History, require
from sfhdask.catalog.time_grid import TimeGrid, rates
from sfhdask.compute.bins import rows_by_bin
from sfhdask.compute.block_moments import BlockMoments
from sfhdask.compute.jackknife import N_BLOCKS
from sfhdask.compute.moments import Moments, principal_axes
from sfhdask.errors import SfhdaskError, suggest
from sfhdask.kernels.components import CUMULATIVE, MASS, PEAK_MASS, RATE, history_moments
from sfhdask.variables import GALAXY

Quantity = Literal["formed_mass", "sfr", "halo_mass", "stellar_mass"]
Divisor = Literal["final", "peak"]


@dataclass(frozen=True)
class Tally:
    """The moments of some galaxies' normalised histories, and how many had none."""

    moments: Moments
    n_empty: float
    n_invalid: float

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.moments + other.moments,
            self.n_empty + other.n_empty,
            self.n_invalid + other.n_invalid,
        )


@dataclass(frozen=True)
class Normalised:
    """One kind of normalised history on one time grid."""

    quantity: Quantity
    history: History
    grid: TimeGrid
    over: Divisor = "final"

    @classmethod
    def of(
        cls,
        histories: xr.Dataset,
        quantity: Quantity,
        history: History,
        over: Divisor | None = None,
    ) -> Normalised:
        if quantity not in get_args(Quantity):
            raise SfhdaskError(
                f"quantity is {quantity!r}. {suggest(str(quantity), get_args(Quantity))}"
            )
        is_mass = quantity in ("halo_mass", "stellar_mass")
        if over == "peak" and not is_mass:
            raise SfhdaskError(f"normalise_by is 'peak', which {quantity} cannot be. Leave it out.")
        # A stripped satellite once had many times its final halo mass, and would rule the variance.
        over = over or ("peak" if quantity == "halo_mass" else "final")
        return cls(quantity, "main" if is_mass else history, TimeGrid.of(histories), over)

    @property
    def how(self) -> int:
        of_mass = PEAK_MASS if self.over == "peak" else MASS
        return {"formed_mass": CUMULATIVE, "sfr": RATE}.get(self.quantity, of_mass)

    @property
    def attrs(self) -> dict[str, str]:
        return {"quantity": self.quantity, "history": self.history, "normalise_by": self.over}

    def values(self, histories: xr.Dataset) -> xr.DataArray:
        """The stored variable that it comes from."""
        if self.how in (CUMULATIVE, RATE):
            return rates(histories, self.history)
        name = f"{self.quantity}_history"
        require(histories, [name], f"The PCA of {self.quantity}")
        if set(histories[name].dims) != {GALAXY, "time"}:
            raise SfhdaskError(f"{name} needs the dimensions ('galaxy', 'time'). Rename them.")
        return histories[name]

    def tally(self, values: np.ndarray, rows: np.ndarray, weights: np.ndarray | None) -> Tally:
        """Of some rows of float32 values, with those rows' weights."""
        found = history_moments(values, rows, weights, [slice(None)], self.grid.dt, self.how)
        (usable, empty, invalid, n_rows), mean, scatter = (part[0] for part in found)
        return Tally(Moments(usable, mean, scatter, int(n_rows)), empty, invalid)

    def tally_blocks(
        self, values: np.ndarray, rows: np.ndarray, weights: np.ndarray | None, blocks: np.ndarray
    ) -> tuple[BlockMoments, float, float]:
        """The fields of a tally, with the moments of each block kept apart."""
        groups = rows_by_bin(blocks, N_BLOCKS)
        counts, *moments = history_moments(values, rows, weights, groups, self.grid.dt, self.how)
        usable, empty, invalid, n_rows = counts.T
        return BlockMoments(usable, moments[0], moments[1], n_rows), empty.sum(), invalid.sum()


def leading_share(scatter: np.ndarray, n_components: int = 3) -> np.ndarray:
    """At each time, the share of the variance that lies in the first components."""
    variances, axes = principal_axes(scatter)
    leading, total = variances[:n_components] @ axes[:n_components] ** 2, np.diag(scatter)
    return np.divide(leading, total, out=np.ones_like(total), where=total > 0).clip(0, 1)
