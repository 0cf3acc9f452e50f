"""Mini-buckets, the quadratic bound and importance sampling, against enumeration and at every step."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.methods.dense_spins import quadratic, summing
from cumulant.methods.importance import solver as importance
from cumulant.methods.mini_bucket import solver as mini_bucket
from cumulant.methods.mini_bucket.growth import Search
from cumulant.methods.mini_bucket.partition import Style
from cumulant.methods.mini_bucket.regions import in_order, make_plan
from cumulant.methods.mini_bucket.relaxation import PLAIN, Manner, Relaxation
from cumulant.methods.semidefinite import solver as semidefinite
from cumulant.model.graph import Graph
from cumulant.solving.driver import Solution
from cumulant.solving.options import Options
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance, Task
from cumulant.structure import influence
from cumulant.structure.spin_form import is_dense
from tests.enumeration import Truth, grid_edges, seeds, solver_graph
from tests.lanes import upper_lane

SPIN = np.array([1.0, -1, -1, 1])
manners = strategies.builds(Manner, strategies.booleans(), strategies.booleans())


def spin_glass(edges, strength, seed=0):
    rng, count = np.random.default_rng(seed), int(np.max(edges)) + 1
    factors = [(edge, strength * rng.normal() * SPIN) for edge in edges]
    return Graph.from_factors([2] * count, factors, 0.3 * rng.normal(size=2 * count))


def complete(count):
    return list(itertools.combinations(range(count), 2))


def checked(steps, truth, most=400):
    """What the steps came to, once each is found to hold the truth. None if they proved Z = 0."""
    solution = Solution()
    try:
        for step in itertools.islice(steps, most):
            assert step.lower <= truth.log_z <= step.upper
            solution.absorb(step)
    except ZeroProbability:
        assert not truth.possible
        return None
    return solution


def relaxed(graph, order, bits, style, i_bound=None, manner=PLAIN):
    ordered = finish(in_order(graph, order, finish(influence.strengths(graph)), np.ones(len(order))))
    relaxation = Relaxation(finish(make_plan(ordered, bits, style, math.inf, i_bound)), True, manner)
    finish(relaxation.start())
    return relaxation


@settings(max_examples=300, deadline=None)
@given(seeds, strategies.integers(0, 3))
def test_every_step_bounds_the_truth(seed, i_bound):
    graph = solver_graph(seed, variables=7)
    truth = Truth(graph)
    task = Task(graph, Options(i_bound=i_bound, max_iterations=12), wants="factor_beliefs")
    solution = checked(mini_bucket.solve(task), truth)
    if solution is not None:
        beliefs = solution.beliefs()
        assert np.isfinite(beliefs.variables).all() and np.isfinite(beliefs.factors).all()
        assert np.add.reduceat(beliefs.variables, graph.state_start[:-1]) == pytest.approx(1, abs=1e-4)


@settings(max_examples=200, deadline=None)
@given(seeds, strategies.floats(0, 6), strategies.sampled_from([1e-6, 0.01, 0.3]), manners)
def test_any_order_overlap_and_manner_bounds_the_truth(seed, bits, overlap, manner):
    graph = solver_graph(seed, variables=8)
    truth, order = Truth(graph), np.random.default_rng(seed).permutation(graph.variable_count).astype(np.int32)
    relaxation = relaxed(graph, order, bits, Style(overlap=overlap, lead=1.0), manner=manner)
    if truth.possible:
        for _ in range(8):
            assert finish(relaxation.forward()) >= truth.log_z
            finish(relaxation.backward())


@settings(max_examples=100, deadline=None)
@given(seeds)
def test_unsplit_regions_give_the_true_value_and_marginals(seed):
    graph = solver_graph(seed, variables=8, strength=2.0)
    truth, order = Truth(graph), np.random.default_rng(seed).permutation(graph.variable_count).astype(np.int32)
    if truth.possible:
        relaxation = relaxed(graph, order, 18, Style())
        assert 0 <= finish(relaxation.forward()) - truth.log_z < 1e-9
        finish(relaxation.backward())
        assert relaxation.beliefs.variables == pytest.approx(truth.marginals, abs=1e-5)
        assert relaxation.beliefs.factors == pytest.approx(truth.factor_marginals, abs=1e-5)


@settings(max_examples=60, deadline=None)
@given(seeds, strategies.sampled_from([mini_bucket.solve, upper_lane]))
def test_growth_ends_exact(seed, solve):
    graph = solver_graph(seed)
    truth = Truth(graph)
    if (solution := checked(solve(Task(graph)), truth)) is not None:
        assert solution.bracket.exact
        if graph.magnitude < 1e3:
            assert solution.beliefs().variables == pytest.approx(truth.marginals, abs=1e-9)


def test_width_one_reaches_the_best_tree_reweighted_bound_of_a_cycle():
    tables = [([i, (i + 1) % 4], [0, 0, 0, coupling]) for i, coupling in enumerate([1, 1, 1, 3])]
    graph = Graph.from_factors([2] * 4, tables)
    solution = checked(mini_bucket.solve(Task(graph, Options(i_bound=1))), Truth(graph))
    assert 6.338726 - 1e-6 < solution.bracket.upper < 6.3451 and not solution.bracket.exact


def test_wider_messages_tighten_until_exact():
    graph = spin_glass(grid_edges(4, 4), 1.0)
    truth = Truth(graph)
    brackets = [checked(mini_bucket.solve(Task(graph, Options(i_bound=i))), truth).bracket for i in (1, 2, 3, 4)]
    assert all(wide.upper < narrow.upper for narrow, wide in itertools.pairwise(brackets))
    assert [bracket.exact for bracket in brackets] == [False, False, False, True]


def test_a_variable_may_have_hundreds_of_regions():
    leaves = 300
    graph = spin_glass([(0, leaf) for leaf in range(1, leaves + 1)], 0.02)
    unary = graph.unary.reshape(-1, 2)
    sums = np.logaddexp.reduce(graph.entries().reshape(-1, 2, 2) + unary[1:, None, :], axis=2).sum(axis=0)
    relaxation = relaxed(graph, np.arange(leaves + 1, dtype=np.int32), 2, Style(), i_bound=1)
    assert relaxation.regions.region_start[1] == leaves
    for _ in range(5):
        assert 0 < finish(relaxation.forward()) - np.logaddexp.reduce(sums + unary[0]) < 20
        finish(relaxation.backward())


def test_too_little_memory_is_refused():
    task = Task(spin_glass(grid_edges(30, 30), 1.0), Options(i_bound=3), Allowance(memory=1e4))
    with pytest.raises(BudgetTooSmall):
        list(mini_bucket.solve(task))


@settings(max_examples=100, deadline=None)
@given(seeds, strategies.sampled_from([1, 2, None]))
def test_maxima_are_bounded(seed, i_bound):
    graph = solver_graph(seed, variables=6, strength=2.0)
    truth, marked = Truth(graph), np.random.default_rng(seed).random(graph.variable_count) < (0.5, 2)[seed % 2]
    if truth.possible:
        joint = truth.joint(np.flatnonzero(marked))
        largest = float(truth.log_z) + math.log(joint.max())
        steps = list(mini_bucket.maximise(Task(graph, Options(i_bound=i_bound)), marked))
        assert min(step.upper for step in steps) >= largest - 1e-13
        if i_bound is None:
            last = [step for step in steps if step.extras][-1]
            assert last.upper == pytest.approx(largest, abs=1e-8)
            assert joint[tuple(last.extras["row"][marked])] == pytest.approx(joint.max())


@settings(max_examples=60, deadline=None)
@given(seeds, strategies.sampled_from([0.01, 0.3, 3.0, 1e4]), strategies.booleans())
def test_the_quadratic_bound_holds_as_spins_are_fixed(seed, strength, in_blocks):
    rng = np.random.default_rng(seed)
    factors = [(rng.permutation(9)[:2], strength * rng.normal(size=4)) for _ in range(40)]
    graph = replace(
        Graph.from_factors([2] * 9, factors, rng.normal(size=18)), weights=rng.normal(size=40), constant=2.0
    )
    assert is_dense(graph, Allowance())
    with pytest.MonkeyPatch.context() as patch:
        if in_blocks:
            patch.setattr(summing, "_SMALL", 2)
            patch.setattr(summing, "_BLOCK", 2)
        dense = quadratic.Quadratic(graph, Allowance())
        checked(itertools.chain(dense.tighten(), dense.branch()), Truth(graph), 150)
    assert math.isfinite(dense.best)


def test_the_quadratic_bound_is_close_for_weak_couplings_in_blocks_or_not(monkeypatch):
    graph = spin_glass(complete(14), 0.7 / math.sqrt(14))
    truth = Truth(graph)
    whole = checked(quadratic.Quadratic(graph, Allowance()).tighten(), truth).bracket.upper
    monkeypatch.setattr(summing, "_SMALL", 3)
    monkeypatch.setattr(summing, "_BLOCK", 3)
    dense = quadratic.Quadratic(graph, Allowance())
    assert checked(dense.tighten(), truth).bracket.upper == pytest.approx(whole)
    assert whole - truth.log_z < 0.4
    assert checked(dense.branch(), truth, 60).bracket.upper - truth.log_z < 0.8 * (whole - truth.log_z)


@pytest.mark.parametrize("edges", [complete(16), list(itertools.product(range(5), range(5, 16)))])
def test_the_quadratic_bound_stays_near_the_best_state_in_the_cold(edges):
    graph = spin_glass(edges, 30.0)
    truth, dense = Truth(graph), quadratic.Quadratic(graph, Allowance())
    assert checked(dense.tighten(), truth).bracket.upper < 1.25 * truth.log_z
    assert checked(dense.branch(), truth, 5000).bracket.upper < 1.05 * truth.log_z


@pytest.mark.parametrize("first_rank", [4, 48])
def test_the_semidefinite_bound_finds_the_best_state_of_a_cold_clique(first_rank, monkeypatch):
    monkeypatch.setattr(semidefinite, "_FIRST_RANK", first_rank)
    monkeypatch.setattr(semidefinite, "_SPARE_RANK", first_rank)
    rng = np.random.default_rng(0)
    graph = Graph.from_factors([6] * 6, [(pair, 30 * rng.normal(size=36)) for pair in complete(6)])
    truth = Truth(graph)
    bounds = (step.upper for step in semidefinite.solve(Task(graph)) if step.has_news)
    assert truth.log_z <= min(itertools.islice(bounds, 25)) < 1.01 * truth.log_z


@settings(max_examples=60, deadline=None)
@given(seeds, strategies.integers(1, 2))
def test_importance_intervals_hold_the_truth(seed, i_bound):
    graph = solver_graph(seed, variables=7)
    truth = Truth(graph)
    options = Options(i_bound=i_bound, max_iterations=2, confidence=1 - 1e-6, seed=seed)
    if (solution := checked(importance.solve(Task(graph, options)), truth)) is not None:
        interval = solution.extras["log_z_interval"]
        assert interval["lower"] <= truth.log_z <= interval["upper"]


def test_importance_corrects_the_beliefs_of_a_narrow_proposal():
    graph = spin_glass(grid_edges(3, 4), 0.8)
    truth = Truth(graph)
    task = Task(graph, Options(i_bound=1, max_iterations=30), wants="factor_beliefs")
    solution = checked(importance.solve(task), truth)
    interval = solution.extras["log_z_interval"]
    assert interval["upper"] - interval["lower"] < 0.1 < solution.bracket.upper - truth.log_z
    assert solution.bracket.estimate == pytest.approx(float(truth.log_z), abs=0.02)
    assert solution.beliefs().variables == pytest.approx(truth.marginals, abs=0.015)
    assert solution.beliefs().factors == pytest.approx(truth.factor_marginals, abs=0.015)


def test_intervals_keep_their_confidence_under_optional_stopping():
    rng, empty, misses = np.random.default_rng(0), Graph.from_factors([], []), 0
    for _ in range(100):
        tally, missed = importance.Tally(np.zeros(0)), False
        for _ in range(20):
            tally.add(empty, np.zeros((50, 0), np.int32), np.log(np.where(rng.random(50) < 0.1, 1.0, 0.01)))
            lower, upper = tally.interval(0.0, 0.8)
            missed |= not lower <= math.log(0.109) <= upper
        misses += missed
        assert upper - lower < 1
    assert misses <= 20


def test_a_proposal_repeats_and_its_weights_stay_under_the_bound():
    graph = spin_glass(complete(24), 0.3)
    searches = [Search(Task(graph)) for _ in range(2)]
    proposals = [finish(each.begin(finish(mini_bucket.choose(each, 2e5)))) for each in searches]
    for search, proposal in zip(searches, proposals, strict=True):
        list(search.tighten(proposal, 10))
    (rows, log_q), (again, _) = (finish(each.draw(500, np.random.default_rng(1))) for each in proposals)
    log_weights = graph.log_weights(rows) - log_q
    assert proposals[0].plan.is_split and (rows == again).all()
    assert log_weights.max() <= proposals[0].bound + 1e-5
