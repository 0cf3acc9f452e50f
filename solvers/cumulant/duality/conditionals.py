"""Each variable's distribution given all the others: for Gibbs sampling, and for the pseudo-likelihood.

A row of `taken` is one joint state: the slot that it takes of each variable, and then of each factor.
"""

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, Ints, LongRows, Longs, Out, inner, kernel


def neighbourhoods(graph: Graph) -> tuple[Longs, Longs, Ints, Longs]:
    """The kernels' first arguments. A stride is how far a factor's slot moves as one variable takes its next state."""
    strides, incidence = np.empty(len(graph.scopes), np.int64), graph.incidence
    for shape, factors, _ in graph.shape_groups():
        own = np.cumprod((1, *shape[:0:-1]))[::-1]
        strides[ragged.positions(graph.scope_start, factors)] = np.tile(own[: len(shape)], len(factors))
    tables = incidence.factors + np.int32(graph.variable_count)
    return graph.state_start, incidence.start, tables, strides[incidence.slots]


@inner
def _weigh(
    first: int, count: int, old: int, begin: int, end: int, tables: Ints, strides: Longs, logs: Floats,
    taken: LongRows, row: int, weights: Floats,
) -> float:  # fmt: skip
    """Fills in the weights of one variable's states, the largest being 1, and returns their sum."""
    peak, total = -np.inf, 0.0
    for state in range(count):
        value = logs[first + state]
        for k in range(begin, end):
            value += logs[np.uint64(taken[row, tables[k]] + (state - old) * strides[k])]
        weights[state], peak = value, max(peak, value)
    for state in range(count):
        weights[state] = 1.0 if weights[state] == peak else np.exp(weights[state] - peak)
        total += weights[state]
    return total


@kernel
def sweep(
    state_start: Longs, incident_start: Longs, tables: Ints, strides: Longs, logs: Floats, uniforms: FloatRows,
    weights: Out[Floats], taken: Out[LongRows],
) -> None:  # fmt: skip
    """One sweep of the Gibbs sampler over each row."""
    for row in range(len(taken)):
        for variable in range(len(state_start) - 1):
            first, count = state_start[variable], state_start[variable + 1] - state_start[variable]
            old, begin, end = taken[row, variable] - first, incident_start[variable], incident_start[variable + 1]
            total = _weigh(first, count, old, begin, end, tables, strides, logs, taken, row, weights)
            new, running = 0, weights[0]
            while running <= uniforms[row, variable] * total and running < total:
                new += 1
                running += weights[new]
            taken[row, variable] = first + new
            for k in range(begin, end):
                taken[row, tables[k]] += (new - old) * strides[k]


@kernel
def surprise(
    state_start: Longs, incident_start: Longs, tables: Ints, strides: Longs, logs: Floats, weights: Out[Floats],
    taken: Out[LongRows], gradient: Out[Floats],
) -> float:  # fmt: skip
    """−Σ log p(x_v | the others), over rows and variables. Its derivative by `logs` is added to `gradient`."""
    result = 0.0
    for row in range(len(taken)):
        for variable in range(len(state_start) - 1):
            first, count = state_start[variable], state_start[variable + 1] - state_start[variable]
            old, begin, end = taken[row, variable] - first, incident_start[variable], incident_start[variable + 1]
            total = _weigh(first, count, old, begin, end, tables, strides, logs, taken, row, weights)
            result -= np.log(weights[old] / total + 1e-300)
            for state in range(count):
                excess = weights[state] / total - (state == old)
                gradient[first + state] += excess
                for k in range(begin, end):
                    gradient[np.uint64(taken[row, tables[k]] + (state - old) * strides[k])] += excess
    return result
