"""Make every prediction that a model and its catalogue support, and set the two side by side."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Extent, Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, as_dataset
from sfhdask.compute.bins import log10
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import add
from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.halos.mass_function import MassFunction
from sfhdask.distribution.halos.weights import is_catalog
from sfhdask.distribution.joint.census import has_ssfr
from sfhdask.distribution.lines.applying import applied
from sfhdask.distribution.lines.kinds import Line
from sfhdask.distribution.lines.published import LINES
from sfhdask.distribution.mixtures.halos import INSIDE
from sfhdask.distribution.model.cgpd import CGPD
from sfhdask.distribution.model.lines import checked_lines
from sfhdask.distribution.model.of_joint import SHOWN
from sfhdask.distribution.model.quenching import SSFR_EDGES, quenching_limits
from sfhdask.distribution.predictions import sections
from sfhdask.distribution.predictions.direct import (
    LUMINOSITY_EDGES,
    STELLAR_MASS_EDGES,
    Measurement,
    Sums,
    value_edges,
)
from sfhdask.distribution.predictions.schema import COPIED, PREDICTIONS, error_kind
from sfhdask.distribution.predictions.sections import Results, SideBySide
from sfhdask.errors import NotApplicableError, SfhdaskError

_DEFAULT_LINES = ("CII", "CO10", "CO10_h2", "Halpha")
_OF_PROPERTIES = ("densities", "per_halo", "distributions", "relations", "planes")
_OF_STARS = ("quenching", "stellar_to_halo")
_OF_LINES = ("luminosities", "intensities", "bias")


@in_passes
def predict(
    model: CGPD,
    population: Galaxies,
    *,
    mass_function: MassFunction | None = None,
    lines: Sequence[Line | str] | None = None,
    sample: SampleLike = None,
) -> Passes[xr.Dataset]:
    """Each prediction beside the same quantity measured from the galaxies, with the error.

    Most also get an uncertainty, from resampling regions of the box.

    Parameters
    ----------
    model, population, sample
        A model, with the galaxies and the sample that it was fitted to. A model that ``at``
        has put between its snapshots takes that box's galaxies at the new redshift.
    mass_function
        By default the catalogue's own, or "model" for a grid in halo mass.
    lines
        By default the general built-in ones that the model has the properties for.

    Examples
    --------
    >>> model = sfhdask.CGPD(sfhdask.fit_mixtures(population, n_components=1))
    >>> "cosmic_density_error" in sfhdask.predict(model, population)
    True
    """
    if mass_function is None:
        mass_function = "model" if model.description.sampling == "grid" else "catalog"
    sample = yield from Sample.of(as_dataset(population, "population"), sample)
    extent, blocks = (yield from sample.extent()), (yield from Blocks.of(sample, for_totals=True))
    chosen, edges = _lines(model, lines), value_edges(model.components)
    measurement = _measurement(model, edges, chosen, mass_function)
    region = {} if extent.inside is None else {INSIDE: extent.inside}
    measured = yield measurement.of(sample, blocks, region)

    sums = [measurement.stacked(measured, number) for number in range(len(model.populations))]
    _check_same_galaxies(model, sums, extent)
    models = [CGPD(part) for part in model.populations]
    if len(models) > 1:
        total = functools.reduce(add, sums) | {"whole": sums[0]["whole"]}
        models, sums = [*models, model], [*sums, total]
    comparisons = [
        SideBySide(one, its_sums, edges, chosen, mass_function)
        for one, its_sums in zip(models, sums, strict=True)
    ]
    values, not_computed = _halos(model, mass_function), {}
    for section in _OF_PROPERTIES + _OF_STARS + (_OF_LINES if chosen else ()):
        try:
            results = [getattr(comparison, section)() for comparison in comparisons]
        except NotApplicableError as reason:
            not_computed[section] = str(reason)
            continue
        for name in results[0]:
            stacked = np.array([result[name] for result in results])
            is_pair = isinstance(results[0][name], tuple)
            values |= _with_error(name, *stacked.swapaxes(0, 1)) if is_pair else {name: stacked}
    if not chosen:
        not_computed["lines"] = "No line was asked for whose properties the model has."
    attrs = model.description.to_attrs() | {
        "mass_function": mass_function if isinstance(mass_function, str) else "table",
        "not_computed": not_computed,
        "caveats": [line.caveat for line in chosen if line.caveat],
        **blocks.attrs,
    }
    return PREDICTIONS.dataset(_coordinates(models, edges, chosen, values) | values, attrs)


def _lines(model: CGPD, lines: Sequence[Line | str] | None) -> list[Line]:
    components = model.components
    warn = lines is not None  # for a line that nobody asked for, the stored caveat is enough
    if lines is None:
        logged = set(np.compress(components.properties.logged, model.properties))
        lines = [name for name in _DEFAULT_LINES if logged.issuperset(LINES[name].needs)]
    # Each relation is checked against its calibration once, and not again by every prediction.
    checked = (
        applied(line, model.description, components, warn=warn)
        for line in checked_lines(model, lines)
    )
    return [replace(line, calibrated={}) for line in checked]


def _measurement(
    model: CGPD, edges: np.ndarray, lines: list[Line], mass_function: MassFunction
) -> Measurement:
    scale, bias = np.ones(model.components.bins.shape), np.zeros(model.components.bins.shape)
    limits = None
    # Each section reports what is lacking, if it matters there.
    with contextlib.suppress(NotApplicableError):
        scale = model.weighting(mass_function, relative=True).scale
    with contextlib.suppress(NotApplicableError):
        bias = model.halo_weights.bias if lines else bias
    with contextlib.suppress(NotApplicableError):
        limits = quenching_limits(model) if has_ssfr(model.components.properties) else None
    # Only the catalogue's volume can weigh the galaxies in no bin, which get the least bias.
    scale = np.column_stack([scale, scale[:, 0] * is_catalog(mass_function)])
    return Measurement(
        model.populations, edges, lines, scale, np.hstack([bias, bias[:, :1]]), limits
    )


def _check_same_galaxies(model: CGPD, sums: list[Sums], extent: Extent) -> None:
    remedy = "Pass the population and the sample that it was fitted to."
    for part, found in zip(model.populations, sums, strict=True):
        fitted = float(part["n_galaxies"].sum())
        seen = found["fitted"][0, :, int("states" not in part)]
        if SHOWN in part.attrs:  # between snapshots, the number is itself a prediction
            if not np.isclose(extent.volume or 0, model.description.volume or 0, rtol=1e-3):
                raise SfhdaskError(f"These data and the model differ in volume. {remedy}")
            if len(lacking := model.redshifts[sum(s["fitted"][0, :, 0] for s in sums) == 0]):
                raise SfhdaskError(
                    f"These data hold no galaxies at z = {lacking[0]}. Give model.at the redshift "
                    "of a snapshot, with all its digits."
                )
        elif not np.isclose(fitted, seen.sum(), rtol=1e-6):
            raise SfhdaskError(
                f"The model was fitted to {fitted:,.0f} {part.attrs['selection']}, but these data "
                f"hold {seen.sum():,.0f}. {remedy}"
            )


def _halos(model: CGPD, mass_function: MassFunction) -> Results:
    """The halo densities in use, and a model's beside the catalogue's, where there are such."""
    values: Results = {}
    with contextlib.suppress(NotApplicableError):
        values["halo_density"] = model.halos(mass_function)["halo_density"].values
        counted = model.halos("catalog")["halo_density"].values
        is_own = isinstance(mass_function, str) and mass_function == "catalog"
        modelled = model.halos("model" if is_own else mass_function)["halo_density"].values
        values |= _with_error("halo_model", np.where(modelled > 0, modelled, np.nan), counted)
    return values


def _with_error(
    name: str, model: np.ndarray, direct: np.ndarray, uncertainty: np.ndarray | None = None
) -> Results:
    if error_kind(name) == "difference":
        error = model - direct
    elif error_kind(name) == "dex":
        with np.errstate(over="ignore"):
            error = log10(ratio(model, direct))
    else:
        error = ratio(model, direct) - 1
    others = {"direct": direct, "error": error, "uncertainty": uncertainty}
    return {name: model} | {f"{name}_{kind}": values for kind, values in others.items()}


def _coordinates(
    models: list[CGPD], edges: np.ndarray, lines: list[Line], values: Results
) -> dict[str, Any]:
    mixtures, properties = models[0].populations[0], models[0].properties
    redshifts, luminosities = mixtures["redshift"].values, LUMINOSITY_EDGES
    coordinates = {name: mixtures[name].values for name in COPIED} | {
        "population": [model.selection for model in models],
        "value": (edges[:, 1:] + edges[:, :-1]) / 2,
    }
    if len(properties) > 1:
        coordinates["related"] = properties[1:]
        coordinates["joint_redshift"] = redshifts[sections.joint_redshifts(len(redshifts))]
    if planes := sections.plane_pairs(properties):
        coordinates |= {"plane": list(map(", ".join, planes)), "plane_term": sections.PLANE_TERMS}
    if "quenched_fraction" in values:
        coordinates["log_stellar_mass"] = (STELLAR_MASS_EDGES[1:] + STELLAR_MASS_EDGES[:-1]) / 2
        coordinates["log_ssfr"] = (SSFR_EDGES[1:] + SSFR_EDGES[:-1]) / 2
    if lines:
        coordinates |= {
            "line": [line.name for line in lines],
            "rest_frequency": [line.rest_frequency for line in lines],
            "line_reference": [line.reference for line in lines],
            "log_luminosity": (luminosities[1:] + luminosities[:-1]) / 2,
        }
    return coordinates
