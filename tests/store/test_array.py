import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from sfhdask.errors import DamagedStoreError
from sfhdask.store.array import CheckedArray
from sfhdask.store.files import read_metadata, write_metadata


def stored(url, values, rows):
    chunks = (rows, *values.shape[1:])[: values.ndim]
    like = xr.Variable(tuple("abc"[: values.ndim]), values)
    array = CheckedArray.create(url, like, chunks, np.nan if values.dtype.kind == "f" else None, {})
    for index, start in enumerate(range(0, len(values), rows) if values.ndim else [0]):
        array.write_chunk(index, values[start : start + rows] if values.ndim else values)
    return array


@given(st.data(), st.sampled_from(["?", "u1", "i2", "i8", "f4", "f8", ">f4"]), st.integers(1, 7))
def test_zarr_and_numpy_agree_with_every_read_and_write(tmp_path_factory, data, dtype, rows):
    values = data.draw(hnp.arrays(dtype, hnp.array_shapes(min_dims=0, max_dims=3, min_side=0)))
    url = str(tmp_path_factory.mktemp("array"))
    array = stored(url, values, rows)
    np.testing.assert_array_equal(zarr.open_array(url)[...], values)
    for _ in range(5):
        selection = tuple(
            slice(*data.draw(st.tuples(*[st.integers(0, n)] * 2, st.integers(1, 3))))
            for n in values.shape
        )
        if values[selection].size:
            np.testing.assert_array_equal(array[selection], values[selection])


def test_every_flipped_bit_and_every_truncation_is_found(tmp_path):
    array, chunk = stored(str(tmp_path), np.arange(6.0), 6), tmp_path / "c/0"
    content = chunk.read_bytes()
    flips = (int.from_bytes(content) ^ 1 << bit for bit in range(8 * len(content)))
    cuts = [content[:size] for size in range(len(content))]
    for damage in [*(flip.to_bytes(len(content)) for flip in flips), *cuts, bytes(len(content))]:
        chunk.write_bytes(damage)
        with pytest.raises(DamagedStoreError):
            array[()]


def test_a_chunk_of_another_shape_is_damage(tmp_path):
    stored(str(tmp_path), np.arange(6.0), 6)
    metadata = read_metadata(str(tmp_path))
    metadata["chunk_grid"]["configuration"]["chunk_shape"] = [8]
    write_metadata(str(tmp_path), metadata)
    with pytest.raises(DamagedStoreError, match="wrong number"):
        CheckedArray(str(tmp_path))[()]


def test_a_write_that_would_share_a_chunk_is_refused(tmp_path):
    with pytest.raises(AssertionError):
        stored(str(tmp_path), np.arange(6.0), 4).write_chunk(0, np.arange(3.0))
