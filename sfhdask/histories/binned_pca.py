"""A PCA for each bin of a column, all from one pass."""

import functools
from dataclasses import replace
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import PositiveInt

from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, History, as_dataset, scalar_column
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.bins import Edges, bin_counts, bin_numbers, checked_edges, rows_by_bin
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk, Reduction, add, count_marked
from sfhdask.errors import TooFewGalaxiesError
from sfhdask.histories.pca import PCA, check_n_components, diagonalise, in_units
from sfhdask.histories.quantities import Divisor, Normalised, Quantity, Tally
from sfhdask.histories.regridding import regrid, thinned
from sfhdask.kernels.formed import as_float32
from sfhdask.options import Option, checked_by
from sfhdask.variables import Schema, Variable

_COUNTS = "n_galaxies", "n_rows", "n_empty", "n_invalid"
_FOUND = "mean_history", "components", "variance", "variance_ratio", "total_variance"

BINNED_PCA = Schema(
    *(PCA[name] for name in ("time", "dt", "component")),
    Variable("bin_low", "1", "lowest value in the bin", ("bin",), is_coordinate=True),
    Variable("bin_high", "1", "lowest value above the bin", ("bin",), is_coordinate=True),
    *(replace(PCA[name], dims=("bin", *PCA[name].dims)) for name in _FOUND + _COUNTS),
    bin_counts("n_outside", "galaxies of the sample in no bin"),
)

_FEWEST = 20  # a handful of galaxies lies in three dimensions whatever their histories
_MOST_STEPS, _MERGED_STEPS = 1500, 500  # each bin holds a matrix of the steps by the steps
_HALF_DECADES = 10 ** np.arange(-30, 30.1, 0.5)


@in_passes
def fit_binned_pca(
    histories: Galaxies,
    *,
    by: Option[str] = "halo_mass",
    edges: Option[Annotated[Edges, checked_by(checked_edges)] | None] = None,
    history: History = "full",
    n_components: Option[PositiveInt] = 3,
    sample: SampleLike = None,
    quantity: Option[Quantity] = "formed_mass",
    normalise_by: Option[Divisor | None] = None,
) -> Passes[xr.Dataset]:
    """The mean history and principal components in each bin of a column.

    A bin with under 20 galaxies, or no more than there are components, holds NaN.
    Histories of over 1,500 steps are first merged into at most 500, as ``regrid`` does.
    ``project_pca(histories, result.isel(bin=i))`` gives coefficients on one bin's components.

    Parameters
    ----------
    by, edges
        A column, and edges in its own units. By default the bins are the half decades that the
        sample's positive values span.
    histories, history, n_components, sample, quantity, normalise_by
        As in ``fit_pca``.

    Examples
    --------
    >>> binned = sfhdask.fit_binned_pca(histories, by="stellar_mass", edges=[1e8, 1e9, 1e12])
    >>> binned.sizes["bin"]
    2
    """
    histories = as_dataset(histories, "histories")
    if len(time := TimeGrid.of(histories).time) > _MOST_STEPS:
        histories = regrid(histories, time[thinned(len(time), _MERGED_STEPS)])
    kind = Normalised.of(histories, quantity, history, normalise_by)
    check_n_components(n_components, kind.grid)
    column = scalar_column(histories, by, "A PCA in bins")
    bounds = _HALF_DECADES if edges is None else np.array(edges)
    columns = {"values": kind.values(histories), "by": column}
    moments = Reduction(
        functools.partial(_tally_bins, kind, bounds), add, name="binned-pca", picks_rows=True
    )
    sample = yield from Sample.of(histories, sample)
    tallies, n_outside = yield moments.over_galaxies(columns, sample=sample)
    fewest = max(_FEWEST, n_components + 1)
    if not any(tally.moments.n_rows >= fewest for tally in tallies.values()):
        raise TooFewGalaxiesError(
            f"No bin of {by} has the {fewest} galaxies that {n_components} components "
            f"need, and {n_outside:g} are in no bin. Widen the sample or the bins, whose edges are "
            "in the column's own units and not logarithms."
        )

    bins = np.arange(min(tallies), max(tallies) + 1) if edges is None else np.arange(len(edges) - 1)
    found = _stacked([tallies.get(number) for number in bins], n_components, fewest)
    labels = {"bin_low": bounds[bins], "bin_high": bounds[bins + 1], "n_outside": n_outside}
    labels |= kind.grid.coords | {"component": np.arange(n_components)}
    result = in_units(BINNED_PCA, quantity).dataset(labels | found, kind.attrs | {"by": by})
    for name in "bin_low", "bin_high":
        result[name].attrs["units"] = column.attrs.get("units", "1")
    return result


def _tally_bins(
    kind: Normalised, edges: np.ndarray, chunk: Chunk
) -> tuple[dict[int, Tally], float]:
    values, rows = as_float32(chunk["values"])[0], chunk.chosen
    bins = bin_numbers(chunk["by"][rows], edges)
    members = enumerate(rows_by_bin(bins, len(edges) - 1))
    tallies = {
        number: kind.tally(values, rows[own], chunk.weights_at(rows[own]))
        for number, own in members
        if len(own)
    }
    return tallies, count_marked(bins < 0, chunk.weights_at(rows))


def _stacked(tallies: list[Tally | None], n_components: int, fewest: int) -> dict[str, np.ndarray]:
    counts = [
        (t.moments.count, t.moments.n_rows, t.n_empty, t.n_invalid) if t else (0, 0, 0, 0)
        for t in tallies
    ]
    stacked = dict(zip(_COUNTS, np.transpose(counts), strict=True))
    for index, tally in enumerate(tallies):
        if tally and tally.moments.n_rows >= fewest:
            found = diagonalise(tally, n_components)
            for name in _FOUND:
                if name not in stacked:
                    stacked[name] = np.full((len(tallies), *np.shape(found[name])), np.nan)
                stacked[name][index] = found[name]
    return stacked


def summarise(pca: xr.Dataset) -> str:
    shares = pca["variance_ratio"].sum("component", skipna=False)
    return (
        f"{int(shares.count())} bins of {pca.attrs['by']}; the first {pca.sizes['component']} "
        f"components hold {float(shares.min()):.1%} to {float(shares.max()):.1%} of the variance"
    )
