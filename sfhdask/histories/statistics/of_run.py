"""The steps ``statistics`` and ``trends``: for all galaxies, for centrals and for satellites."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field, PositiveInt

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import DT, TIME, Galaxies, History, as_dataset, require
from sfhdask.catalog.time_grid import TimeGrid, rates
from sfhdask.compute.bins import Edges, checked_edges
from sfhdask.compute.jackknife import plus_minus, with_uncertainty
from sfhdask.compute.passes import Passes, in_passes, together
from sfhdask.errors import MissingVariableError, TooFewGalaxiesError
from sfhdask.histories.halo_formation import FORMATION_TIME, halo_formation_time
from sfhdask.histories.joining import joined_fits
from sfhdask.histories.measures import MEASURES, MeasureStatus, measure_histories
from sfhdask.histories.regridding import thinned
from sfhdask.histories.statistics import trends
from sfhdask.histories.statistics.binned import Percentiles, binned_statistics, schema_of
from sfhdask.options import Labels, Option, checked_by
from sfhdask.variables import GALAXY, Schema, Variable

POPULATIONS = "all", "centrals", "satellites"

_FEWEST = 10
_MASS = "stellar_mass_bin"
_HALF_DECADES = 10 ** np.arange(5, 13.1, 0.5)
_TIMES = "t10", "t50", "t90", "mass_weighted_age"
_POPULATION = Variable(
    "population", "1", "kind of galaxy", ("population",), str, is_coordinate=True
)
_SFR = Variable("sfr", "Msun/yr", "mean SFR over the step", (GALAXY, "time"))
_BINNED = {"sfr": _SFR} | {name: MEASURES[name] for name in (*_TIMES, "is_quiescent")}
_EACH = ("population",)

STATISTICS = schema_of(_BINNED, ("population", _MASS)).extended(
    _POPULATION,
    TIME,
    DT,
    Variable(_MASS, "Msun", "lowest stellar mass in the bin", (_MASS,), is_coordinate=True),
    Variable(f"{_MASS}_high", "Msun", "end of the bin", (_MASS,), is_coordinate=True),
    Variable("n_measured", "1", "galaxies of any mass with a valid history", _EACH, "int64"),
    *with_uncertainty(Variable("median_t50", "Gyr", "median t50, at any mass", _EACH)),
    *with_uncertainty(Variable("quiescent_share", "1", "share that is quiescent", _EACH)),
)

TRENDS = Schema(
    _POPULATION,
    *(v if v.is_coordinate else replace(v, dims=_EACH + v.dims) for v in trends.TRENDS.values()),
)


@in_passes
def history_statistics(
    histories: Galaxies,
    measures: Galaxies | None = None,
    *,
    history: History | None = None,
    sample: SampleLike = None,
    mass_edges: Option[Annotated[Edges, checked_by(checked_edges)] | None] = None,
    percentiles: Option[Annotated[Percentiles, Field(min_length=1)]] = (16, 50, 84),
    min_galaxies: Option[PositiveInt] = _FEWEST,
) -> Passes[xr.Dataset]:
    """Histories, formation times and quiescent shares by stellar mass, with their uncertainties.

    Each is given for all galaxies, centrals and satellites. Galaxies that formed no stars or have
    an invalid history are left out. Of histories with over 100 steps, every few steps are given.

    Parameters
    ----------
    histories, measures, history, sample
        The catalogue and its result of ``measure_histories``, which is made if left out.
    mass_edges
        In Msun. The default is the half decades that hold galaxies.
    percentiles, min_galaxies
        As in ``binned_statistics``.

    Examples
    --------
    >>> sfhdask.history_statistics(histories)["sfr"].dims
    ('population', 'stellar_mass_bin', 'time', 'percentile')
    """
    histories = as_dataset(histories, "histories")
    require(histories, ["stellar_mass"], "Binning by stellar mass")
    galaxies, sample, history = yield from _measured(histories, measures, history, sample)
    grid = TimeGrid.of(histories)
    steps = thinned(len(grid.time))
    sfr = rates(histories, history).variable
    galaxies["sfr"] = sfr if len(steps) == len(grid.time) else sfr.isel(time=steps)
    edges = _HALF_DECADES if mass_edges is None else np.array(mass_edges)
    names = [name for name in _BINNED if name in galaxies]
    options = {"sample": sample, "min_galaxies": min_galaxies}
    by_mass = _by_population(
        galaxies, names, {"stellar_mass": edges}, percentiles=percentiles, **options
    )
    found = yield from together({0: by_mass, 1: _overall(galaxies, sample, min_galaxies)})
    binned, whole = found.values()
    if not binned["t50"].count():
        raise TooFewGalaxiesError(
            f"No bin of stellar mass has {min_galaxies} galaxies with a history. Widen the sample "
            "or mass_edges, or lower min_galaxies."
        )
    if mass_edges is None:
        occupied = np.flatnonzero(binned["n_rows"][0])
        binned = binned.isel({_MASS: slice(occupied[0], occupied[-1] + 1)})
    values = {str(name): variable for name, variable in binned.variables.items()} | whole
    values |= {name: of_steps[steps] for name, of_steps in grid.coords.items()}
    return STATISTICS.dataset(values, binned.attrs | {"history": history})


def _overall(galaxies: xr.Dataset, sample: Sample, min_galaxies: int) -> Passes[dict[str, Any]]:
    """Each population's median t50 and quiescent share, whatever the mass."""
    names = [name for name in ("t50", "is_quiescent") if name in galaxies]
    options = {"percentiles": [50], "sample": sample, "min_galaxies": min_galaxies}
    found = (yield from _by_population(galaxies, names, {}, **options)).isel(percentile=0)
    titles = {"t50": "median_t50", "is_quiescent": "quiescent_share"}
    return {"n_measured": found["n_rows"].values} | {
        titles[name] + suffix: found[name + suffix].values
        for name in names
        for suffix in ("", "_uncertainty")
    }


def overall_of_all(histories: xr.Dataset, history: History, sample: Sample) -> Passes[xr.Dataset]:
    """Those numbers as the step stores them, for the whole sample alone."""
    galaxies, sample, _ = yield from _measured(histories, None, history, sample)
    whole = galaxies.drop_vars("is_central", errors="ignore")
    return STATISTICS.dataset((yield from _overall(whole, sample, _FEWEST)))


def trends_at_fixed_mass(
    histories: Galaxies,
    measures: Galaxies | None = None,
    *,
    history: History | None = None,
    sample: SampleLike = None,
    quantities: Option[Annotated[Labels, Field(min_length=1)]] = ("t50", "ssfr"),
    against: Option[Annotated[Labels, Field(min_length=1)] | None] = None,
    at_fixed: Option[Labels] = ("stellar_mass",),
) -> Passes[xr.Dataset]:
    """``partial_correlations`` of measures and catalogue columns, for each population.

    By default they are against the halo's formation time and the host's mass.
    """
    histories = as_dataset(histories, "histories")
    galaxies, sample, history = yield from _measured(histories, measures, history, sample)
    name = FORMATION_TIME.name
    if "halo_mass_history" in histories and name not in galaxies:
        galaxies[name] = halo_formation_time(histories).variable
    usual = name, "host_halo_mass"
    against = against or [n for n in usual if n in galaxies and n not in (*at_fixed, *quantities)]
    if not against:
        raise MissingVariableError(
            "Trends need halo_mass_history or host_halo_mass, which this dataset lacks. Name other "
            "columns in the option against."
        )
    samples = [sample]
    if "is_central" in galaxies:
        is_central = galaxies["is_central"].variable
        samples += [sample.narrowed(is_central), sample.narrowed(~is_central)]
    correlate = trends.partial_correlations.passes
    each = [correlate(galaxies, quantities, against, at_fixed=at_fixed, sample=s) for s in samples]
    stacked = _stacked((yield from together(dict(enumerate(each)))).values())
    if not stacked["plain_correlation"].count():
        raise TooFewGalaxiesError(
            f"A trend needs {trends.FEWEST} galaxies whose values differ. Widen the sample."
        )
    values = {str(name): variable for name, variable in stacked.variables.items()}
    return TRENDS.dataset(values, stacked.attrs | {"history": history})


def _measured(
    histories: xr.Dataset, measures: Galaxies | None, history: History | None, sample: SampleLike
) -> Passes[tuple[xr.Dataset, Sample, History]]:
    """Each galaxy's single values with its measures, and the sample of those that have any."""
    sample = yield from Sample.of(histories, sample)
    yield from Blocks.of(sample)  # once, for all its populations
    given, history = joined_fits(histories, history, measures=measures)
    found = given["measures"] if given else measure_histories(histories, history=history)
    require(found, ["status", *_TIMES], "A statistic of measures")
    galaxies = histories.drop_dims("time").assign({n: v.variable for n, v in found.items()})
    if "is_central" in galaxies:
        galaxies["is_central"] = galaxies["is_central"].astype(bool, copy=False)
    return galaxies, sample.narrowed(found["status"].variable == MeasureStatus.MEASURED), history


def _by_population(
    galaxies: xr.Dataset, names: list[str], by: dict[str, Any], **options: Any
) -> Passes[xr.Dataset]:
    splits = [by, by | {"is_central": None}] if "is_central" in galaxies else [by]
    each = [binned_statistics.passes(galaxies, names, own, **options) for own in splits]
    everyone, *split = (yield from together(dict(enumerate(each)))).values()
    kinds = [both.isel(is_central_bin=index, drop=True) for both in split for index in (1, 0)]
    return _stacked([everyone, *kinds]).assign(n_outside=everyone["n_outside"])


def _stacked(populations: Iterable[xr.Dataset]) -> xr.Dataset:
    first, *_ = populations = list(populations)
    stacked = {
        name: xr.Variable.concat([own.variables[name] for own in populations], "population")
        for name in first.data_vars
    }
    names = list(POPULATIONS[: len(populations)])
    return xr.Dataset(stacked, {**first.coords.variables, "population": names}, first.attrs)


def summarise(statistics: xr.Dataset) -> str:
    lines = []
    for name in statistics["population"].values[1:].tolist() or ["all"]:
        own = statistics.sel(population=name)
        if own["median_t50"].notnull():
            t50 = plus_minus(own["median_t50"], own["median_t50_uncertainty"])
            lines.append(f"{int(own['n_measured']):,} {_plural(name)}: median t50 {t50} Gyr")
            if "quiescent_share" in own:
                share = own["quiescent_share"], own["quiescent_share_uncertainty"]
                lines[-1] += f", {plus_minus(*share, '.0%')} quiescent"
    return "; ".join(lines) or "too few centrals, and too few satellites, for their own medians"


def summarise_trends(found: xr.Dataset) -> str:
    has_centrals = found["correlation"][1:2, 0].count()
    own = found.isel(population=1 if has_centrals else 0, quantity=0)
    parts = [
        f"{name} at {plus_minus(r, error, '+.2f')} ({count:,.0f})"
        for name, r, error, count in zip(
            *(own[n].values for n in ("against", "correlation", "correlation_uncertainty")),
            own["n_galaxies"].values,
            strict=True,
        )
    ]
    return (
        f"at fixed {' and '.join(found.attrs['at_fixed']) or 'nothing'}, {own['quantity'].item()} "
        f"of {_plural(own['population'].item())} correlates with {' and with '.join(parts)}"
    )


def _plural(population: str) -> str:
    return "galaxies" if population == "all" else population
