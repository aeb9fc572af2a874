"""How many halos each bin of a model stands for, per unit volume."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.distribution.binning import HaloBins
from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.halos.mass_function import MassFunction, mass_function_table
from sfhdask.distribution.halos.models import LOG_MASS, model_bias, model_name
from sfhdask.errors import MissingVariableError, NotApplicableError, SfhdaskError

RESOLVED_PARTICLES = 100
_JOINING_HALOS = 100

# Tables and database dumps usually hold only the galaxies that passed someone's cut.
_FORMATS_WITH_EVERY_HALO = {"lgalaxies", "sage", "santacruz", "tng", "universemachine"}
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)


class HaloWeights:
    """Arrays are on (redshift, mass_bin), and densities are per comoving Mpc^3."""

    def __init__(
        self,
        bins: HaloBins,
        n_halos: np.ndarray | None,
        description: Description,
        complete_range: Sequence[float] | None,
        no_halos: str | None,
    ) -> None:
        self._bins, self._n_halos, self._description = bins, n_halos, description
        self._complete_range, self._no_halos = complete_range, no_halos
        self._by_name: dict[str, np.ndarray] = {}

    @property
    def n_halos(self) -> np.ndarray:
        if self._no_halos:
            raise NotApplicableError(self._no_halos)
        if self._n_halos is None:
            raise MissingVariableError(
                "This needs the number of halos in each bin, which is unknown because the fitted "
                "dataset had no is_central. Add it and fit again."
            )
        return self._n_halos

    def scale(self, mass_function: MassFunction, *, relative: bool = False) -> np.ndarray:
        """What turns a count of the catalogue's galaxies in each bin into a density.

        A ``relative`` one, for averages, may be off by a constant and so needs no volume.
        """
        if not is_catalog(mass_function):
            scale = ratio(self.density(mass_function), self.n_halos, otherwise=0)
            # A redshift with no halos in the bins says nothing of their galaxies, not even zero.
            return np.where(scale.any(axis=1, keepdims=True), scale, np.nan)
        if self._description.sampling == "grid":
            raise NotApplicableError(
                "The catalogue samples halos evenly in mass, so it has no mass function of its "
                'own. Pass mass_function="model", the name of one, or a table.'
            )
        if self._description.volume is None and not relative:
            raise NotApplicableError(
                self._no_halos
                or "The catalogue has no volume, so its own halo counts give no density. Ingest "
                "all the files of the box, or set volume (comoving Mpc^3) or "
                'mass_function="model", in Python or under [options.model_predictions] and '
                "[options.predictions]."
            )
        return np.full(self._bins.shape, 1 / (self._description.volume or 1))

    def density(self, mass_function: MassFunction) -> np.ndarray:
        """Halos in each bin. Below the complete bins, a model or table keeps the catalogue's."""
        if is_catalog(mass_function):
            return self.n_halos * self.scale(mass_function)
        if isinstance(mass_function, xr.DataArray) and "mass_bin" in mass_function.dims:
            return self._already_binned(mass_function)
        if not isinstance(mass_function, str):
            return self._integrate(mass_function)
        if mass_function not in self._by_name:
            self._by_name[mass_function] = self._integrate(mass_function)
        return self._by_name[mass_function]

    def name(self, mass_function: MassFunction) -> str:
        if not isinstance(mass_function, str):
            return "table"
        return model_name("model", self._description) if mass_function == "model" else mass_function

    @cached_property
    def bias(self) -> np.ndarray:
        """Linear halo bias at the centre of each bin."""
        if self._bins.ignores_halos:
            raise MissingVariableError("A bias needs galaxies that were fitted by halo mass.")
        centres = self._bins.coords["mass_bin"]
        rows = model_bias(self._description, self._bins.redshifts)
        return np.array([np.interp(centres, LOG_MASS, row) for row in rows])

    def _integrate(self, mass_function: MassFunction) -> np.ndarray:
        if isinstance(mass_function, str):
            model_name(mass_function, self._description)  # report a wrong name before all else
        complete = self._complete_bins()
        low, width = self._bins.mass_edges[:-1][complete], np.diff(self._bins.mass_edges)[complete]
        nodes = low[:, None] + width[:, None] * (1 + _NODES) / 2
        table = mass_function_table(
            mass_function, self._description, self._bins.redshifts, nodes.ravel()
        )
        density = np.zeros(self._bins.shape)
        density[:, complete] = table.reshape(-1, *nodes.shape) @ _NODE_WEIGHTS * width / 2
        first = int(complete.argmax())
        if first and self._n_halos is not None and self._description.sampling == "box":
            density[:, :first] = self._n_halos[:, :first] * self._per_halo(density, first)
        return density

    def _per_halo(self, density: np.ndarray, first: int) -> np.ndarray | float:
        """What one unresolved halo stands for: with no volume, as much as the lightest resolved."""
        if self._description.volume:
            return 1 / self._description.volume
        n_halos = self.n_halos[:, first:]
        is_joining = (n_halos.cumsum(axis=1) - n_halos < _JOINING_HALOS) & (density[:, first:] > 0)
        modelled, counted = (np.vecdot(x, is_joining) for x in (density[:, first:], n_halos))
        return ratio(modelled, counted, otherwise=0)[:, None]

    def _complete_bins(self) -> np.ndarray:
        low, high = self._complete_range or (self._lowest_complete_mass(), np.inf)
        edges = self._bins.mass_edges
        complete = (edges[:-1] >= low - 1e-9) & (edges[1:] <= high + 1e-9)
        if not complete.any():
            raise NotApplicableError(
                f"No mass bin lies wholly between {low:.2f} and {high:.2f}, where the halos are "
                f"complete. The bins run from {edges[0]:g} to {edges[-1]:g} in log10 Msun."
            )
        return complete

    def _lowest_complete_mass(self) -> float:
        source = self._description
        has_every_halo = source.is_mock or source.source_format in _FORMATS_WITH_EVERY_HALO
        if source.particle_mass and (has_every_halo or source.sampling == "grid"):
            return np.log10(RESOLVED_PARTICLES * source.particle_mass)
        if source.sampling == "grid":
            return -np.inf
        raise NotApplicableError(
            "A mass function from outside the catalogue applies only where the catalogue holds "
            "every halo, and this one does not say where that is. State the range in log10 Msun, "
            "as complete_range=[11, 15] in CGPD(...), or under [options.model_predictions] and "
            "[options.predictions]."
        )

    def _already_binned(self, density: xr.DataArray) -> np.ndarray:
        coords = {name: self._bins.coords[name] for name in ("redshift", "mass_bin")}
        try:
            values = density.sel(coords).transpose(*coords).values
        except KeyError, ValueError:
            values = np.array(np.nan)
        if not (values >= 0).all():
            raise SfhdaskError(
                "Halo densities by bin must cover the model's redshift and mass_bin and be zero or "
                'more. Start from model.halos(...)["halo_density"].'
            )
        return values


def is_catalog(mass_function: MassFunction) -> bool:
    return isinstance(mass_function, str) and mass_function == "catalog"
