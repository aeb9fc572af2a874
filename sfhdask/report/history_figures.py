"""The figures on star formation histories, by topic, with their captions."""

from dataclasses import replace

from sfhdask import plot
from sfhdask.report.exhibit import Exhibit

_TRENDS = (
    Exhibit(
        "trends", "trends", plot.trends, "Trends at fixed mass",
        "Rank correlations among galaxies of like mass, with standard errors. A halo's t50 is "
        "when it reached half of its mass.",
    ),
    Exhibit(
        "power-spectrum", "power_spectrum", plot.sfr_power, "Power spectrum of the SFR",
        "Of the fluctuations in log SFR about each galaxy's smooth history, with standard errors.",
        overlays=True,
    ),
)  # fmt: skip

_FITS = (
    Exhibit(
        "example-fits", "examples", plot.example_fits, "Example fits",
        "Randomly drawn galaxies, by log stellar mass, and their lognormals. The fit is to the "
        "mass formed by each time, and D is its largest residual, as a share of the final mass.",
    ),
    Exhibit(
        "example-models", "model_summary", plot.example_fits, "Examples of each model",
        "Every model's fit to the formed mass. D is the lognormal's.",
        {"step": "model_summary", "count": 3, "cumulative": True},
    ),
    Exhibit(
        "history-models", "model_summary", plot.history_models, "History models",
        "Each model's largest residual D, and how often it has the lowest BIC.",
    ),
    Exhibit(
        "masses", "relations", plot.mass_distributions, "Final masses",
        "The masses of the sample's galaxies and halos. Cohn's Fig. 2.",
        overlays=True,
    ),
    Exhibit(
        "times", "relations", plot.time_distributions, "Peak and half times",
        "When the fitted SFR peaks, and when it has fallen to half. A time after the last step is "
        "an extrapolation. Cohn's Fig. 3.",
        overlays=True,
    ),
    Exhibit(
        "full-vs-main", "full_vs_main", plot.full_vs_main, "Full against main histories",
        "What the other progenitors add to the main one, and how they move the fit. Cohn's Fig. 5.",
        overlays=True,
    ),
)  # fmt: skip


def _basis(step: str, title: str, caption: str) -> Exhibit:
    name = step.replace("_", "-")
    return Exhibit(name, step, plot.principal_components, title, caption, {"step": step}, True)


_COMPONENTS = (
    _basis(
        "pca", "Principal components",
        "The mean normalised history, and the leading ways in which histories depart from it. A "
        "star marks the peak time of the lognormal fit to the mean. Cohn's Fig. 4.",
    ),
    Exhibit(
        "a0", "relations", plot.a0_distribution, "The first coefficient",
        "A positive a0 means that the stars formed earlier than on average. Cohn's Fig. 6.",
        overlays=True,
    ),
    Exhibit(
        "variance-left", "pca", plot.variance_left, "Variance beyond the first components",
        "The share of the variance that a given number of components misses.",
        overlays=True,
    ),
    Exhibit(
        "pca-bins", "pca_bins", plot.binned_components, "Components in bins",
        "Each bin's own mean and components, with signs that follow the fullest bin's.",
    ),
    _basis("pca_sfr", "Components of the SFR", "Of the rate itself, over the final formed mass."),
    _basis("pca_halo", "Components of halo growth", "Of the main progenitor's halo mass."),
    _basis("pca_stellar", "Components of stellar growth", "Of the main progenitor's stellar mass."),
)  # fmt: skip

_QUALITY = (
    Exhibit(
        "fit-errors", "quality", plot.fit_errors, "Errors of the fits",
        "d² is the sum of squared residuals of S(t), and D the largest residual. The thin line "
        "marks 15% of the galaxies. Cohn's Fig. 8.",
        overlays=True,
    ),
    Exhibit(
        "residuals", "quality", plot.residuals, "Residuals against time",
        "The mean residual, and the rms of those above and below it. Cohn's Fig. 9.",
    ),
    Exhibit(
        "final-sfr", "quality", plot.final_sfr, "Final SFRs",
        "Rates below 10⁻⁷ M☉/yr, and negative ones, are raised to that floor. Cohn's Fig. 10.",
    ),
    Exhibit(
        "mass-sfr", "quality", plot.mass_sfr_plane, "Stellar mass and final SFR",
        "Titles count the galaxies at the SFR floor, and for a fit those that it shares with the "
        "simulation. Cohn's Fig. 11.",
    ),
    Exhibit(
        "green-valley", "quality", plot.green_valley, "The green valley",
        "How many components it takes to place galaxies between the floor and the star-forming "
        "sequence, and at the floor.",
    ),
)  # fmt: skip

_RELATIONS = (
    Exhibit(
        "t-peak-a0", "relations", plot.t_peak_vs_a0, "Peak time and a0",
        "The two descriptions' leading parameters. Fits that are unresolved or peak far in the "
        "future are left out of the correlation. Cohn's Fig. 7.",
    ),
    Exhibit(
        "width", "relations", plot.width_relation, "Width and peak time",
        "The power law is a least-squares fit in logarithms. Cohn's is for L-Galaxies.",
    ),
    Exhibit(
        "correlations", "relations", plot.correlations, "Correlations",
        "Pearson's coefficient, over the galaxies that have both quantities.",
    ),
    Exhibit(
        "joint-components", "relations", plot.joint_components, "Joint components",
        "The leading eigenvectors of the correlation matrix of ten quantities. Cohn's Fig. 12.",
        overlays=True,
    ),
    Exhibit(
        "peak-halos", "relations", plot.halo_mass_at_peak, "Halo mass at the peak",
        "Galaxies that were always central and have peaked. Those that peaked early below the "
        "dashed line are called stalled; thin lines are single halos. Cohn's Fig. 13.",
    ),
)  # fmt: skip

_LEARNED = {"step": "learning"}
_LEARNING = (
    Exhibit(
        "predicted", "learning", plot.true_vs_predicted, "Predicted and true values",
        "Only galaxies outside the training draw are shown and scored. Cohn's Fig. 14.",
    ),
    Exhibit(
        "scores", "learning", plot.learning_scores, "What each input can tell",
        "Held-out scores for each set of inputs. Times, rates and masses are scored as "
        "logarithms. Cohn's Fig. 15.",
        overlays=True,
    ),
    Exhibit(
        "importance", "learning", plot.importance, "Which times matter",
        "The forest's importance of the halo mass at each time. Cohn's Fig. 22.",
        overlays=True,
    ),
    Exhibit(
        "learned-errors", "learning", plot.fit_errors, "Errors of the learned histories",
        "Lines are histories rebuilt from predicted parameters, and shading the direct fits. "
        "Cohn's Fig. 18.",
        _LEARNED, beside="quality",
    ),
    Exhibit(
        "learned-residuals", "learning", plot.residuals, "Residuals of the learned histories",
        "The mean residual, and the rms of those above and below it. Cohn's Fig. 19.",
        _LEARNED,
    ),
    Exhibit(
        "learned-sfr", "learning", plot.final_sfr, "Final SFRs of the learned histories",
        "Rates below 10⁻⁷ M☉/yr, and negative ones, are raised to that floor. Cohn's Fig. 20.",
        _LEARNED, beside="quality",
    ),
    Exhibit(
        "learned-mass-sfr", "learning", plot.mass_sfr_plane, "Learned stellar mass and final SFR",
        "Titles count the galaxies at the SFR floor. Cohn's Fig. 21.",
        _LEARNED,
    ),
    Exhibit(
        "learned-masses", "learning", plot.predicted_stellar_masses, "Predicted stellar masses",
        "Their distribution, and their median and 16th to 84th percentiles at a given halo mass.",
    ),
)  # fmt: skip


def _families_by(parameter: str, words: str, figure: int) -> tuple[Exhibit, Exhibit]:
    name, options = parameter.replace("_", "-"), {"parameter": parameter}
    return (
        Exhibit(
            f"profiles-{name}", "family_profiles", plot.family_profiles,
            f"Growth of the families by {words}",
            "Each kind of history over its final value (a halo's over its peak), with its standard "
            f"deviation, and where the galaxies end. Cohn's Fig. {figure}.",
            options,
        ),
        Exhibit(
            f"properties-{name}", "subfamilies", plot.family_properties,
            f"Members of the families by {words}",
            f"Dotted lines are the satellites among them. Cohn's Fig. {figure}.",
            options,
        ),
    )  # fmt: skip


_SUBFAMILIES = (
    Exhibit(
        "two-families", "subfamilies", plot.two_families, "Two families",
        "A split helps if it lowers the summed variance, Δσ² < 0. Shading is one standard "
        "deviation, darker for the part in three components. The sSFR is per year. Cohn's Fig. 16.",
    ),
    Exhibit(
        "families", "subfamilies", plot.family_histories, "More families",
        "Mean histories and mean SFRs. Stars mark the peak time of the lognormal fit to each "
        "mean. Here, as in the paper, quiescent means an sSFR below 10⁻¹²/yr. Cohn's Fig. 17.",
    ),
    Exhibit(
        "variance-changes", "subfamilies", plot.variance_changes, "What a split gains",
        "The paper's change in variance, and the count-weighted one that the edges minimise. "
        "Large increases run off the first panel. Cohn's Fig. 23.",
    ),
    *_families_by("t_peak", "peak time", 24),
    *_families_by("a0", "a0", 25),
)  # fmt: skip

TOPICS = {
    "Trends and fluctuations": _TRENDS,
    "Lognormal fits": _FITS,
    "Principal components": _COMPONENTS,
    "Fit quality": _QUALITY,
    "Relations": _RELATIONS,
    "Learning": _LEARNING,
    "Subfamilies": _SUBFAMILIES,
}

COMPARED = {
    "Histories": tuple(
        replace(exhibit, name=f"compared-{exhibit.name}", step="histories")
        for exhibit in (*_COMPONENTS, *_FITS)
        if exhibit.name in ("pca", "a0", "masses", "times")
    )
}
