"""Read and write a store's files whole."""

import contextlib
import glob
import io
import json
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.store.buffers import empty_bytes
from sfhdask.store.location import filesystem, is_local, without_secrets

METADATA = "zarr.json"
REPORT = "report.html"
OUR_PAGE = b'<meta name="generator" content="sfhdask'
PARTIAL = re.compile(r".+\.[0-9a-f]{32}\.partial")
"""The name of a file that is being written, by this module or by Zarr."""
_REMOVALS = 5


def read_bytes(url: str) -> np.ndarray:
    """As a read-only array, since NumPy's huge pages make that three times as fast as ``bytes``."""
    if not is_local(url):
        fs, path = filesystem(url)
        return np.frombuffer(fs.cat_file(path), "u1")
    with Path(url).open("rb") as file:
        content = empty_bytes(os.fstat(file.fileno()).st_size)
        content = content[: file.readinto(content.data)]
    content.flags.writeable = False
    return content


@contextlib.contextmanager
def replacing(url: str) -> Iterator[BinaryIO]:
    """A user's file, written whole. What a killed attempt left of it is removed."""
    if is_local(url):
        path = Path(url)
        path.parent.mkdir(parents=True, exist_ok=True)
        for earlier in path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 32}.partial"):
            earlier.unlink(missing_ok=True)
    with appearing_whole(url) as file:
        yield file


@contextlib.contextmanager
def appearing_whole(url: str) -> Iterator[BinaryIO]:
    """A file to write, in a folder that exists, which takes its name only when it is whole."""
    if not is_local(url):  # an upload appears whole or not at all
        content = io.BytesIO()
        yield content
        fs, path = filesystem(url)
        fs.pipe_file(path, content.getvalue())
        return
    partial = Path(f"{url}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(url)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(partial)):
            raise
        raise OSError(error.errno, error.strerror, url) from None
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(url: str, *parts: bytes) -> None:
    if is_local(url):
        Path(url).parent.mkdir(parents=True, exist_ok=True)
    with appearing_whole(url) as file:
        file.writelines(parts)


def holds_ours(url: str, signature: bytes) -> bool:
    """Whether there is a file that sfhdask wrote, and may replace. Anyone else's is an error."""
    fs, path = filesystem(url)
    content = fs.cat_file(path) if fs.exists(path) else b""
    if content and signature not in content:
        raise SfhdaskError(
            f"{url} already exists and sfhdask did not write it, so it will not be replaced. "
            "Move it, or choose another folder."
        )
    return bool(content)


def files_below(url: str) -> list[str]:
    """Their paths from the folder. fsspec would ask for each local file's size, which is slow."""
    fs, path = filesystem(url)
    if not is_local(url):
        return [file.removeprefix(f"{path}/") for file in fs.find(path)]
    return [
        f"{folder}/{name}"[len(url) + 1 :].replace(os.sep, "/")
        for folder, _, names in os.walk(url, followlinks=True)
        for name in names
    ]


def remove_partial_files(url: str) -> None:
    """Those that a killed command left anywhere below a folder."""
    for file in files_below(url) if is_local(url) else ():
        if PARTIAL.fullmatch(file.rpartition("/")[2]):
            Path(url, file).unlink(missing_ok=True)


def remove_working_files(store: str) -> None:
    """Remove ``STORE.work``, unless it holds someone else's files."""
    fs, work = filesystem(f"{store}.work")
    for _ in range(_REMOVALS):  # after an error, a cluster's last tasks may still be writing there
        with contextlib.suppress(OSError):
            for folder in fs.ls(work, detail=False):
                if re.fullmatch("[0-9a-f]{16}", folder.rsplit("/", 1)[1]):
                    fs.rm(folder, recursive=True)
            fs.rmdir(work)
        if not fs.exists(work):
            return


def as_json(value: Any) -> Any:
    """The value as it is recorded: lists for tuples, plain numbers, and URLs without secrets."""
    text = json.dumps(value, default=lambda array: array.tolist())
    return _public(json.loads(text)) if "://" in text else json.loads(text)


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {_public(key): _public(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_public(item) for item in value]
    return without_secrets(value) if isinstance(value, str) else value


def read_metadata(url: str) -> dict[str, Any]:
    return json.loads(read_bytes(f"{url}/{METADATA}").tobytes())


def write_metadata(url: str, metadata: dict[str, Any]) -> None:
    write_bytes(f"{url}/{METADATA}", json.dumps(metadata).encode())


def write_group_metadata(
    url: str, attributes: dict[str, Any], *, consolidate: bool = False
) -> None:
    """``consolidate`` adds a copy of all the metadata below, which xarray looks for first."""
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    if consolidate:
        copy = {"kind": "inline", "must_understand": False, "metadata": _metadata_below(url)}
        metadata["consolidated_metadata"] = copy
    write_metadata(url, metadata)


def _metadata_below(url: str) -> dict[str, Any]:
    fs, path = filesystem(url)
    files = [file for file in files_below(url) if file.endswith(f"/{METADATA}")]
    contents = fs.cat_ranges([f"{path}/{file}" for file in files], None, None, on_error="raise")
    names = (file.rpartition("/")[0] for file in files)
    nodes: dict[str, Any] = {}
    for name, content in sorted(zip(names, contents, strict=True)):
        if "/" not in name or name.rpartition("/")[0] in nodes:
            nodes[name] = json.loads(content)
    return nodes


def remove_metadata(url: str) -> None:
    fs, path = filesystem(url)
    if fs.exists(f"{path}/{METADATA}"):
        fs.rm_file(f"{path}/{METADATA}")
