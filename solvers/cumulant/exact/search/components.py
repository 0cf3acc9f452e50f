"""What is left of a component after propagation: a weight, and smaller components that share no clause."""

import math
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.bits import count_bits
from cumulant.numerics.kernels import Bytes, Floats, Ints, Longs, i64, inner, u
from cumulant.structure.sat.clauses import FALSE, Formula
from cumulant.structure.sat.trail import ASSIGNED, FAILS, HOLDS, LEVEL, OPEN, WORK, Trail, decide, propagate


class Weighted(NamedTuple):
    """A formula, laid out for finding components. A hard clause of two literals only makes them neighbours."""

    near_start: Longs  # by proposition: its neighbours, as blocks of 64 propositions and their bits
    near_blocks: Ints
    near_bits: Longs
    start: Longs  # the other clauses
    literals: Ints
    penalties: Floats
    uses_start: Longs  # by proposition: which of those it is in
    uses: Ints
    weights: Floats  # by literal; none is above 0
    priority: Floats  # by proposition, to be branched on
    is_soft: bool  # whether any clause is


class Marks(NamedTuple):
    latest: Longs
    clause: Longs  # a mark below the first of the split in hand means "not yet seen"
    open: Longs  # the bits of the open propositions of the component that is being split
    unseen: Longs  # and of those that no part has yet
    queue: Ints
    shortened: Ints  # the part's clauses that have lost a literal
    frequency: Ints  # by proposition: its open clauses


def weigh(graph: Graph, formula: Formula, priority: Floats) -> tuple[Weighted, float]:
    """With the sum of the peaks, which the weights leave out. `priority` is by variable."""
    count, is_soft = formula.proposition_count, formula.penalties > -np.inf
    is_listed = is_soft | (np.diff(formula.start) > 2)
    pairs = formula.literals[formula.start[:-1][~is_listed, None] + np.arange(2)].astype(np.int64) >> 1
    own, other = pairs.ravel(), pairs[:, ::-1].ravel()
    keys, key_of = np.unique(own << 32 | other >> 6, return_inverse=True)
    bits = np.zeros(len(keys), np.int64)
    np.bitwise_or.at(bits, key_of, 1 << (other & 63))
    near = np.searchsorted(keys >> 32, np.arange(count + 1)), (keys & 0x7FFFFFFF).astype(np.int32), bits
    literals, start = ragged.take_rows(formula.literals, formula.start, np.flatnonzero(is_listed))
    uses_start, slots = ragged.group_by(literals >> 1, count)
    peaks, weights = ragged.reduce_rows(np.maximum, graph.unary, graph.state_start), np.zeros(2 * count)
    weights[formula.literal_of], weights[FALSE] = graph.unary - np.repeat(peaks, graph.states), -np.inf
    weighted = Weighted(
        *near, start, literals, formula.penalties[is_listed], uses_start, ragged.row_of(start)[slots], weights,
        np.append(0.0, priority[formula.owner[1:]]), bool(is_soft.any()),
    )  # fmt: skip
    return weighted, math.fsum([graph.constant, *peaks.tolist(), *graph.peaks.tolist()])


def make_marks(weighted: Weighted) -> Marks:
    count, clauses = len(weighted.priority), len(weighted.penalties)
    open_bits, unseen = np.zeros((2, count // 64 + 1), np.int64)
    queue, frequency = np.zeros((2, count), np.int32)
    latest, marks = np.zeros(1, np.int64), np.zeros(clauses, np.int64)
    return Marks(latest, marks, open_bits, unseen, queue, np.zeros(clauses, np.int32), frequency)


@inner
def penalty_of(weighted: Weighted, marks: Marks, trail: Trail, proposition: int, first_mark: int) -> float:
    """Of the soft clauses with this proposition that are broken, and not yet counted."""
    total = 0.0
    for use in range(weighted.uses_start[proposition], weighted.uses_start[proposition + 1]):
        clause = u(weighted.uses[u(use)])
        if marks.clause[clause] < first_mark and weighted.penalties[clause] > -np.inf:
            slot, end = weighted.start[clause], weighted.start[clause + u(1)]
            while slot < end and trail.value[u(weighted.literals[u(slot)])] == FAILS:
                slot += 1
            if slot == end:
                total, marks.clause[clause] = total + weighted.penalties[clause], first_mark
    trail.counts[WORK] += 3 * (weighted.uses_start[proposition + 1] - weighted.uses_start[proposition])
    return total


@inner
def explore(weighted: Weighted, marks: Marks, trail: Trail, seed: int, begin: int, first_mark: int) -> tuple[int, int]:
    """Breadth first from `seed`, into `queue` from `begin`. Returns where it ends there, and how many are `shortened`.

    The shortened clauses get a new mark, and the other clauses that it meets `first_mark`.
    """
    value, queue, unseen, frequency = trail.value, marks.queue, marks.unseen, marks.frequency
    marks.latest[0] += 1
    mark, head, tail, shortened, work = marks.latest[0], begin, begin + 1, 0, 0
    queue[begin] = seed
    unseen[seed >> 6] ^= i64(1) << (seed & 63)
    while head < tail:
        proposition, neighbours = u(queue[u(head)]), 0
        head += 1
        low, high = weighted.near_start[proposition], weighted.near_start[proposition + u(1)]
        for slot in range(low, high):
            block, bits = weighted.near_blocks[u(slot)], weighted.near_bits[u(slot)]
            neighbours += count_bits(bits & marks.open[u(block)])
            bits &= unseen[u(block)]
            unseen[u(block)] ^= bits
            while bits:
                queue[u(tail)], tail = 64 * block + count_bits(~bits & (bits - 1)), tail + 1
                bits &= bits - 1
        frequency[proposition] += neighbours
        first, last = weighted.uses_start[proposition], weighted.uses_start[proposition + u(1)]
        work += 4 + 2 * (high - low) + last - first
        for use in range(first, last):
            clause = u(weighted.uses[u(use)])
            if marks.clause[clause] >= first_mark:
                continue
            marks.clause[clause], low, high = first_mark, weighted.start[clause], weighted.start[clause + u(1)]
            slot = low
            while slot < high and value[u(weighted.literals[u(slot)])] != HOLDS:
                slot += 1
            work += 4 + 2 * (slot - low)
            is_shortened = False
            for place in range(low, high if slot == high else low):
                literal = weighted.literals[u(place)]
                other = literal >> 1
                is_shortened |= value[u(literal)] != OPEN
                frequency[u(other)] += 1
                is_new = unseen[u(other >> 6)] >> (other & 63) & 1
                if is_new:
                    unseen[u(other >> 6)] ^= is_new << (other & 63)
                    queue[u(tail)], tail = other, tail + 1
            if is_shortened:
                marks.shortened[u(shortened)], marks.clause[clause], shortened = clause, mark, shortened + 1
    trail.counts[WORK] += work
    return tail, shortened


@inner
def repair(weighted: Weighted, trail: Trail, model: Bytes) -> bool:
    """Give the model the literals of the latest level, and decide more to mend each clause that this breaks.

    That is usually far less than a whole new model. At a conflict it returns False, and the model is as it was.
    """
    value, first = trail.value, trail.level_start[trail.counts[LEVEL]]
    position = i64(first)
    while position < trail.counts[ASSIGNED]:
        proposition, sign = trail.literals[position] >> 1, trail.literals[position] & 1
        position += 1
        if model[proposition] == sign:
            continue
        for use in range(weighted.uses_start[proposition], weighted.uses_start[proposition + 1]):
            clause, spare = weighted.uses[u(use)], 0
            holds = weighted.penalties[clause] > -np.inf
            for slot in range(weighted.start[clause], weighted.start[clause + 1]):
                literal = weighted.literals[u(slot)]
                is_open = value[u(literal)] == OPEN
                holds |= (value[u(literal)] == HOLDS) | (is_open & (model[u(literal >> 1)] == literal & 1))
                spare = literal if is_open else spare
            if not holds:
                decide(trail, i64(spare))
                if propagate(trail):
                    return False
    for position in range(first, trail.counts[ASSIGNED]):
        model[trail.literals[position] >> 1] = trail.literals[position] & 1
    return True
