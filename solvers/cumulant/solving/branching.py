"""Best-first branching, for sums and for maxima.

The states are kept as disjoint parts, each with an upper bound. A maximum is at most the largest of the bounds, and
a sum at most their sum. Splitting the part with the largest bound tightens either one.
"""

import heapq
import math
from collections.abc import Callable, Generator
from typing import Generic, Literal, TypeVar

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.numerics import rounding
from cumulant.solving.steps import Step, Steps

Part = TypeVar("Part")
# The parts that one splits into, each with its bound, or None if it cannot be split. Impossible ones may be left out.
Splitting = Generator[Step, None, list[tuple[float, Part]] | None]

NEEDS_MEMORY = "More time would hardly narrow the bracket, as its tables fill the memory. Raise budget.memory_mb."
_NODES_A_STEP = 32  # a split that is slow pauses by itself, and a quick one costs less than a step
_GROWTH = 1.03  # of the splits between two sums of the bounds: a fresher bound against a pass over every part


class BestFirst(Generic[Part]):
    def __init__(self, of: Literal["sum", "maximum"], upper: float, whole: Part, most_parts: float) -> None:
        self._is_sum, self._most_parts = of == "sum", most_parts
        self._heap, self.nodes = [(-upper, 0, whole)], 0

    @property
    def best(self) -> tuple[float, Part]:
        bound, _, part = self._heap[0]
        return -bound, part

    @property
    def is_full(self) -> bool:
        return len(self._heap) >= self._most_parts

    def upper(self) -> float:
        largest, _ = self.best
        if not (self._is_sum and math.isfinite(largest)):
            return largest
        total = largest + math.log(np.exp(-np.array([entry[0] for entry in self._heap]) - largest).sum())
        return total + rounding.margin(abs(largest) + 50, total, len(self._heap) + 8)

    def run(
        self, method: str, split: Callable[[float, Part], Splitting[Part]], patient: Callable[[], bool] = lambda: True
    ) -> Steps:
        """Until the best part cannot be split, or the room or the patience runs out. It can be run again."""
        due = 0.0
        while not self.is_full and patient():
            if (parts := (yield from split(*self.best))) is None:
                break
            heapq.heappop(self._heap)
            for bound, part in parts:
                self.nodes += 1
                heapq.heappush(self._heap, (-bound, -self.nodes, part))  # among equals, the newest
            if not self._heap:
                raise ZeroProbability
            if self.nodes >= due or not self._is_sum:
                due = _GROWTH * self.nodes
                yield Step(method, upper=self.upper(), iterations=self.nodes)
            elif self.nodes % _NODES_A_STEP < len(parts):
                yield Step(method)
        yield Step(method, upper=self.upper(), iterations=self.nodes)
