"""Fixtures follow the header and row layout of UniverseMachine's own catalogue writer."""

import gzip

import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM

from sfhdask import SfhdaskError
from sfhdask.store import scratch

RUN = {"simulation": "Bolshoi-Planck"}
SCALES = np.array([0.1, 0.2, 0.4, 0.7, 1.00231])
SCALARS = """ID UPID X Y Z VX VY VZ Mpeak Mnow V@Mpeak Vnow Rvir Tidal_Tdyn Rank_DVmax(Z-score)
Random_Rank(Z-score) SM ICL SFR Obs_SM Obs_SFR Obs_UV A_first_infall A_last_infall"""
BLOCKS = """SFH(1..num_scales) ICLH(1..num_scales) SM_main_progenitor(1..num_scales)
ICL_main_progenitor(1..num_scales) M_main_progenitor(1..num_scales)
SFR_main_progenitor(1..num_scales) V@Mpeak(1..num_scales) Rank_DVmax(Z-score;1..num_scales)"""

IDS = 11 * 10**15 + 1 + 2 * np.arange(12)
HOSTS = np.array([-1, 0, -1, 11, -1, 4, 4, -1, 0, -1, 2, -1])  # some in another file
VALUES = np.random.default_rng(0).integers(1e4, 1e5, (12, 24 + 8 * 5)).astype(float)
VALUES[:, 2:5] %= 250
HALO_MASSES = [8, 9, *range(44, 49)]
VALUES[:, HALO_MASSES] = VALUES[:, HALO_MASSES] // 500 * 1e7  # exact in float32


def write(folder, chunk, n_scales=5, old=False):
    scalars = [i for i in range(24) if not old or i in (0, 1, *range(8, 22))]
    blocks = range(6 if old else 8)
    lines = [
        "#" + " ".join([SCALARS.split()[i] for i in scalars] + BLOCKS.split()[: len(blocks)]),
        f"#a = {SCALES[n_scales - 1]:f}",
        "#Units: all masses in Msun (no h).",
        f"#num_scales: {n_scales}",
        "#scale list: " + " ".join(f"{a:f}" for a in SCALES[:n_scales]),
    ]
    columns = scalars[2:] + [24 + 5 * block + i for block in blocks for i in range(n_scales)]
    for row in range(12)[4 * chunk : 4 * chunk + 4]:
        host = IDS[HOSTS[row]] if HOSTS[row] >= 0 else -1
        lines.append(f"{IDS[row]} {host} " + " ".join(f"{v:g}" for v in VALUES[row, columns]))
    path = folder / f"sfh_catalog_{SCALES[n_scales - 1]:f}.{chunk}.txt"
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize("old", [False, True])
def test_values_hosts_and_histories(read, tmp_path, part_bytes, monkeypatch, old):
    part_bytes(600)
    monkeypatch.setattr(scratch, "BUCKET_ROWS", 6)
    paths = [write(tmp_path, chunk, n, old) for chunk in range(4) for n in (3, 5)]  # one is empty
    paths[1].with_suffix(".txt.gz").write_bytes(gzip.compress(paths[1].read_bytes()))
    paths[1].unlink()
    catalog = read("universemachine", tmp_path, **RUN, columns="Obs_SM")
    histories = catalog["histories"]
    np.testing.assert_array_equal(histories.galaxy_id, IDS)
    np.testing.assert_array_equal(histories.is_central, HOSTS < 0)
    np.testing.assert_array_equal(histories.stellar_mass, VALUES[:, 16])
    np.testing.assert_array_equal(histories.Obs_SM, VALUES[:, 19])
    hosts = np.where(HOSTS < 0, np.arange(12), HOSTS)
    np.testing.assert_array_equal(histories.host_halo_mass, VALUES[hosts, 9])
    np.testing.assert_array_equal(histories.peak_halo_mass_history, VALUES[:, 44:49])
    assert "halo_mass_history" not in histories  # halo_mass is Mnow

    ages = FlatLambdaCDM(67.8, 0.307).age(1 / SCALES - 1).value
    for name, first in ("sfr_full", 24), ("sfr_main", 49):
        formed = np.trapezoid(np.pad(VALUES[:, first : first + 5], ((0, 0), (1, 0))), [0, *ages])
        np.testing.assert_allclose((histories[name] * histories.dt).sum("time"), formed, rtol=1e-6)
    np.testing.assert_allclose(np.unique(catalog["population"].redshift), 1 / SCALES[[4, 2]] - 1)


def test_with_peak_halo_masses_the_history_is_the_halo_mass_s(read, tmp_path):
    path = write(tmp_path, 0)
    histories = read("universemachine", path, **RUN, column="halo_mass=Mpeak")["histories"]
    np.testing.assert_array_equal(histories.halo_mass, VALUES[:4, 8])
    np.testing.assert_array_equal(histories.halo_mass_history, VALUES[:4, 44:49])


def test_missing_last_chunks_leave_a_hole_in_the_box(read, tmp_path):
    places = np.random.default_rng(0).uniform(0, 250, (8000, 3))
    chunk = (places // 125).astype(int) @ [4, 2, 1]
    header = "#ID UPID X Y Z Mnow SM SFR SFH(1..num_scales)\n#scale list: 0.5 1.0\n"
    for number in range(8):
        rows = np.flatnonzero(chunk == number)
        lines = [f"{r} -1 {' '.join(map(str, places[r]))} 1e12 1e10 1 1 1\n" for r in rows]
        (last := tmp_path / f"sfh_catalog_1.000000.{number}.txt").write_text(
            header + "".join(lines)
        )
    whole = read("universemachine", tmp_path, **RUN, box_size=250)["population"]
    assert whole.attrs["volume"] == pytest.approx((250 / 0.678) ** 3)
    last.unlink()
    with pytest.raises(SfhdaskError, match=r"7 files .* 12\.5% of the box empty.*allow_partial"):
        read("universemachine", tmp_path, **RUN, box_size=250)
    partial = read("universemachine", tmp_path, **RUN, box_size=250, allow_partial=True)
    assert "volume" not in partial["population"].attrs


def test_every_snapshot_needs_the_same_chunks(read, tmp_path):
    write(tmp_path, 0), write(tmp_path, 1), write(tmp_path, 0, n_scales=3)
    with pytest.raises(SfhdaskError, match=r"0\.400000\.0\.txt, .* the chunks 1 are missing"):
        read("universemachine", tmp_path, **RUN)


def test_a_missing_chunk(read, tmp_path):
    write(tmp_path, 0), write(tmp_path, 2)
    with pytest.raises(SfhdaskError, match=r"Found 2 files .* at least 3: the chunks 1 are"):
        read("universemachine", tmp_path, **RUN)
    catalog = read("universemachine", tmp_path, **RUN, allow_partial=True, snapshots="2:")
    assert dict(catalog["histories"].sizes) == {"galaxy": 8, "time": 3}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], r"line 9: .* has \d+ values, where other rows have 64"),
        (lambda text: text.replace("#scale list", "#scales"), "lacks the header"),
        (lambda text: text.replace(" 0.700000", ""), "64 values in a row, and should have 56"),
        (lambda text: text + text, "is a duplicate"),
    ],
)
def test_faulty_files(read, tmp_path, change, message):
    path = write(tmp_path, 0)
    path.write_text(change(path.read_text()))
    with pytest.raises(SfhdaskError, match=message):
        read("universemachine", path, **RUN)
