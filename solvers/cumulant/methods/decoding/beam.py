"""A trellis too wide to hold, over which only the most promising states are kept (the M-algorithm).

A state is the parities of the open checks and of the observables, in 128 bits. Its promise is its mass times Π ρ over
the open checks that it still fails, where ρ is the odds that the unread columns flip that check alone. All that is
dropped is counted, so the sum is bracketed.
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.numerics.kernels import FloatRows, Floats, Ints, LongRows, Longs, Out, i64, inlined, kernel

BITS = 128
MASS, FUTURE = range(2)  # of `values`
_LEAST_ODDS = 1e-30  # of a check, so that a few of them multiply without underflow
_GROWTH = 3  # of the states between two cuts: more saves cuts, and scans states that will go
_EASING = 0.6  # of the threshold, at each check that closes with the beam under half full
_LONGEST_RUN = 256  # of columns between two cuts, in which the masses cannot overflow
_BINS = 256  # of promise, each half an octave wide


class Frontier(NamedTuple):
    """The columns in order. A check's bit is free for another once it has closed."""

    edge_start: Longs
    rows: Ints
    bits: Ints
    is_first: Ints  # of its row's edges
    is_last: Ints
    masks: LongRows  # of each column, with the observables' bits


class Beam(NamedTuple):
    keys: LongRows
    values: FloatRows
    slots: Ints  # a hash table of places in `keys`
    target: Longs  # the key of a state that meets every open check
    counts: Longs  # for each bin


@inlined
def _slot(beam: Beam, low: int, high: int) -> int:
    code = (low ^ high * 0x2545F4914F6CDD1D ^ low >> 31) * 0x2545F4914F6CDD1D
    slot = code >> 36 & len(beam.slots) - 1
    while beam.slots[slot] >= 0:
        if beam.keys[beam.slots[slot], 0] == low and beam.keys[beam.slots[slot], 1] == high:
            break
        slot = slot + 1 & len(beam.slots) - 1
    return slot


@inlined
def _bin(ratio: float) -> int:
    """Of a promise over the best one, from its exponent and the first bit of its mantissa."""
    return min(max(2046 - (i64(np.float64(ratio).view(np.int64)) >> 51), 0), _BINS - 1)


@inlined
def _cut(beam: Beam, size: int, width: int, best: float) -> tuple[int, float, float, int]:
    """Keep about `width` states. Returns their number, their mass, the mass dropped, and the last bin kept."""
    keys, values, counts, total, last, kept, dropped = beam.keys, beam.values, beam.counts, 0, 0, 0, 0.0
    for k in range(_BINS):
        counts[k] = 0
    for k in range(size):
        counts[_bin(values[k, MASS] * values[k, FUTURE] / best)] += values[k, FUTURE] >= 0
    while last < _BINS - 1 and total + counts[last] < width:
        total, last = total + counts[last], last + 1
    for slot in range(len(beam.slots)):
        beam.slots[slot] = -1
    room, held = max(min(counts[last], width + width // 4 - total), 0), 0.0
    for k in range(size):
        own = _bin(values[k, MASS] * values[k, FUTURE] / best)
        if values[k, FUTURE] < 0:
            continue
        room -= own == last
        if own > last or (own == last and room < 0):
            dropped += values[k, MASS]
            continue
        keys[kept, 0], keys[kept, 1], values[kept, FUTURE] = keys[k, 0], keys[k, 1], values[k, FUTURE]
        values[kept, MASS], held = values[k, MASS], held + values[k, MASS]
        beam.slots[_slot(beam, keys[kept, 0], keys[kept, 1])], kept = kept, kept + 1
    return kept, held, dropped, last


@inlined
def _fails(beam: Beam, low: int, high: int, bit: int) -> bool:
    return bool(((high ^ beam.target[1]) if bit >> 6 else (low ^ beam.target[0])) >> (bit & 63) & 1)


@inlined
def _extend(
    frontier: Frontier, beam: Beam, column: int, size: int, odds: float, rho: FloatRows, least: float
) -> tuple[int, float, float]:
    """List after the states each flipped one whose promise reaches `least`. A future below 0 marks a broken check.

    Returns the end of the list, the best promise, and the mass left out.
    """
    keys, values, begin, end = beam.keys, beam.values, frontier.edge_start[column], frontier.edge_start[column + 1]
    low, high, all_flipped, closes, new, best, dropped = 0, 0, 1.0, False, size, 0.0, 0.0
    for edge in range(begin, end):
        bit = 1 << (frontier.bits[edge] & 63)
        low, high = (low, high | bit) if frontier.bits[edge] >> 6 else (low | bit, high)
        all_flipped, closes = all_flipped * rho[edge, 1], closes | (frontier.is_last[edge] != 0)
    target_low, target_high = beam.target[0], beam.target[1]
    for k in range(size):
        mass, stay, flip, breaks = values[k, MASS], values[k, FUTURE], values[k, FUTURE] * all_flipped, closes
        if (keys[k, 0] ^ target_low) & low | (keys[k, 1] ^ target_high) & high:
            flip, breaks = stay, False
            for edge in range(begin, end):
                fails = _fails(beam, keys[k, 0], keys[k, 1], frontier.bits[edge])
                flip *= rho[edge, 0] if fails else rho[edge, 1]
                stay *= rho[edge, 0] * rho[edge, 1] if fails and stay > 0 else 1.0
                if frontier.is_last[edge]:
                    stay, breaks = -1.0 if fails else stay, breaks | (not fails)
            values[k, FUTURE] = stay
        best = max(best, mass * stay)
        if not breaks and mass * odds * flip > least:
            keys[new, 0], keys[new, 1] = keys[k, 0] ^ frontier.masks[column, 0], keys[k, 1] ^ frontier.masks[column, 1]
            values[new, MASS], values[new, FUTURE], new = mass * odds, flip, new + 1
            best = max(best, mass * odds * flip)
        elif not breaks:
            dropped += mass * odds
    return new, best, dropped


@inlined
def _merge(beam: Beam, size: int, end: int) -> int:
    keys, values = beam.keys, beam.values
    for k in range(size, end):
        slot = _slot(beam, keys[k, 0], keys[k, 1])
        if beam.slots[slot] >= 0:
            values[beam.slots[slot], MASS] += values[k, MASS]
            continue
        keys[size, 0], keys[size, 1], beam.slots[slot] = keys[k, 0], keys[k, 1], size
        values[size, MASS], values[size, FUTURE], size = values[k, MASS], values[k, FUTURE], size + 1
    return size


@inlined
def _odds_ahead(frontier: Frontier, odds: Floats, row_count: int) -> FloatRows:
    """For each edge: 1 / ρ before it, and ρ after it, which is 0 at a check's last."""
    rho, ahead = np.empty((len(frontier.rows), 2)), np.zeros(row_count)
    for column in range(len(odds) - 1, -1, -1):
        for edge in range(frontier.edge_start[column], frontier.edge_start[column + 1]):
            after = rho[edge, 1] = ahead[frontier.rows[edge]]
            ahead[frontier.rows[edge]] = max((after + odds[column]) / (1 + after * odds[column]), _LEAST_ODDS)
            rho[edge, 0] = 1 / ahead[frontier.rows[edge]]
    return rho


def room_for(width: int) -> Beam:
    most = 2 * _GROWTH * width + 8
    slots = np.empty(1 << most.bit_length(), np.int32)
    return Beam(
        np.empty((most, 2), np.int64), np.empty((most, 2)), slots, np.zeros(2, np.int64), np.zeros(_BINS, np.int64)
    )


@kernel
def search(frontier: Frontier, beam: Beam, odds: Floats, sides: Longs, width: int, logs: Out[Floats]) -> int:
    """Sum Π odds over the columns that are on. Returns the number of final states, whose masses sum to 1.

    `logs` gets the log of the sum that was kept, and of a bound on what was not.
    """
    rho, values = _odds_ahead(frontier, odds, len(sides)), beam.values
    beam.keys[0, 0] = beam.keys[0, 1] = beam.target[0] = beam.target[1] = 0
    values[0, MASS] = values[0, FUTURE] = 1.0
    size, best, share, log_scale, log_dropped, lost = _cut(beam, i64(1), width, 1.0)[0], 1.0, 1e-9, 0.0, -np.inf, 0.0
    for column in range(len(odds)):
        closes = False
        for edge in range(frontier.edge_start[column], frontier.edge_start[column + 1]):
            closes |= frontier.is_last[edge] != 0
            if frontier.is_first[edge] and sides[frontier.rows[edge]]:
                beam.target[frontier.bits[edge] >> 6] ^= 1 << (frontier.bits[edge] & 63)
        end, best, dropped = _extend(frontier, beam, column, size, odds[column], rho, 0.0 if closes else best * share)
        size, lost = _merge(beam, size, end), lost * (1 + odds[column]) + dropped + 1e-300 * end
        log_dropped += math.log1p(odds[column])
        if closes or size > _GROWTH * width or column % _LONGEST_RUN == 0 or column == len(odds) - 1:
            size, held, dropped, last = _cut(beam, size, width, max(best, 1e-300))
            log_dropped, lost = np.logaddexp(log_dropped, math.log(lost + dropped) + log_scale), 0.0
            if not (held > 1e-280 and best > 0):
                return 0
            for k in range(size):
                values[k, MASS], values[k, FUTURE] = values[k, MASS] / held, values[k, FUTURE] * held / best
            log_scale, best = log_scale + math.log(held), 1.0
            share = max(share * _EASING, 1e-30) if size < width else max(2.0 ** (-last / 2 - 1), 1e-30)
    logs[0], logs[1] = log_scale, log_dropped
    return size
