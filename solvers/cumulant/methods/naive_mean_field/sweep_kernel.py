"""The sweep of naive mean field."""

import math
from typing import NamedTuple

import numpy as np

from cumulant.numerics.kernels import FloatRows, Floats, Ints, Longs, Out, inner, kernel


class Links(NamedTuple):
    """Variable v's factors are the links `start[v]:start[v + 1]`."""

    start: Longs
    other: Ints  # the other variable of a pair, or ~factor for a larger factor
    axis: Ints  # of v in the factor's scope
    table_start: Longs
    weight: Floats


@inner
def _add_expectation(
    begin: int, end: int, axis: int, entry: int, weight: float, floor: float, state_start: Longs, scopes: Ints,
    tables: Floats, q: Floats, digits: Longs, field: Floats,
) -> None:  # fmt: skip
    """Add to `field` the mean of a factor over the scope `begin:end`, given the variable on `axis`."""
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


@kernel
def sweep(
    begin: int, end: int, state_start: Longs, unary: Floats, scope_start: Longs, scopes: Ints, tables: Floats,
    links: Links, shared: FloatRows, products: Out[FloatRows], floor: float, beta: float, damping: float,
    q: Out[Floats], terms: Out[Floats], settled: Out[Floats], field: Out[Floats], digits: Out[Longs],
) -> float:  # fmt: skip
    """Set q_v ∝ exp(β E[log w | x_v]) for v in `begin:end`, with no entry below `floor`. Returns the largest change.

    `terms[v]` becomes v's entropy and the expectations of the factors whose last variable it is. If every factor has
    one table T, `shared` may be [Tᵀ T], or T if they are equal, and `products` then holds q @ shared.
    """
    start, others, axes, table_start, weights = links
    at, residual = np.uint64, 0.0
    for v in range(begin, end):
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
                _add_expectation(
                    scope_start[~other], scope_start[~other + 1], axis, entry, weight, floor, state_start, scopes,
                    tables, q, digits, settled if is_last else field,
                )  # fmt: skip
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
                    products[at(v), at(k)] += share * shared[at(a), at(k)]
        terms[v] = term
    return residual
