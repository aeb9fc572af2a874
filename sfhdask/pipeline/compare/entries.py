"""What there is to compare: the samples of finished runs, catalogues and plain datasets."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from sfhdask.catalog.sample import ALL
from sfhdask.catalog.schema import Galaxies, History, as_dataset, default_history
from sfhdask.catalog.selecting import SampleSpec, select_sample
from sfhdask.catalog.store import open_catalog
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.passes import Passes
from sfhdask.errors import SfhdaskError
from sfhdask.histories.compared_histories import Described, describe_on
from sfhdask.histories.regridding import same_steps
from sfhdask.pipeline.job import DEFAULT_SAMPLE, Job
from sfhdask.pipeline.job_samples import as_stated, floored
from sfhdask.store.fingerprint import changed_variables, fingerprints
from sfhdask.store.location import PathLike, filesystem, locate, reaching
from sfhdask.store.reading import finished_record
from sfhdask.store.record import read_record
from sfhdask.store.results import RESULTS, of_sample, open_results, results_url

Comparable = PathLike | Galaxies


@dataclass
class Entry:
    """One sample of histories. Its catalogue is opened only if its stored results will not do."""

    sample: str
    history: History
    is_mock: bool
    spec: dict[str, Any] = field(default_factory=dict)
    is_floored: bool = False
    """The default floor in stellar mass is to be added to ``spec``, unless that sets its own."""
    seed: int = 0
    selection: str = ALL
    weighted: bool = False
    soft_prior: bool = False
    stored: dict[str, xr.Dataset] = field(default_factory=dict)
    given: xr.Dataset | None = None
    run: str = ""
    """The URL of the results that it comes from, if it does."""

    @functools.cached_property
    def histories(self) -> xr.Dataset:
        return _catalog_of(self.run) if self.given is None else self.given

    @functools.cached_property
    def grid(self) -> TimeGrid:
        return TimeGrid.of(self.stored.get("pca") or self.histories)

    def narrow(self, job: Job) -> None:
        """Take on a job's cuts and kind of history, which the stored results do not have."""
        if job.where or job.min_stellar_mass is not None or job.history not in (None, self.history):
            self.stored = {}
        self.spec = as_stated(SampleSpec.model_validate(self.spec), job).given
        self.history = job.history or self.history

    def described_on(self, grid: TimeGrid, job: Job) -> Passes[Described]:
        if {"pca", "relations"} <= set(self.stored) and same_steps(grid, self.grid):
            stored = self.stored
            return Described(stored["pca"], stored["relations"], stored.get("statistics"))
        spec, mask, self.selection = SampleSpec.model_validate(self.spec), None, ALL
        if options := (floored(spec, job, self.histories) if self.is_floored else spec).given:
            mask = yield from select_sample.passes(self.histories, **options, seed=self.seed)
            self.selection = mask.attrs["selection"]
        settings = {"weighted": self.weighted, "soft_prior": self.soft_prior}
        return (yield from describe_on(grid, self.histories, self.history, mask, **settings))


@dataclass
class Opened:
    """One argument of a comparison."""

    url: str
    entries: list[Entry]
    population: dict[str, xr.Dataset] = field(default_factory=dict)
    """The mixtures and predictions of its first sample that has them."""
    population_url: str = ""
    names_samples: bool = False

    @property
    def folders(self) -> list[str]:
        return self.url.removesuffix(f"/{RESULTS}").removesuffix(".zarr").split("/")


def open_source(source: Comparable) -> Opened:
    """A run's folder or results, ``PATH:SAMPLE`` for one sample of it, a catalogue or a dataset."""
    if isinstance(source, xr.DataTree) and "job" in source.attrs:
        return _open_run(_url_of(source), source.attrs.get("sample"))
    if isinstance(source, xr.Dataset | xr.DataTree):
        histories = as_dataset(source, "histories")
        history = default_history(histories)
        name = histories.attrs.get("simulation", "dataset")
        return Opened(name, [Entry("", history, _is_mock(histories.attrs), given=histories)])
    if not isinstance(source, str | os.PathLike):
        raise SfhdaskError(
            f"A {type(source).__name__} cannot be compared. Give each path or dataset as an "
            "argument of its own."
        )
    url, sample = _split(locate(source))
    url = results_url(url)
    record = read_record(url)
    if record is not None and record.kind == "catalog" and sample is None:
        return _open_catalog(url)
    return _open_run(url, sample)


def name_sources(sources: Sequence[Opened]) -> list[str]:
    """The fewest last parts of their paths that tell different ones apart."""
    n_distinct = len({source.url for source in sources})
    for depth in range(1, max(len(source.folders) for source in sources) + 1):
        names = ["/".join(source.folders[-depth:]) for source in sources]
        if len(set(names)) == n_distinct:
            return names
    return [source.url for source in sources]


def _url_of(results: xr.DataTree) -> str:
    """Where opened results were written, if that is where they still are."""
    url = results_url(results.attrs["job"]["out"])
    record = read_record(url)
    facts = "job", "samples", "galaxies", "descriptions"
    if record is None or any(record.notes.get(key) != results.attrs[key] for key in facts):
        raise SfhdaskError(f"These results are no longer at {url}. Give their folder instead.")
    return url


def _split(url: str) -> tuple[str, str | None]:
    path, colon, sample = url.rpartition(":")
    with reaching(url):
        fs, whole = filesystem(url)
        has_sample = colon and "/" not in sample and not fs.exists(whole)
    return (path.rstrip("/"), sample) if has_sample else (url, None)


def _open_run(url: str, only: str | None) -> Opened:
    results, premises = open_results(url), finished_record(url, "results").premises
    notes = results.attrs
    opened = Opened(url, [], names_samples=len(notes["samples"]) > 1)
    for sample in [only] if only else notes["samples"]:
        steps = {
            name: node.to_dataset() for name, node in of_sample(results, sample).children.items()
        }
        if "mixtures" in steps and not opened.population:
            opened.population = {n: steps[n] for n in ("mixtures", "predictions") if n in steps}
            opened.population_url = f"{url}/{notes['samples'][sample]['groups']['mixtures']}"
        premise = premises["samples"].get(sample, {})
        spec = premise.get("histories")
        if "histories" in notes["galaxies"] and spec is not None:
            about, is_mock = notes["samples"][sample], _is_mock(notes["descriptions"]["histories"])
            stated = premise.get("stated", spec)
            choice = stated, stated != spec, premises["seed"], about["selection"]
            facts = sample, about["history"], is_mock, *choice
            fitted = steps["lognormal"].attrs if "lognormal" in steps else {}
            settings = {name: fitted.get(name, False) for name in ("weighted", "soft_prior")}
            opened.entries.append(Entry(*facts, stored=steps, run=url, **settings))
    return opened


def _open_catalog(url: str) -> Opened:
    """With the sample that a default run would take."""
    histories = as_dataset(open_catalog(url), "histories")
    facts = DEFAULT_SAMPLE, default_history(histories), _is_mock(histories.attrs)
    return Opened(url, [Entry(*facts, is_floored=True, given=histories)])


def _is_mock(attrs: dict[Any, Any]) -> bool:
    return bool(attrs.get("is_mock", False))


def _catalog_of(run: str) -> xr.Dataset:
    """The histories that a run analysed, which must be as they were then."""
    record = finished_record(run, "results")
    url = record.notes["catalog"]
    try:
        group = finished_record(url, "catalog").groups.get("histories")
        found = fingerprints(url, "histories", group) if group and group.finished else {}
        then = record.premises["catalog"]["histories"]
        if not found or found["attributes"] != then["attributes"] or changed_variables(then, found):
            raise SfhdaskError(f"{url} has changed since the run.")
        return as_dataset(open_catalog(url), "histories")
    except SfhdaskError as error:
        raise SfhdaskError(
            f"{run} must be fitted again for this comparison, so it needs its catalogue. {error} "
            "Put the catalogue back there, or compare the catalogue itself."
        ) from None
