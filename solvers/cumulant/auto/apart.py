"""The upper bound on another worker, with all of that one's cores and memory, while a job's own has the rest."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from cumulant.auto.lane import run_lane
from cumulant.auto.specialists import SPECIALISTS
from cumulant.methods.mini_bucket import moving
from cumulant.numerics.kernels import clock
from cumulant.solving.journal import Done, Offer, Part, Record, Worker, graph_of, graph_record, key_of
from cumulant.solving.pausing import Pausing, is_large
from cumulant.solving.sharing import SharedWork
from cumulant.solving.steps import Allowance, Step, Steps, Task

KIND = "upper"
_WORTHWHILE_SECONDS = 8.0  # in less, a helper that starts late and from nothing does not catch up
_LATEST_START = 2.0  # seconds that a bracket must stay open before a helper is called
_ROUND_SECONDS = 1.0  # between a helper's reports, each of which is a part
_SILENCE_SECONDS = 10.0  # after which it is taken to have left
_EARLY_SECONDS = 1.5  # by which it ends before the job, so that its last report counts
_IDLE_SECONDS = 0.05


class UpperApart:
    def __init__(self, task: Task) -> None:
        self._task, self._news = task, list[Step]()
        self._heard, self._has_ended = -math.inf, False

    @property
    def is_helped(self) -> bool:
        return not self._has_ended and clock() < self._heard + _SILENCE_SECONDS

    def beside(self, steps: Steps) -> Steps:
        """The steps, with the helper's bounds among them for as long as either goes on."""
        task, journal, due = self._task, self._task.allowance.journal, clock() + _LATEST_START
        is_alone = journal.workers.count < 2 and is_large(task.graph)  # not worth saving for one that may yet join
        if is_alone or not journal.keeps or task.certificate or task.allowance.seconds_left() < _WORTHWHILE_SECONDS:
            yield from steps
            return
        with closing(steps):
            for step in steps:
                yield step
                if clock() > due:
                    break
            else:
                return
            journal.save(key := key_of(KIND, plan := graph_record(task.graph)), plan)
            with SharedWork(journal, Offer(key, KIND, 2**40, most_helpers=1), self._add) as work:
                for step in steps:
                    yield step
                    yield from self._heard_of(work)
                while self.is_helped:
                    time.sleep(_IDLE_SECONDS)
                    yield Step("auto", seconds=0.0)
                    yield from self._heard_of(work)

    def _heard_of(self, work: SharedWork) -> Iterator[Step]:
        if not self._has_ended:
            work.collect_if_due()
            if self._has_ended:
                work.withdraw()
        while self._news:
            yield self._news.pop()

    def _add(self, _: range, record: Record) -> None:
        self._heard, self._has_ended = clock(), record["has_ended"]
        self._task.findings.upper = min(self._task.findings.upper, record["upper"])
        self._news.append(Step(record["method"], upper=record["upper"], seconds=0.0))


def helper(plan: Record, allowance: Allowance) -> Worker:
    def seconds_left() -> float:
        return allowance.seconds_left() - _EARLY_SECONDS

    task = Task(graph_of(plan), allowance=replace(allowance, seconds_left=seconds_left), wants="log_z")
    steps = itertools.chain(run_lane(SPECIALISTS, "upper", task), moving.go_on(task))
    best, has_ended = Step("auto"), False

    def work(part: Part) -> Pausing[Done]:
        nonlocal best, has_ended
        if has_ended:
            return Done({}, count=0)
        until = clock() + _ROUND_SECONDS
        while clock() < until and not has_ended:
            step = next(steps, None)
            has_ended = step is None or seconds_left() < -_ROUND_SECONDS / 2
            best = step if step is not None and step.upper < best.upper else best
            yield
        return Done({"upper": best.upper, "method": best.method, "has_ended": has_ended})

    return work
