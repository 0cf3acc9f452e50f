import numpy as np
import pytest
from hypothesis import given, settings

from cumulant.exact.contraction.engine import sum_steps
from cumulant.exact.planning.orders import greedy_order
from cumulant.exact.planning.plan import make_plan
from cumulant.solving.pausing import finish
from tests.enumeration import Truth, random_graph, seeds


def calibrate(plan, graph, wants="beliefs"):
    outcome = finish(sum_steps(plan.schedule(wants), graph))
    return outcome.log_z, outcome.margin, outcome.beliefs


def check(truth, log_z, margin, beliefs):
    if not truth.possible:
        assert log_z == -np.inf
        return
    assert log_z - margin <= truth.log_z <= log_z + margin
    assert margin < 1e-11 * (1 + truth.graph.magnitude + abs(log_z))
    if log_z > -1e20:  # past that, a double cannot tell the states apart
        assert beliefs.variables == pytest.approx(truth.marginals, abs=1e-9)
        if beliefs.factors is not None:
            assert beliefs.factors == pytest.approx(truth.factor_marginals, abs=1e-9)


@settings(max_examples=500)
@given(seeds)
def test_any_order_gives_the_true_sum_and_marginals(seed):
    graph = random_graph(seed)
    order = greedy_order(graph) if seed % 2 else np.random.default_rng(seed).permutation(graph.variable_count)
    check(Truth(graph), *calibrate(make_plan(graph, order), graph, "factor_beliefs"))


@given(seeds)
def test_a_plan_serves_new_parameters(seed):
    graph = random_graph(seed)
    plan = make_plan(graph, greedy_order(graph))
    calibrate(plan, graph)
    random = np.random.default_rng(seed)
    unary = np.where(random.random(len(graph.unary)) < 0.1, -np.inf, random.normal(size=len(graph.unary)))
    other = graph.with_entries(unary, random.normal(size=graph.entry_start[-1]))
    check(Truth(other), *calibrate(plan, other))
