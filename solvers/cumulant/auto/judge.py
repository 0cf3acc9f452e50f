"""Which method's estimate and beliefs to report: seldom those of the method with the best bound.

A measured error decides, and is widened where another measurement or the bracket contradicts it. Among methods that
measure none, the one whose value of log Z seems nearest the truth is taken to have the best beliefs.
"""

import math
from contextlib import closing
from dataclasses import replace

from cumulant.solving.steps import Estimate, Step, Steps

# These rank the methods that measure no error, and are never reported.
# The usual error of an estimate, as a share of the bracket's width: once its messages have settled, and before.
_USUAL_ERROR = {"kikuchi": (0.02, 0.25), "bethe": (0.1, 0.2)}
_OTHERS_ERROR = (0.15, 0.15)
_USUAL_TRUTH = 0.3  # where it lies in the bracket
_SETTLED_RESIDUAL = 1e-3
_USELESS_BELIEF_ERROR = 0.3  # from which a measured belief is no better than an unmeasured one
_REFUTING = 1.5  # times an error, which chance passes once in 300 times
_VAST = 1e300


def judged(steps: Steps) -> Steps:
    judge = Judge()
    with closing(steps):
        yield from map(judge.review, steps)


class Judge:
    """Follows the steps of several methods, and gives each the estimate and beliefs of the most trusted so far."""

    def __init__(self) -> None:
        self.lower, self.upper = -math.inf, math.inf
        self._estimates: dict[str, Step] = {}
        self._beliefs: dict[str, Step] = {}

    def review(self, step: Step) -> Step:
        self.lower, self.upper = max(self.lower, step.lower), min(self.upper, step.upper)
        if step.exact or not step.has_news:
            return step
        if step.estimate is not None and not _has_restarted(step, self._estimates.get(step.method), "error"):
            self._estimates[step.method] = replace(step, beliefs=None, perturbed=None, samples=None, certificate=None)
        if step.beliefs is not None and not _has_restarted(step, self._beliefs.get(step.method), "belief_error"):
            self._beliefs[step.method] = step
        estimate = self._best_estimate()
        best = min(
            map(self._unless_refuted, self._beliefs.values()), key=lambda each: self._rank(each, estimate), default=step
        )
        return replace(
            step, best_estimate=estimate, beliefs=best.beliefs, belief_error=best.belief_error,
            perturbed=best.perturbed, belief_source=best.method, samples=None,
        )  # fmt: skip

    def _best_estimate(self) -> Estimate | None:
        values = [(step.estimate, step) for step in self._estimates.values() if step.estimate is not None]
        measured = [self._checked(value, step.error, step.method) for value, step in values if step.error is not None]
        if measured:
            (error, value, source), *others = sorted(measured)
            distances = [abs(value - other) for own, other, _ in others if abs(value - other) > error + _REFUTING * own]
            return Estimate(value, max([error, *distances]), source)
        if not values:
            return None
        value, step = min(values, key=lambda each: self._guessed_error(each[1], None))
        return Estimate(value, None, step.method)

    def _unless_refuted(self, step: Step) -> Step:
        """A run whose log Z the bracket or another measurement rules out has missed weight, so its beliefs may have."""
        if step.estimate is None or step.error is None or step.belief_error is None:
            return step
        distances = [abs(step.estimate - self._inside(step.estimate))]
        for other in self._estimates.values():
            if other.estimate is not None and other.error is not None:
                distances.append(abs(step.estimate - other.estimate) - _REFUTING * other.error)
        if (distance := max(distances)) <= _REFUTING * step.error:
            return step
        return replace(step, belief_error=min(step.belief_error + distance, 1.0), perturbed=None)

    def _checked(self, value: float, error: float, source: str) -> tuple[float, float, str]:
        """An interval that misses the bracket has shown that it is off by at least the distance."""
        distance = abs(value - self._inside(value))
        return error if distance <= error else error + distance, self._inside(value), source

    def _inside(self, value: float) -> float:
        return min(max(value, self.lower), self.upper)

    def _rank(self, step: Step, estimate: Estimate | None) -> tuple[float, float]:
        measured = math.inf if step.belief_error is None else step.belief_error
        return min(measured, _USELESS_BELIEF_ERROR), self._guessed_error(step, estimate)

    def _guessed_error(self, step: Step, best: Estimate | None) -> float:
        """Of the step's value of log Z."""
        width = min(self.upper - self.lower, _VAST)
        truth, known = self.lower + _USUAL_TRUTH * width, None
        if best is not None and best.error is not None:
            truth, known = best.value, best.error
        if step.estimate is None:
            error = truth - step.lower if step.lower > -math.inf else step.upper - truth
            return error if math.isfinite(error) else _VAST
        usual = _USUAL_ERROR.get(step.method, _OTHERS_ERROR)[not _has_settled(step)]
        if known is None:
            return abs(step.estimate - self._inside(step.estimate)) + usual * width
        return max(abs(step.estimate - truth) - known, 0.0) + usual * min(width, (truth - self.lower) / _USUAL_TRUTH)


def _has_restarted(step: Step, earlier: Step | None, error: str) -> bool:
    """Whether a method has begun again, and is not yet back where it was."""
    if earlier is None:
        return False
    if step.estimate is None:
        return step.lower < earlier.lower or step.upper > earlier.upper
    if step.iterations < earlier.iterations and (old := getattr(earlier, error)) is not None:
        return getattr(step, error) is None or getattr(step, error) > old
    return earlier.converged and not step.converged


def _has_settled(step: Step) -> bool:
    return step.converged or (step.residual is not None and step.residual < _SETTLED_RESIDUAL)
