import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfhdask import SfhdaskError
from sfhdask.sources.ingest import source
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.ingest.trees import Links, tree_batch, walk_trees
from sfhdask.sources.simulation import Steps
from sfhdask.store.scratch import concatenate, select
from tests.sources.native_files import follow_links, ids_of, mock_forest

AGES = np.cumsum(np.random.default_rng(0).uniform(0.1, 1, 16))


def table(forest, first_id=6 * 10**16):
    ids = ids_of(forest, first_id)
    links = {"node": ids["own"], "snapshot": forest["snapshot"].copy()}
    links |= {name: ids[name] for name in ("last_progenitor", "main_leaf", "descendant")}
    rows = {"galaxy_id": ids["own"], "sfr": forest["sfr"], "stellar_mass": forest["stars"]}
    return links, rows | {"is_central": forest["central"]}


def walk(links, rows, steps, size=10**6, instantaneous=True):
    def read(start, stop):
        cut = [{name: v[start:stop] for name, v in columns.items()} for columns in (links, rows)]
        return Links(**cut[0]), cut[1]

    n_rows, how = len(links["node"]), {"path": "trees", "instantaneous": instantaneous}
    ranges = (range(*ends) for ends in source.row_ranges(n_rows, size))
    batches = [tree_batch(read, own, n_rows, steps, IngestOptions(), **how) for own in ranges]
    return concatenate([batch.histories for batch in batches])


@given(
    st.integers(0, 999), st.integers(0, 5), st.integers(8, 15), st.integers(3, 300), st.booleans()
)
def test_walks_match_link_following_however_rows_are_cut(seed, first, last, size, instantaneous):
    forest = mock_forest(6, 15, seed, merger_chance=0.2, skip_chance=0.2)
    steps = Steps(first, last, AGES[: last + 1])
    histories = walk(*table(forest), steps, size, instantaneous)
    roots = np.flatnonzero(forest["snapshot"] == last)
    assert (histories["galaxy_id"] - 6 * 10**16).tolist() == roots.tolist()
    for row, root in enumerate(roots):
        expected = follow_links(forest, root, steps.ages, instantaneous=instantaneous)
        expected["stellar_mass_history"] = expected.pop("stars")
        for name, values in expected.items():
            np.testing.assert_allclose(histories[name][row], values[first:], rtol=1e-5)


def test_a_skipped_snapshot_keeps_the_earlier_satellite_state():
    links = Links(np.arange(2), np.array([3, 1]), np.ones(2), np.ones(2), np.array([-1, 0]))
    rows = {"sfr": np.ones(2), "is_central": np.array([True, False])}
    histories = walk_trees(links, rows, Steps(0, 3, AGES[:4]), path="", instantaneous=False)
    assert histories["satellite_history"].tolist() == [[False, True, True, False]]
    assert histories["sfr_main"].tolist() == [[0, 1, 0, 1]]


def test_filtered_rows_are_placed_by_id():
    forest = mock_forest(8, 15, merger_chance=0.2)
    links, rows = table(forest)
    del links["descendant"]
    kept = np.random.default_rng(0).random(len(rows["sfr"])) < 0.7
    steps = Steps(0, 15, AGES)
    histories = walk(select(links, kept), select(rows, kept), steps, instantaneous=False)
    roots = np.flatnonzero(kept & (forest["snapshot"] == 15))
    forest["sfr"] = forest["sfr"] * kept
    expected = [follow_links(forest, r, AGES, instantaneous=False)["sfr_full"] for r in roots]
    np.testing.assert_allclose(histories["sfr_full"], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "row", "change"),
    [
        ("descendant", 3, 500),
        ("node", 3, -1),
        ("snapshot", 3, 3),
        ("snapshot", 3, -99),
        ("last_progenitor", 0, 5),
        ("last_progenitor", 0, 10**9),
        ("last_progenitor", 0, -(10**9)),
        ("last_progenitor", 0, -1),
        ("main_leaf", 0, 2),
        ("main_leaf", 0, -2),
    ],
)
def test_a_broken_link_is_an_error(name, row, change):
    links, rows = table(mock_forest(3, 15, merger_chance=0.2, roots=[15]))
    links[name][row] += change
    with pytest.raises(SfhdaskError, match="trees has a broken tree link"):
        walk(links, rows, Steps(0, 15, AGES))


def test_memory_does_not_follow_the_size_of_a_tree(monkeypatch):
    monkeypatch.setattr(source, "PART_ROWS", 5000)
    n_rows, steps = 2_000_000, Steps(0, 1, AGES[:2])

    def read(start, stop):
        """One galaxy, and millions of progenitors."""
        node = np.arange(start, stop)
        is_root = node == 0
        last = np.where(is_root, n_rows - 1, node)
        links = Links(node, is_root.astype(int), last, node + is_root, np.where(is_root, -1, 0))
        return links, {"sfr": np.full(len(node), 0.1, np.float32)}

    def histories():
        how = {"path": "", "instantaneous": False}
        return tree_batch(read, range(5000), n_rows, steps, IngestOptions(), **how).histories

    histories()  # loads the kernels
    tracemalloc.start()
    full = histories()["sfr_full"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(full, [[0.1 * (n_rows - 1), 0.1]], rtol=1e-6)
    assert peak < n_rows
