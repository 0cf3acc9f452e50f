"""Exact products with ∇²Φ = Cov[T], by passing conditional expectations over a clique tree."""

from dataclasses import dataclass

import numpy as np

from cumulant.exact.circuit import junction_kernels
from cumulant.exact.planning.plan import Plan
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats
from cumulant.solving import costs

_LANES = 32  # directions in one pass
_PASS_SECONDS = 0.04


def _clique_of_input(plan: Plan) -> np.ndarray:
    """The clique that takes each unary term, factor and message; -1 for a root's message."""
    rank = np.empty_like(plan.order)
    rank[plan.order] = np.arange(len(rank))
    return np.concatenate([rank, plan.home, plan.parent])


@dataclass(frozen=True)
class Cost:
    """What a `Junction` would take, known before it is made."""

    reads: float
    entries: float

    @classmethod
    def of(cls, plan: Plan) -> "Cost":
        sizes = np.exp2(np.minimum(plan.bits, 100))
        return cls(float(sizes @ np.bincount(_clique_of_input(plan) + 1, minlength=1)[1:]), float(sizes.sum()))

    @property
    def lanes(self) -> int:
        """How many directions to take at once, so that the clock is still looked at often."""
        lanes = int(min(_LANES, _PASS_SECONDS / self.seconds_per_direction(_LANES)))
        return lanes if lanes >= 8 else 1

    def fits(self, memory: float, seconds: float) -> bool:
        """A pass cannot be paused, so it must be short beside the time left."""
        needed = 4 * self.reads + (40 + 16 * self.lanes) * self.entries
        return needed <= min(memory, 2**33) and self.seconds_per_direction(1) <= max(_PASS_SECONDS, seconds / 50)

    def seconds_per_direction(self, lanes: int) -> float:
        return (self.reads + 1) * (costs.GATHERED_ENTRY / lanes + costs.USUAL_UNIT)


class Junction:
    """The cliques of a plan, written out entry by entry. It serves any log-weights on the plan's structure."""

    def __init__(self, plan: Plan) -> None:
        graph, count = plan.graph, plan.graph.variable_count
        separator_states = graph.states[plan.separators].astype(np.int64)
        message_sizes = ragged.reduce_rows(np.multiply, separator_states, plan.separator_start, 1)
        table_start = ragged.starts(np.concatenate([graph.states, np.diff(graph.entry_start), message_sizes]))
        scope_start = ragged.starts(np.concatenate([np.ones(count, int), graph.arity, np.diff(plan.separator_start)]))
        scopes = np.concatenate([np.arange(count, dtype=np.int32), graph.scopes, plan.separators])
        input_start, inputs = ragged.group_by(_clique_of_input(plan) + 1, count + 1)
        message_start = table_start[count + graph.factor_count :]
        entry_start = ragged.starts(message_sizes * graph.states[plan.order])
        reads = np.empty(np.diff(entry_start) @ np.diff(input_start[1:]), np.int32)
        junction_kernels.list_reads(
            graph.states, plan.order, input_start[1:], inputs, table_start, scope_start, scopes, reads
        )
        self.cost = Cost.of(plan)
        self.layout = (entry_start, message_start, input_start[1:], reads)
        self.slots, self.size = int(message_start[0]), int(message_start[-1])
        self.roots = message_start[:-1][plan.parent < 0]


class Covariance:
    """The covariance of a graph's slots, under the distribution with these log-weights."""

    def __init__(self, junction: Junction, logs: Floats) -> None:
        self._junction = junction
        messages = np.zeros(junction.size)
        messages[: junction.slots] = logs
        self._conditionals, self._chances = np.empty(junction.layout[0][-1]), np.zeros(junction.size)
        self._chances[junction.roots] = 1
        junction_kernels.condition_cliques(*junction.layout, messages, self._conditionals, self._chances)

    @property
    def beliefs(self) -> Floats:
        return self._chances[: self._junction.slots]

    def times(self, directions: FloatRows) -> FloatRows:
        """For each column g, which has a number for each slot, the covariance of each slot with g(x)."""
        junction, lanes = self._junction, directions.shape[1]
        values, responses = np.zeros((2, junction.size, lanes))
        values[: junction.slots] = directions
        junction_kernels.respond(
            *junction.layout, self._conditionals, self._chances, values, responses, np.empty(lanes)
        )
        return responses[: junction.slots]
