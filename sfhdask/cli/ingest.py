"""``sfhdask ingest FORMAT``: a command for each reader, made from the options it declares."""

import inspect
from contextlib import nullcontext
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer
from typer.core import TyperGroup

from sfhdask.cli.failures import reported
from sfhdask.cli.options import Overwrite, Scheduler, Workers
from sfhdask.errors import SfhdaskError

_METAVARS: dict[Any, str] = {
    "simulation": "NAME",
    "snapshots": "FIRST:LAST",
    Literal: "CHOICE",
    Path: "FILE",
    dict: "NAME=VALUE",
    float: "NUMBER",
    int: "N",
    list: "A,B,...",
    str: "TEXT",
}


class _Formats(TyperGroup):
    """Imports a reader only when its command is asked for."""

    def list_commands(self, ctx: Any) -> list[str]:
        from sfhdask.sources.ingest.source import FORMATS

        return list(FORMATS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        with reported():
            return _command(cmd_name.lower())


app = typer.Typer(
    cls=_Formats,
    name="ingest",
    help="Read a simulation's own files into a catalogue store.",
    subcommand_metavar="FORMAT INPUT... --out CATALOG.zarr",
    no_args_is_help=True,
)


def _command(format: str) -> Any:
    from sfhdask.sources.ingest.options import IngestOptions
    from sfhdask.sources.ingest.source import reader_of

    reader = reader_of(format)
    fields = reader.options.model_fields

    def command(
        inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Files or folders.")],
        out: Annotated[
            str | None, typer.Option(metavar="CATALOG.zarr", help="The store to write.")
        ] = None,
        dry_run: Annotated[
            bool, typer.Option("--dry-run", help="Show the mapping and first rows. Write nothing.")
        ] = False,
        workers: Workers = None,
        scheduler: Scheduler = None,
        overwrite: Overwrite = False,
        **options: Any,
    ) -> None:
        from sfhdask.pipeline.cluster.choosing import command_cluster
        from sfhdask.pipeline.overview import info
        from sfhdask.sources.ingest import ingest

        checked = reader.options.checked(options)  # before a cluster is started for nothing
        if dry_run:
            with command_cluster(workers, scheduler) if workers or scheduler else nullcontext():
                _preview(format, inputs, checked)
            return
        if out is None:
            raise SfhdaskError("Give the store to write with --out CATALOG.zarr, or --dry-run.")
        with command_cluster(workers, scheduler):
            catalog = ingest(format, inputs, out=out, overwrite=overwrite, **options)
        print(f"Wrote {out}.", info(catalog).text(), sep="\n")

    common, own = "Selection and simulation", f"Options of {format}"
    fixed = list(inspect.signature(command).parameters.values())[:-1]
    declared = [
        _parameter(n, f, common if n in IngestOptions.model_fields else own)
        for n, f in fields.items()
    ]
    command.__signature__ = inspect.Signature([*fixed, *declared])  # type: ignore[attr-defined]
    single = typer.Typer(add_completion=False)
    single.command(format, help=reader.summary)(reported()(command))
    return typer.main.get_command(single)


def _preview(format: str, inputs: list[str], options: Any) -> None:
    from sfhdask.sources.ingest.files import find_files
    from sfhdask.sources.ingest.preview import preview_source
    from sfhdask.sources.ingest.source import reader_of
    from sfhdask.sources.readers import table

    reader = reader_of(format)
    files = find_files(inputs, reader.pattern)
    is_table = reader is table.READER
    for line in (
        table.preview(files, options) if is_table else preview_source(reader, files, options)
    ):
        print(line)
    print("\nNothing was written.")


def _parameter(name: str, field: Any, panel: str) -> inspect.Parameter:
    """An option that is None unless given. Its text goes to the reader's model to be checked."""
    kind, flag = _kind(field.annotation), "--" + name.replace("_", "-")
    origin = get_origin(kind) or kind
    repeats = origin is dict or kind == list[str]
    annotation: Any = bool if kind is bool else list[str] if repeats else str
    choices = f"One of: {', '.join(map(str, get_args(kind)))}." if origin is Literal else ""
    # --no-disrupted was once needed, and is in users' scripts.
    if kind is bool and (field.default is not False or name == "disrupted"):
        flag = f"{flag}/--no-{flag[2:]}"
    has_default = field.default and isinstance(field.default, str | float | int)
    option = typer.Option(
        flag,
        help=f"{field.description} {choices}",
        metavar=_METAVARS.get(name) or _METAVARS.get(origin),
        show_default=str(field.default) if has_default else False,
        rich_help_panel=panel,
    )
    annotated = Annotated[annotation | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotated
    )


def _kind(annotation: Any) -> Any:
    """The first type that an annotation allows."""
    if get_origin(annotation) in (Union, UnionType, Annotated):
        return _kind(next(kind for kind in get_args(annotation) if kind is not NoneType))
    return annotation
