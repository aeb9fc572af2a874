"""Draw galaxies for a chunk of halos, from NumPy columns and the halos' positions in their list."""

import functools
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from sfhdask.catalog.schema import GALAXY_ID, POPULATION
from sfhdask.compute.draws import Stream, uniform
from sfhdask.compute.reduction import Chunk
from sfhdask.distribution.gaussians import LN10, ZERO
from sfhdask.distribution.joint.schema import DISTANCE, HOST_MASS, PIVOT, SSFR_TERMS
from sfhdask.distribution.joint.training import ORBIT_VECTORS, orbit_scale
from sfhdask.distribution.lines.kinds import Line
from sfhdask.distribution.mocks.hosts import DrawStatus, Hosts, blocks, is_usable
from sfhdask.distribution.mocks.noise import noise
from sfhdask.distribution.mocks.tables import Tables
from sfhdask.distribution.occupants.occupants import Occupants, blend
from sfhdask.distribution.occupants.snapshots import Snapshots
from sfhdask.distribution.properties import Properties
from sfhdask.kernels.draws import draw_counts
from sfhdask.variables import Schema, Variable

IDS_PER_HALO = 10**6
"""A galaxy's ID is its host's index times this, plus 0 for the central and 1, 2, ... otherwise."""

POPULATED = POPULATION.extended(
    Variable("halo_index", "1", "position of the host among the halos given", dtype="int64"),
    Variable("has_galaxy", "1", "a galaxy was drawn", dtype="bool"),
    Variable("status", "1", "outcome of the draw", dtype="uint8", flags=DrawStatus),
)

_MOST_CACHED = 16
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Sampler:
    """What it draws for a halo depends on the seed and ``Chunk.rows``, and on no other halo."""

    snapshots: Snapshots
    roles: tuple[str | None, ...]
    properties: Properties
    halo_properties: Mapping[str, str]
    """With their definitions. A chunk holds each as a column."""
    orbit: tuple[str, ...]
    seed: int = 0
    extrapolate: bool = False
    clip: bool = True
    given: tuple[str, ...] = ()
    lines: tuple[Line, ...] = ()
    placed: tuple[str, ...] = ()
    """The parts of the orbit whose vectors the chunks hold and the galaxies get."""
    box_size: float | None = None
    _cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, item.name) for item in fields(self) if item.init)

    @property
    def properties_schema(self) -> Schema:
        labels = zip(
            self.properties.names, self.properties.units, self.properties.long_names, strict=True
        )
        return Schema(*(Variable(name, units, words, dtype="f4") for name, units, words in labels))

    @property
    def drawn(self) -> Schema:
        """The properties and luminosities."""
        return Schema(
            *(one for one in self.properties_schema.values() if one.name not in self.given),
            *(
                Variable(f"luminosity_{line.name}", "Lsun", f"{line.name} luminosity", dtype="f4")
                for line in self.lines
            ),
        )

    @property
    def galaxy_schema(self) -> Schema:
        """What ``galaxies`` returns."""
        names = [GALAXY_ID.name, "host_id", "halo_index", "redshift", HOST_MASS]
        names += [] if None in self.roles else ["is_central"]
        names += [name for part in self.placed for name in ORBIT_VECTORS[part]]
        of_hosts = (Variable(n, "1", f"{n} of the host", dtype="f4") for n in self.halo_properties)
        return Schema(*(POPULATED[name] for name in names), *of_hosts, *self.drawn.values())

    def count(self, halos: Chunk) -> int:
        """How many galaxies ``galaxies`` gives these halos."""
        return sum(int(first.sum() + others.sum()) for *_, first, others in self._counted(halos))

    def galaxies(self, halos: Chunk) -> Columns:
        """A row for each galaxy, in the order of their IDs. Satellites' rows are not halos."""
        parts = [self._galaxies(*block) for block in self._counted(halos)]
        joined = {
            name: np.concatenate([np.zeros(0, v.dtype), *(p[name] for p in parts)], dtype=v.dtype)
            for name, v in self.galaxy_schema.items()
        }
        if (np.diff(ids := joined[GALAXY_ID.name]) < 0).any():  # the chunk has several redshifts
            order = np.argsort(ids, kind="stable")
            joined = {name: values[order] for name, values in joined.items()}
        return joined

    def one_each(self, halos: Chunk) -> Columns:
        """Keep every row. With ``given`` properties each is a known galaxy, or else a halo."""
        size = len(halos.rows)
        drawn = {name: np.full(size, np.nan, np.float32) for name in self.drawn}
        status = ~is_usable(halos) * np.uint8(DrawStatus.INVALID_INPUT)
        for name in self.given:
            status[np.isnan(self.properties.fitted(name, halos[name]))] = DrawStatus.INVALID_INPUT
        population = self._population_of(halos)
        status[(population < 0) & (status == 0)] = DrawStatus.OTHER_ROLE
        for place, rows in blocks(
            self.snapshots, halos, np.flatnonzero(status == 0), self.extrapolate
        ):
            block, populations = halos.take(rows), self._populations(place)
            hosts = Hosts.of(block, populations, self.halo_properties, self.extrapolate)
            means = np.choose(population[rows], [hosts.mean_number(one) for one in populations])
            least = 0 if self.given else uniform(self.seed, block.rows, Stream.HAS_CENTRAL)
            ids = block.rows * IDS_PER_HALO
            values, suits = self._draw(place, hosts, population[rows], ids, block)
            outcome = np.where(suits, DrawStatus.GALAXY, DrawStatus.INVALID_INPUT)
            status[rows] = outcome = np.where(means > least, outcome, DrawStatus.EMPTY)
            for name in drawn:
                drawn[name][rows] = np.where(outcome == DrawStatus.GALAXY, values[name], np.nan)
        return drawn | {"status": status, "has_galaxy": status == DrawStatus.GALAXY}

    def _population_of(self, halos: Chunk) -> np.ndarray:
        """For each row, the index of its population, or -1. After the last comes their blend."""
        if "is_central" not in halos or (self.given and self.roles == (None,)):
            return np.full(len(halos.rows), len(self.roles) if len(self.roles) > 1 else 0)
        central, satellite = self._first_and_others
        return np.where(halos["is_central"] != 0, central, satellite if self.given else -1)

    @property
    def _first_and_others(self) -> tuple[int, int]:
        """The populations of a halo's central and of its other galaxies, or -1."""
        first, others = (
            next((i for i, role in enumerate(self.roles) if role in (wanted, None)), -1)
            for wanted in ("centrals", "satellites")
        )
        return first, others

    def _counted(self, halos: Chunk) -> Iterator[tuple[float, Chunk, Hosts, Any, Any]]:
        """Blocks of halos, with the number of centrals and of satellites in each halo."""
        usable = np.flatnonzero(is_usable(halos) & (halos.get("is_central", 1) != 0))
        for place, rows in blocks(self.snapshots, halos, usable, self.extrapolate):
            block, populations = halos.take(rows), self._populations(place)
            hosts = Hosts.of(block, populations, self.halo_properties, self.extrapolate)
            (one, other), mean = self._first_and_others, np.zeros(len(rows))
            if one >= 0:
                mean = hosts.mean_number(populations[one])
            first = uniform(self.seed, block.rows, Stream.HAS_CENTRAL) < mean
            others = np.zeros(len(rows), np.int64)
            if other >= 0:
                own = populations[other]
                mean = np.maximum(mean - 1, 0) if one == other else hosts.mean_number(own)
                chance = uniform(self.seed, block.rows, Stream.SATELLITE_COUNT)
                draw_counts(mean, own.excess_pairs[hosts.cells], chance, IDS_PER_HALO - 1, others)
            yield place, block, hosts, first, others

    def _galaxies(
        self, place: float, halos: Chunk, hosts: Hosts, first: np.ndarray, others: np.ndarray
    ) -> Columns:
        counts = first + others
        host = np.repeat(np.arange(len(counts)), counts)
        rank = np.arange(len(host)) - (counts.cumsum() - others - 1)[host]
        vectors = [name for part in self.placed for name in ORBIT_VECTORS[part]]
        copied = ["redshift", HOST_MASS, *self.halo_properties, *vectors]
        galaxies = {name: halos[name][host] for name in copied}
        index, is_central = halos.rows[host], rank == 0
        ids = index * IDS_PER_HALO + rank
        population = np.where(is_central, *self._first_and_others)
        galaxies |= self._draw(place, hosts.take(host), population, ids, galaxies)[0]
        self._place(galaxies, ids, np.flatnonzero(rank))
        host_id = np.where(first, halos.rows * IDS_PER_HALO, -1)[host]
        links = {GALAXY_ID.name: ids, "host_id": host_id, "halo_index": index}
        return galaxies | links | {"is_central": is_central}

    def _draw(
        self, place: float, hosts: Hosts, population: np.ndarray, ids: np.ndarray, rows: Columns
    ) -> tuple[Columns, np.ndarray]:
        """Properties, orbits and luminosities; and whether a row's given values were possible."""
        names = [name for name in (*self.properties.names, *self.orbit) if name not in self.given]
        given = [
            np.maximum(self.properties.fitted(n, rows[n]), self._lowest(n)) for n in self.given
        ]
        known = np.array([hosts.log_mass - np.float32(PIVOT), *hosts.features, *given], np.float32)
        lacking = np.flatnonzero(np.isnan(hosts.features[:1]))
        known[1 : 1 + len(hosts.features), lacking] = 0
        cells = hosts.cells + population * len(self._populations(place)[0].masses)
        numbers = noise(self.seed, Stream.GALAXIES, ids, len(names))
        tables = self._tables(place, knows_features=True)
        values, components = tables.draw(cells, known, hosts.beyond, numbers)
        if len(lacking):  # such halos go by their mass alone
            fewer = np.delete(known, slice(1, 1 + len(hosts.features)), 0).take(lacking, 1)
            values[:, lacking], components[lacking] = self._tables(
                place, knows_features=False
            ).draw(cells[lacking], fewer, hosts.take(lacking).beyond, numbers.take(lacking, 1))
        suits = tables.suit(components, known) if given else np.array(True)

        drawn = dict(zip(names, values, strict=True))
        if self.clip and drawn.keys() >= set(SSFR_TERMS):
            # A Gaussian's tail passes any real sSFR. Adding stars to those few dwarfs, instead of
            # lowering their SFR, leaves the totals of both alone.
            stars, sfr = (drawn[name] for name in SSFR_TERMS)
            np.fmax(stars, sfr - tables.highest_ssfr[cells], out=stars, where=np.isfinite(stars))
        for name, row in drawn.items():
            if name in self.orbit or self.properties.is_logged(name):
                np.exp(row * np.float32(LN10), out=row)
        for line in self.lines:
            drawn[f"luminosity_{line.name}"] = self._luminosity(line, rows | drawn, ids)
        return drawn, suits

    def _lowest(self, name: str) -> float:
        return ZERO if self.properties.is_logged(name) else -np.inf

    def _luminosity(self, line: Line, galaxies: Columns, ids: np.ndarray) -> np.ndarray:
        """A galaxy that lacks what the relation needs, such as one without gas, is dark."""
        with np.errstate(divide="ignore", invalid="ignore"):
            median = line.median_luminosity(galaxies, galaxies["redshift"])
        normal = noise(self.seed, 2**32 + zlib.crc32(line.name.encode()), ids, 1)[2]
        return np.nan_to_num(median, posinf=0) * 10 ** (line.scatter * normal)

    def _place(self, galaxies: Columns, ids: np.ndarray, satellites: np.ndarray) -> None:
        """Move satellites from their host's position and velocity, in a random direction."""
        if not (self.placed and len(satellites)):
            return
        scale = orbit_scale(np.log10(galaxies[HOST_MASS][satellites]))
        normals = noise(self.seed, Stream.SATELLITES, ids[satellites], 6)[2:].reshape(2, 3, -1)
        for part, direction in zip(ORBIT_VECTORS, normals, strict=True):
            if part not in self.placed:
                continue
            length = np.nan_to_num(galaxies[part][satellites]) * scale
            offsets = direction * (length / np.sqrt(np.einsum("in,in->n", direction, direction)))
            for name, offset in zip(ORBIT_VECTORS[part], offsets, strict=True):
                moved = galaxies[name][satellites] + offset
                if part == DISTANCE and self.box_size:
                    # Rounding can carry a value that is just inside the box onto its far side.
                    side = np.float32(self.box_size)
                    moved -= side * np.floor(moved / side)
                    moved[moved >= side] = 0
                galaxies[name][satellites] = moved

    def _populations(self, place: float) -> list[Occupants]:
        def make() -> list[Occupants]:
            own = self.snapshots.at(place)
            is_needed = self.given and len(own) > 1
            return [*own, blend(own, np.ones((len(own), 1)))] if is_needed else own

        return self._remembered(place, make)

    def _tables(self, place: float, *, knows_features: bool) -> Tables:
        names = [*self.halo_properties, *self.properties.names, *self.orbit]
        n_features = len(self.halo_properties)
        known = [*range(n_features * knows_features), *map(names.index, self.given)]
        drawn = [i for i in range(n_features, len(names)) if i not in known]
        make = functools.partial(Tables, self._populations(place), known, drawn, self.clip)
        return self._remembered((place, knows_features), make)

    def _remembered(self, key: Any, make: Callable[[], Any]) -> Any:
        if (value := self._cache.get(key)) is None:
            if len(self._cache) >= _MOST_CACHED:
                self._cache.clear()
            value = self._cache[key] = make()
        return value
