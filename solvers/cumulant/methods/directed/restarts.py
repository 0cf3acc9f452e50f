"""Restarts of naive mean field. In a cold model they find modes that a q started from BP's beliefs misses."""

from collections.abc import Generator
from dataclasses import replace

from cumulant.methods.naive_mean_field.ascent import MeanField
from cumulant.methods.naive_mean_field.fit import METHOD, Record
from cumulant.numerics.kernels import Floats, clock
from cumulant.solving import costs
from cumulant.solving.steps import Step, Task

_FIRST_RUNS, _FIRST_SHARE = 7, 0.05  # the first search ends at either
_SHARES = (0.03, 0.3)  # of the time so far, before and after it has found a better mode


class ModeSearch:
    def __init__(self, task: Task) -> None:
        self.has_paid, self._record, self._began, self._spent = False, Record(task), clock(), 0.0
        self._runs = MeanField(replace(task, start=None)).runs(self._record, sweeps=50)
        self._first_seconds = _FIRST_SHARE * task.allowance.seconds_left()

    @staticmethod
    def fits(task: Task) -> bool:
        """Whether a run takes only a few hundredths of the time, and little of the memory."""
        graph, allowance = task.graph, task.allowance
        seconds = costs.FITTED_SLOT * (len(graph.scopes) + graph.entry_start[-1] / 16)
        return bool(
            40 * seconds < allowance.seconds_left() and 1000 * (len(graph.scopes) + len(graph.unary)) < allowance.memory
        )

    def search(self) -> Generator[Step, None, Floats | None]:
        """The marginals of a better mode than any before, if its share of the time finds one."""
        began, before, count = clock(), self._record.best.lower, 0
        is_first = not self._spent
        allowed = self._first_seconds if is_first else _SHARES[self.has_paid] * (began - self._began) - self._spent
        while clock() - began < allowed and not (is_first and count == _FIRST_RUNS):
            for _ in next(self._runs):
                yield Step(METHOD)
            count += 1
        self._spent += clock() - began
        best = self._record.best
        yield Step(METHOD, lower=best.lower, iterations=self._record.iterations)
        return best.marginals if best.lower > before + 1e-3 else None
