"""Every lower bound against enumeration, at every step."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.exact import solver as exact
from cumulant.exact.planning.plan import make_plan
from cumulant.methods.directed import planning
from cumulant.methods.directed.ascent import Ascent
from cumulant.methods.directed.network import Network
from cumulant.methods.mean_field import solver as mean_field
from cumulant.methods.mean_field import structured
from cumulant.methods.mean_field.family import family
from cumulant.methods.naive_mean_field.fit import Record
from cumulant.model.graph import Graph
from cumulant.solving.options import Options
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance, Task
from cumulant.structure import feasible, subgraph
from cumulant.structure.couplings import stand_in
from tests.enumeration import Truth, grid_edges, seeds, solver_graph
from tests.lanes import variational_lane

AGREE = np.array([1.0, -1, -1, 1])


def spins(edges, couplings, fields):
    fields = np.asarray(fields, float)
    factors = [(edge, j * AGREE) for edge, j in zip(edges, np.broadcast_to(couplings, len(edges)), strict=True)]
    return Graph.from_factors([2] * len(fields), factors, np.stack([-fields, fields], axis=1).ravel())


def glass(edges, seed=0, strength=1.0):
    rng = np.random.default_rng(seed)
    return spins(edges, rng.uniform(-strength, strength, len(edges)), rng.uniform(-0.5, 0.5, np.max(edges) + 1))


def complete(count):
    return list(itertools.combinations(range(count), 2))


def log_z(graph):
    return list(exact.solve(Task(graph, wants="log_z")))[-1].estimate


def bounds(steps, count=100_000):
    return [step for step in itertools.islice(steps, count) if step.lower != -math.inf]


def field(graph, **options):
    return bounds(mean_field.solve(Task(graph, Options(**options), wants="factor_beliefs")))


def checked(steps, truth):
    """The steps with a bound, of which there must be some exactly when Z > 0."""
    if not truth.possible:
        with pytest.raises(ZeroProbability):
            bounds(steps)
        return []
    found = bounds(steps)
    assert found
    assert all(step.lower <= truth.log_z for step in found)
    return found


def mixture_of(certificate):
    parts = [Truth(graph).p for graph in certificate.graphs]
    assert ((np.array(parts) > 0).sum(axis=0) <= 1).all()
    return certificate.weights @ np.array(parts)


def random_options(graph, seed):
    rng = np.random.default_rng(seed)
    some = np.flatnonzero(rng.random(graph.factor_count) < 0.6).astype(np.int32)
    return Options(
        **[{}, {"tractable": some}, {"tractable": some}, {"max_width": int(rng.integers(4))}][rng.integers(4)],
        components=int(rng.choice([1, 1, 2, 5])),
        max_iterations=int(rng.choice([1, 3, 15])),
        damping=rng.choice([0, 0.4]),
        restarts=int(rng.integers(4)),
    )


@settings(max_examples=300)
@given(seeds)
def test_mean_field_is_a_bound_at_every_step(seed):
    graph = solver_graph(seed)
    checked(mean_field.solve(Task(graph, random_options(graph, seed))), Truth(graph))


@settings(max_examples=150)
@given(seeds, strategies.sampled_from([0, 0.15]))
def test_the_gap_is_the_divergence_of_the_certificate(seed, zeros):
    graph = solver_graph(seed, strength=1.5, zeros=zeros, variables=6)
    truth = Truth(graph)
    for step in checked(mean_field.solve(Task(graph, random_options(graph, seed), wants="factor_beliefs")), truth)[-1:]:
        q = mixture_of(step.certificate())
        divergence = q[q > 0] @ np.log(q[q > 0] / truth.p[q > 0])
        assert float(truth.log_z) - step.lower == pytest.approx(divergence, abs=1e-8)
        truth.p = q
        assert step.beliefs().variables == pytest.approx(truth.marginals, abs=1e-9)
        assert step.beliefs().factors == pytest.approx(truth.factor_marginals, abs=1e-9)


@given(seeds)
def test_keeping_everything_is_exact(seed):
    graph = solver_graph(seed, strength=3)
    truth = Truth(graph)
    for options in (Options(tractable=np.arange(graph.factor_count, dtype=np.int32)), Options(max_width=7)):
        for step in checked(mean_field.solve(Task(graph, options)), truth)[-1:]:
            assert step.lower == pytest.approx(float(truth.log_z), abs=1e-7)
            assert step.converged


@pytest.mark.parametrize("kept", [[0, 1, 2, 3, 4], [0, 5, 9, 12, 14], [0, 2, 5, 9], [0, 1, 14]])
def test_structured_mean_field_ends_where_the_gradient_vanishes(kept):
    """A star, a chain, a ring with no chord, and two components: left-out edges join each one's own variables."""
    graph = glass(complete(6), strength=0.7)
    last = field(graph, tractable=np.array(kept, np.int32))[-1]
    (q,) = last.certificate().graphs
    assert np.array_equal(q.scopes, graph.with_factors(np.array(kept)).scopes)
    member, truth = Truth(q), Truth(graph)
    excess = truth.log_weights - member.log_weights
    spin = 2 * member.rows - 1
    statistics = np.column_stack([spin, *(spin[:, q.scope(f)].prod(axis=1) for f in range(q.factor_count))])
    assert (member.p * (excess - member.p @ excess)) @ statistics == pytest.approx(0, abs=1e-4)
    assert last.converged


@settings(max_examples=20)
@given(seeds)
def test_a_larger_family_never_loses_from_a_smaller_ones_optimum(seed):
    graph = glass(complete(6), seed, strength=1.5)
    smaller = field(graph, tractable=np.arange(3, dtype=np.int32), restarts=1)[-1]
    (q,) = smaller.certificate().graphs
    larger = finish(family(graph, np.arange(8, dtype=np.int32), 1e8))
    start = np.concatenate([q.unary, q.entries(), np.zeros(4 * (8 - q.factor_count))])
    task = Task(graph)
    values = [step.lower for step in bounds(structured.climb(task, larger, start, Record(task), 5))]
    assert values[0] >= smaller.lower - 1e-9
    assert values[-1] > smaller.lower


def test_a_tractable_part_too_wide_is_refused():
    graph = glass(complete(40))
    with pytest.raises(BudgetTooSmall, match="too wide"):
        field(graph, tractable=np.arange(graph.factor_count, dtype=np.int32), restarts=1)


@given(seeds, strategies.integers(0, 3))
def test_the_strongest_subgraph_keeps_to_its_width(seed, width):
    graph = solver_graph(seed, variables=14, zeros=0)
    kept, order = finish(subgraph.strongest(graph, width, np.random.default_rng(seed).random(graph.factor_count)))
    assert make_plan(graph.with_factors(kept), order).width <= width


@pytest.mark.parametrize("width", [1, 3])
def test_a_bounded_width_closes_over_half_the_gap_on_a_grid(width):
    graph = glass(grid_edges(12, 12))
    naive, wider = field(graph)[-1].lower, field(graph, max_width=width, max_iterations=20)[-1].lower
    assert (naive + log_z(graph)) / 2 < wider < log_z(graph)


@pytest.mark.parametrize(("edges", "coupling"), [(complete(16), 0.2), (grid_edges(4, 4), 1.0)])
def test_two_components_recover_the_log_2_of_a_magnet(edges, coupling):
    gauge = np.random.default_rng(0).choice([-1, 1], 16)
    graph = spins(edges, coupling * gauge[np.array(edges)].prod(axis=1), np.zeros(16))
    assert field(graph, components=2)[-1].lower - field(graph)[-1].lower == pytest.approx(math.log(2), abs=0.01)


@pytest.mark.parametrize("symmetric", [True, False])
def test_a_shared_table_gives_what_its_copies_give(symmetric):
    rng = np.random.default_rng(1)
    table = rng.normal(size=(5, 5))
    edges = grid_edges(3, 3)
    graph = Graph.from_factors([5] * 9, [(e, table + symmetric * table.T) for e in edges], rng.normal(size=45))
    graph = replace(graph, weights=rng.uniform(-1, 1, len(edges)))
    shared = replace(graph, table_of=0 * graph.table_of).with_factors(np.arange(len(edges)))
    assert field(shared, restarts=1)[-1].lower == pytest.approx(field(graph, restarts=1)[-1].lower, abs=1e-9)


@given(seeds)
def test_the_search_finds_a_possible_state_or_proves_there_is_none(seed):
    graph = solver_graph(seed, zeros=0.45, variables=7)
    if Truth(graph).possible:
        assert graph.log_weights(finish(feasible.search(graph, Allowance()))[None]) > -math.inf
    else:
        with pytest.raises(ZeroProbability):
            finish(feasible.search(graph, Allowance()))


def test_four_pigeons_do_not_fit_three_holes():
    differ = np.where(np.eye(3), -np.inf, 0.0)
    with pytest.raises(ZeroProbability):
        field(Graph.from_factors([3] * 4, [(edge, differ) for edge in complete(4)]))


@settings(max_examples=100)
@given(seeds, strategies.sampled_from([0.5, 0.03, 1e-3]))
def test_directed_bounds_hold_at_every_step_and_end_exact(seed, price):
    graph = solver_graph(seed, variables=7)
    truth = Truth(graph)
    ascent = Ascent(Task(graph, wants="factor_beliefs"), graph.unary_beliefs())
    ascent.price = price
    if truth.possible:
        assert max(step.lower for step in checked(ascent.steps(), truth)) == pytest.approx(
            float(truth.log_z), abs=1e-6, rel=1e-9
        )


@given(seeds, strategies.sampled_from([0.3, 0.03, 0.003]))
def test_passes_over_a_directed_q_never_lower_its_bound(seed, price):
    graph = glass(complete(9), seed)
    uniform = np.full(18, 0.5)
    network = Network(graph, finish(planning.cheapest(graph, finish(stand_in(graph, uniform)), price, 1e8, False)))
    finish(network.start(uniform))
    values = []
    for _ in range(4):
        assert finish(network.marginalise()).reshape(9, 2).sum(axis=1) == pytest.approx(1)
        network.factor_entries[:] = graph.entries()
        values.append(finish(network.improve(graph.unary)))
    assert (np.diff(values) > -1e-12).all()
    assert values[-1] < Truth(graph).log_z + 1e-12


@settings(max_examples=150)
@given(seeds, strategies.sampled_from([2e4, 1e8]))
def test_the_best_bound_holds_at_every_step(seed, memory):
    graph = solver_graph(seed)
    checked(itertools.islice(variational_lane(Task(graph, allowance=Allowance(memory))), 2000), Truth(graph))


def test_a_small_directed_q_is_nearly_exact_on_a_wider_grid():
    graph = glass(grid_edges(18, 18))
    steps = bounds(variational_lane(Task(graph, allowance=Allowance(2e6))), 3000)
    assert log_z(graph) - 0.2 < max(step.lower for step in steps) < log_z(graph)
