"""sfhdask's own reading and writing of chunks, against zarr-python on the same arrays."""

import tempfile

import numpy as np
import xarray as xr
import zarr

import sfhdask
from benchmarks.timing import best_time
from sfhdask.store.array import CheckedArray


def main():
    histories = sfhdask.mock_catalog(2**18, only="histories")["histories"].to_dataset().compute()
    print("One chunk, in one thread: the time that zarr-python takes, over ours")
    for name in "sfr_full", "stellar_mass":
        with tempfile.TemporaryDirectory() as folder:
            reading, writing = ratios(f"{folder}/{name}", histories[name].variable)
        print(f"  {name}: reading {reading:.1f}x, writing {writing:.1f}x")


def ratios(url: str, variable: xr.Variable):
    values = variable.to_numpy()
    ours = CheckedArray.create(url, variable, variable.shape, np.nan, {})
    theirs = zarr.open_array(url, mode="r+")
    calls = (
        lambda: ours.write_chunk(0, values),
        lambda: theirs.set_basic_selection(..., values),
        lambda: ours.read_chunk(0),
        lambda: theirs[...],
    )
    write, their_write, read, their_read = (best_time(call, 7)[0] for call in calls)
    return their_read / read, their_write / write


if __name__ == "__main__":
    main()
