"""Work that is kept through an interruption, or shared with a helper."""

import math
from dataclasses import replace

import numpy as np
import orjson
import pytest

import cumulant
from cumulant import Bracket, Budget, Control
from cumulant.auto import apart
from cumulant.exact import spreading
from cumulant.model.graph import Beliefs
from cumulant.operations.helping import help_with
from cumulant.operations.outputs.results import as_dict
from cumulant.solving import costs, sharing
from cumulant.solving.checkpoints import checkpointed
from cumulant.solving.driver import Driver
from cumulant.solving.journal import LocalJournal, Offer, Workers, graph_record
from cumulant.solving.steps import Step


class Killed(BaseException):
    pass


class Watched(LocalJournal):
    """Its process dies as it is about to finish a part, once `lives` of them are finished."""

    def __init__(self, lives=math.inf, workers=LocalJournal.workers):
        super().__init__(workers)
        self.lives, self.items, self.lines, self.offers = lives, [], b"", []

    def offer(self, offer):
        self.offers.append(offer)
        super().offer(offer)

    def finish(self, key, items, done):
        if not self.lives:
            self.lives = math.inf
            self.restart()
            raise Killed
        self.lives, self.items, self.lines = self.lives - 1, [*self.items, *items], self.lines + (done.lines or b"")
        super().finish(key, items, done)


def clique(count, scale=0.3, seed=0):
    random, edges = np.random.default_rng(seed), np.transpose(np.triu_indices(count, 1))
    fields, couplings = random.normal(size=count), scale * random.normal(size=len(edges))
    model = cumulant.ising(fields=fields, edges=edges, couplings=couplings, domain="spin", scale="log")
    states = 2 * (np.arange(2**count)[:, None] >> np.arange(count) & 1) - 1
    logs = states @ fields + sum(c * states[:, a] * states[:, b] for (a, b), c in zip(edges, couplings, strict=True))
    log_z = np.logaddexp.reduce(logs)
    return model, log_z, np.exp(logs - log_z) @ (states > 0)


def plain(results):
    results = orjson.loads(orjson.dumps(as_dict(results), option=orjson.OPT_SERIALIZE_NUMPY))
    return [{name: value for name, value in result.items() if name != "diagnostics"} for result in results]


@pytest.mark.parametrize("outputs", [["beliefs", "log_evidence"], ["means"]], ids=["together", "apart"])
def test_a_batch_keeps_its_finished_cases(outputs):
    model, journal = clique(5)[0], Watched(lives=2)
    cases = [{"id": n, "evidence": {str(n % 6): "1"}, "beta": 2 if n % 7 == 3 else None} for n in range(60)]
    with pytest.raises(Killed):
        cumulant.infer_batch(model, cases=cases, outputs=outputs, control=Control(journal=journal))
    assert 0 < len(journal.items) < 60
    resumed = cumulant.infer_batch(model, cases=cases, outputs=outputs, control=Control(journal=journal))
    direct = cumulant.infer_batch(model, cases=cases, outputs=outputs)
    assert journal.items == list(range(60))
    assert (resumed.counts, resumed.diagnostics.stop) == (direct.counts, "exact")
    for kept, whole in zip(
        plain(list(map(orjson.loads, journal.lines.splitlines()))), plain(direct.results), strict=True
    ):
        assert (kept.keys(), kept["id"], kept.get("problem")) == (whole.keys(), whole["id"], whole.get("problem"))
        assert "problem" in kept or kept["log_z"] == pytest.approx(whole["log_z"], abs=1e-9)


def test_a_cancelled_batch_has_a_line_with_its_id_for_every_case():
    journal, cases = Watched(), [{"id": n} for n in range(50)]
    control = Control(journal=journal, cancelled=lambda: bool(journal.items))
    batch = cumulant.infer_batch(clique(4)[0], cases=cases, control=control)
    lines = list(map(orjson.loads, journal.lines.splitlines()))
    assert (batch.counts.exact, batch.counts.not_attempted, batch.diagnostics.stop) == (1, 49, "cancelled")
    assert [line["id"] for line in lines] == list(range(50))
    assert {line["problem"]["code"] for line in lines[1:]} == {"not_attempted"}


@pytest.mark.parametrize("scale", [0.3, 200], ids=["as weights", "as logs"])
def test_an_exact_sum_keeps_its_slices_and_a_helper_can_do_the_rest(monkeypatch, scale):
    monkeypatch.setattr(spreading, "_LONG_SECONDS", 0.0)
    monkeypatch.setattr(sharing, "_GROWTH", 1)
    (model, log_z, ups), journal = clique(14, scale), Watched(lives=2, workers=Workers(16, 10**4))
    fields = {"method": "exact", "outputs": ["belief_arrays", "factor_beliefs"], "control": Control(1, journal=journal)}
    with pytest.raises(Killed):
        cumulant.infer(model, **fields)
    offer = journal.offers[-1]
    help_with(offer.kind, offer.key, Budget(), Control(2, journal=journal))
    assert journal.items == list(range(offer.count))
    result = cumulant.infer(model, **fields)
    assert len(journal.items) == sum(each.count for each in set(journal.offers))
    assert result.log_z.exact
    assert result.log_z.lower <= log_z <= result.log_z.upper
    np.testing.assert_allclose(result.belief_arrays[:, 1], ups, atol=1e-9)
    np.testing.assert_allclose(result.factor_beliefs[0].sum(axis=1), [1 - ups[0], ups[0]], atol=1e-9)


def test_two_equal_components_are_summed_from_the_same_slices(monkeypatch):
    monkeypatch.setattr(spreading, "_LONG_SECONDS", 0.0)
    monkeypatch.setattr(costs, "SPLITTING", 0.0)
    edges, journal = np.transpose(np.triu_indices(21, 1)), Watched(workers=Workers(16, 10**4))
    fields = {"fields": [0.0] * 42, "edges": [*edges, *edges + 21], "couplings": [0.1] * 420}
    twins = cumulant.ising(**fields, domain="spin", scale="log")
    found = cumulant.infer(twins, method="exact", outputs=[], control=Control(1, journal=journal)).log_z
    one = math.log(sum(math.comb(21, ups) * math.exp(0.05 * ((2 * ups - 21) ** 2 - 21)) for ups in range(22)))
    assert journal.offers[0] == journal.offers[1]
    assert found.exact and found.estimate == pytest.approx(2 * one)


def test_the_upper_side_of_a_helper_is_a_bound(monkeypatch):
    monkeypatch.setattr(apart, "_ROUND_SECONDS", 0.02)
    (model, log_z, _), journal = clique(12), LocalJournal()
    journal.save("key", graph_record(model.graph))
    journal.offer(Offer("key", apart.KIND, 20))
    help_with(apart.KIND, "key", Budget(60), Control(1, journal=journal))
    uppers = [record["upper"] for _, record in journal.collect("key", 0)]
    assert log_z <= min(uppers) < math.inf


def run(journal, *steps, gap=0.0, known=Bracket()):  # noqa: B008
    driver = Driver(Budget(gap=gap), Control(journal=journal, known=known))
    return driver.solve(checkpointed((step for step in steps), journal, driver.elapsed))


def believing(up, error):
    beliefs = Beliefs(np.array([1 - up, up]))
    return Step("some", estimate=1 + up, error=error, beliefs=lambda: beliefs, belief_error=error)


def test_a_resumed_run_answers_with_the_earlier_beliefs_until_its_own_are_as_good():
    journal = LocalJournal()
    run(journal, believing(0.7, 0.01))
    assert journal.spent > 0
    stopped = replace(believing(0.5, 0.2), lower=1, upper=2)
    for last, up in ((stopped, 0.7), (replace(believing(0.71, 0.005), lower=1, upper=2), 0.71)):
        solution = run(journal, believing(0.4, 0.3), last, gap=1)
        assert (solution.beliefs().variables[1], solution.bracket.estimate) == (up, 1 + up)


@pytest.mark.parametrize(("seconds", "spent", "kept"), [(15, 12, 0), (600, 100, 100), (600, 590, 480)])
def test_a_resumed_run_has_the_time_to_build_its_bounds_again(seconds, spent, kept):
    assert kept <= Driver(Budget(seconds), Control(spent=spent)).kept_seconds() < kept + 10


def test_an_inherited_bracket_does_not_end_a_run_that_has_yet_to_earn_its_beliefs():
    solution = run(LocalJournal(), Step("set up"), believing(0.7, 0.01), gap=2, known=Bracket(1, 2))
    assert (solution.beliefs().variables[1], solution.bracket.width) == (0.7, 1)


def test_a_certificate_is_never_shown_beside_an_inherited_bound():
    model, log_z, _ = clique(6)
    control = Control(known=Bracket(log_z - 1e-6, log_z + 1e-6))
    fields = {"method": "mean_field", "outputs": ["certificate"]}
    assert cumulant.infer(model, **fields, control=control).log_z == cumulant.infer(model, **fields).log_z


def test_a_plain_first_case_does_not_spend_the_time_of_cases_with_models_of_their_own(monkeypatch):
    monkeypatch.setattr("cumulant.operations.batch.model_log_z", lambda *_: pytest.fail("It was found for all."))
    cases, control = [{}, {"beta": 2}, {"beta": 3}], Control(journal=Watched())
    batch = cumulant.infer_batch(clique(4)[0], cases=cases, outputs=["log_evidence", "means"], control=control)
    assert batch.counts.exact == 3
