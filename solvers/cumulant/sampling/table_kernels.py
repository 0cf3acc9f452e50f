"""Loops over particles for any graph, a block of `WIDTH` particles at a time.

A block has a row for each variable, which holds each particle's state as a float.
"""

from typing import Any, NamedTuple

from cumulant.numerics import wide
from cumulant.numerics.kernels import (
    FloatRows,
    Floats,
    Ints,
    Longs,
    Out,
    SingleBlocks,
    Singles,
    inner,
    strict_bare_kernel,
    u,
)
from cumulant.numerics.wide import WIDTH, if_equal, if_less, load, minus, plus, same, store, times, times_plus
from cumulant.numerics.wide_rows import add_eights, add_twos, no_rows, store_eights, store_twos

_FEW_ENTRIES = 4  # up to which comparing with each entry counts faster than scattering
_STEPS_A_TILE = 16  # that every block takes before the next ones, so that their tables stay in the cache
_TERMS_A_SUM = 64  # added in single precision, before the sum is added in double


class Terms(NamedTuple):
    """Term t is `weights[t] · tables[offset[t] + Σ_k strides[k] · x[scopes[k]]]`, for k in its part of `scopes`."""

    scope_start: Longs
    scopes: Ints
    strides: Singles
    offset: Longs
    weights: Singles
    tables: Singles  # with 8 entries to spare


class Conditionals(NamedTuple):
    """State a of variable `order[s]` scores its unary term, and the entry a places on in each term of step s."""

    order: Ints
    state_start: Longs
    unary: Singles
    term_start: Longs
    terms: Terms


class Room(NamedTuple):
    """For one step: a row for each term, and two for each state."""

    entries: Ints
    scores: Singles
    chances: Singles


@inner
def _entries(terms: Terms, term: int, x: Singles, origin: int) -> Any:
    entries = same(0)
    for k in range(terms.scope_start[u(term)], terms.scope_start[u(term + 1)]):
        entries = times_plus(terms.strides[u(k)], load(x, origin + terms.scopes[u(k)]), entries)
    return entries


@inner
def _add_terms(terms: Terms, first: int, last: int, count: int, x: Singles, origin: int, room: Room) -> None:
    """Set the first `count` scores to the sums of these terms."""
    index, tables, weights, offset = room.entries, terms.tables, terms.weights, terms.offset
    for t in range(first, last):
        store(index, t - first, _entries(terms, t, x, origin))
    if count <= 2:
        sums = no_rows()
        for t in range(first, last):
            sums = add_twos(sums, weights[u(t)], tables, offset[u(t)], index, (t - first) * WIDTH)
        store_twos(room.scores, 0, sums)
        return
    for state in range(0, count, 8):
        for lane in range(0, WIDTH, 8):
            sums = no_rows()
            for t in range(first, last):
                sums = add_eights(sums, weights[u(t)], tables, offset[u(t)] + state, index, (t - first) * WIDTH + lane)
            store_eights(room.scores, state * WIDTH + lane, sums)


@inner
def _choose(chances: Singles, count: int, peak: Any, counter: int) -> Any:
    """Turn log-weights into weights, and draw by them. Returns the states, and the weights' sum over exp(`peak`)."""
    mass = same(0)
    for a in range(count):
        chance = wide.exp(minus(load(chances, a), peak))
        store(chances, a, chance)
        mass = plus(mass, chance)
    target, running, chosen = times(wide.uniform(counter), mass), same(0), same(0)
    for a in range(count - 1):
        running = plus(running, load(chances, a))
        chosen = plus(chosen, if_less(running, target, 1, 0))
    return chosen, mass


@inner
def add_lanes(totals: Floats, first: int, value: Any, scratch: Singles) -> None:
    store(scratch, 0, value)
    for lane in range(WIDTH):
        totals[u(first + lane)] += scratch[lane]


@strict_bare_kernel
def sweep(
    model: Conditionals, base: Singles, betas: Floats, counter: int, x: Out[Singles], changes: Out[FloatRows],
    tally: Out[Floats], room: Room,
) -> None:  # fmt: skip
    """For each β, redraw each variable in turn from p(x_v | the rest) ∝ exp(base + β · score).

    Sweep t's change in the score is added to `changes[t]`, and the chances to `tally` unless that is empty.
    """
    size, scores, chances = len(model.order), room.scores, room.chances
    for block in range(len(x) // (size * WIDTH)):
        for t in range(len(betas)):
            beta, change = same(betas[t]), same(0)
            for v in range(size):
                first, row = model.state_start[u(v)], block * size + v
                count, peak = model.state_start[u(v + 1)] - first, same(-3e38)
                _add_terms(model.terms, model.term_start[u(v)], model.term_start[u(v + 1)], count, x, row - v, room)
                for a in range(count):
                    score = plus(load(scores, a), model.unary[u(first + a)])
                    tempered = times_plus(beta, score, base[u(first + a)])
                    store(scores, a, score)
                    store(chances, a, tempered)
                    peak = wide.greater(peak, tempered)
                counter += 1
                new, mass = _choose(chances, count, peak, counter)
                old, gained, lost = load(x, row), same(0), same(0)
                store(x, row, new)
                for a in range(count):
                    gained, lost = if_equal(new, a, load(scores, a), gained), if_equal(old, a, load(scores, a), lost)
                change = plus(change, minus(gained, lost))
                if len(tally):
                    scale = wide.over(1, mass)
                    for a in range(count):
                        tally[u(first + a)] += wide.total(times(scale, load(chances, a)))
            add_lanes(changes[t], block * WIDTH, change, scores)


@strict_bare_kernel
def extend(
    guide: Conditionals, begin: int, end: int, counter: int, is_given: bool, x: Out[Singles], log_weights: Out[Floats],
    factors: Out[Floats], room: Room,
) -> None:  # fmt: skip
    """Draw the variables of these steps ∝ exp(score), unless they are given. Each weight gains Σ_a exp(score).

    The first block's gains are added up by step in `factors`, unless that is empty.
    """
    size, chances = len(guide.order), room.chances
    for tile in range(begin, end, _STEPS_A_TILE):
        for block in range(len(log_weights) // WIDTH):
            gain, origin = same(0), block * size
            for step in range(tile, min(tile + _STEPS_A_TILE, end)):
                v, own = guide.order[u(step)], guide.term_start[u(step)]
                first = guide.state_start[u(v)]
                count, peak = guide.state_start[u(v + 1)] - first, same(-3e38)
                _add_terms(guide.terms, own, guide.term_start[u(step + 1)], count, x, origin, room)
                for a in range(count):
                    score = plus(load(room.scores, a), guide.unary[u(first + a)])
                    store(chances, a, score)
                    peak = wide.greater(peak, score)
                counter += 1
                new, mass = _choose(chances, count, peak, counter)
                gain = plus(gain, plus(peak, wide.log(mass)))
                if block == 0 and len(factors):
                    factors[u(step)] += wide.total(times(mass, wide.exp(peak)))
                if not is_given:
                    store(x, origin + v, new)
            add_lanes(log_weights, block * WIDTH, gain, chances)


@strict_bare_kernel
def evaluate(terms: Terms, size: int, x: Singles, totals: Out[Floats], room: Room) -> None:
    """Add every term to each particle's total."""
    count = len(terms.offset)
    for block in range(len(totals) // WIDTH):
        for first in range(0, count, _TERMS_A_SUM):
            sums = no_rows()
            for t in range(first, min(first + _TERMS_A_SUM, count)):
                store(room.entries, 0, _entries(terms, t, x, block * size))
                sums = add_twos(sums, terms.weights[u(t)], terms.tables, terms.offset[u(t)], room.entries, 0)
            store_twos(room.scores, 0, sums)
            add_lanes(totals, block * WIDTH, load(room.scores, 0), room.chances)


@strict_bare_kernel
def count(terms: Terms, slot_start: Longs, size: int, x: Singles, tally: Out[Floats], index: Out[Ints]) -> None:
    """Add to `tally` how many particles take each entry of the terms that `slot_start` lays out."""
    for block in range(len(x) // (size * WIDTH)):
        for t in range(len(slot_start) - 1):
            first, entries = slot_start[u(t)], _entries(terms, t, x, block * size)
            if slot_start[u(t + 1)] - first <= _FEW_ENTRIES:
                for entry in range(slot_start[u(t + 1)] - first):
                    tally[u(first + entry)] += wide.total(if_equal(entries, entry, 1, 0))
            else:
                store(index, 0, entries)
                for lane in range(WIDTH):
                    tally[u(first + index[lane])] += 1


@strict_bare_kernel
def swap(x: Out[SingleBlocks], variables: Longs, one: int, other: int, chosen: Singles) -> None:
    """Exchange two labels of these variables, in the particles for which `chosen` is 1."""
    for block in range(len(x)):
        for v in variables:
            old = load(x, block * x.shape[1] + v)
            new = if_equal(old, one, other, if_equal(old, other, one, old))
            store(x, block * x.shape[1] + v, if_equal(load(chosen, block), 1, new, old))
