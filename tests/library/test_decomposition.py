import numpy as np
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.methods.decomposition import solver as decomposition
from cumulant.solving.options import Options, Piece
from cumulant.solving.steps import Task
from tests.enumeration import Truth, grid_edges, seeds, solver_graph
from tests.families import spins


def random_pieces(graph, rng, weights=None):
    count = int(rng.integers(1, 5))
    member = rng.random((count, graph.factor_count)) < 0.4
    member[rng.integers(count, size=graph.factor_count), np.arange(graph.factor_count)] = True
    weights = rng.choice(weights or [1e-200, 1e-9, 0.3, 1, 1, 2], count)
    return [Piece(np.flatnonzero(row), weight / weights.sum()) for row, weight in zip(member, weights, strict=True)]


def run(graph, **options):
    return list(decomposition.solve(Task(graph, Options(**options))))


@settings(max_examples=150)
@given(seeds)
def test_every_step_is_a_bound(seed):
    graph, rng = solver_graph(seed), np.random.default_rng(seed)
    truth = Truth(graph)
    try:
        steps = run(graph, pieces=random_pieces(graph, rng) if seed % 4 else None, max_iterations=15)
    except ZeroProbability:
        assert not truth.possible
        return
    assert all(step.upper >= truth.log_z for step in steps)
    assert steps[-1].upper < np.inf and steps[-1].iterations <= 15


@settings(max_examples=30)
@given(seeds)
def test_optimised_pieces_add_up_to_the_model_and_agree_on_what_they_share(seed):
    graph = solver_graph(seed, strength=1, zeros=0)
    pieces = random_pieces(graph, np.random.default_rng(seed), [1, 2, 3])
    steps = run(graph, pieces=pieces)
    assert steps[-1].converged
    certificate = [step for step in steps if step.certificate][-1].certificate()
    truths, beliefs = [Truth(piece) for piece in certificate.graphs], steps[-1].beliefs()
    assert certificate.weights @ [truth.log_weights for truth in truths] == pytest.approx(Truth(graph).log_weights)
    assert certificate.weights @ [float(truth.log_z) for truth in truths] == pytest.approx(steps[-1].upper)
    for piece, truth in zip(pieces, truths, strict=True):
        assert truth.marginals == pytest.approx(beliefs.variables, abs=1e-5)
        for factor in piece.factors:
            shared = beliefs.factors[graph.entry_start[factor] : graph.entry_start[factor + 1]]
            assert truth.joint(graph.scope(factor)).ravel() == pytest.approx(shared, abs=1e-5)


def test_the_trees_of_a_cycle_give_the_published_value_and_one_piece_is_exact():
    edges = [[0, 1], [1, 2], [2, 3], [3, 0]]
    model = cumulant.ising(scale="log", domain="binary", fields=[0] * 4, edges=edges, couplings=[1, 1, 1, 3])
    trees = [{"parts": [k for k in range(4) if k != cut], "weight": 0.25} for cut in range(4)]
    for pieces, value in [(trees, 6.345062), ([{"parts": [0, 1, 2, 3], "weight": 1}], 6.332646)]:
        answer = cumulant.infer(model, method={"name": "decomposition", "pieces": pieces})
        assert answer.log_z.upper == pytest.approx(value, abs=1e-6)
        assert answer.diagnostics.stop == "converged"


def test_the_chosen_pieces_beat_trees_on_a_grid():
    edges = grid_edges(16, 16)
    model = spins(edges, np.random.default_rng(0).uniform(-1, 1, len(edges)))
    exact, trees, pieces = (
        cumulant.infer(model, method=name).log_z.upper for name in ("exact", "trw", "decomposition")
    )
    assert exact < pieces < exact + (trees - exact) / 2


def test_a_piece_that_is_too_wide_is_refused():
    edges = np.transpose(np.triu_indices(60, 1))
    pieces = [{"parts": np.arange(len(edges)), "weight": 1}]
    with pytest.raises(BudgetTooSmall, match=r"method.pieces\[0\]"):
        cumulant.infer(spins(edges, np.ones(len(edges))), method={"name": "decomposition", "pieces": pieces})
