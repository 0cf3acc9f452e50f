"""Arc consistency: rule out each state that some factor's zeros make impossible."""

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs, Out, kernel


def prune(graph: Graph, alive: Bools) -> bool:
    """Clear `alive`, laid out as `graph.unary`, at impossible states. False if a variable is left with none."""
    if not graph.has_zeros and alive.all():
        return True
    remaining = ragged.reduce_rows(np.add, alive, graph.state_start).astype(np.int32)
    if not remaining.all():
        return False
    if not graph.has_zeros:
        return True
    hard = (ragged.reduce_rows(np.minimum, graph.tables, graph.table_start) == -np.inf)[graph.table_of]
    queue = np.flatnonzero(hard).astype(np.int32)
    return _propagate(
        graph.states, graph.state_start, graph.scope_start, graph.scopes, graph.table_of, graph.table_start,
        graph.tables, graph.incidence.start, graph.incidence.factors, queue, hard.copy(), hard,
        np.zeros(len(graph.table_start), np.bool_), np.zeros(graph.arity.max(initial=0) + 1, np.int64),
        np.zeros(len(alive), np.bool_), remaining, alive,
    )  # fmt: skip


@kernel
def _propagate(
    states: Ints, state_start: Longs, scope_start: Longs, scopes: Ints, table_of: Ints, table_start: Longs,
    tables: Floats, incident_start: Longs, incident: Ints, queue: Out[Ints], queued: Out[Bools], hard: Bools,
    harmless: Out[Bools], digits: Out[Longs], supported: Out[Bools], remaining: Out[Ints], alive: Out[Bools],
) -> bool:  # fmt: skip
    head, tail = 0, len(queue)
    while head < tail:
        factor = queue[head % len(queue)]
        head += 1
        queued[factor] = False
        begin, arity, table = scope_start[factor], scope_start[factor + 1] - scope_start[factor], table_of[factor]
        whole = True
        for k in range(arity):
            whole &= remaining[scopes[begin + k]] == states[scopes[begin + k]]
        if whole and harmless[table]:  # a table shared by many factors is read once
            continue
        possible = False
        for entry in range(table_start[table], table_start[table + 1]):
            allowed = tables[entry] > -np.inf
            k = 0
            while allowed and k < arity:
                allowed = alive[state_start[scopes[begin + k]] + digits[k]]
                k += 1
            if allowed:
                possible = True
                for k in range(arity):
                    supported[state_start[scopes[begin + k]] + digits[k]] = True
            for k in range(arity - 1, -1, -1):
                digits[k] += 1
                if digits[k] < states[scopes[begin + k]]:
                    break
                digits[k] = 0
        if not possible:
            return False
        for k in range(arity):
            variable = scopes[begin + k]
            before = remaining[variable]
            for state in range(state_start[variable], state_start[variable + 1]):
                if alive[state] and not supported[state]:
                    alive[state] = False
                    remaining[variable] -= 1
                supported[state] = False
            if remaining[variable] < before:
                whole = False
                for position in range(incident_start[variable], incident_start[variable + 1]):
                    other = incident[position]
                    if other != factor and hard[other] and not queued[other]:
                        queued[other] = True
                        queue[tail % len(queue)] = other
                        tail += 1
        harmless[table] |= whole
    return True
