"""A SOAP file's header, and its datasets in the catalogue's units."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.units import scaled
from sfhdask.sources.readers.hdf5 import open_hdf5
from sfhdask.store.scratch import Spill

TRACK = "InputHalos/HBTplus/TrackId"

_MSUN, _MPC, _YEAR = 1.98841e33, 3.08567758e24, 3.15576e7
_IN_CGS = {
    "Msun": _MSUN,
    "Msun/yr": _MSUN / _YEAR,
    "kpc": _MPC / 1e3,
    "Mpc": _MPC,
    "km/s": 1e5,
    "1": 1,
}
_TO_PHYSICAL = "Conversion factor to physical CGS (including cosmological corrections)"

Read = Callable[[str], np.ndarray]
"""Gives some rows of the dataset with that name."""


@dataclass(frozen=True)
class File:
    path: Path
    snapshot: int
    scale_factor: float
    rows: int
    run: dict[str, float | None]
    """The cosmology and the box, as keys of a ``Simulation``."""
    is_whole: bool
    """SOAP was run on all the halos of a cubic box."""
    quantities: dict[str, Quantity] = field(default_factory=dict)
    """By variable, once it is known which are read."""

    @property
    def redshift(self) -> float:
        return round(1 / self.scale_factor - 1, 12) + 0.0


def read_header(path: Path, spill: Spill) -> dict[str, Any]:
    """The fields of a ``File``."""
    with open_hdf5(path) as file:
        if TRACK not in file:
            raise SfhdaskError(
                f"{path} has no {TRACK}, so it is no SOAP catalogue of HBT-HERONS subhalos. Give "
                "the halo_properties files, or map its columns with the table format."
            )
        header = file["Header"].attrs
        cosmology = {name: _first(value) for name, value in file["Cosmology"].attrs.items()}
        chosen = file["Parameters"].attrs if "Parameters" in file else {}
        if (cosmology.get("w_0", -1), cosmology.get("w_a", 0)) != (-1, 0):
            raise SfhdaskError(
                f"{path} has evolving dark energy, and sfhdask assumes flat Lambda-CDM. Read it "
                "with the table format, which takes cosmic ages as they are given."
            )
        sides = np.ravel(header["BoxSize"]) * _first(
            file["Units"].attrs["Unit length in cgs (U_L)"]
        )
        is_cubic = bool(np.allclose(sides, sides[0]))
        is_subset = np.any(chosen.get("centrals_only", 0)) or np.size(
            chosen.get("halo_indices", ())
        )
        rows = len(file[TRACK])
        return {
            "snapshot": _snapshot(path, chosen),
            "scale_factor": _first(header["Scale-factor"]),
            "rows": rows,
            "run": {
                "h": cosmology["h"],
                # Massive neutrinos count as matter at these times, and SWIFT lists them apart.
                "omega_m": round(cosmology["Omega_m"] + cosmology.get("Omega_nu_0", 0), 8),
                "omega_b": cosmology.get("Omega_b"),
                "box_size": float(f"{sides[0] / _MPC * cosmology['h']:.7g}") if is_cubic else None,
            },
            "is_whole": bool(
                not is_subset and rows == _first(header.get("NumSubhalos_Total", rows))
            ),
        }


@dataclass(frozen=True)
class Quantity:
    """A dataset of one file, with what its attributes say, which are slow to read."""

    name: str
    factor: float
    masks: list[tuple[list[str], int]]
    """Datasets of particle counts, and the sum of them below which SOAP computed nothing."""

    @classmethod
    def of(cls, file: h5py.File, name: str, units: str) -> Quantity:
        dataset = file[name]
        # A whole aperture or overdensity can have a mask, as can each of its datasets.
        masks = [
            (np.atleast_1d(attrs["Mask Datasets"]).astype(str).tolist(), attrs["Mask Threshold"])
            for attrs in (dataset.attrs, dataset.parent.attrs)
            if np.any(attrs.get("Masked", False))
        ]
        factor = _first(dataset.attrs[_TO_PHYSICAL]) / _IN_CGS[units]
        return cls(name, factor, [(counts, _first(least)) for counts, least in masks])

    def values(self, read: Read) -> np.ndarray:
        """Physical ones, with NaN for the zeros that stand where SOAP computed nothing."""
        values = scaled(read(self.name), self.factor)
        for counted, least in self.masks:
            is_few = sum(read(dataset).astype(np.int64) for dataset in counted) < least
            np.copyto(values.T, np.nan, where=is_few)
        return values


def _first(attribute: Any) -> Any:
    """SWIFT writes a number as an array of one."""
    return np.ravel(attribute)[:1].tolist()[0] if np.size(attribute) else None


def _snapshot(path: Path, parameters: Any) -> int:
    if "snapshot_nr" in parameters:
        return int(_first(parameters["snapshot_nr"]))
    if not (numbers := re.findall(r"[0-9]+", path.stem)):
        raise SfhdaskError(
            f"{path} does not give its snapshot number. Name it like halo_properties_0077.hdf5."
        )
    return int(numbers[-1])
