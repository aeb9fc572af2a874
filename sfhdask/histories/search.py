"""The search for each galaxy's best curve: a template start, then second opinions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from sfhdask.histories.templates import Templates
from sfhdask.kernels.simd import LANES, aligned_zeros
from sfhdask.kernels.solver import COST, PARAMETERS, TAPE, solver
from sfhdask.kernels.starts import first_starts, rival_starts
from sfhdask.kernels.tape import TILE

Retry = tuple[np.ndarray, np.ndarray]
"""Which fits to try again, and the (parameter, fit) values to start from."""


@dataclass(frozen=True)
class Curves:
    """A model on one time grid, as ``kernels.solver`` takes it, in the solver's coordinates."""

    bounds: np.ndarray
    table: np.ndarray
    doubt: float
    """A rival start is tried where the ``rise`` of ``rival_starts`` is below this."""
    retries: Callable[[np.ndarray], Iterable[Retry]] = lambda fits: ()
    """Further starts, given the fits so far. It sees each retry's outcome, and ties go to it."""
    shape: int = TAPE
    tape: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.int32))
    """Empty for a shape that is compiled in."""
    n_fixed: int = 0
    has_prior: bool = False


@dataclass(frozen=True)
class Problem:
    curves: Curves
    templates: Templates
    dt: np.ndarray
    root_weight: np.ndarray


class Search:
    """Fits batches of up to ``capacity`` galaxies, in working memory that it reuses."""

    def __init__(self, problem: Problem, capacity: int) -> None:
        self._problem = problem
        curves, n_steps, blocks = problem.curves, len(problem.dt), -(-capacity // LANES)
        n_parameters, n_templates = problem.templates.parameters.shape
        self._shares, self._fitted = aligned_zeros(2, blocks, n_steps, LANES)
        self._misfits = aligned_zeros(blocks, n_templates, LANES)
        self._per_galaxy = aligned_zeros(4, blocks * LANES)
        self._block = aligned_zeros(n_steps, LANES)
        self._solver = solver(curves.shape)
        self._model = (
            curves.has_prior,
            bool((problem.root_weight != 1).any()),
            np.stack([problem.root_weight, 1 / problem.root_weight]),
            curves.bounds,
            curves.tape,
            curves.n_fixed,
            curves.table,
        )
        self._lanes = (
            aligned_zeros(len(curves.tape) * TILE * LANES),
            aligned_zeros(n_parameters + 1, n_steps, LANES),
            self._block,
            aligned_zeros(n_parameters, LANES),
            aligned_zeros(PARAMETERS + n_parameters + 1, LANES),
            np.zeros(LANES, np.int32),
        )

    def __call__(self, sfr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of ``kernels.solver`` for float32 rates, and the sums of rate x dt.

        A galaxy whose sum is not positive has no fit, and its column means nothing.
        """
        problem, blocks = self._problem, -(-len(sfr) // LANES)
        bank = problem.templates.increments, problem.templates.bands
        formed, norms, choice, rise = self._per_galaxy[:, : blocks * LANES]
        shares, fitted, misfits = self._shares[:blocks], self._fitted[:blocks], self._misfits

        first_starts(
            sfr,
            problem.dt,
            problem.root_weight,
            *bank,
            shares,
            formed,
            norms,
            misfits,
            choice,
            self._block,
        )
        fits = self._solve(np.arange(blocks * LANES), self._starts(choice), np.inf, fitted)

        rival_starts(fitted, fits[COST], norms, misfits, *bank, choice, rise, self._block)
        doubtful = np.flatnonzero(rise < problem.curves.doubt)
        self._retry(fits, doubtful, self._starts(choice[doubtful]))
        for galaxies, starts in problem.curves.retries(fits):
            self._retry(fits, galaxies, starts)
        return fits[:, : len(sfr)], formed[: len(sfr)]

    def _starts(self, choice: np.ndarray) -> np.ndarray:
        return self._problem.templates.parameters.take(choice.astype(np.intp), axis=1)

    def _retry(self, fits: np.ndarray, galaxies: np.ndarray, starts: np.ndarray) -> None:
        if not len(galaxies):
            return
        lower, upper = self._problem.curves.bounds[:2, :, None]
        to_beat = fits[COST, galaxies]
        again = self._solve(galaxies, starts.clip(lower, upper), to_beat, self._fitted[:0])
        as_good = again[COST] <= to_beat * (1 + 3e-6) + 1e-9
        fits[:, galaxies[as_good]] = again[:, as_good]

    def _solve(
        self,
        galaxies: np.ndarray,
        starts: np.ndarray,
        to_beat: np.ndarray | float,
        fitted: np.ndarray,
    ) -> np.ndarray:
        fits = np.empty((PARAMETERS + len(starts), len(galaxies)), np.float32)
        fits[COST], fits[PARAMETERS:] = to_beat, starts
        self._solver(
            *self._model, self._shares, galaxies.astype(np.int32), fits, fitted, *self._lanes
        )
        return fits
