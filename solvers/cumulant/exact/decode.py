"""Exact maxima and samples, by the same products as sums."""

import math
from collections.abc import Generator
from dataclasses import replace
from functools import partial

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.exact.contraction.drawing import draw
from cumulant.exact.contraction.engine import Engine
from cumulant.exact.contraction.schedule import make_schedule
from cumulant.exact.contraction.tiles import LINEAR, LOG_MAX, LOG_SUM, RESULT
from cumulant.exact.contraction.tree import least_overhead_bytes, make_tree
from cumulant.exact.planning import orders, search
from cumulant.exact.planning.needs import goal_for, needs_of
from cumulant.exact.planning.plan import make_plan
from cumulant.exact.planning.search import Contraction, Record
from cumulant.exact.planning.slicing import slices
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Bools, IntRows
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Allowance, Step, Steps

_SAMPLING_HORIZON = 10.0  # seconds: the search is the same whatever the budget, so that a seed fixes the rows
_ORDERS_TRIED = 8


def maximise(graph: Graph, allowance: Allowance, maximised: Bools | None = None, share: float = 0.3) -> Steps:
    """The largest log-weight over the `maximised` variables (all by default), with the others summed out.

    The last step's `extras["assignment"]` has a state for each variable, 0 for those that are summed.
    Raises `BudgetTooSmall`, after a search of at most a `share` of the time left, unless the run fits.
    """
    value, margin, row = yield from as_steps(_maximise(graph, allowance, maximised, share))
    yield Step("exact", value - margin, value + margin, value, exact=True, converged=True, extras={"assignment": row})


def _maximise(
    graph: Graph, allowance: Allowance, maximised: Bools | None, share: float
) -> Pausing[tuple[float, float, np.ndarray]]:
    if maximised is None or maximised.all():
        maximised = np.ones(graph.variable_count, np.bool_)
        goal = goal_for("draws", allowance, share, matrices=False)
        found = yield from search.search(graph, goal, search.record_of(graph, matrices=False))
    else:
        found = yield from _sums_first(graph, maximised, allowance)
    contraction = _admitted(graph, found, allowance, LOG_MAX if maximised.all() else LOG_SUM)
    axis_start, variables, axes = contraction.schedule.tree.layout
    takes_maximum = np.diff(np.append(0, np.cumsum(maximised[variables] & (axes[:, RESULT] == 0)))[axis_start]) > 0
    modes = np.where(takes_maximum | maximised.all(), LOG_MAX, LOG_SUM).astype(np.uint8)
    best, upper, margin, row, arena = -math.inf, -math.inf, 0.0, np.empty(0, np.int32), None
    for part in slices(graph, contraction.sliced):
        columns = np.zeros((graph.variable_count, 1), np.int32)
        engine = Engine(contraction.schedule, part.graph, allowance.threads, arena)
        yield from engine.attempt(False, modes, partial(draw, engine, columns=columns, random=None))
        outcome, arena = engine.outcome(), engine.arena
        upper = max(upper, outcome.log_z + outcome.margin)
        if outcome.log_z > best:
            columns[list(contraction.sliced), 0] = part.fixed
            best, margin, row = outcome.log_z, outcome.margin, columns[:, 0]
        yield
    if best == -math.inf:
        raise ZeroProbability
    return best, max(margin, upper - best), row


def _sums_first(graph: Graph, maximised: Bools, allowance: Allowance) -> Pausing[Contraction | None]:
    """A sum and a maximum do not commute, so the tree follows an elimination order and is not rearranged."""
    best = None
    for seed in range(_ORDERS_TRIED if least_overhead_bytes(graph) <= allowance.memory else 0):
        order = yield from orders.greedy_steps(
            graph, 40, 0.3 * (seed > 0), seed, last=maximised, memory=allowance.memory
        )
        if order is None:
            break
        plan = make_plan(graph, order)
        best = plan if best is None or plan.total_bits < best.total_bits else best
        if 2**best.total_bits < 5000 * graph.variable_count:
            break
        yield
    if best is None:
        return None
    tree = make_tree(graph, *best.pairs(held=maximised))
    return Contraction(make_schedule(tree, "draws", allowance.memory / 2), (), 1, best.width)


def _admitted(graph: Graph, contraction: Contraction | None, allowance: Allowance, mode: int) -> Contraction:
    needs = needs_of(graph, contraction, allowance, mode)
    if contraction is None or not needs.within(allowance):
        raise needs.refusal(allowance)
    return contraction


def sample(
    graph: Graph, count: int, random: np.random.Generator, allowance: Allowance
) -> Generator[Step, None, IntRows]:
    """`count` independent draws, one a row. They depend on the generator and the memory, and not on time or threads.

    Raises `BudgetTooSmall` unless the run fits.
    """
    return as_steps(_sample(graph, count, random, allowance))


def _sample(graph: Graph, count: int, random: np.random.Generator, allowance: Allowance) -> Pausing[IntRows]:
    drawing = 8.0 * count * (graph.variable_count + 40)
    allowance.require(2 * drawing, "drawing the samples")
    allowance = replace(allowance, memory=allowance.memory - drawing)
    timeless = Allowance(allowance.memory * 0.7, 1, lambda: _SAMPLING_HORIZON)  # the rest is for one long sum's terms
    for mode in (LINEAR, LOG_SUM):
        found = yield from search.search(graph, goal_for("draws", timeless, 1.0, mode == LINEAR), Record())
        contraction = _admitted(graph, found, allowance, mode)
        rows = yield from _sample_slices(graph, contraction, count, random, allowance.threads, mode == LINEAR)
        if rows is not None:
            return rows
    raise AssertionError("Logs have the range for any weights.")


def _sample_slices(
    graph: Graph, contraction: Contraction, count: int, random: np.random.Generator, threads: int, linear: bool
) -> Pausing[IntRows | None]:
    """Each slice takes over a row with the chance of its share of the weight so far: that is the right mixture."""
    columns, total, arena = np.zeros((graph.variable_count, count), np.int32), -math.inf, None
    for part in slices(graph, contraction.sliced):
        own = np.zeros_like(columns) if contraction.sliced else columns
        engine = Engine(contraction.schedule, part.graph, threads, arena)
        if not (yield from engine.attempt(linear, None, partial(draw, engine, columns=own, random=random))):
            return None
        log_z, arena = engine.outcome().log_z, engine.arena
        total = float(np.logaddexp(total, log_z))
        if contraction.sliced and log_z > -math.inf:
            own[list(contraction.sliced)] = np.array(part.fixed)[:, None]
            np.copyto(columns, own, where=random.random(count) < math.exp(log_z - total))
            yield
    if total == -math.inf:
        raise ZeroProbability
    return np.ascontiguousarray(columns.T)
