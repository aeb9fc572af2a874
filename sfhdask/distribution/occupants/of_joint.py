"""Joint mixtures, conditioned on the mass of the host."""

from collections.abc import Mapping

import numpy as np

from sfhdask.distribution.gaussians import Gaussians, outer
from sfhdask.distribution.joint.schema import JOINT, PIVOT
from sfhdask.distribution.occupants.occupants import Occupants, seen_range


def joint_occupants(joint: Mapping[str, np.ndarray], z: int) -> list[Occupants]:
    """Each role at one of the redshifts, from the arrays of the ``JOINT`` schema."""
    masses, edges = joint["mass_cell"], np.append(joint["mass_low"], joint["mass_high"][-1])
    names = [name for name in joint if JOINT[name].dims[:2] == ("redshift", "role")]
    return [
        conditioned(
            {name: joint[name][z, r] for name in names}, role, masses, edges, joint["n_halos"][z]
        )
        for r, role in enumerate(joint["role"].tolist())
    ]


def conditioned(
    fit: Mapping[str, np.ndarray],
    role: str,
    masses: np.ndarray,
    mass_edges: np.ndarray,
    n_halos: np.ndarray,
) -> Occupants:
    """From the variables that ``JOINT`` has for one redshift and role."""
    bins, used = np.searchsorted(mass_edges, masses) - 1, fit["weights"] > 0
    used[0] = True  # a role without galaxies keeps a component, with no share
    weights, means, covariances, states = (
        fit[name][used] for name in ("weights", "means", "covariances", "states")
    )
    of_mass = Gaussians(means[:, :1] - PIVOT, covariances[:, :1, :1])
    slopes = covariances[:, 1:, 0] / covariances[:, :1, 0]
    return Occupants(
        role=role,
        masses=masses,
        mass_range=seen_range(np.bincount(bins, n_halos + fit["n_galaxies"]) > 0, mass_edges),
        shares=of_mass.shares(weights, masses[:, None] - PIVOT).T,
        intercepts=means[:, 1:] - slopes * of_mass.means,
        slopes=slopes,
        covariances=covariances[:, 1:, 1:] - outer(slopes, covariances[:, 1:, 0]),
        states=states[:, 1:],
        low=fit["lowest"][bins, 1:],
        high=fit["highest"][bins, 1:],
        highest_ssfr=fit["highest_ssfr"][bins],
        occupancy=fit["occupancy"],
        occupancy_terms=fit["occupancy_terms"],
        excess_pairs=fit["excess_pairs"],
        n_halos=n_halos,
        n_galaxies=fit["n_galaxies"],
    )
