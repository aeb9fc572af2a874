"""From sums over a model's bins to labelled results, per unit volume or per halo."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.model.components import Components
from sfhdask.distribution.model.labels import per


@dataclass(frozen=True)
class Weighting:
    """``scale`` turns the catalogue's galaxies in each bin into the wanted number of them."""

    components: Components
    scale: np.ndarray
    coords: xr.Coordinates
    """Redshift, and for results per halo the mass bin too."""
    mass_function: str | None
    """Its name, or None for results per halo."""
    is_normalized: bool = False

    def normalized(self) -> Weighting:
        """Rescaled so that each element of a result counts one galaxy."""
        galaxies = self.total(self.components.fitted[..., -1]).reshape(len(self.scale), -1)
        return replace(self, scale=ratio(self.scale, galaxies, otherwise=0), is_normalized=True)

    def weights(self, *having: str) -> np.ndarray:
        """Of the components that have these properties, as a mixture for each result."""
        weights = self.components.counts * self.components.having(*having) * self.scale[..., None]
        return weights.reshape(len(weights), -1) if self.mass_function else weights

    def total(self, per_bin: np.ndarray) -> np.ndarray:
        """Weight an array on (redshift, mass_bin, ...), and unless per halo sum over the bins."""
        return np.einsum(f"zb,zb...->z{'' if self.mass_function else 'b'}...", self.scale, per_bin)

    def units(self, units: str, *divisors: str) -> str:
        return per(
            units, *divisors, "Mpc3" if self.mass_function and not self.is_normalized else "1"
        )

    def attrs(
        self, share_of: str | None = None, per_bin: np.ndarray | None = None, *, whole: bool = False
    ) -> dict[str, Any]:
        """What a result covers: its selection, and the share of ``share_of`` or of the galaxies.

        Under an outside mass function, ``edge_share`` is the part of the result that comes from
        the two outermost bins in use. A large one means that the range of masses cuts it short.
        """
        components = self.components
        attrs: dict[str, Any] = {"selection": "all galaxies" if whole else components.label}
        if not whole:
            column = -1 if share_of is None else components.index(share_of)
            everything = self.whole(components.binned[..., column], components.unbinned[:, column])
            attrs["share_of"] = share_of or "galaxies"
            attrs["share"] = ratio(self.total(components.fitted[..., column]), everything)
        if self.mass_function:
            attrs["mass_function"] = self.mass_function
        if self.mass_function not in (None, "catalog"):
            per_bin = components.fitted[..., -1] if per_bin is None else per_bin
            used = (self.scale > 0) & (components.binned[..., -1] > 0)
            rank = used.cumsum(axis=1)
            is_edge = (rank == 1) | (rank == rank[:, -1:])
            attrs["edge_share"] = ratio(self.total(per_bin * is_edge), self.total(per_bin))
        return attrs

    def whole(self, per_bin: np.ndarray, unbinned: np.ndarray) -> np.ndarray:
        """A total with the galaxies in no mass bin, which only the catalogue's volume can weigh."""
        outside = unbinned * self.scale[:, 0] if self.mass_function == "catalog" else 0
        return self.total(per_bin) + outside

    def label(
        self,
        name: str,
        values: np.ndarray,
        units: str,
        long_name: str,
        attrs: dict[str, Any],
        axes: Mapping[str, xr.Variable] | None = None,
    ) -> xr.DataArray:
        """``values`` has our dimensions, and then the points of any ``axes``."""
        axes = axes or {}
        sizes = dict(self.coords.sizes) | {n: axis.size for n, axis in axes.items() if axis.ndim}
        array = xr.DataArray(
            values.reshape(tuple(sizes.values())),
            self.coords,
            tuple(sizes),
            name,
            {"units": units, "long_name": long_name} | attrs,
        )
        return array.assign_coords(axes) if axes else array
