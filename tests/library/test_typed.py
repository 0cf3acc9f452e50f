"""Each type of factor against its own table, through every operation."""

import math
import pickle

import numpy as np
import pytest
from scipy.special import gammaln, logsumexp

import cumulant
from cumulant.formats import packed
from cumulant.model import lowering
from cumulant.model.evidence import log_likelihoods
from cumulant.model.typed import TYPES
from cumulant.operations.request.methods import METHODS
from tests.enumeration import Truth
from tests.typed_models import random_case

QUICK = cumulant.Budget(seconds=5)


@pytest.fixture
def chained(monkeypatch):
    """Even the smallest factors get hidden variables."""
    monkeypatch.setattr(lowering, "SMALL_TABLE", 1)
    monkeypatch.setattr(lowering, "_table_costs", lambda typed, visible: np.ones(len(typed)))


def cases(seeds, kinds=TYPES):
    for seed in seeds:
        model, tables, question = random_case(seed, kinds)
        observed = log_likelihoods(tables, question["evidence"], question.get("likelihoods"))
        yield model, tables, question, Truth(tables.graph, observed)


def possible(seeds, kinds=TYPES):
    return (case for case in cases(seeds, kinds) if case[-1].possible)


def bits(count, *factors, scale="potential"):
    scope = [str(v) for v in range(count)]
    listed = [{"scope": scope, **factor} for factor in factors]
    return cumulant.factor_graph(scale=scale, variables=[{"states": 2}] * count, factors=listed)


def assert_exact(model, question, truth):
    if not truth.possible:
        with pytest.raises(cumulant.ZeroProbability):
            cumulant.infer(model, **question)
        return
    found = cumulant.infer(model, **question, outputs=["belief_arrays"])
    assert found.log_z.exact and found.log_z.width < 1e-8
    assert found.log_z.lower - 1e-12 <= truth.log_z <= found.log_z.upper + 1e-12
    assert np.concatenate(list(found.belief_arrays)) == pytest.approx(truth.marginals, abs=1e-10)


@pytest.mark.parametrize("kind", TYPES)
def test_a_type_expands_to_its_table_and_sums_like_it(kind, chained):
    for model, tables, question, truth in cases(range(25), [kind]):
        assert np.exp(model.graph.entries()) == pytest.approx(np.exp(tables.graph.entries()), abs=1e-14)
        assert model.graph.log_weights(truth.rows) == pytest.approx(tables.graph.log_weights(truth.rows), abs=1e-8)
        assert_exact(model, question, truth)


def test_clauses_in_blocks_and_counts_by_moduli(chained, monkeypatch):
    for name, value in {"_NARROW": -1, "_BLOCK_BITS": 3, "_LONGEST_COUNTER": 0, "_SHORT_COUNTER": 0}.items():
        monkeypatch.setattr(lowering, name, value)
    for model, _, question, truth in cases(range(40), ["clause", "count"]):
        assert_exact(model, question, truth)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_brackets_a_mixture_of_types(method, chained):
    options = {"name": method} | ({} if method in ("auto", "exact") else {"max_iterations": 20})
    for model, _, question, truth in possible(range(100, 106)):
        found = cumulant.infer(model, **question, method=options, budget=cumulant.Budget(seconds=0.5))
        assert found.log_z.lower - 1e-12 <= truth.log_z <= found.log_z.upper + 1e-12
        assert [sum(row.values()) for row in found.beliefs.values()] == pytest.approx([1] * len(model.names.counts))


def test_map_sample_and_plan_never_see_hidden_variables(chained):
    for model, _, question, truth in possible(range(200, 230)):
        best = cumulant.map(model, **question, budget=QUICK)
        assert best.log_weight.exact and best.log_weight.estimate == pytest.approx(truth.log_weights.max())
        assert list(best.assignment) == [str(v) for v in range(len(model.names.counts))]
        some = cumulant.map(model, **question, query=["0", "2"], budget=QUICK)
        assert some.log_weight.lower == pytest.approx(float(truth.log_z) + math.log(truth.joint([0, 2]).max()))
        rows = cumulant.sample(model, **question, count=2000).samples
        assert (model.graph.log_weights(rows) > -np.inf).all()
        assert (rows[:, 3] == 0).mean() == pytest.approx(truth.joint([3])[0], abs=0.05)
        assert cumulant.plan(model, **question).exact_fits


def test_outputs_beta_and_batches_equal_the_tables(chained):
    outputs = ["factor_beliefs", "means", "covariance", "entropy", "log_evidence", "log_weight_mean", "belief_bounds"]
    for model, tables, question, _ in possible(range(300, 312)):
        own, theirs = (
            cumulant.infer(each, **question, outputs=outputs, joints=[["3", "0"]], beta=0.7) for each in (model, tables)
        )
        for name in ("log_z", "entropy", "log_evidence"):
            assert getattr(own, name).estimate == pytest.approx(getattr(theirs, name).estimate, abs=1e-7)
        for name in ("means", "covariance", "log_weight_mean", "joints"):
            assert np.allclose(getattr(own, name), getattr(theirs, name), atol=1e-7)
        alone = cumulant.infer(model, **question, outputs=[], joints=[["3", "0"]], beta=0.7)
        assert np.allclose(alone.joints, theirs.joints, atol=1e-7)
        for row in cumulant.infer_batch(model, cases=[question] * 3, query=["2"], beta=0.7).results:
            assert row.log_z.estimate == pytest.approx(theirs.log_z.estimate, abs=1e-7)


def test_the_store_and_exports_keep_the_types():
    for model, tables, _, _ in cases(range(20)):
        stored = packed.dumps(model)
        assert stored[8] == 2 and packed.dumps(tables)[8] == 1
        for copy in (packed.loads(stored), cumulant.read(cumulant.export(model, "json"), "json"), model):
            assert packed.dumps(pickle.loads(pickle.dumps(copy))) == stored
        as_uai = cumulant.read(cumulant.export(packed.loads(stored), "uai"), "uai")
        assert np.exp(as_uai.graph.entries()) == pytest.approx(np.exp(tables.graph.entries()), abs=1e-14)


WIDE = 1000
CHOICES = gammaln(WIDE + 1) - gammaln(np.arange(WIDE + 1) + 1) - gammaln(np.arange(WIDE, -1, -1) + 1)
WAVE = np.sin(np.arange(WIDE + 1))


@pytest.mark.parametrize(
    ("factor", "log_z"),
    [
        ({"type": "parity", "value": 1}, (WIDE - 1) * math.log(2)),
        ({"type": "clause", "states": [1] * WIDE}, WIDE * math.log(2)),
        ({"type": "noisy_or", "strengths": [0.001] * (WIDE - 1), "leak": 0.1}, (WIDE - 1) * math.log(2)),
        ({"type": "noisy_max", "effects": [[[1, 0], [0.5, 0.5]]] * (WIDE - 1)}, (WIDE - 1) * math.log(2)),
        ({"type": "count", "values": [0, 0, 0] + ["-inf"] * (WIDE - 2)}, logsumexp(CHOICES[:3])),
        ({"type": "count", "values": WAVE}, logsumexp(CHOICES + WAVE)),
        (
            {"type": "sparse", "default": -700, "entries": [[1] * WIDE], "values": [0]},
            math.log1p(2**WIDE * math.exp(-700)),
        ),
    ],
)
def test_a_factor_of_a_thousand_variables_is_exact(factor, log_z):
    model = bits(WIDE, factor, scale="log")
    found = cumulant.infer(packed.loads(packed.dumps(model)), query=["0"], budget=cumulant.Budget(seconds=60))
    assert found.log_z.exact and found.log_z.estimate == pytest.approx(log_z, abs=1e-8)
    assert len(cumulant.export(model, "json")) < 100_000


def test_wide_factors_give_joints_entropy_and_moments():
    model = bits(60, {"type": "count", "values": [0, 1] + [0] * 59})
    found = cumulant.infer(
        model, outputs=["entropy", "log_evidence", "belief_bounds"], evidence={"0": 0}, joints=[["1", "0"]]
    )
    assert found.entropy.exact and found.entropy.estimate == pytest.approx(math.log(59))
    assert found.log_evidence.estimate == pytest.approx(math.log(59 / 60))
    assert found.joints[0] == pytest.approx(np.array([[58, 0], [1, 0]]) / 59)
    with pytest.raises(cumulant.ZeroProbability, match="'0' = '1', '1' = '1'"):
        cumulant.infer(model, evidence={"0": 1, "1": 1, "2": 0})


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: cumulant.infer(model, outputs=["factor_beliefs"]),
        lambda model: cumulant.infer(model, outputs=["entropy"]),
        lambda model: cumulant.infer(model, beta=2),
        lambda model: cumulant.export(model, "uai"),
        lambda model: cumulant.conjugate(model, means=[0]),
    ],
)
def test_what_needs_a_vast_table_is_refused_by_name(ask):
    with pytest.raises(cumulant.TooLarge, match=r"factors\[0\], a noisy_or over 80 variables"):
        ask(bits(80, {"type": "noisy_or", "strengths": [0.5] * 79}))


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        ({"type": "xor"}, r"\.type: must be one of noisy_or"),
        ({"type": "parity", "value": 2}, r"\.value: must be 0 for even"),
        ({"type": "parity", "value": 0, "values": []}, "unknown field 'values'"),
        ({"type": "parity", "value": 0, "scope": ["0", "0"]}, "in its scope twice"),
        ({"type": "parity", "value": 0, "scope": ["0", "x"]}, r"\.scope\[1\]: the model has no variable"),
        ({"type": "noisy_or", "strengths": [0.5, 1.5]}, r"\.strengths\[1\]: must be a probability"),
        ({"type": "noisy_or", "strengths": [0.5, math.nan]}, r"\.strengths\[1\]: must be a number"),
        ({"type": "noisy_or", "strengths": [0.5, 0.5], "leak": []}, r"\.leak: must be one number"),
        ({"type": "noisy_or", "strengths": [0.5, 0.5], "leak": np.array([0.9, 0.1])}, r"\.leak: must be one number"),
        ({"type": "noisy_or", "strengths": [0.5] * 3}, "one number for each parent"),
        ({"type": "noisy_or", "strengths": [], "scope": []}, "needs its child"),
        ({"type": "noisy_max", "effects": [[[1, 0], [0.5, 0.6]]] * 2}, r"\.effects\[0\]\[1\]: must sum to 1"),
        ({"type": "clause", "states": [0, 2, 0]}, r"\.states\[1\]: must be the position"),
        ({"type": "count", "values": [1, 1, 1, -1]}, r"\.values\[3\]: a potential"),
        ({"type": "sparse", "default": 0, "entries": [[0] * 3] * 2, "values": [1, 2]}, r"\.entries\[1\]: is already"),
    ],
)
def test_a_wrong_field_is_named(factor, message):
    with pytest.raises(cumulant.InvalidModel, match=r"^factors\[1\].*" + message.removeprefix("^")):
        bits(3, {"values": [1] * 8}, factor)
