"""Options of the formats whose columns the user can map."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from sfhdask.sources.ingest.options import IngestOptions


def _pairs(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: str(text) for name, text in value.items()}
    entries = [
        str(entry).partition("=") for entry in ([value] if isinstance(value, str) else value)
    ]
    if not all(sign for _, sign, _ in entries):
        raise ValueError("Write each as NAME=VALUE, such as stellar_mass=Mstar")
    if len({name.strip() for name, _, _ in entries}) < len(entries):
        raise ValueError("Give each name once")
    return {name.strip(): text.strip() for name, _, text in entries}


def _numbers(value: Any) -> Any:
    if isinstance(value, str | Path):
        is_list = re.fullmatch(r"[-+\d\s.,eE]+", str(value))
        if not (is_list or Path(value).is_file()):
            raise ValueError("Give numbers between commas, or a file of them")
        text = str(value) if is_list else Path(value).read_text("utf-8-sig", "replace")
        value = re.findall(r"[^\s,;]+", re.sub("#.*", "", text))
    return np.asarray(value, float).tolist()


Pairs = Annotated[dict[str, str], BeforeValidator(_pairs)]
Numbers = Annotated[list[float], BeforeValidator(_numbers)]


class MappingOptions(IngestOptions):
    column: Pairs = Field(
        {}, description="VARIABLE=COLUMN, such as stellar_mass=Mstar or sfr=col2. Repeat it."
    )
    unit: Pairs = Field(
        {}, description="VARIABLE=UNIT, such as stellar_mass='log10 Msun/h'. Repeat it."
    )

    @property
    def covers_box(self) -> bool:
        """Tables do not say what they cover, so only a box size that the user typed counts."""
        return self.box_size is not None and not self.allow_partial


class TableOptions(MappingOptions):
    catalog_units: bool = Field(
        False, description="Columns without a unit are in Msun, Msun/yr, Gyr and kpc."
    )
    redshift: float | None = Field(
        None, gt=-0.5, description="Of every galaxy, or of the end of the histories."
    )
    times: Numbers | None = Field(
        None, description="The cosmic age in Gyr at the end of each step: a list or a file."
    )
    redshifts: Numbers | None = Field(
        None, description="The redshift at the end of each step: a list or a file."
    )
    rates: Literal["mean", "instantaneous"] = Field(
        "mean", description="Whether a history's SFR is the mean over its step, or that at its end."
    )
    table: str | None = Field(None, description="The FITS extension, or HDF5 group or dataset.")
    halo_mass_definition: Annotated[str, Field(pattern=r"^(vir|fof|\d+[cm])$")] | None = Field(
        None, description="200c, 200m, vir or fof. Model halo mass functions need it."
    )
    sampling: Literal["box", "grid"] = Field(
        "box", description="A grid samples halos evenly in mass."
    )
    light_cone: bool = Field(False, description="Every galaxy has a redshift of its own.")
