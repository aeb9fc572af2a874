"""Simulations' fitted distributions and predictions side by side.

Each source keeps its own redshifts, mass bins and value bins, by position and padded with NaN, so
nothing is interpolated. Properties and lines are matched by name.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.selection import Selection
from sfhdask.compute.jackknife import LEAST_BLOCKS, with_uncertainty
from sfhdask.distribution.mixtures.schema import MIXTURES
from sfhdask.distribution.model.cgpd import CGPD
from sfhdask.distribution.predictions.schema import PREDICTIONS
from sfhdask.variables import Schema, Variable

# Coordinates that differ between sources, and the positions that take their place as dimensions.
_POSITIONS = {"redshift": "snapshot", "mass_bin": "halo_bin", "log_luminosity": "luminosity_bin"}
_NAMED = "property", "related", "line"
_ESTIMATES = (
    *("number_density", "cosmic_density", "whole_density", "distribution", "probability"),
    *("relation_mean", "relation_dispersion"),
    *("luminosity_function", "luminosity_density", "intensity", "brightness_temperature"),
    *("shot_noise", "bias"),
)
_PREDICTED = *_ESTIMATES, *(e for n in _ESTIMATES if (e := f"{n}_uncertainty") in PREDICTIONS)
_BIN = "source", "snapshot", "halo_bin"


def _of_each(variable: Variable) -> Variable:
    dims = [_POSITIONS.get(dim, dim) for dim in variable.dims if dim != "population"]
    return replace(variable, dims=("source", *dims))


def _label(name: str, long_name: str, dtype: type | str = str) -> Variable:
    return Variable(name, "1", long_name, ("source",), dtype, is_coordinate=True)


POPULATION_COMPARISON = Schema(
    _label("source", "simulation"),
    _label("is_mock", "the galaxies are mock", "bool"),
    _label("halo_mass_definition", "definition of halo mass, or empty"),
    _label("selection", "the galaxies that the mixtures describe"),
    _label("population", "the galaxies that the predictions describe, or empty"),
    *(PREDICTIONS[name] for name in _NAMED),
    *(MIXTURES[name] for name in ("property_units", "property_long_name", "is_logged")),
    *(_of_each(PREDICTIONS[name]) for name in (*_POSITIONS, "value", *_PREDICTED)),
    Variable("galaxies_per_halo", "1", "fitted galaxies in a halo", _BIN),
    Variable("n_rows", "1", "fitted galaxies, each counted once", _BIN),
    *with_uncertainty(
        Variable("mean", "1", "mean of the mixture, in the fitted space", (*_BIN, "property"))
    ),
    Variable("dispersion", "1", "standard deviation of the mixture", (*_BIN, "property")),
)

Fitted = tuple[xr.Dataset, xr.Dataset | None]
"""A simulation's mixtures, and its predictions if it has them."""


def compare_populations(sources: Mapping[str, Fitted]) -> xr.Dataset:
    parts = [_source(*fitted) for fitted in sources.values()]
    stacked = xr.concat(parts, "source", coords="minimal", join="outer")
    values: dict[str, Any] = {
        str(name): v for name, v in stacked.variables.items() if name in POPULATION_COMPARISON
    }

    for name in "property_units", "property_long_name", "is_logged":
        known = {p: v for m, _ in sources.values() for p, v in m[name].to_series().items()}
        values[name] = [known[p] for p in stacked["property"].to_numpy()]
    models = [CGPD(mixtures) for mixtures, _ in sources.values()]
    labels = {
        "source": list(sources),
        "is_mock": [model.description.is_mock for model in models],
        "halo_mass_definition": [model.description.halo_mass_definition or "" for model in models],
        "selection": [model.selection for model in models],
        "population": ["" if p is None else p["population"].item(-1) for _, p in sources.values()],
    }
    return POPULATION_COMPARISON.dataset(values | labels)


def _source(mixtures: xr.Dataset, predictions: xr.Dataset | None) -> xr.Dataset:
    weights = mixtures["weights"] / mixtures["weights"].sum("component")
    mean = (weights * mixtures["means"]).sum("component", skipna=False)
    within = np.diagonal(mixtures["covariances"].to_numpy(), axis1=-2, axis2=-1)
    variance = (weights * ((mixtures["means"] - mean) ** 2 + within)).sum("component", skipna=False)
    source = xr.Dataset({"mean": mean, "dispersion": variance**0.5})
    # A halo has one central, so those are independent. Satellites share theirs, and get no error.
    has_error = (mixtures["n_rows"] >= LEAST_BLOCKS) & (
        Selection.from_attrs(mixtures.attrs).role == "centrals"
    )
    source["mean_uncertainty"] = (variance / (mixtures["n_effective"].where(has_error) - 1)) ** 0.5
    source["n_rows"] = mixtures["n_rows"]
    if "n_halos" in mixtures:
        halos = mixtures["n_halos"]
        source["galaxies_per_halo"] = mixtures["n_galaxies"] / halos.where(halos > 0)
    if predictions is not None:
        total = predictions.isel(population=-1)
        source = source.assign({name: total[name] for name in _PREDICTED if name in total})

    by_position = source.swap_dims({n: dim for n, dim in _POSITIONS.items() if n in source.dims})
    kept = [name for name in (*source.data_vars, *_POSITIONS, "value") if name in source.variables]
    coords = {
        d: source[d].to_numpy() if d in _NAMED else range(n) for d, n in by_position.sizes.items()
    }
    return xr.Dataset({name: by_position[name].variable for name in kept}, coords)
