"""Local paths and fsspec URLs, behind one name that means the same on every worker."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from sfhdask.errors import SfhdaskError

PathLike = str | os.PathLike[str]

_PASSWORD = re.compile(r"(://[^/\s:@]*):(?!\d*/)[^\s]*@")
_WEB_LOGIN = re.compile(r"(https?://)[^/\s]*@")  # a token often stands in for the name
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s=]+=\S*")


def filesystem(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of a located URL, and the path within it."""
    if is_local(url):
        return LocalFileSystem(auto_mkdir=True), url
    return fsspec.url_to_fs(url, use_listings_cache=False)


def is_local(url: str) -> bool:
    return "://" not in url


def locate(path: PathLike) -> str:
    """An absolute path, since workers have other working folders, or the URL as given."""
    if not isinstance(path, str | os.PathLike):
        raise SfhdaskError(f"Give a path or URL here, and not a {type(path).__name__}.")
    text = os.fspath(path).removeprefix("file://")
    return Path(text).expanduser().resolve().as_posix() if is_local(text) else text.rstrip("/")


def without_secrets(text: str) -> str:
    """Any text, less the passwords and signatures of the URLs in it."""
    if "://" not in text:
        return text
    return _QUERY.sub(r"\1", _WEB_LOGIN.sub(r"\1", _PASSWORD.sub(r"\1@", text)))


@contextlib.contextmanager
def reaching(url: str) -> Iterator[None]:
    """Explain a failed first contact with an object store. Each has exceptions of its own."""
    try:
        yield
    except Exception as error:
        if is_local(url) or isinstance(error, SfhdaskError):
            raise
        raise SfhdaskError(
            f"Cannot reach {url}: {error}. Check the URL and your credentials, and that the "
            "fsspec package for it (such as s3fs) is installed."
        ) from None
