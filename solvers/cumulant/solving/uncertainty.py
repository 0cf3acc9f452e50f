"""How far off an estimate may be. An error is half the width of a 95% interval, and None where nothing measured it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.numerics.kernels import Floats, IntRows, Ints

_NORMAL = 1.96  # standard errors in a 95% interval


class Samples(NamedTuple):
    """Weighted joint states. The weights sum to 1, and rows of different replicas are independent."""

    rows: IntRows
    weights: Floats
    replica: Ints


class Moments(NamedTuple):
    """Of the log-weight."""

    mean: float
    mean_error: float | None
    variance: float
    variance_error: float | None


def deviation(value: NDArray | float, copy: NDArray | float) -> float:
    return float(np.abs(np.subtract(copy, value)).max(initial=0.0))


def prediction_limit(deviations: Sequence[float]) -> float | None:
    """What one more deviation of the same kind stays under 95% of the time.

    The largest of many independent errors varies little, and a single error is half-normal. A limit from the mean and
    the spread suits both, where one from each entry's own variance would be several times too wide for the first.
    """
    if len(deviations) < 2:
        return _NORMAL * deviations[0] if deviations else None
    student = _NORMAL * (1 + 2 / (len(deviations) - 1))  # near Student's t, and the skew of a maximum besides
    return float(np.mean(deviations) + student * np.std(deviations, ddof=1))


def largest_error(value: NDArray | float, copies: Iterable[NDArray | float]) -> float | None:
    """The error of the worst entry, from copies of `value` that are each displaced by about a standard error."""
    return prediction_limit([deviation(value, copy) for copy in copies])
