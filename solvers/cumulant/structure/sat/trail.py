"""The state of a SAT solver, and unit propagation with two watched literals (Moskewicz and others, 2001)."""

from typing import NamedTuple

from cumulant.numerics.kernels import Bytes, Floats, Ints, Longs, i64, inner, u

OPEN, HOLDS, FAILS = range(3)  # the value of a literal
# A clause in the arena. Its first two literals are watched, and each has a link to the next clause that watches it.
SIZE, LIFE, NEXT, LITERALS = 0, 1, 2, 4
PAIR = 1  # the address of a spare clause of two literals, which stands for one that is not in the arena
FIRST_CLAUSE = PAIR + LITERALS + 2
# The entries of `counts`.
ASSIGNED, HEAD, LEVEL, ARENA_END, WORK, CONFLICTS, CALL, CURSOR, HEAP_SIZE, RUN_LEFT, RUN, RUNS = range(12)


class Trail(NamedTuple):
    counts: Longs
    value: Bytes  # by literal
    literals: Ints  # the true ones, as they were assigned
    level_start: Ints
    level: Ints  # by proposition
    reason: Ints  # a clause's address, or ~l where the literal l alone implied it
    phase: Bytes  # the sign that it last had
    implied_start: Longs  # by literal: what it implies through clauses of two literals
    implied: Ints
    owner: Ints  # by proposition, with a last entry of -1: neighbours with one owner exclude each other
    watcher: Ints  # by literal: the first clause that watches it, or 0
    arena: Ints


class Order(NamedTuple):
    """Propositions by their activity in conflicts. `activity[0]` is what the next conflict adds."""

    activity: Floats
    heap: Ints
    place: Ints  # in the heap, or -1
    call: Longs  # the last call of the solver whose heap it belonged in
    seen: Bytes
    learned: Ints


@inner
def assign(trail: Trail, literal: int, reason: int) -> None:
    counts, proposition = trail.counts, u(literal >> 1)
    trail.value[u(literal)], trail.value[u(literal ^ 1)] = HOLDS, FAILS
    trail.level[proposition], trail.reason[proposition] = counts[LEVEL], reason
    trail.phase[proposition], trail.literals[u(counts[ASSIGNED])] = literal & 1, literal
    counts[ASSIGNED] += 1


@inner
def decide(trail: Trail, literal: int) -> None:
    trail.counts[LEVEL] += 1
    trail.level_start[trail.counts[LEVEL]] = trail.counts[ASSIGNED]
    assign(trail, literal, i64(0))


@inner
def watch(arena: Ints, watcher: Ints, clause: int) -> None:
    for side in range(2):
        literal = arena[clause + LITERALS + side]
        arena[clause + NEXT + side], watcher[literal] = watcher[literal], clause


@inner
def propagate(trail: Trail) -> int:
    """Assign all that is implied. Returns the address of a broken clause, or 0."""
    counts, value, arena, watcher, owner = trail.counts, trail.value, trail.arena, trail.watcher, trail.owner
    while counts[HEAD] < counts[ASSIGNED]:
        literal = i64(trail.literals[u(counts[HEAD])])
        counts[HEAD] += 1
        begin, end = trail.implied_start[u(literal)], trail.implied_start[u(literal + 1)]
        low = high = literal >> 1
        if low and not literal & 1:
            while owner[u(low - 1)] == owner[u(high)]:
                low -= 1
            while owner[u(high + 1)] == owner[u(low)]:
                high += 1
        work = 8 + end - begin + high - low
        for slot in range(begin, end + high - low):  # what its binary clauses imply, then the other states
            sibling = low + slot - end
            other = i64(trail.implied[u(slot)]) if slot < end else 2 * (sibling + (sibling >= literal >> 1)) + 1
            if value[u(other)] == OPEN:
                assign(trail, other, ~literal)
            elif value[u(other)] == FAILS:
                arena[PAIR + LITERALS], arena[PAIR + LITERALS + 1] = other, literal ^ 1
                return PAIR
        false, link, clause = literal ^ 1, 0, i64(watcher[u(literal ^ 1)])
        while clause:
            side = i64(arena[u(clause + LITERALS)] != false)
            other, following = i64(arena[u(clause + LITERALS + 1 - side)]), i64(arena[u(clause + NEXT + side)])
            slot, end, work = clause + LITERALS + 2, clause + LITERALS + arena[u(clause + SIZE)], work + 4
            if value[u(other)] == HOLDS:
                slot = end
            while slot < end and value[u(arena[u(slot)])] == FAILS:
                slot, work = slot + 1, work + 1
            if slot < end:
                new = arena[u(clause + LITERALS + side)] = arena[u(slot)]
                arena[u(slot)], arena[u(clause + NEXT + side)], watcher[u(new)] = false, watcher[u(new)], clause
                if link:
                    arena[u(link)] = following
                else:
                    watcher[u(false)] = following
            elif value[u(other)] == FAILS:
                return clause
            else:
                link = clause + NEXT + side
                if value[u(other)] == OPEN:
                    assign(trail, other, clause)
            clause = following
        counts[WORK] += work
    return 0


@inner
def sift(order: Order, size: int, place: int, proposition: int) -> None:
    """Put a proposition at this place in the heap, and move it up or down to where it belongs."""
    activity, heap, own = order.activity, order.heap, order.activity[proposition]
    while True:
        other = (place - 1) >> 1
        if place == 0 or activity[u(heap[u(other)])] >= own:
            other = 2 * place + 1
            if other + 1 < size and activity[u(heap[u(other + 1)])] > activity[u(heap[u(other)])]:
                other += 1
            if other >= size or activity[u(heap[u(other)])] <= own:
                break
        heap[u(place)] = heap[u(other)]
        order.place[u(heap[u(place)])], place = place, other
    heap[place], order.place[proposition] = proposition, place


@inner
def backtrack(trail: Trail, order: Order, level: int) -> None:
    counts = trail.counts
    if counts[LEVEL] > level:
        for position in range(trail.level_start[level + 1], counts[ASSIGNED]):
            proposition = i64(trail.literals[u(position)] >> 1)
            trail.value[u(2 * proposition)] = trail.value[u(2 * proposition + 1)] = OPEN
            if order.call[u(proposition)] == counts[CALL] and order.place[u(proposition)] < 0:
                counts[HEAP_SIZE] += 1
                sift(order, counts[HEAP_SIZE], counts[HEAP_SIZE] - 1, proposition)
        counts[ASSIGNED] = counts[HEAD] = trail.level_start[level + 1]
        counts[LEVEL] = level
