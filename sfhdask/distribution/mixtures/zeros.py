"""Add to each bin's mixture the components of its galaxies that have a zero or an undefined value.

Such rows are filed in a second set of bins. What a result says of how its fit went, such as
``status`` and ``fitted_mean``, is about the other rows.
"""

import functools
from typing import Any

import numpy as np

from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Reduction
from sfhdask.distribution.gaussians import Normals, ratio
from sfhdask.distribution.mixtures.grouping import Filed
from sfhdask.distribution.mixtures.patterns import fit_patterns
from sfhdask.distribution.mixtures.rows import RowRule
from sfhdask.distribution.mixtures.settings import Settings
from sfhdask.distribution.mixtures.tasks import Stretch, draw_from, side_by_side
from sfhdask.distribution.properties import State
from sfhdask.store.pieces import Columns

_MOST_ROWS = 2**15
_MOST_SHIFT = 1.0  # dex


def fit_zeros(filed: Filed, n_bins: int, settings: Settings) -> Passes[dict[int, Columns]]:
    """For each bin that has such rows, a fit to a bounded draw of them."""
    work = {}
    for index in np.unique(filed.blocks["bin"][filed.blocks["bin"] >= n_bins]).tolist():
        own = filed[filed.blocks["bin"] == index]
        n_rows = int(own.blocks["rows"].sum())
        draw = functools.partial(draw_from, settings.seed, min(_MOST_ROWS / n_rows, 1))
        fit = functools.partial(_fit, settings, n_rows)
        reduction = Reduction(draw, side_by_side, fit, name="fit-zeros")
        work[index - n_bins] = reduction.over_items(Stretch.cut(own))
    return (yield work) if work else {}


def _fit(settings: Settings, n_rows: int, rows: np.ndarray) -> Columns:
    values = np.where(np.isfinite(rows[1:]), rows[1:], np.nan)
    ends = {"fitted_min": np.fmin.reduce(values, 1), "fitted_max": np.fmax.reduce(values, 1)}
    fit = fit_patterns(rows, settings.most_components, settings.seed)
    return fit | ends | {"n_rows": np.array(n_rows)}


def with_zeros(
    result: dict[str, Any], fits: dict[int, Columns], tally: Columns, rule: RowRule
) -> dict[str, Any]:
    """``result`` is that of the other rows."""
    if not fits:
        return result
    size, shape = len(rule.properties.names), rule.bins.shape
    count = max(len(fit["weights"]) for fit in fits.values())
    added: Columns = {
        "weights": np.zeros((*shape, count)),
        "means": np.zeros((*shape, count, size)),
        "covariances": np.tile(np.eye(size), (*shape, count, 1, 1)),
        "states": np.zeros((*shape, count, size), np.uint8),
    }
    result = result | {name: result[name].copy() for name in ("fitted_min", "fitted_max", "n_rows")}
    for index, fit in fits.items():
        place = divmod(index, shape[1])
        for name, values in added.items():
            values[place][: len(fit[name])] = fit[name]
        result["n_rows"][place] += fit["n_rows"]
        for name, extreme in ("fitted_min", np.fmin), ("fitted_max", np.fmax):
            result[name][place] = extreme(result[name][place], fit[name])

    counts, powers = tally["count"][1:, 1:, 1:], tally["powers"][1:, 1:, 1:]
    for i in np.flatnonzero(rule.properties.logged):
        has = added["states"][..., i] == State.PRESENT
        ends = (np.nan_to_num(result[name][..., i, None]) for name in ("fitted_min", "fitted_max"))
        normals = Normals(added["means"][..., i], added["covariances"][..., i, i] ** 0.5, *ends)
        galaxies = added["weights"] * counts[..., 1:] * has
        shift = normals.shift_to(galaxies, powers[:, :, 1, 0, i], _MOST_SHIFT)
        added["means"][..., i] += shift[..., None] * has

    total = counts.sum(axis=-1)
    shares = ratio(counts, total[..., None], otherwise=0)
    result["weights"] = result["weights"] * shares[..., :1]
    added["weights"] *= shares[..., 1:]
    result["states"] = np.zeros(result["means"].shape, np.uint8)
    result |= {name: np.concatenate([result[name], added[name]], axis=2) for name in added}
    return result | {
        "component": np.arange(result["weights"].shape[-1]),
        "n_galaxies": total,
        "fitted_sum": powers[..., 0, :].sum(axis=2),
        "fitted_square_sum": powers[..., 1, :].sum(axis=2),
        "mean_log_halo_mass": ratio(tally["log_mass"][1:, 1:, 1:].sum(axis=-1), total),
    }
