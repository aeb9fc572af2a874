"""A relation as it applies to one catalogue: with its helium convention, and its caveats."""

import functools
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sfhdask.catalog.description import Description
from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.lines.kinds import FunctionLine, Line
from sfhdask.distribution.lines.published import find_line
from sfhdask.distribution.model.components import Components
from sfhdask.errors import SfhdaskWarning

HELIUM = 1.36
"""The mass of molecular gas with its helium, over that of its hydrogen."""

_TOLERATED_SHARE = 0.1


def converted(line: Line | str, description: Description) -> Line:
    """The relation, made to take ``h2_mass`` as this catalogue records it."""
    line, recorded = find_line(line), description.h2_includes_helium
    if line.h2_includes_helium is None or "h2_mass" not in line.needs:
        return line
    if recorded is None:
        kind = "include" if line.h2_includes_helium else "exclude"
        return replace(line, helium=f"not recorded by the catalogue: h2_mass is taken to {kind} it")
    factor = HELIUM ** (line.h2_includes_helium - recorded)
    kind = "includes" if recorded else "excludes"
    helium = f"the catalogue's h2_mass {kind} it, and is multiplied by {factor:.3g}"
    return replace(line, h2_factor=factor, helium=helium)


def applied(
    line: Line | str,
    description: Description,
    components: Components,
    *,
    redshifts: ArrayLike | None = None,
    warn: bool = True,
) -> Line:
    """The relation for a model's galaxies, with a caveat if they lie outside its calibration.

    ``redshifts`` are those at which it is used, if not the model's own.
    """
    line = converted(line, description)
    shares = {}
    for name in checkable(line, components.properties.names):
        sample = functools.partial(
            FunctionLine,
            name=line.name,
            rest_frequency=line.rest_frequency,
            properties=[*dict.fromkeys([*line.needs, name])],
            log2_points=6,
        )
        outside, whole = (
            sample(function=function).totals(components, 1, clip=True).sum(axis=1)
            for function in (functools.partial(_if_outside, line, name), line.median_luminosity)
        )
        shares[name] = float(ratio(outside, whole, otherwise=0).max())
    redshifts = components.bins.redshifts if redshifts is None else redshifts
    return with_caveat(line, redshifts, shares, warn=warn)


def checkable(line: Line, properties: Collection[Any]) -> list[str]:
    """Those of these properties for which the relation states a range."""
    return [name for name in line.calibrated if name in properties and name != "redshift"]


def is_outside(line: Line, name: str, values: np.ndarray) -> np.ndarray:
    low, high = line.calibrated.get(name, (-np.inf, np.inf))
    return (values < low) | (values > high)


def with_caveat(
    line: Line, redshifts: ArrayLike, shares: Mapping[str, float], *, warn: bool = True
) -> Line:
    """``shares`` are of the luminosity, from galaxies outside the range of each property."""
    redshifts, found = np.atleast_1d(redshifts), []
    if len(beyond := redshifts[is_outside(line, "redshift", redshifts)]):
        listed = ", ".join(f"{z:.3g}" for z in beyond[:5]) + (", ..." if len(beyond) > 5 else "")
        found.append(f"it holds for {_range(line, 'redshift')}, and is used at z = {listed}")
    for name, share in shares.items():
        if share > _TOLERATED_SHARE:
            found.append(
                f"it holds for {_range(line, name)}, and up to {share:.0%} of the luminosity "
                "comes from other galaxies"
            )
    if not found:
        return replace(line, caveat="")
    caveat = f"The relation {line.name} is used outside its calibration: {'; '.join(found)}."
    if warn:
        warnings.warn(caveat, SfhdaskWarning, stacklevel=4)
    return replace(line, caveat=caveat)


def conventions(line: Line) -> dict[str, Any]:
    """The attributes of a result."""
    stated = "reference", "calibration", "imf", "helium", "dust", "scatter", "scatter_preserves"
    attrs = {"line": line.name} | {name: getattr(line, name) for name in stated}
    return attrs | ({"caveat": line.caveat} if line.caveat else {})


def _range(line: Line, name: str) -> str:
    low, high = line.calibrated[name]
    return f"{name} above {low:.3g}" if high == np.inf else f"{name} from {low:.3g} to {high:.3g}"


def _if_outside(line: Line, name: str, galaxies: Mapping[str, Any], redshift: Any) -> Any:
    return line.median_luminosity(galaxies, redshift) * is_outside(line, name, galaxies[name])
