"""The Gaussian components of one or more fitted populations, as plain arrays."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations, pairwise

import numpy as np
import xarray as xr

from sfhdask.catalog.sample import ALL
from sfhdask.catalog.selection import Selection
from sfhdask.distribution.binning import HaloBins
from sfhdask.distribution.gaussians import ZERO, Gaussians, Normals, ratio
from sfhdask.distribution.mixtures.schema import MIXTURES
from sfhdask.distribution.properties import Properties, State
from sfhdask.errors import MissingVariableError, SfhdaskError, suggest

_NARROWEST = 1e-30  # a variance that stands in for zero
_NOWHERE = -1e30  # where a distribution puts the galaxies that lack the value
_MOST_RESTORING = 3.0  # dex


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
        self.states = np.concatenate([_states(part) for part in populations], axis=2)
        is_present, used = self.states == State.PRESENT, self.counts[..., None] > 0
        self.gaussians = Gaussians(
            np.where(is_present, joined("means"), ZERO), joined("covariances")
        )
        self.low, self.high = (
            np.where(is_present, np.where(used, joined(name, spread=True), 0), ZERO)
            for name in ("fitted_min", "fitted_max")
        )
        # A joint fit is calibrated as a whole, and mixtures of format 1 give what they always gave.
        bounds = pairwise(np.cumsum([0, *(part.sizes["component"] for part in populations)]))
        self._in_bins = [
            (slice(*span), _values(part, "fitted_sum"))
            for span, part in zip(bounds, populations, strict=True)
            if part.attrs.get("clipping_keeps_sums")
        ]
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
        label = ALL if label in ("centrals and satellites", "satellites and centrals") else label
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

    def having(self, *names: str) -> np.ndarray:
        """Which components have a value of each of these properties, and no zero."""
        return (self.states[..., [self.index(name) for name in names]] == State.PRESENT).all(-1)

    def normals(self, name: str) -> Normals:
        """One property's distribution, in the fitted space."""
        if name not in self._normals:
            self._normals[name] = self.combination({name: 1.0}, 0.0)
        return self._normals[name]

    def combination(
        self, slopes: dict[str, np.ndarray | float], offset: np.ndarray | float
    ) -> Normals:
        """The distribution of offset + sum of slope x property. Arrays are on (redshift, 1, 1)."""
        restoring = np.zeros(self.counts.shape)
        mean = low = high = offset + restoring
        variance = np.full(self.counts.shape, _NARROWEST)
        terms = [(self.index(name), slope) for name, slope in slopes.items()]
        for i, slope in terms:
            ends = slope * self.low[..., i], slope * self.high[..., i]
            mean = mean + slope * self.gaussians.means[..., i]
            restoring = restoring + slope * self._restoring[..., i]
            low, high = low + np.minimum(*ends), high + np.maximum(*ends)
            for j, other in terms:
                variance += slope * other * self.gaussians.covariances[..., i, j]
        mean, low, high = np.where(self.having(*slopes), [mean, low, high], _NOWHERE)
        return Normals(mean, np.sqrt(variance), low, high, restoring)

    @cached_property
    def _restoring(self) -> np.ndarray:
        """Clipping may move a bin's sum toward the catalogue's, but not past it or away from it."""
        shifts = np.zeros(self.low.shape)
        for own, measured in self._in_bins:
            for i in np.flatnonzero(self.properties.logged):
                sigma = np.sqrt(self.gaussians.covariances[..., own, i, i])
                ends = self.low[..., own, i], self.high[..., own, i]
                normals = Normals(self.gaussians.means[..., own, i], sigma, *ends)
                counts = self.counts[..., own]
                sums = [np.vecdot(counts, normals.linear_moment(1, clip=c)) for c in (True, False)]
                totals = np.median([*sums, measured[..., i]], axis=0)
                shifts[..., own, i] = normals.shift_to(counts, totals, _MOST_RESTORING)[..., None]
        return shifts

    def totals(self, name: str, *, clip: bool) -> np.ndarray:
        """The model's sum of a property over each bin's galaxies."""
        normals = self.normals(name)
        if self.properties.logged[self.index(name)]:
            return np.vecdot(self.counts, normals.linear_moment(1, clip=clip))
        return np.vecdot(self.counts * self.having(name), normals.mean)

    def span(self, name: str) -> tuple[float, float]:
        """A property's lowest and highest value among all the fitted galaxies."""
        normals, used = self.normals(name), (self.counts > 0) & self.having(name)
        return (normals.low[used].min(), normals.high[used].max()) if used.any() else (0, 1)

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


def _states(mixtures: xr.Dataset) -> np.ndarray:
    if "states" in mixtures:
        return _values(mixtures, "states")
    return np.zeros(_values(mixtures, "means").shape, np.uint8)


def _tallies(mixtures: xr.Dataset, sums: str, count: str) -> np.ndarray:
    return np.concatenate([_values(mixtures, sums), _values(mixtures, count)[..., None]], axis=-1)
