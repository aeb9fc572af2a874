"""A run's main numbers, beside the published ones where its sample is of the papers' kind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.store.results import of_sample

_FULL_BIN = 200  # galaxies


@dataclass(frozen=True)
class HeadlineTable:
    title: str
    heads: list[str]
    rows: list[list[str]]
    note: str = ""


def _correlation(first: str, second: str) -> Callable[[xr.Dataset], str]:
    return lambda r: f"{float(r['correlation'].sel(quantity=first, quantity2=second)):.2f}"


def _median_D(kind: str) -> Callable[[xr.Dataset], str]:
    return lambda r: f"{float(r['median_D'].sel(approximation=kind)):.3f}"


def _power_law(relations: xr.Dataset) -> str:
    a, b = float(relations["sigma_t_prefactor"]), float(relations["sigma_t_exponent"])
    return f"{a:.2f} t_peak^{b:.2f}"


def _late_peaks(relations: xr.Dataset) -> str:
    return f"{float(relations['n_late_peak'] / relations['n_galaxies']):.1%}"


def _variance(count: int) -> Callable[[xr.Dataset], str]:
    return lambda r: f"{float(r['basis_variance'][:count].sum() / r['total_variance']):.1%}"


def _least_variance(mixtures: xr.Dataset) -> str:
    shares = mixtures["pca_variance_ratio"][..., :3].sum("principal_axis")
    full = shares.to_numpy()[mixtures["n_rows"].to_numpy() >= _FULL_BIN]
    return f"{full.min():.1%}" if len(full) else ""


def _largest(error: str) -> Callable[[xr.Dataset], str]:
    def describe(predictions: xr.Dataset) -> str:
        errors = abs(predictions[error][0].to_numpy()) if error in predictions else np.array([])
        return f"{np.nanmax(errors):.1%}" if np.isfinite(errors).any() else ""

    return describe


Row = tuple[str, str, Callable[[xr.Dataset], str], str]
"""A title, the step that has the number, how to get it, and the published value."""

_HISTORIES: tuple[Row, ...] = (
    ("Galaxies", "pca", lambda pca: f"{int(pca.get('n_rows', pca['n_galaxies'])):,}", ""),
    ("Variance in PC0", "pca", _variance(1), "81% to 88%"),
    ("Variance in three components", "pca", _variance(3), "at least 97%"),
    ("Correlation of a0 and t_peak", "relations", _correlation("a0", "t_peak"), "-0.70 to -0.75"),
    (
        "Correlation of t_peak and log sigma_t",
        "relations",
        _correlation("t_peak", "log_sigma_t"),
        "about 0.8",
    ),
    ("Width, sigma_t", "relations", _power_law, "0.68 t_peak^1.62"),
    ("Fits that peak after 30 Gyr", "relations", _late_peaks, "0.1% to 0.4%"),
    ("Median D of the lognormal", "quality", _median_D("lognormal"), ""),
    ("Median D of the PCA", "quality", _median_D("pca"), ""),
)
_POPULATION: tuple[Row, ...] = (
    ("Galaxies fitted", "mixtures", lambda mixtures: f"{int(mixtures['n_rows'].sum()):,}", ""),
    (
        f"Least variance in three principal components, in bins of {_FULL_BIN} or more",
        "mixtures",
        _least_variance,
        "above 90%",
    ),
    (
        "Largest error of a cosmic density",
        "predictions",
        _largest("cosmic_density_error"),
        "mostly within 5%",
    ),
    ("Largest error of a line intensity", "predictions", _largest("intensity_error"), ""),
)

_COHN = (
    "Cohn's values span the paper's samples of L-Galaxies 2015 trees in the whole Millennium box, "
    "on 48 steps to z = 0. Another model version, volume or sample gives other values."
)
_ZHANG = (
    "Zhang's values are for star-forming centrals of the Santa Cruz model and IllustrisTNG. "
    "The densities there come from mixtures of one or two Gaussians."
)


def headlines(results: xr.DataTree) -> list[HeadlineTable]:
    samples = {name: of_sample(results, name) for name in results.attrs["samples"]}
    descriptions = results.attrs["descriptions"]
    cohn = _COHN if _is_like_cohn(results, descriptions.get("histories", {})) else ""
    tables = [_table("Star formation histories", _HISTORIES, samples, "Cohn (2018)", cohn)]
    if "mixtures" in results.children:
        mixtures = results["mixtures"].to_dataset()
        zhang = _ZHANG if _is_like_zhang(mixtures) else ""
        columns = {mixtures.attrs["selection"]: results}
        tables.append(
            _table("Galaxy properties", _POPULATION, columns, "Zhang et al. (2023)", zhang)
        )
    return [table for table in tables if table.rows]


def _table(
    title: str, rows: tuple[Row, ...], columns: Mapping[str, xr.DataTree], paper: str, note: str
) -> HeadlineTable:
    """The published column is there only with a note on what it describes."""
    lines = []
    for name, step, number, published in rows:
        cells = [
            number(view[step].to_dataset()) if step in view.children else ""
            for view in columns.values()
        ]
        if any(cells):
            lines.append([name, *cells, *([published] if note else [])])
    return HeadlineTable(title, ["", *columns, *([paper] if note else [])], lines, note)


def _is_like_cohn(results: xr.DataTree, description: Mapping[str, Any]) -> bool:
    """L-Galaxies histories from trees, to the present. Its own SFH bins are far coarser."""
    if description.get("source_format") not in ("lgalaxies", "millennium"):
        return False
    grids = [node["time"].to_numpy() for node in results.subtree if "time" in node.coords]
    return bool(grids) and len(grids[0]) >= 40 and grids[0][-1] > 13


def _is_like_zhang(mixtures: xr.Dataset) -> bool:
    is_default = mixtures.attrs["selection"] == "star-forming centrals"
    return is_default and mixtures.sizes["property"] == 5 and not mixtures.attrs.get("is_mock")
