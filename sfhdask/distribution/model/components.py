"""The Gaussian components of one or more fitted populations, as plain arrays."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import xarray as xr

from sfhdask.catalog.sample import ALL
from sfhdask.catalog.selection import Selection
from sfhdask.distribution.binning import HaloBins
from sfhdask.distribution.gaussians import Gaussians, Normals, ratio
from sfhdask.distribution.mixtures.schema import MIXTURES
from sfhdask.distribution.properties import Properties
from sfhdask.errors import MissingVariableError, SfhdaskError, suggest

_NARROWEST = 1e-30  # a variance that stands in for zero


class Components:
    """Arrays on (redshift, mass_bin, component), with the populations' components side by side.

    ``counts`` is the number of the catalogue's galaxies in each component.
    """

    def __init__(self, populations: Sequence[xr.Dataset]) -> None:
        first = populations[0]
        self.bins, self.properties = HaloBins.of(first), Properties.of(first)
        self.selections = [Selection.from_attrs(part.attrs) for part in populations]
        self._samples = [part.attrs.get("sample", ALL) for part in populations]
        self.no_halos: str | None = first.attrs.get("no_halos")
        """Why the halos and volume are unknown, if the sample is the cause."""
        self._check_disjoint(populations)

        def joined(name: str, *, spread: bool = False) -> np.ndarray:
            arrays = [_values(part, name) for part in populations]
            if spread:
                sizes = [part.sizes["component"] for part in populations]
                arrays = [a[:, :, None].repeat(n, 2) for a, n in zip(arrays, sizes, strict=True)]
            return np.concatenate(arrays, axis=2)

        self.counts = joined("weights") * joined("n_galaxies", spread=True)
        self.gaussians = Gaussians(joined("means"), joined("covariances"))
        used = self.counts[..., None] > 0
        self.low = np.where(used, joined("fitted_min", spread=True), 0)
        self.high = np.where(used, joined("fitted_max", spread=True), 0)
        masses = np.nan_to_num(joined("mean_log_halo_mass", spread=True))
        self.log_halo_mass = np.vecdot(self.bin_shares(), masses)
        self.n_halos = _values(first, "n_halos") if "n_halos" in first else None

        # Direct tallies. The last axis holds each property's linear sum, and then the count.
        self.fitted = np.sum(
            [_tallies(part, "fitted_sum", "n_galaxies") for part in populations], 0
        )
        self.binned = _tallies(first, "fitted_sum", "n_galaxies")
        self.binned += _tallies(first, "remainder_sum", "remainder_count")
        self.unbinned = _tallies(first, "unbinned_sum", "unbinned_count")
        self._marginals: dict[tuple[str, ...], Gaussians] = {}
        self._normals: dict[str, Normals] = {}

    @property
    def label(self) -> str:
        label = " and ".join(selection.label for selection in self.selections)
        narrower = dict.fromkeys(sample for sample in self._samples if sample != ALL)
        return f"{label}, among {' or '.join(narrower)}" if narrower else label

    def index(self, name: str) -> int:
        names = self.properties.names
        if name not in names:
            raise MissingVariableError(
                f"The model has no property {name!r}. {suggest(str(name), names)} "
                "To add one, fit the mixtures with it among the properties."
            )
        return names.index(name)

    def marginal(self, *names: str) -> Gaussians:
        if not names or len(set(names)) < len(names):
            raise SfhdaskError(f"The properties are {list(names)}. Name one or more, each once.")
        if names not in self._marginals:
            self._marginals[names] = self.gaussians.marginal([self.index(name) for name in names])
        return self._marginals[names]

    def normals(self, name: str) -> Normals:
        """One property's distribution, in the fitted space."""
        if name not in self._normals:
            self._normals[name] = self.combination({name: 1.0}, 0.0)
        return self._normals[name]

    def combination(
        self, slopes: dict[str, np.ndarray | float], offset: np.ndarray | float
    ) -> Normals:
        """The distribution of offset + sum of slope x property. Arrays are on (redshift, 1, 1)."""
        mean = low = high = offset + np.zeros(self.counts.shape)
        variance = np.full(self.counts.shape, _NARROWEST)
        terms = [(self.index(name), slope) for name, slope in slopes.items()]
        for i, slope in terms:
            ends = slope * self.low[..., i], slope * self.high[..., i]
            mean = mean + slope * self.gaussians.means[..., i]
            low, high = low + np.minimum(*ends), high + np.maximum(*ends)
            for j, other in terms:
                variance += slope * other * self.gaussians.covariances[..., i, j]
        return Normals(mean, np.sqrt(variance), low, high)

    def totals(self, name: str, *, clip: bool) -> np.ndarray:
        """The model's sum of a property over each bin's galaxies."""
        normals = self.normals(name)
        if self.properties.logged[self.index(name)]:
            return np.vecdot(self.counts, normals.linear_moment(1, clip=clip))
        return np.vecdot(self.counts, normals.mean)

    def span(self, name: str) -> tuple[float, float]:
        """A property's lowest and highest value among all the fitted galaxies."""
        normals, used = self.normals(name), self.counts > 0
        return normals.low[used].min(), normals.high[used].max()

    def bin_shares(self) -> np.ndarray:
        """Each component's share of its bin."""
        return ratio(self.counts, self.counts.sum(axis=-1, keepdims=True), otherwise=0)

    def _check_disjoint(self, populations: Sequence[xr.Dataset]) -> None:
        for one, other in combinations(self.selections, 2):
            if {one.role, other.role} != {"centrals", "satellites"}:
                raise SfhdaskError(
                    f"{one.label.capitalize()} and {other.label} can overlap, so their total would "
                    "count galaxies twice. Add a model of centrals to one of satellites."
                )
        for part in populations[1:]:
            same = part["property"].values.tolist() == list(self.properties.names) and all(
                name not in populations[0].variables or _close(part, populations[0], name)
                for name in ("redshift", "mass_low", "mass_high", "is_logged", "n_halos")
            )
            if not same:
                raise SfhdaskError(
                    "The populations differ in their properties, bins or halos. Fit both to one "
                    "catalogue with the same properties, mass_edges and redshift_edges."
                )


def _close(one: xr.Dataset, other: xr.Dataset, name: str) -> bool:
    comparable = name in one.variables and one[name].shape == other[name].shape
    return comparable and np.allclose(one[name].values, other[name].values)


def _values(mixtures: xr.Dataset, name: str) -> np.ndarray:
    return mixtures.variables[name].transpose(*MIXTURES[name].dims).values


def _tallies(mixtures: xr.Dataset, sums: str, count: str) -> np.ndarray:
    return np.concatenate([_values(mixtures, sums), _values(mixtures, count)[..., None]], axis=-1)
