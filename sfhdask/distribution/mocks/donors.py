"""A bounded library of real histories, which lend their shapes to drawn galaxies.

A few principal components, or a lognormal, have no bursts and seldom stop or rise. So a model
keeps some real histories, and a regression tree finds those of galaxies like each drawn one.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import DT, TIME, default_history
from sfhdask.catalog.selection import Selection
from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid, rates
from sfhdask.compute.bins import Bins, log10, rows_by_bin
from sfhdask.compute.draws import Draw, Stream
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.distribution.properties import column
from sfhdask.variables import Schema, Variable

DONORS = Schema(
    TIME,
    DT,
    Variable("donor_feature", "1", "property", ("donor_feature",), str, is_coordinate=True),
    Variable("donor_history", "1", "whether the histories are full or main", (), str),
    Variable("donor_sfr", "Msun/yr", "history of a real galaxy", ("donor", "time"), "float32"),
    Variable("donor_values", "1", "its properties", ("donor", "donor_feature"), "float32"),
    Variable("donor_weight", "1", "galaxies that it stands for", ("donor",), "float32"),
)

_STRATA = Bins(6, 12.5, 0.25)  # of log10 formed mass, so that rare giants have donors too
_PER_STRATUM = 128
_LEAST_IN_LEAF = 4
_OF_HOSTS = "host_halo_mass", "is_central"
_SFR = "<history>"
_EVERYONE = Selection()


def history_donors(
    galaxies: xr.Dataset,
    properties: Sequence[str],
    *,
    sample: SampleLike = None,
    selection: Selection = _EVERYONE,
    seed: int = 0,
    history: str | None = None,
) -> Passes[xr.Dataset]:
    """The variables to add to a model of these properties. None, if there are no histories."""
    if "sfr_full" not in galaxies and "sfr_main" not in galaxies:
        return xr.Dataset()
    sample, grid = (yield from Sample.of(galaxies, sample)), TimeGrid.of(galaxies)
    names = [*dict.fromkeys([*properties, *(name for name in _OF_HOSTS if name in galaxies)])]
    columns: dict[str, Any] = {name: column(galaxies, name) for name in names} | selection.inputs(
        galaxies
    )
    history = history or default_history(galaxies)
    columns[_SFR] = rates(galaxies, history)
    pick = functools.partial(_pick, selection, grid.dt, seed)
    strata = yield Reduction(pick, add, name="donors", picks_rows=True).over_galaxies(
        columns, sample=sample
    )
    if not strata:
        return xr.Dataset()
    counts, draws = zip(*(strata[key] for key in sorted(strata)), strict=True)
    kept = [draw.galaxies for draw in draws]
    weights = [np.ones(len(c.rows)) if c.weights is None else c.weights for c in kept]
    return DONORS.dataset(
        {
            "donor_history": history,
            **grid.coords,
            "donor_feature": names,
            "donor_sfr": np.concatenate([chunk[_SFR] for chunk in kept]),
            "donor_values": np.vstack([np.column_stack([c[n] for n in names]) for c in kept]),
            "donor_weight": np.concatenate(
                [w * count / len(w) for w, count in zip(weights, counts, strict=True)]
            ),
        }
    )


def _pick(
    selection: Selection, dt: np.ndarray, seed: int, chunk: Chunk
) -> dict[int, tuple[int, Draw]]:
    """The number of usable histories in each stratum, and a draw from them."""
    formed = chunk[_SFR] @ (dt * YEARS_PER_GYR).astype(np.float32)
    strata = 2 * _STRATA.index(log10(formed)) + (chunk.get("is_central", 0) != 0)
    usable = np.isfinite(formed) & (chunk[_SFR].min(axis=1, initial=0) >= 0) & selection(chunk)
    members = rows_by_bin(np.where(usable, strata, -1)[chunk.chosen], 2 * len(_STRATA))
    return {
        key: (len(own), Draw.of(chunk, _PER_STRATUM, seed, Stream.DONORS, among=chunk.chosen[own]))
        for key, own in enumerate(members)
        if len(own)
    }


@dataclass(frozen=True)
class Donors:
    """The library, in the order of the leaves of a tree on the properties in ``names``."""

    names: list[str]
    tree: Any
    leaf_starts: np.ndarray
    """The weight of the donors before each node's own, and one more for the end."""
    ends: np.ndarray
    """The weight of each donor and of all before it."""
    sfr: np.ndarray
    mass_name: str | None
    """The property in proportion to which a history is scaled."""
    mass: np.ndarray

    @classmethod
    def matching(cls, model: xr.Dataset, galaxies: xr.Dataset) -> Donors:
        """Sort a model's donors by those of their properties which these galaxies have."""
        from sklearn.tree import DecisionTreeRegressor

        stored = zip(model["donor_feature"].values, model["donor_values"].values.T, strict=True)
        known = {str(name): values for name, values in stored if name in galaxies.variables}
        sfr, weight = model["donor_sfr"].values, model["donor_weight"].values.astype(float)
        formed = np.cumsum(sfr * model["dt"].values * YEARS_PER_GYR, axis=1)
        mass_name = next((n for n in ("formed_mass", "stellar_mass") if n in known), None)
        features = _features(known, list(known), mass_name)
        tree = DecisionTreeRegressor(min_samples_leaf=_LEAST_IN_LEAF, random_state=0)
        targets = _targets(sfr, formed, known.get("is_central", np.zeros(len(sfr))))
        leaves = tree.fit(features, targets).apply(features)
        order = np.argsort(leaves, kind="stable")
        ends = np.cumsum(weight[order])
        first = np.searchsorted(leaves[order], np.arange(tree.tree_.node_count + 1))
        mass = known["stellar_mass"] if mass_name == "stellar_mass" else formed[:, -1]
        return cls(
            list(known), tree, np.append(0, ends)[first], ends, sfr[order], mass_name, mass[order]
        )

    def lend(self, galaxies: Mapping[str, np.ndarray], luck: np.ndarray) -> np.ndarray:
        """A history for each galaxy, scaled to its mass, given a uniform number for each."""
        leaves = self.tree.apply(_features(galaxies, self.names, self.mass_name))
        low, high = self.leaf_starts[leaves], self.leaf_starts[leaves + 1]
        donors = np.searchsorted(self.ends, low + luck * (high - low)).clip(max=len(self.ends) - 1)
        sfr = self.sfr.take(donors, axis=0)
        if self.mass_name:
            own = np.where(self.mass > 0, self.mass, np.inf).astype(np.float32)[donors]
            sfr *= (galaxies[self.mass_name] / own).astype(np.float32)[:, None]
        return sfr


def _features(
    galaxies: Mapping[str, np.ndarray], names: list[str], mass_name: str | None
) -> np.ndarray:
    """As (galaxy, feature), on a scale that is logarithmic but has room for zero and signs."""
    columns = [np.asarray(galaxies[name], np.float32) for name in names]
    if mass_name and "sfr" in names:
        columns.append(galaxies["sfr"] / np.maximum(galaxies[mass_name], 1))
    values = np.column_stack(columns).astype(np.float32)
    scaled = np.copysign(np.log(abs(values) + np.float32(1e-20)) + np.float32(47), values)
    return np.nan_to_num(scaled, copy=False, posinf=0, neginf=0)


def _targets(sfr: np.ndarray, formed: np.ndarray, is_central: np.ndarray) -> np.ndarray:
    """What donors in one leaf should share: first their role, then size, last rate and shape."""
    total = np.maximum(formed[:, -1:], 1)
    steps = np.linspace(0, formed.shape[1] - 1, 12).round().astype(int)
    last = np.log10(np.maximum(sfr[:, -1:] / total, 1e-15))
    return np.column_stack(
        [100 * is_central, 4 * np.log10(total), 2 * last, 3 * formed[:, steps] / total]
    )
