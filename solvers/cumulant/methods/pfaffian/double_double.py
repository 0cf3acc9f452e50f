"""2 × 2 blocks of numbers that are each the sum of two doubles (Dekker, 1971). A kernel must keep their sums' order."""

from typing import Any

from numba import types

from cumulant.numerics.kernels import Floats, inlined, inner, u
from cumulant.numerics.lanes import intrinsic

Number = tuple[float, float]  # the second is below the last digit of the first
Block = tuple[Number, Number, Number, Number]  # by rows
EPSILON = 2.0**-100  # `add_product` is off by under 2⁻¹⁰² of the sizes of its two terms
NOTHING = 0.0, 0.0
ZERO = NOTHING, NOTHING, NOTHING, NOTHING


@intrinsic
def _fused(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c, rounded once."""
    return types.float64(*[types.float64] * 3), lambda context, builder, signature, arguments: builder.fma(*arguments)


@inner
def _two_sum(a: float, b: float) -> Number:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inner
def add_product(a: Number, b: Number, c: Number) -> Number:
    product = b[0] * c[0]
    rest = _fused(b[1], c[0], _fused(b[0], c[1], _fused(b[0], c[0], -product)))
    high, low = _two_sum(a[0], product)
    return _two_sum(high, low + a[1] + rest)


@inner
def minus(a: Number) -> Number:
    return -a[0], -a[1]


@inlined
def get(values: Floats, at: int) -> Block:
    v, k = values, 8 * at
    return (v[u(k)], v[u(k + 4)]), (v[u(k + 1)], v[u(k + 5)]), (v[u(k + 2)], v[u(k + 6)]), (v[u(k + 3)], v[u(k + 7)])


@inlined
def put(values: Floats, at: int, a: Block) -> None:
    v, k = values, 8 * at
    (v[u(k)], v[u(k + 4)]), (v[u(k + 1)], v[u(k + 5)]), (v[u(k + 2)], v[u(k + 6)]), (v[u(k + 3)], v[u(k + 7)]) = a


@inlined
def _add_dot(a: Number, b: Number, c: Number, d: Number, e: Number, is_long: bool) -> Number:
    if is_long:
        return add_product(add_product(a, b, c), d, e)
    return _fused(d[0], e[0], _fused(b[0], c[0], a[0])), 0.0


@inlined
def add_times(a: Block, b: Block, c: Block, is_long: bool) -> Block:
    """a + b c. Unless `is_long`, in plain doubles."""
    return (
        _add_dot(a[0], b[0], c[0], b[1], c[2], is_long), _add_dot(a[1], b[0], c[1], b[1], c[3], is_long),
        _add_dot(a[2], b[2], c[0], b[3], c[2], is_long), _add_dot(a[3], b[2], c[1], b[3], c[3], is_long),
    )  # fmt: skip


@inner
def negated(a: Block) -> Block:
    return minus(a[0]), minus(a[1]), minus(a[2]), minus(a[3])


@inner
def transposed(a: Block) -> Block:
    return a[0], a[2], a[1], a[3]


@inner
def inverse(a: Block, is_long: bool) -> Block:
    determinant = add_product(add_product(NOTHING, a[0], a[3]), minus(a[1]), a[2])
    guess = 1 / determinant[0], 0.0
    scale = add_product(guess, guess, add_product((1.0, 0.0), minus(determinant), guess))  # a step of Newton's method
    return add_times(ZERO, (a[3], minus(a[1]), minus(a[2]), a[0]), (scale, NOTHING, NOTHING, scale), is_long)


@inner
def size(a: Block) -> float:
    return abs(a[0][0]) + abs(a[1][0]) + abs(a[2][0]) + abs(a[3][0])
