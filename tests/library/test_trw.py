import itertools

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cumulant.methods.trw import solver as trw
from cumulant.solving.pausing import finish
from cumulant.structure.couplings import effective_couplings
from cumulant.structure.forests import grow_mixture
from tests.enumeration import Truth, grid_edges, seeds, solver_graph
from tests.library.propagation import acyclic_part, random_forest, run, shared_table, shuffled, spin_glass

CYCLE = [(0, 1), (1, 2), (2, 3), (3, 0)]
FOUR_CYCLE = shared_table(np.zeros((4, 2)), CYCLE, np.array([[0, 0], [0, 1]]), [1, 1, 1, 3])


def torus(side):
    index = np.arange(side * side).reshape(side, side)
    return np.concatenate([np.stack([index, np.roll(index, 1, axis)], -1).reshape(-1, 2) for axis in (0, 1)])


def mixed_rho(graph, seed):
    rng = np.random.default_rng(seed)
    rho = np.zeros(graph.factor_count)
    for weight in rng.dirichlet(np.full(3, rng.choice([0.05, 1]))):
        rho[acyclic_part(graph, rng.permutation(graph.factor_count))] += weight
    return rho


def check_certificate(graph, steps):
    step = [step for step in steps if step.certificate][-1]
    certificate, whole = step.certificate(), Truth(graph)
    pieces = [Truth(piece) for piece in certificate.graphs]
    assert sum(certificate.weights) == 1
    assert all(len(acyclic_part(g, range(g.factor_count))) == g.factor_count for g in certificate.graphs)
    combined = certificate.weights @ np.array([piece.log_weights for piece in pieces])
    np.testing.assert_allclose(combined, whole.log_weights, rtol=1e-9, atol=1e-10 * graph.magnitude)
    value = float(sum(weight * piece.log_z for weight, piece in zip(certificate.weights, pieces, strict=True)))
    assert value == pytest.approx(steps[-1].upper, rel=1e-10, abs=1e-10 * graph.magnitude)


@settings(max_examples=150)
@given(seeds, st.sampled_from([1, 3, 40]), st.sampled_from(["default", "optimize", "given"]))
def test_every_step_is_an_upper_bound(seed, sweeps, choice):
    graph = solver_graph(seed)
    rho = {"default": None, "optimize": "optimize", "given": mixed_rho(graph, seed)}[choice]
    steps, truth = run(trw, graph, max_iterations=sweeps, rho=rho), Truth(graph)
    assert all(truth.log_z <= step.upper < np.inf for step in steps)
    assert steps[-1].iterations == sweeps or steps[-1].converged


@settings(max_examples=60)
@given(seeds, st.sampled_from([1, 30]))
def test_the_bound_without_explicit_forests(seed, sweeps):
    graph = solver_graph(seed, pairwise=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trw, "_ALWAYS_DECOMPOSED", -1)
        steps = run(trw, graph, max_iterations=sweeps, rho=mixed_rho(graph, seed))
    assert Truth(graph).log_z <= steps[-1].upper < np.inf


@settings(max_examples=40)
@given(seeds, st.sampled_from(["default", "optimize", "given"]))
def test_the_certificate_gives_the_bound(seed, choice):
    graph = solver_graph(seed, variables=5, strength=2, zeros=0.05)
    rho = {"default": None, "optimize": "optimize", "given": mixed_rho(graph, seed)}[choice]
    if Truth(graph).possible:
        check_certificate(graph, run(trw, graph, certificate=True, max_iterations=30, rho=rho))


@given(seeds)
def test_exact_on_a_forest(seed):
    graph = random_forest(seed)
    truth, last = Truth(graph), run(trw, graph, tolerance=1e-9, max_iterations=300)[-1]
    assert last.upper == pytest.approx(float(truth.log_z), rel=1e-11, abs=1e-11 * graph.magnitude)


def test_the_four_cycle():
    assert run(trw, FOUR_CYCLE, rho=np.full(4, 0.75))[-1].upper == pytest.approx(6.345062, abs=1e-6)
    steps = run(trw, FOUR_CYCLE, rho="optimize")
    assert steps[-1].converged
    assert steps[-1].upper == pytest.approx(6.338726, abs=1e-6)
    assert [step for step in steps if step.extras][-1].extras["rho"] == pytest.approx([0.54, 0.92, 0.54, 1], abs=0.01)


@pytest.mark.parametrize(
    "edges",
    [[(0, 1), (1, 2), (2, 0)], CYCLE, torus(2), torus(3), torus(40), list(itertools.combinations(range(30), 2))],
)
def test_uniform_rho_on_the_boundary(edges):
    graph = shuffled(spin_glass(edges, 0.3))
    rho = np.full(len(edges), (graph.variable_count - 1) / len(edges))
    inside, outside = run(trw, graph, rho=rho)[-1], run(trw, graph, rho=rho * (1 + 1e-9))
    assert inside.converged
    assert not inside.warnings
    assert all(step.upper == np.inf and step.warnings for step in outside)
    assert inside.upper == pytest.approx(outside[-1].estimate, rel=1e-6)


def test_a_certificate_for_the_boundary_of_a_torus():
    graph = spin_glass(torus(3), 1)
    check_certificate(graph, run(trw, graph, certificate=True, rho=np.full(18, 8 / 18)))


@given(seeds)
def test_the_check_agrees_with_listing_every_set(seed):
    rng = np.random.default_rng(seed)
    edges = np.array([rng.choice(6, 2, replace=False) for _ in range(rng.integers(3, 12))])
    eighths = rng.integers(0, rng.choice([5, 7, 9]), len(edges))
    sets = [chosen for size in range(2, 7) for chosen in itertools.combinations(range(6), size)]
    valid = all(eighths[np.isin(edges, chosen).all(axis=1)].sum() <= 8 * (len(chosen) - 1) for chosen in sets)
    last = run(trw, spin_glass(edges, 1), rho=eighths / 8, max_iterations=1)[-1]
    assert (last.upper < np.inf) == valid == (last.estimate is None) == (not last.warnings)


@pytest.mark.parametrize("rho", [[1, 1, 1, 0.9], [1e300, 0, 0, 0]])
def test_an_invalid_rho_gives_an_estimate(rho):
    steps = run(trw, FOUR_CYCLE, rho=np.array(rho, float), max_iterations=50)
    assert all(step.upper == np.inf and np.isfinite(step.estimate) and step.warnings for step in steps)


def test_triples_that_share_a_pair_cannot_share_a_forest():
    graph = shared_table(np.zeros((4, 2)), [(0, 1, 2), (1, 2, 3)], np.arange(8.0) % 3)
    assert run(trw, graph, rho=np.array([0.3, 0.7]))[-1].upper < np.inf
    assert run(trw, graph, rho=np.array([0.4, 0.7]))[-1].upper == np.inf


@settings(max_examples=40)
@given(seeds, st.sampled_from([4, 7, 33]), st.sampled_from([0.3, -2, 40, 1e4]))
@example(0, 33, 1e4)
def test_banded_tables(seed, states, weight):
    rng = np.random.default_rng(seed)
    distance = np.abs(np.subtract.outer(np.arange(states), np.arange(states)))
    table = rng.normal() - np.minimum(0.1 * distance, rng.choice([0.05, 0.25, 0.3, 9]))
    graph = shared_table(rng.normal(0, abs(weight), (3, states)), [(0, 1), (1, 2), (2, 0)], table, weight)
    assert Truth(graph).log_z <= run(trw, graph, max_iterations=5)[-1].upper
    chain = graph.with_factors(np.arange(2))
    upper, log_z = run(trw, chain, max_iterations=1)[-1].upper, Truth(chain).log_z
    assert log_z <= upper
    assert abs(weight) > 100 or upper == pytest.approx(float(log_z), abs=1e-9)


def test_a_strong_spin_glass_converges_in_few_sweeps():
    last = run(trw, spin_glass(grid_edges(100, 100), 2), max_iterations=400)[-1]
    assert last.converged


def test_a_dense_graph_is_covered():
    graph = spin_glass(list(itertools.combinations(range(60), 2)), 0.1)
    first = run(trw, graph, max_iterations=1)[0]
    assert first.extras["rho"].min() > 0
    assert run(trw, graph, max_iterations=1, rho=first.extras["rho"])[0].upper < np.inf


def test_a_large_shuffled_graph_answers_in_its_own_order():
    graph = spin_glass(np.stack([np.arange(110_000), np.arange(1, 110_001)], axis=1), 1)
    plain, mixed = (run(trw, g, threads=2)[-1] for g in (graph, shuffled(graph)))
    order = np.random.default_rng(0).permutation(graph.variable_count)
    assert mixed.upper == pytest.approx(plain.upper, rel=1e-12)
    np.testing.assert_allclose(
        mixed.beliefs().variables.reshape(-1, 2), plain.beliefs().variables.reshape(-1, 2)[order], atol=1e-5
    )


def test_rho_of_zero_settles():
    graph = spin_glass(CYCLE, 1)
    last = run(trw, graph, rho=np.zeros(len(CYCLE)), max_iterations=20_000)[-1]
    assert last.converged
    assert last.upper >= Truth(graph).log_z


def test_large_forests_keep_the_strong_edges_in_any_order():
    graph = spin_glass(sorted(grid_edges(250, 250), key=lambda edge: edge[1] - edge[0]), 1)
    first = finish(grow_mixture(graph, finish(effective_couplings(graph)), np.random.default_rng(0))).forests[0]
    assert np.abs(graph.weights[first]).mean() > 0.68  # the best forest has 0.72, and the rows alone 0.5
