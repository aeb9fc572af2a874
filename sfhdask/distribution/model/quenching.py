"""What a model predicts of specific SFRs. Each public function is a method of ``CGPD``."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from sfhdask.catalog.selection import Selection
from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.halos.mass_function import MassFunction
from sfhdask.distribution.model import labels
from sfhdask.distribution.model.weighting import Weighting
from sfhdask.errors import NotApplicableError, SfhdaskError

if TYPE_CHECKING:
    from sfhdask.distribution.model.cgpd import CGPD

SSFR_EDGES = np.linspace(-14, -7, 29)

_EVERY_MASS = np.array([-99.0, 99.0])
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(12)
_SSFR = {"units": "dex(1/yr)", "long_name": "log10 specific star formation rate"}


def quenched_fraction(
    model: "CGPD",
    edges: ArrayLike | None = None,
    *,
    ssfr: float | None = None,
    mass_function: MassFunction = "catalog",
    per_halo: bool = False,
) -> xr.DataArray:
    """The share of the galaxies with stars whose specific SFR is at most ``ssfr``, per year.

    It is for each bin between ``edges`` in log10 stellar mass, or else for all. The default limit
    is that of star-forming selections, 1 / (3 t_H) with t_H = 1 / H(z).
    """
    components, axes = model.components, {}
    weighting = model.weighting(mass_function, per_halo=per_halo, relative=True)
    masses = _EVERY_MASS
    if edges is not None:
        masses = labels.checked_values(components, "stellar_mass", labels.log_edges(edges))
        axes = labels.property_axis(components, "stellar_mass", (masses[1:] + masses[:-1]) / 2)
    limits = quenching_limits(model, ssfr)
    below = _below(weighting, masses, np.log10(np.column_stack([limits, limits + np.inf])))
    fraction, attrs = ratio(below[..., 0], below[..., 1]), weighting.attrs() | {"ssfr": limits}
    return weighting.label("quenched_fraction", fraction, "1", "quenched fraction", attrs, axes)


def ssfr_distribution(
    model: "CGPD",
    edges: ArrayLike = SSFR_EDGES,
    *,
    stellar_mass: ArrayLike = _EVERY_MASS,
    mass_function: MassFunction = "catalog",
    per_halo: bool = False,
) -> xr.DataArray:
    """The probability per dex of specific SFR, between ``edges`` in log10 of 1/yr.

    It is of the galaxies within ``stellar_mass=(9, 10)``, in log10 Msun. The coordinate
    ``share_below`` is their share below the first edge, which includes all with no SFR.
    """
    weighting = model.weighting(mass_function, per_halo=per_halo, relative=True)
    edges, masses = labels.log_edges(edges), labels.log_edges(stellar_mass)
    if len(masses) != 2:
        raise SfhdaskError("stellar_mass must be a lowest and a highest value, in log10 Msun.")
    limits = np.tile(np.append(edges, np.inf), (len(model.redshifts), 1))
    below = _below(weighting, masses, limits)[..., 0, :]
    shares = ratio(below[..., :-1], below[..., -1:])
    density = weighting.label(
        "ssfr_distribution",
        np.maximum(np.diff(shares), 0) / np.diff(edges),
        "1/dex",
        "distribution of specific SFR",
        weighting.attrs(),
        {"log_ssfr": xr.Variable("log_ssfr", (edges[1:] + edges[:-1]) / 2, _SSFR)},
    )
    return density.assign_coords(share_below=(density.dims[:-1], shares[..., 0]))


def quenching_limits(model: "CGPD", ssfr: float | None = None) -> np.ndarray:
    """The highest specific SFR of a quenched galaxy, at each of the model's redshifts."""
    if ssfr is not None:
        if not 0 < ssfr < 1e-6:
            raise SfhdaskError(f"ssfr is {ssfr}. Give a rate per year, such as 1e-11.")
        return np.full(len(model.redshifts), float(ssfr))
    if model.description.cosmology is None:
        raise NotApplicableError(
            "The usual limit of quenching needs a cosmology, which the catalogue does not record. "
            "State one in CGPD(...), or give a limit, such as ssfr=1e-11."
        )
    return Selection(cosmology=model.description.cosmology).lowest_ssfr(model.redshifts)


def _below(weighting: Weighting, masses: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Weighted galaxies on (..., stellar mass bin, limit) whose log10 sSFR is under each limit."""
    components = weighting.components
    pair = components.marginal("stellar_mass", "sfr")
    if not all(map(components.properties.is_logged, ("stellar_mass", "sfr"))):
        raise NotApplicableError("A specific SFR needs stellar_mass and sfr fitted as logarithms.")
    counts = components.counts * components.having("stellar_mass")
    below = np.zeros((*components.bins.shape, len(masses) - 1, limits.shape[1]))
    for z, b in np.argwhere(counts.any(axis=-1)):
        used = z, b, counts[z, b] > 0
        means, covariances = pair.means[used], pair.covariances[used]
        sigma = np.sqrt(covariances[:, 0, 0])
        along = covariances[:, 0, 1] / sigma
        scatter = np.sqrt(np.maximum(covariances[:, 1, 1] - along**2, 1e-12))
        # Quadrature over each component's own probability, however narrow it is in stellar mass.
        ends = ndtr((masses - means[:, :1]) / sigma[:, None])
        k, m = np.nonzero(np.diff(ends) > 1e-12)
        inside = np.diff(ends)[k, m]
        deviates = ndtri(ends[k, m, None] + inside[:, None] * (1 + _NODES) / 2).clip(-9, 9)
        typical = np.diff(means)[k] + (along - sigma)[k, None] * deviates
        shares = ndtr((limits[z, :, None] - typical[:, None]) / scatter[k, None, None])
        np.add.at(
            below[z, b], m, (counts[used][k] * inside)[:, None] * (shares @ _NODE_WEIGHTS / 2)
        )
    return weighting.total(below)
