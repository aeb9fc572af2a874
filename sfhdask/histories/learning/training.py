"""Choose the training and the held-out galaxies, and grow one forest."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from sfhdask.catalog.sample import Sample
from sfhdask.compute.draws import Draw, Stream, stream_key
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.histories.learning.features import are_finite
from sfhdask.kernels.extra_trees import grow_extra_trees
from sfhdask.kernels.forest import Forest


@dataclass(frozen=True)
class Training:
    """How forests are trained and scored, as ``learn`` describes."""

    training_share: float
    max_training: int
    max_D: float
    max_scored: int
    method: str
    n_trees: int
    min_leaf: int


@dataclass(frozen=True)
class TrainingSets:
    """Two sets of galaxies with none in common, and the sizes of the samples behind them."""

    drawn: Chunk
    held_out: Chunk
    n_sample: int
    scored_weight: float
    """Of the whole sample that the held-out galaxies stand for."""


def split_galaxies(
    columns: Mapping[str, xr.DataArray],
    sample: Sample,
    score_sample: Sample | None,
    training: Training,
    seed: int,
) -> Passes[TrainingSets]:
    """Draw both sets in one pass, from the galaxies that have a lognormal fit."""
    size = training.max_training + training.max_scored
    samples = {Stream.TRAINING: sample} | ({Stream.SCORING: score_sample} if score_sample else {})
    draws = yield [
        Reduction(
            functools.partial(_draw, size, seed, stream), add, name="learning-draw", picks_rows=True
        ).over_galaxies(columns, sample=mask)
        for stream, mask in samples.items()
    ]
    n_sample, first = draws[0][0], draws[0][2].galaxies
    scored_weight, second = draws[-1][1], draws[-1][2].galaxies
    n_drawn = min(int(training.training_share * n_sample), training.max_training)
    drawn = first.select(np.arange(len(first.rows)) < n_drawn)
    is_unseen = ~np.isin(second.rows, drawn.rows)
    is_scored = is_unseen & (np.cumsum(is_unseen) <= training.max_scored)
    held_out = second.select(is_scored)
    return TrainingSets(drawn, held_out, n_sample, scored_weight)


def _draw(size: int, seed: int, stream: int, chunk: Chunk) -> tuple[int, float, Draw]:
    """The number of fitted galaxies, their weight, and a draw of them."""
    fitted = chunk.chosen[chunk["formed_mass"][chunk.chosen] > 0]
    weight = len(fitted) if chunk.weights is None else chunk.weights[fitted].sum()
    return len(fitted), weight, Draw.of(chunk, size, seed, stream, among=fitted)


@dataclass(frozen=True)
class Grown:
    predicted: np.ndarray
    importance: np.ndarray
    forest: Forest | None


def grow(
    features: tuple[np.ndarray, np.ndarray],
    target: np.ndarray,
    weights: np.ndarray | None,
    training: Training,
    seed: int,
    keep_forest: bool,
) -> Grown:
    """Learn ``target`` from the first table of features, and predict it for the second."""
    seen, unseen = features
    if training.method == "extra_trees":
        size = {"n_trees": training.n_trees, "min_leaf": training.min_leaf}
        key = stream_key(seed + 1, Stream.TRAINING)  # not the numbers that drew the galaxies
        forest, importance = grow_extra_trees(seen, target, weights, key=key, **size)
    else:
        forest, importance = _random_forest(seen, target, weights, training, seed)
    predicted = np.where(are_finite(unseen), forest.predict(unseen), np.nan)
    return Grown(predicted, importance, forest if keep_forest else None)


def _random_forest(
    table: np.ndarray, target: np.ndarray, weights: np.ndarray | None, training: Training, seed: int
) -> tuple[Forest, np.ndarray]:
    """The trees of scikit-learn's RandomForestRegressor, and each feature's importance.

    That class swaps the process's warning filters for each tree, which is slow, and which
    loses the user's filters when Dask threads do it at once.
    """
    from sklearn.tree import DecisionTreeRegressor  # slow to import

    random, size = np.random.RandomState(seed % 2**32), len(target)
    trees = []
    for state in random.randint(2**31 - 1, size=training.n_trees):
        bootstrap = np.bincount(random.randint(size, size=size), None, size)
        counts = bootstrap if weights is None else bootstrap * weights
        tree = DecisionTreeRegressor(min_samples_leaf=training.min_leaf, random_state=state)
        trees.append(tree.fit(table, target, sample_weight=counts, check_input=False))
    importance = np.sum([tree.feature_importances_ for tree in trees], axis=0)
    return Forest.of([tree.tree_ for tree in trees]), importance / (importance.sum() or 1)
