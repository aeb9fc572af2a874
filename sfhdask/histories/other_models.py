"""Fit further models beside the lognormal, and say how they compare."""

import functools
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import AfterValidator, Field, PlainSerializer, ValidationInfo

from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.compute.bins import Bins, bin_centres, bin_counts, log10, trim
from sfhdask.compute.passes import Passes, one_pass, together
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import SfhdaskError
from sfhdask.histories.examples import ExampleCount, example_fits
from sfhdask.histories.model_choice import BEST_MODEL, BUILT_IN, best_model, fit_model, named_model
from sfhdask.histories.models import HistoryModel
from sfhdask.options import Labels, Option
from sfhdask.store.digest import digest
from sfhdask.variables import GALAXY, Schema

_LOG_D = Bins(-4, 0, 0.05)


MODEL_SUMMARY = Schema(
    BEST_MODEL["model"],
    bin_centres("log_D", "1", "log10 of the largest residual D"),
    bin_counts("n_best", "galaxies for which this model is the best", "model"),
    bin_counts("D_counts", "galaxies", "model", "log_D"),
)

_OTHERS = tuple(name for name in BUILT_IN if name != "lognormal")


def _located(models: Sequence[str], info: ValidationInfo) -> tuple[str, ...]:
    """Files start from the job file's folder."""
    folder = Path((info.context or {}).get("folder", ""))
    located = []
    for model in models:
        file, _, name = model.rpartition(":")
        if file and not (folder / file).is_file():
            raise SfhdaskError(f"{folder / file} does not exist.")
        located.append(f"{(folder / file).resolve()}:{name}" if file else named_model(name).name)
    return tuple(model for model in located if model != "lognormal")


def _with_digests(models: Sequence[str]) -> list[str]:
    """So that results never outlive an edit of the model that made them."""
    files = [model.rpartition(":")[0] for model in models]
    return [*models, *(digest(Path(file).read_bytes()) for file in files if file)]


References = Annotated[
    Labels,
    Field(min_length=1),
    AfterValidator(_located),
    PlainSerializer(_with_digests, when_used="json"),
]
"""Built-in names, or "FILE.py:NAME" for a HistoryModel that a file of the user's defines."""


def fit_other_models(
    histories: xr.Dataset, *, lognormal: xr.Dataset, models: Option[References] = _OTHERS
) -> xr.Dataset:
    """Each model's outputs under its name, and the best of them and the lognormal."""
    settings = {key: lognormal.attrs[key] for key in ("history", "weighted")}
    fits = [fit_model(histories, _load_model(model), **settings) for model in models]
    result = best_model([lognormal, *fits])
    for fit in fits:
        result = result.assign({f"{fit.attrs['model']}_{name}": fit[name].variable for name in fit})
    return result.assign_attrs(settings, references=list(models))


def compare_models(
    histories: xr.Dataset,
    *,
    lognormal: xr.Dataset,
    models: xr.Dataset,
    sample: SampleLike = None,
    n_examples: Option[ExampleCount] = 12,
    seed: int = 0,
) -> Passes[xr.Dataset]:
    """Each model's residuals, how often it is the best, and some examples of its fits."""
    sample = yield from Sample.of(histories, sample)
    names = models["model"].to_numpy().tolist()
    columns = {"best": models["best_model"], "D-0": lognormal["D"]}
    columns |= {f"D-{i}": models[f"{name}_D"] for i, name in enumerate(names) if i}
    count = Reduction(functools.partial(_count, len(names)), add, name="models")
    examples = example_fits.passes(
        histories,
        models=["lognormal", *map(_load_model, models.attrs["references"])],
        history=models.attrs["history"],
        weighted=models.attrs["weighted"],
        soft_prior=lognormal.attrs.get("soft_prior", False),
        n_examples=n_examples,
        sample=sample,
        seed=seed,
    )
    parts = yield from together(
        {"counts": one_pass(count.over_galaxies(columns, sample=sample)), "examples": examples}
    )
    summary = MODEL_SUMMARY.dataset(parts["counts"] | {"model": names, "log_D": _LOG_D.centres})
    return parts["examples"].merge(trim(summary, MODEL_SUMMARY, "log_D"))


def _count(n_models: int, chunk: Chunk) -> dict[str, np.ndarray]:
    residuals = (log10(chunk[f"D-{i}"]) for i in range(n_models))
    return {
        "n_best": np.bincount(chunk["best"] + 1, chunk.weights, n_models + 1)[1:],
        "D_counts": np.stack([_LOG_D.count(log_D, chunk.weights) for log_D in residuals]),
    }


def _load_model(reference: str) -> str | HistoryModel:
    file, _, name = reference.rpartition(":")
    if not file:
        return name
    try:
        model = runpy.run_path(file).get(name)
    except Exception as error:
        raise SfhdaskError(f"Running {file} failed: {error!r}. Correct that file.") from error
    if not isinstance(model, HistoryModel):
        raise SfhdaskError(f"{file} must define {name} = sfhdask.HistoryModel(...).")
    return model


def summarise_fits(result: xr.Dataset) -> str:
    return f"{result.sizes[GALAXY]:,} galaxies fitted with {', '.join(result['model'].values[1:])}"


def summarise_comparison(summary: xr.Dataset) -> str:
    shares = (summary["n_best"] / summary["n_best"].sum()).to_series()
    return "best by BIC: " + ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
