import numpy as np
import pytest
import xarray as xr

import sfhdask
from sfhdask.errors import SfhdaskError
from sfhdask.histories.full_vs_main import full_vs_main
from sfhdask.histories.learning import predict_galaxies

STEPS = ["quality", "full_vs_main", "relations", "learning"]
LEARNING = {"n_trees": 3, "training_share": 0.5, "inputs": ["sfr", "halo_pca"]}


@pytest.fixture(scope="module")
def results(real_trees, tmp_path_factory):
    """Every step on the real trees, for a sample with each history and for one too small."""
    samples = {
        "all": {"where": "stellar_mass > 1e9"},
        "main": {"where": "stellar_mass > 1e9", "history": "main"},
        "few": {"where": "stellar_mass > 1e11"},
    }
    out = tmp_path_factory.mktemp("analyses")
    options = {"learning": LEARNING | {"predict_all": True, "score_on": "main"}}
    sfhdask.run(real_trees, out=out, steps=[*STEPS, "pca_halo"], samples=samples, options=options)
    return out


def assert_same(stored, direct):
    shared = stored.to_dataset()[list(direct.data_vars)]
    xr.testing.assert_allclose(shared, direct, atol=1e-6)


def test_stored_results_equal_those_of_the_functions(real, results):
    stored = sfhdask.open_results(results, sample="main" if real.history == "main" else "all")
    given, sample = (real.histories, real.lognormal, real.pca), real.sample
    halo_pca = sfhdask.fit_pca(real.histories, quantity="halo_mass", sample=sample)
    learned = sfhdask.learn(*given, sample=sample, score_sample=sample, **LEARNING)
    assert_same(stored["quality"], sfhdask.fit_quality(*given, sample=sample))
    assert_same(stored["full_vs_main"], full_vs_main(real.histories, sample=sample))
    assert_same(
        stored["relations"], sfhdask.fit_relations(*given, halo_pca=halo_pca, sample=sample)
    )
    assert_same(stored["learning"], learned)

    predicted = predict_galaxies(real.histories, stored["learning"])
    xr.testing.assert_equal(predicted, predict_galaxies(real.histories, learned))
    np.testing.assert_array_equal(stored["learning"]["predicted_t_peak"], predicted["t_peak"])


def test_a_sample_too_small_to_learn_from_is_skipped_by_name(results):
    skipped = sfhdask.open_results(results).attrs["skipped"]
    assert list(skipped) == ["samples/few/learning"]
    assert "Learning needs 50 galaxies" in skipped["samples/few/learning"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": ["halo_pcs"]}, "Did you mean 'halo_pca'"),
        ({"n_trees": 0}, "n_trees"),
        ({"score_on": "other"}, "job has no sample"),
        ({"score_on": ""}, "job has no sample"),
    ],
)
def test_mistaken_options_are_refused(real_trees, tmp_path, options, message):
    with pytest.raises(SfhdaskError, match=message):
        sfhdask.run(real_trees, out=tmp_path, steps="learning", options={"learning": options})
    assert not list(tmp_path.iterdir())
