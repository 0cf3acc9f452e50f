import numpy as np
import pytest

import cumulant
from cumulant.exact.planning.orders import best_sweep, greedy_order
from cumulant.exact.planning.plan import make_plan
from cumulant.model.graph import Graph
from tests.enumeration import grid_edges
from tests.families import spins

EDGES = grid_edges(14, 14)


def mean_field(model, **options):
    return cumulant.infer(model, method={"name": "mean_field", **options}, outputs=["certificate"])


@pytest.mark.parametrize("width", [2, 4])
def test_a_uniform_magnet_gets_over_half_way_within_its_width(width):
    model = spins(EDGES, np.full(len(EDGES), 0.3))
    answer = mean_field(model, max_width=width, max_iterations=20)
    assert (mean_field(model).log_z.lower + cumulant.infer(model).log_z.lower) / 2 < answer.log_z.lower
    q = Graph.from_factors(model.graph.states, [(s, np.zeros(4)) for s in answer.certificate["lower"][0]["scopes"]])
    assert min(make_plan(q, order).width for order in (greedy_order(q), best_sweep(q)[1])) <= width


def test_naive_mean_field_finds_the_mode_of_a_cold_magnet():
    rng = np.random.default_rng(0)
    model = spins(EDGES, rng.uniform(0, 3, len(EDGES)), rng.uniform(-0.25, 0.25, 14**2))
    assert mean_field(model).log_z.lower > cumulant.infer(model).log_z.lower - 2
