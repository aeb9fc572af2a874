"""Predict whole catalogues with learned forests, and rebuild histories from the predictions."""

import functools
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr

from sfhdask.catalog.schema import Galaxies, as_dataset, require
from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.reduction import Chunk
from sfhdask.errors import SfhdaskError, suggest
from sfhdask.histories.learning.features import (
    COEFFICIENTS,
    INPUT_SETS,
    LOGNORMAL_TARGETS,
    Features,
    are_finite,
    as_given,
)
from sfhdask.histories.learning.schema import PREDICTED, PredictionStatus
from sfhdask.histories.lognormal import EARLIEST_FINAL_Z, LOGNORMAL
from sfhdask.histories.regridding import same_steps
from sfhdask.kernels.forest import Forest
from sfhdask.variables import GALAXY, Schema

_NODE_FIELDS = Forest._fields[1:]


def predict_galaxies(
    histories: Galaxies, learned: Galaxies, *, targets: list[str] | None = None
) -> xr.Dataset:
    """Every galaxy's predicted parameters and stellar mass, lazy if the histories are.

    ``status`` marks the galaxies that lack an input, which get NaN, and those whose inputs lie
    beyond the range of the training galaxies.

    Parameters
    ----------
    histories
        They need only the variables behind the ``predict_from`` inputs.
    learned
        A result of ``learn``, on this catalogue or another.
    targets
        By default all that were learned.

    Examples
    --------
    >>> learned = sfhdask.learn(histories, inputs=["halo_mass"], n_trees=5)
    >>> list(sfhdask.predict_galaxies(histories, learned, targets=["t_peak"]))[:2]
    ['t_peak', 'status']
    """
    histories, learned = as_dataset(histories, "histories"), as_dataset(learned, "histories")
    require(learned, ["tree_sizes"], "Prediction from a result of learn")
    inputs, forests = learned.attrs["predict_from"], _stored_forests(learned)
    for target in targets or ():
        if target not in forests:
            raise SfhdaskError(f"No forest predicts {target!r}. {suggest(target, forests)}")
    names = INPUT_SETS[inputs]
    require(histories, names, f"Prediction from {inputs}")
    if "halo_mass_history" in names and not same_steps(
        TimeGrid.of(histories), TimeGrid.of(learned)
    ):
        raise SfhdaskError(
            "The forests learned from halo histories on other time steps. Put these histories on "
            "them with sfhdask.regrid(histories, time=learned['time'])."
        )
    basis = {n: learned[n].to_numpy() for n in ("halo_mean", "halo_components") if n in learned}
    features = Features(inputs, **basis, halos_over=learned.attrs.get("halos_over", "final"))
    forests = {target: forests[target] for target in targets or forests}
    found = map_galaxies(
        functools.partial(_predict, features, learned["training_range"].values, forests),
        {name: histories[name] for name in names},
        Schema(*(PREDICTED[name] for name in [*forests, "status"])),
        name="predict",
    )
    return predictions(found | {"galaxy_id": histories.get("galaxy_id")}, learned)


def predictions(values: Mapping[str, Any], learned: xr.Dataset) -> xr.Dataset:
    """Label predicted values, together with the times and the PCA basis that they refer to."""
    shared = {name: learned.get(name) for name in ("time", "dt", "mean_history", "components")}
    attrs = {name: learned.attrs[name] for name in ("history", "predict_from")}
    return PREDICTED.dataset({**values, **shared}, attrs)


def rebuild_fits(predicted: xr.Dataset) -> dict[str, xr.Dataset]:
    """Predictions as the ``lognormal`` and ``pca`` arguments of ``fit_quality``.

    The lognormal has the predicted peak time, width and peak SFR. Its ``formed_mass`` is its own
    value at the last time, so its S(t) ends at 1. The PCA is scaled by the predicted formed mass.

    Parameters
    ----------
    predicted
        A result of ``predict_galaxies``.

    Examples
    --------
    >>> learned = sfhdask.learn(histories, inputs=["halo_mass"], n_trees=5)
    >>> list(sfhdask.rebuild_fits(sfhdask.predict_galaxies(histories, learned)))
    ['lognormal', 'pca']
    """
    require(predicted, LOGNORMAL_TARGETS, "Rebuilding histories")
    fits = {"lognormal": _lognormal(predicted)}
    if "a0" in predicted:
        names = COEFFICIENTS[: predicted.sizes["component"]]
        require(predicted, [*names, "formed_mass"], "Rebuilding a PCA")
        coefficients = xr.Variable.concat([predicted[name].variable for name in names], "component")
        fits["pca"] = predicted[["mean_history", "components", "formed_mass"]].assign(
            coefficients=coefficients.transpose(GALAXY, ...)
        )
    masses = {"stellar_mass": predicted["stellar_mass"]} if "stellar_mass" in predicted else {}
    return {name: fit.assign(masses) for name, fit in fits.items()}


def _lognormal(predicted: xr.Dataset) -> xr.Dataset:
    t_peak, sigma_t, sfr_peak = (predicted[name].data.astype("f8") for name in LOGNORMAL_TARGETS)
    tau = np.arcsinh(sigma_t / (2 * t_peak)) / np.sqrt(2 * np.log(2))
    # The last time lies at z = since_peak / tau - tau, which has the bound of a direct fit.
    since_peak = np.log(float(predicted["time"][-1]) / t_peak)
    room = np.sqrt(np.maximum(EARLIEST_FINAL_Z**2 + 4 * since_peak, 0))
    tau = np.minimum(
        np.maximum(tau, (-EARLIEST_FINAL_Z - room) / 2), (-EARLIEST_FINAL_Z + room) / 2
    )
    A = sfr_peak * YEARS_PER_GYR * np.sqrt(2 * np.pi) * tau * t_peak * np.exp(tau**2 / 2)
    values = {
        "A": A,
        "T0": np.log(t_peak) + tau**2,
        "tau": tau,
        "formed_mass": A * ndtr(since_peak / tau - tau),
    }
    return LOGNORMAL.dataset(values, predicted.attrs).assign_coords(predicted.coords)


def forest_arrays(forests: list[Forest]) -> dict[str, np.ndarray]:
    """The variables that store one forest for each target."""
    nodes = {
        f"node_{name}": np.concatenate([getattr(forest, name) for forest in forests])
        for name in _NODE_FIELDS
    }
    return nodes | {"tree_sizes": np.stack([forest.sizes for forest in forests])}


def _stored_forests(learned: xr.Dataset) -> dict[str, Forest]:
    sizes = learned["tree_sizes"].transpose("target", "tree").to_numpy()
    nodes = [np.ascontiguousarray(learned[f"node_{name}"]) for name in _NODE_FIELDS]
    spans = pairwise(np.cumsum([0, *sizes.sum(axis=1)]))
    return {
        str(target): Forest(np.ascontiguousarray(trees), *(values[start:stop] for values in nodes))
        for target, trees, (start, stop) in zip(learned["target"].values, sizes, spans, strict=True)
    }


def _predict(
    features: Features, span: np.ndarray, forests: Mapping[str, Forest], chunk: Chunk
) -> dict[str, np.ndarray]:
    table = features(chunk)
    defining, is_valid = features.defining(table), are_finite(table)
    is_beyond = ((defining < span[0]) | (defining > span[1])).any(axis=1)
    found = {
        name: np.where(is_valid, as_given(name, forest.predict(table)), np.nan)
        for name, forest in forests.items()
    }
    status = is_beyond * PredictionStatus.BEYOND_TRAINING_RANGE
    return found | {"status": np.where(is_valid, status, PredictionStatus.INVALID_INPUT)}
