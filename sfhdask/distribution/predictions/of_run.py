"""The predictions of a run: its centrals and satellites as one model."""

import functools
from collections.abc import Sequence
from typing import Annotated

import xarray as xr
from pydantic import AfterValidator, PositiveFloat

from sfhdask.catalog.sample import SampleLike
from sfhdask.compute.passes import Passes
from sfhdask.distribution.halos.models import check_model_name
from sfhdask.distribution.lines.published import find_line
from sfhdask.distribution.model.cgpd import CGPD
from sfhdask.distribution.predictions.predicting import predict
from sfhdask.errors import SfhdaskError
from sfhdask.options import Labels, Option, checked_by


def _check_mass_function(name: str) -> None:
    if name != "catalog":
        check_model_name(name)


def _built_in(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(find_line(name).name for name in names)


def predict_from_mixtures(
    population: xr.Dataset,
    *,
    mixtures: xr.Dataset,
    satellite_mixtures: xr.Dataset | None = None,
    sample: SampleLike = None,
    mass_function: Option[Annotated[str, checked_by(_check_mass_function)] | None] = None,
    lines: Option[Annotated[Labels, AfterValidator(_built_in)] | None] = None,
    volume: Option[PositiveFloat | None] = None,
    complete_range: Option[tuple[float, float] | None] = None,
) -> Passes[xr.Dataset]:
    """``predict``, for the ``CGPD`` that has this ``volume`` and ``complete_range``."""
    make = functools.partial(CGPD, volume=volume, complete_range=complete_range)
    model, left_out = make(mixtures), {}
    if satellite_mixtures is not None:
        try:
            model = make(mixtures, satellite_mixtures)
        except SfhdaskError as reason:  # such as a first selection that holds satellites too
            left_out["satellites"] = str(reason)
    predictions = yield from predict.passes(
        model, population, mass_function=mass_function, lines=lines, sample=sample
    )
    predictions.attrs["not_computed"] |= left_out
    return predictions


def summarise(predictions: xr.Dataset) -> str:
    first = predictions.isel(population=0)
    titles = {
        "cosmic_density_error": "cosmic densities",
        "intensity_error": "line intensities",
        "shot_noise_error": "shot noise",
    }
    worst = [f"{title} {abs(first[n]).max():.1%}" for n, title in titles.items() if n in first]
    line = f"largest errors for {first['population'].item()}: {', '.join(worst)}"
    not_computed = predictions.attrs["not_computed"]
    if not worst:
        return f"no densities. {not_computed['densities']}"
    return f"{line}; not computed: {', '.join(not_computed)}" if not_computed else line
