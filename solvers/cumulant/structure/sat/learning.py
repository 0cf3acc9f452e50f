"""Conflict-driven clause learning (Marques-Silva and Sakallah, 1999), over some of the propositions.

The search never undoes the levels up to its `base`, so a caller can keep its own decisions there. Every learned clause
follows from the hard clauses alone.
"""

from cumulant.numerics.kernels import Bytes, Ints, i64, inner
from cumulant.structure.sat.clauses import FALSE
from cumulant.structure.sat.trail import (
    ARENA_END,
    ASSIGNED,
    CALL,
    CONFLICTS,
    CURSOR,
    HEAP_SIZE,
    LEVEL,
    LIFE,
    LITERALS,
    OPEN,
    PAIR,
    RUN,
    RUN_LEFT,
    RUNS,
    SIZE,
    WORK,
    Order,
    Trail,
    assign,
    backtrack,
    decide,
    propagate,
    sift,
    watch,
)  # fmt: skip

PAUSED, SATISFIED, REFUTED = range(3)
ORIGINAL = 1 << 30  # the life of a clause that is never forgotten
_DECAY = 0.95  # of activities at each conflict: lower follows the latest conflicts more closely
_RUN_CONFLICTS = 100  # between restarts, times Luby's sequence
# A clause outlives this many rounds of forgetting, by how many levels it joins (Audemard and Simon, 2009).
_TIGHT, _TIGHT_LIFE, _MIDDLING, _MIDDLING_LIFE = 2, 30, 6, 2


@inner
def begin_call(trail: Trail) -> None:
    """Until its first conflict a call takes the propositions in turn, and so needs no heap."""
    counts = trail.counts
    counts[CALL] += 1
    counts[CURSOR], counts[RUN], counts[RUNS], counts[RUN_LEFT] = 0, 1, 1, _RUN_CONFLICTS


@inner
def satisfy(trail: Trail, order: Order, scope: Ints, base: int, work: int, model: Bytes) -> int:
    """Assign the propositions of `scope` with no conflict, write their signs in `model`, and go back to `base`.

    It pauses when the work done reaches `work`, or when the arena may have no room for a clause.
    """
    counts = trail.counts
    while counts[WORK] < work and counts[ARENA_END] + LITERALS + len(order.learned) < len(trail.arena):
        conflict = propagate(trail)
        if conflict and counts[LEVEL] == base:
            return REFUTED
        if conflict:
            if counts[CURSOR] >= 0:
                _fill_heap(trail, order, scope)
            _learn(trail, order, base, _analyse(trail, order, conflict))
        elif counts[RUN_LEFT] <= 0:
            is_longest = counts[RUNS] & -counts[RUNS] == counts[RUN]  # Knuth's reluctant doubling
            counts[RUNS], counts[RUN] = counts[RUNS] + is_longest, 1 if is_longest else 2 * counts[RUN]
            counts[RUN_LEFT] = _RUN_CONFLICTS * counts[RUN]
            backtrack(trail, order, base)
        else:
            proposition = _next_open(trail, order, scope)
            if not proposition:
                for member in scope:
                    model[member] = trail.phase[member]
                counts[CALL] += 1
                backtrack(trail, order, base)
                return SATISFIED
            decide(trail, 2 * proposition + trail.phase[proposition])
    return PAUSED


@inner
def _fill_heap(trail: Trail, order: Order, scope: Ints) -> None:
    """With the assigned propositions left out until they are open again."""
    counts = trail.counts
    counts[CURSOR], counts[HEAP_SIZE] = -1, 0
    for member in scope:
        order.call[member], order.place[member] = counts[CALL], -1
        if trail.value[2 * member] == OPEN:
            counts[HEAP_SIZE] += 1
            sift(order, counts[HEAP_SIZE], counts[HEAP_SIZE] - 1, i64(member))


@inner
def _next_open(trail: Trail, order: Order, scope: Ints) -> int:
    """0 if there is none."""
    counts = trail.counts
    while counts[CURSOR] >= 0 and counts[CURSOR] < len(scope):
        counts[CURSOR] += 1
        if trail.value[2 * scope[counts[CURSOR] - 1]] == OPEN:
            return i64(scope[counts[CURSOR] - 1])
    while counts[CURSOR] < 0 and counts[HEAP_SIZE]:
        best = i64(order.heap[0])
        counts[HEAP_SIZE] -= 1
        counts[WORK] += 20
        sift(order, counts[HEAP_SIZE], i64(0), i64(order.heap[counts[HEAP_SIZE]]))
        order.place[best] = -1
        if trail.value[2 * best] == OPEN:
            return best
    return 0


@inner
def _reason(trail: Trail, proposition: int) -> int:
    reason = i64(trail.reason[proposition])
    if reason < 0:
        trail.arena[PAIR + LITERALS], trail.arena[PAIR + LITERALS + 1] = 2 * proposition, ~reason ^ 1
    return PAIR if reason < 0 else reason


@inner
def _analyse(trail: Trail, order: Order, clause: int) -> int:
    """Resolve back to the first unique implication point, whose literal goes first in `learned`. Returns its length."""
    counts, arena, seen, learned = trail.counts, trail.arena, order.seen, order.learned
    size, waiting, position, pivot = 1, 0, counts[ASSIGNED], 0
    while True:
        arena[clause + LIFE] = max(arena[clause + LIFE], 1)
        counts[WORK] += 10 * arena[clause + SIZE]
        for slot in range(clause + LITERALS, clause + LITERALS + arena[clause + SIZE]):
            proposition = i64(arena[slot] >> 1)
            if proposition != pivot and not seen[proposition] and trail.level[proposition]:
                seen[proposition] = 1
                order.activity[proposition] += order.activity[0]
                if order.call[proposition] == counts[CALL] and order.place[proposition] >= 0:
                    sift(order, counts[HEAP_SIZE], i64(order.place[proposition]), proposition)
                if trail.level[proposition] == counts[LEVEL]:
                    waiting += 1
                else:
                    learned[size], size = arena[slot], size + 1
        position -= 1
        while not seen[trail.literals[position] >> 1]:
            position -= 1
        pivot = i64(trail.literals[position] >> 1)
        seen[pivot], waiting = 0, waiting - 1
        if not waiting:
            learned[0] = trail.literals[position] ^ 1
            return _minimise(trail, order, size)
        clause = _reason(trail, pivot)


@inner
def _minimise(trail: Trail, order: Order, size: int) -> int:
    """Drop each literal whose reason has only other literals of the clause."""
    arena, seen, learned, kept = trail.arena, order.seen, order.learned, 1
    for position in range(1, size):
        clause = _reason(trail, i64(learned[position] >> 1))
        is_needed = clause == 0
        for slot in range(clause + LITERALS, clause + LITERALS + arena[clause + SIZE]):
            if not seen[arena[slot] >> 1] and trail.level[arena[slot] >> 1]:
                is_needed = True
                break
        if is_needed:
            learned[kept], learned[position], kept = learned[position], learned[kept], kept + 1
    for position in range(1, size):
        seen[learned[position] >> 1] = 0
    return kept


@inner
def _learn(trail: Trail, order: Order, base: int, size: int) -> None:
    """Store the clause, jump back to where it has one open literal or to `base`, and assign that literal."""
    counts, arena, learned, level = trail.counts, trail.arena, order.learned, trail.level
    if size == 1:
        learned[1], size = FALSE, 2
    clause, levels, glue = counts[ARENA_END], 0, 0
    for position in range(size):
        own = level[learned[position] >> 1]
        levels, glue = levels | 1 << (own & 63), glue + 1 - (levels >> (own & 63) & 1)
        if position > 1 and own > level[learned[1] >> 1]:
            learned[1], learned[position] = learned[position], learned[1]
    for position in range(size):
        arena[clause + LITERALS + position] = learned[position]
    arena[clause + SIZE] = size
    arena[clause + LIFE] = _TIGHT_LIFE if glue <= _TIGHT else _MIDDLING_LIFE if glue <= _MIDDLING else 0
    watch(arena, trail.watcher, clause)
    counts[ARENA_END] += LITERALS + size
    counts[CONFLICTS] += 1
    counts[RUN_LEFT] -= 1
    backtrack(trail, order, max(i64(level[learned[1] >> 1]), base))
    assign(trail, i64(learned[0]), clause)
    order.activity[0] /= _DECAY
    for proposition in range(len(order.activity) if order.activity[0] > 1e100 else 0):
        order.activity[proposition] *= 1e-100
