"""Pfaffians, permanents, quadrature and the bounds of networks, on models too large for tests/proofs to list."""

import itertools
import math

import numpy as np
import pytest
from scipy.spatial import Delaunay
from scipy.special import gammaln, logsumexp

import cumulant
from cumulant.exact import solver as exact
from cumulant.methods.ancestral import solver as ancestral
from cumulant.methods.permanent import solver as permanent
from cumulant.methods.pfaffian import solver as pfaffian
from cumulant.methods.quadrature import solver as quadrature
from cumulant.model.conditioning import condition
from cumulant.solving.driver import Driver
from cumulant.solving.steps import Allowance, Task
from tests.families import spins
from tests.proofs import forms

PATIENT = cumulant.Budget(100)


def graph_of(model, evidence=None):
    return condition((cumulant.from_dict(model) if isinstance(model, dict) else model).graph, evidence).graph


def solved(solver, graph, **task):
    return Driver(PATIENT).solve(solver.solve(Task(graph, **task)))


def assert_agrees_with_elimination(solver, graph, wants="factor_beliefs"):
    found, truth = solved(solver, graph, wants=wants), solved(exact, graph, wants=wants)
    assert found.bracket.exact and found.bracket.width < 1e-4
    assert found.bracket.lower <= truth.bracket.upper and truth.bracket.lower <= found.bracket.upper
    error = found.believed.belief_error or 1e-9
    assert error < 1e-4
    if wants != "log_z":
        assert found.beliefs().variables == pytest.approx(truth.beliefs().variables, abs=error)
    if wants == "factor_beliefs":
        assert found.beliefs().factors == pytest.approx(truth.beliefs().factors, abs=error)


def triangulation(count):
    triangles = Delaunay(np.random.default_rng(count).random((count, 2))).simplices
    return np.unique(np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0).tolist()


def honeycomb_torus(side):
    return [(a, b) for a, b in forms.lattice(side, side, wraps=True) if a // side == b // side or (a // side + a) % 2]


GRAPHS = {
    "square": forms.lattice(8, 9),
    "torus": forms.lattice(6, 5, wraps=True),
    "even torus": forms.lattice(6, 6, wraps=True),
    "triangular torus": forms.lattice(4, 4, True, True),
    "honeycomb torus": honeycomb_torus(8),
    "triangulation": triangulation(30),
    "two parts": forms.lattice(5, 6, wraps=True) + [(a + 30, b + 30) for a, b in forms.lattice(3, 4)],
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize(("mean", "deviation"), [(math.asinh(1) / 2, 0), (-1, 0), (0, 2.5)])
def test_spins_with_no_field(name, mean, deviation):
    couplings = np.random.default_rng(0).normal(mean, deviation, len(GRAPHS[name]))
    assert_agrees_with_elimination(pfaffian, graph_of(spins(GRAPHS[name], couplings)))


@pytest.mark.parametrize("name", GRAPHS)
def test_dimers(name):
    logs = np.random.default_rng(0).normal(size=len(GRAPHS[name]))
    assert_agrees_with_elimination(pfaffian, graph_of(forms.matchings_of(GRAPHS[name], logs)))


@pytest.mark.parametrize("seed", [2, 18, 19, 24])
def test_a_pivot_that_nearly_cancels_shows_in_the_error_of_the_beliefs(seed):
    random = np.random.default_rng(seed)
    edges = random.permutation(16)[np.array(GRAPHS["triangular torus"])]
    graph = graph_of(forms.matchings_of(edges, 1e-7 * random.normal(size=len(edges))))
    truth = solved(exact, graph).beliefs().variables
    for step in pfaffian.solve(Task(graph)):
        assert not step.beliefs or np.abs(step.beliefs().variables - truth).max() <= step.belief_error
    assert_agrees_with_elimination(pfaffian, graph)


def test_fields_on_the_boundary_leave_a_model_planar():
    edges = forms.lattice(7, 7)
    assert_agrees_with_elimination(pfaffian, graph_of(spins(edges, np.ones(84), 1.0 * (np.arange(49) < 7))), "log_z")


def test_a_graph_that_is_not_planar_is_left_alone():
    edges = [*forms.lattice(7, 7), (8, 40), (12, 36), (10, 38)]
    assert not any(step.has_news for step in pfaffian.solve(Task(graph_of(spins(edges, np.ones(87))))))


def test_a_cold_glass_needs_double_doubles(monkeypatch):
    edges = forms.lattice(14, 14)
    graph = graph_of(spins(edges, np.random.default_rng(0).choice([-4.0, 4.0], len(edges))))
    assert_agrees_with_elimination(pfaffian, graph)
    monkeypatch.setattr(pfaffian, "_ATTEMPTS", pfaffian._ATTEMPTS[:1])
    assert not solved(pfaffian, graph).bracket.exact


def test_auto_sums_a_torus_that_is_too_wide_to_eliminate():
    edges = forms.lattice(40, 40, wraps=True)
    result = cumulant.infer(spins(edges, np.full(3200, math.asinh(1) / 2)), outputs=["means"], budget=PATIENT)
    assert result.log_z.exact and result.diagnostics.errors["means"] < 1e-4
    assert result.log_z.estimate / 1600 == pytest.approx(0.9296954, abs=1e-3)  # Onsager's
    assert result.means[1600:] == pytest.approx(0.5**0.5, abs=0.01)


@pytest.mark.parametrize("shape", [(7, 7), (5, 8)])
def test_a_small_permanent_is_summed(shape):
    logs = np.random.default_rng(0).normal(0, 2, shape)
    assert_agrees_with_elimination(permanent, graph_of(forms.assignment_of(logs)), "beliefs")


def test_monomers_and_dimers():
    edges = forms.lattice(4, 4)
    assert_agrees_with_elimination(permanent, graph_of(forms.matchings_of(edges, np.ones(24), range(16))))


@pytest.mark.parametrize(("rows", "columns"), [(32, 32), (28, 36)])
def test_a_permanent_of_rank_one_has_a_narrow_bracket(rows, columns):
    random = np.random.default_rng(0)
    logs = random.normal(size=(rows, 1)) + random.normal(size=columns) * (rows == columns)
    truth = np.trace(logs) + gammaln(columns + 1) - gammaln(columns - rows + 1)
    bracket = solved(permanent, graph_of(forms.assignment_of(logs))).bracket
    assert truth - 2.5 < bracket.lower <= truth <= bracket.upper < truth + 0.5


def test_a_wide_matching_in_typed_factors_gets_the_same_bounds():
    log_z = cumulant.infer(cumulant.matchings(weights=np.ones((40, 40))), budget=cumulant.Budget(100, gap=3)).log_z
    assert log_z.lower <= gammaln(41) <= log_z.upper < log_z.lower + 3


def test_bits_that_join_the_same_two_counts_add_their_weights():
    count = 32
    bits = np.arange(2 * count**2).reshape(count, count, 2).astype(str)
    factors = [
        {"type": "count", "scope": line.ravel().tolist(), "values": [0, 1] + [0] * (2 * count - 1)}
        for line in (*bits, *bits.swapaxes(0, 1))
    ]
    variables = [{"name": name, "states": 2} for name in bits.ravel().tolist()]
    model = cumulant.from_dict(
        {"kind": "factor_graph", "scale": "potential", "variables": variables, "factors": factors}
    )
    log_z = cumulant.infer(model, budget=cumulant.Budget(100, gap=3)).log_z
    assert log_z.lower <= gammaln(count + 1) + count * math.log(2) <= log_z.upper < log_z.lower + 3


@pytest.mark.parametrize(("states", "rank"), [(2, 2), (3, 1)])
def test_couplings_of_low_rank(states, rank):
    random, count = np.random.default_rng(0), 32 // states - 1
    loadings = random.choice([-0.4, 0.4], (count, 1, rank)) * np.linspace(-1, 1, states)[:, None]
    graph = graph_of(forms.low_rank_of(loadings, random.normal(size=(count, states))))
    assert_agrees_with_elimination(quadrature, graph)


def test_auto_sums_a_curie_weiss_magnet():
    count, up = 100, np.arange(101)
    edges = list(itertools.combinations(range(count), 2))
    log_z = cumulant.infer(spins(edges, np.full(len(edges), 0.015), np.full(count, 0.01)), budget=PATIENT).log_z
    total, ways = 2 * up - count, gammaln(count + 1) - gammaln(up + 1) - gammaln(count - up + 1)
    assert log_z.exact and log_z.lower <= logsumexp(ways + 0.0075 * (total**2 - count) + 0.01 * total) <= log_z.upper


def network(count, observed):
    random, factors = np.random.default_rng(count), []
    for child in range(count):
        scope = [*random.permutation(child)[:3], child]
        factors.append((scope, np.log(random.dirichlet([0.3] * 3, [3] * (len(scope) - 1)))))
    evidence = np.zeros((count, 3))
    evidence[observed, 1:] = -np.inf
    return graph_of(forms.document([3] * count, factors), evidence.ravel())


def test_evidence_in_a_wide_network_has_a_log_probability_below_zero():
    graph = network(150, [20, *range(130, 150)])
    assert solved(ancestral, graph, allowance=Allowance(seconds_left=lambda: 0.05)).bracket.upper < -0.5
    assert min(step.upper for step in ancestral.free_bound(Task(graph))) < 1e-9
