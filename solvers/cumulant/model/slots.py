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
