"""A few galaxies with their fitted curves, for looking at."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field

from sfhdask.catalog.by_id import rows_of
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import (
    DT,
    HISTORIES,
    TIME,
    Galaxies,
    History,
    as_dataset,
    default_history,
)
from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid, rates
from sfhdask.compute.draws import Draw, Stream
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import SfhdaskError, TooFewGalaxiesError
from sfhdask.histories.fitting import FitStatus, fit_histories
from sfhdask.histories.joining import joined_fits
from sfhdask.histories.lognormal import Lognormal
from sfhdask.histories.model_choice import BEST_MODEL, BUILT_IN, named_model
from sfhdask.histories.models import HistoryModel
from sfhdask.histories.pca import project_pca, reconstruct_pca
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
    soft_prior: bool = False,
    n_examples: Option[ExampleCount] = 12,
    sample: SampleLike = None,
    seed: int = 0,
) -> Passes[xr.Dataset]:
    """A seeded random draw of histories, with each model's fit to them.

    Parameters
    ----------
    histories, history, weighted, soft_prior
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
    grid, columns = TimeGrid.of(histories), _columns(histories, history)
    draw = functools.partial(Draw.of, size=_SPARES * n_examples, seed=seed, stream=Stream.EXAMPLES)
    sample = yield from Sample.of(histories, sample)
    drawing = Reduction(draw, add, name="examples", picks_rows=True)
    drawn = (yield drawing.over_galaxies(columns, sample=sample)).galaxies
    kept = np.flatnonzero(_can_be_fitted(drawn["sfr"]))[:n_examples]
    if not len(kept):
        raise TooFewGalaxiesError("The draw of examples holds no galaxy that has formed stars.")
    return _with_fits(drawn.take(kept), grid, history, models, weighted, soft_prior)


@in_passes
def galaxy_fits(
    histories: Galaxies,
    galaxy_id: int,
    *,
    history: History | None = None,
    models: Sequence[str | HistoryModel] = tuple(BUILT_IN),
    pca: Galaxies | None = None,
    weighted: bool = False,
    soft_prior: bool = False,
) -> Passes[xr.Dataset]:
    """One galaxy's history with each model's fit to it, for ``plot.one_galaxy``.

    Parameters
    ----------
    histories, weighted, soft_prior
        As in ``fit_lognormal``.
    galaxy_id
        Its ID, which is not its row.
    history
        By default that of the PCA, or else the full one if there is one.
    models
        Names or ``HistoryModel`` objects, by default all that are built in.
    pca
        A result of ``fit_pca``, whose reconstruction is then added as the model "pca".

    Returns
    -------
    What ``example_fits`` gives, for one example.

    Examples
    --------
    >>> sfhdask.galaxy_fits(histories, 5, models=["lognormal"])["example_id"].values
    array([5])
    """
    histories = as_dataset(histories, "histories")
    given, kind = joined_fits(histories, history, pca=pca)
    history = kind if given or history else default_history(histories)
    rows = yield from rows_of(histories, galaxy_id)
    if len(rows) != 1:
        raise SfhdaskError(
            f"galaxy_fits takes one galaxy, and galaxy_id matches {len(rows)}. Give one ID."
        )
    one = histories.isel({GALAXY: rows})
    columns = yield {name: values.data for name, values in _columns(one, history).items()}
    if not _can_be_fitted(columns["sfr"]).all():
        raise SfhdaskError(
            f"The galaxy {galaxy_id} has no fit: its {history} history is empty or invalid."
        )
    grid = TimeGrid.of(histories)
    return _with_fits(Chunk(columns, rows), grid, history, models, weighted, soft_prior, **given)


def _columns(histories: xr.Dataset, history: str) -> dict[str, xr.DataArray]:
    labels = {name: histories[name] for name in ("galaxy_id", "stellar_mass") if name in histories}
    return labels | {"sfr": rates(histories, history)}


def _can_be_fitted(sfr: np.ndarray) -> np.ndarray:
    return np.asarray(((sfr >= 0) & (sfr < np.inf)).all(axis=1) & sfr.any(axis=1))


def _with_fits(
    galaxies: Chunk,
    grid: TimeGrid,
    history: str,
    models: Sequence[str | HistoryModel],
    weighted: bool,
    soft_prior: bool,
    pca: xr.Dataset | None = None,
) -> xr.Dataset:
    sfr, years = galaxies["sfr"].astype(np.float64), grid.dt * YEARS_PER_GYR
    few, formed = HISTORIES.dataset(grid.coords), np.cumsum(sfr * years, axis=1)
    few["sfr_full"] = (GALAXY, "time"), sfr
    found: dict[str, dict[Any, Any]] = {}
    for name in [models] if isinstance(models, str) else models:
        model = Lognormal(soft_prior) if name == "lognormal" else named_model(name)
        fit = fit_histories(few, model, history="full", weighted=weighted)
        found[model.name] = {**fit.data_vars, "formed": model.formed_mass(fit, grid.time)}
    if pca is not None:
        shares = reconstruct_pca(project_pca(few, pca, history="full")).to_numpy()
        found["pca"] = {
            "formed": shares * formed[:, -1:],
            "D": abs(shares - formed / formed[:, -1:]).max(axis=1),
            "t_peak": np.full(len(sfr), np.nan),
            "status": np.full(len(sfr), FitStatus.CONVERGED),
        }
    values = {
        f"fit_{name}": np.array([fit[name] for fit in found.values()])
        for name in ("formed", "t_peak", "D", "status")
    }
    return EXAMPLES.dataset(
        grid.coords
        | values
        | {
            "model": list(found),
            "example_row": galaxies.rows,
            "example_id": galaxies.get("galaxy_id"),
            "example_stellar_mass": galaxies.get("stellar_mass"),
            "sfr": sfr,
            "formed": formed,
            "fit_sfr": np.diff(values["fit_formed"], prepend=0) / years,
        },
        {"history": history, "weighted": weighted},
    )


def summarise(examples: xr.Dataset) -> str:
    return f"{examples.sizes['example']} galaxies drawn for the report"
