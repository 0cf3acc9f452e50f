"""The Monte Carlo engine against enumeration. Its runs depend on the seed alone, and not on the clock."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from benchmarks.families import generate
from cumulant.errors import BudgetTooSmall
from cumulant.exact.simplify.reduction import simplify_steps
from cumulant.methods.mini_bucket.recipes import USUAL
from cumulant.model.conditioning import condition
from cumulant.model.evidence import log_likelihoods
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.sampling import guides, particles, sharing, solver, terms
from cumulant.sampling.modes import Mixture
from cumulant.sampling.moves import SpinMoves, TableMoves, are_spins
from cumulant.sampling.sequential import Sequential
from cumulant.sampling.tempering import Tempering
from cumulant.solving.journal import LocalJournal
from cumulant.solving.options import Options
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance, Task
from tests.enumeration import Truth, seeds, solver_graph


def last_step(graph, rounds, wants="beliefs", seed=0, threads=1):
    task = Task(graph, Options(max_iterations=rounds, seed=seed), Allowance(threads=threads), wants)
    return list(solver.solve(task))[-1]


def make_path(kind, graph, random):
    graph = terms.levelled(graph)
    if kind in ("uniform", "fitted"):
        moves = (SpinMoves if are_spins(graph) else TableMoves)(graph)
        finish(moves.build())
        starts = np.array([ragged.softmax(random.random(len(graph.unary)), graph.state_start)[0] for _ in range(3)])
        return Tempering(kind, moves, Mixture(np.full(3, 1 / 3), starts) if kind == "fitted" else None)
    if kind == "propagation":
        order = random.permutation(graph.variable_count).astype(np.int32)
        guide = finish(guides.from_propagation(graph, order, 1e8))
    else:
        guide, order = finish(guides.MiniBuckets(graph, 1e8).guide(USUAL, 1.0))
    return Sequential(kind, finish(terms.by_last_variable(guide, order)), guide.constant)


@pytest.mark.parametrize("kind", ["uniform", "fitted", "propagation", "buckets"])
@pytest.mark.parametrize("seed", range(10))
def test_each_path_gives_z_and_the_distribution(kind, seed):
    zeros = 0 if kind == "propagation" else None  # round hard cycles BP grows sure of one mode, and hides the rest
    graph, random = solver_graph(seed, variables=6, strength=1.5, zeros=zeros), np.random.default_rng(seed)
    if not graph.factor_count or not (truth := Truth(graph)).possible:
        return
    path, pen = make_path(kind, graph, random), particles.Pen(graph.variable_count, 1e8)
    for _ in range(3):
        population = finish(path.run(0.004, random, pen))
        path.learn()
    noise = 5 * population.spread.concentration**0.5
    assert population.log_z == pytest.approx(float(truth.log_z), abs=noise) and noise < 0.5
    rows = particles.as_rows(population.x, np.int32)
    frequencies = np.bincount(np.ravel_multi_index(rows.T, graph.states), minlength=len(truth.p)) / len(rows)
    assert np.abs(np.cumsum(frequencies - truth.p)).max() <= noise and not frequencies[truth.p == 0].any()


@settings(max_examples=40)
@given(seeds)
def test_a_guide_has_the_weights_of_its_graph(seed):
    graph = solver_graph(seed, strength=3)
    if not graph.factor_count or not (truth := Truth(graph)).possible:
        return
    order = np.random.default_rng(seed).permutation(graph.variable_count).astype(np.int32)
    expected = graph.log_weights(truth.rows)
    from_buckets, _ = finish(guides.MiniBuckets(graph, 1e8).guide(USUAL, 1.0))
    for guide in (finish(guides.from_propagation(graph, order, 1e8)), from_buckets):
        found = guide.log_weights(truth.rows)
        assert np.allclose(np.exp(found - expected.max()), np.exp(expected - expected.max()), atol=1e-4)


@pytest.mark.parametrize(("family", "size"), [("hopfield", 100), ("complete_potts", 120), ("network_evidence", 40)])
def test_no_error_is_false_while_modes_are_being_found(family, size):
    case = generate(family, size)
    graph, truth = condition(case.model.graph, log_likelihoods(case.model, case.evidence, None)).graph, case.truth(600)
    steps = [step for step in solver.solve(Task(graph, Options(max_iterations=45))) if step.error is not None]
    assert steps and all(abs(step.estimate - truth.log_z) < 2 * step.error for step in steps)


@pytest.mark.parametrize("is_simplified", [False, True])
def test_a_network_is_sampled_forwards(is_simplified):
    graph = condition(generate("network_prior", 100).model.graph).graph
    step = last_step(finish(simplify_steps(graph)).graph if is_simplified else graph, 8)
    assert abs(step.estimate) <= step.error < 0.01


def test_mini_buckets_lead_through_a_cold_lattice():
    case = generate("planar_glass", 400)
    step = last_step(condition(case.model.graph).graph, 40)
    assert abs(step.estimate - case.truth().log_z) < 2 * step.error < 0.2


@pytest.mark.filterwarnings("error")
def test_vast_couplings_do_not_overflow():
    graph = Graph.from_factors([2, 2, 2], [([0, 1], [1e99, 0, 0, 1e99]), ([1, 2], [0, 1, 1, 0])])
    assert last_step(graph, 8).estimate == 1e99
    with pytest.raises(BudgetTooSmall, match="couplings"):
        last_step(replace(graph, weights=np.array([1.0, 1e99])), 8)


def test_weights_that_are_all_but_useless_give_no_error():
    assert last_step(condition(generate("grid_strong", 400).model.graph.tempered(1e3)).graph, 25).error is None


@pytest.mark.parametrize("family", ["dense_glass", "potts"])
def test_the_moments_and_the_states_come_from_the_same_distribution(family):
    graph = condition(generate(family, 4 if family == "potts" else 13).model.graph).graph
    truth, step = Truth(graph), last_step(graph, 25)
    logs, moments, (rows, weights, _) = graph.log_weights(truth.rows), step.extras["log_weight"], step.samples()
    assert abs(moments.mean - truth.p @ logs) < 2 * moments.mean_error < 0.2
    assert abs(moments.variance - truth.p @ (logs - truth.p @ logs) ** 2) < 2 * moments.variance_error < 0.5
    assert weights.sum() == pytest.approx(1) and weights @ graph.log_weights(rows) == pytest.approx(
        moments.mean, abs=0.1
    )


def test_a_job_keeps_its_replicas_and_takes_in_those_of_a_helper(monkeypatch):
    graph, journal = condition(generate("three_spin", 14).model.graph).graph, LocalJournal()
    monkeypatch.setattr(journal, "due", lambda key: True)

    def run(rounds):
        journal.restart()
        return list(solver.solve(Task(graph, Options(max_iterations=rounds), Allowance(journal=journal))))[-1]

    first, resumed = run(30), run(1)
    assert last_step(graph, 1).error is None and resumed.error < 2 * first.error
    key = next(iter(journal._counts))
    ticks = itertools.count()
    monkeypatch.setattr(sharing, "clock", lambda: next(ticks))
    monkeypatch.setattr(sharing, "_ROUND_SECONDS", 70)
    part = journal.take(key, 1)
    journal.finish(key, part.items, finish(sharing.helper(journal.load(key), Allowance())(part)))
    helped, truth = run(1), Truth(graph)
    assert abs(helped.estimate - float(truth.log_z)) < 3 * helped.error < 3 * resumed.error
    assert np.abs(helped.beliefs().variables - truth.marginals).max() < 3 * helped.belief_error


@pytest.mark.parametrize("wants", ["beliefs", "factor_beliefs"])
@pytest.mark.parametrize("seed", range(4))
def test_the_answers_are_within_their_errors(wants, seed):
    graph = solver_graph(seed, variables=6, strength=2)
    if not (truth := Truth(graph)).possible:
        return
    step = last_step(graph, 14, wants, seed, threads=2)
    assert abs(step.estimate - float(truth.log_z)) <= 2 * step.error < 0.5
    assert np.abs(step.beliefs().variables - truth.marginals).max(initial=0) <= 2 * step.belief_error < 0.2
    if wants == "factor_beliefs":
        assert np.allclose(step.beliefs().factors, truth.factor_marginals, atol=0.03)
