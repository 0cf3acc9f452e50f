"""Time in place of memory: at one size, move the regions to where they do most.

The recipe that wins among small plans can leave twice the gap of the best one for large plans. So a long run climbs
from it by trials at a fraction of the memory, and then again with all of it.
"""

import math
from contextlib import suppress
from dataclasses import replace

from cumulant.errors import BudgetTooSmall
from cumulant.methods.mini_bucket.growth import METHOD, SETTLED, Search
from cumulant.methods.mini_bucket.recipes import Climb, Recipe
from cumulant.solving.findings import Regions
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Solver, Step, Steps, Task, within

TRIAL_MEMORY, TRIAL_TIME = 0.2, 0.55  # the shares for the first climb: more of either judges better, and leaves less
_TRIAL_PASSES, _LAST_PASSES = 300, 18  # that the time must allow: for some twenty trials, and for one plan to settle
_TRIES = 12  # for a plan's size, so that no recipe wins by filling the memory better
_TRIAL_PRICE, _LAST_PRICE = 2.5e-3, 1e-3  # the share of the width that a pass must gain


def begin(task: Task) -> Steps:
    """`Search.grow`, which leaves most of a long budget to `trials` and `largest`."""
    search = Search(task)

    def leads() -> bool:
        return search.best <= task.findings.upper

    yield from search.grow(may_leave=leads)
    if search.recipe is not None and leads():
        task.findings.regions = _regions(search, search.recipe)


def trials(task: Task) -> Steps:
    return _climb(task, _TRIAL_PASSES, _TRIAL_PRICE)


def largest(task: Task) -> Steps:
    return _climb(task, _LAST_PASSES, _LAST_PRICE)


def go_on(task: Task, last: Solver = largest) -> Steps:
    """After `begin`."""
    small = replace(task, allowance=replace(task.allowance, memory=TRIAL_MEMORY * task.allowance.memory))
    yield from within(TRIAL_TIME * task.allowance.seconds_left(), trials, small)
    yield from last(task)


def _climb(task: Task, passes: int, pass_price: float) -> Steps:
    """With plans of which the time allows so many passes. It ends when no move pays."""
    if (earlier := task.findings.regions) is None:
        return
    search, climb = Search(replace(task, start=earlier.marginals)), Climb(earlier.recipe)
    search.best, search.iterations, search.pace = earlier.upper, earlier.iterations, earlier.pace or search.pace
    try:
        yield from _try_in_turn(search, climb, max(search.affordable(passes), search.least_work), pass_price)
    finally:
        task.findings.regions = _regions(search, climb.best)


def _try_in_turn(search: Search, climb: Climb, work: float, pass_price: float) -> Steps:
    findings, bound, used = search.task.findings, math.inf, 0
    for recipe in climb:
        search.forget_orders(but=climb.best)
        if (plan := (yield from as_steps(search.plan(recipe, work, _TRIES), METHOD))) is None:
            continue
        if not plan.is_split:
            with suppress(BudgetTooSmall):
                yield from search.sum_exactly(plan)
                return
        width = min(findings.upper, search.best) - findings.lower
        price = pass_price * width if 0 < width < math.inf else 0.0
        relaxation = yield from as_steps(search.begin(plan, recipe.manner), METHOD)
        own = yield from search.tighten(relaxation, math.inf, 5 * price, 0.0 if price else SETTLED, to_beat=bound)
        if own + price * relaxation.passes < bound + price * (used - 1):
            climb.accept(recipe)
            bound, used = own, relaxation.passes
        del relaxation, plan
    yield Step(METHOD, converged=True)


def _regions(search: Search, recipe: Recipe) -> Regions | None:
    if search.is_exact:
        return None
    return Regions(recipe, search.marginals, search.best, search.iterations, search.pace, search.has_left_time)
