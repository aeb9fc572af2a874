"""Fit quality, relations and subfamilies against the fits that they follow; and the forests."""

import functools
import itertools
import tempfile

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

import sfhdask
from benchmarks.timing import best_time, one_core, print_table
from sfhdask.compute.passes import finish, together
from sfhdask.histories.learning import predict_galaxies
from sfhdask.histories.learning.features import Features
from sfhdask.histories.quenching import quenching_time
from sfhdask.kernels.forest import Forest
from sfhdask.store.reading import open_group
from sfhdask.store.writing import write_group

GALAXIES = 2**21
PREDICTED = 2**17


def store_together(folder, analyses):
    """Compute and store analyses side by side, as a run does."""

    def stored(name, analysis):
        yield from write_group(folder, name, (yield from analysis()), resume=False)

    finish(together({name: stored(name, analysis) for name, analysis in analyses.items()}))


def already(result):
    yield from ()
    return result


def time_steps(histories, folder):
    sample = histories["stellar_mass"] > 1e9

    def seconds(analyses):
        return best_time(lambda: store_together(folder, analyses), repeats=2)[0]

    def pca(quantity):
        return functools.partial(
            sfhdask.fit_pca.passes, histories, sample=sample, quantity=quantity
        )

    fits = {
        "lognormal": lambda: already(sfhdask.fit_lognormal(histories)),
        "pca": pca("formed_mass"),
    }
    baseline = seconds(fits)
    store_together(folder, {"halo_pca": pca("halo_mass"), "stellar_pca": pca("stellar_mass")})
    given = {name: open_group(folder, name, []) for name in fits}
    quenching = seconds({"quenching": lambda: already(quenching_time(histories))})
    masses = {name: open_group(folder, name, []) for name in ("halo_pca", "stellar_pca")}

    def step(analysis, **more):
        return functools.partial(analysis.passes, histories, sample=sample, **given, **more)

    steps = {
        "quality": step(sfhdask.fit_quality),
        "relations": step(sfhdask.fit_relations, **masses),
        "subfamilies": step(
            sfhdask.find_subfamilies, quenching=open_group(folder, "quenching", [])
        ),
    }
    times = {"lognormal and pca": baseline} | {name: seconds({name: steps[name]}) for name in steps}
    times["quenching, for subfamilies"] = quenching
    times["those four, sharing reads (target: at most 2)"] = quenching + seconds(steps)
    print_table(
        [f"{GALAXIES:,} mock galaxies, store to store", "ns a galaxy", "Over lognormal and pca"],
        [[name, f"{t / GALAXIES * 1e9:.0f}", f"{t / baseline:.2f}"] for name, t in times.items()],
    )
    return given


def time_forests(histories, fits):
    some = histories.isel(galaxy=slice(PREDICTED))[["halo_mass_history", "halo_mass"]].compute()
    a0 = fits["pca"]["coefficients"][:PREDICTED, 0].fillna(0).to_numpy()
    rows = []
    for inputs, n_training in itertools.product(["halo_mass", "halo_history"], [500, 5000]):
        table = Features(inputs)({name: column.data for name, column in some.items()})
        model = ExtraTreesRegressor(50, min_samples_leaf=5, random_state=0)
        model.fit(table[:n_training], a0[:n_training])
        forest = Forest.of([tree.tree_ for tree in model.estimators_])
        ours, found = best_time(functools.partial(forest.predict, table))
        theirs, wanted = best_time(functools.partial(model.predict, table))
        np.testing.assert_array_equal(found, wanted)
        each = [f"{t / PREDICTED * 1e9:.0f}" for t in (ours, theirs)]
        rows.append([f"{inputs}, {n_training:,} galaxies", *each, f"{theirs / ours:.1f}"])
    print_table(["One forest of 50 trees, from", "ns a galaxy", "scikit-learn", "Speed-up"], rows)


def time_learning(histories, fits):
    rows = []
    for size in 20_000, GALAXIES:
        part, *its_fits = (data.isel(galaxy=slice(size)) for data in (histories, *fits.values()))
        learn = functools.partial(sfhdask.learn, part, *its_fits, sample=part["stellar_mass"] > 1e9)
        learning, learned = best_time(learn, repeats=1)
        lazy = predict_galaxies(histories.isel(galaxy=slice(2 * PREDICTED)), learned)
        each = best_time(lazy.compute, repeats=1)[0] / lazy.sizes["galaxy"]
        rows.append(
            [f"{size:,}", int(learned["n_training"]), f"{learning:.1f}", f"{each * 1e6:.1f}"]
        )
    print_table(["Galaxies", "Trained on", "learn, s", "Predicting 8 targets, us a galaxy"], rows)


def main():
    with tempfile.TemporaryDirectory() as folder:
        sfhdask.write_mock(f"{folder}/mock.zarr", galaxies=GALAXIES, only="histories")
        histories = sfhdask.open_catalog(f"{folder}/mock.zarr")["histories"].to_dataset()
        with one_core():
            fits = time_steps(histories, f"{folder}/results.zarr")
            time_forests(histories, fits)
            time_learning(histories, fits)


if __name__ == "__main__":
    main()
