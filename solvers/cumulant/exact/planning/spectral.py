"""Elimination along a graph's longest direction, which is found without regard to how its parts are numbered.

Long chains side by side are narrow only if they advance together. Min-fill shortens each wherever a tie takes it, so
its width then depends on the order of the file. The Fiedler vector lines the chains up.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import ArpackError, eigsh

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Floats, Ints
from cumulant.solving.pausing import Pausing
from cumulant.structure import greedy

_PULL = 150.0  # log of the factor on min-fill's score from one end to the other: less lets it stray further ahead
_RESTARTS, _VECTORS = 40, 32  # of Lanczos's method. A graph that needs more is so thin that min-fill does well.


def fiedler_vector(graph: Graph) -> Floats | None:
    """The slowest mode of a random walk from a variable through one of its factors. None if it was not found."""
    degree = np.maximum(np.bincount(graph.scopes, minlength=graph.variable_count), 1)
    values = (np.repeat(graph.arity, graph.arity) * degree[graph.scopes]) ** -0.5
    half = sparse.csr_array((values, graph.scopes, graph.scope_start), (graph.factor_count, graph.variable_count))
    start = np.random.default_rng(0).random(graph.variable_count)
    try:
        _, vectors = eigsh(half.T @ half, 2, which="LA", v0=start, ncv=_VECTORS, maxiter=_RESTARTS, tol=1e-8)
    except ArpackError:
        return None
    return vectors[:, 0] / np.sqrt(degree)


def orders(graph: Graph, max_bits: float, memory: float) -> Pausing[list[Ints]]:
    """From each end, those whose tables stay within 2**max_bits entries."""
    found: list[Ints] = []
    if graph.variable_count <= _VECTORS or (vector := fiedler_vector(graph)) is None:
        return found
    place, weights = np.argsort(np.argsort(vector)) / len(vector), np.log2(np.maximum(graph.states, 2))
    for along in (place, 1 - place):
        yield
        rule = greedy.Rule(weights, np.exp(_PULL * along), 0.01, max_bits)
        if (order := (yield from greedy.eliminate(graph, greedy.peel(graph), rule, memory))) is not None:
            found.append(order)
    return found
