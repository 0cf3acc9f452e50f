"""A graph's slots: its unary entries and then its factors' entries, as one flat array."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph
from cumulant.model.model import Model
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, LongRows, Longs


def count(graph: Graph) -> int:
    return len(graph.unary) + int(graph.entry_start[-1])


def statistic_count(model: Model) -> int:
    """How many statistics the model has as an exponential family."""
    graph = model.graph
    if model.statistics is not None:
        return len(model.statistics.theta)
    if model.kind == "ising":
        return graph.variable_count + graph.factor_count
    if model.lists_factors:
        return int(graph.entry_start[-1])
    return len(graph.unary) + (1 if model.shared_table else graph.factor_count) * int(graph.states[0]) ** 2


def table_start(graph: Graph) -> Longs:
    """Where the slots of each variable, and then of each factor, start."""
    return np.concatenate([graph.state_start[:-1], len(graph.unary) + graph.entry_start])


def logs(graph: Graph) -> Floats:
    return np.concatenate([graph.unary, graph.entries()])


def logs_in_pieces(graph: Graph) -> Iterator[tuple[slice, Floats, Longs]]:
    """For a few factors at a time: where their entries are among all, their log-weights, and where each starts."""
    size = ragged.common_length(graph.table_start)
    for part in ragged.row_chunks(graph.entry_start):
        start, tables = graph.entry_start[part.start : part.stop + 1], graph.table_of[part]
        if size:
            logs = (graph.tables.reshape(-1, size).take(tables, axis=0) * graph.weights[part, None]).ravel()
        else:
            logs = graph.tables[ragged.positions(graph.table_start, tables)]
            logs *= np.repeat(graph.weights[part], np.diff(start))
        yield slice(start[0], start[-1]), logs, start - start[0]


def graph_with(graph: Graph, values: Floats) -> Graph:
    """The same structure with these log-weights."""
    return graph.with_entries(values[: len(graph.unary)], values[len(graph.unary) :])


def described(model: Model, slot: int) -> str:
    """Such as "rain = no with grass = wet", or in a network "grass = wet given rain = no"."""
    graph, names, start = model.graph, model.names, table_start(model.graph)
    table = int(np.searchsorted(start, slot, "right")) - 1
    scope = [table] if table < graph.variable_count else graph.scope(table - graph.variable_count).tolist()
    states = np.unravel_index(slot - start[table], graph.states[scope]) if scope else ()
    pairs = [f"{names.variable(v)} = {names.states_of(v)[s]}" for v, s in zip(scope, states, strict=True)]
    if model.kind == "bayesian_network" and len(pairs) > 1:
        return f"{pairs[-1]} given {', '.join(pairs[:-1])}"
    return " with ".join(pairs)


def taken(graph: Graph, rows: NDArray) -> LongRows:
    """For each variable and then each factor, the slot that each of these joint states takes."""
    columns = np.ascontiguousarray(rows.T)
    result = np.empty((graph.variable_count + graph.factor_count, len(rows)), np.int64)
    result[: graph.variable_count] = columns
    for shape, factors, scopes in graph.shape_groups():
        entry = np.zeros((len(factors), len(rows)), np.int32)
        for axis, size in enumerate(shape):
            entry *= size
            entry += columns[scopes[:, axis]]
        result[graph.variable_count + factors] = entry
    result += table_start(graph)[:-1, None]
    return result


def with_scopes(graph: Graph, more: list[NDArray]) -> Graph:
    """The graph's structure with further factors, each row of these arrays being a scope. Every entry is 0."""
    arity = np.concatenate([graph.arity, *(np.full(len(rows), rows.shape[1]) for rows in more)])
    scopes, start = np.concatenate([graph.scopes, *(rows.ravel() for rows in more)]), ragged.starts(arity)
    table_start = ragged.starts(ragged.reduce_rows(np.multiply, graph.states[scopes].astype(np.int64), start, 1))
    own = np.arange(len(arity), dtype=np.int32)
    return Graph(
        graph.states, graph.unary, start, scopes, own, np.ones(len(own)), table_start, np.zeros(table_start[-1])
    )
