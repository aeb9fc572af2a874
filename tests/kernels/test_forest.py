import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from sfhdask.kernels.extra_trees import grow_extra_trees
from sfhdask.kernels.forest import Forest


def as_forest(model):
    return Forest.of([tree.tree_ for tree in model.estimators_])


@given(
    kind=st.sampled_from([ExtraTreesRegressor, RandomForestRegressor]),
    n_training=st.sampled_from([1, 2, 40, 900]),
    n_features=st.sampled_from([1, 3, 20]),
    n_rows=st.sampled_from([1, 17, 1024, 2500]),
    min_leaf=st.sampled_from([1, 5]),
)
def test_predictions_equal_scikit_learns(kind, n_training, n_features, n_rows, min_leaf):
    rng = np.random.default_rng(n_training + n_rows)
    seen, unseen = rng.normal(size=(n_training, n_features)), rng.normal(size=(n_rows, n_features))
    model = kind(4, min_samples_leaf=min_leaf, random_state=0)
    model.fit(seen, np.sin(3 * seen[:, 0]) + rng.normal(size=n_training))
    np.testing.assert_array_equal(as_forest(model).predict(unseen), model.predict(unseen))


@pytest.mark.parametrize("kind", [ExtraTreesRegressor, RandomForestRegressor])
def test_values_next_to_a_threshold_go_the_same_way(kind):
    rng = np.random.default_rng(0)
    model = kind(2, random_state=0).fit(rng.normal(size=(500, 1)), rng.normal(size=500))
    nearest = model.estimators_[0].tree_.threshold.astype(np.float32)
    around = [np.nextafter(nearest, -np.inf), nearest, np.nextafter(nearest, np.inf)]
    values = np.concatenate(around)[:, None]
    np.testing.assert_array_equal(as_forest(model).predict(values), model.predict(values))
    assert as_forest(model).predict(values[:0]).shape == (0,)


@pytest.mark.parametrize("n_features", [1, 3, 20])
def test_our_extra_trees_are_as_large_and_as_good_as_scikit_learns(n_features):
    rng = np.random.default_rng(0)
    seen, unseen = rng.normal(size=(2, 1500, n_features)).astype("f4")
    target, weights = 1e4 + np.sin(2 * seen[:, -1]) + rng.normal(0, 0.3, 1500), rng.random(1500)
    forest, importance = grow_extra_trees(seen, target, weights, n_trees=200, min_leaf=5, key=1)
    model = ExtraTreesRegressor(200, min_samples_leaf=5, random_state=0).fit(seen, target, weights)
    assert forest.sizes.mean() == pytest.approx(as_forest(model).sizes.mean(), rel=0.2)
    ours, theirs = (np.std(f.predict(unseen) - np.sin(2 * unseen[:, -1])) for f in (forest, model))
    assert ours == pytest.approx(theirs, rel=0.2)
    np.testing.assert_allclose(importance, model.feature_importances_, atol=0.02)


@given(st.integers(1, 300), st.sampled_from([1, 5]), st.sampled_from([1, 4, 1000]))
def test_a_leaf_holds_the_weighted_mean_of_enough_galaxies(size, min_leaf, n_values):
    rng = np.random.default_rng(size)
    seen, (target, weights) = rng.integers(n_values, size=(size, 2)), rng.random((2, size))
    forest, _ = grow_extra_trees(seen, target, weights, n_trees=1, min_leaf=min_leaf, key=size)
    values, leaf = np.unique(forest.predict(seen), return_inverse=True)
    assert len(values) == forest.sizes[0] // 2 + 1
    assert np.bincount(leaf).min() >= min(min_leaf, size)
    np.testing.assert_allclose(
        values, np.bincount(leaf, weights * target) / np.bincount(leaf, weights)
    )
