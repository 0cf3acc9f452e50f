"""An order in which to read variables so that few factors are open at once: begun, and not yet finished.

That number is the width of a chain of partial sums for each factor, or of a trellis. The order is found from the scopes
alone, by greedy vertex separation: finish next the factor that opens the fewest others.
"""

from typing import NamedTuple

import numpy as np

from cumulant.numerics import ragged
from cumulant.numerics.kernels import Ints, Longs, Out, i64, inner, kernel

_MOST_WORK = 50_000_000  # steps of the greedy search. A graph that needs more is too wide for its order to matter.


class _Hypergraph(NamedTuple):
    scope_start: Longs
    scopes: Ints
    incident_start: Longs
    incident: Ints
    stamps: Longs  # scratch, and at its end the last stamp
    found: Ints  # scratch


def reading_order(scope_start: Longs, scopes: Ints, count: int, seed: int = 0) -> Longs:
    """The `count` variables. A seed other than 0 varies the first factor and the choice among equals."""
    factors, factor_of = len(scope_start) - 1, ragged.row_of(scope_start)
    start, slots = ragged.group_by(scopes, count)
    opened, finished = np.full((2, factors), factors, np.int64)
    if np.square(np.diff(start), dtype=float).sum() <= _MOST_WORK:
        scratch = np.zeros(factors + 1, np.int64), np.empty(factors, np.int32)
        graph = _Hypergraph(scope_start.copy(), scopes.copy(), start.copy(), factor_of[slots], *scratch)
        sizes = np.diff(scope_start) * (np.random.default_rng(seed).uniform(1, 3, factors) if seed else 1)
        _separate(graph, np.argsort(sizes, kind="stable"), opened, finished)
    first = ragged.reduce_rows(np.minimum, finished[factor_of[slots]], start, factors)
    return np.lexsort((ragged.reduce_rows(np.maximum, opened[factor_of[slots]], start), first))


def open_counts(scope_start: Longs, scopes: Ints, rank: Longs) -> Longs:
    """For each place in an order, the factors that are open while its variable is read."""
    first, last = (ragged.reduce_rows(end, rank[scopes], scope_start, -1) for end in (np.minimum, np.maximum))
    begun, ended = (np.bincount(each[first >= 0], minlength=len(rank) + 1) for each in (first, last + 1))
    return np.cumsum(begun - ended)[:-1]


@inner
def _neighbours(graph: _Hypergraph, factor: int) -> int:
    """List in `found` the factors that share a variable with this one, itself too. Returns their number."""
    graph.stamps[-1] += 1
    count = 0
    for slot in range(graph.scope_start[factor], graph.scope_start[factor + 1]):
        for place in range(graph.incident_start[graph.scopes[slot]], graph.incident_start[graph.scopes[slot] + 1]):
            other = graph.incident[place]
            if graph.stamps[other] != graph.stamps[-1]:
                graph.stamps[other], graph.found[count], count = graph.stamps[-1], other, count + 1
    return count


@kernel
def _separate(graph: _Hypergraph, by_size: Longs, opened: Out[Longs], finished: Out[Longs]) -> None:
    """Number the factors as they open and as they finish. Among equals, the one with the fewest unread variables."""
    total = len(by_size)
    degree, unopened, unread = np.empty(total, np.int64), np.empty(total, np.int64), np.empty(total, np.int64)
    near, is_read = np.empty(total, np.int64), np.zeros(len(graph.incident_start), np.bool_)
    for factor in range(total):
        degree[factor] = unopened[factor] = _neighbours(graph, i64(factor))
        unread[factor] = graph.scope_start[factor + 1] - graph.scope_start[factor]
    size = work = fresh = open_count = 0
    for rank in range(total):
        while finished[by_size[fresh]] < total:
            fresh += 1
        chosen, best = by_size[fresh], 0
        if size:
            for k in range(size):
                if (unopened[near[k]], unread[near[k]]) < (unopened[near[best]], unread[near[best]]):
                    best = k
            chosen, size, work = near[best], size - 1, work + size
            near[best] = near[size]
        if work > _MOST_WORK:
            return
        finished[chosen] = rank
        for slot in range(graph.scope_start[chosen], graph.scope_start[chosen + 1]):
            v = graph.scopes[slot]
            for place in range(graph.incident_start[v], graph.incident_start[v + 1] * (not is_read[v])):
                factor = graph.incident[place]
                unread[factor] -= 1
                if opened[factor] == total:
                    opened[factor], open_count = open_count, open_count + 1
                    for k in range(_neighbours(graph, i64(factor))):
                        other = graph.found[k]
                        if unopened[other] == degree[other] and finished[other] == total:
                            near[size], size = other, size + 1
                        unopened[other] -= 1
            is_read[v] = True
