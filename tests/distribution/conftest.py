import numpy as np
import pytest
import xarray as xr

import sfhdask
from sfhdask.catalog.description import Description

VOLUME = 1e6
COSMOLOGY = sfhdask.Cosmology(h=0.7, omega_m=0.3, omega_b=0.05, sigma8=0.8, n_s=0.96)


def mock_centrals(size=24_000, seed=0):
    """Mock centrals with two modes, in halos from 1e11 to 10^11.8 Msun at two redshifts."""
    random = np.random.default_rng(seed)
    log_mass, redshift = random.uniform(11, 11.8, size), np.repeat([0.0, 2.0], size // 2)
    is_quiet, noise = random.random(size) < 0.3, random.normal(size=(4, size))
    stars = 9 + 1.5 * (log_mass - 11) - 0.2 * redshift + 0.2 * noise[0]
    sfr = 0.8 * (stars - 9) + 0.3 * redshift - 0.7 * is_quiet + 0.15 * noise[1]
    columns = {
        "redshift": redshift,
        "host_halo_mass": 10**log_mass,
        "is_central": np.ones(size, bool),
        "stellar_mass": 10**stars,
        "sfr": 10**sfr,
        "h2_mass": 10 ** (9 + 0.6 * sfr + 0.1 * noise[2]),
        "colour": is_quiet - 0.3 * sfr + 0.2 * noise[3],
    }
    source = Description(
        is_mock=True, cosmology=COSMOLOGY, volume=VOLUME, halo_mass_definition="200c"
    )
    return xr.Dataset({n: ("galaxy", v) for n, v in columns.items()}, attrs=source.to_attrs())


@pytest.fixture(scope="package")
def galaxies():
    return mock_centrals()


@pytest.fixture(scope="package")
def mixtures(galaxies):
    names = ["stellar_mass", "sfr", "h2_mass", "colour"]
    options = {"linear": ["colour"], "selection": "centrals", "n_components": 2}
    return sfhdask.fit_mixtures(galaxies, properties=names, **options)


@pytest.fixture(scope="package")
def model(mixtures):
    return sfhdask.CGPD(mixtures, complete_range=(11, 12))


@pytest.fixture(scope="package")
def draws(mixtures):
    """NumPy's own draws from the mixtures at z = 2, in the fitted space, 100 for each galaxy."""
    random, fit, parts = np.random.default_rng(1), mixtures.sel(redshift=2), []
    for b, k in np.ndindex(fit["weights"].shape):
        count = round(100 * float(fit["n_galaxies"][b] * fit["weights"][b, k]))
        rows = random.multivariate_normal(fit["means"][b, k], fit["covariances"][b, k], count)
        clipped = rows.clip(fit["fitted_min"][b].values, fit["fitted_max"][b].values)
        parts.append((np.full(count, b), rows, clipped))
    bins, rows, clipped = map(np.concatenate, zip(*parts, strict=True))
    names = fit["property"].values
    columns = {True: clipped.T, False: rows.T}
    return {
        clip: dict(zip(names, values, strict=True), bin=bins, weight=1 / (100 * VOLUME))
        for clip, values in columns.items()
    }


@pytest.fixture(scope="package")
def box(real_box):
    return sfhdask.open_catalog(real_box)["population"].to_dataset().compute()


@pytest.fixture(scope="package")
def box_model(box):
    return sfhdask.CGPD(sfhdask.fit_mixtures(box))


@pytest.fixture(scope="package")
def satellite_model(box):
    return sfhdask.CGPD(sfhdask.fit_mixtures(box, selection="star_forming_satellites"))


def fitted_rows(box, *, central=True, star_forming=True):
    """The SAGE galaxies that a model describes, chosen here without the package's selection."""
    redshift = box["redshift"]
    hubble_years = 977.79e9 / (73 * np.sqrt(0.25 * (1 + redshift) ** 3 + 0.75))
    kept = box["host_halo_mass"] > 0
    for name in "stellar_mass", "cold_gas_mass", "radius", "gas_metallicity", "sfr":
        kept &= box[name] > 0
    if central is not None:
        kept &= box["is_central"] == central
    if star_forming:
        kept &= box["sfr"] > box["stellar_mass"] / (3 * hubble_years)
    return box.isel(galaxy=kept.values)


def by_redshift(galaxies):
    return [
        galaxies.isel(galaxy=galaxies["redshift"] == z) for z in np.unique(galaxies["redshift"])
    ]
