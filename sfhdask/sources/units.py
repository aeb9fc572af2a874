"""Units as simulators write them, such as "1e10 Msun/h", "log10 Msun" or "ckpc/h"."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy import units as u
from astropy.cosmology.units import littleh

from sfhdask.errors import SfhdaskError

LIKE_A_UNIT = re.compile(
    r"(?<![a-z])([mz]_?(sun|sol)|solmass|[gmk]?yr|[cp]?[km]pc(cm)?|pc|km|dex)(?![a-z])|odot|☉|⊙",
    re.I,
)

_SCALE_FACTOR = u.def_unit("scalefactor")
_LOGARITHM = re.compile(r"(?:log_?10|log|dex)(?![a-z])\s*(.*)", re.IGNORECASE)
_PHYSICAL = re.compile(r"\b(p[km]?pc|physical|proper)\b", re.IGNORECASE)
_TYPESETTING = r"\\(mathrm|rm|text|,)|[$\\]"
_SPELLINGS = {
    r"(?i)(?<![a-z])m_?((sun|solar|sol|odot)\b|☉|⊙)|\bsolar mass(es)?": " solMass ",
    r"\bh(?![a-zA-Z])": "littleh",  # never hours
    r"\bper\b": "/",
    r"(?i)(?<![a-z])([cp]?)mpc": r"\1Mpc",  # never milliparsecs
    r"\bc([kM]?pc)\b|\b([kM]?pc)cm\b": r"(\1\2 scalefactor)",
    r"\(?\bcomoving\b\)?(.*)": r"\1 / scalefactor-1",
    r"\bp([kM]?pc)\b|\(?\b(?:physical|proper)\b\)?": r"\1",
    r"(?i)^(dimensionless|unitless|none|-+)$": "",
}
_BRACKETED = re.compile(r"(.+?)\s*(?:\[(?!\d+\])(.+)\]|\s\((?!\d+\))(.+)\)|\((.+)\))")
_SUFFIXED = re.compile(r"(.+?)_((?:1e\d+_?)?(?:msun|msol|[cp]?[km]pc)\w*)", re.IGNORECASE)
_QUANTITY = re.compile(r"(?!1e|10\^|10\*\*)[\d.]")  # as in "SFR over 100 Myr"


@dataclass(frozen=True)
class Conversion:
    """How to turn a source's numbers into the catalogue's."""

    factor: float = 1.0
    is_logarithm: bool = False
    comoving_power: float = 0.0
    """Of the scale factor: 1 for a comoving length."""
    uses_h: bool = False
    states_frame: bool = False
    """The unit says outright whether a length is comoving or physical."""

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
    factor = physical.to(target) * (h or 1) ** h_power
    states_frame = bool(comoving_power or _PHYSICAL.search(str(unit)))
    return Conversion(factor, is_logarithm, comoving_power, bool(h_power), states_frame)


def split_label(label: str) -> tuple[str, str | None]:
    """The name and any unit in a heading such as "M [Msun]", "M(Msun)", "M/Msun" or "M_Msun_h"."""
    if match := _SUFFIXED.fullmatch(label):
        return match[1], re.sub(r"_(per_)?", "/", re.sub(r"(?<=\d)_", " ", match[2]))
    if unit := trailing_unit(label):
        return label.removesuffix(unit).rstrip(" /").removesuffix(" in"), _unbracketed(unit)
    # Brackets hold a unit even if it is unknown, unlike those of "log(M)" or "M[2]".
    match = _BRACKETED.fullmatch(label)
    if match and (not match[4] or LIKE_A_UNIT.search(match[4])):
        return match[1], match[2] or match[3] or match[4]
    return label, None


def trailing_unit(text: str) -> str | None:
    """The longest known unit that ends some text, after a space or a slash."""
    for gap in re.finditer(r"\s+|/", text) if LIKE_A_UNIT.search(text) else ():
        rest = text[gap.end() :]
        if _QUANTITY.match(rest.lstrip("([")) or re.search(r"[(\[][^)\]]*$", text[: gap.start()]):
            return None
        if LIKE_A_UNIT.search(rest) and is_unit(rest):
            return rest
    return None


def is_unit(text: str) -> bool:
    try:
        _parse("", text)
    except SfhdaskError:
        return False
    return True


def _parse(name: str, unit: Any) -> tuple[u.UnitBase, bool]:
    """A linear unit, and whether the values are base-10 logarithms of numbers in it."""
    text = re.sub(_TYPESETTING, "", str(unit))
    text = _unbracketed(re.sub(r"\{ *([^{}]*)\}", r"\1", text))
    if logarithm := _LOGARITHM.fullmatch(text):
        text = _unbracketed(logarithm[1])
    for spelling, meaning in _SPELLINGS.items():
        text = re.sub(spelling, meaning, text)
    text = re.sub(r"\s*(\^|\*\*)\s*", "^", re.sub(r"\s+", " ", text))
    # Astropy reads a/b/c only with a warning.
    numerator, *divisors = re.split(r"/(?![^(]*\))", text)
    try:
        with u.add_enabled_units([littleh, _SCALE_FACTOR]):
            parsed = u.Unit(numerator.strip())
            for divisor in divisors:
                parsed /= u.Unit(divisor.strip())
    except ValueError, TypeError:
        parsed = None
    if not isinstance(parsed, u.UnitBase):
        raise SfhdaskError(
            f"{name} has the unknown unit {str(unit)!r}. Write units like 'Msun', '1e10 Msun/h', "
            "'log10 Msun/yr' or 'ckpc/h', and a solar metallicity as its value, like '0.0127'."
        )
    return parsed, bool(logarithm)


def _unbracketed(text: str) -> str:
    return re.sub(r"^\[(.*)\]$|^\(([^()]*)\)$", r"\1\2", text.strip()).strip()


def _power_of(base: u.UnitBase, unit: u.UnitBase) -> float:
    return float(dict(zip(unit.bases, unit.powers, strict=True)).get(base, 0))
