"""Mock galaxies in the layout of shark."""

import numpy as np
from astropy.cosmology import FlatLambdaCDM

from tests.sources.native_files import write_hdf5

H, BOX = 0.7, 40.0
REDSHIFTS = np.array([8, 4, 2, 1, 0.5, 0])

_TYPICAL = {"mstars": 1e9, "mgas": 1e9, "mmol": 1e8, "mgas_metals": 1e6, "rstar": 1e-3}


def write_shark(root, snapshot, subvolume, n_galaxies, redshifts=REDSHIFTS, shuffled=True):
    """A quarter of the box, with four galaxies to a halo. The histories lack ten satellites."""
    rng = np.random.default_rng([snapshot, subvolume])
    rows = np.arange(n_galaxies)
    typical = {
        f"{stem}_{part}": size for stem, size in _TYPICAL.items() for part in ("disk", "bulge")
    }
    typical |= {"sfr_disk": 1e9, "sfr_burst": 1e8, "mvir_subhalo": 1e11, "mvir_hosthalo": 1e12}
    typical |= {"vmax_subhalo": 100, "m_bh": 1e6}
    typical |= {f"{name}_{axis}": BOX / 2 for name in ("position", "velocity") for axis in "xyz"}
    galaxies = {
        name: size * (0.5 + rng.random(n_galaxies, np.float32)) for name, size in typical.items()
    }
    galaxies |= {
        "id_galaxy": rng.permutation(n_galaxies).astype(np.int32),
        "id_halo_tree": snapshot * 10**12 + subvolume * 10**9 + rows // 4,
        "type": np.minimum(rows % 4, 2).astype(np.int32),
    }
    header = {
        "cosmology/h": np.float32(H),
        "cosmology/omega_m": np.float32(0.3),
        "run_info/batches": [subvolume],
        "run_info/effective_volume": np.float32(BOX**3 / 4),
        "run_info/lbox": np.float32(BOX),
        "run_info/redshift": redshifts[snapshot],
        "run_info/snapshot": snapshot,
    }
    folder = root / f"{snapshot}/{subvolume}"
    write_hdf5(folder / "galaxies.hdf5", header | {f"galaxies/{n}": v for n, v in galaxies.items()})

    ids = np.delete(galaxies["id_galaxy"], np.arange(1, 40, 4))
    ids = rng.permutation(ids) if shuffled else ids
    rates, metals = rng.random((2, 3, len(ids), snapshot), np.float32)
    rates *= rates > 0.5
    metals *= 0.02 * (rates > 0)
    ages = FlatLambdaCDM(100 * H, 0.3).age(redshifts[: snapshot + 1]).value
    histories = {
        "galaxies/id_galaxy": ids,
        "redshifts": redshifts[1 : snapshot + 1],
        "delta_t": np.diff(ages),
    }
    for number, name in enumerate(["disks", "bulges_mergers", "bulges_diskins"]):
        histories[f"{name}/star_formation_rate_histories"] = rates[number]
        histories[f"{name}/metallicity_histories"] = metals[number]
    write_hdf5(folder / "star_formation_histories.hdf5", header | histories)
    return galaxies, {"ids": ids.astype(np.int64), "rates": rates, "metals": metals}
