import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cumulant
from cumulant.errors import BudgetTooSmall
from cumulant.methods.bethe import solver as bethe
from cumulant.model.graph import Beliefs, Graph
from cumulant.propagation import spins, tables
from cumulant.solving.steps import Allowance, Task
from cumulant.structure.bands import find_bands
from cumulant.structure.locality import localise
from tests.enumeration import Truth, grid_edges, seeds, solver_graph
from tests.library.propagation import SPIN_PRODUCT, random_forest, run, shared_table, shuffled, spin_glass

DISTANCE = np.abs(np.subtract.outer(np.arange(6), np.arange(6)))


def attractive_graph(seed):
    """Sums of products of variables, with implications as zeros or penalties, and some variables flipped."""
    rng = np.random.default_rng(seed)
    count, strength = int(rng.integers(2, 7)), rng.choice([0.3, 2, 30, 1e4])
    flipped, forbidden = rng.random(count) < 0.5, rng.choice([0, 0, -np.inf, -1e30])
    factors = []
    for _ in range(rng.integers(1, 9)):
        scope = rng.permutation(count)[: rng.choice([2, 2, 3, 4])]
        x = np.array(list(itertools.product([0, 1], repeat=len(scope)))) ^ flipped[scope]
        table = strength * (x @ rng.uniform(-1, 0.3, len(scope)) + rng.random() * x.prod(axis=1))
        table += strength * rng.random() * x[:, 0] * x[:, 1]
        if forbidden and rng.random() < 0.5:
            table[x[:, 0] > x[:, 1]] = forbidden
        factors.append((scope, table))
    return Graph.from_factors(np.full(count, 2), factors, strength * rng.uniform(-1, 1, 2 * count)), forbidden


@settings(max_examples=200)
@given(seeds)
def test_exact_on_a_forest(seed):
    graph = random_forest(seed)
    truth, last = Truth(graph), run(bethe, graph, wants="factor_beliefs")[-1]
    assert last.converged
    assert last.estimate == pytest.approx(float(truth.log_z), rel=1e-9, abs=1e-10 * graph.magnitude)
    if truth.log_z > -1e20:
        np.testing.assert_allclose(last.beliefs().variables, truth.marginals, atol=1e-6)
        np.testing.assert_allclose(last.beliefs().factors, truth.factor_marginals, atol=1e-6)


@settings(max_examples=150)
@given(seeds, st.sampled_from([1, 3, 40]), st.booleans())
def test_any_graph_has_finite_answers_and_no_false_bound(seed, sweeps, binary):
    graph = solver_graph(seed, binary=binary)
    steps, log_z = run(bethe, graph, wants="factor_beliefs", max_iterations=sweeps), Truth(graph).log_z
    assert all(step.lower <= log_z and np.isfinite(step.estimate) for step in steps)
    assert steps[-1].beliefs().factors.sum() == pytest.approx(graph.factor_count)


@settings(max_examples=150)
@given(seeds, st.sampled_from([1, 3, 60]))
def test_a_lower_bound_on_attractive_models(seed, sweeps):
    graph, forbidden = attractive_graph(seed)
    steps, log_z = run(bethe, graph, max_iterations=sweeps, tolerance=1e-10), Truth(graph).log_z
    assert all(step.lower <= log_z for step in steps)
    if not forbidden or (graph.is_pairwise and forbidden == -np.inf):
        assert steps[-1].lower > -np.inf
    if not forbidden and steps[-1].converged:
        assert steps[-1].lower == pytest.approx(steps[-1].estimate, abs=1e-8 * graph.magnitude)


@pytest.mark.parametrize("couplings", [[1, 1, -1], [-1, -1, -1], [1, 1, -1e-7]])
def test_no_bound_on_a_frustrated_cycle(couplings):
    graph = shared_table(np.zeros((3, 2)), [(0, 1), (1, 2), (2, 0)], SPIN_PRODUCT, couplings)
    assert run(bethe, graph)[-1].lower == -np.inf


def test_no_bound_where_zeros_hide_a_repulsion():
    table = np.full(8, -np.inf)
    table[[0b001, 0b010, 0b100]] = 0
    assert run(bethe, shared_table(np.zeros((3, 2)), [(0, 1, 2)], table))[-1].lower == -np.inf


def test_no_bound_beyond_two_states():
    assert run(bethe, shared_table(np.zeros((3, 3)), [(0, 1), (1, 2), (2, 0)], np.eye(3)))[-1].lower == -np.inf


def fast_path_graphs():
    rng = np.random.default_rng(0)
    edges, unary = grid_edges(13, 13), rng.normal(size=(169, 6))
    weights = rng.uniform(-0.5, 0.5, len(edges))
    triples = np.array([rng.choice(169, 3, replace=False) for _ in range(150)])
    return {
        "spins": spin_glass(edges, 0.6),
        "skewed spins": shared_table(unary[:, :2], edges, rng.normal(size=(2, 2)), weights),
        "potts": shared_table(unary, edges, DISTANCE == 0, weights),
        "truncated linear": shared_table(unary, edges, -np.minimum(DISTANCE, 2.5), weights),
        "shared": shared_table(unary, edges, rng.normal(0, 0.4, (6, 6))),
        "own": shared_table(unary, edges, rng.normal(size=(6, 6)), weights),
        "triples": shared_table(unary[:, :3], triples, np.log(rng.random(27)) / 2, weights[:150] + 0.5),
        "zeros": shared_table(unary, edges, np.where(DISTANCE == 0, -np.inf, 0)),
    }


@pytest.mark.parametrize("name", fast_path_graphs())
def test_each_fast_path_agrees_with_logarithms(name, monkeypatch):
    graph = fast_path_graphs()[name]
    fast = run(bethe, graph, wants="factor_beliefs", tolerance=1e-10)[-1]
    monkeypatch.setattr(spins, "suits", lambda graph: False)
    monkeypatch.setattr(tables, "WIDEST_SPREAD", -1)
    monkeypatch.setattr("cumulant.structure.bands._FEWEST_STATES", 99)
    slow = run(bethe, graph, wants="factor_beliefs", tolerance=1e-10)[-1]
    assert fast.estimate == pytest.approx(slow.estimate, abs=1e-8)
    np.testing.assert_allclose(fast.beliefs().factors, slow.beliefs().factors, atol=1e-8)


@pytest.mark.parametrize(
    ("table", "reach"),
    [
        (DISTANCE == 0, 1),
        (DISTANCE > 0, 1),
        (3 - 0.1 * np.minimum(DISTANCE, 3), 3),
        (-np.minimum(DISTANCE, 2.5), 3),
        (np.log(0.7**DISTANCE), 5),
        (-np.minimum(DISTANCE**2, 9), 0),
        (-np.minimum(DISTANCE, 3) + 1e-7 * np.eye(6, k=2), 0),
        (np.where(DISTANCE > 2, -np.inf, 0), 0),
    ],
)
def test_bands_are_recognised(table, reach):
    assert find_bands(shared_table(np.zeros((2, 6)), [(0, 1)], table)).reach.tolist() == [reach]


@pytest.mark.parametrize("arity", [2, 3])
def test_threads_repeat_themselves_and_agree_with_one(arity):
    rng = np.random.default_rng(1)
    scopes = (rng.integers(40_000, size=(60_000, 1)) + rng.integers(1, 13_000, (60_000, arity)).cumsum(1)) % 40_000
    graph = shared_table(rng.normal(size=(40_000, 2)), scopes, rng.normal(0, 0.3, 2**arity))
    one, three, again = (run(bethe, graph, threads=threads)[-1].beliefs().variables for threads in (1, 3, 3))
    assert np.array_equal(three, again)
    np.testing.assert_allclose(one, three, atol=1e-6)


def test_a_star_with_many_leaves():
    leaves = 20_000
    edges = np.stack([np.zeros(leaves), np.arange(1, leaves + 1)], axis=1)
    last = run(bethe, shared_table(np.zeros((leaves + 1, 3)), edges, np.log([[1, 2, 3], [3, 2, 1], [1, 1, 1]])))[-1]
    assert last.estimate == pytest.approx(leaves * np.log(6) + np.log(2), rel=1e-12)


def test_too_little_memory_is_refused():
    with pytest.raises(BudgetTooSmall):
        next(bethe.solve(Task(spin_glass(grid_edges(50, 50), 1), allowance=Allowance(memory=1e4))))


@settings(max_examples=40)
@given(seeds)
def test_renumbering_changes_no_marginal(seed):
    graph = solver_graph(seed, zeros=0, strength=1)
    near, truth = localise(graph), Truth(graph)
    there = Truth(near.graph)
    lifted = near.lift_beliefs(Beliefs(there.marginals, there.factor_marginals))
    np.testing.assert_allclose(lifted.variables, truth.marginals, atol=1e-12)
    np.testing.assert_allclose(lifted.factors, truth.factor_marginals, atol=1e-12)


def test_renumbering_brings_neighbours_together():
    ends = localise(shuffled(spin_glass(grid_edges(50, 50), 1))).graph.scopes.reshape(-1, 2)
    assert np.ptp(ends, axis=1).max() <= 200


def test_a_large_shared_table_passes_by_matrix_products(monkeypatch):
    rng, edges = np.random.default_rng(0), [[v, (v + 1) % 40] for v in range(40)]
    model = cumulant.pairwise(
        scale="log", unary=rng.normal(size=(40, 50)), edges=edges, pairwise=rng.normal(size=(50, 50))
    )
    question = {"method": {"name": "bethe", "tolerance": 1e-10}, "outputs": ["belief_arrays"]}
    by_products = cumulant.infer(model, **question)
    monkeypatch.setattr(tables, "_MATRIX_STATES", 1000)
    by_loops = cumulant.infer(model, **question)
    assert by_products.log_z.estimate == pytest.approx(by_loops.log_z.estimate, abs=1e-8)
    assert np.allclose(by_products.belief_arrays, by_loops.belief_arrays, atol=1e-8)
