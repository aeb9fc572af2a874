"""What ``fit_mixtures`` returns.

Means, covariances and ranges are in the fitted space: log10 of a property in its
``property_units`` where ``is_logged``, and otherwise the property itself. Sums are always of the
property itself, and skip values that are not finite. Counts and sums carry the rows' weights.

A selection without a star-forming cut includes galaxies with zero or undefined values. Their
components come last, and ``states`` marks what they lack.

An unused component has weight 0 and a finite mean and covariance, so it is safe inside any sum.
The attributes hold the catalogue's ``Description``, the ``Selection``, ``fit_options``, and
``rows``: how many rows were fitted, and how many were not for each reason. With
``clipping_keeps_sums``, which format 1 lacks, a model puts back what clipping takes of a bin's sum.
"""

from enum import IntEnum
from typing import Any

from sfhdask.distribution.mocks.donors import DONORS
from sfhdask.distribution.properties import State
from sfhdask.variables import Schema, Variable


class MixtureStatus(IntEnum):
    CONVERGED = 0
    FEWER_COMPONENTS = 1
    """The bin's rows could not support the number of components that was asked for."""
    BORROWED = 2
    """Too few rows for a covariance: a neighbour's, placed to keep the bin's linear totals."""
    NOT_CONVERGED = 3
    EMPTY = 4


BIN = ("redshift", "mass_bin")


def _coordinate(name: str, units: str, long_name: str, dim: str = "", **kind: Any) -> Variable:
    return Variable(name, units, long_name, (dim or name,), is_coordinate=True, **kind)


def _per_bin(name: str, long_name: str, *dims: str, **kind: Any) -> Variable:
    return Variable(name, "1", long_name, (*BIN, *dims), **kind)


def _unbinned(name: str, long_name: str, *dims: str) -> Variable:
    return Variable(name, "1", f"{long_name} outside every mass bin", ("redshift", *dims))


HISTORY_BASIS = (
    *DONORS.values(),
    Variable("mean_history", "1", "mean normalised formed-mass history", ("time",)),
    Variable(
        "history_components", "1", "history that a0, a1, ... multiply", ("coefficient", "time")
    ),
)
"""What turns drawn properties into a history, in a model that was fitted to histories."""

MIXTURES = Schema(
    _coordinate("redshift", "1", "redshift of the snapshot, or mean redshift of the slice"),
    _coordinate("redshift_low", "1", "lower edge of the redshift slice", "redshift"),
    _coordinate("redshift_high", "1", "upper edge of the redshift slice", "redshift"),
    _coordinate("mass_bin", "dex(Msun)", "centre of the bin of host halo mass"),
    _coordinate("mass_low", "dex(Msun)", "lower edge of the bin of host halo mass", "mass_bin"),
    _coordinate("mass_high", "dex(Msun)", "upper edge of the bin of host halo mass", "mass_bin"),
    _coordinate("component", "1", "Gaussian component, heaviest first", dtype="int64"),
    _coordinate("candidate", "1", "number of components tried", dtype="int64"),
    _coordinate("principal_axis", "1", "principal axis, widest first", dtype="int64"),
    _coordinate("property", "1", "galaxy property", dtype=str),
    _coordinate("property2", "1", "galaxy property", dtype=str),
    _coordinate("property_units", "1", "units before any logarithm", "property", dtype=str),
    _coordinate("property_long_name", "1", "description of the property", "property", dtype=str),
    _coordinate("is_logged", "1", "the property is fitted as log10", "property", dtype="bool"),
    # The model
    _per_bin("weights", "share of the fitted galaxies in the component", "component"),
    _per_bin("means", "mean of the component", "component", "property"),
    _per_bin("covariances", "covariance of the component", "component", "property", "property2"),
    _per_bin(
        "states",
        "whether the component's galaxies have a value",
        *("component", "property"),
        dtype="uint8",
        flags=State,
    ),
    _per_bin("n_galaxies", "fitted galaxies"),
    _per_bin("n_halos", "host halos, counted before any selection"),
    # How the fit went
    _per_bin("status", "outcome of the fit", dtype="uint8", flags=MixtureStatus),
    _per_bin("n_components", "components in use", dtype="int64"),
    _per_bin("n_rows", "fitted rows, without their weights", dtype="int64"),
    _per_bin("n_effective", "effective number of rows, (sum of w)^2 / sum of w^2"),
    _per_bin("log_likelihood", "log-likelihood, summed with weights scaled to n_effective"),
    _per_bin("bic", "Bayesian information criterion"),
    _per_bin("bic_curve", "BIC for each number of components", "candidate"),
    _per_bin("iterations", "EM steps over the whole bin", dtype="int64"),
    _per_bin("converged", "EM met its tolerance", dtype="bool"),
    # Measured directly
    _per_bin("fitted_mean", "mean of the fitted galaxies", "property"),
    _per_bin("fitted_covariance", "covariance of the fitted galaxies", "property", "property2"),
    _per_bin("fitted_min", "lowest value among the fitted galaxies", "property"),
    _per_bin("fitted_max", "highest value among the fitted galaxies", "property"),
    _per_bin("fitted_sum", "linear sum over the fitted galaxies", "property"),
    _per_bin("fitted_square_sum", "sum of linear squares over the fitted galaxies", "property"),
    Variable("mean_log_halo_mass", "dex(Msun)", "mean host mass of the fitted galaxies", BIN),
    _per_bin("remainder_count", "galaxies that were not fitted"),
    _per_bin("remainder_sum", "linear sum over the galaxies not fitted", "property"),
    _per_bin("remainder_square_sum", "sum of linear squares over those not fitted", "property"),
    _unbinned("unbinned_count", "galaxies"),
    _unbinned("unbinned_sum", "linear sum over the galaxies", "property"),
    _unbinned("unbinned_square_sum", "sum of linear squares over the galaxies", "property"),
    _per_bin("pca_variance_ratio", "share of the standardised variance", "principal_axis"),
    _per_bin("pca_axes", "unit vector in standardised properties", "principal_axis", "property"),
    # For corner plots
    Variable("example_redshift", "1", "redshift of the example bin", ("example",)),
    Variable("example_mass_bin", "dex(Msun)", "centre of the example bin", ("example",)),
    Variable(
        "example_rows",
        "1",
        "seeded draw of the example bin's fitted galaxies, padded with NaN",
        ("example", "example_row", "property"),
        "float32",
    ),
    # Only for a grid in halo mass
    _coordinate("fine_mass", "dex(Msun)", "centre of a narrow bin of host halo mass"),
    Variable("reweighting", "1", "factor on each row's weight", ("redshift", "fine_mass")),
    *HISTORY_BASIS,
)
