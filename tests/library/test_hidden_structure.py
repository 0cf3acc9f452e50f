"""What is exact depends neither on the order of a file nor on whether it says what its tables are."""

import numpy as np
import pytest

import cumulant
from benchmarks import typed_models
from cumulant.structure.recognition import recognise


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


def test_a_large_table_is_found_to_be_a_noisy_or_a_parity_or_a_clause():
    rng = np.random.default_rng(0)
    rules = [
        {"type": "noisy_or", "strengths": rng.random(11), "leak": 0.1},
        {"type": "parity", "value": 1},
        {"type": "clause", "states": rng.integers(2, size=12)},
        {"type": "count", "values": rng.random(13)},
    ]
    factors = [rule | {"scope": list(map(str, rng.permutation(30)[:12]))} for rule in rules]
    tables = cumulant.factor_graph(scale="potential", variables=[{"states": 2}] * 30, factors=factors).graph.expanded()
    found, rows = recognise(tables), rng.integers(2, size=(500, 30))
    assert found.graph.typed.positions.tolist() == [0, 1, 2] and recognise(tables) is found
    assert found.graph.log_weights(rows) == pytest.approx(tables.log_weights(rows), abs=found.slack + 1e-14)


def test_a_diagnosis_network_in_tables_is_exact_through_its_types():
    typed, _ = typed_models.diagnosis(0, diseases=45, findings=16, parents=(12, 14))
    question = {"evidence": {f"f{k}": 1 for k in range(16)}, "budget": cumulant.Budget(seconds=120, memory_mb=200)}
    found, truth = (cumulant.infer(model, **question, method="exact") for model in (typed.expanded(), typed))
    assert found.log_z.lower <= truth.log_z.estimate <= found.log_z.upper < found.log_z.lower + 1e-8
    assert found.beliefs["d3"] == pytest.approx(truth.beliefs["d3"])
