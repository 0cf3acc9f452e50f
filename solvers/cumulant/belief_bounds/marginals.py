"""Proved intervals on marginals, which narrow as the trees behind them deepen."""

import math
from collections.abc import Callable, Generator

import numpy as np

from cumulant.belief_bounds import boxes, weitz
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, in_parallel
from cumulant.solving.steps import Allowance

Intervals = tuple[Floats, Floats]

_WORK_PER_STEP = 1_000_000
_GROWTH = 4.0  # of the work, from one pass to the next
_NARROW_ENOUGH = 1e-9
_NARROWING = 0.99  # of a width, for a pass to count as progress
_LAST_PASS = 0.8  # of the time left, which leaves room for a wrong forecast
_PATIENCE = 4  # passes that a variable may go without narrowing


def bound_marginals(graph: Graph, variables: Ints, allowance: Allowance) -> Generator[Intervals, None, None]:
    """Yields the same two arrays, laid out by `state_start`, as it narrows them for `variables`.

    `graph` is in the form that solvers take. Each pass follows every branch whose influence on its root is above a
    threshold, and the threshold falls from pass to pass.
    """
    lower, upper = np.zeros(len(graph.unary)), np.ones(len(graph.unary))
    yield lower, upper
    if not len(variables):
        return
    allowance.require(weitz.BYTES_PER_SLOT * len(graph.scopes) + 64 * len(graph.unary), "bounding the beliefs")
    tree = weitz.prepare(graph) or boxes.prepare(graph, allowance)
    widths, stalls = np.ones(len(variables)), np.zeros(len(variables), np.int64)
    threshold, fall, work_before = 0.5, 0.5, math.inf
    while len(variables) and threshold > 1e-16:
        began, work = allowance.seconds_left(), 0
        threads = min(allowance.threads, len(variables))
        walkers = [tree.walker(roots, threshold, lower, upper) for roots in np.array_split(variables, threads)]
        while walkers:
            yield lower, upper
            done = _advance(walkers)
            work += sum(done)
            walkers = [walker for walker, amount in zip(walkers, done, strict=True) if amount >= _WORK_PER_STEP]

        work_each = work / len(variables)
        narrowed = ragged.reduce_rows(np.maximum, upper - lower, graph.state_start)[variables]
        stalls = np.where(narrowed < _NARROWING * widths, 0, stalls + (work_each > max(1000, 1.5 * work_before)))
        going = (narrowed > _NARROW_ENOUGH) & (stalls < _PATIENCE)
        variables, widths, stalls = variables[going], narrowed[going], stalls[going]

        # The last pass is sized to the time that is left, since half a pass narrows only half of the variables.
        left = allowance.seconds_left()
        room = _LAST_PASS * left / max((began - left) * going.mean(), 1e-9) if math.isfinite(left) else math.inf
        if room < 1.2:
            break
        wanted, grew = (room if room < 3 * _GROWTH else _GROWTH), max(work_each / work_before, 1.01)
        fall = min(fall * min(math.log(wanted) / math.log(grew), 1.5), 3.0)
        threshold, work_before = threshold * math.exp(-fall), work_each
    yield lower, upper


def _advance(walkers: list[Callable[[int], int]]) -> list[int]:
    return in_parallel(lambda index: walkers[index](_WORK_PER_STEP), len(walkers))
