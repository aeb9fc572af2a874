"""From a format's name and its files to a finished store."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.catalog.schema import GROUPS, Group
from sfhdask.catalog.store import open_catalog
from sfhdask.compute.passes import finish, together
from sfhdask.errors import TooFewGalaxiesError
from sfhdask.sources.ingest import sense
from sfhdask.sources.ingest.duplicates import check_ids
from sfhdask.sources.ingest.files import Inputs, check_order, find_files, listing, stamp
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.ingest.source import Source, reader_of
from sfhdask.sources.ingest.staging import stage, staged_dataset
from sfhdask.store.location import PathLike
from sfhdask.store.output import claim
from sfhdask.store.scratch import Scratch

_NEARLY_ALL = 0.995  # of the mass in halos; a few small ones are in no merger tree


def ingest(
    format: str, inputs: Inputs, *, out: PathLike, overwrite: bool = False, **options: Any
) -> xr.DataTree:
    """Read a simulation's native files into a catalogue store, and open it.

    Nothing is written or replaced until all the input has been read without error. The same call
    resumes an ingest that was interrupted.

    Parameters
    ----------
    format, inputs
        The format's name, and files, folders or wildcards.
    out, overwrite
        The store to write, and whether it may replace one that sfhdask wrote.
    **options
        Those that ``sfhdask ingest FORMAT --help`` lists, with underscores, such as
        ``simulation="MRscPlanck1"``, ``snapshots="11:58"`` and ``min_stellar_mass=1e9``.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("few.csv").write_text("stellar_mass,redshift\\n1e9,0\\n1e10,0\\n")
    >>> catalog = sfhdask.ingest("table", "few.csv", out="few.zarr", catalog_units=True)
    >>> list(catalog.children)
    ['population']
    """
    reader = reader_of(format)
    checked = reader.options.checked(options)
    files = find_files(inputs, reader.pattern)
    if checked.has_value_for_each(len(files)):
        check_order(inputs, reader.pattern)
    folders = sorted({file.parent for file in files})
    others = [
        f for folder in folders for name in reader.side_files for f in sorted(folder.glob(name))
    ]
    others += [Path(value) for _, value in checked if isinstance(value, Path)]
    others.append(Path(checked.simulation or ""))
    return write_source(
        functools.partial(reader.plan, files, checked),
        checked,
        out=out,
        overwrite=overwrite,
        format=format.lower(),
        files=files,
        identity=stamp([*files, *filter(Path.is_file, others)]),
    )


def write_source(
    plan: Callable[[Scratch], Source],
    options: IngestOptions,
    *,
    out: PathLike,
    overwrite: bool,
    format: str,
    identity: str,
    files: Sequence[Path] = (),
) -> xr.DataTree:
    """Write the source that ``plan`` gives. ``identity`` changes whenever the input does."""
    recipe = {"format": format, **options.model_dump(mode="json"), "input_files": identity}
    with claim(out, "catalog", dict.fromkeys(GROUPS, recipe), overwrite=overwrite) as output:
        scratch = Scratch.create(output.scratch("population"))
        datasets, absent = read_source(plan(scratch), options, scratch, format=format, files=files)
        for group in [group for group in absent if group in output.pending]:
            output.skip(group, absent[group])
        writes = {g: output.write(g, d) for g, d in datasets.items() if g in output.pending}
        finish(together(writes))
    return open_catalog(out)


def read_source(
    source: Source,
    options: IngestOptions,
    scratch: Scratch,
    *,
    format: str,
    files: Sequence[Path] = (),
) -> tuple[dict[Group, xr.Dataset], dict[Group, str]]:
    """Read and check every part. Returns the groups, lazy on ``scratch``, and why any is absent."""
    staged = stage(source, options, scratch)
    absent = {g: why for g in GROUPS if (why := _why_absent(g, staged, source, options))}
    if len(absent) == len(GROUPS):
        reasons = dict.fromkeys(absent[group] for group in GROUPS[::-1] if options.wants(group))
        raise TooFewGalaxiesError(
            f"There are no galaxies to write: {'; '.join(reasons)}. Check the inputs, "
            "--snapshots and --min-stellar-mass."
        )
    described = _describe(source, options, format, files)
    inputs = listing(dict.fromkeys(part.path for part in source.parts), 3)
    datasets = {}
    for group in [group for group in GROUPS if group not in absent]:
        entry = staged[group]
        impossible = sense.judge(entry["sense"], described.particle_mass, inputs, dict(options))
        if not source.unique_ids:
            check_ids(entry["ids"])
        volume = options.volume or _volume(group, staged, source)
        attrs = replace(described, volume=volume, left_out=dict(entry["left_out"])).to_attrs()
        attrs |= entry["rows"].to_attrs() | {"impossible": impossible}
        attrs |= entry["halos"].to_attrs() if entry["halos"].by_redshift else {}
        dataset = staged_dataset(group, entry, source, options.chunk_size, scratch)
        datasets[group] = dataset.assign_attrs(attrs)
    sense.warn(staged[group]["sense"] for group in datasets)
    return datasets, absent


def _why_absent(
    group: Group, staged: Mapping[str, Any], source: Source, options: IngestOptions
) -> str | None:
    if not options.wants(group):
        return f"only the {options.only} group was asked for"
    if group == "histories" and source.grid is None:
        return source.no_histories
    entry = staged.get(group, {"pieces": [], "left_out": {}})
    if any(rows for _, _, rows in entry["pieces"]):
        return None
    counts = [f"{count:,} are {reason}" for reason, count in entry["left_out"].items()]
    return " and ".join(counts) or f"the input has no rows for the {group}"


def _volume(group: Group, staged: Mapping[str, Any], source: Source) -> float | None:
    """Histories that miss some of the population's halos do not cover its volume."""
    own, everyone = staged[group]["halos"], staged["population"]["halos"]
    if group == "histories" and everyone.by_redshift:
        final = next(iter(own.by_redshift), None)
        if not 0 < _NEARLY_ALL * everyone.total_mass(final) <= own.total_mass(final):
            return None
    return source.simulation.volume if source.whole_box else source.volume


def _describe(
    source: Source, options: IngestOptions, format: str, files: Sequence[Path]
) -> Description:
    simulation = source.simulation
    return Description(
        simulation=simulation.name,
        cosmology=simulation.cosmology,
        box_size=simulation.box_size and simulation.h and simulation.box_size / simulation.h,
        halo_mass_definition=source.halo_mass_definition,
        h2_includes_helium=source.h2_includes_helium,
        sampling=source.sampling,
        particle_mass=simulation.particle_mass and simulation.particle_mass / simulation.little_h,
        resolved_stellar_mass=simulation.resolved_stellar_mass,
        source_format=format,
        source_files=[file.name for file in files],
        options=options.model_dump(mode="json", exclude_none=True) | source.choices,
    )
