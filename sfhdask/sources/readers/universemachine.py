"""UniverseMachine's ``sfh_catalog`` text files."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sfhdask.catalog.schema import POSITIONS, VELOCITIES
from sfhdask.errors import SfhdaskError
from sfhdask.options import validated
from sfhdask.sources.ingest.files import listing
from sfhdask.sources.ingest.source import Batch, Part, Reader, Source
from sfhdask.sources.ingest.trees import step_means
from sfhdask.sources.simulation import Simulation, Steps, simulation_for
from sfhdask.sources.tables.clock import Clock
from sfhdask.sources.tables.mapping import MAPPABLE, Mapping, extra_variables, map_columns
from sfhdask.sources.tables.options import MappingOptions
from sfhdask.sources.tables.spills import KEY, Spilled, join, spill_all
from sfhdask.sources.tables.text import TextTable
from sfhdask.store.pieces import Columns, read_piece
from sfhdask.store.scratch import Scratch
from sfhdask.variables import Variable

_VARIABLES = MAPPABLE.extended(Variable(KEY, "1", "ID of the host halo", dtype="int64"))
_SCALARS = {
    "galaxy_id": "ID",
    KEY: "UPID",
    "stellar_mass": "SM",
    "halo_mass": "Mnow",
    "sfr": "SFR",
}
_MOTION = dict(zip([*POSITIONS, *VELOCITIES], ["X", "Y", "Z", "VX", "VY", "VZ"], strict=True))
_BLOCKS = {
    "sfr_full": "SFH",
    "sfr_main": "SFR_main_progenitor",
    "peak_halo_mass_history": "M_main_progenitor",
    "stellar_mass_history": "SM_main_progenitor",
}
_TRACKS = {*_BLOCKS, "halo_mass_history"}
_CHUNK = re.compile(r"sfh_catalog_[\d.]+?\.(\d+)\.txt(\.gz|\.bz2)?", re.IGNORECASE)
_SMALLEST_CELL = 20  # Mpc/h; no void is empty on this scale
_FEWEST_IN_CELL = 100  # on average, for an empty cell to mean anything
_MOST_CELLS = 16  # along a side; the chunks of a box are larger than these


class _Catalog(TextTable):
    """Its header names a block of columns, one for each scale factor, by a single word."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        names = self._header_line(r"(id\b.*)").split()
        try:
            self.scales = np.array(self._header_line("scale list:(.*)").split(), float)
            validated(Simulation, {"scale_factors": self.scales.tolist()})
        except ValueError as error:
            raise SfhdaskError(f"{path} has a damaged list of scale factors. {error}") from None
        expanded = []
        for name in names:
            stem, is_block = name.partition("(")[0], "num_scales" in name.lower()
            expanded += [f"{stem}_{i}" for i in range(len(self.scales))] if is_block else [stem]
        self.rename(expanded)

    def _header_line(self, pattern: str) -> str:
        for line in self.comments:
            if match := re.fullmatch(rf"#\s*{pattern}", line, re.IGNORECASE):
                return match[1]
        raise SfhdaskError(
            f"{self.path} lacks the header of an sfh_catalog file, with its #ID and #scale list "
            "lines. Give the files as UniverseMachine wrote them, or use the table format."
        )


def _plan(files: list[Path], options: MappingOptions, scratch: Scratch) -> Source:
    simulation = simulation_for(options)
    by_snapshot: dict[int, list[_Catalog]] = defaultdict(list)
    for catalog in map(_Catalog, files):
        if options.wants_snapshot(len(catalog.scales) - 1):
            by_snapshot[len(catalog.scales) - 1].append(catalog)
    if not by_snapshot:
        return Source([], simulation)
    last = max(by_snapshot)
    scales = by_snapshot[last][0].scales
    steps = None
    if options.wants("histories"):
        steps = Steps(options.snapshot_range[0], last, simulation.age(1 / scales - 1))
    n_chunks = 1 + max(max(_chunks(catalogs), default=-1) for catalogs in by_snapshot.values())

    parts = []
    for snapshot, catalogs in sorted(by_snapshot.items()):
        _check(catalogs, scales, n_chunks, options)
        its_steps = steps if snapshot == last else None
        mappings = [_mapping(catalog, options, simulation, its_steps) for catalog in catalogs]
        reads = [
            (mapping.table.path, functools.partial(mapping.read, part))
            for mapping in mappings
            for part in mapping.parts()
        ]
        batches = spill_all(f"parse-{snapshot}", reads, scratch)
        if snapshot == last and options.covers_box and mappings[0].fields.keys() >= {*POSITIONS}:
            _check_filled(batches, catalogs, simulation, scratch)
        hosts = [functools.partial(_halos, batch) for batch in batches]
        parts += [
            Part(batch.path, functools.partial(_galaxies, batch, its_steps))
            for batch in join(f"hosts-{snapshot}", batches, hosts, scratch)
        ]
    return Source(
        parts,
        simulation,
        whole_box=options.covers_box,
        grid=steps.grid if steps else None,
        halo_mass_definition="vir",
        choices={"sfr_full": "SFH, without the stars lost to the intracluster light"},
        extras=extra_variables(mappings[0].fields, _VARIABLES),
    )


def _chunks(catalogs: list[_Catalog]) -> set[int]:
    matches = [_CHUNK.fullmatch(Path(catalog.path).name) for catalog in catalogs]
    return {int(match[1]) for match in matches if match}


def _check(
    catalogs: list[_Catalog], scales: np.ndarray, n_chunks: int, options: MappingOptions
) -> None:
    for catalog in catalogs:
        if not np.allclose(catalog.scales, scales[: len(catalog.scales)], rtol=1e-5):
            raise SfhdaskError(
                f"{catalog.path} lists other scale factors than the other files. Ingest the files "
                "of one simulation at a time."
            )
    found = _chunks(catalogs)
    missing = sorted(set(range(n_chunks)) - found)
    if found and missing and not options.allow_partial:
        raise SfhdaskError(
            f"Found {len(found)} files like {catalogs[0].path}, and expected at least "
            f"{n_chunks}: the chunks {listing(missing)} are missing. Fetch them, or read "
            "what is there with --allow-partial."
        )


def _check_filled(
    batches: list[Spilled], catalogs: list[_Catalog], simulation: Simulation, scratch: Scratch
) -> None:
    """No file says how many chunks there are, but missing last ones leave a hole in the box."""
    assert simulation.box_size is not None
    n_rows = sum(batch.piece[2] for batch in batches)
    limits = simulation.box_size / _SMALLEST_CELL, np.cbrt(n_rows / _FEWEST_IN_CELL), _MOST_CELLS
    if (n_cells := int(min(limits))) < 2:
        return
    count = functools.partial(_count_in_cells, simulation.box_size / simulation.little_h, n_cells)
    counts = scratch.map("cells", count, batches, np.asarray)
    if empty := np.count_nonzero(counts < 0.01 * counts.mean()):
        raise SfhdaskError(
            f"The {len(catalogs)} files like {catalogs[0].path} leave at least "
            f"{empty / counts.size:.1%} of the box empty, so the last chunks are missing or "
            "--box-size is wrong. Fetch them, or read what is there with --allow-partial."
        )


def _count_in_cells(side: float, n_cells: int, batch: Spilled, _: object) -> list[int]:
    rows = read_piece(batch.piece, names=POSITIONS)
    places = np.stack([rows[name] for name in POSITIONS])
    cells = np.floor(places[:, np.isfinite(places).all(axis=0)] * (n_cells / side)).astype(int)
    flat = np.ravel_multi_index(tuple(cells), (n_cells,) * 3, mode="wrap")
    return np.bincount(flat, minlength=n_cells**3).tolist()


def _mapping(
    catalog: _Catalog, options: MappingOptions, simulation: Simulation, steps: Steps | None
) -> Mapping:
    column = _SCALARS | {n: c for n, c in _MOTION.items() if catalog.find(c)} | options.column
    if steps:
        present = {n: block for n, block in _BLOCKS.items() if catalog.find(f"{block}_0")}
        if column["halo_mass"].lower() == "mpeak" and "peak_halo_mass_history" in present:
            present["halo_mass_history"] = present.pop("peak_halo_mass_history")
        column = {n: f"{block}_0:{block}_{steps.last}" for n, block in present.items()} | column
    unit = {name: _VARIABLES[name].units for name in column if name in {*_SCALARS, *_TRACKS}}
    unit |= {name: "Mpc/h" for name in POSITIONS if name in column}
    unit |= {name: "km/s" for name in VELOCITIES if name in column}
    given = options.model_copy(update={"column": column, "unit": unit | options.unit})
    fields = map_columns(catalog, given, simulation.h, {}, _VARIABLES)
    redshift = round(1 / float(catalog.scales[-1]) - 1, 12) + 0.0
    return Mapping(catalog, fields, Clock(simulation), redshift)


def _halos(batch: Spilled) -> Iterator[Columns]:
    rows = read_piece(batch.piece, names=["galaxy_id", "halo_mass"])
    yield {KEY: rows["galaxy_id"], "host_halo_mass": rows["halo_mass"]}


def _galaxies(batch: Spilled, steps: Steps | None) -> Iterator[Batch]:
    rows = batch.load()
    rows["host_id"] = rows.pop(KEY)
    is_central = rows["is_central"] = rows["host_id"] < 0
    hosts = rows.get("host_halo_mass", np.nan)
    rows["host_halo_mass"] = np.where(is_central, rows["halo_mass"], hosts)
    tracks = {name: rows.pop(name) for name in sorted(_TRACKS) if name in rows}
    if steps is None:
        yield Batch(rows)
        return
    for name, track in tracks.items():
        track = track.reshape(len(track), -1)
        tracks[name] = (step_means(track) if name.startswith("sfr") else track)[:, steps.first :]
    yield Batch(rows, rows | tracks)


READER = Reader(
    "UniverseMachine sfh_catalog text files.",
    MappingOptions,
    _plan,
    r"sfh_catalog_.*\.txt(\.gz|\.bz2)?",
)
