"""Ingest against the cost of reading the source and writing the store, on mock files.

``python -m benchmarks.ingest [SCALE]`` multiplies the sizes. Files are read from the page cache.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import h5py
import illustris_python
import numpy as np
import zarr

import sfhdask
from benchmarks.timing import best_time, one_core, print_table
from sfhdask.sources.readers.lgalaxies.layouts import layouts_for
from sfhdask.sources.readers.sage.files import LAYOUT
from tests.sources import native_files as mock


def read_bytes(folder):
    buffer = bytearray(2**20)
    for path in sorted(folder.iterdir()):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def read_fields(folder):
    """The mock HDF5 files hold only what is needed, but for two links."""

    def read(name, item):
        if isinstance(item, h5py.Dataset) and not name.startswith(
            ("FirstProg", "NextProg", "FirstSub")
        ):
            item[()]

    for path in folder.rglob("*.hdf5"):
        with h5py.File(path) as file:
            file.visititems(read)


def writing_time(store, copy):
    """Seconds for Zarr alone to write the same arrays from memory, with the same codecs."""
    arrays = [
        a for _, a in zarr.open_group(store).members(max_depth=2) if isinstance(a, zarr.Array)
    ]
    loaded = [(array, array[...]) for array in arrays]

    def write():
        for array, values in loaded:
            options = {"chunks": array.chunks, "compressors": array.compressors, "overwrite": True}
            zarr.create_array(copy / array.path, data=values, **options)

    return best_time(write, 2)[0]


def ingest_time(format, folder, out, **options):
    def ingest():
        return sfhdask.ingest(format, folder, out=out, **options)

    times = []
    for _ in range(2):
        shutil.rmtree(out, ignore_errors=True)
        seconds, catalog = best_time(ingest, 1)
        times.append(seconds)
    return min(times), catalog


def lgalaxies_trees(folder, rows):
    dtype = layouts_for(folder, None, trees=True)[0].dtype
    forest = mock.mock_forest(200, 58)
    forest = mock.repeated(forest, rows // 4 // len(forest["snapshot"]))
    for number in range(4):
        mock.write_lgalaxies_trees(folder / f"SA_galtree_{number}", forest, dtype, number * 10**12)
    return "lgalaxies", read_bytes, {"simulation": "MRscPlanck1", "snapshots": "11:58"}


def sage_records(rng, rows, snapshot, first_index):
    records = np.zeros(rows, LAYOUT.dtype)
    typical = {"StellarMass": 1, "Mvir": 100, "CentralMvir": 300, "ColdGas": 1, "SfrDisk": 1}
    for name, value in (typical | {"DiskScaleRadius": 2e-3}).items():
        records[name] = value * rng.lognormal(size=rows)
    records["MetalsColdGas"] = records["ColdGas"] * rng.uniform(0, 0.04, rows)
    records["SnapNum"], records["Type"] = snapshot, rng.random(rows) < 0.3
    records["GalaxyIndex"] = first_index + np.arange(rows) // 50 * 10**9 + np.arange(rows) % 50
    return records


def sage_binary(folder, rows):
    rng = np.random.default_rng(0)
    for number in range(8):
        records = sage_records(rng, rows // 8, 63, number * 10**15)
        mock.write_snapshot(folder / f"model_z0.000_{number}", records)
    return "sage", read_bytes, {"simulation": "mini-Millennium"}


def sage_hdf5(folder, rows):
    rng = np.random.default_rng(0)
    mock.write_sage_hdf5(
        folder / "model_0.hdf5", {s: sage_records(rng, rows // 64, s, 0) for s in range(64)}
    )
    return "sage", read_fields, {}


def tng_groups(folder, rows):
    for snapshot in (50, 99):
        mock.write_tng_groups(folder, snapshot, *mock.mock_groups(rows // 4), n_chunks=20)
    return "tng", read_fields, {}


def sublink(folder, rows):
    forest = mock.mock_forest(200, 99, merger_chance=0.01)
    mock.write_tng_trees(
        folder, [mock.repeated(forest, rows // 4 // len(forest["snapshot"])) for _ in range(4)]
    )
    return "tng", read_fields, {"simulation": "TNG100-1"}


def illustris_python_loop(folder, galaxies):
    """Both SFR histories and the masses of each galaxy, from one loadTree call."""
    fields = [
        "SnapNum",
        "SubhaloID",
        "MainLeafProgenitorID",
        "SubhaloSFR",
        "SubhaloMassType",
        "SubhaloMass",
    ]
    fields += ["Group_M_TopHat200", "GroupFirstSub", "SubfindID"]
    for galaxy in galaxies:
        tree = illustris_python.sublink.loadTree(str(folder / "output"), 99, galaxy, fields)
        main = slice(tree["MainLeafProgenitorID"][0] - tree["SubhaloID"][0] + 1)
        np.bincount(tree["SnapNum"], tree["SubhaloSFR"], 100)
        np.bincount(tree["SnapNum"][main], tree["SubhaloSFR"][main], 100)


def against_illustris_python(folder, out):
    seconds, catalog = ingest_time("tng", folder, out, simulation="TNG100-1", only="histories")
    count = catalog["histories"].sizes["galaxy"]
    sample = range(0, count, count // 300)
    ours, theirs = (
        seconds / count,
        best_time(lambda: illustris_python_loop(folder, sample), 2)[0] / len(sample),
    )
    return [f"{count:,}", f"{1 / ours:,.0f}", f"{1 / theirs:,.0f}", f"{theirs / ours:.0f}x"]


CASES = {
    "L-Galaxies trees": (lgalaxies_trees, 2_000_000),
    "SAGE binary": (sage_binary, 4_000_000),
    "SAGE HDF5, with histories": (sage_hdf5, 4_000_000),
    "TNG group catalogues": (tng_groups, 4_000_000),
    "SubLink trees": (sublink, 8_000_000),
}


@contextlib.contextmanager
def measured(write, size):
    """Gives the mock files' folder, a path for a store, the catalogue and the table's times."""
    with tempfile.TemporaryDirectory() as temporary, one_core():
        folder, out, copy = (Path(temporary, part) for part in ("input", "out.zarr", "copy"))
        folder.mkdir()
        format, read, options = write(folder, int(size))
        seconds, catalog = ingest_time(format, folder, out, **options)
        floor = best_time(lambda: read(folder), 2)[0] + writing_time(out, copy)
        yield folder, out, catalog, [f"{seconds:.2f}", f"{floor:.2f}", f"{seconds / floor:.1f}x"]


def main(scale=1.0):
    table = []
    for name, (write, size) in CASES.items():
        with measured(write, size * scale) as (folder, out, catalog, times):
            table.append([name, f"{catalog['population'].sizes['galaxy']:,}", *times])
            if write is sublink:
                peer = against_illustris_python(folder, out)
    print_table(["Source", "Population rows", "ingest (s)", "Read + write (s)", "Ratio"], table)
    print_table(
        ["SubLink histories", "ingest (galaxies/s)", "illustris_python loop", "Ratio"], [peer]
    )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
