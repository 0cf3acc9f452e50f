"""Bucket elimination on a cost network, which lists no row that reaches the ceiling.

    (min_v Σ_{f ∋ v} cost_f)(rest)

Near a proof most rows are gone, so buckets far too wide for full tables stay small (Sánchez, Larrosa and Meseguer,
"Tree decomposition with function filtering", 2005). A round eliminates variables that share no factor, drops the
dead labels and decided variables, and merges each factor into any other that covers its scope.
"""

from dataclasses import dataclass

import numpy as np

from cumulant.maxima.joins import FLOOR, KEY_BITS, Bucket, Source, join_buckets
from cumulant.maxima.network import DEAD, Network, Tables, bits_for
from cumulant.numerics import ragged
from cumulant.numerics.kernels import (
    Bools,
    Floats,
    Ints,
    Longs,
    Out,
    kernel,
)

_MOST_WORK, _BYTES_A_JOINED_ROW = 2_000_000, 150  # rows joined in a round
_SLACK = 4  # how much larger than its result a join may be on the way


@dataclass(frozen=True, eq=False)
class Round:
    """The way back. Each of `choices` is a bucket's join, with the eliminated variable first."""

    choices: Tables
    bits: Ints
    start: Longs
    labels: Ints  # the earlier number of each living label

    @property
    def memory(self) -> int:
        return sum(array.nbytes for array in (*self.choices, self.bits, self.start, self.labels))

    def lift(self, state: Ints, forced: Ints | None = None) -> tuple[Ints, Longs]:
        """The state before this round, and what each label of an eliminated variable costs beside the rest of it.

        Such a variable takes its cheapest label, unless `forced` has one for it that is not -1.
        """
        state, costs = state.copy(), np.full(len(self.labels), DEAD)
        _choose(self.choices, self.bits, self.start, state, costs)
        if forced is not None:
            state[self.variables] = np.where(forced < 0, state, forced)[self.variables]
        return self.labels[self.start[:-1] + state], costs

    @property
    def variables(self) -> Ints:
        return self.choices.scopes[self.choices.scope_start[:-1]]


def eliminate(network: Network, ceiling: int, most_rows: int, is_tried: Bools, memory: float) -> tuple[Network, Round]:
    """One round, of the buckets that give at most `most_rows` or shrink. Those found too large join `is_tried`."""
    old, count = network.tables, len(network.labels)
    label_start, is_alive = ragged.starts(network.labels), network.unary < DEAD
    before = ragged.starts(is_alive)
    start, owner = before[label_start], ragged.row_of(label_start)
    rank = np.where(is_alive, before[:-1] - start[owner], -1).astype(np.int32)
    incident_start, slots = ragged.group_by(old.scopes, count)
    labels = ragged.lengths_of(start)
    source = Source(
        old, incident_start, ragged.row_of(old.scope_start)[slots], label_start, bits_for(network.labels), rank, start,
        network.unary[is_alive], bits_for(labels),
    )  # fmt: skip
    sizes, allowed = np.empty(count), np.empty(count, np.int64)
    _forecast(source, np.log(labels), sizes, allowed, np.full(count, -1, np.int32))
    allowed = np.maximum(allowed // labels, max(most_rows, 1))
    small = np.flatnonzero((labels > 1) & ~is_tried & (sizes <= np.log(allowed) + 1e-9))
    candidates = small[np.argsort(sizes[small], kind="stable")].astype(np.int32)
    work = int(min(_MOST_WORK, memory / _BYTES_A_JOINED_ROW))
    allowed = np.minimum(allowed * labels * _SLACK, work + labels)

    room = int(max(allowed[candidates].max(initial=1), old.sizes.max(initial=1)))
    bucket = Bucket(
        np.array([network.floor, ceiling, work, 0, 0, 0, 0]), np.empty(len(old.sizes), np.int32),
        np.zeros(len(old.sizes), bool), np.empty(KEY_BITS, np.int32), np.full(count, -1, np.int32),
        np.empty(4 * room, np.int64), np.empty(4 * room, np.int32), np.empty(room, np.int32),
    )  # fmt: skip
    made = min(int(allowed[candidates].sum()), work + room)
    new = _empty(len(old.sizes), len(old.scopes) + KEY_BITS * len(candidates), network.rows + made)
    choices, filled = _empty(len(candidates), KEY_BITS * len(candidates), made), np.zeros(2, np.int64)
    widest_first = np.argsort(-np.diff(old.scope_start), kind="stable").astype(np.int32)
    join_buckets(source, bucket, candidates, allowed, widest_first, is_tried, new, choices, filled)
    new, choices = _trimmed(new, filled[0]), _trimmed(choices, filled[1])
    is_gone = np.zeros(count, bool)
    is_gone[choices.scopes[choices.scope_start[:-1]]] = True
    is_gone |= labels == 1
    floor = int(bucket.totals[FLOOR]) + sum(
        source.unary[start[:-1][(labels == 1) & (source.unary[start[:-1]] > 0)]].tolist()
    )
    if not ragged.reduce_rows(np.logical_or, source.unary < DEAD, start).all():
        floor = ceiling
    source.unary[start[:-1][is_gone]] = 0
    is_kept = ~np.repeat(is_gone, labels)
    is_kept[start[:-1]] = True
    back = Round(
        choices, source.bits, start, (np.flatnonzero(is_alive) - label_start[owner[is_alive]]).astype(np.int32)
    )
    return Network(np.where(is_gone, 1, labels).astype(np.int32), source.unary[is_kept], new, floor), back


def _empty(factors: int, slots: int, rows: int) -> Tables:
    starts = np.zeros(factors + 1, np.int64), np.empty(slots, np.int32), np.zeros(factors + 1, np.int64)
    return Tables(*starts, np.empty(factors, np.int64), np.empty(rows, np.int64), np.empty(rows, np.int64))


def _trimmed(tables: Tables, factors: int) -> Tables:
    slots, rows = tables.scope_start[factors], tables.row_start[factors]
    lengths = factors + 1, slots, factors, factors, rows, rows
    arrays: tuple = tables
    return Tables(*(array[:length].copy() for array, length in zip(arrays, lengths, strict=True)))


@kernel
def _forecast(source: Source, log_labels: Floats, sizes: Out[Floats], inputs: Out[Longs], seen: Out[Ints]) -> None:
    """The log of the rows that each bucket would give if its factors ruled rows out independently, and those it has."""
    tables = source.tables
    for variable in range(len(sizes)):
        full, share, inputs[variable], seen[variable] = 0.0, log_labels[variable], 0, variable
        for position in range(source.incident_start[variable], source.incident_start[variable + 1]):
            factor = source.incident[position]
            inputs[variable] += tables.sizes[factor]
            density = np.log(max(tables.sizes[factor], 1))
            for slot in range(tables.scope_start[factor], tables.scope_start[factor + 1]):
                other = tables.scopes[slot]
                density -= log_labels[other]
                full += log_labels[other] if seen[other] != variable else 0.0
                seen[other] = variable
            share += min(density, 0.0)
        sizes[variable] = full + min(share, 0.0) if full < KEY_BITS * np.log(2) else np.inf


@kernel
def _choose(choices: Tables, bits: Ints, start: Longs, state: Out[Ints], costs: Out[Longs]) -> None:
    for index in range(len(choices.sizes)):
        variable, rest = choices.scopes[choices.scope_start[index]], 0
        for slot in range(choices.scope_start[index + 1] - 1, choices.scope_start[index], -1):
            rest = rest << bits[choices.scopes[slot]] | state[choices.scopes[slot]]
        for row in range(choices.row_start[index], choices.row_start[index] + choices.sizes[index]):
            if choices.keys[row] >> bits[variable] == rest:
                label = choices.keys[row] - (rest << bits[variable])
                costs[start[variable] + label] = choices.costs[row]
                if choices.costs[row] < costs[start[variable] + state[variable]]:
                    state[variable] = label
