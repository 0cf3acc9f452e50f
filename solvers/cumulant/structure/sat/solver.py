"""A SAT solver for a formula's hard clauses. It pauses, and keeps what it learns within its memory."""

import math
from functools import partial

import numpy as np

from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Bytes, Ints, Out, i64, kernel
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance
from cumulant.structure.sat.clauses import BYTES_A_LITERAL, BYTES_A_STATE, FALSE, TRUE, Formula
from cumulant.structure.sat.learning import ORIGINAL, PAUSED, SATISFIED, begin_call, satisfy
from cumulant.structure.sat.trail import (
    ARENA_END,
    ASSIGNED,
    CALL,
    CONFLICTS,
    FAILS,
    FIRST_CLAUSE,
    HOLDS,
    LEVEL,
    LIFE,
    LITERALS,
    OPEN,
    PAIR,
    RUNS,
    SIZE,
    WORK,
    Order,
    Trail,
    backtrack,
    decide,
    watch,
)  # fmt: skip

WORK_SECONDS = 2 * costs.USUAL_UNIT  # a unit of work is about one literal looked at
WORK_A_STEP = 4_000_000
_FIRST_ROUND, _ROUND_GROWTH = 2000, 100  # conflicts between rounds of forgetting: more propagates slower
_PURPOSE = "the search for a possible state"


def needed_bytes(formula: Formula) -> float:
    return BYTES_A_LITERAL * len(formula.literals) + BYTES_A_STATE * len(formula.literal_of)


class SatSolver:
    """`model` has the sign of each proposition in the last solution found."""

    def __init__(self, formula: Formula, allowance: Allowance) -> None:
        self.formula, self._allowance, count = formula, allowance, formula.proposition_count
        allowance.require(needed_bytes(formula), _PURPOSE)
        is_hard, lengths = formula.penalties == -np.inf, np.diff(formula.start)
        pairs = formula.literals[formula.start[:-1][is_hard & (lengths == 2), None] + np.arange(2)]
        implied_start, slots = ragged.group_by(pairs.ravel() ^ 1, 2 * count)
        long = np.flatnonzero(is_hard & (lengths > 2))
        addresses = FIRST_CLAUSE + ragged.starts(lengths[long] + LITERALS)
        arena = np.zeros(addresses[-1], np.int32)
        arena[addresses[:-1] + SIZE], arena[addresses[:-1] + LIFE], arena[PAIR + SIZE] = lengths[long], ORIGINAL, 2
        arena[ragged.spans(addresses[:-1] + LITERALS, lengths[long])] = ragged.take_rows(
            formula.literals, formula.start, long
        )[0]
        counts, value = np.zeros(RUNS + 1, np.int64), np.zeros(2 * count, np.uint8)
        counts[ASSIGNED], counts[CALL], counts[ARENA_END], value[TRUE], value[FALSE] = 1, 1, len(arena), HOLDS, FAILS
        literals, level_start, level, reason, heap, place, learned = np.zeros((7, count + 1), np.int32)
        phase, seen, self.model = np.zeros((3, count), np.uint8)
        self.trail = Trail(
            counts, value, literals, level_start, level, reason, phase, implied_start, pairs.ravel()[slots ^ 1],
            np.append(formula.owner, np.int32(-1)), np.zeros(2 * count, np.int32), arena,
        )  # fmt: skip
        self.order = Order(np.zeros(count), heap, place, np.zeros(count, np.int64), seen, learned)
        self.order.activity[0] = 1.0
        self._everything = np.arange(1, count, dtype=np.int32)
        self._round, self._due, self._calls = _FIRST_ROUND, 0, 0

    @property
    def seconds(self) -> float:
        """What it has spent, by the cost model and not the clock, so that a run can be repeated."""
        call = 20 * costs.PYTHON_ITEM + 2 * costs.SWEPT_ENTRY * len(self.formula.literal_of)
        return float(WORK_SECONDS * self.trail.counts[WORK] + call * self._calls)

    def prefer(self, states: Bools) -> None:
        """Try these states first, and not the others."""
        literal_of = self.formula.literal_of
        for literals in literal_of[~states] ^ 1, literal_of[states]:
            self.trail.phase[literals >> 1] = literals & 1
        assigned = self.trail.literals[: self.trail.counts[ASSIGNED]]
        self.trail.phase[assigned >> 1] = assigned & 1

    def chosen(self) -> Bools:
        """The states of the last solution."""
        return self.model[self.formula.literal_of >> 1] == self.formula.literal_of & 1

    def ruled_out(self) -> Bools:
        """The states that it knows to be in no solution."""
        literals = self.formula.literal_of
        return (self.trail.value[literals] == FAILS) & (self.trail.level[literals >> 1] == 0)

    def solve(self, assumed: int = TRUE, conflicts: float = math.inf) -> Pausing[bool | None]:
        """Whether there is a solution, or None after about this many conflicts.

        A literal may be `assumed` once there is known to be one. If it is refuted, it is false from then on.
        """
        counts, base = self.trail.counts, int(assumed != TRUE)
        assert not base or self.trail.value[assumed] == OPEN
        last, status = counts[CONFLICTS] + conflicts, PAUSED
        self._calls += 1
        _restart(self.trail, self.order, assumed, base)
        while status == PAUSED and counts[CONFLICTS] < last:
            self.make_room()
            status = _satisfy(self.trail, self.order, self._everything, base, counts[WORK] + WORK_A_STEP, self.model)
            yield
        is_refuted = status not in (PAUSED, SATISFIED)
        _restart(self.trail, self.order, assumed ^ 1 if base and is_refuted else TRUE, 0)
        if base and is_refuted:
            self.make_room()
            _satisfy(self.trail, self.order, self._everything[:0], 0, 2**62, self.model)  # only propagates
        return None if status == PAUSED else status == SATISFIED

    def make_room(self) -> None:
        """Forget idle clauses if that is due or the arena is full, and let the arena grow as far as it may."""
        counts, longest = self.trail.counts, 2 * (LITERALS + len(self.order.learned))
        if counts[CONFLICTS] >= self._due:
            _forget(self.trail, 1)
            self._round += _ROUND_GROWTH
            self._due = counts[CONFLICTS] + self._round
        if counts[ARENA_END] + longest < len(self.trail.arena):
            return
        # Old and new are held together.
        most = min((self._allowance.memory - needed_bytes(self.formula)) / 8 + 6 * len(self.formula.literals), 2**30)
        if counts[ARENA_END] + 2 * longest > most:
            _forget(self.trail, ORIGINAL - 1)
        least = counts[ARENA_END] + 2 * longest
        self._allowance.require(self._allowance.memory + 8 * (least - most) if least > most else 0, _PURPOSE)
        arena = np.empty(int(min(2 * least + 2**14, most)), np.int32)
        arena[: counts[ARENA_END]] = self.trail.arena[: counts[ARENA_END]]
        self.trail = self.trail._replace(arena=arena)


@partial(kernel, _nrt=False)
def _satisfy(trail: Trail, order: Order, scope: Ints, base: int, work: int, model: Out[Bytes]) -> int:
    return satisfy(trail, order, scope, base, work, model)


@partial(kernel, _nrt=False)
def _restart(trail: Trail, order: Order, literal: int, level: int) -> None:
    """Undo all decisions, and assign a literal at level 0 or 1."""
    begin_call(trail)
    backtrack(trail, order, i64(0))
    if literal != TRUE:
        decide(trail, literal)
        trail.counts[LEVEL] = trail.level[literal >> 1] = level


@partial(kernel, _nrt=False)
def _forget(trail: Trail, age: int) -> None:
    """Take `age` from each learned clause's life, drop those that have none and are no reason, and watch the rest."""
    arena, clause, end = trail.arena, FIRST_CLAUSE, FIRST_CLAUSE
    for literal in range(len(trail.watcher)):
        trail.watcher[literal] = 0
    while clause < trail.counts[ARENA_END]:
        length, life = LITERALS + arena[clause + SIZE], arena[clause + LIFE]
        is_kept = life >= age
        for side in range(2):
            literal = arena[clause + LITERALS + side]
            if trail.value[literal] == HOLDS and trail.reason[literal >> 1] == clause:
                trail.reason[literal >> 1], is_kept = end, True
        if is_kept:
            for slot in range(length):
                arena[end + slot] = arena[clause + slot]
            arena[end + LIFE] = life if life == ORIGINAL else max(life - age, 0)
            watch(arena, trail.watcher, end)
            end += length
        clause += length
    trail.counts[ARENA_END] = end
