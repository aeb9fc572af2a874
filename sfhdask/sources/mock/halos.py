"""The halos of one mock snapshot: the most massive ones that a volume holds on average."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import hyp2f1

from sfhdask.catalog.halo_counts import BINS_PER_DEX, HaloCounts
from sfhdask.cosmology import Cosmology

COSMOLOGY = Cosmology(h=0.678, omega_m=0.307, omega_b=0.048, sigma8=0.823, n_s=0.96)
HALO_DENSITY = 0.03  # per comoving Mpc^3, which reaches down to about 4e10 Msun at z = 0
CENTRAL_SHARE = 0.7

_EDGES = np.arange(16 * BINS_PER_DEX, 8 * BINS_PER_DEX - 1, -1) / BINS_PER_DEX  # falling log10 Msun
_CENTRES = 10 ** (_EDGES[1:] + 0.5 / BINS_PER_DEX)
_LOG_SIGMA = (
    -0.0027682,
    -0.0313012,
    -0.3246274,
    0.8126596,
)  # a cubic in log10(M / 1e12), fitted to colossus
_CRITICAL_DENSITY = 2.775e11  # h^2 Msun / Mpc^3


@functools.cache
def density_above(redshift: float) -> np.ndarray:
    """Halos per Mpc^3 above each edge: Sheth-Tormen, with the constants of despali16."""
    sigma = np.exp(np.polyval(_LOG_SIGMA, _EDGES - 12))
    peak = 0.7665 * (1.686 / (sigma * _growth(redshift) / _growth(0))) ** 2
    multiplicity = 0.3292 * (1 + peak**-0.2488) * np.sqrt(peak / (2 * np.pi)) * np.exp(-peak / 2)
    mass_share = (multiplicity[1:] + multiplicity[:-1]) / 2 * -np.diff(np.log(peak))
    matter_density = _CRITICAL_DENSITY * COSMOLOGY.h**2 * COSMOLOGY.omega_m
    return np.append(0, np.cumsum(mass_share * matter_density / _CENTRES))


def _growth(redshift: float) -> float:
    a = 1 / (1 + redshift)
    return a * hyp2f1(1 / 3, 1, 11 / 6, a**3 * (1 - 1 / COSMOLOGY.omega_m))


def least_mass(redshift: float) -> float:
    """The halo mass in Msun above which a snapshot is complete."""
    return 10 ** _EDGES[np.searchsorted(density_above(redshift), HALO_DENSITY) - 1]


@dataclass(frozen=True)
class Halos:
    """Rows take the ranks 0 to ``n_rows`` - 1 in a scrambled order, and a rank sets a mass.

    Sampling the mass function evenly makes the halo counts known without visiting any row.
    """

    redshift: float
    n_rows: int

    @property
    def n_centrals(self) -> int:
        return math.ceil(CENTRAL_SHARE * self.n_rows)

    def counts(self) -> HaloCounts:
        return HaloCounts.of(self.redshift, _CENTRES, np.diff(self._count_above()))

    def draw(self, rows: np.ndarray, luck: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's peak halo mass, its host's mass and its host's row, given a uniform draw."""
        rank = rows * self._stride() % self.n_rows
        is_central = rank < self.n_centrals
        # Satellites repeat the centrals' masses, but for the largest, which could have no host.
        place = (rank - self.n_centrals + 0.5) / max(self.n_rows - self.n_centrals, 1)
        rank = np.where(is_central, rank, (self.n_centrals * (0.002 + 0.998 * place)).astype(int))
        mass = self._mass_of(rank)

        # A host has satellites in proportion to its mass, and is at least thrice as large.
        count = self._count_above()
        mass_above = np.append(0, np.cumsum(np.diff(count) * _CENTRES))
        satellites = np.flatnonzero(~is_central)
        eligible = np.interp(-np.log10(3 * mass[satellites]), -_EDGES, mass_above)
        host_rank = np.interp(luck[satellites] * eligible, mass_above, count).astype(int)
        host_rank = np.minimum(host_rank, self.n_centrals - 1)
        host_mass, host_row = mass.copy(), rows.copy()
        host_mass[satellites] = self._mass_of(host_rank)
        host_row[satellites] = host_rank * pow(self._stride(), -1, self.n_rows) % self.n_rows
        mass[satellites] = np.minimum(mass[satellites], host_mass[satellites] / 3)
        return mass, host_mass, host_row

    def _count_above(self) -> np.ndarray:
        share = np.minimum(density_above(self.redshift) / HALO_DENSITY, 1)
        return np.round(share * self.n_centrals)

    def _mass_of(self, rank: np.ndarray) -> np.ndarray:
        position = np.interp(rank + 0.5, self._count_above(), np.arange(len(_EDGES)))
        fine_bin = np.floor(position)
        inside = fine_bin + 0.001 + 0.998 * (position - fine_bin)  # even after rounding to float32
        return np.exp(np.log(10) * (_EDGES[0] - inside / BINS_PER_DEX)).astype(np.float32)

    def _stride(self) -> int:
        """A step near the golden section that visits every rank, so any slice is a fair sample."""
        stride = round(0.6180339887 * self.n_rows)
        while math.gcd(stride, self.n_rows) > 1:
            stride += 1
        return stride
