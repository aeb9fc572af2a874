"""Draw galaxies onto a catalogue of halos."""

import functools
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from sfhdask.catalog.schema import GALAXY_ID, POPULATION, as_dataset, require
from sfhdask.compute.draws import Stream, uniform
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.passes import compute
from sfhdask.compute.reduction import Chunk, Reduction, add, chunk_lengths
from sfhdask.distribution.mocks.sampler import DrawStatus, Sampler
from sfhdask.distribution.mocks.smoothing import SmoothModel
from sfhdask.distribution.model.components import Components
from sfhdask.errors import NotApplicableError, SfhdaskError
from sfhdask.variables import GALAXY, Schema, Variable

POPULATED = Schema(
    GALAXY_ID,
    POPULATION["redshift"],
    POPULATION["host_halo_mass"],
    POPULATION["is_central"],
    Variable("halo_index", "1", "position of the host among the halos given", dtype="int64"),
    Variable("has_galaxy", "1", "a galaxy was drawn", dtype="bool"),
    Variable("status", "1", "outcome of the draw", dtype="uint8", flags=DrawStatus),
)

_MASS = "host_halo_mass"
_STREAMS = {None: Stream.GALAXIES, "centrals": Stream.CENTRALS, "satellites": Stream.SATELLITES}


def halo_columns(
    halos: Any, redshift: Any, given: Sequence[str], definition: str | None
) -> xr.Dataset:
    """What ``populate`` reads, on the dimension "galaxy", from a dataset or an array of masses."""
    if not isinstance(halos, xr.Dataset | xr.DataTree):
        halos = xr.Dataset({_MASS: (GALAXY, _array(halos))})
    halos = as_dataset(halos, "population")
    stated = halos.attrs.get("halo_mass_definition")
    if stated and definition and stated != definition:
        raise SfhdaskError(
            f"The halos' mass definition is {stated!r}, but the model's is {definition!r}. "
            "Convert the masses, or fit a model in their definition."
        )
    if redshift is None and "redshift" not in halos.variables:
        raise SfhdaskError("The halos have no redshift. Add that variable, or pass redshift=.")
    mass = "halo_mass" if _MASS not in halos and "halo_mass" in halos else _MASS
    require(halos, [mass, *given], "populate")
    names = [*given, *(name for name in ("is_central", "galaxy_id") if name in halos.variables)]
    columns = {name: halos[name] for name in names}
    columns |= {_MASS: halos[mass], "redshift": halos["redshift"] if redshift is None else redshift}
    arrays, size = {name: _array(values) for name, values in columns.items()}, halos[mass].size
    for name, values in arrays.items():
        if values.shape not in ((size,), (1,)) or values.dtype.kind not in "fiub":
            raise SfhdaskError(
                f"{name} holds {values.dtype} in the shape {values.shape}. Give one number for "
                f"each of the {size} halos."
            )
    lazy = [values for values in arrays.values() if isinstance(values, da.Array)]
    spread = functools.partial(da.broadcast_to, chunks=lazy[0].chunks) if lazy else np.broadcast_to
    return xr.Dataset(
        {n: (GALAXY, v if len(v) == size else spread(v, (size,))) for n, v in arrays.items()}
    )


def one_row_per_halo(
    components: Components,
    halos: xr.Dataset,
    given: Sequence[str],
    **options: Any,
) -> xr.Dataset:
    """Keep every row. With ``given`` properties each is a known galaxy, and otherwise a halo."""
    sampler = _sampler(components, given, options)
    roles = {selection.role for selection in components.selections}
    several = "satellites" in roles or (None in roles and sampler.model.most_per_halo > 1 + 1e-9)
    if several and not given:
        raise SfhdaskError(
            f"A halo can hold several of the model's galaxies ({components.label}), which one row "
            'cannot. Pass per="galaxy".'
        )
    return _drawn(components, sampler, halos, always=bool(given))


def one_row_per_galaxy(components: Components, halos: xr.Dataset, **options: Any) -> xr.Dataset:
    """The galaxies of one population. Lazy halos are read once now, to count them."""
    sampler, role = _sampler(components, (), options), components.selections[0].role
    count = functools.partial(_galaxies_in, sampler, role)
    inputs = {str(name): halos[name] for name in halos if name != "galaxy_id"}
    counts = map_galaxies(count, inputs, Schema(Variable("n", "1", "galaxies", dtype="int64")))["n"]
    columns = {name: halos[name].data for name in (_MASS, "redshift")}
    columns["halo_index"] = np.arange(0 if halos.chunks else len(counts))
    repeat: Any = np.repeat
    if halos.chunks:
        lengths = chunk_lengths(halos)
        columns["halo_index"] = da.arange(len(counts), chunks=(lengths,))
        columns = {name: da.asarray(values).rechunk((lengths,)) for name, values in columns.items()}
        per_chunk = Reduction(lambda chunk: [int(chunk["n"].sum())], add, name="count-galaxies")
        totals = tuple(compute(per_chunk.over_galaxies({"n": counts})))
        repeat = functools.partial(da.map_blocks, np.repeat, chunks=(totals,))
    hosts = POPULATED.dataset({name: repeat(values, counts) for name, values in columns.items()})
    galaxies = _drawn(components, sampler, hosts, always=True)
    if role:
        galaxies["is_central"] = POPULATED["is_central"].wrap(
            galaxies["has_galaxy"] & (role == "centrals")
        )
    return galaxies.drop_vars(["has_galaxy", "status"])


def _sampler(components: Components, given: Sequence[str], options: dict[str, Any]) -> Sampler:
    if components.no_halos and not given:
        raise NotApplicableError(components.no_halos)
    stream = _STREAMS[components.selections[0].role]
    is_central: bool | None = True  # only a central's row stands for a halo
    if given:
        roles = [selection.role for selection in components.selections]
        is_central = roles == ["centrals"] if roles in (["centrals"], ["satellites"]) else None
    model = _smoothed(components, tuple(given))
    return Sampler(model, stream=stream, is_central=is_central, **options)


_smoothed = functools.lru_cache(maxsize=4)(SmoothModel)


def _drawn(
    components: Components, sampler: Sampler, halos: xr.Dataset, *, always: bool
) -> xr.Dataset:
    labels = components.properties
    properties = {
        name: Variable(name, units, long_name, dtype="float32")
        for name, units, long_name in zip(
            labels.names, labels.units, labels.long_names, strict=True
        )
    }
    outputs = [
        POPULATED["status"],
        POPULATED["has_galaxy"],
        *(properties[name] for name in sampler.model.drawn),
    ]
    reads = [_MASS, "redshift", *sampler.model.given, *{"is_central"}.intersection(halos)]
    drawn = map_galaxies(
        functools.partial(sampler.draw, always=always),
        {name: halos[name] for name in reads},
        Schema(*outputs),
        name="populate",
    )
    kept = {str(name): values.data for name, values in halos.variables.items()}
    return POPULATED.extended(*properties.values()).dataset(kept | drawn)


def _galaxies_in(sampler: Sampler, role: str | None, chunk: Chunk) -> dict[str, Any]:
    """At most one central in each halo, and a Poisson number of satellites."""
    from scipy.stats import poisson

    mean = sampler.occupancy(chunk)
    central = np.minimum(mean, role != "satellites")
    satellites = (mean - central) * (role != "centrals")
    first, second = (
        uniform(sampler.seed, chunk.rows, stream)
        for stream in (Stream.HAS_CENTRAL, Stream.SATELLITE_COUNT)
    )
    counts = (first < central).astype(np.int64)
    some = second > np.exp(-satellites)
    counts[some] += poisson.ppf(second[some], satellites[some]).astype(np.int64)
    return {"n": counts}


def _array(values: Any) -> Any:
    values = values.data if isinstance(values, xr.DataArray) else values
    return np.atleast_1d(values if isinstance(values, da.Array) else np.asarray(values))
