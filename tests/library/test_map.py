import itertools
from contextlib import contextmanager

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from scipy.special import logsumexp

import cumulant
from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.exact import decode, solver
from cumulant.maxima import marginal_map, most_probable
from cumulant.maxima.dual import Dual
from cumulant.model.conditioning import condition
from cumulant.model.graph import Graph
from cumulant.operations.outputs.results import as_dict
from cumulant.solving.incumbent import Incumbent
from cumulant.solving.journal import LocalJournal
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance
from tests.enumeration import Truth, grid_edges, seeds, solver_graph
from tests.questions import random_case, random_model, truth_of


def weights_by_state(truth, variables):
    """The log-weight of each state of these variables, with the others summed out."""
    table = truth.log_weights.reshape(truth.graph.states)
    others = tuple(v for v in range(table.ndim) if v not in variables)
    with np.errstate(divide="ignore"):
        summed = logsumexp(table, axis=others) if others else table
    return np.transpose(summed, np.argsort(np.argsort(variables)))


@contextmanager
def impossible_only_if_true(weights):
    try:
        yield
    except ZeroProbability:
        assert weights.max() == -np.inf


@pytest.fixture(scope="class")
def no_elimination():
    def refuse(*arguments, **options):
        raise BudgetTooSmall("")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decode, "maximise", refuse)
        yield


@settings(max_examples=150)
@given(seeds)
def test_map_agrees_with_enumeration(seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    case, count = random_case(model, rng), model.graph.variable_count
    query = rng.permutation(count)[: rng.integers(count + 1)].tolist() if seed % 2 else None
    request = {**case, "query": query and list(map(str, query)), "budget": cumulant.Budget(600)}
    truth = truth_of(model, case)
    if not truth.possible:
        with pytest.raises(ZeroProbability):
            cumulant.map(model, **request)
        return
    result = cumulant.map(model, **request)
    weights = weights_by_state(truth, list(range(count)) if query is None else query)
    chosen = weights[tuple(map(int, result.assignment.values()))]
    assert result.log_weight.exact and result.diagnostics.stop == "exact"
    assert result.log_weight.lower <= chosen <= weights.max() <= result.log_weight.upper
    assert orjson.loads(orjson.dumps(as_dict(result)))["assignment"] == dict(result.assignment)


@settings(max_examples=80)
@given(seeds)
def test_alternatives_agree_with_enumeration(seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    case, variables = random_case(model, rng), model.graph.variable_count
    query = rng.permutation(variables)[: rng.integers(1, 4)].tolist() if seed % 3 == 0 else list(range(variables))
    truth, count = truth_of(model, case), int(rng.choice([1, 2, 5, 40]))
    if not truth.possible:
        return
    result = cumulant.map(model, **case, query=list(map(str, query)), count=count, budget=cumulant.Budget(600))
    weights = weights_by_state(truth, query)
    heaviest = np.sort(weights[weights > -np.inf])[::-1][:count]
    states = [tuple(map(int, each.assignment.values())) for each in result.alternatives]
    assert len(set(states)) == len(heaviest) and dict(result.assignment) == dict(result.alternatives[0].assignment)
    assert [weights[state] for state in states] == pytest.approx(heaviest, rel=1e-9, abs=1e-7)
    assert [each.log_weight for each in result.alternatives] == pytest.approx(heaviest, rel=1e-9, abs=1e-7)
    assert [each.probability for each in result.alternatives] == pytest.approx(
        np.exp(heaviest - float(truth.log_z)), abs=1e-7
    )
    assert "alternatives" in result.diagnostics.exact_outputs and result.diagnostics.stop == "exact"


@pytest.mark.parametrize("count", [0, -1, 1.5, True, "3", 10**6])
def test_a_bad_count_is_refused(count):
    with pytest.raises(cumulant.InvalidRequest, match="count: must be a whole number"):
        cumulant.map(random_model(0), count=count)


@pytest.mark.parametrize("query", [None, [str(variable) for variable in range(0, 80, 2)]])
def test_a_resumed_run_starts_from_the_state_that_earned_its_bound(query):
    rng, journal = np.random.default_rng(0), LocalJournal()
    edges = np.array(list(itertools.combinations(range(80), 2)))
    model = cumulant.ising(
        fields=rng.normal(size=80), edges=edges, couplings=rng.normal(size=len(edges)), scale="log", domain="spin"
    )

    def run(polls, **control):
        count = itertools.count()
        control = cumulant.Control(1, lambda: next(count) >= polls, **control)
        return cumulant.map(model, query=query, budget=cumulant.Budget(600), control=control)

    first = run(30, journal=journal)
    journal.restart()
    resumed, forgetful = run(0, journal=journal, known=first.log_weight), run(0, known=first.log_weight)
    assert resumed.log_weight.lower >= first.log_weight.lower > forgetful.log_weight.lower
    assert dict(resumed.assignment) == dict(first.assignment) and resumed.log_weight.upper <= first.log_weight.upper


@pytest.mark.usefixtures("no_elimination")
class TestWithoutElimination:
    @staticmethod
    def check(steps, weights, variables, most=60):
        lower = -np.inf
        with impossible_only_if_true(weights):
            for step in itertools.islice(steps, most):
                assert weights.max() <= step.upper
                if step.lower > -np.inf:
                    assert step.lower <= weights[tuple(step.extras["assignment"][variables])]
                lower = max(lower, step.lower)
        return lower

    @settings(max_examples=150)
    @given(seeds)
    def test_every_step_of_the_search_holds(self, seed):
        graph = solver_graph(seed)
        variables = list(range(graph.variable_count))
        weights = weights_by_state(Truth(graph), variables)
        lower = self.check(most_probable.maximise(graph, Allowance()), weights, variables)
        assert (lower > -np.inf) == (weights.max() > -np.inf)

    @settings(max_examples=30)
    @given(seeds)
    def test_marginal_map_brackets_and_finds_the_maximum(self, seed):
        graph = solver_graph(seed, variables=7, strength=1)
        maximised = np.arange(graph.variable_count) % 2 == 0
        variables = np.flatnonzero(maximised).tolist()
        weights = weights_by_state(Truth(graph), variables)
        allowance = Allowance(seconds_left=lambda: 1000.0)
        steps = []
        with impossible_only_if_true(weights):
            steps += marginal_map.maximise(graph, maximised, solver.solve, allowance)
        assert self.check(steps, weights, variables, None) == pytest.approx(weights.max(), abs=1e-6)
        assert weights.max() == -np.inf or (steps[-1].exact and steps[-1].upper - steps[-1].lower < 1e-6)


@pytest.mark.parametrize("table", ["potts", "repulsive", "linear", "general"])
def test_the_dual_is_tight_on_a_chain(table):
    rng, distance = np.random.default_rng(0), np.abs(np.subtract.outer(np.arange(6), np.arange(6)))
    tables = {"potts": np.eye(6), "repulsive": -np.eye(6), "linear": -np.minimum(distance, 2.5)}
    model = cumulant.pairwise(
        unary=rng.normal(size=(5, 6)), edges=[[0, 1], [2, 1], [2, 3], [3, 4]], weights=[1, 2, -1, 0.5],
        pairwise=tables.get(table, rng.normal(size=(6, 6))), scale="log",
    )  # fmt: skip
    dual, truth = Dual(model.graph, 1e4, Allowance()), Truth(model.graph)
    finish(dual.improve())
    assert finish(dual.evaluate())[0] == pytest.approx(truth.log_weights.max())
    assert dual.state.tolist() == truth.rows[truth.log_weights.argmax()].tolist()


def test_two_states_are_fused_part_by_part():
    graph = Graph.from_factors([2] * 4, [([0, 1], [0, -5, -5, 1]), ([2, 3], [1, -5, -5, 0])])
    best = Incumbent(graph, np.zeros(4, np.int32))
    best.offer(np.ones(4, np.int32))
    assert (best.state.tolist(), best.value) == ([1, 1, 0, 0], 2)


def test_a_large_shuffled_image_is_solved_by_its_dual():
    side, rng = 320, np.random.default_rng(0)
    picture, place = np.repeat([-1, 1], side**2 // 2), rng.permutation(side**2)
    fields, edges = np.empty(side**2), rng.permutation(place[grid_edges(side, side)])
    fields[place] = picture + rng.normal(scale=0.5, size=side**2)
    model = cumulant.ising(fields=fields, edges=edges, couplings=np.full(len(edges), 0.5), scale="log", domain="spin")
    result = cumulant.map(model, budget=cumulant.Budget(600, gap=0.01))
    weight = condition(model.graph).graph.log_weights(result.assignment.positions[None])[0]
    assert result.log_weight.lower <= weight <= result.log_weight.upper <= weight + 0.01
    assert orjson.loads(result.assignment.json())[str(place[0])] == "-1"


def test_a_parity_check_code_is_decoded():
    rng, bits = np.random.default_rng(0), 600
    checks = [row for row in rng.permutation(np.repeat(np.arange(bits), 3)).reshape(-1, 6) if len(set(row)) == 6]
    even = np.where(np.indices([2] * 6).sum(axis=0) % 2, -np.inf, 0.0)
    received = 1 + 0.82 * rng.normal(size=bits)  # the word of zeros, through noise
    unary = np.column_stack([np.zeros(bits), -2 * received / 0.82**2]).ravel()
    graph = Graph.from_factors([2] * bits, [(check, even) for check in checks], unary)
    steps = most_probable.maximise(graph, Allowance(seconds_left=lambda: 100.0))
    assert any(step.lower > -1e-6 for step in itertools.islice(steps, 3000))
