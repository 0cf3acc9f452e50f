"""Each variable's distribution given all the others, for one joint state at a time.

    log p(x_v = a | the rest) = logs[slot of a] + Σ_f logs[entries[f] + (a − x_v) · stride(f, v)] + constant

where f runs over v's factors, and `entries[f]` is the slot of f that the present joint state takes. Fitting uses
these, in double precision and with new log-weights at every step.
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Floats, Ints, LongRows, Longs, Out, bare_kernel, i64, inner, u
from cumulant.solving.incumbent import scope_strides


class Blankets(NamedTuple):
    """Variable v is in `factors[k]`, with `strides[k]`, for k in `start[v]:start[v + 1]`."""

    state_start: Longs
    start: Longs
    factors: Ints
    strides: Ints
    chances: Floats  # room for one variable's


def blankets(graph: Graph) -> Blankets:
    start, slots, factors = graph.incidence
    return Blankets(
        graph.state_start, start, factors, scope_strides(graph)[slots], np.empty(graph.states.max(initial=0))
    )


@inner
def _weigh(around: Blankets, logs: Floats, entries: Longs, v: int, old: int) -> float:
    """Fill in the weights of v's states, the largest being 1. Returns their sum."""
    first, chances = around.state_start[v], around.chances
    count, peak, total = around.state_start[v + 1] - first, -np.inf, 0.0
    for a in range(count):
        value = logs[first + a]
        for k in range(around.start[v], around.start[v + 1]):
            value += logs[u(entries[around.factors[k]] + (a - old) * around.strides[k])]
        chances[a], peak = value, max(peak, value)
    for a in range(count):
        chances[a] = 1.0 if chances[a] == peak else math.exp(chances[a] - peak)
        total += chances[a]
    return total


@bare_kernel
def visit(around: Blankets, logs: Floats, first: int, uniforms: Floats, state: Out[Ints], entries: Out[Longs]) -> None:
    """Redraw a variable for each uniform, from the variable `first` on."""
    for v in range(first, first + len(uniforms)):
        count, old = around.state_start[v + 1] - around.state_start[v], i64(state[v])
        new, left = 0, uniforms[v - first] * _weigh(around, logs, entries, v, old)
        for a in range(count):
            if left >= 0 and around.chances[a] > 0:
                new, left = a, left - around.chances[a]
        state[v] = new
        for k in range(around.start[v], around.start[v + 1]):
            entries[around.factors[k]] += (new - old) * around.strides[k]


@bare_kernel
def surprise(around: Blankets, logs: Floats, taken: LongRows, gradient: Out[Floats]) -> float:
    """−Σ log p(x_v | the rest), over rows of slots and variables. Its derivative by `logs` is added to `gradient`."""
    result, variables, chances = 0.0, len(around.start) - 1, around.chances
    for row in range(len(taken)):
        entries = taken[row, variables:]
        for v in range(variables):
            first, count = around.state_start[v], around.state_start[v + 1] - around.state_start[v]
            old = taken[row, v] - first
            total = _weigh(around, logs, entries, v, old)
            result -= math.log(chances[old] / total + 1e-300)
            for a in range(count):
                excess = chances[a] / total - (a == old)
                gradient[first + a] += excess
                for k in range(around.start[v], around.start[v + 1]):
                    gradient[u(entries[around.factors[k]] + (a - old) * around.strides[k])] += excess
    return result
