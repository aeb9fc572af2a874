"""Read each part once, cut and spill it, and serve the spilled rows on the store's chunk grid."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.catalog.row_counts import RowCounts
from sfhdask.catalog.schema import GROUPS, HISTORIES, POSITIONS, SCHEMAS, Group
from sfhdask.catalog.store import default_chunk_rows
from sfhdask.compute.columns import lazy_columns
from sfhdask.compute.lookup import FOUND, look_up
from sfhdask.compute.passes import Passes, finish
from sfhdask.compute.reduction import add
from sfhdask.errors import MissingVariableError, SfhdaskError
from sfhdask.sources.ingest.duplicates import spill_ids
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.ingest.sense import Tally, check_exact, screened
from sfhdask.sources.ingest.source import HOST_KEY, LEAVE_OUT, Part, Source
from sfhdask.store.pieces import Columns, Piece, read_piece
from sfhdask.store.scratch import Scratch, Spill, select
from sfhdask.variables import GALAXY, Schema, Variable


def stage(source: Source, options: IngestOptions, scratch: Scratch) -> dict[str, Any]:
    """Spill every part. The summary has an entry for each group that was seen."""
    spill_part = functools.partial(_spill_part, options, not source.unique_ids, _box_size(source))
    staged = scratch.map("read", spill_part, source.parts, _with_counts) or {}
    return add(staged, {"population": _empty_entry() | {"left_out": source.unread}})


def _empty_entry() -> dict[str, Any]:
    return {
        "pieces": [],
        "ids": [],
        "dtypes": {},
        "left_out": Counter(),
        "halos": HaloCounts(),
        "rows": RowCounts(),
        "sense": {},
    }


def _spill_part(
    options: IngestOptions, check_ids: bool, box_size: float | None, part: Part, spill: Spill
) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for batch in part.read():
        for group in GROUPS:
            if getattr(batch, group) is None or not options.wants(group):
                continue
            entry = record.setdefault(group, _empty_entry())
            given = _as_stored(getattr(batch, group))
            galaxies, tallies = screened(given, str(part.path), box_size)
            entry["sense"] = add(entry["sense"], tallies)
            galaxies = _placed(galaxies, box_size)
            is_given = batch.halos and (group == "population" or batch.population is None)
            entry["halos"] += batch.halos if is_given else _count_centrals(galaxies)
            if check_ids and len(galaxies["galaxy_id"]):
                entry["ids"].append(spill_ids(galaxies, str(part.path), spill))
            galaxies = _cut(galaxies, options.min_stellar_mass, entry["left_out"], part)
            entry["pieces"].append(spill.write(galaxies))
            entry["rows"] += RowCounts.of(galaxies.get("redshift", 0.0 * galaxies["galaxy_id"]))
            for name, values in galaxies.items():
                entry["dtypes"].setdefault(name, []).append(values.dtype.str)
    for entry in record.values():
        entry["rows"] = entry["rows"].to_attrs()
        entry["sense"] = {name: astuple(tally) for name, tally in entry["sense"].items()}
        counts = entry["halos"].by_redshift
        entry["halos"] = spill.write({"redshift": list(counts), "counts": list(counts.values())})
    return record


def _with_counts(record: dict[str, Any]) -> dict[str, Any]:
    for entry in record.values():
        entry["rows"] = RowCounts.from_attrs(entry["rows"])
        entry["sense"] = {name: Tally(*fields) for name, fields in entry["sense"].items()}
        spilled = read_piece(entry["halos"])
        redshifts = spilled["redshift"].tolist()
        entry["halos"] = HaloCounts(dict(zip(redshifts, spilled["counts"], strict=True)))
    return record


def _box_size(source: Source) -> float | None:
    """In Mpc, if positions wrap around it."""
    run = source.simulation
    return run.box_size / run.h if run.box_size and run.h and source.is_periodic else None


def _placed(galaxies: Columns, box_size: float | None) -> Columns:
    """With positions wrapped into the box, and each central as its own host."""
    for name in galaxies.keys() & POSITIONS if box_size else ():
        side = np.float32(box_size)
        if np.any((galaxies[name] < 0) | (galaxies[name] >= side)):
            galaxies[name] = galaxies[name] % side % side  # the first can round up to the side
    if "host_id" in galaxies and "is_central" in galaxies:
        galaxies["host_id"] = np.where(
            galaxies["is_central"], galaxies["galaxy_id"], galaxies["host_id"]
        )
    return galaxies


def _count_centrals(galaxies: Columns) -> HaloCounts:
    if not {"redshift", "host_halo_mass", "is_central"} <= galaxies.keys():
        return HaloCounts()
    used = {n: v for n, v in galaxies.items() if n in ("redshift", "host_halo_mass", "weight")}
    hosts = select(used, galaxies["is_central"])
    return HaloCounts.of(hosts["redshift"], hosts["host_halo_mass"], hosts.get("weight"))


def _as_stored(galaxies: Columns) -> Columns:
    n_rows = len(galaxies["galaxy_id"])
    stored: Columns = {}
    for name, given in galaxies.items():
        values = np.asarray(given, HISTORIES[name].dtype if name in HISTORIES else None)
        if values.ndim == 2 and name not in HISTORIES:
            stored |= {_stored_name(f"{name}_{i}"): column for i, column in enumerate(values.T)}
        elif values.ndim > 2:
            raise SfhdaskError(f"The column {name} has too many axes to store. Leave it out.")
        else:
            stored[_stored_name(name)] = values if values.ndim else np.full(n_rows, values)
    return stored


def _stored_name(name: str) -> str:
    """A variable is a folder, and some file systems do not tell Sfr from sfr."""
    if (
        name.startswith(LEAVE_OUT)
        or name == HOST_KEY
        or (name in HISTORIES and GALAXY in HISTORIES[name].dims)
    ):
        return name
    safe = re.sub(r'[\\/:*?"<>|\s]|^\.', "_", name)
    return f"source_{safe}" if safe.lower() in (*HISTORIES, GALAXY, "zarr.json") else safe


def _cut(galaxies: Columns, floor: float | None, left_out: Counter[str], part: Part) -> Columns:
    reasons = {n.removeprefix(LEAVE_OUT): v for n, v in galaxies.items() if n.startswith(LEAVE_OUT)}
    if floor is not None:
        if "stellar_mass" not in galaxies:
            raise MissingVariableError(
                f"{part.path} gives no stellar mass. Leave out --min-stellar-mass."
            )
        reasons["below the stellar mass floor"] = ~(galaxies["stellar_mass"] >= np.float32(floor))
    kept = np.ones(len(galaxies["galaxy_id"]), bool)
    for reason, dropped in reasons.items():
        if count := int(np.count_nonzero(kept & dropped)):
            left_out[reason] += count
            kept &= ~dropped
    return select({n: v for n, v in galaxies.items() if not n.startswith(LEAVE_OUT)}, kept)


def staged_dataset(
    group: Group, entry: Mapping[str, Any], source: Source, chunk_size: int | None, scratch: Scratch
) -> xr.Dataset:
    """A lazy dataset of a group's spilled rows."""
    extras = (replace(variable, name=_stored_name(variable.name)) for variable in source.extras)
    known = SCHEMAS[group].extended(*extras)
    schema = Schema(*(_variable(name, dtypes, known) for name, dtypes in entry["dtypes"].items()))
    urls, offsets, lengths = zip(*(piece for piece in entry["pieces"] if piece[2]), strict=True)
    with scratch.spill(f"index-{group}") as spill:  # so that no task carries the whole list
        index = spill.write({"url": urls, "offset": offsets, "end": np.cumsum(lengths)})
    grid = source.grid if group == "histories" else None
    n_steps = len(grid.time) if grid else 0

    def gathered(names: Iterable[str]) -> Columns:
        wanted = Schema(*(schema[name] for name in names))
        return lazy_columns(
            functools.partial(_gather, index, wanted),
            wanted,
            n_rows=sum(lengths),
            chunk_rows=chunk_size or default_chunk_rows(n_steps),
            n_steps=n_steps,
            label="gather",
        )

    columns = gathered(name for name in schema if name != HOST_KEY)
    if HOST_KEY in schema:
        # Read apart from the rest, which so need not wait in memory for other chunks.
        links = gathered([HOST_KEY, "galaxy_id", "is_central", "redshift"])
        columns["host_id"] = finish(_host_ids(links))
    return known.extended(*schema.values()).dataset(columns | (grid.coords if grid else {}))


def _host_ids(links: Columns) -> Passes[Any]:
    key, ids = links[HOST_KEY], {"id": links["galaxy_id"]}
    hosts = yield from look_up(
        ids, key=key, wanted=key, offered=links["is_central"], snapshot=links["redshift"]
    )
    return np.where(hosts[FOUND], hosts["id"], -1)


def _variable(name: str, dtypes: list[str], known: Schema) -> Variable:
    if name in HISTORIES:
        return HISTORIES[name]
    dtype = np.result_type(*set(dtypes))
    labels = known.get(name, Variable(name, "unknown", f"{name}, in the source's own units"))
    stored = object if dtype.kind in "OSTU" else dtype.newbyteorder("=")
    return Variable(name, labels.units, labels.long_name, dtype=stored)


def _gather(index: Piece, schema: Schema, start: int, stop: int) -> Columns:
    edges = np.append(0, read_piece(index, names=["end"])["end"])
    first, last = np.searchsorted(edges, [start, stop - 1], side="right") - 1
    places = read_piece(index, slice(first, last + 1))
    columns: Columns = {}
    for url, offset, edge in zip(places["url"], places["offset"], edges[first:], strict=False):
        block = read_piece((str(url), offset, 0), slice(max(start - edge, 0), stop - edge), schema)
        block = {name: _column(block, variable) for name, variable in schema.items()}
        if first == last:
            return block
        # One block at a time, so that the next can take its memory.
        for name, values in block.items():
            if name not in columns:
                columns[name] = np.empty((stop - start, *values.shape[1:]), values.dtype)
            columns[name][max(edge - start, 0) :][: len(values)] = values
    return columns


def _column(block: Columns, variable: Variable) -> np.ndarray:
    """A quantity that only some parts have is unknown in the others."""
    if variable.name in block:
        if block[variable.name].dtype.kind in "iu" and np.dtype(variable.dtype).kind == "f":
            check_exact(block[variable.name], variable.name)
        return block[variable.name].astype(variable.dtype, copy=False)
    if np.dtype(variable.dtype).kind != "f" or len(variable.dims) > 1:
        raise SfhdaskError(f"Only some of the inputs have {variable.name}. Ingest them separately.")
    return np.full(len(block["galaxy_id"]), np.nan, variable.dtype)
