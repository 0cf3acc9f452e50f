"""The one Monte Carlo engine: several paths to the graph's distribution, and the work shared by how well each does.

Runs grow with the work done so far, so that it can be stopped at any time. Every choice goes by nominal work and by
what the runs measured, and none by the clock, so that a seed gives the same runs.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cumulant.errors import BudgetTooSmall
from cumulant.methods.mini_bucket.growth import SWEEP, USUAL, Recipe
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Ints
from cumulant.sampling import guides, particles, terms
from cumulant.sampling.arms import Arm, Verdict, verdicts
from cumulant.sampling.measuring import Measurer
from cumulant.sampling.moves import SpinMoves, TableMoves, are_spins
from cumulant.sampling.particles import Pen
from cumulant.sampling.replicas import Replica
from cumulant.sampling.sequential import Sequential
from cumulant.sampling.tempering import Tempering
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, side_by_side
from cumulant.solving.steps import Task
from cumulant.structure import influence
from cumulant.structure.ancestry import ancestral_order

_LEAST_RUN = 1.5e-3  # nominal seconds, below which the calls around a run outweigh it
_GROWTH, _HURRIED_GROWTH = 1 / 12, 1 / 4  # of an arm's work, for its next run, with trusted weights and without
_ERROR_SCALE, _BELIEF_ERROR_SCALE = 0.1, 0.04  # errors that are equally bad
_LEAST_SHARE, _WITNESS_SHARE = 0.02, 0.12  # of the leader's work, for any other arm, and for a witness to a narrow one
_BEHIND, _BEHIND_SHARE = 3.0, 0.2  # nats, and the share of an arm that far below the best while none is trusted
_SET_UP_RATIO = 1.0  # of a new path's set-up to all the work so far
_GUIDE_GROWTH = 6.0
_DENSE_DEGREE = 24  # places in scopes for each variable, from which mini-buckets only lead round constraints
_FIT_SMOOTHING, _WORTH_FITTING = 0.02, 0.15  # added to marginals; their least distance from uniform
_KEPT_NUMBERS, _KEPT_ROWS = 1e6, 20_000  # in the rows of one replica


class Opening(NamedTuple):
    """A path that is built once all the work so far is in proportion to `cost`, if `applies` then."""

    cost: float
    build: Callable[[], Pausing[None]]
    applies: Callable[[], bool] = lambda: True


class Engine:
    """`width` runs go at once. Each keeps `rows` joint states if it can."""

    def __init__(self, task: Task, width: int, rows: int = 0) -> None:
        self._task, self._width, self._rows = task, width, rows
        self._random, self._states = task.options.random(), len(task.graph.unary)
        self.arms: list[Arm] = []
        self.verdicts: list[Verdict] = []
        self.work, self.runs = 0.0, 0
        self._openings: list[Opening] = []

    def build(self) -> Pausing[None]:
        task, graph = self._task, self._task.graph
        size, is_spins = graph.variable_count, are_spins(graph)
        if np.diff(graph.table_start).max(initial=0) > terms.LARGEST_TABLE:
            raise BudgetTooSmall(f"monte_carlo: takes tables of up to {terms.LARGEST_TABLE:,} entries.")
        kept = 4.0 * (self._states + int(graph.entry_start[-1]) * (task.wants == "factor_beliefs"))
        tables = (
            24 * len(graph.scopes)
            if is_spins
            else (120 + 16 * len(graph.tables) / max(len(graph.scopes), 1))
            * len(graph.scopes)
            * graph.arity.max(initial=2)
            / 2
        )
        fixed = tables + 40 * self._states + 24 * kept
        task.allowance.require(fixed + 320 * size, "monte_carlo")
        self._spare = task.allowance.memory - fixed
        self._width = max(min(self._width, int(self._spare / (640 * size))), 1)
        self._pens = [Pen(size, min(self._spare / 2 / self._width, particles.MOST_BYTES)) for _ in range(self._width)]
        self.graph = graph = terms.levelled(graph)
        yield
        self._moves = (SpinMoves if is_spins else TableMoves)(graph)
        yield from self._moves.build()
        most_rows = int(min(_KEPT_NUMBERS / size, _KEPT_ROWS, self._spare / (1000 * size)))
        self._measurer = Measurer(self._moves, task.wants, self._rows, most_rows)
        self._plain = Arm(Tempering("uniform", self._moves))
        self.arms.append(self._plain)
        self._plan_openings()

    def _plan_openings(self) -> None:
        graph = self.graph
        cost = (
            costs.PROPAGATED_ENTRY * guides.PROPAGATION_SWEEPS * (int(graph.entry_start[-1]) + 8 * graph.factor_count)
        )
        if (order := ancestral_order(graph)) is not None:
            self._openings.append(Opening(0.0, partial(self._add_propagated, order)))
        elif graph.factor_count:
            self._openings.append(Opening(cost, self._add_propagated))
        self._openings.append(Opening(8 * max(self._plain.path.least_work, _LEAST_RUN), self._add_fitted))
        if graph.factor_count and (graph.has_zeros or len(graph.scopes) < _DENSE_DEGREE * graph.variable_count):
            self._buckets = guides.MiniBuckets(graph, self._spare / 4)
            self._plan_buckets(USUAL, self._buckets.least_work)
            self._plan_buckets(SWEEP, self._buckets.least_work, lambda: self._lags(3))

    def advance(self) -> Pausing[None]:
        """One more round of runs."""
        due = [each for each in self._openings if each.cost <= _SET_UP_RATIO * self.work and each.applies()]
        if due and all(arm.replicas for arm in self.arms[1:]):
            opening = min(due, key=lambda each: each.cost)
            self._openings.remove(opening)
            with suppress(BudgetTooSmall):
                yield from opening.build()
        shares = self._shares()
        arm = min(reversed(self.arms), key=lambda each: each.work / shares[each])
        growth = _GROWTH if arm.summary is not None and arm.summary.is_trusted else _HURRIED_GROWTH
        work = max(growth * arm.work / math.sqrt(self._width), _LEAST_RUN, arm.path.least_work)
        runs = [self._run(arm, work, *each) for each in zip(self._random.spawn(self._width), self._pens, strict=True)]
        replicas = []
        for first in range(0, len(runs), threads := self._task.allowance.threads):
            replicas += yield from side_by_side(runs[first : first + threads])
        arm.path.learn()
        self._measurer.learn()
        arm.add(replicas, self._states)
        self.work, self.runs = self.work + sum(each.work for each in replicas), self.runs + len(replicas)
        self.verdicts = verdicts(self.arms, self._task.findings.lower)

    def _run(self, arm: Arm, work: float, random: np.random.Generator, pen: Pen) -> Pausing[Replica]:
        population = yield from arm.path.run(work, random, pen)
        if not len(population.x):
            return Replica(-math.inf, population.work, population.work)
        audited = population.x[: particles.audited(len(population.x))]
        usual = yield from arm.path.surprise(audited)
        replica = yield from self._measurer.measure(population, random)
        for other in self.arms:
            replica.surprises[other.path.name] = yield from other.path.surprise(audited)
        return replace(replica, usual=usual)

    def _cost(self, verdict: Verdict) -> float:
        """The work that would bring its errors down to their scales."""
        beliefs = verdict.belief_error / _BELIEF_ERROR_SCALE if self._task.wants != "log_z" else 0.0
        return verdict.summary.work * ((verdict.error / _ERROR_SCALE) ** 2 + beliefs**2) + 1e-12

    def leader(self) -> Verdict | None:
        """The arm that gains most from more work, or else the one with the highest estimate."""
        return min(self.verdicts, key=lambda each: (self._cost(each), -each.summary.log_z), default=None)

    def _shares(self) -> dict[Arm, float]:
        leader = self.leader()
        shares = dict.fromkeys(
            self.arms, _BEHIND_SHARE if leader is None or self._cost(leader) == math.inf else _LEAST_SHARE
        )
        if leader is None:
            return shares
        for each in self.verdicts:
            if self._cost(leader) < math.inf:
                shares[each.arm] = max((self._cost(leader) / self._cost(each)) ** 3, _LEAST_SHARE)
                if not each.summary.is_trusted:  # it may be on its way
                    promise = self._cost(leader) / each.summary.work * each.summary.families * _ERROR_SCALE**2 / 30
                    shares[each.arm] = min(max(promise, _LEAST_SHARE), 1.0)
            elif each.summary.log_z > leader.summary.log_z - _BEHIND and not each.summary.is_trusted:
                shares[each.arm] = 1.0
        if leader.arm.is_narrow:
            shares[self._plain] = max(shares[self._plain], _WITNESS_SHARE)
        return shares

    def _lags(self, times: float) -> bool:
        """Whether no arm would reach the errors' scales within this many nominal seconds."""
        return (leader := self.leader()) is None or self._cost(leader) > times

    def _add(self, arm: Arm, kind: str, set_up: float) -> None:
        """Of the earlier arms of its kind, only the best stays."""
        self.work += set_up
        earlier = [each for each in self.arms if each.path.name.startswith(kind)]
        ranks = {each.arm: (self._cost(each), -each.summary.log_z) for each in self.verdicts}
        earlier.sort(key=lambda each: ranks.get(each, (math.inf, math.inf)))
        self.arms = [*(each for each in self.arms if each not in earlier[1:]), arm]

    def _add_guided(self, kind: str, guide: Graph, order: Ints, set_up: float, is_narrow: bool) -> Pausing[None]:
        conditionals = yield from terms.by_last_variable(guide, order)
        self._add(Arm(Sequential(f"{kind} {self.runs}", conditionals, guide.constant), is_narrow), kind, set_up)

    def _add_propagated(self, ancestral: Ints | None = None) -> Pausing[None]:
        graph = self.graph
        if 60 * graph.entry_start[-1] + 100 * len(graph.scopes) < self._spare / 2:
            order = (yield from influence.sweep_order(graph))[::-1] if ancestral is None else ancestral
            guide = yield from guides.from_propagation(graph, order, self._spare / 2)
            yield from self._add_guided("propagation", guide, order, 0.0, ancestral is None)

    def _plan_buckets(self, recipe: Recipe, work: float, applies: Callable[[], bool] = lambda: True) -> None:
        cost = costs.USUAL_UNIT * work * (guides.MINI_BUCKET_PASSES + 2)
        self._openings.append(Opening(cost, partial(self._add_buckets, recipe, work, cost), applies))

    def _add_buckets(self, recipe: Recipe, work: float, cost: float) -> Pausing[None]:
        if (found := (yield from self._buckets.guide(recipe, work))) is not None:
            kind = f"buckets {recipe.order}"
            yield from self._add_guided(kind, *found, cost, False)
            arm = self.arms[-1]
            if found[0].factor_count > self.graph.variable_count:  # some bucket is split
                self._plan_buckets(recipe, _GUIDE_GROWTH * work, partial(self._would_gain, arm))

    def _would_gain(self, arm: Arm) -> bool:
        """Whether a better guide than this arm's might lead."""
        leader, own = self.leader(), arm.summary
        if leader is None or own is None:
            return False
        if self._cost(leader) == math.inf:
            return own.log_z > leader.summary.log_z - 2 * _BEHIND
        per_family = own.work / own.families
        is_uneven = per_family > 2 * arm.path.least_work / particles.WIDTH
        return is_uneven and per_family < 20 * leader.summary.work / leader.summary.families

    def _add_fitted(self) -> Pausing[None]:
        """Independent variables with the plain path's marginals, which has seen whatever modes there are."""
        yield
        self._openings.append(Opening(_GUIDE_GROWTH * self.work, self._add_fitted))
        uniform = 1 / np.repeat(self.graph.states, self.graph.states)
        if self._plain.summary is not None and np.abs(self._plain.summary.beliefs - uniform).max() > _WORTH_FITTING:
            path = Tempering(f"fitted {self.runs}", self._moves)
            path.start_from(self._plain.summary.beliefs + _FIT_SMOOTHING * uniform)
            self._add(Arm(path, is_narrow=True), "fitted", 0.0)
