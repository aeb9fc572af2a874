"""What SOAP's datasets mean."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import h5py
import numpy as np
from pydantic import Field

from sfhdask.catalog.schema import POPULATION
from sfhdask.errors import SfhdaskError, suggest
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.ingest.units import motion
from sfhdask.sources.readers.hdf5 import open_hdf5, read_at, read_rows
from sfhdask.sources.readers.soap.files import TRACK, File, Quantity
from sfhdask.store.pieces import Columns

_BOUND, _USUAL = "BoundSubhalo", "ExclusiveSphere/50kpc"
_HOST = "SOAP/HostHaloIndex"
_OVERDENSITIES = {"200c": "200_crit", "200m": "200_mean", "500c": "500_crit", "vir": "BN98"}
_GAS = {
    "star-forming": ("StarFormingGasMassFractionInMetals", "StarFormingGasMass"),
    "all": ("GasMassFractionInMetals", "GasMass"),
}
_UNITS = {"position": "Mpc", "velocity": "km/s", "gas_mass": "Msun"}
_TRACKED = "stellar_mass", "sfr", "halo_mass", "host_halo_mass"


class SoapOptions(IngestOptions):
    aperture: str | None = Field(
        None,
        description=f"The group of the galaxy's properties: {_USUAL} if there, or else {_BOUND}.",
    )
    metallicity: Literal["star-forming", "all"] = Field(
        "star-forming", description="Which gas the metallicity is of."
    )
    halo_mass_definition: Literal["200c", "200m", "500c", "vir"] = Field(
        "200c", description="The host's mass. vir is SO/BN98."
    )


@dataclass(frozen=True)
class Subhalos:
    """``sources`` has the dataset behind each variable that the files hold."""

    sources: dict[str, str]
    extra: list[str]

    @classmethod
    def of(cls, path: Path, options: SoapOptions) -> Subhalos:
        with open_hdf5(path) as file:
            aperture = options.aperture or (_USUAL if _USUAL in file else _BOUND)
            metallicity, gas = _GAS[options.metallicity]
            sources = {
                "stellar_mass": f"{aperture}/StellarMass",
                "sfr": f"{aperture}/StarFormationRate",
                "h2_mass": f"{aperture}/MolecularHydrogenMass",
                "radius": f"{aperture}/HalfMassRadiusStars",
                "gas_metallicity": f"{aperture}/{metallicity}",
                "gas_mass": f"{aperture}/{gas}",
                "halo_mass": f"{_BOUND}/TotalMass",
                "host_halo_mass": f"SO/{_OVERDENSITIES[options.halo_mass_definition]}/TotalMass",
                "halo_vmax": f"{_BOUND}/MaximumCircularVelocity",
                "halo_spin": f"{_BOUND}/SpinParameter",
                "position": "InputHalos/HaloCentre",
                "velocity": f"{_BOUND}/CentreOfMassVelocity",
            }
            asked = {"aperture": "stellar_mass", "metallicity": "gas_metallicity"}
            needed = [asked[name] for name in asked.keys() & options.model_fields_set]
            needed += ["halo_mass", "host_halo_mass"]
            for name in [*(sources[variable] for variable in needed), _HOST, *options.columns]:
                _require(file, name, path)
            return cls({v: name for v, name in sources.items() if name in file}, options.columns)

    def described(self, source: File) -> File:
        with open_hdf5(source.path) as file:
            quantities = {
                name: Quantity.of(file, dataset, _UNITS.get(name) or POPULATION[name].units)
                for name, dataset in self.sources.items()
                if name in _TRACKED or dataset in file
            }
        return replace(source, quantities=quantities)

    def read(self, source: File, start: int, stop: int, *, in_full: bool = True) -> Columns:
        """Unless ``in_full``, just what a main branch needs."""
        with open_hdf5(source.path) as file:
            read = functools.cache(lambda name: read_rows(file, name, start, stop))
            rows = {
                name: quantity.values(read)
                for name, quantity in source.quantities.items()
                if in_full or name in _TRACKED
            }
            is_central, own = read("InputHalos/IsCentral") != 0, rows["host_halo_mass"]
            own[own == 0] = np.nan  # as it is for every satellite
            rows["halo_mass"] = np.where(is_central, own, rows["halo_mass"])
            rows |= {"galaxy_id": read(TRACK).astype(np.int64), "is_central": is_central}
            if not in_full:
                return rows
            # Some versions give a central -1, and others its own row.
            host = np.where(is_central, -1, read(_HOST).astype(np.int64))
            rows |= self._hosts(file, source, host, own)
            rows |= {name.replace("/", "_"): read(name) for name in self.extra}
        for name, needs in ("gas_metallicity", "gas_mass"), ("radius", "stellar_mass"):
            if name in rows and needs in rows:
                rows[name][rows[needs] == 0] = np.nan
        rows |= motion(rows, "position", "velocity", 1 / source.scale_factor)
        return {n: v for n, v in rows.items() if n not in _UNITS} | {"redshift": source.redshift}

    def _hosts(self, file: h5py.File, source: File, host: np.ndarray, own: np.ndarray) -> Columns:
        if host.max() >= source.rows:
            raise SfhdaskError(
                f"{source.path} names a host in row {host.max():,}, and has {source.rows:,} rows. "
                "It was cut or filtered, so give the whole catalogue."
            )
        satellites = np.flatnonzero(host >= 0)
        read = functools.partial(read_at, file, rows=host[satellites])
        masses = source.quantities["host_halo_mass"].values(read)
        ids, own = np.full(len(host), -1), own.copy()
        ids[satellites], own[satellites] = read(TRACK), np.where(masses == 0, np.nan, masses)
        return {"host_id": ids, "host_halo_mass": own}


def _require(file: h5py.File, name: str, path: Path) -> None:
    if not isinstance(file.get(name), h5py.Dataset):
        names: list[str] = []
        file.visit(names.append)
        datasets = [name for name in names if isinstance(file[name], h5py.Dataset)]
        raise SfhdaskError(f"{path} has no dataset {name!r}. {suggest(name, datasets)}")
