"""Which method's estimate and beliefs to report: seldom those of the method with the best bound.

A method whose value of log Z is nearer the truth is taken to have the better beliefs. Samples from the best q say
roughly where the truth is. Until there are some, each method is trusted as far as it usually deserves.
"""

import math
from dataclasses import replace

from cumulant.solving.steps import Estimate, Step

# The usual error of an estimate, as a share of the bracket's width: once its messages have settled, and before.
_USUAL_ERROR = {"kikuchi": (0.02, 0.25), "bethe": (0.1, 0.2)}
_TRUTH = 0.3  # where it usually lies in the bracket


class Judge:
    """Follows the steps of several methods, and gives each the estimate and beliefs of the most trusted so far."""

    def __init__(self) -> None:
        self.lower, self.upper = -math.inf, math.inf
        self._latest: dict[str, Step] = {}
        self._sampled: tuple[float, float] | None = None  # a value and its error

    def review(self, step: Step) -> Step:
        self.lower, self.upper = max(self.lower, step.lower), min(self.upper, step.upper)
        if step.exact or not step.has_news:
            return step
        if step.standard_error is not None and step.estimate is not None:
            if step.lower >= self.lower:  # they are from the best q
                self._sampled = self._inside(step.estimate), step.standard_error
        elif step.beliefs is not None and not _is_worse(step, self._latest.get(step.method)):
            self._latest[step.method] = step
        best = min(self._latest.values(), key=self._error, default=step)
        value = self._value(best)
        return replace(
            step, beliefs=best.beliefs, best_estimate=None if value is None else Estimate(value, None, best.method)
        )

    def _inside(self, value: float) -> float:
        return min(max(value, self.lower), self.upper)

    def _value(self, best: Step) -> float | None:
        if self._sampled is not None:
            agrees = best.estimate is not None and _has_settled(best) and not self._disagreement(best.estimate)
            return best.estimate if agrees else self._sampled[0]
        if best.estimate is not None:
            return best.estimate
        if math.isfinite(self.upper - self.lower):
            return self.lower + _TRUTH * (self.upper - self.lower)
        return next((bound for bound in (self.lower, self.upper) if math.isfinite(bound)), None)

    def _error(self, step: Step) -> float:
        width = min(self.upper - self.lower, 1e300)
        if step.estimate is None:
            truth = self.lower + _TRUTH * width if self._sampled is None else self._inside(self._sampled[0])
            error = truth - step.lower if step.lower > -math.inf else step.upper - truth
            return error if math.isfinite(error) else 1e300
        usual = _USUAL_ERROR.get(step.method, _USUAL_ERROR["bethe"])[not _has_settled(step)]
        if self._sampled is None:
            return abs(step.estimate - self._inside(step.estimate)) + usual * width
        value, error = self._sampled
        return self._disagreement(step.estimate) + 3 * usual * (self._inside(value) - self.lower + error)

    def _disagreement(self, estimate: float) -> float:
        """With the samples. They show nothing of the weight that q misses, so they tend to fall short."""
        assert self._sampled is not None
        value, error = self._inside(self._sampled[0]), self._sampled[1]
        return max(self._inside(value - error) - estimate, estimate - self._inside(value + 4 * error), 0.0)


def _is_worse(step: Step, earlier: Step | None) -> bool:
    """Whether a method has started again, and is not yet back where it was."""
    if earlier is None or step.estimate is not None:
        return earlier is not None and earlier.converged and not step.converged
    return step.lower < earlier.lower or step.upper > earlier.upper


def _has_settled(step: Step) -> bool:
    return step.converged or (step.residual is not None and step.residual < 1e-3)
