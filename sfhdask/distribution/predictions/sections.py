"""Each group of predictions for one population, as pairs of (model, catalogue) arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.distribution.gaussians import Gaussians, ratio
from sfhdask.distribution.halos.mass_function import MassFunction
from sfhdask.distribution.lines.intensity import intensity_factor
from sfhdask.distribution.lines.kinds import Line
from sfhdask.distribution.model.cgpd import CGPD
from sfhdask.distribution.model.weighting import Weighting
from sfhdask.distribution.predictions.direct import MEDIAN_LUMINOSITIES, VALUE_BINS, Sums

LUMINOSITY_EDGES = np.linspace(-1, 12, 53)
PLANE_TERMS = ("intercept", "first_slope", "second_slope", "scatter")

_MOST_JOINT_REDSHIFTS = 8
_MOST_PLANES = 10
_SAMPLES = 3  # of the model across each bin, whose average then matches a histogram's

Results = dict[str, Any]
"""An array, or a pair of the model's and the catalogue's, for each name."""


@dataclass(frozen=True)
class SideBySide:
    model: CGPD
    sums: Sums
    edges: np.ndarray
    lines: Sequence[Line]
    mass_function: MassFunction

    def densities(self) -> Results:
        model, weighting, options = self.model, self._weighting(), self._options
        components = weighting.components
        fitted = [model.cosmic_density(n, part="fitted", **options) for n in model.properties]
        direct = weighting.total(components.fitted)
        wholes = (
            weighting.whole(components.binned[..., i], components.unbinned[:, i])
            for i in range(len(fitted))
        )
        results: Results = {
            "number_density": (model.number_density(**options).values, direct[:, -1]),
            "cosmic_density": (np.stack(fitted, -1), direct[:, :-1]),
            "whole_density": (
                self._by_property(model.cosmic_density, **options),
                np.stack(list(wholes), -1),
            ),
            "distribution": self._one_property(normalized=False),
        }
        if "edge_share" in fitted[0].attrs:
            results["edge_share"] = np.stack([array.edge_share for array in fitted], -1)
        return results

    def per_halo(self) -> Results:
        weighting = self.model.weighting("catalog", per_halo=True)
        results: Results = {
            "galaxies_per_halo": self.model.galaxies_per_halo().values,
            "per_halo": (
                self._by_property(self.model.per_halo),
                weighting.total(weighting.components.fitted[..., :-1]),
            ),
        }
        if self.lines:
            direct = weighting.total(self._luminosities(1))
            results["luminosity_per_halo"] = self._by_line(self.model.luminosity_per_halo), direct
        return results

    def distributions(self) -> Results:
        weighting = self._weighting(relative=True)
        return {
            "n_rows": self.sums["rows"],
            "share": np.stack([weighting.attrs(n)["share"] for n in self.model.properties], -1),
            "probability": self._one_property(normalized=True),
        }

    def relations(self) -> Results:
        """Each further property against the first, averaged over the bins of the histograms."""
        first, *others = self.model.properties
        if not others:
            return {}
        widths = self.edges[:, 1] - self.edges[:, 0]
        steps = (np.arange(VALUE_BINS * _SAMPLES) + 0.5) / _SAMPLES
        grids = dict(
            zip(self.model.properties, self.edges[:, :1] + widths[:, None] * steps, strict=True)
        )
        along, options = {first: grids[first]}, self._options | {"normalized": True}
        density = _in_bins(self.model.distribution(along, **options).values)
        shares = ratio(density, density.sum(axis=-1, keepdims=True))[:, None]
        curves = [self.model.scaling_relation(n, given=along, **self._options) for n in others]
        mean, spread = (
            _in_bins(np.stack([c[n] for c in curves], 1)) for n in ("mean", "dispersion")
        )
        model = _mean_and_spread(np.vecdot(shares, mean), np.vecdot(shares, mean**2 + spread**2))
        counts = self.sums["joint"][:, 1:]
        powers = ratio(self.sums["related_powers"], counts.sum(axis=-1)[:, :, None])
        direct = _mean_and_spread(powers[:, :, 0], powers[:, :, 1])

        kept = joint_redshifts(len(counts))
        weights = self._weighting(relative=True).normalized().weights()[kept]
        joint = [self._joint(weights, kept, first, name, grids) for name in others]
        area = (widths[0] * widths[1:])[:, None, None]
        direct_joint = ratio(counts, counts.sum(axis=(2, 3), keepdims=True) * area)[kept]
        return {
            "joint": (np.stack(joint, 1), direct_joint),
            "relation_mean": (model[0], direct[0]),
            "relation_dispersion": (model[1], direct[1]),
        }

    def planes(self) -> Results:
        """The catalogue's come from the means and covariances that each bin stores of its rows."""
        if not (planes := plane_pairs(self.model.properties)):
            return {}
        weighting = self._weighting(relative=True)

        def joined(name: str) -> np.ndarray:
            return np.nan_to_num(
                np.stack([part[name].values for part in self.model.populations], 2)
            )

        rows = Gaussians(joined("fitted_mean"), joined("fitted_covariance"))
        counts = (joined("n_galaxies") * weighting.scale[..., None]).reshape(len(rows.means), -1)
        sides = (weighting.components.gaussians, weighting.weights()), (rows, counts)
        kept = [[0, *map(self.model.properties.index, pair)] for pair in planes]
        fits = (np.stack([side.marginal(k).plane(w) for k in kept], 1) for side, w in sides)
        return {"fundamental_plane": tuple(fits)}

    def luminosities(self) -> Results:
        weighting, options = self._weighting(), self._options
        medians = self.sums["median_luminosities"].swapaxes(0, 1)
        counts = [
            histogram @ line.scattered(MEDIAN_LUMINOSITIES.centres, LUMINOSITY_EDGES)
            for line, histogram in zip(self.lines, medians, strict=True)
        ]
        functions = self._by_line(self.model.luminosity_function, edges=LUMINOSITY_EDGES, **options)
        return {
            "luminosity_function": (
                functions.swapaxes(1, 2),
                np.stack(counts, 1) / np.diff(LUMINOSITY_EDGES),
            ),
            "luminosity_density": (
                self._by_line(self.model.luminosity_density, **options),
                weighting.total(self._luminosities(1)),
            ),
        }

    def intensities(self) -> Results:
        weighting, results = self._weighting(), {}
        setting = weighting.components.bins.redshifts, self.model.description.cosmology
        kinds = (
            ("intensity", "Jy/sr", 1),
            ("brightness_temperature", "uK", 1),
            ("shot_noise", "Jy/sr", 2),
        )
        for name, units, power in kinds:
            factors = [
                intensity_factor(line.rest_frequency, *setting, units) for line in self.lines
            ]
            direct = weighting.total(self._luminosities(power)) * np.stack(factors, -1) ** power
            results[name] = self._by_line(getattr(self.model, name), **self._options), direct
        return results

    def bias(self) -> Results:
        weighting, luminosities = self._weighting(relative=True), self._luminosities(1)
        biased = weighting.total(luminosities * self.model.halo_bias().values[..., None])
        direct = ratio(biased, weighting.total(luminosities))
        return {"bias": (self._by_line(self.model.bias, **self._options), direct)}

    def _one_property(self, *, normalized: bool) -> tuple[np.ndarray, np.ndarray]:
        model = [
            self.model.binned_distribution(name, edges, normalized=normalized, **self._options)
            for name, edges in zip(self.model.properties, self.edges, strict=True)
        ]
        counts = self.sums["joint"].sum(axis=2)
        if normalized:
            counts = ratio(counts, counts.sum(axis=-1, keepdims=True))
        return np.stack(model, 1), counts / np.diff(self.edges)

    def _joint(
        self, weights: np.ndarray, kept: np.ndarray, first: str, other: str, grids: dict[str, Any]
    ) -> np.ndarray:
        pair = self._weighting(relative=True).components.marginal(first, other)
        points = np.stack(np.meshgrid(grids[first], grids[other], indexing="ij"), -1).reshape(-1, 2)
        density = np.exp(
            Gaussians(pair.means[kept], pair.covariances[kept]).log_density(weights, points)
        )
        return density.reshape(len(kept), *(VALUE_BINS, _SAMPLES) * 2).mean(axis=(2, 4))

    def _luminosities(self, power: int) -> np.ndarray:
        """The catalogue's sums of L^power, on (redshift, mass_bin, line)."""
        scatter = [line.scatter_moment(power) for line in self.lines]
        return self.sums["luminosity_powers"][:, :, power - 1].swapaxes(1, 2) * scatter

    def _by_property(self, predict: Callable[..., xr.DataArray], **options: Any) -> np.ndarray:
        return np.stack([predict(name, **options) for name in self.model.properties], -1)

    def _by_line(self, predict: Callable[..., xr.DataArray], **options: Any) -> np.ndarray:
        return np.stack([predict(line, **options) for line in self.lines], -1)

    def _weighting(self, *, relative: bool = False) -> Weighting:
        return self.model.weighting(self.mass_function, relative=relative)

    @property
    def _options(self) -> dict[str, Any]:
        return {"mass_function": self.mass_function}


def joint_redshifts(count: int) -> np.ndarray:
    """Which redshifts get two-property distributions."""
    return np.unique(np.linspace(0, count - 1, _MOST_JOINT_REDSHIFTS).round().astype(int))


def plane_pairs(properties: Sequence[str]) -> list[tuple[str, str]]:
    return list(combinations(properties[1:], 2))[:_MOST_PLANES]


def _in_bins(values: np.ndarray) -> np.ndarray:
    return values.reshape(*values.shape[:-1], VALUE_BINS, _SAMPLES)


def _mean_and_spread(mean: np.ndarray, square: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return mean, np.sqrt(np.maximum(square - mean**2, 0))
