"""Halo mass at the peak of star formation, and the halos that stall (Cohn 2018, section 4.2)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sfhdask.compute.bins import LOG_MASS, Bins, count_pairs, log10
from sfhdask.compute.draws import Draw, Stream
from sfhdask.compute.reduction import Chunk, count_marked
from sfhdask.kernels.halo_growth import never, sum_positive

_BRANCHES = "stalled", "growing"
_N_EXAMPLES = 200
_VERY_POOR_D = 0.1


@dataclass(frozen=True)
class PeakHalos:
    """A central is early if it peaked before ``early``, and stalled if below ``mass`` by then."""

    mass: float
    early: float
    seed: int
    times: Bins

    def tally(self, galaxies: Chunk, mass_at_peak: np.ndarray) -> dict[str, Any]:
        """``mass_at_peak`` is NaN for a galaxy whose peak is yet to come, or means nothing."""
        has_peaked = never(galaxies["satellite_history"]) & (mass_at_peak >= 0)
        rows = np.flatnonzero(has_peaked)
        t_peak, mass = galaxies["t_peak"][rows], mass_at_peak[rows]
        is_early, is_low = t_peak < self.early, mass < self.mass
        return {
            "n_peaked_centrals": galaxies.count(has_peaked),
            "peak_halo_mass_counts": count_pairs(
                self.times, t_peak, LOG_MASS, log10(mass), galaxies.weights_at(rows)
            ),
            "stalled": self._tally_branch(galaxies, rows[is_early & is_low]),
            "growing": self._tally_branch(galaxies, rows[is_early & ~is_low]),
        }

    def _tally_branch(self, galaxies: Chunk, rows: np.ndarray) -> tuple[Any, ...]:
        histories = galaxies["halo_mass_history"]
        halos = Chunk({"history": histories}, galaxies.rows)
        examples = Draw.of(halos, _N_EXAMPLES, self.seed, Stream.HALO_EXAMPLES, among=rows)
        weights = galaxies.weights_at(rows)
        n_poor = count_marked(galaxies["D"][rows] > _VERY_POOR_D, weights)
        count = len(rows) if weights is None else weights.sum()
        return count, n_poor, sum_positive(histories, rows, weights), examples


def describe_peak_halos(tally: dict[str, Any]) -> dict[str, Any]:
    counts, n_poor, sums, draws = zip(*(tally[branch] for branch in _BRANCHES), strict=True)
    total, n_positive = np.stack(sums, axis=1)
    examples = np.full((2, max(len(draw.priority) for draw in draws), total.shape[1]), np.nan)
    for padded, draw in zip(examples, draws, strict=True):
        padded[: len(draw.priority)] = draw.galaxies["history"]
    return {
        "n_peaked_centrals": tally["n_peaked_centrals"],
        "log_peak_halo_mass": LOG_MASS.centres,
        "peak_halo_mass_counts": tally["peak_halo_mass_counts"],
        "branch": _BRANCHES,
        "n_early": counts,
        "n_early_poor": n_poor,
        "mean_halo_history": total / np.where(n_positive, n_positive, np.nan),
        "halo_history_examples": examples,
    }
