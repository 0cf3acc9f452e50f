"""What an exact run takes, against what is allowed."""

import math
from dataclasses import dataclass

import numpy as np

from cumulant.errors import BudgetTooSmall
from cumulant.exact.contraction.schedule import Wants
from cumulant.exact.contraction.tiles import LINEAR
from cumulant.exact.contraction.tree import least_overhead_bytes
from cumulant.exact.planning.search import Contraction, Goal
from cumulant.model.graph import Graph
from cumulant.solving import costs
from cumulant.solving.steps import Allowance
from cumulant.structure import sweeps

MOMENT = 0.02  # seconds: a run this short is made however little time is left


@dataclass(frozen=True)
class Needs:
    """What an exact run takes. For a graph that is far too wide, these are the figures of one sweep across it."""

    width: int
    memory: float  # bytes
    seconds: float

    def within(self, allowance: Allowance) -> bool:
        return self.memory <= allowance.memory and self.seconds <= max(allowance.seconds_left(), MOMENT)

    def refusal(self, allowance: Allowance) -> BudgetTooSmall:
        megabytes = float(math.ceil(self.memory / 2**20))
        field = "budget.memory_mb" if self.memory > allowance.memory else "budget.seconds"
        return BudgetTooSmall(
            f"{field}: an exact answer needs about {megabytes:.6g} MB and {self.seconds:.2g} s, at width {self.width}. "
            "Raise the budget, or use the method auto for proved bounds.",
            width=self.width, memory_mb=megabytes, seconds=self.seconds,
        )  # fmt: skip


def goal_for(wants: Wants, allowance: Allowance, share: float, matrices: bool = True) -> Goal:
    left = max(allowance.seconds_left(), MOMENT)
    kept = (1 - share) * left if left < math.inf else 0.0

    def patient() -> bool:
        return allowance.seconds_left() > min(kept, left - MOMENT)

    return Goal(wants, allowance.memory, allowance.threads, min(left, 1e6) / costs.USUAL_UNIT, patient, matrices)


def needs_of(graph: Graph, contraction: Contraction | None, allowance: Allowance, mode: int = LINEAR) -> Needs:
    if contraction is not None:
        seconds = contraction.seconds(allowance.threads, mode)
        return Needs(contraction.width, float(contraction.memory(allowance.threads)), seconds)
    if not graph.variable_count:
        return Needs(0, 0.0, 0.0)
    bits = sweeps.front_bits(graph, sweeps.search(graph).order)
    entries = float(np.exp2(np.minimum(bits, 900)).sum())
    memory = 16 * 2.0 ** min(float(bits.max()), 900) + least_overhead_bytes(graph)
    return Needs(round(bits.max() / np.log2(graph.states).mean()) - 1, memory, entries * costs.USUAL_UNIT)
