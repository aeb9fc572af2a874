"""A comparison as text: a column for each sample or simulation."""

import functools
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sfhdask.compute.jackknife import plus_minus

_SAME_REDSHIFT = 0.1
_ERRORS = "+- is one standard error of a column's own sample, and +- ? marks an unknown one."

_Row = tuple[Any, ...]
"""Values, their format and, if they are estimates, their errors."""


def comparison_table(comparison: xr.DataTree) -> str:
    parts = {"histories": _histories, "population": _population}
    texts = [
        describe(comparison[g].to_dataset()) for g, describe in parts.items() if g in comparison
    ]
    skipped, left_out = (comparison.attrs.get(key, {}) for key in ("skipped", "left_out"))
    notes = [f"No comparison of the {group}: {why}" for group, why in skipped.items()]
    notes += [f"Left out: {why}" for why in left_out]
    return "\n\n".join([*texts, "\n".join(notes)]).rstrip()


def _cell(form: str, value: Any, error: float | None = None) -> str:
    if pd.isna(value):
        return "-"
    return format(value, form) if error is None else plus_minus(value, error, form)


def _estimate(found: xr.Dataset, name: str, form: str, **at: Any) -> _Row:
    unknown = xr.full_like(found["is_mock"], np.nan, float)
    values, errors = (
        found[n].sel(at) if n in found else unknown for n in (name, f"{name}_uncertainty")
    )
    return values, form, errors


def _table(names: xr.DataArray, rows: dict[str, _Row]) -> str:
    """A row that nobody has is left out."""
    cells = {
        title: [
            _cell(form, *own) for own in zip(*(a.values for a in (values, *errors)), strict=True)
        ]
        for title, (values, form, *errors) in rows.items()
        if values.notnull().any()
    }
    heads = [
        f"{n} (mock)" if m else n
        for n, m in zip(names.values, names["is_mock"].values.tolist(), strict=True)
    ]
    return pd.DataFrame(cells, heads).T.to_string()


def _histories(found: xr.Dataset) -> str:
    row = functools.partial(_estimate, found)

    def correlation(first: str, second: str) -> _Row:
        return row("correlation", "+.2f", quantity=first, quantity2=second)

    log_width, _, in_dex = row("median_log_sigma_t", "")
    rows = {
        "history": (found["history"], "s"),
        "galaxies": (found["n_galaxies"], ",.10g"),
        "median t50 (Gyr)": row("median_t50", ".2f"),
        "quiescent": row("quiescent_share", ".0%"),
        "t_peak of the mean history (Gyr)": row("mean_t_peak", ".2f"),
        "total variance": row("total_variance", ".3f"),
        "  in PC0": row("variance_ratio", ".1%", component=0),
        "  in its own 3 components": row("cumulative_variance_ratio", ".1%", component=2),
        "  in the first column's 3": row("shared_variance", ".1%"),
        "PC0 . the first column's": row("alignment", ".3f", component=0),
        "mean a0 on the first's basis": row("offset", "+.3f", component=0),
        "median t_peak (Gyr)": row("median_t_peak", ".1f"),
        "median t_half (Gyr)": row("median_t_half", ".1f"),
        "median sigma_t (Gyr)": (10**log_width, ".1f", 10**log_width * np.log(10) * in_dex),
        "far-future peaks": row("late_peak_share", ".1%"),
        "usable fits": row("n_width_law", ",.10g")[:2],
        "sigma_t = a t_peak^b: a": row("sigma_t_prefactor", ".2f"),
        "                      b": row("sigma_t_exponent", ".2f"),
        "correlation of a0, t_peak": correlation("a0", "t_peak"),
        "  t_peak, log sigma_t": correlation("t_peak", "log_sigma_t"),
        "  t_peak, log stellar mass": correlation("t_peak", "log_stellar_mass"),
    }
    lines = [f"Histories, on {found.sizes['time']} steps to {float(found['time'][-1]):.2f} Gyr"]
    lines += [_table(found["entry"], rows), "", _ERRORS]
    if float(found["own_final_time"].max()) > 1.01 * float(found["time"][-1]):
        lines.append(
            f"Histories that go on after {float(found['time'][-1]):.2f} Gyr are cut there. Their "
            "samples and masses are still those of their own ends."
        )
    for i in range(found.sizes["entry"]):
        entry = found.isel(entry=i)
        lines.append(f"{entry['entry'].item()}: {entry['selection'].item()}")
        if entry.get("weighted", False):
            lines[-1] += "; fits weighted by the steps' widths"
        if entry.get("soft_prior", False):
            lines[-1] += "; fits with the soft prior"
        if entry["regridded"]:
            steps, end = int(entry["own_steps"]), float(entry["own_final_time"])
            lines[-1] += f"; fitted again, from {steps} steps to {end:.2f} Gyr"
    return "\n".join(lines)


def _population(found: xr.Dataset) -> str:
    target, nearest = _shared_redshift(found["redshift"])
    at = found.isel(snapshot=nearest)
    rows: dict[str, _Row] = {
        "redshift": (at["redshift"], ".2f"),
        "halo mass definition": (at["halo_mass_definition"].where(lambda name: name != ""), "s"),
    }
    for name, units in zip(found["property"].values, found["property_units"].values, strict=True):
        if units.startswith("Msun"):  # others are not sums
            title = f"{name} density ({units}/Mpc3)"
            rows[title] = _estimate(at, "whole_density", ".3g", property=name)
    near = at.isel(halo_bin=abs(at["mass_bin"] - 12.1).fillna(np.inf).argmin("halo_bin"))
    rows["in the bin at log10 halo mass"] = near["mass_bin"], ".2f"
    rows["  galaxies"] = _estimate(near, "n_rows", ",.0f")[:2]
    for name, is_logged in zip(found["property"].values, found["is_logged"].values, strict=True):
        title = f"  mean log10 {name}" if is_logged else f"  mean {name}"
        rows[title] = _estimate(near, "mean", ".2f", property=name)
    for line in found["line"].values if "intensity" in found else ():
        rows[f"{line} intensity (Jy/sr)"] = _estimate(at, "intensity", ".3g", line=line)
    lines = [f"Galaxy properties, nearest to z = {target:.2f}", _table(found["source"], rows)]
    lines += ["", _ERRORS]
    for name, fitted, predicted in zip(
        *(found[n].values for n in ("source", "selection", "population")), strict=True
    ):
        lines.append(f"{name}: means of {fitted}")
        if predicted:
            lines[-1] += f"; lines of {predicted}"
    return "\n".join(lines)


def _shared_redshift(redshift: xr.DataArray) -> tuple[float, xr.DataArray]:
    """The lowest redshift that all sources have, or come nearest to, and each one's position."""
    candidates = np.unique(redshift.to_numpy()[redshift.notnull()])
    gaps = [abs(redshift - z).fillna(np.inf) for z in candidates]
    best = np.argmin([max(float(gap.min("snapshot").max()), _SAME_REDSHIFT) for gap in gaps])
    return candidates[best], gaps[best].argmin("snapshot").reset_coords(drop=True)
