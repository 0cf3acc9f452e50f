import numpy as np
import pytest
from hypothesis import assume, given, settings

from cumulant.methods.parity import solver as parity
from cumulant.model.graph import Graph
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance, Task
from cumulant.structure.feasible import impossible_states
from tests.enumeration import Truth, seeds, solver_graph


def code(seed, bits, checks, noise, looseness=0.0):
    """Random checks that a random word passes. A loose check lets some of the other parity through."""
    random, factors = np.random.default_rng(seed), []
    word = random.integers(2, size=bits)
    for _ in range(checks):
        scope = random.choice(bits, random.integers(3, 6), replace=False)
        fails = (np.indices([2] * len(scope)).sum(axis=0) + word[scope].sum()) % 2 == 1
        fails &= random.random(fails.shape) >= looseness
        factors.append((scope, np.where(fails, -np.inf, random.normal(0, looseness, fails.shape))))
    return Graph.from_factors([2] * bits, factors, random.normal(0, noise, 2 * bits))


def bounds(graph):
    return [step.lower for step in parity.solve(Task(graph)) if step.has_news]


@given(seeds)
def test_every_step_is_a_bound(seed):
    looseness = [0, 0, 0.3][seed % 3]
    graph = code(seed, 9, 1 + seed % 11, [0, 0.5, 3, 1e5][seed % 4], looseness)
    assume(graph.has_zeros)
    assert max(bounds(graph)) <= Truth(graph).log_z


@pytest.mark.parametrize("seed", range(5))
def test_with_no_fields_it_counts_the_code_words(seed):
    graph = code(seed, 12, 8, 0)
    assert max(bounds(graph)) == pytest.approx(float(Truth(graph).log_z))


@pytest.mark.parametrize("seed", range(5))
def test_a_code_with_one_word_gets_its_weight(seed):
    graph = code(seed, 8, 40, 1.0)
    assert max(bounds(graph)) == pytest.approx(float(Truth(graph).log_z))


@settings(max_examples=200)
@given(seeds)
def test_probing_rules_out_exactly_the_states_of_no_weight(seed):
    graph = code(seed, 8, 7, 1.0) if seed % 2 else solver_graph(seed, strength=1)
    truth = Truth(graph)
    expected = truth.marginals == 0 if truth.possible else np.ones(len(graph.unary), bool)
    assert (finish(impossible_states(graph, Allowance(), 60)) == expected).all()
