"""Run a job from start to report. The same call finishes one that was interrupted."""

import contextlib
import glob
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import xarray as xr
from threadpoolctl import threadpool_limits

from sfhdask.catalog.schema import History
from sfhdask.catalog.store import check_holds_nothing_real
from sfhdask.compute.interrupts import interruptible
from sfhdask.compute.passes import finish
from sfhdask.compute.progress import current_client
from sfhdask.errors import SfhdaskError
from sfhdask.pipeline.cluster.choosing import working_on
from sfhdask.pipeline.execution import Execution
from sfhdask.pipeline.job import Job, load_job
from sfhdask.pipeline.overview import labelled
from sfhdask.pipeline.plan import Plan
from sfhdask.pipeline.steps import STEPS
from sfhdask.store.files import OUR_PAGE, REPORT, as_json, holds_ours, write_bytes
from sfhdask.store.location import PathLike, filesystem, without_secrets
from sfhdask.store.lock import locked
from sfhdask.store.output import Output, OutputExistsError, check_outside_stores
from sfhdask.store.results import RESULTS, open_results, sample_lines
from sfhdask.variables import GALAXY

PERFORMANCE_REPORT = "performance.html"
_ROWS_OF_A_SHORT_RUN = 4_000_000  # it ends before anyone has opened a dashboard
_OUR_PERFORMANCE_REPORT = b"<title>Dask Performance Report</title>"


@interruptible()
def run(
    source: PathLike,
    *,
    out: PathLike | None = None,
    steps: str | Sequence[str] | None = None,
    history: History | None = None,
    min_stellar_mass: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **keys: Any,
) -> xr.DataTree:
    """Analyse a catalogue, or run a TOML job file, and open the results.

    The work runs on the current Dask client, unless there is none or this call names a cluster.

    Parameters
    ----------
    source, out
        A catalogue or a job file, and the folder for results.zarr and report.html.
    steps, history, min_stellar_mass, **keys
        Keys of a job file, which they replace. The others are ``where``, ``region``, ``samples``,
        ``options``, ``cluster``, ``seed`` and ``catalog``.
    workers, scheduler
        How many cores of this machine to use, or a running cluster to join.
    overwrite
        Replace results that are complete, or were made in another way.

    Examples
    --------
    >>> results = sfhdask.run("mock.zarr", out="fits", steps="quenching")
    <BLANKLINE>
    Whole catalogue: ...
    >>> list(results.children)
    ['quenching']
    """
    job = load_job(
        source,
        out=out,
        steps=steps,
        history=history,
        min_stellar_mass=min_stellar_mass,
        workers=workers,
        scheduler=scheduler,
        **keys,
    )
    url = f"{job.out}/{RESULTS}"
    check_outside_stores(url)
    client = None if workers or scheduler or keys.get("cluster") else current_client()
    with contextlib.ExitStack() as stack:
        # Otherwise the cluster starts later, so that no mistake comes to light only after a queue.
        if client is None and (job.ingest or job.cluster.kind == "mpi"):
            client = stack.enter_context(working_on(job.cluster, is_long=True))
        if job.ingest:
            job.ingest.write(job.catalog, overwrite=overwrite)
        plan = Plan(job)
        lock = stack.enter_context(locked(url))
        if any(group.attrs.get("is_mock") for group in plan.catalog.children.values()):
            check_holds_nothing_real(url)
        output = Output(
            lock, "results", plan.recipes(), premises=plan.premises(), overwrite=overwrite
        )
        _store_and_report(plan, output, client)
    results = open_results(job.out)
    print(without_secrets(f"{summary(results)}\nResults: {url}\nReport:  {job.out}/{REPORT}"))
    return results


def _store_and_report(plan: Plan, output: Output, client: Any) -> None:
    job = plan.job
    report = f"{job.out}/{REPORT}"
    has_report = holds_ours(report, OUR_PAGE)
    rows = sum(group.sizes[GALAXY] for group in plan.catalog.children.values())
    with _cluster(job, client, is_long=rows > _ROWS_OF_A_SHORT_RUN):
        output.find_pending()
        if output.is_complete and has_report:
            raise OutputExistsError(output.url)
        if not output.is_complete:
            # The report goes when the results change, so that its absence marks work left to do.
            output.derived_files = [report] if has_report else []
            with output.tidying_after_refusal():
                finish(Execution(plan, output).passes())
            if as_json(plan.premises()) != output.premises:
                raise SfhdaskError(
                    f"{job.catalog} changed during the run, so the results are left unfinished. "
                    "Run the command again with --overwrite."
                )
            output.complete()
    _write_report(job.out)


def _write_report(folder: str) -> None:
    from sfhdask.report.page import write_report  # plotting is slow to load, and errors need none

    fs, path = filesystem(folder)
    for leftover in fs.glob(f"{glob.escape(path)}/report.*{'[0-9a-f]' * 32}.partial"):
        fs.rm_file(leftover)
    write_report(folder)


@contextlib.contextmanager
def _cluster(job: Job, client: Any, is_long: bool) -> Iterator[None]:
    settings, page = job.cluster, f"{job.out}/{PERFORMANCE_REPORT}"
    with contextlib.ExitStack() as stack:
        if settings.performance_report:
            holds_ours(page, _OUR_PERFORMANCE_REPORT)
        # The client computes too, and BLAS rounds in another way on several threads.
        stack.enter_context(threadpool_limits(1))
        if client is None:
            stack.enter_context(working_on(settings, is_long=is_long))
        if settings.performance_report:
            stack.enter_context(_performance_report(page))
        yield


@contextlib.contextmanager
def _performance_report(url: str) -> Iterator[None]:
    """Dask would write it in place, and take "::" in its name for a chain of URLs."""
    import distributed

    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, PERFORMANCE_REPORT)
        with distributed.performance_report(str(draft), mode="inline"):
            yield
        write_bytes(url, draft.read_bytes())


def summary(results: xr.DataTree) -> str:
    """Each sample, and under it what each of its steps found, or why it was skipped.

    Steps that cover every history come first, so that a heading has one number of galaxies.
    """
    notes, lines = results.attrs, []
    texts, reasons = dict(notes["summaries"]), dict(notes.get("skipped", {}))
    of_all = {s.name for s in STEPS.values() if s.group == "histories" and not s.takes_sample}
    for name, sample in notes["samples"].items():
        width, skipped = max(map(len, sample["groups"])) + 4, defaultdict(list)
        whole = {s: texts.pop(g) for s, g in sample["groups"].items() if s in of_all and g in texts}
        if whole:
            count = notes["galaxies"]["histories"]
            lines.append(f"\nWhole catalogue: {count:,} {sample['history']} histories")
            lines += [labelled(step, text, width) for step, text in whole.items()]
        if contents := sample_lines(sample):
            lines.append(f"\nSample {name}: {'; '.join(contents)}")
        for step, group in sample["groups"].items():  # a shared step is under its first sample only
            if group in reasons:
                skipped[reasons.pop(group)].append(step)
            elif group in texts:
                lines.append(labelled(step, texts.pop(group), width))
        lines += [f"  Skipped {', '.join(steps)}.\n    {why}" for why, steps in skipped.items()]
    lines += [f"Not used: {what}." for what in notes.get("unused", ())]
    return "\n".join([*lines, ""])
