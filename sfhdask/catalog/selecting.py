"""Choose a sample by cuts, a region or a seeded draw, with the four recipes of Cohn (2018)."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import xarray as xr
from pydantic import PositiveInt, model_validator

from sfhdask.catalog.cuts import Cut
from sfhdask.catalog.region import Limits, Region
from sfhdask.catalog.schema import Galaxies, as_dataset, scalar_column
from sfhdask.catalog.selection import NamedSelection, Selection
from sfhdask.compute.bins import bin_numbers, rows_by_bin
from sfhdask.compute.draws import Stream, uniform
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk, Reduction
from sfhdask.errors import SfhdaskError
from sfhdask.options import Option, declared_options, options_model
from sfhdask.variables import GALAXY, Schema, Variable

SampleRecipe = Literal["halo_mass", "stellar_mass", "random", "massive_centrals"]

# Table 1 of the paper.
RECIPES: dict[SampleRecipe, dict[str, Any]] = {
    "halo_mass": {"even_in": "halo_mass", "log_range": (10.6, 15.6), "size": 2000},
    "stellar_mass": {"even_in": "stellar_mass", "log_range": (8.0, 12.43), "size": 2000},
    "random": {"where": "stellar_mass > 1e9", "size": 32775},
    "massive_centrals": {"where": "halo_mass >= 1e12 and is_central and not satellite_history[-2]"},
}
_DEFAULT_BINS = 20
_MOST_BINS = 1000
_INSIDE = "<in region>"

_MASK = Schema(Variable("sample", "1", "is in the sample", dtype="bool"))


DRAWN = "is_drawn"
"""The coordinate that marks a mask as a draw."""


@in_passes
def select_sample(
    galaxies: Galaxies,
    *,
    recipe: Option[SampleRecipe | None] = None,
    where: Option[str | None] = None,
    selection: Option[NamedSelection | None] = None,
    region: Option[Limits | None] = None,
    size: Option[PositiveInt | None] = None,
    even_in: Option[str | None] = None,
    bins: Option[PositiveInt | None] = None,
    log_range: Option[tuple[float, float] | None] = None,
    seed: int = 0,
) -> Passes[xr.DataArray]:
    """A boolean mask on ``galaxy``, lazy if the galaxies are, for any ``sample=`` argument.

    Parameters
    ----------
    galaxies
        A group of a catalogue. Of a whole one, the histories are taken, or else the population.
    where, selection
        A cut such as ``"stellar_mass > 1e10 and is_central"``, and a ``Selection`` or its name.
        Densities still use the whole catalogue's halos and volume.
    region
        Limits in comoving Mpc along any of x, y and z, which each host's position must be within.
        Densities use the region's own halos and volume.
    size
        Draw at most this many of the galaxies that pass. Each then counts once, whatever its
        weight, and they give no density.
    even_in, bins, log_range
        Draw ``size`` from each of ``bins`` (20) equal bins of this column's log10.
    recipe
        One of the paper's samples. ``where`` adds to its cut, and the rest replace its own.
    seed
        A draw depends on this and on the order of the rows, and not on their chunks.

    Examples
    --------
    >>> half = sfhdask.select_sample(population, region={"x": (0, 20)})
    >>> int(sfhdask.select_sample(histories, where="is_central", size=100).sum())
    100
    """
    if seed < 0:
        raise SfhdaskError(f"seed is {seed}. Give a whole number of 0 or more.")
    spec = SampleSpec.model_construct(
        recipe=recipe,
        where=where,
        selection=selection,
        region=region,
        size=size,
        even_in=even_in,
        bins=bins,
        log_range=log_range,
    )
    sampler = _Sampler.of(spec, seed)
    only_population = list(getattr(galaxies, "children", ())) == ["population"]
    galaxies = as_dataset(galaxies, "population" if only_population else "histories")
    if sampler.selection:
        sampler = replace(sampler, selection=(yield from sampler.selection.settled(galaxies)))
    columns, labels = sampler.inputs(galaxies), {}
    if sampler.region:
        columns[_INSIDE] = yield from sampler.region.mask(galaxies)
        labels = sampler.region.as_coordinate()
    limits = None
    if sampler.size:
        draw = Reduction(sampler.lowest, sampler.merge, sampler.limits, name="draw-sample")
        limits = yield draw.over_galaxies(columns)
        labels[DRAWN] = "yes"
    found = map_galaxies(functools.partial(sampler.mask, limits), columns, _MASK, name="sample")
    mask = _MASK.dataset(found)["sample"].assign_coords(labels).assign_attrs(selection=str(sampler))
    mask.encoding["selection"] = str(sampler)  # unlike the attribute, this does not outlive ~mask
    return mask


_Fields: Any = options_model("SampleFields", declared_options(select_sample))


class SampleSpec(_Fields):
    """The options of ``select_sample``. Making one checks all that can be checked without data."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _Sampler.of(self)
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        """The variables that it reads."""
        return _Sampler.of(self).columns

    @property
    def given(self) -> dict[str, Any]:
        """The arguments of ``select_sample``, as JSON values."""
        return self.model_dump(mode="json", include=set(_Fields.model_fields), exclude_none=True)


@dataclass(frozen=True)
class _Sampler:
    """Each galaxy has a seeded priority. A draw keeps the lowest ``size`` in each bin."""

    cuts: tuple[Cut, ...]
    selection: Selection | None
    region: Region | None
    size: int | None
    even_in: str | None
    log_edges: np.ndarray
    seed: int

    @classmethod
    def of(cls, spec: SampleSpec, seed: int = 0) -> _Sampler:
        preset = RECIPES[spec.recipe] if spec.recipe else {}
        cuts = tuple(Cut(text) for text in (preset.get("where"), spec.where) if text is not None)
        size, even_in, log_range = (
            getattr(spec, name) or preset.get(name) for name in ("size", "even_in", "log_range")
        )
        filters = cuts, spec.selection, None if spec.region is None else Region(spec.region)
        if not even_in:
            if log_range or spec.bins:
                raise SfhdaskError("bins and log_range need even_in, the column to bin. Give it.")
            return cls(*filters, size, None, np.array([-np.inf, np.inf]), seed)
        if not (size and log_range and log_range[0] < log_range[1] < 300):
            raise SfhdaskError(
                f"A sample even in {even_in} needs a size for each bin, and a log_range from the "
                "lowest log10 to the highest, such as [10.6, 15.6]."
            )
        bins = spec.bins or _DEFAULT_BINS
        if bins > _MOST_BINS:
            raise SfhdaskError(f"bins is {bins}. Give at most {_MOST_BINS}.")
        return cls(*filters, size, even_in, np.linspace(log_range[0], log_range[1], bins + 1), seed)

    def __str__(self) -> str:
        texts = [f"({cut.text})" if len(self.cuts) > 1 else cut.text for cut in self.cuts]
        galaxies = self.selection.label.removeprefix("all ") if self.selection else "galaxies"
        if texts:
            galaxies += f" with {' and '.join(texts)}"
        if self.region:
            galaxies += f" in {self.region}"
        if not self.size:
            return "all galaxies" if galaxies == "galaxies" else galaxies
        drawn = f"up to {self.size:,} random {galaxies}"
        if not self.even_in:
            return drawn
        bins, low, high = len(self.log_edges) - 1, self.log_edges[0], self.log_edges[-1]
        return f"{drawn} in each of {bins} bins of log10 {self.even_in} from {low:g} to {high:g}"

    @property
    def tests(self) -> list[Cut | Selection]:
        return [*self.cuts, self.selection] if self.selection else [*self.cuts]

    @property
    def columns(self) -> tuple[str, ...]:
        names = [name for test in self.tests for name in test.columns]
        names += self.region.positions if self.region else []
        return tuple(dict.fromkeys(filter(None, [*names, self.even_in])))

    def inputs(self, galaxies: xr.Dataset) -> dict[str, Any]:
        columns = {name: v for cut in self.tests for name, v in cut.inputs(galaxies).items()}
        if self.even_in:
            columns[self.even_in] = scalar_column(galaxies, self.even_in, "An even sample")
        if columns:
            return columns
        # Nothing need be read, but the mask still takes the galaxies' number and chunks.
        for variable in galaxies.data_vars.values():
            if GALAXY in variable.dims:
                first = variable.isel({dim: 0 for dim in variable.dims if dim != GALAXY})
                return {"rows": xr.ones_like(first, bool)}
        raise SfhdaskError("The dataset has no variable on the dimension 'galaxy'. Rename it.")

    def lowest(self, chunk: Chunk) -> list[np.ndarray]:
        _, bins, priority = self._candidates(chunk)
        return [self._trim(priority[rows]) for rows in rows_by_bin(bins, len(self.log_edges) - 1)]

    def merge(self, first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
        return [self._trim(np.concatenate(pair)) for pair in zip(first, second, strict=True)]

    def limits(self, lowest: list[np.ndarray]) -> np.ndarray:
        return np.array([priority.max(initial=0) for priority in lowest])

    def mask(self, limits: np.ndarray | None, chunk: Chunk) -> dict[str, np.ndarray]:
        if limits is None:
            return {"sample": self._passes_cuts(chunk)}
        rows, bins, priority = self._candidates(chunk)
        chosen = np.zeros(len(chunk.rows), bool)
        chosen[rows] = priority <= limits[bins]
        return {"sample": chosen}

    def _passes_cuts(self, chunk: Chunk) -> np.ndarray:
        passes = np.ones(len(chunk.rows), bool)
        for cut in self.tests:
            passes &= cut(chunk)
        return passes & chunk[_INSIDE] if self.region else passes

    def _candidates(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions in the chunk, bins and priorities of the galaxies that may be drawn."""
        bins = np.zeros(len(chunk.rows), np.int16)
        if self.even_in:
            bins = bin_numbers(chunk[self.even_in], 10**self.log_edges)
        rows = np.flatnonzero(self._passes_cuts(chunk) & (bins >= 0))
        return rows, bins[rows], uniform(self.seed, chunk.rows[rows], Stream.SAMPLE)

    def _trim(self, priority: np.ndarray) -> np.ndarray:
        if self.size and len(priority) > self.size:
            return np.partition(priority, self.size)[: self.size].copy()
        return priority
