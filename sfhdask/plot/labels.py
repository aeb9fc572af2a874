"""Symbols and units for axes. A name from a user's file is shown as it was typed."""

import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import xarray as xr

from sfhdask.compute.jackknife import plus_minus

_SYMBOLS = {
    "t_peak": r"$t_\mathrm{peak}$",
    "t_half": r"$t_{1/2}$",
    "t_quench": r"$t_\mathrm{quench}$",
    **{f"t{share}": f"$t_{{{share}}}$" for share in (10, 50, 90)},
    "halo_formation_time": "halo $t_{50}$",
    "sigma_t": r"$\sigma_t$",
    "tau": r"$\tau$",
    "A": "$A$",
    "sfr": "SFR",
    "ssfr": "sSFR",
    "sfr_peak": r"SFR$_\mathrm{peak}$",
    "stellar_mass": r"$M_*$",
    "quiescent_stellar_mass": r"quiescent $M_*$",
    "formed_mass": r"$M_\mathrm{formed}$",
    "halo_mass": r"$M_\mathrm{h}$",
    "peak_halo_mass": r"$M_\mathrm{h}(t_\mathrm{peak})$",
    "host_halo_mass": r"$M_\mathrm{host}$",
    "cold_gas_mass": r"$M_\mathrm{cold}$",
    "h2_mass": r"$M_\mathrm{H2}$",
    "radius": r"$r_{1/2}$",
    "gas_metallicity": r"$Z_\mathrm{gas}$",
    "halo_pca": "halo PCs",
    "halo_history": r"$M_\mathrm{h}(t)$",
    "halo_half_mass_redshift": "halo $z_{1/2}$",
} | {
    f"{of}a{index}": f"{of.replace('_', ' ')}$a_{index}$"
    for of in ("", "halo_", "stellar_")
    for index in range(10)
}

_UNITS = {
    **dict.fromkeys(["t_peak", "t_half", "t_quench", "sigma_t"], "Gyr"),
    **dict.fromkeys(["stellar_mass", "formed_mass", "halo_mass", "host_halo_mass"], "Msun"),
    **dict.fromkeys(["sfr", "sfr_peak"], "Msun/yr"),
    "peak_halo_mass": "Msun",
    "ssfr": "1/yr",
}
_LINES = {
    "CII": "[CII]",
    "CII_high_z": "[CII], high z",
    "CO10_h2": "CO(1-0) from H₂",
    "Halpha": "H\N{GREEK SMALL LETTER ALPHA}",
}
_POWERS = str.maketrans("23", "²³")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MATHEMATICS = re.compile(r"(?<!\\)\$(.*?)\$")
_SCRIPT = re.compile(r"([_^])(?:\\mathrm(?={))?(?:{(.*?)}|(.))")
_SIGNS = {
    r"\sigma": "\N{GREEK SMALL LETTER SIGMA}",
    r"\tau": "τ",
    r"\Delta": "Δ",
    r"\odot": "☉",
}

TIME = "cosmic time [Gyr]"
FORMED = "share of mass formed, S(t)"
LOG = "log₁₀"


def literal(name: Any, longest: int = 40) -> str:
    """Text that matplotlib neither reads as mathematics nor hides from a legend."""
    text = " ".join(str(name).split())
    text = text if len(text) <= longest else f"{text[:19]}…{text[-20:]}"
    if text.startswith("_"):
        text = f"\N{ZERO WIDTH SPACE}{text}"
    return text.replace("$", r"\$")


def symbol(name: str) -> str:
    if name.startswith("log_") and name[4:] in _SYMBOLS:
        return f"log {_SYMBOLS[name[4:]]}"
    return _SYMBOLS.get(name) or literal(name)


def units(text: str) -> str:
    """In brackets, with a space in front, or nothing for a pure number."""
    text = re.sub(r"(?<=[a-z])[23]\b", lambda power: power[0].translate(_POWERS), text)
    text = re.sub(r"\b([ML])sun", r"\1$_\\odot$", literal(text))
    return "" if text in ("1", "") else f" [{text}]"


def axis(name: str, unit: str | None = None, *, log: bool = False) -> str:
    """The label of a quantity. A known name that starts with ``log_`` is a logarithm."""
    if name.startswith("log_") and name[4:] in _SYMBOLS:
        name, log = name[4:], True
    label = symbol(name) + units(_UNITS.get(name, "1") if unit is None else unit)
    return f"{LOG} {label}" if log else label


def property_axis(result: xr.Dataset, name: str) -> str:
    """The label of one property of mixtures or predictions, in the fitted space."""
    unit, log = (result[n].sel(property=name).item() for n in ("property_units", "is_logged"))
    return axis(name, unit, log=log)


def density_axis(result: xr.Dataset, name: str) -> str:
    unit = result["property_units"].sel(property=name).item()
    return f"{LOG} {symbol(name)} density{units(f'{unit}/Mpc3')}"


def is_additive(result: xr.Dataset, name: str) -> bool:
    """Masses, rates and luminosities add up to a cosmic density. Radii and metallicities do not."""
    return result["property_units"].sel(property=name).item().startswith(("Msun", "Lsun"))


def redshift(value: Any) -> str:
    return f"z = {round(float(value), 2) + 0:g}"


def line(name: str) -> str:
    if transition := re.fullmatch(r"CO(\d)(\d)", name):
        return f"CO({transition[1]}-{transition[2]})"
    return _LINES.get(name) or literal(name)


def share_per(name: str) -> str:
    """The label of a normalised histogram of this quantity."""
    per = "dex" if name.startswith("log_") else "Gyr" if name.startswith("t_") else "unit"
    return f"share of galaxies per {per}"


def number(value: float) -> str:
    """The text of a tick that may be a large or small power of ten."""
    power = round(math.log10(abs(value) or 1))
    return f"{value:g}" if abs(power) < 3 else f"10{str(power).translate(_SUPERSCRIPTS)}"


def pieces(label: str) -> Iterator[tuple[str, str]]:
    """A label's runs of text. Each is "" for words, "$" for symbols, or "_" or "^" for scripts."""
    for index, part in enumerate(_MATHEMATICS.split(label)):
        if index % 2 == 0:
            yield "", part.replace(r"\$", "$")
            continue
        for name, sign in _SIGNS.items():
            part = part.replace(name, sign)
        start = 0
        for script in _SCRIPT.finditer(part):
            yield "$", part[start : script.start()]
            yield script[1], script[2] or script[3]
            start = script.end()
        yield "$", part[start:]


@functools.lru_cache(1024)
def plain(label: str) -> str:
    """Without markup, as in a table's head."""
    text = "".join(kind.strip("$") + run for kind, run in pieces(label))
    return text.replace("_☉", "sun").replace("\N{ZERO WIDTH SPACE}", "").replace(LOG, "log10")


def measured(result: xr.Dataset, name: str, spec: str = ".2f") -> str:
    """A stored number with its standard error, which the results of format 1 lack."""
    if f"{name}_uncertainty" not in result.variables:
        return format(float(result[name]), spec)
    return plus_minus(result[name], result[f"{name}_uncertainty"], spec).replace("+-", "±")
