"""Any range of rows of a mock catalogue, as NumPy arrays."""

from dataclasses import dataclass

import numpy as np

from sfhdask.catalog.schema import POSITIONS, VELOCITIES
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.draws import Stream, stream_key
from sfhdask.kernels.mock import grow_galaxies
from sfhdask.kernels.mock_places import place_galaxies
from sfhdask.kernels.simd import LANES
from sfhdask.sources.mock.halos import COSMOLOGY, Halos

N_STEPS = 48

# In the kernel's order.
_FINAL = "stellar_mass halo_mass sfr cold_gas_mass h2_mass radius gas_metallicity"
_HISTORIES = "sfr_main sfr_full halo_mass_history stellar_mass_history"
_OTHERS = "galaxy_id redshift host_halo_mass is_central host_id satellite_history"
MADE = {*f"{_FINAL} {_HISTORIES} {_OTHERS}".split(), *POSITIONS, *VELOCITIES, "time", "dt"}


def time_grid(redshift: float) -> TimeGrid:
    """Steps even in the square root of the scale factor, much as in the Millennium run."""
    scale_factor = np.linspace(0.3, 1, N_STEPS) ** 2 / (1 + redshift)
    return TimeGrid.from_times(COSMOLOGY.age(1 / scale_factor - 1))


@dataclass(frozen=True)
class MockGroup:
    """Snapshots laid end to end. Called with a range of rows, it makes their columns."""

    snapshots: tuple[Halos, ...]
    seed: int
    with_histories: bool
    box_size: float

    def __call__(self, start: int, stop: int) -> dict[str, np.ndarray]:
        parts, first = [], 0
        for halos in self.snapshots:
            rows = np.arange(max(start, first), min(stop, first + halos.n_rows))
            if len(rows):
                parts.append(self._make(halos, rows, first))
            first += halos.n_rows
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _make(self, halos: Halos, rows: np.ndarray, first: int) -> dict[str, np.ndarray]:
        n, start = len(rows), int(rows[0])
        seeds = np.random.SeedSequence([self.seed, self.with_histories])
        key, turn = seeds.generate_state(2, np.uint64).view(np.int64).tolist()
        luck = np.random.Generator(np.random.PCG64(seeds).advance(2 * start)).random((n, 2))
        shift = turn % 2**31
        mass, host_mass, hosts = halos.draw((rows - first + shift) % halos.n_rows, luck[:, 0])
        hosts = first + (hosts - shift) % halos.n_rows
        is_central = hosts == rows

        grid = time_grid(halos.redshift)
        fell_in = grid.time[-1] * (0.12 + 0.87 * luck[:, 1] ** 0.8)
        infall = np.where(is_central, np.inf, fell_in).astype(np.float32)
        padding = (0, -n % LANES)
        final = np.empty((7, n + padding[1]), np.float32)
        histories = np.empty((4, n if self.with_histories else 0, N_STEPS), np.float32)
        grow_galaxies(
            key,
            start,
            np.pad(mass, padding, "edge"),
            np.pad(infall, padding, "edge"),
            _epochs(grid),
            np.empty((7, N_STEPS, LANES), np.float32),
            np.empty((4, LANES), np.float32),
            final,
            histories,
        )
        columns = dict(zip(_FINAL.split(), final[:, :n], strict=True))
        columns |= {
            "galaxy_id": rows,
            "redshift": np.full(n, halos.redshift),
            "halo_mass": np.where(is_central, mass, columns["halo_mass"]),
            "host_halo_mass": host_mass,
            "is_central": is_central,
            "host_id": hosts,
        }
        columns |= self._places(rows, hosts, host_mass, halos.redshift)
        if self.with_histories:
            columns |= zip(_HISTORIES.split(), histories, strict=True)
            columns["halo_mass_history"][:, -1] = columns["halo_mass"]  # the kernel's is rounded
            columns["satellite_history"] = infall[:, None] < grid.time.astype(np.float32)
        return columns

    def _places(
        self, rows: np.ndarray, hosts: np.ndarray, host_mass: np.ndarray, redshift: float
    ) -> dict[str, np.ndarray]:
        size = np.cbrt(host_mass * np.float32(1e-12))
        clumped_share = (0.75 - 0.05 * redshift) * size / (size + 0.3)
        radius, speed = 0.26 * size, 130 * (1 + redshift) ** 0.5 * size  # comoving Mpc, and km/s
        places = np.empty((6, len(rows)), np.float32)
        key = stream_key(self.seed, Stream.MOCK_PLACES)
        place_galaxies(key, self.box_size, rows, hosts, clumped_share, radius, speed, places)
        return dict(zip([*POSITIONS, *VELOCITIES], places, strict=True))


def _epochs(grid: TimeGrid) -> np.ndarray:
    """Each step's time, width, mean growth in ln M of a 1e12 Msun halo, and dynamical time."""
    redshift = COSMOLOGY.redshift(grid.time)
    hubble_time = COSMOLOGY.hubble_time(redshift)
    growth = 0.046 * (1 + 1.11 * redshift) * COSMOLOGY.hubble_time(0) / hubble_time * grid.dt
    return np.array([grid.time, grid.dt, growth, 0.14 * hubble_time], np.float32)
