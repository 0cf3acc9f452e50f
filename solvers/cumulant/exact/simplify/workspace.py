"""A factor graph that kernels rewrite in place. Factor v is variable v's unary term."""

from typing import NamedTuple

import numpy as np

from cumulant.numerics.kernels import Floats, Ints, LongRows, Longs, inlined
from cumulant.numerics.subtables import Span, align

SCOPE, ARITY, TABLE, SIZE, PINNED, GONE = range(6)  # of `factors`. A pinned one's belief is needed, so it stays whole
OWNER, NEXT = range(2)  # of `links`
HEAD, DEGREE, QUEUED, QUEUE = range(4)  # of `variables`. The degree of one that is summed out is -1
FACTORS, SLOTS, POOL, TAPE, SETTLED, FRONT, BACK, SUMS, WORK = range(9)  # the counters in `used`
CONSTANT, CONSTANT_ERROR, ROUNDING, SLACK = range(4)  # of `totals`. ROUNDING sums the sizes of the rounded numbers


class Workspace(NamedTuple):
    states: Ints
    factors: LongRows
    scopes: Ints
    pool: Floats  # the log-tables
    strides: Ints  # scratch, 0 between uses
    places: Ints  # scratch
    variables: LongRows
    links: LongRows  # for each slot of `scopes`: a linked list of each variable's factors
    tape: LongRows  # (target, source): the first factor's belief follows from the second's
    used: Longs
    totals: Floats


@inlined
def scope(w: Workspace, factor: int) -> Span:
    return w.factors[factor, SCOPE], w.factors[factor, SCOPE] + w.factors[factor, ARITY]


@inlined
def entries(w: Workspace, factor: int) -> Span:
    return w.factors[factor, TABLE], w.factors[factor, TABLE] + w.factors[factor, SIZE]


@inlined
def match(w: Workspace, whole: int, part: int) -> int:
    """Entry i of the factor `whole` agrees with `pool[the result + places[i]]`, in the factor `part`."""
    align(scope(w, part), scope(w, whole), w.scopes[0], w.states, w.scopes, w.strides, w.places)
    return w.factors[part, TABLE]


@inlined
def new_factor(w: Workspace, arity: int, size: int, pinned: int) -> int:
    """Its scope is the `arity` slots after the last in use."""
    factors, used, factor = w.factors, w.used, w.used[FACTORS]
    factors[factor, SCOPE], factors[factor, ARITY], factors[factor, TABLE] = used[SLOTS], arity, used[POOL]
    factors[factor, SIZE], factors[factor, PINNED], factors[factor, GONE] = size, pinned, 0
    used[FACTORS], used[SLOTS], used[POOL] = factor + 1, used[SLOTS] + arity, used[POOL] + size
    return factor


@inlined
def touch(w: Workspace, factor: int, change: int) -> None:
    """Queue a factor's variables, as it joins the graph (1), changes (0) or leaves (-1)."""
    w.factors[factor, GONE], variables = change < 0, w.variables
    for slot in range(*scope(w, factor)):
        v = w.scopes[slot]
        variables[v, DEGREE] += change
        if change > 0:
            w.links[slot, OWNER], w.links[slot, NEXT], variables[v, HEAD] = factor, variables[v, HEAD], slot
        if not variables[v, QUEUED]:
            variables[v, QUEUED], variables[w.used[BACK] % len(variables), QUEUE] = 1, v
            w.used[BACK] += 1


@inlined
def record(w: Workspace, target: int, source: int) -> None:
    if w.factors[target, PINNED]:
        w.factors[source, PINNED], w.tape[w.used[TAPE], 0], w.tape[w.used[TAPE], 1] = 1, target, source
        w.used[TAPE] += 1


@inlined
def level(w: Workspace, factor: int) -> None:
    """Move a table's peak into the constant, by Knuth's two-sum, and account for having just rounded its entries."""
    pool, totals, peak, least = w.pool, w.totals, -np.inf, np.inf
    for i in range(*entries(w, factor)):
        if pool[i] > -np.inf:
            peak, least = max(peak, pool[i]), min(least, pool[i])
    if peak > -np.inf:
        for i in range(*entries(w, factor)):
            pool[i] -= peak
        before = totals[CONSTANT]
        total = totals[CONSTANT] = before + peak
        totals[CONSTANT_ERROR] += (before - (total - (total - before))) + (peak - (total - before))
        totals[ROUNDING] += abs(peak) + abs(least)
