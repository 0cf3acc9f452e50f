"""How strongly factors couple their variables: the χ² of each table, once fitted to given marginals.

These figures only guide the choice of forests, orders and parents. No bound depends on them.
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
_WORK_A_STEP = 400_000  # entries between pauses
_MIDDLING = 0.3  # the χ² of a table too large to read in one step
_DEEPEST = -20.0  # how far below its peak a table is read
_STRONGEST = 0.9  # squared correlation
_CONSTRAINT = 0.05  # the least for a table with zeros, which costs more to drop than its correlation shows


def effective_couplings(graph: Graph) -> Pausing[Floats]:
    """For each factor, the |J| of two spins that depend on each other as much: tanh² J = χ² per further variable."""
    count, sizes = len(graph.table_start) - 1, np.abs(graph.weights) + 1e-300
    usual = np.bincount(graph.table_of, sizes, count) / np.maximum(np.bincount(graph.table_of, None, count), 1)
    example, squared = np.full(count, -1), np.full(count, _MIDDLING)
    example[graph.table_of] = np.arange(graph.factor_count)
    used = np.flatnonzero(example >= 0)
    for begin in range(0, len(used), _WORK_A_STEP // 4):
        some = used[begin : begin + _WORK_A_STEP // 4]
        yield
        for shape, members, _ in graph.with_factors(example[some]).shape_groups():
            size = math.prod(shape)
            for low in range(0, len(members) * (size <= _WORK_A_STEP), max(_WORK_A_STEP // size, 1)):
                tables = some[members[low : low + _WORK_A_STEP // size]]
                logs = graph.tables[graph.table_start[tables] + np.arange(size)[:, None]] * usual[tables]
                uniform = [np.full((states, 1), 1 / states) for states in shape]
                joint = _fitted((logs - logs.max(axis=0)).reshape(*shape, -1), uniform, 2).reshape(size, -1)
                squared[tables] = (np.square(joint).sum(axis=0) * size - 1) / max(len(shape) - 1, 1)
                yield
    return (np.arctanh(np.sqrt(np.clip(squared, 1e-8, 1 - 1e-6))) / np.maximum(usual, 1e-300))[graph.table_of] * sizes


def _fitted(table: NDArray, singles: list[NDArray], rounds: int) -> NDArray:
    """Iterative proportional fitting of log-tables that peak at 0 to these marginals. Factors lie last."""
    joint = np.exp(np.maximum(table, _DEEPEST))
    for _, axis in itertools.product(range(rounds), range(len(singles))):
        others = tuple(other for other in range(len(singles)) if other != axis)
        joint *= np.expand_dims(singles[axis], others) / joint.sum(others, keepdims=True)
    return joint


class StandIn(NamedTuple):
    """A Gaussian near given marginals: the Hessian of the Bethe free energy, with one number a variable."""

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

    joint = _fitted(table, singles, _FITTING_ROUNDS)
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
