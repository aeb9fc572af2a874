"""What a model predicts of galaxy properties: densities, distributions and relations.

Each public function is a method of ``CGPD``.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from sfhdask.compute.bins import checked_edges
from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.halos.mass_function import MassFunction
from sfhdask.distribution.model import labels
from sfhdask.distribution.model.labels import Grid
from sfhdask.distribution.model.weighting import Weighting
from sfhdask.errors import NotApplicableError, SfhdaskError

if TYPE_CHECKING:
    from sfhdask.distribution.model.cgpd import CGPD

Coverage = Literal["all", "fitted"]


def halos(model: "CGPD", mass_function: MassFunction = "catalog") -> xr.Dataset:
    """The halo density that each bin is given, and its ratio to the catalogue's own."""
    density, label = model.halo_weights.density(mass_function), _per_bin(model).label
    attrs = {"mass_function": model.halo_weights.name(mass_function)}
    arrays = [label("halo_density", density, "1/Mpc3", "host halos in the bin", attrs)]
    if model.description.volume and model.description.sampling == "box":
        excess = ratio(np.where(density, density, np.nan), model.halo_weights.density("catalog"))
        arrays.append(label("model_to_catalog", excess, "1", "halos over the catalogue's", attrs))
    return xr.Dataset({array.name: array for array in arrays})


def halo_bias(model: "CGPD") -> xr.DataArray:
    """The linear bias of the halos at the centre of each bin."""
    return _per_bin(model).label("halo_bias", model.halo_weights.bias, "1", "linear halo bias", {})


def number_density(
    model: "CGPD",
    *,
    mass_function: MassFunction = "catalog",
    part: Coverage = "fitted",
    above: Mapping[str, float] | None = None,
) -> xr.DataArray:
    """Galaxies per comoving Mpc^3, or only those ``above={"stellar_mass": 9}`` (log10)."""
    components, weighting = model.components, model.weighting(mass_function)
    counts = components.fitted[..., -1]
    if above:
        if np.shape(list(above.values())) != (1,) or part != "fitted":
            raise SfhdaskError('above takes one value of one property, and needs part="fitted".')
        ((name, limit),) = above.items()
        limit = float(labels.checked_values(components, name, limit))
        shares = components.normals(name).share_above(limit, clip=True)
        counts = np.vecdot(components.counts, shares)
    return _total(model, weighting, None, counts, part, "number_density", "1", "galaxy density")


def cosmic_density(
    model: "CGPD",
    name: str,
    *,
    mass_function: MassFunction = "catalog",
    part: Coverage = "all",
    clip: bool = True,
) -> xr.DataArray:
    """A property's sum per comoving Mpc^3.

    By default that of the whole catalogue: the model plus the stored sums of the galaxies that
    it does not describe. ``part="fitted"`` is the model alone. With ``clip``, no galaxy counts
    for more or less than the real ones in its bin; without, this is the paper's lognormal sum.
    """
    totals, (units, what) = model.components.totals(name, clip=clip), _words(model, name)
    weighting, title = model.weighting(mass_function), f"cosmic density of {what}"
    return _total(model, weighting, name, totals, part, f"{name}_density", units, title)


def galaxies_per_halo(model: "CGPD", *, part: Coverage = "fitted") -> xr.DataArray:
    """The mean number of galaxies in a halo of each bin."""
    counts, weighting = model.components.fitted[..., -1], _per_halo(model)
    return _total(model, weighting, None, counts, part, "galaxies", "1", "galaxies per halo")


def per_halo(
    model: "CGPD", name: str, *, part: Coverage = "fitted", clip: bool = True
) -> xr.DataArray:
    """The mean of a property's sum over the galaxies of a halo."""
    totals, (units, what) = model.components.totals(name, clip=clip), _words(model, name)
    return _total(model, _per_halo(model), name, totals, part, name, units, f"{what} per halo")


def per_galaxy(model: "CGPD", name: str, *, clip: bool = True) -> xr.DataArray:
    """A property's mean over the galaxies of each bin, as suits a radius."""
    components, weighting, (units, what) = model.components, _per_bin(model), _words(model, name)
    mean = ratio(components.totals(name, clip=clip), components.fitted[..., -1])
    return weighting.label(name, mean, units, f"mean {what}", weighting.attrs())


def distribution(
    model: "CGPD",
    *properties: Grid,
    mass_function: MassFunction = "catalog",
    per_halo: bool = False,
    normalized: bool = False,
) -> xr.DataArray:
    """Galaxies per unit volume (or ``per_halo``) and per dex of each of the properties.

    If ``normalized``, it is a probability density, which needs no volume.
    """
    components, weighting = (
        model.components,
        _counting(model, mass_function, per_halo, normalized),
    )
    names, axes = labels.grid_axes(components, *properties)
    weights = weighting.weights(*names)
    points = labels.grid_points(axes, weights[..., 0].size)
    density = np.exp(components.marginal(*names).log_density(weights, points))
    units = weighting.units("1", *(labels.interval_units(components, name) for name in names))
    title = f"distribution of {', '.join(names)}"
    return weighting.label("distribution", density, units, title, weighting.attrs(), axes)


def binned_distribution(
    model: "CGPD",
    name: str,
    edges: ArrayLike,
    *,
    mass_function: MassFunction = "catalog",
    per_halo: bool = False,
    normalized: bool = False,
) -> xr.DataArray:
    """One property's distribution averaged between ``edges``, to set beside a histogram."""
    components, weighting = (
        model.components,
        _counting(model, mass_function, per_halo, normalized),
    )
    edges = labels.checked_values(components, name, checked_edges(edges, most=10**5))
    counts = components.normals(name).count_between(components.counts, edges, clip=False)
    return weighting.label(
        "distribution",
        weighting.total(counts) / np.diff(edges),
        weighting.units("1", labels.interval_units(components, name)),
        f"distribution of {name}",
        weighting.attrs(),
        labels.property_axis(components, name, (edges[1:] + edges[:-1]) / 2),
    )


def conditional(
    model: "CGPD",
    properties: Grid,
    *,
    given: Grid,
    mass_function: MassFunction = "catalog",
    per_halo: bool = False,
) -> xr.DataArray:
    """The probability density of some properties, at given values of others."""
    components = model.components
    weighting = model.weighting(mass_function, per_halo=per_halo, relative=True)
    names, axes = labels.grid_axes(components, given, properties)
    n_given, weights = len(labels.grid_axes(components, given)[0]), weighting.weights(*names)
    points = labels.grid_points(axes, weights[..., 0].size)
    known = labels.grid_points(dict(list(axes.items())[:n_given]), 1)
    joint = components.marginal(*names).log_density(weights, points)
    prior = components.marginal(*names[:n_given]).log_density(
        weighting.weights(*names[:n_given]), known
    )
    with np.errstate(invalid="ignore"):  # a bin without galaxies gives NaN
        density = np.exp(joint.reshape(*prior.shape, -1) - prior[..., None])
    units = labels.per("1", *(labels.interval_units(components, n) for n in names[n_given:]))
    title = f"distribution of {', '.join(names[n_given:])} given {', '.join(names[:n_given])}"
    return weighting.label("conditional", density, units, title, weighting.attrs(), axes)


def scaling_relation(
    model: "CGPD",
    name: str,
    *,
    given: Grid,
    mass_function: MassFunction = "catalog",
    per_halo: bool = False,
) -> xr.Dataset:
    """The ``mean`` and ``dispersion`` of a property (its log10) at given values of others.

    Galaxies in which any of them is zero are left out.
    """
    components = model.components
    weighting = model.weighting(mass_function, per_halo=per_halo, relative=True)
    names, axes = labels.grid_axes(components, given)
    weights = weighting.weights(name, *names)
    points = labels.grid_points(axes, weights[..., 0].size)
    mean, spread = components.marginal(name, *names).conditional_moments(weights, points)
    units, what = labels.fitted_attrs(components, name).values()
    interval = labels.interval_units(components, name)
    relation = weighting.label("mean", mean, units, f"mean {what}", {}, axes).to_dataset()
    scatter = {"units": interval, "long_name": f"standard deviation of {what}"}
    relation["dispersion"] = (
        relation["mean"].dims,
        spread.reshape(relation["mean"].shape),
        scatter,
    )
    return relation.assign_attrs(weighting.attrs())


def fundamental_plane(
    model: "CGPD",
    name: str,
    *,
    given: Grid,
    mass_function: MassFunction = "catalog",
    per_halo: bool = False,
) -> xr.Dataset:
    """``scaling_relation``, with the flat plane that fits best by least squares."""
    relation = scaling_relation(
        model, name, given=given, mass_function=mass_function, per_halo=per_halo
    )
    components, names = model.components, [given] if isinstance(given, str) else list(given)
    weighting = model.weighting(mass_function, per_halo=per_halo, relative=True)
    plane = components.marginal(name, *names).plane(weighting.weights(name, *names))
    units, interval = relation["mean"].units, relation["dispersion"].units
    columns = {
        "intercept": (plane[..., 0], units, "the plane where the given properties are zero"),
        "plane_scatter": (plane[..., -1], interval, "standard deviation about the plane"),
    }
    for i, other in enumerate(names, 1):
        slope_units = labels.per(interval, labels.interval_units(components, other))
        columns[f"slope_{other}"] = plane[..., i], slope_units, f"slope along {other}"
    return relation.assign({n: weighting.label(n, *column, {}) for n, column in columns.items()})


def stellar_to_halo(model: "CGPD") -> xr.Dataset:
    """The ``mean`` and ``dispersion`` of log10 stellar mass, for the centrals of each mass bin.

    ``log_ratio`` is that mean less the bin's mean log10 host mass.
    """
    centrals = next((part for part in model.parts if part.selections[0].role == "centrals"), None)
    if centrals is None:
        raise NotApplicableError(
            f"The model of {model.selection} does not tell centrals apart. Use CGPD.fit, or the "
            "selection 'centrals'."
        )
    weights = centrals.counts * centrals.having("stellar_mass")
    pooled, has_some = centrals.marginal("stellar_mass").pooled(weights), weights.any(axis=-1)
    mean = np.where(has_some, pooled.means[..., 0], np.nan)
    spread = np.where(has_some, np.sqrt(pooled.covariances[..., 0, 0]), np.nan)
    columns = {
        "mean": (mean, "dex(Msun)", "mean log10 stellar mass of centrals"),
        "dispersion": (spread, "dex", "its standard deviation in the bin"),
        "log_ratio": (mean - centrals.log_halo_mass, "dex", "log10 of stellar over host mass"),
    }
    label = _per_bin(model).label
    relation = {name: label(name, *column, {}) for name, column in columns.items()}
    return xr.Dataset(relation, attrs={"selection": centrals.label})


def _total(
    model: "CGPD",
    weighting: Weighting,
    name: str | None,
    per_bin: np.ndarray,
    part: Coverage,
    result: str,
    units: str,
    long_name: str,
) -> xr.DataArray:
    """Weight the model's sums of a property (or its counts), and add the remainder's."""
    if part not in ("all", "fitted"):
        raise SfhdaskError(f"part is {part!r}. Choose 'all' or 'fitted'.")
    components, column = model.components, -1 if name is None else model.components.index(name)
    if part == "fitted":
        values, attrs = weighting.total(per_bin), weighting.attrs(name, per_bin)
    else:
        per_bin = per_bin + components.binned[..., column] - components.fitted[..., column]
        values = weighting.whole(per_bin, components.unbinned[:, column])
        attrs = weighting.attrs(name, per_bin, whole=True)
    return weighting.label(result, values, weighting.units(units), long_name, attrs)


def _counting(
    model: "CGPD", mass_function: MassFunction, per_halo: bool, normalized: bool
) -> Weighting:
    weighting = model.weighting(mass_function, per_halo=per_halo, relative=normalized)
    return weighting.normalized() if normalized else weighting


def _per_halo(model: "CGPD") -> Weighting:
    return model.weighting("catalog", per_halo=True)


def _per_bin(model: "CGPD") -> Weighting:
    return model.weighting("catalog", per_halo=True, relative=True)


def _words(model: "CGPD", name: str) -> tuple[str, str]:
    properties, i = model.components.properties, model.components.index(name)
    return properties.units[i], properties.long_names[i]
