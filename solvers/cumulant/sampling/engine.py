"""The one Monte Carlo engine: several paths to the graph's distribution, and the work shared by how well each does.

Runs grow with the work done so far, so that it can be stopped at any time. Every choice goes by nominal work and by
what the runs measured, and none by the clock, so that a seed gives the same runs.
"""

import math
from dataclasses import replace

import numpy as np

from cumulant.errors import BudgetTooSmall
from cumulant.sampling import particles, terms
from cumulant.sampling.arms import Arm, Contest
from cumulant.sampling.measuring import Measurer
from cumulant.sampling.moves import SpinMoves, TableMoves, are_spins
from cumulant.sampling.particles import Pen
from cumulant.sampling.paths import Paths
from cumulant.sampling.replicas import Replica
from cumulant.solving.pausing import Pausing, side_by_side
from cumulant.solving.steps import Task
from cumulant.structure.ancestry import ancestral_order

_LEAST_RUN = 2e-3  # nominal seconds, below which the calls around a run outweigh it
_GROWTH, _HURRIED_GROWTH = 1 / 12, 1 / 5  # of an arm's work, for its next run, with trusted weights and without
_GOOD_VARIANCE, _LARGEST_RUN = 0.1, 0.08  # the leader's runs aim at this, up to this share of all the work so far
_PATH_SHARE = 0.7  # of a run, before its measuring
_KEPT_NUMBERS, _KEPT_ROWS = 1e6, 20_000  # in the rows of one replica


class Engine:
    """A round has `width` runs, or one for each thread. Each keeps `rows` joint states if it can."""

    def __init__(self, task: Task, width: int | None = None, rows: int = 0, generation: int = 0) -> None:
        self._task, self._width, self._rows = task, width, rows
        self._random, self._states = np.random.default_rng([task.options.seed, generation]), len(task.graph.unary)
        self._pens: list[Pen] = []
        # Rounded, so that a seed gives the same runs unless the budget is quite different.
        horizon = 2 ** (round(2 * math.log2(min(max(task.allowance.seconds_left(), 1e-3), 1e6))) / 2)
        self.contest = Contest(task.wants != "log_z", horizon)

    def build(self) -> Pausing[None]:
        task, graph = self._task, self._task.graph
        size, is_spins = graph.variable_count, are_spins(graph)
        if np.diff(graph.table_start).max(initial=0) > terms.LARGEST_TABLE:
            raise BudgetTooSmall(f"monte_carlo: takes tables of up to {terms.LARGEST_TABLE:,} entries.")
        if np.abs(graph.weights).max(initial=0) > terms.LARGEST_WEIGHT:
            raise BudgetTooSmall(f"monte_carlo: takes couplings and weights of up to {terms.LARGEST_WEIGHT:g}.")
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
        self.graph = graph = terms.levelled(graph)
        yield
        self._moves = (SpinMoves if is_spins else TableMoves)(graph)
        yield from self._moves.build()
        most_rows = int(min(_KEPT_NUMBERS / size, _KEPT_ROWS, self._spare / (1000 * size)))
        self._measurer = Measurer(self._moves, task.wants, self._rows, most_rows)
        self._paths = Paths(self._moves, self.contest, self._spare / 2, task.findings, self._random)
        self._paths.plan((yield from ancestral_order(task.graph, self._spare)))

    def advance(self) -> Pausing[tuple[Arm, list[Replica]]]:
        """One more round of runs."""
        yield from self._paths.open_any_due()
        size, threads = self.graph.variable_count, self._task.allowance.threads + self._task.findings.idle_threads
        width = max(min(self._width or threads, int(self._spare / (640 * size))), 1)
        if width != len(self._pens):
            self._pens = [Pen(size, min(self._spare / 2 / width, particles.MOST_BYTES)) for _ in range(width)]
        arm = self.contest.next_arm()
        seeds, work, replicas = self._random.spawn(width), self._run_work(arm), []
        runs = [self._run(arm, work, *each) for each in zip(seeds, self._pens, strict=True)]
        for first in range(0, len(runs), threads):
            replicas += yield from side_by_side(runs[first : first + threads])
        arm.path.learn()
        self._measurer.learn(1.0 if self._rows else self.contest.need_of_beliefs)
        arm.add(replicas, self._states)
        self.contest.work += sum(each.effort for each in replicas)
        self.contest.judge(self._task.findings.lower)
        return arm, replicas

    def _run_work(self, arm: Arm) -> float:
        summary, leader = arm.summary, self.contest.leader
        work = arm.work * (_GROWTH if summary is not None and summary.is_trusted else _HURRIED_GROWTH)
        if leader is not None and leader.arm is arm:
            work = max(work, min(leader.summary.price / _GOOD_VARIANCE, _LARGEST_RUN * self.contest.work))
        return max(_PATH_SHARE * work / math.sqrt(len(self._pens)), _LEAST_RUN, arm.path.least_work)

    def _run(self, arm: Arm, work: float, random: np.random.Generator, pen: Pen) -> Pausing[Replica]:
        population = yield from arm.path.run(work, random, pen)
        if not len(population.x):
            return Replica(-math.inf, population.work, population.work + population.calls, population.spread)
        audited = population.x[: particles.audited(len(population.x))]
        usual = yield from arm.path.surprise(audited)
        replica = yield from self._measurer.measure(population, random)
        for other in self.contest.arms:
            replica.surprises[other.key] = yield from other.path.surprise(audited)
        return replace(replica, usual=usual)
