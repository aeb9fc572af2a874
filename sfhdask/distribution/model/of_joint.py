"""A joint fit as mixtures in bins of host mass, to which all the closed forms apply."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.selection import Selection
from sfhdask.distribution.binning import HaloBins
from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.joint.census import Cells
from sfhdask.distribution.mixtures.schema import MIXTURES
from sfhdask.distribution.occupants.occupants import Occupants
from sfhdask.distribution.occupants.of_joint import joint_occupants
from sfhdask.distribution.occupants.snapshots import Snapshots
from sfhdask.errors import SfhdaskError

_BY_REDSHIFT = "fitted_sum", "remainder_sum", "remainder_count", "unbinned_sum", "unbinned_count"
SHOWN = "shown_redshifts"
_JOINT_DIMS = "redshift", "role", "variable", "mass_cell"


def snapshots(joint: xr.Dataset) -> Snapshots:
    names = [name for name in joint.variables if not str(name).startswith("donor")]
    arrays = {str(name): joint[name].values for name in names}
    fitted = np.flatnonzero(arrays["n_galaxies"].any(axis=(1, 2)))
    return Snapshots(HaloBins.of(joint), fitted, functools.partial(joint_occupants, arrays))


def at(joint: xr.Dataset, known: Snapshots, redshift: Any) -> xr.Dataset:
    """Just the snapshots that these redshifts need, and a note of them if any is in between."""
    redshifts = np.unique(np.asarray(redshift, float))
    if not len(redshifts) or not np.isfinite(redshifts).all():
        raise SfhdaskError(f"redshift is {redshift}. Give a number, or a list of them.")
    places = known.place(redshifts, "Choose another redshift.")
    needed = known.fitted[np.union1d(np.floor(places), np.ceil(places)).astype(int)]
    kept = joint.isel(redshift=needed)
    kept.attrs = {name: value for name, value in joint.attrs.items() if name != SHOWN}
    return kept.assign_attrs({SHOWN: redshifts.tolist()}) if (places % 1).any() else kept


def binned_populations(joint: xr.Dataset, snapshots: Snapshots) -> list[xr.Dataset]:
    """One for each role."""
    redshifts = joint.attrs.get(SHOWN)
    if redshifts is None:
        moments = [snapshots.occupants(z) for z in range(joint.sizes["redshift"])]
        blending = np.eye(len(moments))
        kept = joint[[name for name in ("reweighting",) if name in joint]].assign_coords(
            joint["redshift"].coords
        )
    else:
        places = snapshots.place(np.array(redshifts), None)
        moments = [snapshots.at(place) for place in places]
        blending = np.zeros((len(places), joint.sizes["redshift"]))
        nearness = 1 - abs(places[:, None] - np.arange(len(snapshots.fitted)))
        blending[:, snapshots.fitted] = np.maximum(nearness, 0)
        kept = MIXTURES.dataset({"redshift": redshifts})
    tallies = {name: np.tensordot(blending, joint[name].values, 1) for name in _BY_REDSHIFT}
    shared = joint.drop_dims(_JOINT_DIMS).merge(kept, combine_attrs="override")

    in_cells = np.sum([[one.n_galaxies for one in roles] for roles in moments], axis=1)
    everyone, populations = Cells(snapshots.bins).by_bin(in_cells, 1), []
    for r, role in enumerate(joint["role"].values):
        arrays = _stacked([_binned(m[r], snapshots, joint.sizes["property"]) for m in moments])
        own = tallies["fitted_sum"][:, r]
        arrays |= tallies | {
            "fitted_sum": own,
            "remainder_sum": tallies["remainder_sum"] + tallies["fitted_sum"].sum(axis=1) - own,
            "remainder_count": tallies["remainder_count"] + everyone - arrays["n_galaxies"],
        }
        if "no_halos" in joint.attrs:
            del arrays["n_halos"]
        population = shared.assign(MIXTURES.dataset(arrays).data_vars)
        populations.append(population.assign_attrs(Selection(role).to_attrs()))
    return populations


def _binned(occupants: Occupants, snapshots: Snapshots, size: int) -> dict[str, np.ndarray]:
    binned, cells = occupants.in_bins(snapshots.bins.mass_edges), Cells(snapshots.bins)
    own = slice(occupants.n_features, occupants.n_features + size)
    return {
        "weights": ratio(binned.counts, binned.counts.sum(axis=-1, keepdims=True), otherwise=0),
        "means": binned.means[..., own],
        "covariances": binned.covariances[..., own, own],
        "states": binned.states[..., own],
        "fitted_min": binned.low[:, own],
        "fitted_max": binned.high[:, own],
        "mean_log_halo_mass": binned.log_mass,
        "n_galaxies": cells.by_bin(occupants.n_galaxies, 0),
        "n_halos": cells.by_bin(occupants.n_halos, 0),
    }


def _stacked(redshifts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Any]:
    """Padded to the same number of components, with copies of the last that have no weight."""
    count = max(one["weights"].shape[1] for one in redshifts)

    def padded(name: str, values: np.ndarray) -> np.ndarray:
        if "component" not in MIXTURES[name].dims:
            return values
        widths = [(0, 0), (0, count - values.shape[1]), *[(0, 0)] * (values.ndim - 2)]
        return np.pad(values, widths, "constant" if name == "weights" else "edge")

    return {name: np.array([padded(name, one[name]) for one in redshifts]) for name in redshifts[0]}
