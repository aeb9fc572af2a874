"""Correlations among quantities that not every galaxy has."""

import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sfhdask.compute.moments import Moments
from sfhdask.compute.reduction import add

_BATCH = 2**14  # galaxies whose table stays in the cache


@dataclass(frozen=True)
class GappyMoments:
    """Moments of galaxies grouped by which quantities they have, as the bits of an integer.

    Few such groups occur, and from them follow the exact moments of any choice of quantities
    over just the galaxies that have them all.
    """

    names: tuple[str, ...]
    groups: dict[int, Moments]

    @classmethod
    def of(
        cls, quantities: Mapping[str, np.ndarray], weights: np.ndarray | None = None
    ) -> "GappyMoments":
        """A value that is not finite is missing."""
        columns = list(quantities.values())
        groups: dict[int, Moments] = {}
        for start in range(0, len(columns[0]), _BATCH):
            table = np.array([values[start : start + _BATCH] for values in columns], np.float32)
            own = None if weights is None else weights[start : start + _BATCH]
            groups = add(groups, _moments_by_group(table, own))
        return cls(tuple(quantities), groups)

    def __add__(self, other: "GappyMoments") -> "GappyMoments":
        return GappyMoments(self.names, add(self.groups, other.groups))

    def among(self, names: Sequence[str]) -> Moments:
        """The moments of these quantities, for the galaxies that have them all."""
        at = [self.names.index(name) for name in names]
        wanted = sum(1 << bit for bit in set(at))
        parts = [
            Moments(group.count, group.mean[at], group.scatter[at][:, at], group.n_rows)
            for bits, group in sorted(self.groups.items())
            if bits & wanted == wanted
        ]
        return functools.reduce(operator.add, parts, Moments.of(np.empty((0, len(at)))))

    def pairwise(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Pearson's coefficient of each pair, and the number of galaxies behind it."""
        correlation, count = np.empty((2, len(names), len(names)))
        for i, j in itertools.combinations_with_replacement(range(len(names)), 2):
            pair = self.among([names[i], names[j]])
            correlation[i, j] = correlation[j, i] = pair.correlation()[0, 1]
            count[i, j] = count[j, i] = pair.count
        return correlation, count


def _moments_by_group(table: np.ndarray, weights: np.ndarray | None) -> dict[int, Moments]:
    bit_values = 2 ** np.arange(len(table), dtype=np.uint32)
    is_finite = np.isfinite(table)
    has = (is_finite * bit_values[:, None]).sum(axis=0, dtype=np.uint32)
    table = np.where(is_finite, table, 0)
    members = {int(bits): np.flatnonzero(has == bits) for bits in np.unique(has)}
    return {
        bits: Moments.of(table.take(rows, axis=1).T, None if weights is None else weights[rows])
        for bits, rows in members.items()
    }
