"""Make every figure that some results allow, for each sample, and note those that they do not."""

import functools
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from sfhdask.plot.drawing import chart_of
from sfhdask.report.exhibit import Exhibit, Picture, picture
from sfhdask.report.tables import NumberTable
from sfhdask.report.wording import definitions

Topics = Mapping[str, Sequence[Exhibit]]
Samples = Mapping[str, xr.DataTree]


@dataclass(frozen=True)
class Shown:
    number: int
    name: str
    title: str
    caption: str
    function: str
    picture: Picture

    @property
    def command(self) -> str:
        """Which writes its PDF, in the folder of the page."""
        return f"sfhdask report . --pdf . --figure {shlex.quote(self.name)}"


@dataclass
class Section:
    title: str
    is_folded: bool
    tables: Sequence[NumberTable] = ()
    figures: list[Shown] = field(default_factory=list)

    @property
    def contents(self) -> str:
        return " · ".join(shown.title for shown in self.figures)

    def terms(self) -> dict[str, str]:
        """The definitions that its reader needs."""
        words = [text for table in self.tables for text in table.words()]
        for shown in self.figures:
            words += [shown.title, shown.caption, shown.picture.chart.legend_title]
        return definitions(" ".join(words))


@dataclass
class Gallery:
    is_mock: bool
    sections: list[Section] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each figure that was attempted is not there, by title."""

    @property
    def figures(self) -> list[Shown]:
        return [shown for section in self.sections for shown in section.figures]

    def add_run(self, section: Section, exhibits: Sequence[Exhibit], samples: Samples) -> None:
        self.sections.append(section)
        for exhibit in exhibits:
            for label, view in _views(exhibit, samples):
                self._add(exhibit, view, label)
        self._drop_if_empty()

    def add_comparison(self, topics: Topics, comparison: xr.DataTree) -> None:
        for topic, exhibits in topics.items():
            self.sections.append(Section(topic, is_folded=False))
            for exhibit in exhibits:
                if exhibit.step in comparison.children:
                    self._add(exhibit, comparison[exhibit.step].to_dataset())
            self._drop_if_empty()

    def _drop_if_empty(self) -> None:
        if not (self.sections[-1].figures or self.sections[-1].tables):
            self.sections.pop()

    def _add(self, exhibit: Exhibit, view: Any, sample: str = "") -> None:
        name = f"{exhibit.name}.{sample}" if sample else exhibit.name
        if exhibit.is_fallback and any(shown.name == name for shown in self.figures):
            return
        options, caption = dict(exhibit.options), exhibit.caption
        if exhibit.beside and exhibit.beside in view.children:
            options["direct"] = view[exhibit.beside]
        if exhibit.step.endswith("predictions"):
            first, total = view[exhibit.step]["population"].to_numpy()[[0, -1]]
            caption = caption.format(first=first, total=total)
        describe = functools.partial(chart_of, exhibit.function, view, **options)
        title = f"{exhibit.title}, sample {sample}" if sample else exhibit.title
        drawn = picture(describe, title, is_mock=self.is_mock)
        if isinstance(drawn, str):
            self.left_out[title] = drawn
            return
        self.left_out.pop(title, None)  # the figure that this one stands in for
        shown = Shown(len(self.figures) + 1, name, title, caption, exhibit.function.__name__, drawn)
        self.sections[-1].figures.append(shown)


def owners_of(step: str, samples: Samples) -> dict[str, xr.DataTree]:
    """Each result of a step once, by its sample. One that all the samples share has no name."""
    groups = {
        name: view.attrs["samples"][name]["groups"].get(step) for name, view in samples.items()
    }
    owners: dict[str, str] = {}
    for name, view in samples.items():
        if step in view.children:
            owners.setdefault(groups[name], name)
    is_shared = len(set(groups.values())) == 1
    return {"" if is_shared else name: samples[name] for name in owners.values()}


def _views(exhibit: Exhibit, samples: Samples) -> Iterator[tuple[str, Any]]:
    """What to draw an exhibit from, with the sample to name."""
    owners = owners_of(exhibit.step, samples)
    yield from {"": owners}.items() if exhibit.overlays and len(owners) > 1 else owners.items()
