"""The intensity of a line throughout a periodic box."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import xarray as xr
from pydantic import Field
from scipy.special import ndtri

from sfhdask.catalog.description import Description
from sfhdask.catalog.hosts import redshifts
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import POSITIONS, Galaxies, as_dataset, scalar_column
from sfhdask.catalog.snapshots import count_rows, nearest_snapshot
from sfhdask.compute.draws import Stream, uniform
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.distribution.lines import applying
from sfhdask.distribution.lines.intensity import intensity_factor
from sfhdask.distribution.lines.kinds import Line
from sfhdask.errors import NotApplicableError
from sfhdask.kernels.mesh import deposit
from sfhdask.options import Option, Seed

AXES = "x", "y", "z"
MOST_CELLS = 512

_PURPOSE = "An intensity cube"


@in_passes
def intensity_cube(
    galaxies: Galaxies,
    line: Line | str,
    *,
    redshift: Option[float | None] = None,
    cells: Option[Annotated[int, Field(ge=2, le=MOST_CELLS)]] = 128,
    redshift_space: Option[bool] = False,
    line_of_sight: Option[Literal["x", "y", "z"]] = "z",
    units: Option[Literal["Jy/sr", "uK"]] = "Jy/sr",
    assignment: Option[Literal["cloud", "nearest"]] = "cloud",
    scatter: Option[bool] = True,
    seed: Option[Seed] = 0,
    sample: SampleLike = None,
) -> Passes[xr.DataArray]:
    """A line's intensity on (x, y, z), from the real or drawn galaxies of a periodic box.

    Memory follows the cube, whatever the number of galaxies. Those without a finite position or
    luminosity are counted in the attribute ``n_left_out``.

    Parameters
    ----------
    galaxies, sample
        A population with positions and the attributes ``box_size`` and ``cosmology``, and the
        rows to use.
    line
        A relation, or the name of a built-in one.
    redshift
        The snapshot, if there are several.
    cells
        Along each side.
    redshift_space, line_of_sight
        Whether peculiar velocities shift the galaxies, and along which axis.
    units
        Specific intensity, or Rayleigh-Jeans temperature.
    assignment
        Share each galaxy among eight cells (cloud in cell), or give it to the one that holds it.
    scatter, seed
        With scatter, luminosities are those that ``populate`` drew for this line, or else are
        drawn here. Without it, each galaxy has the mean luminosity for its properties.

    Examples
    --------
    >>> cube = sfhdask.intensity_cube(population, "CII", redshift=1, cells=16)
    >>> cube.shape, cube.attrs["units"]
    ((16, 16, 16), 'Jy/sr')
    """
    galaxies = as_dataset(galaxies, "population")
    description = Description.from_attrs(galaxies.attrs)
    line, side = applying.converted(line, description), periodic_side(description, _PURPOSE)
    chosen = yield from Sample.of(galaxies, sample)
    snapshot = nearest_snapshot((yield from count_rows(galaxies)), redshift)
    factor = intensity_factor(line.rest_frequency, np.array(snapshot), description.cosmology, units)
    assert description.cosmology is not None

    drawn = f"luminosity_{line.name}"
    is_drawn = scatter and drawn in galaxies.variables
    names = [*POSITIONS, *([drawn] if is_drawn else line.needs)]
    names += applying.checkable(line, galaxies.variables)
    columns: dict[str, Any] = {name: scalar_column(galaxies, name, _PURPOSE) for name in names}
    if redshift_space:
        columns["<velocity>"] = scalar_column(galaxies, f"velocity_{line_of_sight}", _PURPOSE)
    painter = _Painter(
        _Mesh(cells, assignment == "cloud"),
        line,
        snapshot,
        side,
        AXES.index(line_of_sight),
        (1 + snapshot) / float(description.cosmology.hubble(snapshot)),
        seed if scatter else None,
    )
    mesh, tally = yield Reduction(painter, add, _finished, name="cube").over_galaxies(
        columns | {"redshift": redshifts(galaxies)}, sample=chosen
    )

    shares = {
        name: tally[name] / (tally["<all>"] or 1) for name in line.calibrated if name in tally
    }
    attrs = {
        "units": units,
        "long_name": f"{line.name} {'brightness temperature' if units == 'uK' else 'intensity'}",
        "box_size": side,
        "redshift": snapshot,
        "space": "redshift" if redshift_space else "real",
        "line_of_sight": line_of_sight,
        "assignment": assignment,
        "selection": chosen.selection,
        "is_mock": description.is_mock,
        "n_left_out": tally["<left out>"],
    }
    attrs |= applying.conventions(applying.with_caveat(line, snapshot, shares))
    centres = (np.arange(cells) + 0.5) * side / cells
    coords = {axis: (axis, centres, {"units": "Mpc"}) for axis in AXES}
    return xr.DataArray(
        mesh * float(factor / (side / cells) ** 3), coords, AXES, "intensity", attrs
    )


def periodic_side(description: Description, purpose: str) -> float:
    """The side of a box that the rows are not known to fill only in part."""
    side, volume = description.box_size, description.volume
    if side is None:
        raise NotApplicableError(
            f"{purpose} needs the side of the periodic box. Give it when ingesting, or as the "
            "attribute box_size in comoving Mpc."
        )
    # Ingest records no volume for a part of a box, whereas a bare dataset just says nothing.
    is_bare = volume is None and description.source_format is None
    if not (is_bare or math.isclose(volume or 0, side**3, rel_tol=3e-3)):
        share = f"{volume / side**3:.0%}" if volume else "an unknown part"
        raise NotApplicableError(
            f"{purpose} needs a whole box, and these galaxies fill {share} of theirs. Ingest all "
            "of its files or, if these are all, give its --volume."
        )
    return side


@dataclass(frozen=True)
class _Mesh:
    """Light on its way into a cube. It stays a list of points for as long as that is smaller."""

    cells: int
    is_cloud: bool
    points: tuple[np.ndarray, ...] = ()
    cube: np.ndarray | None = None

    def __add__(self, other: _Mesh) -> _Mesh:
        cubes = [mesh.cube for mesh in (self, other) if mesh.cube is not None]
        cube = functools.reduce(np.add, cubes) if cubes else None
        return replace(self, points=self.points + other.points, cube=cube).compacted()

    def compacted(self) -> _Mesh:
        if sum(points.nbytes for points in self.points) < 8 * self.cells**3:
            return self
        return replace(self, points=(), cube=self.filled())

    def filled(self) -> np.ndarray:
        cube = np.zeros((self.cells,) * 3) if self.cube is None else self.cube.copy()
        for points in self.points:
            deposit(points, self.is_cloud, cube)
        return cube


@dataclass(frozen=True)
class _Painter:
    empty: _Mesh
    line: Line
    redshift: float
    side: float
    axis: int
    shift: float
    """Comoving Mpc for each km/s."""
    seed: int | None
    """Of the scatter, or None for none."""

    def __call__(self, chunk: Chunk) -> tuple[_Mesh, dict[str, float]]:
        chunk = chunk.select(chunk["redshift"].astype(np.float32) == self.redshift)
        places = [chunk[name].astype(float) for name in POSITIONS]
        places[self.axis] += chunk.get("<velocity>", 0) * self.shift
        light = self._luminosity(chunk) * (1 if chunk.weights is None else chunk.weights)
        usable = np.isfinite(sum(places) + light) & (light >= 0)
        light = np.where(usable, light, 0)
        tally = {"<all>": light.sum(), "<left out>": int(np.count_nonzero(~usable))}
        for name in applying.checkable(self.line, chunk):
            tally[name] = light @ applying.is_outside(self.line, name, chunk[name])
        lit = np.flatnonzero(light)
        in_cells = [place[lit] * (self.empty.cells / self.side) for place in places]
        points = np.stack([*in_cells, light[lit]], axis=1, dtype=np.float32)
        return replace(self.empty, points=(points,)).compacted(), tally

    def _luminosity(self, chunk: Chunk) -> np.ndarray:
        if (drawn := chunk.get(f"luminosity_{self.line.name}")) is not None:
            return drawn.astype(float)
        with np.errstate(invalid="ignore", divide="ignore"):  # such galaxies are counted
            median = self.line.median_luminosity(chunk, self.redshift)
        if self.seed is None or not self.line.scatter:
            return median * self.line.scatter_moment(1)
        noise = ndtri(uniform(self.seed, chunk.rows, Stream.CUBE_SCATTER))
        return median * 10 ** (self.line.scatter * noise)


def _finished(total: tuple[_Mesh, dict[str, float]]) -> tuple[np.ndarray, dict[str, float]]:
    return total[0].filled().astype(np.float32), total[1]
