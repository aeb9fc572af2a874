"""A few galaxies with their fitted curves, for looking at."""

import functools
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import DT, TIME, Galaxies, as_dataset
from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid, rates
from sfhdask.compute.draws import Draw, Stream
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Reduction, add
from sfhdask.errors import TooFewGalaxiesError
from sfhdask.histories.fitting import FitStatus
from sfhdask.histories.model_choice import BEST_MODEL, fit_model, named_model
from sfhdask.histories.models import HistoryModel
from sfhdask.options import Option
from sfhdask.variables import GALAXY, Schema, Variable

_SPARES = 8  # times the number wanted, since some that are drawn never formed stars

ExampleCount = Annotated[int, Field(gt=0, le=1000)]

EXAMPLES = Schema(
    TIME,
    DT,
    BEST_MODEL["model"],
    Variable("example_row", "1", "position in the catalogue", ("example",), "int64"),
    Variable("example_id", "1", "galaxy ID", ("example",), "int64"),
    Variable("example_stellar_mass", "Msun", "final stellar mass", ("example",)),
    Variable("sfr", "Msun/yr", "mean SFR over the step", ("example", "time")),
    Variable("formed", "Msun", "mass formed so far", ("example", "time")),
    Variable(
        "fit_sfr", "Msun/yr", "the fit's mean SFR over the step", ("model", "example", "time")
    ),
    Variable(
        "fit_formed", "Msun", "mass that the fit has formed so far", ("model", "example", "time")
    ),
    Variable("fit_t_peak", "Gyr", "time of the fit's peak SFR", ("model", "example")),
    Variable("fit_D", "1", "largest residual, over the formed mass", ("model", "example")),
    Variable("fit_status", "1", "how the fit ended", ("model", "example"), "uint8", FitStatus),
)


@in_passes
def example_fits(
    histories: Galaxies,
    *,
    history: str = "full",
    models: Sequence[str | HistoryModel] = ("lognormal",),
    weighted: bool = False,
    n_examples: Option[ExampleCount] = 12,
    sample: SampleLike = None,
    seed: int = 0,
) -> Passes[xr.Dataset]:
    """A seeded random draw of histories, with each model's fit to them.

    Parameters
    ----------
    histories, history, weighted
        As in ``fit_lognormal``.
    models
        Names or ``HistoryModel`` objects.
    n_examples, sample, seed
        How many to draw, from which galaxies, and with what seed.

    Examples
    --------
    >>> sfhdask.example_fits(histories, n_examples=3).sizes["example"]
    3
    """
    histories = as_dataset(histories, "histories")
    grid = TimeGrid.of(histories)
    columns = {name: histories[name] for name in ("galaxy_id", "stellar_mass") if name in histories}
    columns["sfr"] = rates(histories, history)

    draw = functools.partial(Draw.of, size=_SPARES * n_examples, seed=seed, stream=Stream.EXAMPLES)
    sample = yield from Sample.of(histories, sample)
    drawing = Reduction(draw, add, name="examples", picks_rows=True)
    drawn = (yield drawing.over_galaxies(columns, sample=sample)).galaxies
    sfr = drawn["sfr"].astype(np.float64)
    kept = np.flatnonzero(((sfr >= 0) & (sfr < np.inf)).all(axis=1) & sfr.any(axis=1))[:n_examples]
    if not len(kept):
        raise TooFewGalaxiesError("The draw of examples holds no galaxy that has formed stars.")

    few = xr.Dataset({"sfr_full": ((GALAXY, "time"), sfr[kept])}, {"time": grid.time})
    few["dt"] = "time", grid.dt
    fits = [fit_model(few, model, weighted=weighted) for model in models]
    formed = [
        named_model(m).formed_mass(fit, grid.time) for m, fit in zip(models, fits, strict=True)
    ]
    labels = {name: values[kept] for name, values in drawn.items()}
    years = grid.dt * YEARS_PER_GYR
    return EXAMPLES.dataset(
        grid.coords
        | {f"fit_{name}": [fit[name] for fit in fits] for name in ("t_peak", "D", "status")}
        | {
            "model": [fit.attrs["model"] for fit in fits],
            "example_row": drawn.rows[kept],
            "example_id": labels.get("galaxy_id"),
            "example_stellar_mass": labels.get("stellar_mass"),
            "sfr": sfr[kept],
            "formed": np.cumsum(sfr[kept] * years, axis=1),
            "fit_sfr": np.diff(formed, prepend=0) / years,
            "fit_formed": formed,
        },
        {"history": history, "weighted": weighted},
    )


def summarise(examples: xr.Dataset) -> str:
    return f"{examples.sizes['example']} galaxies drawn for the report"
