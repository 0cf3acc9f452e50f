"""The best joint state found so far, which takes the better parts of each one that it is offered."""

import math
import threading
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs
from cumulant.numerics.rounding import EPSILON

FORBIDDING = 1e15  # a log-weight below minus this is a user's way to say "impossible"
_IMPOSSIBLE = -1e250  # for comparing two states that both break something


def scope_strides(graph: Graph) -> Ints:
    """For each place in a scope, how far the factor's entry moves as that variable takes its next state."""
    strides = np.ones(len(graph.scopes), np.int32)
    for axis in range(int(graph.arity.max(initial=0)) - 2, -1, -1):
        slots = graph.scope_start[:-1][graph.arity > axis + 1] + axis
        strides[slots] = strides[slots + 1] * graph.states[graph.scopes[slots + 1]]
    return strides


class Found(NamedTuple):
    state: Ints
    value: float  # its log-weight, to within `margin`
    margin: float


class Incumbent:
    """Several threads may offer it states, and read `found`."""

    def __init__(self, graph: Graph, state: Ints) -> None:
        self.graph, self.strides, self._lock = graph, scope_strides(graph), threading.Lock()
        self._take(state, *self._terms(state))

    def entries(self, state: Ints) -> Longs:
        """Where each factor's log-weight for this joint state is in `tables`."""
        graph = self.graph
        within = ragged.reduce_rows(np.add, state[graph.scopes] * self.strides, graph.scope_start)
        return graph.table_start[graph.table_of] + within

    def weigh(self, state: Ints) -> Found:
        return self._weighed(state, *self._terms(state))

    def offer(self, other: Ints) -> None:
        """The variables where two states differ fall into groups that share no factor. Each takes its better side."""
        with self._lock:
            self._fuse(other)

    def _fuse(self, other: Ints) -> None:
        from scipy.sparse import coo_array, csgraph

        graph, differs = self.graph, other != self.state
        if not differs.any():
            return
        unary, factors = self._terms(other)
        slots = np.flatnonzero(differs[graph.scopes])
        owners, variables = np.searchsorted(graph.scope_start, slots, "right") - 1, graph.scopes[slots]
        joined = np.flatnonzero(owners[1:] == owners[:-1])
        links = coo_array(
            (np.ones(len(joined), np.bool_), (variables[joined], variables[joined + 1])), (len(other),) * 2
        )
        count, group = csgraph.connected_components(links, directed=False)
        first = np.diff(owners, prepend=-1) > 0
        touched, their_group = owners[first], group[variables[first]]
        change = np.maximum(factors[touched], _IMPOSSIBLE) - np.maximum(self._factors[touched], _IMPOSSIBLE)
        better = np.bincount(group, unary - self._unary, count) + np.bincount(their_group, change, count) >= 0
        merged = self._factors.copy()
        merged[touched] = np.where(better[their_group], factors[touched], merged[touched])
        candidate = np.where(better[group], other, self.state), np.where(better[group], unary, self._unary), merged
        if candidate[1].sum() + merged.sum() + graph.constant >= self.value:
            self._take(*candidate)

    def _terms(self, state: Ints) -> tuple[Floats, Floats]:
        graph = self.graph
        return graph.unary[graph.state_start[:-1] + state], graph.weights * graph.tables[self.entries(state)]

    def _weighed(self, state: Ints, unary: Floats, factors: Floats) -> Found:
        value = float(unary.sum() + factors.sum() + self.graph.constant)
        size = float(np.abs(unary).sum() + np.abs(factors).sum() + abs(self.graph.constant))
        # NumPy adds in pairs, so a term passes through fewer than 64 additions.
        return Found(state, value, 70 * EPSILON * size if value > -math.inf else 0.0)

    def _take(self, state: Ints, unary: Floats, factors: Floats) -> None:
        self._unary, self._factors = unary, factors
        self.state, self.value, self.margin = self.found = self._weighed(state, unary, factors)
