"""Each group of predictions for one population, beside what was measured from the catalogue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.compute.jackknife import standard_error
from sfhdask.distribution.gaussians import Gaussians, outer, ratio
from sfhdask.distribution.halos.mass_function import MassFunction
from sfhdask.distribution.lines.intensity import intensity_factor
from sfhdask.distribution.lines.kinds import Line
from sfhdask.distribution.model.cgpd import CGPD
from sfhdask.distribution.model.quenching import SSFR_EDGES
from sfhdask.distribution.model.weighting import Weighting
from sfhdask.distribution.predictions.direct import (
    LUMINOSITY_EDGES,
    STELLAR_MASS_EDGES,
    VALUE_BINS,
    Sums,
)

PLANE_TERMS = ("intercept", "first_slope", "second_slope", "scatter")

_MOST_JOINT_REDSHIFTS = 8
_MOST_PLANES = 10
_SAMPLES = 3  # of the model across each bin, whose average then matches a histogram's

Results = dict[str, Any]
"""For each name an array, or a tuple of the model's, the catalogue's, and any uncertainty."""


@dataclass(frozen=True)
class SideBySide:
    model: CGPD
    sums: Sums
    edges: np.ndarray
    lines: Sequence[Line]
    mass_function: MassFunction

    def densities(self) -> Results:
        model, options = self.model, self._options
        fitted = [model.cosmic_density(n, part="fitted", **options) for n in model.properties]
        whole = self._by_property(model.cosmic_density, **options)
        results: Results = {
            "number_density": self._beside(model.number_density(**options), _last, "totals"),
            "cosmic_density": self._beside(np.stack(fitted, -1), lambda t: t[:, :-1], "totals"),
            "whole_density": self._beside(whole, lambda t: t[:, :-1], "whole"),
            "distribution": self._beside(
                self._one_property(normalized=False), lambda n: n / np.diff(self.edges), "counts"
            ),
        }
        if "edge_share" in fitted[0].attrs:
            results["edge_share"] = np.stack([array.edge_share for array in fitted], -1)
        return results

    def per_halo(self) -> Results:
        total = self.model.weighting("catalog", per_halo=True).total
        results: Results = {
            "galaxies_per_halo": self.model.galaxies_per_halo().values,
            "per_halo": (self._by_property(self.model.per_halo), total(self.sums["by_bin"][0])),
        }
        if self.lines:
            direct = total(self.sums["luminosity_by_bin"][0].mT)
            results["luminosity_per_halo"] = self._by_line(self.model.luminosity_per_halo), direct
        return results

    def distributions(self) -> Results:
        def probability(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
            return ratio(counts, totals[:, -1:, None] * np.diff(self.edges))

        weighting, model = self._weighting(), self._one_property(normalized=True)
        return {
            "n_rows": self.sums["rows"][0],
            "share": np.stack([weighting.attrs(n)["share"] for n in self.model.properties], -1),
            "probability": self._beside(model, probability, "counts", "totals"),
        }

    def relations(self) -> Results:
        """Each further property against the first, averaged over the bins of the histograms."""
        first, *others = self.model.properties
        if not others:
            return {}
        steps = (np.arange(VALUE_BINS * _SAMPLES) + 0.5) / _SAMPLES
        along = {first: self.edges[0, 0] + (self.edges[0, 1] - self.edges[0, 0]) * steps}
        density = _in_bins(self.model.distribution(along, normalized=True, **self._options).values)
        shares = ratio(density, density.sum(axis=-1, keepdims=True))[:, None]
        curves = [self.model.scaling_relation(n, given=along, **self._options) for n in others]
        mean, spread = (
            _in_bins(np.stack([c[n] for c in curves], 1)) for n in ("mean", "dispersion")
        )
        powers = [np.vecdot(shares, power) for power in (mean**0, mean, mean**2 + spread**2)]
        model = np.stack(powers, axis=-2)

        kept, widths = joint_redshifts(len(model)), self.edges[:, 1] - self.edges[:, 0]
        area = (widths[0] * widths[1:])[:, None, None]
        everyone = self.sums["totals"].sum(axis=0)[kept, -1, None, None, None]
        joint = np.array([[self._joint(z, other) for other in others] for z in kept])
        return {
            "joint": (joint / area, ratio(self.sums["joint"][0, kept, 1:], everyone * area)),
            "relation_mean": self._beside(_mean(model), _mean, "related"),
            "relation_dispersion": self._beside(_spread(model), _spread, "related"),
        }

    def planes(self) -> Results:
        """Among the galaxies that have a value of every property."""
        names, weighting = self.model.properties, self._weighting()
        if not (planes := plane_pairs(names)):
            return {}
        counts = self.sums["products"][0, :, :1, 0]
        products = ratio(self.sums["products"][0], counts[..., None], otherwise=0)[:, None]
        means = products[..., 0, 1:]
        rows = Gaussians(means, products[..., 1:, 1:] - outer(means, means))
        sides = (weighting.components.gaussians, weighting.weights(*names)), (rows, counts)
        kept = [[0, *map(names.index, pair)] for pair in planes]
        fits = (np.stack([side.marginal(k).plane(w) for k in kept], 1) for side, w in sides)
        return {"fundamental_plane": tuple(fits)}

    def quenching(self) -> Results:
        if "ssfr" not in self.sums:
            return {}

        def share(counts: np.ndarray) -> np.ndarray:
            return ratio(counts[..., 0], counts[..., 1])

        def per_dex(counts: np.ndarray, with_stars: np.ndarray) -> np.ndarray:
            return ratio(counts, with_stars[:, 1:] * np.diff(SSFR_EDGES))

        overall, binned = (
            self.model.quenched_fraction(edges, **self._options)
            for edges in (None, STELLAR_MASS_EDGES)
        )
        ssfr = self.model.ssfr_distribution(**self._options)
        return {
            "overall_quenched_fraction": self._beside(overall, share, "with_stars"),
            "quenched_fraction": self._beside(binned, share, "by_stars"),
            "ssfr_distribution": self._beside(ssfr, per_dex, "ssfr", "with_stars"),
        }

    def stellar_to_halo(self) -> Results:
        """Satellites have none."""
        roles = [selection.role for selection in self.model.components.selections]
        if "stars" not in self.sums or None in roles:
            return {}
        mean = spread = np.full(self.model.components.bins.shape, np.nan)
        if "centrals" in roles:
            mean, spread = (self.model.stellar_to_halo()[n].values for n in ("mean", "dispersion"))
        return {
            "stellar_to_halo": self._beside(mean, _mean, "stars"),
            "stellar_to_halo_dispersion": self._beside(spread, _spread, "stars"),
        }

    def luminosities(self) -> Results:
        options, widths = self._options, np.diff(LUMINOSITY_EDGES)
        functions = self._by_line(self.model.luminosity_function, edges=LUMINOSITY_EDGES, **options)
        density = self._by_line(self.model.luminosity_density, **options)
        return {
            "luminosity_function": self._beside(
                functions.mT, lambda counts: counts / widths, "luminosity_counts"
            ),
            "luminosity_density": self._beside(density, lambda sums: sums[..., 0], "luminosities"),
        }

    def intensities(self) -> Results:
        def converted(name: str, units: str, power: int) -> tuple[np.ndarray, ...]:
            model = self._by_line(getattr(self.model, name), **self._options)
            setting = self.model.redshifts, self.model.description.cosmology, units
            each = [intensity_factor(line.rest_frequency, *setting) for line in self.lines]
            factors = np.stack(each, -1) ** power
            return self._beside(model, lambda sums: sums[..., power - 1] * factors, "luminosities")

        kinds = ("intensity", "Jy/sr", 1), ("brightness_temperature", "uK", 1)
        return {kind[0]: converted(*kind) for kind in (*kinds, ("shot_noise", "Jy/sr", 2))}

    def bias(self) -> Results:
        model = self._by_line(self.model.bias, **self._options)
        return {"bias": self._beside(model, lambda s: ratio(s[..., 2], s[..., 0]), "luminosities")}

    def _beside(
        self, model: Any, statistic: Callable[..., np.ndarray], *names: str
    ) -> tuple[np.ndarray, ...]:
        """The model's values, with a statistic of some of the sums and its standard error."""
        sums, model = [self.sums[name] for name in names], np.asarray(model)
        counts = self.sums["totals"][..., -1].reshape(-1, len(model), *[1] * (model.ndim - 1))
        direct = statistic(*(values.sum(axis=0) for values in sums))
        return model, direct, standard_error(statistic, *sums, counts=counts)

    def _one_property(self, *, normalized: bool) -> np.ndarray:
        model = [
            self.model.binned_distribution(name, edges, normalized=normalized, **self._options)
            for name, edges in zip(self.model.properties, self.edges, strict=True)
        ]
        return np.stack(model, 1)

    def _joint(self, z: int, other: str) -> np.ndarray:
        """The share of the galaxies in each bin of the first property and of another."""
        names, weighting = (self.model.properties[0], other), self._weighting().normalized()
        pair, edges = (
            weighting.components.marginal(*names),
            self.edges[self.model.properties.index(other)],
        )
        own = Gaussians(pair.means[z].reshape(-1, 2), pair.covariances[z].reshape(-1, 2, 2))
        return own.histogram(weighting.weights(*names)[z], self.edges[0], edges)

    def _by_property(self, predict: Callable[..., xr.DataArray], **options: Any) -> np.ndarray:
        return np.stack([predict(name, **options) for name in self.model.properties], -1)

    def _by_line(self, predict: Callable[..., xr.DataArray], **options: Any) -> np.ndarray:
        return np.stack([predict(line, **options) for line in self.lines], -1)

    def _weighting(self) -> Weighting:
        return self.model.weighting(self.mass_function, relative=True)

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


def _last(totals: np.ndarray) -> np.ndarray:
    return totals[:, -1]


def _mean(powers: np.ndarray) -> np.ndarray:
    """From sums of the powers 0, 1 and 2, on (..., power, bin)."""
    return ratio(powers[..., 1, :], powers[..., 0, :])


def _spread(powers: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(ratio(powers[..., 2, :], powers[..., 0, :]) - _mean(powers) ** 2, 0))
