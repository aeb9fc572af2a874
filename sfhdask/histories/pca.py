"""Principal components of normalised histories (Cohn 2018, Eqs. 7-9)."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from pydantic import PositiveInt

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import DT, GALAXY_ID, TIME, Galaxies, History, as_dataset, require
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.bins import bin_counts
from sfhdask.compute.jackknife import plus_minus, with_uncertainty
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk
from sfhdask.errors import NotApplicableError, SfhdaskError, TooFewGalaxiesError
from sfhdask.histories.decomposing import MOST_MODES, Decomposition
from sfhdask.histories.quantities import Divisor, Normalised, Quantity
from sfhdask.histories.regridding import same_steps
from sfhdask.kernels.components import project
from sfhdask.options import Option
from sfhdask.variables import GALAXY, Schema, Variable

FEWEST = 20  # a handful of galaxies lies in three dimensions whatever their histories

_COEFFICIENTS = Variable(
    "coefficients", "1", "coefficient of the component", (GALAXY, "component"), "float32"
)

PCA = Schema(
    GALAXY_ID,
    TIME,
    DT,
    Variable("component", "1", "principal component", ("component",), "int64", is_coordinate=True),
    *with_uncertainty(Variable("mean_history", "1", "mean normalised history", ("time",))),
    Variable("components", "1", "leading principal components", ("component", "time")),
    Variable("variance", "1", "variance along the component", ("component",)),
    *with_uncertainty(
        Variable("variance_ratio", "1", "share of the total variance", ("component",))
    ),
    *with_uncertainty(
        Variable("cumulative_variance_ratio", "1", "share up to this component", ("component",))
    ),
    *with_uncertainty(Variable("total_variance", "1", "variance summed over all times", ())),
    Variable("mean_replicates", "1", "mean history without each block", ("block", "time")),
    Variable(
        "covariance_replicates",
        "1",
        "covariance of the leading coefficients without each block, over the total variance",
        ("block", "leading", "leading2"),
    ),
    Variable("basis", "1", f"the principal components, up to {MOST_MODES}", ("mode", "time")),
    Variable("basis_variance", "1", "variance along each component of the basis", ("mode",)),
    bin_counts("n_galaxies", "galaxies that define the components"),
    bin_counts("n_rows", "galaxies that define the components, each counted once"),
    bin_counts("n_empty", "left out for no star formation or no final mass"),
    bin_counts("n_invalid", "left out for a negative or non-finite value"),
    *with_uncertainty(
        Variable("mean_t_peak", "Gyr", "peak time of the lognormal fit to the mean history", ())
    ),
    _COEFFICIENTS,
)

_HISTORY = Variable("history", "1", "normalised history", (GALAXY, "time"), "float32")

# Only the instantaneous SFR has units once it is normalised.
_RATE_UNITS = dict.fromkeys(
    ["mean_history", "mean_history_uncertainty", "mean_replicates", "coefficients", "history"],
    "1/Gyr",
) | dict.fromkeys(
    ["variance", "total_variance", "total_variance_uncertainty", "basis_variance"], "1/Gyr2"
)


@in_passes
def fit_pca(
    histories: Galaxies,
    *,
    history: History = "full",
    n_components: Option[PositiveInt] = 3,
    sample: SampleLike = None,
    quantity: Option[Quantity] = "formed_mass",
    normalise_by: Option[Divisor | None] = None,
) -> Passes[xr.Dataset]:
    """The exact principal components of a sample, and every galaxy's coefficients.

    Parameters
    ----------
    histories, history, sample
        The catalogue, "full" or "main", and the galaxies that define the components.
    n_components
        How many coefficients to give each galaxy.
    quantity
        The mass formed by each time or the "sfr", both over the final formed mass; or the main
        progenitor's "halo_mass" or "stellar_mass".
    normalise_by
        Divide a mass by its "final" or its "peak" value. The default is the peak for halo mass.

    Returns
    -------
    The components, each with its largest entry positive, and coefficients that are lazy if the
    input is. A galaxy whose history is empty or invalid is counted, and has NaN coefficients.
    The mean and the shares of the variance come with standard errors, ``..._uncertainty``.

    Examples
    --------
    >>> pca = sfhdask.fit_pca(histories, sample=histories["stellar_mass"] > 1e9)
    >>> pca["coefficients"].dims
    ('galaxy', 'component')
    """
    histories = as_dataset(histories, "histories")
    kind = Normalised.of(histories, quantity, history, normalise_by)
    columns = {"values": kind.values(histories)}
    check_n_components(n_components, kind.grid)
    sample = yield from Sample.of(histories, sample)
    blocks = yield from Blocks.of(sample)
    decomposition = Decomposition(kind, n_components, fewest=n_components + 1)
    [found] = (yield from decomposition.of(columns, sample, blocks)).values()
    if "basis" not in found:
        raise TooFewGalaxiesError(
            f"A PCA of {quantity} with {n_components} components needs at least "
            f"{n_components + 1} galaxies, and the sample has {found['n_rows']} (besides "
            f"{found['n_empty']:g} empty and {found['n_invalid']:g} invalid histories). "
            "Widen the sample."
        )
    found |= {"component": np.arange(n_components)} | kind.grid.coords
    return _with_coefficients(found, histories, kind).assign_attrs(blocks.attrs)


def project_pca(
    histories: Galaxies, pca: Galaxies, *, history: History | None = None
) -> xr.Dataset:
    """A PCA of other galaxies, with the coefficients of these galaxies in place of its own.

    Parameters
    ----------
    histories, pca
        Both must have the same time steps.
    history
        By default the one that the PCA used.

    Examples
    --------
    >>> other = sfhdask.mock_catalog(100, seed=1)
    >>> sfhdask.project_pca(other, sfhdask.fit_pca(histories))["coefficients"].shape
    (100, 3)
    """
    histories, pca = as_dataset(histories, "histories"), _one_basis(pca)
    kind = Normalised.of(
        histories,
        pca.attrs.get("quantity", "formed_mass"),
        history or pca.attrs.get("history", "full"),
        pca.attrs.get("normalise_by", "final"),
    )
    if not same_steps(kind.grid, TimeGrid.of(pca)):
        raise SfhdaskError(
            "The histories and the PCA have different time steps. Put the histories on the "
            "PCA's with sfhdask.regrid(histories, pca['time'])."
        )
    names = [name for name in PCA if name in pca.variables and GALAXY not in PCA[name].dims]
    return _with_coefficients({n: PCA[n].wrap(pca[n]).to_numpy() for n in names}, histories, kind)


def reconstruct_pca(pca: Galaxies, *, n_components: int | None = None) -> xr.DataArray:
    """Each galaxy's normalised history from its first coefficients (Eq. 9), lazy if they are.

    Parameters
    ----------
    pca
        A result of ``fit_pca``.
    n_components
        How many to use, by default all that it has.

    Examples
    --------
    >>> sfhdask.reconstruct_pca(sfhdask.fit_pca(histories), n_components=1).dims
    ('galaxy', 'time')
    """
    pca = _one_basis(pca)
    require(pca, ["coefficients"], "A reconstruction")
    stored = pca.sizes["component"]
    if n_components is not None and not 0 <= n_components <= stored:
        raise SfhdaskError(
            f"n_components is {n_components}, and the PCA has {stored}. Ask for fewer, or fit more."
        )
    leading = pca.isel(component=slice(n_components))
    found = map_galaxies(
        functools.partial(_expand, pca["mean_history"].values, leading["components"].values),
        {"coefficients": pca["coefficients"]},
        Schema(_HISTORY),
        sizes={"time": pca.sizes["time"]},
        name="pca-reconstruct",
    )
    labels = TimeGrid.of(pca).coords | {"galaxy_id": pca.get("galaxy_id")}
    schema = in_units(PCA.extended(_HISTORY), pca.attrs.get("quantity"))
    return schema.dataset(found | labels)["history"]


def check_n_components(n_components: int, grid: TimeGrid) -> None:
    if n_components > len(grid.time):
        raise NotApplicableError(
            f"n_components is {n_components}, and the histories have only {len(grid.time)} "
            "steps. Ask for no more components than steps."
        )


def in_units(schema: Schema, quantity: str | None) -> Schema:
    """A schema of PCA variables, with the units that they have for a quantity."""
    units = _RATE_UNITS if quantity == "sfr" else {}
    return Schema(*(replace(v, units=units.get(v.name, v.units)) for v in schema.values()))


def _one_basis(pca: Galaxies) -> xr.Dataset:
    pca = as_dataset(pca, "histories")
    require(pca, ["mean_history", "components"], "A PCA")
    if pca["mean_history"].ndim != 1:
        raise SfhdaskError("This PCA has several bases. Choose one, as with .isel(bin=0).")
    return pca


def _with_coefficients(
    basis: dict[str, Any], histories: xr.Dataset, kind: Normalised
) -> xr.Dataset:
    found = map_galaxies(
        functools.partial(_coefficients, kind, basis["mean_history"], basis["components"]),
        {"values": kind.values(histories)},
        Schema(_COEFFICIENTS),
        sizes={"component": len(basis["components"])},
        name="pca-coefficients",
    )
    values = basis | found | {"galaxy_id": histories.get("galaxy_id")}
    return in_units(PCA, kind.quantity).dataset(values, kind.attrs)


def _coefficients(
    kind: Normalised, mean: np.ndarray, components: np.ndarray, chunk: Chunk
) -> dict[str, np.ndarray]:
    return {"coefficients": project(chunk["values"], kind.grid.dt, kind.how, mean, components)}


def _expand(mean: np.ndarray, components: np.ndarray, chunk: Chunk) -> dict[str, np.ndarray]:
    coefficients = chunk["coefficients"]
    history = coefficients[:, : len(components)] @ components.astype(np.float32)
    history += mean.astype(np.float32)
    history[np.isnan(coefficients[:, 0])] = np.nan  # even with no components
    return {"history": history}


def summarise(pca: xr.Dataset) -> str:
    shares, errors = pca["cumulative_variance_ratio"], pca["cumulative_variance_ratio_uncertainty"]
    first, together = (plus_minus(shares[at], errors[at], ".1%") for at in (0, -1))
    line = (
        f"{int(pca['n_rows']):,} galaxies; PC0 holds {first} of the variance and the "
        f"first {len(shares)} hold {together}"
    )
    if pca["n_rows"] < FEWEST:
        line = f"{int(pca['n_rows'])} galaxies, too few to quote shares of the variance"
    empty, invalid = float(pca["n_empty"]), float(pca["n_invalid"])
    return (
        f"{line}; left out {empty:,.10g} empty and {invalid:,.10g} invalid"
        if empty or invalid
        else line
    )
