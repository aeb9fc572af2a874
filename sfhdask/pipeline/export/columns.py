"""Join a run's per-galaxy results to its catalogue, as flat and lazy columns."""

import contextlib
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import xarray as xr

from sfhdask.catalog.peaks import with_usable_flag
from sfhdask.catalog.schema import GROUPS, Group, as_dataset
from sfhdask.catalog.selecting import select_sample
from sfhdask.catalog.store import open_catalog
from sfhdask.compute.reduction import chunk_lengths
from sfhdask.errors import MissingVariableError, SfhdaskError, suggest
from sfhdask.histories.lognormal import LOGNORMAL
from sfhdask.pipeline.steps import find_step
from sfhdask.store.fingerprint import changed_variables, fingerprints
from sfhdask.store.location import PathLike, locate
from sfhdask.store.reading import finished_record
from sfhdask.store.record import read_record
from sfhdask.store.results import of_sample, open_results, results_url
from sfhdask.variables import GALAXY, Variable

Exportable = PathLike | xr.Dataset | xr.DataTree
Variables = dict[str, xr.DataArray]

# The papers' names, which are also those that cuts and mixtures use.
_UNPREFIXED_STEPS = "lognormal", "measures"
_SHORT_NAMES = {"pca_coefficients": "a"}

_HISTORY = Variable("history", "1", "the history that the results describe: full or main")
_IN_SAMPLE = Variable("in_sample", "1", "is in the sample of the run's statistics", dtype="bool")


def joined(
    source: Exportable,
    steps: Sequence[str] | None,
    sample: str | None,
    group: Group | None,
    catalog: PathLike | None,
) -> tuple[Variables, dict[str, Any]]:
    """Every per-galaxy variable of a source, and the attributes that describe them."""
    if group is not None and group not in GROUPS:
        raise SfhdaskError(f"A catalogue has no group {group!r}. {suggest(group, GROUPS)}")
    if not isinstance(source, xr.Dataset | xr.DataTree):
        record = read_record(results_url(source))
        if record is None or record.kind != "catalog":
            return _of_run(results_url(source), steps, sample, group, catalog)
        source = open_catalog(source)
    if steps or sample or catalog or "samples" in source.attrs:
        raise SfhdaskError("To export a run's steps or samples, give the path of its folder.")
    has_histories = "histories" in getattr(source, "children", ())
    galaxies = as_dataset(source, group or ("histories" if has_histories else "population"))
    return _per_galaxy(galaxies) | _history_column(galaxies, galaxies.attrs), galaxies.attrs


def _of_run(
    url: str,
    steps: Sequence[str] | None,
    sample: str | None,
    group: Group | None,
    catalog: PathLike | None,
) -> tuple[Variables, dict[str, Any]]:
    results = open_results(url)
    sample = sample or next(iter(results.attrs["samples"]))
    results = of_sample(results, sample)
    datasets = {name: as_dataset(node, "histories") for name, node in results.children.items()}
    stored = {name: _per_galaxy(with_usable_flag(dataset)) for name, dataset in datasets.items()}
    having = [name for name in stored if stored[name]]
    if unknown := [name for name in steps or () if name not in having]:
        name = unknown[0]
        remedy = suggest(name, having) if having else "Leave out --steps."
        raise SfhdaskError(f"{url} has no per-galaxy results of a step {name!r}. {remedy}")
    groups = results.attrs["galaxies"]
    group = group or (find_step(steps[0]).group if steps else min(groups))
    if others := [name for name in steps or () if find_step(name).group != group]:
        raise SfhdaskError(f"The rows of {others[0]} are not the {group}. Export it on its own.")

    galaxies = _same_catalog(url, locate(catalog or results.attrs["catalog"]), group)
    variables = _per_galaxy(galaxies)
    in_order = sorted(having, key=lambda name: (name not in _UNPREFIXED_STEPS, name))
    for step in steps or [name for name in in_order if find_step(name).group == group]:
        for name, variable in stored[step].items():
            if name != "galaxy_id":
                is_taken = name in variables or (step != "lognormal" and name in LOGNORMAL)
                is_plain = step in _UNPREFIXED_STEPS and not is_taken
                variables[name if is_plain else f"{step}_{name}"] = variable

    premises = finished_record(url, "results").premises
    chosen = premises["samples"][sample]
    attrs = {"sample": sample} | ({"history": chosen["history"]} if group == "histories" else {})
    added = _history_column(galaxies, attrs)
    if (options := chosen.get("histories" if group == "histories" else "stated")) is not None:
        # A population may lack the columns of a cut. The run then skipped its steps.
        with contextlib.suppress(MissingVariableError):
            mask = select_sample(galaxies, **options, seed=premises["seed"])
            added[_IN_SAMPLE.name] = xr.DataArray(_IN_SAMPLE.wrap(mask))
            attrs["selection"] = mask.attrs["selection"]
    variables |= {f"run_{name}" if name in variables else name: v for name, v in added.items()}
    return variables, galaxies.attrs | attrs


def _history_column(galaxies: xr.Dataset, attrs: Mapping[Any, Any]) -> Variables:
    """A column, since a CSV file has no other place to tell main from full."""
    kind, columns = attrs.get("history"), _per_galaxy(galaxies)
    if kind not in ("full", "main") or not columns or _HISTORY.name in columns:
        return {}
    values = da.full(galaxies.sizes[GALAXY], kind, dtype="U4", chunks=(chunk_lengths(columns),))
    return {_HISTORY.name: xr.DataArray(values, dims=GALAXY, attrs=_HISTORY.attrs)}


def _same_catalog(results: str, url: str, group: Group) -> xr.Dataset:
    """Rows join by position, so the catalogue must still be the one that the run read."""
    remedy = "Give the catalogue of the run with --catalog, or run again."
    if read_record(url) is None:
        raise SfhdaskError(f"The catalogue of {results} is not at {url}. {remedy}")
    galaxies = as_dataset(open_catalog(url), group)
    then = finished_record(results, "results").premises["catalog"].get(group)
    now = fingerprints(url, group, finished_record(url, "catalog").groups[group])
    if then is None or changed_variables(then, now):
        raise SfhdaskError(f"{url} is not the catalogue that {results} was made from. {remedy}")
    return galaxies


def _per_galaxy(dataset: xr.Dataset) -> Variables:
    names = sorted(map(str, dataset.variables), key=lambda name: name != "galaxy_id")
    return {name: dataset[name] for name in names if GALAXY in dataset[name].dims}


def flattened(variables: Variables, names: Sequence[str] | None) -> dict[str, xr.Variable]:
    """One-dimensional columns. Whole histories come only when ``names`` asks for them."""
    if not variables:
        raise SfhdaskError("There is nothing to export: no variable has a galaxy dimension.")
    if not names:
        names = [name for name, variable in variables.items() if "time" not in variable.dims]
    entries = {name: _entries(name, variable) for name, variable in variables.items()}
    owners = {column: name for name in entries for column in entries[name]}
    columns = {}
    for name in dict.fromkeys(["galaxy_id", *names] if "galaxy_id" in variables else names):
        if name not in variables and name not in owners:
            known = [*variables, *(column for column in owners if re.fullmatch(r"a\d", column))]
            raise SfhdaskError(f"There is no column {name!r} to export. {suggest(name, known)}")
        owner = name if name in variables else owners[name]
        for column in entries[owner] if name in variables else [name]:
            columns[column] = variables[owner].variable[entries[owner][column]]
    return columns


def _entries(name: str, variable: xr.DataArray) -> dict[str, dict[Any, int]]:
    """A column's name for each entry of a galaxy's value, with the entry's position."""
    dims = [dim for dim in variable.dims if dim != GALAXY]
    labels = [
        variable[dim].values if variable[dim].dtype.kind in "OUT" else range(variable.sizes[dim])
        for dim in dims
    ]
    entries = {}
    for entry in itertools.product(*map(enumerate, labels)):
        suffix = "_".join(str(label) for _, label in entry)
        column = _SHORT_NAMES.get(name, f"{name}_") + suffix if dims else name
        entries[column] = {dim: index for dim, (index, _) in zip(dims, entry, strict=True)}
    return entries
