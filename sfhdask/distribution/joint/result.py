"""Gather the fits of all redshifts and roles into arrays, and make them keep the linear totals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sfhdask.distribution.gaussians import Normals
from sfhdask.distribution.joint.census import Cells
from sfhdask.distribution.joint.schema import ROLES
from sfhdask.distribution.joint.training import Training
from sfhdask.distribution.occupants.occupants import Occupants
from sfhdask.distribution.occupants.of_joint import joint_occupants

_MOST_SHIFT = 0.3  # dex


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
    blanks = {
        "weights": np.zeros(count),
        "means": np.zeros((count, size)),
        "covariances": np.tile(np.eye(size), (count, 1, 1)),
        "states": np.zeros((count, size), np.uint8),
        **dict.fromkeys(["lowest", "highest"], np.zeros((rule.bins.shape[1], size))),
        **dict.fromkeys(["occupancy", "excess_pairs"], np.zeros(n_cells)),
        "occupancy_terms": np.zeros((n_cells, 1 + len(training.halo_properties))),
        "n_training": np.array(0),
        "shift": np.zeros(len(rule.properties.names)),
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
        "n_galaxies": sums[:, roles][..., -2],
        "fitted_sum": binned[:, roles, :, :-2],
        "remainder_sum": binned[:, -2, :, :-2],
        "remainder_count": binned[:, -2, :, -2],
        "unbinned_sum": binned[:, -1, :, :-2].sum(axis=1),
        "unbinned_count": binned[:, -1, :, -2].sum(axis=1),
    }
    first = 1 + len(training.halo_properties)
    for z, role in fits:
        place = z, roles.index(role)
        occupants, totals = joint_occupants(result, z)[place[1]], result["fitted_sum"][place]
        shift = _shift(occupants, rule.bins.mass_edges, totals.sum(axis=0), rule.properties.logged)
        own = slice(first, first + len(shift))
        result["means"][place][:, own] += shift * (result["states"][place][:, own] == 0)
        result["shift"][place] = shift
    return result | (rule.reweighting.variables if rule.reweighting else {})


def _shift(
    occupants: Occupants, mass_edges: np.ndarray, totals: np.ndarray, logged: tuple[bool, ...]
) -> np.ndarray:
    """EM matches the moments of logarithms, so the sums of the values are off by a little."""
    binned, shift = occupants.in_bins(mass_edges), np.zeros(len(totals))
    for i in np.flatnonzero(np.array(logged) & (totals > 0)):
        counts, normals = binned.of_variable(occupants.n_features + i)
        fields = np.broadcast_arrays(normals.mean, normals.sigma, normals.low, normals.high)
        as_one = Normals(*(values[counts > 0] for values in fields))
        shift[i] = as_one.shift_to(counts[counts > 0], totals[i], _MOST_SHIFT)
    return shift
