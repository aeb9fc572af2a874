"""Gather the fits of all redshifts and roles into arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sfhdask.distribution.joint.census import Cells
from sfhdask.distribution.joint.schema import ROLES
from sfhdask.distribution.joint.training import Training


def gather(
    fits: Mapping[tuple[int, int], dict[str, np.ndarray]],
    sums: np.ndarray,
    n_halos: np.ndarray,
    training: Training,
) -> dict[str, Any]:
    """``sums`` are those of the census."""
    rule, size = training.rule, len(training.variables)
    cells, roles = Cells(rule.bins), sorted({role for _, role in fits})
    count, n_cells = max(len(fit["weights"]) for fit in fits.values()), len(cells.centres)
    blanks: dict[str, np.ndarray] = {
        "weights": np.zeros(count),
        "means": np.zeros((count, size)),
        "covariances": np.tile(np.eye(size), (count, 1, 1)),
        "states": np.zeros((count, size), np.uint8),
        **dict.fromkeys(["lowest", "highest"], np.zeros((rule.bins.shape[1], size))),
        "highest_ssfr": np.full(rule.bins.shape[1], np.inf),
        **dict.fromkeys(["occupancy", "excess_pairs", "n_galaxies"], np.zeros(n_cells)),
        "occupancy_terms": np.zeros((n_cells, 1 + len(training.halo_properties))),
        "n_training": np.array(0),
    }
    shape = rule.bins.shape[0], len(roles)
    result: dict[str, Any] = {n: np.full((*shape, *b.shape), b) for n, b in blanks.items()}
    for (z, role), fit in fits.items():
        for name, values in fit.items():
            result[name][z, roles.index(role), *map(slice, values.shape)] = values

    binned = cells.by_bin(sums, axis=2)
    result |= rule.bins.coords | rule.properties.coords
    result |= {
        "role": np.array(ROLES)[roles],
        "variable": np.array(training.variables),
        "mass_cell": cells.centres,
        "n_halos": n_halos,
        "fitted_sum": binned[:, roles, :, :-1],
        "remainder_sum": binned[:, -2, :, :-1],
        "remainder_count": binned[:, -2, :, -1],
        "unbinned_sum": binned[:, -1, :, :-1].sum(axis=1),
        "unbinned_count": binned[:, -1, :, -1].sum(axis=1),
    }
    return result | (rule.reweighting.variables if rule.reweighting else {})
