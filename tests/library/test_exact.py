import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from scipy.special import logsumexp

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.exact.decode import maximise, sample
from cumulant.exact.planning import search
from cumulant.exact.planning.needs import goal_for
from cumulant.exact.planning.orders import best_sweep
from cumulant.exact.planning.plan import make_plan
from cumulant.exact.solver import prepare, solve
from cumulant.model.graph import Beliefs, Graph
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance, Task
from tests.enumeration import Truth, grid_edges, seeds, solver_graph


def pairwise(states, edges, strength=1.0, zeros=0.0, seed=0):
    random, states = np.random.default_rng(seed), np.asarray(states)
    tables = [strength * random.uniform(-1, 1, states[edge].prod()) for edge in np.asarray(edges)]
    for table in tables:
        table[1:][random.random(len(table) - 1) < zeros] = -np.inf
    return Graph.from_factors(states, zip(edges, tables, strict=True), random.normal(size=states.sum()))


def shuffled_grid(rows, columns):
    return np.random.default_rng(1).permutation(rows * columns)[grid_edges(rows, columns)]


def dense(states, **options):
    return pairwise(states, np.transpose(np.triu_indices(len(states), 1)), **options)


def joint(graph):
    """Every log-weight, with an axis for each variable: for graphs too large to list row by row."""
    total = np.zeros(graph.states)
    terms = [([v], graph.unary[graph.state_start[v] : graph.state_start[v + 1]]) for v in range(graph.variable_count)]
    for scope, table in terms + [(graph.scope(f), graph.table(f)) for f in range(graph.factor_count)]:
        others = [v for v in range(graph.variable_count) if v not in scope]
        total += np.expand_dims(table.transpose(np.argsort(scope)), others)
    return total


def last(steps):
    *_, step = steps
    assert step.exact and step.converged
    return step


@settings(max_examples=200)
@given(seeds)
def test_the_bracket_holds_the_truth(seed):
    graph = solver_graph(seed)
    truth = Truth(graph)
    if not truth.possible:
        with pytest.raises(ZeroProbability):
            last(solve(Task(graph)))
        return
    step = last(solve(Task(graph, wants="factor_beliefs")))
    assert step.lower <= truth.log_z <= step.upper
    if truth.log_z > -1e20:
        assert step.beliefs().variables == pytest.approx(truth.marginals, abs=1e-9)
        assert step.beliefs().factors == pytest.approx(truth.factor_marginals, abs=1e-9)


@pytest.mark.parametrize(
    ("states", "strength", "zeros"),
    [
        ([2] * 20, 1, 0),
        ([2] * 19, 25, 0.03),
        ([2] * 18, 1e5, 0),
        ([3, 2, 5, 7, 2, 3, 4, 11, 2, 6], 1, 0.1),
        ([32] * 4, 300, 0),
    ],
)
def test_large_tables_agree_with_the_joint_on_any_threads_and_memory(states, strength, zeros):
    graph = dense(states, strength=strength, zeros=zeros)
    log_weights = joint(graph)
    log_z = logsumexp(log_weights)
    p, axes = np.exp(log_weights - log_z), set(range(len(states)))
    marginals = np.concatenate([p.sum(tuple(axes - {v})) for v in sorted(axes)])
    first_table = p.sum(tuple(axes - {0, 1})).ravel()
    for threads, megabytes in [(1, 2048), (3, 2048), (1, 3)]:
        step = last(solve(Task(graph, allowance=Allowance(megabytes * 2**20, threads), wants="factor_beliefs")))
        assert step.estimate == pytest.approx(log_z, rel=1e-13)
        assert step.beliefs().variables == pytest.approx(marginals, abs=1e-8)
        assert step.beliefs().factors[: len(first_table)] == pytest.approx(first_table, abs=1e-8)
        best = last(maximise(graph, Allowance(megabytes * 2**20, threads)))
        assert best.estimate == pytest.approx(log_weights.max(), rel=1e-13)
        assert log_weights[tuple(best.extras["assignment"])] == log_weights.max()


def test_a_small_memory_is_met_by_slicing():
    goal = goal_for("beliefs", Allowance(3 * 2**20), 1.0)
    contraction = finish(search.search(dense([2] * 20), goal, search.Record()))
    assert contraction.slices > 1
    assert contraction.memory(1) <= goal.memory


def test_weights_that_fall_and_rise_again_are_not_lost():
    """Along a chain of equal variables, one state falls behind by 1e-300 at each step, and then makes it all up."""
    count, same = 40, np.array([[0, -np.inf], [-np.inf, 0]])
    unary = np.repeat([[0.0, -690.0], [-690.0, 0.0]], count // 2, axis=0).ravel()
    step = last(solve(Task(Graph.from_factors([2] * count, [(edge, same) for edge in grid_edges(1, count)], unary))))
    assert step.lower <= math.log(2) - 690 * 20 <= step.upper
    assert step.beliefs().variables == pytest.approx(0.5)


@pytest.mark.parametrize("shape", ["chain", "star"])
def test_a_long_tree(shape):
    count = 100_000
    edges = np.stack([np.arange(count - 1) * (shape == "chain"), np.arange(1, count)], axis=1).astype(np.int32)
    one = Graph.from_factors([2] * count, [([0, 1], [0.5, -0.5, -0.5, 0.5])])
    graph = replace(
        one, scope_start=2 * np.arange(count), scopes=edges.ravel(), table_of=np.zeros(count - 1, np.int32),
        weights=np.ones(count - 1),
    )  # fmt: skip
    step = last(solve(Task(graph)))
    assert step.estimate == pytest.approx(math.log(2) + (count - 1) * math.log(2 * math.cosh(0.5)), abs=1e-9)
    assert step.upper - step.lower < 1e-7
    assert np.abs(step.beliefs().variables - 0.5).max() < 1e-9


def test_a_shuffled_lattice_gets_its_true_width():
    graph = pairwise([2] * 400, shuffled_grid(20, 20))
    assert make_plan(graph, best_sweep(graph)[1]).width == 20
    assert finish(prepare(Task(graph))).needs.width == 20
    wide = pairwise([2] * 3000, shuffled_grid(50, 60))
    assert make_plan(wide, best_sweep(wide)[1]).width == 50


@pytest.mark.parametrize("graph", [dense([2] * 120), pairwise([2] * 2500, shuffled_grid(50, 50))])
def test_a_wide_graph_is_refused_with_what_it_would_need(graph):
    with pytest.raises(BudgetTooSmall, match="MB") as error:
        last(solve(Task(graph, allowance=Allowance(seconds_left=lambda: 10.0))))
    assert error.value.extra["width"] >= 50
    assert 2048 < error.value.extra["memory_mb"] < math.inf
    assert 10 < error.value.extra["seconds"] < math.inf


def test_components_that_fit_are_solved_apart_from_one_that_does_not():
    clique, small = np.transpose(np.triu_indices(100, 1)), np.transpose(np.triu_indices(5, 1))
    graph = pairwise([2] * 105, np.concatenate([small, clique + 5]))
    truth = Truth(pairwise([2] * 5, small).with_entries(graph.unary[:10], graph.tables[:40]))
    prepared = finish(prepare(Task(graph, wants="factor_beliefs")))
    rest = finish(prepared.shrink(1.0))
    assert not prepared.fits
    assert rest.graph.variable_count == 100
    assert abs(rest.graph.constant - truth.log_z) <= rest.margin(0.0)
    lifted = rest.lift_beliefs(Beliefs(np.full(200, 0.5)))
    assert lifted.variables == pytest.approx(np.append(truth.marginals, np.full(200, 0.5)))
    assert lifted.factors[:44] == pytest.approx(np.append(truth.factor_marginals, np.full(4, 0.25)))


@settings(max_examples=200)
@given(seeds)
def test_maxima_over_some_or_all_variables(seed):
    graph = solver_graph(seed)
    truth = Truth(graph)
    if not truth.possible:
        return
    maximised = np.random.default_rng(seed).random(graph.variable_count) < (0.5 if seed % 3 else 1)
    scores = logsumexp(truth.log_weights.reshape(graph.states), tuple(np.flatnonzero(~maximised)), keepdims=True)
    step = last(maximise(graph, Allowance(), maximised))
    assert step.estimate == pytest.approx(scores.max(), rel=1e-13, abs=1e-9)
    assert scores[tuple(step.extras["assignment"])] == pytest.approx(scores.max(), rel=1e-13, abs=1e-9)


@pytest.mark.parametrize(
    ("graph", "megabytes"),
    [
        (solver_graph(3, variables=7, strength=1, zeros=0.1), 99),
        (dense([2] * 20, strength=0.5), 9),
        (dense([3] * 4, strength=1e4), 99),
    ],
)
def test_samples_follow_the_marginals_and_the_seed(graph, megabytes):
    count, allowance = 8000, Allowance(megabytes * 2**20)
    rows = finish(sample(graph, count, np.random.default_rng(0), allowance))
    assert (rows == finish(sample(graph, count, np.random.default_rng(0), replace(allowance, threads=2)))).all()
    assert np.isfinite(graph.log_weights(rows)).all()
    expected = last(solve(Task(graph, wants="factor_beliefs"))).beliefs().factors
    entries = (np.ravel_multi_index(rows[:, graph.scope(f)].T, graph.table(f).shape) for f in range(graph.factor_count))
    seen = np.bincount(np.concatenate([*map(np.add, entries, graph.entry_start)]), minlength=len(expected)) / count
    assert (np.abs(seen - expected) <= 4.5 * np.sqrt(expected / count) + 1 / count).all()
