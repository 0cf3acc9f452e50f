"""The passes over a layout. A table holds log-weights in `improve`, and marginals in `marginalise`.

It is needed only between the step that makes it and the one that uses it, so tables take turns with their room. All
that lasts from one pass to the next is q, and two bytes for each entry that guide the search and never reach the bound.
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.methods.directed.planning_kernels import Layout
from cumulant.numerics.kernels import Floats, Ints, Longs, Out, Shorts, bare_kernel, i64, inner, u
from cumulant.numerics.subtables import align, span

_NEGLIGIBLE = -69.0  # a conditional below e^this is 0, which keeps marginals out of the slow subnormal range
_TRACE = 1e-100  # added to marginals, so that parents' states of no mass still get a sensible conditional
_CUT, _BIAS = 13, 64 << 10  # a share is a single's bits, with 6 of the exponent's and 10 of the fraction's


class Tables(NamedTuple):
    """A directed q's numbers, and room for one step."""

    q_start: Longs
    q: Floats  # each step's conditional, with the parents fastest
    place: Longs  # by table, in `entries`
    entries: Floats
    share_start: Longs  # by step. One that drops no neighbour has none.
    shares: Shorts  # each table's other variables given the parents, under the last q
    sums: Floats
    rows: Floats
    strides: Ints
    offsets: Ints


@inner
def _packed(share: float) -> int:
    return max(((i64(np.float32(share).view(np.int32)) + (1 << (_CUT - 1))) >> _CUT) - _BIAS, 0)


@inner
def _unpacked(code: int) -> float:
    return np.float64(np.int32((code + _BIAS) << _CUT).view(np.float32)) if code else 0.0


@bare_kernel
def place_tables(
    layout: Layout, kinds: Ints, room: Longs, spare: Out[Ints], next_spare: Out[Ints], place: Out[Longs]
) -> int:
    """Give each made table the `room` of a used one of its kind, if one is `spare`. Returns the entries in all."""
    _, _, made_start, _, _, entry_start, first_input, next_input = layout
    used = entry_start[made_start[0]]
    for step in range(len(made_start) - 1):
        for table in range(made_start[step], made_start[step + 1]):
            old = spare[kinds[table]]
            if old < 0:
                place[table], used = used, used + room[kinds[table]]
            else:
                place[table], spare[kinds[table]] = place[old], next_spare[old]
        for table in range(made_start[step], made_start[step + 1]):
            source = first_input[table]
            while source >= 0:
                if source >= made_start[0]:
                    next_spare[source], spare[kinds[source]] = spare[kinds[source]], source
                source = next_input[source]
    return used


@bare_kernel
def improve(
    begin: int, end: int, states: Ints, state_start: Longs, unary: Floats, layout: Layout, tables: Tables
) -> None:
    """Give each step the best conditional, with the later steps' fixed, and take its tables' expectations."""
    order, _, made_start, scope_start, scopes, entry_start, first_input, next_input = layout
    q_start, q, place, entries, share_start, shares, sums, rows, strides, index = tables
    for step in range(begin, end):
        v, own = order[step], q_start[step]
        labels = states[v]
        width = (q_start[step + 1] - own) // labels
        origin = entry_start[made_start[step]]
        exact = entry_start[made_start[step + 1]] - origin == width
        for a in range(labels):
            for p in range(width):
                q[u(own + a * width + p)] = unary[state_start[v] + a]
        for table in range(made_start[step], made_start[step + 1]):
            first, size = entry_start[table], entry_start[table + 1] - entry_start[table]
            total, base = (q, own) if exact else (sums, (first - origin) * labels)
            if not exact:
                for i in range(size * labels):
                    sums[u(base + i)] = 0.0
            source = first_input[table]
            while source >= 0:
                stride = align(span(scope_start, source), span(scope_start, table), v, states, scopes, strides, index)
                for a in range(labels):
                    start, row = place[source] + a * stride, base + a * size
                    for i in range(size):
                        total[u(row + i)] += entries[u(start + index[u(i)])]
                source = next_input[source]
            if exact:
                break
            # The sum's mean given x_v and the parents. With shares that add up to 1, it is exact where it is constant.
            kept = shares[share_start[step] + first - origin :]
            for p in range(width):
                rows[u(p)] = 0.0
            for e in range(size // width):
                for p in range(width):
                    rows[u(p)] += _unpacked(kept[u(e * width + p)])
            for p in range(width):
                rows[u(p)] = 1 / rows[u(p)]
            for a in range(labels):
                for e in range(size // width):
                    for p in range(width):
                        share = _unpacked(kept[u(e * width + p)]) * rows[u(p)]
                        q[u(own + a * width + p)] += share * sums[u(base + a * size + e * width + p)]
        for p in range(width):
            top = -np.inf
            for a in range(labels):
                top = max(top, q[u(own + a * width + p)])
            mass, gained, local = 0.0, 0.0, 0.0
            for a in range(labels):
                deficit = q[u(own + a * width + p)] - top
                weight = 1.0 if deficit == 0 else math.exp(deficit) if deficit > _NEGLIGIBLE else 0.0
                q[u(own + a * width + p)] = weight
                mass += weight
                gained -= weight * deficit
                local += weight * unary[state_start[v] + a]
            scale = 1 / mass
            for a in range(labels):
                q[u(own + a * width + p)] *= scale
            if exact:
                entries[u(place[made_start[step]] + p)] = top + math.log(mass)
            else:
                rows[u(p)] = math.log(mass) + gained * scale + local * scale  # the entropy and the unary term
        for table in range(made_start[step], made_start[step + 1] * (not exact)):
            first, size = place[table], entry_start[table + 1] - entry_start[table]
            base = (entry_start[table] - origin) * labels
            for e in range(size // width):
                for p in range(width):
                    entries[u(first + e * width + p)] = rows[u(p)] if base == 0 else 0.0
                for a in range(labels):
                    for p in range(width):
                        term = q[u(own + a * width + p)] * sums[u(base + a * size + e * width + p)]
                        entries[u(first + e * width + p)] += term


@inner
def _keep_shares(marginal: Floats, parents: Floats, shares: Shorts) -> None:
    for p in range(len(parents)):
        parents[p] = 0.0
    for begin in range(0, len(marginal), len(parents)):
        for p in range(len(parents)):
            parents[p] += marginal[u(begin + p)] + _TRACE
    for p in range(len(parents)):
        parents[p] = 1 / parents[p]
    for begin in range(0, len(marginal), len(parents)):
        for p in range(len(parents)):
            shares[u(begin + p)] = _packed((marginal[u(begin + p)] + _TRACE) * parents[p])


@bare_kernel
def marginalise(
    begin: int, end: int, states: Ints, state_start: Longs, marginals: Out[Floats], layout: Layout, tables: Tables
) -> None:
    """From the last step back, the marginals under q of each step's variable and of the tables that it used."""
    order, _, made_start, scope_start, scopes, entry_start, first_input, next_input = layout
    q_start, q, place, entries, share_start, shares, joint, rows, strides, index = tables
    for step in range(end - 1, begin - 1, -1):
        v, own = order[step], q_start[step]
        labels = states[v]
        width = (q_start[step + 1] - own) // labels
        for table in range(made_start[step], made_start[step + 1]):
            first, size = place[table], entry_start[table + 1] - entry_start[table]
            if scope_start[table] == scope_start[table + 1]:
                entries[first] = 1.0
            if share_start[step + 1] > share_start[step]:
                at = share_start[step] + entry_start[table] - entry_start[made_start[step]]
                _keep_shares(entries[first : first + size], rows[:width], shares[at:])
            for a in range(labels):
                total = 0.0
                for e in range(size // width):
                    for p in range(width):
                        mass = entries[u(first + e * width + p)] * q[u(own + a * width + p)]
                        mass = mass if mass > 1e-250 else 0.0
                        joint[u(a * size + e * width + p)] = mass
                        total += mass
                marginals[state_start[v] + a] = total
            source = first_input[table]
            while source >= 0:
                stride = align(span(scope_start, source), span(scope_start, table), v, states, scopes, strides, index)
                for i in range(entry_start[source + 1] - entry_start[source]):
                    entries[u(place[source] + i)] = 0.0
                for a in range(labels):
                    start = place[source] + a * stride
                    for i in range(size):
                        entries[u(start + index[u(i)])] += joint[u(a * size + i)]
                source = next_input[source]
