"""Numbers in kernels as the sum of two doubles, for sums that cancel (Dekker, 1971). Never in a vector kernel."""

from typing import Any

from numba import types

from cumulant.numerics.kernels import inner
from cumulant.numerics.lanes import intrinsic

Pair = tuple[float, float]
ERROR = 2.0**-102  # of an operation: beside its result for a product or quotient, and beside its terms for a sum


@intrinsic
def _fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return types.float64(*[types.float64] * 3), lambda context, builder, signature, arguments: builder.fma(*arguments)


@inner
def add(a: Pair, b: Pair) -> Pair:
    high = a[0] + b[0]
    part = high - a[0]
    low = (a[0] - (high - part)) + (b[0] - part) + (a[1] + b[1])
    return high + low, low - ((high + low) - high)


@inner
def times(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    low = _fma(a[0], b[1], _fma(a[1], b[0], _fma(a[0], b[0], -high)))
    return high + low, low - ((high + low) - high)


@inner
def divide(a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    return add((first, 0.0), (add(a, times((-first, 0.0), b))[0] / b[0], 0.0))
