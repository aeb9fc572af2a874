"""Find what a figure needs in whatever it was given."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from sfhdask.errors import MissingVariableError, check_known
from sfhdask.plot.labels import literal
from sfhdask.store.results import of_sample

Result = xr.Dataset | xr.DataTree
"""One step's result, or a whole run, in which the figure finds its step."""
Results = Result | Mapping[str, Result]
"""Or several by name, to draw over each other. A whole run gives all its samples."""


def one(given: Result, step: str, *variables: str) -> xr.Dataset:
    """The result of a step, checked for these variables."""
    if isinstance(given, xr.DataTree):
        if (given.children or "samples" in given.attrs) and step not in given.children:
            why = given.attrs.get("skipped", {}).get(step, "Add it to the steps of the run.")
            raise MissingVariableError(f"This figure needs the step {step}. {why}")
        given = (given.children[step] if given.children else given).to_dataset()
    if missing := [name for name in variables if name not in given.variables]:
        lacks = given.attrs.get("lacks")
        reasons = dict.fromkeys(given.attrs.get("not_computed", {}).values())
        cause = f"The catalogue lacks {', '.join(lacks)}." if lacks else " ".join(reasons)
        raise MissingVariableError(
            cause or f"This figure needs a result of the step {step} with {', '.join(missing)}."
        )
    return given


def several(given: Results, step: str, *variables: str) -> dict[str, xr.Dataset]:
    """Those results that have the variables, by legend label. A lone result has no label."""
    named = _named(given)
    found, errors = {}, []
    for name, result in named.items():
        try:
            found[literal(name) if len(named) > 1 else ""] = one(result, step, *variables)
        except MissingVariableError as error:
            errors.append(error)
    if not found:
        raise errors[0] if errors else MissingVariableError("There are no results to draw.")
    return found


def entries(comparison: xr.Dataset, dim: str) -> dict[str, xr.Dataset]:
    """The sides of a comparison."""
    sides = (comparison.isel({dim: index}) for index in range(comparison.sizes[dim]))
    return {side[dim].item() + (" (mock)" if side["is_mock"] else ""): side for side in sides}


def known(result: xr.Dataset, dim: str, names: Sequence[str] | None = None) -> list[str]:
    """These labels, which the result must have, or by default all that it has."""
    present = result[dim].to_numpy().tolist()
    check_known(names or (), present, f"The result has no {dim}")
    return list(names or present)


def nearest(result: xr.Dataset, name: str, value: float | None) -> xr.Dataset:
    """Where a variable is nearest to a value, or without one, lowest."""
    values = result[name].to_numpy()
    distance = values if value is None else abs(values - value)
    return result.isel({result[name].dims[0]: int(np.nanargmin(distance))})


def is_mock(given: Results) -> bool:
    """A comparison is not, since its legends say which sides are."""
    if not isinstance(given, xr.Dataset | xr.DataTree):
        return any(map(is_mock, given.values()))
    notes = given.root.attrs if isinstance(given, xr.DataTree) else {}
    descriptions = [given.attrs, *notes.get("descriptions", {}).values()]
    return any(description.get("is_mock") for description in descriptions)


def _named(given: Results) -> Mapping[str, Result]:
    if isinstance(given, xr.DataTree):
        if "samples" in given.attrs and "sample" not in given.attrs:
            return {name: of_sample(given, name) for name in given.attrs["samples"]}
        given = given.children.get("histories", given)  # of a comparison
    if not isinstance(given, xr.Dataset | xr.DataTree):
        return given
    return entries(one(given, "histories"), "entry") if "entry" in given.dims else {"": given}
