"""One list of halos: its header, and what its columns mean."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from sfhdask.catalog.schema import POSITIONS, VELOCITIES
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.ingest.units import KPC_PER_MPC, fraction, scaled
from sfhdask.sources.tables.hosts import PARENT
from sfhdask.sources.tables.spills import KEY
from sfhdask.sources.tables.table import Column, as_kind
from sfhdask.sources.tables.text import TextTable
from sfhdask.store.pieces import Columns
from sfhdask.variables import Variable

"""The ID of a halo that holds this one, or -1."""
RADIUS = "<radius>"
"""In comoving Mpc. Halos that name no parent have this instead, and their ID as ``KEY``."""

EXTRAS = (
    Variable("concentration", "1", "virial radius over scale radius"),
    Variable("peak_halo_mass", "Msun", "largest mass that the halo has had"),
    Variable("peak_halo_vmax", "km/s", "largest maximum circular velocity that the halo has had"),
    Variable("half_mass_scale", "1", "scale factor at which the halo reached half its peak mass"),
    Variable("accretion_rate", "Msun/yr", "growth of the halo over the last dynamical time"),
)

_MASSES = {"vir": "mvir", "200c": "M200c", "200m": "M200b", "500c": "M500c"}
_AXES = dict(zip([*POSITIONS, *VELOCITIES], ["x", "y", "z", "vx", "vy", "vz"], strict=True))
_OPTIONAL = {
    "<scale factor>": "scale",
    RADIUS: "rvir",
    "<scale radius>": "rs",
    "halo_vmax": "vmax",
    "halo_spin": "Spin_Bullock",
    "peak_halo_mass": "Mpeak",
    "peak_halo_vmax": "Vpeak",
    "half_mass_scale": "Halfmass_Scale",
    "accretion_rate": "Acc_Rate_1*Tdyn",
}
_PER_H = "halo_mass", "peak_halo_mass", "accretion_rate", *POSITIONS
_STATED = {
    "h": r"\bh0?\s*=",
    "omega_m": r"\bOm(?:ega_M)?\s*=",
    "box_size": r"\bbox size\s*[=:]",
    "particle_mass": r"\bparticle mass\s*:",
}


class HaloListOptions(IngestOptions):
    halo_mass_definition: Literal["vir", "200c", "200m", "500c"] = Field(
        "vir", description="Which mass to store: Mvir, M200c, M200b or M500c."
    )


class HaloList(TextTable):
    """Columns go by name, since their order varies with the version."""

    def __init__(self, path: Path, options: HaloListOptions) -> None:
        super().__init__(path)
        self.rename(self._names())
        self.run = {key: self._stated(label) for key, label in _STATED.items()}
        self._scale_factor = self._stated(r"^#\s*a\s*=")
        needed = {"galaxy_id": "id", "halo_mass": _MASSES[options.halo_mass_definition]} | _AXES
        self._sources = {name: self.column(source) for name, source in needed.items()}
        self._sources |= {n: found for n, s in _OPTIONAL.items() if (found := self.find(s))}
        if parent := self.find("upid") or self.find("pid"):
            self._sources[PARENT] = parent
        else:
            self._sources[RADIUS] = self.column("rvir")
        if self._scale_factor is None and "<scale factor>" not in self._sources:
            raise SfhdaskError(
                f"{path} has neither a scale column nor a line '#a = ...', so its redshift is "
                "unknown. Restore its header."
            )
        self._extra = [self.column(name) for name in options.columns]

    @property
    def has_parents(self) -> bool:
        return PARENT in self._sources

    def read(self, h: float, part: range) -> Iterator[Columns]:
        kinds: dict[Column, type] = dict.fromkeys([*self._sources.values(), *self._extra], float)
        # A first row of zeros makes any column look whole, so only IDs are taken to be.
        kinds |= {c: int for c in kinds if re.search(r"id$", c.name, re.I)}
        for batch in self.batches(part, kinds):
            label = f"In {self.path}, the column "
            values = {c: as_kind(batch[c], kind, label + c.name) for c, kind in kinds.items()}
            halos = self._converted({name: values[c] for name, c in self._sources.items()}, h)
            if len(halos["galaxy_id"]):
                yield {column.name: values[column] for column in self._extra} | halos

    def _converted(self, rows: Columns, h: float) -> Columns:
        scale_factor = rows.pop("<scale factor>", np.full(1, self._scale_factor))
        if not np.all((scale_factor > 0) & (scale_factor < 2)):
            raise SfhdaskError(f"{self.path} has an impossible scale factor. Fetch it again.")
        redshift = np.round(1 / scale_factor - 1, 12) + 0.0
        radius, scale_radius = rows.pop(RADIUS, None), rows.pop("<scale radius>", None)
        halos = {
            name: values
            if values.dtype.kind == "i"
            else scaled(values, 1 / h if name in _PER_H else 1)
            for name, values in rows.items()
        }
        if radius is not None and scale_radius is not None:
            halos["concentration"] = fraction(radius, scale_radius)
        if not self.has_parents:
            halos |= {RADIUS: scaled(radius, 1 / KPC_PER_MPC / h), KEY: rows["galaxy_id"]}
        return halos | {"redshift": np.broadcast_to(redshift, len(rows["galaxy_id"]))}

    def _names(self) -> list[str]:
        """Without the number that consistent-trees puts after each, as in b_to_a(500c)(51)."""
        line = next(
            (c for c in self.comments if re.match(r"#\s*(scale\S*\s+)?id\b[^:]*$", c, re.I)), None
        )
        if line is None:
            raise SfhdaskError(
                f"{self.path} lacks the first line of a halo list, which starts with #scale(0) or "
                "#ID. Give the file as it was written, or use the table format."
            )
        names: list[str] = []
        for word in line.removeprefix("#").split():
            name = re.sub(r"\(\d+\)$", "", word)
            # Rockstar can list the mass of its main definition twice.
            names.append(f"{name}.2" if name.lower() in map(str.lower, names) else name)
        return names

    def _stated(self, label: str) -> float | None:
        pattern = re.compile(rf"{label}\s*(\d*\.?\d+(?:e[-+]?\d+)?)", re.I)
        return next((float(m[1]) for line in self.comments if (m := pattern.search(line))), None)
