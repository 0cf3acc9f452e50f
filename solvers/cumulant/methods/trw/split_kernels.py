"""The loops that sum a forest from its leaves inwards."""

import math
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import GraphArrays
from cumulant.numerics.kernels import Bytes, FloatRows, Floats, Frozen, Ints, Longs, Out, i64, inner, kernel
from cumulant.numerics.rounding import EPSILON
from cumulant.propagation.sweep_kernels import band_message

STRETCH = 2**10  # variables whose leaves are peeled side by side: near each other, and seldom waiting on each other


class Terms(NamedTuple):
    """What a factor's table in a forest is made of, beside the graph."""

    rho: Frozen[Floats]
    shift_start: Frozen[Longs]
    reach: Ints  # for each factor that is summed as a band. Empty if none is.
    band_rows: FloatRows
    work: int  # the scratch that the largest table needs
    most_states: int


@kernel
def peel(
    scope_start: Longs, scopes: Ints, factors: Ints, degree: Out[Ints], links: Out[Ints], waiting: Out[Bytes],
    leaves: Out[Ints], order: Out[Ints], towards: Out[Bytes],
) -> None:  # fmt: skip
    """List a forest's factors from the leaves inwards, each with the axis that leads on. `degree` ends 0 at the roots.

    `links` holds the XOR of the positions of a variable's remaining factors, which at a leaf is the last one's.
    """
    for position in range(len(factors)):
        begin, end = scope_start[factors[position]], scope_start[factors[position] + 1]
        waiting[position] = end - begin - 1
        for slot in range(begin, end):
            degree[scopes[slot]] += 1
            links[scopes[slot]] ^= position
    count = 0
    for first in range(0, len(degree), STRETCH):
        last, head, tail = min(first + STRETCH, len(degree)), 0, 0
        for variable in range(first, last):
            leaves[tail] = variable
            tail += degree[variable] == 1
        while head < tail:
            leaf = leaves[head % (2 * STRETCH)]
            head += 1
            if degree[leaf] != 1:
                continue
            degree[leaf], position = -1, links[leaf]
            waiting[position] -= 1
            if waiting[position]:
                continue
            begin, axis = scope_start[factors[position]], 0
            for slot in range(begin, scope_start[factors[position] + 1]):
                axis += (slot - begin) * (degree[scopes[slot]] >= 0)
            order[count], towards[count] = factors[position], axis
            count += 1
            leaf = scopes[begin + axis]
            degree[leaf] -= 1
            links[leaf] ^= position
            leaves[tail % (2 * STRETCH)] = leaf
            tail += (degree[leaf] == 1) & (leaf < last)


@inner
def _up(value: float) -> float:
    """At least the number that `value` came from by up to three roundings."""
    return max(value * (1 + 2 * EPSILON), value * (1 - 2 * EPSILON))


@inner
def _log_add(one: float, other: float) -> float:
    """At least log(exp(one) + exp(other)), where each came from one rounding."""
    one, other = _up(one), _up(other)
    return _up(max(one, other) + (math.log(1 + math.exp(-abs(one - other))) + 8 * EPSILON))


@kernel
def add_shifts(state_start: Longs, scopes: Ints, shifts: Floats, skipped: int, unary: Out[Floats]) -> None:
    """Add every factor's shifts to `unary`, rounding up. The first `skipped` states of each variable have none."""
    position = 0
    for variable in scopes:
        for state in range(state_start[variable] + skipped, state_start[variable + 1]):
            unary[state] = _up(unary[state] + shifts[position])
            position += 1


@kernel
def sum_spins_inwards(
    graph: GraphArrays, terms: Terms, shifts: Floats, order: Ints, towards: Bytes, passes_on: bool, unary: Out[Floats],
    peaks: Out[Floats],
) -> None:  # fmt: skip
    """`sum_inwards` for edges between binary variables, where only the second state has a shift."""
    scopes, table_of, weights, tables, rho = graph.scopes, graph.table_of, graph.weights, graph.tables, terms.rho
    for index in range(len(order)):
        if index % 256 == 0:  # reading ahead, in a loop that waits on nothing, lets the cache misses overlap
            for ahead in range(index, min(index + 256, len(order))):
                factor = order[ahead]
                ends = unary[2 * scopes[2 * factor]] + unary[2 * scopes[2 * factor + 1]]
                peaks[ahead] = ends + rho[factor] + weights[factor] + shifts[2 * factor] + table_of[factor]
        factor, inwards = order[index], i64(towards[index])
        source, target = 2 * scopes[2 * factor + 1 - inwards], 2 * scopes[2 * factor + inwards]
        inverse = 1 / rho[factor]
        scale, first = weights[factor] * inverse, 4 * table_of[factor]
        low, high = unary[source], _up(unary[source + 1] + _up(-shifts[2 * factor + 1 - inwards] * inverse))
        zero = _log_add(_up(scale * tables[first]) + low, _up(scale * tables[first + 1 + inwards]) + high)
        one = _log_add(_up(scale * tables[first + 2 - inwards]) + low, _up(scale * tables[first + 3]) + high)
        one = _up(one + _up(-shifts[2 * factor + inwards] * inverse))
        peaks[index] = peak = max(zero, one)
        if passes_on:
            unary[target] = _up(unary[target] + _up(zero - peak))
            unary[target + 1] = _up(unary[target + 1] + _up(one - peak))


@kernel
def sum_inwards(
    graph: GraphArrays, terms: Terms, shifts: Floats, order: Ints, towards: Bytes, passes_on: bool, unary: Out[Floats],
    peaks: Out[Floats],
) -> None:  # fmt: skip
    """Sum each factor (θ_f - shifts) / ρ_f with the `unary` of all its variables but one, rounding every step up.

    The result's peak goes to `peaks`, and if `passes_on` the rest goes to that one variable's `unary`.
    """
    _, state_start, _, scope_start, scopes, table_of, weights, table_start, tables = graph
    rho, shift_start, reach, band_rows, third, most_states = terms
    work, column = np.empty(3 * third), np.empty((4 * most_states + 6, 1))
    for index in range(len(order)):
        factor, inwards = order[index], i64(towards[index])
        begin, inverse = scope_start[factor], 1 / rho[factor]
        # The other variables' terms, added into a table over all of them at the front of `work`.
        size, outer, shift, own_shift = 1, 1, shift_start[factor], 0
        work[0] = 0.0
        for axis in range(scope_start[factor + 1] - begin):
            first = state_start[scopes[begin + axis]]
            count = state_start[scopes[begin + axis] + 1] - first
            if axis == inwards:
                outer, own_shift = size, shift
            else:
                for prefix in range(size - 1, -1, -1):
                    before = work[prefix]
                    for state in range(count):
                        term = _up(unary[first + state] + _up(-shifts[shift + state] * inverse))
                        work[prefix * count + state] = _up(before + term)
                size *= count
            shift += count
        target = state_start[scopes[begin + inwards]]
        states = state_start[scopes[begin + inwards] + 1] - target
        if len(reach) and reach[factor]:
            top = -np.inf
            for state in range(states):
                top = max(top, work[state])
            for state in range(states):
                column[4 + state, 0] = math.exp(work[state] - top)
            for row in range(4):
                column[row, 0] = band_rows[factor, row]
            band_message(column, 4, 4 + states, 4 + 2 * states, states, i64(reach[factor]), column, 0)
            top = _up(_up(top + band_rows[factor, 4]) + 16 * (states + 700) * EPSILON)
            for state in range(states):
                work[2 * third + state] = _up(top + math.log(column[4 + states + state, 0]))
        else:
            scale, table, later = weights[factor] * inverse, table_start[table_of[factor]], size // outer
            for state in range(states):
                top = -np.inf
                for prefix in range(outer):
                    entry = table + (prefix * states + state) * later
                    for suffix in range(later):
                        term = _up(_up(scale * tables[entry + suffix]) + work[prefix * later + suffix])
                        work[third + prefix * later + suffix] = term
                        top = max(top, term)
                mass = 0.0
                for entry in range(size):
                    deficit = work[third + entry] - top
                    mass += 1.0 if deficit == 0 else math.exp(deficit) if deficit > -40 else 0.0
                work[2 * third + state] = _up(top + (math.log(mass) + (2 * size + 8) * EPSILON))
        peak = -np.inf
        for state in range(states):
            work[2 * third + state] = _up(work[2 * third + state] + _up(-shifts[own_shift + state] * inverse))
            peak = max(peak, work[2 * third + state])
        peaks[index] = peak
        if passes_on:
            for state in range(states):
                unary[target + state] = _up(unary[target + state] + _up(work[2 * third + state] - peak))
