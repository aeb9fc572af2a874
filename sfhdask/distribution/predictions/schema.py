"""What ``predict`` returns.

X is the model's, X_direct the catalogue's own, and X_error is X / X_direct - 1: or log10 of that
ratio for a distribution, and the difference for a relation. Both describe the same galaxies under
the same halo weights, so the error is that of the mixtures alone. For a selection without a
star-forming cut, the catalogue's side has every galaxy, also those with zeros or no host.

X_uncertainty is the standard error that both sides owe to the size of the box, in the units of X.
It comes from leaving out one region at a time, or the halos that the attribute ``resampled`` names.

A variable on ``property`` is in that property's units (``property_units``), times its own. Values
along a property are in the fitted space: log10 where ``is_logged``. What the catalogue cannot
support is absent, and the attribute ``not_computed`` says why.
"""

from typing import Any

from sfhdask.compute.jackknife import with_uncertainty
from sfhdask.distribution.mixtures.schema import MIXTURES
from sfhdask.variables import Schema, Variable

_EACH = ("population", "redshift")
_BIN = ("redshift", "mass_bin")


def _coordinate(name: str, units: str, long_name: str, *dims: str, **kind: Any) -> Variable:
    return Variable(name, units, long_name, dims or (name,), is_coordinate=True, **kind)


def _compared(name: str, units: str, long_name: str, *dims: str, error: str) -> list[Variable]:
    variable, uncertainty = with_uncertainty(Variable(name, units, long_name, dims))
    return [
        variable,
        *([] if name in _WITHOUT_UNCERTAINTY else [uncertainty]),
        Variable(f"{name}_direct", units, f"{long_name}, measured from the catalogue", dims),
        Variable(f"{name}_error", "dex" if error == "dex" else "1", _ERRORS[error], dims),
    ]


_WITHOUT_UNCERTAINTY = "halo_model", "per_halo", "luminosity_per_halo", "joint", "fundamental_plane"
_ERRORS = {
    "relative": "model over catalogue, minus one",
    "dex": "log10 of model over catalogue",
    "difference": "model minus catalogue",
}


def _total(name: str, units: str, long_name: str, *dims: str) -> list[Variable]:
    return _compared(name, units, long_name, *_EACH, *dims, error="relative")


def _function(name: str, units: str, long_name: str, *dims: str) -> list[Variable]:
    return _compared(name, units, long_name, *dims, error="dex")


def _relation(name: str, long_name: str, *dims: str) -> list[Variable]:
    return _compared(name, "1", long_name, *_EACH, *dims, error="difference")


COPIED = (
    *("redshift", "mass_bin", "mass_low", "mass_high"),
    *("property", "property_units", "property_long_name", "is_logged"),
)
"""The coordinates that are those of the mixtures."""

_VALUES = (*_EACH, "property", "value_bin")
_PAIRS = ("population", "joint_redshift", "related", "value_bin", "related_bin")


def error_kind(name: str) -> str:
    """How the error of a prediction is defined: a key of ``_ERRORS``."""
    words = PREDICTIONS[f"{name}_error"].long_name
    return next(kind for kind, its_words in _ERRORS.items() if its_words == words)


PREDICTIONS = Schema(
    *(MIXTURES[name] for name in COPIED),
    _coordinate("population", "1", "selection of galaxies; the last is their total", dtype=str),
    _coordinate("value", "1", "centre of the property's bin", "property", "value_bin"),
    _coordinate("related", "1", "property that is related to the first", dtype=str),
    _coordinate("joint_redshift", "1", "redshift of the two-property distribution"),
    _coordinate("plane", "1", "the two properties that predict the first", dtype=str),
    _coordinate("plane_term", "1", "coefficient of the plane", dtype=str),
    _coordinate("line", "1", "line relation", dtype=str),
    _coordinate("rest_frequency", "GHz", "rest frequency of the line", "line"),
    _coordinate("line_reference", "1", "source of the relation", "line", dtype=str),
    _coordinate("log_luminosity", "dex(Lsun)", "centre of the bin of line luminosity"),
    _coordinate("log_stellar_mass", "dex(Msun)", "centre of the bin of stellar mass"),
    _coordinate("log_ssfr", "dex(1/yr)", "centre of the bin of specific SFR"),
    # Halos
    Variable("halo_density", "1/Mpc3", "halos in the bin, as the predictions weight it", _BIN),
    *_compared("halo_model", "1/Mpc3", "halos in a model mass function", *_BIN, error="relative"),
    # Totals
    *_total("number_density", "1/Mpc3", "fitted galaxies"),
    *_total("cosmic_density", "1/Mpc3", "cosmic density of the fitted galaxies", "property"),
    *_total("whole_density", "1/Mpc3", "cosmic density of the whole catalogue", "property"),
    Variable("share", "1", "fitted galaxies' share of the whole", (*_EACH, "property")),
    Variable("edge_share", "1", "share from the two outer mass bins", (*_EACH, "property")),
    Variable("galaxies_per_halo", "1", "fitted galaxies in a halo", (*_EACH, "mass_bin")),
    *_total("per_halo", "1", "sum over the fitted galaxies of a halo", "mass_bin", "property"),
    # Distributions, averaged over each bin
    Variable("n_rows", "1", "catalogue rows in the bin", _VALUES, "int64"),
    *_function("distribution", "1/(dex Mpc3)", "one-property function", *_VALUES),
    *_function("probability", "1/dex", "probability density", *_VALUES),
    *_function("joint", "1/dex2", "probability density of the first and the related", *_PAIRS),
    *_relation("relation_mean", "mean of the related in a bin of the first", *_PAIRS[2:4]),
    *_relation("relation_dispersion", "its standard deviation in the bin", *_PAIRS[2:4]),
    *_relation("fundamental_plane", "least-squares plane of the first", "plane", "plane_term"),
    # Of the galaxies with stars. Quenched is sSFR <= 1 / (3 t_H).
    *_relation("overall_quenched_fraction", "quenched fraction"),
    *_relation("quenched_fraction", "quenched fraction in the bin", "log_stellar_mass"),
    *_function("ssfr_distribution", "1/dex", "distribution of specific SFR", *_EACH, "log_ssfr"),
    *_relation("stellar_to_halo", "mean log10 stellar mass of centrals, in Msun", "mass_bin"),
    *_relation("stellar_to_halo_dispersion", "its standard deviation in the bin", "mass_bin"),
    # Emission lines. The catalogue's values are expectations over the relation's scatter.
    *_function(
        "luminosity_function",
        "1/(dex Mpc3)",
        "line luminosity function",
        *(*_EACH, "line", "log_luminosity"),
    ),
    *_total("luminosity_per_halo", "Lsun", "line luminosity of a halo", "mass_bin", "line"),
    *_total("luminosity_density", "Lsun/Mpc3", "line luminosity density", "line"),
    *_total("intensity", "Jy/sr", "mean line intensity", "line"),
    *_total("brightness_temperature", "uK", "mean brightness temperature", "line"),
    *_total("shot_noise", "Jy2 Mpc3/sr2", "shot noise of the line intensity", "line"),
    *_total("bias", "1", "luminosity-weighted halo bias", "line"),
)
