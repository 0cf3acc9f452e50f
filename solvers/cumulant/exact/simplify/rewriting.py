"""Local rewrites of a factor graph that keep Z, and their undoing for beliefs. In log-weights:

separate     θ_f(x_v, y) = θ_v'(x_v) + θ_f'(y)           where v does not interact with the rest of f
absorb       θ_g += θ_f                                  where g has all of f's variables
eliminate    θ'(y) = log Σ_{x_v} exp Σ_{f ∋ v} θ_f       where θ' is no wider than what it replaces
substitute   θ_f'(x_u, y) = θ_f(φ(x_u), y)               where a factor's zeros make x_v = φ(x_u)
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.exact.simplify.workspace import (
    ARITY,
    BACK,
    CONSTANT,
    DEGREE,
    FACTORS,
    FRONT,
    GONE,
    HEAD,
    NEXT,
    OWNER,
    PINNED,
    POOL,
    QUEUE,
    QUEUED,
    ROUNDING,
    SCOPE,
    SETTLED,
    SIZE,
    SLACK,
    SLOTS,
    SUMS,
    TABLE,
    WORK,
    Workspace,
    entries,
    level,
    match,
    new_factor,
    record,
    scope,
    touch,
)  # fmt: skip
from cumulant.numerics.kernels import Floats, Longs, Out, i64, inlined, strict_bare_kernel
from cumulant.numerics.rounding import EPSILON

MOST_NEIGHBOURS = 200  # of one variable's factors that are looked at: more finds more hosts, in quadratic time
_WORK_PER_STEP = 2_000_000  # operations between pauses
_TRIAL_ENTRIES = 1024  # of a product that is formed only to see whether its sum is simple
_LARGEST_SEPARATED = 1000.0  # differences of larger log-weights keep too few digits


class Rules(NamedTuple):
    lifting: bool  # whether beliefs are wanted
    trying: bool  # whether a small sum that looks wider is done all the same, and kept if it separates
    tolerance: float  # how far a table may be from one that separates


@inlined
def _split_off(w: Workspace, factor: int, length: int, stride: int, tolerance: float) -> float:
    """Write θ_v' for the axis with this length and stride after the pool's end. Returns the error, or inf."""
    table, error = w.factors[factor, TABLE], 0.0
    for state in range(length - 1, -1, -1):  # state 0 always passes
        low, high, size = np.inf, -np.inf, 1.0
        for entry in range(w.factors[factor, SIZE] // length):
            i = table + entry + entry // stride * stride * (length - 1)
            base, value = w.pool[i], w.pool[i + state * stride]
            if base > -np.inf or value > -np.inf:
                low, high, size = min(low, value - base), max(high, value - base), max(size, abs(base), abs(value))
                if size > _LARGEST_SEPARATED or high - low > 2 * tolerance:
                    return np.inf
        # A file's rounding is not passed on to a unary term, where it would spoil that variable's own row sums.
        offset = w.pool[w.used[POOL] + state] = (low + high) / 2 if max(high, -low) > 2 * tolerance else 0.0
        error = max(error, max(high - offset, offset - low) + 4 * EPSILON * size)
    return error


@inlined
def _separate(w: Workspace, factor: int, tolerance: float) -> float:
    """Returns the error."""
    table, slack, stride = w.factors[factor, TABLE], 0.0, i64(1)
    for slot in range(scope(w, factor)[1] - 1, w.factors[factor, SCOPE] - 1, -1):
        v, length = w.scopes[slot], i64(w.states[w.scopes[slot]])
        if w.factors[factor, ARITY] < 2 or w.used[POOL] + length > len(w.pool):
            break
        error, matters = _split_off(w, factor, length, stride, tolerance), False
        if error == np.inf:
            stride *= length
            continue
        w.factors[factor, ARITY] -= 1
        w.factors[factor, SIZE] //= length
        for entry in range(w.factors[factor, SIZE]):
            w.pool[table + entry] = w.pool[table + entry + entry // stride * stride * (length - 1)]
        for later in range(slot, scope(w, factor)[1]):
            w.scopes[later] = w.scopes[later + 1]
        for state in range(length):
            matters |= w.pool[w.used[POOL] + state] != 0
        if matters:
            w.scopes[w.used[SLOTS]] = v
            new_factor(w, i64(1), length, i64(0))
        slack += error
    return slack


@inlined
def _host(w: Workspace, factor: int) -> int:
    """A factor in the graph that has all the variables of this one, or -1."""
    (begin, end), rarest = scope(w, factor), w.scopes[w.factors[factor, SCOPE]]
    if end == begin + 1:
        return rarest
    for slot in range(begin, end):
        w.strides[w.scopes[slot]] = 1
        if w.variables[w.scopes[slot], DEGREE] < w.variables[rarest, DEGREE]:
            rarest = w.scopes[slot]
    link, host, seen = w.variables[rarest, HEAD], -1, 0
    while link >= 0 and host < 0 and seen < MOST_NEIGHBOURS:
        other, link, seen, shared = w.links[link, OWNER], w.links[link, NEXT], seen + 1, 0
        if not w.factors[other, GONE] and w.factors[other, SIZE] <= _TRIAL_ENTRIES * w.factors[factor, SIZE]:
            for slot in range(*scope(w, other)):
                shared += w.strides[w.scopes[slot]]
            host = other if shared == end - begin else -1
    for slot in range(begin, end):
        w.strides[w.scopes[slot]] = 0
    w.used[WORK] += seen
    return host


@inlined
def _absorb(w: Workspace, factor: int) -> None:
    """Add a new factor to the constant or to a host. One that has no host joins the graph."""
    w.factors[factor, GONE] = 1
    if not w.factors[factor, ARITY]:
        w.totals[CONSTANT] += w.pool[w.factors[factor, TABLE]]  # 0, or -inf if nothing is possible
        return
    host = _host(w, factor)
    if host >= 0:
        origin = match(w, host, factor)
        for i in range(w.factors[host, SIZE]):
            w.pool[w.factors[host, TABLE] + i] += w.pool[origin + w.places[i]]
        level(w, host)
        record(w, factor, host)
        w.used[WORK], w.used[SUMS] = w.used[WORK] + 4 * w.factors[host, SIZE], w.used[SUMS] + 1
    touch(w, factor if host < 0 else host, i64(host < 0))


@inlined
def _determines(w: Workspace, factor: int, v: int) -> bool:
    """Whether a factor makes v a function of one other variable that can take its place without growing a table."""
    begin, states = w.factors[factor, SCOPE], w.states
    is_last = w.scopes[begin + 1] == v
    other = w.scopes[begin if is_last else begin + 1]
    if w.factors[factor, ARITY] > 2 or states[other] > states[v]:
        return False
    for state in range(states[other]):
        allowed = 0
        for own in range(states[v]):
            entry = state * states[v] + own if is_last else own * states[other] + state
            allowed += w.pool[w.factors[factor, TABLE] + entry] > -np.inf
        if allowed > 1:
            return False
    return w.variables[other, DEGREE] >= w.variables[v, DEGREE]


@inlined
def _collect(w: Workspace, v: int, bucket: Longs) -> tuple[int, bool]:
    """List v's factors, and unlink those that are gone. To substitute, list only one factor and then φ's."""
    count, equality, link, previous, bucket[0] = 1, -1, w.variables[v, HEAD], -1, v
    while link >= 0:
        factor = w.links[link, OWNER]
        if not w.factors[factor, GONE]:
            bucket[count], count, previous = factor, count + 1, link
            equality = factor if equality < 0 and _determines(w, factor, v) else equality
        elif previous >= 0:
            w.links[previous, NEXT] = w.links[link, NEXT]
        else:
            w.variables[v, HEAD] = w.links[link, NEXT]
        link = w.links[link, NEXT]
    w.used[WORK] += 20 * count
    if equality < 0 or count <= 2:
        return count, False
    bucket[0], bucket[1] = bucket[2 if bucket[1] == equality else 1], equality
    return 2, True


@inlined
def _neighbours(w: Workspace, v: int, bucket: Longs) -> tuple[int, int]:
    """Write the bucket's other variables after the last slot in use. Returns their number and their table's size."""
    first, arity, size = w.used[SLOTS], 0, 1
    for factor in bucket:
        for slot in range(*scope(w, factor)):
            other = w.scopes[slot]
            if other != v and not w.strides[other] and size <= len(w.places):
                w.scopes[first + arity], w.strides[other] = other, 1
                arity, size = arity + 1, size * w.states[other]
    for slot in range(first, first + arity):
        w.strides[w.scopes[slot]] = 0
    return arity, size


@inlined
def _sum_out(w: Workspace, bucket: Longs, whole: int, rest: int, substituting: bool) -> float:
    """Leave θ' in `rest` and p(x_v | y) in `whole`. Returns the size of the largest term. φ gives only its zeros."""
    pool, table, largest = w.pool, w.factors[whole, TABLE], 1.0
    for k in range(len(bucket)):
        origin = match(w, whole, bucket[k])
        for i in range(w.factors[whole, SIZE]):
            term = pool[origin + w.places[i]]
            term = 0.0 if substituting and k == 1 and term > -np.inf else term
            value = pool[table + i] = pool[table + i] + term if k else term
            largest = max(largest, abs(value) if value > -np.inf else 0.0)
    length = w.factors[whole, SIZE] // w.factors[rest, SIZE]
    for row in range(w.factors[rest, SIZE]):
        begin, peak, total = table + row * length, -np.inf, 0.0
        for i in range(begin, begin + length):
            peak = max(peak, pool[i])
        for i in range(begin, begin + length):
            pool[i] = 1.0 if pool[i] == peak else math.exp(pool[i] - peak)
            total += pool[i]
        for i in range(begin, begin + length):
            pool[i] /= total
        pool[w.factors[rest, TABLE] + row] = peak + math.log(total)
    w.used[WORK] += w.factors[whole, SIZE] * (len(bucket) + 10)
    return largest


@inlined
def _eliminate(w: Workspace, rules: Rules, v: int, bucket: Longs, substituting: bool) -> None:
    """Substituting is eliminating from one factor at a time, by a sum over the possible pairs."""
    (arity, size), first, length, given, widest = _neighbours(w, v, bucket), w.used[SLOTS], w.states[v], 0, 0
    for factor in bucket:
        given, widest = given + w.factors[factor, SIZE], max(widest, w.factors[factor, ARITY])
    sure = substituting or arity < widest or (arity == 2 and size <= given)
    limit = max(4 * given, 16 * _TRIAL_ENTRIES) if sure else _TRIAL_ENTRIES if rules.trying else 0
    if size * length > min(limit, len(w.places)) or w.used[POOL] + size * (length + 1) > len(w.pool):
        return
    w.scopes[first + arity], pinned = v, w.factors[bucket[0], PINNED] if substituting else i64(rules.lifting)
    for k in range(arity):
        w.scopes[first + arity + 1 + k] = w.scopes[first + k]
    whole, rest = new_factor(w, arity + 1, size * length, pinned), new_factor(w, arity, size, pinned)
    largest = _sum_out(w, bucket, whole, rest, substituting)
    slack = 0.0 if sure else _separate(w, rest, rules.tolerance)
    if not sure and (w.factors[rest, ARITY] > 2 or w.factors[rest, SIZE] > given):
        w.used[FACTORS], w.used[SLOTS], w.used[POOL] = whole, first, w.factors[whole, TABLE]
        return
    w.totals[ROUNDING] += len(bucket) * largest
    w.totals[SLACK] += slack + 2 * EPSILON * (length + 2)
    w.factors[whole, GONE], w.used[SUMS] = 1, w.used[SUMS] + len(bucket)
    for k in range(len(bucket) - substituting):
        touch(w, bucket[k], i64(-1))
        record(w, bucket[k], whole)
    record(w, whole, rest)


@strict_bare_kernel
def rewrite(w: Workspace, rules: Rules, bucket: Out[Longs]) -> bool:
    """Settle each new factor into the graph, and then try each variable whose factors changed. True if paused."""
    used, used[WORK] = w.used, 0
    while used[WORK] < _WORK_PER_STEP:
        crowded = used[FACTORS] + 80 > len(w.factors) or used[SLOTS] + 200 > len(w.scopes)  # a rule adds no more
        if used[SETTLED] < used[FACTORS]:
            factor, used[SETTLED] = used[SETTLED], used[SETTLED] + 1
            if not w.factors[factor, GONE]:
                used[WORK] += 50 + w.factors[factor, SIZE] * w.factors[factor, ARITY]
                level(w, factor)
                if not w.factors[factor, PINNED] and not crowded:
                    w.totals[SLACK] += _separate(w, factor, rules.tolerance)
                _absorb(w, factor)
        elif used[FRONT] == used[BACK] or crowded:
            return False
        else:
            v, used[FRONT] = w.variables[used[FRONT] % len(w.variables), QUEUE], used[FRONT] + 1
            w.variables[v, QUEUED] = 0
            if 0 <= w.variables[v, DEGREE] < MOST_NEIGHBOURS:
                count, substituting = _collect(w, v, bucket)
                _eliminate(w, rules, v, bucket[:count], substituting)
    return True


@strict_bare_kernel
def undo(w: Workspace, beliefs: Out[Floats]) -> None:
    """A target's belief is its source's marginal, or, if it is wider, the source's times the p(x_v | y) that it holds.

    `beliefs` is laid out as the pool. It starts with those of the factors that are left, and zeros.
    """
    for row in range(len(w.tape) - 1, -1, -1):
        target, source = w.tape[row, 0], w.tape[row, 1]
        (begin, end), origin = entries(w, target), w.factors[source, TABLE]
        if w.factors[target, ARITY] > w.factors[source, ARITY]:
            length = (end - begin) // w.factors[source, SIZE]
            for i in range(begin, end):
                beliefs[i] = w.pool[i] * (beliefs[origin + (i - begin) // length] if w.factors[source, ARITY] else 1.0)
        else:
            match(w, source, target)
            for i in range(w.factors[source, SIZE]):
                beliefs[begin + w.places[i]] += beliefs[origin + i]
