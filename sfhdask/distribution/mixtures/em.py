"""Runs of expectation-maximisation. The loop itself is in ``kernels.mixture_steps``."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sfhdask.kernels import mixture_steps as steps
from sfhdask.kernels.mixture_sums import BLOCK
from sfhdask.kernels.simd import LANES, aligned_zeros


def pack(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Mixtures as the kernels hold them: a lower triangle for each component."""
    size = means.shape[-1] + 1
    packed = np.zeros((*means.shape[:-1], size, size))
    packed[..., 0, 0], packed[..., 1:, 0] = weights, means
    packed[..., 1:, 1:] = np.tril(covariances)
    return packed


def unpack(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lower = packed[..., 1:, 1:]
    return packed[..., 0, 0], packed[..., 1:, 0], lower + np.tril(lower, -1).swapaxes(-1, -2)


def lanes(*shape: int) -> np.ndarray:
    """Float32 zeros whose last axis is padded to whole lanes, each within one cache line."""
    return aligned_zeros(*shape[:-1], -(-shape[-1] // LANES) * LANES)


@dataclass(frozen=True)
class Rule:
    """When a run ends, and what keeps its components from collapsing."""

    tolerance: float
    """In log-likelihood a row, gained over one cycle of steps."""
    most_steps: int
    accelerate: bool
    least_weight: float
    ridge: np.ndarray

    def as_array(self) -> np.ndarray:
        return np.array(
            [self.tolerance, self.most_steps, self.accelerate, self.least_weight, *self.ridge]
        )


@dataclass(frozen=True)
class Runs:
    """Several runs with the same number of components, which advance in place."""

    history: np.ndarray
    progress: np.ndarray

    @classmethod
    def starting_at(cls, mixtures: np.ndarray) -> Runs:
        history = np.repeat(mixtures[:, None], steps.N_MIXTURES, axis=1)
        return cls(history, np.zeros((len(mixtures), steps.N_PROGRESS)))

    @classmethod
    def joined(cls, parts: list[Runs]) -> Runs:
        return cls(np.vstack([p.history for p in parts]), np.vstack([p.progress for p in parts]))

    def __getitem__(self, chosen: Any) -> Runs:
        return Runs(self.history[chosen], self.progress[chosen])

    @property
    def mixtures(self) -> np.ndarray:
        return self.history[:, steps.CURRENT]

    @property
    def likelihoods(self) -> np.ndarray:
        """Per unit weight, and -inf for a run that collapsed."""
        collapsed = self.progress[:, steps.OUTCOME] == steps.COLLAPSED
        return np.where(collapsed, -np.inf, self.progress[:, steps.LIKELIHOOD])

    @property
    def steps(self) -> np.ndarray:
        return self.progress[:, steps.STEPS].astype(int)

    @property
    def converged(self) -> np.ndarray:
        return self.progress[:, steps.OUTCOME] == steps.CONVERGED

    @property
    def running(self) -> np.ndarray:
        return np.flatnonzero(self.progress[:, steps.OUTCOME] == steps.RUNNING)

    def finish(self, rows: np.ndarray, rule: Rule) -> Runs:
        """Run to the end on rows in memory."""
        self._finish(rows, rule)
        return self

    def _finish(self, rows: np.ndarray, rule: Rule) -> np.ndarray:
        """Gives the sufficient statistics of the last run's final mixture."""
        count, size = self.history.shape[2], len(rows)
        factors, inverses, sums = np.zeros((3, count, size, size))
        space = factors, inverses, sums, lanes(count + 1, size, BLOCK + size * LANES)
        steps.runs_kernel(size)(rows, self.history, self.progress, rule.as_array(), *space)
        return sums

    def advance(self, sums: np.ndarray, likelihoods: np.ndarray, rule: Rule) -> None:
        """Take one step in each run that is running, given their statistics over all rows."""
        factors = np.zeros(sums.shape[1:])
        for run, summed, likelihood in zip(self.running, sums, likelihoods, strict=True):
            state = self.history[run], self.progress[run]
            steps.advance(*state, rule.as_array(), factors, summed.copy(), likelihood)


def statistics(mixtures: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sufficient statistics and log-likelihood of each mixture. Those of more rows add."""
    # Runs of no steps, since a kernel of its own would take seconds to compile.
    runs, no_steps = Runs.starting_at(mixtures), Rule(0, 0, False, 0, np.zeros(len(rows) - 1))
    sums = np.array([runs[i : i + 1]._finish(rows, no_steps) for i in range(len(mixtures))])
    return sums, runs.progress[:, steps.LIKELIHOOD] * sums[:, :, 0, 0].sum(axis=1)
