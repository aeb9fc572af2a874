"""Reach the dashboard through the Jupyter server that a notebook runs in."""

import importlib.util
import os

import dask

LINK = "distributed.dashboard.link"
_DASKS_DEFAULT = "{scheme}://{host}:{port}/status"


def dashboard_template() -> str:
    """Of a link that works wherever Jupyter does, behind Jupyter's own login.

    It is Dask's outside a Jupyter server that has the proxy, and if the user has set a link.
    """
    server_id, template = os.environ.get("JPY_PARENT_PID"), dask.config.get(LINK)
    has_proxy = server_id and importlib.util.find_spec("jupyter_server_proxy")
    if not has_proxy or template != _DASKS_DEFAULT:
        return template
    from jupyter_server.serverapp import list_running_servers

    own = [server for server in list_running_servers() if str(server["pid"]) == server_id]
    return own[0]["base_url"] + "proxy/{port}/status" if own else template
