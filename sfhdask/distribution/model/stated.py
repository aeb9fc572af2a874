"""Check the mixtures that a model is given, and what a user states of their simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.cosmology import Cosmology
from sfhdask.errors import SfhdaskError


def is_joint(mixtures: xr.Dataset) -> bool:
    return "role" in mixtures.dims and "halo_properties" in mixtures.attrs


def as_mixtures(mixtures: Any) -> xr.Dataset:
    if isinstance(mixtures, xr.DataTree):
        mixtures = mixtures.children.get("mixtures", mixtures).to_dataset()
    is_fit = isinstance(mixtures, xr.Dataset) and (
        is_joint(mixtures) or "selection_rule" in mixtures.attrs
    )
    if not is_fit or not {"redshift", "mass_bin", "component", "property"} <= set(mixtures.dims):
        raise SfhdaskError(
            'CGPD takes what fit_mixtures returns, or the "model" or "mixtures" of a run, with its '
            "dimensions and attributes. CGPD.load reads a saved model, and model.at(redshift) "
            "keeps one redshift."
        )
    for name in {"mass_low", "redshift_low"}.intersection(mixtures.variables):
        low, high = mixtures[name].values, mixtures[name.replace("low", "high")].values
        if not np.array_equal(low[1:], high[:-1]):
            raise SfhdaskError(
                "These mass bins or redshift slices leave a gap. Keep adjacent ones."
            )
    return mixtures.compute()


def stated_attrs(
    mixtures: xr.Dataset,
    volume: float | None,
    cosmology: Cosmology | None,
    definition: str | None,
    complete_range: Sequence[float] | None,
) -> dict[str, Any]:
    """The options that were given, as attributes."""
    recorded = mixtures.attrs.get("halo_mass_definition")
    if definition and recorded not in (None, definition):
        raise SfhdaskError(
            f"halo_mass_definition is {definition!r}, but the catalogue's masses are {recorded!r}. "
            "Leave the option out, or ingest the other masses."
        )
    if volume is not None and not 0 < volume < np.inf:
        raise SfhdaskError(f"volume is {volume}. Give a positive number of comoving Mpc^3.")
    if volume and "redshift_low" in mixtures.variables and mixtures.sizes["redshift"] > 1:
        raise SfhdaskError(
            "Each redshift slice has a volume of its own. Keep one with model.at(redshift), and "
            "state its volume in CGPD(*that.populations, volume=...)."
        )
    if not isinstance(cosmology, Cosmology | None):
        raise SfhdaskError("cosmology must be a sfhdask.Cosmology(h, omega_m, ...).")
    if complete_range is not None:
        complete_range = np.ravel(complete_range).astype(float).clip(0, 18).tolist()
        if len(complete_range) != 2 or not complete_range[0] < complete_range[1]:
            raise SfhdaskError("complete_range must be two increasing values of log10 Msun.")
    stated = {
        "volume": volume,
        "cosmology": cosmology and asdict(cosmology),
        "halo_mass_definition": definition,
        "complete_range": complete_range,
    }
    return {name: value for name, value in stated.items() if value is not None}


def shared_attrs(populations: Sequence[xr.Dataset], stated: Mapping[str, Any]) -> dict[str, Any]:
    """What is stated, and whatever else any of the populations knows of their one simulation."""
    shared = dict(stated)
    for name in {"volume", "cosmology", "halo_mass_definition", "complete_range"} - stated.keys():
        values = [part.attrs[name] for part in populations if name in part.attrs]
        if any(value != values[0] for value in values):
            raise SfhdaskError(
                f"The populations differ in {name}: {values}. State one for them all."
            )
        if values:
            shared[name] = values[0]
    return shared
