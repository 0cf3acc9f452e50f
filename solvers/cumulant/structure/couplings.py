"""A Gaussian stand-in for a model near given marginals: the Hessian of the Bethe free energy, one number a variable.

It only guides the choice of parents. No bound depends on it.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Singles
from cumulant.solving.pausing import Pausing

_FITTING_ROUNDS = 3
_WORK_A_STEP = 400_000
_DEEPEST = -20.0  # how far below its peak a table is read
_STRONGEST = 0.9  # squared correlation
_CONSTRAINT = 0.05  # the least for a table with zeros, which costs more to drop than its correlation shows


class StandIn(NamedTuple):
    couplings: Singles  # a square matrix for each factor, over its scope
    precision: Floats


def stand_in(graph: Graph, marginals: Floats) -> Pausing[StandIn]:
    """`marginals` must be positive."""
    start = ragged.starts(graph.arity**2)
    couplings, precision = np.zeros(start[-1], np.float32), np.ones(graph.variable_count)
    for shape, all_factors, all_scopes in graph.shape_groups():
        size, arity = math.prod(shape), len(shape)
        batch = max(_WORK_A_STEP // (size * arity), 1)
        for begin in range(0, len(all_factors), batch):
            factors, scopes = all_factors[begin : begin + batch], all_scopes[begin : begin + batch]
            table = graph.tables[np.arange(size)[:, None] + graph.table_start[graph.table_of[factors]]]
            table = (table * graph.weights[factors] - graph.peaks[factors]).reshape(*shape, -1)
            singles = [marginals[np.arange(k)[:, None] + graph.state_start[scopes[:, i]]] for i, k in enumerate(shape)]
            for (i, j), correlation in _correlations(table, singles).items():
                coupling = correlation / (1 - correlation**2)
                couplings[start[factors] + i * arity + j] = couplings[start[factors] + j * arity + i] = coupling
                np.add.at(precision, scopes[:, i], coupling * correlation)
                np.add.at(precision, scopes[:, j], coupling * correlation)
            yield
    return StandIn(couplings, precision)


def _correlations(table: NDArray, singles: list[NDArray]) -> dict[tuple[int, int], Floats]:
    """For each pair of axes, the correlation when the log-table is fitted to these marginals. Factors lie last."""
    axes = range(len(singles))

    def others(*kept: int) -> tuple[int, ...]:
        return tuple(axis for axis in axes if axis not in kept)

    joint = np.exp(np.maximum(table, _DEEPEST))
    for _, axis in itertools.product(range(_FITTING_ROUNDS), axes):
        joint *= np.expand_dims(singles[axis], others(axis)) / joint.sum(others(axis), keepdims=True)
    singles = [joint.sum(others(axis), keepdims=True) for axis in axes]
    pairs = list(itertools.combinations(axes, 2))
    least = _CONSTRAINT * (table < _DEEPEST).any(others())
    if len(pairs) > 1:  # what no pair shows, as in a parity check, is shared among them all
        information = (joint * np.log(joint)).sum(others()) - sum((s * np.log(s)).sum(others()) for s in singles)
        least = np.maximum(least, information / len(pairs))
    result = {}
    for i, j in pairs:
        independent = singles[i] * singles[j]
        excess = joint.sum(others(i, j), keepdims=True) - independent
        square = np.clip((excess**2 / independent).sum(others()), least, _STRONGEST)
        is_binary = excess[..., 0].size == 4
        result[i, j] = np.copysign(np.sqrt(square), excess[(0,) * len(axes)] if is_binary else 1.0)
    return result
