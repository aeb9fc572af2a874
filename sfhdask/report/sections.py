"""Draw every figure that some results allow, for each sample, and note those that they do not."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from sfhdask.report.exhibit import Exhibit, Picture, picture
from sfhdask.store.results import of_sample

Topics = Mapping[str, Sequence[Exhibit]]


@dataclass(frozen=True)
class Shown:
    number: int
    name: str
    title: str
    caption: str
    picture: Picture


@dataclass
class Gallery:
    is_mock: bool
    as_pdf: bool
    sections: dict[str, list[Shown]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each figure that was attempted is not there, by title."""

    @property
    def figures(self) -> list[Shown]:
        return [shown for section in self.sections.values() for shown in section]

    def add_run(self, topics: Topics, results: xr.DataTree) -> None:
        samples = {name: of_sample(results, name) for name in results.attrs["samples"]}
        for topic, exhibits in topics.items():
            for exhibit in exhibits:
                for label, view in _views(exhibit, samples, results.attrs["samples"]):
                    self._add(topic, exhibit, view, label)

    def add_comparison(self, topics: Topics, comparison: xr.DataTree) -> None:
        for topic, exhibits in topics.items():
            for exhibit in exhibits:
                if exhibit.step in comparison.children:
                    self._add(topic, exhibit, comparison[exhibit.step].to_dataset())

    def _add(self, topic: str, exhibit: Exhibit, view: Any, sample: str = "") -> None:
        options, caption = dict(exhibit.options), exhibit.caption
        if exhibit.beside and exhibit.beside in view.children:
            options["direct"] = view[exhibit.beside]
        if exhibit.step == "predictions":
            first, total = view["predictions"]["population"].to_numpy()[[0, -1]]
            caption = caption.format(first=first, total=total)
        draw = functools.partial(exhibit.function, view, **options)
        title = f"{exhibit.title}, sample {sample}" if sample else exhibit.title
        drawn = picture(draw, title, is_mock=self.is_mock, as_pdf=self.as_pdf)
        if isinstance(drawn, str):
            self.left_out[title] = drawn
            return
        name = f"{exhibit.name}.{sample}" if sample else exhibit.name
        shown = Shown(len(self.figures) + 1, name, title, caption, drawn)
        self.sections.setdefault(topic, []).append(shown)


def _views(
    exhibit: Exhibit, samples: Mapping[str, xr.DataTree], notes: Mapping[str, Any]
) -> Iterator[tuple[str, Any]]:
    """What to draw an exhibit from, with the sample to name. Samples may share a result."""
    owners: dict[str, str] = {}
    for name, view in samples.items():
        if exhibit.step in view.children:
            owners.setdefault(notes[name]["groups"][exhibit.step], name)
    if exhibit.overlays and len(owners) > 1:
        yield "", {name: samples[name] for name in owners.values()}
        return
    for group, name in owners.items():
        is_shared = all(note["groups"].get(exhibit.step) == group for note in notes.values())
        yield "" if is_shared else name, samples[name]
