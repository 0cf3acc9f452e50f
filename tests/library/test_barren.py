import numpy as np
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.numerics import ragged
from cumulant.operations.request import barren
from tests.enumeration import seeds
from tests.questions import flat, random_case, truth_of


def network(rng, count, most_parents, error=0.0):
    """A Bayesian network whose rows miss 1 by up to `error`, with each child at any place in its scope."""
    states, factors = rng.integers(2, 4, count), []
    for child in range(count):
        scope = np.append(rng.permutation(child)[:most_parents], child)
        table = rng.dirichlet(np.ones(states[child]), states[scope[:-1]].tolist())
        table *= 1 + rng.uniform(-error, error, table.shape)
        axes = rng.permutation(len(scope))
        factors.append({"scope": list(map(str, scope[axes])), "values": table.transpose(axes)})
    variables = [{"name": str(variable), "states": int(size)} for variable, size in enumerate(states)]
    return cumulant.factor_graph(variables=variables, factors=factors, scale="potential")


@settings(max_examples=60)
@given(seeds)
def test_dropping_barren_variables_keeps_every_proof(seed):
    rng = np.random.default_rng(seed)
    model = network(rng, 7, 2, rng.choice([0, 4e-7, 0.1]))
    case, query, beta = random_case(model, rng), rng.permutation(7)[:2], float(rng.choice([1, 1, 0, 2]))
    truth = truth_of(model, case, beta)
    if not truth.possible:
        return
    request = {"query": list(map(str, query)), "outputs": ["beliefs", "belief_bounds"], "joints": [["3", "1"]]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(barren, "_FEW_VARIABLES", 0)
        patch.setattr(barren, "_too_wide", lambda *_: True)
        result = cumulant.infer(model, **case, **request, beta=beta)
    marginals = truth.marginals[ragged.positions(model.graph.state_start, query)]
    lower, upper = flat(result.belief_bounds).T
    assert result.log_z.lower <= truth.log_z <= result.log_z.upper
    assert (lower <= marginals + 1e-14).all() and (marginals - 1e-14 <= upper).all()
    assert flat(result.beliefs) == pytest.approx(marginals, abs=1e-5)
    assert result.joints[0] == pytest.approx(truth.joint([3, 1]), abs=1e-5)


def test_a_question_about_the_top_of_a_wide_network_is_exact():
    model = network(np.random.default_rng(0), 400, 3, 1e-7)
    request = {"evidence": {"5": 1}, "method": "exact"}
    with pytest.raises(cumulant.BudgetTooSmall):
        cumulant.infer(model, **request, budget=cumulant.Budget(0.2))
    result = cumulant.infer(model, **request, query=["2"])
    weights = np.ones(model.graph.states[:6])
    for factor in range(6):  # the first six variables have no other ancestors
        weights = np.einsum(weights, range(6), np.exp(model.graph.table(factor)), model.graph.scope(factor), range(6))
    expected = weights[..., 1].sum(axis=(0, 1, 3, 4))
    assert "beliefs" in result.diagnostics.exact_outputs
    assert flat(result.beliefs) == pytest.approx(expected / expected.sum(), abs=1e-6)
