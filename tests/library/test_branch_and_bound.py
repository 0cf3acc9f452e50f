"""The proof alone, from a poor first state, with each of its parts made to do the work in turn."""

import itertools
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings

from cumulant.exact import decode
from cumulant.maxima import alternatives, proof
from cumulant.maxima.dominance import undominated
from cumulant.maxima.neighbourhoods import Neighbourhoods
from cumulant.model.graph import Graph
from cumulant.solving.incumbent import Incumbent
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance
from tests.enumeration import Truth, grid_edges, seeds, solver_graph


def levels(seed):
    """Search alone, search on small buckets, or everything."""
    first, most = [(16, 0), (4, 4), (8, 8), (16, 16), (16, 2**19)][seed % 5]
    return patch.multiple(proof, _FIRST_ROWS=first, _MOST_ROWS=most)


def tangled(seed, variables=11):
    """Wide, with overlapping and repeated scopes, and by turns ties, zeros and huge penalties."""
    rng = np.random.default_rng(seed)
    states, factors = rng.choice([2, 2, 2, 3], variables), []
    for _ in range(rng.integers(8, 35)):
        scope = rng.permutation(variables)[: rng.choice([2, 2, 3, 4])]
        table = rng.normal(size=states[scope].prod()) * 2
        table = table.round() * [1, 0.7][seed % 2] if seed % 3 == 0 else table
        table[1:][rng.random(len(table) - 1) < 0.15] = [0.0, -np.inf, -1e12, -9.0][seed // 5 % 4]
        factors.append((scope, rng.permutation(table)))
    return Graph.from_factors(states, factors, rng.normal(size=states.sum()).round(seed % 3) * (seed % 2 == 0))


def proved(graph, largest):
    best = Incumbent(graph, np.zeros(graph.variable_count, np.int32))
    search = proof.Proof(best, Allowance())
    assert all(step.upper >= largest for step in search.run()) and search.is_done
    assert best.value == pytest.approx(largest, rel=1e-12, abs=1e-8)
    assert largest == -np.inf or search.upper == pytest.approx(largest, rel=1e-12, abs=1e-7)


@settings(max_examples=150)
@given(seeds)
def test_it_finds_and_proves_the_maximum(seed):
    graph = tangled(seed) if seed % 7 else solver_graph(seed)
    if graph.variable_count:
        with levels(seed):
            proved(graph, Truth(graph).log_weights.max())


@pytest.mark.parametrize("seed", range(1, 5))
def test_it_agrees_with_contraction_on_a_spin_glass(seed):
    rng, edges = np.random.default_rng(seed), grid_edges(13, 13)
    factors = [(edge, rng.normal() * np.array([1, -1, -1, 1])) for edge in edges]
    graph = Graph.from_factors([2] * 169, factors, 0.1 * rng.normal(size=338))
    with levels(3 + seed % 2):
        proved(graph, list(decode.maximise(graph, Allowance()))[-1].lower)


@settings(max_examples=60)
@given(seeds)
def test_it_lists_the_heaviest_states(seed):
    graph = tangled(seed, 9)
    truth, ranking = Truth(graph), alternatives.Ranking(graph, np.ones(9, bool), 1 + seed % 23)
    possible = np.flatnonzero(truth.log_weights > -np.inf)
    if len(possible):
        ranking.offer(truth.rows[possible[0]].astype(np.int32))
        with levels(seed):
            list(alternatives.rank(ranking, None, Allowance()))
        heaviest = np.sort(truth.log_weights[possible])[::-1][: ranking.count]
        assert ranking.is_proved
        assert [each.log_weight for each in ranking.states] == pytest.approx(heaviest, rel=1e-12, abs=1e-7)


@settings(max_examples=60)
@given(seeds)
def test_dead_ends_are_in_no_best_state(seed):
    rng = np.random.default_rng(seed)
    edges = [rng.permutation(4)[:2] for _ in range(5)]
    tables = np.where(rng.random((5, 16)) < 0.1 * (seed % 2), -np.inf, rng.integers(3, size=(5, 16)) / 10)
    graph = Graph.from_factors(
        [4] * 4, zip(edges, tables, strict=True), rng.integers(5, size=16) / 10 - np.tile([0, 0, 0, 9], 4)
    )
    truth, is_alive = Truth(graph), finish(undominated(graph))
    largest = truth.log_weights.max()
    assert largest == -np.inf or is_alive[truth.rows[truth.log_weights > largest - 1e-9] + graph.state_start[:-1]].all()
    assert graph.has_zeros or not is_alive[3::4].any()


def test_neighbourhoods_make_moves_that_no_single_change_can():
    rings = [[6 * ring + k, 6 * ring + (k + 1) % 6] for ring, k in itertools.product(range(10), range(6))]
    graph = Graph.from_factors([2] * 60, [(edge, [0, -np.inf, -np.inf, 0]) for edge in rings])
    best = Incumbent(replace(graph, unary=np.tile([0.0, 1.0], 60)), np.zeros(60, np.int32))
    search = Neighbourhoods(best, Allowance())
    with patch("cumulant.maxima.neighbourhoods._SECONDS", 600):
        for _ in range(7):
            finish(search.improve())
    assert best.value == 60
