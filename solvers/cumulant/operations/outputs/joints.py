"""The output `joints`: the joint distribution of any variables."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints
from cumulant.operations.outputs.asked import Asked
from cumulant.operations.request.methods import Method
from cumulant.operations.request.question import Solved, solve_question
from cumulant.operations.request.side_questions import has_time, observing, side_driver
from cumulant.solving.driver import Driver

Table = NDArray[np.float64]


def joints(asked: Asked, evidence: Floats | None, solved: Solved, driver: Driver) -> tuple[list[Table], bool]:
    """A table for each, and whether they are all exact."""
    graph, scopes = solved.conditioned.source, asked.joints
    driver.allowance().require(32 * asked.numbers, "the output joints")
    if (solved.solution.exact_beliefs or not asked.method.may_eliminate) and has_time(driver, graph, once=True):
        with suppress(BudgetTooSmall):
            tables = _by_elimination(graph, evidence, scopes, Method("exact", asked.model), side_driver(driver, 0.5))
            if tables is not None:
                return tables, True
    found = [
        _by_chain_rule(evidence, scope, asked.method, solved, side_driver(driver, 1 / (len(scopes) - index)))
        for index, scope in enumerate(scopes)
    ]
    return [table for table, _ in found], all(exact for _, exact in found)


def _by_elimination(
    graph: Graph, evidence: Floats | None, scopes: list[Ints], exact: Method, driver: Driver
) -> list[Table] | None:
    """Each joint is the belief of a new factor that changes nothing."""
    sizes = [math.prod(graph.states[scope].tolist()) for scope in scopes]
    extended = replace(
        graph,
        scope_start=ragged.starts([*graph.arity.tolist(), *map(len, scopes)]),
        scopes=np.concatenate([graph.scopes, *scopes]),
        table_of=np.append(graph.table_of, len(graph.table_start) - 1 + np.arange(len(scopes))).astype(np.int32),
        weights=np.append(graph.weights, np.ones(len(scopes))),
        table_start=np.append(graph.table_start, graph.table_start[-1] + ragged.starts(sizes)[1:]),
        tables=np.append(graph.tables, np.zeros(sum(sizes))),
    )
    driver.allowance().require(24 * int(extended.entry_start[-1]), "the output joints")
    solved = solve_question(extended, evidence, exact, "factor_beliefs", driver)
    if not solved.solution.exact_beliefs:
        return None
    entries, start = solved.beliefs.factors, extended.entry_start[graph.factor_count :]
    assert entries is not None
    return [entries[start[k] : start[k + 1]].reshape(graph.states[scope]).copy() for k, scope in enumerate(scopes)]


def _by_chain_rule(
    evidence: Floats | None, scope: Ints, method: Method, solved: Solved, driver: Driver
) -> tuple[Table, bool]:
    """p(a, b, c) = p(a) p(b | a) p(c | a, b), with a run for each condition, the likeliest first.

    A condition that the time does not reach is treated as if it changed nothing.
    """
    graph, exact = solved.conditioned.source, solved.solution.exact_beliefs
    states = [slice(*graph.state_start[variable : variable + 2]) for variable in scope]
    marginals = [solved.beliefs.variables[own] for own in states]
    runs_left = int(np.cumprod([np.count_nonzero(marginal) for marginal in marginals[:-1]]).sum())
    table = marginals[0].copy()
    for depth in range(1, len(scope)):
        masses = table.ravel()
        rows = np.tile(marginals[depth], (len(masses), 1))
        for row in np.argsort(-masses)[: np.count_nonzero(masses)]:
            if not has_time(driver, graph):
                exact = False
                break
            condition = [int(state) for state in np.unravel_index(row, table.shape)]
            side = side_driver(driver, min(max(1 / runs_left, 0.02 / driver.budget.seconds), 1))
            runs_left = max(runs_left - 1, 1)
            try:
                given = observing(graph, evidence, scope[:depth].tolist(), condition)
                solution = solve_question(graph, given, method, "beliefs", side).solution
            except ZeroProbability:
                rows[row] = 0
            except BudgetTooSmall:
                exact = False
            else:
                exact &= solution.exact_beliefs
                rows[row] = rows[row] if solution.beliefs is None else solution.beliefs().variables[states[depth]]
        if masses @ rows.sum(axis=1) == 0:  # the estimate was sure of something impossible
            rows[:] = marginals[depth]
        table = (masses[:, None] * rows).reshape(*table.shape, -1)
    return table / table.sum(), exact
