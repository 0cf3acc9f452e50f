"""The order of a Bayesian network, where a graph is mostly conditionals of each factor's last variable."""

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Ints, Longs, Out, kernel

_ROW_ROUNDING = 0.02  # by which the rows of a conditional, as files round them, may differ in their sums
_ONE_EACH = 0.9  # of the conditionals that must have a child of their own: a symmetric coupling passes for one too
_LEAST_SHARE = 0.5  # of the factors that must be conditionals


def ancestral_order(graph: Graph) -> Ints | None:
    """Parents before children. Each other factor, such as an observed child's, is completed as early as can be."""
    if graph.factor_count > 2 * graph.variable_count or not graph.factor_count:
        return None
    last, is_conditional = graph.scopes[graph.scope_start[1:] - 1], _conditionals(graph)
    children = len(np.unique(last[is_conditional]))
    if children < _LEAST_SHARE * graph.factor_count or children < _ONE_EACH * is_conditional.sum():
        return None
    family = np.full(graph.variable_count, -1, np.int32)
    for chosen in (~is_conditional, is_conditional):
        family[last[chosen]] = np.flatnonzero(chosen)
    observed = graph.scopes[ragged.positions(graph.scope_start, np.flatnonzero(~is_conditional))]
    likelihoods = ragged.reduce_rows(np.minimum, graph.unary, graph.state_start) < graph.unary[graph.state_start[:-1]]
    roots = np.concatenate([observed, np.flatnonzero(likelihoods), np.arange(graph.variable_count)], dtype=np.int32)
    order, stack = np.empty((2, graph.variable_count), np.int32)
    _parents_first(graph.scope_start, graph.scopes, family, roots, np.zeros(len(order), np.bool_), stack, order)
    return order


def _conditionals(graph: Graph) -> Bools:
    """The factors whose sum over their last variable is the same for all states of the others."""
    found = np.zeros(graph.factor_count, np.bool_)
    for shape, factors, _ in graph.shape_groups():
        used, table_of = np.unique(graph.table_of[factors], return_inverse=True)
        tables = graph.tables[ragged.positions(graph.table_start, used)].reshape(len(used), -1, shape[-1])
        sums = np.exp(tables - tables.max(axis=(1, 2), keepdims=True)).sum(axis=2)
        found[factors] = (sums.min(axis=1) > (1 - _ROW_ROUNDING) * sums.max(axis=1))[table_of]
    return found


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
