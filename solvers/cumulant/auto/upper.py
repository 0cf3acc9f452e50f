"""The tightest upper bound that the budget allows, for `auto`."""

from contextlib import closing, suppress

from cumulant.errors import BudgetTooSmall
from cumulant.methods.dense_spins import quadratic
from cumulant.methods.mini_bucket.growth import Search
from cumulant.methods.trw import solver as trw
from cumulant.solving.steps import Steps, Task, within
from cumulant.structure.spin_form import is_dense

_MANY_STATES = 7  # from which a table over three variables may be out of reach, and trees are much quicker
_TREE_SHARE = 0.15


def solve(task: Task) -> Steps:
    graph, allowance = task.graph, task.allowance
    search = Search(task)
    if is_dense(graph, allowance):
        yield from _for_dense_spins(search)
    elif len(graph.unary) > _MANY_STATES * graph.variable_count:
        share = _TREE_SHARE if 3 * search.least_work < search.affordable(16) else 1.0
        with suppress(BudgetTooSmall):
            yield from within(share * allowance.seconds_left(), trw.solve, task)
        yield from search.grow()
    else:
        yield from search.grow()
        if not search.iterations:  # no plan fits
            del search
            yield from trw.solve(task)


def _for_dense_spins(search: Search) -> Steps:
    """The quadratic bound, unless mini-buckets overtake it early."""
    allowance = search.allowance
    dense = quadratic.Quadratic(search.graph, allowance)
    yield from dense.tighten()
    left, branching = allowance.seconds_left(), dense.branch()
    for step in branching:
        yield step
        if allowance.seconds_left() < 0.95 * left:
            break
    with closing(search.grow()) as steps:
        for step in steps:
            yield step
            if step.exact:
                return
            if allowance.seconds_left() < 0.85 * left and search.best > dense.best:
                break
    yield from branching
