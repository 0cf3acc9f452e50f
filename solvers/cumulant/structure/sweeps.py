"""Breadth-first search: connected components, and orders that sweep across a lattice whatever its numbering."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs, Out, kernel


class Search(NamedTuple):
    """Of each variable: its component, and its distance from the first source in it. Both are -1 if there is none."""

    component: Ints
    distance: Ints
    order: Ints  # the variables as they were reached


def search(graph: Graph, sources: NDArray | None = None) -> Search:
    """From each of `sources`, or of all the variables, that is not yet reached."""
    result, seen = Search(*np.full((3, graph.variable_count), -1, np.int32)), np.zeros(graph.factor_count, np.bool_)
    roots = np.arange(graph.variable_count, dtype=np.int32) if sources is None else sources.astype(np.int32)
    _search(graph.scope_start, graph.scopes, graph.incidence.start, graph.incidence.factors, roots, seen, result)
    return result


@kernel
def _search(
    scope_start: Longs, scopes: Ints, incident_start: Longs, incident: Ints, sources: Ints, seen: Out[Bools],
    result: Search,
) -> None:  # fmt: skip
    component, distance, queue = result
    found = head = tail = 0
    for source in sources:
        if component[source] >= 0:
            continue
        component[source], distance[source], queue[tail] = found, 0, source
        tail += 1
        while head < tail:
            variable = queue[head]
            head += 1
            for position in range(incident_start[variable], incident_start[variable + 1]):
                factor = incident[position]
                if not seen[factor]:
                    seen[factor] = True
                    for slot in range(scope_start[factor], scope_start[factor + 1]):
                        other = scopes[slot]
                        if component[other] < 0:
                            component[other], distance[other], queue[tail] = found, distance[variable] + 1, other
                            tail += 1
        found += 1


class Corners(NamedTuple):
    """Some variables' components, and their distances from two pairs of opposite corners of each."""

    component: Ints
    start: Ints
    end: Ints
    side: Ints
    other_side: Ints


def corners(graph: Graph, variables: Ints) -> Corners:
    component, distance, _ = search(graph, variables)
    degree = np.diff(graph.incidence.start)[variables]
    component = component[variables]

    def from_the_most(score: Ints) -> Ints:
        """Distances from the variable of highest score in each component; of least degree among equals."""
        key = score.astype(np.int64) * 64 - np.minimum(degree, 63)
        best = np.full(component.max(initial=0) + 1, np.iinfo(np.int64).min)
        np.maximum.at(best, component, key)
        return search(graph, variables[key == best[component]]).distance[variables]

    start = from_the_most(distance[variables])
    end = from_the_most(start)
    middle = from_the_most(-(start + end) - 2 * np.abs(start - end))
    side = from_the_most(middle - 2 * np.abs(start - end))
    return Corners(component, start, end, side, from_the_most(side))


def sweep_orders(graph: Graph, first: Ints) -> Iterator[Ints]:
    """Orders that take `first` and then move a front across each component."""
    rest = np.ones(graph.variable_count, np.bool_)
    rest[first] = False
    variables = np.flatnonzero(rest).astype(np.int32)
    component, start, end, side, other_side = corners(graph, variables)

    def by(major: Ints, minor: Ints) -> Ints:
        return np.concatenate([first, variables[np.lexsort((minor, major, component))]])

    yield by(start, side)
    yield by(start - end, side - other_side)
    yield by(start - side, start - other_side)
    yield by(start - other_side, start - side)


def front_bits(graph: Graph, order: Ints, peeled: int = 0) -> Floats:
    """For each step, log₂ of the joint states of the variables left that touch one gone. No clique is larger.

    The first `peeled` steps join no variables, so they add nothing to the front and are left out.
    """
    rank = np.empty(graph.variable_count, np.int32)
    rank[order] = np.arange(len(order))
    reached, ranks = rank.copy(), rank[graph.scopes]
    earliest = ragged.reduce_rows(np.minimum, np.where(ranks < peeled, len(order), ranks), graph.scope_start)
    np.minimum.at(reached, graph.scopes, np.repeat(earliest, graph.arity))
    bits = np.log2(graph.states)
    return (np.cumsum(np.bincount(reached, bits, len(order)) - bits[order], dtype=np.float64) + bits[order])[peeled:]
