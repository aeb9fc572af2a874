"""Grow extremely randomised regression trees, trying sixteen features at once.

The rule is that of scikit-learn's ExtraTreesRegressor. Each feature gets one threshold, drawn
evenly between its least and greatest value in the node. Of those that leave enough galaxies on
both sides, the one that removes most variance splits the node. With none, it is a leaf.
"""

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_2D,
    Float64_1D,
    OutFloat32_2D,
    OutFloat64_2D,
    OutInt64_1D,
    inline,
    kernel,
)
from sfhdask.kernels.forest import Forest
from sfhdask.kernels.hashing import split_mix
from sfhdask.kernels.simd import LANES, aligned_zeros, load, maximum, minimum, splat, store, where

# The columns of the table of nodes. The second child follows the first.
_FIRST, _SIZE, _CHILD, _FEATURE, _THRESHOLD, _VALUE, _GAIN = range(7)


def grow_extra_trees(
    features: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray | None,
    *,
    n_trees: int,
    min_leaf: int,
    key: int,
) -> tuple[Forest, np.ndarray]:
    """A forest for finite (galaxy, feature) values, and each feature's share of its gains."""
    size, n_features = features.shape
    padded = aligned_zeros(size, -(-n_features // LANES) * LANES)
    padded[:, :n_features] = features
    weights = np.ones(size) if weights is None else weights / weights.mean()
    nodes = np.empty((n_trees * (2 * (size // min_leaf) + 1), _GAIN + 1))
    order, sizes = np.empty(size, np.int64), np.empty(n_trees, np.int64)
    trials = aligned_zeros(2, padded.shape[1])
    target = np.ascontiguousarray(target, float)
    _grow(padded, n_features, target, weights, min_leaf, key, order, trials, nodes, sizes)

    _, n_rows, child, feature, threshold, value, gain = nodes[: sizes.sum()].T
    feature, child = feature.astype(np.int32), child.astype(np.int32)
    cells = np.arange(n_trees).repeat(sizes) * n_features + feature
    gains = np.bincount(cells, gain, n_trees * n_features).reshape(n_trees, -1)
    importance = (gains / np.maximum(gains.sum(axis=1, keepdims=True), 1e-300)).sum(axis=0)
    forest = Forest.of_nodes(sizes, child, child + 1, feature, threshold, value, n_rows)
    return forest, importance / (importance.sum() or 1)


@kernel
def _grow(
    features: Float32_2D,
    n_features: int,
    target: Float64_1D,
    weights: Float64_1D,
    min_leaf: int,
    key: int,
    order: OutInt64_1D,
    trials: OutFloat32_2D,
    nodes: OutFloat64_2D,
    sizes: OutInt64_1D,
) -> None:
    """Each node owns a stretch of ``order``. The table of nodes is also the queue of work."""
    root = n_draws = 0
    for tree in range(len(sizes)):
        for i in range(len(order)):
            order[i] = i
        nodes[root, _FIRST], nodes[root, _SIZE] = 0, len(order)
        at, end = root, root + 1
        while at < end:
            first, size = int(nodes[at, _FIRST]), int(nodes[at, _SIZE])
            rows, best, gain = order[first : first + size], 0, 0.0
            weight, mean, varies = _describe(rows, target, weights)
            if varies and size >= 2 * min_leaf:
                for feature in range(n_features):
                    bits = split_mix(key, n_draws + feature) >> np.uint64(40)
                    trials[0, feature] = np.int32(bits) * 2.0**-24
                n_draws += n_features
                for start in range(0, n_features, LANES):
                    _try(features, start, rows, target, weights, weight, mean, min_leaf, trials)
                for feature in range(n_features):
                    if trials[1, feature] > gain:
                        best, gain = feature, trials[1, feature]
            nodes[at, _FEATURE], nodes[at, _THRESHOLD] = best, trials[0, best]
            nodes[at, _CHILD], nodes[at, _VALUE], nodes[at, _GAIN] = -1, mean, gain
            if gain > 0:
                n_low = _partition(features, best, trials[0, best], rows)
                nodes[at, _CHILD] = end - root
                nodes[end, _FIRST], nodes[end, _SIZE] = first, n_low
                nodes[end + 1, _FIRST], nodes[end + 1, _SIZE] = first + n_low, size - n_low
                end += 2
            at += 1
        sizes[tree], root = end - root, end


@inline
def _describe(rows: np.ndarray, target: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    """The rows' weight, their mean target, and whether it varies."""
    weight, total, varies, first = 0.0, 0.0, False, target[rows[0]]
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        weight += weights[row]
        total += weights[row] * target[row]
        varies |= target[row] != first
    return weight, total / weight, varies


@inline
def _try(
    features: np.ndarray,
    start: int,
    rows: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    weight: float,
    mean: float,
    min_leaf: int,
    trials: np.ndarray,
) -> None:
    """Turn sixteen uniform numbers in ``trials`` into thresholds, and put their gains below."""
    least, greatest = splat(np.inf), splat(-np.inf)
    for i in range(len(rows)):
        values = load(features, (rows[i], start))
        least, greatest = minimum(values, least), maximum(values, greatest)
    threshold = least + (greatest - least) * load(trials, (0, start))
    n_low = low_weight = low_sum = splat(0)
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        is_low = where(load(features, (rows[i], start)) <= threshold, 1, 0)
        n_low += is_low
        low_weight += is_low * weights[row]
        low_sum += is_low * (weights[row] * (target[row] - mean))
    balance = low_weight * (weight - low_weight)
    is_allowed = (n_low >= min_leaf) & (n_low <= len(rows) - min_leaf) & (balance > 0)
    store(trials, (0, start), threshold)
    store(trials, (1, start), where(is_allowed, low_sum * low_sum * weight / balance, 0))


@inline
def _partition(features: np.ndarray, feature: int, threshold: float, rows: np.ndarray) -> int:
    """Move the rows at or below the threshold to the front, without a branch, and count them."""
    n_low, index = 0, np.uint64
    for i in range(len(rows)):
        row = rows[i]
        rows[i] = rows[index(n_low)]
        rows[index(n_low)] = row
        n_low += features[index(row), index(feature)] <= threshold
    return n_low
