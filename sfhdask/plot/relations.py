"""How the fitted parameters go with each other, and with galaxies and halos."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from sfhdask.errors import TooFewGalaxiesError
from sfhdask.plot import labels
from sfhdask.plot.binned import bulk, images, log10, merged
from sfhdask.plot.canvas import (
    BLUE,
    GREY,
    RED,
    SHADE,
    Target,
    colour_bar,
    describe,
    legend,
    marker_style,
    panel,
    panels,
)
from sfhdask.plot.distributions import without_late
from sfhdask.plot.sources import Result, Results, one, several

__all__ = [
    "correlations",
    "halo_mass_at_peak",
    "joint_components",
    "t_peak_vs_a0",
    "width_relation",
]

_COHN_PREFACTOR, _COHN_EXPONENT = 0.68, 1.62
_LONG_TAIL = 0.01  # extrapolated peaks and widths run on far beyond the rest


def t_peak_vs_a0(relations: Result, *, ax: Target = None) -> Axes:
    """The two descriptions' leading parameters, with each one's histogram (Cohn's Fig. 7)."""
    result = one(relations, "relations", "t_peak_a0_counts")
    counts, ax = without_late(result["t_peak_a0_counts"]), panel(ax, (4.4, 3.4))
    spans = {"t_peak": bulk(counts, "t_peak", _LONG_TAIL), "a0": bulk(counts, "a0")}
    images([ax], [counts], spans, bar=ax)
    values, (x, y) = merged(counts, spans, float(counts.sum()))
    across, up = values.sum(axis=1), values.sum(axis=0)
    # The margins stand inside the panel, on room added at the top and the right.
    for margin, edges, is_top in (across, x, True), (up, y, False):
        depth = 1 - 0.16 * np.repeat(margin, 2) / margin.max()
        fill = ax.fill_between if is_top else ax.fill_betweenx
        place = ax.get_xaxis_transform() if is_top else ax.get_yaxis_transform()
        fill(np.repeat(edges, 2)[1:-1], depth, 1, transform=place, color=GREY, alpha=0.3, lw=0)
    xlim, ylim = ((low, high + (high - low) / 5) for low, high in spans.values())
    ax.set(xlim=xlim, ylim=ylim)
    r = float(result["correlation"].sel(quantity="a0", quantity2="t_peak"))
    describe(ax, labels.axis("t_peak"), labels.axis("a0"), f"correlation {r:.2f}")
    return ax


def width_relation(relations: Result, *, ax: Target = None) -> Axes:
    """The width against the peak time, with the fitted power law and Cohn's."""
    result = one(relations, "relations", "t_peak_sigma_t_counts")
    counts, ax = without_late(result["t_peak_sigma_t_counts"]), panel(ax, (4.4, 3.4))
    images([ax], [counts], {str(d): bulk(counts, str(d), _LONG_TAIL) for d in counts.dims}, bar=ax)
    time = np.linspace(0.1, ax.get_xlim()[1], 200)
    laws = {
        "fit": (float(result["sigma_t_prefactor"]), float(result["sigma_t_exponent"]), RED, "-"),
        "Cohn (2018)": (_COHN_PREFACTOR, _COHN_EXPONENT, "black", "--"),
    }
    for name, (a, b, colour, dashes) in laws.items():
        label = f"{name}: {a:.2f} $t^{{{b:.2f}}}$"
        ax.plot(time, log10(a * time**b), dashes, color=colour, label=label)
    describe(ax, labels.axis("t_peak"), labels.axis("log_sigma_t"))
    legend(ax)
    return ax


def correlations(relations: Result, *, ax: Target = None) -> Axes:
    """Pearson's coefficient for every pair of quantities."""
    matrix = one(relations, "relations", "correlation")["correlation"]
    ax = panel(ax, (4.6, 4.6), below=0.45, left=0.35)
    image = ax.imshow(matrix.to_numpy(), "RdBu_r", vmin=-1, vmax=1, interpolation="none")
    names = [labels.symbol(name) for name in matrix["quantity"].to_numpy()]
    ax.set_xticks(range(len(names)), names, rotation=90)
    ax.set_yticks(range(len(names)), names)
    colour_bar(ax, image, "correlation")
    return ax


def joint_components(relations: Results, *, ax: Target = None) -> np.ndarray:
    """Three components of the ten quantities' correlation matrix (Cohn's Fig. 12)."""
    found = several(relations, "relations", "joint_components")
    first = next(iter(found.values()))
    names = first["joint_quantity"].to_numpy()
    axes = panels(ax, 3, columns=1, size=(7.6, 1.3), gaps=(0, 0.35))
    for index, ax in enumerate(axes):
        for place, (name, result) in enumerate(found.items()):
            vector = result["joint_components"][index].reindex(joint_quantity=names).to_numpy()
            sign = -1 if np.nansum(vector * first["joint_components"].values[index]) < 0 else 1
            ax.plot(sign * vector, label=name, **marker_style(place))
        shares = ", ".join(f"{r['joint_variance_ratio'].values[index]:.0%}" for r in found.values())
        ax.axhline(0, color=SHADE, linewidth=4, zorder=0)
        ax.set(ylim=(-1, 1), xticks=[])
        describe(ax, y="weight", title=f"component {index}: {shares} of the variance")
    axes[-1].set_xticks(range(len(names)), [labels.symbol(name) for name in names])
    legend(axes)
    return axes


def halo_mass_at_peak(relations: Result, *, ax: Target = None) -> np.ndarray:
    """Centrals' halo mass at ``t_peak``, and the halos that peaked early (Cohn's Fig. 13)."""
    result = one(relations, "relations", "peak_halo_mass_counts", "halo_history_examples")
    if not (n_centrals := float(result["n_peaked_centrals"])):
        raise TooFewGalaxiesError("No galaxy was always central and has peaked.")
    has_early = bool(result["n_early"].any())
    axes = panels(ax, 1 + has_early, size=(3.6, 2.8), gaps=(1.7, 0))
    images(axes[:1], [without_late(result["peak_halo_mass_counts"])], bar=axes[0])
    if "stalled_mass" in result.attrs:
        axes[0].axhline(np.log10(result.attrs["stalled_mass"]), color=RED, linestyle="--")
    share = n_centrals / float(result["n_galaxies"])
    title = f"{n_centrals:,.10g} centrals, {share:.0%} of the sample"
    describe(axes[0], labels.axis("t_peak"), labels.axis("log_peak_halo_mass"), title)
    if has_early:
        time = result["time"].to_numpy()
        for branch, colour in zip(result["branch"].to_numpy(), (BLUE, RED), strict=True):
            own = result.sel(branch=branch)
            drawn = [np.c_[time, log10(mass)] for mass in own["halo_history_examples"].to_numpy()]
            axes[1].add_collection(LineCollection(drawn, colors=colour, alpha=0.2, linewidths=0.6))
            label = f"mean of {float(own['n_early']):,.10g} {branch}" if own["n_early"] else ""
            axes[1].plot(time, log10(own["mean_halo_history"]), color=colour, lw=2, label=label)
        describe(axes[1], labels.TIME, labels.axis("log_halo_mass"), "centrals that peaked early")
        legend(axes)
    return axes
