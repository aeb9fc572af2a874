"""The options that every format takes. A reader subclasses them to add its own."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FilePath

from sfhdask.errors import SfhdaskError
from sfhdask.options import MassFloor, Options, validated


def _names(value: Any) -> list[str]:
    listed = [value] if isinstance(value, str) else value
    names = (name.strip() for item in listed for name in str(item).split(","))
    return list(dict.fromkeys(filter(None, names)))


def _snapshot_range(value: Any) -> str:
    text = str(value).replace(" ", "")
    match = re.fullmatch(r"(\d*):(\d*)|\d+", text)
    if not match or (match[1] and match[2] and int(match[1]) > int(match[2])):
        raise ValueError("Give FIRST:LAST, such as 11:58, or one snapshot number")
    return text


Names = Annotated[list[str], BeforeValidator(_names)]
"""A list, or names between commas."""
File = Annotated[FilePath, AfterValidator(Path.resolve)]
"""An existing file. A change to it stops an interrupted ingest from being resumed."""


class IngestOptions(Options):
    """Each field is a keyword of ``ingest``, a key in job files and a command-line option."""

    simulation: str | Path | None = Field(
        None, description="A preset, such as MRscPlanck1 or TNG100-1, or a TOML file like one."
    )
    snapshots: Annotated[str, BeforeValidator(_snapshot_range)] | None = Field(
        None, description="The snapshots to read, both ends included. Histories end at the last."
    )
    min_stellar_mass: MassFloor | None = Field(
        None, description="Leave out galaxies below this stellar mass, in Msun."
    )
    columns: Names = Field([], description="Further source columns to carry along, by name.")
    only: Literal["histories", "population"] | None = Field(
        None, description="Write just this group."
    )
    allow_partial: bool = Field(
        False, description="Read an incomplete download, and record no volume."
    )
    chunk_size: int | None = Field(None, gt=0, description="Galaxies in each chunk of the store.")
    h: float | None = Field(None, description="H0 in units of 100 km/s/Mpc.")
    omega_m: float | None = Field(None, description="The matter density parameter.")
    omega_b: float | None = Field(None, gt=0, description="The baryon density parameter.")
    sigma8: float | None = Field(None, gt=0, description="The amplitude of the power spectrum.")
    n_s: float | None = Field(None, description="The spectral index.")
    box_size: float | None = Field(None, gt=0, description="The box's side in comoving Mpc/h.")
    volume: float | None = Field(
        None, gt=0, description="The volume that the inputs cover, in comoving Mpc^3 (no h)."
    )
    particle_mass: float | None = Field(
        None, gt=0, description="The dark matter particle mass in Msun/h."
    )
    resolved_stellar_mass: float | None = Field(
        None, gt=0, description="The simulation's resolution limit in Msun."
    )
    scale_factors: File | None = Field(
        None, description="A text file of each snapshot's scale factor, from snapshot 0 on."
    )

    @classmethod
    def checked(cls, given: dict[str, Any]) -> Self:
        """Validate a user's options. None stands for the default."""
        return validated(cls, {name: value for name, value in given.items() if value is not None})

    def refuse(self, *names: str, because: str) -> None:
        """Refuse those of these options that the user gave, since they cannot take effect."""
        if given := [name for name in names if name in self.model_fields_set]:
            flags = " and ".join(self._flag(name) for name in given)
            raise SfhdaskError(f"{flags} cannot take effect, because {because}. Leave that out.")

    def _flag(self, name: str) -> str:
        prefix = "--no-" if getattr(self, name) is False else "--"
        return prefix + name.replace("_", "-")

    @property
    def snapshot_range(self) -> tuple[int, int | None]:
        """The first snapshot to read, and the last if the user named one."""
        ends = (self.snapshots or ":").split(":")
        return int(ends[0] or 0), int(ends[-1]) if ends[-1] else None

    def wants_snapshot(self, snapshot: Any) -> Any:
        """Whether a snapshot number, or each of an array of them, is in the range asked for."""
        first, last = self.snapshot_range
        return snapshot >= first if last is None else (snapshot >= first) & (snapshot <= last)

    def has_value_for_each(self, n_files: int) -> bool:
        """Whether an option may list a value for each file, so that their order matters."""
        return False

    def wants(self, group: str) -> bool:
        return self.only in (None, group)
