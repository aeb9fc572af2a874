"""The variables of a learning result, and of predictions."""

from dataclasses import replace
from enum import IntEnum

from sfhdask.catalog.schema import DT, GALAXY_ID, TIME
from sfhdask.compute.bins import bin_centres, bin_counts
from sfhdask.compute.jackknife import with_uncertainty
from sfhdask.histories.learning.features import COEFFICIENTS, TARGETS
from sfhdask.histories.pca import PCA
from sfhdask.histories.quality.schema import QUALITY
from sfhdask.variables import Schema, Variable

_BASIS = PCA["mean_history"], PCA["components"]


class PredictionStatus(IntEnum):
    """A forest never leaves the range that it learned, so beyond it its answer is biased."""

    WITHIN_TRAINING_RANGE = 0
    BEYOND_TRAINING_RANGE = 1
    INVALID_INPUT = 2


def _predicted(name: str, units: str, long_name: str) -> Variable:
    return Variable(name, units, f"predicted {long_name}", dtype="float32")


def _score(name: str, long_name: str) -> Variable:
    return Variable(name, "1", long_name, ("inputs", "target"))


PREDICTED = Schema(
    GALAXY_ID,
    TIME,
    DT,
    *_BASIS,
    _predicted("t_peak", "Gyr", "peak time"),
    _predicted("sigma_t", "Gyr", "width"),
    _predicted("sfr_peak", "Msun/yr", "peak SFR"),
    *(_predicted(name, "1", f"PCA coefficient {name}") for name in COEFFICIENTS),
    _predicted("formed_mass", "Msun", "final formed mass"),
    _predicted("stellar_mass", "Msun", "stellar mass"),
    Variable(
        "status", "1", "how far to trust the predictions", dtype="uint8", flags=PredictionStatus
    ),
)

# The variables of fit quality describe the histories rebuilt for the scored galaxies.
LEARNING = QUALITY.extended(
    Variable("inputs", "1", "what the forest learns from", ("inputs",), str, is_coordinate=True),
    Variable("target", "1", "what the forest predicts", ("target",), str, is_coordinate=True),
    bin_counts("n_sample", "galaxies in the sample that training drew from"),
    bin_counts("n_training", "drawn galaxies that were fitted well enough to train on"),
    Variable(
        "training_rows", "1", "positions of the galaxies drawn for training", ("drawn",), "int64"
    ),
    bin_counts(
        "n_scored", "held-out galaxies that have the inputs and the target", "inputs", "target"
    ),
    *with_uncertainty(
        _score("correlation", "correlation of true and predicted values, in log10 except for a0-a2")
    ),
    _score("linear_correlation", "correlation of true and predicted values, without logarithms"),
    *with_uncertainty(
        _score("median_error", "median of |predicted - true|, in log10 except for a0-a2")
    ),
    _score("median_relative_error", "median of |predicted - true| / |true|"),
    Variable("median_t_peak_error", "Gyr", "median of |predicted - true| t_peak", ("inputs",)),
    Variable("scatter_edges", "1", "bin edges, in log10 except for a0-a2", ("target", "edge")),
    bin_counts(
        "scatter_counts",
        "galaxies by true and predicted value",
        "inputs",
        "target",
        "true_bin",
        "predicted_bin",
    ),
    Variable("importance", "1", "importance of the halo mass at each time", ("target", "time")),
    # Predicted stellar masses
    Variable(
        "origin", "1", "true or predicted stellar masses", ("origin",), str, is_coordinate=True
    ),
    bin_centres("log_mass", "dex(Msun)", "log10 of stellar mass"),
    bin_counts("mass_counts", "scored galaxies by stellar mass", "origin", "log_mass"),
    Variable(
        "mass_function",
        "1/(dex Mpc3)",
        "stellar mass function of the scored sample",
        ("origin", "log_mass"),
    ),
    bin_centres("log_halo_mass", "dex(Msun)", "log10 of halo mass"),
    bin_counts("halo_mass_counts", "scored galaxies by halo mass", "log_halo_mass"),
    Variable("percentile", "1", "percentile", ("percentile",), "int64", is_coordinate=True),
    Variable(
        "stellar_halo_relation",
        "dex(Msun)",
        "log10 of stellar mass at a given halo mass",
        ("origin", "percentile", "log_halo_mass"),
    ),
    # What prediction needs
    *_BASIS,
    Variable("halo_mean", "1", "mean normalised halo mass history", ("time",)),
    Variable("halo_components", "1", "its principal components", ("halo_component", "time")),
    Variable("training_range", "1", "lowest and highest inputs in training", ("end", "feature")),
    bin_counts("tree_sizes", "nodes in each tree", "target", "tree"),
    Variable("node_feature", "1", "input that the node splits on", ("node",), "int32"),
    Variable("node_threshold", "1", "largest input of the first child", ("node",), "float32"),
    Variable("node_children", "1", "the node's children in its tree", ("node", "child"), "int32"),
    Variable("node_value", "1", "prediction of a leaf, in log10 except for a0-a2", ("node",)),
    GALAXY_ID,
    *(replace(PREDICTED[name], name=f"predicted_{name}") for name in (*TARGETS, "status")),
)
