"""At first use, compile kernels on a spare core before a run asks for them.

Numba compiles one kernel at a time in a process, and that takes longer than a small run's work.
"""

import contextlib
import importlib
import os
import pkgutil
import subprocess
import sys
from collections.abc import Iterator

from sfhdask import kernels
from sfhdask.kernels.compiler import kernel


@contextlib.contextmanager
def compiling_ahead() -> Iterator[None]:
    """While the block runs, another process fills the cache, if any kernel is missing from it."""
    if not _uncached():
        yield
        return
    command, nothing = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=nothing, stdout=nothing, stderr=nothing) as process:
        try:
            yield
        finally:
            process.kill()  # which is safe, as a kernel is published by one rename


def _uncached() -> list[kernel]:
    """Kernels that are closures are made on demand, so they are left to the run."""
    names = [module.name for module in pkgutil.iter_modules(kernels.__path__)]
    modules = [importlib.import_module(f"{kernels.__name__}.{name}") for name in names]
    values = (value for module in modules for value in vars(module).values())
    return [value for value in values if isinstance(value, kernel) and not value.is_cached]


if __name__ == "__main__":
    os.nice(10)
    for missing in _uncached():
        missing.load()
        if not missing.is_cached:  # nothing can be written
            break
