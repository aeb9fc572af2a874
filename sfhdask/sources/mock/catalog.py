"""A seeded mock catalogue of any size, for demonstrations, tests and benchmarks."""

import functools
import operator
from collections.abc import Sequence

import numpy as np
import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.catalog.row_counts import RowCounts
from sfhdask.catalog.schema import GROUPS, SCHEMAS, Group
from sfhdask.catalog.store import check_holds_nothing_real, default_chunk_rows, write_catalog
from sfhdask.compute.columns import lazy_columns
from sfhdask.errors import SfhdaskError, suggest
from sfhdask.sources.mock.galaxies import MADE, N_STEPS, MockGroup, time_grid
from sfhdask.sources.mock.halos import CENTRAL_SHARE, COSMOLOGY, HALO_DENSITY, Halos, least_mass
from sfhdask.store.location import PathLike, locate
from sfhdask.store.output import claim
from sfhdask.variables import Schema

_MOST_GALAXIES = 3 * 10**9  # so that the product of two row numbers fits in int64
_MOST_REDSHIFTS = 1000
_HIGHEST_REDSHIFT = 6


def mock_catalog(
    galaxies: int,
    *,
    seed: int = 0,
    redshifts: int | Sequence[float] = 3,
    only: Group | None = None,
    chunk_size: int | None = None,
) -> xr.DataTree:
    """A lazy mock catalogue.

    Parameters
    ----------
    galaxies
        How many histories to make, and as many rows of the population.
    redshifts
        A list, or how many to take from z = 0 on. They share the population evenly.
    seed, only, chunk_size
        The random seed, one group to keep, and the rows in a chunk, which change no value.

    Examples
    --------
    >>> sfhdask.mock_catalog(1000)["histories"]["sfr_full"].shape
    (1000, 48)
    """
    _check(galaxies, seed, only, chunk_size)
    chosen = {"histories": [0.0], "population": _list_redshifts(redshifts)}
    return xr.DataTree.from_dict(
        {
            group: _mock_group(group, int(galaxies), seed, chosen[group], chunk_size)
            for group in ([only] if only else GROUPS)
        }
    )


def write_mock(
    path: PathLike,
    *,
    galaxies: int,
    seed: int = 0,
    redshifts: int | Sequence[float] = 3,
    only: Group | None = None,
    chunk_size: int | None = None,
    overwrite: bool = False,
) -> PathLike:
    """Store :func:`mock_catalog` and return ``path``. An interrupted call resumes when repeated.

    Parameters
    ----------
    path, overwrite
        The store to write, and whether it may replace an earlier mock. Real data are refused.
    galaxies, seed, redshifts, only, chunk_size
        As in ``mock_catalog``.

    Examples
    --------
    >>> sfhdask.write_mock("small.zarr", galaxies=1000)
    'small.zarr'
    """
    catalog = mock_catalog(
        galaxies, seed=seed, redshifts=redshifts, only=only, chunk_size=chunk_size
    )
    groups = {name: node.to_dataset() for name, node in catalog.children.items()}
    recipe = {
        "source_format": "mock",
        "galaxies": galaxies,
        "seed": seed,
        "redshifts": redshifts,
        "only": only,
        "chunk_size": chunk_size,
    }
    check_holds_nothing_real(locate(path))
    with claim(path, "catalog", dict.fromkeys(groups, recipe), overwrite=overwrite) as output:
        write_catalog(output, groups)
    return path


def _mock_group(
    group: Group, n_rows: int, seed: int, redshifts: list[float], chunk_size: int | None
) -> xr.Dataset:
    with_histories = group == "histories"
    each, spare = divmod(n_rows, len(redshifts))
    snapshots = tuple(Halos(z, each + (i < spare)) for i, z in enumerate(redshifts[:n_rows]))
    volume = CENTRAL_SHARE * n_rows / len(snapshots) / HALO_DENSITY
    attrs = Description(
        simulation="mock",
        is_mock=True,
        cosmology=COSMOLOGY,
        volume=volume,
        box_size=volume ** (1 / 3),
        halo_mass_definition="vir",
        particle_mass=float(max(map(least_mass, redshifts))) / 100,
        source_format="mock",
        options={"seed": seed},
    ).to_attrs()
    attrs |= RowCounts.listing({halos.redshift: halos.n_rows for halos in snapshots}).to_attrs()
    schema = Schema(*(v for v in SCHEMAS[group].values() if v.name in MADE))
    columns = lazy_columns(
        MockGroup(snapshots, seed, with_histories, volume ** (1 / 3)),
        schema,
        n_rows=n_rows,
        chunk_rows=chunk_size or default_chunk_rows(N_STEPS if with_histories else 1),
        n_steps=N_STEPS,
        label="mock",
    )
    if with_histories:
        return schema.dataset(columns | time_grid(0).coords, attrs)
    counts = functools.reduce(operator.add, (halos.counts() for halos in snapshots))
    return schema.dataset(columns, attrs | counts.to_attrs())


def _list_redshifts(redshifts: int | Sequence[float]) -> list[float]:
    """Whole numbers while there are few, and otherwise even steps up to the highest."""
    if isinstance(redshifts, int | np.integer):
        if not 1 <= redshifts <= _MOST_REDSHIFTS:
            raise SfhdaskError(f"redshifts is {redshifts}. Ask for 1 to {_MOST_REDSHIFTS}.")
        return np.linspace(0, min(redshifts - 1, _HIGHEST_REDSHIFT), redshifts).round(4).tolist()
    listed = np.unique(np.asarray(redshifts, float)).tolist()
    if not listed or not all(0 <= z <= _HIGHEST_REDSHIFT for z in listed):
        raise SfhdaskError(f"redshifts is {listed}. List some from 0 to {_HIGHEST_REDSHIFT}.")
    return listed


def _check(galaxies: int, seed: int, only: str | None, chunk_size: int | None) -> None:
    if not 1 <= galaxies <= _MOST_GALAXIES:
        raise SfhdaskError(f"galaxies is {galaxies:,}. Ask for 1 to {_MOST_GALAXIES:,}.")
    if seed < 0:
        raise SfhdaskError(f"seed is {seed}. Give a whole number that is zero or more.")
    if only is not None and only not in GROUPS:
        raise SfhdaskError(f"A catalogue has no group {only!r}. {suggest(only, GROUPS)}")
    if chunk_size is not None and chunk_size < 1:
        raise SfhdaskError(f"chunk_size is {chunk_size}. Give a positive number of rows.")
