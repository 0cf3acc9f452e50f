"""Arguments as Python's users write them, and errors that say what is wrong with them."""

import contextlib
import inspect
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import cumulant
from cumulant import InvalidModel, InvalidRequest, ZeroProbability
from tests.library.test_formats import GARDEN, MODELS, joint
from tests.library.test_saved_files import FILES

MODEL = cumulant.load(MODELS / "garden.bif")
J = np.array([[0, 0.5, -1], [0.5, 0, 0], [-1, 0, 0]])


@pytest.mark.parametrize("listed", [[0, 0, 1], np.array([0, 0, 1]), ["wet", 2], [0.0, 0.0, 1.0], [0.1, 0.2, 0.7]])
def test_a_vector_as_evidence_is_sent_to_likelihoods(listed):
    with pytest.raises(InvalidRequest, match=r"^evidence\.grass.* use likelihoods"):
        cumulant.infer(MODEL, evidence={"grass": listed})


def test_a_list_of_both_states_and_entropy_with_a_query_are_explained():
    result = cumulant.infer(MODEL, evidence={"rain": [0, 1]}, query=["rain"], outputs=["entropy"])
    assert [warning.split()[0] for warning in result.diagnostics.warnings] == ["entropy", "evidence.rain:"]


@pytest.mark.parametrize(
    "factors", [{"yes": 2, "no": 0.5}, pd.Series({"yes": 2, "no": 0.5}), pd.Series([0.5, 2]), np.array([0.5, 2])]
)
def test_likelihoods_go_by_their_labels(factors):
    expected = np.log(GARDEN.sum(axis=(0, 2, 3)) @ [0.5, 2])
    assert cumulant.infer(MODEL, likelihoods={"rain": factors}).log_z.estimate == pytest.approx(expected)
    (case,) = cumulant.infer_batch(MODEL, cases=[{"likelihoods": {"rain": factors}}]).results
    assert case.log_z.estimate == pytest.approx(expected)


@pytest.mark.parametrize(
    ("factors", "message"), [({"yes": 1}, "no factor for the state 'no'"), ({"no": 1, "ja": 1}, "no state 'ja'")]
)
def test_labels_that_do_not_fit_are_named(factors, message):
    with pytest.raises(InvalidRequest, match=message):
        cumulant.infer(MODEL, likelihoods={"rain": pd.Series(factors)})


def test_pandas_and_mappings_stand_for_what_they_hold():
    row = pd.Series({"grass": "wet", "rain": "no"})
    result = cumulant.infer(MODEL, evidence=row, query=row.index, beta=np.int64(1), budget={"seconds": 5})
    assert result.log_z.estimate == pytest.approx(np.log(GARDEN[:, 0, :, 2].sum())) and len(result.beliefs) == 2
    with pytest.raises(InvalidRequest, match=r"^budget: .*seconds, memory_mb, gap"):
        cumulant.infer(MODEL, budget={"time": 5})


ODD = [5, "rain", {"a": 1}, {1}, np.ones(2), np.ones((2, 2)), pd.Series(["a", "b"]), pd.DataFrame({"a": [1, 2]})]
NEEDED = {
    "infer_batch": {"cases": [{}]},
    "conjugate": {"means": [0.0]},
    "project": {"family": MODEL},
    "fit": {"data": [dict.fromkeys(MODEL.names.variables, 0)]},
}


@pytest.mark.parametrize("name", ["infer", "plan", "map", "sample", *NEEDED])
def test_an_odd_argument_raises_none_of_pythons_own_errors(name):
    function = getattr(cumulant, name)
    for argument, value in itertools.product(inspect.signature(function).parameters, ODD):
        needed = {} if (name, argument) == ("infer_batch", "data") else NEEDED.get(name, {})
        with contextlib.suppress(InvalidRequest):
            assert function(**{"model": MODEL, **needed, argument: value}).diagnostics.stop


@pytest.mark.parametrize("matrix", [J, J.tolist(), np.triu(J), np.tril(J), sparse.csr_array(J), pd.DataFrame(J)])
def test_a_coupling_matrix_counts_each_pair_once(matrix):
    spins = np.array(list(itertools.product([-1, 1], repeat=3)))
    model = cumulant.ising(scale="log", domain="spin", fields=[0.3, 0, 0], couplings=matrix)
    np.testing.assert_allclose(np.log(joint(model)).ravel(), 0.3 * spins[:, 0] + (spins @ J * spins).sum(axis=1) / 2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"couplings": J + np.eye(3)}, r"couplings\[0\]\[0\]: the diagonal"),
        ({"couplings": J + np.triu(J)}, r"couplings\[0\]\[2\]: differs"),
        ({"couplings": J[:2]}, "3 x 3"),
        ({"couplings": J, "edges": [[0, 1]]}, "a matrix with no edges"),
    ],
)
def test_a_matrix_that_could_mean_two_things_is_refused(fields, message):
    with pytest.raises(InvalidModel, match=message):
        cumulant.ising(scale="log", domain="spin", fields=[0, 0, 0], **fields)


@pytest.mark.parametrize("name", ["infer", "map", "sample", "plan"])
def test_a_table_of_zeros_is_named(name):
    with pytest.raises(ZeroProbability, match=r"^factors\[0\]: the table of 'tide'") as raised:
        getattr(cumulant, name)(cumulant.load(FILES / "zero_table.bif"))
    assert "evidence" not in raised.value.detail and raised.value.extra["factor"] == 0
    assert vars(pickle.loads(pickle.dumps(raised.value))) == vars(raised.value)


def test_a_conflict_is_named_in_words_and_in_a_field():
    evidence = {"season": "spring", "rain": "no", "sprinkler": "off", "grass": "wet"}
    with pytest.raises(ZeroProbability, match=r"together: 'rain' = 'no', 'sprinkler' = 'off', 'grass' = 'wet'\.$"):
        cumulant.infer(MODEL, evidence=evidence)
    (case,) = cumulant.infer_batch(MODEL, cases=[{"evidence": evidence}]).results
    assert case.problem["conflict"] == ["rain", "sprinkler", "grass"] and case.problem["conflict_is_smallest"]


@settings(max_examples=80)
@given(st.integers(0, 2**32))
def test_no_conflict_is_smaller_than_the_one_that_is_named(seed):
    random, count = np.random.default_rng(seed), 8
    factors = [
        {
            "scope": list(map(str, random.choice(count, arity, replace=False))),
            "values": 1 * (random.random(2**arity) > 0.2),
        }
        for arity in random.integers(2, 5, random.integers(4, 14))
    ]
    model = cumulant.factor_graph(scale="potential", variables=[{"states": 2}] * count, factors=factors)
    evidence = {str(variable): int(random.integers(2)) for variable in random.permutation(count)[:6]}
    weights = joint(model)

    def is_possible(names):
        return weights[tuple(evidence[str(v)] if str(v) in names else slice(None) for v in range(count))].any()

    if is_possible(evidence):
        return
    with pytest.raises(ZeroProbability) as raised:
        cumulant.infer(model, evidence=evidence)
    conflict = raised.value.extra["conflict"]
    assert not is_possible(conflict)
    if conflict and raised.value.extra["conflict_is_smallest"]:
        assert all(map(is_possible, itertools.combinations(evidence, len(conflict) - 1)))


@pytest.mark.parametrize("call", [cumulant.summary, lambda model: cumulant.export(model, "bif")])
def test_a_document_in_place_of_a_model_is_told_how_to_become_one(call):
    with pytest.raises(cumulant.InvalidRequest, match="from_dict"):
        call({"kind": "ising"})
