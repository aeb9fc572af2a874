"""Catalogues from arrays and dataframes, under the same rules as the ``table`` format."""

import dataclasses
import re
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import dask
import numpy as np
import xarray as xr

from sfhdask.cosmology import Cosmology
from sfhdask.errors import SfhdaskError, check_known
from sfhdask.sources.astropy_cosmology import AstropyAges, nearest_flat
from sfhdask.sources.ingest.engine import read_source, write_source
from sfhdask.sources.ingest.source import Source
from sfhdask.sources.simulation import simulation_for
from sfhdask.sources.tables.clock import CLOCKS, Clock
from sfhdask.sources.tables.mapping import MAPPABLE, TRACKS
from sfhdask.sources.tables.memory import SpilledTable, spill_arrays, spill_frame
from sfhdask.sources.tables.options import FileOptions, TableOptions
from sfhdask.sources.tables.planning import plan_tables
from sfhdask.sources.tables.table import Table, plain
from sfhdask.sources.units import conversion, split_label
from sfhdask.store.location import PathLike
from sfhdask.store.scratch import Scratch


def from_arrays(
    arrays: Mapping[str, Any] | None = None,
    /,
    *,
    cosmology: Any = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **named: Any,
) -> xr.DataTree:
    """A catalogue from NumPy or Dask arrays or astropy quantities, galaxies first.

    Parameters
    ----------
    arrays
        A mapping, astropy table or Dataset, from which ``column`` and ``columns`` pick.
    cosmology
        sfhdask's or astropy's.
    out, overwrite
        Store the catalogue there and open it lazily. Otherwise it is in memory.
    **named
        Arrays under their variables' names, and options of the ``table`` format, such as
        ``unit``, ``rates`` and ``volume``. Plain numbers are in Msun, Msun/yr, Gyr and kpc,
        and positions in comoving Mpc. For histories of N steps, ``time``, ``lookback_time`` or
        ``redshift`` holds their N + 1 edges, or the end of each. Look-back times also need the
        galaxies' ``redshift``.

    Examples
    --------
    >>> catalog = sfhdask.from_arrays(sfr_full=[[1.0, 4.0, 2.0]], time=[0.0, 2.0, 6.0, 13.0])
    >>> catalog["histories"]["dt"].values
    array([2., 4., 7.])
    """
    check_known(named, [*MAPPABLE, *TableOptions.model_fields], "There is no variable or option")
    source: Any = {} if arrays is None else getattr(arrays, "variables", arrays)
    given = {str(name): values for name, values in source.items()}
    given |= {name: named.pop(name) for name in named.keys() & MAPPABLE.keys()}
    if "redshift" in given and np.ndim(given["redshift"]) == 0:
        named["redshift"] = given.pop("redshift")
    options = options_of_call(TableOptions, named, cosmology)
    used = {name: given[name] for name in sorted(given) if given[name] is not None}
    used = {name: values for name, values in used.items() if _is_used(name, options)}
    units = {name: unit for name, values in used.items() if (unit := unit_of(values)) is not None}
    columns = {name: bare_values(values) for name, values in used.items()}
    axes = _take_axes(columns, options)
    columns = _by_galaxy(columns)
    if out is None:
        [columns] = dask.compute(columns)

    def table(scratch: Scratch) -> Table:
        return SpilledTable("the arrays", spill_arrays(columns, scratch), axes, units)

    return _catalog(table, options, cosmology, out, overwrite)


def from_dataframe(
    frame: Any,
    *,
    cosmology: Any = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> xr.DataTree:
    """A catalogue from a pandas or Dask dataframe.

    Parameters
    ----------
    frame
        Histories are a row for each galaxy and time, arrays in cells, or a range of columns.
    cosmology, out, overwrite
        As in ``from_arrays``. Give ``out`` for a Dask dataframe that is larger than memory.
    **options
        Those of the ``table`` format. ``column`` and ``unit`` map the frame's columns.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"logM": [9.0, 10.0]})
    >>> mapping = {"column": {"stellar_mass": "logM"}, "unit": {"stellar_mass": "log10 Msun"}}
    >>> sfhdask.from_dataframe(frame, redshift=0, **mapping)["population"].sizes["galaxy"]
    2
    """
    if not hasattr(frame, "reset_index"):
        return from_arrays(frame, cosmology=cosmology, out=out, overwrite=overwrite, **options)
    checked = options_of_call(TableOptions, options, cosmology)
    index_names = frame.index.names if hasattr(frame.index, "names") else [frame.index.name]
    if any(name is not None and name not in frame.columns for name in index_names):
        frame = frame.reset_index()
    frame = frame[[name for name in dict.fromkeys(frame.columns) if _is_used(str(name), checked)]]
    if len(set(frame.columns)) < len(frame.columns):
        raise SfhdaskError(f"The dataframe repeats a name among {list(frame.columns)}. Rename it.")
    if out is None:
        [frame] = dask.compute(frame)

    def table(scratch: Scratch) -> Table:
        return SpilledTable("the dataframe", spill_frame(frame, scratch), {}, {})

    return _catalog(table, checked, cosmology, out, overwrite)


def options_of_call[Checked: FileOptions](
    model: type[Checked], given: dict[str, Any], cosmology: Any
) -> Checked:
    """With quantities in the options' units, and a cosmology as its parameters."""
    for name, unit in {
        "times": "Gyr",
        "edges": "Gyr",
        "volume": "Mpc3",
        "min_stellar_mass": "Msun",
    }.items():
        if hasattr(given.get(name), "unit"):
            given[name] = conversion(name, given[name].unit, unit, None)(given[name].value)
    if with_unit := [name for name, value in given.items() if str(getattr(value, "unit", ""))]:
        raise SfhdaskError(
            f"Give {with_unit[0]} as a plain number, in the unit that its help states."
        )
    if cosmology is not None and not isinstance(cosmology, Cosmology):
        if not hasattr(cosmology, "Om0"):
            raise SfhdaskError(f"cosmology is {cosmology!r}. Give sfhdask's or astropy's kind.")
        cosmology = nearest_flat(cosmology)
    parameters = dataclasses.asdict(cosmology) if cosmology else {}
    options = model.checked({"catalog_units": True} | parameters | given)
    options.refuse("table", "delimiter", "header", "names", because="no file is read")
    if len(options.missing_numbers) < len(options.missing):
        raise SfhdaskError(f"missing is {options.missing}. Give numbers, since no text is read.")
    return options


def clock_of_call(options: FileOptions, cosmology: Any) -> Clock:
    return Clock(
        simulation_for(options), AstropyAges(cosmology) if hasattr(cosmology, "Om0") else None
    )


def _is_used(name: str, options: TableOptions) -> bool:
    """Whether the mapping could read a column. Ranges and positions depend on all of them."""
    sources = [plain(source) for source in (*options.column.values(), *options.columns)]
    by_position = any(":" in source or source.removeprefix("col").isdigit() for source in sources)
    is_named = {plain(name), plain(split_label(name)[0])} & {*map(plain, MAPPABLE), *sources}
    is_vector = plain(name) in (re.sub(r"\[?\d+\]?$", "", source) for source in sources)
    return by_position or is_vector or bool(is_named)


def unit_of(values: Any) -> str | None:
    unit = getattr(values, "attrs", {}).get("units", getattr(values, "unit", None))
    unit = getattr(getattr(values, "data", None), "unit", unit)  # a quantity within a DataArray
    return None if unit is None else str(unit) or "1"


def bare_values(values: Any) -> Any:
    if isinstance(values, xr.DataArray | xr.Variable):
        values = values.transpose("galaxy", ..., missing_dims="ignore").data
    if hasattr(values, "to_dask_array"):
        return values.to_dask_array(lengths=True)
    if dask.is_dask_collection(values):
        return values
    if np.any(mask := getattr(values, "mask", False) if hasattr(values, "filled") else False):
        return np.where(mask, np.nan, np.asarray(values))
    return np.asarray(values)


def _take_axes(arrays: dict[str, Any], options: TableOptions) -> dict[str, np.ndarray]:
    """Remove and return the times and widths of the steps that all the histories share."""
    sources = [options.column.get(name, name) for name in TRACKS]
    widths = [arrays[name].shape[1] for name in arrays.keys() & sources if arrays[name].ndim == 2]
    if not widths:
        return {}
    n_steps = widths[0]
    clocks = () if options.times or options.redshifts else CLOCKS
    present = [name for kind in clocks if (name := options.column.get(kind, kind)) in arrays]
    names = [name for name in (*present[:1], "dt") if name in arrays and arrays[name].ndim == 1]
    axes = {name: np.asarray(arrays.pop(name)) for name in names}
    for name, axis in axes.items():
        is_times = len(set(axis)) == len(axis) and len(axis) in (n_steps, n_steps + 1)
        if not (len(axis) == n_steps if name == "dt" else is_times):
            raise SfhdaskError(
                f"The histories have {n_steps} steps, and {name} has {len(set(axis))} different "
                f"values. Give the {n_steps + 1} edges of the steps or the end of each, and put "
                "galaxies along the first axis."
            )
    return axes


def _by_galaxy(arrays: dict[str, Any]) -> dict[str, Any]:
    """Give constants a row for each galaxy."""
    shapes = {name: values.shape for name, values in arrays.items() if values.ndim}
    if len({shape[0] for shape in shapes.values()}) != 1:
        raise SfhdaskError(
            f"The arrays have the shapes {shapes}. Name each after its variable, as in "
            "stellar_mass=..., and put the same galaxies along its first axis."
        )
    n_rows = next(iter(shapes.values()))[0]
    return {name: v if v.ndim else np.full(n_rows, v) for name, v in arrays.items()}


def _catalog(
    table: Callable[[Scratch], Table],
    options: TableOptions,
    cosmology: Any,
    out: PathLike | None,
    overwrite: bool,
) -> xr.DataTree:
    clock = clock_of_call(options, cosmology)

    def plan(scratch: Scratch) -> Source:
        return plan_tables([table(scratch)], options, clock, scratch)

    token = uuid.uuid4().hex  # values in memory cannot be told from an earlier call's
    if out is not None:
        return write_source(
            plan, options, out=out, overwrite=overwrite, format="python", identity=token
        )
    scratch = Scratch.create(f"memory://{token}")
    try:
        with dask.config.set(scheduler="synchronous"):  # workers cannot see this process's memory
            groups, _ = read_source(plan(scratch), options, scratch, format="python", files=())
            return xr.DataTree.from_dict({name: group.load() for name, group in groups.items()})
    finally:
        scratch.remove()
