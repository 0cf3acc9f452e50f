import itertools

import numpy as np
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.auto import heavy_states
from cumulant.exact import solver as exact
from cumulant.methods.few_labels import solver
from cumulant.methods.few_labels.merging import Merging
from cumulant.model.graph import Graph
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance, Task
from tests.enumeration import Truth, grid_edges, seeds


def side_chains(rng, count, labels, edges, clash=-13.8, spread=4.0):
    states = rng.integers(2, labels + 1, count)
    shapes = [states[list(edge)] for edge in edges]
    tables = [np.where(rng.random(shape) < 0.15, clash, 0.3 * rng.normal(size=shape)) for shape in shapes]
    for table in tables:
        table[0, 0] = 0.0
    return Graph.from_factors(states, zip(edges, tables, strict=True), spread * rng.normal(size=states.sum()))


@settings(max_examples=60)
@given(seeds)
def test_a_merged_label_outweighs_its_parts_in_every_state(seed):
    rng = np.random.default_rng(seed)
    edges = [rng.permutation(4)[:2] for _ in range(6)]
    graph = side_chains(rng, 4, 5, edges, clash=[-13.8, -np.inf, -1e9][seed % 3], spread=2.0)
    merging, truth = Merging(graph), Truth(graph)
    for _ in range(1 + seed % 4):
        finish(merging.sweep(np.log(rng.choice([1e-3, 0.1, 0.5], 4))))
    merged, places, margin = merging.merged()
    kept_before = np.cumsum(~merging.is_merged) - ~merging.is_merged
    at = graph.state_start[:-1] + truth.rows
    rows = np.where(merging.is_merged[at], merged.states - 1, kept_before[at] - kept_before[graph.state_start[:-1]])
    images, image_of = np.unique(rows, axis=0, return_inverse=True)
    sums = np.full(len(images), -np.inf)
    np.logaddexp.at(sums, image_of.ravel(), truth.log_weights)
    assert (sums <= merged.log_weights(images) + margin).all()
    assert (places >= 0).sum() == np.logical_or.reduceat(merging.is_merged, graph.state_start[:-1]).sum()


def test_the_bracket_closes_on_a_packing_of_side_chains():
    graph = side_chains(np.random.default_rng(0), 24, 25, grid_edges(3, 8), spread=6.0)
    truth = list(exact.solve(Task(graph)))[-1]
    steps = solver.solve(Task(graph, allowance=Allowance(seconds_left=lambda: 1000.0)))
    step = next(step for step in steps if step.beliefs and step.error < 1e-4)
    assert step.estimate <= truth.upper <= step.estimate + step.error + 1e-9
    assert np.abs(step.beliefs().variables - truth.beliefs().variables).max() <= step.belief_error


def test_the_lower_bound_is_summed_where_the_kept_labels_are_independent():
    rng = np.random.default_rng(0)
    table = -9.0 * (rng.random((12, 12)) < 0.3) * (np.arange(12) >= 2)
    factors = [(edge, table) for edge in itertools.combinations(range(40), 2)]
    graph = Graph.from_factors([12] * 40, factors, np.tile([0.0, 0.0, *[-20.0] * 10], 40))
    task = Task(graph, allowance=Allowance(seconds_left=lambda: 10.0), wants="factor_beliefs")
    assert next(step for step in solver.solve(task) if step.has_news).lower == pytest.approx(40 * np.log(2))


def test_the_heaviest_state_of_a_cold_glass_is_a_lower_bound_and_is_shared():
    rng, edges = np.random.default_rng(0), grid_edges(12, 12)
    couplings, fields = rng.uniform(-15, 15, len(edges)), rng.uniform(-1, 1, 144)
    model = cumulant.ising(fields=fields, edges=edges, couplings=couplings, scale="log", domain="spin")
    task, best = Task(model.graph, allowance=Allowance(seconds_left=lambda: 1000.0)), cumulant.map(model)
    lower = max(step.lower for step in itertools.islice(heavy_states.solve(task), 10**6))
    assert best.log_weight.exact and lower == pytest.approx(best.log_weight.lower, abs=1e-6)
    assert task.findings.state.tolist() == best.assignment.positions.tolist()


def test_merging_holds_where_the_scopes_run_round_a_cycle():
    table = np.zeros((9, 9))
    table[1:, 1:] = 9.0 * np.eye(8)
    graph = Graph.from_factors(
        [9] * 3, [(edge, table) for edge in [(0, 1), (1, 2), (2, 0)]], np.tile([0] + [-12.0] * 8, 3)
    )
    merging = Merging(graph)
    for _ in range(6):
        finish(merging.sweep(np.log([0.5] * 3)))
    merging._state.weights[:] = [0.1, 0.9] * 3  # any that sum to 1 at each variable must do
    merged, _, margin = merging.merged()
    assert merged.states.tolist() == [2, 2, 2]
    assert Truth(graph).log_z <= Truth(merged).log_z + margin
