"""Outputs of a model that is treated as too wide to sum: their errors, their warnings, and that they agree."""

import math
import tracemalloc

import numpy as np
import pytest

import cumulant
from cumulant.exact.circuit.covariance import Cost
from cumulant.model.graph import Beliefs
from cumulant.operations.outputs import joints
from cumulant.operations.outputs.distribution import Distribution, Found
from cumulant.solving.steps import Step
from tests.enumeration import Truth, grid_edges
from tests.families import spins

EDGES = grid_edges(3, 4)
MODEL = spins(EDGES, np.random.default_rng(0).uniform(-1, 1, len(EDGES)), np.linspace(-0.4, 0.4, 12))
LONG = cumulant.Budget(600)


@pytest.fixture
def wide(monkeypatch):
    monkeypatch.setattr(Cost, "fits", lambda *_: False)
    monkeypatch.setattr(joints, "_by_elimination", lambda *_: None)


def auto_gives(monkeypatch, **fields):
    def solve(task):
        marginals = task.graph.unary_beliefs()
        yield Step("stand_in", -50.0, 50.0, beliefs=lambda: Beliefs(marginals), **fields)

    monkeypatch.setattr("cumulant.auto.solver.solve", solve)
    monkeypatch.setattr("cumulant.operations.batches.compiled_cases.can_answer", lambda asked: False)


@pytest.mark.parametrize("beta", [1.0, 0.0, 0.5])
def test_every_sampled_output_is_near_the_truth_and_agrees_with_the_others(wide, beta):
    outputs = ["belief_arrays", "means", "factor_beliefs", "covariance", "log_weight_mean", "log_weight_variance"]
    request = {"outputs": outputs, "joints": [["1", "0"], ["0", "11", "5"]], "beta": beta, "budget": LONG}
    answer = cumulant.infer(MODEL, method={"name": "monte_carlo", "tolerance": 0.004}, **request)
    truth, logs = Truth(MODEL.graph.tempered(beta)), Truth(MODEL.graph).log_weights
    x = 2.0 * truth.rows - 1
    statistics = np.c_[x, x[:, EDGES[:, 0]] * x[:, EDGES[:, 1]]]
    right = {
        "belief_arrays": truth.marginals, "factor_beliefs": truth.factor_marginals, "means": truth.p @ statistics,
        "covariance": np.cov(statistics.T, aweights=truth.p, ddof=0), "log_weight_mean": truth.p @ logs,
        "log_weight_variance": np.cov(logs, aweights=truth.p, ddof=0),
    }  # fmt: skip
    errors = answer.diagnostics.errors
    assert errors.keys() == {*outputs, "joints"}
    assert set(answer.diagnostics.sources.values()) == {"monte_carlo"}
    for output, value in right.items():
        assert np.abs(np.ravel(getattr(answer, output)) - np.ravel(value)).max() <= 2 * errors[output], output
        assert errors[output] < 0.1 * max(np.abs(value).max(), 1), output
    edge, far = answer.joints
    assert np.abs(far - truth.joint([0, 11, 5])).max() <= 2 * errors["joints"]
    assert np.trace(edge) - np.trace(edge[::-1]) == pytest.approx(answer.means[12 + EDGES.tolist().index([0, 1])])
    assert far.sum(axis=(0, 2)) == pytest.approx(answer.belief_arrays[11], abs=1e-6)


def test_auto_takes_the_beliefs_of_the_samples_behind_a_joint(wide, monkeypatch):
    auto_gives(monkeypatch)
    answer = cumulant.infer(MODEL, outputs=["belief_arrays"], joints=[["0", "11"]], budget=LONG)
    assert answer.diagnostics.sources == {"belief_arrays": "monte_carlo", "joints": "monte_carlo"}
    assert answer.joints[0] == pytest.approx(Truth(MODEL.graph).joint([0, 11]), abs=0.03)
    assert answer.joints[0].sum(axis=1) == pytest.approx(answer.belief_arrays[0], abs=1e-6)


@pytest.mark.parametrize(("error", "warning"), [(None, "is unknown"), (0.2, "may be off by 0.2"), (0.04, None)])
def test_auto_warns_of_a_large_or_unknown_error_and_invents_no_estimate(monkeypatch, error, warning):
    auto_gives(monkeypatch, belief_error=error)
    answer = cumulant.infer(MODEL)
    assert (answer.log_z.estimate, answer.log_z.error, answer.diagnostics.errors) == (None, None, {"beliefs": error})
    assert [warning in each for each in answer.diagnostics.warnings] == [True] * (warning is not None)


def test_a_joint_that_the_time_does_not_reach_is_null(wide, monkeypatch):
    monkeypatch.setattr(joints, "has_time", lambda *_, **__: False)
    answer = cumulant.infer(MODEL, method="bethe", joints=[["0", "11"], ["3"]])
    assert answer.joints[0] is None
    assert answer.joints[1].shape == (2,)
    assert "1 of the joints" in answer.diagnostics.warnings[0]


def test_an_exact_answer_has_no_errors_but_its_rounding():
    answer = cumulant.infer(MODEL, outputs=["beliefs", "means"])
    assert (answer.diagnostics.errors, set(answer.diagnostics.sources.values())) == ({}, {"exact"})
    assert abs(answer.log_z.estimate - Truth(MODEL.graph).log_z) <= answer.log_z.error < 1e-10


def test_nothing_is_derived_from_beliefs_that_no_method_gave(wide, monkeypatch):
    monkeypatch.setattr("cumulant.auto.solver.solve", lambda task: (step for step in [Step("stand_in", estimate=9.0)]))
    monkeypatch.setattr(Distribution, "sampled", lambda *_: None)
    request = {"outputs": ["log_weight_mean", "entropy", "information"], "joints": [["0", "1"], ["2"]], "target": "3"}
    answer = cumulant.infer(MODEL, **request)
    assert (answer.log_weight_mean, answer.entropy.estimate, answer.information) == (None, None, None)
    assert answer.joints == [None, None]


def test_a_joint_owns_up_to_a_state_that_no_sample_had(wide, monkeypatch):
    auto_gives(monkeypatch, belief_error=1e-9)
    monkeypatch.setattr(Distribution, "from_samples", lambda *_: Found(np.array([0.5, 0.5, 0, 0]), "", error=0.0))
    monkeypatch.setattr(Distribution, "sampled", lambda *_: None)
    answer = cumulant.infer(MODEL, outputs=["belief_arrays"], joints=[["0", "11"]])
    assert answer.diagnostics.errors["joints"] >= answer.belief_arrays[0][1] > 0.3


def test_the_energy_of_a_wide_noisy_or_leaves_out_its_hidden_causes():
    names, on = [*map(str, range(41))], np.arange(41)
    factors = [{"scope": [name], "values": [0.9, 0.1]} for name in names[:-1]]
    factors.append({"type": "noisy_or", "scope": names, "strengths": [0.3] * 40, "leak": 0.1})
    variables = [{"name": name, "states": 2} for name in names]
    model = cumulant.factor_graph(scale="potential", variables=variables, factors=factors)
    logs = on * np.log(0.1) + (40 - on) * np.log(0.9) + np.log1p(-0.9 * 0.7**on)
    right = np.average(logs, weights=[math.comb(40, count) for count in on] * np.exp(logs))
    method = {"name": "monte_carlo", "tolerance": 0.02}
    answer = cumulant.infer(model, method=method, evidence={"40": 1}, outputs=["log_weight_mean"], budget=LONG)
    assert abs(answer.log_weight_mean - right) <= 2 * answer.diagnostics.errors["log_weight_mean"] < 1


def test_parameters_that_are_not_exact_have_an_entry_among_the_errors():
    means = cumulant.infer(MODEL, outputs=["means"]).means
    assert cumulant.conjugate(MODEL, means=means, budget=LONG).diagnostics.errors == {}
    relaxed = cumulant.conjugate(MODEL, means=means, method="bethe", budget=LONG)
    assert relaxed.diagnostics.errors == {"theta": None, "fenchel_young_gap": None}
    nearest = cumulant.project(MODEL, family=spins(EDGES[:1], np.zeros(1), np.zeros(12)), budget=LONG)
    assert nearest.diagnostics.errors == {"theta": None, "model": None}


def test_the_sampler_does_not_write_out_a_shared_table_that_would_pass_its_memory():
    random, request = np.random.default_rng(0), {"method": {"name": "monte_carlo", "max_iterations": 1}, "outputs": []}

    def chain(length):
        tables = {"unary": random.normal(size=(length, 50)), "pairwise": random.normal(size=(50, 50))}
        return cumulant.pairwise(scale="log", edges=grid_edges(1, length), **tables)

    cumulant.infer(chain(3), **request)  # which loads the kernels
    model = chain(1000)
    tracemalloc.start()
    cumulant.infer(model, budget=cumulant.Budget(2, memory_mb=64), **request)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * 2**20
