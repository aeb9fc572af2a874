"""Histories from the rows of merger trees, one row for each galaxy at each snapshot."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.ingest.source import Batch, row_ranges
from sfhdask.sources.simulation import Steps
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import concatenate, select


@dataclass(frozen=True)
class Links:
    """Depth-first IDs: a row's progenitors run to ``last_progenitor``, and its main branch to
    ``main_leaf``."""

    node: np.ndarray
    snapshot: np.ndarray
    last_progenitor: np.ndarray
    main_leaf: np.ndarray
    descendant: np.ndarray | None = None
    """Give this only if no row is filtered out. Every link is then checked."""
    pruned: np.ndarray | None = None
    """Rows off the main branch to leave out of the full history, with their progenitors."""


class Tracks:
    """Some final galaxies' histories, filled in from their progenitors' rows in any order.

    ``instantaneous`` rates are interpolated across a skipped snapshot and averaged over each
    step. Otherwise a rate is already its step's mean, and a skipped step formed nothing.
    """

    def __init__(self, n_galaxies: int, steps: Steps, *, instantaneous: bool) -> None:
        self._steps, self._instantaneous = steps, instantaneous
        shape = (n_galaxies, steps.last + 1)
        self.full = np.zeros(shape)  # float64, as a cluster's sum has very many terms
        self._main, self._halo, self._stars = np.zeros((3, *shape), np.float32)
        self._state = np.zeros(shape, np.uint8)

    def add(self, galaxy: Any, on_main: Any, snapshot: Any, rows: Columns) -> None:
        """Add rows, each to the final galaxy with that position, or to none for -1."""
        from sfhdask.kernels.trees import deposit

        def column(values: Any, dtype: Any) -> np.ndarray:
            return np.ascontiguousarray(np.broadcast_to(values, len(galaxy)), dtype)

        deposit(
            column(galaxy, np.int32),
            column(on_main, bool),
            column(snapshot, np.int32),
            *(column(rows.get(n, 0), np.float32) for n in ("sfr", "halo_mass", "stellar_mass")),
            column(rows.get("is_central", True), bool),
            *(self.full, self._main, self._halo, self._stars, self._state.ravel()),
        )

    def add_rates(self, galaxy: np.ndarray, on_main: np.ndarray, snapshot: int, sfr: Any) -> None:
        """Add star formation at a snapshot where these galaxies have no row."""
        np.add.at(self.full[:, snapshot], galaxy[galaxy >= 0], sfr[galaxy >= 0])
        self._main[galaxy[on_main], snapshot] = sfr[on_main]

    def histories(self, final: Columns, *, only_main: bool = False) -> Columns:
        """The final galaxies' own columns, and the histories of those that they have."""
        from sfhdask.kernels.trees import SATELLITE, bridge_gaps

        main_branch = self._main, self._halo, self._stars, self._state.ravel()
        bridge_gaps(self._steps.ages, self._instantaneous, *main_branch)
        mean = step_means if self._instantaneous else np.asarray
        tracks = [
            ("sfr", "sfr_main", mean(self._main)),
            *([] if only_main else [("sfr", "sfr_full", mean(self.full.astype(np.float32)))]),
            ("halo_mass", "halo_mass_history", self._halo),
            ("stellar_mass", "stellar_mass_history", self._stars),
            ("is_central", "satellite_history", self._state == SATELLITE),
        ]
        first = self._steps.first
        return final | {name: track[:, first:] for needs, name, track in tracks if needs in final}


def step_means(rates: np.ndarray) -> np.ndarray:
    """Mean rates over each step by the trapezoid rule, from rates at the steps' ends.

    Time is the last axis. The first step starts from a rate of zero.
    """
    means = rates * 0.5
    means[..., 1:] += rates[..., :-1] * 0.5
    return means


def walk_trees(
    links: Links,
    rows: Columns,
    steps: Steps,
    *,
    path: Path | str,
    instantaneous: bool,
    more: Callable[[int], Iterable[tuple[Links, Columns]]] | None = None,
) -> Columns:
    """The histories of those ``rows`` that are at the last snapshot. Rows are in ID order.

    The rows may begin and end anywhere in a tree. ``more(n)`` yields the ``n`` rows that follow
    them, in blocks, so that a tree of any size is walked in bounded memory.
    """
    from sfhdask.kernels.trees import GALAXY, LAST, PREVIOUS, label_rows

    is_final = links.snapshot == steps.last
    n_galaxies = int(np.count_nonzero(is_final))
    tracks = Tracks(n_galaxies, steps, instantaneous=instantaneous)
    walk, node_at = np.full(5, -1), np.full(steps.last + 1, -2)
    sfr_at = np.zeros(steps.last + 1, np.float32)

    def advance(links: Links, rows: Columns) -> None:
        def ids(values: Any) -> np.ndarray:
            return np.ascontiguousarray(() if values is None else values, np.int64)

        galaxy, on_main = np.empty(len(links.node), np.int32), np.empty(len(links.node), np.uint8)
        snapshot = np.ascontiguousarray(links.snapshot, np.int32)
        broken = label_rows(
            *(ids(links.node), snapshot, ids(links.last_progenitor), ids(links.main_leaf)),
            ids(links.descendant),
            np.ascontiguousarray(() if links.pruned is None else links.pruned, bool),
            np.ascontiguousarray(rows["sfr"], np.float32),
            *(steps.ages, links.descendant is not None, walk, node_at, sfr_at, galaxy, on_main),
            tracks.full if instantaneous else tracks.full[:0],
        )
        if broken >= 0:
            raise broken_link(path, f"the row with ID {links.node[broken]} does not fit its tree")
        assert walk[GALAXY] < n_galaxies
        tracks.add(galaxy, on_main.view(bool), snapshot, rows)

    advance(links, rows)
    if more is not None and walk[PREVIOUS] < walk[LAST]:
        for block in more(int(walk[LAST] - walk[PREVIOUS])):
            advance(*block)
    if links.descendant is not None and walk[PREVIOUS] < walk[LAST]:
        raise broken_link(path, f"the file ends before the progenitor with ID {walk[LAST]}")
    return tracks.histories(select(rows, is_final))


def tree_batch(
    read: Callable[[int, int], tuple[Links, Columns]],
    own: range,
    n_rows: int,
    steps: Steps,
    options: IngestOptions,
    *,
    path: Path,
    instantaneous: bool,
    present: int | None = None,
) -> Batch:
    """The population in a file's ``own`` rows, and the histories that end among them.

    ``present`` is the snapshot of z = 0, if the trees reach it. Histories that end before it get
    their ``descendant_id``.
    """
    links, rows = read(own.start, own.stop)
    if len(disordered := np.flatnonzero(links.node[1:] <= links.node[:-1])):
        raise broken_link(
            path, f"the ID {links.node[disordered[0] + 1]} is a duplicate or out of order"
        )

    def more(count: int) -> Iterable[tuple[Links, Columns]]:
        for start, stop in row_ranges(min(count, n_rows - own.stop)):
            yield read(own.stop + start, own.stop + stop)

    population = histories = None
    if options.wants("population"):
        population = select(rows, (links.snapshot >= steps.first) & (links.snapshot <= steps.last))
    if options.wants("histories"):
        histories = walk_trees(
            links, rows, steps, path=path, instantaneous=instantaneous, more=more
        )
        if present is not None and steps.last < present:
            earlier = _ancestry(read, own.start, links, present, path)
            histories |= descendants(earlier, (links, rows), steps.last, present)
    return Batch(population, histories)


def _ancestry(
    read: Callable[[int, int], tuple[Links, Columns]],
    row: int,
    links: Links,
    present: int,
    path: Path,
) -> list[tuple[Links, Columns]]:
    """The descendants of a block's first row up to z = 0, which lie before it, in ID order."""
    chain: list[tuple[Links, Columns]] = []
    while links.snapshot[0] < present and links.descendant is not None:
        node, wanted = int(links.node[0]), int(links.descendant[0])
        if wanted < 0:
            break
        row -= node - wanted  # a tree's IDs have no gaps
        if wanted >= node or row < 0 or (block := read(row, row + 1))[0].node[0] != wanted:
            raise broken_link(path, f"the descendant of the row with ID {node} is not in its tree")
        chain.insert(0, block)
        links = block[0]
    return chain


def descendants(
    earlier: Iterable[tuple[Links, Columns]],
    block: tuple[Links, Columns],
    snapshot: int,
    present: int,
) -> Columns:
    """What each of a block's rows at ``snapshot`` has become at ``present``.

    Of the rows before the block, those at ``present`` and the pruned ones are needed, in ID order.
    """

    def needed(links: Links, rows: Columns) -> Columns:
        pruned = np.zeros(len(links.node), bool) if links.pruned is None else links.pruned
        pruned = pruned & (links.snapshot >= snapshot) & (links.snapshot < present)
        columns = {"id": rows["galaxy_id"], "node": links.node, "snapshot": links.snapshot}
        columns |= {"last": links.last_progenitor, "leaf": links.main_leaf, "pruned": pruned}
        return select(columns, pruned | (links.snapshot == snapshot) | (links.snapshot == present))

    rows = concatenate([needed(*each) for each in (*earlier, block)])
    node, position = rows["node"], np.arange(len(rows["node"]))
    # Depth first, a row can only belong to the last z = 0 galaxy before it.
    owner = np.maximum.accumulate(np.where(rows["snapshot"] == present, position, -1))
    is_inside = (owner >= 0) & (node <= rows["last"][owner])
    fates = {"descendant_id": np.where(is_inside, rows["id"][owner], -1)}
    if block[0].pruned is not None:
        is_cut = rows["pruned"] & (node > rows["leaf"][owner])
        cut_to = np.maximum.accumulate(np.where(is_cut, rows["last"], -1))
        fates["will_be_disrupted"] = is_inside & (node <= cut_to)
    return select(fates, (rows["snapshot"] == snapshot) & (node >= block[0].node[0]))


def are_disjoint(spans: Iterable[tuple[float, float]]) -> bool:
    """Whether files, each in ID order from its first ID to its last, can share no ID."""
    return all(early[1] < late[0] for early, late in pairwise(sorted(spans)))


def broken_link(path: Path | str, cause: str) -> SfhdaskError:
    return SfhdaskError(
        f"{path} has a broken tree link: {cause}. The file is damaged or was cut or filtered, so "
        "fetch it again."
    )


def unmarked_disruptions(path: Path | str, flag: str) -> SfhdaskError:
    return SfhdaskError(
        f"{path} lacks {flag}, which marks the disrupted satellites that full histories leave "
        f"out. Get the data with {flag}, or count every progenitor with --disrupted."
    )
