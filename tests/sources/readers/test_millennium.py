"""Dumps of mock trees, and of the real L-Galaxies trees, which must give what those give."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sfhdask
from sfhdask import SfhdaskError
from sfhdask.sources.readers.millennium import forest
from tests.sources.native_files import millennium_dump as dump
from tests.sources.native_files import millennium_rows, mock_forest

RUN = {"simulation": "MRscPlanck1"}
FIELDS = {
    "galaxyID": "GalID",
    "lastProgenitorId": "LastProgGal",
    "mainLeafId": "MainLeafId",
    "descendantId": "DescendantGal",
    "snapnum": "SnapNum",
    "redshift": "Redshift",
    "type": "Type",
    "stellarMass": "StellarMass",
    "mvir": "Mvir",
    "centralMvir": "CentralMvir",
    "coldGas": "ColdGas",
    "metalsColdGas": "MetalsColdGas",
    "sfr": "Sfr",
    "disruptionOn": "DisruptOn",
}
C_TYPES = {"int": "i4", "float": "f4", "long long": "i8", "double": "f8"}


@pytest.fixture(scope="module")
def rows(real_data):
    folder = real_data / "lgalaxies2015-trees"
    layout = pd.read_csv(folder / "L-Galaxies_FileFormat.csv", header=None, skipinitialspace=True)
    dtype = np.dtype([(n, C_TYPES[kind.strip()], (count,)) for n, kind, _, count in layout.values])
    records = np.concatenate([np.fromfile(f, dtype)[1:] for f in folder.glob("SA_galtree_*")])
    return pd.DataFrame({column: records[field][:, 0] for column, field in FIELDS.items()})


@pytest.fixture(scope="module")
def few():
    """The mock trees of three galaxies, with IDs that float64 cannot hold."""
    return millennium_rows(mock_forest(3, 58, seed=1, roots=[58]), 2**58)


def saved(tmp_path, text, name="dump.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def test_shuffled_dumps_match_the_binary_trees(
    read, tmp_path, rows, real_trees, part_bytes, monkeypatch
):
    part_bytes(2**20)
    monkeypatch.setattr(forest, "RANGE_ROWS", 5000)  # less than the largest tree
    shuffled = rows[rows.snapnum >= 11].sample(frac=1, random_state=0)
    saved(tmp_path, dump(shuffled[:9000]) + dump(shuffled[8900:20000]), "a.csv")
    saved(tmp_path, shuffled[20000:].to_csv(index=False), "b.csv")
    ours = read("millennium", tmp_path, **RUN, disrupted=True)
    binary = sfhdask.open_catalog(real_trees).load()
    for group in "histories", "population":
        expected = binary[group].to_dataset()[list(ours[group].data_vars)].sortby("galaxy_id")
        actual = ours[group].to_dataset()
        if group == "histories":  # a mass at snapshot 11 can be interpolated from snapshot 10
            actual, expected = (d.isel(time=slice(1, None)) for d in (actual, expected))
        xr.testing.assert_allclose(actual, expected, rtol=1e-5)
        assert actual.halo_counts == expected.halo_counts
    assert ours["population"].left_out == {
        "repeated rows": (shuffled[8900:9000].snapnum <= 58).sum()
    }


def follow_links(few, keep):
    """Each final galaxy's SFR, summed over the progenitors that ``keep`` accepts."""
    children = few.groupby("descendantId").indices
    totals = []
    for root in np.flatnonzero(few.snapnum == 58):
        total, waiting = np.zeros(59), [root]
        while waiting:
            row = waiting.pop()
            total[few.snapnum[row]] += few.sfr[row]
            waiting += [c for c in children.get(few.galaxyID[row], ()) if keep(c, root)]
        totals.append(total[few.snapnum.min() :])
    return totals


def test_walks_match_link_following(read, tmp_path, few):
    few = few.assign(disruptionOn=(few.index % 9 == 0).astype(int))
    path = saved(tmp_path, dump(few))
    histories = read("millennium", path, **RUN)["histories"]
    np.testing.assert_array_equal(histories.galaxy_id, few.galaxyID[few.snapnum == 58])

    def on_main(row, root):
        return few.galaxyID[row] <= few.mainLeafId[root]

    full = follow_links(few, lambda row, root: on_main(row, root) or not few.disruptionOn[row])
    np.testing.assert_allclose(histories.sfr_full, full, rtol=1e-5)
    np.testing.assert_allclose(histories.sfr_main, follow_links(few, on_main), rtol=1e-5)


def test_a_dump_of_main_branches_gives_no_full_histories(read, tmp_path, few):
    leaf = few.mainLeafId.astype("Int64").where(few.snapnum == 58).ffill()
    path = saved(tmp_path, dump(few[few.galaxyID <= leaf]))
    with pytest.raises(SfhdaskError, match="main_only=True"):
        read("millennium", path, **RUN)
    histories = read("millennium", path, **RUN, main_only=True)["histories"]
    assert "sfr_main" in histories and "sfr_full" not in histories


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda few: dump(few, "#ERROR: QUERY TIMED OUT\n"), "timed out"),
        (lambda few: dump(few, "java.sql.SQLEXCEPTION: x\n") + dump(few), "timed out"),
        (lambda few: dump(few, "")[:-9], "lacks the closing #OK"),
        (lambda few: dump(few[:50], "") + dump(few[50:]), "lacks its closing #OK"),
        (lambda few: dump(few.drop(5)), r"progenitor with ID \d+ is missing"),
    ],
)
def test_incomplete_dumps_are_read_only_on_request(read, tmp_path, few, text, message):
    path = saved(tmp_path, text(few))
    with pytest.raises(SfhdaskError, match=f"dump.csv .*{message}"):
        read("millennium", path, **RUN)
    histories = read("millennium", path, **RUN, allow_partial=True, box_size=480)["histories"]
    assert histories.sizes["galaxy"] == 3 and "volume" not in histories.attrs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda few: dump(pd.concat([few, few[:1].assign(sfr=99)])), "differ in sfr"),
        (lambda few: dump(few.assign(descendantId=-1)), "broken tree link"),
        (lambda few: dump(few.assign(mainLeafId=0)), "broken tree link"),
        (lambda few: dump(few.assign(redshift=few.redshift + 0.2)), "Correct `simulation`"),
        (lambda few: "#ERROR\n#Invalid column name\n", "failed query"),
        (lambda few: dump(few[:0]), "no galaxies"),
    ],
)
def test_faulty_dumps(read, tmp_path, few, text, message):
    with pytest.raises(SfhdaskError, match=message):
        read("millennium", saved(tmp_path, text(few)), **RUN)


def test_full_histories_need_to_know_who_was_disrupted(read, tmp_path, few):
    path = saved(tmp_path, dump(few.drop(columns="disruptionOn")))
    with pytest.raises(SfhdaskError, match=r"lacks disruptionOn.* `disrupted"):
        read("millennium", path, **RUN)
    histories = read("millennium", path, **RUN, disrupted=True)["histories"]
    np.testing.assert_allclose(histories.sfr_full, follow_links(few, lambda *_: True), rtol=1e-5)
    assert list(read("millennium", path, **RUN, only="population").children) == ["population"]
    unknown = few.assign(disruptionOn=few.disruptionOn.where(few.index != 7))
    with pytest.raises(SfhdaskError, match="disruptionOn"):
        read("millennium", saved(tmp_path, dump(unknown)), **RUN)


def test_units_by_hand(read, tmp_path):
    row = {"galaxyId": 5, "snapnum": 58, "type": 1, "fofCentralId": 4, "stellarMass": 6.73}
    row |= {"mvir": 67.3, "centralMVir": 673, "coldGas": 0.673, "metalsColdGas": 0.00673, "sfr": 2}
    row |= {"x": 0.673, "y": 6.73, "z": 67.3, "velX": 1, "velY": 2, "velZ": -3, "vmax": 210}
    galaxies = read("millennium", saved(tmp_path, dump(pd.DataFrame([row]))), **RUN)["population"]
    want = {"stellar_mass": 1e11, "halo_mass": 1e12, "host_halo_mass": 1e13, "sfr": 2}
    want |= {"cold_gas_mass": 1e10, "gas_metallicity": 0.01, "is_central": False, "host_id": 4}
    want |= {"position_x": 1, "position_z": 100, "velocity_z": -3, "halo_vmax": 210}
    assert {name: galaxies[name].item() for name in want} == pytest.approx(want, rel=1e-5)


def test_one_snapshot_is_a_population(read, tmp_path, few):
    final = few[few.snapnum == 58]
    catalog = read("millennium", saved(tmp_path, dump(final)), h=0.5)
    assert list(catalog.children) == ["population"]
    np.testing.assert_allclose(catalog["population"].stellar_mass, final.stellarMass * 2e10, 1e-6)


def test_a_real_dump_of_halos_is_told_what_it_lacks(read, real_data):
    with pytest.raises(SfhdaskError, match="table of halos without the columns galaxyId, stellarM"):
        read("millennium", real_data / "millennium-csv")


def test_a_real_dump_reads_as_pandas_reads_it(read, real_data):
    [path] = (real_data / "millennium-csv").iterdir()
    halos = pd.read_csv(path, comment="#").drop_duplicates().sort_values("haloId")
    column = {"galaxy_id": "haloId", "stellar_mass": "m_tophat"}
    population = read("millennium", path, simulation="Millennium", column=column)["population"]
    np.testing.assert_array_equal(population.galaxy_id, halos.haloId)
    np.testing.assert_allclose(population.stellar_mass, halos.m_tophat * 1e10 / 0.73, rtol=1e-6)


def test_marks_for_missing_values(read, tmp_path, few):
    final = few[few.snapnum == 58].assign(mvir=["lost", -99, 67.3])
    path = saved(tmp_path, dump(final))
    with pytest.raises(SfhdaskError, match=r"mvir is 'lost'.*missing"):
        read("millennium", path, **RUN)
    population = read("millennium", path, **RUN, missing="lost,-99")["population"]
    np.testing.assert_allclose(population.halo_mass, [np.nan, np.nan, 1e12], rtol=1e-6)
