"""One pass that sums histories in fine bins of each parameter. Any split is a sum of those."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sfhdask.catalog.blocks import Blocks
from sfhdask.compute.bins import Bins, bin_numbers, log10
from sfhdask.compute.draws import Stream, uniform
from sfhdask.compute.reduction import Chunk
from sfhdask.histories.regridding import thinned
from sfhdask.histories.subfamilies.parameters import Parameter
from sfhdask.kernels.families import count_properties, sum_histories
from sfhdask.kernels.formed import as_float32, formed_share

N_FINE_BINS = 400
N_PROPERTY_BINS = 32


def fine_edges(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Edges midway between finite values, with about the same weight in each bin."""
    distinct, which = np.unique(values, return_inverse=True)
    counts = np.bincount(which, weights)
    last = np.arange(len(distinct) - 1)  # of each bin
    if len(distinct) > N_FINE_BINS:
        ranks = np.arange(1, N_FINE_BINS) * counts.sum() / N_FINE_BINS
        last = np.unique(np.searchsorted(counts.cumsum(), ranks).clip(max=last[-1]))
    below, above = distinct[last], distinct[last + 1]
    midway = below / 2 + above / 2  # in the values' own precision, where it may equal either
    return np.where(midway > below, midway, above).astype(float)


@dataclass(frozen=True)
class Histogram:
    """How one property of each family's galaxies is counted."""

    of: Parameter
    low: float
    high: float
    is_log: bool = False
    only_satellites: bool = False

    @property
    def bins(self) -> Bins:
        return Bins(self.low, self.high, (self.high - self.low) / N_PROPERTY_BINS)

    def cells(self, chunk: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each galaxy's bin, or -1."""
        cells = self.bins.index(log10(self.of(chunk)) if self.is_log else self.of(chunk))
        return np.where(chunk["is_central"], -1, cells) if self.only_satellites else cells


@dataclass(frozen=True)
class FineSums:
    """The partial result, on (parameter, fine bin)."""

    sums: np.ndarray
    """Of S(t), then of its square, then of 1."""
    histograms: np.ndarray
    """With the further dimensions (property, bin)."""
    census: np.ndarray
    """Galaxies with a usable, an empty and an invalid history."""
    n_rows: int
    bin_rows: np.ndarray
    """Galaxies without their weights."""
    drawn_blocks: np.ndarray
    drawn_weights: np.ndarray
    drawn_shares: np.ndarray
    """S(t) of the drawn galaxies, at the thinned steps."""
    drawn_bins: np.ndarray

    def __add__(self, other: FineSums) -> FineSums:
        return FineSums(
            self.sums + other.sums,
            np.add(self.histograms, other.histograms, dtype=np.float64),
            self.census + other.census,
            self.n_rows + other.n_rows,
            self.bin_rows + other.bin_rows,
            np.concatenate([self.drawn_blocks, other.drawn_blocks]),
            np.concatenate([self.drawn_weights, other.drawn_weights]),
            np.concatenate([self.drawn_shares, other.drawn_shares]),
            np.concatenate([self.drawn_bins, other.drawn_bins], axis=1),
        )


@dataclass(frozen=True)
class FineBins:
    """What that pass measures."""

    parameters: list[Parameter]
    edges: list[np.ndarray]
    histograms: Mapping[str, Histogram]
    dt: np.ndarray
    share_drawn: float
    """Of the galaxies, whose histories are kept for each family's own components."""
    seed: int
    blocks: Blocks

    def __call__(self, chunk: Chunk) -> FineSums:
        sfr, rows = as_float32(chunk["<sfr>"])[0], chunk.chosen
        weights = np.ones(len(rows)) if chunk.weights is None else chunk.weights[rows]
        own = {name: v.take(rows, axis=0) for name, v in chunk.items() if name != "<sfr>"}
        pairs = zip(self.parameters, self.edges, strict=True)
        bins = np.stack(
            [bin_numbers(by(own), np.r_[-np.inf, at, np.inf]) for by, at in pairs], dtype=np.int16
        )
        n_bins = max(map(len, self.edges)) + 1
        sums, formed = sum_histories(sfr, rows, weights, self.dt, bins, n_bins)
        usable = formed > 0
        bins[:, ~usable] = -1
        census = np.array([usable, formed == 0, np.isnan(formed)]) @ weights
        drawn = usable & (
            uniform(self.seed, chunk.rows[rows], Stream.SUBFAMILIES) < self.share_drawn
        )
        histograms = self._count(own, weights, bins, n_bins)
        shares = formed_share(sfr[rows[drawn]], self.dt)[0].take(thinned(len(self.dt)), axis=1)
        bin_rows = sums[..., -1]
        if chunk.weights is not None:
            bin_rows = np.array([np.bincount(of + 1, minlength=n_bins + 1)[1:] for of in bins])
        blocks = self.blocks.numbers(chunk)[rows[drawn]]
        of_draw = blocks, weights[drawn], shares, bins[:, drawn]
        return FineSums(sums, histograms, census, int(usable.sum()), bin_rows, *of_draw)

    def _count(
        self, own: Mapping[str, np.ndarray], weights: np.ndarray, bins: np.ndarray, n_bins: int
    ) -> np.ndarray:
        cells = np.empty((len(self.histograms), bins.shape[1]), np.int16)
        for index, histogram in enumerate(self.histograms.values()):
            found = histogram.cells(own)
            cells[index] = np.where(found < 0, -1, found + index * N_PROPERTY_BINS)
        counts = np.zeros((len(bins), n_bins + 1, len(cells) * N_PROPERTY_BINS + 1), np.float32)
        count_properties(bins, cells, weights.astype(np.float32), counts)
        return counts[:, :-1, :-1].reshape(len(bins), n_bins, len(cells), N_PROPERTY_BINS)
