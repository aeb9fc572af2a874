"""A job's samples, with the cuts that the job adds to them all."""

import json
from dataclasses import dataclass

import numpy as np
import xarray as xr

from sfhdask.catalog.cuts import Cut
from sfhdask.catalog.description import Description
from sfhdask.catalog.sample import Sample
from sfhdask.catalog.schema import Group, as_dataset
from sfhdask.catalog.selecting import SampleSpec, select_sample
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import SfhdaskError
from sfhdask.pipeline.job import Job
from sfhdask.variables import GALAXY

DEFAULT_FLOOR = 1e9  # Msun; unresolved dwarfs outnumber the rest, and would rule every statistic


@dataclass(frozen=True)
class Choice:
    """Some galaxies of a catalogue group. Steps that make the same choice share one sample."""

    group: Group
    options: str
    """Of ``select_sample``, as JSON."""

    def sample(self, catalog: xr.DataTree, seed: int) -> Passes[tuple[Sample, int]]:
        """The sample, and how many rows it has."""
        galaxies, options = as_dataset(catalog, self.group), json.loads(self.options)
        if not options:
            return (yield from Sample.of(galaxies, None)), galaxies.sizes[GALAXY]
        mask = yield from select_sample.passes(galaxies, **options, seed=seed)
        size = yield Reduction(_count, add, name="count").over_galaxies({"mask": mask})
        return (yield from Sample.of(galaxies, mask)), size


def as_stated(sample: SampleSpec, job: Job) -> SampleSpec:
    if job.region and sample.region:
        raise SfhdaskError("Both the job and one of its samples have a region. Give just one.")
    spec = SampleSpec.model_validate(sample.given | {"region": job.region or sample.region})
    if job.where:
        spec = _with_cut(spec, f"({job.where})" if spec.where else job.where)
    return _with_cut(spec, _above(job.min_stellar_mass))


def floored(stated: SampleSpec, job: Job, histories: xr.Dataset | None) -> SampleSpec:
    """With the default floor, unless the job or the sample sets its own limits."""
    has_own = job.min_stellar_mass is not None or stated.recipe or _cuts_mass(stated)
    if has_own or histories is None or "stellar_mass" not in histories:
        return stated
    resolved = Description.from_attrs(histories.attrs).resolved_stellar_mass
    return _with_cut(stated, _above(max(DEFAULT_FLOOR, resolved or 0)))


def _cuts_mass(spec: SampleSpec) -> bool:
    return "stellar_mass" in (spec.even_in, *(Cut(spec.where).columns if spec.where else ()))


def _above(floor: float | None) -> str | None:
    return f"stellar_mass > {np.format_float_scientific(floor, trim='-')}" if floor else None


def _with_cut(spec: SampleSpec, cut: str | None) -> SampleSpec:
    if cut is None:
        return spec
    where = f"({spec.where}) and {cut}" if spec.where else cut
    return SampleSpec.model_validate(spec.given | {"where": where})


def _count(chunk: Chunk) -> int:
    return int(np.count_nonzero(chunk["mask"]))
