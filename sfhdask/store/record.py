"""A store's record of itself, in the root attributes: its kind, groups and what is finished."""

from dataclasses import dataclass, field
from typing import Any, Literal

from sfhdask.errors import DamagedStoreError, SfhdaskError
from sfhdask.store.files import as_json, read_metadata, write_group_metadata
from sfhdask.store.location import filesystem, reaching
from sfhdask.store.version_1 import upgraded_record

FORMAT_VERSION = 2

Kind = Literal["catalog", "results", "comparison"]
Recipe = dict[str, Any]
"""Everything that decides a group's contents, as JSON values."""


@dataclass
class GroupRecord:
    recipe: Recipe | None  # None while the group is being removed
    variables: list[str] = field(default_factory=list)
    finished: bool = False
    skipped: str | None = None  # why there is no such group
    digests: dict[str, str] = field(default_factory=dict)  # of a catalogue's variables, as written
    attributes: dict[str, Any] | None = None  # a copy, as xarray erases a group's own so easily


@dataclass
class Record:
    kind: Kind
    format_version: int = FORMAT_VERSION
    complete: bool = False
    groups: dict[str, GroupRecord] = field(default_factory=dict)
    premises: dict[str, Any] = field(default_factory=dict)  # what all the groups must agree on
    notes: dict[str, Any] = field(default_factory=dict)
    replaced: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each group that is being written afresh, its user's arrays and the rows they were for."""

    def save(self, url: str) -> None:
        """Replace the root metadata. Only a complete store has a consolidated copy of the rest."""
        try:
            attributes = read_metadata(url)["attributes"]  # a user may have added some
        except FileNotFoundError:
            attributes = {}
        self.format_version = FORMAT_VERSION
        record = vars(self) | {"groups": {name: vars(group) for name, group in self.groups.items()}}
        attributes["sfhdask"] = as_json(record)
        write_group_metadata(url, attributes, consolidate=self.complete)


def read_record(url: str) -> Record | None:
    """The record at ``url``, or None where sfhdask has written nothing."""
    with reaching(url):
        fs, path = filesystem(url)
        if not fs.exists(f"{path}/zarr.json"):
            return None
    try:
        stored: Any = read_metadata(url).get("attributes", {}).get("sfhdask")
        if stored is None:
            return None
        if stored["format_version"] <= FORMAT_VERSION:
            stored = upgraded_record(stored) if stored["format_version"] == 1 else stored
            groups = {name: GroupRecord(**group) for name, group in stored["groups"].items()}
            return Record(**stored | {"groups": groups})
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DamagedStoreError(
            f"{url}/zarr.json is damaged ({error}). Restore the store from a copy, or delete it "
            "and write it again."
        ) from None
    raise SfhdaskError(
        f"{url} has format version {stored['format_version']}, and this sfhdask reads up to "
        f"{FORMAT_VERSION}. Upgrade sfhdask."
    )
