"""What goes wrong for the users of other tools."""

import math

import numpy as np
import pytest

import cumulant
from cumulant.operations.request.methods import METHODS
from tests.enumeration import grid_edges
from tests.families import spins

PATIENT = cumulant.Budget(seconds=100)
every_method = pytest.mark.parametrize("method", METHODS)


def graph(states, *factors):
    variables = [{"name": name, "states": count} for name, count in states.items()]
    listed = [{"scope": list(scope), "values": values} for scope, values in factors]
    return cumulant.factor_graph(scale="potential", variables=variables, factors=listed)


def ask(model, method="auto", **request):
    options = {"max_iterations": 30} if "max_iterations" in METHODS[method].options else {}
    return cumulant.infer(model, method={"name": method} | options, budget=PATIENT, **request)


def assert_gives(bracket, value, tolerance=1e-6):
    """Whatever the method gives, a bound or an estimate, is the value."""
    given = [
        each for each in (bracket.lower, bracket.upper, bracket.estimate) if each is not None and abs(each) < 1e300
    ]
    assert given and given == pytest.approx([value] * len(given), abs=tolerance)
    assert bracket.lower <= value <= bracket.upper


@every_method
def test_evidence_that_is_impossible_only_after_propagation(method):
    same = [1, 0, 0, 1]
    model = graph(dict.fromkeys("abcde", 2), ("ab", same), ("bc", same), ("cd", same), ("de", same))
    with pytest.raises(cumulant.ZeroProbability):
        ask(model, method, evidence={"a": 0, "e": 1})


@every_method
def test_evidence_that_propagation_cannot_refute_never_gets_a_lower_bound(method):
    differ = (1 - np.eye(3)).tolist()
    model = graph(dict.fromkeys("abcd", 3), *((pair, differ) for pair in ["ab", "bc", "ca", "ad"]))
    try:
        answer = ask(model, method, evidence={name: [0, 1] for name in "abc"})  # a triangle in two colours
    except cumulant.ZeroProbability:
        return
    assert method not in ("auto", "exact", "mean_field")
    assert answer.log_z.lower == -math.inf and not answer.diagnostics.exact_outputs


@every_method
def test_separate_parts_a_loose_variable_and_a_repeated_factor(method):
    model = graph({"a": 2, "b": 2, "c": 2, "loose": 5}, ("ab", [1, 2, 3, 6]), ("ab", [1, 2, 3, 6]), ("c", [1, 3]))
    answer = ask(model, method)
    assert_gives(answer.log_z, math.log(50 * 4 * 5), 1e-4)
    assert answer.beliefs["a"]["1"] == pytest.approx(0.9, abs=0.02)
    assert list(answer.beliefs["loose"].values()) == pytest.approx([0.2] * 5, abs=0.02)


@every_method
def test_every_variable_observed(method):
    model = graph({"a": 2, "b": 3}, ("ab", [1, 2, 3, 4, 5, 6]), ("b", [1, 7, 1]))
    outputs = ["beliefs", "belief_bounds", "factor_beliefs", "log_evidence", "entropy", "covariance"]
    answer = ask(model, method, evidence={"a": 1, "b": 1}, query=["b"], outputs=outputs, joints=[["b", "a"]])
    assert_gives(answer.log_z, math.log(35))
    assert answer.log_evidence.lower <= math.log(35 / 63) <= answer.log_evidence.upper
    assert dict(answer.beliefs) == {"b": {"0": 0, "1": 1, "2": 0}}
    assert list(answer.belief_bounds["b"]["1"]) == [1, 1]
    assert answer.joints[0].tolist() == [[0, 0], [0, 1], [0, 0]]
    assert answer.entropy.lower == answer.entropy.upper == 0 and not answer.covariance.any()


def test_the_other_operations_with_every_variable_observed():
    model, evidence = graph({"a": 2, "b": 3}, ("ab", [1, 2, 3, 4, 5, 6])), {"a": 0, "b": 1}
    assert dict(cumulant.map(model, evidence=evidence).assignment) == {"a": "0", "b": "1"}
    assert dict(cumulant.map(model, evidence=evidence, query=["b"]).assignment) == {"b": "1"}
    assert cumulant.sample(model, evidence=evidence, count=2).samples.tolist() == [[0, 1], [0, 1]]
    assert cumulant.plan(model, evidence=evidence).exact_fits


def network(rows):
    return cumulant.read(
        b"""network n {}
        variable rain { type discrete [2] { no, yes }; }
        variable wind { type discrete [2] { calm, gale }; }
        variable wet { type discrete [2] { no, yes }; }
        probability (rain) { table 0.75, 0.25; }
        probability (wind) { table 0.5, 0.5; }
        probability (wet | rain, wind) { %b }"""
        % rows.encode(),
        "bif",
    )


def test_bif_rows_in_any_order():
    model = network("(yes, calm) 0.1, 0.9; (no, gale) 0.7, 0.3; (yes, gale) 0.4, 0.6; (no, calm) 1, 0;")
    for rain, wind, wet in [("yes", "calm", 0.9), ("no", "gale", 0.3), ("yes", "gale", 0.6), ("no", "calm", 0)]:
        assert ask(model, evidence={"rain": rain, "wind": wind}).beliefs["wet"]["yes"] == pytest.approx(wet)


@pytest.mark.parametrize("total", [0.9998, 2])
@pytest.mark.parametrize("outputs", [[], ["beliefs"], ["trace"], ["beliefs", "trace"]])
def test_rows_that_miss_one_are_used_as_written_with_a_warning(total, outputs):
    model = network(f"(no, calm) 1, 0; (no, gale) 1, 0; (yes, calm) {total}, 0; (yes, gale) 0, {total};")
    answer = ask(model, outputs=outputs, query=["rain"])  # `wet` is barren, and must still count
    assert_gives(answer.log_z, math.log(0.75 + 0.25 * total), 1e-9)
    assert "wet" in model.warnings[0]
    if "beliefs" in outputs:
        assert answer.beliefs["rain"]["yes"] == pytest.approx(0.25 * total / (0.75 + 0.25 * total), abs=1e-12)


@pytest.mark.parametrize("method", ["auto", "exact", "trw", "bethe"])
@pytest.mark.parametrize("shape", ["chain", "star"])
def test_a_hundred_thousand_variables_in_a_chain_or_a_star(shape, method):
    count, table = 100_000, np.array([[0.003, 0.001], [0.001, 0.003]])  # each edge takes 1/250 of the weight
    edges = grid_edges(1, count + 1) * ([1, 1] if shape == "chain" else [0, 1])
    model = cumulant.pairwise(scale="potential", unary=np.ones((count + 1, 2)), edges=edges, pairwise=table)
    answer = ask(model, method, likelihoods={"1": [0.25, 0.75]}, query=["0"])
    assert_gives(answer.log_z, count * math.log(0.004), 0.05)
    assert answer.beliefs["0"]["1"] == pytest.approx(0.625, abs=1e-5)


def test_a_cost_past_64_bits_is_refused_and_not_wrapped():
    edges = np.transpose(np.triu_indices(130, 1))
    model = spins(edges, np.random.default_rng(0).normal(size=len(edges)))
    plan = cumulant.plan(model, budget=cumulant.Budget(0.5))
    assert not plan.exact_fits and plan.width > 64 and plan.memory_mb * 2**20 >= 2**64 and plan.seconds > 1e9
    with pytest.raises(cumulant.BudgetTooSmall):
        cumulant.infer(model, method="exact", budget=cumulant.Budget(0.5))


@pytest.mark.parametrize("method", [name for name in METHODS if name != "exact"])
def test_an_approximate_answer_never_passes_for_an_exact_one(method):
    rng, pairs = np.random.default_rng(0), np.transpose(np.triu_indices(400, 1))
    model = spins(rng.permutation(pairs)[:1000], rng.normal(size=1000), rng.normal(size=400))
    answer = cumulant.infer(model, method=method, outputs=["beliefs", "means"], budget=cumulant.Budget(0.15))
    assert not answer.log_z.exact and answer.log_z.width > 1e-3
    assert answer.diagnostics.exact_outputs == [] and answer.diagnostics.stop != "exact"
    assert all(run.gives != "exact" for run in answer.diagnostics.runs)


@pytest.mark.parametrize("outputs", [["beliefs"], ["beliefs", "trace"]])
def test_beliefs_that_rounding_swamps_are_not_called_exact(outputs):
    answer = ask(spins([[0, 1], [1, 0]], [1e17, -1e17], [1.0, 2.0]), outputs=outputs)
    assert "beliefs" not in answer.diagnostics.exact_outputs and "rounding" in answer.diagnostics.warnings[0]


CYCLE = {"scale": "log", "fields": [0] * 4, "edges": [[0, 1], [1, 2], [2, 3], [3, 0]], "couplings": [1, 1, 1, 3]}


def test_the_four_cycle_of_wainwright_jaakkola_and_willsky():
    model = cumulant.ising(domain="binary", **CYCLE)
    assert ask(model).log_z.estimate == pytest.approx(6.332646, abs=1e-6)
    assert ask(cumulant.ising(domain="spin", **CYCLE)).log_z.estimate == pytest.approx(6.747597, abs=1e-6)
    even, best, invalid = (
        cumulant.infer(model, method={"name": "trw", "rho": rho}, budget=PATIENT)
        for rho in ([0.75] * 4, "optimize", [1, 1, 1, 0.9])
    )
    assert even.log_z.upper == pytest.approx(6.345062, abs=2e-6)
    assert best.log_z.upper == pytest.approx(6.338726, abs=1e-5)
    assert best.diagnostics.rho == pytest.approx([0.54, 0.92, 0.54, 1], abs=0.02)
    assert invalid.log_z.upper == math.inf and invalid.diagnostics.warnings


@pytest.mark.parametrize("beta", [0.1, -0.7, 50])
def test_the_smallest_torus_has_each_edge_twice(beta):
    model = spins([[0, 1], [1, 3], [3, 2], [2, 0]] * 2, [1] * 8)
    assert_gives(ask(model, beta=beta).log_z, math.log(12 + 4 * math.cosh(8 * beta)), 1e-9)


def test_the_critical_lattice_is_bracketed_around_onsagers_value():
    index = np.arange(64**2).reshape(64, 64)
    edges = np.concatenate([np.stack([index, np.roll(index, 1, axis)], -1).reshape(-1, 2) for axis in (0, 1)])
    model = spins(edges, np.full(len(edges), math.log(1 + math.sqrt(2)) / 2), np.full(64**2, 1e-9))
    lower, upper = ask(model, "mean_field", outputs=[]).log_z.lower, ask(model, "trw", outputs=[]).log_z.upper
    assert 0.88 < lower / 64**2 < 0.9296954 < upper / 64**2 < 1.05


@pytest.mark.parametrize("penalty", [1e9, 1e14, 1e30])
@pytest.mark.parametrize("seed", [1, 5, 33])
def test_a_huge_penalty_gives_the_answer_that_a_zero_does(penalty, seed):
    rng, edges = np.random.default_rng(seed), grid_edges(6, 6)
    tables = rng.normal(size=(len(edges), 3, 3))
    forbidden, unary = rng.random(tables.shape) < 0.12, rng.normal(size=(36, 3))
    hard, soft = (
        cumulant.pairwise(scale="log", unary=unary, edges=edges, pairwise=np.where(forbidden, -cost, tables))
        for cost in (np.inf, penalty)
    )
    assert_gives(ask(soft).log_z, ask(hard).log_z.estimate)
    assert_gives(cumulant.map(soft, budget=PATIENT).log_weight, cumulant.map(hard, budget=PATIENT).log_weight.estimate)


def test_belief_bounds_claim_nothing_once_rounding_has_swamped_a_field():
    model = cumulant.ising(
        scale="log", domain="spin", fields=[0, 1e16], edges=[[0, 1]] * 2, couplings=[1e98, -1e98]
    )  # fmt: skip
    result = cumulant.infer(model, evidence={"0": "-1"}, method="mean_field", outputs=["belief_bounds"])
    assert list(result.belief_bounds["1"]["-1"]) == [0.0, 1.0]
