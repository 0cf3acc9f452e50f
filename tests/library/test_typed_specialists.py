"""The methods that use a typed factor's structure, against enumeration."""

import itertools
import math

import numpy as np
import pytest

import cumulant
from benchmarks import typed_models
from cumulant.exact.solver import solve as eliminate
from cumulant.exact.trellis import matchings, trellis
from cumulant.maxima import assignment
from cumulant.methods.decoding.code import Code, bit_logs, roles
from cumulant.methods.decoding.decoder import Decoder
from cumulant.methods.decoding.solver import Question
from cumulant.methods.diagnosis import annealing, branching, quickscore, solver
from cumulant.methods.diagnosis.explanation import Explanation
from cumulant.methods.diagnosis.network import Network
from cumulant.model.conditioning import condition
from cumulant.model.evidence import log_likelihoods
from cumulant.model.typed import TYPES
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance, Task, lifted
from tests.enumeration import Truth
from tests.library.test_typed import chained  # noqa: F401
from tests.typed_models import both, random_factor


def asked(model, evidence=None):
    """The lowered question and its truth, or None if pruning shows that it is impossible."""
    observed = log_likelihoods(model, evidence)
    truth = Truth(model.graph.expanded(), observed)
    try:
        return condition(model.graph, observed), truth
    except cumulant.ZeroProbability:
        assert not truth.possible
        return None


def assert_ends_exact(steps, lowered, truth):
    *_, last = lifted(steps, lowered)
    assert last.exact and last.converged and last.upper - last.lower < 1e-7
    assert last.lower - 1e-12 <= truth.log_z <= last.upper + 1e-12
    assert last.beliefs().variables == pytest.approx(truth.marginals, abs=1e-9)


def networks(count):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        strengths = np.minimum(rng.uniform(0, 1.2, (6, 6)), 1) * (rng.random((6, 6)) < 0.6)
        priors, leaks = rng.random(6) ** rng.choice([1, 8]), rng.random(6) ** 4 * (rng.random(6) < 0.8)
        evidence = {f"E{k}": int(rng.random() < 0.8) for k in range(rng.integers(3, 7))} | {
            "C0": [None, 0, 1][seed % 3]
        }
        if case := asked(cumulant.noisy_or_network(priors=priors, strengths=strengths, leaks=leaks), evidence):
            yield *case, Network.of(case[0])


def test_diagnosis_is_exact_with_checkpoints_and_unobserved_findings(monkeypatch):
    monkeypatch.setattr(trellis, "_CACHED_ENTRIES", 1)
    monkeypatch.setattr(trellis, "_STEP_WORK", 300)
    for lowered, truth, network in networks(30):
        assert_ends_exact(solver.exactly(network, Task(lowered.graph)), lowered, truth)


def test_a_noisy_max_over_bits_is_diagnosed_as_a_noisy_or():
    effects = [[[1, 0], [0.3, 0.7]], [[1, 0], [0.9, 0.1]]]
    factors = [{"type": "noisy_max", "scope": ["0", "1", "2"], "effects": effects, "leak": [0.8, 0.2]}]
    factors += [{"type": "noisy_or", "scope": ["1", "0", "3"], "strengths": [0.5, 0.6], "leak": 0.1}]
    lowered, truth = asked(both(np.full(4, 2), factors)[0], {"2": 1})
    assert_ends_exact(solver.exactly(Network.of(lowered), Task(lowered.graph)), lowered, truth)
    effects[1][0] = [0.5, 0.5]
    assert Network.of(asked(both(np.full(4, 2), factors)[0])[0]) is None


def test_the_signed_sum_gives_the_unobserved_findings_within_its_error():
    model, _ = typed_models.diagnosis(0, diseases=40, findings=30, parents=(3, 20))
    lowered = condition(model.graph, log_likelihoods(model, {f"f{k}": int(k < 9) for k in range(12)}))
    *_, last = solver.exactly(network := Network.of(lowered), Task(lowered.graph, wants="log_z"))
    absent, error = finish(quickscore.absent(network, last.estimate - network.constant, Allowance(threads=2)))
    for k in (12, 20, 29):
        evidence = {f"f{k}": int(k < 9) for k in (*range(12), k)}
        joint = cumulant.infer(model, evidence=evidence, outputs=[]).log_z.estimate
        assert absent[k - 12] == pytest.approx(math.exp(joint - last.estimate), abs=1e-11)
    assert error < 1e-9 and finish(quickscore.absent(network, -80, Allowance())) is None


def test_the_most_probable_causes_are_found_and_bounded():
    for lowered, truth, network in networks(25):
        steps = list(lifted(Explanation(network, lowered.graph.variable_count).steps(Allowance()), lowered))
        assert all(step.lower - 1e-12 <= truth.log_weights.max() <= step.upper + 1e-12 for step in steps)
        best = [step for step in steps if step.extras][-1]
        weight = truth.graph.log_weights(lowered.lift_rows(best.extras["assignment"][None]))
        assert weight == pytest.approx(best.estimate)
        assert steps[-1].exact or len(network.leaves)


def test_a_wide_network_has_its_maximum_and_exact_samples():
    model, _ = typed_models.diagnosis(0, diseases=200, findings=60, parents=(30, 60))
    fields = {"evidence": {f"f{k}": int(k < 4) for k in range(10)}, "budget": cumulant.Budget(seconds=120)}
    assert cumulant.map(model, **fields, query=[f"d{k}" for k in range(200)]).log_weight.exact
    drawn, beliefs = cumulant.sample(model, **fields, count=2000), cumulant.infer(model, **fields).beliefs
    assert drawn.exact and drawn.samples.mean(axis=0) == pytest.approx([b["1"] for b in beliefs.values()], abs=0.05)


def test_every_step_of_branching_on_causes_is_a_bound(monkeypatch):
    monkeypatch.setattr(branching, "_MOST_EXACT", 1)
    for lowered, truth, network in networks(25):
        steps = [step for step in lifted(branching.Tree(network).steps(Task(lowered.graph)), lowered) if step.has_news]
        assert all(step.lower - 1e-12 <= truth.log_z <= step.upper + 1e-12 for step in steps)
        assert steps[-1].upper - steps[-1].lower <= steps[0].upper - steps[0].lower + 1e-9


def test_annealed_beliefs_lie_within_their_errors():
    misses = []
    for lowered, truth, network in networks(12):
        *_, last = itertools.islice(lifted(annealing.steps(network, Task(lowered.graph)), lowered), 64)
        off = np.abs(last.beliefs().variables - truth.marginals).max()
        assert off < 0.1 and abs(last.estimate - truth.log_z) < 0.5
        misses.append(last.belief_error is not None and off > last.belief_error + 1e-3)
    assert sum(misses) <= 2


def test_forty_findings_of_a_patient_are_bracketed_closely():
    model, arrays = typed_models.diagnosis(0, findings=600)
    question = {"evidence": typed_models.patient(arrays, 1, present=40, absent=40), "query": ["d0"]}
    found = cumulant.infer(model, **question, budget=cumulant.Budget(seconds=120, gap=1))
    assert found.diagnostics.stop == "gap"


def codes(count):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        states, spread = np.full(11, 2), rng.choice([1, 3, 60])
        factors = [random_factor(rng, "parity", states) for _ in range(rng.integers(1, 8))]
        weighted = np.flatnonzero(rng.random(11) < rng.choice([0.3, 0.8, 1]))
        factors += [{"scope": [str(v)], "values": np.exp(spread * rng.normal(size=2)).tolist()} for v in weighted]
        if case := asked(both(states, factors)[0], {str(v): int(rng.integers(2)) for v in range(rng.integers(3))}):
            yield case


def test_a_code_is_exact_by_its_trellis_and_bracketed_by_any_beam():
    for lowered, truth in codes(60):
        question = finish(Question.of(lowered))
        if not truth.possible:
            with pytest.raises(cumulant.ZeroProbability):
                list(question.exactly(Task(lowered.graph)))
            continue
        assert_ends_exact(question.exactly(Task(lowered.graph)), lowered, truth)
        logs, value = bit_logs(lowered.visible.graph, lowered.alive), truth.log_z - lowered.visible.graph.constant
        decoder = Decoder(finish(Code.of(lowered.source.typed, roles(logs))))
        for found in filter(None, (decoder.roughly(logs, width) for width in (1, 2, 5, 4096))):
            assert found.lower - 1e-10 <= value <= found.upper + 1e-10


def repetition_code(rounds, size=5):
    lines = [f"error(0.08) D0 L0\nerror(0.08) D{size - 2}"]
    lines += [f"error(0.08) D{k} D{k + 1}" for k in range(size - 2)]
    timelike = [f"error(0.05) D{k} D{k + size - 1}" for k in range(size - 1)]
    text = "\n".join([f"repeat {rounds} {{", *lines, *timelike, f"shift_detectors {size - 1}", "}", *lines])
    return cumulant.read(text.encode(), "dem"), [f"D{k}" for k in range((rounds + 1) * (size - 1))]


def test_a_batch_of_shots_agrees_with_elimination_and_so_does_the_beam(monkeypatch):
    model, detectors = repetition_code(4)
    rows = (np.random.default_rng(0).random((12, len(detectors))) < 0.2).astype(int)
    rows[5, 3] = -1
    fields = {"data": {"variables": detectors, "rows": rows}, "query": ["L0"], "outputs": ["beliefs", "log_evidence"]}
    fields["budget"] = cumulant.Budget(seconds=600)
    exact = cumulant.infer_batch(model, **fields)
    monkeypatch.setattr(trellis, "MOST_BITS", 0)
    rough = cumulant.infer_batch(model, **fields)
    assert exact.counts.exact == 12 and rough.counts.approximate >= 11
    for one, other in zip(exact.results, rough.results, strict=True):
        assert other.log_z.lower <= one.log_z.estimate <= other.log_z.upper
        assert one.log_evidence.estimate == pytest.approx(one.log_z.estimate)
        assert other.beliefs["L0"]["1"] == pytest.approx(one.beliefs["L0"]["1"], abs=1e-6)
    lowered = condition(model.graph, log_likelihoods(model, dict(zip(detectors, rows[0].tolist(), strict=True))))
    *_, last = lifted(eliminate(Task(lowered.graph)), lowered)
    assert last.beliefs().variables[2 * len(detectors) + 1] == pytest.approx(exact.results[0].beliefs["L0"]["1"])


def matchings_in_either_form(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.random((4, 4 + seed % 2)) ** 10 * (rng.random((4, 4 + seed % 2)) < 0.8)
    cells = np.arange(12).reshape(3, 4)
    factors = [{"scope": [str(v)], "values": rng.random(2).tolist()} for v in range(12)]
    for line in [*cells, *cells.T][seed % 3 :]:
        values = [rng.random() * (rng.random() < 0.6), rng.random()] + [0] * (len(line) - 1)
        factors.append({"type": "count", "scope": list(map(str, line)), "values": values})
    by_counts = both(np.full(12, 2), factors)[0]
    for case in (asked(cumulant.matchings(weights=matrix)), asked(by_counts, {"5": [None, 0, 1][seed // 10]})):
        if case and case[1].possible and case[0].graph.factor_count:
            yield case


@pytest.mark.parametrize("seed", range(30))
def test_matchings_are_summed_maximised_and_drawn(seed, monkeypatch):
    monkeypatch.setattr(trellis, "_CACHED_ENTRIES", 1)
    for lowered, truth in matchings_in_either_form(seed):
        assert_ends_exact(matchings.solve(lowered, Task(lowered.graph)), lowered, truth)
        found, *_, last = lifted(assignment.maximise(lowered, Allowance()), lowered)
        weight = lowered.source.log_weights(lowered.lift_rows(found.extras["assignment"][None]))[0]
        assert last.exact and last.lower <= truth.log_weights.max() <= last.upper
        assert weight == pytest.approx(truth.log_weights.max())
        rows = lowered.lift_rows(
            finish(finish(matchings.sampler(lowered, Allowance()))(4000, np.random.default_rng(0)))
        )
        assert (lowered.source.log_weights(rows) > -np.inf).all()
        shares = np.concatenate(
            [np.bincount(own, None, k) for own, k in zip(rows.T, lowered.source.states, strict=True)]
        )
        assert shares / 4000 == pytest.approx(truth.marginals, abs=0.04)


def test_a_wide_matching_has_its_maximum_and_exact_samples():
    order = np.random.default_rng(0).permutation(40)
    closeness = np.exp(-np.abs(np.arange(40) - order[:, None]) / 7)
    best = cumulant.map(cumulant.matchings(weights=closeness), budget=cumulant.Budget(seconds=60))
    assert best.log_weight.exact and list(map(int, best.assignment.values())) == order.tolist()
    drawn = cumulant.sample(cumulant.matchings(weights=1 - np.eye(18)), count=50, budget=cumulant.Budget(seconds=60))
    assert drawn.exact and (np.sort(drawn.samples) == np.arange(18)).all() and (drawn.samples != np.arange(18)).all()
    with pytest.raises(cumulant.ZeroProbability):
        cumulant.map(cumulant.matchings(weights=np.where((np.arange(12) < 5)[:, None], np.arange(12) < 4, 1.0)))


def test_plan_knows_the_sums_that_use_the_types():
    rng = np.random.default_rng(0)
    network = cumulant.noisy_or_network(priors=[0.1] * 60, strengths=rng.random((60, 60)), leaks=0.01)
    planned = cumulant.plan(network, evidence={f"E{k}": 1 for k in range(8)}, budget=cumulant.Budget(seconds=4))
    assert planned.exact_fits and planned.width == 8
    assert cumulant.plan(cumulant.matchings(weights=rng.random((20, 20))), budget=cumulant.Budget(4, 300)).width == 20


def test_derangements_are_counted():
    found = cumulant.infer(cumulant.matchings(weights=1 - np.eye(16)), query=["0"])
    assert round(math.exp(found.log_z.estimate), -1) == pytest.approx(7697064251745, rel=1e-12)
    assert found.beliefs["0"]["1"] == pytest.approx(1 / 15)


@pytest.mark.parametrize("kind", [kind for kind in TYPES if kind != "all_different"])
def test_messages_through_a_rule_are_those_through_its_table(kind, chained):  # noqa: F811
    for seed in range(25):
        rng = np.random.default_rng(seed)
        states = np.array([2, 2, 2, 2, 2, 3, 3])
        factors = [random_factor(rng, kind, states, zeros=0.2 if seed % 2 else 0) for _ in range(2 - seed % 2)]
        factors += [
            {"scope": [str(v)], "values": np.exp(rng.normal(size=size)).tolist()} for v, size in enumerate(states)
        ]
        question = {"evidence": {"0": [None, 0, 1][seed % 3], "6": [0, 2]}, "outputs": ["belief_arrays"]}
        model, tables = both(states, factors)
        if Truth(tables.graph, log_likelihoods(tables, question["evidence"])).possible:
            own, theirs = (
                cumulant.infer(each, **question, method={"name": "bethe", "tolerance": 1e-10})
                for each in (model, tables)
            )
            assert own.log_z.estimate == pytest.approx(theirs.log_z.estimate, abs=1e-6)
            assert np.concatenate(own.belief_arrays) == pytest.approx(np.concatenate(theirs.belief_arrays), abs=1e-6)


@pytest.mark.parametrize("shape", ["ends", "far", "rough", "steep"])
def test_messages_through_a_count_reach_its_unlikely_values(shape):
    rng, count = np.random.default_rng(0), 300
    k, fields = np.arange(count + 1), rng.normal(size=count)
    values = {
        "ends": np.where(k % count, -np.inf, 0), "far": np.where(k == 290, 0, -np.inf),
        "rough": 3 * rng.normal(size=count + 1), "steep": (k - 150) ** 2 / 120,
    }[shape]  # fmt: skip
    factors = [{"scope": [str(v)], "values": [0, field]} for v, field in enumerate(fields)]
    factors.append({"type": "count", "scope": list(map(str, range(count))), "values": values})
    model = cumulant.factor_graph(scale="log", variables=[{"states": 2}] * count, factors=factors)

    def log_z(weights):
        sums = np.array([0.0])
        for field in weights:
            sums = np.logaddexp(np.append(sums, -np.inf), np.append(-np.inf, sums + field))
        return np.logaddexp.reduce(sums + values)

    found = cumulant.infer(model, method="bethe", query=["0"])
    assert found.log_z.estimate == pytest.approx(log_z(fields), abs=1e-6)
    assert found.beliefs["0"]["0"] == pytest.approx(math.exp(log_z([-np.inf, *fields[1:]]) - log_z(fields)), abs=1e-6)


def test_bethe_reads_a_long_count_itself_and_still_bounds_beliefs_and_sees_a_conflict():
    factor = {"type": "count", "scope": list(map(str, range(40))), "values": [0, 1] + [0] * 39}
    model = cumulant.factor_graph(scale="potential", variables=[{"states": 2}] * 40, factors=[factor])
    found = cumulant.infer(
        model, method="bethe", query=["0"], outputs=["beliefs", "belief_bounds"], budget={"seconds": 1}
    )
    lower, upper = found.belief_bounds["0"]["1"]
    assert lower <= 1 / 40 <= upper and found.log_z.estimate == pytest.approx(math.log(40))
    decided = cumulant.infer(model, method="bethe", evidence={str(v): int(v == 3) for v in range(40)})
    assert decided.log_z.estimate == pytest.approx(0)
    with pytest.raises(cumulant.ZeroProbability):
        cumulant.infer(model, method="bethe", evidence={"0": 1, "1": 1})
