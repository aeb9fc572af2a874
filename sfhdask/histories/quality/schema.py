"""The variables of a fit quality result, and the bins of its histograms."""

from sfhdask.catalog.schema import DT, TIME
from sfhdask.compute.bins import LOG_MASS, Bins, bin_centres, bin_counts
from sfhdask.compute.jackknife import with_uncertainty
from sfhdask.variables import Schema, Variable

SFR_FLOOR = 1e-7
"""Msun/yr. Lower and negative rates are raised to it, and count as quiescent."""
POOR_D = 0.05

LOG_SFR = Bins(-7, 5, 0.1)
LOG_D2 = Bins(-8, 3, 0.01)
LOG_D = Bins(-4, 1, 0.005)
BINS = {"log_d2": LOG_D2, "log_D": LOG_D, "log_stellar_mass": LOG_MASS} | dict.fromkeys(
    ["log_sfr", "log_true_sfr"], LOG_SFR
)

_EACH = "approximation"


def _each(name: str, long_name: str, *dims: str) -> Variable:
    return Variable(name, "1", long_name, (_EACH, *dims))


QUALITY = Schema(
    TIME,
    DT,
    Variable(_EACH, "1", "kind of fit", (_EACH,), str, is_coordinate=True),
    bin_counts("n_galaxies", "galaxies compared with their fits"),
    bin_counts("n_left_out", "galaxies of the sample without star formation or a valid fit"),
    # Distances from the true history
    bin_centres("log_d2", "1", "log10 of d2"),
    bin_centres("log_D", "1", "log10 of D"),
    bin_counts("d2_counts", "galaxies by their sum of squared residuals", _EACH, "log_d2"),
    bin_counts("D_counts", "galaxies by their largest residual", _EACH, "log_D"),
    _each("median_d2", "median of d2"),
    *with_uncertainty(_each("median_D", "median of D")),
    *with_uncertainty(_each("poor_share", f"share of galaxies with D above {POOR_D}")),
    Variable("error", "1", "measure of a fit's error", ("error",), str, is_coordinate=True),
    Variable("error_correlation", "1", "correlation of the two fits' errors", ("error",)),
    # Residuals against time
    _each("mean_residual", "mean of the true minus the fitted S(t)", "time"),
    _each("share_above", "share of residuals above their mean", "time"),
    _each("scatter_above", "rms distance from the mean of the residuals above it", "time"),
    _each("scatter_below", "rms distance from the mean of the residuals below it", "time"),
    # Final star formation rates
    bin_centres("log_sfr", "dex(Msun/yr)", "log10 of the final SFR"),
    bin_centres("log_true_sfr", "dex(Msun/yr)", "log10 of the true final SFR"),
    bin_centres("log_stellar_mass", "dex(Msun)", "log10 of stellar mass"),
    bin_counts("true_sfr_counts", "galaxies by true final SFR", "log_sfr"),
    bin_counts("sfr_counts", "galaxies by fitted final SFR", _EACH, "log_sfr"),
    bin_counts(
        "sfr_pair_counts", "galaxies by true and fitted final SFR", _EACH, "log_true_sfr", "log_sfr"
    ),
    bin_counts(
        "true_mass_sfr_counts",
        "galaxies by stellar mass and true SFR",
        "log_stellar_mass",
        "log_sfr",
    ),
    bin_counts(
        "mass_sfr_counts",
        "galaxies by stellar mass and fitted SFR",
        _EACH,
        "log_stellar_mass",
        "log_sfr",
    ),
    bin_counts("n_negative_sfr", "galaxies with a negative fitted final SFR", _EACH),
    bin_counts("n_quiescent_true", "galaxies whose true final SFR is at the floor"),
    bin_counts("n_quiescent_fit", "galaxies whose fitted final SFR is at the floor", _EACH),
    bin_counts("n_quiescent_both", "galaxies at the floor in truth and in the fit", _EACH),
    bin_counts("n_green_true", "galaxies in the green valley"),
    bin_counts("n_green_fit", "galaxies that the fit puts in the green valley", _EACH),
    Variable(
        "n_components", "1", "components kept", ("n_components",), "int64", is_coordinate=True
    ),
    bin_counts("n_quiescent_by_components", "galaxies that PCA puts at the floor", "n_components"),
    bin_counts(
        "n_green_by_components", "galaxies that PCA puts in the green valley", "n_components"
    ),
)
