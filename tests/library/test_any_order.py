"""What is exact does not depend on the order of a file."""

import numpy as np
import pytest

import cumulant
from benchmarks import typed_models


def by_hand(arrays, evidence):
    """Each observed finding as a chain of tables, as a user without `noisy_or` would write it."""
    factors = [{"scope": [f"d{k}"], "values": [1 - p, p]} for k, p in enumerate(arrays["priors"])]
    for name in evidence:
        row, leak = arrays["strengths"][[int(name[1:])]], arrays["leaks"][int(name[1:])]
        links = [f"{name}_{k}" for k in range(row.nnz)] + [name]
        factors.append({"scope": links[:1], "values": [1 - leak, leak]})
        for k, (cause, q) in enumerate(zip(row.indices, row.data, strict=True)):
            factors.append({"scope": [links[k], f"d{cause}", links[k + 1]], "values": [1, 0, 1 - q, q, 0, 1, 0, 1]})
    return [{"name": factor["scope"][-1], "states": 2} for factor in factors], factors


@pytest.mark.parametrize("seed", range(2))
def test_chains_side_by_side_are_exact_in_any_order(seed):
    typed, arrays = typed_models.diagnosis(0, findings=200, spread="log")
    question = {"evidence": typed_models.patient(arrays, 0, present=15, absent=5), "query": ["d1"]}
    rng, truth = np.random.default_rng(seed), cumulant.infer(typed, **question)
    variables, factors = (
        [each[k] for k in rng.permutation(len(each))] for each in by_hand(arrays, question["evidence"])
    )
    model = cumulant.factor_graph(scale="potential", variables=variables, factors=factors)
    found = cumulant.infer(model, **question, method="exact", budget=cumulant.Budget(seconds=120))
    assert found.log_z.estimate == pytest.approx(truth.log_z.estimate, abs=1e-9)
    assert found.beliefs["d1"] == pytest.approx(truth.beliefs["d1"])
