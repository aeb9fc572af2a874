"""Histories from arrays of star particles."""

import uuid
from typing import Any

import dask
import numpy as np
import xarray as xr

from sfhdask.errors import SfhdaskError, check_known
from sfhdask.sources.arrays import bare_values, clock_of_call, options_of_call, unit_of
from sfhdask.sources.ingest.engine import read_source, write_source
from sfhdask.sources.ingest.source import Source
from sfhdask.sources.particles.table import VARIABLES, ParticleOptions, plan_particles
from sfhdask.sources.tables.memory import SpilledTable, spill_arrays
from sfhdask.store.location import PathLike
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import Scratch, working_folder


def from_particles(
    *,
    galaxy_id: Any,
    birth_mass: Any,
    birth_time: Any = None,
    birth_scale_factor: Any = None,
    edges: Any = None,
    cosmology: Any = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **named: Any,
) -> xr.DataTree:
    """A catalogue of full histories from star particles, which may be in any order.

    Each array has a value for each particle, and is a NumPy or Dask array, a pandas series or an
    astropy quantity. The galaxies come out in the order of their IDs.

    Parameters
    ----------
    galaxy_id
        The particle's galaxy. A negative ID marks one that is in none.
    birth_mass
        In Msun, at the particle's birth. One number stands for them all.
    birth_time, birth_scale_factor
        Give one: the cosmic age in Gyr, or the scale factor, which needs a cosmology.
    edges
        Of the time steps, as cosmic ages in Gyr. By default, there are ``time_steps`` equal steps
        up to ``redshift``, which needs a cosmology.
    cosmology
        sfhdask's or astropy's.
    out, overwrite
        Store the catalogue there and open it lazily. Otherwise the histories are in memory.
    **named
        ``metallicity`` (a mass fraction) and ``mass`` (at the snapshot, which adds up to
        ``stellar_mass``); any property of the particle's galaxy, such as ``host_halo_mass``; and
        options of the ``particles`` format, such as ``redshift``, ``unit`` and ``volume``.

    Examples
    --------
    >>> stars = {"galaxy_id": [7, 3, 7], "birth_time": [1, 2.5, 3], "birth_mass": [2e9, 1e9, 4e9]}
    >>> histories = sfhdask.from_particles(**stars, edges=[0, 2, 4])["histories"]
    >>> histories["galaxy_id"].values.tolist(), histories["sfr_full"].values.tolist()
    ([3, 7], [[0.0, 0.5], [1.0, 2.0]])
    """
    known = [*VARIABLES, *ParticleOptions.model_fields.keys() - {"column", "columns"}]
    check_known(named, known, "There is no variable or option")
    given = {"galaxy_id": galaxy_id, "birth_mass": birth_mass}
    given |= {"birth_time": birth_time, "birth_scale_factor": birth_scale_factor}
    given |= {name: named.pop(name) for name in VARIABLES if name in named}
    given = {name: values for name, values in given.items() if values is not None}
    named |= {"edges": edges, "column": {name: name for name in given}}
    options = options_of_call(ParticleOptions, named, cosmology)
    units = {name: unit for name, values in given.items() if (unit := unit_of(values))}
    columns = _of_one_length({name: bare_values(values) for name, values in given.items()})

    def plan(scratch: Scratch) -> Source:
        table = SpilledTable("the arrays", spill_arrays(columns, scratch), {}, units)
        return plan_particles([table], options, clock_of_call(options, cosmology), scratch)

    if out is not None:
        token = uuid.uuid4().hex  # values in memory cannot be told from an earlier call's
        return write_source(
            plan, options, out=out, overwrite=overwrite, format="python", identity=token
        )
    # Particles far outnumber galaxies, so they wait on disk, which remote workers may not reach.
    with working_folder(None, "particles") as scratch, dask.config.set(scheduler="threads"):
        groups, _ = read_source(plan(scratch), options, scratch, format="python")
        return xr.DataTree.from_dict({name: group.load() for name, group in groups.items()})


def _of_one_length(columns: Columns) -> Columns:
    shapes = {name: values.shape for name, values in columns.items() if values.ndim}
    if len(set(shapes.values())) != 1 or len(next(iter(shapes.values()))) != 1:
        raise SfhdaskError(
            f"The arrays have the shapes {shapes}. Give one value for each particle."
        )
    like = columns[next(iter(shapes))]
    return {n: v if v.ndim else np.zeros_like(like, dtype=v.dtype) + v for n, v in columns.items()}
