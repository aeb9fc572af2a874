"""Join a table of properties, which is the population, to one of histories."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import LEAVE_OUT, Batch, Part, Source
from sfhdask.sources.tables.choosing import is_long
from sfhdask.sources.tables.clock import CLOCKS, REDSHIFT_TOLERANCE
from sfhdask.sources.tables.mapping import Mapping
from sfhdask.sources.tables.options import TableOptions
from sfhdask.sources.tables.spills import KEY, Spilled, join, spill_all
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import Scratch, Spill, select

_MATCHED = "<matched>"


def join_tables(
    stacked: Callable[[TableOptions, Sequence[Mapping]], Source],
    histories: Sequence[Mapping],
    properties: Sequence[Mapping],
    options: TableOptions,
    scratch: Scratch,
) -> Source:
    """Each history is given its galaxy's row at the redshift where the histories end.

    Either table can tell that redshift to the other.
    """
    pair = f"{histories[0].table.path} has histories and {properties[0].table.path} has not"
    _check(histories[0], properties[0], pair)
    unknown = SfhdaskError(f"{pair}. To join them, give the galaxies' redshift with --redshift.")
    if options.redshift is None and (options.light_cone or properties[0].redshift is not None):
        raise unknown
    population, snapshots = None, []
    if options.redshift is not None or properties[0].fields.keys() & CLOCKS:
        population = stacked(options, properties)
        if options.redshift is None:
            found = scratch.map("redshifts", _redshifts, population.parts)
            snapshots = sorted(set().union(*found))
    if len(snapshots) == 1:
        options = options.model_copy(update={"redshift": snapshots[0]})
        histories = _at(snapshots[0], histories)
    source = stacked(options, histories)

    end = options.redshift if options.redshift is not None else _final_redshift(source)
    if end is None:
        raise unknown
    if len(snapshots) > 1:
        nearest = min(snapshots, key=lambda redshift: abs(redshift - end))
        if abs(nearest - end) > REDSHIFT_TOLERANCE * (1 + end):
            raise SfhdaskError(
                f"{pair}, but no row of that is at z = {end:.3g}, where the histories end. Give "
                "the properties at that redshift, or correct the times."
            )
        end = nearest
    population = population or stacked(options, _at(end, properties))

    reads = [(str(part.path), functools.partial(_keyed_histories, part)) for part in source.parts]
    entries = [functools.partial(_keyed_properties, part, end) for part in population.parts]
    batches = join("properties", spill_all("histories", reads, scratch), entries, scratch)
    parts = [Part(batch.path, functools.partial(_matched, batch, end)) for batch in batches]
    return dataclasses.replace(source, parts=[*population.parts, *parts], unique_ids=False)


def _check(histories: Mapping, properties: Mapping, pair: str) -> None:
    shared = histories.fields.keys() & properties.fields.keys()
    if twice := sorted(shared - {"galaxy_id", *CLOCKS}):
        raise SfhdaskError(
            f"{pair}, so they are joined, but both have {', '.join(twice)}. Remove that from one."
        )
    if "galaxy_id" not in properties.fields or (
        "galaxy_id" not in histories.fields and not is_long(histories.fields)
    ):
        raise SfhdaskError(f"{pair}. To join them, map a column of each to galaxy_id.")


def _at(redshift: float, mappings: Sequence[Mapping]) -> list[Mapping]:
    return [dataclasses.replace(mapping, redshift=redshift) for mapping in mappings]


def _redshifts(part: Part, spill: Spill) -> list[float]:
    tables = filter(None, (batch.population for batch in part.read()))
    return list({z for rows in tables for z in np.unique(rows["redshift"]).tolist()})


def _final_redshift(source: Source) -> float | None:
    """By the first histories, some of which may stop early."""
    for rows in (rows for part in source.parts for rows in _keyed_histories(part)):
        return float(rows["redshift"].min()) if "redshift" in rows else None
    return None


def _keyed_histories(part: Part) -> Iterator[Columns]:
    for batch in part.read():
        if rows := batch.histories:
            yield rows | {KEY: rows["galaxy_id"]}


def _keyed_properties(part: Part, redshift: float) -> Iterator[Columns]:
    for batch in part.read():
        if rows := batch.population:
            rows = select(rows, rows["redshift"] == redshift)
            own = {n: v for n, v in rows.items() if n not in ("galaxy_id", "redshift")}
            yield own | {KEY: rows["galaxy_id"], _MATCHED: np.ones(len(rows["galaxy_id"]), bool)}


def _matched(batch: Spilled, redshift: float) -> Iterator[Batch]:
    rows: Columns = batch.load() | {"redshift": redshift}
    is_matched = rows.pop(_MATCHED, np.zeros(len(rows.pop(KEY)), bool))
    yield Batch(histories=rows | {f"{LEAVE_OUT}absent from the table of properties": ~is_matched})
