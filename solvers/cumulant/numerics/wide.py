"""Thirty-two floats as one value inside a kernel, one for each particle of a Monte Carlo run.

LLVM maps the value to a few vector registers. A plain number, wherever one is given, stands for itself in every lane.
An array is read in rows of `WIDTH`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from cumulant.numerics.kernels import Singles
from cumulant.numerics.lanes import intrinsic

WIDTH = 32
_FLOAT, _INT, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS = ir.VectorType(_FLOAT, WIDTH), ir.VectorType(_INT, WIDTH)
_EXP2_SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(7))
_ROOT_HALF_BITS, _ONE_BITS = 0x3F3504F3, 0x3F800000
# log(1 + f) / f for √½ < 1 + f < √2, through the Chebyshev points
_LOG_FIT = np.polynomial.Chebyshev.interpolate(lambda f: np.log1p(f) / f, 7, [0.5**0.5 - 1, 2**0.5 - 1])
_LOG_SERIES: tuple[float, ...] = tuple(
    np.real(_LOG_FIT.convert(kind=np.polynomial.Polynomial).coef).astype(float).round(9).tolist()
)
_LANE_KEYS = tuple(pow(48271, lane + 3, 2**31 - 1) for lane in range(WIDTH))


class VectorType(types.Type):
    def __init__(self, length: int) -> None:
        self.length = length
        super().__init__(f"float32x{length}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(_FLOAT, kind.length))


_wide = VectorType(WIDTH)


def empty(rows: int) -> Singles:
    """Rows that each start a cache line."""
    room = np.empty((rows + 1) * WIDTH, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: rows * WIDTH]


def spread(builder: Any, number: Any, length: int = WIDTH) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, length)(None), number, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, length)(None))


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{a.type.count}f32", a, b, c)


def _call(builder: Any, name: str, *values: Any) -> Any:
    signature = ir.FunctionType(values[0].type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _floats(number: float) -> Any:
    return _FLOATS([float(number)] * WIDTH)


def _ints(number: int) -> Any:
    return _INTS([number] * WIDTH)


def _widened(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [
        value if kind == _wide else spread(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _operation(build: Callable[..., Any], result: Any = _wide) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(builder, *_widened(context, builder, signature.args, arguments))

    def one(typing: Any, a: Any) -> Any:
        return result(a), emit

    def two(typing: Any, a: Any, b: Any) -> Any:
        return result(a, b), emit

    def three(typing: Any, a: Any, b: Any, c: Any) -> Any:
        return result(a, b, c), emit

    def four(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        return result(a, b, c, d), emit

    return intrinsic((one, two, three, four)[build.__code__.co_argcount - 2])


def _polynomial(builder: Any, series: tuple[float, ...], x: Any) -> Any:
    value = _floats(series[-1])
    for coefficient in series[-2::-1]:
        value = multiply_add(builder, value, x, _floats(coefficient))
    return value


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _exp(builder: Any, x: Any) -> Any:
    """For x up to 88. It is 0 below -88, and for NaN."""
    x, shifter = _greater(builder, builder.fmul(x, _floats(1 / math.log(2))), _floats(-127)), _floats(2**23 + 127)
    rounded = builder.fadd(x, shifter)  # its lowest bits are the exponent's
    scale = builder.bitcast(builder.shl(builder.bitcast(rounded, _INTS), _ints(23)), _FLOATS)
    return builder.fmul(scale, _polynomial(builder, _EXP2_SERIES, builder.fsub(x, builder.fsub(rounded, shifter))))


def _log(builder: Any, x: Any) -> Any:
    """For a finite, normal x > 0."""
    bits = builder.bitcast(x, _INTS)
    power = builder.ashr(builder.sub(bits, _ints(_ROOT_HALF_BITS)), _ints(23))
    excess = builder.fsub(builder.bitcast(builder.sub(bits, builder.shl(power, _ints(23))), _FLOATS), _floats(1))
    whole = builder.fmul(builder.sitofp(power, _FLOATS), _floats(math.log(2)))
    return multiply_add(builder, excess, _polynomial(builder, _LOG_SERIES, excess), whole)


def shuffled(builder: Any, a: Any, b: Any, places: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT, len(places))(list(places)))


def _total(builder: Any, x: Any) -> Any:
    while half := x.type.count // 2:
        x = builder.fadd(shuffled(builder, x, x, range(half)), shuffled(builder, x, x, range(half, 2 * half)))
    return builder.extract_element(x, _INT(0))


same = _operation(lambda builder, a: a)
plus = _operation(lambda builder, a, b: builder.fadd(a, b))
minus = _operation(lambda builder, a, b: builder.fsub(a, b))
times = _operation(lambda builder, a, b: builder.fmul(a, b))
over = _operation(lambda builder, a, b: builder.fdiv(a, b))
times_plus = _operation(multiply_add)
greater = _operation(_greater)
lesser = _operation(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
if_less = _operation(lambda builder, a, b, yes, no: builder.select(builder.fcmp_ordered("<", a, b), yes, no))
if_equal = _operation(lambda builder, a, b, yes, no: builder.select(builder.fcmp_ordered("==", a, b), yes, no))
exp, log, total = _operation(_exp), _operation(_log), _operation(_total, types.float32)


def address(context: Any, builder: Any, kind: Any, array: Any, position: Any, vector: Any) -> Any:
    """Of a vector that starts at this position of an array."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [position]), vector.as_pointer())


@intrinsic
def load(typing: Any, rows: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        position = builder.mul(arguments[1], _LONG(WIDTH))
        return builder.load(address(context, builder, rows, arguments[0], position, _FLOATS), align=4, typ=_FLOATS)

    return _wide(rows, types.int64), emit


@intrinsic
def store(typing: Any, rows: Any, row: Any, value: Any) -> Any:
    """Into floats, or as whole numbers into `Ints`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = arguments[2] if rows.dtype == types.float32 else builder.fptosi(arguments[2], _INTS)
        position = builder.mul(arguments[1], _LONG(WIDTH))
        builder.store(stored, address(context, builder, rows, arguments[0], position, stored.type), align=4)
        return context.get_dummy_value()

    return types.none(rows, types.int64, _wide), emit


@intrinsic
def uniform(typing: Any, counter: Any) -> Any:
    """Numbers strictly between 0 and 1, which are a function of the counter.

    SplitMix64 (Steele, Lea and Flood, 2014) turns it into two keys, with which each lane scrambles a constant of its
    own. The second key alone makes each lane's sequence as random as SplitMix64's.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        key = builder.mul(arguments[0], _LONG(0x9E3779B97F4A7C15))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            key = builder.mul(builder.xor(key, builder.lshr(key, _LONG(shift))), _LONG(factor))
        first, second = (spread(builder, builder.trunc(half, _INT)) for half in (key, builder.lshr(key, _LONG(32))))
        bits = builder.mul(builder.xor(first, _INTS(list(_LANE_KEYS))), _ints(0x21F0AAAD))
        bits = builder.mul(builder.xor(builder.xor(bits, builder.lshr(bits, _ints(15))), second), _ints(0x735A2D97))
        above_one = builder.bitcast(builder.or_(builder.lshr(bits, _ints(9)), _ints(_ONE_BITS)), _FLOATS)
        return builder.fsub(above_one, _floats(1 - 2.0**-24))

    return _wide(types.int64), emit
