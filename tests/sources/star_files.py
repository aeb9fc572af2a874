"""Mock star particles in the layout of IllustrisTNG, with offsets for illustris_python."""

import h5py
import numpy as np

from tests.sources import native_files as mock

FIELDS = ["GFM_StellarFormationTime", "GFM_InitialMass", "GFM_Metallicity"]


def mock_stars(n_stars, rng, time=1.0):
    """One in fifty is wind."""
    birth, mass, metals = rng.random((3, n_stars), np.float32)
    birth = np.where(birth < 0.02, -birth, birth * np.float32(time))
    return dict(zip(FIELDS, (birth, (mass + 0.5) * 1e-4, metals * 0.03), strict=True))


def write_run(root, subhalos, groups, lengths, *, snapshot=99, n_chunks=5, seed=0):
    """A catalogue and a snapshot in which the subhalos have so many stars. Returns ``output``.

    Each group ends with a few unbound stars, and the snapshot with some that are in no group.
    """
    rng = np.random.default_rng(seed)
    unbound = rng.poisson(3, len(groups["GroupFirstSub"]))
    host = subhalos["SubhaloGrNr"]
    sizes = np.bincount(host, lengths, len(unbound)).astype(int) + unbound
    starts = np.cumsum(lengths) - lengths + (np.cumsum(unbound) - unbound)[host]
    subhalos = subhalos | {"SubhaloLenType": _by_type(lengths, np.int32)}
    groups = groups | {"GroupLenType": _by_type(sizes, np.int32)}
    folder = mock.write_tng_groups(root, snapshot, subhalos, groups, n_chunks)

    time = mock.TNG["scale_factors"][snapshot]
    shares = np.append(0, np.linspace(n_chunks == 1, 1, n_chunks))  # the first chunk has no stars
    cuts = np.rint(shares * (sizes.sum() + 7)).astype(int)
    header = {"HubbleParam": mock.TNG["h"], "Omega0": mock.TNG["omega_m"], "BoxSize": 75000.0}
    header |= {"Time": time, "NumFilesPerSnapshot": n_chunks, "NumPart_Total": _by_type(cuts)[-1]}
    (root / f"output/snapdir_{snapshot:03}").mkdir()
    for chunk, rows in enumerate(np.diff(cuts)):
        path = root / f"output/snapdir_{snapshot:03}/snap_{snapshot:03}.{chunk}.hdf5"
        write_stars(path, mock_stars(rows, rng, time), header)

    counts = []
    for chunk in range(n_chunks):
        with h5py.File(folder / f"fof_subhalo_tab_{snapshot:03}.{chunk}.hdf5") as file:
            counts.append(file["Header"].attrs["Nsubgroups_ThisFile"])
    offsets = {
        "FileOffsets/Subhalo": np.cumsum(counts) - counts,
        "FileOffsets/SnapByType": _by_type(cuts[:-1]),
        "Subhalo/SnapByType": _by_type(starts),
    }
    mock.write_hdf5(root / f"postprocessing/offsets/offsets_{snapshot:03}.hdf5", offsets)
    return root / "output"


def write_stars(path, stars, header):
    rows = len(next(iter(stars.values())))
    with h5py.File(path, "w") as file:
        file.create_group("Header").attrs.update(header | {"NumPart_ThisFile": _by_type([rows])[0]})
        for name, values in stars.items() if rows else ():
            file[f"PartType4/{name}"] = values


def _by_type(stars, dtype=np.int64):
    columns = np.zeros((len(stars), 6), dtype)
    columns[:, 4] = stars
    return columns
