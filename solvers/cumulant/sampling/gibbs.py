"""Each variable's distribution given all the others, for one joint state at a time.

    log p(x_v = a | the rest) = unary_v(a) + Σ_f weights[f] · tables[entries[f] + (a − x_v) · stride(f, v)] + constant

where f runs over v's factors, and `entries[f]` is where the present joint state lies in f's table.
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Floats, Ints, LongRows, Longs, Out, bare_kernel, i64, inner, u
from cumulant.solving.incumbent import FORBIDDING, scope_strides

_NEGLIGIBLE = -37.0  # a chance below e^this of the largest is lost in the sum


class Blankets(NamedTuple):
    """Variable v is in `factors[k]`, with `strides[k]`, for k in `start[v]:start[v + 1]`."""

    state_start: Longs
    start: Longs
    factors: Ints
    strides: Ints
    weights: Floats  # of each factor
    penalty: float  # stands in for a forbidding entry, so that a search can cross one
    scores: Floats  # room for two numbers a state of one variable


def blankets(graph: Graph, weights: Floats, penalty: float = math.inf) -> Blankets:
    start, slots, factors = graph.incidence
    scores = np.empty(2 * graph.states.max(initial=0))
    return Blankets(graph.state_start, start, factors, scope_strides(graph)[slots], weights.copy(), penalty, scores)


@inner
def _score(around: Blankets, unary: Floats, tables: Floats, entries: Longs, v: int, old: int) -> int:
    """Fill in the log-weights of v's states. Returns the best state, which is `old` in a tie."""
    first, scores = around.state_start[v], around.scores
    count, best = around.state_start[v + 1] - first, old
    for a in range(count):
        scores[a] = unary[first + a]
    for k in range(around.start[v], around.start[v + 1]):
        factor, stride = around.factors[k], around.strides[k]
        entry = entries[factor] - old * stride
        for a in range(count):
            term = around.weights[factor] * tables[u(entry + a * stride)]
            scores[a] += term if term > -FORBIDDING else -around.penalty
    for a in range(count):
        best = a if scores[a] > scores[best] else best
    return best


@bare_kernel
def visit(
    around: Blankets, unary: Floats, tables: Floats, temperatures: Floats, first: int, uniforms: Floats,
    state: Out[Ints], entries: Out[Longs],
) -> float:  # fmt: skip
    """Redraw a variable for each uniform, from visit `first` of the sweeps. Returns Σ gain / temperature."""
    sweep, v, heat, scores = first // len(state), first % len(state), 0.0, around.scores
    for uniform in uniforms:
        count, old = around.state_start[v + 1] - around.state_start[v], i64(state[v])
        new = _score(around, unary, tables, entries, v, old)
        if temperatures[sweep] > 0:
            best, total = scores[new], 0.0
            for a in range(count):
                exponent = (scores[a] - best) / temperatures[sweep]
                total += 1.0 if exponent == 0 else math.exp(exponent) if exponent > _NEGLIGIBLE else 0.0
                scores[count + a] = total
            new = 0
            while scores[count + new] <= uniform * total and new < count - 1:
                new += 1
            heat += (scores[new] - scores[old]) / temperatures[sweep]
        if new != old:
            state[v] = new
            for k in range(around.start[v], around.start[v + 1]):
                entries[around.factors[k]] += (new - old) * around.strides[k]
        v += 1
        if v == len(state):
            sweep, v = sweep + 1, 0
    return heat


@bare_kernel
def surprise(around: Blankets, logs: Floats, taken: LongRows, gradient: Out[Floats]) -> float:
    """−Σ log p(x_v | the rest), over rows of slots and variables. Its derivative by `logs` is added to `gradient`."""
    result, variables, scores = 0.0, len(around.start) - 1, around.scores
    for row in range(len(taken)):
        entries = taken[row, variables:]
        for v in range(variables):
            first, count = around.state_start[v], around.state_start[v + 1] - around.state_start[v]
            old, total = taken[row, v] - first, 0.0
            peak = scores[_score(around, logs, logs, entries, v, old)]
            for a in range(count):
                scores[a] = 1.0 if scores[a] == peak else math.exp(scores[a] - peak)
                total += scores[a]
            result -= math.log(scores[old] / total + 1e-300)
            for a in range(count):
                excess = scores[a] / total - (a == old)
                gradient[first + a] += excess
                for k in range(around.start[v], around.start[v + 1]):
                    gradient[u(entries[around.factors[k]] + (a - old) * around.strides[k])] += excess
    return result
