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
from sfhdask.compute.draws import Draw, Stream
from sfhdask.compute.jackknife import (
    N_BLOCKS,
    error_of_ratio,
    paired,
    standard_error,
    sums_by_block,
    with_uncertainty,
)
from sfhdask.compute.passes import Passes, in_passes, one_pass, together
from sfhdask.compute.quantiles import Counts, Search, Windows
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import SfhdaskError, TooFewGalaxiesError
from sfhdask.histories.statistics.cells import By, Cells
from sfhdask.options import Labels, Option, checked_by
from sfhdask.variables import GALAXY, Schema, Variable

PERCENTILE = Variable("percentile", "%", "percentile", ("percentile",), is_coordinate=True)

_MOST_NUMBERS = 200_000  # bins x steps x percentiles
_TABLE_SIZE = 2**23  # values in all the draws, and levels in all the histograms
_MOST_COUNTINGS = 12  # each narrows a level at least tenfold

_Key = tuple[str, int]
"""A variable and a cell."""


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
    searches, totals, blocks = yield from _search(sample, values, binned, cells, shares, n_series)

    found = _of_cells(totals, cells.size, blocks)
    for name, column in values.items():
        own = {cell: search for (of, cell), search in searches.items() if of == name}
        found |= _of_variable(name, column, own, cells.size, min_galaxies)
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
        bin_counts("n_rows", "those galaxies without their weights", *dims),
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


def _search(
    sample: Sample,
    values: dict[str, xr.DataArray],
    binned: dict[str, xr.DataArray],
    cells: Cells,
    shares: np.ndarray,
    n_series: int,
) -> Passes[tuple[dict[_Key, Search], dict[int, Any], Blocks]]:
    """Draw from each cell, and then count until every percentile is pinned down."""
    draw_size = min(_TABLE_SIZE // n_series, 2048)
    drawing = Reduction(
        functools.partial(_draw, cells, draw_size), add, name="bin-draws", picks_rows=True
    )
    first = yield from together(
        {0: Blocks.of(sample), 1: one_pass(drawing.over_galaxies(binned | values, sample=sample))}
    )
    blocks, draws = first[0], first[1]
    if not draws:
        raise TooFewGalaxiesError(
            "No galaxy of the sample is in any bin. Widen the sample or the bins, whose edges are "
            "in each column's own units and not logarithms."
        )
    levels = _TABLE_SIZE // (n_series * len(draws) // cells.size * max(len(shares), 1) or 1)
    searches = {
        (name, cell): Search(
            _as_table(draw.galaxies[name]),
            draw.galaxies.weights,
            shares[:0] if column.dtype == bool else shares,
            draw_size=draw_size,
            bits=min(levels.bit_length() - 1, 9),
        )
        for name, column in values.items()
        for cell, draw in draws.items()
    }
    totals = None
    for _ in range(_MOST_COUNTINGS):
        windows = {key: search.windows for key, search in searches.items() if search.windows}
        if totals and not windows:
            break
        columns = binned | {name: values[name] for name, _ in windows}
        columns |= blocks.columns(sample.galaxies)
        count = functools.partial(_count, cells, blocks, windows)
        counting = Reduction(count, add, name="bin-counts", picks_rows=True)
        counts, totals = yield counting.over_galaxies(columns, sample=sample)
        for key, counted in counts.items():
            searches[key].take(counted)
    return searches, totals or {}, blocks


def _as_table(values: np.ndarray) -> np.ndarray:
    kind = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
    return np.ascontiguousarray(values, kind).reshape(len(values), math.prod(values.shape[1:]))


def _draw(cells: Cells, size: int, chunk: Chunk) -> dict[int, Draw]:
    members = cells.members(chunk)
    return {
        cell: Draw.of(chunk, size, 0, Stream.PERCENTILES, among=rows)
        for cell, rows in members.items()
    }


def _count(
    cells: Cells, blocks: Blocks, windows: dict[_Key, Windows], chunk: Chunk
) -> tuple[dict[_Key, Counts], dict[int, tuple[np.ndarray, int]]]:
    """Each variable's counts, and each cell's weight in each block with its number of rows.

    Cell -1 is the whole sample.
    """
    tables = {name: _as_table(chunk[name]) for name in {name for name, _ in windows}}
    numbers, counts, ones = blocks.numbers(chunk), {}, np.ones(len(chunk.chosen))
    everyone: Any = slice(None) if chunk.in_sample is None else chunk.chosen
    totals = {-1: (sums_by_block(numbers[everyone], chunk.weights_at(everyone)), len(ones))}
    for cell, rows in cells.members(chunk).items():
        own_blocks, given = numbers.take(rows), chunk.weights_at(rows)
        totals[cell] = sums_by_block(own_blocks, given), len(rows)
        weights = ones[: len(rows)] if given is None else given
        for name, table in tables.items():
            if (name, cell) in windows:
                counts[name, cell] = windows[name, cell].count(table, rows, weights, own_blocks)
    return counts, totals


def _of_cells(totals: dict[int, Any], n_cells: int, blocks: Blocks) -> dict[str, Any]:
    weights, n_rows = np.zeros((N_BLOCKS, n_cells + 1)), np.zeros(n_cells + 1)
    for cell, (by_block, count) in totals.items():
        weights[:, cell], n_rows[cell] = by_block, count
    inside, whole = weights[:, :-1], weights[:, -1:]
    error = standard_error(lambda total: total, inside, counts=inside)
    found = {
        "n_galaxies": inside.sum(axis=0),
        "n_rows": n_rows[:-1],
        "share": inside.sum(axis=0) / whole.sum(),
        "share_uncertainty": np.where(np.isnan(error), np.nan, error_of_ratio(inside, whole)),
        "n_outside": whole.sum() - inside.sum() if n_rows[-1] > n_rows[:-1].sum() else 0,
    }
    return found | ({"n_galaxies_uncertainty": error} if blocks.suits_totals else {})


def _of_variable(
    name: str, column: xr.DataArray, searches: dict[int, Search], n_cells: int, min_galaxies: int
) -> dict[str, np.ndarray]:
    shape = n_cells, _width(column)
    n_values, means = np.zeros(shape), np.full((2, *shape), np.nan)
    quantiles = np.full((2, *shape, next(iter(searches.values())).values.shape[1]), np.nan)
    for cell, search in searches.items():
        assert search.counts is not None
        n_values[cell], means[:, cell] = search.counts.n_values, search.counts.mean()
        quantiles[:, cell] = search.values, search.errors
    means[:, n_values < min_galaxies] = quantiles[:, n_values < min_galaxies] = np.nan
    pairs = {name: means} if column.dtype == bool else {name: quantiles, f"{name}_mean": means}
    return paired(pairs) | {f"{name}_count": n_values}
