"""What SAGE's output shows of the halo trees that it was run on."""

import bisect
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from sfhdask.sources.readers.records import SnapshotFile
from sfhdask.sources.readers.sage.galaxies import SnapshotRows

_INDICES_PER_TREE_FILE = 10**15  # in GalaxyIndex, for LHalo trees
_SAMPLE_ROWS = 4096
_FEWEST_HALOS = 10


def tasks_cover_box(
    files: Sequence[SnapshotFile], tasks: Collection[object], n_tree_files: int | None
) -> bool:
    """Whether binary files hold the whole box.

    Each is the output of one task, and the tasks share out the tree files' trees in order. No file
    says how many tasks there were.
    """
    if not n_tree_files or set(tasks) != set(range(len(tasks))):
        return False
    rows_at: Counter[float] = Counter()
    for file in files:
        rows_at[file.redshift] += file.rows
    [(fullest, n_rows)] = rows_at.most_common(1)
    chosen = [file for file in files if file.redshift == fullest]
    stem = chosen[0].path.name.rpartition("_")[0] if chosen else ""
    if any(file.path.with_name(f"{stem}_{len(tasks)}").exists() for file in chosen):
        return False
    by_task = {file.number: _rows_by_tree_file(file) for file in chosen}
    rows = sum(by_task.values(), Counter[int]())
    if rows.keys() != set(range(n_tree_files)):
        return False
    if all(own.keys() == {task} for task, own in by_task.items()):
        return True
    # One more task would have had to fit in what is left of the last tree file.
    last = rows.pop(n_tree_files - 1)
    return bool(rows) and last + n_rows / len(tasks) > max(rows.values())


def _rows_by_tree_file(file: SnapshotFile) -> Counter[int]:
    def tree_file(row: int) -> int:
        index = file.read(["GalaxyIndex"], row, row + 1)["GalaxyIndex"][0]
        return int(index) // _INDICES_PER_TREE_FILE

    counts: Counter[int] = Counter()
    start = 0
    while start < file.rows:
        number = tree_file(start)
        stop = bisect.bisect_right(range(file.rows), number, lo=start + 1, key=tree_file)
        counts[number] += stop - start
        start = stop
    return counts


def halo_mass_definition(tables: Sequence[SnapshotRows], file_factor: int | None) -> str:
    """Mvir is the virial mass in consistent-trees, and M200c in the other kinds of tree.

    SAGE numbers no files in consistent-trees text. And as those trees count no particles, it
    works out Len from Mvir, whereas the two scatter about each other in other trees.
    """
    if file_factor == 0:
        return "vir"
    table = max(tables, key=lambda table: table.rows)
    if "Len" not in table.names:
        return "200c"
    rows = table.read(["Type", "Len", "Mvir"], 0, min(table.rows, _SAMPLE_ROWS))
    is_host = (rows["Type"] == 0) & (rows["Len"] > 0) & (rows["Mvir"] > 0)
    count, mass = rows["Len"][is_host], rows["Mvir"][is_host].astype(float)
    if len(np.unique(count)) < _FEWEST_HALOS:
        return "200c"
    particle_mass = mass[count.argmax()] / count.max()
    is_derived = np.abs(mass / particle_mass - count) <= 1 + 1e-3 * count
    return "vir" if is_derived.mean() > 0.95 else "200c"
