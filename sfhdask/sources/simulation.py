"""What is known about a simulation: from a preset, from its own files, or from the user."""

import functools
import math
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pydantic
from pydantic import model_validator

from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.cosmology import Cosmology
from sfhdask.errors import SfhdaskError, suggest
from sfhdask.options import Options, validated

_PRESETS = Path(__file__).with_name("simulations.toml")
_IDENTITY = ("h", "omega_m", "box_size")


class Simulation(Options):
    """The keys of a preset. A field that is None is unknown."""

    name: str | None = None
    h: float | None = None
    omega_m: float | None = None
    omega_b: float | None = None
    sigma8: float | None = None
    n_s: float | None = None
    box_size: pydantic.PositiveFloat | None = None
    """Comoving Mpc/h."""
    particle_mass: pydantic.PositiveFloat | None = None
    """Of the dark matter, in Msun/h."""
    resolved_stellar_mass: pydantic.PositiveFloat | None = None
    """Msun."""
    n_files: pydantic.PositiveInt | None = None
    """How many halo tree files cover the box."""
    scale_factors: tuple[float, ...] | None = None
    """Of each snapshot, from snapshot 0 on."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.h is not None:  # refuse H0 in place of h before any mass is divided by it
            Cosmology(self.h, 0.3 if self.omega_m is None else self.omega_m)
        if self.scale_factors is not None and not np.all(np.diff([0, *self.scale_factors]) > 0):
            raise SfhdaskError(
                "The scale factors must be positive and rise from snapshot 0 on. Convert "
                "redshifts with a = 1 / (1 + z), and list nothing else."
            )
        return self

    @property
    def cosmology(self) -> Cosmology | None:
        if self.h is None or self.omega_m is None:
            return None
        return Cosmology(self.h, self.omega_m, self.omega_b, self.sigma8, self.n_s)

    @property
    def volume(self) -> float | None:
        """Comoving Mpc^3."""
        return self.box_size and (self.box_size / self.little_h) ** 3

    @property
    def little_h(self) -> float:
        """``h``, or an error that says how to give it."""
        if self.h is None:
            raise _unknown("h", "--h and --omega-m")
        return self.h

    @property
    def redshifts(self) -> np.ndarray:
        """Of each snapshot."""
        if self.scale_factors is None:
            raise _unknown("the snapshot times", "--scale-factors")
        return np.round(1 / np.array(self.scale_factors) - 1, 12) + 0.0

    @property
    def present_snapshot(self) -> int:
        """The snapshot nearest to z = 0. Rescaled simulations run on into the future."""
        return int(np.argmin(np.abs(self.redshifts)))

    def age(self, redshift: Any) -> np.ndarray:
        if self.cosmology is None:
            raise _unknown("the cosmology", "--h and --omega-m")
        return self.cosmology.age(redshift)

    def steps(self, first: int = 0, last: int | None = None) -> Steps:
        """Histories over these snapshots, by default up to the present."""
        last = self.present_snapshot if last is None else last
        if not first <= last < len(self.redshifts):
            raise SfhdaskError(
                f"Snapshots {first}:{last} were asked for, but {self.name or 'the simulation'} has "
                f"0:{len(self.redshifts) - 1}. Correct --snapshots or --simulation."
            )
        return Steps(first, last, self.age(self.redshifts[: last + 1]))


@dataclass(frozen=True)
class Steps:
    """The snapshots that histories cover. Each step runs back to the snapshot before it."""

    first: int
    last: int
    ages: np.ndarray
    """In Gyr, of every snapshot from 0 to ``last``."""

    @property
    def grid(self) -> TimeGrid:
        return TimeGrid(self.ages[self.first :], np.diff(self.ages, prepend=0)[self.first :])


def simulation_for(options: Any, in_files: Mapping[str, Any] | None = None) -> Simulation:
    """Merge ingest options, over what the files say, over the preset that the options name."""
    found = {key: value for key, value in (in_files or {}).items() if value is not None}
    named = _preset(str(options.simulation)) if options.simulation else _recognised(found)
    given = {key: v for key in Simulation.model_fields if (v := getattr(options, key, None))}
    if "scale_factors" in given:
        given["scale_factors"] = _read_scale_factors(given["scale_factors"])
    if conflicts := [key for key in _differences(named, found) if key not in given]:
        key = conflicts[0]
        raise SfhdaskError(
            f"The files have {key} = {found[key]:.5g}, but {named['name']} has {named[key]:.5g}. "
            "Name the simulation that they come from with --simulation."
        )
    return _validated(named | found | given, str(options.simulation or "The simulation"))


@functools.cache
def presets() -> dict[str, dict[str, Any]]:
    """The shipped simulations by name."""
    tables = tomllib.loads(_PRESETS.read_text(encoding="utf-8"))

    def resolved(name: str) -> dict[str, Any]:
        table = dict(tables[name])
        return (resolved(table.pop("like")) if "like" in table else {}) | table | {"name": name}

    return {name: resolved(name) for name in tables}


def _differences(preset: Mapping[str, Any], found: Mapping[str, Any]) -> list[str]:
    shared = [key for key in (*_IDENTITY, "particle_mass") if key in preset and key in found]
    return [key for key in shared if not math.isclose(preset[key], found[key], rel_tol=1e-3)]


def _recognised(found: Mapping[str, Any]) -> dict[str, Any]:
    """What the presets with this cosmology, box and particle mass have in common."""
    if not found.keys() >= set(_IDENTITY):
        return {}
    alike = [preset for preset in presets().values() if not _differences(preset, found)]
    first = alike[0] if alike else {}
    return {key: value for key, value in first.items() if all(p.get(key) == value for p in alike)}


def _preset(name: str) -> dict[str, Any]:
    by_lower_case = {key.lower(): table for key, table in presets().items()}
    if name.lower() in by_lower_case:
        return by_lower_case[name.lower()]
    if not Path(name).is_file():
        raise SfhdaskError(
            f"{name!r} is neither a preset simulation nor a file. {suggest(name, presets())}"
        )
    try:
        table = tomllib.loads(Path(name).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SfhdaskError(f"{name} is not a TOML file: {error}. Correct it.") from None
    title = Path(name).stem
    if len(table) == 1 and isinstance(next(iter(table.values())), dict):
        [(title, table)] = table.items()
    like = str(table.pop("like", ""))
    if like and like.lower() not in by_lower_case:
        raise SfhdaskError(f"{name}: there is no preset {like!r}. {suggest(like, presets())}")
    merged = by_lower_case.get(like.lower(), {}) | {"name": title} | table
    return {k: v for k, v in vars(_validated(merged, name)).items() if v is not None}


def _validated(values: dict[str, Any], origin: str) -> Simulation:
    try:
        return validated(Simulation, values)
    except SfhdaskError as error:
        raise SfhdaskError(f"{origin}: {error}") from None


def _read_scale_factors(path: Path) -> list[float]:
    text = re.sub("#.*", "", path.read_text(encoding="utf-8-sig", errors="replace"))
    try:
        return [float(word) for word in re.findall(r"[^\s,;]+", text)]
    except ValueError as error:
        raise SfhdaskError(
            f"{path} must list one scale factor for each snapshot and nothing else, but {error}."
        ) from None


def _unknown(what: str, options: str) -> SfhdaskError:
    return SfhdaskError(
        f"The input does not give {what}. Name its simulation with --simulation "
        f"({', '.join(presets())}), or give {options}."
    )
