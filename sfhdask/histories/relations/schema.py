"""The variables of a relations result, and the bins of its histograms."""

import math

import xarray as xr

from sfhdask.catalog.schema import DT, TIME
from sfhdask.compute.bins import Bins, bin_centres, bin_counts
from sfhdask.compute.jackknife import with_uncertainty
from sfhdask.variables import Schema, Variable

LOG_WIDTH = Bins(-2.5, 3, 0.05)


def time_bins(latest_peak: float) -> Bins:
    """0.2 Gyr wide for histories that reach the present, and finer for those that end early.

    The last bin takes everything after the latest usable peak.
    """
    width = 0.2 / 2 ** max(round(math.log2(30 / latest_peak)), 0)
    return Bins(0, width * (round(latest_peak / width) + 1), width)


def with_time_ends(result: xr.Dataset, latest_peak: float) -> xr.Dataset:
    """Note on the coordinates where that last bin begins."""
    end = round(float(time_bins(latest_peak).edges[-2]), 9)
    names = [name for name in ("t_peak", "t_half") if name in result.coords]
    return result.assign_coords({name: result[name].assign_attrs(end=end) for name in names})


def _labels(name: str, long_name: str) -> Variable:
    return Variable(name, "1", long_name, (name,), str, is_coordinate=True)


def _number(name: str, units: str, long_name: str, *dims: str) -> tuple[Variable, Variable]:
    return with_uncertainty(Variable(name, units, long_name, dims))


RELATIONS = Schema(
    TIME,
    DT,
    bin_counts("n_galaxies", "galaxies with a lognormal fit"),
    bin_counts("n_left_out", "galaxies of the sample without star formation or a valid history"),
    bin_counts("n_early_peak", "galaxies with an unresolved fit, which enters no relation"),
    bin_counts("n_late_peak", "galaxies that peak after latest_peak, and enter no relation"),
    bin_counts("n_late_half", "galaxies whose fitted SFR halves after latest_peak"),
    bin_counts("n_zero_sfr", "galaxies whose final SFR has no logarithm"),
    *_number("late_peak_share", "1", "share of the fits that peak far in the future"),
    # Distributions
    *_number("median_t_peak", "Gyr", "median peak time of all fits, binned"),
    *_number("median_t_half", "Gyr", "median t_half of all fits, binned"),
    *_number("median_log_sigma_t", "dex(Gyr)", "median log10 width of the usable fits, binned"),
    bin_centres("t_peak", "Gyr", "peak time"),
    bin_centres("t_half", "Gyr", "time when the SFR has halved"),
    bin_centres("log_sigma_t", "dex(Gyr)", "log10 of the width"),
    bin_centres("a0", "1", "first PCA coefficient"),
    bin_centres("log_halo_mass", "dex(Msun)", "log10 of halo mass"),
    bin_centres("log_stellar_mass", "dex(Msun)", "log10 of stellar mass"),
    bin_counts("t_peak_counts", "galaxies by peak time", "t_peak"),
    bin_counts("t_half_counts", "galaxies by the time when the SFR has halved", "t_half"),
    bin_counts("a0_counts", "galaxies by first PCA coefficient", "a0"),
    bin_counts("halo_mass_counts", "galaxies by final halo mass", "log_halo_mass"),
    bin_counts("stellar_mass_counts", "galaxies by final stellar mass", "log_stellar_mass"),
    bin_counts("t_peak_sigma_t_counts", "galaxies by peak time and width", "t_peak", "log_sigma_t"),
    bin_counts("t_peak_a0_counts", "galaxies by peak time and a0", "t_peak", "a0"),
    # The power law
    bin_counts("n_width_law", "galaxies behind the power law"),
    *_number("sigma_t_prefactor", "Gyr", "a in sigma_t = a (t_peak / Gyr)^b"),
    *_number("sigma_t_exponent", "1", "b in sigma_t = a (t_peak / Gyr)^b"),
    *_number("sigma_t_scatter", "dex", "rms of log10 sigma_t about the power law"),
    # Correlations
    _labels("quantity", "correlated quantity"),
    _labels("quantity2", "correlated quantity"),
    *_number("correlation", "1", "Pearson's coefficient", "quantity", "quantity2"),
    bin_counts("n_pairs", "galaxies that have both quantities", "quantity", "quantity2"),
    _labels("joint_quantity", "quantity in the PCA of the correlation matrix"),
    Variable(
        "joint_components",
        "1",
        "eigenvectors of the correlation matrix",
        ("joint_component", "joint_quantity"),
    ),
    Variable(
        "joint_variance_ratio", "1", "share of the standardised variance", ("joint_component",)
    ),
    bin_counts("n_joint", "galaxies that have all ten quantities"),
    # Halo mass at the peak
    bin_counts("n_peaked_centrals", "galaxies that were always central and have peaked"),
    bin_centres("log_peak_halo_mass", "dex(Msun)", "log10 of the halo mass at t_peak"),
    bin_counts(
        "peak_halo_mass_counts",
        "peaked centrals by peak time and halo mass then",
        "t_peak",
        "log_peak_halo_mass",
    ),
    _labels("branch", "whether a central that peaked early did so in a low-mass halo"),
    bin_counts("n_early", "centrals that peaked early", "branch"),
    bin_counts("n_early_poor", "centrals that peaked early and have D above 0.1", "branch"),
    Variable(
        "mean_halo_history", "Msun", "mean of the halo masses that are not zero", ("branch", "time")
    ),
    Variable(
        "halo_history_examples",
        "Msun",
        "halo mass of randomly drawn galaxies",
        ("branch", "example", "time"),
        "float32",
    ),
)
