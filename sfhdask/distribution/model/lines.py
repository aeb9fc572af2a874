"""What a model predicts of emission lines, up to the terms of an intensity power spectrum.

Each public function is a method of ``CGPD``.
``line`` is a relation or the name of a built-in one.

With ``clip``, no galaxy is brighter before scatter than the real ones in its bin allow. The
unclipped sums are ruled by Gaussian tails that no galaxy occupies.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.halos.mass_function import MassFunction
from sfhdask.distribution.lines.applying import applied, conventions, converted
from sfhdask.distribution.lines.intensity import intensity_factor
from sfhdask.distribution.lines.kinds import Line
from sfhdask.distribution.model.labels import log_edges
from sfhdask.distribution.model.weighting import Weighting
from sfhdask.errors import SfhdaskError

if TYPE_CHECKING:
    from sfhdask.distribution.model.cgpd import CGPD

_LUMINOSITY_EDGES = np.linspace(0, 12, 121)
_LUMINOSITY = {"units": "dex(Lsun)", "long_name": "log10 line luminosity"}


def luminosity_function(
    model: "CGPD",
    line: Line | str,
    edges: ArrayLike = _LUMINOSITY_EDGES,
    *,
    mass_function: MassFunction = "catalog",
    per_halo: bool = False,
) -> xr.DataArray:
    """Galaxies per dex and unit volume (or ``per_halo``), between ``edges`` in log10 Lsun."""
    line, edges = _applied(model, line), log_edges(edges)
    weighting = model.weighting(mass_function, per_halo=per_halo)
    centres = xr.Variable("log_luminosity", (edges[1:] + edges[:-1]) / 2, _LUMINOSITY)
    return weighting.label(
        "luminosity_function",
        weighting.total(line.counts(model.components, edges)) / np.diff(edges),
        weighting.units("1", "dex"),
        f"{line.name} luminosity function",
        weighting.attrs() | conventions(line),
        {"log_luminosity": centres},
    )


def luminosity_per_halo(model: "CGPD", line: Line | str, *, clip: bool = True) -> xr.DataArray:
    """The mean of the summed luminosity of a halo's galaxies, in Lsun."""
    weighting = model.weighting("catalog", per_halo=True)
    return _moment(model, _applied(model, line), weighting, 1, clip, "luminosity_per_halo", "Lsun")


def luminosity_density(
    model: "CGPD", line: Line | str, *, mass_function: MassFunction = "catalog", clip: bool = True
) -> xr.DataArray:
    """In Lsun per comoving Mpc^3."""
    weighting = model.weighting(mass_function)
    return _moment(
        model, _applied(model, line), weighting, 1, clip, "luminosity_density", "Lsun/Mpc3"
    )


def intensity(
    model: "CGPD", line: Line | str, *, mass_function: MassFunction = "catalog", clip: bool = True
) -> xr.DataArray:
    """The mean specific intensity, in Jy/sr."""
    line, weighting = _applied(model, line), model.weighting(mass_function)
    factor = _factor(model, line, "Jy/sr")
    return _moment(model, line, weighting, 1, clip, "intensity", "Jy/sr", factor)


def brightness_temperature(
    model: "CGPD", line: Line | str, *, mass_function: MassFunction = "catalog", clip: bool = True
) -> xr.DataArray:
    """The mean Rayleigh-Jeans temperature at the observed frequency, in microkelvin."""
    line, weighting = _applied(model, line), model.weighting(mass_function)
    factor = _factor(model, line, "uK")
    return _moment(model, line, weighting, 1, clip, "brightness_temperature", "uK", factor)


def shot_noise(
    model: "CGPD",
    line: Line | str,
    *,
    mass_function: MassFunction = "catalog",
    units: str = "Jy/sr",
    clip: bool = True,
) -> xr.DataArray:
    """The Poisson term of the power spectrum of intensity ("Jy/sr") or temperature ("uK")."""
    line, weighting = _applied(model, line), model.weighting(mass_function)
    factor = _factor(model, line, units)
    power_units = "uK2 Mpc3" if units == "uK" else "Jy2 Mpc3/sr2"
    return _moment(model, line, weighting, 2, clip, "shot_noise", power_units, factor)


def bias(
    model: "CGPD", line: Line | str, *, mass_function: MassFunction = "catalog", clip: bool = True
) -> xr.DataArray:
    """The linear bias of the host halos, weighted by luminosity."""
    line, weighting = _applied(model, line), model.weighting(mass_function, relative=True)
    totals = line.totals(model.components, 1, clip=clip)
    biased = totals * model.halo_weights.bias
    bias = ratio(weighting.total(biased), weighting.total(totals))
    attrs = _coverage(line, weighting, biased)
    return weighting.label("bias", bias, "1", f"{line.name} luminosity-weighted bias", attrs)


def _moment(
    model: "CGPD",
    line: Line,
    weighting: Weighting,
    power: int,
    clip: bool,
    name: str,
    units: str,
    factor: np.ndarray | float = 1.0,
) -> xr.DataArray:
    totals = line.totals(model.components, power, clip=clip)
    values, title = weighting.total(totals) * factor**power, name.replace("_", " ")
    attrs = _coverage(line, weighting, totals)
    return weighting.label(name, values, units, f"{line.name} {title}", attrs)


def _factor(model: "CGPD", line: Line, units: str) -> np.ndarray:
    redshifts, cosmology = model.components.bins.redshifts, model.description.cosmology
    return intensity_factor(line.rest_frequency, redshifts, cosmology, units)


def _coverage(line: Line, weighting: Weighting, per_bin: np.ndarray) -> dict[str, Any]:
    """The luminosity of unfitted galaxies is unknown, so the share is of the first property."""
    return weighting.attrs(next(iter(line.needs), None), per_bin) | conventions(line)


def checked_lines(model: "CGPD", lines: Sequence[Line | str] | Line | str) -> list[Line]:
    """Relations that the model has the properties for, in its catalogue's conventions."""
    listed = [lines] if isinstance(lines, str | Line) else lines
    chosen = [converted(line, model.description) for line in listed]
    if len({line.name for line in chosen}) < len(chosen):
        raise SfhdaskError("Two of the lines share a name. Give each a name of its own.")
    for line in chosen:
        model.components.marginal(*line.needs)  # checks that the model has them
    return chosen


def _applied(model: "CGPD", line: Line | str) -> Line:
    return applied(line, model.description, model.components)
