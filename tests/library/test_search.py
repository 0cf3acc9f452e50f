import itertools
import math

import numpy as np
import pytest
from hypothesis import given

import cumulant
from cumulant.errors import ZeroProbability
from cumulant.exact.search import solver as search
from cumulant.exact.search.counter import least_bytes
from cumulant.model.graph import Graph
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance, Task
from cumulant.structure.sat.clauses import encode
from tests.enumeration import Truth, seeds, solver_graph

PATIENT = cumulant.Budget(seconds=100)
SIZE = 70


def at_most_one(weights):
    """Every pair is joined, so elimination is out of reach. A search meets one state at a time."""
    variables = [{"name": str(v), "states": 2} for v in range(len(weights))]
    pairs = [
        {"scope": [str(a), str(b)], "values": [1, 1, 1, 0]} for a, b in itertools.combinations(range(len(weights)), 2)
    ]
    singles = [{"scope": [str(v)], "values": [1, float(weight)]} for v, weight in enumerate(weights)]
    return cumulant.from_dict(
        {"kind": "factor_graph", "scale": "potential", "variables": variables, "factors": pairs + singles}
    )


def colouring(count, colours, degree):
    rng, apart = np.random.default_rng(0), np.where(np.eye(colours), -np.inf, 0.0)
    edges = [rng.choice(count, 2, replace=False) for _ in range(count * degree // 2)]
    return Graph.from_factors([colours] * count, [(edge, apart) for edge in edges])


@given(seeds)
def test_the_beliefs_are_the_marginals(seed):
    graph = solver_graph(seed, zeros=0.25)
    truth, task = Truth(graph), Task(graph, allowance=Allowance(2.0**23), wants="factor_beliefs")
    if not truth.possible:
        with pytest.raises(ZeroProbability):
            list(search.solve(task))
        return
    last = list(search.solve(task))[-1]
    assert last.exact and last.converged and last.lower <= truth.log_z <= last.upper
    if abs(truth.log_z) < 1e9:
        assert last.beliefs().variables == pytest.approx(truth.marginals, abs=1e-8)
        assert last.beliefs().factors == pytest.approx(truth.factor_marginals, abs=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_the_samples_follow_the_model(seed):
    graphs = (solver_graph([seed, attempt], variables=5, zeros=0.15, strength=1) for attempt in itertools.count())
    graph = next(graph for graph in graphs if graph.has_zeros and Truth(graph).possible)
    draw = finish(search.sampler(graph, Allowance(2.0**23)))
    rows, truth = finish(draw(20_000, np.random.default_rng(0))), Truth(graph)
    shares = np.bincount(np.ravel_multi_index(rows.T, graph.states), minlength=len(truth.p)) / len(rows)
    assert (np.abs(shares - truth.p) <= 5 * np.sqrt(truth.p / len(rows)) + 1e-4 * (truth.p > 0)).all()


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_a_wide_model_with_few_states_is_summed(method):
    weights = np.random.default_rng(0).uniform(0.5, 2, SIZE)
    answer = cumulant.infer(at_most_one(weights), method=method, outputs=["beliefs", "entropy"], budget=PATIENT)
    shares = np.append(weights, 1) / (1 + weights.sum())
    assert answer.log_z.exact and answer.log_z.estimate == pytest.approx(math.log(1 + weights.sum()))
    assert [answer.beliefs[str(v)]["1"] for v in range(SIZE)] == pytest.approx(shares[:-1])
    assert answer.entropy.estimate == pytest.approx(-shares @ np.log(shares))
    assert "beliefs" in answer.diagnostics.exact_outputs


def test_a_long_search_ends_the_bounds_that_run_beside_it(monkeypatch):
    monkeypatch.setattr("cumulant.auto.solver._ALONE_SECONDS", -1.0)
    monkeypatch.setattr(search, "WORK_A_STEP", 100)
    answer = cumulant.infer(at_most_one(np.ones(SIZE)), budget=PATIENT, control=cumulant.Control(threads=2))
    assert answer.diagnostics.stop == "exact" and answer.log_z.estimate == pytest.approx(math.log(SIZE + 1))
    assert answer.beliefs["0"]["1"] == pytest.approx(1 / (SIZE + 1))


def test_a_wide_model_with_few_states_is_sampled_exactly():
    answer, again = (cumulant.sample(at_most_one(np.ones(SIZE)), count=2000, budget=PATIENT) for _ in range(2))
    assert answer.exact and (answer.samples == again.samples).all()
    assert answer.samples.sum(axis=1).max() == 1 and answer.samples.any(axis=0).all()


def test_a_search_that_makes_no_progress_gives_up_early_with_bounds():
    steps = list(search.solve(Task(colouring(300, 5, 6), allowance=Allowance(seconds_left=lambda: 10.0))))
    assert len(steps) < 30
    assert 0 < steps[-1].lower < steps[-1].upper < math.inf and not steps[-1].exact


def test_log_z_is_exact_even_where_the_trace_outgrows_the_memory():
    graph = colouring(36, 3, 3)
    least = least_bytes(finish(encode(graph, soft=True)))
    cramped, roomy = (list(search.solve(Task(graph, allowance=Allowance(memory))))[-1] for memory in (least, 2.0**24))
    assert cramped.exact and cramped.estimate == pytest.approx(roomy.estimate)
    assert cramped.beliefs is None and not cramped.converged and roomy.converged
