"""A dense binary model as one matrix, for the bounds that sum its spins out in closed form."""

from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Bools, FloatRows, Floats
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance

_LEAST_DEGREE = 7  # below it bounded width does better


class SpinForm(NamedTuple):
    """log w(s) = constant + sᵀ couplings s / 2 for spins s, the last of which is always 1 and carries the fields."""

    couplings: FloatRows
    constant: float
    magnitude: float  # the sizes of all the terms that these were summed from


def is_dense(graph: Graph, allowance: Allowance) -> bool:
    """Whether the form exists, is worth making, and can be factorised a few times within the allowance."""
    count = graph.variable_count
    return (
        graph.is_binary
        and graph.is_pairwise
        and 2 * graph.factor_count >= _LEAST_DEGREE * count > 0
        and 64 * count**2 + 100 * graph.factor_count < allowance.memory
        and 6 * (costs.BLAS_PRODUCT * count**3 + costs.GATHERED_ENTRY * count**2) < allowance.seconds_left()
        and float(np.abs(graph.tables).max()) * float(np.abs(graph.weights).max()) + np.abs(graph.unary).max() < 1e6
    )


def spin_terms(graph: Graph) -> tuple[Floats, Floats, float, float]:
    """Each factor's coupling, each spin's field, the constant, and the sizes of all the terms in them."""
    count, (one, other) = graph.variable_count, graph.scopes.reshape(-1, 2).T
    tables, unary = graph.tables.reshape(-1, 4), graph.unary.reshape(-1, 2)

    def part(*signs: int) -> Floats:
        return (tables @ np.array(signs) / 4)[graph.table_of] * graph.weights

    fields = np.bincount(one, part(-1, -1, 1, 1), count) + np.bincount(other, part(-1, 1, -1, 1), count)
    constant = graph.constant + float(unary.sum() / 2 + part(1, 1, 1, 1).sum())
    sizes = np.abs(tables).sum(axis=1)[graph.table_of] @ np.abs(graph.weights) + np.abs(unary).sum()
    return part(1, -1, -1, 1), fields + (unary[:, 1] - unary[:, 0]) / 2, constant, float(sizes + abs(graph.constant))


def spin_form(graph: Graph) -> Pausing[SpinForm]:
    count, (by_factor, fields, constant, magnitude) = graph.variable_count, spin_terms(graph)
    yield
    couplings = np.bincount(graph.scopes.reshape(-1, 2) @ np.array([count + 1, 1]), by_factor, (count + 1) ** 2)
    couplings = couplings.reshape(count + 1, -1)
    couplings[:count, count] = fields
    yield
    symmetric: np.ndarray = couplings + couplings.T
    return SpinForm(symmetric, constant, magnitude)


def independent_set(linked: np.ndarray) -> Bools:
    """Spins of which no two are linked, taking those with the fewest links first."""
    chosen, blocked = np.zeros((2, len(linked)), np.bool_)
    for spin in np.argsort(linked.sum(axis=1), kind="stable"):
        if not blocked[spin]:
            chosen[spin] = True
            blocked |= linked[spin]
    return chosen
