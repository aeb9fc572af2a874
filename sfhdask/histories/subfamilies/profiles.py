"""Every kind of history for each labelled family (Cohn 2018, Figs. 24 and 25)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import DT, TIME, Galaxies, as_dataset, require
from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid
from sfhdask.compute.bins import (
    LOG_MASS,
    Bins,
    bin_centres,
    bin_counts,
    count_pairs,
    log10,
    rows_by_bin,
    trim,
)
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import MissingVariableError, TooFewGalaxiesError, suggest
from sfhdask.histories.quantities import Normalised, leading_share
from sfhdask.histories.regridding import regrid, thinned
from sfhdask.histories.subfamilies.schema import SUBFAMILIES
from sfhdask.kernels.formed import as_float32
from sfhdask.options import Labels, Option
from sfhdask.variables import Schema, Variable

# Each kind's variable, quantity and history. The first that the data have is the reference.
_KINDS: dict[str, tuple[str, Any, Any]] = {
    "main": ("sfr_main", "formed_mass", "main"),
    "full": ("sfr_full", "formed_mass", "full"),
    "stellar_mass": ("stellar_mass_history", "stellar_mass", "main"),
    "halo_mass": ("halo_mass_history", "halo_mass", "main"),
}
_LOG_RATIO = Bins(-3.0025, 6.0025, 0.005)  # with a bin centred on a ratio of 1
_LOG_SFR = Bins(-7, 4, 0.2)

_EACH = "parameter", "family", "kind"

PROFILES = Schema(
    TIME,
    DT,
    SUBFAMILIES["parameter"],
    SUBFAMILIES["parameter_units"],
    Variable("kind", "1", "kind of history", ("kind",), str, is_coordinate=True),
    Variable("edges", "1", "lowest value of the next family", ("parameter", "edge")),
    bin_counts("counts", "galaxies of the family that have such a history", *_EACH),
    Variable(
        "mean_history",
        "1",
        "mean history over its final value, or a halo's over its peak",
        (*_EACH, "time"),
    ),
    Variable("history_variance", "1", "variance of that history", (*_EACH, "time")),
    Variable("leading_variance", "1", "the part of it in 3 components", (*_EACH, "time")),
    Variable("final_ratio", "1", "median of its final value over the first kind's", _EACH),
    bin_centres("log_stellar_mass", "dex(Msun)", "log10 stellar mass"),
    bin_centres("log_sfr", "dex(Msun/yr)", "log10 SFR"),
    bin_counts(
        "mass_sfr_counts",
        "galaxies by final stellar mass and SFR, the lowest bin taking zero",
        *("parameter", "family", "log_stellar_mass", "log_sfr"),
    ),
)


@in_passes
def profile_families(
    histories: Galaxies,
    subfamilies: Galaxies,
    *,
    parameters: Option[Labels | None] = None,
    sample: SampleLike = None,
) -> Passes[xr.Dataset]:
    """The main, full, stellar mass and halo mass histories of each labelled family, in one pass.

    Kinds of history that the data lack are left out, and over 100 steps are merged into fewer.

    Parameters
    ----------
    histories, subfamilies, sample
        The result of ``find_subfamilies``, with the catalogue and the sample that it had.
    parameters
        By default t_peak and a0.

    Examples
    --------
    >>> families = sfhdask.find_subfamilies(histories, parameters=["t_peak"])
    >>> sfhdask.profile_families(histories, families).sizes["kind"]
    4
    """
    histories, subfamilies = (as_dataset(given, "histories") for given in (histories, subfamilies))
    require(subfamilies, ["label", "edges"], "Profiling families")
    known = subfamilies["parameter"].to_numpy().tolist()
    parameters = parameters or [name for name in ("t_peak", "a0") if name in known] or known[:1]
    if unknown := [name for name in parameters if name not in known]:
        name = unknown[0]
        raise MissingVariableError(f"The subfamilies have no {name!r}. {suggest(name, known)}")
    n_families = int(subfamilies["n_labelled_families"])
    edges = subfamilies["edges"].sel(parameter=list(parameters), n_families=n_families)

    sample = yield from Sample.of(histories, sample)
    time = TimeGrid.of(histories).time
    if len(kept := thinned(len(time))) < len(time):
        histories = regrid(histories, time[kept])
    kinds = {k: Normalised.of(histories, *v[1:]) for k, v in _KINDS.items() if v[0] in histories}
    require(histories, [] if kinds else ["sfr_full"], "Profiling families")
    columns = {name: kind.values(histories) for name, kind in kinds.items()}
    if "stellar_mass" in histories and "sfr" in histories:
        columns |= {"final_mass": histories["stellar_mass"], "final_sfr": histories["sfr"]}
    columns["label"] = subfamilies["label"]
    survey = _Survey(kinds, [known.index(name) for name in parameters], n_families)
    sums = yield Reduction(survey, add, name="family-profiles", picks_rows=True).over_galaxies(
        columns, sample=sample
    )

    described = [_describe(family, kinds) for family in sums.values()]
    values: dict[str, Any] = {
        name: np.reshape([family[name] for family in described], (-1, n_families, *np.shape(first)))
        for name, first in described[0].items()
    }
    if not values["counts"].any():
        raise TooFewGalaxiesError("No galaxy of the sample has a family. Widen the sample.")
    if "mass_sfr_counts" in values:
        values |= {"log_stellar_mass": LOG_MASS.centres, "log_sfr": _LOG_SFR.centres}
    values |= {name: edges[name] for name in ("parameter", "parameter_units")}
    values |= {"kind": list(kinds), "edges": edges[:, : n_families - 1]}
    profiles = PROFILES.dataset(values | TimeGrid.of(histories).coords)
    return trim(profiles, PROFILES, "log_stellar_mass", "log_sfr")


@dataclass(frozen=True)
class _Survey:
    kinds: dict[str, Normalised]
    parameters: list[int]
    n_families: int

    def __call__(self, chunk: Chunk) -> dict[tuple[int, int], dict[str, Any]]:
        rows = chunk.chosen
        values, log_final = {}, {}
        for name, kind in self.kinds.items():
            values[name] = as_float32(chunk[name])[0]
            log_final[name] = log10(_final_mass(chunk[name], rows, kind))
        with np.errstate(invalid="ignore"):
            log_ratio = {name: v - next(iter(log_final.values())) for name, v in log_final.items()}

        sums: dict[tuple[int, int], dict[str, Any]] = {}
        for index, parameter in enumerate(self.parameters):
            for family, at in enumerate(
                rows_by_bin(chunk["label"][rows, parameter], self.n_families)
            ):
                own, weights = rows[at], chunk.weights_at(rows[at])
                sums[index, family] = {
                    name: (
                        kind.tally(values[name], own, weights),
                        _LOG_RATIO.count(log_ratio[name][at], weights),
                    )
                    for name, kind in self.kinds.items()
                }
                if "final_sfr" in chunk:
                    mass, sfr = log10(chunk["final_mass"][own]), log10(chunk["final_sfr"][own])
                    sums[index, family]["plane"] = count_pairs(
                        LOG_MASS, mass, _LOG_SFR, sfr, weights
                    )
        return sums


def _final_mass(values: np.ndarray, rows: np.ndarray, kind: Normalised) -> np.ndarray:
    if kind.quantity != "formed_mass":
        return values[rows, -1]
    with np.errstate(invalid="ignore", over="ignore"):
        return np.einsum("gt,t", values, (kind.grid.dt * YEARS_PER_GYR).astype("f4"))[rows]


def _describe(family: dict[str, Any], kinds: dict[str, Normalised]) -> dict[str, Any]:
    moments = [family[name][0].moments for name in kinds]
    variance = np.array([np.diag(own.scatter) / (own.count or np.nan) for own in moments])
    return {
        "counts": [own.count for own in moments],
        "mean_history": [own.mean * (1 if own.count else np.nan) for own in moments],
        "history_variance": variance,
        "leading_variance": variance * [leading_share(own.scatter) for own in moments],
        "final_ratio": [10 ** _LOG_RATIO.quantile(family[name][1], 0.5) for name in kinds],
    } | ({"mass_sfr_counts": family["plane"]} if "plane" in family else {})


def summarise(result: xr.Dataset) -> str:
    kinds, parameters = (", ".join(result[dim].to_numpy()) for dim in ("kind", "parameter"))
    return f"histories ({kinds}) of the families by {parameters}"
