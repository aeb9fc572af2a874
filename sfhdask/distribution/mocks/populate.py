"""Read a catalogue of halos for a sampler, and run the sampler over its chunks."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.catalog.halo_properties import halo_values
from sfhdask.catalog.schema import POSITIONS, VELOCITIES, as_dataset, require
from sfhdask.compute.expansion import expand_rows
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.passes import compute, finish
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.distribution.joint.schema import HOST_MASS
from sfhdask.distribution.mocks.sampler import POPULATED, Sampler
from sfhdask.errors import SfhdaskError
from sfhdask.store.location import PathLike
from sfhdask.variables import GALAXY

_OPTIONAL = "is_central", "galaxy_id", *POSITIONS, *VELOCITIES
_SOURCES = "vmax", "halo_vmax", "halo_spin"  # of halo properties


def halo_columns(
    halos: Any,
    redshift: Any,
    given: Sequence[str],
    model: Description,
    halo_properties: Mapping[str, str],
    scratch: PathLike | None = None,
) -> xr.Dataset:
    """What a sampler reads, on the dimension "galaxy", from a dataset or an array of masses."""
    if not isinstance(halos, xr.Dataset | xr.DataTree):
        halos = xr.Dataset({HOST_MASS: (GALAXY, _array(halos))})
    halos = as_dataset(halos, "population")
    stated, definition = halos.attrs.get("halo_mass_definition"), model.halo_mass_definition
    if stated and definition and stated != definition:
        raise SfhdaskError(
            f"The halos' mass definition is {stated!r}, but the model's is {definition!r}. "
            f"Give masses in the model's (ingest hlist takes --halo-mass-definition {definition}), "
            "or fit a model in theirs."
        )
    if redshift is None and "redshift" not in halos.variables:
        raise SfhdaskError("The halos have no redshift. Add that variable, or pass redshift=.")
    mass = "halo_mass" if HOST_MASS not in halos and "halo_mass" in halos else HOST_MASS
    require(halos, [mass, *given], "populate")
    # Only a known satellite needs its host to be looked up.
    link = ["host_id"] if given else []
    sources = [*halo_properties, *_SOURCES, *link] if halo_properties else []
    names = [*given, *(name for name in (*_OPTIONAL, *sources) if name in halos.variables)]
    columns = {name: halos[name] for name in names} | {HOST_MASS: halos[mass]}
    columns["redshift"] = halos["redshift"] if redshift is None else redshift
    inherited = {
        n: v for n, v in model.to_attrs().items() if n in ("cosmology", "halo_mass_definition")
    }
    table = _as_table(columns, halos[mass].size).assign_attrs(inherited | halos.attrs)
    table = table.assign(finish(halo_values(table, halo_properties, scratch)))
    unused = {*_SOURCES, "host_id"}.difference(given, halo_properties)
    return table.drop_vars(unused, errors="ignore")


def one_row_per_halo(sampler: Sampler, halos: xr.Dataset) -> xr.Dataset:
    outputs = sampler.drawn.extended(POPULATED["status"], POPULATED["has_galaxy"])
    reads = [HOST_MASS, "redshift", *sampler.given, *sampler.halo_properties]
    reads += {"is_central"}.intersection(halos)
    drawn = map_galaxies(sampler.one_each, {n: halos[n] for n in reads}, outputs, name="populate")
    kept = {str(name): values.data for name, values in halos.variables.items()}
    described = sampler.galaxy_schema, sampler.properties_schema, outputs
    schema = POPULATED.extended(*(variable for part in described for variable in part.values()))
    return schema.dataset(kept | drawn)


def one_row_per_galaxy(sampler: Sampler, halos: xr.Dataset) -> xr.Dataset:
    """Lazy halos are read once now, to count their galaxies."""
    schema = sampler.galaxy_schema
    columns = {str(n): v.data for n, v in halos.variables.items() if n != "galaxy_id"}
    if not halos.chunks:
        return schema.dataset(sampler.galaxies(Chunk(columns, np.arange(halos.sizes[GALAXY]))))
    counted = {name: v for name, v in columns.items() if name not in (*POSITIONS, *VELOCITIES)}
    lengths = halos[HOST_MASS].chunksizes[GALAXY]
    count = Reduction(functools.partial(_count, sampler), add, name="count-galaxies")
    totals = tuple(compute(count.over_galaxies(counted)))
    return schema.dataset(
        expand_rows(sampler.galaxies, columns, lengths, totals, schema, "populate")
    )


def _count(sampler: Sampler, halos: Chunk) -> list[int]:
    return [sampler.count(halos)]


def _as_table(columns: Mapping[str, Any], size: int) -> xr.Dataset:
    """Single values are spread over all rows. If any column is lazy all are, in the same chunks."""
    arrays = {name: _array(values) for name, values in columns.items()}
    for name, values in arrays.items():
        if values.shape not in ((size,), (1,)) or values.dtype.kind not in "fiub":
            raise SfhdaskError(
                f"{name} holds {values.dtype} in the shape {values.shape}. Give one number for "
                f"each of the {size} halos."
            )
    lazy = [v for v in arrays.values() if isinstance(v, da.Array) and len(v) == size]
    spread = functools.partial(da.broadcast_to, chunks=lazy[0].chunks) if lazy else np.broadcast_to
    table = xr.Dataset(
        {n: (GALAXY, v if len(v) == size else spread(v, (size,))) for n, v in arrays.items()}
    )
    return table.chunk({GALAXY: lazy[0].chunks[0]}) if lazy else table


def _array(values: Any) -> Any:
    values = values.data if isinstance(values, xr.DataArray) else values
    return np.atleast_1d(values if isinstance(values, da.Array) else np.asarray(values))
