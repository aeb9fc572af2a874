"""Open what ``sfhdask run`` wrote."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from sfhdask.errors import SfhdaskError, suggest
from sfhdask.store.location import PathLike, filesystem, locate, reaching
from sfhdask.store.reading import open_store

RESULTS, COMPARISON = "results.zarr", "comparison.zarr"


def open_results(path: PathLike, *, sample: str | None = None) -> xr.DataTree:
    """Open a run's folder, or the results.zarr in it, lazily, as a tree with a node for each step.

    The first sample's steps are at the top, and the others' under ``samples/NAME``. The root's
    attributes say what was run on what, and what was ``skipped``.

    Parameters
    ----------
    path
        The ``out`` of ``run``.
    sample
        Keep only this sample's steps and those that it shares with the others, all at the top.

    Examples
    --------
    >>> _ = sfhdask.run("mock.zarr", out="fits", steps="quenching")
    <BLANKLINE>
    Whole catalogue: ...
    >>> list(sfhdask.open_results("fits").children)
    ['quenching']
    """
    results = open_store(results_url(path), "results")
    return results if sample is None else of_sample(results, sample)


def results_url(path: PathLike) -> str:
    url = locate(path)
    with reaching(url):
        fs, folder = filesystem(url)
        return f"{url}/{RESULTS}" if fs.exists(f"{folder}/{RESULTS}") else url


def of_sample(results: xr.DataTree, sample: str) -> xr.DataTree:
    """One sample's view of opened results, in which everything is named by its step."""
    samples = results.attrs["samples"]
    if sample not in samples:
        raise SfhdaskError(f"These results have no sample {sample!r}. {suggest(sample, samples)}")
    groups = samples[sample]["groups"]
    attrs = results.attrs | {"sample": sample}
    for note in ("skipped", "summaries"):
        by_group = attrs.get(note, {})
        attrs[note] = {step: by_group[g] for step, g in groups.items() if g in by_group}
    steps = {s: results[g].to_dataset() for s, g in groups.items() if f"/{g}" in results.groups}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **steps})


def sample_lines(sample: Mapping[str, Any]) -> list[str]:
    """What a run's notes say that a sample holds, of the histories and of the population."""
    lines = []
    if "size" in sample:
        lines.append(f"{sample['size']:,} {sample['history']} histories ({sample['selection']})")
    if population := sample.get("population"):
        lines.append(f"{population['size']:,} rows of the population ({population['selection']})")
    return lines
