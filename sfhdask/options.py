"""Options, declared once and checked in one way.

An analysis marks a parameter as ``Option[TYPE]``. That one annotation checks a call from Python,
and makes the parameter a key of the step's table in a job file.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    create_model,
)

from sfhdask.errors import SfhdaskError, check_known, suggest

_Value = TypeVar("_Value")

_MARK = "an option"
Option = Annotated[_Value, _MARK]  # no `type` statement, which would hide the mark


class Options(BaseModel):
    """A table of options. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _as_tuple(value: Any) -> Any:
    return (value,) if isinstance(value, str) else tuple(np.ravel(list(value)).tolist())


def _not_a_logarithm(mass: float) -> float:
    if 0 < mass < 100:
        raise SfhdaskError(f"{mass:g} looks like a logarithm. Give Msun, such as 1e9, or 0.")
    return mass


def checked_by(check: Callable[[Any], object]) -> AfterValidator:
    """For an annotation: call a function that refuses bad values, and keep the value as it is."""

    def validate(value: Any) -> Any:
        check(value)
        return value

    return AfterValidator(validate)


def explained(remedy: str) -> WrapValidator:
    """For the annotation of a union: one remedy, in place of that of its first member."""

    def validate(value: Any, check: Callable[[Any], Any]) -> Any:
        try:
            return check(value)
        except ValidationError:
            raise SfhdaskError(f"{value!r} will not do. {remedy}") from None

    return WrapValidator(validate)


Labels = Annotated[Sequence[str], BeforeValidator(_as_tuple)]
"""One name, or several."""

MassFloor = Annotated[float, Field(ge=0), AfterValidator(_not_a_logarithm)]
Seed = Annotated[int, Field(ge=0, lt=2**64)]


def declared_options(function: Callable[..., Any]) -> dict[str, tuple[Any, Any]]:
    """The type and default of each parameter that a function marks as an ``Option``."""
    return {
        name: (parameter.annotation, parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
        if _MARK in getattr(parameter.annotation, "__metadata__", ())
    }


def options_model(name: str, declared: Mapping[str, Any]) -> type[Options]:
    """From each option's type and default. Defaults are converted as given values are."""
    fields: Any = {
        key: (kind, Field(default, validate_default=default is not None))
        for key, (kind, default) in declared.items()
    }
    return create_model(name, __base__=Options, **fields)


def checking_options[**Arguments, Value](
    function: Callable[Arguments, Value],
) -> Callable[Arguments, Value]:
    """Check and convert the options of each call."""
    declared, parameters = declared_options(function), inspect.signature(function).parameters
    is_closed = all(p.kind != p.VAR_KEYWORD for p in parameters.values())
    model = functools.cache(lambda: options_model(function.__name__, declared))

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        if is_closed:
            check_known(kwargs, parameters, f"{function.__name__} has no option")
        if given := {name: value for name, value in kwargs.items() if name in declared}:
            options = validated(model(), given)
            kwargs.update({name: getattr(options, name) for name in given})
        return function(*args, **kwargs)

    return checked


def validated[Model: BaseModel](
    model: type[Model], table: Any, *, within: tuple[str, ...] = (), context: Any = None
) -> Model:
    """A table as a model. ``within`` is where the table stands in a file."""
    try:
        return model.model_validate(table, context=context)
    except ValidationError as error:
        # A value that suits no member of a union has a problem for each. The first is enough.
        problems: dict[str, str] = {}
        for problem in error.errors():
            key, table_there = _locate(model, problem["loc"], within)
            problems.setdefault(key, _explain(key, table_there, problem))
        raise SfhdaskError("\n".join(problems.values())) from None


def _locate(
    model: type[BaseModel], location: tuple[Any, ...], within: tuple[str, ...]
) -> tuple[str, type[BaseModel]]:
    """The dotted key of a problem, and the model of the table that holds that key."""
    path: list[str] = list(within)
    holder = model
    for depth, part in enumerate(location):
        path.append(str(part))
        if part not in model.model_fields:
            holder = model
            continue
        holder, annotation = model, model.model_fields[part].annotation
        inner: list[Any] = [kind for kind in (annotation, *get_args(annotation)) if _is_model(kind)]
        if not inner:
            path += [str(index) for index in location[depth + 1 :] if isinstance(index, int)]
            break
        model = inner[0]
    return ".".join(path), holder


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and not get_args(kind) and issubclass(kind, BaseModel)


def _explain(key: str, table: type[BaseModel], problem: Mapping[str, Any]) -> str:
    if problem["type"] == "extra_forbidden":
        known = table.model_fields
        remedy = suggest(str(problem["loc"][-1]), known) if known else "Remove it."
        return f"Unknown key {key}. {remedy}"
    if problem["type"] == "missing":
        return f"The key {key} is missing. Add it."
    if problem["type"] == "value_error":
        cause = f"{str(problem['ctx']['error']).rstrip('.')}.".replace("?.", "?")
        return f"{key}: {cause}" if key else cause
    return f"{key} is {problem['input']!r}. {problem['msg']}."
