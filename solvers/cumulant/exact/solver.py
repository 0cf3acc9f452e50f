"""The method `exact`, and its stages: `prepare` says what a run would take, and `shrink` solves what it can."""

import math
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.exact import spreading
from cumulant.exact.contraction.tiles import LOG_SUM
from cumulant.exact.parts import Joined, Part, split
from cumulant.exact.planning import search
from cumulant.exact.planning.needs import MOMENT, Needs, goal_for
from cumulant.exact.planning.search import Contraction
from cumulant.exact.simplify.reduction import Simplified, simplify_steps
from cumulant.exact.summing import Sum
from cumulant.model.graph import Beliefs, Graph
from cumulant.solving import costs
from cumulant.solving.journal import LocalJournal, Workers
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Allowance, Step, Steps, Task, lift, lifted

_NARROW_SHARE = 0.05  # of the time, for eliminating components before a search: a failed one does not pass them on
_COUNTING_SHARE = 0.9  # the rest is for refusing in time


@dataclass(frozen=True, eq=False)
class _Job:
    part: Part
    contraction: Contraction | None
    needs: Needs


@dataclass(frozen=True, eq=False)
class Prepared:
    task: Task
    simplified: Simplified
    jobs: tuple[_Job, ...]

    @property
    def needs(self) -> Needs:
        each = [job.needs for job in self.jobs]
        memory = max(needs.memory for needs in each) + self.simplified.memory
        return Needs(max(needs.width for needs in each), memory, sum(needs.seconds for needs in each))

    @property
    def fits(self) -> bool:
        """Whether `run` should end within the task's memory and the time that is left now."""
        return all(job.contraction is not None for job in self.jobs) and self.needs.within(self.task.allowance)

    def seconds_as_job(self, workers: Workers) -> Pausing[float]:
        allowance, seconds = replace(self._allowance, journal=LocalJournal(workers)), 0.0
        goal = goal_for(self.simplified.wants, allowance, 0.5)
        for job in self.jobs:
            if job.contraction is None or job.needs.memory > allowance.memory:
                seconds += job.needs.seconds / spreading.speedup(allowance)
            else:
                divided = yield from spreading.divided(job.part.graph, job.contraction, goal, allowance)
                seconds += spreading.needs(job.part.graph, divided, allowance).seconds
        return seconds

    def run(self) -> Steps:
        """Raises `BudgetTooSmall` unless it fits: at once, or on finding that the weights are too extreme for it."""
        if not self.fits:
            raise self.needs.refusal(self.task.allowance)
        rest = yield from self.shrink(math.inf)
        empty = Beliefs(np.empty(0), np.empty(0))
        value, beliefs = rest.graph.constant, None if self.task.wants == "log_z" else lambda: empty
        yield lift(Step("exact", value, value, value, exact=True, converged=True, beliefs=beliefs), rest)

    def by_search(self, share: float) -> Steps:
        """The narrow components by elimination and the rest by search, for at most a `share` of the time."""
        if not self.task.graph.has_zeros:
            return
        from cumulant.exact.search import solver as counting  # a small exact question starts faster without it

        task, rest = self.task, Simplified(self.task.graph, self.task.wants)
        # The beliefs of factors cost a search far more than simplifying saves it.
        is_simplified = self.simplified.wants == task.wants
        if not counting.applies(self.simplified.graph if is_simplified else task.graph, self._allowance):
            return
        if is_simplified:
            rest = self.simplified
            with suppress(BudgetTooSmall):
                rest = yield from self.shrink(_NARROW_SHARE * task.allowance.seconds_left())
        kept = (1 - share) * min(task.allowance.seconds_left(), 1e300)
        allowance = replace(self._allowance, seconds_left=lambda: task.allowance.seconds_left() - kept)
        yield from lifted(counting.solve(replace(task, graph=rest.graph, allowance=allowance)), rest)

    def shrink(self, seconds: float) -> Generator[Step, None, Simplified]:
        """Solve the components that fit in `seconds`, cheapest first. The rest is left for other methods."""
        allowance, solved = self._allowance, []
        for job in sorted(self.jobs, key=lambda job: job.needs.seconds):
            if job.contraction is not None and job.needs.memory <= allowance.memory and job.needs.seconds <= seconds:
                seconds -= job.needs.seconds
                solved.append((job.part, (yield from as_steps(self._sum(job.part.graph, job.contraction)))))
        joined = Joined(self.simplified.graph, solved)
        return self.simplified.then(Simplified(joined.graph, self.simplified.wants, (joined,)))

    @property
    def _allowance(self) -> Allowance:
        return replace(self.task.allowance, memory=self.task.allowance.memory - self.simplified.memory)

    def _sum(self, graph: Graph, contraction: Contraction) -> Pausing[Sum]:
        allowance = self._allowance
        result = yield from spreading.sum_slices(contraction, graph, allowance, linear=True)
        if result is None:
            if contraction.seconds(allowance.threads, LOG_SUM) > MOMENT:
                goal = goal_for(self.simplified.wants, allowance, 0.25, matrices=False)
                other = yield from search.search(graph, goal, search.record_of(graph, matrices=False))
                if other is not None and other.memory(allowance.threads) <= allowance.memory:
                    contraction = min(contraction, other, key=lambda each: each.seconds(allowance.threads, LOG_SUM))
                if not (needs := spreading.needs(graph, contraction, allowance, LOG_SUM)).within(allowance):
                    raise needs.refusal(allowance)
            result = yield from spreading.sum_slices(contraction, graph, allowance, linear=False)
        assert result is not None
        if result.log_z == -math.inf:
            raise ZeroProbability
        return result


def solve(task: Task) -> Steps:
    prepared = yield from prepare(task)
    if prepared.fits or not task.graph.has_zeros:
        yield from prepared.run()
        return
    from cumulant.structure.feasible import without_impossible_states

    rest = yield from as_steps(without_impossible_states(task.graph, task.allowance))
    if rest is None:
        yield from _either_way(prepared)
    else:
        yield from lifted(_either_way((yield from prepare(replace(task, graph=rest.graph)))), rest)


def _either_way(prepared: Prepared) -> Steps:
    """A search that fails proves bounds, but they are not what was asked for."""
    for step in () if prepared.fits else prepared.by_search(_COUNTING_SHARE):
        yield step if step.exact and step.converged else Step(step.method)
        if step.exact and step.converged:
            return
    yield from prepared.run()


def prepare(task: Task, share: float = 0.5) -> Generator[Step, None, Prepared]:
    """Simplify and search, for at most about a `share` of the time left: less where more could not pay."""
    return as_steps(_prepare(task, share))


def _prepare(task: Task, share: float) -> Pausing[Prepared]:
    graph, allowance = task.graph, task.allowance
    goal, simplified = goal_for(task.wants, allowance, share), Simplified(graph, task.wants)
    record = search.record_of(graph, matrices=True)
    yield from search.start(graph, goal, record)
    cost = math.inf if record.tree is None else goal.cost(record.tree)
    if cost > costs.simplifying(graph, task.wants) and goal.patient():
        simplified = yield from simplify_steps(graph, task.wants, allowance.memory / 2)
    allowance = replace(allowance, memory=allowance.memory - simplified.memory)
    goal = replace(goal, horizon=goal.horizon * (speedup := spreading.speedup(allowance)), speedup=speedup)
    goal, jobs = replace(goal, wants=simplified.wants, memory=allowance.memory), []
    for part in split(simplified.graph) if cost > costs.SPLITTING else [Part(simplified.graph)]:
        contraction = spreading.saved_contraction(part.graph, goal, allowance)
        if contraction is None and (part.graph is not graph or record.tree is not None):
            own = record if part.graph is graph else search.record_of(part.graph, matrices=True)
            contraction = yield from search.search(part.graph, goal, own)
            if contraction is not None and allowance.journal.keeps:
                contraction = yield from spreading.divided(part.graph, contraction, goal, allowance)
        jobs.append(_Job(part, contraction, spreading.needs(part.graph, contraction, allowance)))
    return Prepared(task, simplified, tuple(jobs))
