import itertools
import math

import numpy as np
import pytest
from hypothesis import given

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.model.graph import Graph
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance
from cumulant.structure import feasible
from cumulant.structure.sat.clauses import encode
from cumulant.structure.sat.solver import SatSolver, needed_bytes
from cumulant.structure.sat.trail import CONFLICTS
from tests.enumeration import seeds, solver_graph


def clause(variables, forbidden):
    table = np.zeros([2] * len(variables))
    table[tuple(forbidden)] = -np.inf
    return variables, table


def pigeons(holes):
    apart = np.where(np.eye(holes), -np.inf, 0.0)
    return Graph.from_factors([holes] * (holes + 1), [(p, apart) for p in itertools.combinations(range(holes + 1), 2)])


def planted(seed, count, ratio):
    """Random 3-SAT in which one hidden state and its opposite are solutions."""
    rng = np.random.default_rng(seed)
    hidden, factors = rng.integers(2, size=count), []
    while len(factors) < ratio * count:
        scope, forbidden = rng.choice(count, 3, replace=False), rng.integers(2, size=3)
        if 0 < (hidden[scope] == forbidden).sum() < 3:
            factors.append(clause(scope, forbidden))
    return Graph.from_factors([2] * count, factors)


@given(seeds)
def test_the_clauses_give_each_state_its_weight(seed):
    graph = solver_graph(seed, zeros=0.3)
    graph = graph.with_entries(graph.unary, np.round(graph.entries())) if seed % 2 else graph  # equal entries merge
    formula = finish(encode(graph, soft=True))
    rows = np.random.default_rng(seed).integers(graph.states, size=(30, graph.variable_count))
    for row, expected in zip(rows, graph.log_weights(rows), strict=True):
        states = graph.state_start[:-1] + row
        signs = np.append(0, np.ones(formula.proposition_count - 1, int))
        signs[formula.literal_of[states] >> 1] = formula.literal_of[states] & 1
        holds = signs[formula.literals >> 1] == formula.literals & 1
        broken = [not holds[a:b].any() for a, b in itertools.pairwise(formula.start)]
        peaks = graph.peaks[graph.peaks > -np.inf].sum()
        assert graph.constant + graph.unary[states].sum() + peaks + formula.penalties[broken].sum() == pytest.approx(
            expected
        )


def test_a_gate_becomes_its_prime_clauses():
    table = [0.0 if (a | b) == c else -np.inf for a, b, c in itertools.product(range(2), repeat=3)]
    formula = finish(encode(Graph.from_factors([2] * 3, [([0, 1, 2], table)]), soft=False))
    assert sorted(np.diff(formula.start)) == [2, 2, 3]


@pytest.mark.parametrize("seed", range(3))
def test_a_formula_at_the_threshold_is_solved(seed):
    graph = planted(seed, 200, 4.3)
    assert graph.log_weights(finish(feasible.search(graph, Allowance()))[None]) == 0


def test_a_long_refutation_pauses_and_forgets_within_its_memory():
    formula = finish(encode(pigeons(7), soft=False))
    solver = SatSolver(formula, Allowance(memory=needed_bytes(formula) + 40_000))
    work, pauses = solver.solve(), 0
    with pytest.raises(StopIteration) as end:
        while True:
            next(work)
            pauses += 1
            assert solver.trail.arena.nbytes < 60_000
    assert end.value.value is False
    assert pauses > 3
    assert solver.trail.counts[CONFLICTS] > 2000


def test_a_search_that_cannot_end_can_be_stopped():
    steps = feasible.search(pigeons(14), Allowance())
    assert len(list(itertools.islice(steps, 5))) == 5
    steps.close()


def test_a_search_past_the_memory_is_refused():
    with pytest.raises(BudgetTooSmall):
        finish(feasible.search(pigeons(14), Allowance(memory=10_000)))


def test_a_huge_model_goes_in_by_rounds(monkeypatch):
    monkeypatch.setattr(feasible, "_CHEAP_LITERALS", 10)
    graph = planted(0, 100, 4.0)
    assert graph.log_weights(finish(feasible.search(graph, Allowance()))[None]) > -math.inf
    with pytest.raises(ZeroProbability):
        finish(feasible.search(pigeons(4), Allowance()))
