"""Every reader of trees agrees with plain link-following on who went into whom."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import sfhdask
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.ingest.source import row_ranges
from sfhdask.sources.ingest.trees import Links, tree_batch
from sfhdask.sources.readers.lgalaxies.layouts import layouts_for
from sfhdask.sources.readers.millennium import forest as dump_forest
from sfhdask.sources.readers.sage import histories as sage_histories
from sfhdask.sources.simulation import Steps
from sfhdask.store.scratch import concatenate
from tests.sources import native_files as mock

FIRST_ID = 2**58


def lgalaxies(folder, forest):
    dtype = layouts_for(folder, None, trees=True)[0].dtype
    mock.write_lgalaxies_trees(folder / "SA_galtree_0", forest, dtype, FIRST_ID)
    return "lgalaxies", "MRscPlanck1", mock.ids_of(forest, FIRST_ID)["own"]


def millennium(folder, forest):
    rows = mock.millennium_rows(forest, FIRST_ID)
    (folder / "dump.csv").write_text(mock.millennium_dump(rows.sample(frac=1, random_state=0)))
    return "millennium", "MRscPlanck1", rows.galaxyID.to_numpy()


def sage_binary(folder, forest):
    mock.write_sage_binary(folder, mock.sage_snapshots(forest))
    return "sage", "Millennium", mock.sage_indices(forest)


def sage_hdf5(folder, forest):
    mock.write_sage_hdf5(folder / "model_0.hdf5", mock.sage_snapshots(forest))
    return "sage", None, mock.sage_indices(forest)


@functools.cache
def forest_until(present):
    """Some trees die out before z = 0 and, where the simulation does, some run on past it."""
    roots = [present] * 3 + [present - 4, 63]
    return mock.with_disruptions(mock.mock_forest(8, 63, seed=3, merger_chance=0.06, roots=roots))


@pytest.mark.parametrize("disrupted", [False, True])
@pytest.mark.parametrize("write", [lgalaxies, millennium, sage_binary, sage_hdf5])
def test_early_histories_and_their_descendants(
    ingest, tmp_path, small_parts, monkeypatch, write, disrupted
):
    monkeypatch.setattr(dump_forest, "RANGE_ROWS", 150)
    monkeypatch.setattr(sage_histories, "_FINAL_GALAXIES", 4)
    present = 63 if write in (sage_binary, sage_hdf5) else 58
    forest = dict(forest_until(present))
    format, simulation, ids = write(tmp_path, forest)
    options = {"disrupted": True} if disrupted else {}
    catalog = ingest(format, tmp_path, simulation=simulation, snapshots="0:45", **options)
    if disrupted:
        del forest["disrupted"]

    histories, rows = catalog["histories"], np.flatnonzero(forest["snapshot"] == 45)
    assert histories.galaxy_id.values.tolist() == ids[rows].tolist()
    ends, is_lost = np.array([mock.follow_descendants(forest, row, present) for row in rows]).T
    if disrupted:
        assert "will_be_disrupted" not in histories
    else:
        assert is_lost.any() and histories.will_be_disrupted.values.tolist() == is_lost.tolist()
    assert len(set(ends)) > 3 and -1 in ends
    assert histories.descendant_id.values.tolist() == np.where(ends < 0, -1, ids[ends]).tolist()
    walks = [mock.follow_links(forest, row, np.arange(46), instantaneous=False) for row in rows]
    for name in "sfr_main", "sfr_full":
        expected = np.array([walk[name] for walk in walks])[:, -histories.sizes["time"] :]
        np.testing.assert_allclose(histories[name], expected, rtol=1e-5)
    assert catalog["population"].sizes["galaxy"] == np.count_nonzero(forest["snapshot"] <= 45)


@given(st.integers(0, 999), st.integers(3, 11), st.integers(12, 15), st.integers(2, 200))
def test_descendants_do_not_depend_on_where_rows_are_cut(seed, last, present, size):
    forest = mock.mock_forest(5, 15, seed, merger_chance=0.2, skip_chance=0.2)
    forest = mock.with_disruptions(forest, seed)
    ids = mock.ids_of(forest, FIRST_ID)
    links = [ids["own"], forest["snapshot"], ids["last_progenitor"], ids["main_leaf"]]
    links += [ids["descendant"], forest["disrupted"]]

    def read(start, stop):
        rows = {"galaxy_id": ids["own"][start:stop], "sfr": forest["sfr"][start:stop]}
        return Links(*(column[start:stop] for column in links)), rows

    n_rows, steps = len(ids["own"]), Steps(0, last, np.arange(1.0, last + 2))
    how = {"path": "trees", "instantaneous": False, "present": present}
    parts = [range(*ends) for ends in row_ranges(n_rows, size)]
    found = concatenate(
        [tree_batch(read, own, n_rows, steps, IngestOptions(), **how).histories for own in parts]
    )
    rows = np.flatnonzero(forest["snapshot"] == last)
    fates = [mock.follow_descendants(forest, row, present) for row in rows]
    assert found["descendant_id"].tolist() == [-1 if e < 0 else FIRST_ID + e for e, _ in fates]
    assert found["will_be_disrupted"].tolist() == [is_lost for _, is_lost in fates]


def test_no_descendants_are_stored_where_they_are_unknown_or_needless(ingest, tmp_path):
    format, simulation, _ = sage_binary(tmp_path, forest_until(63))
    read = functools.partial(ingest, format, tmp_path, simulation=simulation)
    assert "descendant_id" not in read(snapshots="60:")["histories"]
    (tmp_path / "model_z0.020_0").unlink()
    histories = read(snapshots="50:55")["histories"]
    assert "descendant_id" not in histories and "62" in histories.options["descendant_id"]

    rows = mock.millennium_rows(forest_until(58))
    (tmp_path / "dump.csv").write_text(mock.millennium_dump(rows[rows.snapnum <= 50]))
    catalog = ingest("millennium", tmp_path, simulation="MRscPlanck1", snapshots="0:45")
    assert "descendant_id" not in catalog["histories"]


@pytest.mark.parametrize("flag", ["--disrupted", "--no-disrupted"])
def test_the_command_takes_both_spellings(tmp_path, flag):
    from sfhdask.cli.commands import app

    format, simulation, _ = lgalaxies(tmp_path, forest_until(58))
    out = tmp_path / "c.zarr"
    command = ["ingest", format, tmp_path, "--simulation", simulation, "--out", out, flag]
    assert CliRunner().invoke(app, list(map(str, command))).exit_code == 0
    assert sfhdask.open_catalog(out)["histories"].options["disrupted"] is (flag == "--disrupted")


@pytest.mark.parametrize(
    ("format", "folder", "options", "first", "last"),
    [
        ("lgalaxies", "lgalaxies2015-trees", {"simulation": "MRscPlanck1"}, 11, 30),
        ("sage", "sage-histories", {}, 11, 32),
    ],
)
def test_real_descendants_hold_their_progenitors_stars(
    ingest, real_data, format, folder, options, first, last
):
    early, late = (
        ingest(format, real_data / folder, only="histories", snapshots=span, **options)["histories"]
        for span in (f"{first}:{last}", f"{first}:")
    )
    early = early.isel(galaxy=~early.will_be_disrupted & (early.descendant_id >= 0))
    summed = early.sfr_full.astype(float).groupby(early.descendant_id).sum()
    own = late.set_index(galaxy="galaxy_id").sfr_full.sel(galaxy=summed.descendant_id)
    own = own.isel(time=slice(early.sizes["time"]))
    # Only a branch that skips the early snapshot is missing from the sum.
    assert np.all(summed.values <= own.values * (1 + 1e-5))
    assert summed.sum() > 0.95 * late.sfr_full.isel(time=slice(early.sizes["time"])).sum()
