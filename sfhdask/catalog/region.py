"""A block of the box, which holds whole halos."""

import functools
import json
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr

from sfhdask.catalog.hosts import host_values
from sfhdask.catalog.schema import scalar_column
from sfhdask.compute.passes import Passes
from sfhdask.errors import SfhdaskError
from sfhdask.store.digest import digest
from sfhdask.variables import GALAXY

Limits = dict[Literal["x", "y", "z"], tuple[float, float]]
"""The lowest and highest comoving position in Mpc, along any of the axes."""

_COORDINATE = "region_"


@dataclass(frozen=True)
class Region:
    """A galaxy is inside if its host's central is. Only the lower limits are included."""

    limits: Limits

    def __post_init__(self) -> None:
        if not self.limits or not all(low < high for low, high in self.limits.values()):
            raise SfhdaskError(
                f"The region {self.limits} is empty. Give a lower and a higher position in "
                'comoving Mpc along x, y or z, as in {"x": (0, 40)}.'
            )

    def __str__(self) -> str:
        return " and ".join(
            f"{low:g} <= {x} < {high:g} Mpc" for x, (low, high) in self.limits.items()
        )

    @property
    def positions(self) -> list[str]:
        return [f"position_{axis}" for axis in self.limits]

    def share_of(self, box_size: float) -> float:
        spans = np.clip(list(self.limits.values()), 0, box_size)
        return float(np.prod(np.diff(spans) / box_size))

    def mask(self, galaxies: xr.Dataset) -> Passes[xr.Variable]:
        """Which galaxies are inside. One whose central is not at hand goes by its own position."""
        inside = functools.reduce(operator.and_, self._along_axes(galaxies))
        if "host_id" not in galaxies.variables:
            return inside
        marked = galaxies.assign(is_inside=inside)
        return xr.Variable(GALAXY, (yield from host_values(marked, ["is_inside"]))["is_inside"])

    def _along_axes(self, galaxies: xr.Dataset) -> Iterator[xr.Variable]:
        for name, (low, high) in zip(self.positions, self.limits.values(), strict=True):
            position = scalar_column(galaxies, name, "A region").variable
            yield (position >= low) & (position < high)

    def as_coordinate(self) -> dict[str, str]:
        """To label a mask with. Unlike an attribute, a coordinate survives ``mask & other``."""
        return {_COORDINATE + digest(self.limits): json.dumps(self.limits)}

    @classmethod
    def of_mask(cls, mask: Any) -> Region | None:
        """What all the regions that went into a mask have in common."""
        limits: Limits = {}
        for name, text in getattr(mask, "coords", {}).items():
            if re.fullmatch(f"{_COORDINATE}[0-9a-f]{{16}}", str(name)):
                for axis, (low, high) in json.loads(text.item()).items():
                    so_far = limits.get(axis, (low, high))
                    limits[axis] = max(low, so_far[0]), min(high, so_far[1])
        if any(low >= high for low, high in limits.values()):
            raise outside_region_error()
        return cls(limits) if limits else None


def outside_region_error() -> SfhdaskError:
    return SfhdaskError(
        "The sample was made with a region, but does not lie within it, so its volume is "
        "unknown. Use one region, and combine its mask with others only by &."
    )
