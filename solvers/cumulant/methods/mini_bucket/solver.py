"""The method `mini_bucket`, and the same mini-buckets as a proposal and as a bound on a maximum."""

import math
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from cumulant.methods.mini_bucket import moving
from cumulant.methods.mini_bucket.growth import METHOD, Search, peak_bound
from cumulant.methods.mini_bucket.recipes import NARROW, SWEEP, USUAL
from cumulant.methods.mini_bucket.regions import Plan
from cumulant.methods.mini_bucket.relaxation import STEP, Relaxation
from cumulant.numerics.kernels import Bools
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Steps, Task

_PASSES = 8  # that the time must allow
_TOLERANCE = 1e-6
_COOLING = np.geomspace(1, 0.02, 24)  # a pass at each: slower cooling is tighter
_COLD = 1e-12  # a weight at which a sum is a maximum


def solve(task: Task) -> Steps:
    search, options = Search(task), task.options
    yield peak_bound(task.graph)
    if options.i_bound is None and options.max_iterations is None:
        yield from moving.begin(task)
        yield from moving.go_on(task)
        return
    passes = options.max_iterations or math.inf
    plan = yield from as_steps(choose(search, search.affordable(min(passes, _PASSES))), METHOD)
    if not plan.is_split:
        yield from search.sum_exactly(plan)
        return
    width = int(plan.regions.arity.max()) - 1
    if options.i_bound is not None and width < options.i_bound:
        yield Step(METHOD, warnings=(f"method.i_bound: the budget allows messages of {width} variables at most.",))
    relaxation = yield from as_steps(search.begin(plan), METHOD)
    yield from search.tighten(relaxation, passes, _TOLERANCE if options.tolerance is None else options.tolerance)


def choose(search: Search, work: float) -> Pausing[Plan]:
    """One plan within this work: with nothing split, if some order allows that."""
    chosen = None
    for recipe in (SWEEP, NARROW, USUAL):
        chosen = (yield from search.plan(recipe, work)) or chosen
        if chosen is not None and not chosen.is_split:
            break
    if chosen is None:
        search.allowance.require(max(4 * search.least_work, 2 * search.allowance.memory), "a pass of mini-buckets")
    assert chosen is not None
    return chosen


def maximise(task: Task, maximised: Bools) -> Steps:
    """Upper bounds on the largest log-weight of the marked variables' states, with the others summed out.

    `extras["row"]` is a state of every variable, decoded from the latest bound. The marked variables' weights are
    cooled towards 0: any weight proves a bound, as a power sum is at least its largest term.
    """
    search = Search(replace(task, wants="beliefs"), maximised)
    work, reached = 2 * search.least_work + 1e6, 0.0
    yield peak_bound(task.graph)
    while True:
        plan = yield from as_steps(choose(search, min(work, search.affordable(30))), METHOD)
        if plan.work < 1.5 * reached:
            return
        yield from _cool(search, (yield from as_steps(search.begin(plan), METHOD)), maximised[plan.ordered.order])
        if not plan.is_split:
            return
        work, reached = 8 * work, plan.work


def _cool(search: Search, relaxation: Relaxation, marked: Bools) -> Generator[Step, None, None]:
    split = relaxation.plan.is_split
    for temperature in [*(_COOLING if split else ()), _COLD]:
        relaxation.temperatures[marked] = temperature
        bound = yield from as_steps(relaxation.forward(0.0 if temperature == _COLD else STEP), METHOD)
        rows, _ = yield from as_steps(relaxation.draw(1, None), METHOD)
        search.iterations += 1
        yield Step(METHOD, upper=bound, iterations=search.iterations, converged=not split, extras={"row": rows[0]})
        yield from as_steps(relaxation.backward(), METHOD)
