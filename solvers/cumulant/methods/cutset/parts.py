"""One part of the states: its bounds, and where to split it."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.methods.directed.ascent import Ascent
from cumulant.methods.mini_bucket.growth import SETTLED, Search
from cumulant.methods.mini_bucket.recipes import USUAL
from cumulant.methods.mini_bucket.regions import Plan
from cumulant.model.conditioning import Conditioned, condition
from cumulant.model.graph import Beliefs
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, clock
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Step, Steps, Task, lift, lifted, within
from cumulant.structure import influence

METHOD = "cutset"
_PASSES = 20  # for each part: more tighten it further, and leave time for fewer parts
_LOWER_TIME = 2.0  # for a part's lower bound, against its upper one
_LEAST_BELIEF = 1e-6


@dataclass(eq=False)
class Part:
    """Its arrays have a number for each state of the whole graph."""

    alive: Bools
    marginals: Floats | None
    upper: float = math.inf
    lower: float = -math.inf
    is_exact: bool = False
    variable: int = -1  # to split it on


class Bounder:
    def __init__(self, task: Task) -> None:
        graph, regions = task.graph, task.findings.regions
        self._recipe, self._seconds = USUAL if regions is None else regions.recipe, 0.0
        copy = 24 * (len(graph.tables) + len(graph.scopes) + len(graph.unary))
        allowance = replace(task.allowance, memory=task.allowance.memory - copy)
        self._task = replace(task, wants="log_z", allowance=allowance)

    def whole(self) -> Generator[Step, None, Part | None]:
        """All of the states. None if no plan fits."""
        alive, findings = np.ones(len(self._task.graph.unary), np.bool_), self._task.findings
        part = yield from self._bounded(alive, (findings.regions or findings).marginals)
        if part.upper == math.inf:
            return None
        yield Step(METHOD, part.lower, part.upper)
        return part

    def halves(self, part: Part) -> Generator[Step, None, list[Part] | None]:
        """The likelier states of its variable, and the others. One with no weight is left out."""
        if part.variable < 0 or part.marginals is None:
            return None
        begin, end = self._task.graph.state_start[part.variable : part.variable + 2]
        states = begin + np.flatnonzero(part.alive[begin:end])
        states = states[np.argsort(-part.marginals[states], kind="stable")]
        count = min(int(np.searchsorted(np.cumsum(part.marginals[states]), 0.5)) + 1, len(states) - 1)
        halves = []
        for others in states[count:], states[:count]:
            alive = part.alive.copy()
            alive[others] = False
            try:
                half = yield from self._bounded(alive, part.marginals)
            except ZeroProbability:
                continue
            halves.append(replace(half, upper=min(half.upper, part.upper)))
        return halves

    def raise_lower(self, part: Part) -> Steps:
        rest, task = self._within(part.alive, part.marginals)
        start = task.graph.unary_beliefs() if task.start is None else task.start
        ascent = within(_LOWER_TIME * self._seconds, lambda own: Ascent(own, start).steps(), task)
        with closing(lifted(ascent, rest)) as steps, suppress(ZeroProbability):
            for step in steps:
                part.lower = max(part.lower, step.lower)
                yield Step(METHOD)

    def _within(self, alive: Bools, marginals: Floats | None) -> tuple[Conditioned, Task]:
        rest = condition(self._task.graph, np.where(alive, 0.0, -np.inf), keep_idle=True)
        if marginals is not None:
            marginals = ragged.normalise(marginals[rest.source_states()] + _LEAST_BELIEF, rest.graph.state_start)
        return rest, replace(self._task, graph=rest.graph, start=marginals, shared={})

    def _bounded(self, alive: Bools, marginals: Floats | None) -> Generator[Step, None, Part]:
        began, recipe = clock(), self._recipe
        rest, task = self._within(alive, marginals)
        search, part = Search(task), Part(rest.alive, marginals)
        plan = yield from as_steps(search.plan(recipe, min(search.affordable(2 * _PASSES), 1e30)), METHOD)
        if plan is None:
            return part
        steps: Iterator[Step]
        if plan.is_split:
            relaxation = yield from as_steps(search.begin(plan, recipe.manner), METHOD)
            steps = search.tighten(relaxation, _PASSES, share=SETTLED)
            del relaxation  # so that its tables go when the steps end
        else:
            steps = search.sum_exactly(plan)
        for step in steps:  # these bound the part, and not the whole
            own = lift(step, rest)
            part.lower, part.upper, part.is_exact = own.lower, min(part.upper, own.upper), own.exact
            yield Step(METHOD)
        if plan.is_split and search.marginals is not None:
            part.marginals = rest.lift_beliefs(Beliefs(search.marginals)).variables
            part.variable = int(rest.variables[_most_in_the_way(plan, search.marginals)])
        self._seconds = clock() - began
        return part


def _most_in_the_way(plan: Plan, marginals: Floats) -> int:
    """The undecided variable that is in the most entries of the regions' tables."""
    regions, graph = plan.regions, plan.ordered.graph
    scopes, entries = regions.scopes[ragged.spans(regions.scope_begin, regions.arity)], np.empty(graph.variable_count)
    entries[plan.ordered.order] = np.bincount(scopes, np.repeat(np.diff(regions.table_start), regions.arity))
    return int((entries * np.sqrt(influence.impurities(graph, marginals))).argmax())
