"""Histories from the web service's cutouts, each of which holds one subhalo's particles."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Batch, Part, history_rows, row_ranges
from sfhdask.sources.ingest.units import GADGET_MASS
from sfhdask.sources.particles.binning import Binning, StarSums
from sfhdask.sources.readers.hdf5 import open_hdf5, read_rows
from sfhdask.sources.readers.tng import snapshot
from sfhdask.sources.readers.tng.files import CUTOUTS_PER_PART
from sfhdask.sources.readers.tng.groups import GroupCatalog, read_subhalos
from sfhdask.sources.readers.tng.headers import Header
from sfhdask.sources.readers.tng.snapshot import FIELDS, NEEDED, NO_STARS, TABLE
from sfhdask.sources.readers.tng.subhalos import DARK_MATTER, Subhalos
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import concatenate


@dataclass(frozen=True)
class Cutouts:
    """What the first file says, which the others must repeat."""

    paths: list[Path]
    header: Header
    snapshot: int
    particle_mass: float | None

    @classmethod
    def open(cls, paths: list[Path]) -> Cutouts:
        with open_hdf5(paths[0]) as file:
            header, attrs = Header.of(file), file["Header"].attrs
            mass = attrs["MassTable"][DARK_MATTER] if "MassTable" in attrs else 0
            particle_mass = float(mass * header.mass * GADGET_MASS) or None
            return cls(paths, header, int(attrs["SnapshotNumber"]), particle_mass)

    def parts(
        self, subhalos: Subhalos, binning: Binning, catalog: GroupCatalog | None
    ) -> list[Part]:
        """A ``catalog`` gives each galaxy its other variables."""
        decoder = _Decoder(self.paths[0], self.header, self.snapshot, subhalos, binning, catalog)
        size = min(CUTOUTS_PER_PART, history_rows(binning.n_steps))
        runs = [self.paths[a:b] for a, b in row_ranges(len(self.paths), size)]
        return [Part(run[0], functools.partial(decoder.read, run)) for run in runs]


@dataclass(frozen=True)
class _Decoder:
    first: Path
    header: Header
    snapshot: int
    subhalos: Subhalos
    binning: Binning
    catalog: GroupCatalog | None

    def read(self, paths: Sequence[Path]) -> Iterator[Batch]:
        sums, rows = StarSums(len(paths), self.binning), []
        for number, path in enumerate(paths):
            with open_hdf5(path) as file:
                subhalo = self._subhalo(file, path)
                mass = _add_stars(file, path, sums, number) * self.subhalos.to_msun
            rows.append(self._galaxy(subhalo, mass, path))
        galaxies = concatenate(rows)
        if self.catalog is None and not np.any(galaxies["stellar_mass"] > 0):
            del galaxies["stellar_mass"]  # Masses were not fetched
        tracks = sums.histories(self.subhalos.to_msun)
        tracks[NO_STARS] = tracks["particle_count"] == 0
        yield Batch(histories=galaxies | tracks, halos=HaloCounts())

    def _subhalo(self, file: h5py.File, path: Path) -> int:
        attrs = file["Header"].attrs
        if Header.of(file) != self.header:
            raise SfhdaskError(
                f"{self.first} and {path} are from different snapshots or simulations. Ingest "
                "them separately."
            )
        if attrs["CutoutType"] not in ("subhalo", b"subhalo"):
            raise SfhdaskError(
                f"{path} holds a whole halo, and does not say which galaxy each star is in. Fetch "
                "the cutouts of its subhalos."
            )
        return int(attrs["CutoutID"])

    def _galaxy(self, subhalo: int, stellar_mass: float, path: Path) -> Columns:
        if self.catalog is None:
            row = {"galaxy_id": subhalo, "stellar_mass": stellar_mass}
            row |= self.subhalos.further(
                {}, self.snapshot, np.array([subhalo]), self.header.redshift
            )
        elif subhalo < self.catalog.subhalos.rows:
            row = read_subhalos(self.catalog, self.subhalos, subhalo, subhalo + 1)
        else:
            raise SfhdaskError(
                f"{path} is of subhalo {subhalo}, which is not in the chunks of "
                f"{self.catalog.path.parent}. Give the whole group catalogue of its run, or none."
            )
        return {name: np.atleast_1d(values) for name, values in row.items()}


def _add_stars(file: h5py.File, path: Path, sums: StarSums, galaxy: int) -> float:
    """Returns their mass today, in code units. That is NaN if the cutout lacks it."""
    if TABLE not in file:
        return 0.0
    table = file[TABLE]
    if lacking := [field for field in NEEDED.values() if field not in table]:
        raise SfhdaskError(
            f"{path} lacks the stars' {' and '.join(lacking)}. Fetch it with "
            f"stars={','.join(FIELDS.values())},Masses."
        )
    mass = 0.0 if "Masses" in table else np.nan
    for rows in row_ranges(len(table[NEEDED["birth"]]), snapshot.BLOCK_PARTICLES):
        stars = {name: read_rows(table, f, *rows) for name, f in FIELDS.items() if f in table}
        sums.add(np.array([galaxy]), np.array([0]), np.array([rows[1] - rows[0]]), stars)
        if "Masses" in table:
            mass += read_rows(table, "Masses", *rows).sum(dtype=float, where=stars["birth"] > 0)
    return mass
