import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings, strategies

import cumulant
from benchmarks.families import lattice
from cumulant.methods.boundary import solver
from cumulant.solving.steps import Allowance, Task
from tests.enumeration import Truth, grid_edges, solver_graph
from tests.families import spins


def reports(graph):
    return [step for step in solver.solve(Task(graph, wants="factor_beliefs")) if step.has_news]


@settings(max_examples=60)
@given(strategies.integers(0, 2**32), strategies.sampled_from([1.0, 3.0]))
def test_a_small_graph_of_any_shape_is_contracted_exactly(seed, strength):
    graph = solver_graph(seed, strength=strength)
    truth = Truth(graph)
    if truth.possible and solver.applies(Task(graph)):
        for last in reports(graph)[-1:]:
            assert abs(last.estimate - truth.log_z) <= last.error
            assert last.beliefs().variables == pytest.approx(truth.marginals, abs=last.belief_error)
            assert last.beliefs().factors == pytest.approx(truth.factor_marginals, abs=10 * last.belief_error)


def models():
    random, edges = np.random.default_rng(0), lattice(16)
    shuffled = random.permutation(256)[edges[random.random(len(edges)) < 0.9]]
    yield spins(shuffled, random.uniform(-2, 2, len(shuffled)), random.uniform(-0.5, 0.5, 256))
    yield spins(lattice(8, wraps=True), random.uniform(-1, 1, 128), random.uniform(-0.2, 0.2, 64))
    yield cumulant.pairwise(
        scale="potential", unary=random.uniform(1, 2, (81, 3)), edges=lattice(9), pairwise=1 - np.eye(3)
    )


@pytest.mark.parametrize("model", list(models()), ids=["diluted glass", "torus", "colouring"])
def test_each_bond_is_within_its_error_of_the_truth(model):
    truth = cumulant.infer(model, method="exact", outputs=["belief_arrays"], budget=cumulant.Budget(60))
    steps = reports(model.graph)
    assert steps[-1].converged
    for step in steps:
        assert abs(step.estimate - truth.log_z.estimate) <= step.error
        assert np.abs(step.beliefs().variables - np.ravel(truth.belief_arrays)).max() <= step.belief_error


def test_a_cube_is_left_to_other_methods():
    assert reports(spins(lattice(8, 3), np.full(1344, 0.2)).graph) == []


def test_a_cold_lattice_whose_every_bond_loses_the_same_states_says_so():
    unary = 6 * np.random.default_rng(0).normal(size=(256, 2))
    model = cumulant.pairwise(scale="log", unary=unary, edges=grid_edges(16, 16), pairwise=8 * np.eye(2))
    truth = cumulant.infer(model, method="exact", outputs=["belief_arrays"], budget=cumulant.Budget(60))
    step = next(step for step in solver.solve(Task(model.graph)) if step.has_news)
    assert abs(step.estimate - truth.log_z.estimate) <= step.error
    assert np.abs(step.beliefs().variables - np.ravel(truth.belief_arrays)).max() <= step.belief_error


@pytest.mark.parametrize("megabytes", [5, 12])
def test_a_lattice_with_diagonals_keeps_to_its_memory(megabytes):
    sites = np.arange(24 * 24).reshape(24, 24)
    diagonals = [np.c_[rows[:-1, :-1].ravel(), rows[1:, 1:].ravel()] for rows in (sites, sites[::-1])]
    edges = np.concatenate([grid_edges(24, 24), *diagonals])
    graph = spins(edges, np.full(len(edges), 0.19)).graph
    reports(spins(lattice(3), np.ones(12)).graph)  # loads the kernels
    tracemalloc.start()
    list(solver.solve(Task(graph, allowance=Allowance(megabytes * 1e6))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < megabytes * 1e6
