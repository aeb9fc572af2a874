"""Open the sources, put them on common steps, and store what they have to compare."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from sfhdask.catalog.schema import History
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.interrupts import interruptible
from sfhdask.compute.passes import Passes, finish, together
from sfhdask.distribution.compared_populations import compare_populations
from sfhdask.errors import NotApplicableError, SfhdaskError
from sfhdask.histories.compared_histories import N_COMPONENTS, Described, compare_histories
from sfhdask.histories.regridding import common_grid, same_steps
from sfhdask.options import validated
from sfhdask.pipeline.compare.entries import Comparable, Entry, Opened, name_sources, open_source
from sfhdask.pipeline.compare.table import comparison_table
from sfhdask.pipeline.job import Job
from sfhdask.store.location import PathLike, locate
from sfhdask.store.output import claim
from sfhdask.store.reading import open_store
from sfhdask.store.results import COMPARISON

_GROUPS = "histories", "population"


@interruptible()
def compare(
    *sources: Comparable,
    names: Sequence[str] | None = None,
    where: str | None = None,
    min_stellar_mass: float | None = None,
    history: History | None = None,
    time: ArrayLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> xr.DataTree:
    """Simulations or samples side by side, as a small tree of "histories" and "population".

    Parameters
    ----------
    *sources
        A run's folder, for all its samples, or ``"FOLDER:SAMPLE"`` for one; a catalogue, for
        the sample that a run would take; or a dataset of histories, for all its rows.
    names
        What to call each.
    where, min_stellar_mass, history
        As in ``run``, for every source. Cuts are added to those of a run's samples, which are
        then fitted again from their catalogues. The runs' mixtures are not compared under a cut.
    time
        The ends of the steps to compare on, by default the coarsest source's. Histories are
        fitted again from their catalogues where those are not their own.
    out, overwrite
        Also store the comparison in this folder, and draw it in comparison.html.

    Examples
    --------
    >>> both = sfhdask.compare(histories, sfhdask.mock_catalog(500, seed=1), names=["a", "b"])
    >>> both["histories"]["entry"].values.tolist()
    ['a', 'b']
    """
    given = {"where": where, "min_stellar_mass": min_stellar_mass, "history": history}
    choices = {name: value for name, value in given.items() if value is not None}
    job = validated(Job, {"catalog": "each source", "out": "nowhere"} | choices)
    opened = [open_source(source) for source in sources]
    for entry in (entry for source in opened for entry in source.entries):
        entry.narrow(job)
    named = list(zip(_checked_names(names, opened), opened, strict=True))
    grid = None if time is None else TimeGrid.from_times(time)
    if out is None:
        return _compare(named, grid, job)

    listed = [[name, source.url, [e.sample for e in source.entries]] for name, source in named]
    recipe = {"sources": listed, "time": grid and grid.time} | choices
    url = f"{locate(out)}/{COMPARISON}"
    recipes, page = dict.fromkeys(_GROUPS, recipe), f"{locate(out)}/comparison.html"
    with claim(url, "comparison", recipes, overwrite=overwrite, page=page) as output:
        comparison = _compare(named, grid, job)
        for group in output.pending:
            if group in comparison:
                finish(output.write(group, comparison[group].to_dataset()))
            else:
                output.skip(group, comparison.attrs["skipped"][group])
        output.notes = {"left_out": comparison.attrs["left_out"]}
    _write_page(url, comparison)
    return comparison


def _write_page(url: str, comparison: xr.DataTree) -> None:
    from sfhdask.report.page import write_comparison_report  # plotting is slow to load

    write_comparison_report(url, comparison_table(comparison))


def open_comparison(path: PathLike) -> xr.DataTree:
    """Open the folder that ``compare`` wrote, or the comparison.zarr in it.

    Parameters
    ----------
    path
        The ``out`` of ``compare``.

    Examples
    --------
    >>> _ = sfhdask.compare(histories, sfhdask.mock_catalog(500, seed=1), out="both")
    >>> list(sfhdask.open_comparison("both").children)
    ['histories']
    """
    return open_store(f"{locate(path).removesuffix(f'/{COMPARISON}')}/{COMPARISON}", "comparison")


def _checked_names(names: Sequence[str] | None, opened: list[Opened]) -> list[str]:
    if not opened:
        raise SfhdaskError("There is nothing to compare. Give two or more runs or catalogues.")
    if not names:
        return name_sources(opened)
    if isinstance(names, str) or len(set(names)) != len(names) or len(names) != len(opened):
        raise SfhdaskError(f"The names are {names}. Give {len(opened)} different ones, or none.")
    return list(names)


def _numbered(named: list[tuple[str, Any]]) -> dict[str, Any]:
    """Tell apart things of the same name, such as datasets from one simulation."""
    totals, seen, unique = Counter(name for name, _ in named), Counter[str](), {}
    for name, value in named:
        seen[name] += 1
        unique[f"{name} #{seen[name]}" if totals[name] > 1 else name] = value
    return unique


def _compare(named: list[tuple[str, Opened]], grid: TimeGrid | None, job: Job) -> xr.DataTree:
    left_out = [f"{name} has no results on histories." for name, s in named if not s.entries]
    entries = [
        (f"{name}:{entry.sample}" if source.names_samples else name, entry)
        for name, source in named
        for entry in source.entries
    ]
    groups, skipped = {}, {}
    histories = _histories(_numbered(entries), grid, job, left_out) if len(entries) > 1 else None
    if histories is None:
        skipped["histories"] = "it needs two samples with histories."
    else:
        groups["histories"] = histories

    runs = {s.population_url: (name, s.population) for name, s in reversed(named) if s.population}
    if len(runs) > 1 and (job.where or job.min_stellar_mass):
        skipped["population"] = "the runs' mixtures were fitted without these cuts."
    elif len(runs) > 1 and (histories is not None or not (grid or job.history)):
        fitted = _numbered(
            [(n, (p["mixtures"], p.get("predictions"))) for n, p in reversed(runs.values())]
        )
        groups["population"] = compare_populations(fitted)
        left_out += [f"{name} has no mixtures." for name, source in named if not source.population]
    else:
        skipped["population"] = "it needs two runs with the step mixtures."
    if not groups:
        raise SfhdaskError(
            " ".join(["There is nothing to compare.", *left_out])
            + " Give two or more samples with histories, or two runs with mixtures."
        )
    attrs = {"left_out": left_out} | ({"skipped": skipped} if skipped else {})
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})


def _steps(grids: dict[str, TimeGrid], given: TimeGrid | None) -> TimeGrid:
    """The steps to compare on, or an error that names the source which stands in the way."""
    shortest = min(grids, key=lambda name: grids[name].time[-1])
    end, grid = grids[shortest].time[-1], given or common_grid(list(grids.values()))
    if grid.time[-1] > end * (1 + 1e-6):
        raise SfhdaskError(
            f"The histories of {shortest} end at {end:.6g} Gyr, before {grid.time[-1]:.6g} Gyr. "
            "Leave out the later times."
        )
    if len(grid.time) >= N_COMPONENTS:
        return grid
    if given:
        raise SfhdaskError(f"A comparison needs {N_COMPONENTS} or more steps. Give more in --time.")
    coarsest = min(grids, key=lambda name: np.count_nonzero(grids[name].time < end))
    n_steps = "1 step" if len(grid.time) == 1 else f"{len(grid.time)} steps"
    cause = f"{shortest} has only {n_steps}"
    if coarsest != shortest:
        cause = f"{shortest} ends at {end:.3g} Gyr, and by then {coarsest} has only {n_steps}"
    raise SfhdaskError(
        f"{cause}, where a comparison needs {N_COMPONENTS}. Leave out {shortest}, or ingest "
        "histories that end at the same epoch, on finer steps."
    )


def _histories(
    entries: dict[str, Entry], grid: TimeGrid | None, job: Job, left_out: list[str]
) -> xr.Dataset | None:
    grid = _steps({name: entry.grid for name, entry in entries.items()}, grid)

    def describe(name: str) -> Passes[Described | None]:
        try:
            return (yield from entries[name].described_on(grid, job))
        except NotApplicableError as error:
            left_out.append(f"{name}. {error}")
            return None

    described = finish(together({name: describe(name) for name in entries}))
    kept = [entries[name] for name, found in described.items() if found]
    if len(kept) < 2:
        return None
    labels = {
        n: [getattr(entry, n) for entry in kept]
        for n in ("history", "selection", "is_mock", "weighted", "soft_prior")
    }
    labels["own_steps"] = [len(entry.grid.time) for entry in kept]
    labels["own_final_time"] = [entry.grid.time[-1] for entry in kept]
    labels["regridded"] = [not same_steps(entry.grid, grid) for entry in kept]
    return compare_histories({name: found for name, found in described.items() if found}, labels)
