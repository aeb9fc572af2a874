"""Joint mixtures, conditioned on the mass of the host."""

from collections.abc import Mapping

import numpy as np

from sfhdask.distribution.gaussians import Gaussians, outer
from sfhdask.distribution.joint.schema import PIVOT
from sfhdask.distribution.occupants.occupants import Occupants, seen_range


def joint_occupants(joint: Mapping[str, np.ndarray], z: int) -> list[Occupants]:
    """Each role at one of the redshifts, from the arrays of the ``JOINT`` schema."""
    masses, edges = joint["mass_cell"], np.append(joint["mass_low"], joint["mass_high"][-1])
    bins = np.searchsorted(edges, masses) - 1
    seen = np.bincount(bins, joint["n_halos"][z] + joint["n_galaxies"][z].sum(axis=0)) > 0
    roles = []
    for r, role in enumerate(joint["role"].tolist()):
        used = joint["weights"][z, r] > 0
        used[0] = True  # a role without galaxies keeps a component, with no share
        weights, means, covariances, states = (
            joint[name][z, r, used] for name in ("weights", "means", "covariances", "states")
        )
        of_mass = Gaussians(means[:, :1] - PIVOT, covariances[:, :1, :1])
        slopes = covariances[:, 1:, 0] / covariances[:, :1, 0]
        occupants = Occupants(
            role=role,
            masses=masses,
            mass_range=seen_range(seen, edges),
            shares=of_mass.shares(weights, masses[:, None] - PIVOT).T,
            intercepts=means[:, 1:] - slopes * of_mass.means,
            slopes=slopes,
            covariances=covariances[:, 1:, 1:] - outer(slopes, covariances[:, 1:, 0]),
            states=states[:, 1:],
            low=joint["lowest"][z, r, bins, 1:],
            high=joint["highest"][z, r, bins, 1:],
            occupancy=joint["occupancy"][z, r],
            occupancy_terms=joint["occupancy_terms"][z, r],
            excess_pairs=joint["excess_pairs"][z, r],
            n_halos=joint["n_halos"][z],
            n_galaxies=joint["n_galaxies"][z, r],
        )
        roles.append(occupants)
    return roles
