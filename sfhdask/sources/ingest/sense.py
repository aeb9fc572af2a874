"""The one check that a source's values make physical sense.

Each batch has its impossible values replaced by NaN, and tallied. Only the tally of a whole column
tells a few bad rows, which are counted, from a wrong unit or column, which is refused.
"""

import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from sfhdask.catalog.schema import HISTORIES, POSITIONS, VELOCITIES
from sfhdask.errors import SfhdaskError, SfhdaskWarning
from sfhdask.store.pieces import Columns

# By a variable's unit: the least and the most that it can be.
_LIMITS = {"Msun": (0, 1e18), "Msun/yr": (0, 1e7), "kpc": (0, 1e6)}
_ROUNDING = {"Msun": 0.1, "Msun/yr": 1e-6}  # models leave values this little below zero
_FINITE = float(np.finfo(np.float32).max)
_LIGHT = 299_792.458  # km/s
_LEAST_HALO = 1e6  # Msun; a column whose largest is less holds logarithms or code units
_LEAST_MASS = 1e3  # Msun; the same for stars and gas
_FEW = 0.1  # of a column's values
_THROUGHOUT = 0.9  # of the galaxies
_HALOS = "halo_mass", "host_halo_mass"
_OUTWEIGHED = "outweighed "


@dataclass(frozen=True)
class Tally:
    """Of one column. Merges with ``+``, and its fields are fit for JSON."""

    values: int = 0
    largest: float = 0.0
    """Of the possible values."""
    bad_values: int = 0
    bad_galaxies: int = 0
    bad_range: tuple[float, float] = (np.inf, -np.inf)
    """Of the finite bad values. A mark for missing data is always the same number."""
    example: str = ""

    def __add__(self, other: Tally) -> Tally:
        lowest, highest = zip(self.bad_range, other.bad_range, strict=True)
        return Tally(
            self.values + other.values,
            max(self.largest, other.largest),
            self.bad_values + other.bad_values,
            self.bad_galaxies + other.bad_galaxies,
            (min(lowest), max(highest)),
            self.example or other.example,
        )


def screened(
    galaxies: Columns, path: str, box_size: float | None
) -> tuple[Columns, dict[str, Tally]]:
    """The galaxies with NaN for each impossible value, and a tally for each column."""
    galaxies, tallies = dict(galaxies), {}
    for name, values in galaxies.items():
        if not (values.size and (limits := _limits(name, box_size))):
            continue
        least, most = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
        if np.isnan(most):
            continue
        if limits[0] <= least and most <= limits[1]:
            tallies[name] = Tally(values.size, float(most))
        else:
            rounding = _ROUNDING.get(HISTORIES[name].units, 0)
            values = np.where((-rounding < values) & (values < 0), 0, values)
            is_bad = (values < limits[0]) | (values > limits[1])
            tallies[name] = _tally(values, is_bad, galaxies["galaxy_id"], path)
            galaxies[name] = np.where(is_bad, np.nan, values)
    for name in galaxies.keys() & _HALOS if "stellar_mass" in galaxies else ():
        has_halo = galaxies[name] > 0
        heavier = np.count_nonzero(has_halo & (galaxies["stellar_mass"] > galaxies[name]))
        tallies[_OUTWEIGHED + name] = Tally(int(np.count_nonzero(has_halo)), 0, int(heavier))
    return galaxies, tallies


def _limits(name: str, box_size: float | None) -> tuple[float, float] | None:
    if name in POSITIONS:  # those just outside are wrapped into the box
        return (-box_size, 2 * box_size) if box_size else (-_FINITE, _FINITE)
    if name in VELOCITIES:
        return -_LIGHT, _LIGHT
    if name == "weight":
        return 0, _FINITE
    if "metallicity" in name and name in HISTORIES:
        return 0, 1
    return _LIMITS.get(HISTORIES[name].units) if name in HISTORIES else None


def _tally(values: np.ndarray, is_bad: np.ndarray, ids: np.ndarray, path: str) -> Tally:
    bad = values[is_bad]
    finite = bad[np.isfinite(bad)]
    rows = np.flatnonzero(is_bad.reshape(len(values), -1).any(axis=1))
    return Tally(
        int(np.count_nonzero(~np.isnan(values))),
        float(np.fmax.reduce(values, None, where=~is_bad, initial=0)),
        len(bad),
        len(rows),
        (float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))),
        f"{bad[0]:.4g} for galaxy {ids[rows[0]]} in {path}" if len(bad) else "",
    )


def check_exact(values: np.ndarray, label: str) -> None:
    """Of whole numbers that must be stored as floats, since some are missing."""
    if np.any(np.abs(values) >= 2**53):
        raise SfhdaskError(
            f"{label} has missing values, and whole numbers too long to be stored beside NaN. Mark "
            "the missing ones with a number such as -1, and let that be stored as it is."
        )


def judge(
    tallies: Mapping[str, Tally], particle_mass: float | None, files: str, options: Collection[str]
) -> dict[str, int]:
    """Refuse a column that is wrong as a whole. Otherwise, count each one's bad galaxies.

    A remedy is offered only if it is among the format's ``options``.
    """

    def refuse(cause: str, remedy: str) -> NoReturn:
        usual = "Check that the files are of this format and simulation, and in its usual units."
        raise SfhdaskError(f"{cause}. {remedy if 'unit' in options else usual}")

    columns = {name: tally for name, tally in tallies.items() if name in HISTORIES}
    marks = " If a table marks missing values so, list them with --missing."
    for name, tally in columns.items():
        lowest, highest = tally.bad_range
        is_varied = lowest < highest and tally.bad_values > _FEW * tally.values
        if is_varied or tally.bad_values == tally.values:
            refuse(
                f"{name} is impossible in {tally.bad_values:,} of {tally.values:,} values, such as "
                f"{tally.example}",
                f"{_likely_cause(name, lowest)}.{marks if 'missing' in options else ''}",
            )
        least = max(_LEAST_HALO, particle_mass or 0) if "halo" in name else _LEAST_MASS
        if HISTORIES[name].units == "Msun" and 0 < tally.largest < least:
            why = "less than one particle" if least == particle_mass else "which cannot be right"
            refuse(
                f"In {files}, the largest {name} comes out as {tally.largest:.3g} Msun, {why}",
                "Give its true unit with --unit, such as 'log10 Msun' for logarithms or "
                "'1e10 Msun/h'.",
            )
    for name in _HALOS:
        tally = tallies.get(_OUTWEIGHED + name, Tally())
        if tally.bad_values > _THROUGHOUT * tally.values:
            refuse(
                f"In {files}, stellar_mass exceeds {name} for {tally.bad_values:,} of "
                f"{tally.values:,} galaxies",
                "The two columns are probably swapped, or one has the wrong unit. Correct --column "
                "or --unit.",
            )
    return {name: tally.bad_galaxies for name, tally in columns.items() if tally.bad_galaxies}


def _likely_cause(name: str, lowest: float) -> str:
    unit = HISTORIES[name].units
    if name in POSITIONS:
        return "They lie far outside the box. Correct their unit, such as 'ckpc/h', or the box"
    if unit == "1" and name != "weight":
        return (
            "It is a mass fraction, from 0 to 1. If the column is in solar units, give the solar "
            f"value, as in --unit {name}=0.0127 or --unit {name}='log10 0.0127'"
        )
    if lowest < 0 and name not in VELOCITIES:
        return f"If the column holds logarithms, give --unit {name}='log10 {unit}'"
    return f"It cannot be right in {unit}, so give the column's true unit with --unit"


def warn(groups: Iterable[Mapping[str, Tally]]) -> None:
    """Name the bad rows, once for each variable whatever the groups that hold it."""
    bad = {name: t for tallies in groups for name, t in tallies.items() if t.bad_galaxies}
    for name, tally in bad.items():
        warnings.warn(
            f"{name} is impossible for {tally.bad_galaxies:,} of the galaxies, such as "
            f"{tally.example}. Those values are stored as NaN.",
            SfhdaskWarning,
            stacklevel=2,
        )
