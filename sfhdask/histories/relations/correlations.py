"""Correlations among quantities that not every galaxy has."""

import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sfhdask.compute.block_moments import BlockMoments, correlations
from sfhdask.compute.jackknife import N_BLOCKS
from sfhdask.compute.reduction import add

_BATCH = 2**13  # galaxies whose table stays in the cache


@dataclass(frozen=True)
class GappyMoments:
    """Moments of galaxies grouped by which quantities they have, as the bits of an integer.

    Few such groups occur, and from them follow the exact moments of any choice of quantities
    over just the galaxies that have them all.
    """

    names: tuple[str, ...]
    groups: dict[int, BlockMoments]

    @classmethod
    def of(
        cls, quantities: Mapping[str, np.ndarray], weights: np.ndarray | None, blocks: np.ndarray
    ) -> GappyMoments:
        """A value that is not finite is missing."""
        table = np.empty((len(blocks), len(quantities)), np.float32)
        has = np.empty(len(blocks), np.uint32)
        bit_values = 2 ** np.arange(len(quantities), dtype=np.uint32)[:, None]
        for start in range(0, len(blocks), _BATCH):
            rows = slice(start, start + _BATCH)
            part = np.array([values[rows] for values in quantities.values()], np.float32)
            is_finite = np.isfinite(part)
            has[rows] = (is_finite * bit_values).sum(axis=0, dtype=np.uint32)
            table[rows] = np.where(is_finite, part, 0).T
        group, kinds = pd.factorize(has)
        moments = BlockMoments.of_groups(table, weights, group * N_BLOCKS + blocks, len(kinds))
        return cls(tuple(quantities), dict(zip(kinds.tolist(), moments, strict=True)))

    def __add__(self, other: GappyMoments) -> GappyMoments:
        return GappyMoments(self.names, add(self.groups, other.groups))

    def among(self, names: Sequence[str]) -> BlockMoments:
        """The moments of these quantities, for the galaxies that have them all."""
        at = [self.names.index(name) for name in names]
        return self._merged(self._having(at)).columns(at)

    def pairwise(self) -> tuple[np.ndarray, ...]:
        """Pearson's coefficient of each pair, its error, and the weight and rows behind it."""

        @functools.cache
        def tables(groups: tuple[int, ...]) -> np.ndarray:
            moments = self._merged(groups)
            sizes = moments.count.sum(), moments.n_rows.sum()
            return np.array(np.broadcast_arrays(*moments.estimate(correlations), *sizes))

        found = np.empty((4, len(self.names), len(self.names)))
        for i, j in itertools.combinations_with_replacement(range(len(self.names)), 2):
            found[:, i, j] = found[:, j, i] = tables(self._having([i, j]))[:, i, j]
        return tuple(found)

    def _having(self, at: list[int]) -> tuple[int, ...]:
        wanted = sum(1 << bit for bit in set(at))
        return tuple(bits for bits in sorted(self.groups) if bits & wanted == wanted)

    def _merged(self, groups: tuple[int, ...]) -> BlockMoments:
        nobody = BlockMoments.of(np.empty((0, len(self.names))), None, np.empty(0))
        return functools.reduce(operator.add, [self.groups[bits] for bits in groups], nobody)
