import gzip

import numpy as np
import pytest

from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.sources.readers.hlist import parents
from tests.sources.halo_lists import BOX, H, mock_halos, write_hlist, write_rockstar


def test_a_real_hlist(ingest, real_data):
    path = real_data / "halo-lists/hlist_0.07812.list"
    [halos] = ingest("hlist", path, columns=["phantom", "Tree_root_ID"]).values()
    table = np.loadtxt(path).T
    want = {
        "galaxy_id": table[1],
        "redshift": 1 / 0.07812 - 1,
        "is_central": table[6] == -1,
        "halo_mass": table[10] / 0.68,
        "concentration": table[11] / table[12],
        "halo_vmax": table[16],
        "position_y": table[18] / 0.68,
        "velocity_z": table[22],
        "halo_spin": table[45],
        "peak_halo_mass": table[60] / 0.68,
        "peak_halo_vmax": table[62],
        "half_mass_scale": table[63],
        "accretion_rate": table[66] / 0.68,
        "phantom": table[8],
    }
    for name, values in want.items():
        np.testing.assert_allclose(halos[name], values, rtol=1e-6, err_msg=name)
    np.testing.assert_array_equal(halos.Tree_root_ID, table[29])
    assert halos.attrs["box_size"] == pytest.approx(250 / 0.68)
    assert "volume" not in halos.attrs  # these are only the first lines of the list


def test_a_real_rockstar_list(ingest, refused, real_data):
    path = real_data / "halo-lists/out_14.list"
    [halos] = ingest("hlist", path, halo_mass_definition="200c").values()
    np.testing.assert_allclose(halos.halo_mass, np.loadtxt(path)[:, 21] / 0.701, rtol=1e-6)
    np.testing.assert_allclose(halos.redshift, 1 / 0.309249 - 1)
    assert halos.is_central.all() and not any("<" in name or "_key" in name for name in halos)
    np.testing.assert_array_equal(halos.host_halo_mass, halos.halo_mass)
    assert halos.attrs["halo_mass_definition"] == "200c"
    assert halos.attrs["particle_mass"] == pytest.approx(4.6139e9 / 0.701)
    refused("differ in their cosmology, box or kind", "hlist", path.parent)


@pytest.mark.parametrize(
    ("write", "name"), [(write_hlist, "hlist_0.{}.list"), (write_rockstar, "out_{}.list")]
)
def test_hosts_match_link_following(read, tmp_path, part_bytes, write, name):
    part_bytes(40_000)
    snapshots = [mock_halos(600, seed) for seed in (5, 8)]  # which share their IDs
    for number, table in zip((5, 8), snapshots, strict=True):
        write(tmp_path / "lists" / name.format(number), table, number / 10)
    halos = read("hlist", tmp_path / "lists")["population"].to_dataset()
    for redshift, table in zip((1, 0.25), snapshots, strict=True):
        own, table = halos.isel(galaxy=halos.redshift == redshift), table.set_index("id")
        parents, hosts = table.upid.to_dict(), []
        for halo in table.index:
            while parents[halo] >= 0:
                halo = parents[halo]
            hosts.append(halo)
        assert ((table.upid >= 0) & (table.upid != hosts)).any()
        np.testing.assert_array_equal(own.galaxy_id, table.index)
        np.testing.assert_array_equal(own.host_id, hosts)
        np.testing.assert_array_equal(own.is_central, table.upid < 0)
        np.testing.assert_allclose(own.host_halo_mass, table.mvir[hosts] / H, rtol=1e-6)
        assert HaloCounts.from_attrs(halos.attrs).by_redshift[redshift].sum() == 400
    assert halos.attrs["volume"] == pytest.approx((BOX / H) ** 3)


def test_hosts_in_a_rockstar_list_match_brute_force(read, tmp_path, part_bytes, monkeypatch):
    part_bytes(60_000)
    monkeypatch.setattr(parents, "SEARCH_ROWS", 300)
    table = mock_halos(1000).drop(columns="upid")
    table["rvir"] = (table.rvir * 6000).round(1)  # kpc/h, so that many overlap
    table["z"] /= 10
    halos = read("hlist", write_rockstar(tmp_path / "out_3.list", table))["population"]
    centres, radius = table[["x", "y", "z"]].to_numpy(), table.rvir.to_numpy() / 1e3
    gaps = np.abs(centres[:, None] - centres)
    holds = np.linalg.norm(np.minimum(gaps, BOX - gaps), axis=2) < radius
    holds &= radius > radius[:, None]
    assert (holds & (gaps[..., 0] > BOX / 2)).any()  # across the edge of the box
    host = parent = np.where(holds.any(axis=1), (holds * radius).argmax(axis=1), np.arange(1000))
    while (host != parent[host]).any():
        host = parent[host]
    np.testing.assert_array_equal(halos["is_central"], ~holds.any(axis=1))
    np.testing.assert_array_equal(halos["host_id"], table.id[host])
    np.testing.assert_allclose(halos["host_halo_mass"], table.mvir[host] / H, rtol=1e-6)


def test_a_list_that_is_cut_short_has_no_volume(ingest, tmp_path):
    table = mock_halos(17_000)
    whole = write_hlist(tmp_path / "whole.list", table)
    zipped = tmp_path / "whole.list.gz"
    zipped.write_bytes(gzip.compress(whole.read_bytes(), 1))
    assert "volume" in ingest("hlist", zipped)["population"].attrs
    table = table[:8_000]
    [halos] = ingest("hlist", write_hlist(tmp_path / "cut.list", table)).values()
    assert "volume" not in halos.attrs
    is_missing = ~np.isin(halos.host_id, table.id)
    assert is_missing.any()
    np.testing.assert_array_equal(halos.host_halo_mass.isnull(), is_missing)


def test_bad_lists_are_refused(refused, tmp_path):
    table, path = mock_halos(30), tmp_path / "hlist_0.5.list"
    text = write_hlist(path, table).read_text()
    refused("no column 'M500c'", "hlist", path, halo_mass_definition="500c")
    refused("snapshots` cannot take effect", "hlist", path, snapshots="3")
    path.write_text(text[:-40])
    refused("line 34: .* cut short", "hlist", path)
    path.write_text(text.partition("\n")[2])
    refused("lacks the first line of a halo list", "hlist", path)
    table.loc[:1, "upid"] = table.id[[1, 0]].values
    refused("each other's hosts", "hlist", write_hlist(path, table))
