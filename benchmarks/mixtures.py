"""Gaussian mixtures against scikit-learn, on one core.

``python -m benchmarks.mixtures --paper-scale FOLDER`` instead fits 100 redshifts of a million mock
galaxies on worker processes. That takes a few minutes, and 5 GB in the folder.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import xarray as xr
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import sfhdask
from benchmarks.timing import best_time, one_core, print_table
from sfhdask.compute.reduction import Chunk
from sfhdask.distribution.mixtures.rows import RowRule

NAMES = ["stellar_mass", "h2_mass", "radius", "gas_metallicity", "sfr"]
PAPERS_EDGES = np.linspace(10, 13, 16)
HEADER = ["Work", "sfhdask", "scikit-learn", "Ratio", "Worst gain, nats a row"]


def skewed_rows(n_rows, random):
    """Five log properties with skewed, correlated scatter."""
    shapes = random.uniform(1.5, 8, 5)
    sources = (random.gamma(shapes, size=(n_rows, 5)) - shapes) / np.sqrt(shapes)
    return [9.5, 8.5, 0.5, -2, 0] + sources @ (0.15 * (np.eye(5) + random.normal(0, 0.5, (5, 5))))


def skewed_bins(n_bins, n_rows, seed=0):
    """Such properties on (bin, row, property), and their dataset."""
    random = np.random.default_rng(seed)
    logs = np.array([skewed_rows(n_rows, random) for _ in range(n_bins)])
    columns = dict(zip(NAMES, (10**logs).reshape(-1, 5).T.astype("f4"), strict=True))
    columns["host_halo_mass"] = np.repeat(10 ** (10.1 + 0.2 * np.arange(n_bins)), n_rows)
    columns["redshift"] = np.zeros(n_bins * n_rows)
    order = random.permutation(n_bins * n_rows)
    return logs, xr.Dataset({name: ("galaxy", values[order]) for name, values in columns.items()})


def peer(count):
    return GaussianMixture(count, tol=1e-5, n_init=3, max_iter=1000, random_state=0)


def converged(rows, counts=(3,)):
    """Seconds for scikit-learn's converged fits, and the best one's log-likelihood a row."""
    models = list(map(peer, counts))
    seconds, _ = best_time(lambda: [model.fit(rows) for model in models], repeats=1)
    return seconds, min(models, key=lambda model: model.bic(rows)).score(rows)


def line(work, ours, theirs, gain=None, unit="s"):
    gain = "" if gain is None else f"{gain:+.4f}"
    return [work, f"{ours:,.2f} {unit}", f"{theirs:,.0f} {unit}", f"{theirs / ours:.0f}x", gain]


def one_pass():
    """The cost of further passes, from the difference between a long and a short plain run."""
    (rows,), galaxies = skewed_bins(1, 250_000)
    start = {"weights": np.full(3, 1 / 3), "means": rows[:3], "covariances": [np.cov(rows.T)] * 3}

    def ours(steps):
        options = {"tolerance": 0, "accelerate": False, "max_iterations": steps}
        return sfhdask.fit_mixtures(galaxies, selection=None, start=start, **options)

    def theirs(steps):
        precisions = np.linalg.inv(start["covariances"])
        given = {"weights_init": start["weights"], "means_init": start["means"]}
        model = GaussianMixture(3, tol=0, max_iter=steps, precisions_init=precisions, **given)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.set_params(init_params="random_from_data").fit(rows)

    def per_row(fit, steps):
        extra = best_time(lambda: fit(steps + 1))[0] - best_time(lambda: fit(1))[0]
        return extra / steps / len(rows) * 1e9

    work = "one EM pass, 5 properties, 3 components"
    return line(work, per_row(ours, 400), per_row(theirs, 10), unit="ns a row")


def fifteen_bins():
    logs, galaxies = skewed_bins(15, 66_000)
    ours, fit = best_time(lambda: sfhdask.fit_mixtures(galaxies, selection=None, n_components=3))
    theirs, scores = np.transpose([converged(rows) for rows in logs])
    gains = fit["log_likelihood"].values[0] / 66_000 - scores
    return line("15 bins of 66,000 skewed rows, 3 components", ours, theirs.sum(), gains.min())


def rows_in_bin(population, fit, z, mass):
    """The logarithms that were fitted, of the rows without zeros."""
    rule = RowRule.of(fit)
    at_z = np.flatnonzero((population["redshift"] == fit["redshift"].values[z]).values)
    galaxies = population.isel(galaxy=slice(at_z[0], at_z[-1] + 1)).compute()
    columns = {name: values.values for name, values in rule.columns(galaxies).items()}
    chunk = Chunk(columns, np.arange(galaxies.sizes["galaxy"]))
    placed = rule.place(chunk)
    here = placed.is_fitted & rule.has_values(chunk)
    here &= (placed.redshift_index == z) & (placed.mass_index == mass)
    return np.array(rule.values(chunk, np.flatnonzero(here)), float).T


def sampled_peer(population, fit, n_bins, counts):
    """Seconds for scikit-learn in all bins, from a few drawn by their rows, and our worst gain."""
    n_rows = fit["n_rows"].values
    shares = (np.arange(n_bins) + 0.5) / n_bins
    by_size = np.argsort(n_rows, axis=None)
    drawn = by_size[np.searchsorted(np.cumsum(n_rows.flat[by_size]), shares * n_rows.sum())]
    per_row, gains = [], []
    for z, mass in zip(*np.unravel_index(drawn, n_rows.shape), strict=True):
        seconds, score = converged(rows_in_bin(population, fit, z, mass), counts)
        per_row.append(seconds / n_rows[z, mass])
        gains.append(fit["log_likelihood"].values[z, mass] / n_rows[z, mass] - score)
    return np.mean(per_row) * n_rows.sum(), min(gains)


def stored_mock(folder, redshifts):
    path = Path(folder, "mock.zarr")
    sfhdask.write_mock(path, galaxies=redshifts * 10**6, redshifts=redshifts, only="population")
    return sfhdask.open_catalog(path)["population"].to_dataset()


def from_a_store():
    with tempfile.TemporaryDirectory() as folder:
        population = stored_mock(folder, 3)
        options = {"mass_edges": PAPERS_EDGES, "n_components": 3}
        ours, fit = best_time(lambda: sfhdask.fit_mixtures(population, **options))
        work = "3 redshifts of a million mock galaxies in Zarr, 3 components"
        return line(work, ours, *sampled_peer(population, fit, 4, [3]))


def peak_memory():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def paper_scale(parent, redshifts):
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        population, fits = stored_mock(folder, redshifts), {}
        with sfhdask.start_cluster(processes=True) as client:
            cores = sum(client.nthreads().values())
            for count in 3, "bic":
                options = {"mass_edges": PAPERS_EDGES, "n_components": count, "scratch": folder}
                began = time.perf_counter()
                fit = sfhdask.fit_mixtures(population, **options)
                fits[count] = (time.perf_counter() - began) * cores, fit
            memory = max(client.run(peak_memory).values())
        rows = []
        for count, n_bins, tried in (3, 8, [3]), ("bic", 2, range(1, 7)):
            ours, fit = fits[count]
            with one_core():
                theirs, gain = sampled_peer(population, fit, n_bins, tried)
            work = f"{redshifts} redshifts of a million mock galaxies, n_components={count}"
            rows.append(line(work, ours, theirs, gain, "core s"))
    print_table(HEADER, rows)
    print(f"\nPeak memory of a worker: {memory:.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paper-scale", metavar="FOLDER")
    parser.add_argument("--redshifts", type=int, default=100)
    arguments, _ = parser.parse_known_args()
    if arguments.paper_scale:
        return paper_scale(arguments.paper_scale, arguments.redshifts)
    with one_core():
        return print_table(HEADER, [one_pass(), fifteen_bins(), from_a_store()])


if __name__ == "__main__":
    main()
