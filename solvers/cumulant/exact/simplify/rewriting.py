"""The compiled loops of `simplify`: local rewrites of a factor graph that keep Z, and their undoing for beliefs.

Factors are rows of `factors`, with scopes in `slots` and log-tables in `pool`. Factor v is variable v's unary term.
A row (target, source) of `tape` says that one factor's belief follows from another's: it is its marginal, or, if the
target has more variables, its product with the conditional distribution that the target's table then holds.
"""

import math

import numpy as np

from cumulant.numerics.kernels import Floats, Ints, LongRows, Longs, Out, i64, inner, kernel

SCOPE, ARITY, TABLE, SIZE, PINNED, GONE = range(6)  # of `factors`. A pinned one's belief is needed, so it stays whole
VARIABLE, OWNER, NEXT = range(3)  # of `slots`, which link each variable's factors
HEAD, DEGREE, QUEUED, STRIDE, QUEUE = range(5)  # of `variables`. The degree of one that is summed out is -1
FACTORS, SLOTS, POOL, TAPE, SETTLED, FRONT, BACK, SUMS = range(8)  # the counters in `used`
CONSTANT, CONSTANT_ERROR, ROUNDING, SLACK = range(4)  # of `totals`. ROUNDING sums the sizes of the rounded numbers

_WORK_PER_STEP = 2_000_000
_SCAN = 200  # the most factors of one variable that are looked at
_TRIAL_ENTRIES = 1024  # of a product that is formed only to see whether its sum is simple
_EPSILON = 2.0**-52


@inner
def _match(
    factors: LongRows, slots: LongRows, variables: LongRows, states: Ints, whole: int, part: int, at: Longs
) -> None:
    """For each entry of the factor `whole`, where in the pool the entry of `part` that agrees with it is."""
    stride = 1
    for slot in range(factors[part, SCOPE] + factors[part, ARITY] - 1, factors[part, SCOPE] - 1, -1):
        variables[slots[slot, VARIABLE], STRIDE] = stride
        stride *= states[slots[slot, VARIABLE]]
    at[0], size = factors[part, TABLE], 1
    for slot in range(factors[whole, SCOPE] + factors[whole, ARITY] - 1, factors[whole, SCOPE] - 1, -1):
        variable = slots[slot, VARIABLE]
        for i in range(size * (states[variable] - 1)):
            at[size + i] = at[i] + variables[variable, STRIDE]
        size *= states[variable]
        variables[variable, STRIDE] = 0


@inner
def _holds(factors: LongRows, slots: LongRows, factor: int, variable: int) -> bool:
    found = False
    for slot in range(factors[factor, SCOPE], factors[factor, SCOPE] + factors[factor, ARITY]):
        found |= slots[slot, VARIABLE] == variable
    return found


@inner
def _new_factor(factors: LongRows, used: Longs, arity: int, size: int, pinned: int) -> int:
    """Its scope is the `arity` slots after the last in use."""
    factor = used[FACTORS]
    factors[factor, SCOPE], factors[factor, ARITY], factors[factor, TABLE] = used[SLOTS], arity, used[POOL]
    factors[factor, SIZE], factors[factor, PINNED], factors[factor, GONE] = size, pinned, 0
    used[FACTORS], used[SLOTS], used[POOL] = factor + 1, used[SLOTS] + arity, used[POOL] + size
    return factor


@inner
def _level(factors: LongRows, pool: Floats, factor: int, totals: Floats) -> None:
    """Move a table's peak into the constant, and account for having just rounded its entries."""
    begin, peak, least = factors[factor, TABLE], -np.inf, np.inf
    for i in range(begin, begin + factors[factor, SIZE]):
        if pool[i] > -np.inf:
            peak, least = max(peak, pool[i]), min(least, pool[i])
    if peak > -np.inf:
        for i in range(begin, begin + factors[factor, SIZE]):
            pool[i] -= peak
        before = totals[CONSTANT]
        total = totals[CONSTANT] = before + peak
        totals[CONSTANT_ERROR] += (before - (total - (total - before))) + (peak - (total - before))
        totals[ROUNDING] += abs(peak) + abs(least)


@inner
def _drop_axes(
    factors: LongRows, slots: LongRows, states: Ints, pool: Floats, used: Longs, factor: int, tolerance: float
) -> float:
    """Split off, as a factor of its own, each variable that does not interact with the others. Returns the error."""
    begin, table, slack, inside = factors[factor, SCOPE], factors[factor, TABLE], 0.0, 1
    for axis in range(factors[factor, ARITY] - 1, -1, -1):
        variable = slots[begin + axis, VARIABLE]
        length, error, matters = states[variable], 0.0, False
        outside = factors[factor, SIZE] // (length * inside)
        if factors[factor, ARITY] < 2 or used[POOL] + length > len(pool):
            break
        for state in range(length):
            low, high, size = np.inf, -np.inf, 1.0
            for entry in range(outside * inside):
                i = table + entry + entry // inside * inside * (length - 1)
                base, value = pool[i], pool[i + state * inside]
                if base > -np.inf or value > -np.inf:
                    low, high, size = min(low, value - base), max(high, value - base), max(size, abs(base), abs(value))
                    if size > 1000 or high - low > 2 * tolerance:
                        error = np.inf
                        break
            if error == np.inf:
                break
            # A file's rounding is not passed on to a unary term, where it would spoil that variable's own row sums.
            offset = pool[used[POOL] + state] = (low + high) / 2 if max(high, -low) > 2 * tolerance else 0.0
            error, matters = max(error, max(high - offset, offset - low) + 4 * _EPSILON * size), matters or offset != 0
        if error == np.inf:
            inside *= length
            continue
        for entry in range(outside * inside):
            pool[table + entry] = pool[table + entry + entry // inside * inside * (length - 1)]
        for slot in range(begin + axis, begin + factors[factor, ARITY] - 1):
            slots[slot, VARIABLE] = slots[slot + 1, VARIABLE]
        factors[factor, ARITY], factors[factor, SIZE] = factors[factor, ARITY] - 1, outside * inside
        slack += error
        if matters:
            slots[used[SLOTS], VARIABLE] = variable
            _new_factor(factors, used, i64(1), i64(length), i64(0))
    return slack


@inner
def _host(factors: LongRows, slots: LongRows, variables: LongRows, factor: int) -> int:
    """A factor in the graph that has all the variables of this one, or -1."""
    begin, end = factors[factor, SCOPE], factors[factor, SCOPE] + factors[factor, ARITY]
    rarest = slots[begin, VARIABLE]
    if end == begin + 1:
        return rarest
    for slot in range(begin, end):
        if variables[slots[slot, VARIABLE], DEGREE] < variables[rarest, DEGREE]:
            rarest = slots[slot, VARIABLE]
    link = variables[rarest, HEAD]
    for _ in range(_SCAN):
        if link < 0:
            break
        other, link, slot = slots[link, OWNER], slots[link, NEXT], begin
        while slot < end and not factors[other, GONE] and _holds(factors, slots, other, slots[slot, VARIABLE]):
            slot += 1
        if slot == end and factors[other, SIZE] <= _TRIAL_ENTRIES * factors[factor, SIZE]:
            return other
    return -1


@inner
def _touch(factors: LongRows, slots: LongRows, variables: LongRows, used: Longs, factor: int, change: int) -> None:
    """Queue a factor's variables, as it joins the graph (1), changes (0) or leaves (-1)."""
    factors[factor, GONE] = change < 0
    for slot in range(factors[factor, SCOPE], factors[factor, SCOPE] + factors[factor, ARITY]):
        variable = slots[slot, VARIABLE]
        variables[variable, DEGREE] += change
        if change > 0:
            slots[slot, OWNER], slots[slot, NEXT], variables[variable, HEAD] = factor, variables[variable, HEAD], slot
        if not variables[variable, QUEUED]:
            variables[variable, QUEUED], variables[used[BACK] % len(variables), QUEUE] = 1, variable
            used[BACK] += 1


@inner
def _determines(
    factors: LongRows, slots: LongRows, variables: LongRows, states: Ints, pool: Floats, factor: int, variable: int
) -> bool:
    """Whether a factor makes `variable` a function of one other that can take its place without growing a table."""
    begin = factors[factor, SCOPE]
    is_last = slots[begin + 1, VARIABLE] == variable
    other = slots[begin if is_last else begin + 1, VARIABLE]
    if factors[factor, ARITY] > 2 or states[other] > states[variable]:
        return False
    for state in range(states[other]):
        allowed = 0
        for own in range(states[variable]):
            entry = state * states[variable] + own if is_last else own * states[other] + state
            allowed += pool[factors[factor, TABLE] + entry] > -np.inf
        if allowed > 1:
            return False
    return variables[other, DEGREE] >= variables[variable, DEGREE]


@kernel
def rewrite(
    states: Ints, lifting: bool, trying: bool, tolerance: float, factors: Out[LongRows], slots: Out[LongRows],
    variables: Out[LongRows], pool: Out[Floats], tape: Out[LongRows], used: Out[Longs], totals: Out[Floats],
    inputs: Out[Longs], at: Out[Longs],
) -> bool:  # fmt: skip
    """Settle each new factor into the graph, and sum out each variable that leaves no more behind. True if paused.

    With `trying`, a small sum that looks wider is done all the same, and kept if its variables turn out not to matter.
    """
    work = 0
    while work < _WORK_PER_STEP:
        crowded = used[FACTORS] + 80 > len(factors) or used[SLOTS] + 200 > len(slots)
        if used[SETTLED] < used[FACTORS]:
            factor = used[SETTLED]
            used[SETTLED] += 1
            if factors[factor, GONE]:
                continue
            work += 50 + factors[factor, SIZE] * factors[factor, ARITY]
            _level(factors, pool, factor, totals)
            if not factors[factor, PINNED] and not crowded:
                totals[SLACK] += _drop_axes(factors, slots, states, pool, used, factor, tolerance)
            host = _host(factors, slots, variables, factor) if factors[factor, ARITY] else -1
            if factors[factor, ARITY] and host < 0:
                _touch(factors, slots, variables, used, factor, i64(1))
                work += min(variables[slots[factors[factor, SCOPE], VARIABLE], DEGREE], _SCAN)
                continue
            factors[factor, GONE] = 1
            if host < 0:
                totals[CONSTANT] += pool[factors[factor, TABLE]]  # 0, or -inf if nothing is possible
                continue
            _match(factors, slots, variables, states, host, factor, at)
            for i in range(factors[host, SIZE]):
                pool[factors[host, TABLE] + i] += pool[at[i]]
            _level(factors, pool, host, totals)
            _touch(factors, slots, variables, used, host, i64(0))
            work, used[SUMS] = work + 4 * factors[host, SIZE], used[SUMS] + 1
            if factors[factor, PINNED]:
                factors[host, PINNED], tape[used[TAPE], 0], tape[used[TAPE], 1] = 1, factor, host
                used[TAPE] += 1
            continue

        if used[FRONT] == used[BACK] or crowded:
            return False
        variable = variables[used[FRONT] % len(variables), QUEUE]
        used[FRONT] += 1
        variables[variable, QUEUED] = 0
        if not 0 <= variables[variable, DEGREE] < _SCAN:
            continue
        count, equality, link, previous = 1, -1, variables[variable, HEAD], -1
        inputs[0] = variable
        while link >= 0:
            factor = slots[link, OWNER]
            if not factors[factor, GONE]:
                inputs[count], count, previous = factor, count + 1, link
                if equality < 0 and _determines(factors, slots, variables, states, pool, factor, variable):
                    equality = factor
            elif previous >= 0:
                slots[previous, NEXT] = slots[link, NEXT]
            else:
                variables[variable, HEAD] = slots[link, NEXT]
            link = slots[link, NEXT]
        work += 20 * count
        # A variable that another determines is replaced in one factor at a time, by summing over the possible pairs.
        replacing = equality >= 0 and count > 2
        if replacing:
            inputs[0], inputs[1], count = inputs[2 if inputs[1] == equality else 1], equality, 2

        first, arity, length, size, given, widest, pinned = used[SLOTS], 0, i64(states[variable]), 1, 0, 0, 0
        for k in range(count):
            factor = inputs[k]
            given, widest = given + factors[factor, SIZE], max(widest, factors[factor, ARITY])
            for slot in range(factors[factor, SCOPE], factors[factor, SCOPE] + factors[factor, ARITY]):
                other = slots[slot, VARIABLE]
                if other != variable and not variables[other, STRIDE] and size <= len(at):
                    slots[first + arity, VARIABLE], variables[other, STRIDE] = other, 1
                    arity, size = arity + 1, size * states[other]
        for slot in range(first, first + arity):
            variables[slots[slot, VARIABLE], STRIDE] = 0
        sure = replacing or arity < widest or (arity == 2 and size <= given)
        limit = max(4 * given, 16 * _TRIAL_ENTRIES) if sure else _TRIAL_ENTRIES if trying else 0
        if size * length > min(limit, len(at)) or used[POOL] + size * (length + 1) > len(pool):
            continue
        pinned = factors[inputs[0], PINNED] if replacing else i64(lifting)
        slots[first + arity, VARIABLE] = variable
        whole = _new_factor(factors, used, arity + 1, size * length, pinned)
        for k in range(arity):
            slots[used[SLOTS] + k, VARIABLE] = slots[first + k, VARIABLE]
        rest = _new_factor(factors, used, arity, size, pinned)
        table, largest = factors[whole, TABLE], 1.0
        for k in range(count):
            _match(factors, slots, variables, states, whole, inputs[k], at)
            for i in range(size * length):
                term = 0.0 if replacing and k == 1 and pool[at[i]] > -np.inf else pool[at[i]]
                value = pool[table + i] = pool[table + i] + term if k else term
                largest = max(largest, abs(value) if value > -np.inf else 0.0)
        for row in range(size):
            begin, peak, total = table + row * length, -np.inf, 0.0
            for i in range(begin, begin + length):
                peak = max(peak, pool[i])
            for i in range(begin, begin + length):
                pool[i] = 1.0 if pool[i] == peak else math.exp(pool[i] - peak)
                total += pool[i]
            for i in range(begin, begin + length):
                pool[i] /= total
            pool[factors[rest, TABLE] + row] = peak + math.log(total)
        work += size * length * (count + 10)
        if not sure:
            slack = _drop_axes(factors, slots, states, pool, used, rest, tolerance)
            if factors[rest, ARITY] > 2 or factors[rest, SIZE] > given:
                used[FACTORS], used[SLOTS], used[POOL] = whole, first, table
                continue
            totals[SLACK] += slack
        totals[ROUNDING] += count * largest
        totals[SLACK] += 2 * _EPSILON * (length + 2)
        factors[whole, GONE], used[SUMS] = 1, used[SUMS] + count
        for k in range(count - replacing):
            _touch(factors, slots, variables, used, inputs[k], i64(-1))
            if factors[inputs[k], PINNED]:
                tape[used[TAPE], 0], tape[used[TAPE], 1] = inputs[k], whole
                used[TAPE] += 1
        if pinned:
            tape[used[TAPE], 0], tape[used[TAPE], 1] = whole, rest
            used[TAPE] += 1
    return True


@kernel
def undo(
    states: Ints, factors: LongRows, slots: LongRows, pool: Floats, tape: LongRows, variables: Out[LongRows],
    at: Out[Longs], beliefs: Out[Floats],
) -> None:  # fmt: skip
    """`beliefs` is laid out as `pool`. It starts with those of the factors that are left, and zeros."""
    for row in range(len(tape) - 1, -1, -1):
        target, source = tape[row, 0], tape[row, 1]
        if factors[target, ARITY] > factors[source, ARITY]:
            length = factors[target, SIZE] // factors[source, SIZE]
            for i in range(factors[target, SIZE]):
                given = beliefs[factors[source, TABLE] + i // length] if factors[source, ARITY] else 1.0
                beliefs[factors[target, TABLE] + i] = given * pool[factors[target, TABLE] + i]
        else:
            _match(factors, slots, variables, states, source, target, at)
            for i in range(factors[source, SIZE]):
                beliefs[at[i]] += beliefs[factors[source, TABLE] + i]
