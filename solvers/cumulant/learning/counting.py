"""How often the rows of data take each slot of a graph."""

from typing import NamedTuple

import numpy as np

from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Floats, IntRows, Ints, Longs, Out, kernel, u


class Data(NamedTuple):
    """Complete rows are known by their counts alone. The others are kept, with -1 for each gap."""

    rows: int
    complete: Floats  # by slot
    partial: IntRows
    places: Longs  # of the partial rows among all


class Counter:
    """A table is counted in each row that observes all of its variables."""

    def __init__(self, graph: Graph) -> None:
        self.counts = np.zeros(slots.count(graph), np.int64)
        count = graph.variable_count
        scope_start = np.concatenate([np.arange(count), count + graph.scope_start])
        scopes = np.concatenate([np.arange(count, dtype=np.int32), graph.scopes])
        self._tables = graph.states, scope_start, scopes, slots.table_start(graph)

    def add(self, columns: IntRows) -> "Counter":
        """`columns` has a row for each variable."""
        _tally(*self._tables, np.ascontiguousarray(columns), np.empty(columns.shape[1], np.int32), self.counts)
        return self


@kernel
def _tally(
    states: Ints, scope_start: Longs, scopes: Ints, table_start: Longs, columns: IntRows, entries: Out[Ints],
    counts: Out[Longs],
) -> None:  # fmt: skip
    for table in range(len(table_start) - 1):
        for row in range(len(entries)):
            entries[row] = 0
        for variable in scopes[scope_start[table] : scope_start[table + 1]]:
            column, size = columns[variable], states[variable]
            for row in range(len(entries)):
                entries[row] = entries[row] * size + column[row] if entries[row] | column[row] >= 0 else -1
        own = counts[table_start[table] :]
        for entry in entries:
            if entry >= 0:
                own[u(entry)] += 1
