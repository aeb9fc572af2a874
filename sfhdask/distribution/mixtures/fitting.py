"""Fit the conditional galaxy property distribution of Zhang et al. (2023)."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

import numpy as np
import xarray as xr
from pydantic import Field, NonNegativeFloat, PositiveInt

from sfhdask.catalog.description import Description
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, as_dataset
from sfhdask.catalog.selection import NamedSelection, Selection
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.distribution.binning import ANY_HALO, HaloBins, MassEdges, RedshiftEdges
from sfhdask.distribution.mixtures import halos
from sfhdask.distribution.mixtures.grouping import group
from sfhdask.distribution.mixtures.one_bin import Bin
from sfhdask.distribution.mixtures.result import example_bins, gather
from sfhdask.distribution.mixtures.rows import RowRule, counted_fates, models_zeros
from sfhdask.distribution.mixtures.schema import MIXTURES, MixtureStatus
from sfhdask.distribution.mixtures.settings import ComponentCount, Settings, packed_starts
from sfhdask.distribution.mixtures.tasks import fit_bins
from sfhdask.distribution.mixtures.zeros import fit_zeros, with_zeros
from sfhdask.distribution.properties import Properties, column
from sfhdask.errors import MissingVariableError, SfhdaskError, SfhdaskWarning, TooFewGalaxiesError
from sfhdask.options import Labels, Option, explained
from sfhdask.store.digest import digest
from sfhdask.store.location import PathLike
from sfhdask.store.scratch import working_folder
from sfhdask.store.writing import as_json
from sfhdask.version import __version__

_DEFAULT_MOST_COMPONENTS = 6
_NO_HALO_MASSES = (
    "The galaxies were fitted without halo masses. So there is nothing for each halo, and "
    "densities need the catalogue's volume: give it with --volume or --box-size when ingesting."
)


@in_passes
def fit_mixtures(
    population: Galaxies,
    *,
    properties: Option[Labels | None] = None,
    linear: Option[Labels] = (),
    selection: Option[NamedSelection | Literal["auto"]] = "auto",
    timescale: Option[Literal["hubble", "age"] | None] = None,
    sample: SampleLike = None,
    like: xr.Dataset | None = None,
    mass_edges: Option[MassEdges | None] = None,
    redshift_edges: Option[RedshiftEdges | None] = None,
    n_components: Option[
        Annotated[
            ComponentCount | Literal["bic"],
            explained("Give a whole number from 1 to 32, or 'bic'."),
        ]
    ] = "bic",
    max_components: Option[ComponentCount | None] = None,
    principal_components: Option[PositiveInt | None] = None,
    mass_function: Option[Any] = None,
    restarts: Option[Annotated[int, Field(ge=1, le=10_000)]] = 48,
    start: Mapping[Any, Any] | None = None,
    tolerance: Option[NonNegativeFloat] = 1e-7,
    max_iterations: Option[Annotated[int, Field(ge=0, le=10**9)]] = 1000,
    accelerate: bool = True,
    seed: int = 0,
    scratch: PathLike | None = None,
) -> Passes[xr.Dataset]:
    """Fit a Gaussian mixture to galaxy properties in each bin of redshift and host halo mass.

    Parameters
    ----------
    population
        Galaxies with ``redshift``, ``host_halo_mass`` and the properties. A ``weight`` is used.
        Without any halo masses, there is one mixture for each redshift.
    properties, linear
        Columns to fit as log10, and those of them to fit as they are. The default is stellar
        mass, H2 (or else cold gas) mass, radius, gas metallicity and SFR, where present.
    selection, timescale
        A name or a ``Selection``, or None for every row; and the clock of its star-forming cut.
        "auto" is star-forming centrals. Of a table without halos or with only centrals, it is all
        rows if the table cannot tell which form stars.
    sample
        The galaxies to select from, with the halos and volume that they are counted out of.
    like
        Other mixtures, whose properties, bins and timescale are the defaults, so that the two add.
    mass_edges, redshift_edges
        In log10 Msun, by default every 0.2 dex; and slices of a light cone.
    n_components, max_components
        A number, or "bic" to choose in each bin from 1 to ``max_components`` (6).
    principal_components
        Fit in this many leading principal components of each bin, and map back.
    mass_function
        Reweight rows inside each bin to follow it. A grid catalogue's default is "model".
    restarts, start
        How many seeded starts to race; or else the one to use, as "weights", "means" and
        "covariances", which then sets the number of components.
    tolerance, max_iterations, accelerate
        EM ends when a cycle gains less log-likelihood a row than ``tolerance``.
    scratch
        A folder or URL that all workers reach, from which an interrupted fit resumes. The
        default, a temporary folder, serves workers on this machine.

    Examples
    --------
    >>> mixtures = sfhdask.fit_mixtures(population, properties=["stellar_mass"], n_components=1)
    >>> mixtures["means"].dims
    ('redshift', 'mass_bin', 'component', 'property')
    """
    galaxies = as_dataset(population, "population")
    description = Description.from_attrs(galaxies.attrs)
    if like is not None:
        if properties is None:
            properties = like["property"].values.tolist()
            linear = linear or like["property"].values[~like["is_logged"].values].tolist()
        theirs = HaloBins.of(like)
        mass_edges = theirs.mass_edges if mass_edges is None else mass_edges
        redshift_edges = theirs.redshift_edges if redshift_edges is None else redshift_edges
    chosen = Properties.choose(galaxies, properties, linear)
    _check_components(n_components, max_components, principal_components, chosen)
    if seed < 0:
        raise SfhdaskError(f"seed is {seed}. Give a whole number of 0 or more.")
    has_halos = not {"host_halo_mass", "halo_mass"}.isdisjoint(galaxies.variables)
    if not has_halos and mass_edges is None and mass_function is None:
        mass_edges = ANY_HALO
    if selection == "auto":
        selection = yield from _usual_selection(galaxies, has_halos, timescale)
    selection = yield from _timed(selection, timescale, like).settled(galaxies)
    sample = yield from Sample.of(galaxies, sample)
    extent = yield from sample.extent()
    settings = Settings(
        n_components,
        max_components or _DEFAULT_MOST_COMPONENTS,
        principal_components,
        restarts,
        tolerance,
        max_iterations,
        accelerate,
        seed,
    )

    mass = [] if np.array_equal(np.asarray(mass_edges), ANY_HALO) else ["host_halo_mass"]
    located = {name: column(galaxies, name) for name in [*mass, *selection.columns]}
    bins = yield from HaloBins.covering(located, mass_edges, redshift_edges)
    starts = None if start is None else packed_starts(start, bins.shape, len(chosen.names))
    if starts is not None:
        settings = replace(settings, n_components=starts.shape[1])
    rule = RowRule(bins, selection, chosen, takes_any_value=models_zeros(selection, chosen))
    counts = halos.by_redshift_index(extent.halos, bins)
    region = {} if extent.inside is None else {halos.INSIDE: extent.inside}
    if mass_function is not None or description.sampling == "grid":
        fine = counts or (yield from halos.count_halos(sample, region, bins))
        target = "model" if mass_function is None else mass_function
        reweighting = halos.Reweighting.to_mass_function(target, description, fine, bins)
        rule = replace(rule, reweighting=reweighting)

    columns = rule.columns(galaxies) | region
    if counts is None and not extent.unknown and "is_central" in galaxies.variables:
        columns["is_central"] = column(galaxies, "is_central")
    result, fates = yield from _fit(columns, sample, rule, settings, starts, scratch)
    if counts is not None:
        result["n_halos"] = halos.in_bins(counts, bins)
    if rule.reweighting is not None:
        result |= rule.reweighting.variables
    volume = extent.volume if bins.redshift_edges is None else None  # it is not any one slice's
    attrs = replace(description, volume=volume).to_attrs() | selection.to_attrs()
    attrs |= {"sample": sample.selection, "rows": fates, "fit_options": asdict(settings)}
    attrs["clipping_keeps_sums"] = True
    if no_halos := extent.unknown or (None if has_halos else _NO_HALO_MASSES):
        result.pop("n_halos", None)
        attrs["no_halos"] = no_halos
    result |= bins.coords | chosen.coords | history_basis(galaxies, chosen)
    return MIXTURES.dataset(result, as_json(attrs))


def _check_components(
    n_components: int | str, most: int | None, principal: int | None, properties: Properties
) -> None:
    if most is not None and n_components != "bic":
        raise SfhdaskError("max_components is for n_components='bic'. Leave one of them out.")
    if (principal or 0) > len(properties.names):
        raise SfhdaskError(
            f"principal_components is {principal}. Give from 1 to {len(properties.names)}, the "
            "number of properties."
        )


def _usual_selection(galaxies: xr.Dataset, has_halos: bool, timescale: Any) -> Passes[Selection]:
    """Only a plain table may do without the cut. Any other catalogue is asked for what it lacks."""
    role: Any = "centrals" if has_halos or "is_central" in galaxies.variables else None
    usual = Selection(role, star_forming=True)
    is_plain_table = not has_halos or Description.from_attrs(galaxies.attrs).options.get("centrals")
    if timescale or not is_plain_table:
        return usual
    if {"sfr", "stellar_mass"} <= set(galaxies.variables):
        try:
            return (yield from usual.settled(galaxies))
        except MissingVariableError as reason:
            message = f"The mixtures include quiescent galaxies. {reason}"
            warnings.warn(message, SfhdaskWarning, stacklevel=2)
    return Selection(role)


def _timed(choice: Selection | str | None, timescale: Any, like: xr.Dataset | None) -> Selection:
    selection = choice if isinstance(choice, Selection) else Selection.named(choice)
    if timescale and not selection.star_forming:
        raise SfhdaskError(
            f"timescale sets the star-forming cut, which {selection.label} lack. Leave it out."
        )
    if timescale is None and like is not None and selection.star_forming:
        timescale = Selection.from_attrs(like.attrs).timescale
    return replace(selection, timescale=timescale or selection.timescale)


def _fit(
    columns: dict[str, Any],
    sample: Sample,
    rule: RowRule,
    settings: Settings,
    starts: np.ndarray | None,
    scratch: PathLike | None,
) -> Passes[tuple[dict[str, Any], dict[str, int]]]:
    name = digest([__version__, settings, rule.selection, rule.properties, rule.bins.mass_edges])
    with working_folder(scratch, f"mixtures-{name}") as folder:
        tally, filed = yield group(columns, sample, rule, folder)
        fates = counted_fates(tally["fates"])
        if not fates["fitted"]:
            reasons = ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in fates.items() if n)
            raise TooFewGalaxiesError(
                f"No {rule.selection.label} are left to fit ({reasons}). Change the selection, "
                "the edges or the properties."
            )
        shape, n_bins = rule.bins.shape, int(np.prod(rule.bins.shape))
        n_rows = np.bincount(filed.blocks["bin"], filed.blocks["rows"], n_bins)[:n_bins]
        if not n_rows.any():
            raise TooFewGalaxiesError(
                f"Each of the {rule.selection.label} has a zero or undefined value among the "
                "properties. Choose others, or fit some as linear."
            )
        examples = example_bins(n_rows.reshape(shape))
        bins = [
            Bin(index, None if starts is None else _in_use(starts[index]), index in examples)
            for index in np.flatnonzero(n_rows).tolist()
        ]
        fits = yield from fit_bins(filed, bins, settings)
        of_zeros = yield from fit_zeros(filed, n_bins, settings)
    return with_zeros(gather(fits, tally, rule, settings), of_zeros, tally, rule), fates


def _in_use(start: np.ndarray) -> np.ndarray | None:
    used = start[start[:, 0, 0] > 0]
    used[:, 0, 0] /= used[:, 0, 0].sum()
    return used if len(used) else None


def history_basis(galaxies: xr.Dataset, properties: Properties) -> dict[str, Any]:
    """What turns drawn coefficients or lognormal parameters back into a history."""
    basis = {}
    if properties.has_coefficients or properties.has_lognormal_parameters:
        basis = {name: galaxies[name].values for name in ("time", "dt") if name in galaxies}
    if properties.has_coefficients and {"mean_history", "components"} <= set(galaxies):
        basis["mean_history"] = galaxies["mean_history"].values
        basis["history_components"] = galaxies["components"].transpose("component", "time").values
    return basis


def listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{n:,} {name.lower().replace('_', ' ')}" for name, n in counts.items() if n)


def summarise(mixtures: xr.Dataset) -> str:
    mixtures = mixtures.compute()
    rows, status = dict(mixtures.attrs["rows"]), mixtures["status"].to_numpy()
    bins = {flag.name: int(np.count_nonzero(status == flag)) for flag in MixtureStatus}
    line = (
        f"{rows.pop('fitted'):,} {mixtures.attrs['selection'].removeprefix('all ')} in "
        f"{', '.join(mixtures['property'].values)}; bins: {listed(bins)}"
    )
    options = mixtures.attrs["fit_options"]
    most = options["max_components"]
    if options["n_components"] == "bic" and (is_capped := mixtures["n_components"] == most).any():
        share = float(mixtures["n_rows"].where(is_capped).sum() / mixtures["n_rows"].sum())
        line += (
            f"; BIC stops at max_components = {most} in {int(is_capped.sum())} bins, with "
            f"{share:.0%} of the galaxies"
        )
    return f"{line}; not fitted: {listed(rows)}" if any(rows.values()) else line
