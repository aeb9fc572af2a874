"""A fitted model as one small file: a NumPy ``.npz`` archive, checksummed and without pickles."""

import io
import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from sfhdask.errors import SfhdaskError
from sfhdask.store.files import replacing
from sfhdask.store.location import locate
from sfhdask.store.results import open_results
from sfhdask.store.writing import as_json
from sfhdask.version import __version__

_KIND, _VERSION = "sfhdask CGPD", 2
_PRIVATE_ATTRS = ("source_files", "options")  # they name paths on the author's machine


def write_model(path: str | PathLike, populations: Sequence[xr.Dataset], overwrite: bool) -> None:
    path = Path(path).expanduser()
    if path.exists():
        if not overwrite:
            raise SfhdaskError(f"{path} exists. Choose another name, or pass overwrite=True.")
        read_model(path)  # only a model may be replaced
    if not path.parent.is_dir():
        raise SfhdaskError(f"The folder {path.parent} does not exist. Make it first.")

    arrays, layouts = {}, []
    for number, mixtures in enumerate(populations):
        mixtures = mixtures.drop_dims("example", errors="ignore")  # rows of the catalogue
        layout = mixtures.to_dict(data=False)
        layout["attrs"] = {k: v for k, v in mixtures.attrs.items() if k not in _PRIVATE_ATTRS}
        layouts.append(layout)
        for name, variable in mixtures.variables.items():
            is_text = variable.dtype.kind in "OT"
            arrays[f"{number}/{name}"] = np.array(variable.values.tolist() if is_text else variable)
    header = {"kind": _KIND, "version": _VERSION, "sfhdask": __version__, "populations": layouts}
    arrays["header"] = np.frombuffer(json.dumps(as_json(header)).encode(), np.uint8)

    with replacing(locate(path)) as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def read_model(path: str | PathLike) -> list[xr.Dataset]:
    path = Path(path).expanduser()
    if not path.is_file():
        raise SfhdaskError(
            f"{path} is not a file. Give one that CGPD.save wrote, or the folder of a run."
        )
    content = io.BytesIO(path.read_bytes())
    try:
        with np.lib.npyio.NpzFile(content, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            if header["kind"] == _KIND and header["version"] <= _VERSION:
                layouts = enumerate(header["populations"])
                return [_population(archive, number, layout) for number, layout in layouts]
    except Exception:  # damage can surface as almost any error of zipfile, zlib or json
        raise SfhdaskError(
            f"{path} is damaged, or is not a file that CGPD.save wrote. Check the name, or fetch "
            "the file again."
        ) from None
    raise SfhdaskError(f"{path} was written by a later sfhdask. Upgrade sfhdask.")


def read_any(path: str | PathLike) -> list[xr.Dataset]:
    """From a model file, or from the step ``model`` of a run."""
    local = Path(path).expanduser()
    if "://" not in str(path) and not local.is_dir():
        return read_model(local)
    results = open_results(path)
    if "model" not in results.children:
        reason = results.attrs.get("skipped", {}).get("model") or "Run the step model."
        raise SfhdaskError(f"The results in {path} hold no model. {reason}")
    return [results["model"].to_dataset()]


def _population(archive: np.lib.npyio.NpzFile, number: int, layout: dict) -> xr.Dataset:
    for name, variable in (layout["coords"] | layout["data_vars"]).items():
        values = archive[f"{number}/{name}"]
        variable["data"] = values.astype(object) if values.dtype.kind == "U" else values
    return xr.Dataset.from_dict(layout)
