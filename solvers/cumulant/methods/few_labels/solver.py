"""A lower bound from the likely labels alone, and an upper bound from those and one more that stands for the rest.

Both graphs are far smaller than the whole, and often narrow. Each round keeps more labels, above all where the last
upper bound gave the merged one too much weight.
"""

import math
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.exact.solver import prepare
from cumulant.methods.few_labels.merging import Merging
from cumulant.methods.mini_bucket import moving
from cumulant.methods.mini_bucket.growth import LONG_SECONDS
from cumulant.model.conditioning import condition
from cumulant.numerics.kernels import Bools, Floats
from cumulant.solving import costs
from cumulant.solving.driver import Solution
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Step, Steps, Task, lifted

METHOD = "few_labels"
_MANY_LABELS = 6  # for a variable on average
_FIRST_SWEEPS, _LATER_SWEEPS = 14, 4  # at most
# That a variable's merged labels may have. Less is a truer graph, and a looser bound on it.
_FIRST_MASSES, _LEAST_MASS = (1e-3, 1.5e-2), 1e-13
_SMALLER = 0.22  # of the entries, that the first of those masses to be used must leave
_REFINING = 10.0  # of the masses, once better regions for a merged graph would not pay
_FAR_TOO_HEAVY = 150.0  # times the mass intended, from which a merged label is worth a new start
_TOO_HEAVY = 3.0  # times the mass intended, from which a merged label is split further
_FIRST_KEPT, _KEPT_STEP = 1e-3, 20.0  # the least belief of a label in the lower bound, and what it falls by
_SETTLED = 0.003  # of the labels, that a sweep may move
_FIRST_PASSES = 10  # of mini-buckets, after which their beliefs are taken
_NEGLIGIBLE = 0.02  # of the merged labels' belief, that the lower bound may leave out
_EXACT_SHARE = 0.03  # of the time, for an exact sum
_CLOSE = 0.1  # a width under which the likely labels' beliefs are worth giving
_MERGING_SHARE = 0.5  # of the width: if the merged labels have less belief, better regions pay more than more labels
_BYTES_AN_ENTRY = 24


def applies(task: Task) -> bool:
    graph, allowance = task.graph, task.allowance
    if not (graph.factor_count and graph.is_pairwise and len(graph.unary) >= _MANY_LABELS * graph.variable_count):
        return False
    entries = float(graph.entry_start[-1])
    seconds = _FIRST_SWEEPS * costs.SWEPT_ENTRY * entries
    return 3 * seconds + 0.1 < allowance.seconds_left() and _BYTES_AN_ENTRY * entries < allowance.memory / 2


def solve(task: Task) -> Steps:
    return _Rounds(task).steps()


class _Rounds:
    def __init__(self, task: Task) -> None:
        self._task = replace(task, allowance=replace(task.allowance, memory=task.allowance.memory / 2))
        self._merging, self._lower, self._upper = Merging(task.graph), Solution(), math.inf

    def steps(self) -> Steps:
        graph, merging = self._task.graph, self._merging
        for target in _FIRST_MASSES:
            masses = np.full(graph.variable_count, target)
            yield from self._sweep(masses, _FIRST_SWEEPS if target == _FIRST_MASSES[0] else _LATER_SWEEPS)
            if merging.entries <= _SMALLER * graph.entry_start[-1]:
                break
        else:
            return
        while target > _LEAST_MASS and merging.is_merged.any():
            merged = _Merged(merging, self._task)
            with closing(merged.steps()) as steps:
                for step in steps:  # the first bounds say nothing of what this method can do, so none is reported
                    yield Step(METHOD)
                    if step.iterations >= _FIRST_PASSES:
                        break
                found, beliefs = merged.beliefs()
                yield from self._bound_below(beliefs)
                yield self._report(merged.upper)
                if found.max() < _FAR_TOO_HEAVY * target:
                    for step in steps:
                        yield self._report(step.upper) if step.has_news else step
                    yield from self._move_regions(merged)
                    masses, target = masses / _REFINING, target / _REFINING
            masses = np.maximum(masses * np.minimum(_TOO_HEAVY * target / (found + 1e-300), 1.0), _LEAST_MASS)
            yield from self._sweep(masses, _LATER_SWEEPS)

    def _move_regions(self, merged: "_Merged") -> Steps:
        lower = max(self._lower.bracket.lower, self._task.findings.lower)
        is_loose = merged.beliefs()[0].sum() < _MERGING_SHARE * (merged.upper - lower)
        if is_loose and self._task.allowance.seconds_left() > LONG_SECONDS:
            for step in merged.moved(lower):
                yield self._report(step.upper) if step.has_news else step

    def _sweep(self, masses: Floats, count: int) -> Steps:
        for _ in range(count):
            before = self._merging.is_merged.copy()
            yield from as_steps(self._merging.sweep(np.log(masses)), METHOD)
            if (before != self._merging.is_merged).sum() <= _SETTLED * (~before).sum():
                return

    def _bound_below(self, beliefs: Floats) -> Steps:
        """Without a merged label the graph is narrower, so this keeps ever more labels while that fits and matters."""
        least, kept = _FIRST_KEPT, 0
        while least > _LEAST_MASS:
            is_kept, least = beliefs >= least, least / _KEPT_STEP
            if is_kept.sum() > kept and not (yield from self._sum(is_kept)):
                return
            kept = is_kept.sum()
            if beliefs[~is_kept].sum() < _NEGLIGIBLE * beliefs[self._merging.is_merged].sum():
                return

    def _sum(self, is_kept: Bools) -> Generator[Step, None, bool]:
        solution = Solution()
        with suppress(ZeroProbability, BudgetTooSmall):
            kept = condition(self._task.graph, np.where(is_kept, 0.0, -np.inf), memory=self._task.allowance.memory)
            # What makes it narrow is that most tables become constant, and factors' beliefs would keep those.
            task = replace(self._task, graph=kept.graph, wants="beliefs" if self._task.wants == "beliefs" else "log_z")
            for step in lifted(_exactly(task), kept):
                solution.absorb(step)
                yield Step(METHOD)
        if solution.bracket.lower > self._lower.bracket.lower:
            self._lower = solution
        return solution.bracket.exact

    def _report(self, upper: float) -> Step:
        """The dropped labels have at most 1 − exp(−width) of the probability, so no belief is off by more."""
        self._upper, lower = min(self._upper, upper), self._lower.bracket.lower
        if not (width := self._upper - lower) < _CLOSE:
            return Step(METHOD, lower, self._upper)
        step, beliefs = Step(METHOD, lower, self._upper, lower, error=width), self._lower.beliefs
        return step if beliefs is None else replace(step, beliefs=beliefs, belief_error=width)


class _Merged:
    """Upper bounds on one merged graph."""

    def __init__(self, merging: Merging, task: Task) -> None:
        graph, self._places, self._margin = merging.merged()
        self._merging, self._reduced = merging, condition(graph, memory=task.allowance.memory)
        self._task = replace(task, graph=self._reduced.graph, wants="beliefs", start=None, shared={})
        self._best = Solution()

    @property
    def upper(self) -> float:
        return self._best.bracket.upper + self._margin

    def steps(self) -> Steps:
        return self._absorbed(_exactly(self._task), moving.begin(self._task))

    def moved(self, lower: float) -> Steps:
        self._task.findings.lower = lower
        return self._absorbed(moving.go_on(self._task))

    def _absorbed(self, *solvers: Steps) -> Steps:
        for steps in solvers:
            with suppress(BudgetTooSmall):
                for step in lifted(steps, self._reduced) if not self._best.bracket.exact else ():
                    self._best.absorb(step)
                    yield Step(METHOD, upper=self.upper if step.has_news else math.inf, iterations=step.iterations)

    def beliefs(self) -> tuple[Floats, Floats]:
        """The bound's belief in each variable's merged label, and in each label of the whole graph."""
        beliefs = self._reduced.source.unary_beliefs() if self._best.beliefs is None else self._best.beliefs().variables
        return np.where(self._places >= 0, beliefs[self._places], 0.0), self._merging.spread(beliefs, self._places)


def _exactly(task: Task) -> Steps:
    """If that is quick. It goes by the forecast, as the clock also runs while other lanes have the core."""
    seconds = _EXACT_SHARE * min(task.allowance.seconds_left(), 1e3)
    allowance = replace(task.allowance, seconds_left=lambda: seconds)
    yield from (yield from prepare(replace(task, allowance=allowance))).run()
