"""Limited-memory BFGS (Nocedal, 1980) as a generator, so that it can be stopped after any evaluation."""

from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from cumulant.numerics.kernels import Floats
from cumulant.solving.steps import Step

T = TypeVar("T")
Work = Generator[Step, None, T]  # steps for the driver, and then a result for the caller

HISTORY = 8
VECTORS = 2 * HISTORY + 8  # held at once, each as long as the position
_SHORTENINGS = 25
_LEAST_CURVATURE = 1e-6  # against the guess


@dataclass(frozen=True, eq=False)
class Point:
    position: Floats
    value: float
    noise: float  # how far rounding may have moved the value
    gradient: Floats
    curvature: Floats  # a positive guess at the Hessian's diagonal


P = TypeVar("P", bound=Point)


def minimise(
    evaluate: Callable[[Floats], Work[P]], point: P, done: Callable[[P], bool], reach: Floats | float = 4.0
) -> Work[P]:
    """Descend from `point` until `done`, which is asked once an iteration, or until no step helps.

    No coordinate moves further than `reach` in one step: one that hardly affects the value could go anywhere.
    """
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=HISTORY)
    while not done(point):
        direction = _within(reach, _direction(point, history), point.gradient)
        slope, length = float(direction @ point.gradient), 1.0
        if not slope < 0:
            break
        for _ in range(_SHORTENINGS):
            trial = yield from evaluate(point.position + length * direction)
            rise, end_slope = trial.value - point.value, float(direction @ trial.gradient)
            # Where rounding hides the fall, the slope still shows it (Hager and Zhang, 2005).
            if rise <= 1e-4 * length * slope or (rise <= point.noise and end_slope <= -0.8 * slope):
                break
            length *= min(max(slope / (slope - end_slope), 0.1), 0.5) if end_slope > 0 else 0.3
        else:
            if not history:
                break
            history.clear()
            continue
        step = trial.position - point.position
        # A little curvature everywhere keeps rounding from being magnified along flat directions.
        change = trial.gradient - point.gradient + _LEAST_CURVATURE * point.curvature * step
        if not step.any():
            break
        if (product := float(step @ change)) > 0:
            history.append((step, change, product))
        point = trial
    return point


@np.errstate(all="ignore")
def _within(reach: Floats | float, direction: Floats, gradient: Floats) -> Floats:
    """Clipped, or if that loses most of the slope, shortened."""
    clipped = np.clip(direction, -reach, reach)
    if clipped @ gradient <= 0.1 * (direction @ gradient):
        return clipped
    return direction / max(float(np.abs(direction / reach).max(initial=0)), 1.0)


@np.errstate(all="ignore")  # an overflow gives a direction that does not descend, which ends the search
def _direction(point: Point, history: deque[tuple[Floats, Floats, float]]) -> Floats:
    direction, shares = -point.gradient, []
    for step, change, product in reversed(history):
        shares.append(float(step @ direction) / product)
        direction -= shares[-1] * change
    direction /= point.curvature
    if history:
        _, change, product = history[-1]
        direction *= product / float(change @ (change / point.curvature))
    for (step, change, product), share in zip(history, reversed(shares), strict=True):
        direction += (share - float(change @ direction) / product) * step
    return direction
