"""The output `joints`: the joint distribution of any variables."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.model.conditioning import condition
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics.kernels import Floats, IntRows, Ints
from cumulant.operations.outputs.distribution import SAMPLER, Distribution, Found
from cumulant.operations.request.methods import Method
from cumulant.operations.request.question import Solved, solve_question
from cumulant.operations.request.side_questions import has_time, observing, side_driver
from cumulant.solving.driver import Driver
from cumulant.solving.uncertainty import deviation

Table = NDArray[np.float64]

_SCALINGS, _FEW_ENTRIES = 50, 10_000  # rounds of fitting the margins, in a table that is this small


def joints(distribution: Distribution, driver: Driver) -> Found:
    """A table for each, or None for one that the time did not reach."""
    asked, solved, evidence = distribution.asked, distribution.solved, distribution.evidence
    graph, scopes, is_exact = solved.conditioned.source, asked.joints, solved.solution.exact_beliefs
    driver.allowance().require(32 * asked.numbers, "the output joints")
    if (is_exact or not asked.method.may_eliminate) and has_time(driver, graph, once=True):
        with suppress(BudgetTooSmall):
            tables = _by_elimination(graph, evidence, scopes, Method("exact", asked.model), side_driver(driver, 0.5))
            if tables is not None:
                return Found(tables, "exact", exact=True)
    by_samples = asked.method.name == SAMPLER or (asked.method.name == "auto" and not is_exact)
    found = []
    for index, scope in enumerate(scopes):
        if not distribution.has_beliefs:
            found.append(Found(None, None))
        elif (read := _reader(graph, scope, solved.beliefs)) is not None:
            found.append(distribution.from_beliefs(read))
        elif by_samples:
            found.append(_by_counting(distribution, scope))
        else:
            side = side_driver(driver, 1 / (len(scopes) - index))
            found.append(_by_chain_rule(evidence, scope, asked.method, solved, side))
    if missing := sum(each.value is None for each in found):
        driver.warn(f"The run ended before {missing:,} of the joints, which are null. Raise the budget.")
    errors = [each.error for each in found if not each.exact and each.value is not None]
    error = None if None in errors else max(filter(None, errors), default=0.0 if errors else None)
    source = next((each.source for each in found if each.source and not each.exact), None)
    exact = all(each.exact for each in found)
    return Found([each.value for each in found], "exact" if exact else source, exact, error)


def _reader(graph: Graph, scope: Ints, beliefs: Beliefs) -> Callable[[Beliefs], Table] | None:
    """Where the beliefs already hold the joint: as a variable's, or within a factor's."""
    if len(scope) == 1:
        return lambda given: given.variables[slice(*graph.state_start[scope[0] : scope[0] + 2])].copy()
    if beliefs.factors is None:
        return None
    start, _, factors = graph.incidence
    shared = reduce(np.intersect1d, (factors[start[variable] : start[variable + 1]] for variable in scope))
    shared = shared[graph.weights[shared] != 0]  # most methods never see the others
    if not len(shared):
        return None
    own, entries = graph.scope(shared[0]).tolist(), slice(*graph.entry_start[shared[0] : shared[0] + 2])

    def read(given: Beliefs) -> Table:
        assert given.factors is not None
        table = given.factors[entries].reshape(graph.states[own])
        in_front = np.moveaxis(table, [own.index(variable) for variable in scope], range(len(scope)))
        return in_front.sum(axis=tuple(range(len(scope), len(own)))).copy()

    return read


def _by_counting(distribution: Distribution, scope: Ints) -> Found:
    """The samples' counts, scaled until their margins are the answer's beliefs (Deming and Stephan, 1940)."""
    graph, beliefs = distribution.graph, distribution.solved.beliefs.variables
    shape, margins = graph.states[scope].tolist(), [beliefs[slice(*graph.state_start[v : v + 2])] for v in scope]

    def count(rows: IntRows, weights: Floats) -> NDArray:
        return np.bincount(np.ravel_multi_index(tuple(rows[:, scope].T), shape), weights, math.prod(shape))

    counted = distribution.from_samples(count)
    if counted.value is None:
        return counted
    table = counted.value.reshape(shape).copy()
    for axis in list(range(len(scope))) * (_SCALINGS if table.size < _FEW_ENTRIES else 1):
        rows = np.moveaxis(table, axis, -1)
        margin = _margin(table, axis)
        rows *= np.divide(np.maximum(margins[axis], 1e-100), margin, out=np.ones(len(margin)), where=margin > 0)
    table /= table.sum()
    if counted.error is None:
        return counted._replace(value=table)
    moved = deviation(table.ravel(), counted.value)
    unseen = max(deviation(wanted, _margin(table, axis)) for axis, wanted in enumerate(margins))  # in no sample
    return counted._replace(value=table, error=min(math.hypot(counted.error, moved) + unseen, 1.0))


def _margin(table: Table, axis: int) -> Floats:
    return table.sum(axis=tuple(other for other in range(table.ndim) if other != axis))


def _by_elimination(
    graph: Graph, evidence: Floats | None, scopes: list[Ints], exact: Method, driver: Driver
) -> list[Table] | None:
    """Each joint is the belief of a new factor that changes nothing."""
    if graph.typed is not None:
        return _of_lowered(graph, evidence, scopes, exact, driver)
    extended = graph.with_tables((scope, np.zeros(graph.states[scope])) for scope in scopes)
    driver.allowance().require(24 * int(extended.entry_start[-1]), "the output joints")
    solved = solve_question(extended, evidence, exact, "factor_beliefs", driver)
    if not solved.solution.exact_beliefs:
        return None
    entries, start = solved.beliefs.factors, extended.entry_start[graph.factor_count :]
    assert entries is not None
    return [entries[start[k] : start[k + 1]].reshape(graph.states[scope]).copy() for k, scope in enumerate(scopes)]


def _of_lowered(
    graph: Graph, evidence: Floats | None, scopes: list[Ints], exact: Method, driver: Driver
) -> list[Table] | None:
    lowered = condition(graph, evidence, memory=driver.allowance().memory)
    within = [np.searchsorted(lowered.variables, scope[np.isin(scope, lowered.variables)]) for scope in scopes]
    if (found := _by_elimination(lowered.graph, None, within, exact, driver)) is None:  # type: ignore[arg-type]
        return None
    tables = [np.zeros(graph.states[scope]) for scope in scopes]
    for table, scope, living in zip(tables, scopes, found, strict=True):
        cells = np.ix_(*(lowered.alive[slice(*graph.state_start[v : v + 2])] for v in scope))
        table[cells] = living.reshape(table[cells].shape)
    return tables


def _by_chain_rule(evidence: Floats | None, scope: Ints, method: Method, solved: Solved, driver: Driver) -> Found:
    """p(a, b, c) = p(a) p(b | a) p(c | a, b), with a run for each condition."""
    graph, exact = solved.conditioned.source, solved.solution.exact_beliefs
    states = [slice(*graph.state_start[variable : variable + 2]) for variable in scope]
    marginals = [solved.beliefs.variables[own] for own in states]
    runs_left = int(np.cumprod([np.count_nonzero(marginal) for marginal in marginals[:-1]]).sum())
    table = marginals[0].copy()
    for depth in range(1, len(scope)):
        masses = table.ravel()
        rows = np.tile(marginals[depth], (len(masses), 1))
        for row in np.flatnonzero(masses):
            if not has_time(driver, graph):
                return Found(None, None)
            condition = [int(state) for state in np.unravel_index(row, table.shape)]
            side = side_driver(driver, min(max(1 / runs_left, 0.02 / driver.budget.seconds), 1))
            runs_left = max(runs_left - 1, 1)
            try:
                given = observing(graph, evidence, scope[:depth].tolist(), condition)
                solution = solve_question(graph, given, method, "beliefs", side).solution
            except ZeroProbability:
                rows[row] = 0
            except BudgetTooSmall:
                return Found(None, None)
            else:
                if solution.beliefs is None:
                    return Found(None, None)
                exact &= solution.exact_beliefs
                rows[row] = solution.beliefs().variables[states[depth]]
        if masses @ rows.sum(axis=1) == 0:  # the estimate was sure of something impossible
            return Found(None, None)
        table = (masses[:, None] * rows).reshape(*table.shape, -1)
    return Found(table / table.sum(), method.name, exact)
