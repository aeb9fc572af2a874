"""Finely binned counts of host halos, taken before any cut drops their galaxies.

They live in each group's ``halo_counts`` attribute, where selecting rows cannot change them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sfhdask.compute.reduction import add

BINS_PER_DEX = 200
_LOWEST, _HIGHEST = 0, 18  # log10 Msun
_BINS = (_HIGHEST - _LOWEST) * BINS_PER_DEX
_EDGES = (10 ** (_LOWEST + np.arange(_BINS + 1) / BINS_PER_DEX)).astype(np.float32)

FINE_CENTRES = _LOWEST + (np.arange(_BINS) + 0.5) / BINS_PER_DEX
"""In log10 Msun."""


def fine_bin(mass: Any) -> np.ndarray:
    """The fine bin of each mass in Msun, or -1 for one that is zero, NaN or out of range.

    Masses and edges are compared in float32, as stored, so a halo of 1e11 is in the bin above 11.
    """
    mass = np.asarray(mass, np.float32)
    valid = (mass >= _EDGES[0]) & (mass < _EDGES[-1])
    position = (np.log10(np.where(valid, mass, _EDGES[0])) - _LOWEST) * BINS_PER_DEX
    nearest_edge = np.rint(position).astype(np.intp)
    return np.where(valid, nearest_edge - (mass < _EDGES[nearest_edge]), -1)


@dataclass(frozen=True)
class HaloCounts:
    """Summed halo weights in fine bins of log10 mass, for each redshift. Merges with ``+``."""

    by_redshift: dict[float, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, redshift: Any, mass: np.ndarray, weight: np.ndarray | None = None) -> HaloCounts:
        """Count halos, given one row for each. Those without a positive mass are left out."""
        bins = fine_bin(mass)
        counted = bins >= 0
        redshift = np.broadcast_to(redshift, bins.shape)[counted]
        snapshot, redshifts = pd.factorize(redshift, True, use_na_sentinel=False, size_hint=64)
        counts = np.bincount(
            snapshot * _BINS + bins[counted],
            None if weight is None else weight[counted],
            len(redshifts) * _BINS,
        )
        return cls(dict(zip(redshifts.tolist(), counts.reshape(-1, _BINS), strict=True)))

    def __add__(self, other: HaloCounts) -> HaloCounts:
        return HaloCounts(add(self.by_redshift, other.by_redshift))

    def in_bins(self, redshift: float, mass_edges: np.ndarray) -> np.ndarray:
        """Halos between edges in log10 Msun. An edge inside a fine bin splits it in proportion."""
        below = np.cumsum(np.append(0, self.by_redshift.get(redshift, np.zeros(_BINS))))
        position = np.round((np.asarray(mass_edges) - _LOWEST) * BINS_PER_DEX, 6)
        return np.diff(np.interp(position, np.arange(_BINS + 1), below))

    def total_mass(self, redshift: Any) -> float:
        """Of all the halos at a redshift, in Msun, to the width of a fine bin."""
        return float(np.sum(self.by_redshift.get(redshift, 0) * 10**FINE_CENTRES))

    def to_attrs(self) -> dict[str, Any]:
        entries = []
        for redshift, counts in sorted(self.by_redshift.items()):
            first = int(np.argmax(counts > 0))
            entries.append(
                {
                    "redshift": redshift,
                    "first_log_mass": _LOWEST + first / BINS_PER_DEX,
                    "counts": np.trim_zeros(counts[first:], "b").tolist(),
                }
            )
        return {"halo_counts": {"bins_per_dex": BINS_PER_DEX, "snapshots": entries}}

    @classmethod
    def from_attrs(cls, attrs: Mapping[Any, Any]) -> HaloCounts | None:
        if "halo_counts" not in attrs:
            return None
        by_redshift = {}
        for entry in attrs["halo_counts"]["snapshots"]:
            first = round((entry["first_log_mass"] - _LOWEST) * BINS_PER_DEX)
            after = _BINS - first - len(entry["counts"])
            by_redshift[entry["redshift"]] = np.pad(
                np.array(entry["counts"], float), (first, after)
            )
        return cls(by_redshift)
