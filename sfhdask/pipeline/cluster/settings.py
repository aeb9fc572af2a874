"""The [cluster] table of a job file. Nothing in it changes a result."""

import re
from typing import Annotated, Literal, Self

from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from sfhdask.errors import SfhdaskError
from sfhdask.options import Options

LOOPBACK = "127.0.0.1"
WORKER_MEMORY = 2 * 10**9
BATCH_SYSTEMS = ("slurm", "pbs", "sge", "lsf")
_MOST_THREADS = 4  # beyond this, the Python between kernels keeps threads waiting for each other

_BATCH_KEYS = "jobs min_jobs cores memory walltime queue account prologue directives logs host"
_KEYS_OF = {
    "local": {"workers", "processes", "scheduler"},
    "mpi": {"interface"},
    **{system: {"interface", *_BATCH_KEYS.split()} for system in BATCH_SYSTEMS},
}


def _like(pattern: str, example: str) -> AfterValidator:
    """These values are written into batch scripts, where they must stay single words."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise SfhdaskError(
                f"{text!r} cannot go into a batch script. Write it like {example!r}."
            )
        return text

    return AfterValidator(check)


Word = Annotated[str, _like(r"\w[\w.,@:/+-]*", "name-1")]


class ClusterSettings(Options):
    kind: Literal["local", "slurm", "pbs", "sge", "lsf", "mpi"] = "local"
    dashboard_port: int = Field(default=8787, ge=0, le=65535)
    performance_report: bool = False

    workers: PositiveInt | None = None
    processes: bool | None = None
    scheduler: str | None = None

    interface: Word | None = None
    host: Word | None = None
    jobs: PositiveInt = 1
    min_jobs: NonNegativeInt | None = None
    cores: PositiveInt = 8
    memory: Annotated[str, _like(r"\d+(\.\d+)? ?[MGTmgt]i?[Bb]?", "32GB")] | None = None
    walltime: Annotated[str, _like(r"\d+:[0-5]\d:[0-5]\d", "01:30:00")] = "01:00:00"
    queue: Word | None = None
    account: Word | None = None
    prologue: tuple[str, ...] = ()
    directives: tuple[Annotated[str, _like(r"-[ -~]+", "--qos=short")], ...] = ()
    logs: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in sorted(self.model_fields_set - _KEYS_OF[self.kind]):
            if kinds := [kind for kind, keys in _KEYS_OF.items() if key in keys]:
                raise SfhdaskError(
                    f"{key} is for a cluster of kind {', '.join(kinds)}, and this one's is "
                    f"{self.kind}. Remove it, or set kind."
                )
        if self.scheduler and (self.workers or self.processes is not None):
            raise SfhdaskError("A scheduler brings its own workers. Give one or the other.")
        if self.host and self.interface:
            raise SfhdaskError("host and interface both choose the network. Give one of them.")
        if (self.min_jobs or 0) > self.jobs:
            raise SfhdaskError("min_jobs is above jobs, the most that may run. Lower it.")
        return self

    @property
    def dashboard_address(self) -> str:
        return f"{LOOPBACK}:{self.dashboard_port}"

    @property
    def local_workers(self) -> int:
        if self.workers:
            return self.workers
        from distributed.system import MEMORY_LIMIT  # slow to import

        return max(1, min(CPU_COUNT, MEMORY_LIMIT // WORKER_MEMORY))

    @property
    def uses_processes(self) -> bool:
        return self.local_workers > _MOST_THREADS if self.processes is None else self.processes

    @property
    def job_memory(self) -> int:
        return parse_bytes(self.memory) if self.memory else self.cores * WORKER_MEMORY

    def overridden(self, workers: int | None, scheduler: str | None) -> dict[str, object]:
        """The table after --workers, which means this machine, or --scheduler."""
        table = self.model_dump(exclude_unset=True)
        if workers is None and scheduler is None:
            return table
        kept = {"dashboard_port", "performance_report"} | (set() if scheduler else {"processes"})
        table = {key: value for key, value in table.items() if key in kept}
        return table | {"workers": workers, "scheduler": scheduler}

    def __str__(self) -> str:
        if self.scheduler:
            return f"the Dask scheduler {self.scheduler}"
        if self.kind == "local":
            kind = "processes" if self.uses_processes else "threads"
            return f"this machine, with worker {kind}: {self.local_workers}"
        if self.kind == "mpi":
            return "the MPI ranks: a scheduler, a client, and the rest workers"
        jobs = self.jobs if self.min_jobs is None else f"{self.min_jobs} to {self.jobs}"
        return f"{self.kind} jobs: {jobs}, each of {self.cores} workers for {self.walltime}"
