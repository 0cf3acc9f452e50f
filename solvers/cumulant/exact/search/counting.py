"""Weighted model counting with component caching (Sang and others, 2004; Lagniez and Marquis, 2017).

    Z(component) = Σ over the two signs of one proposition:  w(what propagation assigns) · Π Z(components left)

A learned clause follows from the whole formula, so it could prune a component wrongly if another had no solution, and
the cache would keep the wrong sum. That cannot happen here: a branch is entered only with a `model` of the whole
formula in hand. The first branch follows the model, and the second repairs it or asks the SAT solver.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from cumulant.exact.search.cache import NODE, UNKNOWN, VALUE, Cache, address, look_up
from cumulant.exact.search.components import Marks, Weighted, explore, penalty_of, repair
from cumulant.numerics.kernels import Bytes, FloatRows, Floats, Ints, LongRows, Longs, i64, inner, kernel, u
from cumulant.structure.sat.learning import PAUSED, SATISFIED, begin_call, satisfy
from cumulant.structure.sat.trail import CALL, HOLDS, OPEN, WORK, Order, Trail, backtrack, decide, propagate

# The columns of `frames` and `pending`. A component's propositions are `members[BEGIN:END]`.
BEGIN, END, LITERAL, ENTRY, OWN_NODE, STAGE, FIRST_PENDING, STARTED = range(8)
FIRST, SOLVING, SECOND = range(3)  # the stages
FINISHED, PRODUCT = range(2)  # the columns of `sums`: the first branch's, and this one's so far
DEPTH, PENDING, NODES, DONE, ITEMS, IS_TRACED = range(6)  # the entries of `counts`
_ACTIVITY_WEIGHT = 2.0  # of a proposition's recent conflicts, against its open clauses


class Stack(NamedTuple):
    """Frame d is the component that is branched on at level d. Its parts that are still to be summed are `pending`."""

    counts: Longs
    frames: LongRows
    sums: FloatRows
    pending: LongRows
    members: Ints
    model: Bytes


class Trace(NamedTuple):
    """The search as a circuit (Huang and Darwiche, 2007). Node n sums the branches 2n and 2n + 1.

    A branch multiplies its penalty and `items[spans[b, 0] : spans[b, 1]]`: literals, and ~n for a node n. The first
    nodes are the propositions, each free.
    """

    items: Ints
    spans: LongRows
    penalties: Floats
    finished: Ints  # the nodes, each after those that it uses


@inner
def log_add(one: float, other: float) -> float:
    high, low = max(one, other), min(one, other)
    return high if low == -np.inf else high + math.log1p(math.exp(low - high))


@partial(kernel, _nrt=False)
def count(
    stack: Stack, weighted: Weighted, marks: Marks, cache: Cache, trace: Trace, trail: Trail, order: Order, work: int
) -> bool:
    """Go on until the work done reaches `work`, or the solver needs room. True once frame 0 has its sum."""
    counts, frames, sums = stack.counts, stack.frames, stack.sums
    while trail.counts[WORK] < work:
        depth = counts[DEPTH]
        if frames[depth, STAGE] == SOLVING:
            scope = stack.members[frames[depth, BEGIN] : frames[depth, END]]
            status = satisfy(trail, order, scope, depth, work, stack.model)
            if status == PAUSED:
                return False
            _enter_second(stack, trace)
            if status != SATISFIED:
                continue
        elif counts[PENDING] > frames[depth, FIRST_PENDING]:
            _descend(stack, trail)
        elif frames[depth, STAGE] == FIRST:
            frames[depth, STAGE], sums[depth, FINISHED] = SOLVING, sums[depth, PRODUCT]
            frames[depth, LITERAL] ^= 1
            begin_call(trail)
            backtrack(trail, order, depth - 1)
            decide(trail, frames[depth, LITERAL])
            conflict = propagate(trail)
            is_settled = conflict != 0 or repair(weighted, trail, stack.model)
            backtrack(trail, order, depth)
            if not is_settled:
                continue
            _enter_second(stack, trace)
            if conflict:
                continue
        elif depth:
            _finish(stack, cache, trace)
            trail.counts[CALL] += 1
            backtrack(trail, order, depth - 1)
            continue
        else:
            return True
        _split(stack, weighted, marks, cache, trace, trail, order)
    return False


@inner
def _enter_second(stack: Stack, trace: Trace) -> None:
    """It has no weight unless it is then split."""
    depth = stack.counts[DEPTH]
    stack.frames[depth, STAGE], stack.sums[depth, PRODUCT] = SECOND, -np.inf
    if stack.counts[IS_TRACED]:
        branch = 2 * stack.frames[depth, OWN_NODE] + 1
        trace.penalties[branch], trace.spans[branch, 0], trace.spans[branch, 1] = -np.inf, 0, 0


@inner
def _descend(stack: Stack, trail: Trail) -> None:
    """Branch on the last pending component, first as the model does. That meets no conflict."""
    counts, frames = stack.counts, stack.frames
    depth = counts[DEPTH] = counts[DEPTH] + 1
    counts[PENDING] -= 1
    for column in range(STAGE):
        frames[depth, column] = stack.pending[counts[PENDING], column]
    frames[depth, LITERAL] += stack.model[frames[depth, LITERAL] >> 1]
    frames[depth, STAGE], frames[depth, FIRST_PENDING] = FIRST, counts[PENDING]
    frames[depth, STARTED], stack.sums[depth, FINISHED] = trail.counts[WORK], -np.inf
    decide(trail, frames[depth, LITERAL])
    propagate(trail)


@inner
def _finish(stack: Stack, cache: Cache, trace: Trace) -> None:
    counts, depth = stack.counts, stack.counts[DEPTH]
    total = log_add(stack.sums[depth, FINISHED], stack.sums[depth, PRODUCT])
    at = address(cache, stack.frames[depth, ENTRY])
    if at >= 0:
        cache.values[at + VALUE], cache.ring[at + NODE] = total, stack.frames[depth, OWN_NODE]
    if counts[IS_TRACED]:
        trace.finished[counts[DONE]] = stack.frames[depth, OWN_NODE]
    stack.sums[depth - 1, PRODUCT] += total
    counts[DEPTH], counts[DONE] = depth - 1, counts[DONE] + 1


@inner
def _split(
    stack: Stack, weighted: Weighted, marks: Marks, cache: Cache, trace: Trace, trail: Trail, order: Order
) -> None:
    """Weigh what the top frame has assigned, and find its parts. Their members are rearranged to lie together.

    A learned clause may also assign propositions of other components. Those are not weighed here.
    """
    counts, depth = stack.counts, stack.counts[DEPTH]
    begin, end = stack.frames[depth, BEGIN], stack.frames[depth, END]
    if counts[ITEMS] + end - begin > len(trace.items) or counts[NODES] + end - begin > len(trace.finished):
        counts[IS_TRACED] = False
    marks.latest[0] += 1
    first_mark, first_item, filled, product, penalty = marks.latest[0], counts[ITEMS], begin, 0.0, 0.0
    for position in range(begin, end):
        member = stack.members[u(position)]
        bit = i64(trail.value[u(2 * member)] == OPEN) << (member & 63)
        marks.open[u(member >> 6)] |= bit
        marks.unseen[u(member >> 6)] |= bit
        marks.frequency[u(member)] = 0
    for position in range(begin, end):
        proposition = i64(stack.members[position])
        if trail.value[2 * proposition] != OPEN:
            item = 2 * proposition + (trail.value[2 * proposition] != HOLDS)
            marks.queue[filled], filled, product = proposition, filled + 1, product + weighted.weights[item]
            if weighted.is_soft:
                penalty += penalty_of(weighted, marks, trail, proposition, first_mark)
        elif not marks.unseen[proposition >> 6] >> (proposition & 63) & 1:
            continue
        else:
            first = filled
            filled, shortened = explore(weighted, marks, trail, proposition, first, first_mark)
            if filled == first + 1 and not shortened:
                item = ~proposition
                product += log_add(weighted.weights[2 * proposition], weighted.weights[2 * proposition + 1])
            else:
                entry = look_up(
                    cache, marks.queue[first:filled], marks.shortened[:shortened], marks.clause, marks.latest[0]
                )
                at = entry % cache.size
                if cache.ring[at + NODE] == UNKNOWN:
                    item = ~_postpone(
                        stack, first, filled, _choose(marks.queue[first:filled], weighted, marks, order), entry
                    )
                else:
                    item, product = ~cache.ring[at + NODE], product + cache.values[at + VALUE]
        if counts[IS_TRACED]:
            trace.items[counts[ITEMS]] = item
            counts[ITEMS] += 1
    for position in range(begin, end):
        member = stack.members[u(position)] = marks.queue[u(position)]
        marks.open[u(member >> 6)] = 0
    stack.sums[depth, PRODUCT] = product + penalty
    trail.counts[WORK] += 100 + 8 * (end - begin)
    if counts[IS_TRACED]:
        branch = 2 * stack.frames[depth, OWN_NODE] + (stack.frames[depth, STAGE] != FIRST)
        trace.penalties[branch], trace.spans[branch, 0], trace.spans[branch, 1] = penalty, first_item, counts[ITEMS]


@inner
def _choose(propositions: Ints, weighted: Weighted, marks: Marks, order: Order) -> int:
    """By open clauses and recent conflicts (Sang, Beame and Kautz, 2005), and by height in a tree decomposition."""
    best, highest, scale = 0, -1.0, _ACTIVITY_WEIGHT / order.activity[0]
    for proposition in propositions:
        score = (
            marks.frequency[u(proposition)] + scale * order.activity[u(proposition)] + weighted.priority[u(proposition)]
        )
        if score > highest:
            best, highest = i64(proposition), score
    return best


@inner
def _postpone(stack: Stack, begin: int, end: int, proposition: int, entry: int) -> int:
    """Returns the component's node."""
    row, node = stack.pending[stack.counts[PENDING]], stack.counts[NODES]
    row[BEGIN], row[END], row[LITERAL], row[ENTRY], row[OWN_NODE] = begin, end, 2 * proposition, entry, node
    stack.counts[PENDING] += 1
    stack.counts[NODES] += 1
    return node
