"""Rows with gaps as one graph, which has a variable for each gap. Its Z is the product of the rows' own sums.

What is observed cuts a row's copy of the model into small pieces, so this is often narrow where the model is wide.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, IntRows, Ints
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.bracket import Bracket
from cumulant.solving.pausing import Pausing

_SUM_ROUNDINGS = 64
_PLACES_A_STEP = 1_000_000  # rows times places in scopes: more make fewer NumPy calls, and longer pauses


class Ground(NamedTuple):
    graph: Graph
    matrix: sparse.csr_array  # from the model's slots to the graph's
    observed: Floats  # for each of the model's slots, the rows that are known to take it
    reads: Floats  # and how often the graph reads it
    roundings: int

    def constant(self, logs: Floats) -> Bracket:
        """The log-weight of all that is observed. Its margin allows for the rounding of `matrix @ logs` too."""
        value = float((self.observed[self.observed > 0] * logs[self.observed > 0]).sum())
        size = float((self.observed + self.reads) @ np.abs(np.where(logs > -np.inf, logs, 0.0)))
        margin = self.roundings * EPSILON * size
        return Bracket(value - margin, value + margin, value, exact=True)


class Size(NamedTuple):
    reads: float  # of the model's slots
    tables: float


def expected_size(graph: Graph, rows: IntRows) -> Size:
    """If the gaps fell independently."""
    gaps = (rows < 0).mean(axis=0)
    entries, seen = (
        ragged.reduce_rows(np.multiply, each[graph.scopes], graph.scope_start, 1)
        for each in (1 + gaps * (graph.states - 1), 1 - gaps)
    )
    beyond_one = ragged.reduce_rows(np.add, gaps[graph.scopes], graph.scope_start) - (1 - seen)
    tables = gaps.sum() + np.minimum(1 - seen, beyond_one).sum()
    return Size(len(rows) * float((entries - seen).sum() + gaps @ graph.states), len(rows) * float(tables))


def ground(graph: Graph, rows: IntRows) -> Pausing[Ground]:
    """A factor with one gap goes into that gap's unary term, and a factor with more stays a factor."""
    is_gap, total = rows < 0, slots.count(graph)
    variables = np.nonzero(is_gap)[1]
    gap_of = (np.cumsum(is_gap, dtype=np.int32) - 1).reshape(rows.shape)
    states = graph.states[variables]
    state_start = ragged.starts(states)
    observed = np.bincount((graph.state_start[:-1] + rows)[~is_gap], minlength=total).astype(np.float64)
    targets = [np.arange(state_start[-1], dtype=np.int32)]
    origins = [ragged.positions(graph.state_start, variables).astype(np.int32)]
    scopes: list[IntRows] = []
    entries: list[Ints] = []
    for shape, factors, own_scopes in graph.shape_groups():
        if not shape:
            observed[len(graph.unary) + graph.entry_start[factors]] = len(rows)
            continue
        strides, step = np.cumprod((1, *shape[:0:-1]))[::-1], max(_PLACES_A_STEP // own_scopes.size, 1)
        for first in range(0, len(rows), step):
            cells = rows[first : first + step, own_scopes].reshape(-1, len(shape))
            gaps = gap_of[first : first + step, own_scopes].reshape(cells.shape)
            corner = np.tile(len(graph.unary) + graph.entry_start[factors], len(cells) // len(factors))
            corner += np.maximum(cells, 0) @ strides
            patterns, pattern_of = np.unique((cells < 0) @ (1 << np.arange(len(shape))), return_inverse=True)
            start, members = ragged.group_by(pattern_of.astype(np.int32), len(patterns))
            for index, pattern in enumerate(patterns.tolist()):
                axes = [axis for axis in range(len(shape)) if pattern >> axis & 1]
                chosen = members[start[index] : start[index + 1]]
                if not axes:
                    np.add.at(observed, corner[chosen], 1.0)
                    continue
                offsets = strides[axes] @ np.indices([shape[axis] for axis in axes]).reshape(len(axes), -1)
                read = (corner[chosen, None] + offsets).astype(np.int32).ravel()
                if len(axes) == 1:
                    targets.append(ragged.positions(state_start, gaps[chosen, axes[0]]).astype(np.int32))
                    origins.append(read)
                else:
                    scopes.append(gaps[chosen][:, axes])
                    entries.append(read)
            yield
    structure = slots.with_scopes(Graph.from_factors(states, []), scopes)
    targets.append(np.arange(state_start[-1], slots.count(structure), dtype=np.int32))
    places = np.concatenate(targets), np.concatenate([*origins, *entries], dtype=np.int32)
    yield
    matrix = sparse.csr_array((np.ones(len(places[0])), places), (slots.count(structure), total))
    roundings = _SUM_ROUNDINGS + int(np.diff(matrix.indptr).max(initial=0))
    return Ground(structure, matrix, observed, np.bincount(places[1], minlength=total).astype(float), roundings)
