"""The output `certificate`: the tractable models behind a bound, over the posted variables and states."""

from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.errors import TooLarge
from cumulant.limits import MAX_ANSWER_NUMBERS
from cumulant.model.conditioning import Conditioned, surviving_entries
from cumulant.model.graph import Graph, table_sizes
from cumulant.numerics import ragged
from cumulant.operations.outputs.results import Tables, factor_tables, rows_of
from cumulant.operations.request.question import Solved


def certificate(solved: Solved) -> dict[str, Any]:
    """For each of "lower" and "upper" that has one, a list of weighted pieces. docs/duality.md gives their fields."""
    result: dict[str, Any] = {}
    numbers = 0
    for side, make in solved.solution.certificates.items():
        found, result[side] = make(), []
        for weight, graph in zip(found.weights.tolist(), found.graphs, strict=True):
            numbers += _lifted_size(graph, solved.conditioned)
            if numbers > MAX_ANSWER_NUMBERS:
                raise TooLarge(
                    f"outputs: certificate has over {MAX_ANSWER_NUMBERS:,} numbers, the limit. Leave it out."
                )
            piece = _lifted(graph, solved.conditioned)
            result[side].append({
                "weight": weight,
                "constant": piece.constant,
                "unary": _written(rows_of(piece.unary, piece.state_start), piece.unary),
                "scopes": rows_of(piece.scopes, piece.scope_start),  # type: ignore[arg-type]
                "tables": _written(factor_tables(piece, piece.tables), piece.tables),
            })  # fmt: skip
    if not result:
        solved.warn("There is no certificate: only mean_field, trw and decomposition give one, with a finite bound.")
    return result


def _lifted_size(graph: Graph, conditioned: Conditioned) -> int:
    sizes = table_sizes(conditioned.source.states[conditioned.variables], graph.scope_start, graph.scopes)
    return len(conditioned.alive) + int(sizes.sum())


def _lifted(graph: Graph, conditioned: Conditioned) -> Graph:
    """The same distribution over the source's states, where those that were ruled out are impossible."""
    if len(graph.unary) == len(conditioned.alive):
        whole = graph.with_entries(graph.unary.copy(), graph.entries())
        return replace(whole, scopes=graph.scopes.copy(), constant=float(graph.constant))
    source, factors = conditioned.source, np.arange(graph.factor_count, dtype=np.int32)
    unary = np.where(conditioned.alive, 0.0, -np.inf)
    unary[conditioned.source_states()] = graph.unary
    scopes = conditioned.variables[graph.scopes]
    start = ragged.starts(ragged.reduce_rows(np.multiply, source.states[scopes].astype(np.int64), graph.scope_start, 1))
    lifted = Graph(
        source.states, unary, graph.scope_start, scopes, factors, np.ones(len(factors)), start, np.zeros(start[-1])
    )
    within = surviving_entries(lifted, conditioned.alive, factors, int(graph.entry_start[-1]))
    lifted.tables[np.repeat(start[:-1], np.diff(graph.entry_start)) + within] = graph.entries()
    return replace(lifted, constant=float(graph.constant))


def _written(tables: Tables, values: np.ndarray) -> Any:
    """JSON has no infinity, so tables with an impossible entry become lists that hold "-inf"."""

    def spelled(table: np.ndarray) -> Any:
        cells = table.astype(object)
        cells[table == -np.inf] = "-inf"
        return cells.tolist()

    if values.min(initial=0.0) > -np.inf:
        return tables
    return spelled(tables) if isinstance(tables, np.ndarray) else [spelled(table) for table in tables]
