"""Percentiles and means of one group of galaxies, with their errors, from bounded summaries.

A small draw from the group shows roughly where each percentile lies. All its galaxies are then
counted into a histogram that is fine only in windows around those places. Should that leave a
percentile too loosely pinned, the windows close in on it and the galaxies are counted again.

Arrays are (column, ...), with a column for each step of a history. NaN is no value.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from sfhdask.compute.jackknife import N_BLOCKS, error_of_quantile, error_of_ratio
from sfhdask.kernels.levels import TILE, level_counter

TOLERANCE = 0.0019
"""The largest error of a percentile, over the range from the 16th to the 84th."""

_REACH = 4.5  # of a window, in the draw's standard errors
_BULK = np.array([0.16, 0.84])


@dataclass(frozen=True)
class Ladder:
    """Ordered levels: the least and greatest value that each may hold, and the weight up to it."""

    low: np.ndarray
    high: np.ndarray
    cumulative: np.ndarray
    unit: float
    """The weight that counts as one galaxy, as in ``moments.weighted_quantile``."""

    @classmethod
    def of_values(cls, values: np.ndarray, weights: np.ndarray | None) -> Ladder:
        """A level for each of some (galaxy, column) values."""
        columns = values.T.copy()
        if weights is None:
            columns.sort(axis=1)
            ordered, unit = np.ones(1), 1.0
        else:
            order = columns.argsort(axis=1)
            columns, ordered = np.take_along_axis(columns, order, axis=1), weights[order]
            unit = min(weights.min(), 1)
        return cls(columns, columns, (ordered * ~np.isnan(columns)).cumsum(axis=1), unit)

    def bounds(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the values before and after each quantile, as (2, column, share)."""
        levels = self._levels(self._ranks(shares))
        return _pick(self.low, levels), _pick(self.high, levels)

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """With each level's values spread evenly over it. ``shares`` may differ among columns."""
        ranks = self._ranks(shares)
        levels = self._levels(ranks)
        low, high, top = (_pick(table, levels) for table in (self.low, self.high, self.cumulative))
        bottom = np.where(levels > 0, _pick(self.cumulative, levels - 1), 0)
        half = self.unit / 2
        place = ((ranks + half).clip(bottom + half, top - half) - bottom) / (top - bottom)
        before, after = _between(low, high, place)
        return _between(before, after, ((ranks - top[0]) / self.unit + 1).clip(0, 1))

    def _ranks(self, shares: np.ndarray) -> np.ndarray:
        return shares.clip(0, 1) * (self.cumulative[:, -1:] - self.unit)

    def _levels(self, ranks: np.ndarray) -> np.ndarray:
        reached = np.stack([ranks + 1e-9 * self.unit, ranks + self.unit], axis=1)
        reached = np.minimum(reached, self.cumulative[:, -1:, None])
        found = [c.searchsorted(own) for c, own in zip(self.cumulative, reached, strict=True)]
        return np.stack(found, axis=1).clip(0, self.cumulative.shape[1] - 1)


def _pick(table: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return table[np.arange(len(table))[:, None], levels].astype(float)


def _between(first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
    return np.where((share == 0) | (first == second), first, first * (1 - share) + second * share)


@dataclass(frozen=True)
class Counts:
    """What ``kernels.levels`` fills in, and the least weight. Merges with ``+``."""

    levels: np.ndarray
    by_block: np.ndarray
    extremes: np.ndarray
    unit: float

    def __add__(self, other: Counts) -> Counts:
        (least, greatest, n_values), others = self.extremes.T, other.extremes.T
        extremes = np.fmin(least, others[0]), np.fmax(greatest, others[1]), n_values + others[2]
        return Counts(
            self.levels + other.levels,
            self.by_block + other.by_block,
            np.column_stack(extremes),
            min(self.unit, other.unit),
        )

    @property
    def n_values(self) -> np.ndarray:
        return self.extremes[:, 2]

    @np.errstate(all="ignore")
    def mean(self) -> tuple[np.ndarray, np.ndarray]:
        """With its standard error."""
        sums, weights = self.by_block[..., -1].T, self.by_block[..., :-1].sum(axis=2).T
        return sums.sum(axis=0) / weights.sum(axis=0), error_of_ratio(sums, weights)

    def rank_errors(self, shares: np.ndarray) -> np.ndarray:
        """The standard error of the share of galaxies that lie below each quantile."""
        running = self.by_block[..., :-1].cumsum(axis=2).swapaxes(0, 1)
        below, weights = running[..., :-1], running[..., -1:]
        found = below.sum(axis=0) / weights.sum(axis=0)
        # Blocks are counted only at a few values, so scale the error at the nearest of those.
        is_inside = (found > 0) & (found < 1)
        scales = np.where(is_inside, (found * (1 - found)) ** -0.5, 0)
        distance = np.where(is_inside[:, None], abs(found[:, None] - shares[:, None]), 2)
        nearest = _pick(error_of_ratio(below, weights) * scales, distance.argmin(axis=2))
        return nearest * np.sqrt(shares * (1 - shares))


@dataclass(frozen=True)
class Windows:
    """Where a histogram is fine, as (column, window). Each window has 2**bits edges."""

    starts: np.ndarray
    ends: np.ndarray
    bits: int
    is_double: bool
    columns: np.ndarray | None = None
    """Those that the windows are for, if not all."""

    @classmethod
    def between(cls, starts: np.ndarray, ends: np.ndarray, bits: int, dtype: np.dtype) -> Windows:
        """For values of this type. An end that is not finite is moved to the other."""
        ends = np.where(np.isfinite(ends), ends, np.where(np.isfinite(starts), starts, 0))
        starts = np.where(np.isfinite(starts), np.minimum(starts, ends), ends)
        starts, ends = starts.astype(dtype).astype(float), ends.astype(dtype).astype(float)
        is_extreme = np.any(abs(np.log10((ends - starts)[ends > starts])) > 35)
        return cls(starts, ends, bits, bool(dtype != np.float32 or is_extreme))

    @np.errstate(all="ignore")
    def count(
        self, values: np.ndarray, rows: np.ndarray, weights: np.ndarray, blocks: np.ndarray
    ) -> Counts:
        """Some rows of contiguous (galaxy, column) floats, given those rows' weights and blocks."""
        if self.columns is not None:
            values, rows = values[rows[:, None], self.columns], np.arange(len(rows))
        (width, n_windows), real = self.starts.shape, "f8" if self.is_double else "f4"
        scales = np.minimum(((1 << self.bits) - 3) / (self.ends - self.starts), np.finfo(real).max)
        windows = np.ascontiguousarray(np.stack([self.starts, self.ends, scales], axis=2))
        levels = np.zeros((width, (n_windows << self.bits) + 1))
        by_block = np.zeros((width, N_BLOCKS, 2 * n_windows + 2))
        extremes = np.tile([np.inf, -np.inf, 0], (width, 1))
        kinds = [values if values.dtype == k else np.empty((0, 0), k) for k in ("f4", "f8")]
        # The tile's rows are a little too long, or they would compete for the same cache sets.
        scratch = np.empty((width, TILE + 16), real), np.empty(TILE), np.empty(TILE, np.int32)
        tables = levels, by_block.reshape(width, -1), extremes
        count = level_counter(self.is_double)
        count(*kinds, rows, weights, blocks, windows, self.bits, *scratch, *tables)
        return Counts(levels, by_block, extremes, min(weights.min(), 1))

    def ladder(self, counts: Counts) -> Ladder:
        starts, ends = self.starts[..., None], self.ends[..., None]
        n_inside = (1 << self.bits) - 3
        inside = starts + (ends - starts) * (np.arange(n_inside) / n_inside)
        above_start, above_end = np.nextafter(starts, np.inf), np.nextafter(ends, np.inf)
        edges = np.concatenate([starts, np.maximum(inside, above_start), ends, above_end], axis=2)
        edges = np.sort(edges.reshape(len(edges), -1), axis=1)
        least, greatest = counts.extremes[:, :1], counts.extremes[:, 1:2]
        low, high = np.hstack([least, edges]), np.hstack([np.nextafter(edges, -np.inf), greatest])
        # Where no finite value lies beyond the windows, whatever does is infinite.
        only_infinite = low[:, 0] > high[:, 0], low[:, -1] > high[:, -1]
        low[only_infinite[0], 0] = high[only_infinite[0], 0] = -np.inf
        low[only_infinite[1], -1] = high[only_infinite[1], -1] = np.inf
        return Ladder(low, high, counts.levels.cumsum(axis=1), counts.unit)


class Search:
    """The quantiles of one group. ``windows`` is where to count next, or None at the end."""

    errors: np.ndarray

    @np.errstate(all="ignore")
    def __init__(
        self,
        drawn: np.ndarray,
        weights: np.ndarray | None,
        shares: np.ndarray,
        *,
        draw_size: int,
        bits: int,
    ) -> None:
        self.counts: Counts | None = None
        self._shares = shares
        self._between = functools.partial(Windows.between, bits=bits, dtype=drawn.dtype)
        self._drawn = Ladder.of_values(drawn, weights)
        self._is_whole = len(drawn) < draw_size
        total = self._drawn.cumulative[:, -1:]
        squares = total if weights is None else (weights**2 @ ~np.isnan(drawn))[:, None]
        self._n_drawn = np.full_like(total, draw_size) if self._is_whole else total**2 / squares
        reach, step = self._reach(shares), 1 / self._n_drawn
        wanted = [shares + shift for shift in (0 * step, -reach, reach, -step, step)]
        found = self._drawn.quantiles(np.hstack([*wanted, _BULK + self._reach(_BULK) * [1, -1]]))
        self.values, starts, ends, before, after = np.split(found[:, :-2], len(wanted), axis=1)
        self.windows: Windows | None = self._between(starts, ends)
        self._least_range = np.fmax(np.diff(found[:, -2:]), 0)
        # A value that many galaxies share, such as a whole number, is to be given as it is.
        self._piles = np.where(before == after, before, np.nan)

    def _reach(self, shares: np.ndarray) -> np.ndarray:
        return _REACH * np.sqrt(shares * (1 - shares) / self._n_drawn) + 2 / self._n_drawn

    @np.errstate(all="ignore")
    def take(self, counts: Counts) -> None:
        """Learn from all the group's galaxies, counted in the present windows."""
        assert self.windows is not None
        is_exact = self._is_whole or not len(self._shares)
        ladder = self._drawn if is_exact else self.windows.ladder(counts)
        if self.counts is None:
            self.counts, self.errors = counts, self._errors(ladder, counts)
        columns, self.windows = self.windows.columns, None
        if not is_exact:
            self._pin_down(ladder, np.arange(len(self.values)) if columns is None else columns)

    def _errors(self, ladder: Ladder, counts: Counts) -> np.ndarray:
        if not len(self._shares):
            return np.empty((len(counts.levels), 0))
        rank_errors = counts.rank_errors(self._shares)

        def spread(source: Ladder) -> np.ndarray:
            return error_of_quantile(
                lambda shares: source.quantiles(shares.reshape(len(shares), -1)).reshape(
                    shares.shape
                ),
                self._shares,
                rank_errors,
            )

        errors, leaves_window = spread(ladder), 3 * rank_errors > self._reach(self._shares)
        if ladder is not self._drawn and leaves_window.any():
            errors = np.where(leaves_window, spread(self._drawn), errors)
        is_an_end = (self._shares == 0) | (self._shares == 1)
        return np.where(is_an_end, np.nan, errors)

    def _pin_down(self, ladder: Ladder, columns: np.ndarray) -> None:
        """Read off these columns' values, and put windows on the levels that are too wide."""
        values, piles = ladder.quantiles(self._shares), self._piles[columns]
        (low, high), (bulk_low, bulk_high) = ladder.bounds(self._shares), ladder.bounds(_BULK)
        spread = np.fmax(self._least_range[columns], bulk_low[0, :, 1:] - bulk_high[1, :, :1])
        spread[np.isinf(spread)] = 0
        allowed = np.fmax(TOLERANCE * spread, 1e-12 * abs(values))
        likeliest = np.where((low[0] <= piles) & (piles <= high[0]), piles, values)
        safest = likeliest.clip(high[0] - allowed, low[0] + allowed)
        self.values[columns] = np.where((low[0] == low[1]) & (high[0] > low[0]), safest, values)
        is_loose = (high - low > 2 * allowed).any(axis=(0, 2)) & (ladder.cumulative[:, -1] > 0)
        if is_loose.any():
            windows = self._between(np.hstack([*low])[is_loose], np.hstack([*high])[is_loose])
            self.windows = replace(windows, columns=columns[is_loose])
