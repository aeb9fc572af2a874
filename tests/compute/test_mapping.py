import cloudpickle
import dask.array as da
import numpy as np
import pytest
import xarray as xr

from sfhdask.compute.mapping import map_galaxies
from sfhdask.variables import Schema, Variable

OUTPUTS = Schema(
    Variable("row", "1", "row", dtype="int64"),
    Variable("ends", "1", "first and last value", ("galaxy", "end")),
)


def ends(chunk):
    return {"row": chunk.rows, "ends": chunk["x"][:, [0, -1]] * chunk["scale"][:, None]}


def apply(x, scale):
    columns = {
        "x": xr.DataArray(x, dims=("time", "galaxy")),
        "scale": xr.DataArray(scale, dims="galaxy"),
    }
    return map_galaxies(ends, columns, OUTPUTS, sizes={"end": 2})


@pytest.mark.parametrize("chunks", [None, (1, 7), (3, (1, 0, 19))])
def test_any_chunking_gives_the_same_rows(chunks, no_compute):
    x = np.arange(60.0).reshape(3, 20)
    with no_compute():
        mapped = apply(da.from_array(x, chunks) if chunks else x, np.full(20, 2))
    assert isinstance(mapped["ends"], da.Array if chunks else np.ndarray)
    np.testing.assert_array_equal(mapped["row"], np.arange(20))
    np.testing.assert_array_equal(mapped["ends"], 2 * x[[0, -1]].T)


def test_the_graph_follows_chunks_and_not_galaxies():
    def size(rows):
        mapped = apply(da.ones((3, 10 * rows), chunks=(3, rows)), da.ones(10 * rows, chunks=rows))
        return len(cloudpickle.dumps(dict(mapped["ends"].dask)))

    assert size(10**7) < 1.2 * size(10)


def test_two_maps_of_the_same_columns_keep_their_own_answers():
    columns = {"x": xr.DataArray(da.ones(4, chunks=2), dims="galaxy")}
    output = Schema(Variable("y", "1", "y"))
    first = map_galaxies(lambda chunk: {"y": chunk["x"]}, columns, output)
    second = map_galaxies(lambda chunk: {"y": -chunk["x"]}, columns, output)
    assert (first["y"] - second["y"]).sum().compute() == 8
