"""How fit parameters relate to each other and to galaxies and halos (Cohn 2018, section 4)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from pydantic import PositiveFloat

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.description import Description
from sfhdask.catalog.peaks import PeakLimits
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, History, as_dataset, require
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.bins import LOG_MASS, Bins, count_pairs, log10, trim
from sfhdask.compute.jackknife import (
    error_of_ratio,
    error_of_share,
    paired,
    plus_minus,
    sums_by_block,
)
from sfhdask.compute.moments import principal_axes
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.cosmology import Cosmology
from sfhdask.errors import TooFewGalaxiesError
from sfhdask.histories.joining import both_fits, lacking
from sfhdask.histories.relations.correlations import GappyMoments
from sfhdask.histories.relations.peak_halos import PeakHalos, describe_peak_halos
from sfhdask.histories.relations.schema import LOG_WIDTH, RELATIONS, time_bins, with_time_ends
from sfhdask.kernels.halo_growth import halo_growth
from sfhdask.options import Option

_FINAL = "halo_mass", "stellar_mass", "sfr"
_HALO_HISTORIES = "halo_mass_history", "satellite_history"
_SHAPE = "t_peak", "sigma_t", "t_half", "A", "sfr_peak"
_TEN = (
    *("log_halo_mass", "log_stellar_mass", "log_sfr"),
    *("t_peak", "log_sigma_t", "log_A", "a0", "a1", "a2", "log_formed_mass"),
)
_N_COEFFICIENTS = 3
_FEWEST = 10


@in_passes
def fit_relations(
    histories: Galaxies,
    lognormal: Galaxies | None = None,
    pca: Galaxies | None = None,
    *,
    history: History | None = None,
    halo_pca: Galaxies | None = None,
    stellar_pca: Galaxies | None = None,
    sample: SampleLike = None,
    cosmology: Cosmology | None = None,
    stalled_mass: Option[PositiveFloat] = 10**11.5,
    stalled_before: Option[PositiveFloat] = 5.0,
    seed: int = 0,
) -> Passes[xr.Dataset]:
    """The sigma_t-t_peak power law, correlations, and the halo mass at the peak, in one pass.

    Each correlation uses the galaxies that have both quantities. A fit's parameters count only if
    it is usable (``is_usable``), and a mass or SFR of zero has no logarithm. Parts that need a
    variable which the histories lack are left out, and the attribute ``lacks`` names it.

    Parameters
    ----------
    histories, lognormal, pca
        The catalogue and its fits. A fit that is left out is made here.
    history
        "full" or "main", by default that of the fits.
    sample
        The galaxies to use, by default all.
    halo_pca, stellar_pca
        Results of ``fit_pca`` for those mass histories, to correlate too.
    cosmology
        By default the catalogue's. Without one, halos are dated by time in place of redshift.
    stalled_mass, stalled_before
        A stalled galaxy peaked in a halo below this many Msun, before this many Gyr.
    seed
        For the draw of example halos.

    Examples
    --------
    >>> bool(sfhdask.fit_relations(histories)["sigma_t_exponent"] > 0)
    True
    """
    histories = as_dataset(histories, "histories")
    sample = yield from Sample.of(histories, sample)
    fits, history = yield from both_fits(histories, lognormal, pca, history, sample)
    parameters = *_SHAPE, "formed_mass", "D", "is_usable"
    require(fits["lognormal"], parameters, "Finding relations")
    columns = {name: fits["lognormal"][name] for name in parameters}
    columns |= {name: histories[name] for name in _FINAL + _HALO_HISTORIES if name in histories}
    expansions = {"a": fits["pca"], "halo_a": halo_pca, "stellar_a": stellar_pca}
    for name, expansion in expansions.items():
        if expansion is not None:
            expansion = as_dataset(expansion, "histories")
            require(expansion, ["coefficients"], "Correlating a PCA")
            columns[name] = expansion["coefficients"]

    grid = TimeGrid.of(histories) if "halo_mass_history" in histories else None
    largest_a0 = len(TimeGrid.of(fits["pca"]).time) ** 0.5  # as S(t) lies between 0 and 1
    latest_peak = PeakLimits.of(fits["pca"]).latest
    times = time_bins(latest_peak)
    blocks = yield from Blocks.of(sample)
    columns |= blocks.columns(sample.galaxies)
    survey = _Survey(
        blocks,
        grid,
        latest_peak,
        cosmology or Description.from_attrs(histories.attrs).cosmology,
        Bins(-largest_a0, largest_a0, largest_a0 / 140),
        PeakHalos(stalled_mass, stalled_before, seed, times),
    )
    sums = yield Reduction(survey, add, name="relations").over_galaxies(columns, sample=sample)

    moments = sums.pop("moments")
    values = _power_law(moments) | _correlations(moments) | _joint_components(moments)
    values |= _medians_and_shares(sums.pop("by_block"), sums.pop("n_rows"), survey.of_fits)
    if "peak_halos" in sums:
        values |= describe_peak_halos(sums.pop("peak_halos")) | (grid.coords if grid else {})
    centres = survey.of_fits | {"a0": survey.a0_bins}
    centres |= {"log_halo_mass": LOG_MASS, "log_stellar_mass": LOG_MASS}
    used = {dim for name in sums for dim in RELATIONS[name].dims}
    values |= sums | {name: bins.centres for name, bins in centres.items() if name in used}
    attrs = blocks.attrs | {
        "history": history,
        "latest_peak": latest_peak,
        "stalled_mass": stalled_mass,
        "stalled_before": stalled_before,
        "lacks": [name for name in _FINAL + _HALO_HISTORIES if name not in histories],
    }
    relations = with_time_ends(RELATIONS.dataset(values, attrs), latest_peak)
    return trim(relations, RELATIONS, *centres, "log_peak_halo_mass")


@dataclass(frozen=True)
class _Survey:
    """The partial result of one chunk."""

    blocks: Blocks
    grid: TimeGrid | None
    latest_peak: float
    cosmology: Cosmology | None
    a0_bins: Bins
    peak_halos: PeakHalos

    @property
    def of_fits(self) -> dict[str, Bins]:
        """The bins of the parameters whose medians are given."""
        times = time_bins(self.latest_peak)
        return {"t_peak": times, "t_half": times, "log_sigma_t": LOG_WIDTH}

    def __call__(self, galaxies: Chunk) -> dict[str, Any]:
        times = self.of_fits["t_peak"]
        is_fitted = galaxies["t_peak"] >= 0
        is_meaningful = galaxies["is_usable"]
        is_late = galaxies["t_peak"] >= self.latest_peak
        tally: dict[str, Any] = {
            "n_galaxies": galaxies.count(is_fitted),
            "n_left_out": galaxies.count(~is_fitted),
            "n_rows": np.count_nonzero(is_fitted),
            "n_early_peak": galaxies.count(is_fitted & ~is_meaningful & ~is_late),
            "n_late_peak": galaxies.count(is_late),
            "n_late_half": galaxies.count(galaxies["t_half"] >= self.latest_peak),
            "t_peak_counts": times.count(galaxies["t_peak"], galaxies.weights),
            "t_half_counts": times.count(galaxies["t_half"], galaxies.weights),
        }
        if "sfr" in galaxies:
            tally["n_zero_sfr"] = galaxies.count(is_fitted & (galaxies["sfr"] <= 0))

        quantities = _quantities(galaxies, is_fitted, is_meaningful)
        if self.grid:
            time = self.grid.time
            clock = self.cosmology.redshift(time) if self.cosmology else time
            half_way, at_peak = halo_growth(
                galaxies["halo_mass_history"], time, clock, galaxies["t_peak"]
            )
            name = "halo_half_mass_redshift" if self.cosmology else "halo_half_mass_time"
            quantities[name] = half_way * _nan_unless(is_fitted)
            if "satellite_history" in galaxies:
                tally["peak_halos"] = self.peak_halos.tally(
                    galaxies, at_peak * _nan_unless(is_meaningful)
                )
        blocks, weights = self.blocks.numbers(galaxies), galaxies.weights
        values = quantities | {name: galaxies[name] for name in ("t_peak", "t_half")}
        tally["by_block"] = {
            name: bins.count_by_block(blocks, values[name], weights)
            for name, bins in self.of_fits.items()
        } | {"late": sums_by_block(blocks, is_late * (1.0 if weights is None else weights))}
        tally["moments"] = GappyMoments.of(quantities, weights, blocks)
        return tally | self._histograms(quantities, weights)

    def _histograms(
        self, quantities: dict[str, np.ndarray], weights: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        t_peak, log_width = quantities["t_peak"], quantities["log_sigma_t"]
        times = self.of_fits["t_peak"]
        counts = {
            "t_peak_sigma_t_counts": count_pairs(times, t_peak, LOG_WIDTH, log_width, weights),
            "a0_counts": self.a0_bins.count(quantities["a0"], weights),
            "t_peak_a0_counts": count_pairs(times, t_peak, self.a0_bins, quantities["a0"], weights),
        }
        for name in "halo_mass", "stellar_mass":
            if f"log_{name}" in quantities:
                counts[f"{name}_counts"] = LOG_MASS.count(quantities[f"log_{name}"], weights)
        return counts


def _nan_unless(mask: np.ndarray) -> np.ndarray:
    """A factor that hides values."""
    return np.where(mask, np.float32(1), np.float32(np.nan))


def _quantities(
    galaxies: Chunk, is_fitted: np.ndarray, is_meaningful: np.ndarray
) -> dict[str, np.ndarray]:
    """Everything that is correlated, NaN where it is not to be used."""
    fitted, meaningful = _nan_unless(is_fitted), _nan_unless(is_meaningful)
    names = [name for name in (*_FINAL, "formed_mass") if name in galaxies]
    quantities = {f"log_{name}": log10(galaxies[name]) * fitted for name in names}
    quantities["t_peak"] = galaxies["t_peak"] * meaningful
    quantities |= {f"log_{name}": log10(galaxies[name]) * meaningful for name in _SHAPE}
    for name in "a", "halo_a", "stellar_a":
        leading = galaxies[name].T[:_N_COEFFICIENTS] if name in galaxies else ()
        quantities |= {f"{name}{n}": values * fitted for n, values in enumerate(leading)}
    return quantities


def _power_law(moments: GappyMoments) -> dict[str, float]:
    logs = moments.among(["log_t_peak", "log_sigma_t"])
    total = logs.total()
    if total.n_rows < _FEWEST or total.scatter[0, 0] == 0:
        raise TooFewGalaxiesError(
            f"Relations need at least {_FEWEST} galaxies whose fits are usable and peak at "
            f"different times, and the sample has {total.n_rows}. Widen the sample."
        )
    law, errors = logs.estimate(_least_squares)
    return (
        law | {f"{name}_uncertainty": errors[name] for name in law} | {"n_width_law": total.count}
    )


def _least_squares(mean: np.ndarray, covariance: np.ndarray) -> dict[str, Any]:
    peaks, both, widths = covariance[..., 0, 0], covariance[..., 0, 1], covariance[..., 1, 1]
    exponent = both / peaks
    return {
        "sigma_t_exponent": exponent,
        "sigma_t_prefactor": 10 ** (mean[..., 1] - exponent * mean[..., 0]),
        "sigma_t_scatter": np.maximum(widths - exponent * both, 0) ** 0.5,
    }


def _correlations(moments: GappyMoments) -> dict[str, Any]:
    correlation, error, count, n_rows = moments.pairwise()
    is_supported = n_rows >= _FEWEST
    return dict.fromkeys(["quantity", "quantity2"], moments.names) | {
        "correlation": np.where(is_supported, correlation, np.nan),
        "correlation_uncertainty": np.where(is_supported, error, np.nan),
        "n_pairs": count,
    }


def _medians_and_shares(
    by_block: dict[str, np.ndarray], n_rows: int, of_fits: dict[str, Bins]
) -> dict[str, float]:
    found = {f"median_{name}": bins.median(by_block[name]) for name, bins in of_fits.items()}
    late, fitted = by_block["late"], by_block["t_peak"].sum(axis=1)
    error = error_of_share(error_of_ratio(late, fitted), max(n_rows, fitted.sum()))
    found["late_peak_share"] = late.sum() / fitted.sum(), error
    return paired(found)


def _joint_components(moments: GappyMoments) -> dict[str, Any]:
    """The PCA of the ten quantities' correlation matrix, if enough galaxies have them all."""
    if not set(_TEN) <= set(moments.names):
        return {}
    ten = moments.among(_TEN).total()
    if ten.n_rows <= len(_TEN) or not np.isfinite(ten.correlation()).all():
        return {"n_joint": ten.count}
    variance, components = principal_axes(ten.correlation())
    return {
        "n_joint": ten.count,
        "joint_quantity": _TEN,
        "joint_components": components,
        "joint_variance_ratio": variance / len(_TEN),
    }


def summarise(relations: xr.Dataset) -> str:
    pair = relations.sel(quantity="a0", quantity2="t_peak")
    a, b, r = (
        plus_minus(pair[name], pair[f"{name}_uncertainty"])
        for name in ("sigma_t_prefactor", "sigma_t_exponent", "correlation")
    )
    unused = float((relations["n_early_peak"] + relations["n_late_peak"]) / relations["n_galaxies"])
    return (
        f"sigma_t = ({a}) t_peak^({b}) for {float(relations['n_width_law']):,.0f} galaxies; a0 and "
        f"t_peak correlate at {r}; left out the "
        f"{unused:.1%} whose peaks are unresolved or far in the future{lacking(relations)}"
    )
