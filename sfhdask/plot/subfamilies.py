"""Families of galaxies with similar histories."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import xarray as xr

from sfhdask.errors import MissingVariableError, NotApplicableError, SfhdaskError, suggest
from sfhdask.histories.splits import HISTOGRAMS, pick_split
from sfhdask.plot import labels
from sfhdask.plot.binned import bulk, edges_of, images, mid_steps
from sfhdask.plot.chart import Chart, Panel
from sfhdask.plot.components import mark_peak
from sfhdask.plot.drawing import drawn
from sfhdask.plot.sources import Result, one
from sfhdask.plot.styles import (
    SHADE,
    line_style,
    marker_style,
    ordered_colours,
)

__all__ = [
    "family_histories",
    "family_profiles",
    "family_properties",
    "two_families",
    "variance_changes",
]

Split = tuple[str, int | None]
"""A parameter and a number of families, or the name of a split at given edges and None."""

_TWO_WAY: tuple[Split, ...] = ("quiescent_or_not", None), ("t_peak", 2), ("a0", 2)
_MANY_WAY: tuple[Split, ...] = ("quiescent_half_decades", None), ("t_peak", 4), ("a0", 4)
# An end bin that holds all beyond it would look like a spike.
_OPEN_ENDS = {
    "t_peak": (slice(-1), "{share:.0%} peak after {high:.3g} Gyr"),
    "ssfr": (slice(1, None), "{share:.0%} lie below {low:.3g}"),
}
_KINDS = {"main": "formed, main", "full": "formed, full"}


@drawn
def two_families(subfamilies: Result) -> Chart:
    """Mean histories of two families, by specific SFR, ``t_peak`` and ``a0`` (Cohn's Fig. 16)."""
    splits = _possible(one(subfamilies, "subfamilies", "edges"), _TWO_WAY)
    chart = Chart(len(splits))
    for panel, split in zip(chart, splits, strict=True):
        _mean_histories(panel, split)
    return chart


@drawn
def family_histories(subfamilies: Result, *, splits: Sequence[Split] | None = None) -> Chart:
    """Each family's mean history and mean SFR, in a row for each split (Cohn's Fig. 17)."""
    result = one(subfamilies, "subfamilies", "edges")
    picked = [pick_split(result, *s) for s in splits] if splits else _possible(result, _MANY_WAY)
    chart = Chart(2 * len(picked), (3.6, 2.1), columns=2)
    for left, right, split in zip(chart.panels[::2], chart.panels[1::2], picked, strict=True):
        _mean_histories(left, split)
        names, middles = _family_names(split), mid_steps(split)
        for index, colour in enumerate(ordered_colours(len(names))):
            if split["counts"].values[index]:
                right.line(
                    middles, split["mean_sfr"].values[index], color=colour, label=names[index]
                )
        right.describe(labels.TIME, "SFR / formed mass [1/Gyr]", left.title)
        right.y.limits, right.has_own_legend = (0, None), True
    return chart


@drawn
def variance_changes(subfamilies: Result) -> Chart:
    """The change in variance that each parameter's best splits make (Cohn's Fig. 23)."""
    result = one(subfamilies, "subfamilies", "delta_variance")
    chart = Chart(2, (3.4, 2.5))
    titles = {"delta_variance": "sum over families", "delta_variance_weighted": "weighted by count"}
    for panel, (name, title) in zip(chart, titles.items(), strict=True):
        for index, parameter in enumerate(result["parameter"].to_numpy()):
            style = marker_style(index) | {"label": labels.symbol(parameter)}
            panel.line(result["n_families"], result[name][index], **style)
        panel.rule(0)
        panel.x.is_whole = True
        panel.describe("families", r"$\Delta\sigma^2_\mathrm{tot}$", title)
    low, high = chart[0].spans()[1]
    chart[0].y.limits = low, min(high, 2 * float(result["whole_variance"].max()))
    return chart


@drawn
def family_profiles(profiles: Result, *, parameter: str = "t_peak") -> Chart:
    """Each family's kinds of history, and its final masses and SFRs (Cohn's Figs. 24 and 25)."""
    result = one(profiles, "family_profiles", "mean_history", "final_ratio")
    if parameter not in (known := result["parameter"].to_numpy().tolist()):
        raise MissingVariableError(f"No families by {parameter!r}. {suggest(parameter, known)}")
    result = result.sel(parameter=parameter)
    names, time = _family_names(result), result["time"].to_numpy()
    filled = [i for i in range(len(names)) if result["counts"][i].any()]
    count, has_plane = len(filled), "mass_sfr_counts" in result
    if not count:
        raise NotApplicableError(f"Too few galaxies differ in {parameter} to make families.")
    chart = Chart(count * (1 + has_plane), (2.1, 1.9), columns=count)
    for panel, family in zip(chart, filled, strict=False):
        own = result.isel(family=family)
        for index, kind in enumerate(result["kind"].to_numpy()):
            mean, spread = own["mean_history"].values[index], own["history_variance"].values[index]
            style = line_style(index)
            label = _KINDS.get(kind) or labels.symbol(kind)
            panel.line(time, mean, label=label, **style)
            _band(panel, time, mean, spread, style["color"], label)
        panel.y.limits = 0, np.clip(1.1 * float(result["mean_history"].max()), 1.2, 2.5)
        panel.describe(labels.TIME, "normalised mass", names[family])
    if has_plane:
        counts = result["mass_sfr_counts"]
        spans = {dim: bulk(counts, dim) for dim in ("log_stellar_mass", "log_sfr")}
        images(chart.panels[count:], list(counts[filled]), spans)
        for panel, family in zip(chart.panels[count:], filled, strict=True):
            panel.describe(labels.axis("log_stellar_mass"), labels.axis("log_sfr"), names[family])
    return chart


@drawn
def family_properties(subfamilies: Result, *, parameter: str = "t_peak") -> Chart:
    """The final properties of each family's galaxies (Cohn's Figs. 24 and 25)."""
    result = one(subfamilies, "subfamilies", "edges")
    (split,) = _possible(result, [(parameter, int(result["n_labelled_families"]))])
    shown = [name for name in HISTOGRAMS if f"{name}_counts" in split and name != parameter]
    shown = [name for name in shown if not name.startswith("satellite")]
    chart = Chart(len(shown), (3.2, 1.9))
    names = _family_names(split)
    if any(name.startswith("satellite") for name in map(str, split)):
        chart.key("satellites", linestyle=":", linewidth=1)
    for panel, name in zip(chart, shown, strict=True):
        dim, total = HISTOGRAMS[name], float(split[f"{name}_counts"].sum()) or 1
        kept, beyond = _OPEN_ENDS.get(name, (slice(None), ""))
        table = split[f"{name}_counts"][:, kept]
        edges = edges_of(table[dim])
        scale = total * np.diff(edges)
        counts = table.to_numpy() / scale
        panel.histogram(edges, counts.sum(axis=0), fill=True, color=SHADE, label="all")
        for index, colour in enumerate(ordered_colours(len(names))):
            panel.histogram(edges, counts[index], color=colour, label=names[index])
            if (satellites := split.get(f"satellite_{name}_counts")) is not None:
                shares, of = satellites.values[index] / scale, f"{names[index]}, satellites"
                panel.histogram(edges, shares, color=colour, linestyle=":", linewidth=1, name=of)
        title = beyond.format(share=1 - float(table.sum()) / total, low=edges[0], high=edges[-1])
        if table.any():
            panel.x.limits = bulk(table, dim)
        panel.describe(labels.axis(dim.removesuffix("_bin")), labels.share_per(dim), title)
    return chart


def _possible(result: xr.Dataset, splits: Sequence[Split]) -> list[xr.Dataset]:
    picked, reason = [], ""
    for split in splits:
        try:
            picked.append(pick_split(result, *split))
        except SfhdaskError as error:
            reason = str(error)
    if not picked:
        raise NotApplicableError(reason)
    return picked


def _mean_histories(panel: Panel, split: xr.Dataset) -> None:
    time, names = split["time"].to_numpy(), _family_names(split)
    spreads = {"history_variance": "deviation", "leading_variance": "deviation in 3 components"}
    for index, colour in enumerate(ordered_colours(len(names))):
        if not split["counts"].values[index]:
            continue
        mean = split["mean_history"].values[index]
        panel.line(time, mean, color=colour, label=names[index])
        for name, words in spreads.items():
            _band(panel, time, mean, split[name].values[index], colour, f"{names[index]}, {words}")
        if time[0] <= (peak := split["mean_t_peak"].values[index]) <= time[-1]:
            mark_peak(panel, peak, time, mean, colour)
    panel.y.limits, panel.has_own_legend = (0, 1.05), True
    change = rf"$\Delta\sigma^2$ = {float(split['delta_variance']):+.2f}"
    title = f"by {labels.symbol(split['parameter'].item())}: {change}"
    panel.describe(labels.TIME, labels.FORMED, title)


def _band(
    panel: Panel, time: np.ndarray, mean: np.ndarray, variance: np.ndarray, colour: str, name: str
) -> None:
    spread = np.sqrt(variance)
    panel.band(time, mean - spread, mean + spread, color=colour, alpha=0.12, name=name)


def _family_names(split: xr.Dataset) -> list[str]:
    """Each family's range of the parameter, as logarithms where the numbers would be long."""
    edges, name = split["edges"].to_numpy(), labels.symbol(split["parameter"].item())
    edges, unit = edges[np.isfinite(edges)], labels.units(split["parameter_units"].item())
    if not len(edges):
        return ["all"]
    name = name.removeprefix("quiescent ")  # the title says so
    if edges.min() > 0 and abs(np.log10(edges)).max() > 4:
        edges, name, unit = np.log10(edges), f"log {name}", ""
    ends, unit = [f"{edge:.3g}" for edge in edges], unit.translate({ord("["): "", ord("]"): ""})
    middle = [f"{low} ≤ {name} < {high}" for low, high in pairwise(ends)]
    return [text + unit for text in (f"{name} < {ends[0]}", *middle, f"{name} ≥ {ends[-1]}")]
