"""Standard errors from the sums of each block of galaxies, by leaving out one block at a time.

``catalog/blocks.py`` says which block a galaxy is in. A reduction keeps its sums apart for each
block, so an uncertainty costs no further pass and does not depend on the chunking.
"""

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from sfhdask.variables import Variable

N_BLOCKS = 64
"""A standard error from this many is itself good to about a tenth."""

LEAST_BLOCKS = 8
"""A number that rests on fewer has no standard error."""

_DEVIATES = np.array([NormalDist().inv_cdf((i + 0.5) / 32) for i in range(32)])


def sums_by_block(
    blocks: np.ndarray,
    values: np.ndarray | None = None,
    *,
    bins: np.ndarray | None = None,
    n_bins: int = 1,
) -> np.ndarray:
    """Sums of ``values``, or else counts, as (block,) or (block, bin). Bin -1 is left out."""
    if bins is None:
        return np.bincount(blocks, values, N_BLOCKS)
    cells = blocks.astype(np.intp) * (n_bins + 1) + bins + 1
    return np.bincount(cells, values, N_BLOCKS * (n_bins + 1)).reshape(N_BLOCKS, -1)[:, 1:]


def standard_error(statistic: Callable[..., Any], *sums: np.ndarray, counts: np.ndarray) -> Any:
    """Of ``statistic(*totals)``, where each total is one of ``sums`` added over its first axis.

    The statistic may be a total or a ratio, and may return an array or a dict of arrays.
    ``counts`` is as in ``spread_of``.
    """
    totals = [part.sum(axis=0) for part in sums]
    scale = N_BLOCKS / (N_BLOCKS - 1)  # so that the other blocks stand for the whole volume
    with np.errstate(divide="ignore", invalid="ignore"):
        replicates = [
            statistic(*((t - part[block]) * scale for t, part in zip(totals, sums, strict=True)))
            for block in range(N_BLOCKS)
        ]
    return spread_of(replicates, counts)


def error_of_ratio(sums: np.ndarray, weights: np.ndarray) -> Any:
    """Of a mean or a share, from (block, ...) arrays."""
    with np.errstate(divide="ignore", invalid="ignore"):
        replicates = (sums.sum(axis=0) - sums) / (weights.sum(axis=0) - weights)
    return spread_of(replicates, weights)


def error_of_share(error: Any, count: Any) -> Any:
    """No less than the reach of Wilson's interval from 0 or 1, where resampling finds no spread."""
    return np.maximum(error, 1 / (count + 1))


def error_of_quantile(quantile: Callable[[np.ndarray], Any], share: Any, share_error: Any) -> Any:
    """The spread of a quantile as the share below it wanders, which is what a bootstrap measures.

    Leaving out blocks gives a sound error for that share, but an erratic one for the quantile.
    """
    wandering = np.expand_dims(share, -1) + np.nan_to_num(share_error)[..., None] * _DEVIATES
    spread = np.std(quantile(wandering.clip(0, 1)), axis=-1) / _DEVIATES.std()
    return np.where(np.isnan(share_error), np.nan, spread)[()]


def leaving_each_out(parts: Sequence[Any]) -> list[Any]:
    """For partial results that can be added but not subtracted, the sum of all but each."""
    before = list(itertools.accumulate(parts[:-1], operator.add))
    after = list(itertools.accumulate(parts[:0:-1], operator.add))[::-1]
    return [after[0], *map(operator.add, before[:-1], after[1:], strict=True), before[-1]]


def spread_of(replicates: Sequence[Any] | np.ndarray, counts: np.ndarray | None = None) -> Any:
    """The standard error of a statistic, from its value without each block in turn.

    ``counts`` holds the galaxies behind it in each block, as (block, ...), and broadcasts against
    the statistic. The error is NaN where too few blocks have any.
    """
    if isinstance(replicates[0], Mapping):
        return {key: spread_of([one[key] for one in replicates], counts) for key in replicates[0]}
    with np.errstate(invalid="ignore"):
        error = np.std(replicates, axis=0) * math.sqrt(len(replicates) - 1)
    if counts is None:
        return error
    return np.where(np.count_nonzero(counts, axis=0) >= LEAST_BLOCKS, error, np.nan)[()]


def with_uncertainty(variable: Variable) -> tuple[Variable, Variable]:
    """For a schema: a variable, and ``NAME_uncertainty``."""
    return variable, replace(
        variable,
        name=f"{variable.name}_uncertainty",
        long_name=f"standard error of: {variable.long_name}",
        is_count=False,
        dtype="float64",
    )


def paired(estimates: Mapping[str, Any]) -> dict[str, Any]:
    """The values of such variables, from a (value, error) for each name."""
    return {
        name + suffix: number
        for name, estimate in estimates.items()
        for suffix, number in zip(("", "_uncertainty"), estimate, strict=True)
    }


def plus_minus(value: Any, uncertainty: Any, spec: str = ".2f") -> str:
    """A number for people, such as "0.84 +- 0.02", with the decimals that its error needs."""
    value, uncertainty = float(value), float(uncertainty)
    if not math.isfinite(value):
        return "unknown"
    if not math.isfinite(uncertainty):
        return f"{value:{spec}} +- ?"
    if spec[-1] in "f%" and uncertainty > 0:
        needed = -math.floor(math.log10(uncertainty * (100 if spec[-1] == "%" else 1)))
        sign, decimals = spec[:-1].split(".")
        spec = f"{sign}.{min(max(int(decimals), needed), int(decimals) + 3)}{spec[-1]}"
    if spec[-1] == "g":
        uncertainty = float(f"{uncertainty:.2g}")
    return f"{value:{spec}} +- {uncertainty:{spec.lstrip('+')}}"
