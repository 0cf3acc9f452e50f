"""Minimising a `Dual`, and telling from the way that ends where the means lie."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cumulant.duality.dual import TOLERANCE, Dual, DualPoint
from cumulant.duality.hessian import Hessian, conjugate_gradient
from cumulant.numerics.kernels import Floats
from cumulant.solving import lbfgs
from cumulant.solving.lbfgs import Work

Evaluate = Callable[[Floats], Work[DualPoint]]

MATCHED = 1e-13  # a residual at the level of rounding
_PATIENCE = 20  # iterations in which the residual should halve
_NEWTON_FROM_THE_START = 48  # coordinates: with more, L-BFGS gets near for less than the Hessians cost
_NEWTON_STEPS = 300
_RADIUS_FACTOR = 4.0  # by which the trust radius shrinks or grows: a larger one adapts sooner, and overshoots more
_SUFFICIENT_DECREASE = 1e-4  # Armijo's: the part of the predicted fall that a step must achieve
_PROGRESS = 0.9  # a gradient that shrinks less than this suggests that the means are outside
_LOOSEST, _TIGHTEST = 0.1, 1e-3  # relative accuracy of a Newton step: tighter takes more products and fewer steps
_LARGEST_PUSH = 1e-4  # means nearer than this to the boundary may be told from it, and farther ones need not be


@dataclass
class Outside(Exception):
    """The means are proved to be outside the relaxation's domain, and so outside the realizable set."""

    direction: Floats


def check_direction(dual: Dual, direction: Floats) -> Work[None]:
    if (yield from dual.separates(direction)):
        theta = dual.theta(direction)
        raise Outside(theta / np.abs(theta).max())


def match(dual: Dual, evaluate: Evaluate, start: Floats, goal: float = MATCHED) -> Work[DualPoint]:
    """The point whose means are the target, to within `goal` or as nearly as they can be."""
    point, has_hessian = (yield from evaluate(start)), dual.relaxation.lanes > 0
    if np.abs(dual.target).max(initial=0) > 1e4:  # far outside, perhaps, where a step would overflow
        yield from check_direction(dual, -point.gradient)
    if dual.size > _NEWTON_FROM_THE_START or not has_hessian:
        point = yield from approach(dual, evaluate, point, goal, patient=not has_hessian)
    return (yield from newton(dual, evaluate, point, goal)) if has_hessian else point


def approach(dual: Dual, evaluate: Evaluate, point: DualPoint, goal: float, patient: bool) -> Work[DualPoint]:
    """L-BFGS, which needs no Hessian. Unless `patient`, it ends once the residual is slow to fall."""
    residuals = []

    def is_negative(point: DualPoint) -> bool:
        """No entropy is, so the position may be a separating direction."""
        return dual.base is dual.support and point.value < -point.noise

    def done(point: DualPoint) -> bool:
        residuals.append(point.residual)
        slow = 2 * min(residuals) > min(residuals[:-_PATIENCE], default=np.inf)
        return point.residual <= goal or is_negative(point) or (slow and (point.residual <= TOLERANCE or not patient))

    point = yield from lbfgs.minimise(evaluate, point, done, dual.reach)
    if is_negative(point):
        yield from check_direction(dual, point.position)
    return point


def newton(dual: Dual, evaluate: Evaluate, point: DualPoint, goal: float) -> Work[DualPoint]:
    """Newton's method, damped so that a step is about `radius` at most, until the residual is `goal`.

    On the boundary each step divides the residual by e. Outside, the steps line up with a separating direction.
    """
    radius = _RADIUS_FACTOR
    for _ in range(_NEWTON_STEPS):
        if point.residual <= goal:
            break
        hessian = yield from Hessian.of(dual, dual.base + dual.matrix @ point.position)
        length = float(np.linalg.norm(point.gradient))
        accuracy = max(min(_LOOSEST, length**0.5), _LOOSEST * goal / length, _TIGHTEST)
        while True:
            step = yield from hessian.solve(
                -point.gradient, point.residual / radius, accuracy, point.variance, 8 * radius
            )
            trial = yield from evaluate(point.position + step)
            rise, shrinks = trial.value - point.value, np.linalg.norm(trial.gradient) < _PROGRESS * length
            if not shrinks and point.residual <= TOLERANCE:
                return point
            is_level = rise <= point.noise and (shrinks or step @ trial.gradient <= 0)
            if is_level or rise <= _SUFFICIENT_DECREASE * (step @ point.gradient):
                break
            radius = min(radius, float(np.abs(step).max())) / _RADIUS_FACTOR
            if radius < 1e-12:
                return point
        if not shrinks:
            yield from check_direction(dual, step)
        point, radius = trial, min(max(radius, _RADIUS_FACTOR * float(np.abs(step).max()), 2.0), 1e12)
    return point


def is_interior(dual: Dual, point: DualPoint) -> Work[bool]:
    """Whether matched means can still be matched after a small push away from those of the uniform distribution."""
    floor, pushed = max(point.residual, MATCHED), copy.copy(dual)
    pushed.base = dual.support
    uniform = yield from pushed.evaluate(np.zeros(dual.size))
    # The rarer a slot is under the uniform distribution, the nearer that is to the face where the slot is empty.
    push = min(300 * floor / uniform.beliefs.min(initial=1, where=uniform.beliefs > 0), _LARGEST_PUSH)
    pushed.base, pushed.target = dual.base, dual.target - push * uniform.gradient
    try:
        end = yield from match(pushed, pushed.evaluate, point.position, 10 * floor)
    except Outside:
        return False
    return end.residual <= 10 * floor


def least_norm(dual: Dual, theta: Floats, uniform: Hessian) -> Work[Floats]:
    """The shortest θ with the same distribution: it has no part in the span of the flat directions' θ parts."""
    relative = dual.scale.min(initial=1e300) / dual.scale

    def onto_flat(vector: Floats) -> Work[Floats]:
        return relative * (yield from uniform.flat_part(dual.padded(relative * vector)))[: dual.count]

    if uniform.eigen is not None:
        basis = uniform.flat_basis()[: dual.count]
        left, sizes, _ = np.linalg.svd(basis, full_matrices=False)
        span, _ = np.linalg.qr(relative[:, None] * left[:, sizes > 1e-7])
        return theta - span @ (theta @ span)
    image = yield from onto_flat(theta)
    return theta - (yield from conjugate_gradient(onto_flat, image, 1e-8 * float(np.linalg.norm(relative**2 * theta))))
