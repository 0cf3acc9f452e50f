import numpy as np
import pytest
from hypothesis import given, settings

from cumulant.methods.diagnosis import chains
from cumulant.model.conditioning import condition
from cumulant.model.graph import Graph
from cumulant.solving.steps import Task
from tests.enumeration import Truth, seeds


def gate(strengths, leak=0.0):
    """By child, and then by each parent."""
    off = 1 - leak
    for strength in strengths:
        off = np.multiply.outer(off, [1, 1 - strength])
    return np.stack([off, 1 - off])


def network(seed, spoil=lambda table: table, causes=4):
    """Three findings, each present, absent, hinted at or unobserved. A cause may come twice in a chain."""
    rng, tables = np.random.default_rng(seed), []
    unary = [[1 - prior, prior] for prior in rng.choice([1e-6, 0.01, 0.4], causes)]
    for _ in range(3):
        parents, strengths = rng.permutation(causes)[:2].tolist(), rng.choice([0.01, 0.5, 1.0], 2)
        for link in range(3):
            tables.append(([len(unary), *parents], spoil(gate(strengths, 0.03 * (link == 2)))))
            parents, strengths = [rng.integers(causes), len(unary)], [rng.choice([0.01, 0.5, 1.0]), 1.0]
            unary.append([1.0, 1.0])
        unary[-1] = [[0, 1], [0, 1], [0, 1], [1, 0], [0.2, 0.7], [1, 1], [0.7, 0.2]][rng.integers(7)]
    with np.errstate(divide="ignore"):
        orders = [rng.permutation(3) for _ in tables]
        factors = [
            (np.take(scope, order), np.log(table.transpose(order)))
            for (scope, table), order in zip(tables, orders, strict=True)
        ]
        return condition(Graph.from_factors([2] * len(unary), factors, np.log(unary).ravel())).graph


def checked(graph):
    task = Task(graph, wants="log_z")
    steps, truth = list(chains.solve(task)) if chains.applies(task) else [], Truth(graph).log_z
    assert all(step.lower <= truth <= step.upper for step in steps)
    return steps


def test_chains_are_summed_exactly():
    answers = [steps[-1] for seed in range(30) if (steps := checked(network(seed)))]
    assert len(answers) > 12 and all(step.exact and step.upper - step.lower < 1e-9 for step in answers)


@settings(max_examples=20)
@given(seeds)
@pytest.mark.parametrize("error", [1e-7, 1e-6, 0.1])
def test_tables_that_are_not_quite_noisy_ors_widen_the_bracket_or_are_left_alone(error, seed):
    noise = np.random.default_rng(seed)
    steps = checked(network(seed, lambda table: table * (1 - error * noise.random(table.shape))))
    assert not any(step.exact for step in steps)
