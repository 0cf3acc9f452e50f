"""Split the states into disjoint parts, and bound each with all of the memory (Bidyuk, Dechter and Rollon, 2010).

    Σ exp(lower of a part)  ≤  Z  ≤  Σ exp(upper of a part)

A variable that is fixed takes no room in any table, so each part's regions reach further. Each part also has a q of
its own, so the lower bound is a mixture, with a component for each mode that the splits keep apart.
"""

import math
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.methods.cutset.parts import METHOD, Bounder, Part
from cumulant.numerics import rounding
from cumulant.numerics.kernels import clock
from cumulant.solving.branching import NEEDS_MEMORY, BestFirst, Splitting
from cumulant.solving.steps import Step, Steps, Task

_PARTS_MEMORY = 0.05  # the share for the parts' states and marginals
_LOWER_GROWTH = 4  # of the parts between two rounds of lower bounds: less takes more time from the upper bound
_NEGLIGIBLE = 6.0  # nats below the best part, from which a part's lower bound is not worth finding
_TRIAL_SPLITS = 3  # before it may give up
_WORTHWHILE = 0.01  # the share of the width that the time left must promise
_LONGEST = 1e5  # seconds, where there is no limit


def solve(task: Task) -> Steps:
    room = _PARTS_MEMORY * task.allowance.memory
    bounder = Bounder(replace(task, allowance=replace(task.allowance, memory=task.allowance.memory - room)))
    with suppress(BudgetTooSmall):
        if (whole := (yield from bounder.whole())) is not None:
            yield from _Tree(task, bounder, whole, room / (10 * len(task.graph.unary) + 500)).steps()


def _total(bounds: list[float], sign: int) -> float:
    """log Σ exp, rounded up or down."""
    total = float(np.logaddexp.reduce([-math.inf, *bounds]))
    return total + sign * rounding.margin(len(bounds), total, 4 * len(bounds))


class _Tree:
    """Only the parts that are not summed exactly are in the heap."""

    def __init__(self, task: Task, bounder: Bounder, whole: Part, most_parts: float) -> None:
        self._task, self._bounder, self._parts = task, bounder, {whole}
        self._heap = BestFirst("sum", whole.upper, whole, most_parts)
        self._began, self._due, self._uppers = clock(), 2, [whole.upper]

    def steps(self) -> Steps:
        with closing(self._heap.run(METHOD, self._split, self._is_worthwhile)) as steps:
            while not all(part.is_exact for part in self._parts):
                try:
                    step = next(steps)
                except StopIteration:
                    if self._task.allowance.seconds_left() > clock() - self._began:
                        yield Step(METHOD, warnings=(NEEDS_MEMORY,))
                    return
                except ZeroProbability:  # the heap is empty
                    break
                yield self._report() if step.has_news else step
        if not self._parts:
            raise ZeroProbability
        last = self._report()
        yield replace(last, estimate=(last.lower + last.upper) / 2, exact=True, converged=self._task.wants == "log_z")

    def _report(self) -> Step:
        lower, upper = _total([p.lower for p in self._parts], -1), _total([p.upper for p in self._parts], 1)
        return Step(METHOD, lower, upper, iterations=len(self._uppers) - 1)

    def _split(self, bound: float, part: Part) -> Splitting[Part]:
        halves = yield from self._bounder.halves(part)
        if halves is None:
            return None
        self._parts = (self._parts - {part}) | set(halves)
        self._uppers.append(min(self._report().upper, self._uppers[-1]))
        if len(self._parts) >= self._due and not all(each.is_exact for each in self._parts):
            yield self._report()
            highest = max(each.upper for each in self._parts)
            for each in sorted(self._parts, key=lambda each: -each.upper):
                if not each.is_exact and each.upper > highest - _NEGLIGIBLE:
                    yield from self._bounder.raise_lower(each)
            has_paid = self._report().lower > self._task.findings.lower
            self._due = len(self._parts) * (_LOWER_GROWTH if has_paid else _LOWER_GROWTH**2)
        return [(half.upper, half) for half in halves if not half.is_exact]

    def _is_worthwhile(self) -> bool:
        """Each doubling of the parts gains about as much as the last ones did."""
        splits, findings = len(self._uppers) - 1, self._task.findings
        if splits < _TRIAL_SPLITS:
            return True
        left, spent = min(self._task.allowance.seconds_left(), _LONGEST), max(clock() - self._began, 1e-9)
        earlier = splits // 4
        rate = (self._uppers[earlier] - self._uppers[-1]) / math.log2((splits + 1) / (earlier + 1))
        reached = self._uppers[-1] - rate * math.log2(1 + max(left, 0) / spent)
        upper, lower = min(findings.upper, self._uppers[-1]), max(findings.lower, self._report().lower)
        return upper - reached > (_WORTHWHILE * (upper - lower) if lower > -math.inf else 0.0) or left < spent
