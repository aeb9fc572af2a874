"""The command line. Commands import what is heavy when they run, so that help is instant."""

import atexit
import gc
from collections.abc import Sequence
from typing import Annotated

import typer

from sfhdask.cli.compare import compare
from sfhdask.cli.export import export
from sfhdask.cli.failures import reported
from sfhdask.cli.info import info
from sfhdask.cli.ingest import app as ingest
from sfhdask.cli.mock import mock
from sfhdask.cli.populate import populate
from sfhdask.cli.report import report
from sfhdask.cli.run import demo, run
from sfhdask.errors import naming_flags
from sfhdask.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

COMMANDS = (demo, run, report, compare, populate, mock, info, export)

for command in COMMANDS:
    app.command()(reported()(command))
app.add_typer(ingest)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"sfhdask {__version__}")
        raise typer.Exit


@app.callback()
def _sfhdask(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Star formation histories and galaxy property distributions for whole simulation boxes."""
    context.with_resource(naming_flags())


def main(arguments: Sequence[str] | None = None) -> None:
    # Most of Python's objects are the libraries' own. Searching them for garbage, while they load
    # and again at exit, costs over a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app(arguments, prog_name="sfhdask")
