import itertools

import numpy as np
import pytest
from hypothesis import given, settings

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.methods.bethe import solver as bethe
from cumulant.methods.kikuchi import solver as kikuchi
from cumulant.methods.kikuchi.regions import by_size, close, short_cycles
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance, Task
from tests.enumeration import Truth, grid_edges, seeds, solver_graph
from tests.library.propagation import random_forest, run, shuffled, spin_glass


def as_sets(rows):
    return [frozenset(row[row >= 0].tolist()) for row in rows]


def check_exact(graph, **options):
    truth, last = Truth(graph), run(kikuchi, graph, wants="factor_beliefs", tolerance=1e-10, **options)[-1]
    assert last.converged
    assert last.estimate == pytest.approx(float(truth.log_z), abs=1e-7)
    np.testing.assert_allclose(last.beliefs().variables, truth.marginals, atol=1e-7)
    np.testing.assert_allclose(last.beliefs().factors, truth.factor_marginals, atol=1e-7)


@pytest.mark.parametrize("coupling", [0.5, 3, 10])
def test_plaquettes_are_exact_on_a_ladder(coupling):
    check_exact(shuffled(spin_glass(grid_edges(2, 6), coupling)))


@settings(max_examples=40)
@given(seeds)
def test_one_region_is_exact(seed):
    graph = solver_graph(seed)
    if Truth(graph).possible and graph.magnitude < 1e5 and Truth(graph).log_z > -1e5:
        check_exact(graph, regions=[np.arange(graph.variable_count)])


@settings(max_examples=60)
@given(seeds)
def test_exact_on_a_forest(seed):
    graph = random_forest(seed)
    if graph.magnitude < 300 and Truth(graph).log_z > -300:
        check_exact(graph)


def test_with_no_regions_it_is_bethe():
    graph = spin_glass(grid_edges(4, 4), 0.7)
    assert run(kikuchi, graph, regions=[])[-1].estimate == pytest.approx(run(bethe, graph)[-1].estimate, abs=1e-8)


def test_it_converges_where_bp_oscillates():
    graph = spin_glass(grid_edges(14, 14), 3, 0.1)
    assert not run(bethe, graph, max_iterations=300, damping=0.0)[-1].converged
    assert run(kikuchi, graph, max_iterations=1000)[-1].converged


def test_it_stays_near_the_truth_on_a_complete_graph():
    graph = spin_glass(list(itertools.combinations(range(12), 2)), 0.2)
    assert run(kikuchi, graph)[-1].estimate == pytest.approx(float(Truth(graph).log_z), abs=0.05)


@settings(max_examples=80)
@given(seeds)
def test_any_graph_has_finite_answers(seed):
    graph = solver_graph(seed)
    try:
        last = run(kikuchi, graph, wants="factor_beliefs", max_iterations=20)[-1]
    except ZeroProbability:
        assert not Truth(graph).possible
    else:
        assert np.isfinite(last.estimate)
        assert last.beliefs().factors.sum() == pytest.approx(graph.factor_count)


@settings(max_examples=60)
@given(seeds)
def test_regions_are_closed_and_count_everything_once(seed):
    rng, graph = np.random.default_rng(seed), solver_graph(seed, variables=8, binary=True, zeros=0)
    chosen = [rng.choice(8, rng.integers(1, 6)) for _ in range(5)]
    regions = finish(close(graph, by_size(chosen), Allowance()))
    outer, inner = as_sets(regions.outer), as_sets(regions.inner)
    assert not any(one <= other for one, other in itertools.permutations(outer, 2))
    closure = set(outer)
    for _ in range(5):
        closure |= {one & other for one in closure for other in closure}
    assert set(inner) == closure - set(outer) - {frozenset()}
    numbers = dict.fromkeys(outer, 1) | dict(zip(inner, regions.counting, strict=True))
    assert all(sum(number for other, number in numbers.items() if region <= other) == 1 for region in inner)


def test_the_default_regions_of_a_grid_are_its_plaquettes():
    triangles, squares = finish(short_cycles(spin_glass(grid_edges(5, 6), 1), Allowance()))
    corners = [6 * row + column for row in range(4) for column in range(5)]
    assert len(triangles) == 0
    assert sorted(as_sets(squares), key=min) == [{v, v + 1, v + 6, v + 7} for v in corners]


def test_too_many_cycles_or_too_large_a_region_is_refused():
    dense = spin_glass([(i, 300 + j) for i in range(300) for j in range(300)], 0.1)
    with pytest.raises(BudgetTooSmall):
        list(kikuchi.solve(Task(dense)))
    with pytest.raises(BudgetTooSmall):
        run(kikuchi, dense, regions=[np.arange(100)])


def test_it_converges_quickly_on_a_strongly_coupled_grid():
    assert run(kikuchi, spin_glass(grid_edges(20, 20), 2), max_iterations=120)[-1].converged
