"""``CGPD.populate``: check its options, and draw each of the model's populations."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import xarray as xr

from sfhdask.distribution.mocks.histories import HistoryShape, with_histories
from sfhdask.distribution.mocks.populate import halo_columns, one_row_per_galaxy, one_row_per_halo
from sfhdask.distribution.mocks.sampler import DrawStatus
from sfhdask.errors import SfhdaskError
from sfhdask.variables import GALAXY

if TYPE_CHECKING:
    from sfhdask.distribution.model.cgpd import CGPD


def populate(
    model: "CGPD",
    halos: Any,
    *,
    redshift: Any = None,
    given: str | Sequence[str] = (),
    per: Literal["halo", "galaxy"] = "halo",
    seed: int = 0,
    extrapolate: bool = False,
    clip: bool = True,
    history_from: HistoryShape = "auto",
) -> xr.Dataset:
    """Draw galaxies onto halos, lazily if they are lazy, and the same for any chunking.

    ``halos`` has ``host_halo_mass`` (or ``halo_mass``) in Msun and ``redshift``, or is an array
    of masses. With ``per="halo"`` every row is kept, and one without a galaxy holds NaN. With
    ``per="galaxy"``, which satellites need, each galaxy has a row and a ``halo_index``.

    ``given`` names properties that ``halos`` already holds. Each row is then a known galaxy,
    whose other properties are drawn to suit them. With ``clip``, draws stay within the range
    of the real galaxies in the surrounding bins.
    """
    given = [given] if isinstance(given, str) else list(given)
    if given:
        model.components.marginal(*given)  # checks the names
    if per not in ("halo", "galaxy") or (given and per == "galaxy"):
        raise SfhdaskError(
            'per must be "halo" or "galaxy". With given properties each row is a galaxy '
            "already, so leave it out."
        )
    if not isinstance(seed, Integral) or seed < 0:
        raise SfhdaskError(f"seed is {seed!r}. Give a whole number, zero or more.")
    hosts = halo_columns(halos, redshift, given, model.description.halo_mass_definition)
    options: dict[str, Any] = {"seed": seed, "extrapolate": extrapolate, "clip": clip}
    if per == "galaxy":
        parts = [one_row_per_galaxy(part, hosts, **options) for part in model.parts]
        galaxies = xr.concat(parts, GALAXY)
    elif given and "is_central" in hosts and len(model.parts) == 2:
        first, second = (one_row_per_halo(p, hosts, given, **options) for p in model.parts)
        galaxies = first.where(first["status"] != DrawStatus.OTHER_ROLE.value, second)
    else:
        galaxies = one_row_per_halo(model.components, hosts, given, **options)
    galaxies.attrs = _drawn_attrs(model) | options
    return with_histories(galaxies, model.populations[0], history_from)


def _drawn_attrs(model: "CGPD") -> dict[str, Any]:
    attrs = model.populations[0].attrs
    shared = "cosmology", "halo_mass_definition"
    kept = {name: attrs[name] for name in shared if name in attrs}
    return kept | {"is_mock": True, "selection": model.selection}
