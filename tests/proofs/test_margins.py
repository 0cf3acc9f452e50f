"""Cases made so that one margin, or one condition, is all that keeps a bound true."""

import itertools
from dataclasses import asdict

import numpy as np
import pytest

import cumulant
from cumulant.belief_bounds.marginals import bound_marginals
from cumulant.duality.dual import Dual
from cumulant.duality.relaxations import Tables
from cumulant.methods.mean_field import solver as mean_field
from cumulant.methods.mini_bucket import solver as mini_bucket
from cumulant.methods.quadrature import solver as quadrature
from cumulant.model.graph import Graph
from cumulant.operations.request.family import family_of
from cumulant.solving.driver import Driver
from cumulant.solving.options import Options
from cumulant.solving.steps import Allowance, Step, Task
from cumulant.structure.symmetries import find_symmetry
from tests.proofs import claims
from tests.proofs.oracle import Oracle

PATIENT = cumulant.Budget(seconds=100)


@pytest.fixture(params=range(12))
def rng(request):
    return np.random.default_rng(request.param)


def document(scale, count, *factors):
    return {
        "kind": "factor_graph", "scale": scale, "variables": [{"name": str(v), "states": 2} for v in range(count)],
        "factors": [{"scope": [*map(str, scope)], "values": np.ravel(values).tolist()} for scope, values in factors],
    }  # fmt: skip


def assert_steps_hold_and_close(solver, graph, **options):
    truth, steps = Oracle.of_graph(graph).log_z, list(solver.solve(Task(graph, Options(**options))))
    for step in steps:
        claims.holds(step.method, vars(step), truth)
    assert min(min(truth - step.lower, step.upper - truth) for step in steps) < 1e-8


def test_likelihoods_that_cancel(rng):
    posted, size = document("log", 2), 1e300 * rng.random()
    question = {"evidence": {"0": 0, "1": 0}, "likelihoods": {"0": [size, 0], "1": [3 / size, 0]}}
    answer = cumulant.infer(cumulant.from_dict(posted), method="exact", outputs=["trace"], **question)
    claims.holds("log_z", asdict(answer.log_z), Oracle(posted, **question).log_z)


def test_mini_buckets_that_lose_nothing_by_splitting(rng):
    factors = [(pair, np.full(4, 1000 * rng.normal())) for pair in itertools.combinations(range(4), 2)]
    assert_steps_hold_and_close(mini_bucket, Graph.from_factors([2] * 4, factors), i_bound=1, max_iterations=3)


def test_couplings_that_miss_a_low_rank(rng):
    pairs = itertools.combinations(range(8), 2)
    graph = Graph.from_factors([2] * 8, [(pair, rng.normal(0.3, 0.003) * np.array([1, -1, -1, 1])) for pair in pairs])
    (step,) = (step for step in quadrature.solve(Task(graph)) if step.has_news)
    assert step.lower <= Oracle.of_graph(graph).log_z <= step.upper < step.lower + 0.5


def test_a_mixture_with_a_component_for_each_state(rng):
    graph = Graph.from_factors([2, 2], [((0, 1), 100 * np.eye(2))], rng.normal(size=4))
    assert_steps_hold_and_close(mean_field, graph, components=2, restarts=6)


@pytest.mark.parametrize("states", [2, 3])
def test_intervals_on_a_chain_close_around_the_marginals(states, rng):
    tables = [((v, v + 1), rng.normal(size=states**2) + 30) for v in range(2)]
    graph = Graph.from_factors([states] * 3, tables, 60 * rng.normal(size=3 * states))
    *_, (lower, upper) = bound_marginals(graph, np.arange(3, dtype=np.int32), Allowance())
    truth = Oracle.of_graph(graph)
    marginals = np.concatenate([truth.joint([v]) for v in range(3)])
    assert (lower <= marginals).all() and (np.minimum(marginals, 1) <= upper).all() and (upper - lower).max() < 1e-6


def test_belief_bounds_allow_for_what_reading_the_model_rounded(rng):
    posted = document("log", 1, ([0], rng.normal(size=2) + 1e9), ([0], [-1e9, -1e9]))
    answer = cumulant.infer(cumulant.from_dict(posted), method="trw", outputs=["belief_bounds"], beta=1 / 3)
    lower, upper = answer.belief_bounds["0"]["0"]
    assert lower <= Oracle(posted, beta=1 / 3).joint([0])[0] <= upper < lower + 1e-3


def test_a_model_projected_on_its_own_family(rng):
    posted = document("log", 2, ([0], rng.normal(size=2) + 100), ([1], rng.normal(size=2)))
    model = cumulant.from_dict(posted)
    answer = cumulant.project(model, family=model, budget=PATIENT)
    claims.holds("log_z", asdict(answer.log_z), Oracle(posted).log_z)
    assert answer.kl.upper < 1e-9


def test_the_entropy_of_one_table_whose_means_are_exact(rng):
    shares = (1 + rng.multinomial(60, [0.25] * 4)) / 64
    answer = cumulant.conjugate(cumulant.from_dict(document("log", 2, ([0, 1], [0] * 4))), means=shares, budget=PATIENT)
    claims.holds("entropy", asdict(answer.entropy), claims.entropy_of(shares))
    assert answer.entropy.width < 1e-9


def test_bethe_is_no_bound_where_a_third_variable_decides_whether_two_attract():
    x, y, z = np.meshgrid(*[[-1, 1]] * 3, indexing="ij")
    same, spin = np.array([2, -2, -2, 2]), np.array([-1, 1])
    triangle = ([0, 1, 2], 2 * x * y * z + 4 * x * z - 4 * y * z), ([0, 3], same), ([1, 3], -same)
    posted = document("log", 4, *triangle, ([0], -4 * spin), ([1], 4 * spin), ([2], 50 * spin))
    log_z = cumulant.infer(cumulant.from_dict(posted), method="bethe", budget=PATIENT).log_z
    assert log_z.lower == -np.inf and log_z.estimate > Oracle(posted).log_z


def test_the_entropy_where_only_the_first_upper_bound_is_loose(monkeypatch):
    slacks = itertools.chain([0.1], itertools.repeat(1e-9))

    def solve(task):
        log_z = float(Oracle.of_graph(task.graph).log_z)
        yield Step("auto", log_z - 1e-9, log_z + next(slacks))

    monkeypatch.setattr("cumulant.auto.solver.solve", solve)
    posted = document("log", 3, *((pair, [-3, 3, 3, -3]) for pair in itertools.combinations(range(3), 2)))
    entropy = cumulant.infer(cumulant.from_dict(posted), outputs=["entropy"], budget=PATIENT).entropy
    claims.holds("entropy", asdict(entropy), Oracle(posted).entropy)
    assert not entropy.exact


@pytest.mark.parametrize(("mean", "outside"), [(0.5, False), (1.0, False), (1.001, True)])
def test_a_direction_separates_only_means_that_are_outside(mean, outside):
    family = family_of(cumulant.ising(scale="log", domain="spin", fields=[0]), Driver())
    dual = Dual(family, Tables(family.conditioned.graph, np.ones(0)), np.array([mean]))

    def ask():
        assert (yield from dual.separates(np.ones(dual.size))) == outside

    list(ask())


@pytest.mark.parametrize("field", [0.0, 1e-10])
def test_a_pinned_symmetry_pays_for_its_defect_and_its_rounding(field, rng):
    unary = np.tile([field, 0.0, -field], 3) + np.repeat(1e4 * rng.normal(size=3) * (not field), 3)
    graph = Graph.from_factors([3] * 3, [((v, v + 1), 5 * np.eye(3)) for v in range(2)], unary)
    pinned = find_symmetry(graph)
    truth, tilted = Oracle.of_graph(graph).log_z, Oracle.of_graph(pinned.graph).log_z
    assert abs(tilted - truth) <= pinned.margin(float(tilted))


def test_a_symmetry_of_the_tables_that_their_last_row_breaks_is_refused(rng):
    factors = [((v, v + 1), np.eye(2)) for v in range(3)] + [((3, 4), np.diag([1, 1 + rng.random()]))]
    assert find_symmetry(Graph.from_factors([2] * 5, factors)) is None
