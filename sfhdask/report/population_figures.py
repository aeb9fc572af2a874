"""The figures on distributions of galaxy properties, by topic, with their captions."""

from sfhdask import plot
from sfhdask.report.exhibit import Exhibit

_CONTOURS = "Contours hold 68% and 95% of the mixture, and dashed lines are its components."
_POINTS = "Lines are the mixtures, and points the catalogue."

_MIXTURES = (
    Exhibit(
        "mixture", "mixtures", plot.corner, "One bin's mixture",
        f"A random draw of the bin's galaxies. {_CONTOURS} Zhang's Figs. 2 and 3.",
    ),
    Exhibit(
        "bic", "mixtures", plot.bic_curves, "Choosing the number of components",
        "BIC relative to the simplest mixture. Stars mark the choice. Zhang's Fig. 4.",
    ),
    Exhibit(
        "components-per-bin", "mixtures", plot.components_per_bin, "Components in each bin",
        "Blank bins have no fitted galaxy.",
    ),
    Exhibit(
        "variance-per-bin", "mixtures", plot.variance_per_bin, "Variance in each bin",
        "The share of the standardised properties' variance in the leading principal components, "
        "in bins with four or more galaxies for each property. Zhang's Fig. 9.",
    ),
    Exhibit(
        "principal-mixture", "mixtures", plot.corner, "The same bin on its principal axes",
        f"{_CONTOURS} Zhang's Fig. 10.",
        {"principal": True},
    ),
    Exhibit(
        "satellite-mixture", "satellite_mixtures", plot.corner, "One bin's mixture of satellites",
        _CONTOURS,
        {"step": "satellite_mixtures"},
    ),
    Exhibit(
        "history-mixture", "history_mixtures", plot.corner, "One bin's mixture of histories",
        _CONTOURS,
        {"step": "history_mixtures"},
    ),
)  # fmt: skip

_PREDICTIONS = (
    Exhibit(
        "cosmic-densities", "predictions", plot.cosmic_densities, "Cosmic densities",
        "Masses and SFR summed over the {first} in a unit volume, with the error of the mixtures. "
        "The dashed line is the catalogue's sum over all galaxies. Zhang's Fig. 5.",
    ),
    Exhibit(
        "property-functions", "predictions", plot.property_functions, "Property functions",
        f"Of {{first}}. {_POINTS} Their ratio is shown where a bin has ten or more galaxies. "
        "Zhang's Fig. 6.",
    ),
    Exhibit(
        "scaling-relations", "predictions", plot.scaling_relations, "Scaling relations",
        "Of {first}. Shading is the logarithm of the catalogue's density. Zhang's Figs. 7 and 8.",
    ),
    Exhibit(
        "halos", "predictions", plot.halo_occupation, "Halos",
        "How many {first} a halo holds. Where there is a volume, that is for bins of ten or more "
        "halos, and the halos stand beside a model mass function.",
    ),
)  # fmt: skip

_LINES = (
    Exhibit(
        "luminosity-per-halo", "predictions", plot.luminosity_per_halo, "Luminosity of a halo",
        f"From {{total}}. {_POINTS}",
    ),
    Exhibit(
        "luminosity-functions", "predictions", plot.luminosity_functions, "Luminosity functions",
        f"Of {{total}}. {_POINTS}",
    ),
    Exhibit(
        "line-intensities", "predictions", plot.line_intensities, "Intensities from the mixtures",
        f"From {{total}}. {_POINTS}",
    ),
)  # fmt: skip

_OF_ALL = {"step": "model_predictions", "population": -1}
_BESIDE = "Lines are the model, and points the catalogue."
_ALL_GALAXIES = (
    Exhibit(
        "ssfr", "model_predictions", plot.ssfr_distributions, "Specific SFRs",
        f"Of {{total}}. Those with no SFR count in the total, and are not drawn. {_BESIDE}",
    ),
    Exhibit(
        "stellar-to-halo", "model_predictions", plot.stellar_to_halo, "Stellar and halo mass",
        f"Of {{first}}. {_BESIDE}",
    ),
    Exhibit(
        "all-functions", "model_predictions", plot.property_functions,
        "Property functions of all galaxies", _BESIDE, _OF_ALL,
    ),
    Exhibit(
        "all-luminosities", "model_predictions", plot.luminosity_functions,
        "Luminosity functions of all galaxies", _BESIDE, _OF_ALL,
    ),
)  # fmt: skip

TOPICS = {
    "The model of every galaxy": _ALL_GALAXIES,
    "Mixtures": _MIXTURES,
    "Predictions of the mixtures": _PREDICTIONS,
    "Emission lines from the mixtures": _LINES,
}

COMPARED = {
    "Galaxy properties": (
        Exhibit(
            "compared-means", "population", plot.compared_means, "Properties against halo mass",
            "The mean and the standard deviation of each bin's mixture.",
        ),
        Exhibit(
            "compared-functions", "population", plot.compared_functions, "Property functions",
            "Of the fitted galaxies, from the mixtures.",
        ),
        Exhibit(
            "compared-densities", "population", plot.compared_densities, "Cosmic densities",
            "Of all galaxies, for the sources that have a volume.",
        ),
        Exhibit(
            "compared-lines", "population", plot.compared_lines, "Line intensities",
            "From the fitted galaxies, for the sources that have a volume.",
        ),
    )
}  # fmt: skip
