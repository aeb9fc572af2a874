"""Set a process up for several threads that each run kernels."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator

from threadpoolctl import threadpool_limits

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@contextlib.contextmanager
def tuned_for_kernels() -> Iterator[None]:
    """Keep BLAS from multiplying the threads. The process may be a notebook's, so undo that."""
    before = {name: os.environ.get(name) for name in ONE_THREAD}
    os.environ.update(ONE_THREAD)  # for libraries that are loaded later
    _reuse_freed_memory()
    try:
        with threadpool_limits(1):
            yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


def _reuse_freed_memory() -> None:
    """Dask has glibc return each array to the system, and faulting it back slows every task."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it accepts
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
