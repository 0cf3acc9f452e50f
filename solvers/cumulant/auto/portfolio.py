"""The lanes of the specialists, side by side, for a graph that is too wide to sum."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from cumulant.auto import warm_up
from cumulant.auto.judge import Judge
from cumulant.auto.lane import run_lane
from cumulant.auto.race import Runner, race
from cumulant.auto.specialists import SPECIALISTS
from cumulant.numerics.kernels import clock
from cumulant.solving.diagnostics import Gives
from cumulant.solving.extremes import extremes
from cumulant.solving.steps import Allowance, Steps, Task, within

_LOWER_MEMORY, _ESTIMATE_MEMORY = 0.35, 0.1  # shares; the upper bound has the rest
_ESTIMATE_TIME = 0.15  # beside the two bounds' shares, which sum to 1
_LEAST_SHARE = 0.25  # of a thread that both bounds need: the slower side may be building something better
_HEAD_START = 5  # warm-ups by which the bounds lead the estimates: more gives a first bracket sooner
_FEWEST_WARM_UPS = 20  # in a budget of fewer, the warm-up is all the message passing that there is time for


class _Side:
    """One bound's progress."""

    def __init__(self) -> None:
        self._history: list[tuple[float, float]] = []

    def note(self, bound: float) -> None:
        if math.isfinite(bound) and (not self._history or bound > self._history[-1][1]):
            self._history.append((clock(), bound))

    @property
    def has_bound(self) -> bool:
        return bool(self._history)

    def share(self, other: "_Side") -> float:
        """Of the time that the two sides get."""
        own, total = self._gain(), self._gain() + other._gain()
        return min(max(own / total, _LEAST_SHARE), 1 - _LEAST_SHARE) if total else 0.5

    def _gain(self) -> float:
        """How far it rose in the later half of its time."""
        if not self._history:
            return 0.0
        middle = max((self._history[0][0] + clock()) / 2, self._history[0][0])
        return self._history[-1][1] - next(bound for moment, bound in reversed(self._history) if moment <= middle)


def solve(task: Task) -> Steps:
    """If a certificate is wanted, only the methods that give one take part."""
    judge, findings = Judge(), task.findings
    if not task.certificate:
        yield judge.review(extremes(task.graph))
    for stage in (_side_by_side, _in_turn)[: 1 if task.certificate else 2]:
        with closing(stage(task)) as steps:
            for step in steps:
                findings.lower, findings.upper = max(findings.lower, step.lower), min(findings.upper, step.upper)
                yield judge.review(step)


def lane(gives: Gives, task: Task, warns: bool = False) -> Steps:
    with closing(run_lane(SPECIALISTS, gives, task, warns)) as steps:
        for step in steps:  # an estimate's own bound has no certificate
            yield replace(step, lower=-math.inf) if task.certificate and gives == "estimate" else step


def _side_by_side(task: Task) -> Steps:
    """Each with a share of the memory. It ends early if that share is what holds the upper bound back."""
    whole, below, above, began = task.allowance, _Side(), _Side(), clock()

    def seconds_left() -> float:
        """Solvers time their passes by this, so it must not follow their changing shares of a single thread."""
        return whole.seconds_left() * (1.0 if whole.threads > 1 else 0.5)

    def runner(gives: Gives, memory: float, threads: int, share: Callable[[], float]) -> Runner:
        allowance = Allowance(memory * whole.memory, max(threads, 1), seconds_left)
        return Runner(lane(gives, replace(task, allowance=allowance)), share)

    has_estimates = _FEWEST_WARM_UPS * warm_up.seconds(task) < whole.seconds_left()
    upper_memory = 1 - _LOWER_MEMORY - _ESTIMATE_MEMORY * has_estimates
    runners = [
        runner("lower", _LOWER_MEMORY, whole.threads // 2, lambda: below.share(above)),
        runner("upper", upper_memory, whole.threads - whole.threads // 2, lambda: above.share(below)),
    ]
    if has_estimates:
        runners.append(runner("estimate", _ESTIMATE_MEMORY, 1, lambda: _ESTIMATE_TIME))
        runners[-1].service = _HEAD_START * warm_up.seconds(task) / _ESTIMATE_TIME
    with closing(race(runners, whole.threads)) as steps:
        for step in steps:
            below.note(step.lower)
            above.note(-step.upper)
            yield step
            rest_is_done = all(each.has_ended for each in runners[1:]) and not task.certificate
            if rest_is_done and whole.seconds_left() > 2 * (clock() - began) and below.has_bound:
                return


def _in_turn(task: Task) -> Steps:
    """Each bound with all the memory."""
    yield from within(task.allowance.seconds_left() / 2, lambda half: lane("upper", half, warns=True), task)
    yield from lane("lower", task, warns=True)
