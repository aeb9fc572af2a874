"""Tell whether a store's contents have changed, without reading them."""

from typing import Any

from sfhdask.store.array import CheckedArray
from sfhdask.store.digest import digest
from sfhdask.store.location import filesystem
from sfhdask.store.manifest import read_manifest
from sfhdask.store.reading import open_group
from sfhdask.store.record import GroupRecord

_NOT_CONTENT = ("sfhdask_version", "format_version", "source_files")


def array_digest(url: str) -> str:
    """Of the checksums that end an array's chunks."""
    return digest(list(CheckedArray(url).checksums().values()))


def fingerprints(url: str, name: str, group: GroupRecord) -> dict[str, Any]:
    """A digest of a group's attributes and of each variable, which copying or mending keeps."""
    dataset = open_group(url, name, group.variables, group.attributes)
    attrs = {key: value for key, value in dataset.attrs.items() if key not in _NOT_CONTENT}
    found = {}
    for variable in map(str, dataset.variables):
        location = f"{url}/{name}/{variable}"
        if variable in group.variables:
            value = array_digest(location)
            if value != group.digests.get(variable):  # edited since, unless it is damaged
                CheckedArray(location).verify()
        elif read_manifest(location):
            value = array_digest(location)
        else:  # added by another program, so perhaps without checksums
            fs, path = filesystem(location)
            value = digest([fs.ukey(file) for file in fs.find(path)])
        found[variable] = value
    return {"attributes": digest(attrs), "variables": found}


def changed_variables(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Those that two ``fingerprints`` of a group share, and in which they differ."""
    earlier = then["variables"]
    return [name for name, value in now["variables"].items() if earlier.get(name, value) != value]
