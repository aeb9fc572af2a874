"""Each galaxy's central in a snapshot file, which has no IDs but gives the way to the central."""

import numpy as np

from sfhdask.sources.readers.records import SnapshotFile, header_integers

HOST_FIELDS = "Type", "Pos", "DistanceToCentralGal", "CentralMvir"

_TOLERANCE = 1e-2  # Mpc/h, well above the rounding of float32 positions


def host_rows(file: SnapshotFile, start: int, stop: int, box_size: float | None) -> np.ndarray:
    """The row of each of these rows' central, or -1."""
    from scipy.spatial import KDTree  # slow to import

    first, last = _whole_trees(file, start, stop)
    rows = file.read(HOST_FIELDS, first, last)
    is_central, mass = rows["Type"] == 0, rows["CentralMvir"]
    hosts = np.where(is_central, np.arange(first, last), -1)
    satellites = np.flatnonzero(~is_central)
    centrals = np.flatnonzero(is_central & np.isin(mass, np.unique(mass[satellites])))
    targets = rows["Pos"][satellites].astype(float) + rows["DistanceToCentralGal"][satellites]
    places = rows["Pos"][centrals].astype(float)
    if box_size:
        targets, places = targets % box_size % box_size, places % box_size % box_size
    if len(centrals) and np.isfinite(targets).all() and np.isfinite(places).all():
        tree = KDTree(places, boxsize=box_size, balanced_tree=False, compact_nodes=False)
        _, nearest = tree.query(targets, distance_upper_bound=_TOLERANCE)
        hosts[satellites] = np.append(first + centrals, -1)[nearest]
    return hosts[start - first : stop - first]


def _whole_trees(file: SnapshotFile, start: int, stop: int) -> tuple[int, int]:
    """The nearest rows around these at which trees begin, since a halo lies within one."""
    [n_trees] = header_integers(file.path, 1)
    starts = np.cumsum([0, *header_integers(file.path, 2 + n_trees)[2:]])
    return int(starts[starts <= start][-1]), int(starts[starts >= stop].min(initial=file.rows))
