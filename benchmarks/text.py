"""Ingesting text, from file to finished store, against Arrow merely parsing the same file."""

import itertools
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import sfhdask
from benchmarks.timing import best_time, one_core, print_table

RNG = np.random.default_rng(0)
BLOCK_ROWS = 50_000


def floats(rows, low=-2, high=2):
    return (10 ** RNG.uniform(low, high, rows)).astype(np.float32)


def write(path, header, tables, delimiter=",", footer=""):
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
    with path.open("wb") as file:
        file.write(header.encode())
        for columns in tables:
            names = [str(i) for i in range(len(columns))]
            pyarrow.csv.write_csv(pa.table(list(columns), names), file, options)
        file.write(footer.encode())
    return [(path, header.count("\n"), delimiter)]


def table(folder, blocks):
    """Twelve columns, of which eight are read."""
    header = "galaxy_id,is_central,stellar_mass,halo_mass,sfr,cold_gas_mass,radius,"
    header += "gas_metallicity,x,y,z,vmax\n"
    ranges = [(8, 11), (11, 14), (-2, 2), (7, 10), (-1, 1), (-4, -1), *[(-2, 2)] * 4]
    values = [floats(BLOCK_ROWS, *logs) for logs in ranges]
    ids = (start * BLOCK_ROWS + np.arange(BLOCK_ROWS) for start in range(blocks))
    files = write(folder / "table.csv", header, ([i, i % 2, *values] for i in ids))
    return "table", files, {"catalog_units": True, "redshift": 0}


def long_table(folder, blocks):
    rows = np.arange(blocks * BLOCK_ROWS)
    time = np.linspace(0.3, 13.7, 50, dtype=np.float32)[rows % 50]
    columns = [10**9 + rows // 50, time, floats(len(rows)), floats(len(rows), 8, 11)]
    files = write(folder / "long.csv", "galaxy_id,time,sfr_main,stellar_mass\n", [columns])
    return "table", files, {"catalog_units": True}


def millennium(folder, blocks):
    """Trees of two branches, in random row order, in the 22 usual columns."""
    rows = RNG.permutation(blocks * BLOCK_ROWS)
    root, place = rows // 80 * 10**6 + 10**13, rows % 80
    on_main = place < 48
    descendant = np.where(place == 48, root + 10, root + place - 1)
    links = [root + place, np.where(on_main & (place > 10), root + 47, root + 79)]
    links += [np.where(on_main, root + 47, root + 79), descendant, *[root] * 6]
    columns = [*links, np.where(on_main, 58 - place, 95 - place), rows % 3]
    header = "#OK\ngalaxyId,lastProgenitorId,mainLeafId,descendantId,firstProgenitorId,"
    header += (
        "nextProgenitorId,treeRootId,treeId,haloId,fofCentralId,snapnum,type,mvir,centralMvir,"
    )
    header += (
        "stellarMass,bulgeMass,diskMass,coldGas,metalsColdGas,sfr,stellarDiskRadius,bulgeSize\n"
    )
    columns += [floats(len(rows))] * 10
    files = write(folder / "dump.csv", header, [columns], footer="#OK\n")
    return "millennium", files, {"simulation": "MRscPlanck1", "disrupted": True}


def universemachine(folder, blocks):
    """1,448 columns, as at z = 0."""
    blocks_of = "SFH ICLH SM_main_progenitor ICL_main_progenitor M_main_progenitor"
    names = f"{blocks_of} SFR_main_progenitor V@Mpeak Rank_DVmax".split()
    header = "#ID UPID Mnow SM SFR " + " ".join(f"other{i}" for i in range(19))
    header += "".join(f" {name}(1..num_scales)" for name in names)
    header += "\n#scale list: " + " ".join(f"{a:f}" for a in np.linspace(0.05, 1, 178)) + "\n"
    masses = [floats(1000, 10, 13), floats(1000, 8, 10)]
    tracks = [8 if "M_main" in name else -2 for name in names for _ in range(178)]
    values = masses + [floats(1000, low, low + 4) for low in [-2] * 20 + tracks]
    ids = (start * 1000 + np.arange(1000) for start in range(blocks))
    tables = ([i, np.where(i % 4, -1, i + 1), *values] for i in ids)
    files = write(folder / "sfh_catalog_1.000000.0.txt", header, tables, " ")
    return "universemachine", files, {"simulation": "Bolshoi-Planck"}


def santacruz(folder, blocks):
    rows, values = np.arange(blocks * BLOCK_ROWS), floats(blocks * BLOCK_ROWS)
    hosts = np.arange(len(rows) // 2)
    galaxies = [rows // 2, rows, rows, rows // 2 % 10, rows % 2, *[values] * 36]
    halos = [*[hosts] * 4, hosts % 10, *[values[::2]] * 16, hosts % 10]
    files = write(folder / "galprop_0-99.dat", "#\n" * 41, [galaxies], " ")
    return "santacruz", files + write(folder / "haloprop_0-99.dat", "#\n" * 22, [halos], " "), {}


def arrow(files):
    """Streamed and dropped, which is quicker than keeping the table."""
    for path, skipped, delimiter in files:
        is_wide = "sfh_catalog" in path.name  # each block pays for every column
        batches = pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=2**24 if is_wide else 2**20,
                skip_rows=skipped,
                autogenerate_column_names=True,
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, invalid_row_handler=lambda row: "skip"),
        )
        assert sum(map(len, batches))


def measure(label, make, blocks):
    with tempfile.TemporaryDirectory() as temporary:
        format, files, options = make(Path(temporary), blocks)
        paths, stores = [path for path, *_ in files], itertools.count()

        def ingest():
            sfhdask.ingest(format, paths, out=f"{temporary}/{next(stores)}.zarr", **options)

        tracemalloc.start()
        ingest()  # which also loads the kernels
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        ours, peer = best_time(ingest, 2)[0], best_time(lambda: arrow(files), 2)[0]
        size = sum(path.stat().st_size for path in paths) / 1e6
    return label, f"{size:.0f}", f"{ours:.2f}", f"{peer:.2f}", f"{ours / peer:.1f}", peak // 10**6


CASES = [
    ("table", table, 10),
    ("table, ten times the size", table, 100),
    ("table, long histories", long_table, 60),
    ("millennium, shuffled", millennium, 10),
    ("universemachine", universemachine, 10),
    ("santacruz", santacruz, 6),
]


def main():
    with one_core():
        rows = [measure(*case) for case in CASES]
    print_table(["text", "MB", "ingest (s)", "Arrow (s)", "ratio", "peak in NumPy (MB)"], rows)


if __name__ == "__main__":
    main()
