"""A model whose possible states are the matchings of a graph."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Longs
from cumulant.structure.embedding import components, two_colouring

_LARGEST_LOG = 1e6


class MatchingForm(NamedTuple):
    """Z = exp(constant) Σ exp(the sum of `logs` over the edges taken), over matchings that cover the `required`."""

    ends: NDArray  # no pair comes twice
    logs: Floats
    required: Bools  # by vertex
    constant: float
    magnitude: float  # the sizes of all the terms that these were summed from
    entries: Longs | None  # where the variables are the edges: each slot's entry in its factor

    def sides(self) -> Bools | None:
        """If the graph is bipartite. In each component the side marked has at least as many optional vertices."""
        one, other = self.ends.T
        if (side := two_colouring(one, other, True, len(self.required))) is None:
            return None
        label = components(one, other, len(side))[1]
        return side ^ (np.bincount(label, np.where(side, 1, -1) * ~self.required) < 0)[label]

    def largest_matching(self, side: Bools) -> Longs:
        """Its edges."""
        count, (one, other) = len(side), np.where(side[self.ends[:, :1]], self.ends[:, ::-1], self.ends).T
        matrix = csr_array((np.ones(len(one)), (one, other)), (count, count))
        return np.flatnonzero(csgraph.maximum_bipartite_matching(matrix, "column")[one] == other)

    def beliefs(self, graph: Graph, taken: Floats) -> Beliefs:
        """From the probability of each edge. Where the variables are rows, the factors' beliefs do not follow."""
        taken = np.clip(taken, 0, 1)
        if self.entries is None:
            return Beliefs(ragged.normalise(taken, graph.state_start))
        factors, slots = np.zeros(graph.entry_start[-1]), taken[graph.scopes]
        factors[self.entries] = slots
        unmatched = np.maximum(1 - ragged.reduce_rows(np.add, slots, graph.scope_start), 0)
        factors[graph.entry_start[:-1]] = np.where(self.required[: graph.factor_count], 0, unmatched)
        return Beliefs(np.column_stack([1 - taken, taken]).ravel(), ragged.normalise(factors, graph.entry_start))


def matching_form(graph: Graph, memory: float) -> MatchingForm | None:
    if not graph.has_zeros or 40 * graph.entry_start[-1] > memory:
        return None
    form = _of_edges(graph) if graph.is_binary and np.bincount(graph.scopes).max() <= 2 else None
    form = form or (_of_rows(graph) if graph.is_pairwise else None)
    if form is None or not np.abs(form.logs).max() < _LARGEST_LOG:
        return None
    pairs = np.sort(form.ends, axis=1).astype(np.int64) @ (len(form.required), 1)
    return form if len(np.unique(pairs)) == len(pairs) else None


def _of_edges(graph: Graph) -> MatchingForm | None:
    """Each variable is an edge, and each factor a vertex that allows one of its edges to be on, or perhaps none."""
    tables, factor = graph.entries(), ragged.row_of(graph.scope_start)
    entries = graph.entry_start[factor] + (1 << (graph.scope_start[factor + 1] - 1 - np.arange(len(factor))))
    empty, single = tables[graph.entry_start[:-1]], tables[entries]
    required = empty == -np.inf
    if np.isfinite(tables).sum() != len(single) + (~required).sum() or not np.isfinite(single).all():
        return None
    empty = np.where(required, 0.0, empty)
    logs = (
        graph.unary[1::2] - graph.unary[::2] + np.bincount(graph.scopes, single - empty[factor], graph.variable_count)
    )
    ends, incidence = np.full((graph.variable_count, 2), -1), graph.incidence
    variable = ragged.row_of(incidence.start)
    ends[variable, np.arange(len(variable)) - incidence.start[variable]] = incidence.factors
    loose = np.count_nonzero(ends < 0)  # each gets a vertex of its own
    ends[ends < 0] = graph.factor_count + np.arange(loose)
    size = abs(graph.constant) + np.abs(graph.unary).sum() + np.abs(single).sum() + 2 * np.abs(empty[factor]).sum()
    constant = graph.constant + float(graph.unary[::2].sum() + empty.sum())
    return MatchingForm(ends, logs, np.append(required, np.zeros(loose, bool)), constant, float(size), entries)


def _of_rows(graph: Graph) -> MatchingForm | None:
    """Each variable is a row, and its states are edges to columns. The factors forbid just that two share a column."""
    tables, count = graph.entries(), len(graph.unary)
    is_zero, factor = tables == -np.inf, ragged.row_of(graph.entry_start)
    if not (is_zero | (tables == graph.peaks[factor])).all():
        return None
    factor, entry = factor[is_zero], np.flatnonzero(is_zero)
    first, second = graph.scopes.reshape(-1, 2)[factor].T
    row, place = np.divmod(entry - graph.entry_start[factor], graph.states[second])
    one, other = np.sort([graph.state_start[first] + row, graph.state_start[second] + place], axis=0)
    columns, column = components(one, other, count)
    sizes, rows = np.bincount(column), graph.variable_count
    if len(np.unique(one * count + other)) != (sizes * (sizes - 1) // 2).sum():
        return None
    ends = np.column_stack([ragged.row_of(graph.state_start), rows + column])
    required = np.append(np.ones(rows, bool), np.full(columns, columns == rows))
    size = abs(graph.constant) + np.abs(graph.unary).sum() + np.abs(graph.peaks).sum()
    return MatchingForm(ends, graph.unary, required, graph.constant + float(graph.peaks.sum()), float(size), None)
