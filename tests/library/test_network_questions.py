import itertools

import numpy as np
import orjson
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.operations.batches import compiled_cases
from cumulant.operations.outputs.results import as_dict
from tests.enumeration import seeds
from tests.networks import Enumerated, random_network

ROUTES = pytest.mark.parametrize("also", [[], ["trace"]], ids=["circuit", "general"])


def possible_evidence(listed, rng):
    row = listed.rows[rng.choice(len(listed.rows), p=listed.weights() / listed.weights().sum())]
    return {v: int(row[v]) for v in range(len(row)) if rng.random() < 0.3}


def named(states):
    return {f"v{v}": f"s{state}" for v, state in states.items()}


@ROUTES
@settings(max_examples=25)
@given(seed=seeds)
def test_an_intervention_gives_the_cut_network(also, seed):
    listed, rng = random_network(seed), np.random.default_rng(seed)
    do = {v: int(rng.integers(listed.counts[v])) for v in rng.permutation(len(listed.counts))[:2].tolist()}
    cut = listed.cut(do)
    seen = possible_evidence(cut, rng)
    fields = {"evidence": named(seen), "interventions": named(do)}
    outputs, weights = ["beliefs", "log_evidence", *also], cut.weights(seen)
    cases = [{"evidence": {}}, fields] * 2
    batch = cumulant.infer_batch(listed.model, cases=cases, outputs=outputs)
    for answer in (cumulant.infer(listed.model, outputs=outputs, **fields), batch.results[3]):
        assert answer.log_evidence.estimate == pytest.approx(np.log(weights.sum()), abs=1e-9)
        for v in range(len(listed.counts)):
            assert list(answer.beliefs[f"v{v}"].values()) == pytest.approx(cut.marginal([v], seen), abs=1e-9)
    assert list(batch.results[2].beliefs["v0"].values()) == pytest.approx(listed.marginal([0], {}))
    assert cumulant.map(listed.model, **fields).log_weight.estimate == pytest.approx(np.log(weights.max()), abs=1e-9)
    samples = cumulant.sample(listed.model, count=20, **fields).samples
    assert weights[np.ravel_multi_index(samples.T, listed.counts)].all()
    tables = cumulant.infer(listed.model, outputs=["factor_beliefs"], **fields).factor_beliefs
    for scope, table in zip(listed.scopes, tables, strict=True):
        assert table == pytest.approx(cut.marginal(scope, seen), abs=1e-9)


@ROUTES
@settings(max_examples=25)
@given(seed=seeds)
def test_information_agrees_with_enumeration(also, seed):
    listed, rng = random_network(seed), np.random.default_rng(seed)
    seen, target = possible_evidence(listed, rng), int(rng.integers(len(listed.counts)))
    fields = {"target": f"v{target}", "outputs": ["information", *also]}

    def entropy(*scope):
        p = listed.marginal(sorted({*scope}), seen)
        return -(p[p > 0] * np.log(p[p > 0])).sum()

    truth = {f"v{v}": entropy(v) + entropy(target) - entropy(v, target) for v in range(len(listed.counts))}
    answer = cumulant.infer(listed.model, evidence=named(seen), **fields)
    assert answer.information == pytest.approx(truth, abs=1e-10) and "information" in answer.diagnostics.exact_outputs
    batch = cumulant.infer_batch(listed.model, cases=[{}, {"evidence": named(seen)}], query=["v1"], **fields)
    written = orjson.loads(orjson.dumps(as_dict(batch)))["results"][1]["information"]
    assert written == batch.results[1].information == pytest.approx({"v1": truth["v1"]}, abs=1e-10)


@pytest.mark.parametrize("is_network", [True, False])
@settings(max_examples=20)
@given(seed=seeds)
def test_sensitivity_agrees_with_finite_differences(is_network, seed):
    listed, rng = random_network(seed, variables=4), np.random.default_rng(seed)
    do = {0: 0} if is_network and seed % 3 == 0 else {}
    seen, target = possible_evidence(listed.cut(do), rng), int(rng.integers(4))
    model = (
        listed.model
        if is_network
        else cumulant.from_dict(listed.document | {"kind": "factor_graph", "scale": "potential"})
    )
    answer = cumulant.infer(
        model, evidence=named(seen), interventions=named(do), target=f"v{target}", outputs=["sensitivity"]
    )
    assert "sensitivity" in answer.diagnostics.exact_outputs
    for factor, table in enumerate(listed.tables):
        for entry in itertools.product(*map(range, table.shape)):
            move = np.zeros(table.shape)
            if is_network:
                rest = np.where(np.arange(table.shape[-1]) == entry[-1], 0, table[entry[:-1]] + 1e-200)
                move[entry[:-1]] = -rest / (rest.sum() or 1)
            move[entry] = table.shape[-1] > 1 or not is_network
            # A complex step has no cancellation, and may be taken at 0 and at 1.
            tables = [own + 1e-30j * (move if k == factor else 0) for k, own in enumerate(listed.tables)]
            slopes = Enumerated(listed.counts, listed.scopes, tables).cut(do).marginal([target], seen).imag * 1e30
            found = [own[factor][entry] for own in answer.sensitivity.values()]
            assert found == pytest.approx(slopes, rel=1e-6, abs=1e-9)


def test_sensitivity_is_on_the_scale_of_the_model():
    def model(scale, value):
        return cumulant.factor_graph(
            scale=scale, variables=[{"states": 2}], factors=[{"scope": ["0"], "values": value}]
        )

    for scale, beta in itertools.product(["potential", "log", "energy"], [1, 0.5]):
        slope = cumulant.infer(model(scale, [1, 2]), target="0", outputs=["sensitivity"], beta=beta).sensitivity
        low, high = (cumulant.infer(model(scale, [1, 2 + h]), beta=beta).beliefs["0"]["0"] for h in (-1e-6, 1e-6))
        assert slope["0"][0][1] == pytest.approx((high - low) / 2e-6, rel=1e-6)


def test_an_approximate_method_gives_information_that_is_not_called_exact(monkeypatch):
    monkeypatch.setattr(compiled_cases, "_MOST_PASSES", 0)
    chain = cumulant.ising(scale="log", domain="spin", fields=[0.3, 0, 0], edges=[[0, 1], [1, 2]], couplings=[1, 1])
    exact, bethe = (cumulant.infer(chain, target="0", outputs=["information"], method=m) for m in ("exact", "bethe"))
    assert bethe.information == pytest.approx(exact.information, abs=1e-6)
    assert bethe.diagnostics.errors == {"information": None}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"outputs": ["information"]}, "target: goes with"),
        ({"target": "v0"}, "target: goes with"),
        ({"target": "w", "outputs": ["sensitivity"]}, "target: the model has no variable 'w'"),
        ({"interventions": {"v0": ["s0"]}}, "interventions.v0: must be one state"),
        ({"interventions": {"v0": "t"}}, "interventions.v0: there is no state 't'"),
        ({"interventions": ["v0"]}, "interventions: must be an object"),
    ],
)
def test_a_wrong_question_names_its_field(fields, message):
    with pytest.raises(cumulant.InvalidRequest, match=message):
        cumulant.infer(random_network(0).model, **fields)


def test_only_a_network_takes_interventions_and_a_batch_of_failures_says_so():
    spin = cumulant.ising(scale="log", domain="spin", fields=[0])
    batch = cumulant.infer_batch(spin, cases=[{"interventions": {"0": "1"}}])
    assert "need a bayesian_network" in batch.results[0].problem["detail"]
    assert batch.diagnostics.stop == "failed"
