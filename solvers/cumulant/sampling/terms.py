"""Graphs in the single-precision forms that the particles' kernels read."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph
from cumulant.numerics import ragged, wide
from cumulant.numerics.kernels import Floats, Ints, Singles
from cumulant.sampling.table_kernels import Conditionals, Room, Terms
from cumulant.solving import costs
from cumulant.solving.incumbent import scope_strides
from cumulant.solving.pausing import Pausing, pause_if_large

IMPOSSIBLE = -1e25  # stands for -inf, which a difference would turn into NaN
LARGEST_WEIGHT = 1e10  # of a factor, so that its products with that stay finite
LARGEST_TABLE = 2**24  # entries: positions are worked out in single precision


def singles(values: Floats, spare: int = 0) -> Singles:
    result = np.zeros(len(values) + spare, np.float32)
    np.clip(values, IMPOSSIBLE, -IMPOSSIBLE, out=result[: len(values)], casting="same_kind")
    return result


def levelled(graph: Graph) -> Graph:
    """The same weights with each table's largest entry at 0, so that likely states lose the fewest digits."""
    tops = ragged.reduce_rows(np.maximum, graph.tables, graph.table_start)
    unary_tops = ragged.reduce_rows(np.maximum, graph.unary, graph.state_start)
    return replace(
        graph,
        unary=graph.unary - np.repeat(unary_tops, graph.states),
        tables=graph.tables - np.repeat(tops, np.diff(graph.table_start)),
        constant=graph.constant + float(unary_tops.sum() + graph.weights @ tops[graph.table_of]),
    )


def all_terms(graph: Graph) -> Terms:
    """A term for each variable, and then for each factor."""
    count = graph.variable_count
    return Terms(
        np.concatenate([np.arange(count), count + graph.scope_start]),
        np.concatenate([np.arange(count, dtype=np.int32), graph.scopes]),
        np.concatenate([np.ones(count), scope_strides(graph)], dtype=np.float32),
        np.concatenate([graph.state_start[:-1], len(graph.unary) + graph.table_start[graph.table_of]]),
        np.concatenate([np.ones(count), graph.weights], dtype=np.float32),
        singles(np.concatenate([graph.unary, graph.tables]), spare=8),
    )


def by_last_variable(graph: Graph, order: Ints) -> Pausing[Conditionals]:
    """Each factor scores the last variable of its scope."""
    step_of = np.empty(len(order), np.int32)
    step_of[order] = np.arange(len(order))
    term_start, factors = ragged.group_by(step_of[graph.scopes[graph.scope_start[1:] - 1]], len(order))
    yield from pause_if_large(graph)
    parent_counts = graph.arity[factors] - 1
    slots = ragged.spans(graph.scope_start[factors], parent_counts)
    yield from pause_if_large(graph)
    terms = Terms(
        ragged.starts(parent_counts),
        graph.scopes[slots],
        scope_strides(graph)[slots].astype(np.float32),
        graph.table_start[graph.table_of[factors]],
        graph.weights[factors].astype(np.float32),
        singles(graph.tables, spare=8),
    )
    return Conditionals(order.astype(np.int32), graph.state_start.copy(), singles(graph.unary), term_start, terms)


def rotations(graph: Graph) -> Pausing[Graph]:
    """Each factor once for each of its variables, with that one last. Shared tables stay shared."""
    none, known = np.empty(0, np.int32), 0
    parts: list[tuple[NDArray, ...]] = [(none, none, none, np.empty(0), none, np.empty(0, np.float32))]
    for shape, factors, scopes in graph.shape_groups():
        used, table_of = np.unique(graph.table_of[factors], return_inverse=True)
        tables = singles(graph.tables[ragged.positions(graph.table_start, used)]).reshape(-1, *shape)
        arities, sizes = np.full(len(factors), len(shape), np.int32), np.full(len(used), tables[0].size, np.int32)
        for axis in range(len(shape)):
            axes = [*range(axis), *range(axis + 1, len(shape)), axis]
            turned = np.moveaxis(tables, axis + 1, -1).ravel()
            parts.append((arities, scopes[:, axes].ravel(), known + table_of, graph.weights[factors], sizes, turned))
            known += len(used)
            yield
    arity, scopes, kinds, weights, sizes, entries = map(np.concatenate, zip(*parts, strict=True))
    return Graph(
        graph.states,
        graph.unary,
        ragged.starts(arity),
        scopes,
        kinds.astype(np.int32),
        weights,
        ragged.starts(sizes),
        entries,
    )


def rooms_for(model: Conditionals) -> Callable[[], Room]:
    """Each call of a kernel takes its own, as several threads may be in it."""
    most_terms, most_states = (int(np.diff(start).max(initial=1)) for start in (model.term_start, model.state_start))
    return lambda: Room(wide.empty(most_terms).view(np.int32), wide.empty(most_states + 8), wide.empty(most_states))


def pass_seconds(model: Conditionals) -> float:
    """For one particle to draw every variable."""
    states = np.diff(model.state_start)[model.order]
    rows = float(np.diff(model.term_start) @ ((states + 7) // 8))
    variables = costs.DRAWN_VARIABLE * len(states) + costs.DRAWN_STATE * len(model.unary)
    return variables + costs.DRAWN_ROW * rows + costs.DRAWN_PARENT * len(model.terms.scopes)
