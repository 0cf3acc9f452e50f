import numpy as np
import orjson
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.errors import InvalidRequest, TooLarge
from cumulant.operations.batches.results import Counts
from cumulant.operations.outputs.results import as_dict
from tests.enumeration import seeds
from tests.questions import flat, random_case, random_model, tolerance, truth_of

WEATHER = cumulant.factor_graph(
    variables=[{"name": "rain", "states": ["no", "yes"]}, {"name": "level", "states": 3}],
    factors=[{"scope": ["rain", "level"], "values": [[1, 2, 3], [4, 5, 0]]}],
    scale="potential",
)
ROUTES = pytest.mark.parametrize("also", [[], ["trace"]], ids=["together", "apart"])


def on_the_wire(value):
    return orjson.loads(orjson.dumps(as_dict(value), option=orjson.OPT_SERIALIZE_NUMPY))


@settings(max_examples=60)
@given(seeds)
def test_each_case_agrees_with_enumeration_and_with_its_json(seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    cases = [{**random_case(model, rng), "id": [k, f'"{k}\2', None][k % 3]} for k in range(12)]
    for case in cases[:3]:
        case["beta"] = float(rng.choice([0, 0.5, 2]))
    outputs = ["beliefs", "belief_bounds", "log_evidence", "belief_arrays"][: rng.integers(1, 5)]
    batch = cumulant.infer_batch(model, cases=cases, outputs=outputs)
    impossible = 0
    for case, result in zip(cases, batch.results, strict=True):
        truth = truth_of(model, case, case.get("beta", 1.0))
        assert result.id == case["id"]
        if truth.possible:
            assert result.log_z.lower <= truth.log_z <= result.log_z.upper
            assert flat(result.beliefs) == pytest.approx(truth.marginals, abs=tolerance(truth))
        else:
            assert result.problem["code"] == "zero_probability"
            impossible += 1
    # With huge log-weights, rounding leaves the beliefs no more than estimates.
    rounded = sum(result.problem is None and result.log_z.width > 1 for result in batch.results)
    assert batch.counts == Counts(12 - impossible - rounded, rounded, impossible, 0)
    assert on_the_wire(batch)["results"] == on_the_wire(list(batch.results))


@ROUTES
def test_a_bad_case_fails_alone(also):
    faults = {
        "cases[1].evidence.rain: must be a state's name": {"evidence": {"rain": True}},
        "cases[2].evidence.snow: the model has no": {"evidence": {"snow": 1}},
        "cases[3].likelihoods.level": {"likelihoods": {"level": [1, 2]}},
        "cases[4].beta": {"beta": 1e200},
        "cases[5].beta": {"beta": "hot"},
        "cases[6].observed: unknown field": {"observed": {}},
        "cases[7]: must be an object": 7,
        "cases[8].id": {"id": [1]},
        "cases[9].evidence: must be an object": {"evidence": ["rain"]},
        "evidence: the model rules out": {"evidence": {"rain": "yes", "level": 2}},
    }
    good = {"evidence": {"rain": 1}}
    batch = cumulant.infer_batch(WEATHER, cases=[good, *faults.values(), good], outputs=["beliefs", *also])
    assert batch.counts == Counts(2, 0, len(faults), 0)
    assert batch.results[-1].beliefs["level"] == pytest.approx({"0": 4 / 9, "1": 5 / 9, "2": 0})
    for start, result in zip(faults, batch.results[1:-1], strict=True):
        assert result.problem["detail"].startswith(start)


@ROUTES
def test_a_table_of_rows_with_shared_likelihoods(also):
    rows = [[-1, -1], [2, -1], [-1, 1], [3, 0], [0], [0.5, 0], [True, 0], None, [1, 0]]
    data = {"variables": ["level", "rain"], "rows": rows}
    batch = cumulant.infer_batch(WEATHER, data=data, likelihoods={"rain": [1, 2]}, outputs=also)
    weights = [np.exp(result.log_z.estimate) for result in batch.results if result.problem is None]
    assert weights == pytest.approx([24, 3, 18, 2])
    for index in range(3, 8):
        assert batch.results[index].problem["detail"].startswith(f"data.rows[{index}]")


@ROUTES
def test_cancelling_keeps_the_cases_that_are_done(also):
    seen = []
    control = cumulant.Control(cancelled=lambda: bool(seen), on_progress=seen.append)
    data = {"variables": ["rain"], "rows": np.zeros((40_000, 1), int)}
    batch = cumulant.infer_batch(WEATHER, data=data, outputs=also, control=control)
    assert batch.diagnostics.stop == "cancelled"
    assert 0 < batch.counts.exact == 40_000 - batch.counts.not_attempted == round(40_000 * seen[0].done) < 40_000
    assert on_the_wire(batch)["results"][-1]["problem"]["code"] == "not_attempted"


def test_a_named_method_runs_on_each_case():
    batch = cumulant.infer_batch(WEATHER, cases=[{}, {"beta": 2}], method="mean_field")
    assert batch.counts == Counts(0, 2, 0, 0)
    assert batch.results[1].log_z.lower <= np.log(55)


def test_an_empty_batch():
    assert on_the_wire(cumulant.infer_batch(WEATHER, cases=[]))["results"] == []


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({}, InvalidRequest, "either cases or data"),
        ({"cases": {}}, InvalidRequest, "cases: must be a list"),
        ({"cases": [{}], "beta": None}, InvalidRequest, "beta"),
        ({"data": {"variables": ["snow"], "rows": []}}, InvalidRequest, r"data.variables\[0\]"),
        ({"cases": [{}] * 1_000_001}, TooLarge, "1,000,001 cases"),
    ],
)
def test_a_bad_request_is_refused(fields, error, message):
    with pytest.raises(error, match=message):
        cumulant.infer_batch(WEATHER, **fields)
