import numpy as np
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.exact.circuit.cache import circuit_for
from cumulant.formats.document import to_dict
from cumulant.learning import completions
from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.solving.driver import Driver
from cumulant.solving.journal import LocalJournal
from cumulant.solving.pausing import finish
from tests.enumeration import seeds
from tests.families import random_family, spins
from tests.networks import Enumerated, random_network

ENGINES = pytest.mark.parametrize("engine", ["circuit", "ground"])


def table(model, rows):
    return {"variables": [model.names.variable(v) for v in range(len(rows[0]))], "rows": rows}


def use(engine, patch):
    if engine != "circuit":
        patch.setattr(completions, "circuit_for", lambda *_: None)
    if engine == "gibbs":
        patch.setattr(completions, "find_plan", lambda *_: (step for step in ()))


def agreeing(states, rows):
    """For each row, the joint states that it allows."""
    return ((rows[:, None] == states) | (rows[:, None] < 0)).all(axis=2)


def fitted(listed, answer):
    return Enumerated(listed.counts, listed.scopes, [answer.model.table(f"v{s[-1]}").values for s in listed.scopes])


def maximised(listed, weights, pseudo_count):
    """The tables that the joint states give, if they are seen this often."""
    counts = [np.einsum(weights.reshape(listed.counts), range(len(listed.counts)), s) for s in listed.scopes]
    return [(c + pseudo_count + 1e-99) / (c + pseudo_count + 1e-99).sum(axis=-1, keepdims=True) for c in counts]


@settings(max_examples=30)
@given(seeds)
def test_complete_rows_are_counted(seed):
    listed, rng = random_network(seed), np.random.default_rng(seed)
    rows, pseudo_count = rng.integers(listed.counts, size=(rng.choice([1, 9, 200]), 6)), rng.choice([0, 0.5]).item()
    answer = cumulant.fit(listed.model, data=table(listed.model, rows), pseudo_count=pseudo_count)
    seen, found = agreeing(listed.rows, rows), fitted(listed, answer)
    for got, expected in zip(found.tables, maximised(listed, seen.sum(axis=0), pseudo_count), strict=True):
        assert got == pytest.approx(expected, abs=1e-12)
    assert answer.log_likelihood.lower <= np.log(seen @ found.weights()).mean() <= answer.log_likelihood.upper
    assert answer.log_likelihood.width < 1e-11 and answer.diagnostics.stop == "exact"
    has_unseen = any(
        len(np.unique(rows[:, s[:-1]], axis=0)) < t[..., 0].size
        for s, t in zip(listed.scopes, listed.tables, strict=True)
        if s[1:]
    )
    assert any("uniform" in warning for warning in answer.diagnostics.warnings) == has_unseen
    assert answer.theta.tolist() == np.concatenate([own.ravel() for own in found.tables]).tolist()


@ENGINES
@settings(max_examples=10)
@given(seed=seeds)
def test_em_ends_at_a_fixed_point_as_likely_as_the_truth(engine, seed):
    listed, rng = random_network(seed, variables=5), np.random.default_rng(seed)
    rows, pseudo_count = listed.draw(150, rng), rng.choice([0, 1]).item()
    rows[rng.random(rows.shape) < 0.3] = -1
    rows[:, : seed % 2] = -1
    with pytest.MonkeyPatch.context() as patch:
        use(engine, patch)
        answer = cumulant.fit(
            listed.model, data=table(listed.model, rows), pseudo_count=pseudo_count, budget={"seconds": 100}
        )
    seen, found = agreeing(listed.rows, rows), fitted(listed, answer)
    chances = seen @ found.weights()
    assert answer.log_likelihood.lower <= np.log(chances).mean() <= answer.log_likelihood.upper
    assert answer.log_likelihood.exact and answer.log_likelihood.width < 1e-9
    assert pseudo_count or np.log(chances).mean() >= np.log(seen @ listed.weights()).mean() - 1e-9
    again = Enumerated(
        listed.counts, listed.scopes, maximised(listed, (1 / chances) @ seen * found.weights(), pseudo_count)
    )
    assert np.abs(again.weights() - found.weights()).sum() < 1e-4


def mixture(tables):
    return Enumerated([2] * 6, [[0], *([0, v] for v in range(1, 6))], [np.array(own) for own in tables])


@pytest.mark.parametrize("engine", ["circuit", "gibbs"])
def test_a_hidden_class_is_found_from_uniform_tables(engine, monkeypatch):
    use(engine, monkeypatch)
    monkeypatch.setattr("cumulant.learning.em._SAMPLED_STEPS", 150)
    truth = mixture([[0.3, 0.7], *[[[0.9, 0.1], [0.2, 0.8]]] * 5])
    rows = truth.draw(1500, np.random.default_rng(0))
    blank = mixture([[0.5, 0.5], *[[[0.5, 0.5]] * 2] * 5]).model
    data = [{f"v{v}": f"s{row[v]}" for v in range(1, 6)} for row in rows]
    answer = cumulant.fit(blank, data=data, budget={"seconds": 100})
    assert sorted(answer.model.table("v0").values) == pytest.approx([0.3, 0.7], abs=0.04)
    rows[:, 0] = -1
    likelihood = np.log(agreeing(truth.rows, rows) @ fitted(truth, answer).weights()).mean()
    assert answer.log_likelihood.lower <= likelihood <= answer.log_likelihood.upper < likelihood + 1e-6
    if engine == "circuit":  # given tables keep the meaning of the hidden states
        assert cumulant.fit(truth.model, data=data).model.table("v0").values == pytest.approx([0.3, 0.7], abs=0.04)


def test_a_variable_that_nothing_bears_on_is_left_uniform():
    truth = mixture([[0.3, 0.7], *[[[0.9, 0.1], [0.2, 0.8]]] * 5])
    answer = cumulant.fit(truth.model, data=[{"v0": "s0", "v1": "s1"}, {"v0": "s1", "v1": None}, {"v0": 1, "v1": 0}])
    assert answer.model.table("v1").values == pytest.approx(np.array([[0, 1], [1, 0]]), abs=1e-4)
    assert answer.model.table("v2").values.tolist() == [[0.5, 0.5]] * 2
    assert answer.diagnostics.warnings[0].startswith("No row observes 'v2', 'v3', 'v4' and 1 more")


@ENGINES
@settings(max_examples=8)
@given(seed=seeds)
def test_every_kind_is_fitted_to_rows_with_gaps(engine, seed):
    listed, rng, l2 = random_family(seed), np.random.default_rng(seed), 0.05
    rows = listed.rows[rng.choice(len(listed.rows), 40, p=listed.p())].copy()
    rows[rng.random(rows.shape) < 0.3], rows[0] = -1, -1
    rows[:, : seed % 2] = -1
    data = table(listed.model, rows) | {"states": [listed.model.names.states_of(v) for v in range(rows.shape[1])]}
    with pytest.MonkeyPatch.context() as patch:
        use(engine, patch)
        answer = cumulant.fit(listed.model, data=data, l2=l2, budget={"seconds": 100})
    theta, seen = listed.natural(answer.theta), agreeing(listed.rows, rows)
    p = listed.p(theta)
    assert answer.log_likelihood.lower <= np.log(seen @ p).mean() <= answer.log_likelihood.upper
    assert answer.log_likelihood.exact and answer.log_likelihood.width < 1e-7
    clamped = (1 / (seen @ p)) @ seen * p @ listed.statistics / len(rows)
    assert listed.means(theta) + l2 * np.where(theta > -np.inf, theta, 0) == pytest.approx(clamped, abs=1e-3)


@pytest.mark.parametrize("engine", ["circuit", "gibbs"])
def test_a_boltzmann_machine_learns_from_zero_weights(engine, monkeypatch):
    use(engine, monkeypatch)
    monkeypatch.setattr("cumulant.learning.marginal._SAMPLED_STEPS", 400)
    edges = [[v, 5] for v in range(5)]
    rows = cumulant.sample(spins(edges, [1.0] * 5), count=1000).samples[:, :5]
    machine = spins(edges, [0.0] * 5)
    answer = cumulant.fit(machine, data=table(machine, 2 * rows - 1), l2=1e-3, budget={"seconds": 100})
    assert "read as the spins' states" in answer.diagnostics.warnings[0]
    assert np.abs(answer.theta[6:]) == pytest.approx([1.0] * 5, abs=0.2)
    assert answer.log_likelihood.lower > -2.6


def test_spins_may_be_given_as_numbers():
    pair, rows = spins([[0, 1]], [0.0]), np.array([[1, 1], [1, 1], [-1, 1], [1, -1], [-1, -1]])
    expected = cumulant.fit(pair, data=table(pair, (rows + 1) // 2)).theta
    for data in (table(pair, rows), table(pair, rows.tolist()), [{"0": a, "1": b} for a, b in rows.tolist()]):
        assert cumulant.fit(pair, data=data).theta == pytest.approx(expected)


@ENGINES
def test_a_row_that_no_completion_makes_possible_is_named(engine, monkeypatch):
    use(engine, monkeypatch)
    chain = cumulant.pairwise(scale="potential", unary=np.ones((3, 2)), edges=[[0, 1], [1, 2]], pairwise=np.eye(2))
    with pytest.raises(cumulant.InvalidRequest, match=r"data\[2\]: the model makes it impossible"):
        cumulant.fit(chain, data=[{"0": 0, "1": 0, "2": 0}, {"0": 1}, {"0": 0, "2": 1}])
    with pytest.raises(cumulant.InvalidRequest, match=r"data\[1\]: has 1 = 0 with 2 = 1"):
        cumulant.fit(chain, data=[{"0": 1}, {"1": 0, "2": 1}])


def test_each_kind_takes_its_own_smoothing():
    with pytest.raises(cumulant.InvalidRequest, match=r"l2: is not for the kind bayesian_network.*pseudo_count"):
        cumulant.fit(random_network(0).model, data=[{}], l2=1)
    with pytest.raises(cumulant.InvalidRequest, match=r"pseudo_count: is not for the kind ising.*l2"):
        cumulant.fit(spins([[0, 1]], [0.0]), data=[{}], pseudo_count=1)
    answer = cumulant.fit(spins([[0, 1]], [0.0]), data=[{"0": "1", "1": "1"}] * 50)
    assert "Give l2 of about 0.02," in answer.diagnostics.warnings[0]


def noisy_network(rng):
    """Five causes, a noisy-OR of four of them, and a noisy-MAX of the rest with a parent of three states."""
    counts = [2, 2, 2, 2, 3, 2, 3]
    neutral, effect = [1, 0, 0], lambda: rng.dirichlet([2, 2, 2])
    factors = [{"scope": [str(v)], "values": rng.dirichlet([9] * counts[v])} for v in range(5)]
    factors.insert(2, {"type": "noisy_or", "scope": list("01235"), "strengths": rng.uniform(0.2, 0.9, 4), "leak": 0.1})
    effects = [[effect(), neutral, effect()], [neutral, effect()], [neutral, effect()]]
    factors.append({"type": "noisy_max", "scope": list("4506"), "effects": effects, "leak": [0.8, 0.15, 0.05]})
    return cumulant.bayesian_network(variables=[{"states": count} for count in counts], factors=factors)


@pytest.mark.parametrize(("engine", "largest", "missing"), [("circuit", 128, 0), ("circuit", 8, 0.2), ("ground", 8, 0)])
def test_noisy_factors_are_learned_as_they_are(engine, largest, missing, monkeypatch):
    use(engine, monkeypatch)
    monkeypatch.setattr("cumulant.learning.noisy._LARGEST_TABLE", largest)
    rng = np.random.default_rng(1)
    truth, start = noisy_network(rng), noisy_network(rng)
    rows = cumulant.sample(truth, count=600).samples
    rows[rng.random(rows.shape) < missing] = -1
    answer = cumulant.fit(start, data=table(truth, rows), budget={"seconds": 100})
    document, states = to_dict(answer.model), np.indices(truth.graph.states).reshape(7, -1).T
    seen = agreeing(states, rows)

    def likelihood(model):
        return np.log(seen @ np.exp(model.graph.log_weights(states))).mean()

    best, (noisy_or, noisy_max) = likelihood(answer.model), (document["factors"][k] for k in (2, 6))
    assert answer.log_likelihood.lower <= best <= answer.log_likelihood.upper < best + 1e-9
    assert best > likelihood(truth) and list(noisy_max["effects"][0][1]) == [1, 0, 0]
    assert answer.theta[4:9].tolist() == [noisy_or["leak"], *noisy_or["strengths"]]
    for scale in (0.99, 1.01):
        for change in ({"leak": scale * noisy_or["leak"]}, {"strengths": np.power(noisy_or["strengths"], scale)}):
            document["factors"][2] = noisy_or | change
            assert likelihood(cumulant.from_dict(document)) < best


def test_a_factor_graph_keeps_its_noisy_factors_if_it_is_a_network_and_says_so_otherwise():
    network = noisy_network(np.random.default_rng(0))
    data = table(network, cumulant.sample(network, count=100).samples)
    document = to_dict(network) | {"kind": "factor_graph", "scale": "potential"}
    answer = cumulant.fit(cumulant.from_dict(document), data=data, pseudo_count=1)
    fitted = to_dict(answer.model)
    assert (fitted["kind"], fitted["factors"][2]["type"]) == ("factor_graph", "noisy_or")
    assert answer.theta == pytest.approx(cumulant.fit(network, data=data, pseudo_count=1).theta)
    answer = cumulant.fit(cumulant.from_dict(document), data=data, l2=1)
    assert "fitted as full tables" in answer.diagnostics.warnings[0]


def test_an_intervention_cuts_a_noisy_factor():
    model = noisy_network(np.random.default_rng(0))
    for do in ({"5": 1, "3": 0}, {"6": 2, "4": 1}):
        found, expected = (cumulant.infer(m, interventions=do, evidence={"0": 1}) for m in (model, model.expanded()))
        assert found.beliefs.array == pytest.approx(expected.beliefs.array)
        assert found.log_z.estimate == pytest.approx(expected.log_z.estimate)


def test_a_job_goes_on_from_its_saved_theta(monkeypatch):
    monkeypatch.setattr("cumulant.solving.journal.SAVING_SECONDS", -1)
    model, control = spins([[0, 1], [1, 2]], [1.0, -1.0]), cumulant.Control(journal=LocalJournal())
    data = table(model, cumulant.sample(model, count=300).samples)
    first, second = (cumulant.fit(model, data=data, control=control) for _ in range(2))
    assert second.diagnostics.runs[-1].iterations < first.diagnostics.runs[-1].iterations
    assert second.theta == pytest.approx(first.theta, abs=1e-8)


def test_a_job_goes_on_from_its_saved_parameters(monkeypatch):
    monkeypatch.setattr("cumulant.solving.journal.SAVING_SECONDS", -1)
    listed, rng, journal = random_network(3, zeros=0), np.random.default_rng(0), LocalJournal()
    rows = np.where(rng.random((200, 6)) < 0.4, -1, listed.draw(200, rng))
    fields = {"data": table(listed.model, rows), "control": cumulant.Control(journal=journal)}
    first, second = (cumulant.fit(listed.model, **fields) for _ in range(2))
    assert second.diagnostics.runs[0].iterations <= 3 < first.diagnostics.runs[0].iterations
    assert second.theta == pytest.approx(first.theta, abs=1e-3)


@pytest.mark.parametrize("stay", [1.0, 1e-306], ids=["zeros", "underflow"])
def test_long_rows_are_summed_exactly_whatever_the_weights(stay):
    count, driver = 1500, Driver(cumulant.Budget(100))
    with np.errstate(divide="ignore"):
        tables = [np.log([[0.5, 0.5], [0.5, 0.5]])] * (count - 2) + [np.log([[stay, 1 - stay], [1 - stay, stay]])]
    graph = Graph.from_factors([2] * count, [([v, v + 1], own) for v, own in enumerate(tables)])
    rows = np.zeros((2, count), np.int32)
    rows[1, 5] = -1
    sums = completions._Compiled(
        graph, circuit_for(slots.graph_with(graph, np.zeros(slots.count(graph))), driver, 1e9), rows, np.ones(2), driver
    )
    total = finish(sums.evaluate(slots.logs(graph)))
    assert total.value == pytest.approx((2 * count - 5) * np.log(0.5) + 2 * np.log(stay), abs=1e-8)
    assert total.beliefs[10:12] == pytest.approx([1.5, 0.5])
