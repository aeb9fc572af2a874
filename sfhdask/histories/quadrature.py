"""Nodes and weights that integrate a rate over each time step, from t = 0."""

from dataclasses import dataclass

import numpy as np

from sfhdask.kernels.tape import TILE

_ORDER = 2
_WIDEST_PANEL = 0.04  # in ln t
# Little mass forms in the first 1/200 of the time, so there panels widen on the way back to t = 0.
_EARLY_SHARE = 1 / 200
_EARLY_EDGES = -np.geomspace(10, 0.1, 8)


@dataclass(frozen=True)
class Quadrature:
    """Running sums of weight x f(node) give a value for each step, at its last node."""

    nodes: np.ndarray
    weights: np.ndarray
    steps: np.ndarray
    carries: np.ndarray
    """Whether each node adds to the sum so far, or starts a new one."""

    @classmethod
    def integrating(cls, time: np.ndarray) -> Quadrature:
        """Gauss-Legendre panels in ln t, none of which crosses a step's end."""
        ends = np.log(np.append(min(time[0], _EARLY_SHARE * time[-1]), time))
        counts = np.ceil(np.diff(ends) / _WIDEST_PANEL).astype(int)
        later = [
            np.linspace(a, b, n + 1)[1:] for a, b, n in zip(ends, ends[1:], counts, strict=False)
        ]
        edges = np.concatenate([ends[0] + _EARLY_EDGES, ends[:1], *later])
        places, shares = np.polynomial.legendre.leggauss(_ORDER)
        half = np.diff(edges)[:, None] / 2
        nodes = np.exp(edges[:-1, None] + half * (1 + places))
        steps = np.repeat([0, *range(len(time))], _ORDER * np.append(len(_EARLY_EDGES), counts))
        return cls(
            nodes.ravel(), (half * shares * nodes).ravel(), steps, np.arange(len(steps)) > 0
        )._padded()

    @classmethod
    def sampling(cls, time: np.ndarray) -> Quadrature:
        """For a function that is already the integral."""
        return cls(
            time, np.ones(len(time)), np.arange(len(time)), np.zeros(len(time), bool)
        )._padded()

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The value for each step, from values on (..., node)."""
        starts = np.flatnonzero(np.diff(self.steps, prepend=-1))
        sums = np.add.reduceat(values * self.weights, starts, axis=-1)
        return sums.cumsum(axis=-1) if self.carries[starts].any() else sums

    @property
    def table(self) -> np.ndarray:
        """The first rows of a tape's table."""
        return np.stack([self.steps, self.carries, self.weights])

    def _padded(self) -> Quadrature:
        extra = 0, -len(self.nodes) % TILE
        return Quadrature(
            np.pad(self.nodes, extra, "edge"),
            np.pad(self.weights, extra),
            np.pad(self.steps, extra, "edge"),
            np.pad(self.carries, extra, constant_values=True),
        )
