"""The task that fits the centrals, or the satellites, of one redshift."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sfhdask.distribution.joint import occupation
from sfhdask.distribution.joint.calibration import Fit, Measured, Quenched, calibrate
from sfhdask.distribution.joint.census import Cells, has_ssfr
from sfhdask.distribution.joint.learning import learn, ranges
from sfhdask.distribution.joint.schema import ROLES, SSFR_TERMS
from sfhdask.distribution.joint.training import KEY_ROWS, Kind
from sfhdask.distribution.mixtures.grouping import Filed
from sfhdask.distribution.mixtures.rows import RowRule
from sfhdask.distribution.occupants.occupants import InBins
from sfhdask.distribution.occupants.of_joint import conditioned
from sfhdask.errors import TooFewGalaxiesError


@dataclass(frozen=True)
class Role:
    """Its training rows, and its part of the census."""

    z: int
    index: int
    filed: Filed
    sums: np.ndarray
    square_sums: np.ndarray
    histograms: np.ndarray
    n_halos: np.ndarray

    @classmethod
    def of(
        cls, z: int, index: int, filed: Filed, census: dict[str, Any], n_halos: np.ndarray
    ) -> Role:
        kinds = np.arange(Kind.SATELLITES, len(Kind)) if index else np.array([Kind.CENTRALS])
        own = filed[np.isin(filed.blocks["bin"], z * len(Kind) + kinds)]
        histograms = census["histograms"].get(z, np.zeros((0, len(ROLES))))[:, index]
        sums, square_sums = (census[name][z, index] for name in ("sums", "square_sums"))
        return cls(z, index, own, sums, square_sums, histograms, n_halos[z])


def fit_role(
    rule: RowRule, n_features: int, most: int, seed: int, role: Role
) -> dict[tuple[int, int], Fit]:
    """Its variables of the ``JOINT`` schema, under the indices of its redshift and role."""
    by_kind = {index % len(Kind): rows for index, rows in role.filed.read().items()}
    n_given, nothing = 1 + n_features, np.zeros((role.filed.width, 0), np.float32)
    galaxies, halos = (by_kind.get(kind, nothing) for kind in (role.index, Kind.HALOS))
    # A row whose host's properties are unknown has been counted, but teaches nothing.
    galaxies, halos = (r[:, np.isfinite(r[1 : 1 + n_given]).all(axis=0)] for r in (galaxies, halos))
    if not galaxies.shape[1]:
        raise TooFewGalaxiesError(
            f"None of the {ROLES[role.index]} at z = {rule.bins.redshifts[role.z]:g} has a host "
            "whose halo_properties are known. Satellites find theirs through host_id and galaxy_id."
        )
    rows, masses, edges = galaxies[:-KEY_ROWS], Cells(rule.bins).centres, rule.bins.mass_edges
    is_central, n_galaxies = role.index == Kind.CENTRALS, role.sums[:, -1]
    mean = occupation.central_occupancy if is_central else occupation.satellite_occupancy
    fit = learn(rows, n_given, most, seed, share_hosts=not is_central)
    fit |= ranges(rows, n_given, edges)
    fit |= {
        "highest_ssfr": _highest_ssfr(rule, rows, n_given),
        "n_training": np.array(rows.shape[1]),
        "n_galaxies": n_galaxies,
        "occupancy": mean(masses, n_galaxies, role.n_halos),
        "occupancy_terms": np.zeros((len(masses), n_given)),
        "excess_pairs": np.zeros(len(masses)),
    }
    if halos.shape[1] and Kind.MEMBERS in by_kind:
        features, counts = halos[1 : 1 + n_given].T, _members(halos, by_kind[Kind.MEMBERS])
        fit |= occupation.satellite_counts(masses, fit["occupancy"], features.astype(float), counts)

    def in_bins(fit: Fit) -> InBins:
        return conditioned(fit, ROLES[role.index], masses, edges, role.n_halos).in_bins(edges)

    calibrate(fit, in_bins, *_measured(rule, role, n_given), n_given)
    return {(role.z, role.index): fit}


def _highest_ssfr(rule: RowRule, rows: np.ndarray, n_given: int) -> np.ndarray:
    edges = rule.bins.mass_edges
    if not has_ssfr(rule.properties):
        return np.full(len(edges) - 1, np.inf)
    stars, sfr = (rows[1 + n_given + rule.properties.names.index(n)] for n in SSFR_TERMS)
    with np.errstate(invalid="ignore"):
        return ranges(np.vstack([rows[:2], sfr - stars]), 1, edges)["highest"][:, 1]


def _measured(rule: RowRule, role: Role, first: int) -> tuple[dict[int, Measured], Quenched | None]:
    """``first`` is the place of the first property among the variables."""
    sums = [Cells(rule.bins).by_bin(values, 0).T for values in (role.sums, role.square_sums)]
    logged = np.flatnonzero(rule.properties.logged).tolist()
    measured = {
        first + i: Measured(role.histograms[n], sums[0][i], sums[1][i])
        for n, i in enumerate(logged)
    }
    if not has_ssfr(rule.properties):
        return measured, None
    limit = np.log10(rule.selection.lowest_ssfr(rule.bins.redshifts[role.z]))
    pair = (first + rule.properties.names.index(name) for name in SSFR_TERMS)
    return measured, Quenched(role.histograms[-1], float(limit), *pair)


def _members(halos: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The number of satellites in each of the halos."""
    keys = np.hstack([halos[-KEY_ROWS:], members[-KEY_ROWS:]])
    number = np.unique(keys[0] + 1j * keys[1], return_inverse=True)[1]
    return np.bincount(number[halos.shape[1] :], members[0], len(number))[number[: halos.shape[1]]]
