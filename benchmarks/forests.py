"""Growing the forests of ``learn``, against scikit-learn's at equal scores, on one core."""

import functools

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

import sfhdask
from benchmarks.timing import best_time, one_core, print_table
from sfhdask.histories.learning.features import Features
from sfhdask.kernels.extra_trees import grow_extra_trees

TRAINED, SCORED, TREES, LEAF = 7000, 10_000, 50, 5


def measure(galaxies, inputs, a0):
    table = Features(inputs)({name: column.values for name, column in galaxies.items()})
    seen, unseen = (table[:TRAINED], a0[:TRAINED]), table[TRAINED:]
    grow = functools.partial(grow_extra_trees, *seen, None, n_trees=TREES, min_leaf=LEAF, key=0)
    ours, (forest, _) = best_time(grow)
    peer = ExtraTreesRegressor(TREES, min_samples_leaf=LEAF, random_state=0)
    theirs, _ = best_time(functools.partial(peer.fit, *seen), 2)
    scores = (np.corrcoef(f.predict(unseen), a0[TRAINED:])[0, 1] for f in (forest, peer))
    return inputs, f"{ours * 1e3:.0f}", f"{theirs / ours:.1f}x", *(f"{r:.3f}" for r in scores)


def main():
    mock = sfhdask.mock_catalog(80_000, only="histories")["histories"].to_dataset().compute()
    massive = np.flatnonzero(mock["stellar_mass"] > 1e9)
    galaxies = mock.isel(galaxy=np.random.default_rng(0).permutation(massive)[: TRAINED + SCORED])
    a0 = sfhdask.fit_pca(galaxies)["coefficients"].values[:, 0]
    sets = "halo_mass", "sfr+stellar_mass+halo_mass", "halo_history"
    with one_core():
        rows = [measure(galaxies, inputs, a0) for inputs in sets]
    header = f"{TREES} trees for a0 on {TRAINED:,} mock galaxies, from", "ms"
    scores = "Held-out correlation", "scikit-learn's"
    print_table([*header, "scikit-learn over ours", *scores], rows)


if __name__ == "__main__":
    main()
