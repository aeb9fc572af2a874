"""The fits that an analysis joins to histories: checked if given, and otherwise made."""

from typing import Any

import xarray as xr

from sfhdask.catalog.peaks import with_usable_flag
from sfhdask.catalog.sample import SampleLike
from sfhdask.catalog.schema import Galaxies, History, as_dataset
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.passes import Passes
from sfhdask.errors import SfhdaskError
from sfhdask.histories.lognormal import fit_lognormal
from sfhdask.histories.pca import fit_pca
from sfhdask.histories.regridding import same_steps


def joined_fits(
    histories: xr.Dataset, history: History | None, **fits: Galaxies | None
) -> tuple[dict[str, xr.Dataset], History]:
    """The fits that were given, as Datasets, and the kind of history that they all describe."""
    given = {name: as_dataset(fit, "histories") for name, fit in fits.items() if fit is not None}
    kinds: dict[str, Any] = {name: fit.attrs.get("history") for name, fit in given.items()}
    kinds = {name: kind for name, kind in (kinds | {"history": history}).items() if kind}
    if len(set(kinds.values())) > 1:
        listed = ", ".join(f"{name} is {kind!r}" for name, kind in kinds.items())
        raise SfhdaskError(f"These mix full and main histories: {listed}. Fit one kind throughout.")
    for name, fit in given.items():
        if fit.attrs.get("quantity", "formed_mass") != "formed_mass":
            raise SfhdaskError(
                f"{name} describes {fit.attrs['quantity']}. Give a fit of the formed mass."
            )
        time = fit.get("time", fit.attrs.get("time"))
        both_timed = time is not None and "time" in histories
        if both_timed and not same_steps(TimeGrid.from_times(time), TimeGrid.of(histories)):
            raise SfhdaskError(
                f"{name} has other time steps than the histories. Fit these same histories."
            )
    given = {name: with_usable_flag(fit, histories) for name, fit in given.items()}
    return given, next(iter(kinds.values()), "full")


def both_fits(
    histories: xr.Dataset,
    lognormal: Galaxies | None,
    pca: Galaxies | None,
    history: History | None,
    sample: SampleLike,
) -> Passes[tuple[dict[str, xr.Dataset], History]]:
    """As ``joined_fits``, with a default fit in place of one that was left out."""
    fits, history = joined_fits(histories, history, lognormal=lognormal, pca=pca)
    if lognormal is None:
        fits = {"lognormal": fit_lognormal(histories, history=history)} | fits
    if pca is None:
        fits["pca"] = yield from fit_pca.passes(histories, history=history, sample=sample)
    return fits, history


def lacking(result: xr.Dataset) -> str:
    """The end of a summary, for a result whose histories lacked some variables."""
    names = result.attrs["lacks"]
    return f"; parts are missing for lack of {', '.join(names)}" if names else ""
