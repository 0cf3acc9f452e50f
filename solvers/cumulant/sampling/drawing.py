"""Weighted rows from a graph that is too wide for exact ones. Given the time to finish, they depend on no clock."""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats
from cumulant.sampling.arms import Verdict
from cumulant.sampling.engine import Engine
from cumulant.sampling.solver import METHOD
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Step, Task
from cumulant.structure import feasible

_WIDTH = 2  # runs at once, whatever the threads
_FEWEST_RUNS = 8  # that supply the rows
_SPARE_FAMILIES = 4  # for each row, at which few rows share an ancestor
_GOOD_ERROR = 0.05  # of log Z, at which the runs' weights are even enough
_SEARCH_SHARE = 0.3  # of the work, after which a SAT solver is asked if no run has met a possible state


class Drawn(NamedTuple):
    rows: NDArray
    log_weights: Floats
    worth: float | None  # in independent rows, at least. None if the rows are not known to follow the model.


class Drawing:
    """`drawn()` has the rows so far, whenever `steps` is stopped. The task's seconds are the nominal work to do."""

    def __init__(self, task: Task, count: int) -> None:
        self._task, self._count = task, count
        self._engine = Engine(task, _WIDTH, math.ceil(count / _FEWEST_RUNS))
        self._possible: NDArray | None = None

    def steps(self) -> Generator[Step, None, None]:
        task, contest, most_work = self._task, self._engine.contest, self._task.allowance.seconds_left()
        if not task.graph.variable_count:
            return
        yield from as_steps(self._engine.build(), METHOD)
        while True:
            yield from as_steps(self._engine.advance(), METHOD)
            if (best := self._best()) is None:
                if self._possible is None and contest.work > _SEARCH_SHARE * most_work:
                    self._possible = yield from feasible.search(task.graph, task.allowance, method=METHOD)
                if self._possible is not None and contest.work > most_work:
                    return
            elif self._available(best).sum() >= self._count:
                is_ample = best.error <= _GOOD_ERROR and best.summary.families >= _SPARE_FAMILIES * self._count
                if is_ample or contest.work > most_work:
                    return

    def _best(self) -> Verdict | None:
        def rank(each: Verdict) -> tuple[float, float]:
            is_known = each.error < math.inf
            return -each.summary.families * is_known, -each.summary.log_z

        return min(self._engine.contest.verdicts, key=rank, default=None)

    @staticmethod
    def _available(verdict: Verdict) -> NDArray:
        return np.array([0 if each.rows is None else len(each.rows) for each in verdict.summary.replicas])

    def drawn(self) -> Drawn | None:
        """Each run gives rows in proportion to its share of Z, as far as it has them. Weights make up the rest."""
        if not (graph := self._task.graph).variable_count:
            return Drawn(np.empty((self._count, 0), np.int32), np.full(self._count, graph.constant), self._count)
        if (best := self._best()) is None:
            if self._possible is None:
                return None
            return Drawn(self._possible[None], graph.log_weights(self._possible[None]), None)
        summary, available, random = best.summary, self._available(best), self._task.options.random()
        rows, _, owners = summary.samples()
        places = ragged.spans(np.zeros(len(available), np.int64), available) + random.random(len(available))[owners]
        chosen = random.permutation(np.argsort(places / (summary.shares[owners] + 1e-200))[: self._count])
        weights = (summary.shares / np.maximum(np.bincount(owners[chosen], minlength=len(available)), 1))[
            owners[chosen]
        ]
        worth = min(summary.families, weights.sum() ** 2 / (weights @ weights)) if best.error < math.inf else None
        return Drawn(rows[chosen], summary.log_z + np.log(weights / weights.mean() + 1e-300), worth)
