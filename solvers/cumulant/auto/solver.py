"""The method `auto`: exact where that fits, and otherwise the portfolio on what cannot be summed out."""

import math
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace

from cumulant.auto.judge import judged
from cumulant.errors import BudgetTooSmall
from cumulant.exact.solver import Prepared, prepare
from cumulant.numerics.kernels import clock
from cumulant.solving.extremes import extremes
from cumulant.solving.pausing import as_steps, is_large
from cumulant.solving.race import Runner, race
from cumulant.solving.steps import Step, Steps, Task, lifted, within
from cumulant.structure.locality import is_scattered, localise

_PATIENCE_SECONDS, _PATIENCE_PER_ENTRY = 0.03, 1e-7  # how long the first bracket waits for an exact answer
_SEARCH_SHARE = 0.4  # the most for finding a contraction: more makes more models exact, and the rest wider
_COUNTING_SHARE = 0.7  # of a single thread, for a search that is making progress: if it fails, the bounds have the rest
_ALONE_SHARE, _ALONE_SECONDS = 0.15, 2.0  # before the bounds start beside a search: they then have half of the memory
_OPENING_SHARE = 0.1  # of a long exact run's time, so that a cancel or a loose gap does not wait for it
_SHRINKING_SHARE = 0.25  # for summing the narrow components, which then need no bounds
_LONG_RUN = 10  # times the patience, from which an exact run opens with a bracket
_NEAR = 10  # times the budget, up to which a sum may come within it if only log Z is wanted
_MUCH_SMALLER = 0.7  # of the entries, under which the bounds do better without the barren variables
_OVERTIME = 3  # times the patience, that an opening may take to get both sides


def solve(task: Task) -> Steps:
    return judged(_steps(task))


def _steps(task: Task) -> Steps:
    if task.certificate:  # it must be about the graph as it is
        yield from _portfolio(task)
        return
    if is_large(task.graph):
        yield extremes(task.graph)  # the time may be up before the portfolio starts
    if is_scattered(task.graph):
        near = localise(task.graph)
        yield from lifted(_Attempt(replace(task, graph=near.graph)).steps(), near)
    else:
        yield from _Attempt(task).steps()


def _portfolio(task: Task) -> Steps:
    from cumulant.auto import portfolio  # a small exact question starts faster without its solvers

    yield from portfolio.solve(task)
    yield Step("auto", converged=True)


def _closed_forms(task: Task) -> Generator[Step, None, Task | None]:
    from cumulant.auto.lane import run_lane
    from cumulant.auto.specialists import CLOSED_FORMS

    return (yield from _first(run_lane(CLOSED_FORMS, "exact", task), task))


def _first(steps: Steps, task: Task) -> Generator[Step, None, Task | None]:
    """Steps that may answer a part of the task. Returns what is left of it."""
    from cumulant.auto.portfolio import is_precise

    with closing(steps):
        for step in steps:
            yield step
            if step.exact and step.converged:
                return None
            if step.exact or is_precise(step, task):
                task = _with_estimate_share(task, 1.0 if step.exact else 0.0)
    return task


def _bounds_alone(alone: Prepared, share: float) -> Steps:
    """The bracket, from the smaller graph that is enough for log Z."""
    rest, allowance = alone.simplified, alone.task.allowance
    task = replace(alone.task, graph=rest.graph, allowance=replace(allowance, memory=allowance.memory - rest.memory))
    for step in lifted(within(share * allowance.seconds_left(), _portfolio, _with_estimate_share(task, 0.0)), rest):
        yield Step(
            step.method, step.lower, step.upper, step.estimate if step.exact else None, step.exact, seconds=step.seconds
        )


def _with_estimate_share(task: Task, share: float) -> Task:
    return replace(task, options=replace(task.options, estimate_share=share))


class _Attempt:
    def __init__(self, task: Task, is_probed: bool = False) -> None:
        self._task, self._is_probed = task, is_probed
        self._patience = _PATIENCE_SECONDS + _PATIENCE_PER_ENTRY * (len(task.graph.tables) + len(task.graph.scopes))
        self._opened = is_probed

    def steps(self) -> Steps:
        task = self._task
        prepared = yield from self._prepare(task, _SEARCH_SHARE)
        if (yield from self._sum(prepared)):
            return
        if not self._is_probed:
            if (left := (yield from _closed_forms(task))) is None:
                return
            task = self._task = left
        if task.graph.has_zeros and not self._is_probed and (yield from self._without_impossible_states()):
            return
        yield from self._search(replace(prepared, task=task))

    def _search(self, prepared: Prepared) -> Steps:
        """A search that goes on for long keeps one thread, and the bounds start on the others in case it fails."""
        task, allowance = prepared.task, prepared.task.allowance
        is_shared = allowance.threads > 1
        half = replace(allowance, memory=allowance.memory / 2, threads=allowance.threads - 1)
        own = replace(task, allowance=replace(half, threads=1)) if is_shared else task
        due, has_ended = clock() + min(_ALONE_SHARE * allowance.seconds_left(), _ALONE_SECONDS), False

        def alone() -> Steps:
            nonlocal has_ended
            for step in search:
                yield step
                if is_shared and clock() > due:
                    return
            has_ended = True

        with closing(replace(prepared, task=own).by_search(1.0 if is_shared else _COUNTING_SHARE)) as search:
            if (left := (yield from _first(alone(), task))) is None:
                return
            if has_ended:
                yield from self._bound(replace(prepared, task=left))
                return
            bounds = self._bound(replace(prepared, task=replace(left, allowance=half)))
            yield from _first(race([Runner(search, lambda: 1), Runner(bounds, lambda: 1)], 2), task)

    def _bound(self, prepared: Prepared) -> Steps:
        task = prepared.task
        # Barren variables can go only when no belief is wanted, and no table need be kept.
        if task.wants != "log_z" and (not task.graph.is_pairwise or task.graph.has_zeros or _is_near(prepared)):
            alone = yield from self._prepare(replace(task, wants="log_z"), _SEARCH_SHARE / 2)
            if (yield from self._sum(alone)):
                task = _with_estimate_share(task, 1.0)  # only the beliefs are left to find
            elif alone.simplified.graph.entry_start[-1] < _MUCH_SMALLER * prepared.simplified.graph.entry_start[-1]:
                yield from _bounds_alone(alone, 1 - task.options.estimate_share)
                task = _with_estimate_share(task, 1.0)
        rest = prepared.simplified
        with suppress(BudgetTooSmall):
            rest = yield from prepared.shrink(_SHRINKING_SHARE * task.allowance.seconds_left())
        allowance = replace(task.allowance, memory=task.allowance.memory - rest.memory)
        yield from lifted(_portfolio(replace(task, graph=rest.graph, wants=rest.wants, allowance=allowance)), rest)

    def _without_impossible_states(self) -> Generator[Step, None, bool]:
        """Another attempt, if a SAT solver rules out states that pruning left. Whether there was one."""
        from cumulant.structure.feasible import without_impossible_states

        task = self._task
        if not self._opened:
            yield from self._opening(0.0)
        rest = yield from as_steps(without_impossible_states(task.graph, task.allowance), "auto")
        if rest is not None:
            yield from lifted(_Attempt(replace(task, graph=rest.graph), is_probed=True).steps(), rest)
        return rest is not None

    def _prepare(self, task: Task, share: float) -> Generator[Step, None, Prepared]:
        due = clock() + self._patience
        with closing(prepare(task, share)) as search:
            while True:
                try:
                    yield next(search)
                except StopIteration as end:
                    return end.value
                if not self._opened and clock() > due and not is_large(task.graph):
                    yield from self._opening(0.0)

    def _sum(self, prepared: Prepared) -> Generator[Step, None, bool]:
        """Whether it was done."""
        if not prepared.fits:
            return False
        seconds = prepared.needs.seconds
        if seconds > _LONG_RUN * self._patience:
            spare = self._task.allowance.seconds_left() - seconds
            yield from self._opening(min(_OPENING_SHARE * seconds, spare / 4))
        try:
            for step in prepared.run():
                yield replace(step, converged=step.converged and prepared.task.wants == self._task.wants)
        except BudgetTooSmall:
            return False
        return True

    def _opening(self, seconds: float) -> Steps:
        """The portfolio for `seconds`, or a little longer if that gives the first bracket."""
        self._opened = True
        has_lower = has_upper = False
        latest = clock() + _OVERTIME * self._patience

        def unfinished() -> bool:
            return not (has_lower and has_upper) and clock() < latest

        # What it finds in a hurry would be a poor start, so it shares nothing.
        apart = _with_estimate_share(replace(self._task, shared={}), 0.0)
        for step in within(max(seconds, self._patience / 2), _portfolio, apart, unfinished):
            if step.method != "extremes":
                has_lower, has_upper = has_lower or step.lower > -math.inf, has_upper or step.upper < math.inf
            yield step


def _is_near(prepared: Prepared) -> bool:
    allowance = prepared.task.allowance
    return prepared.needs.seconds < _NEAR * allowance.seconds_left()
