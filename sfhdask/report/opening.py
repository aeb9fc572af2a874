"""The top of a report: what was run on what, what it found, and what was left out."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.report.wording import FIT_STATUSES, QUENCHED, step_title
from sfhdask.store.results import sample_lines

_NOT_FITTED = {
    "no_logarithm": "with a property that is zero, negative or not finite",
    "early_peak": "whose fits the time steps do not resolve",
    "late_peak": "whose fits peak far in the future",
    "no_weight": "without weight",
    "outside_bins": "outside the bins",
    "no_halo_mass": "without a host halo mass",
    "outside_region": "outside the region",
}
_COUNTED = {
    "n_empty": "with an empty history",
    "n_invalid": "with a negative or non-finite value",
    "n_left_out": "without star formation or a valid history",
    "n_early_peak": "whose fits the time steps do not resolve",
    "n_late_peak": "whose fits peak far in the future, where their parameters mean nothing",
}
_ROWS = {
    "histories": "galaxies with histories",
    "population": "rows of properties, one for each galaxy at each redshift",
}
_PARTS = {
    "densities": "cosmic densities",
    "per_halo": "sums over a halo",
    "relations": "scaling relations",
    "planes": "fundamental planes",
    "luminosities": "luminosity functions",
    "intensities": "line intensities",
    "bias": "the lines' bias",
}

Notes = Iterator[tuple[str, str]]


def opening(results: xr.DataTree) -> dict[str, Any]:
    notes = results.attrs
    first = next(iter(notes["descriptions"].values()))
    is_mock = any(group.get("is_mock") for group in notes["descriptions"].values())
    groups = [group for sample in notes["samples"].values() for group in sample["groups"].values()]
    return {
        "title": "Mock catalogue"
        if is_mock
        else first.get("simulation") or _file(notes["catalog"]),
        "is_mock": is_mock,
        "holds": " and ".join(_sizes(notes).values()),
        "facts": list(_facts(notes, first, _volumes(results))),
        "amendments": _amendments(results),
        "summaries": {
            step_title(g): notes["summaries"][g] for g in groups if g in notes["summaries"]
        },
        "left_out": list(_left_out(results)),
        "settings": json.dumps(notes["job"], indent=2, ensure_ascii=False),
    }


def _sizes(notes: Mapping[Any, Any]) -> dict[str, str]:
    return {group: f"{count:,} {_ROWS[group]}" for group, count in notes["galaxies"].items()}


def _volumes(results: xr.DataTree) -> dict[float | None, list[str]]:
    """The steps whose densities use each volume, which a region or an option may have set."""
    found: dict[float | None, list[str]] = {}
    for node in results.descendants:
        if str(node.name).endswith("predictions"):
            found.setdefault(node.attrs.get("volume"), []).append(step_title(node.path[1:]))
    return found


def _amendments(results: xr.DataTree) -> dict[str, str]:
    """What this run's options add to the usual definitions."""
    steps = [
        f"“{step_title(node.path[1:])}”"
        for node in results.descendants
        if node.attrs.get("selection_rule", {}).get("timescale") == "age"
    ]
    words = f"The age of the universe takes the place of t_H in selecting for {', '.join(steps)}."
    return {QUENCHED: words} if steps else {}


def _facts(
    notes: Mapping[Any, Any],
    description: Mapping[str, Any],
    volumes: Mapping[float | None, list[str]],
) -> Notes:
    yield "Catalogue", notes["catalog"]
    yield from ((group.capitalize(), size) for group, size in _sizes(notes).items())
    described = Description.from_attrs(description)
    facts = described.facts()
    facts.pop("left out", None)  # which has a section of its own
    if volumes:
        facts["volume"] = "\n".join(
            replace(described, volume=volume).facts()["volume"]
            + (f": {'; '.join(steps)}" if len(volumes) > 1 else "")
            for volume, steps in volumes.items()
        )
    yield from ((label.capitalize(), text) for label, text in facts.items())
    for group, text in notes["summaries"].items():
        if group.rpartition("/")[2] == "lognormal":
            yield step_title(group), f"{text}.\n{FIT_STATUSES}"
    for name, sample in notes["samples"].items():
        for line in sample_lines(sample):
            yield f"Sample {name}", line
    for text in notes.get("unused", ()):
        yield "Not used", text


def _left_out(results: xr.DataTree) -> Notes:
    for group, description in results.attrs["descriptions"].items():
        if counts := description.get("left_out"):
            yield f"At ingest, from {group}", _listed(counts, {})
    for group, why in results.attrs.get("skipped", {}).items():
        yield step_title(group), why
    for node in results.descendants:
        step = step_title(node.path.lstrip("/"))
        counts = {
            name: node[name].item() for name in _COUNTED if name in node and not node[name].dims
        }
        counts |= {why: n for why, n in node.attrs.get("rows", {}).items() if why != "fitted"}
        if any(counts.values()):
            is_summed = "rows" in node.attrs and node.sizes.get("redshift", 1) > 1
            start = "Not used, summed over the redshifts" if is_summed else "Not used"
            unselected = {"not_selected": f"that are not {node.attrs.get('selection')}"}
            yield step, f"{start}: {_listed(counts, _COUNTED | _NOT_FITTED | unselected)}"
        for part, why in node.attrs.get("not_computed", {}).items():
            yield f"{step}: {_PARTS.get(part, part)}", why


def _listed(counts: Mapping[str, int], words: Mapping[str, str]) -> str:
    return "; ".join(f"{n:,.10g} {words.get(why, why)}" for why, n in counts.items() if n) + "."


def _file(url: str) -> str:
    return url.rpartition("/")[2]
