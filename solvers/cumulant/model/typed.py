"""Factors that are given by a rule and not by a table. `log_weight` defines each type.

| type            | a factor's numbers, as posted                                                |
| `noisy_or`      | the leak, then each parent's strength                                        |
| `noisy_max`     | the leak's row, then a row for each state of each parent                     |
| `parity`        | the value                                                                    |
| `clause`        | each variable's listed state                                                 |
| `count`         | a value for each count                                                       |
| `all_different` | none                                                                         |
| `sparse`        | the default, each entry's value, then each entry's states                    |
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Frozen, IntRows, Ints, Longs, Out, frozen, i64, inner, kernel

TYPES = ("noisy_or", "noisy_max", "parity", "clause", "count", "all_different", "sparse")
NOISY_OR, NOISY_MAX, PARITY, CLAUSE, COUNT, ALL_DIFFERENT, SPARSE = range(len(TYPES))


class TypedArrays(NamedTuple):
    states: Frozen[Ints]
    types: Frozen[Ints]
    scope_start: Frozen[Longs]
    scopes: Frozen[Ints]
    number_start: Frozen[Longs]
    numbers: Frozen[Floats]
    power: float


@dataclass(frozen=True, eq=False)
class TypedFactors:
    states: Ints  # of every variable of the model
    types: Ints
    positions: Ints  # among all the posted factors, rising
    scope_start: Longs
    scopes: Ints
    number_start: Longs
    posted: Floats
    scale: str
    power: float = 1.0  # beta

    def __len__(self) -> int:
        return len(self.types)

    @cached_property
    def arity(self) -> Ints:
        return ragged.lengths_of(self.scope_start)

    @property
    def is_noisy(self) -> Bools:
        return self.types <= NOISY_MAX

    @property
    def last(self) -> Ints:
        """Each scope's last variable: a noisy factor's child. It means nothing for an empty scope."""
        return np.append(np.int32(0), self.scopes)[self.scope_start[1:]]

    def scope(self, k: int) -> Ints:
        return self.scopes[self.scope_start[k] : self.scope_start[k + 1]]

    def posted_numbers(self, k: int) -> Floats:
        return self.posted[self.number_start[k] : self.number_start[k + 1]]

    def with_posted(self, posted: Floats) -> "TypedFactors":
        return replace(self, posted=posted)

    def of_type(self, kind: int) -> "TypedFactors":
        return self.only(np.flatnonzero(self.types == kind))

    def only(self, chosen: NDArray) -> "TypedFactors":
        if len(chosen) == len(self) and isinstance(ragged.as_slice(chosen), slice):
            return self
        scopes, scope_start = ragged.take_rows(self.scopes, self.scope_start, chosen)
        posted, number_start = ragged.take_rows(self.posted, self.number_start, chosen)
        kept = self.types[chosen], self.positions[chosen], scope_start, scopes, number_start, posted
        return TypedFactors(self.states, *kept, self.scale, self.power)

    @cached_property
    def scaled(self) -> Longs:
        """Where the numbers that are on the model's scale lie in `posted`."""
        lengths = np.diff(self.number_start)
        counts = np.select(
            [self.types == COUNT, self.types == SPARSE], [lengths, 1 + (lengths - 1) // (self.arity + 1)]
        )
        return ragged.spans(self.number_start[:-1], counts)

    @cached_property
    def numbers(self) -> Floats:
        """`posted`, with log-weights at the power, rows of `noisy_max` summing to 1, and log(1 - strength)."""
        numbers, values = self.posted.copy(), self.posted[self.scaled]
        ors, maxima = (np.flatnonzero(self.types == kind) for kind in (NOISY_OR, NOISY_MAX))
        strengths, rows = (ragged.positions(self.number_start, each) for each in (ors, maxima))
        with np.errstate(divide="ignore"):
            logs = np.log(values) if self.scale == "potential" else 0.0 - values if self.scale == "energy" else values
            numbers[strengths] = np.log1p(-numbers[strengths])
        numbers[self.scaled] = np.multiply(logs, self.power, out=logs, where=logs > -np.inf)
        widths = self.states[self.last[maxima]]
        row_start = ragged.starts(np.repeat(widths, np.diff(self.number_start)[maxima] // widths))
        numbers[rows] = ragged.normalise(numbers[rows], row_start)
        return numbers

    @cached_property
    def arrays(self) -> TypedArrays:
        arrays: tuple[NDArray, ...] = (
            self.states,
            self.types,
            self.scope_start,
            self.scopes,
            self.number_start,
            self.numbers,
        )
        return TypedArrays._make([*map(frozen, arrays), self.power])

    def with_noisy_ors(self) -> "TypedFactors":
        """If all are noisy, over bits, and draw 0 from a parent that is off: as `noisy_or`. Otherwise the same."""
        if not (self.types == NOISY_MAX).any() or not self.is_noisy.all() or (self.states[self.scopes] != 2).any():
            return self
        owner, within = ragged.row_of(self.scope_start), ragged.spans(np.zeros(len(self), np.int64), self.arity)
        is_max = (self.types == NOISY_MAX)[owner]
        places = self.number_start[owner] + np.where(is_max, 4 * within + 1, within)
        if self.numbers[places[is_max & (within > 0)] - 2].any():
            return self
        posted = np.where(is_max, self.numbers[places], self.posted[places])
        return replace(self, types=np.zeros_like(self.types), number_start=self.scope_start, posted=posted)

    def sparse(self, k: int) -> tuple[float, Floats, NDArray]:
        """A sparse factor's default, values and entries."""
        numbers = self.numbers[self.number_start[k] : self.number_start[k + 1]]
        count = (len(numbers) - 1) // (self.arity[k] + 1)
        return numbers[0], numbers[1 : 1 + count], numbers[1 + count :].reshape(count, self.arity[k]).astype(np.int64)

    def log_weights(self, rows: NDArray) -> Floats:
        """The sum over these factors, for each row of state positions."""
        result = np.zeros(len(rows))
        _weigh_rows(self.arrays, np.ascontiguousarray(rows, np.int32), result)
        return result

    def tables(self, alive: Bools | None = None) -> tuple[Floats, Longs]:
        """Each factor's log-table over the living states, and where each starts. The caller checks the size."""
        state_start = ragged.starts(self.states)
        alive = np.ones(state_start[-1], np.bool_) if alive is None else alive
        counts = ragged.reduce_rows(np.add, alive, state_start).astype(np.int64)
        start = ragged.starts(ragged.reduce_rows(np.multiply, counts[self.scopes], self.scope_start, 1))
        tables, before = np.empty(start[-1]), ragged.starts(alive)
        living = (np.flatnonzero(alive) - np.repeat(state_start[:-1], counts)).astype(np.int32)
        _tabulate(self.arrays, before[state_start], living, start, tables)
        for k in np.flatnonzero(self.types == SPARSE).tolist():
            (default, values, entries), scope = self.sparse(k), self.scope(k)
            first, table = state_start[scope], tables[start[k] : start[k + 1]]
            possible, index = alive[first + entries].all(axis=1), before[first + entries] - before[first]
            table[:] = default
            table[index[possible] @ (len(table) // np.cumprod(counts[scope]))] = values[possible]
        return tables, start


@inner
def _noisy_max(scope: Ints, rows: Floats, states: Ints, x: Ints) -> float:
    """P(max = c) = Π_i P(draw_i ≤ c) · (1 - Π_i P(draw_i < c | draw_i ≤ c)), which cancels nothing."""
    width, level = states[scope[-1]], x[scope[-1]]
    at_most, below, first = 0.0, 0.0, 1
    for k in range(-1, len(scope) - 1):
        row, mass = 0 if k < 0 else (first + x[scope[k]]) * width, 0.0
        for state in range(level + 1):
            mass += rows[row + state]
        if mass == 0:
            return -np.inf
        at_most, below = at_most + math.log(mass), below + math.log1p(-rows[row + level] / mass)
        first += 0 if k < 0 else states[scope[k]]
    return at_most + math.log(-math.expm1(below))


@inner
def log_weight(typed: TypedArrays, k: int, x: Ints, taken: Bools) -> float:
    """Of factor k at the joint state x. `taken` is scratch, with False for each state of the largest variable."""
    kind, scope = typed.types[k], typed.scopes[typed.scope_start[k] : typed.scope_start[k + 1]]
    numbers, hits = typed.numbers[typed.number_start[k] : typed.number_start[k + 1]], 0
    if kind <= NOISY_MAX:
        value = numbers[0]
        if kind == NOISY_MAX:
            value = _noisy_max(scope, numbers, typed.states, x)
        else:
            for i in range(len(scope) - 1):
                value += numbers[1 + i] if x[scope[i]] else 0.0
            value = math.log(-math.expm1(value)) if x[scope[-1]] else value
        return value * typed.power if value > -np.inf else value
    if kind == SPARSE:
        count = (len(numbers) - 1) // (len(scope) + 1)
        for entry in range(count):
            hits = 0
            while hits < len(scope) and numbers[1 + count + entry * len(scope) + hits] == x[scope[hits]]:
                hits += 1
            if hits == len(scope):
                return numbers[1 + entry]
        return numbers[0]
    if kind == ALL_DIFFERENT:
        for v in scope:
            hits, taken[x[v]] = hits + taken[x[v]], True
        for v in scope:
            taken[x[v]] = False
        return -np.inf if hits else 0.0
    for i in range(len(scope)):
        hits += x[scope[i]] == (numbers[i] if kind == CLAUSE else 1.0)
    if kind == COUNT:
        return numbers[hits]
    return 0.0 if (hits > 0 if kind == CLAUSE else hits % 2 == numbers[0]) else -np.inf


@inner
def scratch_for(typed: TypedArrays) -> Bools:
    most = 1
    for v in typed.scopes:
        most = max(most, typed.states[v])
    return np.zeros(most, np.bool_)


@kernel
def _weigh_rows(typed: TypedArrays, rows: IntRows, result: Out[Floats]) -> None:
    taken, x = scratch_for(typed), np.empty(rows.shape[1], np.int32)
    for row in range(len(rows)):
        for v in range(len(x)):
            x[v] = rows[row, v]
        for k in range(len(typed.types)):
            result[row] += log_weight(typed, i64(k), x, taken)


@kernel
def _tabulate(typed: TypedArrays, living_start: Longs, living: Ints, start: Longs, tables: Out[Floats]) -> None:
    """All but the sparse factors, which would be searched for each entry."""
    taken, x, digits = scratch_for(typed), np.empty(len(typed.states), np.int32), np.zeros(len(typed.states), np.int32)
    for k in range(len(typed.types)):
        begin, end = typed.scope_start[k], typed.scope_start[k + 1]
        for slot in range(begin, end):
            x[typed.scopes[slot]] = living[living_start[typed.scopes[slot]]]
        for entry in range(start[k], start[k + 1] * (typed.types[k] != SPARSE)):
            tables[entry] = log_weight(typed, i64(k), x, taken)
            for slot in range(end - 1, begin - 1, -1):
                v = typed.scopes[slot]
                digits[v] = digits[v] + 1 if living_start[v] + digits[v] + 1 < living_start[v + 1] else 0
                x[v] = living[living_start[v] + digits[v]]
                if digits[v]:
                    break
