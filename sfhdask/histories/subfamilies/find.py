"""Split galaxies into families with similar histories (Cohn 2018, section 5)."""

import functools
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field, PositiveInt

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, History, as_dataset
from sfhdask.compute.bins import Edges, as_stored, checked_edges
from sfhdask.compute.draws import Draw, Stream
from sfhdask.compute.jackknife import plus_minus
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.moments import weighted_quantile
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import TooFewGalaxiesError
from sfhdask.histories.joining import both_fits
from sfhdask.histories.quantities import Normalised
from sfhdask.histories.splits import GIVEN, HISTOGRAMS
from sfhdask.histories.subfamilies.fine_bins import FineBins, Histogram, fine_edges
from sfhdask.histories.subfamilies.parameters import (
    DEFAULT_PARAMETERS,
    QUIESCENT_SSFR,
    Parameter,
    ParameterFinder,
)
from sfhdask.histories.subfamilies.schema import LABEL, SUBFAMILIES
from sfhdask.histories.subfamilies.splits import Splitter
from sfhdask.options import Labels, Option, checked_by
from sfhdask.variables import Schema

MOST_FAMILIES = 8
MOST_GIVEN_EDGES = 63
_N_SURVEYED = 4000  # galaxies that place the fine edges
_N_DRAWN = 40_000  # on average, for each family's own components: more than the paper's samples

Given = dict[str, tuple[str, np.ndarray]]
"""Splits by name, each with its parameter and edges."""


Surveyed = tuple[np.ndarray, np.ndarray | None]
"""Typical values of a parameter, and their weights."""

_own_edges = functools.partial(checked_edges, least=1, most=MOST_GIVEN_EDGES)


@in_passes
def find_subfamilies(
    histories: Galaxies,
    lognormal: Galaxies | None = None,
    pca: Galaxies | None = None,
    *,
    quenching: Galaxies | None = None,
    history: History | None = None,
    sample: SampleLike = None,
    parameters: Option[Labels | None] = None,
    edges: Option[Mapping[str, Annotated[Edges, checked_by(_own_edges)]] | None] = None,
    n_families: Option[Annotated[int, Field(ge=2, le=MOST_FAMILIES)]] = 4,
    min_galaxies: Option[PositiveInt] = 10,
    seed: int = 0,
) -> Passes[xr.Dataset]:
    """The optimal splits of a sample into 2 to 8 families by each parameter, and given splits.

    ``pick_split`` takes one split from the result.

    Parameters
    ----------
    histories, lognormal, pca
        The catalogue and its fits. A fit that is left out is made here.
    history
        "full" or "main", by default that of the fits.
    sample
        The galaxies to use, by default all.
    quenching
        A result of ``quenching_time``, made if it is needed. A lazy fit is computed in every
        pass.
    parameters
        Coefficients, fit variables or catalogue columns. The default is those of the paper's
        that the data have.
    edges
        Edges of your own for any parameters, described beside the kinds that the paper tried.
    n_families
        ``label`` is every galaxy's family in the optimal splits into this many.
    min_galaxies
        The fewest in a family of an optimal split. A split that cannot have as many is NaN.
    seed
        For the draws that place the fine edges.

    Examples
    --------
    >>> families = sfhdask.find_subfamilies(histories, parameters=["t_peak"])
    >>> families["label"].dims
    ('galaxy', 'parameter')
    """
    own = {name: (name, np.array(at)) for name, at in (edges or {}).items()}
    histories = as_dataset(histories, "histories")
    sample = yield from Sample.of(histories, sample)
    fits, history = yield from both_fits(histories, lognormal, pca, history, sample)
    quenching = None if quenching is None else as_dataset(quenching, "histories")
    sources = ParameterFinder(histories, fits["lognormal"], fits["pca"], quenching)
    kind = Normalised.of(histories, "formed_mass", history)
    names = list(parameters or ())
    chosen, missing = sources.available(() if names else DEFAULT_PARAMETERS)
    chosen |= {name: sources.find(name) for name in [*names, *own]}
    split_by, label_columns = list(chosen.values()), dict(sources.columns)

    surveyed, n_sampled = yield from _survey(split_by, label_columns, sample, seed)
    _check_size(n_sampled, min_galaxies)
    blocks = yield from Blocks.of(sample)
    given = _papers_splits(surveyed) | own
    fine = FineBins(
        split_by,
        [_with_given(fine_edges(*values), name, given) for name, values in surveyed.items()],
        _histograms(sources, kind),
        kind.grid.dt,
        _N_DRAWN / n_sampled,
        seed,
        blocks,
    )
    columns = sources.columns | {"<sfr>": kind.values(histories)} | blocks.columns(sample.galaxies)
    found = yield Reduction(fine, add, name="subfamilies", picks_rows=True).over_galaxies(
        columns, sample=sample
    )
    _check_size(found.n_rows, min_galaxies)

    values = _describe(Splitter(fine, found, kind.grid, min_galaxies), given)
    values |= map_galaxies(
        functools.partial(_labels, split_by, values["edges"][:, n_families - 2, : n_families - 1]),
        label_columns,
        Schema(LABEL),
        sizes={"parameter": len(split_by)},
        name="family-labels",
    )
    values |= {"galaxy_id": histories.get("galaxy_id"), "n_labelled_families": n_families}
    attrs = {"history": kind.history} | ({"missing_parameters": missing} if missing else {})
    return SUBFAMILIES.dataset(values, attrs)


def _survey(
    parameters: list[Parameter],
    columns: Mapping[str, xr.DataArray],
    sample: Sample,
    seed: int,
) -> Passes[tuple[dict[str, Surveyed], int]]:
    """Typical values of each parameter, and the size of the sample."""
    known = {by.name: by.steps for by in parameters if by.steps is not None}
    unknown = {name: column for name, column in columns.items() if name not in known}
    survey = Reduction(functools.partial(_draw, seed), add, name="subfamily-edges", picks_rows=True)
    draw, size = yield survey.over_galaxies(unknown or columns, sample=sample)
    drawn = draw.galaxies
    surveyed = {
        by.name: (known[by.name], None) if by.name in known else _defined(by(drawn), drawn.weights)
        for by in parameters
    }
    return surveyed, size


def _defined(values: np.ndarray, weights: np.ndarray | None) -> Surveyed:
    is_finite = np.isfinite(values)
    return values[is_finite], None if weights is None else weights[is_finite]


def _draw(seed: int, chunk: Chunk) -> tuple[Draw, int]:
    return Draw.of(chunk, _N_SURVEYED, seed, Stream.SUBFAMILIES), len(chunk.chosen)


def _check_size(count: int, min_galaxies: int) -> None:
    if count < (fewest := max(2 * min_galaxies, 2 * MOST_FAMILIES)):
        raise TooFewGalaxiesError(
            f"Subfamilies need at least {fewest} galaxies with a history, and the sample "
            f"has {count}. Widen the sample."
        )


def _papers_splits(surveyed: Mapping[str, Surveyed]) -> Given:
    """The kinds of split that the paper tried. Its text gives the edges of only the first."""
    splits: dict[str, tuple[str, Any]] = {
        "quiescent_or_not": ("ssfr", [QUIESCENT_SSFR]),
        "quiescent_half_decades": ("quiescent_stellar_mass", 10 ** np.arange(9.5, 11.6, 0.5)),
        "uniform_t_peak": ("t_peak", [2.5, 5, 7.5]),
    }
    if "a0" in surveyed and len(surveyed["a0"][0]):
        ends = weighted_quantile(*surveyed["a0"], [0.01, 0.99])
        splits["uniform_a0"] = "a0", np.unique(np.linspace(ends[0], ends[1], 5)[1:-1])
    return {key: (by, np.array(at, float)) for key, (by, at) in splits.items() if by in surveyed}


def _with_given(edges: np.ndarray, parameter: str, given: Given) -> np.ndarray:
    return np.unique(np.concatenate([edges, *(at for by, at in given.values() if by == parameter)]))


def _histograms(sources: ParameterFinder, kind: Normalised) -> dict[str, Histogram]:
    reach = 0.6 * len(kind.grid.time) ** 0.5  # |a0| is below sqrt(steps), and seldom near it
    ranges = {
        "a0": (-reach, reach, False),
        "t_peak": (0, 16 if kind.grid.time[-1] > 4 else 4, False),
        "ssfr": (-15, -7, True),
        "stellar_mass": (5, 13, True),
        "halo_mass": (8, 16, True),
    }
    found, _ = sources.available([*ranges, "is_central"])
    histograms = {name: Histogram(found[name], *ranges[name]) for name in ranges if name in found}
    for name in "stellar_mass", "halo_mass":
        if name in found and "is_central" in found:
            histograms[f"satellite_{name}"] = Histogram(found[name], *ranges[name], True)
    return histograms


def _describe(splitter: Splitter, given: Given) -> dict[str, Any]:
    fine, found = splitter.fine, splitter.found
    names = [parameter.name for parameter in fine.parameters]
    best = [split for i in range(len(names)) for split in splitter.optimal(i, MOST_FAMILIES)]
    values: dict[str, Any] = {
        name: stacked.reshape(len(names), MOST_FAMILIES - 1, *stacked.shape[1:])
        for name, stacked in splitter.describe(best, MOST_FAMILIES).items()
    }
    if given:
        splits = [splitter.at(names.index(by), edges) for by, edges in given.values()]
        described = splitter.describe(splits, max(len(cuts) for _, cuts in splits) + 1)
        values |= {GIVEN + name: stacked for name, stacked in described.items()}
        values |= {"given_split": list(given), "given_parameter": [by for by, _ in given.values()]}
    counts, whole_variance = splitter.whole()
    values |= {HISTOGRAMS[name]: own.bins.centres for name, own in fine.histograms.items()}
    values |= dict(zip(("n_galaxies", "n_empty", "n_invalid"), found.census, strict=True))
    return values | {
        **splitter.grid.coords,
        "parameter": names,
        "parameter_units": [parameter.units for parameter in fine.parameters],
        "n_families": np.arange(2, MOST_FAMILIES + 1),
        "n_drawn": len(found.drawn_shares),
        "n_undefined": np.where(
            np.isclose(found.census[0], counts, rtol=1e-9, atol=0), 0, found.census[0] - counts
        ),
        "whole_variance": whole_variance,
    }


def _labels(parameters: list[Parameter], edges: np.ndarray, chunk: Chunk) -> dict[str, np.ndarray]:
    labels = np.full((len(parameters), len(chunk.rows)), -1, np.int8)
    for label, parameter, own in zip(labels, parameters, edges, strict=True):
        if not np.isnan(own).any():
            values = np.ascontiguousarray(parameter(chunk))
            label += values < np.inf
            for edge in as_stored(own, values):
                label += (values >= edge) & (label >= 0)
    return {"label": labels.T}


def summarise(result: xr.Dataset) -> str:
    n_families = int(result["n_labelled_families"])
    splits = result.sel(n_families=n_families)
    table = splits[["removed_share", "removed_share_uncertainty"]].reset_coords(drop=True)
    table = table.assign(count=splits["counts"].sum("family").variable).to_dataframe()
    ranked = table.dropna(subset="removed_share").sort_values("removed_share", ascending=False)
    listed = ", ".join(
        f"{name} {plus_minus(share, error, '.0%')}"
        + (f" (of {count:,.0f})" if count < 0.999 * result["n_galaxies"] else "")
        for name, share, error, count in ranked.itertuples()
    )
    return (
        f"variance of {float(result['n_galaxies']):,.0f} galaxies that the best {n_families} "
        f"families remove: {listed or 'unknown, as there are too few'}"
    )
