"""The variables of a catalogue. Units are physical, with no little h."""

from collections.abc import Iterable
from typing import Literal

import xarray as xr

from sfhdask.errors import MissingVariableError, SfhdaskError, suggest
from sfhdask.row_index import without_row_index
from sfhdask.variables import GALAXY, Schema, Variable

Group = Literal["histories", "population"]
History = Literal["full", "main"]
Galaxies = xr.Dataset | xr.DataTree

GROUPS: tuple[Group, ...] = ("histories", "population")
POSITIONS = "position_x", "position_y", "position_z"
VELOCITIES = "velocity_x", "velocity_y", "velocity_z"

GALAXY_ID = Variable("galaxy_id", "1", "galaxy ID", dtype="int64", is_coordinate=True)
TIME = Variable("time", "Gyr", "cosmic age at the end of the step", ("time",), is_coordinate=True)
DT = Variable("dt", "Gyr", "width of the step", ("time",), is_coordinate=True)


def _property(name: str, units: str, long_name: str) -> Variable:
    return Variable(name, units, long_name, dtype="float32")


def _history(name: str, units: str, long_name: str, dtype: str = "float32") -> Variable:
    return Variable(name, units, long_name, (GALAXY, "time"), dtype)


POPULATION = Schema(
    GALAXY_ID,
    Variable("redshift", "1", "redshift"),
    _property("stellar_mass", "Msun", "stellar mass"),
    _property("halo_mass", "Msun", "mass of the galaxy's own halo"),
    _property("host_halo_mass", "Msun", "mass of the host halo"),
    _property("halo_vmax", "km/s", "maximum circular velocity of the galaxy's own halo"),
    _property("halo_spin", "1", "Bullock's spin parameter of the galaxy's own halo"),
    _property("sfr", "Msun/yr", "star formation rate"),
    Variable("is_central", "1", "is the central galaxy of its host halo", dtype="bool"),
    _property("cold_gas_mass", "Msun", "cold gas mass"),
    _property("h2_mass", "Msun", "molecular gas mass"),
    _property("radius", "kpc", "stellar half-mass radius"),
    _property("gas_metallicity", "1", "metal mass fraction of the gas"),
    *(_property(name, "Mpc", f"comoving position along {name[-1]}") for name in POSITIONS),
    *(_property(name, "km/s", f"peculiar velocity along {name[-1]}") for name in VELOCITIES),
    Variable("host_id", "1", "galaxy_id of the host's central, or -1 if unknown", dtype="int64"),
    _property("weight", "1", "statistical weight"),
)

HISTORIES = POPULATION.extended(
    TIME,
    DT,
    Variable("descendant_id", "1", "galaxy_id of the z = 0 descendant, or -1", dtype="int64"),
    Variable("will_be_disrupted", "1", "its stars end in its descendant's halo", dtype="bool"),
    _history("sfr_main", "Msun/yr", "mean SFR of the main progenitor over the step"),
    _history("sfr_full", "Msun/yr", "mean SFR of all progenitors over the step"),
    _history("sfr_full_uncertainty", "Msun/yr", "shot noise of sfr_full from its star particles"),
    _history("particle_count_history", "1", "star particles born in the step", "int32"),
    _history("metallicity_history", "1", "mean metal mass fraction of stars formed in the step"),
    _history("halo_mass_history", "Msun", "halo mass of the main progenitor"),
    _history("peak_halo_mass_history", "Msun", "largest halo mass of the main progenitor so far"),
    _history("stellar_mass_history", "Msun", "stellar mass of the main progenitor"),
    _history("satellite_history", "1", "the main progenitor is a satellite", "bool"),
)

SCHEMAS: dict[Group, Schema] = {"histories": HISTORIES, "population": POPULATION}


def as_dataset(galaxies: Galaxies, group: Group) -> xr.Dataset:
    """A plain Dataset from a Dataset, a node of a catalogue, or the whole catalogue."""
    if isinstance(galaxies, xr.DataTree):
        if group in galaxies.children:
            return without_row_index(galaxies.children[group].to_dataset())
        if galaxies.children:
            why = galaxies.attrs.get("skipped", {}).get(group)
            raise MissingVariableError(
                f"The catalogue has no {group}, only {', '.join(galaxies.children)}"
                f"{f' ({why})' if why else ''}. Ingest files that hold the {group}."
            )
        return without_row_index(galaxies.to_dataset())
    if not isinstance(galaxies, xr.Dataset):
        raise SfhdaskError(
            f"Expected an xarray Dataset of {group}, not {type(galaxies).__name__}. "
            "sfhdask.open_catalog opens a store."
        )
    return without_row_index(galaxies)


def require(dataset: xr.Dataset, names: Iterable[str], purpose: str) -> None:
    """Check that a dataset has the variables which ``purpose`` needs."""
    for name in names:
        if name not in dataset.variables:
            present = [str(variable) for variable in dataset.variables]
            remedy = "Use a source that has it." if name in HISTORIES else suggest(name, present)
            lacks_roles = name == "host_id" and "is_central" not in present
            if lacks_roles or name in ("is_central", "host_halo_mass"):
                remedy = (
                    "If every galaxy is a central, ingest the table again with --centrals. "
                    "Otherwise map the column that tells, with --column is_central=NAME."
                    if "halo_mass" in present or "host_halo_mass" in present
                    else f"Ingest the table again with --column {name}=NAME."
                )
            raise MissingVariableError(
                f"{purpose} needs the variable {name!r}, which this dataset lacks. {remedy}"
            )


def scalar_column(galaxies: xr.Dataset, name: str, purpose: str) -> xr.DataArray:
    """A variable that holds one number for each galaxy."""
    require(galaxies, [name], purpose)
    if galaxies[name].dims != (GALAXY,) or galaxies[name].dtype.kind not in "biuf":
        raise SfhdaskError(f"{purpose} needs one number for each galaxy. {name} is not that.")
    return galaxies[name]


def default_history(histories: xr.Dataset) -> History:
    """The full one, unless there is only the main one."""
    return "main" if "sfr_main" in histories and "sfr_full" not in histories else "full"
