"""Which paths a graph gets, and when. One is built once the work so far is in proportion to its cost."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from cumulant.errors import BudgetTooSmall
from cumulant.methods.mini_bucket.recipes import SWEEP, USUAL, Recipe
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Ints
from cumulant.numerics.wide import WIDTH
from cumulant.sampling import guides, modes, particles, terms
from cumulant.sampling.arms import STRAY, Arm, Contest
from cumulant.sampling.moves import Moves
from cumulant.sampling.sequential import Sequential
from cumulant.sampling.tempering import Tempering
from cumulant.solving import costs
from cumulant.solving.findings import Findings
from cumulant.solving.pausing import Pausing
from cumulant.structure import influence

_PATIENCE = 4.0  # a set-up may cost this many times all the work so far
_LARGEST_SET_UP, _LARGEST_FIRST_SET_UP = 0.12, 0.3  # of the horizon: for a better path, and the first of its kind
_QUENCH_SHARE = 0.05  # of the work so far
_FITTING_BYTES = 2000  # for each state
_GUIDE_GROWTH, _LEAST_GUIDE_GROWTH = 8.0, 2.5  # of a mini-bucket guide's size
_GUIDE_GAIN, _FITTING_GAIN = 15.0, 30.0  # the most that a larger guide, or a fitted start, is expected to gain
_GOOD_ENOUGH = 0.02  # a cost at which the time for a larger guide does more in runs
_DENSE_DEGREE = 24  # places in scopes for each variable, from which mini-buckets only serve to keep constraints
_REFIT_GROWTH = 5.0  # of the work between fits of the modes
_FITTED_NUMBERS = 3e6  # rows times states, for each nominal second so far, and at most
_FEWEST_FITTED_ROWS, _MOST_FITTED_ROWS = 64, 2048
_REACH = 8.0  # horizons: the highest price that a fitted start may bring within the time
_GROUPS_AN_ARM = 6
_WORTH_FITTING = 0.15  # the least distance of some marginal from uniform


class Opening(NamedTuple):
    cost: float
    build: Callable[[], Pausing[None]]
    applies: Callable[[], bool] = lambda: True


class Paths:
    def __init__(
        self, moves: Moves, contest: Contest, memory: float, findings: Findings, random: np.random.Generator
    ) -> None:
        self._moves, self._contest, self._memory, self._random = moves, contest, memory, random
        self._findings, self._horizon, self._openings = findings, contest.horizon, list[Opening]()
        self._buckets: guides.MiniBuckets | None = None
        contest.add(Arm(Tempering("uniform", moves)))

    def plan(self, ancestral: Ints | None) -> None:
        """`ancestral` is the order of a Bayesian network."""
        moves, graph = self._moves, self._moves.graph
        entries = (int(graph.entry_start[-1]) + 8 * graph.factor_count) * (ancestral is None)
        cost = costs.PROPAGATED_ENTRY * guides.PROPAGATION_SWEEPS * entries
        self._plan(cost, partial(self._add_propagated, ancestral), lambda: True, _LARGEST_SET_UP)
        quench = WIDTH * modes.FEWEST_QUENCH_SWEEPS * moves.seconds
        self._plan(2 * quench + 500 * costs.SAMPLING_STAGE, self._add_fitted, self._may_lead, _LARGEST_FIRST_SET_UP)
        if graph.factor_count and (graph.has_zeros or len(graph.scopes) < _DENSE_DEGREE * graph.variable_count):
            self._buckets = guides.MiniBuckets(graph, self._memory / 2)
            # A front that crosses the graph meets each constraint's variables together.
            for recipe in (USUAL, SWEEP)[: 1 + graph.has_zeros]:
                self._plan_buckets(recipe, self._buckets.least_work, lambda: True, _LARGEST_FIRST_SET_UP)

    def _plan(self, cost: float, build: Callable[[], Pausing[None]], applies: Callable[[], bool], share: float) -> None:
        if cost <= share * self._horizon:
            self._openings.append(Opening(cost, build, applies))

    def open_any_due(self) -> Pausing[None]:
        contest = self._contest
        due = [each for each in self._openings if each.cost <= _PATIENCE * contest.work and each.applies()]
        if due and all(arm.work for arm in contest.arms[1:]):
            self._openings.remove(opening := min(due, key=lambda each: each.cost))
            with suppress(BudgetTooSmall):
                yield from opening.build()

    def _add_guided(self, kind: str, guide: Graph, order: Ints, is_narrow: bool) -> Pausing[Arm]:
        conditionals = yield from terms.by_last_variable(guide, order)
        self._contest.add(arm := Arm(Sequential(kind, conditionals, guide.constant, kind != "propagation"), is_narrow))
        return arm

    def _add_propagated(self, ancestral: Ints | None) -> Pausing[None]:
        graph = self._moves.graph
        if 60 * graph.entry_start[-1] + 150 * len(graph.scopes) < self._memory:
            order = (yield from influence.sweep_order(graph))[::-1] if ancestral is None else ancestral
            guide = yield from guides.from_propagation(graph, order, self._memory)
            yield from self._add_guided("propagation", guide, order, is_narrow=ancestral is None)

    def _plan_buckets(self, recipe: Recipe, size: float, applies: Callable[[], bool], share: float) -> None:
        self._plan(guides.bucket_seconds(size), partial(self._add_buckets, recipe, size), applies, share)

    def _add_buckets(self, recipe: Recipe, size: float) -> Pausing[None]:
        if self._buckets is None or (found := (yield from self._buckets.guide(recipe, size))) is None:
            return
        self._contest.work += guides.bucket_seconds(size)
        arm = yield from self._add_guided(f"buckets {recipe.order}", *found, is_narrow=False)
        room = 0.99 * _LARGEST_SET_UP * self._horizon / guides.bucket_seconds(size)
        growth = room if room < _GUIDE_GROWTH * _LEAST_GUIDE_GROWTH else _GUIDE_GROWTH
        if growth >= _LEAST_GUIDE_GROWTH and found[0].factor_count > found[0].variable_count:  # a bucket is split
            self._plan_buckets(recipe, growth * size, partial(self._would_gain, arm), _LARGEST_SET_UP)

    def _would_gain(self, arm: Arm) -> bool:
        """Whether a larger guide than this arm's might lead."""
        costs = self._contest.costs
        if arm.summary is None or len(arm.replicas) < 2 or arm not in costs:
            return False
        is_uneven = arm.summary.price > arm.path.least_work / WIDTH
        return is_uneven and costs[arm] < _GUIDE_GAIN * min(costs.values()) and min(costs.values()) > _GOOD_ENOUGH

    def _add_fitted(self) -> Pausing[None]:
        """The modes that the arms and a quench have met."""
        contest, graph = self._contest, self._moves.graph
        self._openings.append(Opening(_PATIENCE * _REFIT_GROWTH * contest.work, self._add_fitted, self._may_lead))
        if (leader := contest.leader) is None:
            return
        count = int(min(_FITTED_NUMBERS * min(contest.work, 1) / len(graph.unary), _MOST_FITTED_ROWS))
        mixture = modes.single(graph, leader.summary.beliefs)
        sweep = WIDTH * self._moves.seconds
        sweeps = int(
            np.clip(_QUENCH_SHARE * contest.work / sweep, modes.FEWEST_QUENCH_SWEEPS, modes.MOST_QUENCH_SWEEPS)
        )
        has_room = _FITTING_BYTES * len(graph.unary) < self._memory
        cold = yield from modes.quenched(self._moves, sweeps, has_room, self._findings.state, self._random)
        contest.work += sweeps * sweep
        if not has_room:  # to weigh other modes, so it must do that none looks heavier
            mean, variance = leader.summary.replicas[-1].moments
            highest = self._moves.constant + (yield from self._moves.scores(cold)).max()
            contest.is_explored = highest < mean + STRAY * math.sqrt(variance) + 1
        else:
            rows, groups = [particles.as_rows(cold, np.dtype(np.int32))], [np.tile(np.arange(WIDTH), len(cold))]
            for summary in {arm: arm.summary for arm in (contest.arms[0], leader.arm)}.values():
                if summary is not None:
                    found, weights, replica = summary.samples()
                    chosen = self._random.choice(len(found), max(count // 2, _FEWEST_FITTED_ROWS), p=weights)
                    rows.append(found[chosen])
                    groups.append(groups[-1].max() + 1 + replica[chosen] % _GROUPS_AN_ARM)
            order = np.argsort(joined := np.concatenate(groups), kind="stable")
            several = yield from modes.fit(graph, np.concatenate(rows)[order], joined[order], self._random)
            mixture, contest.is_explored = several if len(several.shares) > 1 else mixture, True
        is_in_reach = leader.summary.price < _REACH * self._horizon
        if is_in_reach and np.abs(mixture.marginals - 1 / np.repeat(graph.states, graph.states)).max() > _WORTH_FITTING:
            contest.add(
                Arm(Tempering("fitted", self._moves, mixture), is_narrow=True, has_modes=len(mixture.shares) > 1)
            )

    def _may_lead(self) -> bool:
        """Whether annealing is near enough to the best for a better start to matter, or the best may lack modes."""
        contest = self._contest
        first = math.inf if self._buckets is None else guides.bucket_seconds(self._buckets.least_work)
        if contest.is_explored and contest.leader is not None and contest.leader.summary.price > _REACH * self._horizon:
            return False
        if _PATIENCE * contest.work < first <= _LARGEST_FIRST_SET_UP * self._horizon:
            return False  # mini-buckets come first
        annealed = min(contest.costs.get(arm, math.inf) for arm in contest.arms if isinstance(arm.path, Tempering))
        best = min((cost for arm, cost in contest.costs.items() if not arm.is_narrow), default=math.inf)
        return annealed <= _FITTING_GAIN * best
