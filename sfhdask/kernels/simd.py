"""``Lanes``: sixteen float32 values that kernels treat as one number.

Arithmetic and comparisons on lanes are single LLVM vector instructions, so a kernel reads like
scalar code and is vectorised by construction, on any processor. Plain numbers broadcast. Every
lane runs the same instructions, so a galaxy's result does not depend on its neighbours.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

type Lanes = Any
type Mask = Any

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_FUSE = ("contract",)  # allow fused multiply-adds, but keep NaN and the order of sums


def aligned_zeros(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """An array that starts on a cache line, so that no lanes straddle two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


class _Vector(types.Type):
    def __init__(self, name: str, llvm_type: ir.Type) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm_type)


_lanes = _Vector("Lanes", _FLOATS)
_mask = _Vector("Mask", ir.VectorType(ir.IntType(1), LANES))


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Broadcast a plain number to every lane."""
    if isinstance(kind, _Vector):
        return value
    single = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.Constant(_FLOATS, None), single, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(_INTEGERS, None))


def _lowering(build: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return build(builder, *(_widen(context, builder, value, kind) for value, kind in pairs))

    return lower


def _call(builder: Any, name: str, result: ir.Type, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _define_binary(symbols: list[Any], takes: Any, gives: Any, build: Callable[..., Any]) -> None:
    def typer(left: Any, right: Any) -> Any:
        fits = all(kind == takes or isinstance(kind, types.Number) for kind in (left, right))
        return gives if fits and takes in (left, right) else None

    for symbol in symbols:
        type_callable(symbol)(lambda context: typer)
        for kinds in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
            lower_builtin(symbol, *kinds)(_lowering(build))


def _define_unary(symbol: Any, takes: Any, build: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda context: lambda value: takes if value == takes else None)
    lower_builtin(symbol, _Vector)(_lowering(build))


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, x, y: getattr(builder, instruction)(x, y, flags=_FUSE)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, x, y: builder.fcmp_ordered(sign, x, y)


def _extreme(sign: str) -> Callable[..., Any]:
    return lambda builder, x, y: builder.select(builder.fcmp_ordered(sign, x, y), x, y)


_define_binary([operator.add, operator.iadd], _lanes, _lanes, _arithmetic("fadd"))
_define_binary([operator.sub, operator.isub], _lanes, _lanes, _arithmetic("fsub"))
_define_binary([operator.mul, operator.imul], _lanes, _lanes, _arithmetic("fmul"))
_define_binary([operator.truediv, operator.itruediv], _lanes, _lanes, _arithmetic("fdiv"))
_define_binary([operator.lt], _lanes, _mask, _comparison("<"))
_define_binary([operator.le], _lanes, _mask, _comparison("<="))
_define_binary([operator.gt], _lanes, _mask, _comparison(">"))
_define_binary([operator.ge], _lanes, _mask, _comparison(">="))
_define_binary([operator.eq], _lanes, _mask, _comparison("=="))
_define_binary([operator.and_, operator.iand], _mask, _mask, ir.IRBuilder.and_)
_define_binary([operator.or_, operator.ior], _mask, _mask, ir.IRBuilder.or_)
_define_unary(operator.invert, _mask, lambda b, x: b.xor(x, ir.Constant(x.type, [1] * LANES)))
_define_unary(operator.neg, _lanes, ir.IRBuilder.fneg)
_define_unary(abs, _lanes, lambda b, x: _call(b, f"llvm.fabs.v{LANES}f32", _FLOATS, x))

# Each intrinsic below receives Numba types, and returns its signature and its code generator.
# Kernels call it without the first argument.
_intrinsic: Any = intrinsic


@_intrinsic
def splat(_: Any, number: Any) -> Any:
    """The same number in every lane."""
    return _lanes(number), _lowering(lambda builder, value: value)


@_intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    return _lanes(_mask, chosen, other), _lowering(ir.IRBuilder.select)


@_intrinsic
def minimum(_: Any, x: Any, y: Any) -> Any:
    """The smaller value in each lane, or ``y`` where either is NaN."""
    return _lanes(x, y), _lowering(_extreme("<"))


@_intrinsic
def maximum(_: Any, x: Any, y: Any) -> Any:
    """The larger value in each lane, or ``y`` where either is NaN."""
    return _lanes(x, y), _lowering(_extreme(">"))


@_intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return _lanes(x), _lowering(lambda b, v: _call(b, f"llvm.sqrt.v{LANES}f32", _FLOATS, v))


@_intrinsic
def rint(_: Any, x: Any) -> Any:
    return _lanes(x), _lowering(lambda b, v: _call(b, f"llvm.rint.v{LANES}f32", _FLOATS, v))


@_intrinsic
def times_power_of_two(_: Any, x: Any, n: Any) -> Any:
    """x * 2**n for whole numbers n, where x and the result are normal floats."""

    def build(builder: Any, value: Any, power: Any) -> Any:
        shifted = builder.shl(builder.fptosi(power, _INTEGERS), _INTEGERS([23] * LANES))
        return builder.bitcast(builder.add(builder.bitcast(value, _INTEGERS), shifted), _FLOATS)

    return _lanes(x, n), _lowering(build)


@_intrinsic
def binary_exponent(_: Any, x: Any) -> Any:
    """floor(log2(x)) for positive normal floats."""

    def build(builder: Any, value: Any) -> Any:
        biased = builder.lshr(builder.bitcast(value, _INTEGERS), _INTEGERS([23] * LANES))
        return builder.sitofp(builder.sub(biased, _INTEGERS([127] * LANES)), _FLOATS)

    return _lanes(x), _lowering(build)


@_intrinsic
def total(_: Any, x: Any) -> Any:
    """The float64 sum of the lanes."""

    def build(builder: Any, value: Any) -> Any:
        sums, width = builder.fpext(value, _DOUBLES), LANES
        while width := width // 2:
            turn = _INTEGERS([(lane + width) % LANES for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, turn))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float64(x), _lowering(build)


@_intrinsic
def pick(_: Any, x: Any, lane: Any) -> Any:
    """One lane. The compiler drops any register whose lanes are never picked or stored."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return types.float32(_lanes, types.int64), generate


@_intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer whose bit i is lane i: zero if no lane is set."""
    build = _lowering(lambda b, m: b.zext(b.bitcast(m, ir.IntType(LANES)), ir.IntType(64)))
    return types.int64(_mask), build


@_intrinsic
def lowest_bit(_: Any, number: Any) -> Any:
    """The position of the lowest set bit of a non-zero integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@_intrinsic
def interleave(_: Any, x: Any, y: Any) -> Any:
    """The values x0, y0, x1, y1, ... as a pair of lanes."""

    def build(builder: Any, first: Any, second: Any) -> Any:
        order = [lane + side for lane in range(LANES) for side in (0, LANES)]
        halves = order[:LANES], order[LANES:]
        pair = [builder.shuffle_vector(first, second, _INTEGERS(half)) for half in halves]
        return cgutils.pack_array(builder, pair)

    return types.UniTuple(_lanes, 2)(x, y), _lowering(build)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.Integer):
        pairs = [(args[1], index_type)]
    else:
        pairs = list(zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True))
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in pairs]
    array = context.make_array(array_type)(context, builder, args[0])
    element = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(element, _FLOATS.as_pointer())


def _holds_lanes(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The sixteen elements of a float32 array from ``index`` (a number or tuple), unchecked."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4, typ=_FLOATS)

    return (_lanes(array, index), generate) if _holds_lanes(array) else None


@_intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write sixteen elements of a float32 array from ``index``, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _widen(context, builder, args[2], signature.args[2])
        builder.store(lanes, _address(context, builder, signature, args), align=4)
        return context.get_dummy_value()

    return (types.none(array, index, value), generate) if _holds_lanes(array) else None


@intrinsic(prefer_literal=True)
def _registers(_: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = ir.ArrayType(_FLOATS, count.literal_value)
        slots = cgutils.alloca_once(builder, block)
        builder.store(block(None), slots)
        return builder.bitcast(slots, _FLOATS.as_pointer())

    literal = isinstance(count, types.IntegerLiteral)
    return (types.CPointer(_lanes)(count), generate) if literal else None


registers: Any = _registers
"""``registers(n)`` is n zeroed lanes on the stack, to index like a list.

``n`` must be a global or closure constant. When the loops over them have constant bounds too,
LLVM unrolls those and keeps the lanes in processor registers.
"""
