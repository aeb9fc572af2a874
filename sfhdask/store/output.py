"""An output store: refuse to clobber it, resume it, or replace it, and mark it complete last."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from sfhdask.compute.passes import LostClusterError, Passes, finish, together
from sfhdask.errors import DamagedStoreError, SfhdaskError, SfhdaskWarning, as_asked
from sfhdask.row_index import without_row_index
from sfhdask.store.array import remove_array
from sfhdask.store.differences import group_differences
from sfhdask.store.digest import digest
from sfhdask.store.files import (
    OUR_PAGE,
    PARTIAL,
    as_json,
    holds_ours,
    remove_metadata,
    remove_partial_files,
    remove_working_files,
)
from sfhdask.store.fingerprint import array_digest, changed_variables
from sfhdask.store.location import PathLike, filesystem, is_local, locate
from sfhdask.store.lock import Lock, locked
from sfhdask.store.manifest import read_manifest
from sfhdask.store.reading import array_names, open_group
from sfhdask.store.record import GroupRecord, Kind, Recipe, Record, read_record
from sfhdask.store.users_arrays import misfits, rows_digest, set_aside
from sfhdask.store.writing import write_group
from sfhdask.version import __version__

_VERSION = "sfhdask_version"
_PREMISES = {"seed": "seed", "first_sample": "first sample", "catalog_groups": "catalogue"}


class OutputExistsError(SfhdaskError):
    """The store is complete as asked for, or else was made with some ``change``."""

    def __init__(self, url: str, change: str | None = None) -> None:
        super().__init__(url, change)
        self.url, self.change = url, change

    def __str__(self) -> str:
        state = f"was made with {self.change}" if self.change else "is complete"
        return as_asked(
            f"{self.url} already exists, and {state}. "
            "Choose another output, or replace this one with --overwrite."
        )


class EditedStoreError(OutputExistsError):
    """The store is damaged, and mending it would undo a user's edit."""

    def __str__(self) -> str:
        return as_asked(
            f"{self.url} is damaged: {self.change}, and mending would undo that edit. Restore the "
            "damaged files from a copy, or give --overwrite to write the store afresh."
        )


@contextlib.contextmanager
def claim(
    path: PathLike,
    kind: Kind,
    recipes: Mapping[str, Recipe],
    *,
    overwrite: bool = False,
    page: str | None = None,
) -> Iterator[Output]:
    """Lock a store in order to write the groups named in ``recipes``.

    Work that an interrupted command left is kept if its recipes are the same. Nothing is removed
    before the first write, so input that fails earlier costs the old store nothing. A ``page`` is
    drawn from the store afterwards, so without it there is work left to do.
    """
    check_outside_stores(locate(path))
    with locked(locate(path)) as lock:
        output = Output(lock, kind, recipes, overwrite=overwrite)
        output.find_pending()
        if page and holds_ours(page, OUR_PAGE):
            output.derived_files = [page]
        if output.is_complete and (output.derived_files or not page):
            raise OutputExistsError(output.url)
        with output.tidying_after_refusal():
            yield output
        output.complete()


def check_outside_stores(url: str) -> None:
    for folder in Path(url).parents if is_local(url) else ():
        if record := read_record(folder.as_posix()):
            raise SfhdaskError(
                f"{url} would be inside the {record.kind} store {folder}. Choose another output."
            )


class Output:
    """A store being written. Each group in ``pending`` must be written or skipped.

    ``premises`` are what groups that were written by different commands must have in common.
    """

    def __init__(
        self,
        lock: Lock,
        kind: Kind,
        recipes: Mapping[str, Recipe],
        *,
        premises: Mapping[str, Any] | None = None,
        overwrite: bool = False,
    ) -> None:
        self.url = lock.url
        self.notes: dict[str, Any] = {}
        self.pending = list(recipes)
        self.derived_files: list[str] = []
        """Made from the store as it stands, and so removed before it changes."""
        self.has_begun = False
        self._lock = lock
        self._mended: list[str] = []
        self.premises = as_json(premises or {})
        self._recipes = _as_recorded(recipes)
        self._record = _own_record(self.url, kind)
        change = first_change(self._record, recipes, self.premises)
        if change and not overwrite:
            raise OutputExistsError(self.url, change)
        self._is_older = any(
            group.recipe and group.recipe[_VERSION] != __version__
            for group in self._record.groups.values()
        )
        self._replacing = overwrite and (self._record.complete or change is not None)

    @property
    def is_complete(self) -> bool:
        """Whether there is nothing to do but to try again the groups that were skipped."""
        skipped = {name for name, group in self._record.groups.items() if group.skipped}
        return self._record.complete and not self._replacing and skipped.issuperset(self.pending)

    @property
    def earlier_notes(self) -> dict[str, Any]:
        return {} if self._replacing else self._record.notes

    def find_pending(self) -> None:
        """Verify what is already stored, so as to keep the groups that are whole."""
        intact = finish(together({name: self._is_intact(name) for name in self._recipes}))
        self.pending = [name for name in self._recipes if not intact[name]]
        if self._is_older and not (self._replacing or self.is_complete):
            raise OutputExistsError(self.url, "an earlier sfhdask, so this one cannot mend it")
        if self._mended:
            more = f", and {len(self._mended) - 1:,} more" if self._mended[1:] else ""
            text = f"Putting back what was first written, since {self._mended[0]}{more}."
            warnings.warn(text, SfhdaskWarning, stacklevel=1)

    def is_begun(self, name: str) -> bool:
        """Whether an earlier command left chunks of a pending group, which will be kept."""
        self._begin()
        return bool(self._record.groups[name].variables)

    def write(self, name: str, dataset: xr.Dataset) -> Passes[None]:
        dataset = without_row_index(dataset)
        resume = self.is_begun(name)
        group = GroupRecord(self._recipes[name], [str(n) for n in dataset.variables])
        location, earlier = f"{self.url}/{name}", self._record.replaced.get(name)
        if earlier:
            clashing = misfits(location, earlier["arrays"], dataset)
            set_aside(self.url, name, clashing)
            earlier["arrays"] = [array for array in earlier["arrays"] if array not in clashing]
        self._note(name, group)
        group.attributes = yield from write_group(self.url, name, dataset, resume=resume)
        if earlier and earlier["rows"] not in (None, rows_digest(location)):
            set_aside(self.url, name, earlier["arrays"])
        self._record.replaced.pop(name, None)
        if self._record.kind == "catalog":
            group.digests = {v: array_digest(f"{self.url}/{name}/{v}") for v in group.variables}
        group.finished = True
        self._note(name, group)

    def skip(self, name: str, reason: str) -> None:
        """Record why a group cannot be made."""
        self._begin()
        self._note(name, GroupRecord(self._recipes[name], skipped=reason))

    def read(self, name: str) -> xr.Dataset:
        """Open a finished group, whether or not the store is complete."""
        group = self._record.groups[name]
        return open_group(self.url, name, group.variables, group.attributes)

    def scratch(self, name: str) -> str:
        """A folder for a group's working files, which lasts until the store is complete."""
        return f"{self.url}.work/{digest([name, self._recipes[name], self.premises])}"

    def complete(self) -> None:
        self._begin()
        groups = self._record.groups
        assert all(groups[name].finished or groups[name].skipped for name in self._recipes)
        for name in [n for n, group in groups.items() if not (group.finished or group.skipped)]:
            self._remove(name)  # begun by an earlier command, and not asked of this one
        for name, earlier in self._record.replaced.items():  # groups that are no more
            set_aside(self.url, name, earlier["arrays"])
        self._record.replaced = {}
        remove_working_files(self.url)
        remove_partial_files(self.url)
        self._record.notes |= as_json(self.notes)
        self._record.complete = True
        self._save()

    @contextlib.contextmanager
    def tidying_after_refusal(self) -> Iterator[None]:
        """Working files are worth keeping only if the same command can go on to succeed."""
        try:
            yield
        except (SfhdaskError, FileNotFoundError, PermissionError, IsADirectoryError) as error:
            can_resume = isinstance(error, LostClusterError | DamagedStoreError)
            if not (can_resume or self.has_begun):
                remove_working_files(self.url)
            raise

    def _is_intact(self, name: str) -> Passes[bool]:
        group = self._record.groups.get(name)
        if self._replacing or group is None or group.recipe is None or not group.finished:
            return False
        location = f"{self.url}/{name}"
        found = yield from group_differences(location, group, names=group.variables)
        damage = [d.text for d in found if d.kind == "damage"]
        if not damage:
            return True
        edits = [d.text for d in found if d.kind == "edit"] + [
            f"{location}/{variable} has been replaced"
            for variable in group.variables
            if (manifest := read_manifest(f"{location}/{variable}")) and manifest.is_users
        ]
        if edits:
            raise EditedStoreError(self.url, f"{damage[0]}. But {edits[0]}")
        self._mended += damage
        return False

    def _begin(self) -> None:
        if self.has_begun:
            return
        self.has_begun = True
        for fs, path in map(filesystem, self.derived_files):
            fs.rm_file(path)
        self._record.complete = False
        groups = self._record.groups
        if self._replacing:
            self._record.notes, self._record.premises = {}, {}
            for name, group in groups.items():
                location = f"{self.url}/{name}"
                users = [array for array in array_names(location) if array not in group.variables]
                if users and name not in self._record.replaced:
                    self._record.replaced[name] = {"arrays": users, "rows": rows_digest(location)}
                group.recipe = None
        self._record.premises = _merged(self._record.premises, self.premises)
        self._record.notes |= as_json(self.notes)
        self._save()
        for name in [name for name, group in groups.items() if group.recipe is None]:
            self._remove(name)
        for name in self.pending:
            groups.setdefault(name, GroupRecord(self._recipes[name])).finished = False
        self._save()

    def _note(self, name: str, group: GroupRecord) -> None:
        self._record.groups[name] = group
        self._save()

    def _save(self) -> None:
        self._lock.check()
        self._record.save(self.url)

    def _remove(self, name: str) -> None:
        """Delete the variables that sfhdask wrote, and any folders that this leaves empty."""
        fs, root = filesystem(self.url)
        remove_metadata(f"{self.url}/{name}")
        for variable in self._record.groups.pop(name).variables:
            remove_array(f"{self.url}/{name}/{variable}")
        while name and not any(other.startswith(f"{name}/") for other in self._record.groups):
            remove_metadata(f"{self.url}/{name}")
            with contextlib.suppress(OSError):
                fs.rmdir(f"{root}/{name}")
            name = name.rpartition("/")[0]


def _own_record(url: str, kind: Kind) -> Record:
    """The record to carry on from, after checking that the place is sfhdask's to write."""
    record = read_record(url)
    if record is not None and record.kind != kind:
        raise SfhdaskError(f"{url} is a {record.kind} store. Choose another output.")
    fs, path = filesystem(url)
    if record is None and fs.exists(path):
        names = [entry.rsplit("/", 1)[1] for entry in fs.ls(path, detail=False)]
        if fs.isfile(path) or not all(PARTIAL.fullmatch(n) for n in names):
            raise SfhdaskError(
                f"{url} already exists and sfhdask did not write it, so it will not be replaced. "
                "Choose another output, or remove it yourself."
            )
    return record or Record(kind)


def first_change(
    record: Record, recipes: Mapping[str, Recipe], premises: Mapping[str, Any]
) -> str | None:
    """In words, one way in which what is stored differs from what is now asked for."""
    recipes, premises = _as_recorded(recipes), as_json(premises)
    if change := _changed_premise(record.premises, premises):
        return change
    for name, group in record.groups.items():
        # Results can gain steps, whereas a catalogue's groups all come from one recipe.
        if group.recipe is None or (name not in recipes and record.kind == "results"):
            continue
        earlier, wanted = group.recipe, recipes.get(name) or next(iter(recipes.values()))
        if record.kind == "catalog" and record.complete and earlier[_VERSION] != __version__:
            # A catalogue of an earlier release stands, if the options that both know agree.
            shared = earlier.keys() & wanted.keys() - {_VERSION}
            earlier, wanted = ({key: r[key] for key in shared} for r in (earlier, wanted))
        if change := _difference(earlier, wanted):
            return f"{change} for {name}"
    return None


def _changed_premise(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """Later runs may add samples and variables, but change none that an earlier one had."""
    for key, words in _PREMISES.items():
        if key in earlier and earlier[key] != now.get(key, earlier[key]):
            return f"a different {words}"
    for name in sorted(earlier.get("catalog", {}).keys() & now.get("catalog", {}).keys()):
        then, found = earlier["catalog"][name], now["catalog"][name]
        if then["attributes"] != found["attributes"]:
            return f"a different catalogue ({name} attributes)"
        if changed := changed_variables(then, found):
            return f"a different catalogue ({name}/{changed[0]})"
    for name, sample in earlier.get("samples", {}).items():
        for key, value in now.get("samples", {}).get(name, {}).items():
            if sample.get(key, value) != value:
                what = "history" if key == "history" else "selection"
                return f"a different {what} for the sample {name!r}"
    return None


def _merged(earlier: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Of nested tables that agree wherever both have a key."""
    shared = [key for key, value in now.items() if isinstance(value, dict) and key in earlier]
    return earlier | now | {key: _merged(earlier[key], now[key]) for key in shared}


def _as_recorded(recipes: Mapping[str, Recipe]) -> dict[str, Recipe]:
    return {name: as_json(r) | {_VERSION: __version__} for name, r in recipes.items()}


def _difference(old: Any, new: Any, name: str = "") -> str | None:
    if old == new:
        return None
    if isinstance(old, dict) and isinstance(new, dict):
        changes = (_difference(old.get(key), new.get(key), key) for key in {**old, **new})
        return next(filter(None, changes), None)
    detail = f"{name} = {old!r}, not {new!r},"
    return detail if len(detail) < 120 else f"different {name}"
