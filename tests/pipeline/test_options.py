"""Each option of each step changes that step's result, through the real ``run``."""

import pytest

import sfhdask
from sfhdask.catalog.store import write_catalog
from sfhdask.pipeline.steps import STEPS
from sfhdask.store.output import claim

OF_MIXTURES = {
    "properties": ["stellar_mass", "sfr"],
    "linear": ["stellar_mass"],
    "selection": "star_forming",
    "timescale": "age",
    "mass_edges": [11, 12, 14],
    "redshift_edges": [-0.5, 3],
    "n_components": 1,
    "max_components": 1,
    "principal_components": 1,
    "mass_function": "model",
    "restarts": 7,
    "tolerance": 0,
    "max_iterations": 1,
}
OTHER_VALUES = {
    "lognormal": {"weighted": True, "soft_prior": True},
    "ranges": {"tolerance": 0.1},
    "examples": {"n_examples": 2},
    "models": {"models": ["double_power_law"]},
    "model_summary": {"n_examples": 2},
    "measures": {"recycled_fraction": 0.1},
    "statistics": {"mass_edges": [1e9, 1e11], "percentiles": [25, 50, 75], "min_galaxies": 100},
    "trends": {"quantities": ["t90"], "against": ["radius"], "at_fixed": ["halo_mass"]},
    "pca": {"n_components": 2},
    "pca_halo": {"n_components": 2, "normalise_by": "final"},
    "pca_stellar": {"n_components": 2, "normalise_by": "peak"},
    "pca_sfr": {"n_components": 2},
    "pca_bins": {
        "by": "stellar_mass",
        "edges": [1e10, 1e12, 1e15],
        "n_components": 2,
        "quantity": "sfr",
        "normalise_by": "final",
    },
    "subfamilies": {
        "parameters": ["a1"],
        "edges": {"t_peak": [4]},
        "n_families": 3,
        "min_galaxies": 150,
    },
    "family_profiles": {"parameters": ["t_half"]},
    "quality": {"green_ssfr": 1e-10},
    "relations": {"stalled_mass": 1e12, "stalled_before": 8},
    "learning": {
        "inputs": ["sfr"],
        "predict_from": "sfr",
        "predict_all": True,
        "training_share": 0.3,
        "max_training": 150,
        "max_D": 0.1,
        "max_scored": 50,
        "method": "random_forest",
        "n_trees": 3,
        "min_leaf": 2,
        "score_on": "centrals",
    },
    "mixtures": OF_MIXTURES,
    "satellite_mixtures": OF_MIXTURES,
    "history_mixtures": OF_MIXTURES,
    "model": {
        "properties": ["stellar_mass", "sfr"],
        "halo_properties": ["environment"],
        "linear": ["stellar_mass"],
        "redshift_edges": [-0.5, 3],
        "max_components": 1,
        "training_rows": 100,
    },
    "validation": {"redshifts": [1], "max_galaxies": 400},
    "predictions": {
        "mass_function": "despali16",
        "lines": ["CII"],
        "volume": 1e6,
        "complete_range": [11.4, 13],
    },
    "model_predictions": {
        "mass_function": "despali16",
        "lines": ["CII"],
        "volume": 1e6,
        "complete_range": [11.4, 13],
    },
}
# Quick settings, and those without which an option has nothing to act on.
USUAL = {
    "models": {"models": ["delayed_exponential"]},
    "pca_bins": {"quantity": "halo_mass"},
    "learning": {"inputs": ["halo_mass"], "n_trees": 2, "training_share": 0.5},
    "mixtures": {"restarts": 1},
    # Star-forming satellites are too few here for a second component, which restarts need.
    "satellite_mixtures": {"restarts": 1, "selection": "star_forming_centrals"},
    "history_mixtures": {"restarts": 1, "selection": "star_forming_centrals"},
    "predictions": {"mass_function": "tinker08"},
    "model": {"max_components": 2},
    "model_predictions": {"mass_function": "tinker08"},
}


@pytest.fixture(scope="module")
def small_mock(tmp_path_factory):
    """With some galaxies that lose stars, so that their peak mass is not their final one."""
    path = tmp_path_factory.mktemp("options") / "mock.zarr"
    catalog = sfhdask.mock_catalog(2400, redshifts=2).compute()
    catalog["histories"]["stellar_mass_history"][::9, -1] *= 0.5
    groups = {name: node.to_dataset() for name, node in catalog.children.items()}
    with claim(path, "catalog", {name: {} for name in groups}) as output:
        write_catalog(output, groups)
    return path


def test_every_option_is_listed_here():
    declared = {name: set(step.options.model_fields) for name, step in STEPS.items()}
    assert {name: set(OTHER_VALUES.get(name, ())) for name in STEPS} == declared


@pytest.mark.parametrize("step", OTHER_VALUES)
def test_each_option_changes_the_result(step, small_mock, run_without_report):
    samples = {"all": {}, "centrals": {"where": "is_central"}} if step == "learning" else {}

    def result(change):
        options = USUAL | {step: USUAL.get(step, {}) | change}
        folder = run_without_report(small_mock, steps=[step], options=options, samples=samples)
        return sfhdask.open_results(folder)[step].to_dataset().compute()

    usual = result({})
    for option, value in OTHER_VALUES[step].items():
        assert not result({option: value}).equals(usual), option
