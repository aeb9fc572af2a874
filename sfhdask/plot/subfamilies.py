"""Families of galaxies with similar histories."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from sfhdask.errors import MissingVariableError, NotApplicableError, SfhdaskError, suggest
from sfhdask.histories.subfamilies.schema import HISTOGRAMS, pick_split
from sfhdask.plot import labels
from sfhdask.plot.binned import bulk, edges_of, images, outline
from sfhdask.plot.canvas import (
    GREY,
    SHADE,
    Target,
    describe,
    legend,
    line_style,
    marker_style,
    ordered_colours,
    panels,
)
from sfhdask.plot.sources import Result, one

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
_KINDS = {"main": "formed, main", "full": "formed, full"}


def two_families(subfamilies: Result, *, ax: Target = None) -> np.ndarray:
    """Mean histories of two families, by specific SFR, ``t_peak`` and ``a0`` (Cohn's Fig. 16)."""
    splits = _possible(one(subfamilies, "subfamilies", "edges"), _TWO_WAY)
    axes = panels(ax, len(splits), gaps=(0.5, 0))
    for ax, split in zip(axes, splits, strict=True):
        _mean_histories(ax, split)
        ax.legend(loc="lower right", frameon=False, fontsize="small", handlelength=1)
    axes[0].set_ylabel(labels.FORMED)
    return axes


def family_histories(
    subfamilies: Result, *, splits: Sequence[Split] | None = None, ax: Target = None
) -> np.ndarray:
    """Each family's mean history and mean SFR, in a row for each split (Cohn's Fig. 17)."""
    result = one(subfamilies, "subfamilies", "edges")
    picked = [pick_split(result, *s) for s in splits] if splits else _possible(result, _MANY_WAY)
    axes = panels(ax, 2 * len(picked), columns=2, size=(4.0, 1.9))
    for (left, right), split in zip(axes.reshape(-1, 2), picked, strict=True):
        _mean_histories(left, split)
        left.set_ylabel(labels.FORMED)
        rates = zip(
            split["mean_sfr"].to_numpy(), ordered_colours(len(split["counts"])), strict=True
        )
        for rate, colour in rates:
            right.plot(split["time"] - split["dt"] / 2, rate, color=colour)
        describe(right, labels.TIME, "SFR / formed mass [1/Gyr]")
        right.set_ylim(0, 1.2 * right.get_ylim()[1])
        style = {"frameon": False, "fontsize": "x-small", "handlelength": 1}
        right.legend(*left.get_legend_handles_labels(), loc="upper right", **style)
    return axes


def variance_changes(subfamilies: Result, *, ax: Target = None) -> np.ndarray:
    """The change in variance that each parameter's best splits make (Cohn's Fig. 23)."""
    result = one(subfamilies, "subfamilies", "delta_variance")
    axes = panels(ax, 2, size=(3.8, 2.7))
    titles = {"delta_variance": "sum over families", "delta_variance_weighted": "weighted by count"}
    for ax, (name, title) in zip(axes, titles.items(), strict=True):
        for index, parameter in enumerate(result["parameter"].to_numpy()):
            style = marker_style(index) | {"label": labels.symbol(parameter)}
            ax.plot(result["n_families"], result[name][index], **style)
        ax.axhline(0, color=GREY, linewidth=0.6)
        ax.locator_params("x", integer=True, nbins=10)
        describe(ax, "families", r"$\Delta\sigma^2_\mathrm{tot}$", title)
    low, high = axes[0].get_ylim()
    axes[0].set_ylim(low, min(high, 2 * float(result["whole_variance"].max())))
    legend(axes)
    return axes


def family_profiles(
    profiles: Result, *, parameter: str = "t_peak", ax: Target = None
) -> np.ndarray:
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
    axes = panels(ax, count * (1 + has_plane), columns=count, size=(2.2, 1.9), gaps=(0.45, 0.7))
    for ax, family in zip(axes, filled, strict=False):
        own = result.isel(family=family)
        for index, kind in enumerate(result["kind"].to_numpy()):
            mean, spread = own["mean_history"].values[index], own["history_variance"].values[index]
            style = line_style(index)
            ax.plot(time, mean, label=_KINDS.get(kind) or labels.symbol(kind), **style)
            _band(ax, time, mean, spread, style["color"], 0.12)
        ax.set_ylim(0, np.clip(1.1 * float(result["mean_history"].max()), 1.2, 2.5))
        describe(ax, labels.TIME, title=names[family])
    axes[0].set_ylabel("mass / final value")
    if has_plane:
        counts = result["mass_sfr_counts"]
        spans = {dim: bulk(counts, dim) for dim in ("log_stellar_mass", "log_sfr")}
        images(axes[count:], list(counts[filled]), spans, bar=axes[-1])
        for ax in axes[count:]:
            describe(ax, labels.axis("log_stellar_mass"))
        axes[count].set_ylabel(labels.axis("log_sfr"))
    legend(axes)
    return axes


def family_properties(
    subfamilies: Result, *, parameter: str = "t_peak", ax: Target = None
) -> np.ndarray:
    """The final properties of each family's galaxies (Cohn's Figs. 24 and 25)."""
    result = one(subfamilies, "subfamilies", "edges")
    (split,) = _possible(result, [(parameter, int(result["n_labelled_families"]))])
    shown = [name for name in HISTOGRAMS if f"{name}_counts" in split and name != parameter]
    shown = [name for name in shown if not name.startswith("satellite")]
    axes = panels(ax, len(shown), size=(3.6, 1.9), gaps=(0.9, 0.65))
    names = _family_names(split)
    for ax, name in zip(axes, shown, strict=True):
        table, dim = split[f"{name}_counts"], HISTOGRAMS[name]
        edges = edges_of(split[dim])
        scale = (float(table.sum()) or 1) * np.diff(edges)
        counts = table.to_numpy() / scale
        outline(ax, counts.sum(axis=0), edges, fill=True, color=SHADE, label="all")
        for index, colour in enumerate(ordered_colours(len(names))):
            outline(ax, counts[index], edges, color=colour, label=names[index])
            if (satellites := split.get(f"satellite_{name}_counts")) is not None:
                outline(ax, satellites.values[index] / scale, edges, color=colour, ls=":", lw=1)
        if table.any():
            ax.set_xlim(bulk(table, dim))
        describe(ax, labels.axis(dim.removesuffix("_bin")), labels.share_per(dim))
    legend(axes)
    return axes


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


def _mean_histories(ax: Axes, split: xr.Dataset) -> None:
    time, names = split["time"].to_numpy(), _family_names(split)
    for index, colour in enumerate(ordered_colours(len(names))):
        own = split.isel(family=index)
        if not own["counts"]:
            continue
        mean = own["mean_history"].to_numpy()
        ax.plot(time, mean, color=colour, label=names[index])
        for name in "history_variance", "leading_variance":
            _band(ax, time, mean, own[name].to_numpy(), colour, 0.12)
        if time[0] <= (peak := float(own["mean_t_peak"])) <= time[-1]:
            ax.plot(peak, np.interp(peak, time, mean), "*", markersize=10, color=colour)
    ax.set_ylim(0, 1.05)
    change = rf"$\Delta\sigma^2$ = {float(split['delta_variance']):+.2f}"
    describe(ax, labels.TIME, title=f"by {labels.symbol(split['parameter'].item())}: {change}")


def _band(
    ax: Axes, time: np.ndarray, mean: np.ndarray, variance: np.ndarray, colour: Any, alpha: float
) -> None:
    spread = np.sqrt(variance)
    ax.fill_between(time, mean - spread, mean + spread, color=colour, alpha=alpha, linewidth=0)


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
