"""Every step that a run can take, in the order of its summary."""

import functools
from collections.abc import Iterable

from sfhdask.distribution.joint import fitting as joint
from sfhdask.distribution.joint.schema import JOINT
from sfhdask.distribution.mixtures.fitting import fit_mixtures
from sfhdask.distribution.mixtures.fitting import summarise as summarise_mixtures
from sfhdask.distribution.mixtures.of_histories import fit_history_mixtures
from sfhdask.distribution.mixtures.schema import MIXTURES
from sfhdask.distribution.predictions import of_run as predictions
from sfhdask.distribution.predictions.schema import PREDICTIONS
from sfhdask.distribution.validation import analysis as validation
from sfhdask.distribution.validation.schema import VALIDATION
from sfhdask.errors import check_known
from sfhdask.histories import (
    binned_pca,
    examples,
    full_vs_main,
    lognormal,
    measures,
    other_models,
    pca,
    power_spectrum,
    quenching,
    ranges,
)
from sfhdask.histories.learning import analysis as learning
from sfhdask.histories.learning.schema import LEARNING
from sfhdask.histories.mean_fits import pca_with_mean_peak
from sfhdask.histories.model_choice import BEST_MODEL
from sfhdask.histories.quality import analysis as quality
from sfhdask.histories.quality.schema import QUALITY
from sfhdask.histories.relations import analysis as relations
from sfhdask.histories.relations.schema import RELATIONS
from sfhdask.histories.statistics import of_run as statistics
from sfhdask.histories.subfamilies import find, profiles
from sfhdask.histories.subfamilies.schema import SUBFAMILIES
from sfhdask.pipeline.step import Step

_FITS = "lognormal", "pca"
_pca = functools.partial(Step, schema=pca.PCA, summary=pca.summarise, bytes_per_galaxy=20)
_mixtures = functools.partial(Step, schema=MIXTURES, summary=summarise_mixtures)

_ROWS = (
    Step(
        "lognormal",
        lognormal.fit_lognormal,
        lognormal.LOGNORMAL,
        lognormal.summarise,
        brings=("examples",),
        bytes_per_galaxy=82,
    ),
    Step(
        "examples",
        examples.example_fits,
        examples.EXAMPLES,
        examples.summarise,
        borrows="lognormal",
    ),
    Step(
        "ranges",
        ranges.lognormal_ranges,
        ranges.RANGES,
        ranges.summarise,
        needs=("lognormal",),
        by_default=False,
        bytes_per_galaxy=40,
    ),
    Step(
        "models",
        other_models.fit_other_models,
        BEST_MODEL,
        other_models.summarise_fits,
        needs=("lognormal",),
        brings=("model_summary",),
        by_default=False,
        bytes_per_galaxy=177,
    ),
    Step(
        "model_summary",
        other_models.compare_models,
        other_models.MODEL_SUMMARY,
        other_models.summarise_comparison,
        needs=("lognormal", "models"),
        by_default=False,
    ),
    Step(
        "measures",
        measures.measure_histories,
        measures.MEASURES,
        measures.summarise,
        bytes_per_galaxy=68,
    ),
    Step(
        "statistics",
        statistics.history_statistics,
        statistics.STATISTICS,
        statistics.summarise,
        needs=("measures",),
    ),
    Step(
        "trends",
        statistics.trends_at_fixed_mass,
        statistics.TRENDS,
        statistics.summarise_trends,
        needs=("measures",),
    ),
    Step(
        "power_spectrum",
        power_spectrum.sfr_power_spectrum,
        power_spectrum.POWER_SPECTRUM,
        power_spectrum.summarise,
    ),
    _pca(
        "pca",
        pca_with_mean_peak,
        wraps=pca.fit_pca,
        fixed={"quantity": "formed_mass", "normalise_by": None},
    ),
    _pca("pca_halo", pca.fit_pca, fixed={"quantity": "halo_mass"}),
    _pca("pca_stellar", pca.fit_pca, fixed={"quantity": "stellar_mass"}),
    _pca("pca_sfr", pca.fit_pca, fixed={"quantity": "sfr", "normalise_by": None}),
    Step("pca_bins", binned_pca.fit_binned_pca, binned_pca.BINNED_PCA, binned_pca.summarise),
    Step(
        "quenching",
        quenching.quenching_time,
        quenching.QUENCHING,
        quenching.summarise,
        bytes_per_galaxy=12,
    ),
    Step(
        "subfamilies",
        find.find_subfamilies,
        SUBFAMILIES,
        find.summarise,
        needs=_FITS,
        uses=("quenching",),
        brings=("quenching",),
        bytes_per_galaxy=15,
    ),
    Step(
        "family_profiles",
        profiles.profile_families,
        profiles.PROFILES,
        profiles.summarise,
        needs=("subfamilies",),
    ),
    Step("quality", quality.fit_quality, QUALITY, quality.summarise, needs=_FITS),
    Step(
        "full_vs_main",
        full_vs_main.full_vs_main,
        full_vs_main.FULL_VS_MAIN,
        full_vs_main.summarise,
        needs=("lognormal",),
        both_histories=True,
        by_default=False,
    ),
    Step(
        "relations",
        relations.fit_relations,
        RELATIONS,
        relations.summarise,
        needs=_FITS,
        uses=("pca_halo", "pca_stellar"),
        passed_as={"pca_halo": "halo_pca", "pca_stellar": "stellar_pca"},
    ),
    Step(
        "learning",
        learning.learn,
        LEARNING,
        learning.summarise,
        needs=_FITS,
        named_samples={"score_on": "score_sample"},
    ),
    _mixtures(
        "mixtures",
        fit_mixtures,
        group="population",
        brings=("satellite_mixtures",),
        bytes_per_galaxy=24,
    ),
    _mixtures(
        "satellite_mixtures",
        fit_mixtures,
        group="population",
        uses=("mixtures",),
        passed_as={"mixtures": "like"},
        defaults={"selection": "star_forming_satellites"},
    ),
    _mixtures(
        "history_mixtures",
        fit_history_mixtures,
        wraps=fit_mixtures,
        needs=_FITS,
        defaults={"selection": "centrals"},
        is_floored=False,
        by_default=False,
    ),
    Step(
        "predictions",
        predictions.predict_from_mixtures,
        PREDICTIONS,
        predictions.summarise,
        group="population",
        needs=("mixtures",),
        uses=("satellite_mixtures",),
    ),
    Step("model", joint.fit_joint, JOINT, joint.summarise, group="population"),
    Step(
        "model_predictions",
        predictions.predict_from_model,
        PREDICTIONS,
        predictions.summarise,
        group="population",
        needs=("model",),
    ),
    Step(
        "validation",
        validation.validate_model,
        VALIDATION,
        validation.summarise,
        group="population",
        borrows="model",
    ),
)
STEPS = {step.name: step for step in _ROWS}


def find_step(name: str) -> Step:
    check_known([name], STEPS, "There is no step")
    return STEPS[name]


def with_implied(names: Iterable[str], *, brought: bool = True) -> list[str]:
    """These steps with all that they need, and unless told otherwise all that they bring."""
    chosen, waiting = set(), list(names)
    while waiting:
        step = find_step(waiting.pop())
        if step.name not in chosen:
            chosen.add(step.name)
            waiting += step.needs + (step.brings if brought else ())
    return [name for name in STEPS if name in chosen]
