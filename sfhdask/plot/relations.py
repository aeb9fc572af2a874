"""How the fitted parameters go with each other, and with galaxies and halos."""

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import Normalize

from sfhdask.errors import TooFewGalaxiesError
from sfhdask.plot import labels
from sfhdask.plot.binned import bulk, images, log10
from sfhdask.plot.chart import Cells, Chart, Panel, Scale
from sfhdask.plot.distributions import without_late
from sfhdask.plot.drawing import drawn
from sfhdask.plot.sources import Result, Results, one, several
from sfhdask.plot.styles import (
    BLACK,
    BLUE,
    RED,
    marker_style,
)

__all__ = [
    "correlations",
    "halo_mass_at_peak",
    "joint_components",
    "t_peak_vs_a0",
    "width_relation",
]

_COHN_PREFACTOR, _COHN_EXPONENT = 0.68, 1.62
_LONG_TAIL = 0.01  # extrapolated peaks and widths run on far beyond the rest
_MOST_HALOS = 25  # of a branch, since more would hide the means


@drawn
def t_peak_vs_a0(relations: Result) -> Chart:
    """The two descriptions' leading parameters (Cohn's Fig. 7)."""
    result, chart = one(relations, "relations", "t_peak_a0_counts"), Chart()
    counts = without_late(result["t_peak_a0_counts"])
    spans = {"t_peak": bulk(counts, "t_peak", _LONG_TAIL), "a0": bulk(counts, "a0")}
    images(chart.panels, [counts], spans)
    r = labels.measured(result.sel(quantity="a0", quantity2="t_peak"), "correlation")
    chart[0].describe(labels.axis("t_peak"), labels.axis("a0"), f"correlation {r}")
    return chart


@drawn
def width_relation(relations: Result) -> Chart:
    """The width against the peak time, with the fitted power law and Cohn's."""
    result = one(relations, "relations", "t_peak_sigma_t_counts")
    counts, chart = without_late(result["t_peak_sigma_t_counts"]), Chart()
    panel = chart[0]
    images([panel], [counts], {str(d): bulk(counts, str(d), _LONG_TAIL) for d in counts.dims})
    time = np.linspace(0, panel.spans()[0][1], 101)[1:]
    laws = {
        "fit": (float(result["sigma_t_prefactor"]), float(result["sigma_t_exponent"]), RED, "-"),
        "Cohn (2018)": (_COHN_PREFACTOR, _COHN_EXPONENT, BLACK, "--"),
    }
    for name, (a, b, colour, dashes) in laws.items():
        label = f"{name}: {a:.2f} $t^{{{b:.2f}}}$"
        panel.line(time, log10(a * time**b), linestyle=dashes, color=colour, label=label)
    panel.describe(labels.axis("t_peak"), labels.axis("log_sigma_t"))
    return chart


@drawn
def correlations(relations: Result) -> Chart:
    """Pearson's coefficient for every pair of quantities."""
    matrix, chart = (
        one(relations, "relations", "correlation")["correlation"],
        Chart(size=(4.4, 4.4)),
    )
    names, panel = [labels.symbol(name) for name in matrix["quantity"].to_numpy()], chart[0]
    scale = Scale("correlation", colormaps["RdBu_r"], Normalize(-1, 1), (-1, -0.5, 0, 0.5, 1))
    edges = np.arange(len(names) + 1) - 0.5
    panel.cells, panel.has_colour_bar = Cells(edges, edges, matrix.values, scale), True
    panel.x.name_places(names)
    panel.y.name_places(names, downwards=True)
    return chart


@drawn
def joint_components(relations: Results) -> Chart:
    """Three components of the ten quantities' correlation matrix (Cohn's Fig. 12)."""
    found = several(relations, "relations", "joint_components")
    first = next(iter(found.values()))
    names, chart = first["joint_quantity"].to_numpy(), Chart(3, (2.3, 2.6))
    for index, panel in enumerate(chart):
        panel.rule(0, vertical=True)
        for place, (name, result) in enumerate(found.items()):
            vector = result["joint_components"][index].reindex(joint_quantity=names).to_numpy()
            sign = -1 if np.nansum(vector * first["joint_components"].values[index]) < 0 else 1
            style = marker_style(place) | {"label": name, "name": name or "component"}
            panel.line(sign * vector, range(len(names)), **style)
        shares = ", ".join(f"{r['joint_variance_ratio'].values[index]:.0%}" for r in found.values())
        panel.x.limits = -1, 1
        panel.y.name_places(map(labels.symbol, names), downwards=True)
        panel.describe(f"weight in component {index}", title=f"{shares} of the variance")
    return chart


@drawn
def halo_mass_at_peak(relations: Result) -> Chart:
    """Centrals' halo mass at ``t_peak``, and the halos that peaked early (Cohn's Fig. 13)."""
    result = one(relations, "relations", "peak_halo_mass_counts", "halo_history_examples")
    if not (n_centrals := float(result["n_peaked_centrals"])):
        raise TooFewGalaxiesError("No galaxy was always central and has peaked.")
    has_early = bool(result["n_early"].any())
    chart = Chart(1 + has_early, (3.2, 2.6))
    images(chart.panels[:1], [without_late(result["peak_halo_mass_counts"])])
    if "stalled_mass" in result.attrs:
        chart[0].rule(
            np.log10(result.attrs["stalled_mass"]), color=RED, linewidth=1.5, linestyle="--"
        )
    share = n_centrals / float(result["n_galaxies"])
    title = f"{n_centrals:,.10g} centrals, {share:.0%} of the sample"
    chart[0].describe(labels.axis("t_peak"), labels.axis("log_peak_halo_mass"), title)
    if has_early:
        _early_halos(chart[1], result)
    return chart


def _early_halos(panel: Panel, result: xr.Dataset) -> None:
    """Single halos of each branch, and over them the branches' means."""
    time = result["time"].to_numpy()
    branches = [
        (name, own, colour)
        for name, colour in zip(result["branch"].to_numpy(), (BLUE, RED), strict=True)
        if (own := result.sel(branch=name))["n_early"]
    ]
    for name, own, colour in branches:
        for mass in log10(own["halo_history_examples"][:_MOST_HALOS]):
            panel.line(time, mass, color=colour, alpha=0.25, linewidth=0.6, name=f"one {name}")
    for name, own, colour in branches:
        label = f"mean of {float(own['n_early']):,.10g} {name}"
        panel.line(time, log10(own["mean_halo_history"]), color=colour, linewidth=2.5, label=label)
    panel.describe(labels.TIME, labels.axis("log_halo_mass"), "centrals that peaked early")
