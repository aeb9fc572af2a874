"""The same statistics of the true and the mock galaxies of the held-out halos."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfhdask.catalog.schema import POSITIONS
from sfhdask.catalog.selection import Selection
from sfhdask.compute.bins import Bins, log10
from sfhdask.compute.jackknife import N_BLOCKS, standard_error, sums_by_block
from sfhdask.cosmology import Cosmology
from sfhdask.distribution.mocks.clustering import correlation_function
from sfhdask.distribution.properties import Properties
from sfhdask.distribution.validation.classifier import auc_uncertainty, classifier_auc
from sfhdask.distribution.validation.nearest import halo_features
from sfhdask.distribution.validation.parts import HOST, Split
from sfhdask.store.pieces import Columns

MASS_BINS = Bins(6, 12.5, 0.25)
SEPARATIONS = np.geomspace(0.15, 12, 7)
"""Edges in comoving Mpc, which are about 0.1 to 8 Mpc/h."""

TRACERS = {
    "stellar_mass > 1e9": ("stellar_mass", 1e9),
    "stellar_mass > 1e10": ("stellar_mass", 1e10),
    "sfr > 0.3": ("sfr", 0.3),
}

_ZERO = -99.0  # in place of its logarithm


def tracers_of(properties: Properties) -> list[str]:
    return [label for label, (name, _) in TRACERS.items() if name in properties.names]


@dataclass(frozen=True)
class Judge:
    """Compares mocks with the ``truth``. All their galaxies belong to the same ``hosts``."""

    hosts: Columns
    truth: Columns
    properties: Properties
    definitions: Mapping[str, str]
    cosmology: Cosmology | None
    redshift: float
    split: Split
    luck: np.ndarray
    """A uniform number for each host, which deals it into a block and a fold."""

    def describe(self, galaxies: Columns) -> dict[str, Any]:
        """What is stored for the catalogue and for each mock alike."""
        found: dict[str, Any] = {}
        weights, is_quenched = self._weights(galaxies), self._is_quenched(galaxies)
        if "stellar_mass" in self.properties.names:
            log_mass = log10(galaxies["stellar_mass"])
            found["mass_counts"] = MASS_BINS.count(log_mass, weights)
            if is_quenched is not None:
                found["quenched_counts"] = MASS_BINS.count(log_mass, weights * is_quenched)
                found["quenched_fraction"] = weights @ is_quenched / (weights.sum() or np.nan)
        if self.split.box_size and "position_x" in galaxies and tracers_of(self.properties):
            each = [self._clustering(galaxies, *TRACERS[t]) for t in tracers_of(self.properties)]
            found["correlation"], found["pairs"] = np.swapaxes(each, 0, 1)
        return found

    def compare(self, mock: Columns) -> dict[str, Any]:
        """A mock's errors, with uncertainties from resampling the halos."""
        both, luck = (self.truth, mock), self.luck
        blocks = (luck * 1e6).astype(int) % N_BLOCKS
        true, drawn = (self._sums(galaxies, blocks[galaxies[HOST]]) for galaxies in both)
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = self._errors(true.sum(axis=0), drawn.sum(axis=0))
        spread = standard_error(self._errors, true, drawn, counts=true[:, 0])
        auc = classifier_auc(
            (self._features(self.truth), self._features(mock)),
            (luck[self.truth[HOST]], luck[mock[HOST]]),
            (self._weights(self.truth), self._weights(mock)),
        )
        spread["auc"] = auc_uncertainty(*(len(galaxies[HOST]) for galaxies in both))
        return errors | {"auc": auc} | {f"{name}_uncertainty": v for name, v in spread.items()}

    def _weights(self, galaxies: Columns) -> np.ndarray:
        """A galaxy counts as often as its host."""
        weights = self.hosts.get("weight", np.ones(len(self.hosts["host_id"])))[galaxies[HOST]]
        return np.where(np.isfinite(weights) & (weights > 0), weights, 0).astype(float)

    @property
    def _knows_quenching(self) -> bool:
        return self.cosmology is not None and {"stellar_mass", "sfr"} <= set(self.properties.names)

    def _is_quenched(self, galaxies: Columns) -> np.ndarray | None:
        if not self._knows_quenching:
            return None
        redshift = np.full(len(galaxies[HOST]), self.redshift)
        is_forming = Selection(star_forming=True, cosmology=self.cosmology)
        return ~is_forming(galaxies | {"redshift": redshift})

    def _sums(self, galaxies: Columns, blocks: np.ndarray) -> np.ndarray:
        """For each block: its galaxies, the quenched ones, and the sum of each property."""
        weights, is_quenched = self._weights(galaxies), self._is_quenched(galaxies)
        terms = [1, 0 if is_quenched is None else is_quenched]
        terms += [np.nan_to_num(galaxies[n], posinf=0, neginf=0) for n in self.properties.names]
        return np.column_stack([sums_by_block(blocks, weights * term) for term in terms])

    def _errors(self, true: np.ndarray, drawn: np.ndarray) -> dict[str, Any]:
        relative = drawn / true - 1
        # The sum of a property that can be negative has no meaningful ratio.
        totals = np.where(self.properties.logged, relative[2:], np.nan)
        errors = {"number_error": relative[0], "total_error": totals}
        if self._knows_quenching:
            errors["quenched_fraction_error"] = drawn[1] / drawn[0] - true[1] / true[0]
        return errors

    def _features(self, galaxies: Columns) -> np.ndarray:
        columns = [halo_features(self.hosts, self.definitions)[galaxies[HOST]]]
        columns.append(galaxies["is_central"] != 0)
        for name, is_logged in zip(self.properties.names, self.properties.logged, strict=True):
            columns.append(
                np.maximum(log10(galaxies[name]), _ZERO) if is_logged else galaxies[name]
            )
        features = np.column_stack(columns).astype(float)
        return np.where(np.isfinite(features), features, np.nan)

    def _clustering(self, galaxies: Columns, name: str, least: float) -> np.ndarray:
        side, block = self.split.box_size, self.split.block
        assert side is not None
        assert block is not None
        places = np.column_stack([galaxies[axis] for axis in POSITIONS])
        chosen = (galaxies[name] > least) & np.isfinite(places).all(axis=1)
        edges = SEPARATIONS[: np.searchsorted(SEPARATIONS, block.min(), "right")]
        found = np.full((2, len(SEPARATIONS) - 1), np.nan)
        if len(edges) > 1:
            found[:, : len(edges) - 1] = correlation_function(
                places[chosen], edges, side, block=block, weights=self._weights(galaxies)[chosen]
            )
        return found
