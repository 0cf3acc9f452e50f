"""How strongly variables pull on each other, and orders of elimination that keep what is lost by splitting small.

The order with the narrowest tables is a poor one for a bound: it counts a faint dependence as much as a strong one.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs, Out, i64, inner, kernel
from cumulant.solving.pausing import Pausing

_ENTRIES = 1 << 19  # of tables between pauses; a larger table is taken to be of middling strength
_STRONGEST = 16  # neighbours of an eliminated variable that become each other's
_PAIRS = 150_000  # between pauses


def strengths(graph: Graph) -> Pausing[Floats]:
    """For each factor, about the squared correlation that it gives two of its variables: χ² at uniform marginals."""
    table_count = len(graph.table_start) - 1
    size = np.abs(graph.weights) + 1e-300
    usual = np.bincount(graph.table_of, size, table_count) / np.maximum(
        np.bincount(graph.table_of, None, table_count), 1
    )
    example = np.full(table_count, -1)
    example[graph.table_of] = np.arange(graph.factor_count)
    example = example[example >= 0]
    yield
    squared = np.full(table_count, 0.3)
    for begin in range(0, len(example), _ENTRIES // 4):
        factors = example[begin : begin + _ENTRIES // 4]
        scope_start = ragged.starts(graph.arity[factors])
        shapes = graph.states[graph.scopes[ragged.positions(graph.scope_start, factors)]]
        first, classes = ragged.distinct_rows(shapes, scope_start)
        class_start, members = ragged.group_by(classes, len(first))
        for index, row in enumerate(first):
            shape = tuple(shapes[scope_start[row] : scope_start[row + 1]].tolist())
            tables = graph.table_of[factors[members[class_start[index] : class_start[index + 1]]]]
            entries = int(np.prod(shape))
            for low in range(0, len(tables) * (entries <= _ENTRIES), max(_ENTRIES // entries, 1)):
                batch = tables[low : low + _ENTRIES // entries]
                logs = graph.tables[graph.table_start[batch] + np.arange(entries)[:, None]] * usual[batch]
                squared[batch] = _dependence(np.exp(np.maximum(logs - logs.max(axis=0), -60)), shape)
                yield
    coupling = np.arctanh(np.sqrt(np.clip(squared, 1e-8, 1 - 1e-6))) / np.maximum(usual, 1e-300)
    return np.tanh(coupling[graph.table_of] * size) ** 2


def _dependence(potentials: Floats, shape: tuple[int, ...]) -> Floats:
    """χ² per further variable, of each column's table scaled towards uniform marginals."""
    for _ in range(2):
        for axis, states in enumerate(shape):
            view = potentials.reshape(int(np.prod(shape[:axis])), states, -1, potentials.shape[1])
            view /= states * view.sum(axis=(0, 2), keepdims=True)
    return ((potentials**2).sum(axis=0) * len(potentials) - 1) / (len(shape) - 1)


def doubts(graph: Graph, marginals: Floats) -> Floats:
    """How undecided each variable is, from 1 when it is uniform towards 0."""
    collision = ragged.reduce_rows(np.add, marginals**2, graph.state_start)
    return np.clip((1 - collision) / (1 - 1 / graph.states), 0.01, 1.0)


def sweep_order(graph: Graph) -> Pausing[Ints]:
    """Breadth first from a far corner, and then backwards, so that a lattice goes front by front."""
    count, incidence = graph.variable_count, graph.incidence
    roots, order = (
        np.argsort(np.minimum(np.diff(incidence.start), 255).astype(np.uint8), kind="stable"),
        np.empty(count, np.int32),
    )
    seen, progress = np.zeros(count + graph.factor_count, np.int32), np.zeros(3, np.int64)
    while progress[0] < count:
        yield
        _search(incidence.start, incidence.factors, graph.scope_start, graph.scopes, roots, seen, progress, order)
    return order[::-1].copy()


@kernel
def _search(
    start: Longs, factors: Ints, scope_start: Longs, scopes: Ints, roots: Longs, seen: Out[Ints],
    progress: Out[Longs], order: Out[Ints],
) -> None:  # fmt: skip
    head, tail, root, count = progress[0], progress[1], progress[2], len(order)
    for position in range(head, min(head + _PAIRS, count)):
        while position == tail and seen[roots[root]]:
            root += 1
        if position == tail:
            order[tail], seen[roots[root]], tail = roots[root], 1, tail + 1
        for slot in range(start[order[position]], start[order[position] + 1]):
            factor = factors[slot]
            for place in range(scope_start[factor], scope_start[factor + 1]):
                if not seen[scopes[place]]:
                    order[tail], seen[scopes[place]], tail = scopes[place], 1, tail + 1
    progress[0], progress[1], progress[2] = min(head + _PAIRS, count), tail, root


class _Web(NamedTuple):
    """Pairs of variables with their strengths. Pair p has the ends 2p and 2p + 1, and pair 0 is none."""

    slots: Ints  # a hash table of the pairs
    variable: Ints  # by end
    next_end: Ints  # by end: the variable's next
    first_end: Ints  # by variable; the last entry counts the pairs
    strength: Floats
    load: Floats  # by pair: its strength to the power
    bits: Floats  # by variable
    burden: Floats  # a tree of minima, whose leaves are the variables' loads
    near: Ints
    near_strength: Floats


def pair_room(graph: Graph) -> int:
    """The pairs that `weakest_first` may need, at about 50 bytes and 100 ns each."""
    return int((graph.arity * (graph.arity - 1.0)).sum()) // 2 + 60 * graph.variable_count + 2


def weakest_first(
    graph: Graph, strength: Floats, doubt: Floats, power: float, fill: float, least: float
) -> Pausing[Ints]:
    """Always eliminate the variable whose neighbours' strengths, to this power, have the least sum.

    At power 0 this is minimum degree, with faint fill left out.
    """
    count, room = graph.variable_count, pair_room(graph)
    web = _Web(
        np.zeros(1 << (2 * room).bit_length(), np.int32), np.zeros(2 * room, np.int32), np.zeros(2 * room, np.int32),
        np.zeros(count + 1, np.int32), np.zeros(room), np.zeros(room), np.log2(graph.states), np.zeros(2 * count),
        np.zeros(_STRONGEST + 1, np.int32), np.zeros(_STRONGEST + 1),
    )  # fmt: skip
    order, done = np.empty(count, np.int32), 0
    while done < graph.factor_count + count:
        yield
        done = _eliminate(web, graph.scope_start, graph.scopes, strength, doubt, power, fill, least, done, order)
    return order


@inner
def _strengthen(one: int, other: int, amount: float, least: float, power: float, web: _Web) -> None:
    low, high = min(one, other), max(one, other)
    slot = ((low * 0x9E3779B1 + high) * 0x2545F4914F6CDD1D >> 32) & (len(web.slots) - 1)
    while web.slots[slot] and (
        web.variable[2 * web.slots[slot]] != low or web.variable[2 * web.slots[slot] + 1] != high
    ):
        slot = (slot + 1) & (len(web.slots) - 1)
    pair = web.slots[slot]
    if pair == 0:
        if amount < least or web.first_end[-1] + 1 == len(web.load):
            return
        pair = web.slots[slot] = web.first_end[-1] = web.first_end[-1] + 1
        for end in range(2 * pair, 2 * pair + 2):
            variable = web.variable[end] = high if end & 1 else low
            web.next_end[end], web.first_end[variable] = web.first_end[variable], end
    web.strength[pair] += amount
    load = min(web.strength[pair], 1.0) ** power
    web.burden[len(web.bits) + low] += (load - web.load[pair]) * web.bits[high]
    web.burden[len(web.bits) + high] += (load - web.load[pair]) * web.bits[low]
    web.load[pair] = load


@inner
def _settle(node: int, burden: Floats) -> None:
    while node > 1:
        node >>= 1
        burden[node] = min(burden[2 * node], burden[2 * node + 1])


@partial(kernel, _nrt=False)
def _eliminate(
    web: _Web, scope_start: Longs, scopes: Ints, strength: Floats, doubt: Floats, power: float, fill: float,
    least: float, done: int, order: Out[Ints],
) -> int:  # fmt: skip
    """Go on from step `done`: one for each factor, and then one for each variable. Returns the step that is next."""
    count, burden, near, near_strength, spent = len(order), web.burden, web.near, web.near_strength, 0
    while done < len(strength) and spent < _PAIRS:
        for slot in range(scope_start[done], scope_start[done + 1]):
            one = i64(scopes[slot])
            for later in range(slot + 1, scope_start[done + 1]):
                other = i64(scopes[later])
                _strengthen(one, other, strength[done] * doubt[one] * doubt[other], 0.0, power, web)
                spent += 1
        done += 1
    if done == len(strength):
        for node in range(count - 1, 0, -1):
            burden[node] = min(burden[2 * node], burden[2 * node + 1])
    while done < len(strength) + count and spent < _PAIRS:
        node = 1
        while node < count:
            node = 2 * node + (burden[2 * node + 1] < burden[2 * node])
        variable = order[done - len(strength)] = node - count
        burden[node], found, total, end = np.inf, 0, 1.0, web.first_end[variable]
        _settle(node, burden)
        while end:
            other, amount = i64(web.variable[end ^ 1]), web.strength[end >> 1]
            if burden[count + other] < np.inf:
                burden[count + other] -= web.load[end >> 1] * web.bits[variable]
                _settle(count + other, burden)
                rank, found, total = found, min(found + 1, _STRONGEST), total + amount
                while rank > 0 and near_strength[rank - 1] < amount:
                    near[rank], near_strength[rank] = near[rank - 1], near_strength[rank - 1]
                    rank -= 1
                near[rank], near_strength[rank] = other, amount
            end, spent = web.next_end[end], spent + 1
        for rank in range(found):
            for later in range(rank + 1, found):
                amount = fill * near_strength[rank] * near_strength[later] / total**2
                _strengthen(i64(near[rank]), i64(near[later]), amount, least, power, web)
            _settle(count + near[rank], burden)
        done, spent = done + 1, spent + 1 + found * found // 2
    return done
