"""HaloBins of redshift and host halo mass."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import xarray as xr

from sfhdask.compute.bins import Edges, bin_numbers, checked_edges
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, LazyColumns, Reduction, add
from sfhdask.errors import NotApplicableError, SfhdaskError, TooFewGalaxiesError
from sfhdask.options import checked_by

BINS_PER_DEX = 5
MOST_BINS = 1000  # along either axis
_MASS_LIMITS = 0, 18  # log10 Msun
ANY_HALO = np.array(_MASS_LIMITS, float)
"""The edges of one bin for all galaxies, which is all that there is without halo masses."""
_LIGHTEST_HALO = 1e6  # Msun; a catalogue with none heavier is surely in other units


MassEdges = Annotated[
    Edges, checked_by(functools.partial(checked_edges, within=_MASS_LIMITS, units="log10 Msun"))
]
RedshiftEdges = Annotated[
    Edges, checked_by(functools.partial(checked_edges, within=(-1, 1e4), units="redshift"))
]


@dataclass(frozen=True)
class HaloBins:
    """Each snapshot, or each slice between ``redshift_edges``, times bins of log10 halo mass.

    Every bin includes its lower edge and excludes its upper one.
    """

    redshifts: np.ndarray
    """Ascending. That of a slice is the mean over its rows."""
    mass_edges: np.ndarray
    redshift_edges: np.ndarray | None = None

    @classmethod
    def covering(
        cls, columns: LazyColumns, mass_edges: Any, redshift_edges: Any
    ) -> Passes[HaloBins]:
        """HaloBins with these edges. By default: 0.2 dex over all the halos, at every redshift."""
        # Rounding undoes the drift of np.arange.
        masses, slices = (e if e is None else np.round(e, 9) for e in (mass_edges, redshift_edges))
        survey = Reduction(functools.partial(_survey, slices), _merge_surveys, name="survey")
        needed = ["redshift", "host_halo_mass"] if masses is None else ["redshift"]
        seen, lowest, highest = yield survey.over_galaxies({name: columns[name] for name in needed})
        if not seen:
            raise TooFewGalaxiesError(
                "No galaxy has a redshift" + ("." if slices is None else " within redshift_edges.")
            )
        if len(seen) > MOST_BINS:
            raise NotApplicableError(
                f"The galaxies have more than {MOST_BINS} different redshifts, as in a light "
                "cone. Give redshift_edges to slice it."
            )
        if masses is None:
            masses = _default_mass_edges(lowest, highest)
        if slices is None:
            return cls(np.array(sorted(seen)), masses)
        redshifts = (slices[1:] + slices[:-1]) / 2
        for index, (count, total) in seen.items():
            redshifts[index] = round(total / count, 6)
        return cls(redshifts, masses, slices)

    @classmethod
    def of(cls, mixtures: xr.Dataset) -> HaloBins:
        """The bins of fitted mixtures."""

        def edges(name: str) -> np.ndarray:
            return np.append(mixtures[f"{name}_low"].values, mixtures[f"{name}_high"].values[-1])

        slices = edges("redshift") if "redshift_low" in mixtures.variables else None
        return cls(mixtures["redshift"].values, edges("mass"), slices)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.redshifts), len(self.mass_edges) - 1

    @property
    def ignores_halos(self) -> bool:
        return np.array_equal(self.mass_edges, ANY_HALO)

    @property
    def coords(self) -> dict[str, Any]:
        low, high, slices = self.mass_edges[:-1], self.mass_edges[1:], self.redshift_edges
        return {
            "redshift": self.redshifts,
            "redshift_low": None if slices is None else slices[:-1],
            "redshift_high": None if slices is None else slices[1:],
            "mass_bin": np.round((low + high) / 2, 9),
            "mass_low": low,
            "mass_high": high,
        }

    def redshift_index(self, redshift: np.ndarray) -> np.ndarray:
        """Each galaxy's place along ``redshifts``, or -1."""
        if len(redshift) > 1 and redshift.min() == redshift.max():  # most chunks hold one snapshot
            return np.full(len(redshift), self.redshift_index(redshift[:1])[0])
        if self.redshift_edges is not None:
            return bin_numbers(redshift, self.redshift_edges)
        index = bin_numbers(redshift, np.append(self.redshifts, np.inf))
        return np.where(self.redshifts[index] == redshift, index, -1)

    def mass_index(self, host_halo_mass: np.ndarray) -> np.ndarray:
        """Each galaxy's mass bin, from a mass in Msun, or -1."""
        return bin_numbers(host_halo_mass.astype(np.float32, copy=False), 10**self.mass_edges)


def _default_mass_edges(lowest: float, highest: float) -> np.ndarray:
    if lowest > highest:
        raise TooFewGalaxiesError("No galaxy has a positive host_halo_mass, in Msun.")
    if highest < _LIGHTEST_HALO:
        raise SfhdaskError(
            f"The largest host_halo_mass is {highest:g}. Give masses in Msun, not logarithms or "
            "units of 1e10 Msun."
        )
    every = np.arange(_MASS_LIMITS[0] * BINS_PER_DEX, _MASS_LIMITS[1] * BINS_PER_DEX + 1)
    widest = HaloBins(np.zeros(1), every / BINS_PER_DEX)
    first, last = widest.mass_index(np.array([lowest, highest]))
    return widest.mass_edges[first : last + 2]


_Survey = tuple[Mapping[Any, tuple[int, float]], float, float]
"""The count and summed redshift of each snapshot or slice, and the range of halo mass."""


def _survey(slices: np.ndarray | None, chunk: Chunk) -> _Survey:
    redshift = chunk["redshift"]
    if slices is None:
        changes = np.append(redshift[:1], redshift[1:][redshift[1:] != redshift[:-1]])
        snapshots = np.unique(changes[np.isfinite(changes)])[: MOST_BINS + 1]
        seen = dict.fromkeys(snapshots.tolist(), (0, 0.0))
    else:
        index = bin_numbers(redshift, slices) + 1
        counts, sums = np.bincount(index)[1:], np.bincount(index, redshift)[1:]
        seen = {int(i): (counts[i], sums[i]) for i in np.flatnonzero(counts)}
    mass = np.asarray(chunk.get("host_halo_mass", []), np.float32)
    mass = mass[(mass >= 10.0 ** _MASS_LIMITS[0]) & (mass < 10.0 ** _MASS_LIMITS[1])]
    return seen, float(mass.min(initial=np.inf)), float(mass.max(initial=0))


def _merge_surveys(first: _Survey, second: _Survey) -> _Survey:
    seen = first[0] if len(first[0]) > MOST_BINS else add(first[0], second[0])
    return seen, min(first[1], second[1]), max(first[2], second[2])
