"""A model of bipartite matchings: Bethe's and Soules's bounds, and the full sum if that fits."""

import math
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial

import numpy as np

from cumulant.exact.trellis.matchings import Matching, sum_of
from cumulant.methods.permanent import bounds
from cumulant.methods.permanent.bipartite import Bipartite, bipartite
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats
from cumulant.solving import costs
from cumulant.solving.steps import Step, Steps, Task
from cumulant.structure.matching_form import MatchingForm, matching_form

METHOD = "permanent"
_BOUNDS_SHARE = 0.05  # of the time left, for each side
_SCALINGS = 60  # steps on the columns' scales
_SWEEPS, _SETTLED = 1024, 1e-9  # of belief propagation
_ORDERING_EDGE = 10 * costs.PYTHON_ITEM  # to find out whether the full sum fits
_LARGEST_SIZE = 1e15


def applies(task: Task) -> bool:
    return task.graph.has_zeros and 2 * costs.NUMPY_ENTRY * task.graph.entry_start[-1] < task.allowance.seconds_left()


def solve(task: Task) -> Steps:
    """For a model written in tables."""
    if (form := matching_form(task.graph, task.allowance.memory)) is None or (side := form.sides()) is None:
        return
    yield from _bracket(form, task)
    if (wanted := task.wants) == "factor_beliefs" and form.entries is None:
        task = replace(task, wants="log_z")
    if _ORDERING_EDGE * len(form.logs) < _BOUNDS_SHARE * task.allowance.seconds_left():
        number = np.where(side, np.cumsum(side), np.cumsum(~side)) - 1
        rows, columns = number[np.where(side[form.ends[:, :1]], form.ends[:, ::-1], form.ends)].T
        nodes = np.where(form.required[:, None], [-np.inf, 0.0], 0.0)
        beliefs = partial(form.beliefs, task.graph)
        matching = Matching((rows, columns), form.logs, (nodes[~side], nodes[side]), form.constant, beliefs)
        for step in sum_of(matching, form.magnitude, task):
            yield replace(step, method=METHOD, converged=step.converged and task.wants == wanted)


def of_typed(matching: Matching, magnitude: float, task: Task) -> Steps:
    """The bounds, for a model written in `all_different` or `count` factors."""
    nodes, (rows, columns) = np.concatenate(matching.nodes), matching.ends
    required, ends = nodes[:, 0] == -np.inf, np.column_stack([rows, columns + len(matching.nodes[0])])
    idle = np.where(required, 0.0, nodes[:, 0])
    logs = matching.logs + (nodes[:, 1] - idle)[ends].sum(axis=1)
    size = magnitude + abs(matching.constant) + np.abs(idle).sum() + np.abs(logs).sum() + np.abs(matching.logs).sum()
    if size < _LARGEST_SIZE:
        # Edges that join the same two nodes are one entry of the matrix.
        pairs, pair_of = np.unique(ends.astype(np.int64) @ (len(nodes), 1), return_inverse=True)
        start, order = ragged.group_by(pair_of.astype(np.int32), len(pairs))
        ends, logs = ends[order[start[:-1]]], ragged.softmax(logs[order], start)[1]
        yield from _bracket(MatchingForm(ends, logs, required, matching.constant + idle.sum(), size, None), task)


def _bracket(form: MatchingForm, task: Task) -> Steps:
    if (graph := bipartite(form)) is None:
        return
    allowance = task.allowance
    enough = (1 - _BOUNDS_SHARE) * allowance.seconds_left()
    scales = yield from _from_above(form, graph, lambda: allowance.seconds_left() >= enough)
    enough = (1 - _BOUNDS_SHARE) * allowance.seconds_left()
    yield from _from_below(form, graph, scales, lambda: allowance.seconds_left() >= enough)


def _from_below(form: MatchingForm, graph: Bipartite, scales: Floats, patient: Callable[[], bool]) -> Steps:
    messages, beliefs = scales[graph.column], graph.logs
    for sweep in range(1, _SWEEPS + 1):
        earlier, (messages, beliefs) = beliefs, bounds.propagate(graph, messages)
        is_last = sweep == _SWEEPS or np.abs(beliefs - earlier).max() < _SETTLED or not patient()
        lower = bounds.bethe(graph, beliefs) + form.constant if is_last or sweep.bit_count() == 1 else -math.inf
        yield Step(METHOD, lower=lower - _margin(form, lower), iterations=sweep)
        if is_last:
            return


def _margin(form: MatchingForm, value: float) -> float:
    return rounding.margin(form.magnitude, value, 64)


def _from_above(form: MatchingForm, graph: Bipartite, patient: Callable[[], bool]) -> Generator[Step, None, Floats]:
    """Upper bounds, as Sinkhorn's steps even out the columns. Returns the best scales."""
    scales = best = np.zeros(graph.columns)
    least, step = math.inf, 1.0
    for iteration in range(1, _SCALINGS + 1):
        value, used = bounds.soules(graph, scales)
        if value < least:
            least, best, direction = value, scales, -np.log(np.maximum(used, 1e-9))
        step = min(1.2 * step, 1.0) if value == least else step / 2
        scales, upper = best + step * direction, least + form.constant
        yield Step(METHOD, upper=upper + _margin(form, upper), iterations=iteration)
        if not patient():
            break
    return best
