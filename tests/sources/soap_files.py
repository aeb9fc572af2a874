"""Mock subhalos in the layout of SOAP, with all the attributes that swiftsimio reads."""

import h5py
import numpy as np

H, OMEGA_M, BOX = 0.681, 0.306, 50.0
SCALE_FACTORS = np.array([0.1, 0.2, 0.35, 0.5, 0.8, 1.0])
APERTURE = "ExclusiveSphere/50kpc"

_LENGTH, _MASS, _TIME = 3.08567758e24, 1.98841e43, 3.08567758e19
_GAS, _DARK = "BoundSubhalo/NumberOfGasParticles", "BoundSubhalo/NumberOfDarkMatterParticles"
# The typical value; the powers of mass, length, time and a; whether it is stored as physical.
_KINDS = {
    "mass": (1, 1, 0, 0, 0, True),
    "halo": (100, 1, 0, 0, 0, True),
    "rate": (100, 1, 0, -1, 0, True),
    "size": (0.005, 0, 1, 0, 1, False),
    "place": (BOX / 1.5, 0, 1, 0, 1, False),
    "velocity": (200, 0, 1, -1, 1, False),
    "speed": (200, 0, 1, -1, 1, True),
    "number": (0.01, 0, 0, 0, 0, True),
}
_DATASETS = {
    f"{APERTURE}/StellarMass": "mass",
    f"{APERTURE}/StarFormationRate": "rate",
    f"{APERTURE}/MolecularHydrogenMass": "mass",
    f"{APERTURE}/HalfMassRadiusStars": "size",
    f"{APERTURE}/StarFormingGasMass": "mass",
    f"{APERTURE}/StarFormingGasMassFractionInMetals": "number",
    "BoundSubhalo/StellarMass": "mass",
    "BoundSubhalo/StarFormationRate": "rate",
    "BoundSubhalo/TotalMass": "halo",
    "BoundSubhalo/CentreOfMassVelocity": "velocity",
    "BoundSubhalo/MaximumCircularVelocity": "speed",
    "SO/200_crit/TotalMass": "halo",
    "SO/BN98/TotalMass": "halo",
    "InputHalos/HaloCentre": "place",
}
_MASKS = {f"{APERTURE}/MolecularHydrogenMass": [_GAS], "SO/BN98": [_GAS, _DARK]}


def write_soap(folder, snapshot, n_tracks, *, centrals_name_themselves=True, shuffled=True):
    """Each track is missing from one snapshot in ten, and every third row is a satellite."""
    rng, a = np.random.default_rng(snapshot), SCALE_FACTORS[snapshot]
    tracks = rng.permutation(n_tracks)[: n_tracks * 9 // 10] + 2**54
    rows = np.arange(len(tracks))
    is_central = rows % 3 != 2
    host = rng.choice(rows[is_central], len(rows)) if shuffled else rows - 1
    columns = {
        "InputHalos/HBTplus/TrackId": tracks.astype(np.uint64),
        "InputHalos/IsCentral": is_central.astype(np.int64),
        "SOAP/HostHaloIndex": np.where(is_central, rows if centrals_name_themselves else -1, host),
        _GAS: rng.integers(300, size=len(rows), dtype=np.uint32),
        _DARK: rng.integers(100, size=len(rows), dtype=np.uint32),
    }
    for name, kind in _DATASETS.items():
        shape = (len(rows), 3) if kind in ("place", "velocity") else len(rows)
        columns[name] = values = (0.5 + rng.random(shape, np.float32)) * _KINDS[kind][0]
        for masked in (masked for masked in _MASKS if name.startswith(masked)):
            values[sum(columns[count] for count in _MASKS[masked]) < 100] = 0
        if name.startswith("SO/"):
            values[~is_central] = 0
        if "StarFormingGas" in name:
            values[rows % 7 == 0] = 0

    folder.mkdir(exist_ok=True)
    with h5py.File(path := folder / f"halo_properties_{snapshot:04}.hdf5", "w") as file:
        for name, values in columns.items():
            file[name] = values
            file[name].attrs.update(_unit_attributes(_DATASETS.get(name, "number"), a))
        for name, counts in _MASKS.items():
            file[name].attrs.update(
                {"Masked": True, "Mask Datasets": counts, "Mask Threshold": 100}
            )
        groups = sorted({name.rpartition("/")[0] for name in columns})
        for name, attrs in _metadata(a, len(rows), groups).items():
            file.create_group(name).attrs.update(attrs)
    return path


def _unit_attributes(kind, a):
    _, mass, length, time, a_power, is_physical = _KINDS[kind]
    to_cgs = _MASS**mass * _LENGTH**length * _TIME**time
    powers = {"M": mass, "L": length, "t": time, "I": 0, "T": 0}
    return {f"U_{unit} exponent": [float(power)] for unit, power in powers.items()} | {
        "Conversion factor to CGS (not including cosmological corrections)": [to_cgs],
        "Conversion factor to physical CGS (including cosmological corrections)": [
            to_cgs * (1 if is_physical else a**a_power)
        ],
        "a-scale exponent": [float(a_power)],
        "h-scale exponent": [0.0],
        "Value stored as physical": [int(is_physical)],
        "Property can be converted to comoving": [1],
        "Masked": False,
    }


def _metadata(a, n_rows, groups):
    cosmology = {"h": H, "H0 [internal units]": 100 * H, "Omega_b": 0.0486, "Omega_r": 7.8e-5}
    cosmology |= {"Omega_m": OMEGA_M - 0.0014, "Omega_nu_0": 0.0014, "Omega_lambda": 1 - OMEGA_M}
    cosmology |= {"w_0": -1.0, "w_a": 0.0}
    units = {"length in cgs (U_L)": _LENGTH, "mass in cgs (U_M)": _MASS, "time in cgs (U_t)": _TIME}
    units |= {"current in cgs (U_I)": 1.0, "temperature in cgs (U_T)": 1.0}
    header = {"OutputType": "SOAP", "BoxSize": [BOX] * 3, "SubhaloTypes": groups}
    header |= {"Scale-factor": [a], "Redshift": [1 / a - 1], "NumFilesPerSnapshot": [1]}
    header |= {"NumSubhalos_ThisFile": [n_rows], "NumSubhalos_Total": [n_rows]}
    header |= {"NumPart_ThisFile": [0] * 7, "NumPart_Total": [0] * 7}
    return {
        "Header": header,
        "Cosmology": {name: [value] for name, value in cosmology.items()},
        "Units": {f"Unit {name}": [value] for name, value in units.items()},
    }
