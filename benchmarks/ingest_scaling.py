"""Time and memory of ingest on one mock SubLink tree, at 2.5 and 25 million rows.

Every row is a progenitor of the same galaxy. The temporary files take about 4 GB.
"""

import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

import sfhdask
from benchmarks.timing import best_time, one_core, print_table
from tests.sources import native_files as mock

UNUSED = ("FirstProgenitorID", "NextProgenitorID", "FirstSubhaloInFOFGroupID")


def write_tree(path, rows):
    """A root at snapshot 99, and blocks of trees that merge into it. Returns its SFR at 98."""
    block = mock.repeated(mock.mock_forest(200, 98, merger_chance=0.01, roots=[98]), 10)
    size = len(block["snapshot"])
    count = -(-rows // size)
    with h5py.File(path, "w") as file:
        for number in range(count):
            start = 1 + number * size
            fields = mock.sublink_fields(block, start)
            fields["DescendantID"] = np.maximum(fields["DescendantID"], 0)
            for name in fields.keys() - UNUSED:
                shape = (1 + count * size, *fields[name].shape[1:])
                dataset = file.require_dataset(name, shape, fields[name].dtype)
                dataset[start : start + size] = fields[name]
        file["SnapNum"][0], file["DescendantID"][0] = 99, -1
        file["LastProgenitorID"][0] = count * size
        file["MainLeafProgenitorID"][0] = file["MainLeafProgenitorID"][1]
    return count * block["sfr"][block["snapshot"] == 98].sum(dtype=float)


def measure(folder):
    """In a process of its own, so that the peak memory is this ingest's."""

    def ingest(name, **options):
        return sfhdask.ingest("tng", folder, out=folder / name, simulation="TNG100-1", **options)

    with one_core():
        ingest("warm.zarr", only="histories")  # loads the kernels
        seconds, catalog = best_time(lambda: ingest("catalog.zarr"), 1)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    last_step = catalog["histories"]["sfr_full"][0, -1].to_numpy()
    return catalog["population"].sizes["galaxy"], seconds, int(peak) / 1024, last_step


def main():
    table = []
    for size in 2_500_000, 25_000_000:
        with tempfile.TemporaryDirectory() as folder:
            sfr = write_tree(Path(folder, "tree_extended.0.hdf5"), size)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                rows, seconds, peak, last_step = process.submit(measure, Path(folder)).result()
        np.testing.assert_allclose(last_step, sfr / 2, rtol=1e-6)
        table.append([f"{rows:,}", f"{seconds:.1f}", f"{seconds / rows * 1e9:.0f}", f"{peak:.0f}"])
    print_table(["Rows in the tree", "Seconds", "ns a row", "Peak memory (MB)"], table)


if __name__ == "__main__":
    main()
