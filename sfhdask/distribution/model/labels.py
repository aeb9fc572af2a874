"""The grids that predictions are evaluated on, and the units and names that label them."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from sfhdask.compute.bins import checked_edges
from sfhdask.distribution.model.components import Components
from sfhdask.errors import SfhdaskError

type Grid = str | Sequence[str] | Mapping[str, ArrayLike | None]
"""Properties by name, or with the values to take: log10 of any that was fitted as a logarithm."""

_POINTS = 100, 50, 25  # along each default axis, for one, two and more properties
_MOST_VALUES = 2**28


def grid_axes(components: Components, *grids: Grid) -> tuple[list[str], dict[str, xr.Variable]]:
    """The properties, and a coordinate for each. One without values spans the fitted galaxies."""
    chosen: list[tuple[str, ArrayLike | None]] = []
    for grid in grids:
        names = [grid] if isinstance(grid, str) else grid
        chosen += grid.items() if isinstance(grid, Mapping) else [(name, None) for name in names]
    names = [name for name, _ in chosen]
    axes: dict[str, xr.Variable] = {}
    components.marginal(*names)  # checks them
    for name, values in chosen:
        if values is None:
            values = np.linspace(*components.span(name), _POINTS[min(len(chosen), 3) - 1])
        axes |= property_axis(components, name, checked_values(components, name, values))
    return names, axes


def grid_points(axes: Mapping[str, xr.Variable], n_mixtures: int) -> np.ndarray:
    """Every combination of the axes' values, on (point, property)."""
    size = n_mixtures * np.prod([float(axis.size) for axis in axes.values()])
    if size > _MOST_VALUES:
        raise SfhdaskError(
            f"The result would hold {size:.2g} values, over the limit of {_MOST_VALUES:.2g}. "
            "Give fewer values for each property, or keep one redshift with model.at(redshift)."
        )
    mesh = np.meshgrid(*(axis.values for axis in axes.values()), indexing="ij")
    return np.stack(mesh, axis=-1).reshape(-1, len(axes))


def checked_values(components: Components, name: str, values: ArrayLike) -> np.ndarray:
    values = np.asarray(values, float)
    is_logged = components.properties.logged[components.index(name)]
    largest = 100 if is_logged else np.inf
    if values.ndim > 1 or not values.size or not (abs(values) < largest).all():
        raise SfhdaskError(
            f"The values of {name} must be a finite number, or a list of them"
            + (", as log10: 10 stands for 1e10." if is_logged else ".")
        )
    return values


def log_edges(edges: ArrayLike) -> np.ndarray:
    return checked_edges(edges, most=10**5, within=(-np.inf, 100), units="log10 of the quantity")


def property_axis(components: Components, name: str, values: np.ndarray) -> dict[str, xr.Variable]:
    """A coordinate such as ``log_stellar_mass``, without a dimension for a single number."""
    dim = f"log_{name}" if components.properties.logged[components.index(name)] else name
    return {dim: xr.Variable((dim,)[: values.ndim], values, fitted_attrs(components, name))}


def fitted_attrs(components: Components, name: str) -> dict[str, str]:
    """The labels of a property in the fitted space."""
    properties, i = components.properties, components.index(name)
    units, long_name = properties.units[i], properties.long_names[i]
    if properties.logged[i]:
        return {"units": f"dex({units})", "long_name": f"log10 {long_name}"}
    return {"units": units, "long_name": long_name}


def interval_units(components: Components, name: str) -> str:
    """The units of a difference between two values of a property, in the fitted space."""
    properties, i = components.properties, components.index(name)
    return "dex" if properties.logged[i] else properties.units[i]


def per(units: str, *divisors: str) -> str:
    """A quotient that astropy reads: "Msun/yr" per "Mpc3" is "Msun/(yr Mpc3)"."""
    top, _, bottom = units.partition("/")
    below = [
        f"({unit})" if "/" in unit else unit
        for unit in (bottom, *divisors)
        if unit not in ("", "1")
    ]
    if len(below) > 1:
        return f"{top}/({' '.join(below)})"
    return "/".join([top, *below])
