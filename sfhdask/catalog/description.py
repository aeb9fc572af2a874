"""What a catalogue group says about itself, in its attributes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from sfhdask.cosmology import Cosmology

_MOST_FILES = 4
_HELIUM: dict[bool | None, str] = {True: "with helium", False: "without helium"}


@dataclass(frozen=True)
class Description:
    """A field that is None is unknown, and is absent from the attributes."""

    simulation: str | None = None
    is_mock: bool = False
    cosmology: Cosmology | None = None
    volume: float | None = None
    """Comoving Mpc^3, only when the rows cover all of it."""
    box_size: float | None = None
    """The side of the periodic box in comoving Mpc, whether or not the rows cover it."""
    halo_mass_definition: str | None = None
    """Named as in colossus: "200c", "200m", "vir" or "fof"."""
    h2_includes_helium: bool | None = None
    """Whether ``h2_mass`` counts the helium that is mixed with the hydrogen, a factor of 1.36."""
    sampling: Literal["box", "grid"] = "box"
    """A grid samples halos evenly in mass, so it has no mass function of its own."""
    particle_mass: float | None = None
    """Of the dark matter, in Msun."""
    resolved_stellar_mass: float | None = None
    """The simulation's resolution limit, in Msun."""
    source_format: str | None = None
    source_files: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    """The choices made in reading, defaults included."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many of the source's galaxies are not in the store, by reason."""

    def to_attrs(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_attrs(cls, attrs: Mapping[Any, Any]) -> Description:
        """Read the attributes of a catalogue or of results. A bare dataset needs none."""
        known = {item.name: attrs[item.name] for item in fields(cls) if item.name in attrs}
        if isinstance(known.get("cosmology"), Mapping):
            known["cosmology"] = Cosmology(**known["cosmology"])
        return cls(**known)

    def facts(self) -> dict[str, str]:
        """For people, by label. What is unknown is left out, but for the volume."""
        facts = {
            "source": "mock data" if self.is_mock else self._source(),
            "simulation": self.simulation,
            "cosmology": self.cosmology and _pairs(vars(self.cosmology)),
            "volume": f"{self.volume:,.0f} comoving Mpc^3" if self.volume else "not recorded",
            "halo mass": self.halo_mass_definition,
            "H2 mass": _HELIUM.get(self.h2_includes_helium),
            "left out": "; ".join(f"{count:,} {why}" for why, count in self.left_out.items()),
            "options": _pairs(self.options),
        }
        return {label: text for label, text in facts.items() if text}

    def _source(self) -> str | None:
        files = self.source_files
        if not files:
            return self.source_format
        more = f" and {len(files) - _MOST_FILES:,} more" if len(files) > _MOST_FILES else ""
        return f"{self.source_format}: {', '.join(files[:_MOST_FILES])}{more}"


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {v}" for name, v in values.items() if v not in (None, [], {}))
