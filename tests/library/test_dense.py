import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cumulant.methods.dense_spins import gaussian as dense
from cumulant.model.graph import Graph
from cumulant.solving.steps import Task
from tests.enumeration import Truth


def spins(random, edges, coupling, field):
    count = np.max(edges) + 1
    factors = [(edge, random.normal(0, coupling) * np.array([1, -1, -1, 1]) + random.normal()) for edge in edges]
    return Graph.from_factors([2] * count, factors, random.normal(0, field, 2 * count))


def complete(count):
    return list(itertools.combinations(range(count), 2))


def two_layers(visible, hidden):
    return [(one, visible + other) for one in range(visible) for other in range(hidden)]


def bounds(graph):
    return {step.method: step.lower for step in dense.solve(Task(graph), graph.unary_beliefs()) if step.has_news}


@pytest.mark.parametrize("reach", [0, 3, 40, 1e6])
def test_the_waves_stay_below_log_cosh_and_meet_it_within_their_reach(reach):
    waves, t = dense.Waves.within(reach), np.linspace(0, 500, 20_001)
    gap = np.logaddexp(t, -t) - np.log(2) - (1 - np.cos(np.outer(t, waves.frequencies))) @ waves.weights
    assert gap.min() > -1e-12
    assert gap[t <= min(reach, 100)].max() < 1e-4


@given(st.integers(0, 2**32), st.sampled_from([1e-6, 0.05, 0.3, 3, 1e4]), st.sampled_from([0, 0.5, 30]), st.booleans())
def test_every_step_is_a_bound(seed, coupling, field, layered):
    random = np.random.default_rng(seed)
    edges = two_layers(4, 6) + complete(4)[: seed % 3] if layered else complete(10)
    graph = spins(random, edges, coupling, field)
    steps = [step for step in dense.solve(Task(graph), graph.unary_beliefs()) if step.has_news]
    assert max(step.lower for step in steps) <= Truth(graph).log_z


@pytest.mark.parametrize(("edges", "method"), [(complete(14), "gaussian"), (two_layers(6, 8), "summed_layer")])
def test_weak_couplings_lose_much_less_than_under_mean_field(edges, method):
    graph = spins(np.random.default_rng(0), edges, 0.06, 0.0)
    truth, uniform = Truth(graph).log_z, 14 * np.log(2) + graph.tables.sum() / 4
    assert 0 < truth - bounds(graph)[method] < 0.25 * (truth - uniform)
