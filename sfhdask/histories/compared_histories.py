"""Samples' histories side by side. The first is the reference for signs and distances."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import DT, TIME, History
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.passes import Passes
from sfhdask.histories.lognormal import fit_lognormal
from sfhdask.histories.mean_fits import fit_mean_histories
from sfhdask.histories.pca import PCA, fit_pca
from sfhdask.histories.regridding import regrid, same_steps
from sfhdask.histories.relations import fit_relations
from sfhdask.histories.relations.schema import RELATIONS
from sfhdask.variables import Schema, Variable

N_COMPONENTS = 3

Described = tuple[xr.Dataset, xr.Dataset]
"""A sample's PCA and relations."""

_FROM_PCA = "n_galaxies", "mean_history", "total_variance", "mean_t_peak"
_FROM_RELATIONS = "sigma_t_prefactor", "sigma_t_exponent", "sigma_t_scatter"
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
_EACH = ("entry",)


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
    _label("own_steps", "1", "steps of the catalogue itself", "int64"),
    _label("own_final_time", "Gyr", "time of the catalogue's final properties", "float64"),
    _label("regridded", "1", "fitted again, on steps that are not its own", "bool"),
    TIME,
    DT,
    PCA["component"],
    *(_each(PCA[name]) for name in (*_FROM_PCA, "components", "variance", "variance_ratio")),
    Variable("distance", "1", "distance of the mean history from the first entry's", _EACH),
    Variable("alignment", "1", "dot product with the first's component", ("entry", "component")),
    Variable("offset", "1", "mean coefficient on the first's components", ("entry", "component")),
    Variable("shared_variance", "1", "share of the variance in the first's components", _EACH),
    *(_each(RELATIONS[name]) for name in (*_FROM_RELATIONS, "correlation")),
    *(RELATIONS[name] for name in ("quantity", "quantity2", *_DISTRIBUTIONS)),
    Variable("late_peak_share", "1", "share of the fits that peak far in the future", _EACH),
    *(
        variable
        for dim in _DISTRIBUTIONS
        for variable in (
            Variable(f"{dim}_share", "1", f"share of the galaxies by {dim}", ("entry", dim)),
            Variable(f"median_{dim}", RELATIONS[dim].units, f"median of {dim}, binned", _EACH),
        )
    ),
)


def describe_on(
    grid: TimeGrid, histories: xr.Dataset, history: History, sample: SampleLike, **settings: bool
) -> Passes[Described]:
    """Fit a sample on these steps. No per-galaxy result is kept."""
    sample = yield from Sample.of(histories, sample)
    if not same_steps(grid, TimeGrid.of(histories)):
        histories = regrid(histories, grid.time)
    pca = yield from fit_pca.passes(
        histories, history=history, n_components=N_COMPONENTS, sample=sample
    )
    lognormal = fit_lognormal(histories, history=history, **settings)
    relations = yield from fit_relations.passes(
        histories.drop_dims("time"), lognormal, pca, sample=sample
    )
    return pca, relations


def compare_histories(described: Mapping[str, Described], labels: Mapping[str, Any]) -> xr.Dataset:
    """Stack samples that were fitted on the same steps. ``labels`` are further coordinates."""
    reference = next(iter(described.values()))[0]
    entries = [_entry(pca, relations, reference) for pca, relations in described.values()]
    # Each sample's histograms come without their empty ends.
    stacked = xr.concat(entries, "entry", join="outer")
    values: dict[str, Any] = {str(name): variable for name, variable in stacked.variables.items()}
    for dim in _DISTRIBUTIONS:
        if (shares := stacked.get(f"{dim}_share")) is not None:
            values[f"{dim}_share"] = shares.fillna(0).where(shares.count(dim))
    grid = TimeGrid.of(reference)
    values["mean_t_peak"] = fit_mean_histories(stacked["mean_history"].to_numpy(), grid)["t_peak"]
    values |= {"entry": list(described), "component": np.arange(N_COMPONENTS)}
    values |= dict.fromkeys(["quantity", "quantity2"], _CORRELATED)
    return HISTORY_COMPARISON.dataset(values | grid.coords | dict(labels))


def _entry(pca: xr.Dataset, relations: xr.Dataset, reference: xr.Dataset) -> xr.Dataset:
    basis, variance = pca["basis"].to_numpy(), pca["basis_variance"].to_numpy()
    axes, total = (
        reference["basis"].to_numpy()[:N_COMPONENTS],
        pca["total_variance"].item() or np.nan,
    )
    dots = (basis[:N_COMPONENTS] * axes).sum(axis=1)
    signs = np.where(dots < 0, -1, 1)
    shift = pca["mean_history"].to_numpy() - reference["mean_history"].to_numpy()
    values: dict[str, Any] = {
        "n_galaxies": pca["n_galaxies"].item(),
        "mean_history": ("time", pca["mean_history"].to_numpy()),
        "total_variance": pca["total_variance"].item(),
        "components": (("component", "time"), basis[:N_COMPONENTS] * signs[:, None]),
        "variance": ("component", variance[:N_COMPONENTS]),
        "variance_ratio": ("component", variance[:N_COMPONENTS] / total),
        "distance": np.linalg.norm(shift),
        "alignment": ("component", abs(dots)),
        "offset": ("component", axes @ shift),
        "shared_variance": ((axes @ basis.T) ** 2 @ variance).sum() / total,
        "late_peak_share": float(relations["n_late_peak"] / relations["n_galaxies"]),
    }
    values |= {name: float(relations[name]) for name in _FROM_RELATIONS}

    flips = np.append(np.ones(len(_CORRELATED) - N_COMPONENTS), signs)
    correlation = relations["correlation"].reindex(quantity=_CORRELATED, quantity2=_CORRELATED)
    values["correlation"] = correlation.dims, correlation.to_numpy() * np.outer(flips, flips)
    for dim, name in _DISTRIBUTIONS.items():
        if name in relations:
            values |= _distribution(relations[name], dim, signs[0] if dim == "a0" else 1)
    return xr.Dataset(values)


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
