"""Tell the kinds of file apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import row_ranges
from sfhdask.sources.readers.hdf5 import open_hdf5
from sfhdask.store.scratch import Scratch, Spill

CUTOUTS_PER_PART = 128

_GROUPS = r"(?:fof_subhalo_tab_|groups_|groupcat-)([0-9]+)(?:\.([0-9]+))?\.hdf5"
_SNAPSHOT = r"snap(?:shot)?_([0-9]+)(?:\.([0-9]+))?\.hdf5"
_SUPPLEMENT = r"hih2_galaxy_([0-9]+)\.hdf5"
_TREES = r"(tree_extended(\.[0-9]+)?|(sublink|mpb).*|.*mpb)\.hdf5"
PATTERN = rf"{_GROUPS}|{_SNAPSHOT}|{_SUPPLEMENT}|{_TREES}|(cutout|stars).*\.hdf5"

Chunks = dict[int, Path]
"""The files of one snapshot, by number."""


@dataclass(frozen=True)
class Files:
    """The keys are snapshot numbers."""

    groups: dict[int, Chunks] = field(default_factory=dict)
    snapshots: dict[int, Chunks] = field(default_factory=dict)
    supplements: dict[int, Path] = field(default_factory=dict)
    trees: list[Path] = field(default_factory=list)
    cutouts: list[Path] = field(default_factory=list)


def sort_out(paths: list[Path], scratch: Scratch) -> Files:
    """By name, but for the files of single subhalos, which their users name."""
    files, others = Files(), list[Path]()
    for path in paths:
        if match := re.search(_GROUPS, path.name, re.I):
            earlier = files.groups.setdefault(int(match[1]), {}).setdefault(
                int(match[2] or 0), path
            )
        elif match := re.match(_SNAPSHOT, path.name, re.I):
            earlier = files.snapshots.setdefault(int(match[1]), {}).setdefault(
                int(match[2] or 0), path
            )
        elif match := re.search(_SUPPLEMENT, path.name, re.I):
            earlier = files.supplements.setdefault(int(match[1]), path)
        else:
            (files.trees if re.fullmatch(_TREES, path.name, re.I) else others).append(
                earlier := path
            )
        if earlier != path:
            raise SfhdaskError(
                f"{earlier} and {path} are the same part of a snapshot, so their galaxies would "
                "be duplicates. Give the files of one run only."
            )
    runs = [others[a:b] for a, b in row_ranges(len(others), CUTOUTS_PER_PART)]
    are_cutouts = [flag for run in scratch.map("kinds", _are_cutouts, runs) for flag in run]
    for path, is_cutout in zip(others, are_cutouts, strict=True):
        (files.cutouts if is_cutout else files.trees).append(path)
    return files


def _are_cutouts(paths: Sequence[Path], spill: Spill) -> list[bool]:
    def is_cutout(path: Path) -> bool:
        with open_hdf5(path) as file:
            return "Header" in file and "CutoutID" in file["Header"].attrs

    return [is_cutout(path) for path in paths]
