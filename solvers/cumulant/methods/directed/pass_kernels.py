"""The passes over a layout. Each table's entries hold log-weights after `improve`, and then marginals."""

import math
from typing import NamedTuple

import numpy as np

from cumulant.methods.directed.planning_kernels import Layout
from cumulant.numerics.kernels import Floats, Ints, Longs, Out, bare_kernel, u
from cumulant.numerics.subtables import align, span

_NEGLIGIBLE = -69.0  # a conditional below e^this is 0, which keeps marginals out of the slow subnormal range
_TRACE = 1e-100  # added to marginals, so that parents' states of no mass still get a sensible conditional


class Tables(NamedTuple):
    """A directed q's numbers, and room for one step."""

    q_start: Longs
    q: Floats  # each step's conditional, with the parents fastest
    entries: Floats  # by `Layout.entry_start`
    sums: Floats
    rows: Floats
    strides: Ints
    offsets: Ints


@bare_kernel
def improve(
    begin: int, end: int, states: Ints, state_start: Longs, unary: Floats, layout: Layout, tables: Tables
) -> None:
    """Give each step the best conditional, with the later steps' fixed, and take its tables' expectations."""
    order, _, made_start, scope_start, scopes, entry_start, first_input, next_input = layout
    q_start, q, entries, sums, rows, strides, index = tables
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
                    start, row = entry_start[source] + a * stride, base + a * size
                    for i in range(size):
                        total[u(row + i)] += entries[u(start + index[u(i)])]
                source = next_input[source]
            if exact:
                break
            # The sum's mean given x_v and the parents, whose marginal with the rest is still in `entries`.
            for p in range(width):
                rows[u(p)] = 0.0
            for e in range(size // width):
                for p in range(width):
                    rows[u(p)] += entries[u(first + e * width + p)] + _TRACE
            for p in range(width):
                rows[u(p)] = 1 / rows[u(p)]
            for a in range(labels):
                for e in range(size // width):
                    for p in range(width):
                        share = (entries[u(first + e * width + p)] + _TRACE) * rows[u(p)]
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
                entries[u(origin + p)] = top + math.log(mass)
            else:
                rows[u(p)] = math.log(mass) + gained * scale + local * scale  # the entropy and the unary term
        for table in range(made_start[step], made_start[step + 1] * (not exact)):
            first, size = entry_start[table], entry_start[table + 1] - entry_start[table]
            base = (first - origin) * labels
            for e in range(size // width):
                for p in range(width):
                    entries[u(first + e * width + p)] = rows[u(p)] if first == origin else 0.0
                for a in range(labels):
                    for p in range(width):
                        term = q[u(own + a * width + p)] * sums[u(base + a * size + e * width + p)]
                        entries[u(first + e * width + p)] += term


@bare_kernel
def marginalise(
    begin: int, end: int, states: Ints, state_start: Longs, marginals: Out[Floats], layout: Layout, tables: Tables
) -> None:
    """From the last step back, the marginals under q of each step's variable and of the tables that it used."""
    order, _, made_start, scope_start, scopes, entry_start, first_input, next_input = layout
    q_start, q, entries, joint, _, strides, index = tables
    for step in range(end - 1, begin - 1, -1):
        v, own = order[step], q_start[step]
        labels = states[v]
        width = (q_start[step + 1] - own) // labels
        for table in range(made_start[step], made_start[step + 1]):
            first, size = entry_start[table], entry_start[table + 1] - entry_start[table]
            if scope_start[table] == scope_start[table + 1]:
                entries[first] = 1.0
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
                for i in range(entry_start[source], entry_start[source + 1]):
                    entries[u(i)] = 0.0
                for a in range(labels):
                    start = entry_start[source] + a * stride
                    for i in range(size):
                        entries[u(start + index[u(i)])] += joint[u(a * size + i)]
                source = next_input[source]
