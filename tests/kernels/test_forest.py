import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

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
