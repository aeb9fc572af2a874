"""A run's files: a folder for each snapshot and subvolume, with its galaxies and histories."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.files import listing
from sfhdask.sources.readers.hdf5 import open_hdf5
from sfhdask.store.scratch import Scratch, Spill

_RUN = {
    "h": "cosmology/h",
    "omega_m": "cosmology/omega_m",
    "omega_b": "cosmology/omega_b",
    "sigma8": "cosmology/sigma8",
    "n_s": "cosmology/n_s",
    "box_size": "run_info/lbox",
    "particle_mass": "run_info/particle_mass",
}


@dataclass(frozen=True)
class File:
    path: Path
    run: dict[str, float]
    """The cosmology and the box, as keys of a ``Simulation``."""
    model: str
    snapshot: int
    redshift: float
    subvolumes: list[int]
    volume: float
    """Of those subvolumes, in (Mpc/h)^3."""
    rows: int
    steps: list[list[float]] | None
    """In a file of histories: the redshift at the end of each step, and its width in Gyr."""


@dataclass(frozen=True)
class Output:
    """What one shark process wrote at one snapshot."""

    galaxies: File
    histories: File | None


def open_outputs(paths: Sequence[Path], scratch: Scratch) -> dict[int, list[Output]]:
    """The outputs of each snapshot, in order."""
    headers = scratch.map("headers", _header, paths)
    files = [File(path, **header) for path, header in zip(paths, headers, strict=True)]
    for file in files:
        if (file.run, file.model) != (files[0].run, files[0].model):
            raise SfhdaskError(
                f"{files[0].path} and {file.path} differ in their model, cosmology or box. Give "
                "the files of one run only."
            )
    galaxies = _by_place([file for file in files if file.steps is None])
    histories = _by_place([file for file in files if file.steps is not None])
    if alone := [file.path for place, file in histories.items() if place not in galaxies]:
        raise SfhdaskError(
            f"{alone[0]} holds histories, but no masses or types. Give the galaxies.hdf5 beside "
            "it as well, or their folder."
        )
    outputs = defaultdict(list)
    for place, file in sorted(galaxies.items()):
        outputs[file.snapshot].append(Output(file, histories.get(place)))
    return outputs


def shared_volume(outputs: dict[int, list[Output]], allow_partial: bool) -> float | None:
    """The volume in (Mpc/h)^3, which is known if every snapshot has the same subvolumes."""
    held = {s: {n for o in own for n in o.galaxies.subvolumes} for s, own in outputs.items()}
    every = set.union(*held.values())
    for snapshot, subvolumes in held.items():
        if subvolumes != every:
            if allow_partial:
                return None
            raise SfhdaskError(
                f"Snapshot {snapshot}, as in {outputs[snapshot][0].galaxies.path}, lacks subvolume "
                f"{listing(sorted(every - subvolumes))}, which another snapshot has. Fetch it, or "
                "read what is there, with no volume, with --allow-partial."
            )
    return sum(output.galaxies.volume for output in outputs[max(outputs)])


def _by_place(files: list[File]) -> dict[tuple[int, ...], File]:
    """By snapshot and subvolumes, none of which may be in two files."""
    counts = Counter((file.snapshot, number) for file in files for number in file.subvolumes)
    for (snapshot, number), count in counts.items():
        if count > 1:
            both = [f.path for f in files if f.snapshot == snapshot and number in f.subvolumes]
            raise SfhdaskError(
                f"{both[0]} and {both[1]} both hold subvolume {number} of snapshot {snapshot}, so "
                "its galaxies would be duplicates. Give just one of them."
            )
    return {(file.snapshot, *file.subvolumes): file for file in files}


def _header(path: Path, spill: Spill) -> dict[str, Any]:
    with open_hdf5(path) as file:
        info = file["run_info"]
        steps = [file[n][:].tolist() for n in ("redshifts", "delta_t")] if "disks" in file else None
        run = {key: _number(file[name]) for key, name in _RUN.items() if name in file}
        return {
            "run": {key: value for key, value in run.items() if value > 0},
            "model": str(info.attrs.get("model_name")),
            "snapshot": int(info["snapshot"][()]),
            "redshift": _number(info["redshift"]),
            "subvolumes": sorted(info["batches"][:].tolist()),
            "volume": _number(info["effective_volume"]),
            # A subvolume without galaxies may have no datasets.
            "rows": len(file.get("galaxies/id_galaxy", ())),
            "steps": steps,
        }


def _number(dataset: h5py.Dataset) -> float:
    """The decimal that a float32 stands for, so that h is 0.73 and not 0.7300000191."""
    return float(str(dataset[()]))
