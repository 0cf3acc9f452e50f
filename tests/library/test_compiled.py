import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.exact.circuit import cache
from cumulant.exact.circuit.circuit import build
from cumulant.exact.circuit.network import Network
from cumulant.exact.circuit.outline import compact
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.solving.budget import Budget
from cumulant.solving.driver import Driver
from cumulant.solving.pausing import finish
from tests.enumeration import Truth, grid_edges, random_graph, seeds


def compiled(graph, order):
    possible = np.concatenate([graph.unary, graph.entries()]) > -np.inf
    circuit = finish(build(compact(graph, order), graph, possible))
    return circuit and Network(circuit, graph)


def random_evidence(graph, rng, cases):
    rows = np.zeros((cases, len(graph.unary)))
    for row in rows:
        for variable in np.flatnonzero(rng.random(graph.variable_count) < rng.random()):
            own = row[graph.state_start[variable] : graph.state_start[variable + 1]]
            own[:] = rng.uniform(-1, 1, len(own)) * rng.choice([0, 0, 2, 690])
            own[rng.permutation(len(own))[: rng.integers(len(own))]] = -np.inf
    return rows


@settings(max_examples=200)
@given(seeds)
def test_every_safe_case_agrees_with_enumeration(seed):
    graph, rng = random_graph(seed), np.random.default_rng(seed)
    network = compiled(graph, rng.permutation(graph.variable_count))
    if network is None:
        assert not Truth(graph).possible
        return
    evidence = random_evidence(graph, rng, 11)
    query = np.flatnonzero(rng.random(graph.variable_count) < rng.choice([0.3, 1]))
    states = ragged.positions(graph.state_start, query)
    for row, log_z, size, marginals in zip(evidence, *network.answer(evidence, network.needed_for(query)), strict=True):
        truth = Truth(graph, row)
        if math.isnan(log_z):
            assert not truth.possible or truth.log_z < network.log_z + size - 600
        elif log_z == -math.inf:
            assert not truth.possible
        else:
            margin = network.margin(log_z, size)
            assert log_z - margin <= truth.log_z <= log_z + margin
            assert np.abs(marginals[states] - truth.marginals[states]).max(initial=0) <= 2 * margin


def test_a_long_chain_of_evidence_is_rescaled():
    count, stay = 3000, 0.3
    table = np.log([stay, 1 - stay, 1 - stay, stay])
    graph = Graph.from_factors([2] * count, [([v, v + 1], table) for v in range(count - 1)])
    network = compiled(graph, np.arange(count))
    evidence = np.tile([0, -np.inf], (1, count))
    evidence[0, 2:4] = 0
    answers = network.answer(evidence, network.needed_for(None))
    through = stay**2 + (1 - stay) ** 2
    assert answers.log_z[0] == pytest.approx((count - 3) * math.log(stay) + math.log(through), abs=1e-9)
    assert answers.marginals[0, 2] == pytest.approx(stay**2 / through)


def test_a_case_whose_weight_underflows_is_not_called_impossible():
    graph = Graph.from_factors([2, 2], [([0, 1], [0, -800, -800, 0])])
    network = compiled(graph, np.arange(2))
    assert math.isnan(network.answer(np.array([[0, -np.inf, -np.inf, 0]]), network.needed_for(None)).log_z[0])


def lattice(side):
    edges = grid_edges(side, side)
    couplings = np.linspace(-1, 1, len(edges))
    return cumulant.ising(fields=np.zeros(side**2), edges=edges, couplings=couplings, scale="log", domain="spin").graph


def test_new_parameters_reuse_the_circuit_and_new_zeros_do_not():
    graph = lattice(3)
    first = cache.network_for(graph, Driver())
    assert cache.network_for(graph, Driver()) is first
    hotter = cache.network_for(graph.tempered(0.5), Driver())
    assert hotter.circuit is first.circuit
    assert hotter.log_z == pytest.approx(float(Truth(graph.tempered(0.5)).log_z))
    pinned = replace(graph, unary=np.where(np.arange(18) == 3, -np.inf, graph.unary))
    assert cache.network_for(pinned, Driver()).log_z == pytest.approx(first.log_z - math.log(2))


def test_a_circuit_is_built_only_when_it_pays_and_fits():
    graph = lattice(9)
    assert cache.network_for(graph, Driver()) is None
    assert cache.network_for(graph, Driver(Budget(memory_mb=0.1)), cases=100) is None
    assert cache.network_for(graph, Driver(), cases=100) is not None
    assert cache.network_for(graph, Driver(Budget(memory_mb=0.1)), cases=100) is None
    assert cache.network_for(lattice(30), Driver(), cases=10**6) is None
