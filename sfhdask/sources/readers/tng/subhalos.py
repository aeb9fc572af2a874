"""What the fields of a subhalo mean, in group catalogues and in trees alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np
from pydantic import Field

from sfhdask.catalog.schema import VELOCITIES
from sfhdask.sources.ingest.source import LEAVE_OUT, find_columns
from sfhdask.sources.ingest.units import GADGET_MASS, KPC_PER_MPC, motion, scaled
from sfhdask.sources.particles.binning import StepOptions
from sfhdask.sources.readers.hdf5 import open_hdf5
from sfhdask.sources.readers.tng.headers import Header
from sfhdask.store.pieces import Columns
from sfhdask.variables import Variable

FLAGGED = LEAVE_OUT + "flagged as not galaxies"
EXTRAS = (
    Variable("snapshot", "1", "snapshot number", dtype="int16"),
    Variable("subfind_id", "1", "row in the snapshot's Subhalo table", dtype="int32"),
)

DARK_MATTER, LOW_RESOLUTION, STARS = 1, 2, 4
_APERTURES = {
    "bound": ("SubhaloMassType", "SubhaloSFR"),
    "two-radii": ("SubhaloMassInRadType", "SubhaloSFRinRad"),
    "one-radius": ("SubhaloMassInHalfRadType", "SubhaloSFRinHalfRad"),
}
_METALLICITIES = {
    "sfr-weighted": "SubhaloGasMetallicitySfrWeighted",
    "star-forming": "SubhaloGasMetallicitySfr",
    "two-radii": "SubhaloGasMetallicity",
    "one-radius": "SubhaloGasMetallicityHalfRad",
    "vmax-radius": "SubhaloGasMetallicityMaxRad",
}
_HALO_MASSES = {
    "vir": "Group_M_TopHat200",
    "200c": "Group_M_Crit200",
    "200m": "Group_M_Mean200",
    "fof": "GroupMass",
}


class TngOptions(StepOptions):
    histories_from: Literal["trees", "particles"] | None = Field(
        None, description="Needed where the inputs hold both, unless time steps are given."
    )
    aperture: Literal["bound", "two-radii", "one-radius"] = Field(
        "bound", description="For stellar mass and SFR. The radii are stellar half-mass radii."
    )
    metallicity: Literal[
        "sfr-weighted", "star-forming", "two-radii", "one-radius", "vmax-radius"
    ] = Field("two-radii", description="Which gas the metallicity is of.")
    halo_mass_definition: Literal["vir", "200c", "200m", "fof"] = Field(
        "vir", description="The host's mass. vir is Group_M_TopHat200."
    )
    h2_model: str = Field(
        "GK11_map", description="The supplement's model and method, as in m_h2_GK11_map."
    )
    keep_flagged: bool = Field(False, description="Keep subhalos flagged as not galaxies.")


@dataclass(frozen=True)
class Subhalos:
    """Turns subhalos, each beside its host's mass, into rows of a catalogue."""

    options: TngOptions
    h: float
    supplements: Mapping[int, Path]
    header: Header | None
    """It gives the units. Trees have none, and by themselves are taken to have the usual ones."""

    @property
    def to_msun(self) -> float:
        return (self.header.mass if self.header else 1) * GADGET_MASS / self.h

    @property
    def sources(self) -> dict[str, str]:
        """The field behind each variable."""
        stars, sfr = _APERTURES[self.options.aperture]
        return {
            "stellar_mass": stars,
            "sfr": sfr,
            "halo_mass": "SubhaloMass",
            "host_halo_mass": _HALO_MASSES[self.options.halo_mass_definition],
            "halo_vmax": "SubhaloVmax",
            "radius": "SubhaloHalfmassRadType",
            "gas_metallicity": _METALLICITIES[self.options.metallicity],
            "position": "SubhaloPos",
            "velocity": "SubhaloVel",
        }

    def meanings(self) -> dict[str, Any]:
        h2 = {"h2_mass": f"m_h2_{self.options.h2_model}"} if self.supplements else {}
        return {"fields": self.sources | h2, "h2_snapshots": sorted(self.supplements)}

    def tracked(self, rows: Columns, is_central: np.ndarray) -> Columns:
        """The variables that have histories, and the host's mass."""
        source, to_msun = self.sources, self.to_msun
        host = scaled(rows[source["host_halo_mass"]], to_msun)
        return {
            "stellar_mass": scaled(rows[source["stellar_mass"]][:, STARS], to_msun),
            "halo_mass": np.where(is_central, host, scaled(rows["SubhaloMass"], to_msun)),
            "host_halo_mass": host,
            "sfr": rows[source["sfr"]],
            "is_central": is_central,
        }

    def further(self, rows: Columns, snapshot: Any, subfind_id: np.ndarray, z: Any) -> Columns:
        """The remaining variables. Snapshots and redshifts are one for all, or one for each."""
        source, columns = self.sources, {"redshift": z}
        length, speed = (self.header.length, self.header.velocity) if self.header else (1, 1)
        to_kpc = length / self.h
        if source["radius"] in rows:
            columns["radius"] = scaled(rows[source["radius"]][:, STARS], to_kpc / (1 + z))
        if source["gas_metallicity"] in rows:
            columns["gas_metallicity"] = rows[source["gas_metallicity"]]
        columns |= motion(rows, source["position"], source["velocity"], to_kpc / KPC_PER_MPC)
        if source["halo_vmax"] in rows:
            columns["halo_vmax"] = rows[source["halo_vmax"]]
        for name in columns.keys() & {"halo_vmax", *VELOCITIES} if speed != 1 else ():
            columns[name] = scaled(columns[name], speed)
        if self.supplements:
            columns["h2_mass"] = self._h2(np.broadcast_to(snapshot, len(subfind_id)), subfind_id)
        if "SubhaloFlag" in rows and not self.options.keep_flagged:
            columns[FLAGGED] = rows["SubhaloFlag"] == 0
        columns["snapshot"] = np.asarray(snapshot, np.int16)
        columns["subfind_id"] = subfind_id.astype(np.int32, copy=False)
        return columns

    def _h2(self, snapshot: np.ndarray, subfind_id: np.ndarray) -> np.ndarray:
        """Hydrogen alone, in plain Msun. A subhalo that the supplement does not list is NaN."""
        masses = np.full(len(subfind_id), np.nan, np.float32)
        for number, path in self.supplements.items():
            if not len(these := np.flatnonzero(snapshot == number)):
                continue
            with open_hdf5(path) as file:
                models = [name for name in file if name.startswith("m_h2_")]
                [name] = find_columns([f"m_h2_{self.options.h2_model}"], models, path)
                listed, h2 = file["id_subhalo"][:].astype(np.int64), file[name][:]
            if len(listed):
                order = np.argsort(listed)
                place = order.take(np.searchsorted(listed[order], subfind_id[these]), mode="clip")
                masses[these] = np.where(listed[place] == subfind_id[these], h2[place], np.nan)
        return masses


def particle_mass(subhalos: h5py.Group) -> float | None:
    """In Msun/h, given the usual units. It tells the resolution levels of a box apart."""
    if "SubhaloLenType" not in subhalos or "SubhaloMassType" not in subhalos:
        return None
    mass, count = (
        subhalos[n][:1, DARK_MATTER].sum() for n in ("SubhaloMassType", "SubhaloLenType")
    )
    return float(mass / count * GADGET_MASS) if count and mass else None
