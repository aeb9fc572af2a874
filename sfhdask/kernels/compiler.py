"""Compile kernels on first use, and keep the machine code in the user's cache folder.

Numba's own cache is unsafe when processes write it at once, and overlooks changes to the
functions that a kernel calls. Here a kernel compiles into a private folder, which one rename
then publishes under a name that covers all of its source. Published folders are never
written to again. Where nothing is writable, each process compiles for itself.
"""

import contextlib
import functools
import hashlib
import inspect
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import numba
import numpy as np
import platformdirs
from llvmlite import binding
from numba import types
from numba.extending import overload, register_jitable

# A kernel's annotations are its signature. Arrays are C-contiguous; "Out" ones are written to.
Float32 = Annotated[float, types.float32]
Float32_1D = Annotated[np.ndarray, types.Array(types.float32, 1, "C", readonly=True)]
Float32_2D = Annotated[np.ndarray, types.Array(types.float32, 2, "C", readonly=True)]
Float32_3D = Annotated[np.ndarray, types.Array(types.float32, 3, "C", readonly=True)]
Float64_1D = Annotated[np.ndarray, types.Array(types.float64, 1, "C", readonly=True)]
Float64_2D = Annotated[np.ndarray, types.Array(types.float64, 2, "C", readonly=True)]
Int32_1D = Annotated[np.ndarray, types.Array(types.int32, 1, "C", readonly=True)]
Int32_2D = Annotated[np.ndarray, types.Array(types.int32, 2, "C", readonly=True)]
Int64_1D = Annotated[np.ndarray, types.Array(types.int64, 1, "C", readonly=True)]
Bool_1D = Annotated[np.ndarray, types.Array(types.boolean, 1, "C", readonly=True)]
OutFloat32_1D = Annotated[np.ndarray, types.float32[::1]]
OutFloat32_2D = Annotated[np.ndarray, types.float32[:, ::1]]
OutFloat32_3D = Annotated[np.ndarray, types.float32[:, :, ::1]]
OutFloat64_1D = Annotated[np.ndarray, types.float64[::1]]
OutFloat64_2D = Annotated[np.ndarray, types.float64[:, ::1]]
OutFloat64_3D = Annotated[np.ndarray, types.float64[:, :, ::1]]
OutInt32_1D = Annotated[np.ndarray, types.int32[::1]]
OutInt64_1D = Annotated[np.ndarray, types.int64[::1]]
OutUInt8_1D = Annotated[np.ndarray, types.uint8[::1]]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
_INLINE: Any = {"forceinline": True, "error_model": "numpy"}
_COMPILING = threading.RLock()


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call a plain function, which is compiled into them."""
    return register_jitable(**_INLINE)(function)


def unrolled[Function: Callable[..., Any]](function: Function) -> Function:
    """As ``inline``, but compiled anew for each constant argument, so that loops over it unroll."""
    register = overload(function, jit_options=_INLINE, strict=False, prefer_literal=True)
    register(lambda *args: function)
    return function


class kernel:  # lower case because it is used as a decorator
    """A serial Numba function that releases the GIL, typed by its annotations.

    A kernel may be a closure over integers, to unroll loops of a length known in advance. Such
    a one cannot be pickled, so a task asks for it where it runs.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._compiled: Any = None

    def __call__(self, *args: Any) -> Any:
        return (self._compiled or self.load())(*args)

    def __reduce__(self) -> str:
        """By name. A copy would have no source file to find its cache by, and compile each time."""
        return self._function.__qualname__

    @property
    def is_cached(self) -> bool:
        return self._cache_folder().is_dir()

    def compile(self, *, cache: bool = False) -> Any:
        """A fresh Numba dispatcher. Its ``inspect_asm`` shows the machine code."""
        compiler = numba.njit(self._signature(), nogil=True, error_model="numpy", cache=cache)
        return compiler(self._function)

    def _signature(self) -> tuple[Any, ...]:
        hints = get_type_hints(self._function, include_extras=True)
        return tuple(
            _SCALARS.get(hints[name]) or hints[name].__metadata__[0]
            for name in inspect.signature(self._function).parameters
        )

    def load(self) -> Any:
        """The dispatcher, from the cache, into which it is first compiled if need be."""
        with _COMPILING:
            if self._compiled is None:
                try:
                    self._compiled = self._load_or_publish()
                except OSError:
                    self._compiled = self.compile()
        return self._compiled

    def _load_or_publish(self) -> Any:
        folder = self._cache_folder()
        if folder.is_dir():
            with contextlib.suppress(Exception):  # damage can surface as any unpickling error
                if (folder / "checksum").read_text() == _checksum(folder.glob("*/*")):
                    return self._compile_in(folder)
            shutil.rmtree(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as private:
            compiled = self._compile_in(Path(private))
            with contextlib.suppress(OSError):  # another process published first
                Path(private, "checksum").write_text(_checksum(Path(private).glob("*/*")))
                Path(private).rename(folder)
        return compiled

    def _compile_in(self, folder: Path) -> Any:
        settings: Any = numba.config
        usual, settings.CACHE_DIR = settings.CACHE_DIR, str(folder)
        try:
            return self.compile(cache=True)
        finally:
            settings.CACHE_DIR = usual

    def _cache_folder(self) -> Path:
        source = Path(inspect.getfile(self._function))
        constants = [cell.cell_contents for cell in self._function.__closure__ or ()]
        identity = _toolchain(), _sources(source), source, self._signature(), constants
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
        name = f"{source.stem}.{self._function.__name__}-{digest}"
        return platformdirs.user_cache_path("sfhdask") / name


def _checksum(files: Any) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()


@functools.cache
def _toolchain() -> tuple[Any, ...]:
    settings: Any = numba.config
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    overrides = settings.CPU_NAME, settings.CPU_FEATURES, settings.BOUNDSCHECK
    return sys.version, numba.__version__, processor, overrides


@functools.cache
def _sources(module: Path) -> tuple[Any, ...]:
    """The state of a kernel's module, and of the kernel modules that it imports."""
    text = module.read_text(encoding="utf-8")
    imported = re.findall(r"^from sfhdask\.kernels\.(\w+) import", text, re.MULTILINE)
    others = [_sources(Path(__file__).with_name(f"{name}.py")) for name in imported]
    return _checksum([module]), module.stat().st_mtime, others
