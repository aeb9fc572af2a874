"""Pick one split from a result of ``find_subfamilies``, without loading that analysis."""

import xarray as xr

from sfhdask.catalog.schema import Galaxies, as_dataset
from sfhdask.errors import SfhdaskError, suggest

GIVEN = "given_"

# Each histogram's property, and the dimension of its bins.
HISTOGRAMS = {
    "a0": "a0_bin",
    "t_peak": "t_peak_bin",
    "ssfr": "log_ssfr",
    "stellar_mass": "log_stellar_mass",
    "halo_mass": "log_halo_mass",
    "satellite_stellar_mass": "log_stellar_mass",
    "satellite_halo_mass": "log_halo_mass",
}


def pick_split(subfamilies: Galaxies, name: str, n_families: int | None = None) -> xr.Dataset:
    """One split, on ``family`` and ``edge`` without padding, and with no prefix on its variables.

    Parameters
    ----------
    subfamilies
        A result of ``find_subfamilies``.
    name, n_families
        A parameter and a number of families for an optimal split, or only the name of a given
        one.

    Examples
    --------
    >>> families = sfhdask.find_subfamilies(histories, parameters=["t_peak"])
    >>> sfhdask.pick_split(families, "t_peak", 3).sizes["edge"]
    2
    """
    result = as_dataset(subfamilies, "histories")
    wanted = {"parameter": name, "n_families": n_families} if n_families else {"given_split": name}
    for dim, value in wanted.items():
        known = result[dim].to_numpy().tolist() if dim in result else []
        if value not in known:
            remedy = "" if n_families else " For an optimal split, give n_families too."
            raise SfhdaskError(
                f"There is no {dim} {value!r}. {suggest(str(value), map(str, known))}{remedy}"
            )
    own = [key for key, variable in result.items() if set(wanted) <= set(variable.dims)]
    split = result[own].sel(wanted)
    if not n_families:
        names = [str(key) for key in (*split.variables, *split.dims)]
        split = split.rename({key: key.removeprefix(GIVEN) for key in names})
        units = result["parameter_units"].sel(parameter=split["parameter"].item())
        split = split.assign_coords(parameter_units=units.variable)
    n_edges = int(split["edges"].count())
    if not n_edges:
        raise SfhdaskError(
            f"Too few galaxies differ in {name} to make {n_families} families. Ask for fewer, or "
            "lower min_galaxies."
        )
    return split.isel(family=slice(n_edges + 1), edge=slice(n_edges))
