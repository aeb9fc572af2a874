"""The reference pages, written from the package's own declarations."""

import inspect

from typer.core import TyperGroup
from typer.main import get_command
from typer.testing import CliRunner

import sfhdask
from sfhdask.catalog.schema import HISTORIES
from sfhdask.cli.commands import app
from sfhdask.distribution.compared_populations import POPULATION_COMPARISON
from sfhdask.distribution.mocks.populate import POPULATED
from sfhdask.histories.compared_histories import HISTORY_COMPARISON
from sfhdask.histories.learning.schema import PREDICTED
from sfhdask.pipeline.steps import STEPS

SCHEMAS_OF_NO_STEP = {
    "`predict_galaxies`": PREDICTED,
    "`populate`": POPULATED,
    "Compared histories": HISTORY_COMPARISON,
    "Compared populations": POPULATION_COMPARISON,
}


def commands():
    text = "# Commands\n\n"
    for words in _command_names(get_command(app)):
        shown = CliRunner().invoke(app, [*words, "--help"], prog_name="sfhdask")
        text += f"## sfhdask {' '.join(words)}\n\n```text\n{shown.output.strip()}\n```\n\n"
    return text


def _command_names(group):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, TyperGroup):
            yield from ([name, *rest] for rest in _command_names(command))
        else:
            yield [name]


def functions():
    public = "".join(_entry("sfhdask", name, getattr(sfhdask, name)) for name in sfhdask.__all__)
    figures = "".join(_entry("sfhdask.plot", *item) for item in vars(sfhdask.plot).items())
    return (
        "# Functions\n\nIn the examples, `histories` and `population` are the groups of a mock "
        f"catalogue `mock.zarr`.\n\n{public}"
        f"## Figures\n\n{inspect.getdoc(sfhdask.plot)}\n\n{figures}"
    )


def _entry(module, name, value):
    """A block for autodoc to fill. Modules and constants have none."""
    if inspect.isclass(value):
        directive = f"autoclass:: {module}.{name}\n   :members:"
    elif inspect.isfunction(value):
        directive = f"autofunction:: {module}.{name}"
    else:
        return ""
    return f"```{{eval-rst}}\n.. {directive}\n```\n\n"


def steps():
    rows = []
    for step in STEPS.values():
        function = step.wraps or step.function
        options = [
            f"`{key} = {field.default!r}`" for key, field in step.options.model_fields.items()
        ]
        purpose = inspect.getdoc(function).split("\n\n")[0].replace("\n", " ")
        if function.__name__ in sfhdask.__all__:
            purpose += f" See {{py:func}}`sfhdask.{function.__name__}`."
        is_default = "yes" if step.by_default else "no"
        rows.append(
            [f"`{step.name}`", is_default, ", ".join(step.needs), purpose, " ".join(options)]
        )
    header = ["Step", "By default", "Needs", "Does", "Options and their defaults"]
    return f"# Steps\n\nOptions go under `[options.STEP]` in a job file.\n\n{_table(header, rows)}"


def variables():
    # Steps that share a schema share a table.
    of_steps = {
        ", ".join(f"`{s.name}`" for s in STEPS.values() if s.schema is step.schema): step.schema
        for step in STEPS.values()
    }
    text = "# Variables\n\nOnly `histories` has the catalogue's variables on `time`.\n\n"
    for title, schema in ({"Catalogues": HISTORIES} | of_steps | SCHEMAS_OF_NO_STEP).items():
        rows = [[f"`{v.name}`", ", ".join(v.dims), v.units, _meaning(v)] for v in schema.values()]
        text += f"## {title}\n\n{_table(['Name', 'Dimensions', 'Units', 'Meaning'], rows)}\n"
    return text


def _meaning(variable):
    flags = ", ".join(f"{flag.value} {flag.name.lower()}" for flag in variable.flags or ())
    return f"{variable.long_name}: {flags}" if flags else variable.long_name


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |\n" for line in lines)


PAGES = commands, functions, steps, variables
