"""Folders of ``galprop``, ``haloprop`` and ``sfhist`` text, one for each subvolume."""

import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import HOST_KEY, LEAVE_OUT, Batch, Part
from sfhdask.sources.ingest.units import scaled
from sfhdask.sources.readers.santacruz.fields import (
    IDS_PER_SUBVOLUME,
    MASS_UNIT,
    MOTION,
    SantaCruzOptions,
    galaxies,
    halo_batch,
    used_fields,
)
from sfhdask.sources.readers.santacruz.histories import OTHER_REDSHIFT, Ending
from sfhdask.sources.readers.santacruz.sfhist import HistoryFile
from sfhdask.sources.simulation import Simulation
from sfhdask.sources.tables.spills import KEY, Read, Spilled, join, spill_all
from sfhdask.sources.tables.table import as_kind
from sfhdask.sources.tables.text import TextTable
from sfhdask.store.pieces import Columns, read_piece
from sfhdask.store.scratch import Scratch, scrambled, select

# The documented order, for files whose header does not name the columns.
_GALPROP = """halo_index birthhaloid roothaloid redshift sat_type mhalo m_strip rhalo mstar mbulge
    mstar_merge v_disk sigma_bulge r_disk r_bulge mcold mHI mH2 mHII Metal_star Metal_cold sfr
    sfrave20myr sfrave100myr sfrave1gyr mass_outflow_rate metal_outflow_rate mBH maccdot
    maccdot_radio tmerge tmajmerge mu_merge t_sat r_fric x_position y_position z_position
    vx vy vz"""
_HALOPROP = """halo_index halo_id roothaloid orig_halo_ID redshift m_vir c_nfw spin m_hot
    mstar_diffuse mass_ejected mcooldot maccdot_pristine maccdot_reaccrete maccdot_metal_reaccrete
    maccdot_metal mdot_eject mdot_metal_eject maccdot_radio Metal_hot Metal_ejected snap_num"""
_WHOLE = ("halo_index", "birthhaloid", "roothaloid", "snap_num")
_HALO_FIELDS = ["halo_index", "redshift", "m_vir", "snap_num"]
_FOUND = "<found>"


def plan_text(
    subvolumes: Mapping[Path, int], options: SantaCruzOptions, run: Simulation, scratch: Scratch
) -> tuple[list[Part], Ending | None]:
    """The parts of these files, each of which is given with its subvolume's number."""

    def of_kind(kind: str) -> dict[Path, int]:
        return {path: number for path, number in subvolumes.items() if kind in path.name.lower()}

    numbers = {str(path): number for path, number in subvolumes.items()}
    fields = [*used_fields(options), *options.columns]
    galaxy_reads = _reads(of_kind("galprop"), _GALPROP.split(), fields)
    halo_reads = _reads(of_kind("haloprop"), _HALOPROP.split(), _HALO_FIELDS)
    halos = spill_all("halos", halo_reads, scratch)
    hosts = [functools.partial(_hosts, batch) for batch in halos]
    batches = join("hosts", spill_all("galaxies", galaxy_reads, scratch), hosts, scratch)
    loads = [functools.partial(_galaxies, batch, numbers[batch.path], options) for batch in batches]
    parts = [Part(b.path, functools.partial(_halo_counts, b, options)) for b in halos]
    for batch, load in zip(batches, loads, strict=True):
        parts.append(Part(batch.path, functools.partial(_population, load, options)))

    paths = of_kind("sfhist") if options.wants("histories") else {}
    files = [HistoryFile(path, options.history_unit) for path in paths]
    reads: list[tuple[str, Read]] = [
        (file.path, functools.partial(_keyed_histories, file, part, numbers[file.path]))
        for file in files
        for part in file.parts()
    ]
    histories = spill_all("histories", reads, scratch)
    present = {z for found in scratch.map("redshifts", _redshifts, histories) for z in found}
    if not present:
        return parts, None
    for file in files:
        if not np.array_equal(file.bins.time, files[0].bins.time):
            raise SfhdaskError(f"{file.path} and {files[0].path} have different time bins.")
    ending = Ending.chosen(present, options.redshift, files[0].bins, run)
    entries = [functools.partial(_keyed_galaxies, load, ending.redshift) for load in loads]
    if entries:
        histories = join("properties", histories, entries, scratch)
    for batch in histories:
        read = functools.partial(_histories, batch, numbers[batch.path], ending)
        parts.append(Part(batch.path, read))
    return parts, ending


def _reads(files: dict[Path, int], usual: list[str], fields: list[str]) -> list[tuple[str, Read]]:
    reads: list[tuple[str, Read]] = []
    for path, number in files.items():
        table = TextTable(path)
        named = [word[0] for line in table.comments if (word := re.search(r"[a-zA-Z]\w*", line))]
        is_named = len(named) == len(table.columns) and {"halo_index", "redshift"} <= set(named)
        table.rename(named if is_named else usual)
        present = [*fields, *filter(table.find, MOTION.values())]
        parts = table.parts([table.column(name) for name in present])
        reads += [
            (table.path, functools.partial(_fields, table, p, present, number)) for p in parts
        ]
    return reads


def _fields(table: TextTable, part: range, names: list[str], subvolume: int) -> Iterator[Columns]:
    columns = {name: table.column(name) for name in names}
    kinds = {column: int if name.lower() in _WHOLE else float for name, column in columns.items()}
    for batch in table.batches(part, kinds):
        rows = {
            name: as_kind(batch[column], kinds[column], f"In {table.path}, {name}")
            for name, column in columns.items()
        }
        exact = ("redshift", *_WHOLE)
        rows = {n: v if n.lower() in exact else v.astype(np.float32) for n, v in rows.items()}
        yield rows | {KEY: subvolume * IDS_PER_SUBVOLUME + rows["halo_index"]}


def _hosts(halos: Spilled) -> Iterator[Columns]:
    rows = read_piece(halos.piece, names=[KEY, "m_vir", "snap_num"])
    yield rows | {"snap_num": rows["snap_num"].astype(np.int16)}


def _halo_counts(halos: Spilled, options: SantaCruzOptions) -> Iterator[Batch]:
    rows = halos.load()
    rows = select(rows, options.wants_snapshot(rows["snap_num"]))
    yield halo_batch(rows["redshift"], scaled(rows["m_vir"], MASS_UNIT))


def _galaxies(batch: Spilled, subvolume: int, options: SantaCruzOptions) -> Columns:
    """The catalogue's variables, and the snapshot."""
    rows = batch.load()
    unmatched = (
        rows["halo_index"][np.isnan(rows["m_vir"])] if "m_vir" in rows else rows["halo_index"]
    )
    if len(unmatched):
        raise SfhdaskError(
            f"{batch.path} has a galaxy in the halo {unmatched[0]}, which the haloprop file "
            "beside it lacks. Fetch both files again."
        )
    return (
        {name: rows[name] for name in (*options.columns, "snap_num")}
        | galaxies(rows, options)
        | {
            "galaxy_id": subvolume * IDS_PER_SUBVOLUME + batch.row_numbers,
            "host_halo_mass": scaled(rows["m_vir"], MASS_UNIT),
            HOST_KEY: subvolume * IDS_PER_SUBVOLUME + rows["halo_index"],
        }
    )


def _population(load: functools.partial[Columns], options: SantaCruzOptions) -> Iterator[Batch]:
    rows = load()
    yield Batch(select(rows, options.wants_snapshot(rows.pop("snap_num"))), halos=HaloCounts())


def _identity(subvolume: np.ndarray | int, rows: Columns) -> np.ndarray:
    """A key for the halo and birth halo together, which name a galaxy in both kinds of file."""
    halo = scrambled(subvolume * IDS_PER_SUBVOLUME + rows["halo_index"])
    return (halo >> np.uint64(1)).view(np.int64) ^ rows["birthhaloid"]


def _keyed_histories(file: HistoryFile, part: range, subvolume: int) -> Iterator[Columns]:
    for rows in file.read(part):
        yield rows | {KEY: _identity(subvolume, rows)}


def _keyed_galaxies(load: functools.partial[Columns], redshift: float) -> Iterator[Columns]:
    rows = load()
    rows = select(rows, np.abs(rows["redshift"] - redshift) < 1e-3)
    key = _identity(rows["galaxy_id"] // IDS_PER_SUBVOLUME, rows)
    own = ("redshift", "halo_index", "birthhaloid", "snap_num")
    yield {n: v for n, v in rows.items() if n not in own} | {KEY: key, _FOUND: key >= 0}


def _redshifts(histories: Spilled, _: object) -> np.ndarray:
    return np.unique(read_piece(histories.piece, names=["redshift"])["redshift"])


def _histories(batch: Spilled, subvolume: int, ending: Ending) -> Iterator[Batch]:
    rows = batch.load()
    del rows[KEY]
    rows.setdefault("galaxy_id", subvolume * IDS_PER_SUBVOLUME + batch.row_numbers)
    is_other = rows[LEAVE_OUT + OTHER_REDSHIFT] = rows["redshift"] != ending.redshift
    if _FOUND in rows:
        rows[f"{LEAVE_OUT}not in the galprop file"] = ~rows.pop(_FOUND)
    formed = rows.pop("formed")
    formed[is_other] = 0
    yield Batch(histories=rows | {"sfr_full": ending.rates(formed, batch.path)})
