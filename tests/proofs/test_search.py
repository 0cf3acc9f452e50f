"""The search, against enumeration and elimination: at its end, and stopped at random."""

import itertools
import math

import numpy as np
import pytest

from cumulant.errors import ZeroProbability
from cumulant.exact import solver as exact
from cumulant.exact.search import solver as search
from cumulant.exact.search.counter import Counter, least_bytes
from cumulant.model.graph import Graph
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance, Task
from cumulant.structure.sat.clauses import encode
from cumulant.structure.sat.trail import CONFLICTS
from tests.enumeration import solver_graph
from tests.proofs import claims
from tests.proofs.oracle import Oracle


def counter_for(graph, rng, is_cramped=False):
    formula = finish(encode(graph, soft=True))
    allowance = Allowance(least_bytes(formula) if is_cramped else 2.0**23)
    return Counter(graph, formula, 10 * rng.random(graph.variable_count), allowance, is_traced=False)


def banded(rng, count=28):
    """Tight constraints among nearby variables: there are conflicts and components, and elimination is quick."""
    states, factors = rng.choice([2, 2, 2, 3], count), []
    hidden = rng.integers(states)
    for _ in range(3 * count):
        scope = (rng.integers(count - 9) + rng.permutation(10)[:3]).astype(int)
        table = rng.normal(size=states[scope]) * (rng.random(states[scope]) < 0.05)
        table[rng.random(table.shape) < 0.15] = -np.inf
        table[tuple(hidden[scope])] = 0.0
        factors.append((scope, table))
    return Graph.from_factors(states, factors, rng.normal(size=states.sum()))


@pytest.mark.parametrize("block", range(4))
def test_search_brackets_the_truth_wherever_it_is_stopped(block):
    stops = 0
    for seed in range(100 * block, 100 * block + 100):
        rng, graph = np.random.default_rng(seed), solver_graph(seed, variables=7)
        truth, counter = Oracle.of_graph(graph).log_z, counter_for(graph, rng)
        while not counter.advance(int(rng.integers(1, 1500))):
            lower, upper = counter.bounds()
            claims.holds("a stopped search", {"lower": lower, "upper": upper, "estimate": None}, truth)
            stops += 1
        value = counter.log_z()
        bracket = {"lower": value - counter.margin(value), "upper": value + counter.margin(value), "estimate": None}
        claims.holds("a finished search", bracket, truth)
        assert (value == -math.inf) == (truth == -math.inf)
    assert stops > 100


@pytest.mark.parametrize("is_cramped", [False, True])
def test_search_agrees_with_elimination_where_it_learns_and_forgets(is_cramped):
    conflicts = 0
    for seed in range(25):
        rng = np.random.default_rng(seed)
        graph = banded(rng)
        truth, counter = list(exact.solve(Task(graph, wants="log_z")))[-1], counter_for(graph, rng, is_cramped)
        while not counter.advance(int(rng.integers(1, 100_000))):
            lower, upper = counter.bounds()
            assert lower <= truth.upper and truth.lower <= upper
        assert counter.log_z() == pytest.approx(truth.estimate, abs=1e-9)
        conflicts += counter.solver.trail.counts[CONFLICTS]
    assert conflicts > 100


def test_search_proves_that_there_is_no_state_beside_a_part_that_has_many():
    apart = np.where(np.eye(4), -np.inf, 0.0)
    pigeons = [(pair, apart) for pair in itertools.combinations(range(5), 2)]
    graph = Graph.from_factors([4] * 9, [*pigeons, *(((v, v + 1), apart) for v in range(5, 8))])
    with pytest.raises(ZeroProbability):
        list(search.solve(Task(graph)))


def test_search_closes_on_a_sum_that_rounding_moves():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        graph = Graph.from_factors([2] * 3, [((0, 1), [-np.inf, *rng.normal(size=3)])], 1e3 * rng.normal(size=6))
        step = list(search.solve(Task(graph, wants="log_z")))[-1]
        claims.holds("search", vars(step), Oracle.of_graph(graph).log_z)
        assert step.exact and step.upper - step.lower < 1e-8
