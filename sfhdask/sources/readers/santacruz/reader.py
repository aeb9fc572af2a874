"""The Santa Cruz semi-analytic model: text files, HDF5 subvolumes, and the histories of both."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.files import listing
from sfhdask.sources.ingest.source import Reader, Source
from sfhdask.sources.readers.santacruz.fields import SantaCruzOptions, subvolume_of
from sfhdask.sources.readers.santacruz.subvolumes import describe, plan_hdf5, subvolumes_in
from sfhdask.sources.readers.santacruz.text import plan_text
from sfhdask.sources.simulation import simulation_for
from sfhdask.store.scratch import Scratch
from sfhdask.variables import Variable

_KINDS = re.compile("galprop|haloprop|sfhist", re.IGNORECASE)
_EXTRAS = (
    Variable("halo_index", "1", "row of the host halo in its subvolume"),
    Variable("birthhaloid", "1", "ID of the halo in which the galaxy was born"),
)


def _plan(files: list[Path], options: SantaCruzOptions, scratch: Scratch) -> Source:
    is_hdf5 = [path.suffix.lower() in (".hdf5", ".h5") for path in files]
    if all(is_hdf5):
        paths = [path for path in files if path.name != "sfh.hdf5"] or files
        found = [(path, *entry) for path in paths for entry in subvolumes_in(path)]
        names = [name for _, name, _ in found]
        numbered = zip(found, _numbers(names), strict=True)
        subvolumes = [describe(path, group, number) for (path, _, group), number in numbered]
        _refuse_repeats([(subvolume.path, subvolume.number) for subvolume in subvolumes])
        header = dict(subvolumes[0].header)
        expected = header.pop("nsubvolumes", None)
        simulation = simulation_for(options, header)
        is_whole = _check_count(names, expected, files[0], options) and expected is not None
        parts, ending = plan_hdf5(subvolumes, options, simulation, scratch)
    else:
        files = _with_halo_files(files)
        folders = list(dict.fromkeys(path.parent for path in files))
        names = [subvolume_of(folder) for folder in folders]
        number_of = dict(zip(folders, _numbers(names), strict=True))
        _refuse_repeats([(path, (_kind(path), number_of[path.parent])) for path in files])
        simulation = simulation_for(options)
        # Text files do not say how many subvolumes there are, and one could be a corner of many.
        is_complete = _check_count(names, None, files[0], options)
        is_whole = is_complete and options.box_size is not None
        numbers = {path: number_of[path.parent] for path in files}
        parts, ending = plan_text(numbers, options, simulation, scratch)
    if not ending:
        options.refuse("redshift", "history_unit", because="no histories are read")
    return Source(
        parts,
        simulation,
        whole_box=is_whole and not options.allow_partial,
        grid=ending.grid if ending else None,
        no_histories="there are no sfhist or sfh.hdf5 files with galaxies in them",
        halo_mass_definition="vir",
        h2_includes_helium=options.h2_includes_helium,
        choices={"redshift": ending.redshift} if ending else {},
        extras=_EXTRAS,
        unique_ids=True,
    )


def _kind(path: Path) -> str:
    if not (match := _KINDS.search(path.name)) or path.suffix.lower() in (".hdf5", ".h5"):
        raise SfhdaskError(
            f"{path} is not a text file named like galprop, haloprop or sfhist. Give either such "
            "files, under those names, or HDF5 subvolumes."
        )
    return match[0].lower()


def _with_halo_files(files: list[Path]) -> list[Path]:
    halos = [p.with_name(_KINDS.sub("haloprop", p.name)) for p in files if _kind(p) == "galprop"]
    given = {path.parent for path in files if _kind(path) == "haloprop"}
    halos = [path for path in halos if path.parent not in given]
    if missing := [path for path in halos if not path.is_file()]:
        raise SfhdaskError(
            f"Host halo masses are in {listing(missing)}, which is missing. Fetch it."
        )
    return files + halos


def _numbers(names: Sequence[Any]) -> list[int]:
    """The subvolume i_j_k is number 10,000 i + 100 j + k. Unnamed ones are counted from zero."""
    return [10_000 * i + 100 * j + k for i, j, k in names] if all(names) else [*range(len(names))]


def _refuse_repeats(roles: Sequence[tuple[Path, Any]]) -> None:
    for role, count in Counter(role for _, role in roles).items():
        if count > 1:
            raise SfhdaskError(
                f"{listing(path for path, other in roles if other == role)} are duplicates of one "
                "subvolume. Give the files of one run, with each subvolume in a folder of its own."
            )


def _check_count(
    names: Sequence[Any], expected: int | None, path: Path, options: SantaCruzOptions
) -> bool:
    """Whether no subvolume is known to be missing. They tile a cube."""
    if expected is None:
        expected = (1 + max(map(max, names))) ** 3 if all(names) else len(names)
    if len(names) < expected and not options.allow_partial:
        raise SfhdaskError(
            f"Found {len(names)} subvolumes like {path}, and expected {expected}. Fetch the "
            "others, or read what is there with --allow-partial."
        )
    return len(names) >= expected


READER = Reader(
    "Santa Cruz SAM galprop, haloprop and sfhist text, or HDF5 subvolumes.",
    SantaCruzOptions,
    _plan,
    r".*(galprop|haloprop|sfhist).*\.dat(\.gz|\.bz2)?|(sub)?volume.*\.hdf5",
    side_files=("sfh.hdf5", "haloprop_0-99.dat"),
)
