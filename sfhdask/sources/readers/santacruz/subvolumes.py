"""HDF5 subvolumes, with their histories in the same file or in ``sfh.hdf5`` beside it."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import HOST_KEY, LEAVE_OUT, Batch, Part, find_columns, row_ranges
from sfhdask.sources.ingest.units import motion, scaled
from sfhdask.sources.readers.hdf5 import open_hdf5, read_rows
from sfhdask.sources.readers.santacruz.fields import (
    IDS_PER_SUBVOLUME,
    MASS_UNIT,
    SantaCruzOptions,
    galaxies,
    halo_batch,
    subvolume_of,
    used_fields,
)
from sfhdask.sources.readers.santacruz.histories import OTHER_REDSHIFT, Ending, bins_around
from sfhdask.sources.simulation import Simulation
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import Scratch, select

_HISTORY_VALUES = 2**23  # in one part
_WINDOW = 2**20  # rows read at once to pick scattered ones


@dataclass(frozen=True)
class Subvolume:
    path: Path
    group: str
    number: int
    history_path: Path | None
    header: dict[str, Any]
    """The expected count of subvolumes, and the cosmology, where the files give them."""


def subvolumes_in(path: Path) -> Iterator[tuple[Any, str]]:
    """The name and group of each subvolume in a file, which may hold many."""
    with open_hdf5(path) as file:
        if "Galprop" in file:
            yield subvolume_of(path) or subvolume_of(path.parent), "/"
        elif groups := [name for name in file if subvolume_of(name)]:
            yield from ((subvolume_of(name), name) for name in groups)
        else:
            raise SfhdaskError(
                f"{path} has no Galprop group. Give subvolume.hdf5 files, or their folder. An "
                "sfh.hdf5 file beside them is read too."
            )


def describe(path: Path, group: str, number: int) -> Subvolume:
    header: dict[str, Any] = {}
    history_path = None
    for candidate in filter(Path.is_file, [path, path.with_name("sfh.hdf5")]):
        with open_hdf5(candidate) as file:
            node = file.get(group, {})
            history_path = candidate if "Histprop" in node else history_path
            stated = {**node["Header"], **node["Header"].attrs} if "Header" in node else {}
            for key in stated.keys() & {"Nsubvolumes", "h", "Omega_m"}:
                header[key.lower()] = np.asarray(stated[key]).item()
    return Subvolume(path, group, number, history_path, header)


def plan_hdf5(
    subvolumes: list[Subvolume], options: SantaCruzOptions, run: Simulation, scratch: Scratch
) -> tuple[list[Part], Ending | None]:
    parts = []
    for subvolume in subvolumes:
        with open_hdf5(subvolume.path) as file:
            node = file[subvolume.group]
            sizes = _Table(node, "Haloprop").length("Mvir"), _Table(node, "Galprop").length("Mstar")
        for read, size in zip((_halos, _population), sizes, strict=True):
            calls = [functools.partial(read, subvolume, options, *r) for r in row_ranges(size)]
            parts += [Part(subvolume.path, call) for call in calls if options.wants("population")]

    having = [s for s in subvolumes if s.history_path and options.wants("histories")]
    if having and len(having) < len(subvolumes) and not options.allow_partial:
        lacking = next(s.path for s in subvolumes if not s.history_path)
        raise SfhdaskError(
            f"Found sfh.hdf5 for {len(having)} subvolumes, and expected {len(subvolumes)}: there "
            f"is none beside {lacking}. Fetch it, or use --only population or --allow-partial."
        )
    surveys = scratch.map("survey", functools.partial(_survey, options), having)
    if not (present := {z for survey in surveys for z in survey["redshifts"]}):
        return parts, None
    bins = bins_around(np.array(surveys[0]["centres"]), str(having[0].history_path))
    ending = Ending.chosen(present, options.redshift, bins, run)
    for subvolume, survey in zip(having, surveys, strict=True):
        if survey["centres"] != surveys[0]["centres"]:
            raise SfhdaskError(f"{subvolume.history_path} has other time bins than the rest.")
        for rows in row_ranges(survey["rows"], max(1, _HISTORY_VALUES // len(bins.time))):
            read = functools.partial(_histories, subvolume, options, ending, *rows)
            parts.append(Part(subvolume.history_path or "", read))
    return parts, ending


class _Table:
    """A group whose datasets bear its name, as in GalpropSfr. Releases differ in letter case."""

    def __init__(self, node: h5py.Group, name: str) -> None:
        self._group, self._prefix = node[name], name
        self._stored = list(self._group)

    def has(self, field: str) -> bool:
        return (self._prefix + field).lower() in map(str.lower, self._stored)

    def length(self, field: str) -> int:
        return len(self._group[self._spelling(field)])

    def take(self, field: str, rows: np.ndarray | range) -> np.ndarray:
        return _take(self._group, self._spelling(field), rows)

    def _spelling(self, field: str) -> str:
        name = self._prefix + field.removeprefix(self._prefix)
        return find_columns([name], self._stored, self._group.file.filename)[0]


def _take(group: h5py.Group, name: str, rows: np.ndarray | range) -> np.ndarray:
    """Rows of a dataset. Scattered ones are read a window at a time, to bound the memory."""
    if isinstance(rows, range):
        return read_rows(group, name, rows.start, rows.stop)
    if not len(rows):
        return read_rows(group, name, 0, 0)
    low, high = int(rows.min()), int(rows.max()) + 1
    if high - low <= _WINDOW:
        return read_rows(group, name, low, high).take(rows - low, axis=0)
    is_low = rows < (low + high) // 2
    lower = _take(group, name, rows[is_low])
    values = np.empty((len(rows), *lower.shape[1:]), lower.dtype)
    values[is_low], values[~is_low] = lower, _take(group, name, rows[~is_low])
    return values


def _galaxies(subvolume: Subvolume, options: SantaCruzOptions, rows: Any) -> tuple[Columns, Any]:
    """These rows' variables, and whether each is at a snapshot that was asked for."""
    with open_hdf5(subvolume.path) as file:
        group, halos = (_Table(file[subvolume.group], name) for name in ("Galprop", "Haloprop"))
        names = used_fields(options)
        if not group.has(names["mhalo"]):
            names["mhalo"] = "Mhalo"  # in some releases
        fields = {field: group.take(name, rows) for field, name in names.items()}
        columns = {name: group.take(name, rows) for name in options.columns}
        columns |= galaxies(fields, options)
        vectors = {name: group.take(name, rows) for name in ("Pos", "Vel") if group.has(name)}
        columns |= motion(vectors, "Pos", "Vel", 1)  # comoving Mpc, with no h
        hosts = columns["halo_index"]
        columns[HOST_KEY] = subvolume.number * IDS_PER_SUBVOLUME + hosts
        columns["host_halo_mass"] = scaled(halos.take("Mvir", hosts), MASS_UNIT)
        snapshot = halos.take("SnapNum", hosts) if options.snapshots else hosts * 0
    numbers = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
    columns["galaxy_id"] = subvolume.number * IDS_PER_SUBVOLUME + numbers
    return columns, options.wants_snapshot(snapshot)


def _population(
    subvolume: Subvolume, options: SantaCruzOptions, start: int, stop: int
) -> Iterator[Batch]:
    yield Batch(select(*_galaxies(subvolume, options, range(start, stop))), halos=HaloCounts())


def _halos(
    subvolume: Subvolume, options: SantaCruzOptions, start: int, stop: int
) -> Iterator[Batch]:
    with open_hdf5(subvolume.path) as file:
        halos = _Table(file[subvolume.group], "Haloprop")
        redshift, mass, snapshot = (
            halos.take(name, range(start, stop)) for name in ("Redshift", "Mvir", "SnapNum")
        )
    wanted = options.wants_snapshot(snapshot)
    yield halo_batch(redshift[wanted], scaled(mass[wanted], MASS_UNIT))


def _links(subvolume: Subvolume, start: int, stop: int) -> np.ndarray:
    with open_hdf5(subvolume.history_path or "") as file:
        links = _Table(file[subvolume.group], "Linkprop")
        return links.take("toGalprop", range(start, stop)).astype(np.int64)


def _survey(options: SantaCruzOptions, subvolume: Subvolume, _: object) -> dict[str, Any]:
    """How many histories there are, their time bins, and the redshifts at which they end."""
    with open_hdf5(subvolume.history_path or "") as file:
        node = file[subvolume.group]
        n_rows, header = _Table(node, "Histprop").length("SFH"), node["Header"]
        centres = np.asarray((header if "SFH_tbins" in header else header.attrs)["SFH_tbins"])
    redshifts: set[float] = set()
    for rows in row_ranges(n_rows):
        columns, wanted = _galaxies(subvolume, options, _links(subvolume, *rows))
        redshifts.update(np.unique(columns["redshift"][wanted]).tolist())
    return {"rows": n_rows, "centres": centres, "redshifts": sorted(redshifts)}


def _histories(
    subvolume: Subvolume, options: SantaCruzOptions, ending: Ending, start: int, stop: int
) -> Iterator[Batch]:
    columns, _ = _galaxies(subvolume, options, _links(subvolume, start, stop))
    is_other = columns[LEAVE_OUT + OTHER_REDSHIFT] = columns["redshift"] != ending.redshift
    formed = np.zeros((stop - start, len(ending.bins.time)), np.float32)
    if not is_other.all():
        with open_hdf5(subvolume.history_path or "") as file:
            histories = _Table(file[subvolume.group], "Histprop")
            formed = scaled(histories.take("SFH", range(start, stop)), MASS_UNIT)
        formed[is_other] = 0
    rates = ending.rates(formed, str(subvolume.history_path))
    yield Batch(histories=columns | {"sfr_full": rates})
