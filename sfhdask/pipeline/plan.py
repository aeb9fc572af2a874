"""Turn a job and its catalogue into the groups to write, each with what it depends on."""

import graphlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import xarray as xr

from sfhdask.catalog.schema import Group, History, default_history, require
from sfhdask.catalog.store import open_catalog
from sfhdask.errors import SfhdaskError
from sfhdask.pipeline.job import DEFAULT_SAMPLE, Job, JobSample
from sfhdask.pipeline.job_samples import Choice, as_stated, floored
from sfhdask.pipeline.step import Step
from sfhdask.pipeline.steps import find_step, with_implied
from sfhdask.store.fingerprint import fingerprints
from sfhdask.store.reading import finished_record
from sfhdask.store.record import Recipe


@dataclass(frozen=True)
class PlannedStep:
    """One step for one sample, or for all the samples that can share it."""

    group: str
    step: Step
    sample: str
    history: History
    inputs: dict[str, str]
    """The group of each step that it needs or uses."""
    other_history: dict[str, str]

    @property
    def earlier(self) -> list[str]:
        """The groups that it waits for."""
        return [*self.inputs.values(), *self.other_history.values()]


class Plan:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.catalog = open_catalog(job.catalog)
        self.steps = [find_step(name) for name in job.chosen_steps]
        self.demanded = with_implied(job.steps or (), brought=False)
        """Steps that the user asked for by name, with those that they need."""
        specs = job.samples or {DEFAULT_SAMPLE: JobSample()}
        self.histories = {name: self._history(spec) for name, spec in specs.items()}
        self.stated = {name: as_stated(spec, job) for name, spec in specs.items()}
        """Each sample with the job's own cuts, which is what the population's steps take."""
        self.samples = {
            name: floored(spec, job, self.galaxies("histories"))
            for name, spec in self.stated.items()
        }
        """The same with the default floor, for the statistics of histories."""
        self.groups = {
            sample: {step.name: self._group(step, sample) for step in self.steps}
            for sample in specs
        }
        self.tasks = self._ordered_tasks()
        self._check_catalog()

    def galaxies(self, group: Group) -> xr.Dataset | None:
        return self.catalog[group].to_dataset() if group in self.catalog.children else None

    def choice(self, step: Step, sample: str) -> Choice:
        """The galaxies that a step takes for a sample."""
        specs = self.samples if step.group == "histories" and step.is_floored else self.stated
        return Choice(step.group, json.dumps(specs[sample].given))

    @property
    def sampling_steps(self) -> list[Step]:
        """Those that take a sample, of a group that the catalogue has."""
        return [s for s in self.steps if s.takes_sample and s.group in self.catalog.children]

    def resolved_job(self) -> dict[str, Any]:
        """The job with its defaults filled in, as in a job file.

        The cluster is left out: it decides no result, and its prologue may hold credentials.
        """
        kept = {"catalog", "out", "ingest", "seed", "min_stellar_mass", "where", "region"}
        specs = self.job.samples or {DEFAULT_SAMPLE: JobSample()}
        return self.job.model_dump(mode="json", include=kept, exclude_none=True) | {
            "steps": [step.name for step in self.steps],
            "samples": {
                name: spec.given | {"history": self.histories[name]} for name, spec in specs.items()
            },
            "options": {step.name: self._options(step.name) for step in self.steps},
        }

    def recipes(self) -> dict[str, Recipe]:
        return {
            task.group: {
                "options": self._options(task.step.name) | self._options(task.step.borrows),
                "inputs": sorted(task.inputs),
            }
            for task in self.tasks
        }

    def premises(self) -> dict[str, Any]:
        """All else that decides results. Later runs may add steps, samples and variables."""
        record = finished_record(self.job.catalog, "catalog")
        groups = {name: group for name, group in record.groups.items() if group.finished}
        samples: dict[str, Any] = {name: {"history": kind} for name, kind in self.histories.items()}
        for name, premise in samples.items():
            if self.sampling_steps:
                premise["stated"] = self.stated[name].given
            if any(step.group == "histories" for step in self.sampling_steps):
                premise["histories"] = self.samples[name].given
        return {
            "seed": self.job.seed,
            "first_sample": next(iter(samples)),
            "catalog_groups": sorted(groups),
            "catalog": {
                name: fingerprints(self.job.catalog, name, g) for name, g in groups.items()
            },
            "samples": samples,
        }

    def unused(self, stored: Collection[str]) -> list[str]:
        """What the job sets to no effect, given the steps that have results."""
        job, steps = self.job, [step for step in self.steps if step.name in stored]
        in_use = {name for step in steps for name in (step.name, step.borrows)}
        unused = [
            f"the options of {name}, since that step did not run"
            for name, options in job.options.items()
            if options.model_fields_set and name not in in_use
        ]
        if not any(step.takes_sample for step in steps):
            keys = "samples", "min_stellar_mass", "where", "region"
            unused += [f"{key}, since no step took a sample" for key in keys if getattr(job, key)]
        names_history = job.history or any(spec.history for spec in job.samples.values())
        if names_history and not any("history" in step.parameters for step in steps):
            unused.append("history, since no step took one")
        if job.seed and not any("seed" in step.parameters or step.takes_sample for step in steps):
            unused.append("seed, since no step drew anything")
        return unused

    def _options(self, step: str | None) -> dict[str, Any]:
        return self.job.options[step].model_dump(mode="json") if step else {}

    def _history(self, sample: JobSample) -> History:
        histories = self.galaxies("histories") or xr.Dataset()
        chosen = sample.history or self.job.history
        if chosen and histories and any(step.group == "histories" for step in self.steps):
            require(histories, [f"sfr_{chosen}"], f"The {chosen} history of {self.job.catalog}")
        return chosen or default_history(histories)

    def _owner(self, step: Step, sample: str) -> str:
        """The first of the samples that share a step's result."""
        if step.group == "population" and not step.takes_sample:
            return next(iter(self.samples))
        if step.group == "population":
            return next(name for name, spec in self.stated.items() if spec == self.stated[sample])
        if step.takes_sample:
            return sample
        return next(name for name, kind in self.histories.items() if kind == self.histories[sample])

    def _group(self, step: Step, sample: str) -> str:
        owner = self._owner(step, sample)
        return step.name if owner == next(iter(self.samples)) else f"samples/{owner}/{step.name}"

    def _ordered_tasks(self) -> list[PlannedStep]:
        tasks = {
            self.groups[sample][step.name]: self._task(step, sample)
            for sample in self.samples
            for step in self.steps
            if self._owner(step, sample) == sample
        }
        waits = {g: [*t.inputs.values(), *t.other_history.values()] for g, t in tasks.items()}
        return [tasks[group] for group in graphlib.TopologicalSorter(waits).static_order()]

    def _task(self, step: Step, sample: str) -> PlannedStep:
        groups, history = self.groups[sample], self.histories[sample]
        inputs = {name: groups[name] for name in step.needs + step.uses if name in groups}
        other = next((name for name, kind in self.histories.items() if kind != history), None)
        shared = [name for name in step.needs if not find_step(name).takes_sample]
        others = {n: self.groups[other][n] for n in shared} if other and step.both_histories else {}
        return PlannedStep(groups[step.name], step, sample, history, inputs, others)

    def _check_catalog(self) -> None:
        for step in self.steps:
            if step.name in self.demanded and self.galaxies(step.group) is None:
                raise SfhdaskError(
                    f"The step {step.name} needs {step.group}, which {self.job.catalog} lacks. "
                    "Leave the step out, or ingest files that hold them."
                )
        # The histories have the most columns. A group that lacks one has its steps skipped.
        sampled = sorted({step.group for step in self.sampling_steps} or self.catalog.children)
        for name, spec in self.stated.items():
            require(self.catalog[sampled[0]].to_dataset(), spec.columns, f"The sample {name!r}")
