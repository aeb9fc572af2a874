"""What forests recover of a history from a galaxy's final properties or its halo."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from sfhdask.plot import labels
from sfhdask.plot.binned import bulk, images, logarithmic, steps, widest
from sfhdask.plot.canvas import (
    BLUE,
    GREY,
    RED,
    SHADE,
    Target,
    describe,
    legend,
    line_style,
    marker_style,
    panels,
)
from sfhdask.plot.sources import Result, Results, known, one, several

__all__ = ["importance", "learning_scores", "predicted_stellar_masses", "true_vs_predicted"]

_TARGETS = "stellar_mass", "a0", "t_peak", "sfr_peak"
_COEFFICIENTS = "a0", "a1", "a2"


def true_vs_predicted(
    learning: Result,
    *,
    inputs: str | None = None,
    targets: Sequence[str] | None = None,
    ax: Target = None,
) -> np.ndarray:
    """Predicted against true values, for galaxies outside the training draw (Cohn's Fig. 14)."""
    result = one(learning, "learning", "scatter_counts")
    inputs = known(result, "inputs", [inputs or result.attrs["predict_from"]])[0]
    result = result.sel(inputs=inputs)
    targets = _targets(result, targets)
    axes = panels(ax, len(targets), size=(2.9, 2.6))
    tables = []
    for ax, target in zip(axes, targets, strict=True):
        own = result.sel(target=target)
        edges = own["scatter_edges"].to_numpy()
        centres = (edges[1:] + edges[:-1]) / 2
        tables.append(own["scatter_counts"].assign_coords(true_bin=centres, predicted_bin=centres))
        name = labels.axis(target, log=target not in _COEFFICIENTS)
        title = f"from {_inputs(inputs)}: r = {float(own['correlation']):.2f}"
        describe(ax, f"true {name}", f"predicted {name}", title)
    images(axes, tables, bar=axes[1 if len(axes) == 4 else min(2, len(axes) - 1)])
    for ax, counts in zip(axes, tables, strict=True):
        # A few true values lie many decades from any prediction.
        low, high = ax.get_ylim()
        true = np.clip(ax.get_xlim(), 1.5 * low - high / 2, 1.5 * high - low / 2)
        span = widest([(true[0], true[1]), (low, high), bulk(counts, "true_bin", 0.03)])
        ax.plot(span, span, color=RED, linewidth=1)
        ax.set(xlim=span, ylim=span)
    return axes


def learning_scores(
    learning: Results, *, targets: Sequence[str] | None = None, ax: Target = None
) -> np.ndarray:
    """The correlation and the median error that each set of inputs reaches (Cohn's Fig. 15)."""
    found = several(learning, "learning", "correlation", "median_error")
    first = next(iter(found.values()))
    targets, inputs = _targets(first, targets), first["inputs"].to_numpy()
    count = len(targets)
    axes = panels(ax, 2 * count, columns=count, size=(2.2, 1.7), gaps=(0.35, 0.95), left=0.5)
    for row, score in zip(axes.reshape(2, -1), ("correlation", "median_error"), strict=True):
        for ax, target in zip(row, targets, strict=True):
            for index, (name, result) in enumerate(found.items()):
                values = result[score].reindex(inputs=inputs, target=[target]).to_numpy()[:, 0]
                ax.plot(values, range(len(inputs)), label=name, **marker_style(index) | {"lw": 0.6})
            ax.set(yticks=[], ylim=(len(inputs) - 0.5, -0.5))
            ax.hlines(range(len(inputs)), 0, 1, SHADE, lw=0.5, transform=ax.get_yaxis_transform())
            ax.set_xlim(
                min(ax.get_xlim()[0], 0), 1.05 * (1 if score == "correlation" else ax.get_xlim()[1])
            )
            ax.locator_params("x", nbins=4)
            unit = " [dex]" if score != "correlation" and target not in _COEFFICIENTS else ""
            describe(ax, score.replace("_", " ") + unit, title=labels.symbol(target))
        row[0].set_yticks(range(len(inputs)), [_inputs(name) for name in inputs])
    legend(axes)
    return axes


def importance(
    learning: Results, *, targets: Sequence[str] = ("t_peak", "a0"), ax: Target = None
) -> np.ndarray:
    """How much the halo mass at each time matters to a prediction (Cohn's Fig. 22)."""
    found = several(learning, "learning", "importance")
    axes = panels(ax, len(targets), size=(3.8, 2.4))
    for index, (name, result) in enumerate(found.items()):
        for ax, target in zip(axes, known(result, "target", targets), strict=True):
            values = result["importance"].sel(target=target)
            ax.plot(result["time"], values, label=name, **line_style(index))
            describe(ax, labels.TIME, "importance of the halo mass", labels.symbol(target))
    for ax in axes:
        ax.set_ylim(bottom=0)
    legend(axes)
    return axes


def predicted_stellar_masses(learning: Result, *, ax: Target = None) -> np.ndarray:
    """True and predicted stellar masses, and their relation to halo mass."""
    result = one(learning, "learning", "mass_counts")
    axes = panels(ax, 1 + ("stellar_halo_relation" in result), size=(3.8, 2.6))
    span, total = bulk(result["mass_counts"], "log_mass"), float(result["mass_counts"][0].sum())
    for origin, colour in zip(result["origin"].to_numpy(), (GREY, BLUE), strict=True):
        own = result.sel(origin=origin)
        style = {"color": colour, "label": origin}
        steps(axes[0], own["mass_counts"], span, n_galaxies=total, total=total, **style)
        if len(axes) > 1:
            _mass_relation(axes[1], own, colour)
    logarithmic(axes[0], (max(0.5 / total, 1e-3), 5))
    describe(axes[0], labels.axis("log_stellar_mass"), "share of galaxies per dex")
    legend(axes)
    return axes


def _mass_relation(ax: Axes, result: xr.Dataset, colour: str) -> None:
    low, median, high = result["stellar_halo_relation"].where(result["halo_mass_counts"] >= 5)
    ax.fill_between(result["log_halo_mass"], low, high, color=colour, alpha=0.2, linewidth=0)
    ax.plot(result["log_halo_mass"], median, color=colour)
    describe(ax, labels.axis("log_halo_mass"), labels.axis("log_stellar_mass"))


def _inputs(name: str) -> str:
    return ", ".join(labels.symbol(part) for part in name.split("+"))


def _targets(result: xr.Dataset, asked: Sequence[str] | None) -> Sequence[str]:
    if asked:
        return known(result, "target", asked)
    return [target for target in _TARGETS if target in result["target"].to_numpy()]
