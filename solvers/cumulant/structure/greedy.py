"""Greedy elimination of a graph's variables, in steps short enough to stop between."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import FloatRows, Floats, IntRows, Ints, Longs, Out, i64, inner, kernel

WORK_PER_STEP = 1_000_000
_FINISHED, _PAUSED, _FULL, _TOO_WIDE = range(4)
# A variable's running sums over its neighbours: bits, weights, and products of the weights of unjoined pairs.
_BITS, _WEIGHT, _FILL, _SCORE = range(4)
_HEAD, _DEGREE, _PLACE, _STALE = range(4)
_GONE = -2


def peel(graph: Graph) -> Ints:
    """Variables that can go first at no cost: each is in one factor at most, once those before it are gone."""
    order = np.empty(graph.variable_count, np.int32)
    degree, factors = np.zeros((2, graph.variable_count), np.int32)
    variables = np.zeros(graph.factor_count, np.int32)
    return order[: _peel(graph.scope_start, graph.scopes, graph.arity.copy(), variables, degree, factors, order)]


@kernel
def _peel(
    scope_start: Longs, scopes: Ints, arity: Out[Ints], variables: Out[Ints], degree: Out[Ints], factors: Out[Ints],
    order: Out[Ints],
) -> int:  # fmt: skip
    # `variables` and `factors` hold sets as the exclusive-or of their members, which is enough to read the last one.
    for factor in range(len(arity)):
        if arity[factor] > 1:
            for slot in range(scope_start[factor], scope_start[factor + 1]):
                variables[factor] ^= scopes[slot]
                factors[scopes[slot]] ^= factor
                degree[scopes[slot]] += 1
    count = 0
    for first in range(len(degree)):
        variable = first
        while 0 <= degree[variable] <= 1:
            order[count] = variable
            count += 1
            factor, alone = factors[variable], degree[variable] == 0
            degree[variable] = -1
            if not alone:
                arity[factor] -= 1
                variables[factor] ^= variable
                if arity[factor] == 1:
                    variable = variables[factor]
                    factors[variable] ^= factor
                    degree[variable] -= 1
    return count


class Rule(NamedTuple):
    """A variable's score: `jitter` times its weighted fill (Kjærulff, 1990) plus `size_share` of its table's bits."""

    weights: Floats
    jitter: Floats
    size_share: float
    max_bits: float


class _Variables(NamedTuple):
    sums: FloatRows
    links: IntRows
    heap: Ints
    members: Ints  # of the set being joined
    stale: Ints  # those whose scores have changed
    order: Ints


def eliminate(graph: Graph, first: Ints, rule: Rule, memory: float) -> Generator[None, None, Ints | None]:
    """An order that starts with `first` and then always takes the variable of least score. None past `max_bits`."""
    count = graph.variable_count
    if len(first) == count:
        return first
    order = np.concatenate([first, np.empty(count - len(first), np.int32)])
    links = np.zeros((count, 4), np.int32)
    links[:, _HEAD] = links[:, _PLACE] = -1
    links[first, _PLACE] = _GONE
    heap, members, stale = np.empty((3, count), np.int32)
    bits, variables = np.log2(graph.states), _Variables(np.zeros((count, 4)), links, heap, members, stale, order)
    progress = np.array([0, 0, 0, len(first), 0])
    arcs, status = np.empty((0, 2), np.int32), _FULL
    while status in (_PAUSED, _FULL):
        if status == _FULL:
            room = 1 << max(2 * len(arcs) - 1, 2 * len(graph.scopes), 2047).bit_length()
            if 32 * room > memory and len(arcs):
                return None
            arcs = np.concatenate([arcs, np.empty((room - len(arcs), 2), np.int32)])
            edges = np.zeros(2 * room, np.int64)
            progress[4] = 0
        status = _eliminate(graph.scope_start, graph.scopes, bits, rule, variables, arcs, edges, progress)
        if status == _PAUSED:
            yield
    return order if status == _FINISHED else None


@inner
def _slot(edges: Longs, one: int, other: int) -> tuple[int, int]:
    """Where an edge is, or would go, in the hash table, and its key."""
    key = (min(one, other) << 32) + max(one, other)
    slot = (key * 0x2545F4914F6CDD1D >> 33) & (len(edges) - 1)
    while edges[slot] != 0 and edges[slot] != key:
        slot = (slot + 1) & (len(edges) - 1)
    return slot, key


@inner
def _sift(heap: Ints, size: int, place: int, variable: int, sums: FloatRows, links: IntRows) -> None:
    score = sums[variable, _SCORE]
    while True:
        other = (place - 1) >> 1
        if place == 0 or sums[heap[other], _SCORE] <= score:
            other = 2 * place + 1
            if other + 1 < size and sums[heap[other + 1], _SCORE] < sums[heap[other], _SCORE]:
                other += 1
            if other >= size or sums[heap[other], _SCORE] >= score:
                break
        heap[place] = heap[other]
        links[heap[place], _PLACE] = place
        place = other
    heap[place] = variable
    links[variable, _PLACE] = place


@kernel
def _eliminate(
    scope_start: Longs, scopes: Ints, bits: Floats, rule: Rule, variables: _Variables, arcs: Out[IntRows],
    edges: Out[Longs], progress: Out[Longs],
) -> int:  # fmt: skip
    """Each round joins a set of variables to each other: first each factor's, then each chosen variable's neighbours.

    `arcs` holds linked lists of neighbours as (neighbour, next arc), with the two arcs of an edge side by side.
    """
    weights, jitter, size_share, max_bits = rule
    sums, links, heap, members, stale, order = variables
    factor, arc_count, heap_size, done, hashed = progress[0], progress[1], progress[2], progress[3], progress[4]
    for arc in range(hashed, arc_count, 2):
        slot, key = _slot(edges, i64(arcs[arc, 0]), i64(arcs[arc + 1, 0]))
        edges[slot] = key
    factor_count, work, status = len(scope_start) - 1, 0, _FINISHED
    while done < len(order):
        size, stale_count, chosen = 0, 0, -1
        if factor < factor_count:
            for slot in range(scope_start[factor], scope_start[factor + 1]):
                if links[scopes[slot], _PLACE] != _GONE:
                    members[size] = scopes[slot]
                    size += 1
        elif factor == factor_count:
            for variable in range(len(order)):
                if links[variable, _PLACE] != _GONE:
                    stale[stale_count] = variable
                    stale_count += 1
        else:
            chosen = heap[0]
            if sums[chosen, _SCORE] == np.inf:
                return _TOO_WIDE
            arc = links[chosen, _HEAD]
            while arc >= 0:
                if links[arcs[arc, 0], _PLACE] != _GONE:
                    members[size] = arcs[arc, 0]
                    size += 1
                arc = arcs[arc, 1]
        if arc_count > 2 * max(max_bits, 30.0) * len(order):  # a graph of width k has fewer than k edges a variable
            return _TOO_WIDE
        if work > WORK_PER_STEP or arc_count + size * size > len(arcs):
            status = _PAUSED if work > WORK_PER_STEP else _FULL
            break
        factor += 1
        work += 20 + size * size

        for i in range(size if chosen < 0 or sums[chosen, _FILL] > 1e-6 else 0):
            for j in range(i):
                one, other = i64(members[i]), i64(members[j])
                slot, key = _slot(edges, one, other)
                if edges[slot] != 0:
                    continue
                if links[one, _DEGREE] > links[other, _DEGREE]:
                    one, other = other, one
                shared, arc, previous = 0.0, links[one, _HEAD], -1
                while arc >= 0:
                    third = i64(arcs[arc, 0])
                    if links[third, _PLACE] == _GONE and previous >= 0:
                        arcs[previous, 1] = arcs[arc, 1]
                    else:
                        previous = arc
                        if links[third, _PLACE] != _GONE and edges[_slot(edges, third, other)[0]] != 0:
                            shared += weights[third]
                            sums[third, _FILL] -= weights[one] * weights[other]
                            if chosen >= 0 and third != chosen and not links[third, _STALE]:
                                links[third, _STALE] = 1
                                stale[stale_count] = third
                                stale_count += 1
                    arc = arcs[arc, 1]
                work += links[one, _DEGREE]
                edges[slot] = key
                for _ in range(2):
                    sums[one, _FILL] += weights[other] * (sums[one, _WEIGHT] - shared)
                    sums[one, _WEIGHT] += weights[other]
                    sums[one, _BITS] += bits[other]
                    arcs[arc_count, 0], arcs[arc_count, 1] = other, links[one, _HEAD]
                    links[one, _HEAD] = arc_count
                    links[one, _DEGREE] += 1
                    arc_count += 1
                    one, other = other, one

        if chosen >= 0:
            order[done] = chosen
            done += 1
            heap_size -= 1
            _sift(heap, heap_size, i64(0), i64(heap[heap_size]), sums, links)
            links[chosen, _PLACE] = _GONE
            for i in range(size):
                one = members[i]
                sums[one, _WEIGHT] -= weights[chosen]
                sums[one, _FILL] -= weights[chosen] * (sums[one, _WEIGHT] - sums[chosen, _WEIGHT] + weights[one])
                sums[one, _BITS] -= bits[chosen]
                links[one, _DEGREE] -= 1
                if not links[one, _STALE]:
                    stale[stale_count] = one
                    stale_count += 1
        for i in range(stale_count):
            one = stale[i]
            table_bits = sums[one, _BITS] + bits[one]
            score = jitter[one] * (max(sums[one, _FILL], 0.0) + 1e-3 + size_share * table_bits)
            sums[one, _SCORE] = score if table_bits <= max_bits + 1e-6 else np.inf
            links[one, _STALE] = 0
            if chosen < 0:
                links[one, _PLACE] = heap_size
                heap_size += 1
            _sift(heap, heap_size, i64(links[one, _PLACE]), i64(one), sums, links)
    progress[0], progress[1], progress[2], progress[3], progress[4] = factor, arc_count, heap_size, done, arc_count
    return status
