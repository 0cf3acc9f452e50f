"""Slicing: where tables would not fit, some variables are fixed at each of their joint states in turn."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cumulant.exact.contraction.tree import Tree
from cumulant.model.conditioning import surviving_entries
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Longs


@dataclass(frozen=True, eq=False)
class Slice:
    """`graph` has the structure of its source, but each sliced variable has one state."""

    graph: Graph
    fixed: tuple[int, ...]  # the states of the sliced variables
    states: Bools  # which of the source's states it has
    entries: Longs | slice  # and which of its entries


def slices(graph: Graph, sliced: tuple[int, ...], chosen: range | None = None) -> Iterator[Slice]:
    """All of them, or those with the `chosen` numbers. The last variable is the fastest."""
    if not sliced:
        yield Slice(graph, (), np.ones(len(graph.unary), np.bool_), slice(None))
        return
    variables, states = np.array(sliced), graph.states.copy()
    states[variables] = 1
    sizes = ragged.reduce_rows(np.multiply, states[graph.scopes].astype(np.int64), graph.scope_start, 1)
    factors = np.arange(graph.factor_count, dtype=np.int32)
    counts = graph.states[variables].astype(np.int64)
    strides = np.cumprod(counts[::-1])[::-1] // counts
    for number in chosen or range(int(slice_count(graph, sliced))):
        fixed = tuple((number // strides % counts).tolist())
        alive = np.repeat(states == graph.states, graph.states)
        alive[graph.state_start[variables] + fixed] = True
        within = surviving_entries(graph, alive, factors, int(sizes.sum()))
        tables = graph.tables[within + np.repeat(graph.table_start[graph.table_of], sizes)]
        part = Graph(
            states, graph.unary[alive], graph.scope_start, graph.scopes, factors, graph.weights, ragged.starts(sizes),
            tables, graph.constant,
        )  # fmt: skip
        yield Slice(part, fixed, alive, within + np.repeat(graph.entry_start[:-1], sizes))


def slice_count(graph: Graph, sliced: tuple[int, ...]) -> float:
    return math.prod(float(graph.states[variable]) for variable in sliced)


def best_to_slice(tree: Tree) -> int | None:
    """The variable that most shrinks the large tables for the work that it repeats."""
    count, start = len(tree.states), tree.scope_start[tree.one + 1 :]
    weights = np.square(tree.sizes[tree.one + 1 :] / tree.sizes.max())
    shrinks = np.bincount(tree.scopes[start[0] :], np.repeat(weights, np.diff(start)), count) * (1 - 1 / tree.states)
    axis_start, variables, _ = tree.layout
    involved = np.bincount(variables, np.repeat(tree.costs / tree.costs.sum(), np.diff(axis_start)), count)
    score = shrinks / (0.05 + np.log(involved + tree.states * np.maximum(1 - involved, 0)))
    return int(score.argmax()) if score.max(initial=0) > 0 else None
