"""The mock to beat: give each halo the galaxies of the most similar one that is known."""

from collections.abc import Mapping

import numpy as np

from sfhdask.catalog.halo_properties import LOG_COLUMN, as_feature
from sfhdask.catalog.schema import POSITIONS
from sfhdask.distribution.validation.parts import HOST, Fold
from sfhdask.store.pieces import Columns


def halo_features(hosts: Columns, definitions: Mapping[str, str]) -> np.ndarray:
    """Mass and the other properties as (halo, feature), with NaN for any that is unusable."""
    definitions = {"host_halo_mass": LOG_COLUMN, **definitions}
    return np.column_stack([as_feature(how, hosts[name]) for name, how in definitions.items()])


def nearest_halos(
    known: Columns, hosts: Columns, definitions: Mapping[str, str], seed: int
) -> np.ndarray:
    """For each of the ``hosts``, the most similar ``known`` one, or -1 if it lacks a property."""
    from scipy.spatial import KDTree

    random = np.random.default_rng(seed)
    theirs, ours = (halo_features(each, definitions) for each in (known, hosts))
    lenders, takers = (np.flatnonzero(np.isfinite(f).all(axis=1)) for f in (theirs, ours))
    scale = np.maximum(theirs[lenders].std(axis=0), 1e-6)
    # Masses come in whole particles. Without a nudge, one halo would lend to all of its mass.
    theirs, ours = (f / scale + random.normal(0, 1e-4, f.shape) for f in (theirs, ours))
    nearest = np.full(len(ours), -1)
    nearest[takers] = lenders[KDTree(theirs[lenders]).query(ours[takers])[1]]
    return nearest


def copy_galaxies(known: Fold, hosts: Columns, nearest: np.ndarray) -> Columns:
    """Each host gets the galaxies of its ``nearest`` halo, placed as they were there."""
    starts = np.searchsorted(known.galaxies[HOST], nearest)
    counts = np.searchsorted(known.galaxies[HOST], nearest, "right") - starts
    rows = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
    copies = {name: values[rows] for name, values in known.galaxies.items()}
    lender, copies[HOST] = copies[HOST], np.repeat(np.arange(len(nearest)), counts)
    for name in set(POSITIONS).intersection(copies):
        copies[name] = copies[name] - known.hosts[name][lender] + hosts[name][copies[HOST]]
    return copies
