"""Fit any history model by name or definition, and choose the best one for each galaxy."""

import functools
from collections.abc import Sequence

import numpy as np
import xarray as xr

from sfhdask.catalog.schema import GALAXY_ID, Galaxies, require
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.reduction import Chunk
from sfhdask.errors import SfhdaskError, suggest
from sfhdask.histories.builtin_models import DELAYED_EXPONENTIAL, DOUBLE_POWER_LAW
from sfhdask.histories.fitting import Model, fit_histories
from sfhdask.histories.lognormal import Lognormal
from sfhdask.histories.models import HistoryModel
from sfhdask.variables import GALAXY, Schema, Variable

BUILT_IN: dict[str, Model] = {
    model.name: model for model in (Lognormal(), DELAYED_EXPONENTIAL, DOUBLE_POWER_LAW)
}

NO_MODEL = -1
_PERFECT = 1e-6  # a d2 below this is rounding, which must not decide between models

BEST_MODEL = Schema(
    GALAXY_ID,
    Variable("model", "1", "name of the model", ("model",), str, is_coordinate=True),
    Variable("best_model", "1", "position in `model` of the best one, or -1 if none", dtype="int8"),
    Variable("bic", "1", "n ln(d2 / n) + k ln n", (GALAXY, "model"), "float32"),
)


def fit_model(
    histories: Galaxies, model: str | HistoryModel, *, history: str = "full", weighted: bool = False
) -> xr.Dataset:
    """Fit a model to each galaxy's formed mass, with the outputs of ``fit_lognormal``.

    Parameters
    ----------
    histories, history, weighted
        As in ``fit_lognormal``.
    model
        "lognormal", "delayed_exponential", "double_power_law" or a ``HistoryModel``.

    Examples
    --------
    >>> "t0" in sfhdask.fit_model(histories, "delayed_exponential")
    True
    """
    return fit_histories(histories, named_model(model), history=history, weighted=weighted)


def named_model(model: str | HistoryModel) -> Model:
    if isinstance(model, HistoryModel):
        return model
    if not isinstance(model, str):
        raise SfhdaskError(
            "A model is a name or a HistoryModel. Wrap a function as "
            "sfhdask.HistoryModel(name, function, bounds={...})."
        )
    if model not in BUILT_IN:
        raise SfhdaskError(f"There is no history model {model!r}. {suggest(model, BUILT_IN)}")
    return BUILT_IN[model]


def best_model(fits: Sequence[xr.Dataset]) -> xr.Dataset:
    """Choose among fits of different models to the same histories, by the lowest BIC.

    The BIC treats residuals as independent, which those of a running sum are not, so it ranks
    models and is no measure of significance. A tie goes to the earlier model.

    Parameters
    ----------
    fits
        Results of ``fit_model``, with the same history, weighting and times.

    Examples
    --------
    >>> names = "lognormal", "delayed_exponential"
    >>> sfhdask.best_model([sfhdask.fit_model(histories, name) for name in names])["bic"].dims
    ('galaxy', 'model')
    """
    for fit in fits:
        require(fit, ["d2"], "Choosing a model")
    names = [fit.attrs.get("model") for fit in fits]
    settings = {
        repr([fit.attrs.get(key) for key in ("history", "weighted", "time")]) for fit in fits
    }
    if None in names or len(set(names)) != len(names) or len(settings) != 1:
        raise SfhdaskError(
            "best_model needs results of fit_model with their attributes, for differently named "
            "models and the same history, weighting and times."
        )
    n_parameters = np.array([fit.attrs["n_parameters"] for fit in fits])
    choose = functools.partial(_choose, n_parameters, len(fits[0].attrs["time"]))
    outputs = Schema(BEST_MODEL["best_model"], BEST_MODEL["bic"])
    columns = {f"d2-{i}": fit["d2"] for i, fit in enumerate(fits)}
    values = map_galaxies(choose, columns, outputs, sizes={"model": len(fits)}, name="best-model")
    return BEST_MODEL.dataset(values | {"model": names, "galaxy_id": fits[0].get("galaxy_id")})


def _choose(n_parameters: np.ndarray, n_steps: int, chunk: Chunk) -> dict[str, np.ndarray]:
    d2 = np.maximum(np.stack(list(chunk.values())), _PERFECT)
    bic = n_steps * np.log(d2 / n_steps) + n_parameters[:, None] * np.log(n_steps)
    best = np.where(np.isnan(bic), np.inf, bic).argmin(axis=0)
    return {"best_model": np.where(np.isnan(bic).all(axis=0), NO_MODEL, best), "bic": bic.T}
