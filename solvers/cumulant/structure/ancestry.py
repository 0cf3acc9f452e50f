"""The Bayesian network that a graph is, or mostly is: each factor's child, and an order with parents first."""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph, csr_array

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs, Out, kernel
from cumulant.solving.pausing import Pausing
from cumulant.structure.row_sums import row_sums

NORMALISED = 1e-2  # how far a row's log-sum may be off, as in a file with two digits
_LEAST_SHARE = 0.5  # of the factors that must be conditionals of one variable only
_BYTES_PER_ENTRY, _MOST_ENTRIES = 64, 5_000_000  # the rows' sums write every table out, with no pause


class Network(NamedTuple):
    child: Longs  # by factor, or -1 for a likelihood
    parents: csr_array
    most: Floats  # by variable: its largest log-sum
    least: Floats


def recognise(graph: Graph) -> Pausing[Network]:
    """A factor's child is the last of its variables over which every row has one sum.

    Failing that it is the last, if no row's sum passes 1: the evidence may have ruled out some of its states.
    """
    slot, is_taken = np.full(graph.factor_count, -1), np.zeros(graph.variable_count, bool)
    for back, is_whole in [*((back, True) for back in range(1, int(graph.arity.max()) + 1)), (1, False)]:
        factors = np.flatnonzero((slot < 0) & (graph.arity >= back))
        slots = graph.scope_start[factors + 1] - back
        low, high = row_sums(graph, factors, slots)
        fit = np.flatnonzero((high <= (low if is_whole else 0) + NORMALISED) & ~is_taken[graph.scopes[slots]])
        fit = fit[np.unique(graph.scopes[slots[fit]], return_index=True)[1]]
        slot[factors[fit]], is_taken[graph.scopes[slots[fit]]] = slots[fit], True
        yield
    _, cycle = csgraph.connected_components(_parents(graph, slot), connection="strong")
    slot[np.bincount(cycle)[cycle[graph.scopes[slot]]] > 1] = -1
    factors, most = np.flatnonzero(slot >= 0), ragged.softmax(graph.unary, graph.state_start)[1]
    least, children = most.copy(), graph.scopes[slot[factors]]
    least[children], most[children] = row_sums(graph, factors, slot[factors], with_unary=True)
    return Network(np.where(slot >= 0, graph.scopes[slot], -1), _parents(graph, slot), most, least)


def _parents(graph: Graph, slot: Longs) -> csr_array:
    own = np.repeat(slot, graph.arity)
    arcs = graph.scopes[own[own >= 0]], graph.scopes[own >= 0]
    return coo_array((np.ones(len(arcs[0])), arcs), (graph.variable_count,) * 2).tocsr()


def ancestral_order(graph: Graph, memory: float = math.inf) -> Pausing[Ints | None]:
    """Parents before children. Each other factor, such as an observed child's, is completed as early as can be."""
    is_vast = graph.entry_start[-1] > min(memory / _BYTES_PER_ENTRY, _MOST_ENTRIES)
    if is_vast or graph.factor_count > 4 * graph.variable_count:
        return None
    ends = (ragged.reduce_rows(end, graph.tables, graph.table_start) for end in (np.maximum, np.minimum))
    # Summing out a leaf leaves a flat factor.
    graph = graph.with_factors(np.flatnonzero((np.subtract(*ends) > NORMALISED)[graph.table_of]))
    if not graph.factor_count:
        return np.arange(graph.variable_count, dtype=np.int32)
    # A symmetric coupling or a parity check is a conditional of each of its variables.
    everyone = np.arange(graph.factor_count)
    sums = [row_sums(graph, everyone, slots) for slots in (graph.scope_start[:-1], graph.scope_start[1:] - 1)]
    is_directed = np.any([high > low + NORMALISED for low, high in sums], axis=0)
    if is_directed.mean() < _LEAST_SHARE:
        return None
    child, _, most, least = yield from recognise(graph)
    if np.mean(is_directed & (child >= 0) & (most - least <= NORMALISED)[child]) < _LEAST_SHARE:
        return None
    family = np.full(graph.variable_count, -1, np.int32)
    family[child[child >= 0]] = everyone[child >= 0]
    observed = graph.scopes[ragged.positions(graph.scope_start, everyone[child < 0])]
    likelihoods = ragged.row_of(graph.state_start)[
        graph.unary != np.repeat(graph.unary[graph.state_start[:-1]], graph.states)
    ]
    roots = np.concatenate([observed, likelihoods, np.arange(graph.variable_count)], dtype=np.int32)
    order, stack = np.empty((2, graph.variable_count), np.int32)
    _parents_first(graph.scope_start, graph.scopes, family, roots, np.zeros(len(order), np.bool_), stack, order)
    return order


@kernel
def _parents_first(
    scope_start: Longs, scopes: Ints, family: Ints, roots: Ints, seen: Out[Bools], stack: Out[Ints], order: Out[Ints]
) -> None:
    """Depth first from each root, listing a variable once the rest of its family's scope has been met."""
    listed = 0
    for root in roots:
        depth = 0 if seen[root] else 1
        stack[0], seen[root] = root, True
        while depth:
            v, parent = stack[depth - 1], -1
            if family[v] >= 0:
                for slot in range(scope_start[family[v]], scope_start[family[v] + 1]):
                    parent = parent if seen[scopes[slot]] else scopes[slot]
            if parent >= 0:
                stack[depth], seen[parent], depth = parent, True, depth + 1
            else:
                order[listed], listed, depth = v, listed + 1, depth - 1
