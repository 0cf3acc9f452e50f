"""The margin that keeps a bound true in floating point. docs/rounding.md has the argument."""

import math

EPSILON = 2.0**-52  # twice the error of one rounding: the spare half covers second-order terms and the margin's own


def margin(magnitude: float, value: float, roundings: float) -> float:
    """How far a log Z near `value` can move when each term passes through at most `roundings` roundings.

    `magnitude` is `Graph.magnitude`, or any number that is at least log |X| plus the sizes of the terms' peaks.
    """
    return roundings * EPSILON * (2 * magnitude + (abs(value) if math.isfinite(value) else 0.0))
