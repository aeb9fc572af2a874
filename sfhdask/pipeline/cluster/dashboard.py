"""Serve the dashboard only below a secret path, which other users of the machine cannot guess.

The scheduler preloads this module. Dask's own ``http_prefix`` would not do: the server's root and
its site map give that prefix away, and the pages' links then break behind Jupyter's proxy.
"""

import html
import secrets
import socket
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import dask
import psutil
from distributed import Client
from packaging.version import Version
from rich.console import Console
from tornado.httputil import HTTPServerRequest
from tornado.routing import Router
from tornado.web import Application, RedirectHandler

from sfhdask.errors import SfhdaskError
from sfhdask.pipeline.cluster.jupyter import LINK, dashboard_template
from sfhdask.pipeline.cluster.settings import LOOPBACK

_PRELOAD = "distributed.scheduler.preload"


class _Gate(Router):
    """Takes the secret off a request's path, as a proxy would, and answers 404 without it."""

    def __init__(self, pages: Router) -> None:
        self.prefix = f"/{secrets.token_hex(16)}"
        self._pages = pages
        self._outside = Application([(f"{self.prefix}/", RedirectHandler, {"url": "status"})])

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        length = len(self.prefix)
        start, rest = request.path[:length], request.path[length:]
        is_owner = secrets.compare_digest(start.encode(), self.prefix.encode())
        if not is_owner or rest in ("", "/"):
            return self._outside.find_handler(request, **kwargs)
        request.path, request.uri = rest, (request.uri or "")[length:]
        return self._pages.find_handler(request, **kwargs)


def dask_setup(scheduler: Any) -> None:
    scheduler.http_server.request_callback = _Gate(scheduler.http_application)


def check_bokeh() -> None:
    """Refuse a pair of releases whose scheduler would keep its ports open, or hang."""
    dask_release, bokeh_release = Version(version("distributed")), Version(version("bokeh"))
    if dask_release < Version("2026.8") and bokeh_release >= Version("3.10"):
        raise SfhdaskError(
            f"Dask {dask_release} cannot stop a cluster whose dashboard is of Bokeh "
            f'{bokeh_release}. Upgrade Dask, or run: pip install "bokeh<3.9"'
        )


def guarding() -> dict[str, Any]:
    """The Dask option with which to start a scheduler."""
    return {_PRELOAD: [__name__, *dask.config.get(_PRELOAD)]}


def secret_link(client: Client) -> dict[str, str]:
    """The Dask option that puts the secret in ``dashboard_link``, where JupyterLab looks."""
    base = dashboard_template().rstrip("/").removesuffix("/status")
    return {LINK: f"{base}{client.run_on_scheduler(_prefix)}/status"}


def _prefix(dask_scheduler: Any) -> str:
    """Dask only logs a preload's failure. This raises, so that no open dashboard is left up."""
    return dask_scheduler.http_server.request_callback.prefix


def announce(client: Client) -> None:
    """Show the address, and how to reach it from another machine."""
    link, hint = client.dashboard_link, "through a proxy"
    port = client.scheduler_info(n_workers=0)["services"]["dashboard"]
    if urlsplit(link).port == port:
        link = f"http://{LOOPBACK}:{port}{urlsplit(link).path}"
        login = f"{psutil.Process().username()}@{client.run_on_scheduler(socket.gethostname)}"
        hint = f"from another machine, first: ssh -N -L {port}:{LOOPBACK}:{port} {login}"
    text = f"Dashboard: {link}  ({hint})"
    if Console().is_jupyter:
        from IPython.display import display

        link, hint = html.escape(link), html.escape(hint)
        page = f'Dashboard: <a href="{link}" target="_blank">{link}</a> ({hint})'
        display({"text/plain": text, "text/html": page}, raw=True)
    else:
        print(text, flush=True)
