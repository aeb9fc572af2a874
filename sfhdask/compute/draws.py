"""Random draws that depend on a seed and on row positions, and never on the chunking."""

import functools
from dataclasses import dataclass
from enum import IntEnum, unique
from typing import Any, cast

import numpy as np

from sfhdask.compute.reduction import Chunk
from sfhdask.kernels.hashing import uniform_at


@unique
class Stream(IntEnum):
    """Each use of a seed has random numbers of its own. Changing a value changes users' draws."""

    EXAMPLES = 20
    HALO_EXAMPLES = 13
    PERCENTILES = 16
    SAMPLE = 0x5A3B1E
    SCORING = 15
    SUBFAMILIES = 0xFA3117
    TRAINING = 14

    GALAXIES = 100
    SATELLITES = 120
    HAS_CENTRAL = 111
    SATELLITE_COUNT = 122

    MOCK_PLACES = 200

    DONORS = 300
    DONOR_CHOICE = 301
    CUBE_SCATTER = 302
    VALIDATION = 303


@functools.lru_cache
def stream_key(seed: int, stream: int) -> int:
    """The key of a stream for ``kernels.hashing``."""
    return np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64).view(np.int64).item()


def uniform(seed: int, rows: np.ndarray, stream: int) -> np.ndarray:
    """One number in (0, 1) for each row position: SplitMix64, with the position as its counter."""
    numbers = np.empty(len(rows))
    uniform_at(stream_key(seed, stream), np.ascontiguousarray(rows, np.int64), numbers)
    return numbers


@dataclass(frozen=True)
class Draw:
    """At most ``size`` galaxies: those with the lowest priorities, in order. Merges with ``+``."""

    size: int
    priority: np.ndarray
    galaxies: Chunk

    @classmethod
    def of(
        cls, chunk: Chunk, size: int, seed: int, stream: int, *, among: np.ndarray | None = None
    ) -> Draw:
        """Draw from the positions ``among``, by default the sample's. No other row is copied."""
        among = chunk.chosen if among is None else among
        priority = uniform(seed, chunk.rows[among], stream)
        kept = _lowest(priority, size)
        return cls(size, priority[kept], chunk.take(among[kept]))

    def __add__(self, other: Draw) -> Draw:
        priority = np.concatenate([self.priority, other.priority])
        kept = _lowest(priority, self.size)
        return Draw(self.size, priority[kept], joined(self.galaxies, other.galaxies).take(kept))


def joined(first: Chunk, second: Chunk) -> Chunk:
    return Chunk(
        {name: np.concatenate([values, second[name]]) for name, values in first.items()},
        np.concatenate([first.rows, second.rows]),
        None if first.weights is None else np.append(first.weights, cast(Any, second.weights)),
    )


def _lowest(priority: np.ndarray, size: int) -> np.ndarray:
    # Priorities are uniform, so one comparison nearly always rules out most of them.
    kept = np.flatnonzero(priority < (1.2 * size + 50) / max(len(priority), 1))
    if len(kept) < size:
        kept = np.arange(len(priority))
    return kept[np.argsort(priority[kept])[:size]]
