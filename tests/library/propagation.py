"""Graphs and a runner for the tests of message passing."""

from dataclasses import replace

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.solving.options import Options
from cumulant.solving.steps import Allowance, Task
from tests.enumeration import solver_graph

SPIN_PRODUCT = np.array([[1.0, -1.0], [-1.0, 1.0]])


def run(method, graph, *, wants="beliefs", certificate=False, threads=1, **options):
    """Every step that carries a value."""
    task = Task(graph, Options(**options), Allowance(threads=threads), wants, certificate=certificate)
    return [step for step in method.solve(task) if step.iterations]


def shared_table(unary, scopes, table, weights=1.0):
    unary, scopes = np.asarray(unary, float), np.asarray(scopes, np.int32)
    return Graph(
        states=np.full(len(unary), unary.shape[1], np.int32),
        unary=unary.ravel(),
        scope_start=ragged.starts(np.full(len(scopes), scopes.shape[1])),
        scopes=scopes.ravel(),
        table_of=np.zeros(len(scopes), np.int32),
        weights=np.broadcast_to(weights, len(scopes)).astype(float),
        table_start=np.array([0, table.size]),
        tables=table.ravel().astype(float),
    )


def spin_glass(edges, coupling, field=1.0, seed=0):
    rng = np.random.default_rng(seed)
    fields = rng.uniform(-field, field, np.max(edges) + 1)
    return shared_table(np.outer(fields, [-1, 1]), edges, SPIN_PRODUCT, rng.uniform(-coupling, coupling, len(edges)))


def acyclic_part(graph, order):
    """The factors, taken in this order, that close no cycle."""
    component, kept = np.arange(graph.variable_count), []
    for factor in order:
        joined = np.unique(component[graph.scope(factor)])
        if len(joined) == graph.arity[factor]:
            component[np.isin(component, joined)] = joined[0]
            kept.append(factor)
    return np.sort(np.array(kept, np.int32))


def random_forest(seed):
    graph = solver_graph(seed)
    return graph.with_factors(acyclic_part(graph, range(graph.factor_count)))


def shuffled(graph, seed=0):
    """For a graph whose variables have equally many states."""
    order = np.random.default_rng(seed).permutation(graph.variable_count)
    unary = graph.unary.reshape(len(order), -1)[order].ravel()
    return replace(graph, unary=unary, scopes=np.argsort(order).astype(np.int32)[graph.scopes])
