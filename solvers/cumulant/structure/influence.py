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
from cumulant.structure import sweeps
from cumulant.structure.couplings import effective_couplings

_STRONGEST = 16  # neighbours of an eliminated variable that become each other's
_PAIRS = 150_000  # between pauses


def strengths(graph: Graph) -> Pausing[Floats]:
    """For each factor, about the squared correlation that it gives two of its variables."""
    return np.tanh((yield from effective_couplings(graph))) ** 2


def impurities(graph: Graph, marginals: Floats) -> Floats:
    """Gini impurity: how undecided each variable is, from 1 when it is uniform towards 0."""
    collision = ragged.reduce_rows(np.add, marginals**2, graph.state_start)
    return np.clip((1 - collision) / (1 - 1 / graph.states), 0.01, 1.0)


def sweep_order(graph: Graph) -> Pausing[Ints]:
    """Breadth first from a far corner, and then backwards, so that a lattice goes front by front."""
    degrees = np.minimum(np.diff(graph.incidence.start), 255).astype(np.uint8)
    yield
    return sweeps.search(graph, np.argsort(degrees, kind="stable")).order[::-1].copy()


class _Pairs(NamedTuple):
    """Pairs of variables with their strengths. Pair p has the ends 2p and 2p + 1, and pair 0 is none."""

    slots: Ints  # a hash table of the pairs
    variable: Ints  # by end
    next_end: Ints  # by end: the variable's next
    first_end: Ints  # by variable; the last entry counts the pairs
    strength: Floats
    load: Floats  # by pair: its strength to the power
    bits: Floats  # by variable
    degree: Floats  # a tree of minima, whose leaves are the variables' weighted degrees
    near: Ints
    near_strength: Floats
    power: float
    fill: float
    least: float


def pair_room(graph: Graph) -> int:
    """The pairs that `weakest_first` may need, at about 50 bytes and 100 ns each."""
    return int((graph.arity * (graph.arity - 1.0)).sum()) // 2 + 60 * graph.variable_count + 2


def weakest_first(
    graph: Graph, strength: Floats, impurity: Floats, power: float, fill: float, least: float
) -> Pausing[Ints]:
    """Always eliminate the variable whose neighbours' strengths, to this power, have the least sum.

    At power 0 this is minimum degree, with faint fill left out.
    """
    count, room = graph.variable_count, pair_room(graph)
    pairs = _Pairs(
        np.zeros(1 << (2 * room).bit_length(), np.int32), np.zeros(2 * room, np.int32), np.zeros(2 * room, np.int32),
        np.zeros(count + 1, np.int32), np.zeros(room), np.zeros(room), np.log2(graph.states), np.zeros(2 * count),
        np.zeros(_STRONGEST + 1, np.int32), np.zeros(_STRONGEST + 1), float(power), fill, least,
    )  # fmt: skip
    order, done = np.empty(count, np.int32), 0
    while done < graph.factor_count + count:
        yield
        done = _eliminate(pairs, graph.scope_start, graph.scopes, strength, impurity, done, order)
    return order


@inner
def _strengthen(one: int, other: int, amount: float, least: float, pairs: _Pairs) -> None:
    low, high = min(one, other), max(one, other)
    slot = ((low * 0x9E3779B1 + high) * 0x2545F4914F6CDD1D >> 32) & (len(pairs.slots) - 1)
    while pairs.slots[slot] and (
        pairs.variable[2 * pairs.slots[slot]] != low or pairs.variable[2 * pairs.slots[slot] + 1] != high
    ):
        slot = (slot + 1) & (len(pairs.slots) - 1)
    pair = pairs.slots[slot]
    if pair == 0:
        if amount < least or pairs.first_end[-1] + 1 == len(pairs.load):
            return
        pair = pairs.slots[slot] = pairs.first_end[-1] = pairs.first_end[-1] + 1
        for end in range(2 * pair, 2 * pair + 2):
            variable = pairs.variable[end] = high if end & 1 else low
            pairs.next_end[end], pairs.first_end[variable] = pairs.first_end[variable], end
    pairs.strength[pair] += amount
    load = min(pairs.strength[pair], 1.0) ** pairs.power
    pairs.degree[len(pairs.bits) + low] += (load - pairs.load[pair]) * pairs.bits[high]
    pairs.degree[len(pairs.bits) + high] += (load - pairs.load[pair]) * pairs.bits[low]
    pairs.load[pair] = load


@inner
def _settle(node: int, degree: Floats) -> None:
    while node > 1:
        node >>= 1
        degree[node] = min(degree[2 * node], degree[2 * node + 1])


@partial(kernel, _nrt=False)
def _eliminate(
    pairs: _Pairs, scope_start: Longs, scopes: Ints, strength: Floats, impurity: Floats, done: int, order: Out[Ints]
) -> int:
    """Go on from step `done`: one for each factor, and then one for each variable. Returns the step that is next."""
    count, degree, near, near_strength, spent = len(order), pairs.degree, pairs.near, pairs.near_strength, 0
    while done < len(strength) and spent < _PAIRS:
        for slot in range(scope_start[done], scope_start[done + 1]):
            one = i64(scopes[slot])
            for later in range(slot + 1, scope_start[done + 1]):
                other = i64(scopes[later])
                _strengthen(one, other, strength[done] * impurity[one] * impurity[other], 0.0, pairs)
                spent += 1
        done += 1
    if done == len(strength):
        for node in range(count - 1, 0, -1):
            degree[node] = min(degree[2 * node], degree[2 * node + 1])
    while done < len(strength) + count and spent < _PAIRS:
        node = 1
        while node < count:
            node = 2 * node + (degree[2 * node + 1] < degree[2 * node])
        variable = order[done - len(strength)] = node - count
        degree[node], found, total, end = np.inf, 0, 1.0, pairs.first_end[variable]
        _settle(node, degree)
        while end:
            other, amount = i64(pairs.variable[end ^ 1]), pairs.strength[end >> 1]
            if degree[count + other] < np.inf:
                degree[count + other] -= pairs.load[end >> 1] * pairs.bits[variable]
                _settle(count + other, degree)
                rank, found, total = found, min(found + 1, _STRONGEST), total + amount
                while rank > 0 and near_strength[rank - 1] < amount:
                    near[rank], near_strength[rank] = near[rank - 1], near_strength[rank - 1]
                    rank -= 1
                near[rank], near_strength[rank] = other, amount
            end, spent = pairs.next_end[end], spent + 1
        for rank in range(found):
            for later in range(rank + 1, found):
                amount = pairs.fill * near_strength[rank] * near_strength[later] / total**2
                _strengthen(i64(near[rank]), i64(near[later]), amount, pairs.least, pairs)
            _settle(count + near[rank], degree)
        done, spent = done + 1, spent + 1 + found * found // 2
    return done
