import numpy as np
import pytest

from sfhdask.store.buffers import empty_bytes

SIZE = 40 * 2**20


@pytest.mark.parametrize(
    "derive", [lambda a: a.view("f4").reshape(-1, 8)[:3].T, lambda a: a[:8].data, np.frombuffer]
)
def test_memory_is_recycled_only_after_its_last_view(derive):
    first = empty_bytes(SIZE)
    address, view = first.ctypes.data, derive(first)
    del first
    second = empty_bytes(SIZE)
    assert second.ctypes.data != address
    del view
    assert empty_bytes(SIZE + 8).ctypes.data == address
