"""Regression forests as plain arrays, and their predictions.

A walk down a tree is a chain of dependent loads, with a branch at each node that is mispredicted
half the time. Here a block of galaxies descends together, without branches. The few splits that
most galaxies meet are tried on all of them, in lanes. Below those, galaxies walk side by side so
that the processor overlaps their loads, and drop out as they reach a leaf.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_1D,
    Float32_2D,
    Float64_1D,
    Int32_1D,
    Int64_1D,
    OutFloat32_1D,
    OutFloat64_1D,
    OutInt32_1D,
    inline,
    kernel,
)
from sfhdask.kernels.simd import LANES, aligned_zeros, load, registers, splat, store, where

_BUSIEST = 64
_VECTORS = 8
_BLOCK = 8 * _VECTORS * LANES
_STRIDE = _BLOCK + LANES  # not a power of two, or the features would share cache sets
_LEVELS = 3  # walked between two checks for leaves


class Forest(NamedTuple):
    """The nodes of all trees, one tree after another, with ``sizes`` nodes each.

    A tree numbers its nodes from 0: the splits, busiest first, and then the leaves. A galaxy
    moves to the second of a node's ``children`` if its ``feature`` exceeds the ``threshold``,
    and otherwise to the first. A leaf has a ``value``, and is both of its own children.
    """

    sizes: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, trees: Sequence[Any]) -> Forest:
        """From the ``tree_`` attributes of scikit-learn's regressors."""
        names = "children_left", "children_right", "feature", "threshold", "value", "n_node_samples"
        columns = [np.concatenate([getattr(t, name).ravel() for t in trees]) for name in names]
        return cls.of_nodes(np.array([tree.node_count for tree in trees], np.int64), *columns)

    @classmethod
    def of_nodes(cls, sizes: np.ndarray, *columns: np.ndarray) -> Forest:
        """From those attributes for one tree after another. A leaf's first child is -1."""
        low, high, feature, threshold, value, n_rows = columns
        roots, splits = (sizes.cumsum() - sizes).repeat(sizes), low >= 0
        order = np.argsort(roots * (n_rows.max() + 1) - n_rows * splits, kind="stable")
        number = np.empty(len(order), np.int32)
        number[order] = np.arange(len(order)) - roots
        children = np.where(splits, number[np.stack([low, high]) + roots], number)
        # Features are float32, so rounding a threshold down changes no comparison.
        rounded = threshold.astype(np.float32)
        rounded = np.where(rounded > threshold, np.nextafter(rounded, -np.inf), rounded)
        nodes = (feature * splits).astype(np.int32), rounded, children.T, np.where(splits, 0, value)
        return cls(sizes, *(column.take(order, axis=0) for column in nodes))

    def predict(self, features: np.ndarray) -> np.ndarray:
        """The mean over trees for finite (galaxy, feature) values, exactly as in scikit-learn."""
        features = np.ascontiguousarray(features, np.float32)
        sums = np.zeros(len(features))
        nodes = self.feature * _STRIDE, self.threshold, self.children.ravel(), self.value
        block = aligned_zeros((features.shape[1] + 1) * _STRIDE)
        _sum_leaves(self.sizes, *nodes, features, block, *np.empty((2, _BLOCK), np.int32), sums)
        return sums / len(self.sizes)


@inline
def _take_busiest_splits(tree: Any, n_splits: int, block: np.ndarray, size: int) -> None:
    """Leave in the block's last row the node that each galaxy has reached."""
    offsets, threshold, children = tree
    at = registers(_VECTORS)
    for first in range(0, size, _VECTORS * LANES):
        for vector in range(_VECTORS):
            at[vector] = splat(0)
        for node in range(min(n_splits, _BUSIEST)):
            low, high = splat(children[2 * node]), splat(children[2 * node + 1])
            for vector in range(_VECTORS):
                values = load(block, offsets[node] + first + vector * LANES)
                child = where(values > threshold[node], high, low)
                at[vector] = where(at[vector] == node, child, at[vector])
        for vector in range(_VECTORS):
            store(block, len(block) - _STRIDE + first + vector * LANES, at[vector])


@inline
def _walk_to_leaves(
    tree: Any, n_splits: int, block: np.ndarray, size: int, nodes: np.ndarray, walking: np.ndarray
) -> None:
    offsets, threshold, children = tree
    index = np.uint64  # unsigned, so that Numba adds no test for negative indices
    reached = block[-_STRIDE:]
    for galaxy in range(size):
        nodes[galaxy], walking[galaxy] = np.int32(reached[galaxy]), galaxy
    while size:
        remaining = 0
        for i in range(size):
            galaxy = walking[i]
            walking[index(remaining)] = galaxy
            remaining += nodes[index(galaxy)] < n_splits
        size = remaining
        for _ in range(_LEVELS):
            for i in range(size):
                walker = index(walking[i])
                node = index(nodes[walker])
                is_high = block[index(offsets[node]) + walker] > threshold[node]
                nodes[walker] = children[node + node + index(is_high)]


@kernel
def _sum_leaves(
    sizes: Int64_1D,
    offsets: Int32_1D,
    threshold: Float32_1D,
    children: Int32_1D,
    value: Float64_1D,
    features: Float32_2D,
    block: OutFloat32_1D,
    nodes: OutInt32_1D,
    walking: OutInt32_1D,
    sums: OutFloat64_1D,
) -> None:
    for start in range(0, len(features), _BLOCK):
        rows, totals = features[start : start + _BLOCK], sums[start : start + _BLOCK]
        for galaxy in range(len(rows)):
            for feature in range(rows.shape[1]):
                block[feature * _STRIDE + galaxy] = rows[galaxy, feature]
        root = 0
        for n_nodes in sizes:
            tree, leaves = (offsets[root:], threshold[root:], children[2 * root :]), value[root:]
            _take_busiest_splits(tree, n_nodes // 2, block, len(rows))
            _walk_to_leaves(tree, n_nodes // 2, block, len(rows), nodes, walking)
            for galaxy in range(len(rows)):
                totals[galaxy] += leaves[np.uint32(nodes[galaxy])]
            root += n_nodes
