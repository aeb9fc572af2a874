"""Read the tables of a job file."""

import tomllib
from pathlib import Path
from typing import Any

from sfhdask.errors import SfhdaskError
from sfhdask.store.location import filesystem, is_local, locate, reaching


def read_job_file(url: str) -> dict[str, Any]:
    """Its tables, in which the paths now start from the file's folder."""
    table, folder = _read_toml(url), url.rpartition("/")[0]
    cluster = table.get("cluster")
    paths = [(table, "catalog"), (table, "out"), (cluster, "logs"), (cluster, "scheduler")]
    for holder, key in paths:
        path = holder.get(key) if isinstance(holder, dict) else None
        if holder and isinstance(path, str) and (key != "scheduler" or path.endswith(".json")):
            is_relative = is_local(path) and not Path(path).expanduser().is_absolute()
            holder[key] = locate(f"{folder}/{path}" if is_relative else path)
    return table


def _read_toml(url: str) -> dict[str, Any]:
    try:
        with reaching(url):
            fs, path = filesystem(url)
            content = fs.cat_file(path)
        return tomllib.loads(content.decode("utf-8-sig"))
    except FileNotFoundError:
        raise SfhdaskError(f"The job file {url} does not exist. Check the path.") from None
    except UnicodeDecodeError:
        raise SfhdaskError(f"{url} is not UTF-8 text. Save it with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise SfhdaskError(
            f"{url} is not valid TOML: {error}. Text needs straight quotes, as in "
            'history = "main", and each key may appear once.'
        ) from None
