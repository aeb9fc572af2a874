"""The predictions of a run: of its model, and of its mixtures of centrals and satellites."""

import functools
from collections.abc import Sequence
from typing import Annotated

import xarray as xr
from pydantic import AfterValidator, PositiveFloat

from sfhdask.catalog.sample import ALL, SampleLike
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


MassFunctionName = Annotated[str, checked_by(_check_mass_function)]
LineNames = Annotated[Labels, AfterValidator(_built_in)]


def predict_from_model(
    population: xr.Dataset,
    *,
    model: xr.Dataset,
    sample: SampleLike = None,
    mass_function: Option[MassFunctionName | None] = None,
    lines: Option[LineNames | None] = None,
    volume: Option[PositiveFloat | None] = None,
    complete_range: Option[tuple[float, float] | None] = None,
) -> Passes[xr.Dataset]:
    """``predict``, for the model of every galaxy with this ``volume`` and ``complete_range``."""
    whole = CGPD(model, volume=volume, complete_range=complete_range)
    return predict.passes(
        whole, population, mass_function=mass_function, lines=lines, sample=sample
    )


def predict_from_mixtures(
    population: xr.Dataset,
    *,
    mixtures: xr.Dataset,
    satellite_mixtures: xr.Dataset | None = None,
    sample: SampleLike = None,
    mass_function: Option[MassFunctionName | None] = None,
    lines: Option[LineNames | None] = None,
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
    """Of all galaxies if the model has them, or else of its first population."""
    is_whole = predictions["population"].values[-1].startswith(ALL)
    own, not_computed = predictions.isel(population=-is_whole), predictions.attrs["not_computed"]
    titles = {
        "cosmic_density": "cosmic densities",
        "intensity": "line intensities",
        "shot_noise": "shot noise",
    }
    worst = [_errors(own, name, title) for name, title in titles.items() if name in own]
    if not worst:
        return f"no densities. {not_computed['densities']}"
    line = f"largest errors for {own['population'].item()}: {', '.join(worst)}"
    line += f"; not computed: {', '.join(not_computed)}" if not_computed else ""
    return "\n".join([line, *predictions.attrs.get("caveats", ())])


def _errors(own: xr.Dataset, name: str, title: str) -> str:
    text = f"{title} {abs(own[f'{name}_error']).max():.1%}"
    uncertainty = abs(own[f"{name}_uncertainty"] / own[f"{name}_direct"].where(lambda x: x != 0))
    if uncertainty.isnull().all():
        return text
    return f"{text} (sample variance up to {uncertainty.max():.1%})"
