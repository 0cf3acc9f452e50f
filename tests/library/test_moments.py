import numpy as np
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.duality import statistics
from cumulant.exact.circuit.covariance import Cost
from cumulant.formats.document import to_dict
from tests.enumeration import Truth, grid_edges, seeds
from tests.families import entropy, random_family, spins, tied_magnet

MOMENTS = ["means", "covariance", "entropy"]


def observed(listed, seed):
    """Arguments of `infer` that leave some state possible, and the distribution that they give."""
    rng = np.random.default_rng(seed)
    row, beta = listed.rows[rng.choice(np.flatnonzero(listed.possible))], float(rng.choice([1, 1, 0.5, 0, -2]))
    logs = np.where(listed.possible, beta * np.nan_to_num(listed.log_weights(), neginf=0), -np.inf)
    evidence, likelihoods = {}, {}
    for variable, column in enumerate(listed.rows.T):
        names, sort = listed.model.names.states_of(variable), rng.integers(6)
        if sort < 2:
            allowed = [row[variable], rng.choice(column)][: sort + 1]
            evidence[str(variable)] = [names[state] for state in sorted(set(allowed))]
            logs[~np.isin(column, allowed)] = -np.inf
        elif sort == 2:
            likelihoods[str(variable)] = rng.uniform(0.1, 3, len(names))
            logs += np.log(likelihoods[str(variable)])[column]
    p = np.exp(logs - logs.max())
    return {"evidence": evidence, "likelihoods": likelihoods, "beta": beta}, p / p.sum()


def covariance(p, values):
    return (values - p @ values).T * p @ (values - p @ values)


@given(seeds)
def test_the_moments_are_those_of_the_enumeration(seed):
    listed = random_family(seed, strength=[1, 1, 30, 1e4][seed % 4])
    arguments, p = observed(listed, seed)
    answer = cumulant.infer(listed.model, outputs=MOMENTS, **arguments)
    assert set(MOMENTS) <= set(answer.diagnostics.exact_outputs)
    assert answer.means == pytest.approx(p @ listed.statistics, abs=1e-9)
    assert answer.covariance == pytest.approx(covariance(p, listed.statistics), abs=1e-9)
    assert answer.entropy.lower <= entropy(p) <= answer.entropy.upper + 1e-15
    assert answer.entropy.width < (1e-3 if seed % 4 == 3 else 1e-8)


@settings(max_examples=25)
@given(seeds)
def test_means_and_covariance_are_the_derivatives_of_log_z(seed):
    listed = random_family(seed)
    model, direction = listed.model, np.random.default_rng(seed).normal(size=len(listed.theta))
    assert statistics.parameters(model) == pytest.approx(listed.theta)
    moved = (statistics.with_parameters(model, listed.theta + step * direction) for step in (-1e-4, 0, 1e-4))
    below, here, above = (cumulant.infer(cumulant.from_dict(to_dict(m)), outputs=MOMENTS) for m in moved)
    assert (above.log_z.estimate - below.log_z.estimate) / 2e-4 == pytest.approx(here.means @ direction, abs=1e-5)
    assert (above.means - below.means) / 2e-4 == pytest.approx(here.covariance @ direction, abs=1e-4)


@settings(max_examples=20)
@given(seeds)
def test_the_entropy_is_bracketed_without_exact_beliefs(seed):
    listed = random_family(seed, strength=[1, 5][seed % 2])
    arguments, p = observed(listed, seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cumulant.solving.driver.Solution.exact_beliefs", property(lambda _: False, lambda *_: None))
        bracket = cumulant.infer(listed.model, outputs=["entropy"], **arguments).entropy
    assert bracket.lower <= entropy(p) <= bracket.upper + 1e-15
    assert not bracket.exact and bracket.width < 1e-3


@pytest.mark.parametrize("seed", range(6))
def test_a_covariance_that_does_not_fit_is_sampled_and_marked(seed, monkeypatch):
    monkeypatch.setattr(Cost, "fits", lambda *_: False)
    listed = random_family(seed, strength=0.5, variables=4, zeros=0.04)
    answer = cumulant.infer(listed.model, outputs=["covariance"], budget=cumulant.Budget(seconds=100))
    truth = covariance(listed.p(), listed.statistics)
    assert answer.covariance == pytest.approx(truth, abs=0.03 * abs(truth).max() + 1e-12)
    assert "covariance" not in answer.diagnostics.exact_outputs
    assert answer.diagnostics.sources["covariance"] == "monte_carlo"
    assert abs(answer.covariance - truth).max() <= 2 * answer.diagnostics.errors["covariance"] + 1e-12


@given(seeds)
def test_the_log_weights_moments_are_those_of_the_posted_model(seed):
    listed, random = random_family(seed), np.random.default_rng(seed)
    graph, beta = listed.model.graph, random.choice([0.0, 1.0, -0.5, 2.0])
    likelihoods = random.uniform(0.1, 1, graph.states[0])
    evidence = np.r_[np.log(likelihoods), np.zeros(len(graph.unary) - len(likelihoods))]
    truth, logs = Truth(graph.tempered(beta), evidence), np.nan_to_num(Truth(graph).log_weights, neginf=0.0)
    outputs = ["log_weight_mean", "log_weight_variance"]
    answer = cumulant.infer(listed.model, outputs=outputs, beta=beta, likelihoods={"0": likelihoods})
    assert answer.diagnostics.exact_outputs == ["log_z", *outputs]
    assert answer.log_weight_mean == pytest.approx(truth.p @ logs, abs=1e-9)
    assert answer.log_weight_variance == pytest.approx(truth.p @ (logs - truth.p @ logs) ** 2, abs=1e-8)


def test_a_long_tied_chain_has_its_closed_form():
    count, coupling = 5000, 0.7
    answer = cumulant.infer(tied_magnet(grid_edges(1, count + 1), 0, coupling), outputs=MOMENTS)
    assert answer.means == pytest.approx([0, count * np.tanh(coupling)], abs=1e-8)
    assert answer.covariance[1] == pytest.approx([0, count / np.cosh(coupling) ** 2], abs=1e-6)
    truth = np.log(2) + count * (np.log(2 * np.cosh(coupling)) - coupling * np.tanh(coupling))
    assert answer.entropy.lower <= truth <= answer.entropy.upper < truth + 1e-4


def test_a_huge_covariance_is_refused():
    edges = grid_edges(60, 60)
    with pytest.raises(cumulant.TooLarge, match="covariance has 114,062,400 numbers"):
        cumulant.infer(spins(edges, np.ones(len(edges))), outputs=["covariance"])
