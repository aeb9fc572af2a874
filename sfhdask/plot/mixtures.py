"""The Gaussian mixtures in bins of redshift and halo mass."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from sfhdask.distribution.gaussians import Gaussians
from sfhdask.errors import SfhdaskError, TooFewGalaxiesError
from sfhdask.plot import labels
from sfhdask.plot.binned import OUTSIDE, contours
from sfhdask.plot.chart import Axis, Cells, Chart, Panel, Scale
from sfhdask.plot.drawing import drawn
from sfhdask.plot.sources import Result, known, nearest, one
from sfhdask.plot.styles import (
    RED,
    SHADE,
    ordered_colours,
    spread_out,
)

__all__ = ["bic_curves", "components_per_bin", "corner", "variance_per_bin"]

_GRID = 64
_DRAWS = 2000  # from each component
_HOST_MASS = labels.axis("log_host_halo_mass")
_MOST_CURVES = 8
_FULL_BIN = 200


@drawn
def corner(
    mixtures: Result,
    *,
    redshift: float | None = None,
    log_halo_mass: float | None = None,
    properties: Sequence[str] | None = None,
    principal: bool = False,
    step: str = "mixtures",
) -> Chart:
    """One bin's galaxies under its mixture (Zhang's Figs. 2 and 3), by rows of the triangle.

    The default is a bin whose galaxies the result holds a draw of; others show the mixture alone.
    With ``principal``, the axes are the bin's first three principal components (Fig. 10).
    """
    result = one(mixtures, step, "means", "example_rows")
    cell, rows = _chosen_bin(result, redshift, log_halo_mass)
    if principal:
        names, matrix, origin = _principal_frame(cell)
    else:
        shown = known(result, "property", properties)
        names = [labels.property_axis(result, name) for name in shown]
        matrix = np.array([result["property"].to_numpy() == name for name in shown], float)
        origin = np.zeros(result.sizes["property"])
    weights, rows = _weights_without_zeros(cell), (rows - origin) @ matrix.T
    means = (cell["means"].to_numpy() - origin) @ matrix.T
    model = Gaussians(means, matrix @ cell["covariances"].to_numpy() @ matrix.T)
    grids = [_grid(model.marginal([i]), weights, rows[:, i]) for i in range(len(names))]

    chart = Chart.triangle(len(names))
    for panel, (row, column) in zip(chart, chart.places(), strict=True):
        if row == column:
            _one_property(panel, model.marginal([row]), weights, rows[:, row], grids[row])
            panel.y.label, panel.y.ticks = "density", {}
        else:
            kept = [column, row]
            pair = model.marginal(kept)
            _two_properties(panel, pair, weights, rows[:, kept], grids[column], grids[row])
            panel.y = _axis(names[row], grids[row])
        panel.x = _axis(names[column], grids[column])
    chart.legend_title = f"{_bin_name(cell)}: {int(cell['n_rows']):,} galaxies, {_components(cell)}"
    return chart


@drawn
def bic_curves(mixtures: Result, *, redshift: float | None = None, step: str = "mixtures") -> Chart:
    """BIC against the number of components, in bins of one redshift (Zhang's Fig. 4)."""
    result = one(mixtures, step, "bic_curve")
    tried = result["bic_curve"].count("candidate") > 1
    if not tried.any():
        raise TooFewGalaxiesError("No bin was fitted with more than one number of components.")
    if redshift is None:
        redshift = float(result["redshift"][tried.sum("mass_bin").values.argmax()])
    result = nearest(result.isel(redshift=tried.any("mass_bin").values), "redshift", redshift)
    bins = np.flatnonzero(result["bic_curve"].count("candidate") > 1)
    # The penalty of the sparsest bins would set the scale.
    sizes = result["n_rows"].to_numpy()[bins]
    bins = bins[sizes >= min(_FULL_BIN, np.median(sizes))]
    bins, chart = bins[spread_out(len(bins), _MOST_CURVES)], Chart()
    panel = chart[0]
    for index, colour in zip(bins.tolist(), ordered_colours(len(bins)), strict=True):
        own = result.isel(mass_bin=index)
        curve, candidates = own["bic_curve"].to_numpy(), own["candidate"].to_numpy()
        gain = (curve - curve[np.isfinite(curve)][0]) / float(own["n_effective"])
        label = f"{float(own['mass_bin']):.4g}"
        panel.line(candidates, gain, marker="o", markersize=3, color=colour, label=label)
        chosen = candidates == int(own["n_components"])
        star = {"marker": "*", "markersize": 11, "name": f"{label}, chosen"}
        panel.points(candidates[chosen], gain[chosen], color=colour, **star)
    panel.x.is_whole = True
    title = labels.redshift(result["redshift"])
    panel.describe("Gaussian components", "change in BIC per galaxy", title)
    chart.legend_title = _HOST_MASS
    return chart


@drawn
def variance_per_bin(mixtures: Result, *, step: str = "mixtures") -> Chart:
    """The variance in the first one, two and three principal components (Zhang's Fig. 9)."""
    result = one(mixtures, step, "pca_variance_ratio")
    shares = result["pca_variance_ratio"].cumsum("principal_axis", skipna=False)
    # A handful of galaxies lies in a few dimensions whatever their bin does.
    enough = result["n_rows"] >= 4 * result.sizes["property"]
    if not enough.any():
        raise TooFewGalaxiesError("No bin has enough galaxies for principal components.")
    shares, count = 100 * shares.where(enough), min(3, result.sizes["principal_axis"])
    chart = Chart(count)
    redshifts = np.flatnonzero(enough.any("mass_bin"))
    redshifts = redshifts[spread_out(len(redshifts), _MOST_CURVES)]
    for index, panel in enumerate(chart):
        for z, colour in zip(redshifts, ordered_colours(len(redshifts)), strict=True):
            label = labels.redshift(result["redshift"][z])
            style = {"marker": "o", "markersize": 3, "color": colour, "label": label}
            panel.line(result["mass_bin"], shares.values[z, :, index], **style)
        panel.y.limits = float(shares.min()) - 3, 101
        panel.describe(
            _HOST_MASS, "variance [%]", f"first {index + 1}" if index else "first component"
        )
    return chart


@drawn
def components_per_bin(mixtures: Result, *, step: str = "mixtures") -> Chart:
    """How many Gaussians each bin has."""
    result, chart = one(mixtures, step, "n_components"), Chart(size=(4.4, 2.4))
    counts, most = (
        result["n_components"].where(result["n_rows"] > 0).values,
        result.sizes["component"],
    )
    colours, ticks = ListedColormap(ordered_colours(most)), (spread_out(most, 6) + 1).tolist()
    scale = Scale("Gaussian components", colours, Normalize(0.5, most + 0.5), ticks)
    panel, edges = chart[0], []
    # Neither the redshifts nor the bins need be evenly spaced, so each has one cell.
    for axis, values in (panel.x, result["mass_bin"].values), (panel.y, result["redshift"].values):
        axis.name_places(f"{round(value, 2) + 0:g}" for value in values)
        edges.append(np.arange(len(values) + 1) - 0.5)
    panel.cells, panel.has_colour_bar = Cells(edges[0], edges[1], counts.T, scale), True
    panel.x.most_names = panel.y.most_names = 6
    panel.describe(_HOST_MASS, "redshift")
    return chart


def _bin_name(cell: xr.Dataset) -> str:
    low, high = float(cell["mass_low"]), float(cell["mass_high"])
    mass = f"{low:.4g} ≤ log {labels.symbol('host_halo_mass')} / M$_\\odot$ < {high:.4g}"
    return f"{labels.redshift(cell['redshift'])}, {mass}"


def _components(cell: xr.Dataset) -> str:
    count = int(cell["n_components"])
    return f"{count} component{('' if count == 1 else 's')}"


def _chosen_bin(
    result: xr.Dataset, redshift: float | None, log_mass: float | None
) -> tuple[xr.Dataset, np.ndarray]:
    """A bin, and the stored draw of its galaxies, which may be empty."""
    if not result.sizes["example"]:
        raise TooFewGalaxiesError("No bin has galaxies to draw.")
    if redshift is None:
        fullest = result["example_rows"].count(["example_row", "property"]).to_numpy().argmax()
        redshift = float(result["example_redshift"][fullest])
    example = nearest(result, "example_redshift", redshift)
    cell = nearest(result, "redshift", redshift)
    mass = float(example["example_mass_bin"]) if log_mass is None else log_mass
    cell = nearest(cell, "mass_bin", mass)
    if not (cell["mass_low"] <= mass <= cell["mass_high"] and cell["n_rows"]):
        raise SfhdaskError(
            f"No galaxy was fitted at log10 halo mass {mass:g} and "
            f"{labels.redshift(cell['redshift'])}. Choose a bin in which n_rows is not zero."
        )
    rows = example["example_rows"].to_numpy()
    is_stored = all(np.isclose(example[f"example_{d}"], cell[d]) for d in ("redshift", "mass_bin"))
    return cell, rows[np.isfinite(rows).all(axis=1) & is_stored]


def _weights_without_zeros(cell: xr.Dataset) -> np.ndarray:
    """A galaxy with a property of zero has no place on logarithmic axes, nor has its component."""
    weights = cell["weights"].to_numpy()
    if "states" in cell:
        weights = weights * ~cell["states"].to_numpy().any(axis=-1)
    if not weights.any():
        raise TooFewGalaxiesError("Every galaxy of the bin has a property that is zero.")
    return weights / weights.sum()


def _principal_frame(cell: xr.Dataset) -> tuple[list[str], np.ndarray, np.ndarray]:
    spread = np.sqrt(np.diag(cell["fitted_covariance"]))
    matrix = cell["pca_axes"].to_numpy()[:3] / np.where(spread > 0, spread, 1)
    if not np.isfinite(matrix).all():
        raise TooFewGalaxiesError("The bin has too few galaxies for principal components.")
    shares = cell["pca_variance_ratio"].to_numpy()[:3]
    names = [f"PC{index} ({share:.0%})" for index, share in enumerate(shares)]
    return names, matrix, cell["fitted_mean"].to_numpy()


def _grid(model: Gaussians, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Across the bulk of the galaxies, or with too few of them, of the mixture."""
    if len(values) >= 30 and np.ptp(ends := np.quantile(values, [0.01, 0.99])) > 0:
        margin = 0.2 * np.ptp(ends)
        return np.linspace(ends[0] - margin, ends[1] + margin, _GRID)
    mean = weights @ model.means[:, 0]
    spread = np.sqrt(weights @ (model.covariances[:, 0, 0] + (model.means[:, 0] - mean) ** 2))
    return mean + spread * np.linspace(-3.5, 3.5, _GRID)


def _axis(label: str, grid: np.ndarray) -> Axis:
    """With ticks clear of the ends, where they would run into the next panel's."""
    low, high = np.quantile(grid, [0.09, 0.91])
    ticks = MaxNLocator(3, steps=[1, 2, 4, 5, 10]).tick_values(low, high)
    inner = {tick: f"{round(tick, 9) + 0:g}" for tick in ticks if low <= tick <= high}
    return Axis(label, (grid[0], grid[-1]), ticks=inner)


def _one_property(
    panel: Panel, model: Gaussians, weights: np.ndarray, values: np.ndarray, grid: np.ndarray
) -> None:
    if len(values):
        n_bins = int(np.clip(3 * len(values) ** (1 / 3), 8, 40))
        counts, edges = np.histogram(values, n_bins, (grid[0], grid[-1]))
        heights = counts / (len(values) * np.diff(edges))
        panel.histogram(edges, heights, fill=True, color=SHADE, label="catalogue")
    x = np.linspace(grid[0], grid[-1], 2 * _GRID)
    used = weights > 0
    mean, variance = model.means[used, 0], model.covariances[used, 0, 0]
    parts = np.exp(-((x[:, None] - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    for part in (parts * weights[used]).T:
        panel.line(x, part, color=RED, linewidth=0.5, linestyle="--", label="model: components")
    panel.line(x, parts @ weights[used], color=RED, name="model")
    panel.y.limits = 0, None


def _levels(model: Gaussians, weights: np.ndarray) -> np.ndarray:
    """From draws, since a grid misses narrow components and whatever lies beyond the panel."""
    normal = np.random.default_rng(0).standard_normal((2, _DRAWS))
    drawn = model.means[..., None] + np.linalg.cholesky(model.covariances) @ normal
    density = np.exp(model.log_density(weights, drawn.swapaxes(1, 2).reshape(-1, 2)))
    return np.quantile(density, OUTSIDE, weights=weights.repeat(_DRAWS), method="inverted_cdf")


def _two_properties(
    panel: Panel,
    model: Gaussians,
    weights: np.ndarray,
    rows: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
) -> None:
    size = np.clip(60 / np.sqrt(len(rows) + 1), 1.5, 4)
    panel.points(*rows.T, markersize=size / 2, alpha=0.6, name="catalogue")
    points = np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1).reshape(-1, 2)
    density = np.exp(model.log_density(weights, points)).reshape(len(x), -1)
    contours(panel, x, y, density, _levels(model, weights))
