"""Conditioning on a cutset, with regions so small that even a small graph needs many parts."""

import itertools
import math

import numpy as np
import pytest

from cumulant.errors import ZeroProbability
from cumulant.methods.cutset import solver as cutset
from cumulant.model.graph import Graph
from cumulant.solving.options import Options
from cumulant.solving.steps import Task
from tests.enumeration import solver_graph
from tests.proofs import claims
from tests.proofs.oracle import Oracle


def complete(rng, count, table):
    pairs = itertools.combinations(range(count), 2)
    return Graph.from_factors([2] * count, [(pair, table()) for pair in pairs], 0.01 * rng.normal(size=2 * count))


def news(graph):
    return [step for step in cutset.solve(Task(graph, Options(i_bound=1), wants="log_z")) if step.has_news]


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(cutset, "_TRIAL_SPLITS", math.inf)


def test_cutset_brackets_the_truth_at_every_step_and_closes(patient):
    splits = 0
    for seed in range(40):
        graph = solver_graph(seed, variables=6)
        if (truth := Oracle.of_graph(graph).log_z) == -math.inf:
            with pytest.raises(ZeroProbability):
                news(graph)
            continue
        steps = news(graph)
        for step in steps:
            claims.holds("cutset", vars(step), truth)
        assert steps[-1].exact and steps[-1].upper - steps[-1].lower < 1e-9 * (graph.magnitude + abs(truth))
        splits += steps[-1].iterations
    assert splits > 20


def test_cutset_gives_q_a_component_for_each_mode(patient, monkeypatch):
    monkeypatch.setattr("cumulant.methods.cutset.parts._LOWER_TIME", 1e9)  # q is exact long before
    graph = complete(np.random.default_rng(0), 6, lambda: [3, -3, -3, 3])
    first = next(step for step in news(graph) if step.lower > -math.inf)
    assert first.iterations == 1 and float(Oracle.of_graph(graph).log_z) - first.lower < 0.01


def test_cutset_ends_and_names_the_budget_where_it_cannot_catch_up(monkeypatch):
    monkeypatch.setattr(cutset, "clock", itertools.chain([0.0], itertools.repeat(5e4)).__next__)  # half is spent
    rng = np.random.default_rng(0)
    graph = complete(rng, 9, lambda: rng.normal(size=4))
    task = Task(graph, Options(i_bound=1), wants="log_z")
    task.findings.lower, task.findings.upper = -1e6, float(Oracle.of_graph(graph).log_z) + 1e-6
    steps = list(cutset.solve(task))
    assert max(step.iterations for step in steps) == 3 and "budget.memory_mb" in steps[-1].warnings[0]
