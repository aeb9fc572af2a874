"""Fit the model to one part of the box, draw onto another, and compare."""

import functools
import operator
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field

from sfhdask.catalog.description import Description
from sfhdask.catalog.halo_properties import define, halo_values
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import POSITIONS, VELOCITIES, Galaxies, as_dataset, require
from sfhdask.catalog.snapshots import count_rows, nearest_snapshot, snapshots_of
from sfhdask.compute.bins import Edges
from sfhdask.compute.draws import Stream, uniform
from sfhdask.compute.jackknife import plus_minus
from sfhdask.compute.passes import Passes, in_passes, together
from sfhdask.compute.reduction import Reduction
from sfhdask.distribution.joint.fitting import fit_joint
from sfhdask.distribution.model.cgpd import CGPD
from sfhdask.distribution.properties import Properties, column
from sfhdask.distribution.validation import scores
from sfhdask.distribution.validation.nearest import copy_galaxies, halo_features, nearest_halos
from sfhdask.distribution.validation.parts import HOST, Fold, Split, split_snapshots
from sfhdask.distribution.validation.schema import METHODS, VALIDATION
from sfhdask.errors import TooFewGalaxiesError
from sfhdask.options import Option
from sfhdask.store.location import PathLike
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import select, working_folder
from sfhdask.variables import GALAXY

_USUAL_SNAPSHOTS = 3
_LEAST_HALOS = 100
_NEEDED = "galaxy_id", "host_id", "is_central", "host_halo_mass"
_USED = "weight", *POSITIONS, *VELOCITIES


@in_passes
def validate_model(
    population: Galaxies,
    *,
    redshifts: Option[Edges | None] = None,
    max_galaxies: Option[Annotated[int, Field(ge=300, le=10**6)]] = 25_000,
    sample: SampleLike = None,
    seed: int = 0,
    scratch: PathLike | None = None,
    **options: Any,
) -> Passes[xr.Dataset]:
    """Test ``CGPD.fit`` on halos that it has not seen, beside copying the nearest halo.

    A model is fitted to one part of each snapshot, and draws galaxies onto the halos of another.
    They are compared with all the galaxies that those halos really hold. The parts are blocks of
    the box or, where the galaxies do not fill one, random halos, which say nothing of clustering.

    Parameters
    ----------
    population, sample
        Galaxies with ``host_id``, and those to model.
    redshifts
        The snapshots to test. By default up to three, with the first and last among them.
    max_galaxies
        About the most in each part. It bounds the time and memory, whatever the box.
    seed, scratch, **options
        As in ``CGPD.fit``, such as ``properties`` and ``halo_properties``.

    Examples
    --------
    >>> checked = sfhdask.validate_model(population, redshifts=[0], properties=["stellar_mass"])
    >>> checked["auc"].dims
    ('redshift', 'method')
    """
    galaxies = as_dataset(population, "population")
    require(galaxies, _NEEDED, "Validation")
    chosen = yield from Sample.of(galaxies, sample)
    properties = Properties.choose(galaxies, options.get("properties"), options.get("linear", ()))
    definitions = yield from define(galaxies, options.get("halo_properties", ()))
    rows = yield from _rows_of_snapshots(galaxies, redshifts)

    columns: dict[str, Any] = {name: galaxies[name] for name in _USED if name in galaxies.variables}
    columns |= {name: column(galaxies, name) for name in ("host_halo_mass", *properties.names)}
    columns |= yield from halo_values(galaxies, definitions, scratch)
    snapshots = yield from split_snapshots(chosen, rows, columns, max_galaxies, seed)
    snapshots = {z: parts for z, parts in snapshots.items() if _has_enough(*parts[1:], definitions)}
    if not snapshots or (redshifts is not None and len(snapshots) < len(rows)):
        raise TooFewGalaxiesError(
            f"Validation needs {_LEAST_HALOS} halos with galaxies in each half of a snapshot."
        )

    description = Description.from_attrs(galaxies.attrs)
    trial = functools.partial(
        _trial, description, properties, definitions, options | {"seed": seed}, scratch
    )
    found = yield from together({z: trial(z, *parts) for z, parts in snapshots.items()})
    first = next(iter(found.values()))
    labels: dict[str, Any] = {
        "redshift": list(found),
        "method": METHODS,
        "property": properties.names,
    }
    if "mass_counts" in first:
        labels["log_stellar_mass"] = scores.MASS_BINS.centres
    if "correlation" in first:
        labels["tracer"] = scores.tracers_of(properties)
        labels["separation"] = np.sqrt(scores.SEPARATIONS[1:] * scores.SEPARATIONS[:-1])
    attrs = {
        "selection": chosen.selection,
        "halo_properties": list(definitions),
        "split": "blocks" if next(iter(snapshots.values()))[0].box_size else "random halos",
        "is_mock": description.is_mock,
    }
    return VALIDATION.dataset(labels | _stacked(list(found.values())), attrs)


def summarise(result: xr.Dataset) -> str:
    """The worst of the tested redshifts."""
    worst = result.isel(redshift=np.nan_to_num(result["auc"].values[:, 0]).argmax())
    model, copy = map(plus_minus, worst["auc"].values, worst["auc_uncertainty"].values, strict=True)
    ours = worst.isel(method=0)
    lines = [
        f"on {worst['n_held_out'].item():,} held-out galaxies at z = {worst['redshift'].item():.2f}"
        f", a classifier's AUC is {model} for the model and {copy} for copying the nearest halo "
        "(0.5 is perfect)"
    ]
    errors = {"number of galaxies": "number_error", "quenched fraction": "quenched_fraction_error"}
    listed = [
        f"{label} {plus_minus(ours[name], ours[f'{name}_uncertainty'], '+.1%')}"
        for label, name in errors.items()
        if name in ours
    ]
    return "\n".join([*lines, f"errors there: {', '.join(listed)}"])


def _rows_of_snapshots(galaxies: xr.Dataset, asked: Any) -> Passes[dict[float, int]]:
    counts = yield from count_rows(galaxies)
    known = snapshots_of(counts)
    if asked is None:
        places = np.linspace(0, len(known) - 1, _USUAL_SNAPSHOTS).round().astype(int)
        asked = np.array(list(known))[places]
    return {z: known[z] for z in sorted({nearest_snapshot(counts, z) for z in asked})}


def _usable(hosts: Columns, definitions: Mapping[str, str]) -> np.ndarray:
    return np.isfinite(halo_features(hosts, definitions)).all(axis=1)


def _has_enough(fitted: Fold, held_out: Fold, definitions: Mapping[str, str]) -> bool:
    return all(
        _usable(part.hosts, definitions)[np.unique(part.galaxies[HOST])].sum() >= _LEAST_HALOS
        for part in (fitted, held_out)
    )


def _trial(
    description: Description,
    properties: Properties,
    definitions: dict[str, str],
    options: dict[str, Any],
    scratch: PathLike | None,
    redshift: float,
    split: Split,
    fitted: Fold,
    held_out: Fold,
) -> Passes[dict[str, Any]]:
    training = _as_dataset(fitted.everyone, description, definitions)
    sample = None if fitted.in_sample.all() else fitted.in_sample
    with working_folder(scratch, f"validation-{redshift}") as folder:
        fit = fit_joint.passes(training, sample=sample, scratch=folder.url, **options)
        model = CGPD((yield from fit))

    # Galaxies of halos that cannot be populated still count against both mocks.
    hosts, usable = held_out.hosts, _usable(held_out.hosts, definitions)
    halos = _as_dataset(select(hosts, usable), description, definitions)
    drawn = model.populate(halos, per="galaxy", seed=split.seed, extrapolate=True)
    mock = {str(name): values.values for name, values in drawn.variables.items()}
    mock[HOST] = np.flatnonzero(usable)[mock["halo_index"]]
    nearest = nearest_halos(fitted.hosts, hosts, definitions, split.seed)
    mocks = mock, copy_galaxies(fitted, hosts, nearest)

    # Halos that copy the same one stay together, or the classifier would win by remembering it.
    families = np.where(usable, nearest, -1 - np.arange(len(nearest)))
    luck = uniform(split.seed, families, Stream.SCORING)
    truth, cosmology = held_out.galaxies, description.cosmology
    judge = scores.Judge(hosts, truth, properties, definitions, cosmology, redshift, split, luck)
    jobs = [functools.partial(judge.describe, galaxies) for galaxies in (truth, *mocks)]
    jobs += [functools.partial(judge.compare, galaxies) for galaxies in mocks]
    direct, *found = yield Reduction(_run, operator.add, name="score-mocks").over_items(jobs)
    return {
        "n_fitted": len(fitted.galaxies[HOST]),
        "n_held_out": len(truth[HOST]),
        **{f"{name}_direct": values for name, values in direct.items()},
        **_stacked(found[:2]),
        **_stacked(found[2:]),
    }


def _as_dataset(
    columns: Columns, description: Description, definitions: Mapping[str, str]
) -> xr.Dataset:
    """Halo properties keep their definitions, so that they are treated as in the whole box."""
    dataset = xr.Dataset({name: (GALAXY, values) for name, values in columns.items()})
    for name, definition in definitions.items():
        dataset[name].attrs["definition"] = definition
    return dataset.assign_attrs(description.to_attrs())


def _run(job: Any) -> list[Any]:
    return [job()]


def _stacked(results: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    shared = [name for name in results[0] if all(name in result for result in results)]
    return {name: np.array([result[name] for result in results]) for name in shared}
