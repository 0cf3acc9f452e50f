import itertools
import math

import numpy as np
import pytest

import cumulant
from cumulant import Budget, Control
from cumulant.auto import portfolio
from cumulant.solving.driver import Driver
from cumulant.solving.race import Runner, race
from cumulant.solving.steps import Step, Task
from tests.enumeration import grid_edges
from tests.lanes import variational_lane


def glass(side, coupling=1.0):
    random, edges = np.random.default_rng(side), grid_edges(side, side)
    fields, couplings = random.uniform(-1, 1, side**2), random.uniform(-coupling, coupling, len(edges))
    return cumulant.ising(scale="log", domain="spin", fields=fields, edges=edges, couplings=couplings)


def test_a_model_that_fits_is_summed():
    diagnostics = cumulant.infer(glass(12)).diagnostics
    assert (diagnostics.stop, diagnostics.exact_outputs) == ("exact", ["log_z", "beliefs"])


@pytest.mark.parametrize("threads", [1, 2])
def test_a_wide_model_stops_at_its_gap_with_bounds_on_both_sides(threads):
    result = cumulant.infer(glass(60), outputs=["trace"], budget=Budget(30, gap=20), control=Control(threads))
    assert (result.diagnostics.stop, result.log_z.exact) == ("gap", False)
    assert 0 < result.log_z.width <= 20
    widths = [point.upper - point.lower for point in result.trace]
    assert widths == sorted(widths, reverse=True)


def test_the_portfolios_bracket_and_beliefs_are_near_the_truth():
    model = glass(22)
    truth = cumulant.infer(model, method="exact", outputs=["belief_arrays"], budget=Budget(60))
    driver = Driver(Budget(30, memory_mb=64, gap=1))
    found = driver.solve(portfolio.solve(Task(model.graph, allowance=driver.allowance())))
    assert found.stop == "gap"
    assert found.bracket.lower <= truth.log_z.estimate <= found.bracket.upper
    assert np.abs(found.beliefs().variables - np.ravel(truth.belief_arrays)).mean() < 0.02


def test_a_model_without_zeros_gets_a_finite_bracket_in_any_memory():
    result = cumulant.infer(glass(30), outputs=[], budget=Budget(1, memory_mb=0.001))
    assert math.isfinite(result.log_z.width)
    assert any("memory_mb" in warning for warning in result.diagnostics.warnings)


def test_a_race_passes_on_a_fault_and_closes_the_other_solvers():
    closed = []

    def endless():
        try:
            while True:
                yield Step("endless", lower=0.0)
        finally:
            closed.append(True)

    def faulty():
        yield Step("faulty", upper=1.0)
        raise KeyError

    with pytest.raises(KeyError):
        list(race([Runner(endless(), lambda: 1.0), Runner(faulty(), lambda: 1.0)], 2))
    assert closed == [True]


def test_a_certificate_that_does_not_fit_the_memory_says_so():
    result = cumulant.infer(glass(40), outputs=["certificate"], budget=Budget(5, memory_mb=0.5))
    assert any("memory_mb" in warning for warning in result.diagnostics.warnings)


def test_the_lower_side_finds_the_ordered_phase_that_bp_misses():
    edges = grid_edges(20, 20)
    model = cumulant.pairwise(scale="log", unary=np.zeros((400, 8)), edges=edges, pairwise=1.5 * np.eye(8))
    task = Task(model.graph)
    task.findings.marginals = model.graph.unary_beliefs()
    steps = (step for step in variational_lane(task) if step.method == "directed" and step.has_news)
    assert any(step.lower > 1.5 * len(edges) for step in itertools.islice(steps, 60))
