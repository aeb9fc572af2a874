"""Fit a model of every galaxy: the analysis behind ``CGPD.fit`` and the step ``model``."""

import functools
from dataclasses import replace
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from sfhdask.catalog.description import Description
from sfhdask.catalog.halo_properties import define, halo_values
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, as_dataset, require
from sfhdask.catalog.selection import Selection
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Reduction, add
from sfhdask.distribution.binning import HaloBins, RedshiftEdges
from sfhdask.distribution.joint.census import Cells, take_census
from sfhdask.distribution.joint.one_role import Role, fit_role
from sfhdask.distribution.joint.result import gather
from sfhdask.distribution.joint.schema import HOST_MASS, JOINT, ORBIT, ROLES
from sfhdask.distribution.joint.training import Training, chances, host_columns
from sfhdask.distribution.mixtures import halos
from sfhdask.distribution.mixtures.fitting import history_basis, listed
from sfhdask.distribution.mixtures.rows import RowRule, counted_fates
from sfhdask.distribution.mocks.donors import history_donors
from sfhdask.distribution.properties import Properties, column
from sfhdask.errors import SfhdaskError, TooFewGalaxiesError
from sfhdask.options import Labels, Option, Seed
from sfhdask.store.digest import digest
from sfhdask.store.location import PathLike
from sfhdask.store.scratch import working_folder
from sfhdask.store.writing import as_json
from sfhdask.version import __version__

MOST_HALO_PROPERTIES = 6
_LEAST_GALAXIES = 20


@in_passes
def fit_joint(
    population: Galaxies,
    *,
    sample: SampleLike = None,
    properties: Option[Labels | None] = None,
    halo_properties: Option[Labels] = (),
    linear: Option[Labels] = (),
    redshift_edges: Option[RedshiftEdges | None] = None,
    max_components: Option[Annotated[int, Field(ge=1, le=400)]] = 100,
    training_rows: Option[Annotated[int, Field(ge=100, le=10**7)]] = 30_000,
    seed: Seed = 0,
    scratch: PathLike | None = None,
) -> Passes[xr.Dataset]:
    """Fit centrals and satellites, zeros included, jointly with the properties of their hosts.

    Parameters
    ----------
    population
        Galaxies with ``redshift``, ``host_halo_mass``, ``is_central`` and the properties. With
        ``host_id``, positions and velocities, satellites are placed in their hosts too.
    sample
        The galaxies to model, with the halos and volume that they are counted out of.
    properties, linear
        Columns to fit as log10, and those of them to fit as they are. The default is stellar
        mass, H2 (or else cold gas) mass, radius, gas metallicity and SFR, where present.
    halo_properties
        What galaxies depend on besides their host's mass: any columns, "concentration" and
        "environment". Halos that are populated must then have them too.
    redshift_edges
        Slices of a light cone.
    max_components
        For each redshift, role and pattern of zeros, which gets fewer if it has few rows.
    training_rows
        About the most centrals, and satellites, that EM sees at one redshift. Only the commonest
        host masses are thinned. Numbers, histograms and totals always come from every row.
    seed, scratch
        Of the draw and the starts; and a folder or URL that all workers reach.
    """
    galaxies = as_dataset(population, "population")
    require(galaxies, ["redshift", HOST_MASS, "is_central"], "A model of every galaxy")
    description = Description.from_attrs(galaxies.attrs)
    chosen = Properties.choose(galaxies, properties, linear)
    _check(chosen, halo_properties, seed)
    definitions = yield from define(galaxies, halo_properties)
    sample = yield from Sample.of(galaxies, sample)
    extent = yield from sample.extent()
    located = {name: column(galaxies, name) for name in ("redshift", HOST_MASS, "is_central")}
    bins = yield from HaloBins.covering(located, None, redshift_edges)
    cells, rule = (
        Cells(bins),
        RowRule(bins, Selection(cosmology=description.cosmology), chosen, takes_any_value=True),
    )
    region = {} if extent.inside is None else {halos.INSIDE: extent.inside}
    counts = halos.by_redshift_index(extent.halos, bins)
    counts = counts or (yield from halos.count_halos(sample, region, bins))
    if description.sampling == "grid":
        reweighting = halos.Reweighting.to_mass_function("model", description, counts, bins)
        rule = replace(rule, reweighting=reweighting)
    n_halos, columns = cells.halos(counts, rule), rule.columns(galaxies) | located | region

    census = yield take_census(columns, sample, rule)
    fates = counted_fates(census["fates"])
    if fates["fitted"] < _LEAST_GALAXIES:
        raise TooFewGalaxiesError(
            f"A model needs {_LEAST_GALAXIES} galaxies with a host halo, and there are "
            f"{listed(fates) or 'none'}. Give a larger sample."
        )
    rows = np.concatenate([census["rows"][:, : len(ROLES)], n_halos[:, None]], axis=1)
    orbit, of_hosts = yield from host_columns(sample)
    training = Training(
        rule, definitions, orbit, description.box_size, chances(rows, cells, training_rows), seed
    )
    columns |= of_hosts | (yield from halo_values(galaxies, definitions, scratch))
    options = {"max_components": max_components, "training_rows": training_rows, "seed": seed}
    name = digest([__version__, options, chosen, definitions])
    with working_folder(scratch, f"model-{name}") as folder:
        filed = yield training.filed(columns, sample, folder)
        roles = [
            Role.of(z, role, filed, census, n_halos)
            for z, role in np.argwhere(rows[:, : len(ROLES)].any(axis=-1)).tolist()
        ]
        fit = functools.partial(fit_role, rule, len(definitions), max_components, seed)
        fits = yield Reduction(fit, add, name="fit-model").over_items(roles)

    volume = extent.volume if bins.redshift_edges is None else None  # it is not any one slice's
    attrs = replace(description, volume=volume).to_attrs() | {
        "sample": sample.selection,
        "halo_properties": definitions,
        "rows": fates,
        "fit_options": options,
    }
    result = gather(fits, census["sums"], n_halos, training) | history_basis(galaxies, chosen)
    if extent.unknown:
        attrs["no_halos"] = extent.unknown
    donors = yield from history_donors(galaxies, chosen.names, sample=sample, seed=seed)
    return JOINT.dataset(result | {str(n): v for n, v in donors.variables.items()}, as_json(attrs))


def _check(properties: Properties, halo_properties: Labels, seed: int) -> None:
    if len(halo_properties) > MOST_HALO_PROPERTIES:
        raise SfhdaskError(f"Name at most {MOST_HALO_PROPERTIES} halo_properties.")
    names = [HOST_MASS, "is_central", "redshift", *ORBIT, *properties.names, *halo_properties]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise SfhdaskError(
            f"The model has {', '.join(repeated)} already. Name each column once among properties "
            f"and halo_properties, and leave out redshift, is_central and {HOST_MASS}."
        )
    if seed < 0:
        raise SfhdaskError(f"seed is {seed}. Give a whole number of 0 or more.")


def summarise(model: xr.Dataset) -> str:
    rows = dict(model.attrs["rows"])
    given = ", ".join([HOST_MASS, *model.attrs["halo_properties"]])
    line = (
        f"{rows.pop('fitted'):,} {' and '.join(model['role'].values)} in "
        f"{', '.join(model['property'].values)}, given {given}"
    )
    return f"{line}; not modelled: {listed(rows)}" if any(rows.values()) else line
