"""Star particles, shark, SOAP and halo lists against reading the fields and writing the store.

``python -m benchmarks.sources [SCALE]`` multiplies the sizes; at 10 there are 100 million
particles. ``python -m benchmarks.sources SCALE memory`` gives the peak memory of particles instead.
All files are mock, and are read from the page cache.
"""

import multiprocessing
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import illustris_python
import numpy as np
import pyarrow.csv

import sfhdask
from benchmarks.ingest import ingest_time, measured, read_fields
from benchmarks.timing import best_time, one_core, print_table
from tests.sources import native_files
from tests.sources.halo_lists import mock_halos, write_hlist
from tests.sources.shark_files import write_shark
from tests.sources.soap_files import write_soap
from tests.sources.star_files import FIELDS, mock_stars, write_run

STARS_PER_GALAXY = 300


def star_counts(n_stars, giant_share):
    """Of each galaxy: most are small, and the first has at least ``giant_share`` of the stars."""
    sizes = np.random.default_rng(0).lognormal(0, 2, n_stars // STARS_PER_GALAXY)
    counts = np.ceil(sizes / sizes.sum() * n_stars * (1 - giant_share)).astype(int)
    counts[0] += int(giant_share * n_stars)
    return counts


def tng_snapshot(folder, n_stars, giant_share=0):
    """One subhalo in ten has stars."""
    counts = star_counts(n_stars, giant_share)
    subhalos, groups = native_files.mock_groups(6 * len(counts))
    lengths = np.zeros(len(subhalos["SubhaloSFR"]), int)
    lengths[: 10 * len(counts) : 10] = counts
    subhalos["SubhaloFlag"][:], subhalos["SubhaloGasMetallicity"][:] = True, 0.01
    write_run(folder, subhalos, groups, lengths, n_chunks=1 + max(4, n_stars // 5_000_000))
    return "tng", lambda folder: read_fields(folder / "output"), {}


def shuffled_table(folder, n_stars, giant_share=0):
    rng, counts = np.random.default_rng(0), star_counts(n_stars, giant_share)
    for number in range(n_files := max(1, n_stars // 5_000_000)):
        ids = rng.permutation(np.repeat(np.arange(len(counts)), rng.poisson(counts / n_files)))
        birth, mass, metals = mock_stars(len(ids), rng).values()
        columns = {"galaxy_id": ids, "birth_scale_factor": birth, "birth_mass": mass * 1e10}
        native_files.write_hdf5(folder / f"{number}.hdf5", columns | {"metallicity": metals})
    return (
        "particles",
        read_fields,
        {"catalog_units": True, "simulation": "TNG100-1", "redshift": 0},
    )


def shark(folder, n_galaxies):
    redshifts = np.geomspace(10, 1, 101) - 1
    for subvolume in range(4):
        write_shark(folder, 100, subvolume, n_galaxies // 4, redshifts, shuffled=False)
    return "shark", read_fields, {}


def soap(folder, n_tracks):
    for snapshot in range(6):
        write_soap(folder, snapshot, n_tracks, shuffled=False)
    return "soap", read_fields, {}


def soap_population(folder, n_tracks):
    write_soap(folder, 5, n_tracks, shuffled=False)
    return "soap", read_fields, {}


def hlist(folder, n_halos):
    """As wide as a real one. The floor is Arrow's parsing of the columns that are used."""
    halos = mock_halos(n_halos)
    used = [f"f{number}" for number in range(1 + len(halos.columns))]
    path = write_hlist(folder / "hlist_0.5.list", halos)
    lines = path.read_bytes().splitlines()
    rest = b" 1.23456" * 60
    lines[0] += b"".join(b" other_%d" % number for number in range(60))
    path.write_bytes(b"\n".join(lines[:4]) + b"\n" + (rest + b"\n").join([*lines[4:], b""]))

    def parse(folder):
        pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False, skip_rows=4, autogenerate_column_names=True),
            pyarrow.csv.ParseOptions(delimiter=" "),
            pyarrow.csv.ConvertOptions(include_columns=used),
        )

    return "hlist", parse, {}


def illustris_python_loop(folder, subhalos, edges):
    """The same four sums, with the edges already turned into scale factors."""
    for subhalo in subhalos:
        stars = illustris_python.snapshot.loadSubhalo(str(folder), 99, subhalo, "stars", FIELDS)
        birth, mass, metals = (stars[name] for name in FIELDS)
        step = np.searchsorted(edges, birth)
        for weights in None, mass, mass**2, mass * metals:
            np.bincount(step, weights, len(edges))


def against_illustris_python(folder, histories, seconds):
    ids = histories["galaxy_id"].values
    sample = ids[:: max(1, len(ids) // 300)]
    edges = np.append(0, 1 / (1 + sfhdask.Cosmology(0.6774, 0.3089).redshift(histories["time"])))
    loop, _ = best_time(lambda: illustris_python_loop(folder / "output", sample, edges), 2)
    ours, theirs = len(ids) / seconds, len(sample) / loop
    return [f"{len(ids):,}", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.0f}x"]


CASES = {
    "TNG snapshot: particles": (tng_snapshot, 10_000_000),
    "Table in no order: particles": (shuffled_table, 10_000_000),
    "shark, with histories: galaxies": (shark, 100_000),
    "SOAP, one snapshot: subhalos": (soap_population, 2_000_000),
    "SOAP, six snapshots with histories: tracks": (soap, 400_000),
    "hlist: halos": (hlist, 300_000),
}


def speed(scale):
    table, peer = [], []
    for name, (write, size) in CASES.items():
        with measured(write, size * scale) as (folder, out, _, times):
            table.append([name, f"{size * scale:,.0f}", *times])
            if write is tng_snapshot:
                seconds, catalog = ingest_time("tng", folder, out, only="histories")
                peer.append(against_illustris_python(folder, catalog["histories"], seconds))
    print_table(["Source", "Size", "ingest (s)", "Read + write (s)", "Ratio"], table)
    print_table(
        ["Particle histories", "ingest (galaxies/s)", "illustris_python loop", "Ratio"], peer
    )


def peak_megabytes(format, folder, options):
    with one_core():
        sfhdask.ingest(format, folder, out=folder.with_name("out.zarr"), **options)
    # Unlike ru_maxrss, this does not start from the parent's peak.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def memory(scale):
    table, n_stars = [], int(10_000_000 * scale)
    for write in tng_snapshot, shuffled_table:
        for share in 0, 0.9:
            fresh = multiprocessing.get_context("spawn")
            with tempfile.TemporaryDirectory() as temporary, ProcessPoolExecutor(1, fresh) as pool:
                (folder := Path(temporary, "input")).mkdir()
                format, _, options = write(folder, n_stars, share)
                peak = pool.submit(peak_megabytes, format, folder, options).result()
            table.append([format, f"{n_stars:,}", f"{share:.0%}", f"{peak:,.0f}"])
    print_table(["Format", "Particles", "In one galaxy", "Peak memory (MB)"], table)


def main(scale=1.0, what="speed"):
    {"speed": speed, "memory": memory}[what](float(scale))


if __name__ == "__main__":
    main(*sys.argv[1:])
