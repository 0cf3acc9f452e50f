"""The order and the parents of a directed q."""

import math

import numpy as np
from numpy.typing import NDArray

from cumulant.methods.directed.planning_kernels import Bucket, Frontier, Layout, advance
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Ints, Longs
from cumulant.solving.pausing import Pausing
from cumulant.structure.couplings import StandIn

_NOT_GIVEN = (np.empty(0, np.int64), np.empty(0, np.int32))
_SAMPLE = 1000  # variables scored to set a hurried round's threshold
_ROUND, _HURRIED_ROUND = 0.05, 0.8  # the share that a round eliminates: less is greedier, and slower


def cheapest(graph: Graph, stand_in: StandIn, price: float, memory: float, hurry: bool) -> Pausing[Layout | None]:
    """Greedily, the layout with the least loss plus `price` an entry. None if it does not fit in `memory` bytes.

    Each round eliminates the variables that score best. In a hurry that is most of them, judged against a sample.
    """
    planner = _Planner(graph, stand_in, memory)
    scores, stale = planner.frontier.scores, planner.frontier.stale
    left = np.arange(graph.variable_count, dtype=np.int32)
    while len(left):
        hurry = hurry and len(left) > 10 * _SAMPLE
        sample = left[:: len(left) // _SAMPLE] if hurry else left
        yield from planner.advance(sample[stale[sample]], -math.inf, price)
        rank = int(len(sample) * (_HURRIED_ROUND if hurry else _ROUND))
        threshold = float(np.partition(scores[sample], rank)[rank])
        chosen = left[stale[left] | (scores[left] <= threshold)]
        if not (yield from planner.advance(chosen, threshold, price)):
            return None
        left = left[~np.isnan(scores[left])]
    return planner.finished()


def given(graph: Graph, order: Ints, parent_start: Longs, parents: Ints, memory: float) -> Pausing[Layout | None]:
    """The layout in which step s has these parents, which must be among its neighbours by then."""
    idle = StandIn(np.zeros(int((graph.arity**2).sum()), np.float32), np.ones(graph.variable_count))
    planner = _Planner(graph, idle, memory)
    fits = yield from planner.advance(order, math.inf, 0.0, (parent_start, parents))
    return planner.finished() if fits else None


def least_memory(graph: Graph) -> int:
    """The bytes that planning takes before it makes any table."""
    return 44 * graph.factor_count + 12 * len(graph.scopes) + 4 * int((graph.arity**2).sum()) + 80 * len(graph.states)


def _padded(values: NDArray, size: int) -> NDArray:
    """Pages past the values cost nothing until they are written."""
    result = np.zeros(size, values.dtype)
    result[: len(values)] = values
    return result


class _Planner:
    def __init__(self, graph: Graph, stand_in: StandIn, memory: float) -> None:
        self.graph, self.memory = graph, memory
        count, factors = graph.variable_count, graph.factor_count
        # For each unit of room: a table of 37 bytes, 3 slots of 12 and 12 couplings of 4.
        room = int(min(max(memory - least_memory(graph), 0) / 121, 1e5 + 100 * len(graph.scopes) + count, 2**28))
        tables, slots = factors + room + 1, len(graph.scopes) + 3 * room
        self.layout = Layout(
            order=np.empty(count, np.int32),
            family_size=np.empty(count, np.int64),
            made_start=np.full(count + 1, factors, np.int32),
            scope_start=_padded(graph.scope_start, tables),
            scopes=_padded(graph.scopes, slots),
            entry_start=_padded(graph.entry_start, tables),
            first_input=np.zeros(tables, np.int32),
            next_input=np.zeros(tables, np.int32),
        )
        start, members, _ = graph.incidence
        linked = np.flatnonzero(np.diff(start))
        first_slot, next_slot = np.full(count, -1, np.int32), np.zeros(slots, np.int32)
        first_slot[linked] = members[start[linked]]
        next_slot[members[:-1]] = members[1:]
        next_slot[members[start[linked + 1] - 1]] = -1
        self.frontier = Frontier(
            first_slot=first_slot,
            next_slot=next_slot,
            table_of_slot=_padded(ragged.row_of(graph.scope_start), slots),
            used=np.zeros(tables, np.bool_),
            coupling_start=_padded(ragged.starts(graph.arity**2), tables),
            couplings=_padded(stand_in.couplings, len(stand_in.couplings) + 12 * room),
            precision=stand_in.precision.copy(),
            scores=np.zeros(count),
            stale=np.ones(count, np.bool_),
            steps=np.zeros(1, np.int64),
        )
        most_tables = factors + count  # only the step of a variable in no table adds to their number
        self.bucket = Bucket(
            tables=np.empty(most_tables, np.int32),
            sizes=np.empty(most_tables),
            extra_count=np.empty(most_tables, np.int32),
            neighbours=np.empty(count, np.int32),
            place=np.full(count, -1, np.int32),
            pull=np.empty(count),
            shared=np.empty(count),
            rank=np.empty(count, np.int32),
            latest=np.empty(count, np.int32),
            axis=np.empty(count, np.int32),
        )

    def advance(
        self, variables: Ints, threshold: float, price: float, parents: tuple[Longs, Ints] = _NOT_GIVEN
    ) -> Pausing[bool]:
        """Whether the tables still fit."""
        while len(variables):
            done = advance(
                variables, threshold, price, *parents, self.graph.states, self.layout, self.frontier, self.bucket
            )
            if done < 0 or 2 * self.layout.entry_start[self.layout.made_start[self.frontier.steps[0]]] > self.memory:
                return False
            variables = variables[done:]
            yield
        return True

    def finished(self) -> Layout:
        layout = self.layout
        tables = layout.made_start[-1]
        return layout._replace(
            scope_start=layout.scope_start[: tables + 1],
            scopes=layout.scopes[: layout.scope_start[tables]],
            entry_start=layout.entry_start[: tables + 1],
        )
