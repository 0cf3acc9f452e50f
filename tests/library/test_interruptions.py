"""Every operation, cut short at any moment or short of memory, gives true brackets or a clear refusal."""

import itertools

import numpy as np
import orjson
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.operations.outputs.results import as_dict
from tests.enumeration import seeds
from tests.families import entropy, random_family

OUTPUTS = ["beliefs", "belief_bounds", "log_evidence", "means", "covariance", "entropy", "factor_beliefs"]
METHODS = ["auto", "decomposition", {"name": "mean_field", "max_width": 1}, {"name": "mean_field", "components": 3}]


def inference(listed, rng, **limits):
    likelihoods = rng.random(listed.model.graph.states[0])
    logs = listed.log_weights() + np.log(likelihoods)[listed.rows[:, 0]]
    log_z = np.logaddexp.reduce(logs)
    outputs = [output for output in [*OUTPUTS, "certificate"] if rng.random() < 0.5]
    request = {"likelihoods": {"0": likelihoods}, "outputs": outputs, "joints": [["1", "0"]]}
    answer = cumulant.infer(listed.model, **request, method=METHODS[rng.integers(len(METHODS))], **limits)
    return answer, {"log_z": log_z, "log_evidence": log_z - listed.log_z(), "entropy": entropy(np.exp(logs - log_z))}


def batch(listed, rng, **limits):
    answer = cumulant.infer_batch(listed.model, cases=[{}, {"beta": 0.5}] * 2, outputs=OUTPUTS[:4], **limits)
    assert sum(vars(answer.counts).values()) == 4
    return answer, {}


def most_probable(listed, rng, **limits):
    first = np.bincount(listed.rows[:, 0], listed.p())
    if rng.random() < 0.5:
        return cumulant.map(listed.model, query=["0"], **limits), {"log_weight": np.log(first.max()) + listed.log_z()}
    return cumulant.map(listed.model, **limits), {"log_weight": listed.log_weights().max()}


def sample(listed, rng, **limits):
    return cumulant.sample(listed.model, count=5, **limits), {}


def plan(listed, rng, **limits):
    return cumulant.plan(listed.model, **limits), {}


def conjugate(listed, rng, **limits):
    method = rng.choice([None, None, "trw", "decomposition", "bethe"])
    answer = cumulant.conjugate(listed.model, means=listed.means(), method=method, **limits)
    assert answer.realizable != "outside"
    return answer, {} if method else {"entropy": entropy(listed.p()), "fenchel_young_bounds": 0.0}


def fit(listed, rng, **limits):
    chosen = rng.choice(len(listed.rows), 30, p=listed.p())
    data = {"variables": list(map(str, range(listed.rows.shape[1]))), "rows": listed.rows[chosen]}
    answer = cumulant.fit(listed.model, data=data, l2=rng.choice([0, 0.1]).item(), **limits)
    if answer.model is None:
        return answer, {}
    logs = answer.model.graph.log_weights(listed.rows)
    return answer, {"log_likelihood": logs[chosen].mean() - np.logaddexp.reduce(logs)}


def project(listed, rng, **limits):
    answer = cumulant.project(listed.model, family=listed.model, **limits)
    logs = answer.model.graph.log_weights(listed.rows)
    q = np.exp(logs - np.logaddexp.reduce(logs))
    return answer, {"log_z": listed.log_z(), "kl": -entropy(q) - q[q > 0] @ np.log(listed.p()[q > 0])}


@pytest.mark.parametrize("operation", [inference, batch, most_probable, sample, plan, conjugate, fit, project])
@settings(max_examples=25)
@given(seeds)
def test_an_answer_that_is_cut_short_is_still_true(operation, seed):
    rng, polls = np.random.default_rng(seed), itertools.count()
    last_poll = rng.choice([0, 1, 2, 4, 8, 20, 60, 300])
    budget = cumulant.Budget(rng.choice([1e-5, 2e-3, 0.3]), rng.choice([0.01, 1, 2048, 2048]))
    control = cumulant.Control(cancelled=lambda: next(polls) >= last_poll)
    try:
        answer, truths = operation(random_family(seed), rng, budget=budget, control=control)
    except cumulant.BudgetTooSmall as error:
        assert "budget" in error.detail
        return
    orjson.dumps(as_dict(answer), option=orjson.OPT_SERIALIZE_NUMPY)
    for name, truth in truths.items():
        bracket = getattr(answer, name)
        assert bracket is None or bracket.lower - 1e-9 <= truth <= bracket.upper + 1e-9, name
