import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sfhdask
from sfhdask.sources.readers.lgalaxies.layouts import layouts_for
from sfhdask.sources.readers.record_layouts import read_layouts
from tests.sources.native_files import mock_forest, write_lgalaxies_trees, write_snapshot

PLANCK = {"simulation": "MRscPlanck1"}
CSV = "L-Galaxies_FileFormat.csv"


def formed(histories, name="sfr_full"):
    return (histories[name] * histories.dt).sum("time").to_numpy() * 1e9


def total(values):
    return float(values.astype(float).sum())


@pytest.fixture(scope="module")
def trees(real_trees):
    return sfhdask.open_catalog(real_trees).compute()


@pytest.fixture
def default_layouts(tmp_path):
    return {trees: layouts_for(tmp_path, None, trees=trees) for trees in (False, True)}


def test_real_trees_match_the_expected_histories(trees, real_data, expected):
    histories, want = trees["histories"].to_dataset(), expected["lgalaxies2015-trees"]
    assert histories.sizes == {"galaxy": want["galaxies"], "time": 48}
    np.testing.assert_allclose(
        histories.time[[0, -1]], [want["first_time_gyr"], want["last_time_gyr"]]
    )
    for name in ("stellar_mass", "sfr"):
        assert total(histories[name]) == pytest.approx(want[name], rel=1e-6)
    fits = pd.read_csv(real_data / "lgalaxies2015-trees/expected_fits.csv", index_col="galaxy_id")
    fits = fits.reindex(histories.galaxy_id).fillna(0)
    for history in ("main", "full"):
        np.testing.assert_allclose(
            formed(histories, f"sfr_{history}"), fits[f"formed_{history}"], rtol=1e-6
        )
    assert len(np.unique(trees["population"].redshift)) == 48
    assert "volume" not in histories.attrs


@pytest.mark.parametrize("model", ["lgalaxies2015-snapshots", "lgalaxies2020-snapshots"])
def test_real_snapshots_match_the_expected_totals(ingest, real_data, expected, model):
    catalog = ingest("lgalaxies", real_data / model, **PLANCK)
    snapshots = catalog["population"].groupby("redshift")
    for (_, galaxies), want in zip(snapshots, expected[model].values(), strict=True):
        assert galaxies.sizes["galaxy"] == len(np.unique(galaxies.galaxy_id)) == want["galaxies"]
        assert galaxies.is_central.sum() == want["centrals"]
        for name, key in (
            ("stellar_mass",) * 2,
            ("sfr",) * 2,
            ("h2_mass", "cold_gas_times_h2_fraction"),
        ):
            assert (name in galaxies) == (key in want)
            assert key not in want or total(galaxies[name]) == pytest.approx(want[key], rel=1e-6)
    histories = catalog["histories"].isel(galaxy=catalog["histories"].stellar_mass > 1e8)
    assert histories.sizes["time"] == 13 and "sfr_main" not in histories
    assert histories.time[-1] == pytest.approx(expected["lgalaxies2015-trees"]["last_time_gyr"])
    surviving = histories.stellar_mass / formed(histories)
    low, high = (0.569, 0.571) if "2015" in model else (0.54, 0.72)
    assert low < surviving.min() <= surviving.max() < high


def test_trees_without_disrupted_satellites_agree_with_sfh_bins(ingest, real_data, trees):
    walked = ingest("lgalaxies", real_data / "lgalaxies2015-trees", only="histories", **PLANCK)
    binned = ingest("lgalaxies", real_data / "lgalaxies2015-snapshots", snapshots="58", **PLANCK)
    assert list(walked) == ["histories"]
    without, in_bins = formed(walked["histories"]).sum(), formed(binned["histories"]).sum()
    assert without == pytest.approx(in_bins, rel=0.02)
    assert formed(trees["histories"]).sum() > 1.05 * in_bins


def test_units_by_hand(ingest, tmp_path, default_layouts):
    records = np.zeros(2, default_layouts[False][0].dtype)
    records["SnapNum"], records["Type"] = 58, [0, 2]
    values = {"StellarMass": 6.73, "DiskMass": 6.73, "Mvir": 67.3, "CentralMvir": 673, "Sfr": 2}
    values |= {"ColdGas": [0.673, 0], "MetalsColdGas": 0.00673, "StellarDiskRadius": 0.00673}
    for name, value in (values | {"BulgeSize": np.nan, "Pos": [1, 2, 3]}).items():
        records[name] = value
    write_snapshot(tmp_path / "SA_z0.00_7", records)
    galaxies = ingest("lgalaxies", tmp_path, columns="pos, Vmax", **PLANCK)["population"]
    want = {"stellar_mass": 1e11, "halo_mass": 1e12, "host_halo_mass": 1e13, "sfr": 2, "Pos_2": 3}
    want |= {"cold_gas_mass": 1e10, "gas_metallicity": 0.01, "radius": 5.5945, "Vmax": 0}
    assert {name: galaxies[name][0].item() for name in want} == pytest.approx(want, rel=1e-5)
    assert galaxies.galaxy_id.values.tolist() == [7 * 10**12, 7 * 10**12 + 1]
    assert galaxies.is_central.values.tolist() == [True, False]
    assert np.isnan(galaxies.gas_metallicity[1])


@pytest.mark.parametrize(("model", "kept"), [(0, 0.57), (1, 1.0)])
def test_sfh_bins_by_hand(ingest, refused, tmp_path, default_layouts, model, kept):
    records = np.zeros(1, default_layouts[False][model].dtype)
    records["SnapNum"], records["sfh_ibin"], records["ColdGas"] = 58, 1, 0.673
    records["sfh_DiskMass"][0, :2], records["sfh_BulgeMass"][0, :2] = [0.673, 0], [0.673, 0.673]
    if model:
        records["H2fraction"] = 0.25
    write_snapshot(tmp_path / "SA_z0.00_0", records)
    bins = np.array([(58, 0, 0, 10e9, 1), (58, 1, 0, 3.8e9, 1)], "<i4, <i4, <f8, <f8, <i4")
    (tmp_path / "SFH_Bins").write_bytes(np.int32(2).tobytes() + bins.tobytes())
    histories = ingest("lgalaxies", tmp_path, disrupted=False, **PLANCK)["histories"]
    np.testing.assert_allclose(histories.sfr_full * kept, [[2, 10 / 3.8]], rtol=1e-5)
    assert histories.attrs.get("h2_includes_helium") is (True if model else None)
    assert not model or histories.h2_mass.item() == pytest.approx(2.5e9)
    refused("disrupted.* cannot", "lgalaxies", tmp_path, disrupted=True, **PLANCK)


@pytest.mark.parametrize("model", [0, 1])
def test_a_build_with_fixed_units_is_named(refused, tmp_path, default_layouts, model):
    records = np.zeros(3, default_layouts[False][model].dtype)
    records["SnapNum"], records["DiskMass"], records["BulgeMass"] = 58, [0, 1, 2], [0, 0, 3]
    records["StellarMass"] = records["DiskMass"] + records["BulgeMass"]
    write_snapshot(tmp_path / "SA_z0.00_0", records)
    for name in "DiskMass", "BulgeMass":
        records[name] /= 0.673
    write_snapshot(tmp_path / "SA_z0.00_1", records)
    refused("_1 is from a build with FIX_OUTPUT_UNITS.* 0.673", "lgalaxies", tmp_path, **PLANCK)


def test_default_layouts_have_the_published_offsets(default_layouts):
    names = (
        "SnapNum",
        "CentralMvir",
        "Mvir",
        "ColdGas",
        "StellarMass",
        "MetalsColdGas",
        "Sfr",
        "sfh_ibin",
        "sfh_ICM",
    )
    published = {
        1228: (8, 16, 64, 132, 136, 164, 216, 740, 908),
        8592: (64, 72, 120, 188, 292, 428, 1004, 1216, 3304),
    }
    for snapshot, tree, (size, offsets) in zip(
        *default_layouts.values(), published.items(), strict=False
    ):
        assert (snapshot.dtype.itemsize, tree.dtype.itemsize) == (size, size + 100)
        assert tuple(snapshot.dtype.fields[name][1] for name in names) == offsets
        assert tuple(tree.dtype.fields[name][1] - 100 for name in names) == offsets


def test_a_c_header_gives_the_layout(tmp_path):
    header = tmp_path / "L-Galaxies.h"
    header.write_text(
        "struct LGalaxy {\n long long GalID; // float Gone;\n int Type; /* int No; */\n"
        " float Rings[RNUM][NUM_METAL_CHANNELS];\n float Mag[NMAG];\n};\n"
        "struct MoMaFGalaxy { short snapnum; };"
    )
    with pytest.raises(sfhdask.SfhdaskError, match="#define NMAG"):
        read_layouts(header)
    header.write_text("#define NMAG 5\n" + header.read_text())
    layouts = read_layouts(header)
    assert layouts[0].names == ("GalID", "Type", "Rings", "Mag")
    assert [layout.dtype.itemsize for layout in layouts] == [32 + 4 * 36, 32 + 4 * 12]


@pytest.mark.parametrize("separator", [",", ";", "\t", '","'])
def test_a_layout_saved_by_a_spreadsheet_reads_the_same(tmp_path, separator):
    rows = ["My build", "name,type,bytes,count", "GalID,long long,8,1", "", "Pos,float,4,3,"]
    (tmp_path / CSV).write_text("\ufeff" + "\r\n".join(rows).replace(",", separator))
    assert read_layouts(tmp_path / CSV)[0].dtype == np.dtype([("GalID", "<i8"), ("Pos", "<f4", 3)])
    (tmp_path / CSV).write_text("GalID,long long,8,1\nPos,flaot,4,3".replace(",", separator))
    with pytest.raises(sfhdask.SfhdaskError, match="line 2"):
        read_layouts(tmp_path / CSV)


@pytest.mark.parametrize("variant", ["shuffled", "numbered from zero", "2020"])
def test_other_builds_give_the_same_histories(
    ingest, tmp_path, default_layouts, small_parts, variant
):
    forests = {number: mock_forest(6, 62, number) for number in (10, 11)}
    for folder in "plain", "other":
        (tmp_path / folder).mkdir()
        for number, forest in forests.items():
            how = {"dtype": default_layouts[True][0].dtype, "first_id": number * 10**15}
            forest["file_tree"] = how["first_id"]
            if folder == "other":
                how |= {
                    "shuffled": {"order": np.random.default_rng(0).permutation(len(forest["sfr"]))},
                    "numbered from zero": {"first_id": 0},
                    "2020": {"dtype": default_layouts[True][1].dtype},
                }[variant]
            path = tmp_path / folder / f"SA_galtree_{number}"
            write_lgalaxies_trees(path, forest, simulation="MRIIscPlanck1", **how)
    plain, other = (
        ingest("lgalaxies", tmp_path / f, simulation="MRIIscPlanck1") for f in ("plain", "other")
    )
    names = ["sfr_main", "sfr_full", "halo_mass_history", "satellite_history"]
    xr.testing.assert_equal(plain["histories"][names], other["histories"][names])
    rows = np.flatnonzero(forests[10]["snapshot"] == 62)
    assert other["histories"].galaxy_id[: len(rows)].values.tolist() == (10**16 + rows).tolist()


def write_other_build(folder, dtype):
    """The folder of a build that adds a field to the records, and the type of those."""
    folder.mkdir()
    dtype = np.dtype([*dtype.descr, ("Mine", "<f4")])
    kinds = {"<i4": "int", "<i8": "long long", "<f4": "float"}
    fields = {name: dtype[name] for name in dtype.names}
    lines = [
        f"{name},{kinds[f.base.str]},{f.base.itemsize},{f.itemsize // f.base.itemsize}\n"
        for name, f in fields.items()
    ]
    (folder / CSV).write_text("".join(lines))
    return folder, dtype


def test_bad_files_are_refused(refused, default_layouts, tmp_path):
    folder = tmp_path / "input"
    folder.mkdir()
    trees, dtype = write_other_build(tmp_path / "trees", default_layouts[True][0].dtype)
    write_lgalaxies_trees(trees / "SA_galtree_1", mock_forest(3, 58), dtype)
    snapshots, dtype = write_other_build(tmp_path / "snapshots", default_layouts[False][0].dtype)
    records = np.zeros(20, dtype)
    records["SnapNum"], records["StellarMass"], records["DiskMass"] = 58, 1, 1
    records["HaloIndex"] = np.arange(20)
    write_snapshot(snapshots / "SA_z0.00_1", records)
    for original in trees / "SA_galtree_1", snapshots / "SA_z0.00_1":
        copy, layout = folder / original.name, original.parent / CSV
        for length in 0, 10, 5000, -1:
            copy.write_bytes(original.read_bytes()[:length])
            refused(f"{copy.name} is truncated", "lgalaxies", copy, layout=layout, **PLANCK)
        shutil.copyfile(original, copy)
        refused("has records of .* bytes, but .*`layout`", "lgalaxies", copy, **PLANCK)
        refused("duplicate", "lgalaxies", [copy, original], layout=layout, **PLANCK)
        refused("not those of Millennium", "lgalaxies", original, simulation="Millennium")
        refused("does not give .* `simulation`", "lgalaxies", original)
        refused(
            "no column 'Vmx'. Did you mean 'Vmax'", "lgalaxies", original, columns=["Vmx"], **PLANCK
        )
        refused(
            "are below the stellar mass floor",
            "lgalaxies",
            original,
            min_stellar_mass=1e15,
            **PLANCK,
        )
        lines = layout.read_text().splitlines()
        (folder / "wrong.csv").write_text("\n".join([*lines[-1:], *lines[:-1]]))
        refused("does not fit", "lgalaxies", copy, layout=folder / "wrong.csv", **PLANCK)
    refused("tree file and", "lgalaxies", folder, **PLANCK)
    refused("has 0:63", "lgalaxies", trees, snapshots="11:70", **PLANCK)
    refused("no galaxies", "lgalaxies", snapshots, snapshots="1:2", **PLANCK)
