"""Plain words for the terms, steps and variables that a page mentions."""

import re

from sfhdask.catalog.schema import HISTORIES

QUENCHED = "Quenched, star-forming"

_TERMS = {
    r"\bt50\b": (
        "t10, t50, t90",
        "the cosmic times by which a galaxy had formed 10%, 50% and 90% of all the stars that it "
        "formed.",
    ),
    "[Qq]uenched|quiescent|star-forming": (
        QUENCHED,
        "a galaxy is quenched (or quiescent) if its SFR over its stellar mass, the sSFR, is at "
        "most 1 / (3 t_H), where t_H is the Hubble time. Otherwise it is star-forming.",
    ),
    "AUC": (
        "AUC",
        "how well a classifier tells drawn galaxies from true ones, from 0.5 (not at all) to 1.",
    ),
    "lognormal|t_peak|sigma_t|[Pp]eak time": (
        "Lognormal, t_peak, sigma_t",
        "a curve fitted to each history, the cosmic time at which it peaks, and its full width at "
        "half that height.",
    ),
    r"\bD\b|S\(t\)": (
        "S(t), D",
        "the share of a galaxy's stars formed by time t, and a fit's largest error in it.",
    ),
    r"PC0|\ba0\b|[Pp]rincipal|PCA": (
        "PCA, PC0, a0",
        "principal component analysis finds the ways in which galaxies differ most from their "
        "mean. PC0 is the first of them. For histories, a0 is how much of PC0 a galaxy has, and "
        "is positive if its stars formed early.",
    ),
    "[Mm]ixture": (
        "Mixture",
        "a sum of Gaussians, fitted to the properties of the galaxies in one bin of redshift and "
        "halo mass.",
    ),
    "BIC": (
        "BIC",
        "the Bayesian information criterion, which scores a fit and charges for each parameter. "
        "Lower is better.",
    ),
}

FIT_STATUSES = (
    "Only “not converged” is a failure of the fit. “No star formation” and “invalid input” could "
    "not be fitted. “Peak extrapolated” (still rising), “at bound” and “unresolved” (faster than "
    "the time steps) describe their histories well, but may not fix a peak time or width."
)

STEPS = {
    "lognormal": "Lognormal fits",
    "examples": "Example fits",
    "ranges": "Ranges of the fitted parameters",
    "models": "Fits of other history models",
    "model_summary": "Comparison of the history models",
    "measures": "Formation times of each galaxy",
    "statistics": "Median histories and formation times",
    "trends": "Trends at fixed mass",
    "power_spectrum": "Power spectrum of the SFR",
    "pca": "Principal components of the histories",
    "pca_halo": "Principal components of halo growth",
    "pca_stellar": "Principal components of stellar growth",
    "pca_sfr": "Principal components of the SFR",
    "pca_bins": "Principal components in bins",
    "quenching": "Quenching times",
    "subfamilies": "Families of histories",
    "family_profiles": "Growth of the families",
    "quality": "Quality of the fits",
    "full_vs_main": "Full against main histories",
    "relations": "Relations among the fitted parameters",
    "learning": "Histories learned from halos",
    "mixtures": "Mixtures of galaxy properties",
    "satellite_mixtures": "Mixtures for satellites",
    "history_mixtures": "Mixtures of history parameters",
    "predictions": "Predictions of the mixtures",
    "model": "Model of every galaxy",
    "model_predictions": "Statistics of all galaxies",
    "validation": "Held-out validation",
}

_VARIABLES = {
    "sfr_main": "the main progenitor's SFR at each time",
    "sfr_full": "the SFR of all progenitors at each time",
    "halo_mass_history": "the halo mass at each time",
    "stellar_mass_history": "the stellar mass at each time",
    "satellite_history": "a record of when each galaxy was a satellite",
    "host_id": "the ID of each galaxy's central",
    "is_central": "a flag for central galaxies",
    "host_halo_mass": "the mass of each galaxy's host halo",
}
_PHRASES = {
    "this dataset": "the catalogue",
    "only population": "only galaxies at single redshifts",
    "no population": "no galaxies at single redshifts",
}
# A name that follows an option or an equals sign is there to be typed.
_VARIABLE = re.compile(
    r"the variable '(\w+)'|(?<!--column )(?<![=`'\w])([a-z][a-z\d]*(?:_[a-z]+)+)(?![=`'(\w])"
)
_STEP = re.compile(r"the step (\w+)")


def definitions(text: str) -> dict[str, str]:
    return dict(entry for pattern, entry in _TERMS.items() if re.search(pattern, text))


def step_title(group: str) -> str:
    """Of a group of the results, with its sample if that is not the first."""
    *sample, step = group.removeprefix("samples/").split("/")
    title = STEPS.get(step, step)
    return f"{title}, sample {'/'.join(sample)}" if sample else title


def in_plain_words(reason: str) -> str:
    """A step's reason, with what its steps and variables are in place of their names."""
    reason = _STEP.sub(lambda step: f"“{STEPS[step[1]]}”" if step[1] in STEPS else step[0], reason)
    for words, plainer in _PHRASES.items():
        reason = reason.replace(words, plainer)
    return _VARIABLE.sub(_described, reason)


def _described(found: re.Match[str]) -> str:
    name = found[1] or found[2]
    if name in _VARIABLES:
        return _VARIABLES[name]
    return f"the {HISTORIES[name].long_name}" if name in HISTORIES else found[0]
