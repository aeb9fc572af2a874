"""Single histories with their fitted curves, and history models against each other."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from sfhdask.plot import labels
from sfhdask.plot.binned import bulk, outline, steps
from sfhdask.plot.canvas import SHADE, Target, describe, legend, line_style, panels
from sfhdask.plot.sources import Result, one

__all__ = ["example_fits", "history_models", "one_galaxy"]


def example_fits(
    examples: Result,
    *,
    count: int = 6,
    cumulative: bool = False,
    step: str = "examples",
    ax: Target = None,
) -> np.ndarray:
    """Randomly drawn histories and their fits: the SFR, or the formed mass that was fitted.

    In a whole run, ``step="model_summary"`` shows every model.
    """
    result = one(examples, step, "fit_sfr", "fit_formed").isel(example=slice(max(count, 1)))
    axes = panels(ax, result.sizes["example"], columns=3, size=(2.9, 1.7), gaps=(0.65, 0.65))
    for index, ax in enumerate(axes):
        own = result.isel(example=index)
        _draw(ax, own, cumulative, [_name(model) for model in own["model"].to_numpy()])
        title = f"D = {float(own['fit_D'][0]):.3f}"
        if (mass := float(own.get("example_stellar_mass", 0))) > 0:
            title = f"log mass {np.log10(mass):.1f}, {title}"
        is_last_row, is_first_column = index >= len(axes) - 3, index % 3 == 0
        y = labels.FORMED if cumulative else labels.axis("sfr")
        describe(ax, labels.TIME if is_last_row else "", y if is_first_column else "", title)
    legend(axes)
    return axes


def one_galaxy(fits: Result, *, ax: Target = None) -> np.ndarray:
    """A result of ``galaxy_fits``: the SFR and the formed mass, with every fit and its D."""
    own = one(fits, "examples", "fit_sfr", "fit_formed").isel(example=0)
    axes = panels(ax, 2, size=(3.8, 2.4))
    names = [f"{_name(model)}, D = {D:.3f}" for model, D in own["fit_D"].to_series().items()]
    title = f"galaxy {int(own['example_id'])}, " if "example_id" in own else ""
    for ax, cumulative in zip(axes, (False, True), strict=True):
        _draw(ax, own, cumulative, names)
    describe(axes[0], labels.TIME, labels.axis("sfr"), f"{title}{own.attrs['history']} history")
    describe(axes[1], labels.TIME, labels.FORMED)
    legend(axes)
    return axes


def _draw(ax: Axes, own: xr.Dataset, cumulative: bool, names: list[str]) -> None:
    time, dt = own["time"].to_numpy(), own["dt"].to_numpy()
    if cumulative:
        ax.plot(time, own["formed"] / own["formed"][-1], ".", color="gray", label="simulation")
        x, fits = time, own["fit_formed"] / own["formed"][-1]
    else:
        edges = np.append(time[0] - dt[0], time)
        outline(ax, own["sfr"].to_numpy(), edges, fill=True, color=SHADE, label="simulation")
        # The fit's first step also holds whatever it formed before the history begins.
        first = int(edges[0] > 1e-6)
        x, fits = (time - dt / 2)[first:], own["fit_sfr"][:, first:]
    for place, name in enumerate(names):
        ax.plot(x, fits[place].to_numpy(), label=name, **line_style(place))


def history_models(model_summary: Result, *, ax: Target = None) -> np.ndarray:
    """Each model's largest residuals, and how often it is the best by BIC."""
    result = one(model_summary, "model_summary", "D_counts", "n_best")
    axes = panels(ax, 2, size=(3.8, 2.4))
    span, total = bulk(result["D_counts"], "log_D"), float(result["n_best"].sum())
    for index, model in enumerate(result["model"].to_numpy()):
        style = line_style(index) | {"label": _name(model)}
        steps(axes[0], result["D_counts"][index], span, n_galaxies=total, total=total, **style)
        bar = axes[1].bar(index, float(result["n_best"][index]) / total, color=style["color"])
        axes[1].bar_label(bar, fmt="{:.0%}", fontsize="small")
    axes[1].set(xticks=[], ylim=(0, 1.1))
    describe(axes[0], f"{labels.LOG} D", "share of galaxies per dex")
    describe(axes[1], "model", "share for which it is the best")
    legend(axes)
    return axes


def _name(model: str) -> str:
    if model == "pca":
        return "PCA"
    built_in = model in ("delayed_exponential", "double_power_law")
    return model.replace("_", " ") if built_in else labels.literal(model)
