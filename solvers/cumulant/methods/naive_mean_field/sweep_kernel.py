"""The sweep of naive mean field."""

import math
from typing import NamedTuple

import numpy as np

from cumulant.numerics.kernels import FloatRows, Floats, Ints, Longs, Out, bare_kernel, inner, u


class Links(NamedTuple):
    """Variable v's factors are the links `start[v]:start[v + 1]`."""

    start: Longs
    other: Ints  # the other variable of a pair, or ~factor for a larger factor
    axis: Ints  # of v in the factor's scope
    table_start: Longs
    weight: Floats
    scope_start: Longs  # of each factor


class Rule(NamedTuple):
    begin: int
    end: int
    floor: float  # no entry counts as lower
    beta: float
    damping: float


class Scratch(NamedTuple):
    """If every factor has one table T, `shared` may be [Tᵀ T], or T if they are equal, and `products` is q @ shared."""

    shared: FloatRows
    products: FloatRows
    terms: Floats  # each variable's entropy, and the expectations of the factors whose last variable it is
    settled: Floats
    field: Floats
    digits: Longs


@inner
def _add_expectation(
    link: int, links: Links, floor: float, state_start: Longs, scopes: Ints, tables: Floats, q: Floats, digits: Longs,
    field: Floats,
) -> None:  # fmt: skip
    """Add to `field` the mean of the link's factor, given the link's variable."""
    begin, end = links.scope_start[~links.other[link]], links.scope_start[~links.other[link] + 1]
    axis, entry, weight = links.axis[link], links.table_start[link], links.weight[link]
    carry = 0
    while carry >= 0:
        mass, possible = 1.0, True
        for k in range(end - begin):
            if k != axis:
                share = q[state_start[scopes[begin + k]] + digits[k]]
                mass *= share
                possible &= share > 0
        if possible:
            value = max(weight * tables[entry], floor)
            field[digits[axis]] += mass * value if value > -np.inf else value  # the mass may have underflowed
        entry, carry = entry + 1, end - begin - 1
        while carry >= 0:
            digits[carry] += 1
            if digits[carry] < state_start[scopes[begin + carry] + 1] - state_start[scopes[begin + carry]]:
                break
            digits[carry] = 0
            carry -= 1


@bare_kernel
def sweep(
    state_start: Longs, unary: Floats, scopes: Ints, tables: Floats, links: Links, rule: Rule,
    q: Out[Floats], scratch: Scratch,
) -> float:  # fmt: skip
    """Set q_v ∝ exp(β E[log w | x_v]) for v in `begin:end`. Returns the largest change."""
    start, others, axes, table_start, weights, scope_start = links
    shared, products, terms, settled, field, digits = scratch
    floor, beta, damping, residual = rule.floor, rule.beta, rule.damping, 0.0
    for v in range(rule.begin, rule.end):
        first = state_start[v]
        size = state_start[v + 1] - first
        for a in range(size):
            settled[a], field[a] = unary[first + a], 0.0
        for link in range(start[v], start[v + 1]):
            other, axis, entry, weight = others[link], axes[link], table_start[link], weights[link]
            if other < 0:
                is_last = True
                for k in range(scope_start[~other], scope_start[~other + 1]):
                    is_last &= scopes[k] <= v
                total_field = settled if is_last else field
                _add_expectation(link, links, floor, state_start, scopes, tables, q, digits, total_field)
                continue
            other_first = state_start[other]
            other_size = state_start[other + 1] - other_first
            own_stride, other_stride = (1, size) if axis else (other_size, 1)
            for a in range(size):
                total = 0.0
                if len(shared):
                    total = weight * products[other, axis * (shared.shape[1] - size) + a]
                else:
                    for b in range(other_size):
                        if q[other_first + b] > 0:
                            value = weight * tables[entry + a * own_stride + b * other_stride]
                            total += q[other_first + b] * max(value, floor)
                if other < v:
                    settled[a] += total
                else:
                    field[a] += total
        top = -np.inf
        for a in range(size):
            field[a] += settled[a]
            top = max(top, field[a])
        terms[v] = top
        if top == -np.inf:
            continue
        total, mixed = 0.0, 0.0
        for a in range(size):
            deficit = beta * (field[a] - top)
            field[a] = 1.0 if deficit == 0 else math.exp(deficit) if deficit > -200 else 0.0
            total += field[a]
        for a in range(size):
            field[a] = (1 - damping) * field[a] / total + damping * q[first + a] if field[a] > 0 else 0.0
            mixed += field[a]
        term = 0.0
        for k in range(shared.shape[1]):
            products[v, k] = 0.0
        for a in range(size):
            share = field[a] / mixed
            residual = max(residual, abs(share - q[first + a]))
            q[first + a] = share
            if share > 0:
                term += share * (settled[a] - math.log(share))
                for k in range(shared.shape[1]):
                    products[u(v), u(k)] += share * shared[u(a), u(k)]
        terms[v] = term
    return residual
