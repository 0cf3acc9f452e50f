"""Both bounds and the estimates, side by side, for a graph that is too wide to sum."""

import math
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from cumulant.auto import lower, upper
from cumulant.auto.judge import Judge
from cumulant.auto.race import Runner, race
from cumulant.errors import BudgetTooSmall
from cumulant.methods.bethe import solver as bethe
from cumulant.methods.kikuchi import solver as kikuchi
from cumulant.methods.mean_field import solver as mean_field
from cumulant.methods.naive_mean_field.ascent import MeanField
from cumulant.methods.naive_mean_field.fit import Record
from cumulant.methods.trw import solver as trw
from cumulant.numerics.kernels import clock
from cumulant.solving.extremes import extremes
from cumulant.solving.steps import Allowance, Solver, Step, Steps, Task, within

_LOWER_MEMORY, _ESTIMATE_MEMORY = 0.35, 0.1  # shares; the upper bound has the rest
_ESTIMATE_TIME = 0.15  # beside the two bounds' shares, which sum to 1
_LEAST_SHARE = 0.25  # of a thread that both bounds need: the slower side may be building something better
_WARM_UP_SECONDS, _WARM_UP_PER_STATE = 0.01, 1.5e-7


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
    judge = Judge()
    if not task.certificate:
        yield judge.review(extremes(task.graph))
    for stage in (_side_by_side, _in_turn)[: 1 if task.certificate else 2]:
        with closing(stage(task)) as steps:
            for step in steps:
                yield judge.review(step)


def _side_by_side(task: Task) -> Steps:
    """Each with a share of the memory. It ends early if that share is what holds the upper bound back."""
    whole, below, above, began = task.allowance, _Side(), _Side(), clock()

    def seconds_left() -> float:
        """Solvers time their passes by this, so it must not follow their changing shares of a single thread."""
        return whole.seconds_left() * (1.0 if whole.threads > 1 else 0.5)

    def runner(solver: Solver, memory: float, threads: int, share: Callable[[], float]) -> Runner:
        allowance = Allowance(memory * whole.memory, max(threads, 1), seconds_left)
        return Runner(_if_it_fits(solver)(replace(task, allowance=allowance)), share)

    # On a large graph the warm-up is all the message passing that there is time for.
    has_estimates = _warm_up_seconds(task) < 0.05 * whole.seconds_left()
    upper_solver = trw.solve if task.certificate else upper.solve
    upper_memory = 1 - _LOWER_MEMORY - _ESTIMATE_MEMORY * has_estimates
    runners = [
        runner(_lower_side, _LOWER_MEMORY, whole.threads // 2, lambda: below.share(above)),
        runner(upper_solver, upper_memory, whole.threads - whole.threads // 2, lambda: above.share(below)),
    ]
    if has_estimates:
        window = min(whole.seconds_left() / 4, 4 + 20 * _warm_up_seconds(task))
        runners.append(runner(partial(_estimates, window), _ESTIMATE_MEMORY, 1, lambda: _ESTIMATE_TIME))
        runners[-1].service = 5 * _warm_up_seconds(task) / _ESTIMATE_TIME  # the bounds come first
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
    yield from within(task.allowance.seconds_left() / 2, _if_it_fits(upper.solve, warns=True), task)
    yield from _if_it_fits(_lower_side, warns=True)(task)


def _if_it_fits(solver: Solver, warns: bool = False) -> Solver:
    def guarded(task: Task) -> Steps:
        try:
            yield from solver(task)
        except BudgetTooSmall:
            if warns or task.certificate:
                yield Step("auto", warnings=("A method was left out for want of memory. Raise budget.memory_mb.",))

    return guarded


def _warm_up_seconds(task: Task) -> float:
    graph = task.graph
    return _WARM_UP_SECONDS + _WARM_UP_PER_STATE * len(graph.scopes) * len(graph.unary) / max(graph.variable_count, 1)


def _lower_side(task: Task) -> Steps:
    """A q fits best when it starts from BP's beliefs."""
    share, last = 0.2 if lower.can_grow(task) else 0.65, None
    seconds = min(_warm_up_seconds(task), share * task.allowance.seconds_left())
    if seconds > 0.1 and not task.graph.has_zeros:  # too long to go without a bound
        yield from MeanField(task).run(task.graph.unary, task.graph.unary_beliefs(), Record(task), sweeps=1)
    for step in within(seconds, _if_it_fits(bethe.solve), task):
        last = step if step.beliefs else last
        yield Step(step.method, lower=-math.inf if task.certificate else step.lower)
    if last is not None and last.beliefs is not None:
        beliefs = last.beliefs()
        last = step = replace(last, beliefs=lambda: beliefs, lower=-math.inf)  # which frees the messages
        task = replace(task, start=beliefs.variables)
        yield step
    yield from (mean_field if task.certificate else lower).solve(task)


def _estimates(seconds: float, task: Task) -> Steps:
    """Each method has that long on the clock, of which it runs for its share."""
    for solver in (bethe.solve, kikuchi.solve):
        with suppress(BudgetTooSmall):
            for step in within(seconds, solver, task):
                yield replace(step, lower=-math.inf) if task.certificate else step
