import numpy as np
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.belief_bounds import boxes, marginals
from cumulant.model.conditioning import condition
from cumulant.solving.steps import Allowance
from tests.enumeration import Truth, grid_edges, seeds, solver_graph


def narrowest(graph, variables=None, check=lambda lower, upper: None):
    variables = np.arange(graph.variable_count, dtype=np.int32) if variables is None else variables
    for lower, upper in marginals.bound_marginals(graph, variables, Allowance(threads=2)):
        check(lower, upper)
    return lower, upper


def check_every_step(graph):
    truth = Truth(graph)
    if not truth.possible:
        return narrowest(graph)
    exact = truth.marginals
    error = 1e-14 + 1e-18 * (graph.magnitude + abs(float(truth.log_z)))  # of the enumeration itself

    def check(lower, upper):
        assert (lower <= exact * (1 + error) + (error > 1)).all() and (exact * (1 - error) <= upper).all()

    return narrowest(graph, check=check)


@settings(max_examples=300)
@given(seeds)
def test_bounds_hold_on_any_graph(seed):
    check_every_step(solver_graph(seed))


@settings(max_examples=100)
@given(seeds)
def test_bounds_hold_with_wide_factors_over_binary_variables(seed):
    check_every_step(solver_graph(seed, variables=8, binary=True, pairwise=False, strength=1))


@settings(max_examples=50)
@given(seeds)
def test_both_trees_close_on_a_binary_pairwise_graph(seed):
    graph = solver_graph(seed, variables=7, binary=True, pairwise=True, zeros=0, strength=1)
    lower, upper = check_every_step(graph)
    assert (upper - lower).max() < 1e-8
    lower, upper = np.zeros(14), np.ones(14)
    walker = boxes.prepare(graph, Allowance()).walker(np.arange(7, dtype=np.int32), 0.0, lower, upper)
    while walker(7):  # pauses everywhere
        pass
    assert lower == pytest.approx(Truth(graph).marginals, abs=1e-8) == upper


def test_a_weak_potts_grid_gets_narrow_bounds():
    rng = np.random.default_rng(0)
    model = cumulant.pairwise(
        unary=rng.normal(size=(9, 3)), edges=grid_edges(3, 3), pairwise=0.3 * np.eye(3), scale="log"
    )
    lower, upper = check_every_step(condition(model.graph).graph)
    assert (upper - lower).max() < 0.002


def test_a_star_with_many_leaves_does_not_underflow():
    leaves = 3000
    edges = np.stack([np.zeros(leaves, int), np.arange(1, leaves + 1)], axis=1)
    model = cumulant.ising(
        fields=[0.5] + [0] * leaves, edges=edges, couplings=np.ones(leaves), scale="log", domain="spin"
    )
    lower, upper = narrowest(condition(model.graph).graph, np.zeros(1, np.int32))
    assert lower[1] <= 1 / (1 + np.exp(-1)) <= upper[1] < lower[1] + 1e-6
