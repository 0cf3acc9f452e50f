"""The likelihood that a fit claims for rows with gaps, against the oracle."""

import numpy as np
import orjson
import pytest

import cumulant
from tests.networks import random_network
from tests.proofs.models import random_document
from tests.proofs.oracle import ERROR, Oracle


def written(model):
    document = orjson.loads(cumulant.export(model, "json"))
    for factor in document.get("factors", ()):
        factor["scope"] = [name.removeprefix("v") for name in factor["scope"]]
    if model.kind == "bayesian_network":
        document |= {"kind": "factor_graph", "scale": "potential"}
    return document


@pytest.mark.parametrize("engine", ["circuit", "ground"])
@pytest.mark.parametrize("is_network", [True, False])
def test_the_likelihood_of_rows_with_gaps_is_bracketed(is_network, engine, monkeypatch):
    monkeypatch.setattr("cumulant.learning.restarts._ROUGH_STEPS", 2)
    monkeypatch.setattr("cumulant.learning.restarts._FINE_STEPS", 3)
    if engine == "ground":
        monkeypatch.setattr("cumulant.learning.completions.circuit_for", lambda *_: None)
    for seed in range(10):
        rng = np.random.default_rng(seed)
        model = random_network(seed).model if is_network else cumulant.from_dict(random_document(rng, tame=True))
        if not (truth := Oracle(written(model))).possible:
            continue
        rows = truth.rows[rng.choice(np.flatnonzero(truth.allowed), 9)]
        rows[rng.random(rows.shape) < rng.choice([0, 0.3, 0.8])] = -1
        states = [model.names.states_of(v) for v in range(rows.shape[1])]
        data = {"variables": list(map(model.names.variable, range(rows.shape[1]))), "states": states, "rows": rows}
        answer = cumulant.fit(model, data=data, budget={"seconds": 100}, **({} if is_network else {"l2": 0.01}))
        fitted = Oracle(written(answer.model))
        mean = sum(fitted.log_sum(((row == truth.rows) | (row < 0)).all(axis=1)) for row in rows) / 9 - fitted.log_z
        assert answer.log_likelihood.lower - ERROR <= mean <= answer.log_likelihood.upper + ERROR
