"""Bare datasets with known contents, and what the tests read from a fit."""

import numpy as np
import xarray as xr

from sfhdask import fit_mixtures

NAMES = ["stellar_mass", "h2_mass", "radius", "gas_metallicity", "sfr"]
CENTRE = np.array([9.5, 8.5, 0.5, -2, 0])


def skewed(n_rows, seed=0):
    """Log properties with skewed, correlated scatter."""
    random = np.random.default_rng(seed)
    sources = random.gamma(3, size=(n_rows, 5)) - 3
    return CENTRE + sources @ (0.1 * (np.eye(5) + random.normal(0, 0.4, (5, 5))))


def clusters(n_rows, count, seed=0):
    """Log properties from well separated Gaussians."""
    random = np.random.default_rng(seed)
    centres = CENTRE + 2 * np.eye(5)[:count]
    return centres[random.integers(count, size=n_rows)] + random.normal(0, 0.2, (n_rows, 5))


def galaxies(logs, log_halo_mass=11.1, **columns):
    values = {"host_halo_mass": 10.0**log_halo_mass, "redshift": 0.0}
    values |= dict(zip(NAMES, 10**logs.T, strict=False)) | columns
    return xr.Dataset({k: ("galaxy", np.broadcast_to(v, len(logs))) for k, v in values.items()})


def start_on(logs, count=3):
    return {
        "weights": np.full(count, 1 / count),
        "means": logs[:count],
        "covariances": np.array([np.cov(logs.T)] * count),
    }


def fit_all(dataset, **options):
    return fit_mixtures(dataset, **{"selection": None} | options)


def only_bin(dataset, **options):
    return fit_all(dataset, **options).squeeze(["redshift", "mass_bin"])


def log_density(fit, logs):
    """SciPy's log density of one bin's mixture at each row."""
    from scipy.special import logsumexp
    from scipy.stats import multivariate_normal

    parts = zip(fit["weights"].values, fit["means"].values, fit["covariances"].values, strict=True)
    terms = [np.log(w) + multivariate_normal(m, c).logpdf(logs) for w, m, c in parts if w > 0]
    return logsumexp(terms, axis=0)


def linear_means(fit):
    """The mean of each property itself, in closed form."""
    variances = np.einsum("...ii->...i", fit["covariances"].values)
    return (fit["weights"] * 10 ** (fit["means"] + np.log(10) * variances / 2)).sum("component")
