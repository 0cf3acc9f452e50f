import numpy as np
import pytest
from hypothesis import given, settings

import cumulant
from benchmarks.families import generate
from cumulant.errors import BudgetTooSmall, InvalidRequest, TooLarge, ZeroProbability
from cumulant.exact import decode
from cumulant.sampling.engine import Engine
from cumulant.sampling.particles import Weights
from cumulant.solving.driver import Driver
from tests.enumeration import grid_edges, seeds
from tests.questions import random_case, random_model, truth_of

COUNT = 4000


def refuse(*arguments):
    raise BudgetTooSmall("")


def close_exact_paths(patch):
    patch.setattr(decode, "sample", refuse)
    patch.setattr("cumulant.exact.search.solver.applies", lambda *_: False)


@pytest.mark.parametrize("exact", [True, False])
@settings(max_examples=40)
@given(seeds)
def test_frequencies_agree_with_enumeration(exact, seed):
    model = random_model(seed, strength=2)
    case = random_case(model, np.random.default_rng(seed))
    truth = truth_of(model, case)
    with pytest.MonkeyPatch.context() as patch:
        if not exact:
            close_exact_paths(patch)
        try:
            result = cumulant.sample(model, **case, count=COUNT, seed=seed, budget=cumulant.Budget(600))
        except ZeroProbability:
            assert not truth.possible
            return
    assert result.exact == exact == (result.log_weights is None)
    weights = np.ones(COUNT) if exact else np.exp(result.log_weights - float(truth.log_z))
    frequencies = np.bincount(np.ravel_multi_index(result.samples.T, model.graph.states), weights, len(truth.p)) / COUNT
    assert (np.abs(frequencies - truth.p) <= 5 * np.sqrt(truth.p / COUNT) + 4 * (truth.p > 0) / COUNT).all()


@pytest.mark.parametrize(("side", "exact"), [(6, True), (32, False)])
def test_the_seed_alone_fixes_the_rows(side, exact):
    edges = grid_edges(side, side)
    couplings = np.random.default_rng(0).uniform(-0.5, 0.5, len(edges))
    model = cumulant.ising(fields=np.zeros(side**2), edges=edges, couplings=couplings, scale="log", domain="spin")

    def drawn(seed, **control):
        budget = cumulant.Budget(600, memory_mb=16)
        return cumulant.sample(model, count=20, seed=seed, budget=budget, control=cumulant.Control(**control))

    first = drawn(1, threads=1)
    assert first.exact == exact
    assert np.array_equal(first.samples, drawn(1, threads=2, spent=500).samples)
    assert not np.array_equal(first.samples, drawn(2).samples)


@pytest.mark.parametrize(
    ("fields", "error"),
    [({"count": 0}, InvalidRequest), ({"count": True}, InvalidRequest), ({"seed": -1}, InvalidRequest),
     ({"count": 10**9}, TooLarge), ({"count": 10**6, "budget": cumulant.Budget(memory_mb=1)}, BudgetTooSmall)],
)  # fmt: skip
def test_a_bad_request_is_refused(fields, error):
    with pytest.raises(error):
        cumulant.sample(random_model(0, zeros=0), **fields)


def test_the_rows_so_far_are_kept_when_the_time_ends(monkeypatch):
    close_exact_paths(monkeypatch)
    advance, rounds = Engine.advance, []
    monkeypatch.setattr(Engine, "advance", lambda engine: rounds.append(1) or advance(engine))
    monkeypatch.setattr(Driver, "seconds_left", lambda driver: 600.0 * (len(rounds) < 3))
    result = cumulant.sample(random_model(0, zeros=0), count=10**6, budget=cumulant.Budget(600))
    assert 0 < len(result.samples) == len(result.log_weights) < 10**6 and result.diagnostics.stop == "time"
    assert any("were ready" in warning for warning in result.diagnostics.warnings)


def test_a_possible_state_is_given_where_no_particle_finds_one(monkeypatch):
    close_exact_paths(monkeypatch)
    monkeypatch.setattr(Weights, "is_extinct", True)
    monkeypatch.setattr(Driver, "seconds_left", lambda driver: 600.0)
    model = generate("satisfiability", 30).model
    result = cumulant.sample(model, count=5, budget=cumulant.Budget(0.1))
    assert len(result.samples) and np.isfinite(model.graph.log_weights(result.samples)).all()
    assert any("unknown" in warning for warning in result.diagnostics.warnings)


def test_a_dense_model_gets_samples_of_even_weight():
    count, edges = 80, np.transpose(np.triu_indices(80, 1))
    couplings = np.random.default_rng(0).normal(scale=0.8 / count**0.5, size=len(edges))
    model = cumulant.ising(fields=np.zeros(count), edges=edges, couplings=couplings, scale="log", domain="spin")
    result = cumulant.sample(model, count=20, budget=cumulant.Budget(5, memory_mb=16))
    weights = np.exp(result.log_weights - result.log_weights.max())
    assert not result.exact and weights.sum() ** 2 / (weights @ weights) > 10
    # Above the critical temperature, log Z is within about 0.2 of its value without loops.
    expected = count * np.log(2) + np.log(np.cosh(couplings)).sum()
    assert np.logaddexp.reduce(result.log_weights) - np.log(20) == pytest.approx(expected, abs=1.5)
