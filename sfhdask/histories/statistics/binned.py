"""Counts, means, shares and percentiles in bins, each with a standard error."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import BeforeValidator, Field, PositiveInt

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, as_dataset, require
from sfhdask.compute.bins import bin_counts
from sfhdask.compute.jackknife import (
    N_BLOCKS,
    error_of_ratio,
    error_of_share,
    paired,
    standard_error,
    with_uncertainty,
)
from sfhdask.compute.passes import Passes, in_passes, one_pass, together
from sfhdask.compute.quantiles import Counts, QuantileSearch, Windows
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import SfhdaskError, TooFewGalaxiesError
from sfhdask.histories.statistics.cells import By, CellDraw, Cells, members
from sfhdask.kernels.cells import weigh_cells
from sfhdask.options import Labels, Option, checked_by
from sfhdask.variables import GALAXY, Schema, Variable

PERCENTILE = Variable("percentile", "%", "percentile", ("percentile",), is_coordinate=True)

_MOST_NUMBERS = 200_000  # bins x steps x percentiles
_TABLE_SIZE = 2**23  # values in all the draws, and levels in all the histograms
_MOST_COUNTINGS = 12  # each narrows a level at least tenfold
_MOST_DRAWN = 2048

_Columns = dict[str, xr.DataArray]


def _check_percentiles(percentiles: Sequence[float]) -> None:
    if len(set(percentiles)) < len(percentiles):
        raise SfhdaskError(f"{list(percentiles)} has a repeat. List each once.")
    if len(percentiles) > 1 and max(percentiles) < 1:
        raise SfhdaskError(f"{list(percentiles)} look like shares. Give percent, as in 16, 50, 84.")


Percentiles = Annotated[
    Sequence[Annotated[float, Field(ge=0, le=100)]],
    BeforeValidator(lambda given: tuple(np.atleast_1d(given).tolist())),
    checked_by(_check_percentiles),
]


@in_passes
def binned_statistics(
    galaxies: Galaxies,
    names: Labels,
    by: By | None = None,
    *,
    percentiles: Option[Percentiles] = (16, 50, 84),
    min_galaxies: Option[PositiveInt] = 1,
    sample: SampleLike = None,
) -> Passes[xr.Dataset]:
    """Weighted counts, means, shares and percentiles in bins of any columns.

    Parameters
    ----------
    galaxies, sample
        A dataset, and the galaxies to use.
    names
        Variables with a number, a boolean or a whole history for each galaxy. NaN is left out.
    by
        For each column to bin, its edges in its own units, or None if it is boolean. A bin holds
        its lower edge and not its upper one. By default the sample is one bin.
    percentiles
        From 0 to 100, defined as in ``numpy.percentile``. They are exact to within 0.2% of the
        bin's range from the 16th to the 84th.
    min_galaxies
        A bin with fewer values has NaN in place of its statistics.

    Returns
    -------
    On a dimension ``COLUMN_bin`` for each of ``by``: ``NAME`` (along ``percentile``, or for a
    boolean the share that is true), ``NAME_mean``, ``NAME_count``, ``n_galaxies`` (weighted),
    ``n_rows`` and ``share`` (of the sample). Each ``..._uncertainty`` is a standard error from
    resampling regions or halos, and is NaN where a bin lies in too few of them.

    Examples
    --------
    >>> by = {"stellar_mass": [1e9, 1e10, 1e11], "is_central": None}
    >>> sfhdask.binned_statistics(histories, ["sfr_full"], by)["sfr_full_uncertainty"].dims
    ('stellar_mass_bin', 'is_central_bin', 'time', 'percentile')
    """
    galaxies = any_group(galaxies)
    values = {name: _checked(galaxies, name) for name in listed(names)}
    cells = Cells.of(galaxies, {} if by is None else by)
    if not (values or cells.dims):
        raise SfhdaskError("There is nothing to measure. Name a variable, or a column to bin.")
    schema = schema_of(values, cells.dims)
    n_series = cells.size * max(sum(_width(column) for column in values.values()), 1)
    if n_series * max(len(percentiles), 3) > _MOST_NUMBERS:
        raise SfhdaskError(
            f"That is {n_series * max(len(percentiles), 3):,} statistics, and one call gives at "
            f"most {_MOST_NUMBERS:,}. Ask for fewer bins, variables, steps or percentiles."
        )
    sample = yield from Sample.of(galaxies, sample)
    shares = np.array(percentiles, float) / 100
    binned = {name: galaxies[name] for name in cells.edges}
    blocks, draw = yield from _drawn(sample, values, binned, cells, n_series)
    searches = _searches(draw, values, shares)
    weights = yield from _counted(sample, searches, values, binned, cells, blocks, draw.occupied)

    found = _of_cells(weights, draw, blocks)
    for name, column in values.items():
        found |= _of_variable(name, column, searches[name], draw, min_galaxies)
    sizes = dict(galaxies.sizes) | dict(zip(cells.dims, cells.shape, strict=True))
    sizes["percentile"] = len(shares)
    found["percentile"] = np.array(percentiles)
    shaped = {
        name: np.reshape(array, [sizes[dim] for dim in schema[name].dims])
        for name, array in found.items()
    }
    labels = {
        str(name): coordinate.variable.compute()
        for column in values.values()
        for name, coordinate in column.coords.items()
        if coordinate.dims and GALAXY not in coordinate.dims
    }
    attrs = blocks.attrs | {"selection": sample.selection}
    return schema.dataset(shaped, attrs).assign_coords(labels | cells.coords(galaxies))


def any_group(galaxies: Galaxies) -> xr.Dataset:
    """Of a whole catalogue, the histories, or the population if that is all it has."""
    has_population_only = set(getattr(galaxies, "children", ())) == {"population"}
    return as_dataset(galaxies, "population" if has_population_only else "histories")


def listed(names: Labels) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def schema_of(values: Mapping[str, Any], dims: tuple[str, ...]) -> Schema:
    """Of the statistics of some variables or DataArrays, in bins along these dimensions."""
    variables = [
        PERCENTILE,
        *with_uncertainty(bin_counts("n_galaxies", "galaxies in the bin", *dims)),
        bin_counts("n_rows", "galaxies in the bin, each counted once", *dims),
        *with_uncertainty(Variable("share", "1", "share of the sample in the bin", dims)),
        bin_counts("n_outside", "galaxies of the sample in no bin"),
    ]
    for name, column in values.items():
        units, what = column.attrs.get("units", "1"), column.attrs.get("long_name", name)
        own = dims + tuple(str(dim) for dim in column.dims if dim != GALAXY)
        if np.dtype(column.dtype) == bool:
            variables += with_uncertainty(Variable(name, "1", f"share for which: {what}", own))
        else:
            variables += with_uncertainty(Variable(name, units, what, (*own, "percentile")))
            variables += with_uncertainty(Variable(f"{name}_mean", units, f"mean: {what}", own))
        variables.append(bin_counts(f"{name}_count", f"rows with a value of {name}", *own))
    taken = [*dims, *(variable.name for variable in variables)]
    if repeated := sorted({name for name in taken if taken.count(name) > 1}):
        raise SfhdaskError(
            f"The result would have two variables called {repeated[0]!r}. Rename that column."
        )
    return Schema(*variables)


def _checked(galaxies: xr.Dataset, name: str) -> xr.DataArray:
    require(galaxies, [name], "A binned statistic")
    column = galaxies[name]
    if GALAXY not in column.dims or column.dtype.kind not in "biuf" or not _width(column):
        raise SfhdaskError(f"A binned statistic needs numbers for each galaxy. {name} is not that.")
    return column


def _width(column: xr.DataArray) -> int:
    return math.prod(size for dim, size in column.sizes.items() if dim != GALAXY)


def _drawn(
    sample: Sample, values: _Columns, binned: _Columns, cells: Cells, n_series: int
) -> Passes[tuple[Blocks, CellDraw]]:
    size = min(_TABLE_SIZE // n_series, _MOST_DRAWN)
    of_chunk = functools.partial(CellDraw.of, cells, size, list(values))
    drawing = Reduction(of_chunk, add, name="bin-draws", picks_rows=True)
    work = drawing.over_galaxies(binned | values, sample=sample)
    blocks, draw = (yield from together({0: Blocks.of(sample), 1: one_pass(work)})).values()
    if not draw.n_rows.any():
        raise TooFewGalaxiesError(
            "No galaxy of the sample is in any bin. Widen the sample or the bins, whose edges are "
            "in each column's own units and not logarithms."
        )
    return blocks, draw


def _searches(draw: CellDraw, values: _Columns, shares: np.ndarray) -> dict[str, QuantileSearch]:
    n_windows = len(draw.occupied) * sum(map(_width, values.values())) * len(shares)
    bits = min((_TABLE_SIZE // max(n_windows, 1)).bit_length() - 1, 9)
    rows, is_whole = draw.members(), draw.n_rows[draw.occupied] <= draw.size
    return {
        name: QuantileSearch(
            _as_table(draw.galaxies[name]),
            draw.galaxies.weights,
            rows,
            shares[:0] if column.dtype == bool else shares,
            is_whole=is_whole,
            bits=bits,
        )
        for name, column in values.items()
    }


def _counted(
    sample: Sample,
    searches: dict[str, QuantileSearch],
    values: _Columns,
    binned: _Columns,
    cells: Cells,
    blocks: Blocks,
    occupied: np.ndarray,
) -> Passes[np.ndarray]:
    """Count until every percentile is pinned down. Returns the weights that ``_count`` does."""
    for _ in range(_MOST_COUNTINGS):
        windows = {name: search.windows for name, search in searches.items() if search.windows}
        columns = binned | {name: values[name] for name in windows}
        columns |= blocks.columns(sample.galaxies)
        count = functools.partial(_count, cells, occupied, blocks, windows)
        counting = Reduction(count, add, name="bin-counts", picks_rows=True)
        counts, weights = yield counting.over_galaxies(columns, sample=sample)
        for name, counted in counts.items():
            searches[name].take(counted)
        if not any(search.windows for search in searches.values()):
            break
    return weights


def _as_table(values: np.ndarray) -> np.ndarray:
    kind = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
    return np.ascontiguousarray(values, kind).reshape(len(values), math.prod(values.shape[1:]))


def _count(
    cells: Cells, occupied: np.ndarray, blocks: Blocks, windows: dict[str, Windows], chunk: Chunk
) -> tuple[dict[str, Counts], np.ndarray]:
    """Each variable's counts, and each block's weight outside the cells and then in each."""
    in_cells, in_blocks = cells.numbers(chunk), blocks.numbers(chunk)
    weights = np.zeros((cells.size + 2, N_BLOCKS))
    weigh_cells(
        in_cells, in_blocks, np.zeros(0) if chunk.weights is None else chunk.weights, weights
    )
    rows = members(in_cells, occupied)
    counts = {
        name: own.count(_as_table(chunk[name]), chunk.weights, in_blocks, rows)
        for name, own in windows.items()
    }
    return counts, weights[1:].T


def _of_cells(weights: np.ndarray, draw: CellDraw, blocks: Blocks) -> dict[str, Any]:
    inside, whole = weights[:, 1:], weights.sum(axis=1, keepdims=True)
    error = standard_error(lambda total: total, inside, counts=inside)
    found = {
        "n_galaxies": inside.sum(axis=0),
        "n_rows": draw.n_rows,
        "share": inside.sum(axis=0) / whole.sum(),
        "share_uncertainty": np.where(np.isnan(error), np.nan, error_of_ratio(inside, whole)),
        "n_outside": weights[:, 0].sum(),
    }
    return found | ({"n_galaxies_uncertainty": error} if blocks.suits_totals else {})


def _of_variable(
    name: str, column: xr.DataArray, search: QuantileSearch, draw: CellDraw, min_galaxies: int
) -> dict[str, np.ndarray]:
    assert search.counts is not None
    n_values, width = search.counts.n_values, _width(column)
    series = (draw.occupied[:, None] * width + np.arange(width)).ravel()

    def in_all_cells(found: np.ndarray, least: int = min_galaxies) -> np.ndarray:
        spread = np.full((len(draw.n_rows) * width, *found.shape[1:]), np.nan if least else 0.0)
        spread[series[n_values >= least]] = found[n_values >= least]
        return spread

    means, quantiles = search.counts.mean(), (search.values, search.errors)
    pairs = {name: quantiles, f"{name}_mean": means}
    if column.dtype == bool:
        pairs = {name: (means[0], error_of_share(means[1], search.counts.n_repeated))}
    found = {key: in_all_cells(own) for key, own in paired(pairs).items()}
    return found | {f"{name}_count": in_all_cells(n_values, 0)}
