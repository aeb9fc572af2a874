"""Carry out a plan. Its tasks advance together, and share their reads of the histories."""

from typing import Any

import dask
import xarray as xr

from sfhdask.catalog.sample import Sample
from sfhdask.catalog.schema import as_dataset
from sfhdask.compute.passes import Passes, call, together
from sfhdask.compute.sharing import SharedReads
from sfhdask.errors import MissingVariableError, NotApplicableError, SfhdaskError
from sfhdask.pipeline.job_samples import Choice
from sfhdask.pipeline.plan import Plan, PlannedStep
from sfhdask.pipeline.step import Step
from sfhdask.store.output import Output
from sfhdask.store.writing import as_stored
from sfhdask.variables import GALAXY


class Execution:
    def __init__(self, plan: Plan, output: Output) -> None:
        self._plan, self._output = plan, output
        self._samples: dict[Choice, Sample | NotApplicableError] = {}
        self._sizes: dict[Choice, dict[str, Any]] = {}
        self._results: dict[str, xr.Dataset] = {}
        self._skipped: dict[str, str] = {}
        histories = (plan.galaxies("histories") or xr.Dataset()).values()
        self._reads = SharedReads(v.data for v in histories if v.chunks and v.ndim > 1)

    def passes(self) -> Passes[None]:
        """Write every pending group, and leave the store's notes with the output."""
        plan = self._plan
        choices = [plan.choice(step, name) for step in plan.sampling_steps for name in plan.samples]
        yield from together({choice: self._choose(choice) for choice in choices})
        self._refuse_empty_selection()
        self._output.notes = self._notes()
        steps = {task.group: self._advance(task) for task in plan.tasks}
        summaries = yield from together(steps, self._next_work)
        if not self._results:
            raise SfhdaskError(f"No step can run on {plan.job.catalog}. {self._causes()}")
        # Only now, so that a run in which nothing works leaves the old results as they were.
        for group, reason in self._skipped.items():
            self._output.skip(group, reason)
        self._output.notes["summaries"] |= {g: text for g, text in summaries.items() if text}
        stored = {task.step.name for task in plan.tasks if task.group in self._results}
        self._output.notes["unused"] = plan.unused(stored)

    def _causes(self) -> str:
        """One for each remedy, without those that follow from another or from an absent group."""
        tasks = self._plan.tasks
        own = [t for t in tasks if not any(t.inputs[n] in self._skipped for n in t.step.needs)]
        present = [task for task in own if task.step.group in self._plan.catalog.children]
        by_remedy: dict[str, str] = {}
        for cause in (self._skipped[task.group] for task in present or own):
            by_remedy.setdefault(cause.partition(". ")[2] or cause, cause)
        return "\n  ".join(by_remedy.values())

    def _choose(self, choice: Choice) -> Passes[None]:
        try:
            sample, size = yield from choice.sample(self._plan.catalog, self._plan.job.seed)
        except NotApplicableError as error:  # each step that takes this sample is skipped
            self._samples[choice] = error
        else:
            self._samples[choice] = sample
            self._sizes[choice] = {"size": size, "selection": sample.selection}

    def _sample(self, step: Step, name: str) -> Sample:
        sample = self._samples[self._plan.choice(step, name)]
        if isinstance(sample, NotApplicableError):
            raise sample
        return sample

    def _contents(self, name: str) -> dict[str, Any]:
        """What a sample holds, of the histories and, if it narrows that, of the population."""
        contents: dict[str, Any] = {}
        for step in sorted(self._plan.sampling_steps, key=lambda step: step.is_floored):
            size = self._sizes.get(self._plan.choice(step, name), {})
            if step.group == "histories":
                contents |= size
            elif size and self._plan.stated[name].given:
                contents["population"] = size
        return contents

    def _refuse_empty_selection(self) -> None:
        job = self._plan.job
        was_chosen = job.samples or job.where or job.region or job.min_stellar_mass is not None
        if (
            was_chosen
            and self._sizes
            and not any(sample["size"] for sample in self._sizes.values())
        ):
            selections = " or ".join(
                dict.fromkeys(size["selection"] for size in self._sizes.values())
            )
            raise SfhdaskError(
                f"The selection is empty: {job.catalog} has no {selections}. Masses are in Msun, "
                "not logarithms. Loosen the cut, or lower --min-stellar-mass."
            )

    def _next_work(self, waiting: dict[str, Any]) -> dict[str, Any]:
        """Histories are read for the steps that others wait on, and the rest fall in with them."""
        awaited: set[str] = set()
        for task in reversed(self._plan.tasks):
            if task.group in waiting and task.step.group == "histories":
                # A lazy result will do for a step that can wait. Others need it at once.
                is_awaited = task.group in awaited
                awaited |= {
                    name for name in task.earlier if is_awaited or name not in self._results
                }
        return self._reads.choose(waiting, awaited.intersection(waiting))

    def _advance(self, task: PlannedStep) -> Passes[str | None]:
        """Store one task's result as soon as those that it reads exist, and summarise it."""
        group, handed_on = task.group, xr.Dataset()
        if group in self._output.pending:
            while not all(name in self._results or name in self._skipped for name in task.earlier):
                yield None
            try:
                galaxies = as_dataset(self._plan.catalog, task.step.group)
                result = yield from call(task.step.function, galaxies, **self._arguments(task))
            except NotApplicableError as error:
                self._skip(task, error)
                return None
            # Later steps start on a lazy result, unless that would compute stored chunks again.
            is_lazy = GALAXY in result.dims and dask.is_dask_collection(result)
            if is_lazy and not self._output.is_begun(group):
                handed_on = self._results[group] = as_stored(result)
            yield from self._output.write(group, result)
        stored = self._results[group] = self._output.read(group)
        for name, lazy in handed_on.items():
            if lazy.chunks:
                self._reads.note_stored(lazy.data, stored[name].data)
        return (yield from call(task.step.summary, stored))

    def _skip(self, task: PlannedStep, error: NotApplicableError) -> None:
        if isinstance(error, MissingVariableError) and task.step.name in self._plan.demanded:
            raise SfhdaskError(
                f"The step {task.step.name} cannot run on {self._plan.job.catalog}. {error}"
            )
        self._skipped[task.group] = str(error)

    def _arguments(self, task: PlannedStep) -> dict[str, Any]:
        step, job = task.step, self._plan.job
        for name in step.needs:
            if task.inputs[name] in self._skipped:
                raise NotApplicableError(f"It needs the step {name}, which was skipped.")
        of_run = {
            "history": task.history,
            "seed": job.seed,
            "scratch": self._output.scratch(task.group),
        }
        arguments: dict[str, Any] = {
            name: v for name, v in of_run.items() if name in step.parameters
        }
        arguments |= job.options_of(step) | dict(step.fixed) | self._earlier_results(task)
        if step.takes_sample:
            arguments["sample"] = self._sample(step, task.sample)
        for option, parameter in step.named_samples.items():
            if (name := arguments.pop(option)) is not None:
                arguments[parameter] = self._sample(step, name)
        return arguments

    def _earlier_results(self, task: PlannedStep) -> dict[str, xr.Dataset]:
        groups = {task.step.passed_as.get(name, name): group for name, group in task.inputs.items()}
        if task.step.both_histories:
            other = "main" if task.history == "full" else "full"
            [needed] = task.step.needs
            groups = {task.history: task.inputs[needed], other: task.other_history.get(needed, "")}
        return {
            name: self._results[group] for name, group in groups.items() if group in self._results
        }

    def _notes(self) -> dict[str, Any]:
        """What was run on what, added to what earlier runs into the same store noted."""
        plan, earlier = self._plan, self._output.earlier_notes
        samples = dict(earlier.get("samples", {}))
        for name, groups in plan.groups.items():
            sample = samples.get(name, {"groups": {}}) | self._contents(name)
            groups = sample["groups"] | groups
            samples[name] = sample | {"history": plan.histories[name], "groups": groups}
        nodes = plan.catalog.children
        return {
            "job": plan.resolved_job(),
            "catalog": plan.job.catalog,
            "descriptions": {name: dict(node.attrs) for name, node in nodes.items()},
            "galaxies": {name: node.sizes[GALAXY] for name, node in nodes.items()},
            "samples": samples,
            "summaries": dict(earlier.get("summaries", {})),
        }
