"""Samples' histories side by side. The first is the reference for signs and distances."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from sfhdask.catalog.peaks import PeakLimits
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import DT, TIME, History
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.jackknife import spread_of, with_uncertainty
from sfhdask.compute.passes import Passes, together
from sfhdask.histories.lognormal import fit_lognormal
from sfhdask.histories.mean_fits import mean_peak
from sfhdask.histories.pca import PCA, fit_pca
from sfhdask.histories.regridding import regrid, same_steps
from sfhdask.histories.relations import fit_relations
from sfhdask.histories.relations.schema import RELATIONS, with_time_ends
from sfhdask.histories.statistics.of_run import STATISTICS, overall_of_all
from sfhdask.variables import Schema, Variable

N_COMPONENTS = 3


class Described(NamedTuple):
    """A sample's results. Those of a run may lack the statistics, and older ones the errors."""

    pca: xr.Dataset
    relations: xr.Dataset
    statistics: xr.Dataset | None = None


def _with_errors(*names: str) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "_uncertainty")]


_FROM_PCA = [
    *("n_galaxies", "mean_history", "components", "variance"),
    *_with_errors("total_variance", "variance_ratio", "cumulative_variance_ratio", "mean_t_peak"),
]
_FROM_RELATIONS = [
    "n_width_law",
    *_with_errors("sigma_t_prefactor", "sigma_t_exponent", "sigma_t_scatter", "late_peak_share"),
    *_with_errors("median_t_peak", "median_t_half", "median_log_sigma_t"),
]
_FROM_STATISTICS = _with_errors("median_t50", "quiescent_share")
_DISTRIBUTIONS = {
    "t_peak": "t_peak_counts",
    "t_half": "t_half_counts",
    "log_sigma_t": "t_peak_sigma_t_counts",
    "a0": "a0_counts",
    "log_stellar_mass": "stellar_mass_counts",
    "log_halo_mass": "halo_mass_counts",
}
_CORRELATED = [
    *("log_halo_mass", "log_stellar_mass", "log_sfr", "log_formed_mass"),
    *("t_peak", "log_sigma_t", "a0", "a1", "a2"),
]
_EACH, _AXES = ("entry",), ("entry", "component")


def _each(variable: Variable) -> Variable:
    return replace(variable, dims=("entry", *variable.dims))


def _label(name: str, units: str, long_name: str, dtype: Any = str) -> Variable:
    return Variable(name, units, long_name, _EACH, dtype, is_coordinate=True)


HISTORY_COMPARISON = Schema(
    _label("entry", "1", "simulation or sample"),
    _label("history", "1", "full or main histories"),
    _label("selection", "1", "the sample, in words"),
    _label("is_mock", "1", "the galaxies are mock", "bool"),
    _label("weighted", "1", "the fits weight each time by its step's width", "bool"),
    _label("soft_prior", "1", "the fits pay for a late peak or a great width", "bool"),
    _label("own_steps", "1", "steps of the catalogue itself", "int64"),
    _label("own_final_time", "Gyr", "time of the catalogue's final properties", "float64"),
    _label("regridded", "1", "fitted again, on steps that are not its own", "bool"),
    TIME,
    DT,
    PCA["component"],
    *(_each(PCA[name]) for name in _FROM_PCA),
    Variable("distance", "1", "distance of the mean history from the first entry's", _EACH),
    *with_uncertainty(Variable("alignment", "1", "dot product with the first's component", _AXES)),
    *with_uncertainty(Variable("offset", "1", "mean coefficient on the first's components", _AXES)),
    *with_uncertainty(
        Variable("shared_variance", "1", "share of the variance in the first's components", _EACH)
    ),
    *(RELATIONS[name] for name in ("quantity", "quantity2", *_DISTRIBUTIONS)),
    *(
        variable
        for dim in _DISTRIBUTIONS
        for variable in (
            Variable(f"{dim}_share", "1", f"share of the galaxies by {dim}", ("entry", dim)),
            Variable(f"median_{dim}", RELATIONS[dim].units, f"median of {dim}, binned", _EACH),
        )
    ),
    *(_each(RELATIONS[name]) for name in (*_FROM_RELATIONS, *_with_errors("correlation"))),
    *(replace(STATISTICS[name], dims=_EACH) for name in _FROM_STATISTICS),
)


def describe_on(
    grid: TimeGrid, histories: xr.Dataset, history: History, sample: SampleLike, **settings: bool
) -> Passes[Described]:
    """Fit a sample on these steps. No per-galaxy result is kept."""
    sample = yield from Sample.of(histories, sample)
    if not same_steps(grid, TimeGrid.of(histories)):
        histories = regrid(histories, grid.time)

    def fitted() -> Passes[tuple[xr.Dataset, xr.Dataset]]:
        pca = yield from fit_pca.passes(
            histories, history=history, n_components=N_COMPONENTS, sample=sample
        )
        lognormal = fit_lognormal(histories, history=history, **settings)
        finals = histories.drop_dims("time")
        return pca, (yield from fit_relations.passes(finals, lognormal, pca, sample=sample))

    found = yield from together({0: fitted(), 1: overall_of_all(histories, history, sample)})
    return Described(found[0][0], found[0][1], found[1])


def compare_histories(described: Mapping[str, Described], labels: Mapping[str, Any]) -> xr.Dataset:
    """Stack samples that were fitted on the same steps. ``labels`` are further coordinates."""
    reference = next(iter(described.values())).pca
    entries = [_entry(one, reference) for one in described.values()]
    # Each sample's histograms come without their empty ends.
    stacked = xr.concat(entries, "entry", join="outer")
    values: dict[str, Any] = {str(name): variable for name, variable in stacked.variables.items()}
    for dim in _DISTRIBUTIONS:
        if (shares := stacked.get(f"{dim}_share")) is not None:
            values[f"{dim}_share"] = shares.fillna(0).where(shares.count(dim))
    grid = TimeGrid.of(reference)
    values |= {"entry": list(described), "component": np.arange(N_COMPONENTS)}
    values |= dict.fromkeys(["quantity", "quantity2"], _CORRELATED)
    comparison = HISTORY_COMPARISON.dataset(values | grid.coords | dict(labels))
    return with_time_ends(comparison, PeakLimits(grid.time).latest)


def _entry(described: Described, reference: xr.Dataset) -> xr.Dataset:
    pca, relations, statistics = described
    basis, variance = pca["basis"].to_numpy(), pca["basis_variance"].to_numpy()
    axes, total = reference["basis"].to_numpy()[:N_COMPONENTS], pca["total_variance"].item()
    dots, ratios = (basis[:N_COMPONENTS] * axes).sum(axis=1), variance / (total or np.nan)
    signs = np.where(dots < 0, -1, 1)
    shift = pca["mean_history"].to_numpy() - reference["mean_history"].to_numpy()
    values: dict[str, Any] = {
        "n_galaxies": pca["n_galaxies"].item(),
        "mean_history": ("time", pca["mean_history"].to_numpy()),
        "total_variance": total,
        "components": (("component", "time"), basis[:N_COMPONENTS] * signs[:, None]),
        "variance": ("component", variance[:N_COMPONENTS]),
        "variance_ratio": ("component", ratios[:N_COMPONENTS]),
        "cumulative_variance_ratio": ("component", ratios[:N_COMPONENTS].cumsum()),
        "distance": np.linalg.norm(shift),
        "alignment": ("component", abs(dots)),
        "offset": ("component", axes @ shift),
        "shared_variance": ((axes @ basis.T) ** 2 @ ratios).sum(),
        "late_peak_share": float(relations["n_late_peak"] / relations["n_galaxies"]),
    }
    values |= mean_peak(pca) | _errors_of_components(pca, axes)

    flips = np.append(np.ones(len(_CORRELATED) - N_COMPONENTS), signs)
    for name, factor in ("correlation", np.outer(flips, flips)), ("correlation_uncertainty", 1):
        if name in relations:
            table = relations[name].reindex(quantity=_CORRELATED, quantity2=_CORRELATED)
            values[name] = table.dims, table.to_numpy() * factor
    for dim, name in _DISTRIBUTIONS.items():
        if name in relations:
            values |= _distribution(relations[name], dim, signs[0] if dim == "a0" else 1)
    values |= {name: relations[name].item() for name in _FROM_RELATIONS if name in relations}
    if statistics is not None:
        values |= {
            name: statistics[name].item(0) for name in _FROM_STATISTICS if name in statistics
        }
    return xr.Dataset(values)


def _errors_of_components(pca: xr.Dataset, axes: np.ndarray) -> dict[str, Any]:
    """Those of this sample, with the reference's components ``axes`` and its mean held fixed."""
    if "covariance_replicates" not in pca or pca["covariance_replicates"].isnull().any():
        return {}
    covariances = pca["covariance_replicates"].to_numpy()
    overlaps = axes @ pca["basis"].to_numpy()[: covariances.shape[1]].T
    variances = np.diagonal(covariances, axis1=1, axis2=2)[:, :N_COMPONENTS]
    own_axes = np.linalg.eigh(covariances)[1][..., ::-1][..., :N_COMPONENTS]
    replicates = {
        "variance_ratio": variances,
        "cumulative_variance_ratio": variances.cumsum(axis=1),
        "alignment": abs(np.einsum("cm,bmc->bc", overlaps, own_axes)),
        "offset": pca["mean_replicates"].to_numpy() @ axes.T,
    }
    shared = np.einsum("cm,bmn,cn->b", overlaps, covariances, overlaps)
    return {
        f"{name}_uncertainty": ("component", spread_of(r)) for name, r in replicates.items()
    } | {
        "shared_variance_uncertainty": spread_of(shared),
        "total_variance_uncertainty": pca["total_variance_uncertainty"].item(),
    }


def _distribution(counts: xr.DataArray, dim: str, sign: int) -> dict[str, Any]:
    counts = counts.sum([other for other in counts.dims if other != dim])
    shares = counts / (float(counts.sum()) or np.nan)
    # Rounded, so that the same bin has the same centre in every sample, mirrored or not.
    shares = shares.assign_coords({dim: (sign * counts[dim].to_numpy()).round(9)}).sortby(dim)
    occupied = shares[shares > 0]
    median = (
        np.interp(0.5, occupied.cumsum() - occupied / 2, occupied[dim]) if occupied.size else np.nan
    )
    return {f"{dim}_share": shares, f"median_{dim}": median}
