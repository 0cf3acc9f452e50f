"""Renumber a large graph breadth first, so that neighbours lie near each other in memory."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Ints, Longs, Out, kernel

_FEWEST_VARIABLES = 100_000  # a smaller graph fits the cache in any order
_SAMPLE = 1000


@dataclass(frozen=True, eq=False)
class Renumbered:
    """A `Reduction` that changes no number. `variables` and `factors` give the source of each of `graph`'s."""

    source: Graph
    graph: Graph
    variables: Ints
    factors: Ints

    def margin(self, value: float) -> float:
        return 0.0

    def lift_beliefs(self, beliefs: Beliefs) -> Beliefs:
        marginals = _take_rows(beliefs.variables, self.graph.state_start, _inverse(self.variables))
        if beliefs.factors is None:
            return Beliefs(marginals)
        return Beliefs(marginals, _take_rows(beliefs.factors, self.graph.entry_start, _inverse(self.factors)))

    def lift_factors(self, values: NDArray) -> NDArray:
        """A number for each factor of `graph`, in the order of the source's."""
        return values.take(_inverse(self.factors))


def is_scattered(graph: Graph) -> bool:
    """Whether `localise` would pay: the graph is large, and a walk through its factors jumps about its variables."""
    if graph.variable_count < _FEWEST_VARIABLES or graph.factor_count < _SAMPLE:
        return False
    slots = graph.scope_start[np.linspace(0, graph.factor_count - 2, _SAMPLE).astype(np.int64)]
    walk = graph.scopes[slots + np.arange(3)[:, None]]
    return bool(np.median(np.ptp(walk, axis=0)) > graph.variable_count / 16)


def localise(graph: Graph) -> Renumbered:
    count = graph.variable_count
    variables, rank = np.empty(count, np.int32), np.full(count, -1, np.int32)
    factors, links = np.empty(graph.factor_count, np.int32), np.empty(2 * len(graph.scopes), np.int32)
    _breadth_first(graph.scope_start, graph.scopes, np.zeros(count + 2, np.int32), links, variables, rank, factors)
    del links
    result = replace(
        graph,
        states=_take(graph.states, variables),
        unary=_take_rows(graph.unary, graph.state_start, variables),
        scope_start=graph.scope_start if graph.is_pairwise else ragged.starts(graph.arity.take(factors)),
        scopes=_take(rank, _take_rows(graph.scopes, graph.scope_start, factors)),
        table_of=_take(graph.table_of, factors) if len(graph.table_start) > 2 else graph.table_of,
        weights=_take(graph.weights, factors),
    )
    return Renumbered(graph, result, variables, factors)


def _inverse(order: Ints) -> Ints:
    result = np.empty_like(order)
    result[order] = np.arange(len(order), dtype=order.dtype)
    return result


def _take(values: NDArray, rows: Ints) -> NDArray:
    """`take` in one call would copy `rows` to 64 bits."""
    result = np.empty((len(rows), *values.shape[1:]), values.dtype)
    for part in ragged.chunks(len(rows)):
        values.take(rows[part], axis=0, out=result[part], mode="clip")
    return result


def _take_rows(values: NDArray, start: Longs, rows: Ints) -> NDArray:
    if len(rows) and ragged.common_length(start):
        return _take(values.reshape(len(rows), -1), rows).ravel()
    return ragged.take_rows(values, start, rows)[0]


@kernel
def _breadth_first(
    scope_start: Longs, scopes: Ints, start: Out[Ints], links: Out[Ints], variables: Out[Ints], rank: Out[Ints],
    factors: Out[Ints],
) -> None:  # fmt: skip
    """Each variable links to the next in each of its scopes, and lists the factors in which it comes first.

    Unlike `sweeps.search` it needs no incidence lists, and so takes half the time on a scattered graph.
    """
    for variable in scopes:
        start[variable + 2] += 1
    for position in range(2, len(start)):
        start[position] += start[position - 1]
    for factor in range(len(factors)):
        begin, end = scope_start[factor], scope_start[factor + 1]
        for slot in range(begin, end):
            link = start[scopes[slot] + 1]
            start[scopes[slot] + 1] += 1
            links[2 * link] = scopes[slot + 1 if slot + 1 < end else begin]
            links[2 * link + 1] = factor if slot == begin else -1
    head = tail = listed = 0
    for seed in range(len(rank)):
        if rank[seed] < 0:
            rank[seed], variables[tail] = tail, seed
            tail += 1
        while head < tail:
            # Reading a stretch of the queue's links first lets their cache misses overlap.
            stop, ready = min(tail, head + 64), 0
            for position in range(head, stop):
                ready |= links[min(2 * start[variables[position]], len(links) - 1)] if len(links) else 0
            start[-1] = ready
            for position in range(head, stop):
                for link in range(start[variables[position]], start[variables[position] + 1]):
                    other = links[2 * link]
                    if rank[other] < 0:
                        rank[other], variables[tail] = tail, other
                        tail += 1
                    if links[2 * link + 1] >= 0:
                        factors[listed] = links[2 * link + 1]
                        listed += 1
            head = stop
