"""``sfhdask populate``: from a store of halos to a mock catalogue, a chunk at a time."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.catalog.halo_properties import halo_values, host_mass_name
from sfhdask.catalog.hosts import redshifts
from sfhdask.catalog.row_counts import RowCounts
from sfhdask.catalog.schema import HISTORIES, as_dataset
from sfhdask.catalog.snapshots import count_rows, nearest_snapshot
from sfhdask.catalog.store import (
    check_holds_nothing_real,
    default_chunk_rows,
    open_catalog,
    write_catalog,
)
from sfhdask.compute.passes import compute, finish
from sfhdask.compute.reduction import Chunk, Reduction, add, chunk_lengths
from sfhdask.distribution.lines.kinds import Line
from sfhdask.distribution.lines.published import find_line
from sfhdask.distribution.model.cgpd import CGPD
from sfhdask.errors import SfhdaskError, TooFewGalaxiesError
from sfhdask.options import MassFloor, Option, Seed, checking_options
from sfhdask.store.digest import digest
from sfhdask.store.fingerprint import fingerprints
from sfhdask.store.location import PathLike, locate
from sfhdask.store.output import claim
from sfhdask.store.reading import finished_record
from sfhdask.variables import GALAXY

_INHERITED = "cosmology", "halo_mass_definition"


@checking_options
def populate(
    model: CGPD | PathLike,
    halos: PathLike,
    *,
    out: PathLike,
    lines: Sequence[Line | str] | Line | str = (),
    redshift: Option[float | None] = None,
    min_halo_mass: Option[MassFloor] = 0,
    extrapolate: Option[bool] = False,
    seed: Option[Seed] = 0,
    overwrite: bool = False,
) -> xr.DataTree:
    """Draw a model's galaxies onto a store of halos, write them as a mock catalogue, and open it.

    Memory follows the chunk. The same call resumes one that was interrupted. A model that was
    fitted to histories also gives the group "histories".

    Parameters
    ----------
    model
        A ``CGPD``, its file, or the folder of a run.
    halos
        A catalogue. Only its hosts are used, and the mock's ``halo_index`` is a host's row in it.
    out, overwrite
        The store to write, and whether it may replace an earlier mock. Real data are refused.
    redshift, min_halo_mass
        Populate only this snapshot, and only halos of at least this many Msun.
    lines, extrapolate, seed
        As in ``CGPD.populate``.

    Examples
    --------
    >>> model = sfhdask.CGPD.fit(population, properties=["stellar_mass"], max_components=2)
    >>> mock = sfhdask.populate(model, "mock.zarr", out="drawn.zarr", redshift=0)
    >>> mock["population"].attrs["is_mock"]
    True
    """
    model = model if isinstance(model, CGPD) else CGPD.load(model)
    source = as_dataset(open_catalog(halos), "population")
    if locate(out) == locate(halos):
        raise SfhdaskError(f"{out} holds the halos. Choose another output.")
    check_holds_nothing_real(locate(out))
    relations = [find_line(line) for line in ([lines] if isinstance(lines, str | Line) else lines)]
    options: dict[str, Any] = {"seed": seed, "extrapolate": extrapolate}
    choices = options | {"redshift": redshift, "min_halo_mass": min_halo_mass}
    recipe = choices | {
        "source_format": "mock",
        "model": digest([model.halo_definitions, model.orbit, *map(_contents, model.populations)]),
        "halos": digest(_fingerprints(locate(halos))),
        "lines": digest([repr(line) for line in relations]),
    }
    has_histories = "time" in model.populations[0].variables
    names = ["population", "histories"] if has_histories else ["population"]
    with claim(out, "catalog", dict.fromkeys(names, recipe), overwrite=overwrite) as output:
        snapshot = (
            None if redshift is None else nearest_snapshot(finish(count_rows(source)), redshift)
        )
        hosts = _hosts(model, source, snapshot, min_halo_mass, output.scratch("population"))
        mock = model.populate(hosts, per="galaxy", lines=relations, **options)
        if not mock.sizes[GALAXY]:
            raise TooFewGalaxiesError(
                f"No galaxy was drawn onto {halos}. Check that it has hosts above --min-halo-mass."
            )
        choices["lines"] = [line.name for line in relations]
        mock.attrs = _describe(model, source, mock, snapshot, choices)
        mock.attrs["left_out"] = _left_empty(source, snapshot, min_halo_mass)
        write_catalog(output, _groups(model, mock))
    return open_catalog(out)


def _contents(population: xr.Dataset) -> dict[str, Any]:
    arrays = {str(name): variable.values for name, variable in population.variables.items()}
    numbers = {n: zlib.crc32(a.tobytes()) for n, a in arrays.items() if a.dtype.kind in "biuf"}
    return numbers | {"properties": arrays["property"].tolist()}


def _fingerprints(url: str) -> dict[str, Any]:
    return fingerprints(url, "population", finished_record(url, "catalog").groups["population"])


def _hosts(
    model: CGPD, halos: xr.Dataset, snapshot: float | None, least: float, scratch: str
) -> xr.Dataset:
    """With the model's halo properties, found while all are there, and only the wanted as hosts."""
    halos = halos.drop_vars("host_id", errors="ignore")
    known = {k: v for k, v in model.description.to_attrs().items() if k in _INHERITED}
    halos = halos.assign_attrs(known | halos.attrs)
    halos = halos.assign(finish(halo_values(halos, model.halo_definitions, scratch)))
    is_host = _is_host(halos, snapshot) & (halos[host_mass_name(halos)].variable >= least)
    rows = default_chunk_rows(model.populations[0].sizes.get("time", 1))
    return halos.assign(is_central=is_host).chunk({GALAXY: min(rows, max(chunk_lengths(halos)))})


def _is_host(halos: xr.Dataset, snapshot: float | None) -> xr.Variable:
    redshift = redshifts(halos)
    is_wanted = redshift.notnull() if snapshot is None else redshift.astype(np.float32) == snapshot
    return is_wanted & (halos["is_central"].variable != 0) if "is_central" in halos else is_wanted


def _left_empty(halos: xr.Dataset, snapshot: float | None, least: float) -> dict[str, int]:
    def count(hosts: Chunk) -> dict[str, int]:
        is_usable = (hosts["mass"] > 0) & (hosts["mass"] < np.inf)
        return {
            "halos without a usable mass": int(np.sum(~is_usable)),
            "halos below the least mass": int(np.sum(is_usable & (hosts["mass"] < least))),
        }

    masses = {"mass": halos[host_mass_name(halos)]}
    counting = Reduction(count, add, name="count-empty")
    counts = compute(counting.over_galaxies(masses, sample=_is_host(halos, snapshot)))
    return {reason: n for reason, n in counts.items() if n}


def _describe(
    model: CGPD,
    halos: xr.Dataset,
    mock: xr.Dataset,
    snapshot: float | None,
    choices: dict[str, Any],
) -> dict[str, Any]:
    """The box is that of the halos, and the galaxies' conventions are the model's."""
    box, source = Description.from_attrs(halos.attrs), model.description
    description = Description(
        simulation=f"mock of {source.simulation or 'a model'} on {box.simulation or 'halos'}",
        is_mock=True,
        cosmology=box.cosmology or source.cosmology,
        volume=box.volume,
        box_size=box.box_size,
        halo_mass_definition=box.halo_mass_definition or source.halo_mass_definition,
        h2_includes_helium=source.h2_includes_helium,
        sampling=box.sampling,
        particle_mass=box.particle_mass,
        resolved_stellar_mass=source.resolved_stellar_mass,
        source_format="populate",
        options=choices | {"selection": model.selection},
    )
    snapshots = [snapshot] if snapshot is not None else finish(count_rows(halos)).by_redshift
    if snapshots and len(snapshots) == 1:
        rows = RowCounts.listing(dict.fromkeys(snapshots, mock.sizes[GALAXY]))
    else:
        rows = finish(count_rows(mock))  # at the cost of drawing it once more
    attrs = description.to_attrs() | rows.to_attrs()
    if counts := HaloCounts.from_attrs(halos.attrs):
        kept = {z: n for z, n in counts.by_redshift.items() if snapshot in (None, np.float32(z))}
        attrs |= HaloCounts(kept).to_attrs()
    return attrs


def _groups(model: CGPD, mock: xr.Dataset) -> dict[str, xr.Dataset]:
    if "sfr_history" not in mock:
        return {"population": mock}
    fitted = model.populations[0]
    name = f"sfr_{fitted['donor_history'].item() if 'donor_sfr' in fitted else 'full'}"
    population = mock.drop_dims("time")
    histories = mock.drop_vars("sfr_history").assign(
        {name: HISTORIES[name].wrap(mock["sfr_history"])}
    )
    return {"population": population, "histories": histories}
