"""Cuts on catalogue columns, written as text: ``stellar_mass > 1e10 and is_central``.

The text is parsed and never executed. Only the syntax named in this module has a meaning.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.catalog.schema import require
from sfhdask.errors import MissingVariableError, SfhdaskError, suggest
from sfhdask.variables import GALAXY

_LONGEST = 10_000  # characters
_DEEPEST = 50  # nested operations
_NEAR = 0.1  # in ln(1 + z): how far from a redshift the step that stands for it may end

_COMPARISONS = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.In: np.isin,
    ast.NotIn: functools.partial(np.isin, invert=True),
}
_LOGIC = {
    ast.And: np.logical_and,
    ast.BitAnd: np.logical_and,
    ast.Or: np.logical_or,
    ast.BitOr: np.logical_or,
    ast.Not: np.logical_not,
    ast.Invert: np.logical_not,
}
_ARITHMETIC = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_FUNCTIONS = {
    "abs": np.abs,
    "exp": np.exp,
    "isfinite": np.isfinite,
    "log10": np.log10,
    "sqrt": np.sqrt,
}
_KEYWORDS = re.compile(r"\b(and|or|not|in|true|false)\b", re.IGNORECASE)
_AT_REDSHIFT = re.compile(r"\[ ?z ?=(?!=)([^]]*)\]")

Evaluate = Callable[[Mapping[str, np.ndarray]], Any]


@dataclass(frozen=True)
class Cut:
    """A condition on each galaxy. Making one checks its syntax, which needs no data."""

    text: str

    def __post_init__(self) -> None:
        _Parser(self.text)

    @property
    def columns(self) -> tuple[str, ...]:
        """The variables that it reads."""
        return tuple(_Parser(self.text).columns)

    def inputs(self, galaxies: xr.Dataset) -> dict[str, xr.DataArray]:
        """Those variables of a dataset, after checking that the cut makes sense for them."""
        require(galaxies, self.columns, f"The cut {self.text!r}")
        for name in self.columns:
            if GALAXY not in galaxies[name].dims or galaxies[name].dtype.kind not in "biuf":
                raise _refusal(self.text, f"{name} is not a number or flag for each galaxy")
        inputs = {name: galaxies[name].transpose(GALAXY, ...) for name in self.columns}
        for key, (name, redshift) in _Parser(self.text).at_redshifts.items():
            if "time" not in inputs[name].dims:
                raise _refusal(self.text, f"{name} has no steps, so it takes no redshift")
            inputs[key] = inputs[name].isel(time=self._step_at(redshift, galaxies), drop=True)
        self({name: np.empty((0, *v.shape[1:]), v.dtype) for name, v in inputs.items()})
        return inputs

    def _step_at(self, redshift: float, galaxies: xr.Dataset) -> int:
        cosmology = Description.from_attrs(galaxies.attrs).cosmology
        if cosmology is None or "time" not in galaxies:
            raise MissingVariableError(
                f"The cut {self.text!r} names a redshift, which needs the times of the steps and "
                "a cosmology. Name a step, as in [-1], or ingest with --simulation."
            )
        ends = cosmology.redshift(galaxies["time"].to_numpy())
        distance = abs(np.log1p(ends) - np.log1p(redshift))
        step = int(distance.argmin())
        if distance[step] > _NEAR:
            raise SfhdaskError(
                f"The cut {self.text!r} names z = {redshift:g}, and the nearest step ends at "
                f"z = {max(ends[step], 0):.2f}. Name that, or a step such as [-1]."
            )
        return step

    def __call__(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        with np.errstate(all="ignore"):  # log10(0) and 0 / 0 compare as they should
            return _Parser(self.text).evaluate(columns)


def _refusal(text: str, cause: str) -> SfhdaskError:
    shown = text if len(text) < 200 else f"{text[:200]}..."
    return SfhdaskError(
        f"The cut {shown!r} cannot be used: {cause}. "
        'Write it like "stellar_mass > 1e10 and not is_central".'
    )


class _Parser:
    """Turns each allowed piece of syntax into a function of the columns."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.columns: dict[str, None] = {}
        self.at_redshifts: dict[str, tuple[str, float]] = {}
        """The histories that it reads at a redshift, by their keys among the columns."""
        if len(text) > _LONGEST:
            raise _refusal(text, f"it is longer than {_LONGEST} characters")
        source = _KEYWORDS.sub(lambda word: word[0].lower(), " ".join(text.split()))
        source = _AT_REDSHIFT.sub(r"(z=\1)", source)  # which Python can parse
        try:
            tree = ast.parse(source, mode="eval").body
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise _refusal(text, "it is not a whole expression (equality is ==)") from None
        self.evaluate = self._condition(tree, 0)
        if not self.columns:
            raise _refusal(text, "it names no column")

    def _refuse(self, node: ast.expr, cause: str) -> SfhdaskError:
        return _refusal(self.text, f"{ast.unparse(node)} {cause}")

    def _condition(self, node: ast.expr, depth: int) -> Evaluate:
        evaluate = self._value(node, depth)

        def condition(columns: Mapping[str, np.ndarray]) -> Any:
            value = evaluate(columns)
            if np.result_type(value).kind != "b":
                raise self._refuse(
                    node, "is a number, so compare it with something (& and | need brackets)"
                )
            return value

        return condition

    def _value(self, node: ast.expr, depth: int) -> Evaluate:
        if depth > _DEEPEST:
            raise _refusal(self.text, f"it nests more than {_DEEPEST} operations")

        def call(function: Any, *nodes: ast.expr, parse: Any = self._value) -> Evaluate:
            parts = [parse(part, depth + 1) for part in nodes]
            return lambda columns: function(*(part(columns) for part in parts))

        match node:
            case ast.Constant() | ast.Name("true" | "false"):
                constant = self._constant(node)
                return lambda columns: constant
            case ast.Name(name):
                return self._column(name, None)
            case ast.Subscript(ast.Name(name), step) if type(self._constant(step)) is int:
                return self._column(name, self._constant(step))
            case ast.Call(ast.Name(name), [], [ast.keyword("z", redshift)]):
                return self._at_redshift(name, self._constant(redshift))
            case ast.Compare():
                return self._comparison(node, depth + 1)
            case ast.BoolOp(op, values):
                return call(_folding(_LOGIC[type(op)]), *values, parse=self._condition)
            case ast.BinOp(left, op, right) if type(op) in _LOGIC:
                return call(_LOGIC[type(op)], left, right, parse=self._condition)
            case ast.UnaryOp(op, operand) if type(op) in _LOGIC:
                return call(_LOGIC[type(op)], operand, parse=self._condition)
            case ast.BinOp(left, ast.Mod(), right):  # not in floats, so that it is exact on IDs
                return call(lambda x, y: np.mod(x, np.asarray(y)), left, right)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return call(_in_float64(_ARITHMETIC[type(op)]), left, right)
            case ast.UnaryOp(op, operand):
                return call(_in_float64(_ARITHMETIC[type(op)]), operand)
            case ast.Call(ast.Name(name), [argument], []):
                if name not in _FUNCTIONS:
                    raise SfhdaskError(
                        f"The cut {self.text!r} calls the unknown function {name!r}. "
                        + suggest(name, _FUNCTIONS)
                    )
                return call(_in_float64(_FUNCTIONS[name]), argument)
            case ast.BinOp(op=ast.BitXor()):
                raise _refusal(self.text, "a power is written 10**9 or 1e9, not with ^")
        raise _refusal(self.text, "it may hold only columns, numbers, arithmetic and comparisons")

    def _comparison(self, node: ast.Compare, depth: int) -> Evaluate:
        """A chain such as ``1e9 < stellar_mass < 1e10``."""
        if any(type(op) not in _COMPARISONS for op in node.ops):
            raise _refusal(self.text, "equality is ==, not `is`")
        sides = [self._value(node.left, depth)]
        for op, right in zip(node.ops, node.comparators, strict=True):
            is_list = isinstance(op, ast.In | ast.NotIn)
            sides.append(self._list(right) if is_list else self._value(right, depth))
        if len(node.ops) > 1 and any(isinstance(op, ast.In | ast.NotIn) for op in node.ops):
            raise _refusal(self.text, "`in` cannot be chained with other comparisons")
        tests: list[Any] = [_COMPARISONS[type(op)] for op in node.ops]

        def comparison(columns: Mapping[str, np.ndarray]) -> Any:
            values = [side(columns) for side in sides]
            return functools.reduce(
                np.logical_and, map(operator.call, tests, values, values[1:], strict=False)
            )

        return comparison

    def _list(self, node: ast.expr) -> Evaluate:
        if not isinstance(node, ast.List | ast.Tuple | ast.Set):
            raise _refusal(self.text, "`in` must be followed by a list of numbers")
        members = [self._constant(item) for item in node.elts]
        return lambda columns: members

    def _constant(self, node: ast.expr) -> Any:
        match node:
            case ast.Name("true" | "false" as word):
                return word == "true"
            case ast.Constant(float(number)) | ast.Constant(int(number)) if number < 2**63:
                return number
            case ast.Constant(float(number)):
                return np.float64(number)  # may be past the range of a float32 column
            case ast.UnaryOp(ast.USub(), ast.Constant() as number):
                return -self._constant(number)
        raise _refusal(self.text, "only a number such as 2 or 1e10 can stand there")

    def _at_redshift(self, name: str, redshift: float) -> Evaluate:
        if redshift < 0:
            raise _refusal(self.text, "a redshift cannot be negative")
        key = f"{name}[z={redshift}]"
        self.columns[name], self.at_redshifts[key] = None, (name, redshift)
        return operator.itemgetter(key)

    def _column(self, name: str, step: int | None) -> Evaluate:
        self.columns[name] = None

        def column(columns: Mapping[str, np.ndarray]) -> np.ndarray:
            values = columns[name]
            if values.ndim != (1 if step is None else 2):
                remedy = (
                    f"choose a step, as in {name}[-1] or [z=1]"
                    if step is None
                    else "it has no steps"
                )
                raise _refusal(self.text, f"{name} has {values.ndim} dimensions: {remedy}")
            if step is not None and not -values.shape[1] <= step < values.shape[1]:
                raise _refusal(self.text, f"{name} has only {values.shape[1]} steps")
            return values if step is None else values[:, step]

        return column


def _folding(function: Any) -> Any:
    return lambda *values: functools.reduce(function, values)


def _in_float64(function: Any) -> Any:
    """The product of two masses overflows float32."""
    return lambda *values: function(*(np.asarray(value, np.float64) for value in values))
