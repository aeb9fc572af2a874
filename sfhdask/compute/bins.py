"""Bins: checking their edges, finding a value's bin, and histograms, which merge with ``+``.

A histogram's bins are fine and cover any plausible value, so that one pass is enough, and the empty
ends are trimmed afterwards. A result stores the centres of its bins as a coordinate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from pydantic import AllowInfNan, BeforeValidator, GetPydanticSchema

from sfhdask.compute.jackknife import N_BLOCKS, error_of_quantile, error_of_ratio
from sfhdask.errors import SfhdaskError
from sfhdask.kernels.binning import locate
from sfhdask.kernels.counting import count_cells, locate_among_few, sort_into_bins
from sfhdask.variables import Schema, Variable

MOST_EDGES = 1001
_FEW_EDGES = 40  # comparing with each of these is quicker than a bisection


@dataclass(frozen=True)
class Bins:
    """Even bins. The first and the last also take whatever lies beyond them, infinities too."""

    low: float
    high: float
    width: float

    def __len__(self) -> int:
        return round((self.high - self.low) / self.width)

    @property
    def edges(self) -> np.ndarray:
        return self.low + self.width * np.arange(len(self) + 1)

    @property
    def centres(self) -> np.ndarray:
        return self.edges[:-1] + self.width / 2

    def index(self, values: np.ndarray) -> np.ndarray:
        """Each value's bin, or -1 for NaN."""
        place = ((values - float(self.low)) / float(self.width)).clip(0, len(self) - 1)
        return np.fmax(place, -1).astype(np.intp)

    def count(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """How many values fall in each bin, at float32 precision. NaN is not counted."""
        return count_pairs(self, values, Bins(0, 1, 1), values, weights)[:, 0]

    def count_by_block(
        self, blocks: np.ndarray, values: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        """As ``count``, on (block, bin)."""
        return count_pairs(Bins(0, N_BLOCKS, 1), blocks, self, values, weights)

    def quantile(self, counts: np.ndarray, share: Any) -> Any:
        """The value below which this share of the counts lies, to within a bin."""
        if not counts.any():
            return np.nan * share
        below = np.concatenate([[0], np.cumsum(counts)]) / counts.sum()
        return np.interp(np.clip(share, 1e-12, 1 - 1e-12), below, self.edges)

    def median(self, by_block: np.ndarray) -> tuple[float, float]:
        """With its standard error, from ``count_by_block``."""
        counts, running = by_block.sum(axis=0), by_block.cumsum(axis=1)
        middle = abs(counts.cumsum() - counts.sum() / 2).argmin()
        share_error = error_of_ratio(running[:, middle], running[:, -1])
        error = error_of_quantile(lambda share: self.quantile(counts, share), 0.5, share_error)
        return self.quantile(counts, 0.5), error


LOG_MASS = Bins(4, 16, 0.1)
"""For any stellar or halo mass in Msun."""


def count_pairs(
    x_bins: Bins, x: np.ndarray, y_bins: Bins, y: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """A two-dimensional histogram. Pairs that hold a NaN are not counted."""
    assert x.shape == y.shape
    x, y = (np.ascontiguousarray(values, np.float32) for values in (x, y))
    x_scale, y_scale = (np.array([b.low, 1 / b.width, len(b)], "f4") for b in (x_bins, y_bins))
    counts = np.zeros(len(x_bins) * len(y_bins) + 1)
    weights = np.zeros(0) if weights is None else np.ascontiguousarray(weights, float)
    count_cells(x, x_scale, y, y_scale, weights, np.empty(1024, np.int32), counts)
    return counts[:-1].reshape(len(x_bins), len(y_bins))


def checked_edges(
    edges: ArrayLike,
    *,
    least: int = 2,
    most: int = MOST_EDGES,
    within: tuple[float, float] = (-np.inf, np.inf),
    units: str = "the column's own units",
) -> np.ndarray:
    """Increasing edges as an array, or an error that says what is wanted."""
    values = np.atleast_1d(np.asarray(edges, np.float64))
    is_increasing = values.ndim == 1 and np.all(values[1:] > values[:-1])
    is_within = np.all((within[0] <= values) & (values <= within[1]))
    if not (is_increasing and is_within and least <= len(values) <= most):
        raise SfhdaskError(
            f"The edges are {np.array2string(values, threshold=10)}. Give from {least} to {most} "
            f"numbers in increasing order, in {units}."
        )
    return values


def _listed(edges: Any) -> Any:
    return np.atleast_1d(edges).tolist()


Edges = Annotated[
    Sequence[float] | np.ndarray,
    GetPydanticSchema(lambda _, schema: schema(tuple[Annotated[float, AllowInfNan()], ...])),
    BeforeValidator(_listed),
]
"""The type of an option that holds edges."""


def bin_numbers(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The i with edges[i] <= value < edges[i + 1], or -1 where there is none."""
    bins = np.empty(len(values), np.int64)
    edges = as_stored(edges, values)
    if values.dtype == np.float32 and len(edges) <= _FEW_EDGES:
        locate_among_few(edges, np.ascontiguousarray(values), np.empty(1024, np.int32), bins)
    else:
        locate(edges.astype(float), np.ascontiguousarray(values, float), bins)
    return bins


def as_stored(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Edges at the values' precision, or a float32 1e11, which is 99999997952, is below 1e11."""
    with np.errstate(over="ignore"):
        return edges.astype(np.float32) if values.dtype == np.float32 else edges


def rows_by_bin(bins: np.ndarray, n_bins: int) -> list[np.ndarray]:
    """The positions that hold each bin number from 0 to ``n_bins - 1``, in order."""
    order, ends = np.empty(len(bins), np.int64), np.zeros(n_bins + 2, np.int64)
    sort_into_bins(np.ascontiguousarray(bins, np.int64), ends, order)
    return [order[start:stop] for start, stop in pairwise(ends[:-1].tolist())]


def log10(values: ArrayLike) -> np.ndarray:
    """Logarithms without warnings: zero goes to the first bin, and a negative value to none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log10(values)


def bin_centres(name: str, units: str, quantity: str) -> Variable:
    """Declare the coordinate of a histogram."""
    return Variable(
        name, units, f"{quantity} at the centre of the bin", (name,), is_coordinate=True
    )


def bin_counts(name: str, long_name: str, *dims: str) -> Variable:
    """Declare a histogram, or with no dimension a single count. Galaxies count by their weights."""
    return Variable(name, "1", long_name, dims, "int64", is_count=True)


def trim(dataset: xr.Dataset, schema: Schema, *dims: str) -> xr.Dataset:
    """Drop the bins at both ends of each dimension that all its histograms leave empty."""
    kept = {}
    for dim in set(dims) & set(dataset.dims):
        tables = [
            v for n, v in dataset.variables.items() if dim in v.dims and schema[str(n)].is_count
        ]
        filled = sum(v.transpose(dim, ...).values.reshape(v.sizes[dim], -1).sum(1) for v in tables)
        if len(occupied := np.flatnonzero(filled)):
            kept[dim] = slice(occupied[0], occupied[-1] + 1)
    return dataset.isel(kept)
