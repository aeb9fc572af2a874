"""What ``CGPD.fit`` and the step ``model`` store.

The variables of a mixture are log10 host mass, the halo properties, the galaxy's properties and,
for a catalogue with positions, the ``ORBIT``. Their values are in the fitted space. A variable that
is absent from a component has mean 0 and variance 1 there, and no covariance with the others.

The weights belong to a draw that was thinned by host mass, so they mean something only at a given
mass. The attributes hold the catalogue's ``Description``, ``halo_properties`` with the definition
of each, ``fit_options``, and ``rows``: how many rows are modelled, and why the others are not.
"""

from typing import Any

from sfhdask.distribution.mixtures.schema import HISTORY_BASIS, MIXTURES
from sfhdask.distribution.properties import State
from sfhdask.variables import Schema, Variable

ROLES = "centrals", "satellites"
HOST_MASS = "host_halo_mass"
SSFR_TERMS = "stellar_mass", "sfr"
DISTANCE, SPEED = ORBIT = "distance_from_host", "speed_in_host"
"""Of a satellite, in comoving Mpc and km/s, each over (host mass / 1e12 Msun)^(1/3)."""

CELLS_PER_DEX = 50
PIVOT = 12.0
"""The log10 host mass at which a trend has its intercept."""

_SHARED = (
    *("redshift", "redshift_low", "redshift_high", "mass_bin", "mass_low", "mass_high"),
    *("property", "property2", "property_units", "property_long_name", "is_logged"),
    *("remainder_count", "remainder_sum", "unbinned_count", "unbinned_sum"),
    *("fine_mass", "reweighting"),
)


def _coordinate(name: str, units: str, long_name: str, **kind: Any) -> Variable:
    return Variable(name, units, long_name, (name,), is_coordinate=True, **kind)


def _per_role(name: str, long_name: str, *dims: str, **kind: Any) -> Variable:
    return Variable(name, "1", long_name, ("redshift", "role", *dims), **kind)


JOINT = Schema(
    *(MIXTURES[name] for name in _SHARED),
    *HISTORY_BASIS,
    _coordinate("role", "1", "centrals or satellites", dtype=str),
    _coordinate("variable", "1", "variable of the mixture", dtype=str),
    _coordinate("mass_cell", "dex(Msun)", "centre of a narrow cell of host halo mass"),
    # The galaxies of a given halo
    _per_role("weights", "weight of the component", "component"),
    _per_role("means", "mean of the component", "component", "variable"),
    _per_role("covariances", "covariance of the component", "component", "variable", "variable2"),
    _per_role(
        "states",
        "whether the component's galaxies have a value",
        *("component", "variable"),
        dtype="uint8",
        flags=State,
    ),
    _per_role("lowest", "lowest value in and near the bin", "mass_bin", "variable"),
    _per_role("highest", "highest value in and near the bin", "mass_bin", "variable"),
    _per_role("highest_ssfr", "highest log10 sSFR in and near the bin", "mass_bin"),
    # Their number
    _per_role("occupancy", "mean number of galaxies in a halo", "mass_cell"),
    _per_role(
        "occupancy_terms",
        "ln of the factor on it: a constant, then a slope for each halo property",
        *("mass_cell", "term"),
    ),
    _per_role("excess_pairs", "mean of N (N - 1) over the squared mean, minus one", "mass_cell"),
    # Measured directly
    Variable("n_halos", "1", "host halos, counted before any selection", ("redshift", "mass_cell")),
    _per_role("n_galaxies", "modelled galaxies", "mass_cell"),
    _per_role("fitted_sum", "linear sum over the modelled galaxies", "mass_bin", "property"),
    # How the fit went
    _per_role("n_training", "rows that the mixture was fitted to", dtype="int64"),
)
