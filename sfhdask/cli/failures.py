"""End a failed command with a message that the user can act on, and no traceback."""

import contextlib
import errno
import os
import signal
import sys
import warnings
from collections.abc import Iterator

import typer

from sfhdask.compute.interrupts import interruptible
from sfhdask.errors import SfhdaskError

_RESUME = "Run the same command again to carry on from what was finished."


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """With SFHDASK_DEBUG set, failures and Dask's logs are left as they are."""
    if os.environ.get("SFHDASK_DEBUG"):
        yield
        return
    on_termination = signal.signal(signal.SIGTERM, signal.default_int_handler)  # at wall time
    try:
        with interruptible(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    except KeyboardInterrupt:
        _fail(f"Interrupted. {_RESUME}", 130)
    except SfhdaskError as error:
        _fail(f"Error: {error}")
    except MemoryError:
        _fail("Error: out of memory. Run the command again with fewer --workers.")
    except BrokenPipeError:  # the reader has seen enough, and Typer ends quietly
        raise
    except OSError as error:
        _fail(f"Error: {_describe(error)}")
    finally:
        signal.signal(signal.SIGTERM, on_termination)


def _show_warning(message: Warning | str, *origin: object, **more: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _describe(error: OSError) -> str:
    text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{text}. The disk or your quota is full, so free some space. {_RESUME}"
    return f"{text}."


def _fail(message: str, code: int = 1) -> None:
    from sfhdask.store.location import without_secrets  # fsspec would slow the help down

    print(without_secrets(message), file=sys.stderr)
    raise typer.Exit(code)
