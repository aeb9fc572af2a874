"""What shark's columns mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import h5py
import numpy as np
import pandas as pd
from pydantic import Field

from sfhdask.catalog.schema import POSITIONS, VELOCITIES
from sfhdask.catalog.time_grid import YEARS_PER_GYR
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.ingest.source import HOST_KEY, LEAVE_OUT, Batch, find_columns
from sfhdask.sources.ingest.units import KPC_PER_MPC, fraction, mass_weighted_radius, scaled
from sfhdask.sources.readers.hdf5 import open_hdf5, read_at, read_rows
from sfhdask.sources.readers.shark.files import File
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import select

IDS_PER_SUBVOLUME = 10**10
"""Each shark process counts its galaxies from 0, in 32 bits."""

_COMPONENTS = "disks", "bulges_mergers", "bulges_diskins"


class SharkOptions(IngestOptions):
    halo_mass_definition: Literal["200c", "200m", "vir", "fof"] = Field(
        "200c", description="What the masses in the input trees are. shark treats them as 200c."
    )


@dataclass(frozen=True)
class Decoder:
    h: float
    options: SharkOptions

    def population(self, file: File, start: int, stop: int) -> Iterator[Batch]:
        yield Batch(self._galaxies(file, start, stop))

    def with_histories(self, file: File, histories: File, start: int, stop: int) -> Iterator[Batch]:
        galaxies = self._galaxies(file, start, stop)
        own = galaxies["galaxy_id"] % IDS_PER_SUBVOLUME
        with open_hdf5(histories.path) as source:
            listed = read_rows(source, "galaxies/id_galaxy", 0, histories.rows)
            rows = np.flatnonzero(np.isin(listed, own))
            if not (index := pd.Index(listed[rows])).is_unique:
                raise SfhdaskError(f"{histories.path} lists a galaxy twice. Write it again.")
            place = index.get_indexer(own)
            has_history = place >= 0
            tracks = self._tracks(source, rows[place[has_history]]) if len(rows) else None
        unlisted = {LEAVE_OUT + "not in the file of histories": True}
        yield Batch(galaxies, select(galaxies, ~has_history) | unlisted)
        if tracks:
            yield Batch(histories=select(galaxies, has_history) | tracks)

    def _galaxies(self, file: File, start: int, stop: int) -> Columns:
        with open_hdf5(file.path) as source:
            table = source["galaxies"]
            extra = find_columns(self.options.columns, table, file.path)

            def read(name: str) -> np.ndarray:
                return read_rows(table, name, start, stop)

            def both(stem: str) -> np.ndarray:
                return read(f"{stem}_disk") + read(f"{stem}_bulge")

            per_h = 1 / self.h
            disk, bulge, gas = read("mstars_disk"), read("mstars_bulge"), both("mgas")
            radius = mass_weighted_radius(read("rstar_disk"), disk, read("rstar_bulge"), bulge)
            is_central, host = read("type") == 0, read("mvir_hosthalo")
            first_id = np.int64(file.subvolumes[0] * IDS_PER_SUBVOLUME)
            return {
                "galaxy_id": first_id + read("id_galaxy"),
                "redshift": file.redshift,
                "stellar_mass": scaled(disk + bulge, per_h),
                "halo_mass": scaled(np.where(is_central, host, read("mvir_subhalo")), per_h),
                "host_halo_mass": scaled(host, per_h),
                "halo_vmax": read("vmax_subhalo"),
                "sfr": scaled(read("sfr_disk") + read("sfr_burst"), per_h / YEARS_PER_GYR),
                "is_central": is_central,
                "cold_gas_mass": scaled(gas, per_h),
                "h2_mass": scaled(both("mmol"), per_h),
                # The files call sizes comoving, but shark derives and uses them as physical.
                "radius": scaled(radius, KPC_PER_MPC * per_h),
                "gas_metallicity": fraction(both("mgas_metals"), gas),
                **{name: scaled(read(name), per_h) for name in POSITIONS},
                **{name: read(name) for name in VELOCITIES},
                HOST_KEY: read("id_halo_tree"),
                **{name: read(name) for name in extra},
            }

    def _tracks(self, source: h5py.File, rows: np.ndarray) -> Columns:
        """Unlike the galaxies' own rates, these are per year."""
        rates, metals = 0, 0
        for component in _COMPONENTS:
            own = read_at(source, f"{component}/star_formation_rate_histories", rows)
            metals += own * read_at(source, f"{component}/metallicity_histories", rows)
            rates += own
        return {
            "sfr_full": scaled(rates, 1 / self.h),
            "metallicity_history": fraction(metals, rates),
        }
