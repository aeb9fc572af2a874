"""Emission lines: how a galaxy's luminosity follows from its properties and redshift."""

import abc
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from sfhdask.distribution.gaussians import LN10, Normals
from sfhdask.distribution.lines.intensity import LUMINOSITY_UNITS, solar_luminosities
from sfhdask.distribution.model.components import Components
from sfhdask.errors import SfhdaskError

Coefficient = float | Callable[[Any], Any]
"""A number, or a function of redshift."""

_NARROWEST_SCATTER = 1e-12
_STEP = 0.005  # dex: the grid on which quasi-random luminosities are counted before scattering


@dataclass(frozen=True, kw_only=True)
class Line(abc.ABC):
    """What every relation declares. Predictions are in Lsun, whatever its own ``units``."""

    name: str
    rest_frequency: float
    """In GHz."""
    units: str = "Lsun"
    """Of the relation: "Lsun" or "erg/s" for L, and "K km/s pc2" for L'."""
    scatter: float = 0.0
    """Lognormal, in dex, and independent from galaxy to galaxy."""
    scatter_preserves: Literal["median", "mean"] = "median"
    """Whether the relation gives the median or the mean luminosity at given properties."""
    imf: str = "not stated"
    helium: str = "not stated"
    dust: str = "not stated"
    calibration: str = "not stated"
    """The galaxies and redshifts for which the relation was derived."""
    calibrated: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The same in numbers: the lowest and highest "redshift", or value of any property."""
    reference: str = ""
    h2_includes_helium: bool | None = None
    """The convention that the relation expects of ``h2_mass``. None converts nothing."""
    h2_factor: float = 1.0
    """What ``h2_mass`` is multiplied by first. It is set to suit each catalogue."""
    caveat: str = ""
    """Where a use of the relation goes beyond its calibration. It is set for each use."""

    def __post_init__(self) -> None:
        checks = {
            "units": (self.units in LUMINOSITY_UNITS, f"one of {LUMINOSITY_UNITS}"),
            "rest_frequency": (0 < self.rest_frequency < 1e8, "a positive number of GHz"),
            "scatter": (0 <= self.scatter < np.inf, "a number of dex, zero or more"),
            "scatter_preserves": (self.scatter_preserves in ("median", "mean"), "median or mean"),
        }
        for option, (is_valid, wanted) in checks.items():
            if not is_valid:
                raise SfhdaskError(
                    f"The line {self.name!r} has {option} = {getattr(self, option)!r}. "
                    f"Give {wanted}."
                )

    @property
    @abc.abstractmethod
    def needs(self) -> tuple[str, ...]:
        """The properties that the luminosity depends on."""

    def median_luminosity(self, galaxies: Mapping[str, Any], redshift: Any) -> Any:
        """In Lsun, for galaxies with these properties (not their logarithms)."""
        values = {name: galaxies[name].astype(float) for name in self.needs}
        if "h2_mass" in values:
            values["h2_mass"] = values["h2_mass"] * self.h2_factor
        luminosity = self._relation(values, redshift) * 10**self._log_shift
        if isinstance(luminosity, xr.DataArray):  # it would keep a property's labels
            luminosity.attrs = {"units": "Lsun", "long_name": f"median {self.name} luminosity"}
            luminosity.name = "luminosity"
        return luminosity

    def scatter_moment(self, power: float) -> float:
        """The mean of (luminosity / its median)^power."""
        return float(np.exp((power * LN10 * self.scatter) ** 2 / 2))

    def scattered(self, log_median: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """The chance of each log10 median luminosity to land in each interval."""
        width = max(self.scatter, _NARROWEST_SCATTER)
        return np.diff(ndtr((edges - log_median[:, None]) / width))

    @abc.abstractmethod
    def totals(self, components: Components, power: float, *, clip: bool) -> np.ndarray:
        """The sum of L^power over each bin's galaxies."""

    @abc.abstractmethod
    def counts(self, components: Components, edges: np.ndarray) -> np.ndarray:
        """Each bin's galaxies between edges in log10 Lsun."""

    @abc.abstractmethod
    def _relation(self, galaxies: Mapping[str, Any], redshift: Any) -> Any: ...

    @property
    def _log_shift(self) -> float:
        """From the relation's own value to the median in Lsun."""
        to_median = -LN10 * self.scatter**2 / 2 if self.scatter_preserves == "mean" else 0
        return np.log10(solar_luminosities(self.units, self.rest_frequency)) + to_median


@dataclass(frozen=True, kw_only=True)
class PowerLawLine(Line):
    """log10 L = intercept + the sum of slope x log10(property), which has closed forms.

    Parameters
    ----------
    intercept, slopes
        Numbers, or functions of redshift. The slopes are by property.
    name, rest_frequency
        What results call the line, and its frequency in GHz.
    units, scatter, scatter_preserves
        "Lsun", "erg/s" or "K km/s pc2"; lognormal scatter in dex; and whether the relation
        gives the "median" or the "mean".

    Examples
    --------
    >>> line = sfhdask.PowerLawLine(name="X", rest_frequency=100, intercept=7, slopes={"sfr": 1})
    >>> line.needs
    ('sfr',)
    """

    intercept: Coefficient
    slopes: Mapping[str, Coefficient]

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(self.slopes)

    def totals(self, components: Components, power: float, *, clip: bool) -> np.ndarray:
        moments = self._log_median(components).linear_moment(power, clip=clip)
        return np.vecdot(components.counts, moments) * self.scatter_moment(power)

    def counts(self, components: Components, edges: np.ndarray) -> np.ndarray:
        median = self._log_median(components)
        scattered = Normals(
            median.mean, np.hypot(median.sigma, self.scatter), median.low, median.high
        )
        return scattered.count_between(components.counts, edges, clip=False)

    def _relation(self, galaxies: Mapping[str, Any], redshift: Any) -> Any:
        luminosity = 10.0 ** _at(self.intercept, redshift)
        for name, slope in self.slopes.items():
            luminosity = luminosity * galaxies[name] ** _at(slope, redshift)
        return luminosity

    def _log_median(self, components: Components) -> Normals:
        for name in self.slopes:
            if not components.properties.logged[components.index(name)]:
                raise SfhdaskError(
                    f"{name} was fitted without a logarithm, so the power law {self.name!r} has no "
                    "closed form. Write it as a FunctionLine."
                )
        redshift = components.bins.redshifts[:, None, None]
        slopes = {name: _at(slope, redshift) for name, slope in self.slopes.items()}
        shift = self._log_shift + slopes.get("h2_mass", 0) * np.log10(self.h2_factor)
        return components.combination(slopes, _at(self.intercept, redshift) + shift)


@dataclass(frozen=True, kw_only=True)
class FunctionLine(Line):
    """Any relation, integrated by quasi-Monte Carlo.

    Parameters
    ----------
    function, properties
        ``function(galaxies, redshift)`` gets a dict of these properties, not their logarithms,
        and returns an array of luminosities.
    name, rest_frequency
        What results call the line, and its frequency in GHz.
    units, scatter, scatter_preserves
        "Lsun", "erg/s" or "K km/s pc2"; lognormal scatter in dex; and whether the relation
        gives the "median" or the "mean".

    Examples
    --------
    >>> def capped(galaxies, redshift):
    ...     return 1e7 * galaxies["sfr"].clip(max=10)
    >>> sfhdask.FunctionLine(name="X", rest_frequency=100, function=capped, properties="sfr").needs
    ('sfr',)
    """

    function: Callable[[Mapping[str, Any], Any], Any]
    properties: Sequence[str]
    log2_points: int = 11
    """Each Gaussian component is sampled at 2 to this power points."""

    @property
    def needs(self) -> tuple[str, ...]:
        return (self.properties,) if isinstance(self.properties, str) else tuple(self.properties)

    def totals(self, components: Components, power: float, *, clip: bool) -> np.ndarray:
        totals = np.zeros(components.bins.shape)
        for index, counts, luminosity in self._sampled(components, clip):
            totals[index] = counts @ np.mean(luminosity**power, axis=1)
        return totals * self.scatter_moment(power)

    def counts(self, components: Components, edges: np.ndarray) -> np.ndarray:
        reach = 6 * self.scatter + _STEP
        fine = np.union1d(np.arange(edges[0] - reach, edges[-1] + reach, _STEP), edges)
        thresholds = 10**fine
        result = np.zeros((*components.bins.shape, len(fine) - 1))
        for index, counts, luminosity in self._sampled(components, False):
            below = [np.searchsorted(row, thresholds) for row in np.sort(luminosity)]
            result[index] = counts @ np.diff(below) / luminosity.shape[1]
        return result @ self.scattered((fine[1:] + fine[:-1]) / 2, edges)

    def _relation(self, galaxies: Mapping[str, Any], redshift: Any) -> Any:
        return self.function(galaxies, redshift)

    def _sampled(
        self, components: Components, clip: bool
    ) -> Iterator[tuple[tuple[int, int], np.ndarray, np.ndarray]]:
        """Each bin's index, its components' counts, and luminosities on (component, point)."""
        gaussians = components.marginal(*self.needs)
        factors = np.linalg.cholesky(gaussians.covariances)
        normals = _quasi_normals(len(self.needs), self.log2_points)
        for z, b in np.argwhere(components.counts.any(axis=-1)):
            used = z, b, components.counts[z, b] > 0
            points = gaussians.means[used][..., None] + factors[used] @ normals
            galaxies = {}
            for name, values in zip(self.needs, points.swapaxes(0, 1), strict=True):
                i = components.index(name)
                if clip:
                    ends = components.low[used][:, i, None], components.high[used][:, i, None]
                    values = values.clip(*ends)
                is_logged = components.properties.logged[i]
                galaxies[name] = (np.exp(LN10 * values) if is_logged else values).ravel()
            luminosity = np.asarray(self.median_luminosity(galaxies, components.bins.redshifts[z]))
            valid = np.isfinite(luminosity).all() and luminosity.min() >= 0
            if not valid or luminosity.shape != (points[:, 0].size,):
                raise SfhdaskError(
                    f"The function of the line {self.name!r} must return one finite luminosity, "
                    "zero or more, for each galaxy. Return L itself, not its logarithm."
                )
            yield (z, b), components.counts[used], luminosity.reshape(len(points), -1)


def _at(coefficient: Coefficient, redshift: Any) -> Any:
    return coefficient(redshift) if callable(coefficient) else coefficient


@functools.cache
def _quasi_normals(dimensions: int, log2_points: int) -> np.ndarray:
    """Sobol points as standard normals on (dimension, point), the same at every call."""
    from scipy.stats import qmc

    # With as many bits as points, each axis holds every stratum once; take its middle.
    cells = qmc.Sobol(dimensions, bits=log2_points, seed=0).random_base2(log2_points)
    return ndtri(cells.T + 0.5 / 2**log2_points)
