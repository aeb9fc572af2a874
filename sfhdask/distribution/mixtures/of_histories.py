"""Mixtures whose properties include the parameters of each galaxy's history."""

from typing import Any

import xarray as xr

from sfhdask.catalog.selection import Selection
from sfhdask.compute.passes import Passes
from sfhdask.distribution.mixtures.fitting import fit_mixtures
from sfhdask.distribution.mocks.donors import history_donors

_DEFAULTS = "stellar_mass", "formed_mass", "t_peak", "sigma_t"


def fit_history_mixtures(
    histories: xr.Dataset,
    *,
    lognormal: xr.Dataset,
    pca: xr.Dataset,
    history: str | None = None,
    **options: Any,
) -> Passes[xr.Dataset]:
    """``fit_mixtures``, by default of stellar and formed mass, t_peak, sigma_t and a0, a1, ..."""
    added = {**lognormal.data_vars, **pca[["coefficients", "mean_history", "components"]].data_vars}
    joined = histories.assign({name: values.variable for name, values in added.items()})
    if options.get("properties") is None:
        coefficients = [f"a{index}" for index in range(pca.sizes["component"])]
        options["properties"] = [name for name in _DEFAULTS if name in joined] + coefficients
    mixtures = yield from fit_mixtures.passes(joined, **options)
    shared = {name: options[name] for name in ("sample", "seed") if name in options}
    names = mixtures["property"].values.tolist()
    selection = Selection.from_attrs(mixtures.attrs)
    donors = yield from history_donors(
        joined, names, selection=selection, history=history, **shared
    )
    return mixtures.merge(donors, compat="override")
