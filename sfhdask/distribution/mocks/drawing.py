"""``CGPD.populate``: check its options, and set up the draw."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import xarray as xr

from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.joint.training import ORBIT_VECTORS
from sfhdask.distribution.lines.kinds import Line
from sfhdask.distribution.mocks.histories import HistoryShape, with_histories
from sfhdask.distribution.mocks.luminosities import label_luminosities
from sfhdask.distribution.mocks.populate import halo_columns, one_row_per_galaxy, one_row_per_halo
from sfhdask.distribution.mocks.sampler import Sampler
from sfhdask.distribution.model.lines import checked_lines
from sfhdask.errors import NotApplicableError, SfhdaskError

if TYPE_CHECKING:
    from sfhdask.distribution.model.cgpd import CGPD


def populate(
    model: "CGPD",
    halos: Any,
    *,
    redshift: Any = None,
    given: str | Sequence[str] = (),
    per: Literal["halo", "galaxy"] | None = None,
    lines: Sequence[Line | str] | Line | str = (),
    seed: int = 0,
    extrapolate: bool = False,
    clip: bool = True,
    history_from: HistoryShape = "auto",
) -> xr.Dataset:
    """Draw galaxies onto halos, lazily if they are lazy, and the same for any chunking.

    Parameters
    ----------
    halos, redshift
        A dataset with ``host_halo_mass`` (or ``halo_mass``) in Msun, ``redshift`` and the model's
        ``halo_properties``; or an array of masses. Given positions and velocities, the galaxies
        get theirs too, wrapped into the attribute ``box_size``.
    per
        "galaxy" gives each galaxy a row, with its ``halo_index``, and is the default if a halo
        can hold several. "halo" keeps every row, with NaN where there is no galaxy.
    given
        Properties that ``halos`` already holds. Each row is then a known galaxy, whose other
        properties are drawn to suit them.
    lines
        Each adds ``luminosity_NAME``, in Lsun, with the relation's scatter.
    extrapolate
        Accept halos outside the fitted range, and redshifts in a wide gap.
    clip
        Keep draws, and their sSFR, within the range of the real galaxies in hosts of like mass.
    seed, history_from
        Of the draw; and how a model with history properties makes ``sfr_history``.
    """
    given = (given,) if isinstance(given, str) else tuple(given)
    if given:
        model.components.marginal(*given)  # checks the names
    if per not in ("halo", "galaxy", None) or (given and per == "galaxy"):
        raise SfhdaskError(
            'per must be "halo" or "galaxy". With given properties each row is a galaxy '
            "already, so leave it out."
        )
    several = not given and _holds_several(model)
    if several and per == "halo":
        raise SfhdaskError(
            f"A halo can hold several of the model's galaxies ({model.selection}), which one row "
            'cannot. Pass per="galaxy".'
        )
    hosts = halo_columns(halos, redshift, given, model.description, model.halo_definitions)
    options: dict[str, Any] = {"seed": seed, "extrapolate": extrapolate, "clip": clip}
    sampler = sampler_for(model, hosts, given=given, lines=lines, **options)
    draw = one_row_per_galaxy if several or per == "galaxy" else one_row_per_halo
    galaxies = draw(sampler, hosts)
    galaxies.attrs = drawn_attrs(model, sampler)
    label_luminosities(galaxies, sampler.lines, model, hosts)
    return with_histories(galaxies, model.populations[0], history_from)


def sampler_for(
    model: "CGPD",
    halos: xr.Dataset,
    *,
    given: tuple[str, ...] = (),
    lines: Sequence[Line | str] | Line | str = (),
    seed: int = 0,
    **options: Any,
) -> Sampler:
    """For the chunks of what ``halo_columns`` returns."""
    if not isinstance(seed, Integral) or seed < 0:
        raise SfhdaskError(f"seed is {seed!r}. Give a whole number, zero or more.")
    if model.components.no_halos and not given:
        raise NotApplicableError(model.components.no_halos)
    # A central is where its host is. Any other galaxy needs a fitted orbit.
    placeable = model.orbit if _holds_several(model) else ORBIT_VECTORS
    return Sampler(
        model.snapshots,
        tuple(selection.role for selection in model.components.selections),
        model.components.properties,
        model.halo_definitions,
        model.orbit,
        seed=int(seed),
        given=given,
        lines=tuple(checked_lines(model, lines)),
        placed=tuple(part for part in placeable if set(ORBIT_VECTORS[part]) <= set(halos)),
        box_size=halos.attrs.get("box_size"),
        **options,
    )


def drawn_attrs(model: "CGPD", sampler: Sampler) -> dict[str, Any]:
    attrs = model.populations[0].attrs
    shared = "cosmology", "halo_mass_definition", "h2_includes_helium"
    kept = {name: attrs[name] for name in shared if name in attrs}
    kept |= {"box_size": sampler.box_size} if sampler.box_size else {}
    options = {name: getattr(sampler, name) for name in ("seed", "extrapolate", "clip")}
    return kept | {"is_mock": True, "selection": model.selection} | options


def _holds_several(model: "CGPD") -> bool:
    components = model.components
    roles = {selection.role for selection in components.selections}
    if None in roles and components.n_halos is not None:
        return ratio(components.counts.sum(-1), components.n_halos, otherwise=0).max() > 1 + 1e-9
    return "satellites" in roles
