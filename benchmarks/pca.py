"""``fit_pca`` from rates to coefficients, against dask-ml and scikit-learn, on one core."""

import dask.array as da
import dask_ml.decomposition
import numpy as np
import sklearn.decomposition

import sfhdask
from benchmarks.timing import best_time, one_core, print_table
from sfhdask.compute.reduction import CHUNK_ROWS

SIZES = 33_000, 4 * CHUNK_ROWS


def with_sfhdask(histories):
    pca = sfhdask.fit_pca(histories)
    return pca["variance"].to_numpy(), pca["coefficients"].to_numpy()


def with_scikit_learn(sfr, dt):
    shares = sfr * dt
    np.cumsum(shares, axis=1, out=shares)
    shares /= shares[:, -1:].copy()
    pca = sklearn.decomposition.PCA(3, svd_solver="covariance_eigh")
    return _fitted(pca, shares)


def with_dask_ml(sfr, dt):
    formed = (da.from_array(sfr, (CHUNK_ROWS, -1), name=False) * dt).cumsum(axis=1)
    shares = (formed / formed[:, -1:]).persist()  # or it would prepare them in each of its passes
    return _fitted(dask_ml.decomposition.PCA(3, svd_solver="full"), shares)


def _fitted(pca, shares):
    coefficients = np.asarray(pca.fit_transform(shares))
    return pca.explained_variance_ * (1 - 1 / len(shares)), coefficients


def measure(histories):
    sfr, dt = histories["sfr_full"].to_numpy(), histories["dt"].to_numpy()
    lazy = histories.chunk(galaxy=CHUNK_ROWS)
    jobs = {
        "sfhdask, NumPy input": lambda: with_sfhdask(histories),
        "sfhdask, Dask input": lambda: with_sfhdask(lazy),
        "NumPy and scikit-learn, float64": lambda: with_scikit_learn(sfr, dt),
        "NumPy and scikit-learn, float32": lambda: with_scikit_learn(sfr, dt.astype("f4")),
        "dask-ml, float64": lambda: with_dask_ml(sfr, dt),
    }
    timed = {name: best_time(job, 2 if "dask-ml" in name else 5) for name, job in jobs.items()}
    ours, exact = timed["sfhdask, NumPy input"][0], timed["NumPy and scikit-learn, float64"][1]
    for name, (seconds, (variance, coefficients)) in timed.items():
        errors = abs(variance / exact[0] - 1).max(), abs(abs(coefficients) - abs(exact[1])).max()
        speed = f"{len(sfr) / seconds / 1e6:.2f}", f"{seconds / ours:.1f}x"
        yield f"{len(sfr):,}", name, *speed, *(f"{error:.0e}" for error in errors)


def main():
    mock = sfhdask.mock_catalog(max(SIZES), only="histories")["histories"].to_dataset()
    histories = mock[["sfr_full"]].compute()
    # The peers cannot leave out galaxies that formed no stars.
    histories = histories.isel(galaxy=histories["sfr_full"].any("time"))
    with one_core():
        rows = [row for size in SIZES for row in measure(histories.isel(galaxy=slice(size)))]
    header = "Mock galaxies", "PCA of 48 steps", "Million/s", "Time over ours"
    print_table([*header, "Error in variance", "Error in coefficients"], rows)


if __name__ == "__main__":
    main()
