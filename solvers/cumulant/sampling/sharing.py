"""A job's replicas, kept across a restart and gathered from other workers.

Replicas from elsewhere come from other paths, so here they count by their precision and not by their work.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from cumulant.numerics.kernels import clock
from cumulant.sampling.arms import Verdict
from cumulant.sampling.engine import Engine
from cumulant.sampling.particles import Spread
from cumulant.sampling.replicas import Replica, Summary, thinned
from cumulant.solving.journal import Done, Offer, Part, Record, Worker, graph_of, graph_record, key_of
from cumulant.solving.options import Options
from cumulant.solving.pausing import Pausing
from cumulant.solving.sharing import SharedWork
from cumulant.solving.steps import Allowance, Task

KIND = "replicas"
_KEPT = 12  # replicas in a record: more measure the error better, and take longer to save
_WORTHWHILE_SECONDS = 15.0  # in less, a helper spends most of its time on finding its own best path
_ROUND_SECONDS = 1.0  # of a helper, for each item
_DELAY_SECONDS = 3.0  # so that the first helper goes to the upper bound


def _as_record(replicas: Sequence[Replica], missed: float) -> Record:
    size = max((len(each.slots) for each in replicas if each.slots is not None), default=0)
    return {
        "numbers": np.array([(each.log_z, each.work, *each.spread, *each.moments) for each in replicas]),
        "slots": np.array([np.zeros(size, np.float32) if each.slots is None else each.slots for each in replicas]),
        "missed": missed,
    }


def _replicas_of(record: Record) -> list[Replica]:
    return [
        Replica(log_z, work, work, Spread(*spread), slots if log_z > -math.inf else None, (mean, variance))
        for (log_z, work, *spread, mean, variance), slots in zip(
            record["numbers"].tolist(), record["slots"], strict=True
        )
    ]


class Elsewhere:
    """`generation` counts the earlier runs of this job, whose random numbers must not be used again."""

    def __init__(self, task: Task) -> None:
        self._task, self._journal = task, task.allowance.journal
        self._earlier, self._helped, self._missed, self.generation = list[Replica](), list[Replica](), 0.0, 0
        self._work: SharedWork | None = None
        if self._journal.keeps:
            self._plan = {**graph_record(task.graph), "wants": task.wants}
            self._key = key_of(KIND, self._plan)
            if (saved := self._journal.load(f"{self._key}.own")) is not None:
                self._earlier, self._missed = _replicas_of(saved), saved["missed"]
                self.generation = int(saved["generation"]) + 1

    @contextmanager
    def helped(self) -> Iterator[None]:
        if not self._journal.keeps or self._task.allowance.seconds_left() < _WORTHWHILE_SECONDS:
            yield
            return
        self._journal.save(self._key, self._plan)
        with SharedWork(self._journal, Offer(self._key, KIND, 2**40, delay=_DELAY_SECONDS), self._add) as self._work:
            yield

    def _add(self, _: range, record: Record) -> None:
        self._helped = thinned([*self._helped, *_replicas_of(record)], _KEPT)
        self._missed = max(self._missed, record["missed"])

    def joined(self, own: Verdict) -> Verdict:
        """This run's best, with the replicas from elsewhere if there are any. It is saved when that is due."""
        if self._work is not None:
            self._work.collect_if_due()
        mine = [] if own.error == math.inf else own.summary.by_precision(own.summary.runs)
        missed = max(self._missed, own.missed if mine else 0.0)
        if mine and self._journal.keeps and self._journal.due(key := f"{self._key}.own"):
            record = _as_record(thinned([*self._earlier, *mine], _KEPT), missed)
            self._journal.save(key, {**record, "generation": self.generation})
        if not any(each.slots is not None for each in (*self._earlier, *self._helped)):
            return own
        summary = Summary([*self._earlier, *self._helped, *mine], len(self._task.graph.unary))
        return Verdict(own.arm, summary, summary.error + missed, summary.belief_error + missed, missed)


def helper(plan: Record, allowance: Allowance) -> Worker:
    """It sends the new replicas of its best path, once that path's errors are known."""
    options = Options(seed=int(np.random.default_rng().integers(2**62)))  # no two helpers may draw alike
    engine = Engine(Task(graph_of(plan), options, allowance, plan["wants"]))

    def work(part: Part) -> Pausing[Done]:
        contest, fresh, missed = engine.contest, list[Replica](), 0.0
        if not contest.arms:
            yield from engine.build()
        until = clock() + _ROUND_SECONDS * len(part.items)
        while clock() < until:
            arm, replicas = yield from engine.advance()
            if (leader := contest.leader) is not None and leader.arm is arm and leader.error < math.inf:
                fresh, missed = thinned([*fresh, *leader.summary.by_precision(replicas)], _KEPT), leader.missed
        return Done(_as_record(fresh, missed))

    return work
