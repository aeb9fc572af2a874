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
    "halo_mass_history": "M_main_progenitor",
    "stellar_mass_history": "SM_main_progenitor",
}
_CHUNK = re.compile(r"sfh_catalog_[\d.]+?\.(\d+)\.txt(\.gz|\.bz2)?", re.IGNORECASE)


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

    parts = []
    for snapshot, catalogs in sorted(by_snapshot.items()):
        _check(catalogs, scales, options)
        its_steps = steps if snapshot == last else None
        mappings = [_mapping(catalog, options, simulation, its_steps) for catalog in catalogs]
        reads = [
            (mapping.table.path, functools.partial(mapping.read, part))
            for mapping in mappings
            for part in mapping.parts()
        ]
        batches = spill_all(f"parse-{snapshot}", reads, scratch)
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


def _check(catalogs: list[_Catalog], scales: np.ndarray, options: MappingOptions) -> None:
    for catalog in catalogs:
        if not np.allclose(catalog.scales, scales[: len(catalog.scales)], rtol=1e-5):
            raise SfhdaskError(
                f"{catalog.path} lists other scale factors than the other files. Ingest the files "
                "of one simulation at a time."
            )
    matches = [_CHUNK.fullmatch(Path(catalog.path).name) for catalog in catalogs]
    found = {int(match[1]) for match in matches if match}
    missing = sorted(set(range(max(found, default=0))) - found)
    if missing and not options.allow_partial:
        raise SfhdaskError(
            f"Found {len(found)} files like {catalogs[0].path}, and expected at least "
            f"{max(found) + 1}: the chunks {listing(missing)} are missing. Fetch them, or read "
            "what is there with --allow-partial."
        )


def _mapping(
    catalog: _Catalog, options: MappingOptions, simulation: Simulation, steps: Steps | None
) -> Mapping:
    column = _SCALARS | {n: c for n, c in _MOTION.items() if catalog.find(c)} | options.column
    if steps:
        present = {n: block for n, block in _BLOCKS.items() if catalog.find(f"{block}_0")}
        column = {n: f"{block}_0:{block}_{steps.last}" for n, block in present.items()} | column
    unit = {name: _VARIABLES[name].units for name in column if name in _SCALARS | _BLOCKS}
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
    tracks = {name: rows.pop(name) for name in _BLOCKS if name in rows}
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
