"""The papers' main numbers for a run, beside the published ones if its sample is of their kind."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.plot import labels
from sfhdask.report.sections import Samples, owners_of
from sfhdask.report.tables import WITHHELD, NumberTable, cell

_FULL_BIN = 200  # galaxies

Number = Callable[[xr.Dataset], str]


def _stored(name: str, spec: str, **at: Any) -> Number:
    return lambda result: cell(result.sel(at), name, spec)


def _variance(count: int) -> Number:
    def share(pca: xr.Dataset) -> str:
        if "cumulative_variance_ratio" in pca and pca.sizes["component"] >= count:
            return cell(pca.isel(component=count - 1), "cumulative_variance_ratio", ".1%")
        return f"{float(pca['basis_variance'][:count].sum() / pca['total_variance']):.1%}"

    return share


def _fitted(mixtures: xr.Dataset) -> str:
    """At one redshift, since a galaxy has a row at each."""
    lowest = mixtures.isel(redshift=mixtures["redshift"].values.argmin())
    return f"{int(lowest['n_rows'].sum()):,} at {labels.redshift(lowest['redshift'])}"


def _least_variance(mixtures: xr.Dataset) -> str:
    shares = mixtures["pca_variance_ratio"][..., :3].sum("principal_axis")
    full = shares.to_numpy()[mixtures["n_rows"].to_numpy() >= _FULL_BIN]
    return f"{full.min():.1%}" if len(full) else WITHHELD


def _largest_density_error(predictions: xr.Dataset) -> str:
    """Among those that the figure of the densities shows."""
    if "cosmic_density_error" not in predictions:
        return ""
    shown = [labels.is_additive(predictions, name) for name in predictions["property"].values]
    errors = abs(predictions["cosmic_density_error"].values[0][:, shown])
    return f"{np.nanmax(errors):.1%}" if np.isfinite(errors).any() else ""


Row = tuple[str, str, Number, str]
"""A title, the step that has the number, how to get it, and the published value."""

_HISTORIES: tuple[Row, ...] = (
    ("Galaxies", "pca", lambda pca: f"{int(pca.get('n_rows', pca['n_galaxies'])):,}", ""),
    ("Variance in PC0", "pca", _variance(1), "81% to 88%"),
    ("Variance in three components", "pca", _variance(3), "at least 97%"),
    (
        "Correlation of a0 and t_peak",
        "relations",
        _stored("correlation", ".2f", quantity="a0", quantity2="t_peak"),
        "-0.70 to -0.75",
    ),
    (
        "Correlation of t_peak and log sigma_t",
        "relations",
        _stored("correlation", ".2f", quantity="t_peak", quantity2="log_sigma_t"),
        "about 0.8",
    ),
    ("a in sigma_t = a t_peak^b", "relations", _stored("sigma_t_prefactor", ".2f"), "0.68"),
    ("b in sigma_t = a t_peak^b", "relations", _stored("sigma_t_exponent", ".2f"), "1.62"),
    (
        "Fits that peak far in the future",
        "relations",
        _stored("late_peak_share", ".1%"),
        "0.1% to 0.4%",
    ),
    ("Median D, lognormal", "quality", _stored("median_D", ".3f", approximation="lognormal"), ""),
    ("Median D, PCA", "quality", _stored("median_D", ".3f", approximation="pca"), ""),
)
_POPULATION: tuple[Row, ...] = (
    ("Galaxies fitted", "mixtures", _fitted, ""),
    (
        f"Least variance in three principal components, in bins of {_FULL_BIN} or more",
        "mixtures",
        _least_variance,
        "above 90%",
    ),
    (
        "Largest error of the mixtures in a cosmic density",
        "predictions",
        _largest_density_error,
        "mostly within 5%",
    ),
)

_COHN = (
    "Cohn's values span the paper's samples of L-Galaxies 2015 trees in the whole Millennium box, "
    "on 48 steps to z = 0. Another model version, volume or sample gives other values."
)
_UNLIKE_COHN = (
    "Cohn's (2018) values are not shown, since the paper's full histories count the stars of "
    "disrupted satellites and these do not. To compare, ingest with --disrupted."
)
_ZHANG = (
    "Zhang's values are for star-forming centrals of the Santa Cruz model and IllustrisTNG. "
    "The densities there come from mixtures of one or two Gaussians."
)


def headlines(samples: Samples) -> list[NumberTable]:
    title, first = "Star formation histories", next(iter(samples.values()))
    description, beside = first.attrs["descriptions"].get("histories", {}), list[str]()
    if _has_cohns_trees(first, description):
        is_alike = _counts_as_cohn_does(first.attrs["samples"], description)
        beside = [_COHN, "Cohn (2018)"] if is_alike else [_UNLIKE_COHN]
    columns = samples if len(samples) > 1 else {"this sample": first}
    tables = [_table(title, _HISTORIES, columns, *beside)]
    for sample, view in owners_of("mixtures", samples).items():
        mixtures = view["mixtures"].to_dataset()
        published = (_ZHANG, "Zhang et al. (2023)") if _is_like_zhang(mixtures) else ()
        title = f"Galaxy properties, sample {sample}" if sample else "Galaxy properties"
        tables.append(_table(title, _POPULATION, {mixtures.attrs["selection"]: view}, *published))
    return [table for table in tables if table.rows]


def _table(
    title: str, rows: tuple[Row, ...], columns: Samples, note: str = "", paper: str = ""
) -> NumberTable:
    cells = {
        name: [number(v[step].to_dataset()) if step in v.children else "" for v in columns.values()]
        for name, step, number, _ in rows
    }
    table = NumberTable.of(title, columns, cells, note)
    if not paper:
        return table
    published = {name: value for name, _, _, value in rows}
    beside = [[*row, published[row[0]]] for row in table.rows]
    return replace(table, heads=[*table.heads, paper], rows=beside)


def _has_cohns_trees(results: xr.DataTree, description: Mapping[str, Any]) -> bool:
    """L-Galaxies histories from trees, to the present. Its own SFH bins are far coarser."""
    if description.get("source_format") not in ("lgalaxies", "millennium"):
        return False
    time = results["pca"]["time"].to_numpy().tolist() if "pca" in results.children else []
    return len(time) >= 40 and time[-1] > 13


def _counts_as_cohn_does(samples: Mapping[str, Any], description: Mapping[str, Any]) -> bool:
    """Catalogues of format 1 have no such option, and count every progenitor."""
    are_main = all(sample.get("history") == "main" for sample in samples.values())
    return are_main or bool(description.get("options", {}).get("disrupted", True))


def _is_like_zhang(mixtures: xr.Dataset) -> bool:
    is_default = mixtures.attrs["selection"] == "star-forming centrals"
    return is_default and mixtures.sizes["property"] == 5 and not mixtures.attrs.get("is_mock")
