"""The power spectrum of a periodic cube."""

from typing import Annotated, Literal

import numpy as np
import xarray as xr
from pydantic import Field
from scipy import fft, special

from sfhdask.compute.bins import Edges, bin_numbers, checked_edges
from sfhdask.distribution.lines.intensity import POWER_UNITS, WAVENUMBER
from sfhdask.errors import SfhdaskError
from sfhdask.options import Option, checking_options

_BINS_PER_DECADE = 8


@checking_options
def cube_power_spectrum(
    cube: xr.DataArray | np.ndarray,
    *,
    edges: Option[Edges | None] = None,
    multipole: Option[Literal[0, 2, 4]] = 0,
    box_size: Option[Annotated[float, Field(gt=0)] | None] = None,
) -> xr.DataArray:
    """The power spectrum of a cube's values, shot noise included, on the mean k of each bin.

    The smoothing by ``intensity_cube``'s assignment is undone, with its aliases (Jing 2005). That
    is exact for shot noise, and close for clustering up to half the Nyquist wavenumber. The
    coordinate ``n_modes`` counts a bin's independent modes. A bin without any is left out.

    Parameters
    ----------
    cube
        From ``intensity_cube``, or any periodic array with three equal sides.
    edges
        Wavenumbers in 1/Mpc. By default from the fundamental mode to the Nyquist one.
    multipole
        The order of the Legendre polynomial in the angle to the cube's line of sight.
    box_size
        In comoving Mpc, for an array without that attribute.

    Examples
    --------
    >>> cube = sfhdask.intensity_cube(population, "CII", redshift=1, cells=16)
    >>> sfhdask.cube_power_spectrum(cube).attrs["units"]
    'Jy2 Mpc3/sr2'
    """
    cube = xr.DataArray(cube)
    side, n = box_size or cube.attrs.get("box_size"), max(cube.shape, default=0)
    if cube.shape != (n, n, n) or n < 2 or not np.isfinite(cube.values).all():
        raise SfhdaskError(
            f"The cube has the shape {cube.shape}. Give finite values on three equal sides."
        )
    if side is None:
        raise SfhdaskError("The cube does not record its side. Pass box_size, in comoving Mpc.")
    fundamental = 2 * np.pi / side
    limits = _usual_edges(n) * fundamental if edges is None else np.asarray(edges)
    nyquist = 1.000001 * np.pi * n / side
    limits = checked_edges(
        limits, within=(0, nyquist), units=f"1/Mpc, up to the cube's Nyquist value of {nyquist:.4g}"
    )
    sight = cube.attrs.get("line_of_sight")
    values = cube.transpose(..., sight).values if sight in cube.dims else cube.values
    is_cloud = cube.attrs.get("assignment") == "cloud"
    count, length, power = _mode_sums(values, limits / fundamental, multipole, is_cloud)

    used = count > 0
    coords = {
        "k": ("k", fundamental * length[used] / count[used], WAVENUMBER),
        "n_modes": ("k", count[used] / 2),
    }
    attrs = cube.attrs | {
        "units": POWER_UNITS.get(cube.attrs.get("units", ""), "Mpc3"),
        "long_name": f"power spectrum of {cube.attrs.get('long_name', 'the cube')}",
        "multipole": multipole,
    }
    mean = (2 * multipole + 1) * side**3 * power[used] / count[used]
    return xr.DataArray(mean, coords, ("k",), "power", attrs)


def _usual_edges(cells: int) -> np.ndarray:
    """In fundamental modes."""
    last = cells / 2 * 1.0000001
    return np.geomspace(0.9, last, 2 + int(_BINS_PER_DECADE * np.log10(last)))


def _mode_sums(values: np.ndarray, edges: np.ndarray, multipole: int, is_cloud: bool) -> np.ndarray:
    """Each bin's modes, and the sums of their lengths and powers, with the last axis in sight."""
    n = len(values)
    modes = fft.rfftn(values - values.mean(dtype=float).astype(np.float32), norm="forward")
    full, half = fft.fftfreq(n, 1 / n), fft.rfftfreq(n, 1 / n)
    # The transform of real values holds one of each pair of opposite modes, but for two planes.
    copies = np.broadcast_to(np.where((half == 0) | (2 * half == n), 1, 2), (n, len(half))).ravel()
    window = 1 - 2 / 3 * is_cloud * np.sin(np.pi * full / n) ** 2
    across = np.outer(window, window[: len(half)])
    sums = np.zeros((3, len(edges)))
    for i, plane in enumerate(modes):
        length = np.sqrt(full[i] ** 2 + full[:, None] ** 2 + half**2)
        power = abs(plane).astype(float) ** 2 / (window[i] * across)
        if multipole:
            power *= special.eval_legendre(multipole, half / np.maximum(length, 1))
        bins = (bin_numbers(length.ravel(), edges) + 1) * (length.ravel() > 0)
        for total, term in zip(sums, (1, length.ravel(), power.ravel()), strict=True):
            total += np.bincount(bins, copies * term, len(edges))
    return sums[:, 1:]
