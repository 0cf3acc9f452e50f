"""A lower bound from the likely labels alone, and an upper bound from those and one more that stands for the rest.

Both graphs are far smaller than the whole, and often narrow. Each round keeps more labels, above all where the last
upper bound gave the merged one too much weight.
"""

import itertools
import math
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.exact.solver import prepare
from cumulant.methods.few_labels.merging import Merging
from cumulant.methods.mini_bucket.growth import Search
from cumulant.model.conditioning import condition
from cumulant.numerics.kernels import Bools, Floats, clock
from cumulant.solving import costs
from cumulant.solving.driver import Solution
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Step, Steps, Task, Wants, lifted, within

METHOD = "few_labels"
_MANY_LABELS = 6  # for a variable on average
_FIRST_SWEEPS, _LATER_SWEEPS = 6, 2
# That a variable's merged labels may have. Less is a truer graph, and a looser bound on it.
_FIRST_MASSES, _LEAST_MASS = (5e-4, 5e-3, 5e-2), 1e-13
_SMALLER = 0.13  # of the entries, that the first of those masses to be used must leave
_REFINING = 10.0  # of the masses, after a round that ended early
_REACTION = 1.5  # the power by which a merged label that came out too heavy loses mass
_FIRST_SHARES = (0.04, 0.07)  # of the time, for the rounds that find such labels
_EXACT_SHARE = 0.05  # of the time, for an exact sum
_WORTHWHILE = 0.003  # of the bracket's width, that keeping more labels must have gained for more to be tried
_CLOSE = 0.1  # a width under which the likely labels' beliefs are worth giving
_BYTES_AN_ENTRY = 24


def applies(task: Task) -> bool:
    graph, allowance = task.graph, task.allowance
    if not (graph.factor_count and graph.is_pairwise and len(graph.unary) >= _MANY_LABELS * graph.variable_count):
        return False
    entries = float(graph.entry_start[-1])
    seconds = 2 * _FIRST_SWEEPS * costs.SWEPT_ENTRY * entries
    return 3 * seconds + 0.1 < allowance.seconds_left() and _BYTES_AN_ENTRY * entries < allowance.memory / 2


def solve(task: Task) -> Steps:
    return _Rounds(task).steps()


class _Rounds:
    def __init__(self, task: Task) -> None:
        self._task = replace(task, allowance=replace(task.allowance, memory=task.allowance.memory / 2))
        self._merging, self._lower, self._upper = Merging(task.graph), Solution(), math.inf

    def steps(self) -> Steps:
        graph, seconds_left, merging = self._task.graph, self._task.allowance.seconds_left, self._merging
        for target in _FIRST_MASSES:
            masses = np.full(graph.variable_count, target)
            yield from self._sweep(masses, _FIRST_SWEEPS if target == _FIRST_MASSES[0] else _LATER_SWEEPS)
            if merging.entries <= _SMALLER * graph.entry_start[-1]:
                break
        else:
            return
        shares = itertools.chain(_FIRST_SHARES, itertools.repeat(1.0))
        while target > _LEAST_MASS and merging.is_merged.any():
            yield from self._bound_below(_EXACT_SHARE * min(seconds_left(), 1e3))
            began, seconds = clock(), next(shares) * min(seconds_left(), 1e3)
            found = yield from self._bound_above(seconds)
            yield self._estimate()
            masses = masses * np.minimum(target / np.maximum(found, 1e-300), 1.0) ** _REACTION
            if clock() - began < seconds / 2:  # the bound on this graph is as good as it gets
                masses, target = masses / _REFINING, target / _REFINING
            masses = np.maximum(masses, _LEAST_MASS)
            yield from self._sweep(masses, _LATER_SWEEPS)

    def _sweep(self, masses: Floats, count: int) -> Steps:
        for _ in range(count):
            yield from as_steps(self._merging.sweep(np.log(masses)), METHOD)

    def _bound_below(self, seconds: float) -> Steps:
        """Without a merged label the graph is narrower, so this keeps ever more labels while it is quick to sum."""
        end, beliefs = clock() + seconds, self._merging.log_beliefs
        is_kept, least = ~self._merging.is_merged, self._merging.largest_merged
        while clock() < end and (yield from self._sum(is_kept, end - clock())) and not is_kept.all():
            least = min(least, beliefs[~is_kept].max()) - math.log(30)
            is_kept = is_kept | (beliefs > least)

    def _sum(self, is_kept: Bools, seconds: float) -> Generator[Step, None, bool]:
        solution = Solution()
        with suppress(ZeroProbability, BudgetTooSmall):
            kept = condition(self._task.graph, np.where(is_kept, 0.0, -np.inf), memory=self._task.allowance.memory)
            for step in lifted(within(seconds, _exactly, replace(self._task, graph=kept.graph)), kept):
                solution.absorb(step)
                yield Step(METHOD, step.lower)
        gain = solution.bracket.lower - self._lower.bracket.lower
        self._lower = solution if gain > 0 else self._lower
        return solution.bracket.exact and not 0 <= gain < _WORTHWHILE * min(self._upper - solution.bracket.lower, 1)

    def _bound_above(self, seconds: float) -> Generator[Step, None, Floats]:
        """Returns the merged labels' probabilities under the bound."""
        graph, places, margin = self._merging.merged()
        merged, solution = condition(graph, memory=self._task.allowance.memory), Solution()
        wants: Wants = "beliefs"
        task = replace(self._task, graph=merged.graph, wants=wants, start=None)
        for solver, share in ((_exactly, 0.3), (lambda task: Search(task).grow(), 1.0)):
            with suppress(BudgetTooSmall):
                for step in lifted(within(share * seconds, solver, task), merged):
                    solution.absorb(step)
                    self._upper = min(self._upper, step.upper + margin)
                    yield Step(METHOD, upper=step.upper + margin)
            if solution.bracket.exact:
                break
        beliefs = np.zeros(len(graph.unary)) if solution.beliefs is None else solution.beliefs().variables
        return np.where(places >= 0, beliefs[places], 0.0)

    def _estimate(self) -> Step:
        """The dropped labels have at most 1 − exp(−width) of the probability, so no belief is off by more."""
        lower, width = self._lower.bracket.lower, self._upper - self._lower.bracket.lower
        if not width < _CLOSE:
            return Step(METHOD)
        return Step(METHOD, estimate=lower, error=width, beliefs=self._lower.beliefs, belief_error=width)


def _exactly(task: Task) -> Steps:
    yield from (yield from prepare(task, 0.3)).run()
