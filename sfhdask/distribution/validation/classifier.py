"""How well boosted trees tell mock galaxies from true ones."""

import numpy as np

MOST_GALAXIES = 20_000
_LEAST_GALAXIES = 20


def auc_uncertainty(n_true: int, n_mock: int) -> float:
    """The standard error of ``classifier_auc`` for two sets of these sizes that are alike."""
    scored = np.maximum([n_true, n_mock], 1) / max(n_true / MOST_GALAXIES, 1) / 2
    return float(np.sqrt(np.sum(1 / scored) / 12))


def classifier_auc(
    features: tuple[np.ndarray, np.ndarray],
    luck: tuple[np.ndarray, np.ndarray],
    weights: tuple[np.ndarray, np.ndarray] | None = None,
) -> float:
    """The area under the ROC curve: 0.5 if the two sets are alike, and 1 if they never overlap.

    ``features`` holds each set as (galaxy, feature). ``luck`` is a uniform number for each
    galaxy, the same throughout a halo, so that the trees are scored on halos they have not seen.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score
    from threadpoolctl import threadpool_limits

    x, is_mock = np.vstack(features), np.repeat([False, True], [len(f) for f in features])
    weight = np.concatenate(weights) if weights else np.ones(len(x))
    place = np.concatenate(luck) * max(len(features[0]) / MOST_GALAXIES, 1)
    learn, score = place < 0.5, (place >= 0.5) & (place < 1)
    sizes = [np.sum(rows & (is_mock == kind)) for rows in (learn, score) for kind in (False, True)]
    if min(sizes) < _LEAST_GALAXIES:
        return np.nan
    trees = HistGradientBoostingClassifier(
        learning_rate=0.2, max_iter=30, early_stopping=False, random_state=0
    )
    with threadpool_limits(1, "openmp"):
        # Binning is slow with weights, even equal ones.
        trees.fit(x[learn], is_mock[learn], weight[learn] if np.ptp(weight) else None)
        odds = trees.decision_function(x[score])
    return float(roc_auc_score(is_mock[score], odds, sample_weight=weight[score]))
