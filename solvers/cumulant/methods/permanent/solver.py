"""A model of bipartite matchings: the full sum if the columns are few, and otherwise Bethe's and Soules's bounds."""

import math
from collections.abc import Callable, Generator

import numpy as np

from cumulant.methods.permanent import bounds
from cumulant.methods.permanent.bipartite import Bipartite, bipartite
from cumulant.methods.permanent.subsets import sum_over_subsets
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats
from cumulant.solving import costs
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Step, Steps, Task
from cumulant.structure.matching_form import MatchingForm, matching_form

METHOD = "permanent"
_BOUNDS_SHARE = 0.05  # of the time left, for each side
_SCALINGS = 60  # steps on the columns' scales
_SWEEPS, _SETTLED = 1024, 1e-9  # of belief propagation
_SUBSET_ENTRY = 0.1 * costs.GATHERED_ENTRY  # for each set and column, in one pass
_LEAST_SUM = 1e-200  # of a matrix with entries up to 1, above which underflow is far less than one rounding


def applies(task: Task) -> bool:
    return task.graph.has_zeros and 2 * costs.NUMPY_ENTRY * task.graph.entry_start[-1] < task.allowance.seconds_left()


def solve(task: Task) -> Steps:
    if (form := matching_form(task.graph, task.allowance.memory)) is None or (graph := bipartite(form)) is None:
        return
    allowance, sets = task.allowance, (1 if task.wants == "log_z" else 2) * 2.0 ** min(graph.columns, 100)
    enough = (1 - _BOUNDS_SHARE) * allowance.seconds_left()
    scales = yield from _from_above(form, graph, lambda: allowance.seconds_left() >= enough)
    enough = (1 - _BOUNDS_SHARE) * allowance.seconds_left()
    yield from _from_below(form, graph, scales, lambda: allowance.seconds_left() >= enough)
    if 8 * sets < allowance.memory and _SUBSET_ENTRY * graph.columns * sets < allowance.seconds_left():
        yield from _sum(task, form, graph, scales)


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


def _sum(task: Task, form: MatchingForm, graph: Bipartite, scales: Floats) -> Steps:
    scales = scales - scales.max()  # so that a free column's weight is at most 1 too
    logs = graph.logs + scales[graph.column]
    peaks = ragged.reduce_rows(np.maximum, logs, graph.row_start)
    matrix = np.zeros((graph.rows, graph.columns))
    matrix[graph.row, graph.column] = np.exp(logs - peaks[graph.row])
    total, slopes = yield from as_steps(sum_over_subsets(matrix, np.exp(scales), task.wants != "log_z"), METHOD)
    if total < _LEAST_SUM:
        return
    value = form.constant + float(peaks.sum() - scales.sum()) + math.log(total)
    margin = _margin(form, value) + rounding.margin(np.abs(peaks).sum() - scales.sum() + graph.columns**2, value, 64)
    taken = np.zeros(len(form.logs) + graph.rows)
    taken[graph.edge] = (matrix * slopes)[graph.row, graph.column] / total
    has_beliefs = task.wants == "beliefs" or (task.wants == "factor_beliefs" and form.entries is not None)
    yield Step(
        METHOD, value - margin, value + margin, value, exact=True, converged=has_beliefs or task.wants == "log_z",
        beliefs=(lambda: form.beliefs(task.graph, taken[: len(form.logs)])) if has_beliefs else None,
    )  # fmt: skip
