"""Make every prediction that a model and its catalogue support, and set the two side by side."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, as_dataset
from sfhdask.compute.bins import log10
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import add
from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.halos.mass_function import MassFunction
from sfhdask.distribution.lines.kinds import Line
from sfhdask.distribution.lines.published import LINES
from sfhdask.distribution.mixtures.rows import RowRule
from sfhdask.distribution.model.cgpd import CGPD
from sfhdask.distribution.model.lines import checked_lines
from sfhdask.distribution.predictions import sections
from sfhdask.distribution.predictions.direct import Measurement, Sums, value_edges
from sfhdask.distribution.predictions.schema import COPIED, PREDICTIONS
from sfhdask.distribution.predictions.sections import Results, SideBySide
from sfhdask.errors import NotApplicableError, SfhdaskError

_DEFAULT_LINES = ("CII", "CO10", "CO10_h2", "Halpha")
_OF_PROPERTIES = ("densities", "per_halo", "distributions", "relations", "planes")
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

    Parameters
    ----------
    model, population, sample
        A model, with the galaxies and the sample that it was fitted to.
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
    per_bin = model.weighting("catalog", per_halo=True, relative=True)
    chosen, edges, scale = _lines(model, lines), value_edges(per_bin.components), per_bin.scale
    with contextlib.suppress(NotApplicableError):  # each section reports it, if it matters there
        scale = model.weighting(mass_function, relative=True).scale
    measurement = Measurement(edges, chosen, scale)
    sample = yield from Sample.of(as_dataset(population, "population"), sample)
    measured = yield measurement.of(sample, model.populations)

    sums = [
        measurement.stacked(measured, number, RowRule.of(part))
        for number, part in enumerate(model.populations)
    ]
    _check_same_rows(model, sums)
    models = [CGPD(part) for part in model.populations]
    if len(models) > 1:
        models, sums = [*models, model], [*sums, functools.reduce(add, sums)]
    comparisons = [
        SideBySide(one, its_sums, edges, chosen, mass_function)
        for one, its_sums in zip(models, sums, strict=True)
    ]
    values, not_computed = _halos(model, mass_function), {}
    for section in _OF_PROPERTIES + (_OF_LINES if chosen else ()):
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
    }
    return PREDICTIONS.dataset(_coordinates(models, edges, chosen) | values, attrs)


def _lines(model: CGPD, lines: Sequence[Line | str] | None) -> list[Line]:
    components = model.weighting("catalog", per_halo=True, relative=True).components
    if lines is None:
        logged = set(np.compress(components.properties.logged, model.properties))
        lines = [name for name in _DEFAULT_LINES if logged.issuperset(LINES[name].needs)]
    return checked_lines(model, lines)


def _check_same_rows(model: CGPD, sums: list[Sums]) -> None:
    for part, found in zip(model.populations, sums, strict=True):
        fitted, seen = int(part["n_rows"].sum()), int(found["rows"][:, 0].sum())
        if fitted != seen:
            raise SfhdaskError(
                f"The model was fitted to {fitted:,} {part.attrs['selection']}, but these data "
                f"hold {seen:,}. Pass the population and the sample that it was fitted to."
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


def _with_error(name: str, model: np.ndarray, direct: np.ndarray) -> Results:
    if name.startswith(("relation_", "fundamental_")):
        error = model - direct
    elif PREDICTIONS[f"{name}_error"].units == "dex":
        with np.errstate(over="ignore"):
            error = log10(ratio(model, direct))
    else:
        error = ratio(model, direct) - 1
    return {name: model, f"{name}_direct": direct, f"{name}_error": error}


def _coordinates(models: list[CGPD], edges: np.ndarray, lines: list[Line]) -> dict[str, Any]:
    mixtures, properties = models[0].populations[0], models[0].properties
    redshifts, luminosities = mixtures["redshift"].values, sections.LUMINOSITY_EDGES
    coordinates = {name: mixtures[name].values for name in COPIED} | {
        "population": [model.selection for model in models],
        "value": (edges[:, 1:] + edges[:, :-1]) / 2,
    }
    if len(properties) > 1:
        coordinates["related"] = properties[1:]
        coordinates["joint_redshift"] = redshifts[sections.joint_redshifts(len(redshifts))]
    if planes := sections.plane_pairs(properties):
        coordinates |= {"plane": list(map(", ".join, planes)), "plane_term": sections.PLANE_TERMS}
    if lines:
        coordinates |= {
            "line": [line.name for line in lines],
            "rest_frequency": [line.rest_frequency for line in lines],
            "line_reference": [line.reference for line in lines],
            "log_luminosity": (luminosities[1:] + luminosities[:-1]) / 2,
        }
    return coordinates
