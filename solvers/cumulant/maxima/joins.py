"""The loops of bucket elimination: hash joins of tables whose rows are packed into one whole number each."""

from typing import NamedTuple

from cumulant.maxima.network import DEAD, Tables
from cumulant.numerics.kernels import Bools, Ints, Longs, Out, i64, inlined, inner, strict_bare_kernel, u

KEY_BITS = 62
FLOOR, _CEILING, _WORK, _DONE, _WIDTH, _ARITY, _MEMBERS = range(7)
_MERGING_WORK = 8_000_000  # of a round, past which covered factors are no longer looked for


class Source(NamedTuple):
    tables: Tables
    incident_start: Longs
    incident: Ints
    label_start: Longs
    old_bits: Ints
    rank: Ints  # of each label among its variable's living ones, or -1
    start: Longs  # of each variable's living labels, which `unary` and `bits` are for
    unary: Longs
    bits: Ints


class Bucket(NamedTuple):
    """The factors being joined, and their join so far."""

    totals: Longs
    members: Ints
    is_taken: Bools
    scope: Ints
    shift: Ints  # of each variable in the join's keys, or -1
    rows: Longs  # two halves, used in turn, of a key and a cost for each row
    heads: Ints  # a hash table, chained through `links`
    links: Ints


@inlined
def _admit(source: Source, bucket: Bucket, variable: int) -> bool:
    """Give a variable its place in the keys, if there is room."""
    totals = bucket.totals
    if bucket.shift[variable] < 0 and source.bits[variable]:
        if totals[_WIDTH] + source.bits[variable] > KEY_BITS:
            return False
        bucket.shift[variable], bucket.scope[totals[_ARITY]] = totals[_WIDTH], variable
        totals[_WIDTH] += source.bits[variable]
        totals[_ARITY] += 1
    return True


@inlined
def _take(bucket: Bucket, factor: int) -> None:
    bucket.is_taken[factor], bucket.members[bucket.totals[_MEMBERS]] = True, factor
    bucket.totals[_MEMBERS] += 1


@inlined
def _take_covered(source: Source, bucket: Bucket) -> None:
    tables = source.tables
    for axis in range(bucket.totals[_ARITY] - 1):  # a factor of two variables has one that is not the last
        variable = bucket.scope[axis]
        for position in range(source.incident_start[variable], source.incident_start[variable + 1]):
            factor = source.incident[position]
            slot, end = tables.scope_start[factor], tables.scope_start[factor + 1]
            while slot < end and (bucket.shift[tables.scopes[slot]] >= 0 or not source.bits[tables.scopes[slot]]):
                slot += 1
            if slot == end and not bucket.is_taken[factor]:
                _take(bucket, factor)
            bucket.totals[_DONE] += position % 4 == 0


@inner
def hashed(key: int, size: int) -> int:
    return ((key ^ (key >> 29)) * 0x2545F4914F6CDD1D >> 32) & (size - 1)


@inner
def _clear(heads: Ints, rows: int) -> int:
    size = 2
    while size < 2 * rows:
        size *= 2
    for place in range(size):
        heads[place] = -1
    return size


@inlined
def _join(
    source: Source, bucket: Bucket, factor: int, known: int, table: Longs, count: int, out: Longs
) -> tuple[int, int]:
    """Join `count` rows over the bits `known` with a factor. Returns the rows, or -1, and the bits known."""
    tables, own, made = source.tables, 0, 0
    begin, end, gap = (
        tables.scope_start[factor],
        tables.scope_start[factor + 1],
        bucket.totals[_CEILING] - bucket.totals[FLOOR],
    )
    for slot in range(begin, end):
        own |= ((1 << source.bits[tables.scopes[slot]]) - 1) << max(bucket.shift[tables.scopes[slot]], 0)
    size, shared = _clear(bucket.heads, count), own & known
    for row in range(count):
        place = hashed(table[2 * row] & shared, size)
        bucket.links[row], bucket.heads[place] = bucket.heads[place], row
    for theirs in range(tables.row_start[factor], tables.row_start[factor] + tables.sizes[factor]):
        old, key = tables.keys[u(theirs)], 0
        for slot in range(begin, end):
            variable = u(tables.scopes[u(slot)])
            rank = i64(source.rank[u(source.label_start[variable] + (old & ((1 << source.old_bits[variable]) - 1)))])
            key, old = key | rank << max(bucket.shift[variable], 0), old >> source.old_bits[variable]
        row = i64(bucket.heads[u(hashed(key & shared, size))]) if key >= 0 else -1
        while row >= 0:
            cost = table[u(2 * row + 1)] + tables.costs[u(theirs)]
            if not (table[u(2 * row)] ^ key) & shared and cost < gap:
                if 2 * made == len(out):
                    bucket.totals[_DONE] += made
                    return -1, 0
                out[u(2 * made)], out[u(2 * made + 1)] = table[u(2 * row)] | key, cost
                made += 1
            row = i64(bucket.links[u(row)])
    bucket.totals[_DONE] += count + made
    return made, known | own


@inlined
def _minimise(bucket: Bucket, table: Longs, count: int, bits: int) -> int:
    """Of the rows that differ only in their lowest bits, keep the cheapest."""
    size, kept = _clear(bucket.heads, count), 0
    for row in range(count):
        key, cost = table[2 * row], table[2 * row + 1]
        place = hashed(key >> bits, size)
        while bucket.heads[place] >= 0 and table[2 * bucket.heads[place]] >> bits != key >> bits:
            place = (place + 1) & (size - 1)
        if bucket.heads[place] < 0:
            bucket.heads[place], table[2 * kept + 1] = kept, DEAD
            kept += 1
        if cost < table[2 * bucket.heads[place] + 1]:
            table[2 * bucket.heads[place]], table[2 * bucket.heads[place] + 1] = key, cost
    return kept


@inner
def _append(tables: Tables, factor: int, scope: Ints, table: Longs, count: int, dropped_bits: int) -> None:
    slot, first = tables.scope_start[factor], tables.row_start[factor]
    for axis in range(len(scope)):
        tables.scopes[slot + axis] = scope[axis]
    for row in range(count):
        tables.keys[first + row], tables.costs[first + row] = table[2 * row] >> dropped_bits, table[2 * row + 1]
    tables.scope_start[factor + 1], tables.row_start[factor + 1], tables.sizes[factor] = (
        slot + len(scope),
        first + count,
        count,
    )


@inlined
def _emit(source: Source, bucket: Bucket, table: Longs, count: int, bits: int, new: Tables, filled: Longs) -> None:
    """The least cost goes to the floor, and the rest is a new factor or joins a variable's unary costs."""
    scope, least = bucket.scope[i64(bits > 0) : bucket.totals[_ARITY]], DEAD
    for row in range(count):
        least = min(least, table[2 * row + 1])
    for row in range(count):
        table[2 * row + 1] -= least
    bucket.totals[FLOOR] += least
    if len(scope) > 1:
        _append(new, filled[0], scope, table, count, bits)
        filled[0] += 1
    elif len(scope):
        first, last = source.start[scope[0]], source.start[scope[0] + 1]
        for label in range(first, last):
            source.unary[label] += DEAD
        for row in range(count):
            source.unary[first + (table[2 * row] >> bits)] += table[2 * row + 1] - DEAD
        for label in range(first, last):
            source.unary[label] = min(source.unary[label], DEAD)


@strict_bare_kernel
def join_buckets(
    source: Source, bucket: Bucket, candidates: Ints, allowed: Longs, factors: Ints, is_tried: Out[Bools], new: Tables,
    choices: Tables, filled: Out[Longs],
) -> None:  # fmt: skip
    """First the candidates' buckets, and then each factor that is left as a bucket with no variable."""
    tables, totals, half = source.tables, bucket.totals, len(bucket.rows) // 2
    for job in range(len(candidates) + len(factors)):
        for axis in range(totals[_ARITY]):
            bucket.shift[bucket.scope[axis]] = -1
        totals[_WIDTH] = totals[_ARITY] = totals[_MEMBERS] = 0
        variable, count, bits, room = -1, 1, 0, half
        bucket.rows[0] = bucket.rows[1] = 0
        if job < len(candidates):
            variable = candidates[job]
            own = source.incident[source.incident_start[variable] : source.incident_start[variable + 1]]
            count, bits, room = (
                source.start[variable + 1] - source.start[variable],
                source.bits[variable],
                2 * allowed[variable],
            )
            for label in range(count):
                bucket.rows[2 * label], bucket.rows[2 * label + 1] = label, source.unary[source.start[variable] + label]
            _admit(source, bucket, variable)
        else:
            own = factors[job - len(candidates) : job - len(candidates) + 1]
        is_free, fits = totals[FLOOR] < totals[_CEILING] and (variable < 0 or totals[_DONE] < totals[_WORK]), True
        for factor in own:
            is_free &= not bucket.is_taken[factor]
        if not is_free:
            continue
        for factor in own:
            _take(bucket, factor)
            for slot in range(tables.scope_start[factor], tables.scope_start[factor + 1]):
                fits &= _admit(source, bucket, tables.scopes[slot])
        if totals[_DONE] < _MERGING_WORK:
            _take_covered(source, bucket)
        table, out, known = bucket.rows[:room], bucket.rows[half : half + room], (1 << bits) - 1
        for factor in bucket.members[: totals[_MEMBERS]]:
            if fits:
                count, known = _join(source, bucket, factor, known, table, count, out)
                table, out, fits = out, table, count >= 0
        if not fits:
            is_tried[variable] = True
            for factor in bucket.members[: totals[_MEMBERS]]:
                bucket.is_taken[factor] = False
            continue
        if variable >= 0:
            totals[_DONE] += count
            _append(choices, filled[1], bucket.scope[: totals[_ARITY]], table, count, i64(0))
            filled[1] += 1
            count = _minimise(bucket, table, count, bits)
        _emit(source, bucket, table, count, bits, new, filled)
