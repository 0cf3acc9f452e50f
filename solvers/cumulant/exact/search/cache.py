"""The sums of the components met so far, in a ring where the newest overwrite the oldest.

A component is known by its open propositions, and by those of its clauses that have lost a literal: the others follow
from the propositions (Thurley, 2006). The hash only finds candidates. A match compares the whole key.
"""

from typing import NamedTuple

import numpy as np

from cumulant.numerics.kernels import Floats, Ints, Longs, i64, inner, u

# An entry's words. Its key is pairs of a block of 64 propositions and their bits, and then the clauses.
OLDER, HASH, BLOCKS, CLAUSES, VALUE, NODE, KEY = range(7)
UNKNOWN = 1 << 62  # the node of an entry whose sum is not finished


class Cache(NamedTuple):
    """A position counts words since the start, so an entry is gone once `end[0]` is a whole ring past it."""

    end: Longs
    ring: Longs  # with room after its `size` words for the longest entry
    values: Floats  # the same memory
    size: int
    newest: Longs  # for each hash, the position of an entry, which links to older ones; 0 for none
    bits: Longs  # of the component in hand; otherwise 0
    blocks: Ints  # those in which it has bits


def make_cache(words: int, slots: int, propositions: int, clauses: int) -> Cache:
    blocks = propositions // 64 + 1
    ring = np.empty(words + KEY + 2 * blocks + clauses, np.int64)
    newest = np.zeros(1 << slots.bit_length() - 1, np.int64)
    end = np.array([words], np.int64)
    return Cache(
        end, ring, ring.view(np.float64), words, newest, np.zeros(blocks, np.int64), np.empty(blocks, np.int32)
    )


@inner
def _mix(word: int) -> int:
    mixed = (u(word) ^ u(word) >> u(31)) * u(0x9E3779B97F4A7C15)
    return i64((mixed ^ mixed >> u(29)) * u(0xBF58476D1CE4E5B9) >> u(24))


@inner
def address(cache: Cache, position: int) -> int:
    """Of the entry at this position, or -1 if it is overwritten."""
    return position % cache.size if cache.end[0] - position < cache.size else -1


@inner
def look_up(cache: Cache, propositions: Ints, clauses: Ints, clause_mark: Longs, mark: int) -> int:
    """The position of the component's entry, which is made if there is none. Only its `clauses` have this `mark`."""
    ring, bits, blocks, count, code = cache.ring, cache.bits, cache.blocks, 0, 0
    for proposition in propositions:
        if not bits[u(proposition >> 6)]:
            blocks[u(count)], count = proposition >> 6, count + 1
        bits[u(proposition >> 6)] |= i64(1) << (proposition & 63)
    for index in range(count):
        code += _mix(bits[blocks[index]] + _mix(i64(blocks[index]) + 1))
    for clause in clauses:
        code += _mix(~i64(clause))
    slot = code & (len(cache.newest) - 1)
    position = cache.newest[slot]
    at = address(cache, position)
    while at >= 0:
        is_same = ring[at + HASH] == code and ring[at + BLOCKS] == count and ring[at + CLAUSES] == len(clauses)
        for index in range(count if is_same else 0):
            is_same &= bits[ring[at + KEY + 2 * index]] == ring[at + KEY + 2 * index + 1]
        for index in range(len(clauses) if is_same else 0):
            is_same &= clause_mark[ring[at + KEY + 2 * count + index]] == mark
        if is_same and ring[at + NODE] != UNKNOWN:
            break
        position = ring[at + OLDER]
        at = address(cache, position)
    if at < 0:
        position = cache.end[0]
        at, length = position % cache.size, KEY + 2 * count + len(clauses)
        ring[at + OLDER], ring[at + HASH], ring[at + NODE] = cache.newest[slot], code, UNKNOWN
        ring[at + BLOCKS], ring[at + CLAUSES] = count, len(clauses)
        for index in range(count):
            ring[at + KEY + 2 * index], ring[at + KEY + 2 * index + 1] = blocks[index], bits[blocks[index]]
        for index in range(len(clauses)):
            ring[at + KEY + 2 * count + index] = clauses[index]
        cache.newest[slot], cache.end[0] = position, position + min(length, cache.size - at)
    for index in range(count):
        bits[blocks[index]] = 0
    return position
