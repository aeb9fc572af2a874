"""How a store differs from what sfhdask wrote, whether by damage or by a user's edit."""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from sfhdask.compute.passes import Passes, together
from sfhdask.compute.reduction import Reduction, add
from sfhdask.errors import DamagedStoreError
from sfhdask.store.array import CheckedArray, reporting_damage
from sfhdask.store.digest import digest
from sfhdask.store.files import read_metadata
from sfhdask.store.manifest import MANIFEST, read_manifest, stored_checksums
from sfhdask.store.reading import array_names
from sfhdask.store.record import GroupRecord, Record

Kind = Literal["damage", "edit", "note"]
"""An edit is whole, and is used as it stands. A note changes nothing that sfhdask reads."""

_CHUNKS_A_TASK = 16


@dataclass(frozen=True)
class Difference:
    kind: Kind
    text: str


def store_differences(url: str, record: Record) -> Passes[list[Difference]]:
    """Read every chunk of every finished group."""
    groups = {name: group for name, group in record.groups.items() if group.finished}
    found = yield from together({n: group_differences(f"{url}/{n}", g) for n, g in groups.items()})
    return [difference for differences in found.values() for difference in differences]


def group_differences(
    location: str, group: GroupRecord, names: Collection[str] = ()
) -> Passes[list[Difference]]:
    """Of the attributes and of the arrays in ``names``, by default all."""
    names = names or dict.fromkeys([*group.variables, *array_names(location)])
    arrays = yield from together({n: _of_array(f"{location}/{n}", n, group) for n in names})
    return [*_of_attributes(location, group), *(d for found in arrays.values() for d in found)]


def _of_attributes(location: str, group: GroupRecord) -> list[Difference]:
    try:
        with reporting_damage(location):
            stored = read_metadata(location)["attributes"]
    except DamagedStoreError as error:
        return [_damage(error)]
    written = group.attributes or {}
    changed = [
        key for key in written if digest(stored.get(key, written[key])) != digest(written[key])
    ]
    found = [Difference("edit", f"{location} has another {key} attribute") for key in changed]
    if erased := [key for key in written if key not in stored]:
        text = f"{location} has lost the attributes {', '.join(erased)}; sfhdask uses its own copy"
        found.append(Difference("note", text))
    if written and (added := [key for key in stored if key not in {*written, "coordinates"}]):
        found.append(Difference("edit", f"{location} has new attributes: {', '.join(added)}"))
    return found


def _of_array(url: str, name: str, group: GroupRecord) -> Passes[list[Difference]]:
    manifest = read_manifest(url)
    if not (manifest or name in group.variables):
        return [Difference("note", f"{url} was added by another program, and cannot be checked")]
    try:
        array = CheckedArray(url)
    except DamagedStoreError as error:
        return [_damage(error)]
    keys = array.chunk_keys()
    read = Reduction(functools.partial(_read, array), add, name="verify")
    batches = [
        range(len(keys))[i : i + _CHUNKS_A_TASK] for i in range(0, len(keys), _CHUNKS_A_TASK)
    ]
    damage = dict((yield read.over_items(batches))) if keys else {}
    found, now = list(damage.values()), stored_checksums(url, keys)
    if manifest is None:
        if not damage and group.digests.get(name) not in (None, digest(list(now.values()))):
            found.append(Difference("edit", f"{url} has been rewritten"))
        if group.attributes:  # which came with manifests
            found.append(Difference("damage", f"{url}/{MANIFEST} is missing or unreadable"))
        return found
    if array.metadata_digest != manifest.metadata:
        found.append(Difference("edit", f"{url} has another shape, type or attributes"))
    edited = (k for i, k in enumerate(keys) if i not in damage and now[k] != manifest.chunks.get(k))
    found += [Difference("edit", f"{url}/{key} has been rewritten") for key in edited]
    return found


def _read(array: CheckedArray, indices: range) -> list[tuple[int, Difference]]:
    found = []
    for index in indices:
        try:
            array.read_chunk(index)
        except DamagedStoreError as error:
            found.append((index, _damage(error)))
    return found


def _damage(error: DamagedStoreError) -> Difference:
    return Difference("damage", getattr(error, "finding", str(error)))
