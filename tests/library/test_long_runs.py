"""What the bounds do with more time once their tables fill the memory. No run here has a limit on its time."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

import cumulant
from cumulant.auto import portfolio
from cumulant.auto.lane import Specialist, run_lane
from cumulant.methods.cutset import solver as cutset
from cumulant.methods.dense_spins.quadratic import Quadratic
from cumulant.methods.directed.ascent import Ascent
from cumulant.methods.mini_bucket import moving
from cumulant.methods.mini_bucket.recipes import RECIPES, SWEEP, USUAL, Climb
from cumulant.model.graph import Graph
from cumulant.solving.findings import Regions
from cumulant.solving.options import Options
from cumulant.solving.steps import Allowance, Step, Task
from tests.enumeration import Truth, grid_edges, seeds, solver_graph
from tests.library.test_upper import SPIN, checked, complete, spin_glass

MB = 2**20


@pytest.fixture(scope="module")
def magnet():
    """A critical lattice, and its log Z."""
    edges, fields = grid_edges(22, 22), np.random.default_rng(0).normal(0, 0.01, 22**2)
    model = cumulant.ising(scale="log", domain="spin", fields=fields, edges=edges, couplings=[0.44] * len(edges))
    graph = Graph.from_factors([2] * 22**2, [(edge, 0.44 * SPIN) for edge in edges], np.outer(fields, [-1, 1]).ravel())
    return graph, cumulant.infer(model, method="exact", outputs=[], budget=cumulant.Budget(600)).log_z.estimate


@pytest.mark.parametrize("start", [USUAL, SWEEP])
def test_a_climb_finds_the_best_recipe_tries_none_twice_and_ends(start):
    def loss(recipe):
        order = 1.0 if isinstance(recipe.order, str) else abs(recipe.order - 0.07)
        return order + abs(math.log(recipe.style.overlap / 6e-5)) + (recipe.faint != 1e-3) - recipe.manner.is_damped

    tried, climb = [], Climb(start)
    for recipe in climb:
        tried.append(recipe)
        if loss(recipe) < loss(climb.best):
            climb.accept(recipe)
    assert loss(climb.best) == -1
    assert tried[0] == start and len(set(tried)) == len(tried) < 60


@settings(max_examples=40, deadline=None)
@given(seeds)
def test_every_trial_bounds_the_truth(seed):
    graph = solver_graph(seed, variables=7)
    task = Task(graph, Options(i_bound=1))
    task.findings.regions = Regions(RECIPES[seed % len(RECIPES)], None)
    solution = checked(moving.largest(task), Truth(graph))
    assert solution is None or solution.bracket.upper < math.inf


def test_moving_the_regions_closes_much_of_the_gap_in_the_same_memory(magnet):
    graph, truth = magnet
    task = Task(graph, allowance=Allowance(4 * MB))
    grown = min(step.upper for step in moving.begin(task))
    moved = min(step.upper for step in moving.largest(task))
    assert 0 < moved - truth < 0.8 * (grown - truth)


def test_a_trial_that_does_no_better_gives_no_beliefs_and_counts_on(magnet):
    task = Task(magnet[0], allowance=Allowance(4 * MB))
    grown = list(moving.begin(task))
    tried = list(moving.trials(replace(task, allowance=Allowance(1.6 * MB))))
    bound, count = min(step.upper for step in grown), max(step.iterations for step in grown)
    assert all(step.upper <= bound for step in tried if step.beliefs)
    assert min(step.iterations for step in tried if step.has_news) == count + 1


def test_a_directed_q_outgrows_its_memory_and_ends_when_new_plans_cease_to_pay(magnet):
    graph, truth = magnet
    task = Task(graph, allowance=Allowance(16 * MB))
    task.findings.upper = truth + 100
    ascent = Ascent(task, graph.unary_beliefs())
    assert truth - 0.5 < max(step.lower for step in ascent.steps()) < truth
    assert 8 * ascent.most_size > 1.5 * task.allowance.memory


def test_bounds_that_cannot_improve_end_and_name_the_budget(magnet, monkeypatch):
    monkeypatch.setattr("cumulant.auto.heavy_states._COLD_SHARE", 0.0)
    monkeypatch.setattr("cumulant.auto.heavy_states._WARM_SHARE", 0.0)
    monkeypatch.setattr(cutset, "_TRIAL_SPLITS", 1)
    monkeypatch.setattr(cutset, "_WORTHWHILE", 10.0)
    monkeypatch.setattr(cutset, "clock", itertools.chain([0.0], itertools.repeat(5e4)).__next__)  # half is spent
    graph, truth = magnet
    task = Task(graph, Options(estimate_share=0), Allowance(3 * MB), wants="log_z")
    steps = list(portfolio.solve(task))
    assert max(step.lower for step in steps) < truth < min(step.upper for step in steps) < truth + 1
    assert any("Raise budget.memory_mb" in warning for step in steps for warning in step.warnings)


@pytest.mark.parametrize(("memory", "is_full"), [(20_000, True), (16 * MB, False)])
def test_branching_on_spins_names_the_memory_if_that_ends_it(memory, is_full):
    bound = Quadratic(spin_glass(complete(8), 1.0), Allowance(memory))
    steps = [*bound.tighten(), *bound.branch()]
    assert any("Raise budget.memory_mb" in warning for step in steps for warning in step.warnings) == is_full


@pytest.mark.parametrize(("later", "expected"), [(1.0, [3, 1]), (5.0, [3, 5, 2])])
def test_a_rival_goes_on_only_if_the_next_method_has_not_overtaken_it(later, expected):
    seconds = itertools.count(1000.0, -1.0)
    table = [
        Specialist("rival", "upper", lambda _: (Step("", upper=bound) for bound in (3, 2)), share=0, is_rival=True),
        Specialist("later", "upper", lambda _: (Step("", upper=bound) for bound in [later])),
    ]
    task = Task(solver_graph(0), allowance=Allowance(seconds_left=seconds.__next__))
    assert [step.upper for step in run_lane(table, "upper", task)] == expected
