"""Keep one broken TLS connection from closing the others of its process.

After a broken pipe, Python leaves the error in OpenSSL's queue, and the thread's next idle socket
raises it too (python/cpython#148594). So a worker that died would cut the scheduler off from the
client. Every process of a cluster that sfhdask starts preloads this module.
"""

import contextlib
import ssl
from collections.abc import Callable
from typing import Any


def _forgetting_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except ssl.SSLError:
            raise  # Python empties the queue for these
        except OSError:
            with contextlib.suppress(ssl.SSLError):  # as it does when it refuses a cipher
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")
            raise

    return guarded


class _Socket(ssl.SSLSocket):
    do_handshake = _forgetting_errors(ssl.SSLSocket.do_handshake)
    read = _forgetting_errors(ssl.SSLSocket.read)
    send = _forgetting_errors(ssl.SSLSocket.send)


def isolate_connections() -> None:
    ssl.SSLContext.sslsocket_class = _Socket


def dask_setup(server: Any) -> None:
    isolate_connections()
