import numpy as np
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.errors import BudgetTooSmall, InvalidRequest, TooLarge, ZeroProbability
from cumulant.exact.planning.needs import Needs
from cumulant.numerics import ragged
from cumulant.operations.outputs import joints, log_evidence
from tests.enumeration import Truth, grid_edges, seeds
from tests.questions import flat, random_case, random_model, tolerance, truth_of


def glass(side, strength=0.5):
    rng, edges = np.random.default_rng(0), grid_edges(side, side)
    fields, couplings = rng.uniform(-1, 1, side**2), rng.uniform(-strength, strength, len(edges))
    return cumulant.ising(fields=fields, edges=edges, couplings=couplings, scale="log", domain="spin")


@pytest.mark.parametrize("also", [[], ["trace"]], ids=["circuit", "general"])
@settings(max_examples=100)
@given(seeds)
def test_exact_outputs_agree_with_enumeration(also, seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    case, beta = random_case(model, rng), float(rng.choice([1, 1, 0, 0.5, 2]))
    query = rng.permutation(model.graph.variable_count)[: rng.integers(8)]
    outputs = ["beliefs", "belief_arrays", "belief_bounds", "log_evidence"]
    request = {**case, "beta": beta, "query": list(map(str, query)), "outputs": outputs + also}
    truth = truth_of(model, case, beta)
    if not truth.possible:
        with pytest.raises(ZeroProbability):
            cumulant.infer(model, **request)
        return
    result = cumulant.infer(model, **request)
    marginals = truth.marginals[ragged.positions(model.graph.state_start, query)]
    lower, upper = flat(result.belief_bounds).reshape(-1, 2).T
    assert set(result.diagnostics.exact_outputs) == {"log_z", *outputs} or result.log_z.width > 1
    assert result.log_z.lower <= truth.log_z <= result.log_z.upper
    ratio, error = truth.log_z - truth_of(model, {}, beta).log_z, tolerance(truth) * 1e-5  # the enumeration's own
    assert result.log_evidence.lower - error <= ratio <= result.log_evidence.upper + error
    assert flat(result.beliefs) == pytest.approx(marginals, abs=tolerance(truth))
    assert [p for row in result.belief_arrays for p in row] == flat(result.beliefs).tolist()
    assert (lower <= marginals + 1e-14).all() and (marginals - 1e-14 <= upper).all()
    assert (upper - lower).max(initial=0) < 100 * tolerance(truth)


@settings(max_examples=100)
@given(seeds)
def test_an_estimate_lies_inside_bounds_that_hold(seed):
    model = random_model(seed, strength=2)
    case = random_case(model, np.random.default_rng(seed))
    truth = truth_of(model, case)
    if not truth.possible:
        return
    result = cumulant.infer(model, **case, method="bethe", outputs=["beliefs", "belief_bounds", "log_evidence"])
    (lower, upper), beliefs = flat(result.belief_bounds).T, flat(result.beliefs)
    assert (lower <= truth.marginals + 1e-14).all() and (truth.marginals - 1e-14 <= upper).all()
    assert (lower <= beliefs).all() and (beliefs <= upper).all()
    assert ragged.reduce_rows(np.add, beliefs, model.graph.state_start) == pytest.approx(1)
    assert result.log_evidence.lower <= truth.log_z - Truth(model.graph).log_z <= result.log_evidence.upper


def too_wide(*arguments):
    raise BudgetTooSmall("")


@pytest.mark.parametrize("by_elimination", [joints._by_elimination, too_wide])
@settings(max_examples=40)
@given(seeds)
def test_joints_agree_with_enumeration(by_elimination, seed):
    model, rng = random_model(seed, strength=3), np.random.default_rng(seed)
    case = random_case(model, rng)
    scopes = [rng.permutation(model.graph.variable_count)[: rng.integers(1, 4)] for _ in range(2)]
    truth = truth_of(model, case)
    if not truth.possible:
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(joints, "_by_elimination", by_elimination)
        result = cumulant.infer(model, **case, outputs=["joints"], joints=[list(map(str, s)) for s in scopes])
    assert "joints" in result.diagnostics.exact_outputs
    for scope, table in zip(scopes, result.joints, strict=True):
        assert table == pytest.approx(truth.joint(scope), abs=1e-9)


def test_a_joint_of_a_wide_model_is_a_marked_estimate_with_its_correlation():
    edges = grid_edges(40, 40)
    couplings = np.where(np.arange(len(edges)) == 0, 1.0, 0.01)
    model = cumulant.ising(fields=np.zeros(1600), edges=edges, couplings=couplings, scale="log", domain="spin")
    result = cumulant.infer(model, method="bethe", joints=[["0", "1"]], budget=cumulant.Budget(60, memory_mb=64))
    assert "joints" not in result.diagnostics.exact_outputs
    assert np.trace(result.joints[0]) == pytest.approx(1 / (1 + np.exp(-2)), abs=1e-3)


def test_log_evidence_is_narrow_where_log_z_is_not():
    model, evidence = glass(4), {"5": "1", "10": "-1"}
    result = cumulant.infer(model, evidence=evidence, method="mean_field", outputs=["log_evidence"])
    assert result.log_z.width == np.inf
    assert result.log_evidence.width < 1e-6
    expected = truth_of(model, {"evidence": evidence}).log_z - Truth(model.graph).log_z
    assert result.log_evidence.lower <= expected <= result.log_evidence.upper


def test_a_models_log_z_is_computed_once(monkeypatch):
    model, request = glass(3), {"evidence": {"0": "1"}, "outputs": ["log_evidence", "trace"]}
    first = cumulant.infer(model, **request)
    monkeypatch.setattr(log_evidence, "solve_question", too_wide)
    assert cumulant.infer(model, **request).log_evidence == first.log_evidence


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"outputs": ["joints"]}, InvalidRequest, "joints: the output"),
        ({"joints": ["0", "1"]}, InvalidRequest, r"joints\[0\]: must be a list"),
        ({"joints": [["0"], []]}, InvalidRequest, r"joints\[1\]: must name"),
        ({"joints": [["0", "0"]]}, InvalidRequest, "listed twice"),
        ({"joints": [list(map(str, range(26)))]}, TooLarge, "67,108,864 numbers"),
    ],
)
def test_bad_joints_are_refused(fields, error, message):
    with pytest.raises(error, match=message):
        cumulant.infer(glass(6), **fields)


@pytest.mark.parametrize("method", ["auto", {"name": "mini_bucket", "i_bound": 8}])
def test_an_edge_of_no_weight_has_its_true_mean(method):
    edges = [[0, 1], [1, 2], [0, 2]]
    model = cumulant.ising(fields=[0, 0, 0], edges=edges, couplings=[1, 1, 0], scale="log", domain="spin")
    assert cumulant.infer(model, method=method, outputs=["means"]).means[-1] == pytest.approx(np.tanh(1) ** 2)


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_an_exact_sum_is_not_held_to_a_share_of_the_time(method, monkeypatch):
    monkeypatch.setattr(Needs, "within", lambda needs, allowance: allowance.seconds_left() > 500)
    answer = cumulant.infer(glass(5), method=method, outputs=["belief_bounds", "entropy"], budget=cumulant.Budget(600))
    assert [run.method for run in answer.diagnostics.runs] == ["exact"]
