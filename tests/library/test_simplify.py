import numpy as np
import pytest
from hypothesis import given, settings

from cumulant.errors import ZeroProbability
from cumulant.exact.simplify.reduction import simplify_steps
from cumulant.model.conditioning import condition
from cumulant.model.graph import Beliefs, Graph
from cumulant.solving.pausing import finish
from tests.enumeration import Truth, grid_edges, seeds, solver_graph

with np.errstate(divide="ignore"):
    SAME, OPPOSITE, AND = np.log(np.eye(2)), np.log(1 - np.eye(2)), np.log([[[1, 0], [1, 0]], [[1, 0], [0, 1]]])


def simplify(graph, wants="beliefs"):
    return finish(simplify_steps(graph, wants))


def logical_graph(seed):
    """Sparse, with equalities, gates and tables that ignore a variable."""
    random = np.random.default_rng(seed)
    count, factors = 10, []
    for _ in range(random.integers(8, 22)):
        free = random.normal(size=(2, 2))
        tables = [SAME + free, OPPOSITE, AND, free, free, free, free[:, :, None] + random.normal(size=2)]
        table = tables[random.integers(len(tables))]
        factors.append((random.permutation(count)[: table.ndim], table))
    return Graph.from_factors([2] * count, factors, random.normal(size=2 * count) * random.integers(2))


def network(seed, count, error):
    random = np.random.default_rng(seed)
    factors = []
    for child in range(count):
        parents = random.permutation(child)[:3]
        rows = random.dirichlet([2, 2], 2 ** len(parents)) * (1 + error * random.uniform(-1, 1, (2 ** len(parents), 1)))
        factors.append(([*parents, child], np.log(rows)))
    return condition(Graph.from_factors([2] * count, factors)).graph


@settings(max_examples=400)
@given(seeds)
def test_log_z_and_beliefs_survive(seed):
    source = logical_graph(seed) if seed % 2 else solver_graph(seed)
    truth = Truth(source)
    for wants in ("log_z", "beliefs"):
        try:
            graph = condition(source).graph
            simple = simplify(graph, wants)
        except ZeroProbability:
            assert not truth.possible
            continue
        small = Truth(simple.graph)
        assert small.possible == truth.possible
        assert simple.graph.is_pairwise or not graph.is_pairwise
        assert condition(simple.graph).graph is simple.graph
        if not truth.possible:
            continue
        assert abs(small.log_z - Truth(graph).log_z) <= simple.margin(float(small.log_z)) + 1e-18 * graph.magnitude
        if wants == "beliefs" and truth.log_z > -1e20:
            tables = small.factor_marginals if simple.wants == "factor_beliefs" else None
            lifted = simple.lift_beliefs(Beliefs(small.marginals, tables))
            assert lifted.variables == pytest.approx(Truth(graph).marginals, abs=1e-9)


def test_barren_nodes_go_and_their_row_sums_enter_the_margin():
    graph = network(1, 14, 2e-7)
    simple = simplify(graph, "log_z")
    assert simple.graph.variable_count == 0
    assert abs(simple.graph.constant - Truth(graph).log_z) <= simple.margin(0.0) < 2e-5


def test_rows_that_really_miss_one_are_not_taken_for_barren():
    assert simplify(network(1, 60, 1e-3), "log_z").margin(0.0) < 1e-11


def test_equal_variables_become_one():
    edges = grid_edges(6, 6)
    coupling = np.array([[0.3, 0.0], [0.1, 0.7]])
    factors = [(edge, SAME if edge[1] == edge[0] + 1 else coupling) for edge in edges]
    simple = simplify(Graph.from_factors([2] * 36, factors))
    assert simple.graph.variable_count == 0
    transfer = np.linalg.matrix_power(np.exp(6 * coupling), 5)
    assert simple.graph.constant == pytest.approx(np.log(transfer.sum()), abs=1e-12)
