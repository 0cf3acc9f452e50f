import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies

import cumulant
from cumulant.auto import portfolio
from cumulant.model.graph import Beliefs, Graph
from cumulant.solving.steps import Allowance, Task
from cumulant.structure.symmetries import find_symmetry
from tests.enumeration import Truth, grid_edges
from tests.families import spins


def symmetric_graph(seed):
    """Random tables, each made constant on the orbits of one permutation; with zeros, huge weights and loose parts."""
    random = np.random.default_rng(seed)
    states, count = random.integers(2, 5), random.integers(2, 6)
    identity = np.arange(states)
    permutation = [np.roll(identity, 1), identity[::-1], np.r_[1, 0, identity[2:]]][random.integers(3)]

    def table(arity):
        values = random.normal(size=(states,) * arity) * random.choice([1, 50, 1e6])
        values[random.random(values.shape) < 0.1 * (arity > 1)] = -np.inf
        for _ in range(states):
            values = np.maximum(values, values[np.ix_(*[permutation] * arity)])
        return values

    scopes = [random.permutation(count)[: random.integers(2, 4)] for _ in range(random.integers(1, 7))]
    unary = np.concatenate([table(1) for _ in range(count)])
    return Graph.from_factors([states] * count, [(scope, table(len(scope))) for scope in scopes], unary)


@settings(max_examples=100)
@given(strategies.integers(0, 2**32))
def test_pinning_keeps_z_and_averaging_restores_the_beliefs(seed):
    graph = symmetric_graph(seed)
    truth, pinned = Truth(graph), find_symmetry(graph)
    if truth.possible:
        tilted = Truth(pinned.graph)
        assert abs(tilted.log_z - truth.log_z) <= pinned.margin(float(truth.log_z))
        beliefs = pinned.lift_beliefs(Beliefs(tilted.marginals, tilted.factor_marginals))
        assert beliefs.variables == pytest.approx(truth.marginals, abs=1e-7)
        assert beliefs.factors == pytest.approx(truth.factor_marginals, abs=1e-7)


@pytest.mark.parametrize("field", [1e-10, 1e-9])
def test_a_symmetry_that_is_nearly_true_pays_for_the_difference(field):
    graph = spins(grid_edges(2, 2), np.full(4, 5.0), np.full(4, field)).graph
    pinned = find_symmetry(graph)
    assert 1e-12 < abs(Truth(pinned.graph).log_z - Truth(graph).log_z) <= pinned.margin(20.0)


def test_a_flip_is_found_in_spins_of_0_and_1_but_not_in_a_field():
    edges, couplings = np.array(list(itertools.combinations(range(5), 2))), np.random.default_rng(0).normal(size=10)
    fields = -np.bincount(edges.ravel(), np.repeat(couplings, 2)) / 2
    graph = cumulant.ising(scale="log", domain="binary", fields=fields, edges=edges, couplings=couplings).graph
    assert [each.tolist() for each in find_symmetry(graph).generators] == [[1, 0]]
    assert find_symmetry(replace(graph, unary=graph.unary + 1e-3 * (np.arange(10) == 3))) is None


@pytest.mark.parametrize("states", [2, 5])
def test_the_lower_bound_counts_every_mode_of_a_cold_magnet(states):
    edges = grid_edges(12, 12)
    graph = cumulant.pairwise(
        scale="log", unary=np.zeros((144, states)), edges=edges, pairwise=6 * np.eye(states)
    ).graph
    steps = portfolio.solve(Task(graph, allowance=Allowance(2e6, seconds_left=lambda: 60.0)))
    step = next(step for step in steps if step.beliefs and step.lower > 6 * len(edges) + np.log(states) - 0.01)
    assert step.beliefs().variables == pytest.approx(1 / states)
    steps.close()


@pytest.mark.parametrize(("coupling", "correlation"), [(0.2, np.tanh(0.2)), (1.0, 0.9986)])
def test_bp_leaves_the_uniform_fixed_point_only_where_it_is_unstable(coupling, correlation):
    sites = np.arange(100).reshape(10, 10)
    edges = np.concatenate([np.stack([sites, np.roll(sites, 1, axis)], -1).reshape(-1, 2) for axis in (0, 1)])
    answer = cumulant.infer(spins(edges, np.full(200, coupling)), method="bethe", outputs=["means"])
    assert answer.diagnostics.stop == "converged"
    assert answer.means[:100] == pytest.approx(0, abs=1e-12)
    assert answer.means[100:] == pytest.approx(correlation, abs=1e-4)
    assert answer.diagnostics.errors == {"means": None}
