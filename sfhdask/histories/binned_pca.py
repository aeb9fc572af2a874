"""A PCA for each bin of a column."""

import functools
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import PositiveInt

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, History, as_dataset, scalar_column
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.bins import Edges, bin_counts, bin_numbers, checked_edges, rows_by_bin
from sfhdask.compute.jackknife import plus_minus
from sfhdask.compute.passes import Passes, in_passes, one_pass, together
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import TooFewGalaxiesError
from sfhdask.histories.decomposing import Decomposition
from sfhdask.histories.pca import FEWEST, PCA, check_n_components, in_units
from sfhdask.histories.quantities import Divisor, Normalised, Quantity
from sfhdask.histories.regridding import regrid, thinned
from sfhdask.options import Option, checked_by
from sfhdask.variables import Schema, Variable

_COUNTS = "n_galaxies", "n_rows", "n_empty", "n_invalid"
_ESTIMATES = "mean_history", "variance_ratio", "cumulative_variance_ratio", "total_variance"
_FOUND = "components", "variance", *_ESTIMATES, *(f"{name}_uncertainty" for name in _ESTIMATES)

BINNED_PCA = Schema(
    *(PCA[name] for name in ("time", "dt", "component")),
    Variable("bin_low", "1", "lowest value in the bin", ("bin",), is_coordinate=True),
    Variable("bin_high", "1", "lowest value above the bin", ("bin",), is_coordinate=True),
    *(replace(PCA[name], dims=("bin", *PCA[name].dims)) for name in _FOUND + _COUNTS),
    bin_counts("n_outside", "galaxies of the sample in no bin"),
)

_MOST_STEPS, _MERGED_STEPS = 1500, 500  # each bin holds a matrix of the steps by the steps
_HALF_DECADES = 10 ** np.arange(-30, 30.1, 0.5)
_USUAL_BINS = 16  # of those that a sample fills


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
    """The mean history and principal components in each bin of a column, with their errors.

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
    sample = yield from Sample.of(histories, sample)
    blocks = yield from Blocks.of(sample)
    fewest, n_bins = (
        max(FEWEST, n_components + 1),
        _USUAL_BINS if edges is None else len(edges) - 1,
    )
    each = Decomposition(kind, n_components, fewest, functools.partial(_members, bounds), n_bins)
    outside = Reduction(functools.partial(_count_outside, bounds), add, name="outside-bins")
    counting = one_pass(outside.over_galaxies({"by": column}, sample=sample))
    both = yield from together({0: each.of(columns, sample, blocks), 1: counting})
    by_bin, n_outside = both.values()
    if not any("basis" in own for own in by_bin.values()):
        raise TooFewGalaxiesError(
            f"No bin of {by} has the {fewest} galaxies that {n_components} components "
            f"need, and {n_outside:g} are in no bin. Widen the sample or the bins, whose edges are "
            "in the column's own units and not logarithms."
        )

    bins = np.arange(min(by_bin), max(by_bin) + 1) if edges is None else np.arange(n_bins)
    found = _stacked([by_bin.get(number, {}) for number in bins])
    labels = {"bin_low": bounds[bins], "bin_high": bounds[bins + 1], "n_outside": n_outside}
    labels |= kind.grid.coords | {"component": np.arange(n_components)}
    attrs = kind.attrs | blocks.attrs | {"by": by}
    result = in_units(BINNED_PCA, quantity).dataset(labels | found, attrs)
    for name in "bin_low", "bin_high":
        result[name].attrs["units"] = column.attrs.get("units", "1")
    return result


def _members(edges: np.ndarray, chunk: Chunk) -> dict[int, np.ndarray]:
    members = rows_by_bin(bin_numbers(chunk["by"][chunk.chosen], edges), len(edges) - 1)
    return {number: chunk.chosen[own] for number, own in enumerate(members) if len(own)}


def _count_outside(edges: np.ndarray, chunk: Chunk) -> float:
    return chunk.count(bin_numbers(chunk["by"], edges) < 0)


def _stacked(bins: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    fitted = next(own for own in bins if "basis" in own)
    blanks = dict.fromkeys(_COUNTS, 0) | {name: np.nan * fitted[name] for name in _FOUND}
    return {
        name: np.array([own.get(name, blank) for own in bins]) for name, blank in blanks.items()
    }


def summarise(pca: xr.Dataset) -> str:
    last = pca.isel(component=-1)
    shares, errors = (
        last["cumulative_variance_ratio"],
        last["cumulative_variance_ratio_uncertainty"],
    )
    if not shares.count():
        return f"the histories do not vary within any bin of {pca.attrs['by']}"
    least, most = (
        plus_minus(shares[at], errors[at], ".1%")
        for at in (np.nanargmin(shares), np.nanargmax(shares))
    )
    return (
        f"{int(shares.count())} bins of {pca.attrs['by']}; the first {pca.sizes['component']} "
        f"components hold from {least} to {most} of the variance"
    )
