"""Trends at fixed mass: partial rank correlations, in bounded memory."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, scalar_column
from sfhdask.compute.bins import bin_counts, bin_numbers
from sfhdask.compute.block_moments import BlockMoments, correlations
from sfhdask.compute.draws import Draw, Stream
from sfhdask.compute.jackknife import with_uncertainty
from sfhdask.compute.passes import Passes, in_passes, one_pass, together
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import SfhdaskError
from sfhdask.histories.halo_formation import FORMATION_TIME, halo_formation_time
from sfhdask.histories.statistics.binned import any_group, listed
from sfhdask.options import Labels
from sfhdask.variables import Schema, Variable

_PAIR = "quantity", "against"

TRENDS = Schema(
    Variable("quantity", "1", "what varies", ("quantity",), str, is_coordinate=True),
    Variable("against", "1", "what it may vary with", ("against",), str, is_coordinate=True),
    *with_uncertainty(Variable("correlation", "1", "partial rank correlation", _PAIR)),
    *with_uncertainty(Variable("plain_correlation", "1", "Spearman's coefficient", _PAIR)),
    bin_counts("n_galaxies", "galaxies that have both values and the fixed ones", *_PAIR),
)

FEWEST = 20
_N_RANKED = 2**14
_UNEXPLAINED = 1e-9  # the least share of a column's variance that the fixed ones must leave


@in_passes
def partial_correlations(
    galaxies: Galaxies,
    names: Labels,
    against: Labels,
    *,
    at_fixed: Labels = "stellar_mass",
    sample: SampleLike = None,
) -> Passes[xr.Dataset]:
    """Spearman's rank correlations, less the part that other columns explain.

    Each pair uses the galaxies that have both values and the fixed ones, and is NaN if those are
    fewer than 20. Equal values share a rank. Above 16,384 galaxies, ranks are read from a draw of
    that many, which moves a coefficient by about 0.001.

    Parameters
    ----------
    galaxies, sample
        A dataset, and the galaxies to use.
    names, against
        Columns to correlate, each of the first with each of the second. With a
        ``halo_mass_history``, any list may also hold "halo_formation_time".
    at_fixed
        The columns to hold fixed.

    Returns
    -------
    ``correlation``, and ``plain_correlation`` with nothing held fixed, each with a standard error
    ``..._uncertainty``; and ``n_galaxies``. All lie on (quantity, against).

    Examples
    --------
    >>> trends = sfhdask.partial_correlations(histories, "sfr", "halo_formation_time")
    >>> trends["correlation_uncertainty"].dims
    ('quantity', 'against')
    """
    galaxies = any_group(galaxies)
    names, against, fixed = listed(names), listed(against), listed(at_fixed)
    if not (names and against):
        raise SfhdaskError("A correlation needs two columns. Give one in names and one in against.")
    if both := [name for name in fixed if name in names + against]:
        raise SfhdaskError(f"{both[0]} cannot vary while it is held fixed. Change at_fixed.")
    columns = {name: _column(galaxies, name) for name in dict.fromkeys(names + against + fixed)}
    sample = yield from Sample.of(galaxies, sample)
    drawing = Reduction(_draw, add, name="rank-draw", picks_rows=True)
    first = yield from together(
        {0: Blocks.of(sample), 1: one_pass(drawing.over_galaxies(columns, sample=sample))}
    )
    blocks, sets = first[0], [(*pair, *fixed) for pair in itertools.product(names, against)]
    summing = functools.partial(_moments, _Ranks.of(first[1].galaxies, sets), blocks)
    moments = yield Reduction(summing, add, name="ranks", picks_rows=True).over_galaxies(
        columns | blocks.columns(sample.galaxies), sample=sample
    )
    each = [_describe(moments[own]) for own in sets]
    values = {key: np.reshape([one[key] for one in each], (len(names), -1)) for key in each[0]}
    attrs = blocks.attrs | {"at_fixed": fixed, "selection": sample.selection}
    return TRENDS.dataset(values | {"quantity": names, "against": against}, attrs)


def _column(galaxies: xr.Dataset, name: str) -> xr.DataArray:
    if name == FORMATION_TIME.name and name not in galaxies:
        return halo_formation_time(galaxies)
    return scalar_column(galaxies, name, "A correlation")


def _draw(chunk: Chunk) -> Draw:
    return Draw.of(chunk, _N_RANKED, 0, Stream.PERCENTILES)


@dataclass(frozen=True)
class _Ranks:
    """The values of each column in a draw, and their ranks within each set of columns."""

    edges: dict[str, np.ndarray]
    tables: dict[tuple[str, ...], list[np.ndarray]]

    @classmethod
    def of(cls, drawn: Chunk, sets: list[tuple[str, ...]]) -> _Ranks:
        edges = {}
        for name, values in drawn.items():
            distinct = np.unique(_finite(values))
            edges[name] = np.r_[-np.inf, distinct[~np.isnan(distinct)][1:], np.inf]
        places = {name: _places(drawn[name], edges[name]) for name in edges}
        tables = {}
        for own in sets:
            is_complete = np.logical_and.reduce([places[name] >= 0 for name in own])
            weights = drawn.weights_at(np.flatnonzero(is_complete))
            counts = [np.bincount(places[n][is_complete], weights, len(edges[n])) for n in own]
            tables[own] = [((c.cumsum() - c / 2) / (c.sum() or 1)).astype("f4") for c in counts]
        return cls(edges, tables)


def _finite(values: np.ndarray) -> np.ndarray:
    """An infinity has a rank too."""
    return values.astype(float).clip(-np.finfo(float).max, np.finfo(float).max)


def _places(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return bin_numbers(_finite(values), edges)


def _moments(ranks: _Ranks, blocks: Blocks, chunk: Chunk) -> dict[tuple[str, ...], BlockMoments]:
    rows = chunk.chosen
    places = {name: _places(chunk[name][rows], edges) for name, edges in ranks.edges.items()}
    numbers, moments = blocks.numbers(chunk)[rows], {}
    for own, tables in ranks.tables.items():
        is_complete = functools.reduce(np.bitwise_or, [places[name] for name in own]) >= 0
        table = np.column_stack([t.take(places[name]) for name, t in zip(own, tables, strict=True)])
        cells = np.where(is_complete, numbers, -1)
        moments[own] = BlockMoments.of(table, chunk.weights_at(rows), cells)
    return moments


def _describe(moments: BlockMoments) -> dict[str, Any]:
    is_enough = moments.n_rows.sum() >= FEWEST
    (plain, partial), errors = moments.estimate(_coefficients) if is_enough else [[np.nan] * 2] * 2
    return {
        "correlation": partial,
        "correlation_uncertainty": errors[1],
        "plain_correlation": plain,
        "plain_correlation_uncertainty": errors[0],
        "n_galaxies": moments.count.sum(),
    }


def _coefficients(mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Of the first two columns: as they are, and less their regressions on the others."""
    pair, cross = covariance[..., :2, :2], covariance[..., :2, 2:]
    inverse = np.linalg.pinv(np.nan_to_num(covariance[..., 2:, 2:]), _UNEXPLAINED, hermitian=True)
    left = pair - cross @ inverse @ cross.swapaxes(-1, -2)
    varies = np.diagonal(left - _UNEXPLAINED * pair, axis1=-2, axis2=-1).min(axis=-1) > 0
    plain, partial = (correlations(mean, part)[..., 0, 1] for part in (pair, left))
    return np.stack([plain, np.where(varies, partial, np.nan)], axis=-1)
