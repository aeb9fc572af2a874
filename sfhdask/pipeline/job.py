"""A job: the catalogue, samples, steps and cluster of a run, from a TOML file or from options."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from sfhdask.catalog.cuts import Cut
from sfhdask.catalog.region import Limits, Region
from sfhdask.catalog.schema import History
from sfhdask.catalog.selecting import SampleSpec
from sfhdask.errors import SfhdaskError
from sfhdask.options import MassFloor, Options, checked_by, validated
from sfhdask.pipeline.cluster.settings import ClusterSettings
from sfhdask.pipeline.ingest_table import IngestTable
from sfhdask.pipeline.job_file import read_job_file
from sfhdask.pipeline.step import Step
from sfhdask.pipeline.steps import STEPS, find_step, with_implied
from sfhdask.store.location import PathLike, locate
from sfhdask.store.results import RESULTS

DEFAULT_SAMPLE = "default"
DEFAULT_OUT = "sfhdask-results"


class JobSample(SampleSpec):
    history: History | None = None


class Job(Options):
    """A field that is None takes a default which depends on the catalogue."""

    catalog: str
    out: str
    ingest: IngestTable | None = None
    steps: tuple[str, ...] | None = None
    history: History | None = None
    min_stellar_mass: MassFloor | None = None
    where: Annotated[str, checked_by(Cut)] | None = None
    region: Annotated[Limits, checked_by(Region)] | None = None
    seed: int = Field(0, ge=0, lt=2**32)
    samples: dict[str, JobSample] = Field(default_factory=dict)
    options: dict[str, Any] = Field(default_factory=dict)
    """Each step's ``Options``."""
    cluster: ClusterSettings = ClusterSettings()

    @field_validator("out")
    @classmethod
    def _the_folder(cls, out: str) -> str:
        return out.removesuffix(f"/{RESULTS}")

    @field_validator("steps", mode="before")
    @classmethod
    def _split(cls, steps: Any) -> Any:
        return re.findall(r"[^,\s]+", steps) if isinstance(steps, str) else steps

    @field_validator("steps")
    @classmethod
    def _known(cls, steps: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if steps == ():
            raise SfhdaskError(f"None is named. Choose from: {', '.join(STEPS)}.")
        return steps and tuple(find_step(name.lower()).name for name in steps)

    @field_validator("samples")
    @classmethod
    def _named_as_folders(cls, samples: dict[str, JobSample]) -> dict[str, JobSample]:
        for name in samples:
            is_unique = [other.lower() for other in samples].count(name.lower()) == 1
            if not (is_unique and re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name, re.ASCII)):
                raise SfhdaskError(
                    f"{name!r} cannot name a folder. Use letters, digits, _ and -, and names "
                    "that differ by more than their case."
                )
        return samples

    @model_validator(mode="after")
    def _with_every_option(self, info: ValidationInfo) -> Self:
        context = (info.context or {}) | {"samples": list(self.samples) or [DEFAULT_SAMPLE]}
        for name in dict.fromkeys([*self.options, *self.steps_with_options]):
            model, table = find_step(name).options, self.options.get(name, {})
            self.options[name] = validated(model, table, within=("options", name), context=context)
        return self

    @model_validator(mode="after")
    def _apart_from_the_catalog(self) -> Self:
        if f"{self.out}/".startswith(f"{self.catalog}/"):
            raise SfhdaskError(
                f"The results would be inside the catalogue {self.catalog}. Choose another out."
            )
        return self

    @property
    def chosen_steps(self) -> list[str]:
        """Those named, or else the default ones and any that has options."""
        defaults = [name for name, step in STEPS.items() if step.by_default]
        return with_implied(self.steps or [*defaults, *self.options])

    @property
    def steps_with_options(self) -> list[str]:
        """The chosen ones, and any whose options they borrow."""
        return [
            *self.chosen_steps,
            *filter(None, (STEPS[name].borrows for name in self.chosen_steps)),
        ]

    def options_of(self, step: Step) -> dict[str, Any]:
        return dict(self.options[step.name]) | (
            dict(self.options[step.borrows]) if step.borrows else {}
        )


def load_job(
    source: PathLike,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | dict[str, Any] | None = None,
    performance_report: bool = False,
    **overrides: Any,
) -> Job:
    """The job in a TOML file, or the default job on a catalogue, with the options that are given.

    Paths in a file start from its folder, which steps' options find in their validation context.
    """
    url = locate(source)
    is_file = url.lower().endswith(".toml")
    folder = url.rpartition("/")[0] if is_file else locate(".")
    table: dict[str, Any] = read_job_file(url) if is_file else {"catalog": url}
    given = {key: value for key, value in overrides.items() if value is not None}
    if "catalog" in given:
        table.pop("ingest", None)  # it describes the job's own catalogue
    table |= given | {key: locate(given[key]) for key in ("catalog", "out") if key in given}
    table.setdefault("out", locate(DEFAULT_OUT))
    if cluster is not None:
        table["cluster"] = cluster if isinstance(cluster, dict) else _cluster_in(locate(cluster))
    try:
        job = validated(Job, table, context={"folder": folder})
        settings = job.cluster.overridden(workers, scheduler)
        settings |= {"performance_report": True} if performance_report else {}
        return job.model_copy(update={"cluster": validated(ClusterSettings, settings)})
    except SfhdaskError as error:
        raise SfhdaskError(f"In {url}:\n{error}" if is_file else str(error)) from None


def _cluster_in(url: str) -> Any:
    table = read_job_file(url)
    if "cluster" not in table:
        raise SfhdaskError(f"{url} has no [cluster] table. Give a file that has one.")
    return table["cluster"]
