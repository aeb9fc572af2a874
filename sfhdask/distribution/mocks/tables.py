"""Some populations at one redshift, as the tables that ``kernels.draws`` reads.

The lanes of a gate hold components, each with its log2 odds and the rows that whiten the known
variables. A cell of host mass has the gates from its ``starts`` on, for just the components that
live there. The lanes of a shape hold the drawn variables: their intercept, their slopes on the
known ones, the columns of a Cholesky factor, and what marks an absent one.
"""

from collections.abc import Sequence

import numpy as np

from sfhdask.distribution.gaussians import ZERO
from sfhdask.distribution.occupants.occupants import Occupants
from sfhdask.distribution.properties import State
from sfhdask.kernels.draws import galaxy_drawer
from sfhdask.kernels.simd import LANES

_NEGLIGIBLE, _NEGLIGIBLE_IF_GIVEN = 3e-5, 1e-12
_MARKS = np.array([0, -np.inf, np.nan])  # for each State


class Tables:
    """``known`` and ``drawn`` index the variables. Any others are integrated out."""

    def __init__(
        self, populations: Sequence[Occupants], known: list[int], drawn: list[int], clip: bool
    ) -> None:
        self._n_drawn = len(drawn)
        # A galaxy that is known may be a rare one for its host.
        is_given = any(i >= populations[0].n_features for i in known)
        least = _NEGLIGIBLE_IF_GIVEN if is_given else _NEGLIGIBLE
        parts = [_of_population(one, known, drawn, least) for one in populations]
        gates, widths, members, shapes = zip(*parts, strict=True)
        offsets = np.cumsum([0, *map(len, shapes[:-1])])
        self._gates, self._shapes = np.concatenate(gates), np.concatenate(shapes)
        self._members = np.concatenate([m + k for m, k in zip(members, offsets, strict=True)])
        self._starts = np.append(0, np.cumsum(widths))
        self._is_absent = np.vstack([one.states[:, known] for one in populations]) != State.PRESENT
        self._slopes = np.vstack([(one.shares @ one.slopes)[:, drawn] for one in populations])
        self.highest_ssfr = np.hstack([one.highest_ssfr for one in populations], dtype=np.float32)
        limits = np.vstack([np.stack([one.low, one.high], 1)[..., drawn] for one in populations])
        self._limits = _as_lanes(limits if clip else 0 * limits + [[-np.inf], [np.inf]])

    def draw(
        self, cells: np.ndarray, known: np.ndarray, beyond: np.ndarray | None, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The drawn variables on (variable, row), and the component that each row came from.

        ``cells`` counts through the populations in turn. ``known`` starts with log10 host mass
        less the pivot, and ``beyond`` is how much heavier than that the hosts really are.
        """
        drawn = np.empty((self._n_drawn, len(cells)), np.float32)
        components = np.empty(len(cells), np.int64)
        size = max((np.diff(self._starts).max() + 1) * LANES, self._shapes.shape[-1])
        tables = self._gates, self._starts, self._members, self._shapes, self._limits
        draw = galaxy_drawer(len(known), self._n_drawn)
        draw(*tables, cells, known, noise, np.zeros(size, np.float32), components, drawn)
        if beyond is not None:
            outside = np.flatnonzero(beyond)
            drawn[:, outside] += self._slopes[cells[outside]].T * beyond[outside]
        return drawn, components

    def suit(self, components: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Whether these components have their zeros where the known values do."""
        return ((known[1:] == ZERO) == self._is_absent[components].T).all(axis=0)


def _of_population(
    occupants: Occupants, known: list[int], drawn: list[int], least: float
) -> tuple[np.ndarray, ...]:
    order, size = known + drawn, len(known)
    states = occupants.states[:, order]
    intercepts = occupants.intercepts[:, order]
    intercepts[:, :size] = np.where(states[:, :size] == State.PRESENT, intercepts[:, :size], ZERO)
    trends = np.stack([intercepts, occupants.slopes[:, order]], axis=-1)
    covariances = occupants.covariances[:, order][:, :, order]
    factors = np.linalg.cholesky(covariances + 1e-14 * np.eye(len(order)))

    # From [1, mass, known values] to their deviates, and from those to the drawn values.
    inverse = np.linalg.inv(factors[:, :size, :size])
    whiten = np.concatenate([-inverse @ trends[:, :size], inverse], axis=-1)
    regress = factors[:, size:, :size] @ whiten
    regress[..., :2] += trends[:, size:]
    marks = _MARKS[states[:, size:, None]]
    shapes = np.concatenate([regress, factors[:, size:, size:], marks], axis=-1).mT

    shares = occupants.shares
    widths = np.maximum(-(-np.count_nonzero(shares > least, axis=1) // LANES), 1)
    padding = (0, 0), (0, -shares.shape[1] % LANES)
    ranked = np.argsort(-shares, axis=1, kind="stable")
    is_used = np.arange(shares.shape[1] + padding[1][1]) < LANES * widths[:, None]
    members = np.pad(ranked, padding)[is_used]
    chances = np.pad(np.take_along_axis(shares, ranked, 1), padding)[is_used]
    peaks = np.log2(inverse.diagonal(axis1=1, axis2=2)).sum(axis=-1)
    log_odds = np.where(chances > least, np.log2(chances + 1e-300) + peaks[members], -1e30)
    rows = whiten[:, np.tri(size, size + 2, 2, dtype=bool)] * np.sqrt(0.5 / np.log(2))
    gates = np.column_stack([log_odds, rows[members]]).reshape(-1, LANES, 1 + rows.shape[1]).mT
    return _as_lanes(gates), widths, members, _as_lanes(shapes)


def _as_lanes(table: np.ndarray) -> np.ndarray:
    padded = np.zeros((*table.shape[:-1], -(-table.shape[-1] // LANES) * LANES), np.float32)
    padded[..., : table.shape[-1]] = table
    return padded
