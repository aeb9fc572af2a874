"""Pack a chunk's tasks as bytes, which a cluster's scheduler passes on without looking inside.

It would otherwise unpickle them all and pickle each chunk's again, with every function and the
tables that those hold, and that is most of its work. Here a function is pickled once in a pass.
"""

import functools
import io
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
from dask.task_spec import GraphNode


class Packer:
    """The functions that it packs share the bytes of the functions that they have in common."""

    def __init__(self) -> None:
        # By id, and with the function itself so that the id is not used again.
        self._pickled: dict[int, tuple[Any, bytes]] = {}

    def __call__(self, function: functools.partial[Any]) -> Callable[..., Any]:
        file, shared = io.BytesIO(), list[bytes]()
        _Pickler(file, self._pickled, shared).dump((function.func, function.args))
        return functools.partial(_call, file.getvalue(), shared)


class _Pickler(cloudpickle.Pickler):
    """Functions become out-of-band buffers, which it lists in ``shared``."""

    def __init__(
        self, file: io.BytesIO, pickled: dict[int, tuple[Any, bytes]], shared: list[bytes]
    ) -> None:
        def is_in_band(buffer: pickle.PickleBuffer) -> bool:
            source = memoryview(buffer).obj
            if is_ours := isinstance(source, _Function):
                shared.append(source)
            return not is_ours

        super().__init__(file, protocol=5, buffer_callback=is_in_band)
        self._pickled = pickled

    def reducer_override(self, value: Any) -> Any:
        if not callable(value) or value is pickle.loads or isinstance(value, type | GraphNode):
            return super().reducer_override(value)
        if id(value) not in self._pickled:
            self._pickled[id(value)] = value, _Function(cloudpickle.dumps(value))
        return pickle.loads, (pickle.PickleBuffer(self._pickled[id(value)][1]),)


class _Function(bytes):
    """A pickled one."""


def _call(packed: bytes, shared: list[bytes], *values: Any) -> Any:
    function, arguments = pickle.loads(packed, buffers=shared)
    return function(*arguments, *values)
