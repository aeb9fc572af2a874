"""Compare one chunk of histories with their fits. Partial results merge with ``add``."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.time_grid import YEARS_PER_GYR
from sfhdask.compute.bins import LOG_MASS, count_pairs, log10
from sfhdask.compute.jackknife import sums_by_block
from sfhdask.compute.moments import Moments
from sfhdask.compute.reduction import Chunk, count_marked
from sfhdask.histories.quality.approximations import Approximation
from sfhdask.histories.quality.schema import LOG_D, LOG_D2, LOG_SFR, POOR_D, SFR_FLOOR
from sfhdask.kernels.formed import as_float32
from sfhdask.kernels.residuals import (
    MODES_AT_ONCE,
    count_by_components,
    in_blocks,
    sum_residuals,
    true_curves,
)
from sfhdask.kernels.simd import LANES, aligned_zeros

# Blocks whose curves stay in the cache together, and whose sums lose nothing in float32.
_TILE = 128


def _tiles(n_blocks: int) -> Iterator[slice]:
    return (slice(start, start + _TILE) for start in range(0, n_blocks, _TILE))


def sum_curves(fit: Approximation, n_steps: int, galaxies: Chunk) -> tuple[float, np.ndarray]:
    """The weighted number of fitted curves, and their weighted sum."""
    parameters = fit.parameters(galaxies)
    is_fitted = np.isfinite(parameters[:, :1])
    parameters = np.where(is_fitted, parameters, np.float32(0))
    weights = _weights_where(is_fitted[:, 0], galaxies)
    curves, total = aligned_zeros(_TILE, n_steps, LANES), np.zeros((n_steps, LANES))
    for tile in _tiles(len(parameters)):
        fit.fill(parameters[tile], curves)
        total += np.einsum("btl,bl->tl", curves[: len(parameters[tile])], weights[tile])
    return weights.sum(dtype=np.float64), total.sum(axis=1)


def _weights_where(is_kept: np.ndarray, galaxies: Chunk) -> np.ndarray:
    """On (block, lane), as the mask is, and zero for the other galaxies."""
    if galaxies.weights is None:
        return is_kept.astype(np.float32)
    return np.where(is_kept, in_blocks(galaxies.weights)[:, 0], np.float32(0))


@dataclass(frozen=True)
class Residuals:
    """``centres`` are the residuals that divide "above" from "below", for each fit.

    With a PCA's ``mean`` and all its ``modes``, final SFRs are also counted for each truncation.
    """

    dt: np.ndarray
    fits: Mapping[str, Approximation]
    centres: Mapping[str, np.ndarray]
    green_ssfr: float
    blocks: Blocks
    mean: np.ndarray | None = None
    modes: np.ndarray | None = None

    def __call__(self, galaxies: Chunk) -> dict[str, Any]:
        parameters = {name: fit.parameters(galaxies) for name, fit in self.fits.items()}
        formed, errors, tally = self._compare_curves(galaxies, parameters)
        kept = np.flatnonzero(formed > 0)
        weights, blocks = galaxies.weights_at(kept), self.blocks.numbers(galaxies)[kept]
        tally |= {
            "n_galaxies": galaxies.count(formed > 0),
            "n_left_out": galaxies.count(~(formed > 0)),
            "n_rows": len(kept),
        }
        errors = {name: pair.take(kept, axis=1) for name, pair in errors.items()}
        if len(errors) == 2:
            d2, D = np.stack(list(errors.values()), axis=1)
            pairs = d2, np.log(np.maximum(d2, 1e-12)), D
            tally["errors"] = tuple(Moments.of(pair.T, weights) for pair in pairs)

        def final_state(sfr: np.ndarray, mass_column: str) -> _FinalState:
            mass = galaxies.get(mass_column)
            return _FinalState(
                sfr[kept], None if mass is None else mass[kept], weights, self.green_ssfr
            )

        true = final_state(galaxies["sfr"][:, -1], "stellar_mass")
        tally["true"] = true.counts()
        for name, fit in self.fits.items():
            last_mass = fit.last_mass(galaxies, parameters[name], formed)
            fitted = final_state(last_mass / (self.dt[-1] * YEARS_PER_GYR), f"{name}_stellar_mass")
            tally[name] |= (
                _count_errors(errors[name], weights, blocks)
                | fitted.counts()
                | fitted.against(true)
            )
        return tally

    def _compare_curves(
        self, galaxies: Chunk, parameters: dict[str, np.ndarray]
    ) -> tuple[np.ndarray, dict[str, np.ndarray], dict[str, Any]]:
        """Formed mass (NaN without every fit), each fit's d2 and D, and the sums over galaxies."""
        sfr, factor = as_float32(galaxies["sfr"])
        dt = self.dt.astype(np.float32)
        centres = {name: centre.astype(np.float32) for name, centre in self.centres.items()}
        is_fitted = np.logical_and.reduce([np.isfinite(p[:, 0]) for p in parameters.values()])
        formed, weights = np.empty(is_fitted.shape, np.float32), _weights_where(is_fitted, galaxies)
        true, fitted = aligned_zeros(2, _TILE, len(dt), LANES)
        part = aligned_zeros(4, len(dt), LANES)
        errors = {name: np.empty((2, *formed.shape), np.float32) for name in self.fits}
        sums = {name: np.zeros(part.shape) for name in self.fits}
        truncations = None if self.modes is None else _Truncations(self, galaxies, factor)
        for tile in _tiles(len(formed)):
            true_curves(sfr[tile.start * LANES :], dt, true, formed[tile])
            formed[tile] *= is_fitted[tile]
            weights[tile] *= formed[tile] > 0
            for name, fit in self.fits.items():
                fit.fill(parameters[name][tile], fitted)
                part[:] = 0
                d2, D = errors[name][:, tile]
                sum_residuals(true, fitted, weights[tile], centres[name], part, d2, D)
                sums[name] += part
            if truncations:
                truncations.add(true, formed[tile], tile)

        tally: dict[str, Any] = {name: {"sums": lanes.sum(axis=2)} for name, lanes in sums.items()}
        if truncations:
            tally["by_components"] = truncations.counts()
        formed_mass = formed.ravel()[: len(sfr)] * np.float64(YEARS_PER_GYR) * factor
        return formed_mass, {name: pair.reshape(2, -1) for name, pair in errors.items()}, tally


class _Truncations:
    """Counts of quiescent and green galaxies, for every number of components short of all."""

    def __init__(self, tally: Residuals, galaxies: Chunk, factor: Any) -> None:
        assert tally.mean is not None and tally.modes is not None
        self._mean, self._n_modes = tally.mean.astype(np.float32), len(tally.modes)
        padded = np.pad(tally.modes, [(0, -len(tally.modes) % MODES_AT_ONCE), (0, 0)])
        groups = padded.reshape(-1, MODES_AT_ONCE, len(self._mean))
        self._modes = np.ascontiguousarray(groups.swapaxes(1, 2), np.float32)
        ceiling = tally.green_ssfr * galaxies.get("stellar_mass", np.nan)
        self._galaxies = in_blocks(
            galaxies["sfr"][:, -1],
            ceiling,
            factor / tally.dt[-1],
            1 if galaxies.weights is None else galaxies.weights,
        )
        self._counts = aligned_zeros(2, len(padded), LANES)

    def add(self, true: np.ndarray, formed: np.ndarray, tile: slice) -> None:
        basis = self._mean, self._modes
        count_by_components(true, formed, *basis, self._galaxies[tile], SFR_FLOOR, self._counts)

    def counts(self) -> np.ndarray:
        return self._counts[:, : self._n_modes].sum(axis=2, dtype=np.float64)


def _count_errors(
    errors: np.ndarray, weights: np.ndarray | None, blocks: np.ndarray
) -> dict[str, Any]:
    d2, D = errors
    return {
        "d2_counts": LOG_D2.count(log10(d2), weights),
        "D_by_block": LOG_D.count_by_block(blocks, log10(D), weights),
        "poor_by_block": sums_by_block(
            blocks, (D > POOR_D) * (1.0 if weights is None else weights)
        ),
    }


class _FinalState:
    """Final SFRs, true or fitted, and the stellar masses that go with them."""

    def __init__(
        self,
        sfr: np.ndarray,
        mass: np.ndarray | None,
        weights: np.ndarray | None,
        green_ssfr: float,
    ) -> None:
        self._weights = weights
        self._sfr, self._mass, self._green_ssfr = sfr, mass, green_ssfr
        self._is_quiescent = sfr <= SFR_FLOOR
        self._log_sfr = log10(np.maximum(sfr, SFR_FLOOR, dtype=np.float32))

    def counts(self) -> dict[str, Any]:
        counts = {
            "sfr_counts": LOG_SFR.count(self._log_sfr, self._weights),
            "n_quiescent_fit": count_marked(self._is_quiescent, self._weights),
        }
        if self._mass is None:
            return counts
        is_green = ~self._is_quiescent & (self._sfr < self._green_ssfr * self._mass)
        return counts | {
            "mass_sfr_counts": count_pairs(
                LOG_MASS, log10(self._mass), LOG_SFR, self._log_sfr, self._weights
            ),
            "n_green_fit": count_marked(is_green, self._weights),
        }

    def against(self, true: _FinalState) -> dict[str, Any]:
        return {
            "sfr_pair_counts": count_pairs(
                LOG_SFR, true._log_sfr, LOG_SFR, self._log_sfr, self._weights
            ),
            "n_quiescent_both": count_marked(
                self._is_quiescent & true._is_quiescent, self._weights
            ),
            "n_negative_sfr": count_marked(self._sfr < 0, self._weights),
        }
