"""Per-galaxy results joined to catalogue columns, as a file or a Dask dataframe."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from dask.system import CPU_COUNT

from sfhdask.catalog.cuts import Cut
from sfhdask.catalog.schema import Group
from sfhdask.catalog.selecting import select_sample
from sfhdask.compute.reduction import Chunk, Reduction, add, chunk_lengths
from sfhdask.errors import SfhdaskError
from sfhdask.pipeline.export.columns import Exportable, flattened, joined
from sfhdask.pipeline.export.formats import BY_SUFFIX, Format
from sfhdask.store.files import replacing
from sfhdask.store.location import PathLike, is_local, locate
from sfhdask.store.writing import as_json
from sfhdask.variables import GALAXY
from sfhdask.version import __version__

if TYPE_CHECKING:
    import dask.dataframe

_CHUNKS_AT_ONCE = min(CPU_COUNT, 8)
_RECORDED = ("simulation", "is_mock", "cosmology", "volume", "halo_mass_definition")
_RECORDED_OF_RESULTS = ("history", "sample", "selection")


def export(
    source: Exportable,
    out: PathLike,
    *,
    steps: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    where: str | None = None,
    sample: str | None = None,
    group: Group | None = None,
    catalog: PathLike | None = None,
    overwrite: bool = False,
) -> int:
    """Write a row for each galaxy to a .parquet, .fits or .csv file, and return how many.

    Parameters
    ----------
    source
        A run's folder, a catalogue, or any Dataset with a galaxy dimension.
    out, overwrite
        The file, and whether it may replace one.
    steps, columns, where
        By default every column is written but whole histories. These choose among the columns,
        and the cut among the rows.
    sample, group
        Whose results to write, and the "histories" or the "population".
    catalog
        Where the run's catalogue is now, if it moved.

    Examples
    --------
    >>> sfhdask.export("mock.zarr", "first.csv", columns=["sfr"], where="galaxy_id < 10")
    10
    """
    path = _checked_output(out, overwrite)
    chosen, cut, inputs, attrs = _gather(source, steps, columns, where, sample, group, catalog)
    read = {name: column.variable for name, column in cut.inputs(inputs).items()} if cut else {}
    description = {key: attrs[key] for key in (*_RECORDED, *_RECORDED_OF_RESULTS) if key in attrs}
    format = BY_SUFFIX[path.suffix.lower()](
        {name: _stored_type(column) for name, column in chosen.items()},
        {name: column.attrs for name, column in chosen.items()},
        as_json(description | {"where": where, "sfhdask_version": __version__}),
    )
    with replacing(locate(path)) as file:
        count = format.write(file, _encoded(format, cut, chosen | read))
        _checked_output(path, overwrite)  # in case it has appeared since
    return count


def to_dataframe(
    source: Exportable,
    *,
    steps: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    where: str | None = None,
    sample: str | None = None,
    group: Group | None = None,
    catalog: PathLike | None = None,
) -> "dask.dataframe.DataFrame":
    """What :func:`export` writes, as a lazy Dask dataframe indexed by catalogue row.

    Parameters
    ----------
    source, steps, columns, where, sample, group, catalog
        As in ``export``.

    Examples
    --------
    >>> list(sfhdask.to_dataframe("mock.zarr", columns=["sfr"]).columns)
    ['galaxy_id', 'sfr']
    """
    chosen, cut, inputs, _ = _gather(source, steps, columns, where, sample, group, catalog)
    table = xr.Dataset(chosen)
    if cut:
        table["<keep>"] = select_sample(inputs, where=where).variable
    frame = table.chunk({GALAXY: chunk_lengths(chosen)}).to_dask_dataframe()
    return (frame[frame["<keep>"]] if cut else frame)[list(chosen)]


def _gather(
    source: Exportable,
    steps: Sequence[str] | None,
    columns: Sequence[str] | None,
    where: str | None,
    *run: Any,
) -> tuple[dict[str, xr.Variable], Cut | None, xr.Dataset, dict[str, Any]]:
    """The columns to write, the cut and the columns that it reads, and the attributes."""
    variables, attrs = joined(source, _listed(steps), *run)
    cut, inputs = Cut(where) if where else None, xr.Dataset()
    if cut:
        whole = {name: variables[name] for name in cut.columns if name in variables}
        entries = [name for name in cut.columns if name not in variables]
        read = {name: column.variable for name, column in whole.items()}
        read |= flattened(variables, entries) if entries else {}
        times = [column["time"].data for column in whole.values() if "time" in column.coords]
        inputs = xr.Dataset(read, {"time": times[0]} if times else {}, attrs)
    return flattened(variables, _listed(columns)), cut, inputs, attrs


def _listed(names: Sequence[str] | None) -> list[str]:
    entries = [names] if isinstance(names, str) else names or ()
    return [name.strip() for entry in entries for name in entry.split(",") if name.strip()]


def _checked_output(out: PathLike, overwrite: bool) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() not in BY_SUFFIX or not is_local(os.fspath(out)):
        raise SfhdaskError(
            f"Cannot write {out}. Name a local file ending in {', '.join(BY_SUFFIX)}."
        )
    if path.is_dir():
        raise SfhdaskError(f"{path} is a folder. Choose another name for the file.")
    if path.exists() and not overwrite:
        raise SfhdaskError(f"{path} already exists. Choose another name, or give --overwrite.")
    return path


def _stored_type(column: xr.Variable) -> np.dtype:
    if column.dtype.kind in "biuf":
        return column.dtype
    widest = Reduction(_widest_text, max, name="measure-text").over_galaxies({"text": column})
    return np.dtype(f"S{widest.compute()}")


def _widest_text(chunk: Chunk) -> int:
    return max(1, np.strings.encode(chunk["text"].astype(str)).itemsize)


def _encoded(format: Format, cut: Cut | None, columns: dict[str, xr.Variable]) -> Iterator[Any]:
    """A few chunks at a time, so that memory does not grow with the catalogue."""
    encode = Reduction(functools.partial(_encode, format, cut), add, name="export")
    count = len(chunk_lengths(columns))
    for start in range(0, count, _CHUNKS_AT_ONCE):
        yield from encode.over_galaxies(
            columns, only=range(start, start + _CHUNKS_AT_ONCE)
        ).compute()


def _encode(format: Format, cut: Cut | None, chunk: Chunk) -> list[Any]:
    return [format.encode(chunk.select(cut(chunk)) if cut else chunk)]
