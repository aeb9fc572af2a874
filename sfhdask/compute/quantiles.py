"""Percentiles and means of the galaxies in some cells, with their errors, from bounded summaries.

A small draw from each cell shows roughly where each percentile lies. All the galaxies are then
counted into histograms that are fine only in windows around those places. Should that leave a
percentile too loosely pinned, the windows close in on it and the galaxies are counted again.

Arrays are (series, ...), with a series for each cell and each step of a history. NaN is no value.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap

import numpy as np

from sfhdask.compute.jackknife import N_BLOCKS, error_of_quantile, error_of_ratio
from sfhdask.kernels.levels import TILE, level_counter, read_quantiles

TOLERANCE = 0.0019
"""The largest error of a percentile, over the range from the 16th to the 84th."""

_REACH = 4.5  # of a window, in the draw's standard errors
_BULK = np.array([0.16, 0.84])
_NONE = np.empty((0, 0))


def _by_precision(values: np.ndarray) -> list[np.ndarray]:
    """As kernels take a table: float32 and float64, of which one is empty."""
    return [values if values.dtype == kind else np.empty((0, 0), kind) for kind in ("f4", "f8")]


@dataclass(frozen=True)
class Ladder:
    """Ordered levels: the sorted ``values`` of a draw, or the histograms of some ``windows``."""

    cumulative: np.ndarray
    """The weight up to each level. It is empty if each holds one galaxy."""
    extremes: np.ndarray
    """As in ``Counts``. Sorted values need only the last two columns."""
    values: np.ndarray
    windows: Windows | None = None

    @classmethod
    def of_draws(
        cls, values: np.ndarray, weights: np.ndarray | None, members: Sequence[np.ndarray]
    ) -> tuple[Ladder, np.ndarray]:
        """From (galaxy, column) values and each cell's rows. Also each series' effective size."""
        shape = len(members), values.shape[1], max(map(len, members))
        ordered, extremes = np.full(shape, np.nan, values.dtype), np.ones((*shape[:2], 4))
        cumulative, sizes = np.zeros(0 if weights is None else shape), np.empty(shape[:2])
        for cell, rows in enumerate(members):
            own = ordered[cell, :, : len(rows)]
            own[:] = values.take(rows, axis=0).T
            has_value = own == own
            sizes[cell] = extremes[cell, :, 2] = [*map(np.count_nonzero, has_value)]
            if weights is None:
                own.sort()
                continue
            given, order = has_value * weights[rows], own.argsort()
            own[:] = np.take_along_axis(own, order, axis=1)
            cumulative[cell, :, : len(rows)] = np.take_along_axis(given, order, axis=1)
            sizes[cell] = given.sum(axis=1) ** 2 / (given**2).sum(axis=1)
            extremes[cell, :, 3] = weights[rows].min(initial=1)
        cumulative, ordered = (a.reshape(-1, shape[2]) for a in (cumulative, ordered))
        return cls(cumulative.cumsum(axis=1), extremes.reshape(-1, 4), ordered), sizes.ravel()

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """``shares`` is a list for all the series, or else has them as its first axis."""
        return self._read(shares, 1)[0]

    def bounds(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the values before and after each quantile, as (2, series, share)."""
        found = self._read(shares, 5)
        return found[1:3], found[3:]

    def _read(self, shares: np.ndarray, n_answers: int) -> np.ndarray:
        shares = np.tile(shares, (len(self.extremes), 1)) if shares.ndim == 1 else shares
        flat = np.ascontiguousarray(shares).reshape(len(shares), -1)
        found, windows = np.full((n_answers, *flat.shape), np.nan), self.windows
        levels = (windows.table, windows.bits) if windows else (np.empty((0, 0, 0)), 0)
        values = _by_precision(self.values)
        read_quantiles(*values, *levels, self.cumulative, self.extremes, flat, found)
        return found.reshape(n_answers, *shares.shape)


@dataclass(frozen=True)
class Counts:
    """What ``kernels.levels`` fills in. Merges with ``+``."""

    levels: np.ndarray
    by_block: np.ndarray
    extremes: np.ndarray
    """The least and greatest finite value, the number of values, and the least weight up to 1."""

    def __add__(self, other: Counts) -> Counts:
        joins = np.minimum, np.maximum, np.add, np.minimum
        pairs = zip(joins, self.extremes.T, other.extremes.T, strict=True)
        extremes = np.column_stack([join(first, second) for join, first, second in pairs])
        return Counts(self.levels + other.levels, self.by_block + other.by_block, extremes)

    @property
    def n_values(self) -> np.ndarray:
        return self.extremes[:, 2]

    @property
    def n_repeated(self) -> np.ndarray:
        """The values, each repeated by its weight, unless that makes them fewer."""
        return np.maximum(self.n_values, self._weights.sum(axis=0))

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        """On (block, series)."""
        return (self.by_block[..., :-1] @ np.ones(self.by_block.shape[2] - 1)).T

    @np.errstate(all="ignore")
    def mean(self) -> tuple[np.ndarray, np.ndarray]:
        """With its standard error."""
        sums = self.by_block[..., -1].T
        return sums.sum(axis=0) / self._weights.sum(axis=0), error_of_ratio(sums, self._weights)

    def rank_errors(self, shares: np.ndarray) -> np.ndarray:
        """The standard error of the share of galaxies that lie below each quantile."""
        running = (np.ones(N_BLOCKS) @ self.by_block[..., :-1]).cumsum(axis=1)
        found = running[:, :-1] / running[:, -1:]
        # Blocks are counted only at a few values, so scale the error at the nearest of those.
        is_inside = (found > 0) & (found < 1)
        distance = np.where(is_inside[:, None], abs(found[:, None] - shares[:, None]), 2)
        nearest = distance.argmin(axis=2)
        scales = np.take_along_axis(np.where(is_inside, (found - found**2) ** -0.5, 0), nearest, 1)
        is_below = np.arange(running.shape[1])[:, None] <= nearest[:, None]
        below = (self.by_block[..., :-1] @ is_below.astype(float)).swapaxes(0, 1)
        errors = error_of_ratio(below, self._weights[..., None])
        # A few blocks can agree by chance, but neighbours never beat independent galaxies.
        errors = np.maximum(errors * scales, self.n_repeated[:, None] ** -0.5)
        return errors * np.sqrt(shares * (1 - shares))


@dataclass(frozen=True)
class Windows:
    """Where the histograms of some series are fine."""

    series: np.ndarray
    """Their numbers, in order: the cell times the number of columns, plus the column."""
    table: np.ndarray
    """As ``kernels.levels`` takes them."""
    bits: int
    is_double: bool

    @classmethod
    def between(
        cls, series: np.ndarray, starts: np.ndarray, ends: np.ndarray, bits: int, dtype: np.dtype
    ) -> Windows:
        """For values of this type. An end that is not finite is moved to the other."""
        ends = np.where(np.isfinite(ends), ends, np.where(np.isfinite(starts), starts, 0))
        starts = np.where(np.isfinite(starts), np.minimum(starts, ends), ends)
        starts, ends = (np.sort(side).astype(dtype).astype(float) for side in (starts, ends))
        starts[:, 1:] = np.maximum(starts[:, 1:], ends[:, :-1])
        is_extreme = np.any(abs(np.log10((ends - starts)[ends > starts])) > 35)
        is_double = bool(dtype != np.float32 or is_extreme)
        greatest = np.finfo("f8" if is_double else "f4").max
        scales = np.minimum(((1 << bits) - 3) / (ends - starts), greatest)
        table = np.ascontiguousarray(np.stack([starts, ends, scales], axis=2))
        return cls(series, table, bits, is_double)

    def count(
        self,
        values: np.ndarray,
        weights: np.ndarray | None,
        blocks: np.ndarray,
        members: Sequence[np.ndarray],
    ) -> Counts:
        """Contiguous (galaxy, column) floats, given each cell's rows."""
        size, n_windows, _ = self.table.shape
        levels = np.zeros((size, (n_windows << self.bits) + 1))
        by_block = np.zeros((size, N_BLOCKS, 2 * n_windows + 2))
        extremes = np.tile([np.inf, -np.inf, 0, 1], (size, 1))
        galaxies = *_by_precision(values), np.zeros(0) if weights is None else weights, blocks
        tile = np.empty(TILE, "f8" if self.is_double else "f4")
        scratch = tile, np.empty((2, TILE)), *np.empty((2, TILE), np.int32)
        cells, columns = np.divmod(self.series, values.shape[1])
        firsts = cells.searchsorted(np.arange(len(members) + 1)).tolist()
        count = level_counter(self.is_double)
        for rows, own in zip(members, starmap(slice, pairwise(firsts)), strict=True):
            if len(rows) and own.stop > own.start:
                found = levels[own], by_block.reshape(size, -1)[own], extremes[own]
                count(*galaxies, rows, columns[own], self.table[own], self.bits, *scratch, *found)
        return Counts(levels, by_block, extremes)


class QuantileSearch:
    """The quantiles of one variable. ``windows`` is where to count next, or None at the end."""

    errors: np.ndarray

    @np.errstate(all="ignore")
    def __init__(
        self,
        drawn: np.ndarray,
        weights: np.ndarray | None,
        members: Sequence[np.ndarray],
        shares: np.ndarray,
        *,
        is_whole: np.ndarray,
        bits: int,
    ) -> None:
        """Start from a draw of (galaxy, column) values, which holds all of a cell that is whole."""
        self.counts: Counts | None = None
        self._shares = shares
        self._between = functools.partial(Windows.between, bits=bits, dtype=drawn.dtype)
        self._drawn, sizes = Ladder.of_draws(drawn, weights, members)
        self._is_whole = is_whole.repeat(drawn.shape[1])[:, None]
        self._n_drawn = np.fmax(sizes, 1)[:, None]
        reach, step = self._reach(shares), 1 / self._n_drawn
        wanted = [shares + shift for shift in (0 * step, -reach, reach, -step, step)]
        found = self._drawn.quantiles(np.hstack([*wanted, _BULK + self._reach(_BULK) * [1, -1]]))
        self.values, starts, ends, before, after = np.split(found[:, :-2], len(wanted), axis=1)
        # A whole cell's values are exact already, and it is counted only for their errors.
        starts, ends = (np.where(self._is_whole, self.values, side) for side in (starts, ends))
        self.windows: Windows | None = self._between(np.arange(len(sizes)), starts, ends)
        self._least_range = np.fmax(np.diff(found[:, -2:]), 0)
        # A value that many galaxies share, such as a whole number, is to be given as it is.
        self._piles = np.where(before == after, before, np.nan)

    def _reach(self, shares: np.ndarray) -> np.ndarray:
        return _REACH * np.sqrt(shares * (1 - shares) / self._n_drawn) + 2 / self._n_drawn

    @np.errstate(all="ignore")
    def take(self, counts: Counts) -> None:
        """Learn from all the galaxies, counted in the present windows."""
        windows, self.windows = self.windows, None
        assert windows is not None
        ladder = Ladder(counts.levels.cumsum(axis=1), counts.extremes, _NONE, windows)
        if self.counts is None:
            self.counts = replace(counts, levels=_NONE)
            self.errors = self._errors(ladder, self.counts) if self.values.size else self.values
        if self.values.size:
            self._pin_down(ladder, windows.series)

    def _errors(self, ladder: Ladder, counts: Counts) -> np.ndarray:
        rank_errors = counts.rank_errors(self._shares)
        leaves_window = self._is_whole | (3 * rank_errors > self._reach(self._shares))
        errors = error_of_quantile(ladder.quantiles, self._shares, rank_errors)
        if leaves_window.any():
            of_draw = error_of_quantile(self._drawn.quantiles, self._shares, rank_errors)
            errors = np.where(leaves_window, of_draw, errors)
        is_an_end = (self._shares == 0) | (self._shares == 1)
        return np.where(is_an_end, np.nan, errors)

    def _pin_down(self, ladder: Ladder, series: np.ndarray) -> None:
        """Read off these series' values, and put windows on the levels that are too wide."""
        values, piles = ladder.quantiles(self._shares), self._piles[series]
        (low, high), (bulk_low, bulk_high) = ladder.bounds(self._shares), ladder.bounds(_BULK)
        spread = np.fmax(self._least_range[series], bulk_low[0, :, 1:] - bulk_high[1, :, :1])
        spread[np.isinf(spread)] = 0
        allowed = np.fmax(TOLERANCE * spread, 1e-12 * abs(values))
        likeliest = np.where((low[0] <= piles) & (piles <= high[0]), piles, values)
        safest = likeliest.clip(high[0] - allowed, low[0] + allowed)
        is_in_one_level = (low[0] == low[1]) & (high[0] == high[1]) & (high[0] > low[0])
        values = np.where(is_in_one_level, safest, values)
        is_open = ~self._is_whole[series, 0]
        self.values[series[is_open]] = values[is_open]
        is_loose = is_open & (high - low > 2 * allowed).any(axis=(0, 2))
        if is_loose.any():
            starts, ends = (np.hstack([*side])[is_loose] for side in (low, high))
            self.windows = self._between(series[is_loose], starts, ends)
