"""Properties of host halos, besides mass, on which a model of galaxies can depend."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.catalog.environment import environment
from sfhdask.catalog.halo_sizes import circular_velocity
from sfhdask.catalog.hosts import host_values, redshifts
from sfhdask.catalog.schema import POSITIONS, Galaxies, as_dataset, scalar_column
from sfhdask.compute.bins import log10
from sfhdask.compute.lookup import FOUND
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk, Reduction
from sfhdask.errors import MissingVariableError, SfhdaskError, suggest
from sfhdask.store.location import PathLike
from sfhdask.variables import GALAXY, Schema, Variable

# A model stores one of these for each property, so that other halos are treated in the same way.
VELOCITY_RATIO, MASS_NEARBY = "Vmax/Vvir", "mass nearby"
COLUMN, LOG_COLUMN, LOG_MASS_COLUMN = "column", "log10 of column", "log10 of column + 1e10"

DERIVED = Schema(
    Variable("concentration", "1", "Vmax / Vvir of the host halo", dtype="float32"),
    Variable("environment", "Msun", "mass of other halos within about 3 Mpc", dtype="float32"),
)

_DERIVATIONS = {"concentration": VELOCITY_RATIO, "environment": MASS_NEARBY}
_SOURCES = {VELOCITY_RATIO: ("vmax",), MASS_NEARBY: POSITIONS}
_POSITIVE = "concentration", "spin", "vmax", "halo_spin", "halo_vmax"
_EMPTY_SPACE = np.float32(1e10)  # Msun, added so that a halo without neighbours has a logarithm
_PURPOSE = "A halo property"


@in_passes
def add_halo_properties(
    galaxies: Galaxies, names: str | Sequence[str], *, scratch: PathLike | None = None
) -> Passes[xr.Dataset]:
    """The population, with these properties of each row's host halo. Lazy input stays lazy.

    A model finds them for itself. Call this to look at them, or before dropping rows, since an
    environment needs the whole box.

    Parameters
    ----------
    galaxies
        A population, or a table of halos.
    names
        Any columns, or these where no column has the name: "spin" is ``halo_spin``,
        "concentration" is Vmax / Vvir, and "environment" is the mass of the other hosts within
        about 3 comoving Mpc. Space is periodic if the attribute ``box_size`` is set.
    scratch
        A folder for working files that all workers reach. By default a temporary one.

    Examples
    --------
    >>> catalog = sfhdask.open_catalog("mock.zarr")
    >>> sfhdask.add_halo_properties(catalog, ["environment"])["environment"].attrs["units"]
    'Msun'
    """
    galaxies = as_dataset(galaxies, "population")
    definitions = yield from define(galaxies, names)
    return galaxies.assign((yield from halo_values(galaxies, definitions, scratch)))


def define(galaxies: xr.Dataset, names: str | Sequence[str]) -> Passes[dict[str, str]]:
    """How each of these properties is found from this catalogue, and fitted."""
    names = [names] if isinstance(names, str) else list(names)
    if len(set(names)) < len(names):
        raise SfhdaskError(f"halo_properties is {names}. Name each property once.")
    definitions, galaxies = {}, _with_short_names(galaxies)
    for name in names:
        if name in galaxies.variables:
            definitions[name] = galaxies[name].attrs.get("definition", COLUMN)
        else:
            definitions[name] = _DERIVATIONS.get(name, COLUMN)
        _check_available(galaxies, name, definitions[name])
    columns = {name: galaxies[name] for name in names if definitions[name] == COLUMN}
    if columns:
        ranges = yield Reduction(_ranges, np.fmax, name="halo-ranges").over_galaxies(columns)
        for name, (minus_lowest, highest) in zip(columns, ranges, strict=True):
            definitions[name] = _scale_of(galaxies[name], -minus_lowest, highest)
    return definitions


def halo_values(
    galaxies: xr.Dataset, definitions: Mapping[str, str], scratch: PathLike | None = None
) -> Passes[dict[str, xr.Variable]]:
    """The host's values on every row, and NaN where they are unknown."""
    own, galaxies = {}, _with_short_names(galaxies)
    for name, definition in definitions.items():
        _check_available(galaxies, name, definition)
        if definition == VELOCITY_RATIO and "vmax" in galaxies.variables:
            values = _velocity_ratio(galaxies)
        elif name in galaxies.variables:
            own[name] = galaxies[name].variable.astype(np.float32)
            continue
        else:
            values = yield from environment(galaxies, host_mass_name(galaxies), scratch)
        own[name] = DERIVED[name].wrap(values)
        own[name].attrs["definition"] = definition
    if not own or "is_central" not in galaxies.variables:
        return own
    is_host = galaxies["is_central"].variable != 0
    if {"host_id", "galaxy_id"} <= set(galaxies.variables):
        found = yield from host_values(galaxies.assign(own), list(own))
        is_host = is_host | xr.Variable(GALAXY, found[FOUND])
        own = {name: values.copy(data=found[name]) for name, values in own.items()}
    return {name: values.copy(data=values.where(is_host).data) for name, values in own.items()}


def as_feature(definition: str, values: np.ndarray) -> np.ndarray:
    """The float32 numbers that a model fits, which are NaN where a value cannot be used."""
    values = np.asarray(values, np.float32)
    if definition != COLUMN:
        may_be_zero = definition in (MASS_NEARBY, LOG_MASS_COLUMN)
        values = log10(values + _EMPTY_SPACE if may_be_zero else values)
    return np.where(np.isfinite(values), values, np.float32(np.nan))


def host_mass_name(halos: xr.Dataset) -> str:
    """In a table of hosts, each row's own mass is the host's."""
    is_own = "host_halo_mass" not in halos.variables and "halo_mass" in halos.variables
    return str(scalar_column(halos, "halo_mass" if is_own else "host_halo_mass", _PURPOSE).name)


def _with_short_names(galaxies: xr.Dataset) -> xr.Dataset:
    """A simulation's halo_spin and halo_vmax are the spin and vmax of a table of halos."""
    absent = {"spin", "vmax"}.difference(galaxies.variables)
    return galaxies.assign({n: galaxies[f"halo_{n}"] for n in absent if f"halo_{n}" in galaxies})


def _check_available(galaxies: xr.Dataset, name: str, definition: str) -> None:
    sources = _SOURCES.get(definition, (name,))
    for names in sources, (name,):
        if set(names) <= set(galaxies.variables):
            for column in names:
                scalar_column(galaxies, column, _PURPOSE)
            return
    if definition in _SOURCES:
        remedy = f"Give a column of that name, or {', '.join(sources)} to compute it from."
    else:
        remedy = suggest(name, [*map(str, galaxies.data_vars), *(set(DERIVED) - {name})])
    raise MissingVariableError(f"The halos lack the property {name!r}. {remedy}")


def _scale_of(column: xr.DataArray, lowest: float, highest: float) -> str:
    """Sizes, and positive values that span two decades, are fitted as logarithms."""
    is_mass = column.attrs.get("units") == "Msun"
    if lowest >= 0 and (is_mass or column.name in _POSITIVE):
        return LOG_MASS_COLUMN if is_mass and lowest == 0 else LOG_COLUMN
    return LOG_COLUMN if 0 < 100 * lowest < highest else COLUMN


def _ranges(chunk: Chunk) -> np.ndarray:
    """For each column, minus its lowest finite value, and its highest."""
    finite = [values[np.isfinite(values)].astype(float) for values in chunk.values()]
    return np.array([[(-v).max(initial=-np.inf), v.max(initial=-np.inf)] for v in finite])


def _velocity_ratio(halos: xr.Dataset) -> Any:
    description = Description.from_attrs(halos.attrs)
    if description.cosmology is None:
        raise MissingVariableError(
            "Vmax / Vvir needs a cosmology, and the halos have none. Give one when ingesting them, "
            "or give a column named 'concentration'."
        )
    columns: Any = {"vmax": halos["vmax"], "mass": halos[host_mass_name(halos)]}
    return map_galaxies(
        functools.partial(_ratio_in_chunk, description),
        columns | {"redshift": redshifts(halos)},
        Schema(DERIVED["concentration"]),
        name="concentration",
    )["concentration"]


def _ratio_in_chunk(description: Description, chunk: Chunk) -> dict[str, np.ndarray]:
    assert description.cosmology is not None
    mass = np.where(chunk["mass"] > 0, chunk["mass"], np.nan)
    speed = circular_velocity(
        mass, chunk["redshift"], description.cosmology, description.halo_mass_definition
    )
    return {"concentration": chunk["vmax"] / speed}
