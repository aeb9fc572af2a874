"""Draw galaxies for a chunk of halos."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from sfhdask.compute.bins import bin_numbers, log10
from sfhdask.compute.draws import stream_key
from sfhdask.compute.reduction import Chunk
from sfhdask.distribution.gaussians import LN10
from sfhdask.distribution.mocks.smoothing import SmoothModel
from sfhdask.errors import SfhdaskError
from sfhdask.kernels.draws import BEYOND, CORNERS, PLACE_SIZE, TOTAL, galaxy_drawer, place_halos
from sfhdask.kernels.hashing import fill_uniform
from sfhdask.kernels.simd import LANES

_BLOCK = 10_000  # rows at a time, so that the temporaries stay in the processor's cache


class DrawStatus(IntEnum):
    GALAXY = 0
    EMPTY = 1
    """The halo holds no galaxy of the model's selection."""
    OTHER_ROLE = 2
    """The row is a satellite where a halo or a central is wanted, or the reverse."""
    INVALID_INPUT = 3
    """Its mass, redshift or a given property is not finite, or has no logarithm."""


@dataclass(frozen=True)
class Sampler:
    model: SmoothModel
    seed: int
    stream: int
    extrapolate: bool
    clip: bool
    is_central: bool | None
    """What a row's own ``is_central``, if it has one, must be. None takes every row."""

    def occupancy(self, halos: Chunk) -> np.ndarray:
        """The mean number of galaxies in each halo."""
        means = (places[:, TOTAL] for _, _, _, places, _ in self._blocks(halos))
        return np.concatenate([[], *means])

    def draw(self, halos: Chunk, *, always: bool) -> dict[str, np.ndarray]:
        """The drawn properties and a status. With ``always``, no halo is left empty by chance."""
        model, size = self.model, len(halos.rows)
        drawn = {name: np.empty(size, np.float32) for name in model.drawn}
        statuses = np.empty(size, np.uint8)
        key = stream_key(self.seed, self.stream) % 2**64 >> 1
        odds = np.zeros(CORNERS * model.n_components + LANES, np.float32)
        lanes, fitted = np.empty((2, LANES), np.float32), np.empty((len(drawn), _BLOCK), np.float32)
        for block, given, below, places, status in self._blocks(halos):
            noise = _noise(key, halos.rows[block.start], len(status), len(drawn))
            galaxy_drawer(len(given), len(drawn))(
                *(model.nodes, model.trends, model.shapes, model.log_peaks, model.stride),
                *(below, places, given, noise, always, self.clip, odds, lanes, fitted, status),
            )
            statuses[block] = status
            for name, values in zip(drawn, fitted[:, : len(status)], strict=True):
                if model.is_logged[name]:
                    np.exp(values * np.float32(LN10), out=drawn[name][block])
                else:
                    drawn[name][block] = values
        return drawn | {"status": statuses, "has_galaxy": statuses == DrawStatus.GALAXY.value}

    def _blocks(self, halos: Chunk) -> Iterator[tuple]:
        """Each block's slice, given values, first nodes, places and statuses so far."""
        model = self.model
        for start in range(0, len(halos.rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            columns = {name: values[block] for name, values in halos.items()}
            log_mass, redshift, given, status = self._read(columns)
            earlier, below = (
                bin_numbers(redshift, model.redshifts),
                bin_numbers(log_mass, model.masses),
            )
            later = (redshift - model.redshifts[earlier]) / np.diff(model.redshifts)[earlier]
            places = np.empty((len(status), PLACE_SIZE), np.float32)
            place_halos(
                model.nodes, model.stride, log_mass, earlier, later.astype("f4"), below, places
            )
            if not self.extrapolate:
                self._check_range(log_mass, redshift, places[:, BEYOND])
            yield block, given, below, places, status

    def _read(self, halos: Mapping[str, np.ndarray]) -> tuple[np.ndarray, ...]:
        """log10 mass (NaN for a row to pass over), redshift, the given values, and a status."""
        log_mass = log10(halos["host_halo_mass"].astype(np.float32, copy=False))
        valid, redshift = np.isfinite(log_mass), halos["redshift"]
        if (redshift == redshift[0]).all():  # most chunks hold one snapshot
            redshift = redshift[:1]
        if not (is_finite := np.isfinite(redshift)).all():
            valid &= is_finite
            redshift = np.where(is_finite, redshift, self.model.redshifts[1])
        given = np.empty((len(self.model.given), len(valid)), np.float32)
        for row, name in zip(given, self.model.given, strict=True):
            row[:] = log10(halos[name]) if self.model.is_logged[name] else halos[name]
            valid &= np.isfinite(row)
        status = ~valid * np.uint8(DrawStatus.INVALID_INPUT)
        if "is_central" in halos and self.is_central is not None:
            is_other = (halos["is_central"] != 0) != self.is_central
            np.maximum(status, is_other * np.uint8(DrawStatus.OTHER_ROLE), out=status)
        log_mass[status > 0] = np.nan
        return log_mass.astype(float), np.array(redshift, float), given, status

    def _check_range(self, log_mass: np.ndarray, redshift: np.ndarray, beyond: np.ndarray) -> None:
        remedy = "Leave such halos out, or pass extrapolate=True."
        first, last = self.model.redshift_range
        if (outside := (redshift < first) | (redshift > last)).any():
            raise SfhdaskError(
                f"A halo at z = {redshift[outside][0]:g} is outside the fitted redshifts, "
                f"{max(first, 0):.2f} to {last:.2f}. {remedy}"
            )
        if (outside := abs(beyond) > 1e-5).any():
            row = outside.argmax()
            raise SfhdaskError(
                f"A halo of 10^{log_mass[row]:.2f} Msun is outside the masses fitted at z = "
                f"{redshift[row % len(redshift)]:g}, which end at "
                f"10^{log_mass[row] - beyond[row]:.2f} Msun. {remedy}"
            )


def _noise(key: int, first_row: int, n_rows: int, n_normals: int) -> np.ndarray:
    """Two uniform numbers for each row, and then normal ones, by the method of Box and Muller."""
    pairs = (n_normals + 1) // 2
    noise = np.empty((2 + 2 * pairs, n_rows), np.float32)
    fill_uniform(key, first_row, noise)
    first, second = noise[2 : 2 + pairs], noise[2 + pairs :]
    radius, angle = np.sqrt(-2 * np.log(first)), np.float32(2 * np.pi) * second
    np.multiply(radius, np.cos(angle), out=first)
    np.multiply(radius, np.sin(angle), out=second)
    return noise
