"""Dead-end elimination (Goldstein, 1994). No best state has label a if, for some other label b of its variable,

θ(b) − θ(a) + Σ_f min_y (θ_f(b, y) − θ_f(a, y)) > 0,     over the neighbours' living labels y.
"""

import numpy as np

from cumulant.model.graph import Graph, GraphArrays
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs, Out, inlined, kernel, u
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.pausing import Pausing

_RIVALS = 5  # labels b that a pass tries for each variable: more drops more, in proportion to the time
_WORTH_A_PASS = 0.03  # of the living labels, that the last pass dropped


def undominated(graph: Graph) -> Pausing[Bools]:
    """Only the variables with many labels, and no factor wider than a pair, are looked at."""
    is_alive, is_pairwise = np.ones(len(graph.unary), np.bool_), graph.states > 2
    is_pairwise[graph.scopes[np.repeat(graph.arity > 2, graph.arity)]] = False
    variables = np.flatnonzero(is_pairwise).astype(np.int32)
    while len(variables):
        before = is_alive.sum()
        _drop_dominated(graph.arrays, *graph.incidence, variables, is_alive, *np.empty((3, graph.states.max())))
        yield
        if before - is_alive.sum() <= _WORTH_A_PASS * before:
            break
    return is_alive


@inlined
def _add_least(
    graph: GraphArrays, factor: int, slot: int, rival: int, is_alive: Bools, sums: Floats, sizes: Floats
) -> None:
    """For each label, add the least that `rival` gains over it. With no rival, add the label's own least entry."""
    begin = graph.scope_start[factor]
    own, other = graph.scopes[slot], graph.scopes[2 * begin + 1 - slot]
    step, stride = (graph.states[other], 1) if slot == begin else (1, graph.states[own])
    table, weight, theirs = graph.table_start[graph.table_of[factor]], graph.weights[factor], graph.state_start[other]
    for label in range(graph.states[own]):
        least, size = np.inf, 0.0
        for value in range(graph.states[other] * is_alive[graph.state_start[own] + label]):
            entry = weight * graph.tables[u(table + label * step + value * stride)]
            if is_alive[u(theirs + value)] and entry > -np.inf:
                gain = entry if rival < 0 else weight * graph.tables[u(table + rival * step + value * stride)] - entry
                least, size = min(least, gain), max(size, abs(entry))
        sums[label], sizes[label] = sums[label] + least, sizes[label] + size + abs(least)


@kernel
def _drop_dominated(
    graph: GraphArrays, start: Longs, slots: Ints, factors: Ints, variables: Ints, is_alive: Out[Bools],
    safety: Out[Floats], sums: Out[Floats], sizes: Out[Floats],
) -> None:  # fmt: skip
    """The rivals are the labels that do best at their worst."""
    for variable in variables:
        first, count, rival = graph.state_start[variable], graph.states[variable], -1
        roundings = EPSILON * (start[variable + 1] - start[variable] + 8)
        for _ in range(1 + _RIVALS):
            for label in range(count):
                own = graph.unary[first + label]
                sums[label] = own if rival < 0 else graph.unary[first + rival] - own
                sizes[label] = abs(sums[label])
            for position in range(start[variable], start[variable + 1]):
                _add_least(graph, factors[position], slots[position], rival, is_alive, sums, sizes)
            following = -1
            for label in range(count):
                if rival < 0 or label == rival:
                    safety[label] = sums[label] if rival < 0 else -np.inf
                elif sums[label] > roundings * sizes[label]:
                    is_alive[first + label] = False
                if is_alive[first + label] and safety[label] > (-np.inf if following < 0 else safety[following]):
                    following = label
            if following < 0:
                break
            rival = following
