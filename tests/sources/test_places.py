"""Positions, velocities and hosts, and options that cannot take effect."""

import numpy as np
import pytest
from scipy.spatial import KDTree

import sfhdask

REAL = {
    "lgalaxies2015-trees": ("lgalaxies", {"simulation": "MRscPlanck1", "snapshots": "55:58"}),
    "lgalaxies2015-snapshots": ("lgalaxies", {"simulation": "MRscPlanck1"}),
    "lgalaxies2020-snapshots": ("lgalaxies", {"simulation": "MRscPlanck1"}),
    "sage-minimillennium": ("sage", {"simulation": "mini-Millennium"}),
    "sage-histories": ("sage", {}),
    "tng100-2": ("tng", {"allow_partial": True}),
}


def check_hosts(galaxies):
    """Each galaxy's host is a central of the same host mass, and most are within a few Mpc."""
    table = galaxies.reset_coords().to_dataframe()
    centrals = table[table["is_central"]]
    pairs = table.merge(
        centrals,
        left_on=["redshift", "host_id"],
        right_on=["redshift", "galaxy_id"],
        suffixes=("", "_host"),
    )
    assert len(pairs) > 0.97 * len(table)
    assert np.mean(pairs["host_halo_mass"] == pairs["host_halo_mass_host"]) > 0.99
    side = galaxies.attrs["box_size"]
    for axis in "xyz":
        assert table[f"position_{axis}"].between(0, side).all()
        gap = abs(pairs[f"position_{axis}"] - pairs[f"position_{axis}_host"])
        gap = np.minimum(gap, side - gap)
        assert gap.quantile(0.9) < 3 and gap[~pairs["is_central"]].median() > 0.01
        assert 50 < table[f"velocity_{axis}"].std() < 1500


@pytest.mark.parametrize("folder", REAL)
def test_real_galaxies_lie_near_their_hosts(folder, real_data, ingest):
    format, options = REAL[folder]
    check_hosts(ingest(format, real_data / folder, only="population", **options)["population"])


def test_mock_galaxies_lie_near_their_hosts_and_massive_halos_cluster_most():
    galaxies = sfhdask.mock_catalog(60_000, redshifts=1)["population"].to_dataset().compute()
    check_hosts(galaxies)
    side, excess = galaxies.attrs["box_size"], []
    for low, high in (0, 1e11), (1e12, 1e16):
        mass = galaxies["host_halo_mass"]
        halos = galaxies.isel(galaxy=galaxies["is_central"] & (mass > low) & (mass < high))
        tree = KDTree(np.stack([halos[f"position_{axis}"] for axis in "xyz"], 1), boxsize=side)
        at_random = tree.n**2 * 4 / 3 * np.pi * (5 / side) ** 3
        excess.append((tree.count_neighbors(tree, 5) - tree.n) / at_random - 1)
    assert 0.3 < excess[0] < excess[1]


@pytest.mark.parametrize(
    "options",
    [{"times": [1, 2]}, {"rates": "instantaneous"}, {"table": "x"}, {"h": 0.7}, {"omega_m": 0.3}],
    ids=lambda options: next(iter(options)),
)
def test_a_table_refuses_options_that_it_cannot_use(options, refused, tmp_path):
    (tmp_path / "t.csv").write_text("stellar_mass,redshift\n1e9,0\n1e10,0\n")
    [name] = options
    refused(
        f"`{name}` cannot take effect", "table", tmp_path / "t.csv", catalog_units=True, **options
    )


def test_lgalaxies_refuses_options_of_the_other_kind_of_file(real_data, refused):
    trees, snapshots = real_data / "lgalaxies2015-trees", real_data / "lgalaxies2015-snapshots"
    run = {"simulation": "MRscPlanck1"}
    refused("`recycle_fraction` cannot", "lgalaxies", trees, recycle_fraction=0.4, **run)
    refused("`sfh_bins` cannot", "lgalaxies", trees, sfh_bins=snapshots / "SFH_Bins", **run)
    refused("disrupted.* cannot", "lgalaxies", snapshots, disrupted=True, **run)
    refused("looks like a logarithm", "lgalaxies", trees, min_stellar_mass=9.5, **run)
