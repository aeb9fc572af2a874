"""Make Ctrl-C stop the work, wherever it lands."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

_RETRY_SECONDS = 0.02


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Python drops an interrupt that lands in a finaliser or a C callback, so send it again."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = sys.unraisablehook
    retries: list[threading.Timer] = []

    def retry(dropped: Any) -> None:
        if dropped.exc_type is not KeyboardInterrupt:
            before(dropped)
            return
        retries.append(threading.Timer(_RETRY_SECONDS, _interrupt))
        retries[-1].start()

    sys.unraisablehook = retry
    try:
        yield
    finally:
        sys.unraisablehook = before
        for timer in retries:
            timer.cancel()
    if retries:
        raise KeyboardInterrupt


def _interrupt() -> None:
    # A background job ignores SIGINT, and a command stops on SIGTERM in the same way.
    number = signal.SIGINT if callable(signal.getsignal(signal.SIGINT)) else signal.SIGTERM
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:  # aimed at the main thread, which it wakes from any wait
        signal.pthread_kill(threading.main_thread().ident or 0, number)
