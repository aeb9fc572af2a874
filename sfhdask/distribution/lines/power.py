"""The power spectrum of a line's intensity, by the halo model. It is a method of ``CGPD``."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import sici

from sfhdask.catalog.halo_sizes import halo_radius
from sfhdask.catalog.schema import POSITIONS
from sfhdask.compute.bins import Bins, log10
from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.halos.mass_function import MassFunction
from sfhdask.distribution.halos.models import linear_power
from sfhdask.distribution.joint.schema import DISTANCE
from sfhdask.distribution.lines.applying import applied, conventions
from sfhdask.distribution.lines.intensity import POWER_UNITS, WAVENUMBER, intensity_factor
from sfhdask.distribution.lines.kinds import Line
from sfhdask.errors import SfhdaskError
from sfhdask.variables import GALAXY

if TYPE_CHECKING:
    from sfhdask.distribution.model.cgpd import CGPD

_K_RANGE = 1e-4, 1e3
_MOST_K = 10_000
_CONCENTRATION = 5.0
_SATELLITES_PER_BIN = 4000
_HALOS_PER_BIN = 100, 10_000
_LOG_DISTANCES = Bins(-4, 2, 0.02)  # comoving Mpc


def power_spectrum(
    model: "CGPD",
    line: Line | str,
    k: ArrayLike,
    *,
    mass_function: MassFunction = "catalog",
    units: str = "Jy/sr",
    clip: bool = True,
) -> xr.Dataset:
    """The real-space power of intensity ("Jy/sr") or temperature ("uK"), on (redshift, k).

    ``k`` is in 1/Mpc. The result holds ``two_halo``, from linear bias and the linear matter power
    spectrum; ``one_halo``, from pairs of galaxies in one host; ``shot``; and their ``total``.
    Satellites lie as the model learned or, if it saw no positions, in NFW profiles.
    """
    k = _checked(k)
    description, bins = model.description, model.components.bins
    line, weighting = applied(line, description, model.components), model.weighting(mass_function)
    factor = intensity_factor(line.rest_frequency, bins.redshifts, description.cosmology, units)
    matter = linear_power(description, bins.redshifts, k)

    n_halos = model.halo_weights.n_halos
    central, satellite = _light_by_role(model, line, n_halos, clip)
    profile, pairing = _satellites(model, line, satellite > 0, k)
    central, spread = central[..., None], satellite[..., None] * profile
    pairs = 2 * central * spread + pairing[..., None] * spread**2
    squares = line.totals(model.components, 2, clip=clip)
    terms = {
        "two_halo": weighting.total(model.halo_weights.bias[..., None] * (central + spread)) ** 2
        * matter,
        "one_halo": weighting.total(ratio(pairs, n_halos[..., None], otherwise=0)),
        "shot": weighting.total(squares)[:, None] * np.ones(len(k)),
    }
    terms["total"] = np.sum(list(terms.values()), axis=0)
    attrs = weighting.attrs(next(iter(line.needs), None), squares) | conventions(line)
    axis = {"k": xr.Variable("k", k, WAVENUMBER)}
    labelled = {
        name: weighting.label(
            name,
            values * factor[:, None] ** 2,
            POWER_UNITS[units],
            f"{line.name} {name.replace('_', '-')} power",
            {},
            axis,
        )
        for name, values in terms.items()
    }
    return xr.Dataset(labelled, attrs=attrs)


def _checked(k: ArrayLike) -> np.ndarray:
    values, (low, high) = np.atleast_1d(np.asarray(k, float)), _K_RANGE
    if (
        values.ndim > 1
        or not 0 < len(values) <= _MOST_K
        or not all((low <= values) & (values <= high))
    ):
        raise SfhdaskError(
            f"k is {np.array2string(values, threshold=6)}. Give up to {_MOST_K:,} wavenumbers "
            f"from {low:g} to {high:g} per comoving Mpc."
        )
    return values


def _light_by_role(model: "CGPD", line: Line, n_halos: np.ndarray, clip: bool) -> np.ndarray:
    """The summed luminosity of each bin's centrals, and that of its satellites."""
    light = np.zeros((2, *n_halos.shape))
    for part in model.parts:
        role, total = part.selections[0].role, line.totals(part, 1, clip=clip)
        share: Any = role == "centrals"
        if role is None:  # one galaxy of each halo is taken as its central
            share = np.minimum(ratio(n_halos, part.counts.sum(axis=-1), otherwise=1), 1)
        light += [total * share, total * (1 - share)]
    return light


def _satellites(
    model: "CGPD", line: Line, has_some: np.ndarray, k: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each bin, the Fourier transform of its satellites' light, and <N (N - 1)> / <N>^2."""
    bins, description = model.components.bins, model.description
    assert description.cosmology is not None
    halo = 10 ** bins.coords["mass_bin"], bins.redshifts[:, None], description.cosmology
    radius = halo_radius(*halo, description.halo_mass_definition)
    profile, pairing = nfw_transform(radius[..., None] * k), np.ones(bins.shape)
    if DISTANCE not in model.orbit:
        return profile, pairing
    shells = np.sinc(np.outer(10**_LOG_DISTANCES.centres, k) / np.pi)
    for z in np.flatnonzero(has_some.any(axis=1)).tolist():
        for b, (counts, light) in _drawn_satellites(model, line, z, has_some[z]).items():
            profile[z, b] = light @ shells / light.sum()
            pairing[z, b] = np.mean(counts * (counts - 1)) / counts.mean() ** 2
    return profile, pairing


def _drawn_satellites(
    model: "CGPD", line: Line, z: int, has_some: np.ndarray
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """By bin: the satellites of each of some trial halos, and their light at each distance."""
    bins, used = model.components.bins, np.flatnonzero(has_some)
    satellites = model.parts[-1].counts[z, used].sum(axis=-1)
    sizes = np.clip(
        _SATELLITES_PER_BIN * model.halo_weights.n_halos[z, used] / satellites, *_HALOS_PER_BIN
    )
    bin_of = np.repeat(used, sizes.astype(int))
    within = np.concatenate([(np.arange(n) + 0.5) / n for n in sizes.astype(int)])
    mass = 10 ** (bins.mass_edges[bin_of] + within * np.diff(bins.mass_edges)[bin_of])
    # Halos whose other properties are unknown go by their mass alone.
    constants = dict.fromkeys(POSITIONS, 0.0) | dict.fromkeys(model.halo_properties, np.nan)
    halos = xr.Dataset(
        {"host_halo_mass": (GALAXY, mass)}
        | {name: (GALAXY, np.full(len(mass), value)) for name, value in constants.items()}
    )
    mock = model.populate(
        halos, redshift=bins.redshifts[z], per="galaxy", extrapolate=True, history_from=None
    )
    drawn = {str(n): v.values[~mock["is_central"].values] for n, v in mock.variables.items()}
    counts = np.bincount(drawn["halo_index"], minlength=len(mass))
    with np.errstate(divide="ignore", invalid="ignore"):
        light = np.nan_to_num(line.median_luminosity(drawn, bins.redshifts[z]), posinf=0)
    log_distance = log10(np.linalg.norm([drawn[name] for name in POSITIONS], axis=0))
    hosts_bin = bin_of[drawn["halo_index"]]
    by_distance = {
        b: _LOG_DISTANCES.count(log_distance[hosts_bin == b], light[hosts_bin == b])
        for b in used.tolist()
    }
    return {b: (counts[bin_of == b], own) for b, own in by_distance.items() if own.any()}


def nfw_transform(k_radius: np.ndarray) -> np.ndarray:
    """The Fourier transform of an NFW profile, cut at the radius. It is 1 at k = 0."""
    c = _CONCENTRATION
    x = k_radius / c
    (inner_si, inner_ci), (outer_si, outer_ci) = sici(x), sici((1 + c) * x)
    waves = np.sin(x) * (outer_si - inner_si) + np.cos(x) * (outer_ci - inner_ci)
    return (waves - np.sin(c * x) / ((1 + c) * x)) / (np.log1p(c) - c / (1 + c))
