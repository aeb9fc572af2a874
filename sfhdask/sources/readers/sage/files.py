"""The two kinds of SAGE file, opened as the same tables."""

import bisect
import functools
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.files import listing
from sfhdask.sources.ingest.units import GADGET_MASS
from sfhdask.sources.readers.hdf5 import open_hdf5, read_rows
from sfhdask.sources.readers.record_layouts import Layout, read_layouts
from sfhdask.sources.readers.records import SnapshotFile, file_numbers
from sfhdask.sources.readers.sage.galaxies import SageOptions, SnapshotRows
from sfhdask.sources.readers.sage.input_trees import tasks_cover_box
from sfhdask.sources.simulation import Simulation, simulation_for
from sfhdask.store.pieces import Columns

_UNITS = {"UnitMass_in_g": 1.989e43, "UnitLength_in_cm": 3.08568e24}

LAYOUT_FILE = "record_layout.csv"
LAYOUT = Layout.declared(
    [
        ("int", "SnapNum Type"),
        ("long long", "GalaxyIndex CentralGalaxyIndex"),
        ("int", "SAGEHaloIndex SAGETreeIndex"),
        ("long long", "SimulationHaloIndex"),
        ("int", "mergeType mergeIntoID mergeIntoSnapNum"),
        ("float", "dT Pos[3] Vel[3] Spin[3]"),
        ("int", "Len"),
        (
            "float",
            """Mvir CentralMvir Rvir Vvir Vmax VelDisp ColdGas StellarMass BulgeMass HotGas
            EjectedMass BlackHoleMass ICS MetalsColdGas MetalsStellarMass MetalsBulgeMass
            MetalsHotGas MetalsEjectedMass MetalsICS SfrDisk SfrBulge SfrDiskZ SfrBulgeZ
            DiskScaleRadius Cooling Heating QuasarModeBHaccretionMass TimeOfLastMajorMerger
            TimeOfLastMinorMerger OutflowRate infallMvir infallVvir infallVmax""",
        ),
        ("char", "padding[4]"),
    ],
    "SAGE's default layout",
)


@dataclass(frozen=True)
class Run:
    simulation: Simulation
    shares: list[dict[int, SnapshotRows]]
    """For each set of trees that SAGE ran on its own, the table of each snapshot."""
    whole_box: bool
    file_factor: int | None = None
    """What a tree file's number is multiplied by in GalaxyIndex, if the files say."""


def open_binary(paths: list[Path], options: SageOptions) -> Run:
    simulation = simulation_for(options)

    @functools.cache
    def layouts(folder: Path) -> list[Layout]:
        path = options.layout or folder / LAYOUT_FILE
        return read_layouts(path) if path.is_file() else [LAYOUT]

    files = [SnapshotFile.open(path, layouts(path.parent), simulation) for path in paths]
    shares: dict[int | Path, dict[int, SnapshotRows]] = {}
    for file in files:
        if file.snapshot is not None:
            key = file.path if file.number is None else file.number
            shares.setdefault(key, {})[file.snapshot] = file
    chosen = [f for f in files if f.snapshot is None or options.wants_snapshot(f.snapshot)]
    tasks = file_numbers([(f.path, f.number, f.redshift) for f in chosen], options)
    whole_box = tasks is not None and tasks_cover_box(chosen, tasks, simulation.n_files)
    return Run(simulation, list(shares.values()), whole_box)


@dataclass(frozen=True)
class _Group:
    path: Path
    snapshot: int
    rows: int
    redshift: float
    names: Collection[str]
    indices_per_tree: int

    def read(self, names: Collection[str], start: int, stop: int) -> Columns:
        with open_hdf5(self.path) as file:
            group = file[f"Snap_{self.snapshot}"]
            return {name: read_rows(group, name, start, stop) for name in names}

    def trees(self, start: int, stop: int) -> np.ndarray:
        # Not from NumGalsPerTreePerSnap, which in real files overcounts some trees.
        return self.read(["GalaxyIndex"], start, stop)["GalaxyIndex"] // self.indices_per_tree

    def first_row(self, tree: int) -> int:
        with open_hdf5(self.path) as file:
            indices = file[f"Snap_{self.snapshot}/GalaxyIndex"]
            return bisect.bisect_left(indices, tree * self.indices_per_tree, hi=self.rows)


def open_hdf5_run(paths: list[Path], options: SageOptions) -> Run:
    parts = list({p.resolve(): p for path in paths for p in _parts(path, options)}.values())
    if not parts:
        raise SfhdaskError(f"None of the files that {paths[0]} links to is there. Fetch them too.")
    headers, shares, covered = [], [], 0.0
    for path in parts:
        with open_hdf5(path) as file:
            _check_units(path, file["Header/Runtime"].attrs)
            headers.append(_header(file))
            covered += float(file["Header/Runtime"].attrs["frac_volume_processed"])
            n_tree_files = file["Header/Simulation"].attrs.get("num_simulation_tree_files")
            file_factor = file["TreeInfo"].attrs.get("FileNr_Mulfac")
            shares.append(_groups(path, file))
        if headers[-1] != headers[0] or shares[-1].keys() != shares[0].keys():
            raise SfhdaskError(
                f"{parts[0]} and {path} differ in their simulation or snapshots. Give the files "
                "of one run only."
            )
    simulation = simulation_for(options, headers[0])
    # SAGE's fraction is of the tree files that it was told of, which need not be the whole box.
    whole_box = math.isclose(covered, 1, rel_tol=1e-6) and simulation.n_files in (
        None,
        n_tree_files,
    )
    return Run(simulation, shares, whole_box, file_factor)


def _parts(path: Path, options: SageOptions) -> list[Path]:
    """A master file stands for the parts that it links to."""
    with open_hdf5(path) as file:
        links = [file.get(name, getlink=True) for name in file if name.startswith("Core_")]
    parts = [path.parent / Path(link.filename).name for link in links if hasattr(link, "filename")]
    found = sorted(filter(Path.is_file, parts), key=lambda part: (len(part.name), part.name))
    if len(found) < len(parts) and not options.allow_partial:
        missing = listing(part.name for part in parts if part not in found)
        raise SfhdaskError(
            f"Found {len(found)} of the {len(parts)} files that {path} links to. Fetch {missing}, "
            "or read the rest with --allow-partial."
        )
    return found if parts else [path]


def _check_units(path: Path, runtime: Mapping[str, Any]) -> None:
    for name, usual in _UNITS.items():
        if not math.isclose(runtime.get(name, usual), usual, rel_tol=1e-2):
            raise SfhdaskError(
                f"{path} has {name} = {runtime[name]:g}, so its units are unknown. sfhdask reads "
                f"SAGE's usual {usual:g}. Rerun SAGE with that, or ingest the data as a table."
            )


def _header(file: h5py.File) -> dict[str, Any]:
    attrs = file["Header/Simulation"].attrs
    return {
        "h": float(attrs["hubble_h"]),
        "omega_m": float(attrs["omega_matter"]),
        "box_size": float(attrs["box_size"]),
        "particle_mass": float(attrs.get("particle_mass", 0)) * GADGET_MASS or None,
        "scale_factors": (1 / (1 + file["Header/snapshot_redshifts"][:])).tolist(),
    }


def _groups(path: Path, file: h5py.File) -> dict[int, SnapshotRows]:
    redshifts = np.round(file["Header/snapshot_redshifts"][:], 12) + 0.0
    snapshots = sorted(int(name[5:]) for name in file if re.fullmatch("Snap_[0-9]+", name))
    names = list(file[f"Snap_{snapshots[-1]}"]) if snapshots else []
    per_tree = int(file["TreeInfo"].attrs["ForestNr_Mulfac"])
    counts = {s: int(file[f"Snap_{s}"].attrs["num_gals"]) for s in snapshots}
    return {s: _Group(path, s, n, float(redshifts[s]), names, per_tree) for s, n in counts.items()}
