"""What a catalogue or a run holds, as text for a terminal and as a table for a notebook."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files

import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.row_index import without_row_index
from sfhdask.store.location import PathLike, locate
from sfhdask.store.reading import open_store
from sfhdask.store.record import read_record
from sfhdask.store.results import results_url


@dataclass(frozen=True)
class Section:
    title: str
    facts: Mapping[str, str]
    variables: list[tuple[str, str, str, str]]
    """The name, dimensions, units and meaning of each."""


@dataclass(frozen=True)
class Overview:
    parts: list[Section]

    def text(self, *, variables: bool = False) -> str:
        lines = []
        for part in self.parts:
            lines += ["", part.title]
            lines += [labelled(label, text, 14) for label, text in part.facts.items()]
            rows = part.variables if variables else []
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += [
                "    " + "  ".join(map(str.ljust, row, widths, strict=False)).rstrip()
                for row in rows
            ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.text().lstrip()

    def _repr_html_(self) -> str:
        import jinja2

        source = (files(__package__) / "overview.html").read_text(encoding="utf-8")
        return jinja2.Template(source, autoescape=True).render(parts=self.parts)


def info(store: PathLike | xr.DataTree) -> Overview:
    """Say what a catalogue or a run's results hold, given opened or by path. Nothing is computed.

    The answer prints as text, and shows in a notebook as a table whose groups unfold.

    Parameters
    ----------
    store
        A path, or an opened catalogue or results.

    Examples
    --------
    >>> sfhdask.info("mock.zarr")
    histories: 2,000 galaxies, 48 steps ...
    """
    tree = store if isinstance(store, xr.DataTree) else open_any(store)
    return Overview(list(_parts(tree)))


def store_url(path: PathLike) -> str:
    """The store that a path names, or else the results in that folder."""
    return locate(path) if read_record(locate(path)) else results_url(path)


def open_any(path: PathLike) -> xr.DataTree:
    url = store_url(path)
    record = read_record(url)
    return open_store(url, record.kind if record else "catalog")


def labelled(label: str, text: str, width: int) -> str:
    """An indented label, with lines of text that start at the column ``width``."""
    return f"  {label}".ljust(width) + textwrap.indent(text, " " * width)[width:]


def _parts(tree: xr.DataTree) -> Iterator[Section]:
    said: dict[str, str] = {}
    for node in filter(lambda node: node.has_data, tree.subtree):
        dataset, group = without_row_index(node.to_dataset()), node.path.lstrip("/")
        known = Description.from_attrs(dataset.attrs)
        origin = known.facts() if known.source_format or known.is_mock else {}
        facts = {label: text for label, text in origin.items() if said.get(label) != text}
        said |= origin  # groups mostly agree
        if found := tree.attrs.get("summaries", {}).get(group):
            facts["found"] = found
        variables = [_row(str(name), variable) for name, variable in dataset.variables.items()]
        yield Section(f"{group}: {_extent(dataset)}".removesuffix(": "), facts, variables)
    for group, reason in tree.attrs.get("skipped", {}).items():
        yield Section(f"{group}: skipped", {"because": reason}, [])


def _row(name: str, variable: xr.Variable) -> tuple[str, str, str, str]:
    dimensions, attrs = ", ".join(map(str, variable.dims)), variable.attrs
    return name, dimensions, attrs.get("units", ""), attrs.get("long_name", "")


def _extent(dataset: xr.Dataset) -> str:
    if "galaxy" not in dataset.sizes:
        return ""
    count = dataset.sizes["galaxy"]
    text = f"{count:,} {'galaxy' if count == 1 else 'galaxies'}"
    if "time" in dataset.coords:
        time = dataset["time"].to_numpy()
        return f"{text}, {len(time)} steps ending at {time[0]:.3g} to {time[-1]:.4g} Gyr"
    snapshots = dataset.attrs.get("halo_counts", {}).get("snapshots", [])
    redshifts = [f"{snapshot['redshift']:.2f}" for snapshot in snapshots]
    if len(redshifts) > 5:
        return f"{text} at {len(redshifts)} redshifts from {redshifts[0]} to {redshifts[-1]}"
    return f"{text} at z = {', '.join(redshifts)}" if redshifts else text
