"""Trace a plain NumPy function into the instructions of ``kernels.tape``, derivatives included.

The function is called once, with real times and with an ``Expression`` for each parameter.
NumPy hands every operation on those back to this module, which records it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.kernels import tape as op


class Expression(np.lib.mixins.NDArrayOperatorsMixin):
    """A tape operation on other expressions, or else a constant or a parameter's number."""

    def __init__(self, operation: int, *operands: Any, value: Any = None) -> None:
        self.operation, self.value = operation, value
        self.operands = [_expression(operand) for operand in operands]
        self.varies_in_time: bool = np.ndim(value) > 0 or any(
            operand.varies_in_time for operand in self.operands
        )

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        if method != "__call__":
            raise TypeError(f"{ufunc.__name__}.{method} cannot be applied to a parameter")
        # `x *= y` arrives with out=x, and Python binds the name to what is returned.
        target = options.pop("out", args[:1])
        if options or target[0] is not args[0]:
            raise TypeError(f"{ufunc.__name__} cannot take {', '.join(options) or 'out'}= here")
        return self.__array_function__(ufunc, (), args, {})

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function.__name__ not in _RULES:
            raise TypeError(f"{function.__name__} cannot be applied to a parameter")
        return _RULES[function.__name__](*args, **options)

    def __bool__(self) -> bool:
        raise TypeError("`if`, `and`, `or`, `min` and `max` cannot be applied to a parameter")

    def __array__(self, *args: Any, **options: Any) -> np.ndarray:
        raise TypeError("a parameter cannot become an array, or index one")


def _expression(value: Any) -> Expression:
    if isinstance(value, Expression):
        return value
    return Expression(op.TABLE, value=np.asarray(value, np.float64))


_add, _subtract, _multiply, _divide, _exp, _log, _ndtr, _if_positive = (
    functools.partial(Expression, operation)
    for operation in (
        op.ADD,
        op.SUBTRACT,
        op.MULTIPLY,
        op.DIVIDE,
        op.EXP,
        op.LOG,
        op.NORMAL_CDF,
        op.IF_POSITIVE,
    )
)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float) and exponent in (-4, -3, -2, -1, 1, 2, 3, 4):
        product = functools.reduce(_multiply, [base] * abs(int(exponent)))
        return product if exponent > 0 else 1 / product
    return _if_positive(base, _exp(exponent * _log(base)), 0)


_RULES: dict[str, Callable[..., Any]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _divide,
    "negative": lambda x: 0 - x,
    "absolute": lambda x: _if_positive(x, x, -x),
    "square": lambda x: x * x,
    "sqrt": lambda x: _power(x, 0.5),
    "power": _power,
    "exp": _exp,
    "expm1": lambda x: _exp(x) - 1,
    "log": _log,
    "log1p": lambda x: _log(1 + x),
    "log10": lambda x: _log(x) / np.log(10),
    "tanh": lambda x: 1 - 2 / (_exp(2 * x) + 1),
    "cosh": lambda x: (_exp(x) + _exp(-x)) / 2,
    "expit": lambda x: 1 / (1 + _exp(-x)),
    "ndtr": _ndtr,
    "erf": lambda x: 2 * _ndtr(np.sqrt(2) * x) - 1,
    "erfc": lambda x: 2 * _ndtr(-np.sqrt(2) * x),
    "maximum": lambda x, y: _if_positive(x - y, x, y),
    "minimum": lambda x, y: _if_positive(x - y, y, x),
    "clip": lambda x, low, high: np.minimum(
        np.maximum(x, -1e30 if low is None else low), 1e30 if high is None else high
    ),
    "where": _if_positive,
    "heaviside": lambda x, at_zero: _if_positive(x, 1, _if_positive(-x, 0, at_zero)),
    "greater": lambda x, y: _if_positive(x - y, 1, 0),
    "less": lambda x, y: _if_positive(y - x, 1, 0),
    "greater_equal": lambda x, y: _if_positive(y - x, 0, 1),
    "less_equal": lambda x, y: _if_positive(x - y, 0, 1),
    "bitwise_and": _multiply,
    "bitwise_or": lambda x, y: _if_positive(_add(x, y), 1, 0),
    "invert": lambda x: 1 - x,
}


def parameter(index: int) -> Expression:
    return Expression(op.PARAMETER, value=index)


def trace(
    function: Callable[..., Any], time: np.ndarray, parameters: Sequence[Any], name: str
) -> Expression:
    try:
        return _expression(function(time, *parameters))
    except (TypeError, AttributeError) as error:
        raise SfhdaskError(
            f"The model {name!r} cannot be traced: {error}. Write it with arithmetic, comparisons "
            f"and these functions of NumPy or scipy.special: {', '.join(_RULES)}."
        ) from error


def derivatives(expression: Expression, n_parameters: int) -> list[Expression]:
    """The derivative with respect to each parameter, by one backward sweep of the chain rule."""
    sensitivity = {id(expression): _ONE}
    found = [_expression(0)] * n_parameters
    for node in reversed(_operands_first([expression])):
        if id(node) not in sensitivity:
            continue
        if node.operation == op.PARAMETER:
            found[node.value] = sensitivity[id(node)]
        elif node.operands:
            shares = _CHAIN_RULES[node.operation](sensitivity[id(node)], node, *node.operands)
            for operand, share in zip(node.operands, shares, strict=True):
                if share is not None:
                    earlier = sensitivity.get(id(operand))
                    sensitivity[id(operand)] = share if earlier is None else earlier + share
    return found


_ONE = _expression(1)


def _times(slope: Expression, x: Expression) -> Expression:
    return x if slope is _ONE else slope * x


# Given the slope s with respect to a result f, the slopes with respect to its operands.
_CHAIN_RULES: dict[int, Callable[..., tuple[Expression | None, ...]]] = {
    op.ADD: lambda s, f, x, y: (s, s),
    op.SUBTRACT: lambda s, f, x, y: (s, -s),
    op.MULTIPLY: lambda s, f, x, y: (_times(s, y), _times(s, x)),
    op.DIVIDE: lambda s, f, x, y: (s / y, _times(s, f) / -y),
    op.EXP: lambda s, f, x: (_times(s, f),),
    op.LOG: lambda s, f, x: (_if_positive(x, s / x, 0),),
    op.NORMAL_CDF: lambda s, f, x: (_times(s, _exp(x * x * -0.5) * (2 * np.pi) ** -0.5),),
    op.IF_POSITIVE: lambda s, f, c, x, y: (None, _if_positive(c, s, 0), _if_positive(c, 0, s)),
}


def assemble(
    outputs: Sequence[Expression], table: np.ndarray
) -> tuple[np.ndarray, int, np.ndarray]:
    """The tape, how many of its instructions are fixed in time, and the table with constants."""
    rows = list(table)
    tape: list[list[int]] = []
    position_of: dict[Any, int] = {}  # by identity, and by content so that nothing is repeated

    def place(node: Expression) -> int:
        if id(node) not in position_of:
            operands = [place(operand) for operand in node.operands]
            content = node.operation, tuple(operands) or np.asarray(node.value).tobytes()
            if content not in position_of:
                if node.operation == op.TABLE:
                    operands = [len(rows)]
                    rows.append(np.broadcast_to(node.value, table.shape[1]))
                elif node.operation == op.PARAMETER:
                    operands = [node.value]
                position_of[content] = len(tape)
                tape.append([node.operation, *operands, 0, 0][:4])
            position_of[id(node)] = position_of[content]
        return position_of[id(node)]

    for node in _operands_first(outputs):
        if not node.varies_in_time:
            place(node)
    n_fixed = len(tape)
    for curve, output in enumerate(outputs):
        tape.append([op.OUTPUT, place(output), curve, 0])
    return np.array(tape, np.int32), n_fixed, np.array(rows, np.float32)


def _operands_first(outputs: Sequence[Expression]) -> list[Expression]:
    """Every expression that the outputs use, each after its operands."""
    ordered: dict[int, Expression] = {}

    def visit(node: Expression) -> None:
        if id(node) not in ordered:
            for operand in node.operands:
                visit(operand)
            ordered[id(node)] = node

    for output in outputs:
        visit(output)
    return list(ordered.values())
