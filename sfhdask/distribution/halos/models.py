"""Halo mass functions and bias from colossus, as plain tables in Msun and Mpc with no little h.

colossus keeps one cosmology for the whole process, so it is used only here, under a lock, and
whatever cosmology the user had set is put back.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from sfhdask.catalog.description import Description
from sfhdask.cosmology import Cosmology
from sfhdask.errors import NotApplicableError, SfhdaskError, suggest

LOG_MASS = np.linspace(5, 17, 601)
"""Where the models are tabulated, in log10 Msun."""

_LOCK = threading.Lock()


def check_model_name(name: str) -> None:
    from colossus.lss.mass_function import models

    if name != "model" and name not in models:
        choices = suggest(name, ["catalog", "model", *models])
        raise SfhdaskError(f"There is no halo mass function called {name!r}. {choices}")


def model_name(name: str, description: Description) -> str:
    """Check that a colossus model suits the catalogue. "model" stands for the usual one."""
    from colossus.lss.mass_function import models

    check_model_name(name)
    definition = _definition(description)
    usual = "bhattacharya11" if definition == "fof" else "despali16"
    if name == "model":
        return usual
    # colossus writes "*" for any spherical overdensity, which friends-of-friends is not.
    allowed = models[name].mdefs
    if definition not in allowed and ("*" not in allowed or definition == "fof"):
        kinds = ", ".join(allowed).replace("*", "spherical overdensity")
        raise SfhdaskError(
            f"The mass function {name!r} is for {kinds} masses, but the catalogue's halo mass "
            f"definition is {definition!r}. Use one that matches, such as {usual!r}."
        )
    return name


def model_mass_function(name: str, description: Description, redshifts: np.ndarray) -> np.ndarray:
    """dn/dlog10 M per comoving Mpc^3, on (redshift, LOG_MASS)."""
    name, setting = model_name(name, description), _setting(description)
    return np.array([_mass_function(name, *setting, z) for z in redshifts.tolist()])


def model_bias(description: Description, redshifts: np.ndarray) -> np.ndarray:
    """Linear halo bias on (redshift, LOG_MASS): "tinker10", or "sheth01" for FoF masses."""
    return np.array([_bias(*_setting(description), z) for z in redshifts.tolist()])


def linear_power(description: Description, redshifts: np.ndarray, k: np.ndarray) -> np.ndarray:
    """The linear matter power spectrum in Mpc^3 on (redshift, k), for k in 1/Mpc."""
    cosmology = _setting(description)[0]
    with _using(cosmology, "The matter power spectrum"):
        spectrum = _colossus_cosmology(cosmology).matterPowerSpectrum
        return np.array([spectrum(k / cosmology.h, z) for z in redshifts]) / cosmology.h**3


@functools.lru_cache(maxsize=1024)
def _mass_function(name: str, cosmology: Cosmology, definition: str, redshift: float) -> np.ndarray:
    from colossus.lss.mass_function import massFunction

    mass = 10**LOG_MASS * cosmology.h
    with _using(cosmology, f"The mass function {name!r} at z = {redshift:g}"):
        per_e_fold = massFunction(mass, redshift, mdef=definition, model=name, q_out="dndlnM")
    return per_e_fold * np.log(10) * cosmology.h**3


@functools.lru_cache(maxsize=1024)
def _bias(cosmology: Cosmology, definition: str, redshift: float) -> np.ndarray:
    from colossus.lss.bias import haloBias

    model = "sheth01" if definition == "fof" else "tinker10"
    with _using(cosmology, f"The halo bias at z = {redshift:g}"):
        return haloBias(10**LOG_MASS * cosmology.h, redshift, mdef=definition, model=model)


@contextlib.contextmanager
def _using(cosmology: Cosmology, purpose: str) -> Iterator[None]:
    from colossus.cosmology import cosmology as shared

    with _LOCK:
        previous = shared.current_cosmo
        try:
            shared.setCurrent(_colossus_cosmology(cosmology))
            yield
        except Exception as error:  # colossus raises nothing more specific
            raise NotApplicableError(
                f"{purpose} is outside what colossus can compute: {error} Choose another model."
            ) from None
        finally:
            shared.setCurrent(previous)


@functools.lru_cache(maxsize=8)
def _colossus_cosmology(cosmology: Cosmology) -> Any:
    from colossus.cosmology.cosmology import Cosmology as ColossusCosmology

    return ColossusCosmology(
        name="sfhdask",
        H0=100 * cosmology.h,
        Om0=cosmology.omega_m,
        Ob0=cosmology.omega_b,
        sigma8=cosmology.sigma8,
        ns=cosmology.n_s,
        relspecies=False,
        persistence="",
    )


def _definition(description: Description) -> str:
    if description.halo_mass_definition is None:
        raise NotApplicableError(
            "A halo model needs the catalogue's halo mass definition, which is not recorded. "
            'State it, as in CGPD(mixtures, halo_mass_definition="200c").'
        )
    return description.halo_mass_definition


def _setting(description: Description) -> tuple[Cosmology, str]:
    cosmology = description.cosmology
    if cosmology is None or None in (cosmology.omega_b, cosmology.sigma8, cosmology.n_s):
        raise NotApplicableError(
            "A halo model needs a cosmology with omega_b, sigma8 and n_s, which the catalogue "
            "does not record. State it, as in CGPD(mixtures, cosmology=sfhdask.Cosmology(...))."
        )
    return cosmology, _definition(description)
