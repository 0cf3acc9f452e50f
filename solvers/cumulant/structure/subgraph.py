"""Parts of a graph that have a small treewidth."""

import heapq
from collections import defaultdict

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints
from cumulant.solving.pausing import Pausing
from cumulant.structure import sweeps

_VARIABLES_A_STEP = 300

# A table made by elimination: for each variable in it, the priority and the list of the factors that put it there.
_Table = dict[int, tuple[float, list[int]]]


class Layers:
    """The variables by distance from a corner. In a lattice, bands of a few layers are narrow (Baker, 1994)."""

    def __init__(self, graph: Graph) -> None:
        distance = sweeps.search(graph).distance
        distance = sweeps.search(graph, np.argsort(-distance)).distance[graph.scopes]
        self._nearest = ragged.reduce_rows(np.minimum, distance, graph.scope_start)
        self._furthest = ragged.reduce_rows(np.maximum, distance, graph.scope_start)

    def bands(self, depth: int, shift: int) -> Ints:
        """The factors that lie within one band of `depth` layers."""
        return np.flatnonzero((self._nearest + shift) // depth == (self._furthest + shift) // depth).astype(np.int32)


def strongest(graph: Graph, width: int, priority: Floats) -> Pausing[tuple[Ints, Ints]]:
    """Factors of high total priority, and an order that eliminates them with at most `width` neighbours a step.

    It eliminates the variable that loses least, where all but its `width` strongest neighbours must be cut off.
    """
    kept = graph.arity <= width + 1
    tables: list[_Table] = []
    holders: defaultdict[int, set[int]] = defaultdict(set)
    for factor in np.flatnonzero(kept).tolist():
        tables.append({v: (float(priority[factor]), [factor]) for v in graph.scope(factor).tolist()})
        for v in tables[-1]:
            holders[v].add(len(tables) - 1)
        if len(tables) % (10 * _VARIABLES_A_STEP) == 0:
            yield

    def ranked(v: int) -> tuple[tuple[float, int], list[int], dict[int, float]]:
        """The cost of eliminating v, and its neighbours, strongest first, with their strengths."""
        strength: defaultdict[int, float] = defaultdict(float)
        for table in holders[v]:
            for u, (weight, _) in tables[table].items():
                strength[u] += weight
        strength.pop(v, None)
        neighbours = sorted(strength, key=lambda u: -strength[u])
        return (sum(strength[u] for u in neighbours[width:]), len(neighbours)), neighbours, strength

    # Costs are brought up to date only at the top of the heap, and for the few neighbours that are kept.
    heap, order = [((0.0, 0), v) for v in range(graph.variable_count)], []
    done, work = np.zeros(graph.variable_count, np.bool_), 0
    while heap:
        listed, v = heapq.heappop(heap)
        if done[v]:
            continue
        cost, neighbours, strength = ranked(v)
        if (work := work + 1 + len(neighbours)) > 10 * _VARIABLES_A_STEP:
            work = 0
            yield
        if cost > listed:
            heapq.heappush(heap, (cost, v))
            continue
        merged: _Table = {u: (strength[u], []) for u in neighbours}
        for table in holders.pop(v):
            for u, (_, factors) in tables[table].items():
                if u != v:
                    merged[u][1].extend(factors)
                    holders[u].discard(table)
        for u in neighbours[width:]:
            kept[merged.pop(u)[1]] = False
        tables.append(merged)
        for u in merged:
            holders[u].add(len(tables) - 1)
        for u in neighbours[: 2 * width + 4]:
            heapq.heappush(heap, (ranked(u)[0] if len(holders[u]) < 100 else cost, u))
        done[v] = True
        order.append(v)
    return np.flatnonzero(kept).astype(np.int32), np.array(order, np.int32)
