"""Units as simulators write them, such as "1e10 Msun/h", "log10 Msun" or "ckpc/h"."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy import units as u
from astropy.cosmology.units import littleh

from sfhdask.errors import SfhdaskError

_SCALE_FACTOR = u.def_unit("scalefactor")
_LOGARITHM = re.compile(r"(?:log_?10|log|dex)(?![a-z])\s*(.*)|\[(.*)\]", re.IGNORECASE)
_SPELLINGS = {
    r"(?i)\bm_?(sun|sol|solar)\b": "solMass",
    r"\bh\b": "littleh",  # never hours
    r"\bc([kM]?pc)\b": r"(\1 scalefactor)",
    r"\bp([kM]?pc)\b": r"\1",
}


@dataclass(frozen=True)
class Conversion:
    """How to turn a source's numbers into the catalogue's."""

    factor: float = 1.0
    is_logarithm: bool = False
    comoving_power: float = 0.0
    """Of the scale factor: 1 for a comoving length."""
    uses_h: bool = False

    def __call__(self, values: Any, redshift: Any = None) -> Any:
        with np.errstate(over="ignore"):  # an absurd logarithm becomes infinity, which is refused
            if self.is_logarithm:
                values = np.exp(np.multiply(values, np.log(10), dtype=np.float64))
            if self.comoving_power:
                values = values / (1 + redshift) ** self.comoving_power
            return values if self.factor == 1 else values * np.float64(self.factor)


def conversion(name: str, unit: Any, target: str, h: float | None) -> Conversion:
    """The conversion of the column ``name`` from ``unit``, text or astropy's, to ``target``."""
    if str(unit) == target:
        return Conversion()
    physical, is_logarithm = _parse(name, unit)
    h_power, comoving_power = _power_of(littleh, physical), _power_of(_SCALE_FACTOR, physical)
    physical /= littleh**h_power * _SCALE_FACTOR**comoving_power
    if not physical.is_equivalent(target):
        raise SfhdaskError(
            f"{name} is in {str(unit)!r}, which does not convert to "
            f"{'a pure number' if target == '1' else target}. Correct its unit or its column."
        )
    if h_power and h is None:
        raise SfhdaskError(
            f"{name} is in {str(unit)!r}, and h is unknown. Name the simulation, or give its "
            "cosmology."
        )
    return Conversion(
        physical.to(target) * (h or 1) ** h_power, is_logarithm, comoving_power, bool(h_power)
    )


def is_unit(text: str) -> bool:
    try:
        _parse("", text)
    except SfhdaskError:
        return False
    return True


def _parse(name: str, unit: Any) -> tuple[u.UnitBase, bool]:
    """A linear unit, and whether the values are base-10 logarithms of numbers in it."""
    text = str(unit).strip()
    if logarithm := _LOGARITHM.fullmatch(text):
        text = logarithm[1] or logarithm[2] or ""
    text = re.sub(r"^\(([^()]*)\)$", r"\1", text)
    for spelling, meaning in _SPELLINGS.items():
        text = re.sub(spelling, meaning, text)
    # Astropy reads a/b/c only with a warning.
    numerator, *divisors = re.split(r"/(?![^(]*\))", text)
    try:
        with u.add_enabled_units([littleh, _SCALE_FACTOR]):
            parsed = u.Unit(numerator.strip())
            for divisor in divisors:
                parsed /= u.Unit(divisor.strip())
    except (ValueError, TypeError):
        parsed = None
    if not isinstance(parsed, u.UnitBase):
        raise SfhdaskError(
            f"{name} has the unknown unit {str(unit)!r}. Write units like 'Msun', '1e10 Msun/h', "
            "'log10 Msun/yr' or 'ckpc/h', and a solar metallicity as its value, like '0.0127'."
        )
    return parsed, bool(logarithm)


def _power_of(base: u.UnitBase, unit: u.UnitBase) -> float:
    return float(dict(zip(unit.bases, unit.powers, strict=True)).get(base, 0))
