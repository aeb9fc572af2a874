"""Fit one bin, wherever its rows are."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from sfhdask.compute.passes import Passes, together
from sfhdask.distribution.mixtures.em import Rule, Runs
from sfhdask.distribution.mixtures.frame import Frame, Summary
from sfhdask.distribution.mixtures.schema import MixtureStatus
from sfhdask.distribution.mixtures.search import MixtureSearch
from sfhdask.distribution.mixtures.settings import Settings
from sfhdask.store.pieces import Columns

EXAMPLE_ROWS = 2000
_RACE_STEPS = 2


class BinRows(Protocol):
    """A bin's rows, in one task's memory or in pieces across a cluster."""

    def summary(self) -> Passes[Summary]: ...

    def on_sample(self, name: str, function: Callable[[np.ndarray], Columns]) -> Passes[Columns]:
        """Call a function on as many of the rows as fit in a task."""

    def run(self, starts: np.ndarray, frame: Frame, rule: Rule) -> Passes[Runs]: ...


@dataclass(frozen=True)
class Bin:
    index: int
    """In the flattened grid of redshift and mass."""
    start: np.ndarray | None
    is_example: bool


def blank_fit(settings: Settings, size: int) -> dict[str, Any]:
    """The variables of an empty bin with ``size`` properties."""
    count = settings.most_components
    return {
        "weights": np.zeros(count),
        "means": np.zeros((count, size)),
        "covariances": np.tile(np.eye(size), (count, 1, 1)),
        "status": MixtureStatus.EMPTY.value,
        "converged": False,
        **dict.fromkeys(["n_components", "n_rows", "iterations"], 0),
        **dict.fromkeys(["n_effective", "log_likelihood"], 0.0),
        "bic": np.nan,
        "bic_curve": np.full(count, np.nan),
        **dict.fromkeys(["fitted_mean", "fitted_min", "fitted_max"], np.full(size, np.nan)),
        "pca_variance_ratio": np.full(size, np.nan),
        **dict.fromkeys(["fitted_covariance", "pca_axes"], np.full((size, size), np.nan)),
    }


def fit_bin(rows: BinRows, which: Bin, settings: Settings) -> Passes[dict[str, Any]]:
    """The bin's variables. One that is too sparse is left for its neighbours to complete."""
    summary = yield from rows.summary()
    size = len(summary.lowest)
    fit = blank_fit(settings, size) | _measured(summary)
    if which.is_example:
        fit |= yield from rows.on_sample("example", functools.partial(_example, settings.seed))
    supported = int(summary.n_effective // (2 * (size + 1)))
    if not supported:
        return fit | {"status": MixtureStatus.BORROWED.value}

    variances, axes = summary.principal_axes()
    fit |= {"pca_variance_ratio": variances / (variances.sum() or np.nan), "pca_axes": axes}
    frame, start = Frame.of(summary, settings.principal_components), which.start
    wanted = settings.most_components if start is None else len(start)
    for most in range(min(wanted, supported), 0, -1):
        if start is not None and len(start) == most:
            starts = {most: frame.enter(start)[None]}
        else:
            counts = range(1 if settings.by_bic else most, most + 1)
            seek = functools.partial(_finalists, frame, settings, counts)
            found = yield from rows.on_sample(f"search-{most}", seek)
            starts = {int(count): mixtures for count, mixtures in found.items() if len(mixtures)}
        if best := (yield from _best_fit(rows, starts, frame, settings)):
            break
    else:
        return fit | {"status": MixtureStatus.BORROWED.value}
    if best["converged"] and most < wanted and not settings.by_bic:
        best["status"] = MixtureStatus.FEWER_COMPONENTS.value
    return fit | best


def _measured(summary: Summary) -> dict[str, Any]:
    return {
        "n_rows": summary.n_rows,
        "n_effective": summary.n_effective,
        "fitted_mean": summary.moments.mean,
        "fitted_covariance": summary.moments.covariance(),
        "fitted_min": summary.lowest,
        "fitted_max": summary.highest,
    }


def _example(seed: int, rows: np.ndarray) -> Columns:
    """A draw in proportion to the weights, so that it looks like the mixture."""
    arrival = np.random.default_rng(seed).exponential(size=rows.shape[1]) / rows[0]
    chosen = np.argpartition(arrival, min(EXAMPLE_ROWS, len(arrival) - 1))[:EXAMPLE_ROWS]
    example = np.full((EXAMPLE_ROWS, len(rows) - 1), np.nan, np.float32)
    example[: len(chosen)] = rows[1:, np.sort(chosen)].T
    return {"example_rows": example}


def _rule(frame: Frame, settings: Settings) -> Rule:
    # A component on D rows or fewer flattens onto them. In a small bin any few rows would do,
    # whereas in a large one it pays only for outliers, which would otherwise widen the others.
    n_rows = frame.summary.n_effective
    least_weight = (0.5 if n_rows >= 32 * (frame.size + 1) else frame.size + 0.5) / n_rows
    limits = settings.tolerance, settings.max_iterations, settings.accelerate
    return Rule(*limits, least_weight, frame.ridge)


def _finalists(frame: Frame, settings: Settings, counts: range, rows: np.ndarray) -> Columns:
    scale = frame.summary.spread if settings.principal_components is None else np.ones(frame.size)
    search = MixtureSearch(frame.rows(rows), scale, _rule(frame, settings), settings.seed)
    found = search.finalists(counts, settings.restarts, frame.component_price)
    return {str(count): found[count] for count in counts}


def _best_fit(
    rows: BinRows, starts: dict[int, np.ndarray], frame: Frame, settings: Settings
) -> Passes[dict[str, Any] | None]:
    """Rank the starts by BIC on all the rows, and finish the best that does not collapse."""
    rule, curve = _rule(frame, settings), np.full(settings.most_components, np.nan)
    ranked = [(0.0, mixture) for mixtures in starts.values() for mixture in mixtures]
    if len(ranked) > 1:
        brief = replace(rule, most_steps=_RACE_STEPS)
        raced = yield from together({k: rows.run(m, frame, brief) for k, m in starts.items()})
        ranked = []
        for count, runs in raced.items():
            scores = frame.bic(count, runs.likelihoods)
            curve[count - 1] = scores.min() if scores.min() < np.inf else np.nan
            ranked += [pair for pair in zip(scores, runs.mixtures, strict=True) if pair[0] < np.inf]
    for _, start in sorted(ranked, key=lambda pair: pair[0]):
        runs = yield from rows.run(start[None], frame, rule)
        count, likelihood = len(start), runs.likelihoods[0]
        if likelihood > -np.inf:
            curve[count - 1] = frame.bic(count, likelihood)
            return _described(runs, frame, settings) | {"bic": curve[count - 1], "bic_curve": curve}
        curve[count - 1] = np.nan
    return None


def _described(run: Runs, frame: Frame, settings: Settings) -> dict[str, Any]:
    weights, means, covariances = frame.leave(run.mixtures[0])
    order = np.argsort(-weights, kind="stable")
    unused = 0, settings.most_components - len(order)
    padded = np.pad(order, unused, mode="edge")
    status = MixtureStatus.CONVERGED if run.converged[0] else MixtureStatus.NOT_CONVERGED
    return {
        "weights": np.pad(weights[order], unused),
        "means": means[padded],
        "covariances": covariances[padded],
        "status": status.value,
        "n_components": len(order),
        "converged": run.converged[0],
        "iterations": run.steps[0],
        "log_likelihood": frame.log_likelihood(run.likelihoods[0]),
    }
