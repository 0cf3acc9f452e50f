import numpy as np
import orjson
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.duality import conjugate as searches
from cumulant.duality import statistics
from cumulant.model import slots
from cumulant.operations.outputs.results import as_dict
from tests.enumeration import grid_edges, seeds
from tests.families import random_family, spins, tied_magnet
from tests.library.test_conjugate import depth

PAIR = spins([[0, 1]], [0.0])


def named_rows(listed, chosen):
    names = listed.model.names
    return [{str(v): names.states_of(v)[state] for v, state in enumerate(row)} for row in listed.rows[chosen]]


def table(rows):
    """With the columns in reverse."""
    return {"variables": list(map(str, range(rows.shape[1])))[::-1], "rows": rows[:, ::-1].tolist()}


@settings(max_examples=60)
@given(seeds)
def test_the_fit_has_the_means_of_the_data(seed):
    listed, rng = random_family(seed), np.random.default_rng(seed)
    chosen, l2 = (
        rng.choice(len(listed.rows), rng.choice([3, 30, 300]), p=listed.p()),
        rng.choice([0, 0, 1e-4, 2]).item(),
    )
    means = listed.statistics[chosen].mean(axis=0)
    answer = cumulant.fit(
        listed.model, data=named_rows(listed, chosen) if seed % 2 else table(listed.rows[chosen]), l2=l2
    )
    assert answer.log_likelihood.exact and answer.log_likelihood.width < 1e-7
    if not l2 and depth(listed, means) < 1e-9:
        assert (answer.realizable, answer.theta, answer.model) == ("boundary", None, None)
        assert "l2" in answer.diagnostics.warnings[0]
        assert answer.log_likelihood.upper >= np.log(listed.p()[chosen]).mean()
        return
    theta = listed.natural(answer.theta)
    assert listed.means(theta) + l2 * np.where(theta > -np.inf, theta, 0) == pytest.approx(means, abs=1e-9)
    assert answer.log_likelihood.lower <= np.log(listed.p(theta)[chosen]).mean() <= answer.log_likelihood.upper

    written = orjson.loads(orjson.dumps(as_dict(answer), option=orjson.OPT_SERIALIZE_NUMPY))
    returned = cumulant.from_dict(written["model"])
    assert (returned.kind, returned.scale) == (listed.model.kind, listed.model.scale)
    assert list(map(float, written["theta"])) == answer.theta.tolist()
    assert cumulant.infer(returned, outputs=["means"]).means == pytest.approx(listed.means(theta), abs=1e-9)


@given(seeds)
def test_an_unseen_slot_is_named_only_on_the_boundary(seed):
    listed, rng = random_family(seed, zeros=0), np.random.default_rng(seed)
    chosen, model = rng.choice(len(listed.rows), rng.choice([1, 3, 30])), listed.model
    seen = np.isin(np.arange(slots.count(model.graph)), slots.taken(model.graph, listed.rows[chosen]))
    slot = statistics.unseen_slot(model, statistics.matrix(model).T.tocsr(), seen)
    if slot is not None:
        assert not seen[slot] and depth(listed, listed.statistics[chosen].mean(axis=0)) < 1e-9
    elif model.kind in ("ising", "factor_graph"):
        assert seen[len(model.graph.unary) :].all()


@pytest.mark.parametrize("l2", [0, 0.1])
def test_a_wide_fit_maximises_a_bound_and_brackets_its_likelihood(l2, monkeypatch):
    model = tied_magnet(grid_edges(6, 6), 0.1, 0.25)
    rows = cumulant.sample(model, count=2000).samples
    best = cumulant.fit(model, data=table(rows), l2=l2)
    monkeypatch.setattr(searches, "_EXACT_EVALUATIONS", np.inf)
    monkeypatch.setattr(searches, "_ENTRIES_A_SECOND", 1e4)
    answer = cumulant.fit(model, data=table(rows), l2=l2)
    truth = answer.model.graph.log_weights(rows).mean() - cumulant.infer(answer.model).log_z.estimate
    assert answer.log_likelihood.lower <= truth <= answer.log_likelihood.upper
    assert best.theta == pytest.approx([0.1, 0.25], abs=0.02)
    assert answer.theta == pytest.approx(best.theta, abs=0.01)
    assert "theta" not in answer.diagnostics.exact_outputs and "lower bound" in answer.diagnostics.warnings[0]

    rows[:, 7] = 1
    answer = cumulant.fit(spins(grid_edges(6, 6), np.zeros(60)), data=table(rows), budget=cumulant.Budget(0.3))
    assert answer.theta is None and "no row has 7 = -1" in answer.diagnostics.warnings[0]


def test_a_wide_model_with_zeros_has_its_boundary_named(monkeypatch):
    model = cumulant.pairwise(
        unary=np.ones((9, 2)), edges=grid_edges(3, 3), pairwise=[[1, 1], [1, 0]], scale="potential"
    )
    monkeypatch.setattr(searches.Search, "exactly", lambda search: (step for step in ()))
    rows, budget = np.vstack([np.eye(9, dtype=int), np.zeros(9, int)]), cumulant.Budget(0.5)
    assert cumulant.fit(model, data=table(rows), budget=budget).theta is not None
    answer = cumulant.fit(model, data=table(rows[1:]), budget=budget)
    assert answer.realizable == "boundary" and "no row has 0 = 1" in answer.diagnostics.warnings[0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "at least one row"),
        ("rows", "data: must be a list"),
        ([{"0": "1", "2": "1"}], r"data\[0\]: the model has no variable '2'"),
        ([{"0": "1", "1": "up"}], r"data\[0\].1: there is no state 'up'"),
        ([{"0": "1", "1": 0}], r"data\[0\].1: .* ambiguous"),
        ([{"0": "1", "1": True}], r"data\[0\].1: must be a state's name"),
        ([{"0": ["1"], "1": "1"}], r"data\[0\].0: must be a state's name"),
        ([["1", "1"]], r"data\[0\]: must be an object"),
        ({"variables": ["0", "1"], "rows": [[0, 1], [0, -2]]}, r"data.rows\[1\]\[1\]"),
        ({"variables": ["0", "1"], "rows": [[0, 1], [0, 0.5]]}, r"data.rows\[1\]\[1\]"),
        ({"variables": ["0", "1"], "rows": [[0, True]]}, r"data.rows\[0\]\[1\]"),
        ({"variables": ["0", "1"], "rows": [[0, 1], [0]]}, r"data.rows\[1\]: must be a list of 2"),
    ],
)
def test_bad_data_names_its_place(data, message):
    with pytest.raises(cumulant.InvalidRequest, match=message):
        cumulant.fit(PAIR, data=data)


def test_a_row_that_the_model_rules_out_is_named():
    model = cumulant.pairwise(scale="potential", unary=np.ones((2, 2)), edges=[[0, 1]], pairwise=[[1, 0], [1, 1]])
    with pytest.raises(cumulant.InvalidRequest, match=r"data\[1\]: has 0 = 0 with 1 = 1"):
        cumulant.fit(model, data=[{"0": 0, "1": 0}, {"0": 0, "1": 1}])
