"""Write variables.md from the schemas that label the stored variables."""

from pathlib import Path

from sfhdask.catalog.schema import HISTORIES
from sfhdask.distribution.compared_populations import POPULATION_COMPARISON
from sfhdask.distribution.mocks.populate import POPULATED
from sfhdask.histories.compared_histories import HISTORY_COMPARISON
from sfhdask.histories.learning.schema import PREDICTED
from sfhdask.pipeline.steps import STEPS


def _of_steps():
    """Steps that share a schema share a table."""
    names = {}
    for step in STEPS.values():
        names.setdefault(id(step.schema), (step.schema, []))[1].append(f"`{step.name}`")
    return {", ".join(steps): schema for schema, steps in names.values()}


GROUPS = {
    "Catalogues": HISTORIES,
    **_of_steps(),
    "`predict_galaxies`": PREDICTED,
    "`populate`": POPULATED,
    "Compared histories": HISTORY_COMPARISON,
    "Compared populations": POPULATION_COMPARISON,
}

TOP = """# Variables

What each catalogue, step and function may hold. A variable that the source cannot supply is absent.
Only `histories` has the catalogue's variables on `time`. Units of `1` mark a pure number, or one in
the units of its property. `python docs/variables.py` writes this page from the code.
"""


def page():
    lines = [TOP]
    for title, schema in GROUPS.items():
        lines += [f"## {title}\n", "| Name | Dimensions | Units | Meaning |", "|---|---|---|---|"]
        for variable in schema.values():
            flags = [f"{flag.value} {flag.name.lower()}" for flag in variable.flags or ()]
            meaning = ": ".join(filter(None, [variable.long_name, ", ".join(flags)]))
            cells = f"`{variable.name}`", ", ".join(variable.dims), variable.units, meaning
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
