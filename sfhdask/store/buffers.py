"""Memory for chunks of histories, which is used again and not handed back to the system.

The C library keeps freed blocks of up to 32 MiB. Larger ones come fresh each time, and having
the system zero their pages takes as long as reading and decoding them.
"""

import collections
import weakref

import numpy as np

_SMALLEST, _SIZE = 2**25, 2**26
_IDLE: collections.deque[np.ndarray] = collections.deque(maxlen=6)


def empty_bytes(size: int) -> np.ndarray:
    """As ``np.empty``. The memory is recycled only once the array and all its views are gone."""
    if not _SMALLEST <= size <= _SIZE:
        return np.empty(size, np.uint8)
    try:
        buffer = _IDLE.pop()
    except IndexError:
        buffer = np.empty(_SIZE, np.uint8)
    # Through a memoryview, so that NumPy makes this array the base of its views.
    array = np.frombuffer(buffer.data, np.uint8, size)
    weakref.finalize(array, _IDLE.append, buffer).atexit = False
    return array
