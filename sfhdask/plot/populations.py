"""The usual statistics of a whole galaxy population, from the model of every galaxy.

``population`` is a position: 0 for centrals, 1 for satellites, and -1 for all galaxies.
"""

from collections.abc import Sequence

import numpy as np

from sfhdask.errors import MissingVariableError, NotApplicableError
from sfhdask.plot import labels
from sfhdask.plot.binned import edges_of
from sfhdask.plot.chart import Chart
from sfhdask.plot.drawing import drawn
from sfhdask.plot.predictions import property_function
from sfhdask.plot.side_by_side import (
    FEWEST_ROWS,
    HOST_MASS,
    against_redshift,
    by_redshift,
    explain,
    frame_function,
    function_axis,
    model_and_catalogue,
    population_of,
)
from sfhdask.plot.sources import Result, known

__all__ = [
    "quenched_fractions",
    "sfr_density",
    "ssfr_distributions",
    "stellar_mass_function",
    "stellar_to_halo",
]

_STEP = "model_predictions"


@drawn
def stellar_mass_function(
    predictions: Result,
    *,
    redshifts: Sequence[float] | None = None,
    population: int = -1,
    step: str = _STEP,
) -> Chart:
    """Galaxies per dex of stellar mass and unit volume. Without a volume it is a probability."""
    result, chart = population_of(predictions, step, population, "probability"), Chart()
    if "stellar_mass" not in known(result, "property"):
        raise MissingVariableError("The stellar mass is not among the fitted properties.")
    property_function(chart[0], result, "stellar_mass", redshifts)
    return explain(chart, result)


@drawn
def sfr_density(predictions: Result, *, step: str = _STEP) -> Chart:
    """The cosmic SFR density of all galaxies against redshift.

    The model's is completed by the catalogue's sum over any galaxies that it does not describe.
    """
    result, chart = population_of(predictions, step, -1, "whole_density"), Chart()
    if "sfr" not in known(result, "property"):
        raise MissingVariableError("The SFR is not among the fitted properties.")
    if len(z := result["redshift"]) == 1:
        raise NotApplicableError("The catalogue has one redshift, so there is no curve to draw.")
    model_and_catalogue(chart[0], z, result.sel(property="sfr"), "whole_density")
    against_redshift(chart[0], z, labels.density_axis(result, "sfr"))
    return explain(chart, result.assign_coords(population="all galaxies"))


@drawn
def quenched_fractions(
    predictions: Result,
    *,
    redshifts: Sequence[float] | None = None,
    population: int = -1,
    step: str = _STEP,
) -> Chart:
    """The share below sSFR = 1 / (3 t_H), in bins of stellar mass with ten galaxies or more."""
    result, chart = population_of(predictions, step, population, "quenched_fraction"), Chart()
    x, stars = result["log_stellar_mass"], result.sel(property="stellar_mass")
    for z, style in by_redshift(result, redshifts):
        # The galaxies were counted in the bins of the mass function, which may be others.
        below = np.interp(
            edges_of(x), edges_of(stars["value"]), np.r_[0, stars["n_rows"][z].cumsum()]
        )
        full = np.diff(below).round() >= FEWEST_ROWS
        model_and_catalogue(
            chart[0], x, result, "quenched_fraction", z, log=False, shown=full, **style
        )
    chart[0].describe(labels.axis("log_stellar_mass"), "quenched fraction")
    chart[0].y.limits = -0.03, 1.03
    return explain(chart, result)


@drawn
def ssfr_distributions(
    predictions: Result,
    *,
    redshifts: Sequence[float] | None = None,
    population: int = -1,
    step: str = _STEP,
) -> Chart:
    """The distribution of the specific SFR. Galaxies with no SFR count in the total only."""
    result, chart = population_of(predictions, step, population, "ssfr_distribution"), Chart()
    x, snapshots = result["log_ssfr"], by_redshift(result, redshifts)
    for z, style in snapshots:
        model_and_catalogue(chart[0], x, result, "ssfr_distribution", z, **style)
    frame_function(chart[0], x, result["ssfr_distribution_direct"][[z for z, _ in snapshots]], 3.5)
    chart[0].describe(labels.axis("log_ssfr"), function_axis("probability"))
    return explain(chart, result)


@drawn
def stellar_to_halo(
    predictions: Result,
    *,
    redshifts: Sequence[float] | None = None,
    step: str = _STEP,
) -> Chart:
    """The mean log10 stellar mass of centrals, in each bin of halo mass."""
    result, chart = population_of(predictions, step, 0, "stellar_to_halo"), Chart()
    for z, style in by_redshift(result, redshifts):
        x = result["mass_bin"]
        model_and_catalogue(chart[0], x, result, "stellar_to_halo", z, log=False, **style)
    chart[0].describe(HOST_MASS, f"mean {labels.axis('log_stellar_mass')}")
    return explain(chart, result)
