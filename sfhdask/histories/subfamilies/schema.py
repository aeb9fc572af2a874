"""What ``find_subfamilies`` returns.

Optimal splits lie on (parameter, n_families). Splits at given edges have the same variables with
the prefix ``given_``, on (given_split,). Families are in increasing order of the parameter, and
the places that a split does not use hold NaN or a count of 0.
"""

from dataclasses import replace

from sfhdask.catalog.schema import DT, GALAXY_ID, TIME
from sfhdask.compute.bins import bin_centres, bin_counts
from sfhdask.compute.jackknife import with_uncertainty
from sfhdask.histories.splits import GIVEN, HISTOGRAMS
from sfhdask.variables import GALAXY, Schema, Variable

_FAMILY = ("family",)
_CURVE = ("family", "time")

SPLIT = Schema(
    Variable("edges", "1", "lowest value of the next family, in parameter_units", ("edge",)),
    Variable("delta_variance", "1", "sum of the families' variances minus the whole's", ()),
    Variable("delta_variance_weighted", "1", "the same with families weighted by count", ()),
    *with_uncertainty(Variable("removed_share", "1", "share of the variance between families", ())),
    Variable("overlap", "1", "neighbours' variances over their squared distance", ("edge",)),
    bin_counts("counts", "galaxies in the family", *_FAMILY),
    Variable("variance", "1", "mean squared distance from the family's mean history", _FAMILY),
    Variable("mean_history", "1", "mean share of the final mass formed", _CURVE),
    Variable("mean_sfr", "1/Gyr", "mean SFR over the final formed mass", _CURVE),
    Variable("history_variance", "1", "variance of the share formed", _CURVE),
    Variable("leading_variance", "1", "the part of it in the family's first 3 components", _CURVE),
    Variable("mean_A", "1", "amplitude of the lognormal fit to the mean history", _FAMILY),
    Variable("mean_T0", "1", "T0 of that fit, ln(Gyr)", _FAMILY),
    Variable("mean_tau", "1", "tau of that fit", _FAMILY),
    Variable("mean_t_peak", "Gyr", "peak time of that fit", _FAMILY),
    Variable("mean_sigma_t", "Gyr", "width of that fit", _FAMILY),
    *(
        bin_counts(f"{name}_counts", f"galaxies by {name}", "family", dim)
        for name, dim in HISTOGRAMS.items()
    ),
)


def _as_given(variable: Variable) -> Variable:
    dims = [GIVEN + dim if dim in ("family", "edge") else dim for dim in variable.dims]
    return replace(variable, name=GIVEN + variable.name, dims=("given_split", *dims))


def _label(name: str, long_name: str, dim: str, dtype: type | str = str) -> Variable:
    return Variable(name, "1", long_name, (dim,), dtype, is_coordinate=True)


LABEL = Variable(
    "label", "1", "the galaxy's family, or -1 where it has none", (GALAXY, "parameter"), "int8"
)

SUBFAMILIES = Schema(
    GALAXY_ID,
    TIME,
    DT,
    _label("parameter", "what the galaxies are split by", "parameter"),
    _label("parameter_units", "units of the parameter", "parameter"),
    _label("n_families", "number of families", "n_families", "int64"),
    _label("given_split", "name of a split at given edges", "given_split"),
    _label("given_parameter", "what the galaxies are split by", "given_split"),
    bin_centres("a0_bin", "1", "a0"),
    bin_centres("t_peak_bin", "Gyr", "t_peak"),
    bin_centres("log_ssfr", "dex(1/yr)", "log10 specific SFR"),
    bin_centres("log_stellar_mass", "dex(Msun)", "log10 stellar mass"),
    bin_centres("log_halo_mass", "dex(Msun)", "log10 halo mass"),
    bin_counts("n_galaxies", "galaxies of the sample that have a history"),
    bin_counts("n_empty", "left out for no star formation"),
    bin_counts("n_invalid", "left out for a negative or non-finite SFR"),
    bin_counts("n_drawn", "galaxies from which the families' own components come"),
    bin_counts("n_undefined", "galaxies without a value of the parameter", "parameter"),
    bin_counts("n_labelled_families", "number of families in the split that gives the labels"),
    Variable("whole_variance", "1", "variance of all galaxies that have a value", ("parameter",)),
    *(replace(v, dims=("parameter", "n_families", *v.dims)) for v in SPLIT.values()),
    *(_as_given(variable) for variable in SPLIT.values()),
    LABEL,
)
