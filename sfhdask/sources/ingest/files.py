"""Find the input files, and check them all before any is read."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sfhdask.errors import SfhdaskError
from sfhdask.store.digest import digest
from sfhdask.store.location import PathLike

Inputs = PathLike | Iterable[PathLike]


def find_files(inputs: Inputs, pattern: str) -> list[Path]:
    """Expand folders and wildcards. A file that is named twice is listed once."""
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not given:
        raise SfhdaskError("No input was given. Name the files to read, or their folder.")
    matches = {os.fspath(entry): _matches(Path(entry).expanduser()) for entry in given}
    if missing := [name for name, paths in matches.items() if not paths]:
        raise SfhdaskError(f"No such file or folder: {listing(missing)}. Check the path.")
    files = [
        file for paths in matches.values() for path in paths for file in _within(path, pattern)
    ]
    return sorted({file.resolve(): file for file in files}.values(), key=_numeric_order)


def check_order(inputs: Inputs, pattern: str) -> None:
    """Files are read in the order of their names, so a list of values must follow that too."""
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    as_given = [file for entry in given for file in find_files(entry, pattern)]
    if as_given != (files := find_files(given, pattern)):
        raise SfhdaskError(
            f"The files are read in the order {listing(file.name for file in files)}, and were "
            "given in another. Name them in that order, and list their redshifts to match."
        )


def stamp(files: Iterable[Path]) -> str:
    """A digest that changes when any of the files does."""
    states = [(str(file), (state := file.stat()).st_size, state.st_mtime_ns) for file in files]
    return digest(repr(states).encode())


def listing(items: Iterable[Any], most: int = 10) -> str:
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _matches(path: Path) -> list[Path]:
    names = [path] if path.exists() else glob.glob(str(path))  # noqa: PTH207
    # A link keeps its own name and folder, which say what the file is.
    return [Path(name).parent.resolve() / Path(name).name for name in names]


def _within(path: Path, pattern: str) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = []
    for folder, below, names in os.walk(path.resolve(), followlinks=True):
        below[:] = [name for name in below if not re.search(r"^\.|\.zarr(\.work)?$", name)]
        visible = (name for name in names if not name.startswith("."))
        files += [Path(folder, name) for name in visible if re.fullmatch(pattern, name, re.I)]
    if not files:
        raise SfhdaskError(
            f"{path} holds no files named like those of this format. Check the format, or name "
            "the files themselves."
        )
    return files


def _numeric_order(path: Path) -> list[Any]:
    runs = re.split(r"([0-9]+)", str(path))
    return [int(run) if position % 2 else run for position, run in enumerate(runs)]
