"""The output `log_evidence`: log Z under the evidence, less log Z without it."""

import math
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.model.conditioning import condition
from cumulant.model.graph import Graph
from cumulant.model.model import Model
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats
from cumulant.numerics.rounding import EPSILON
from cumulant.operations.outputs.belief_bounds import local_bounds
from cumulant.operations.request.methods import Method
from cumulant.operations.request.question import solve_question
from cumulant.operations.request.side_questions import has_time, intersection, side_driver
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Budget
from cumulant.solving.driver import Driver

_BETAS_KEPT = 256
_SAME_TIME = 0.8  # equal requests leave it unequal times, and should share its result
_MOST_CHAINED = 32


class _Known(NamedTuple):
    log_z: Bracket
    budget: Budget  # that its run had


_known: WeakKeyDictionary[Model, dict[float, _Known]] = WeakKeyDictionary()


def remembered_log_z(model: Model, beta: float, budget: Budget) -> Bracket | None:
    """The model's log Z with no evidence, unless a run with this budget could narrow it."""
    known = _known.get(model, {}).get(beta)
    if known is None:
        return None
    had_as_much = known.budget.seconds >= _SAME_TIME * budget.seconds and known.budget.memory_mb >= budget.memory_mb
    return known.log_z if known.log_z.exact or known.log_z.width <= budget.gap or had_as_much else None


def model_log_z(model: Model, graph: Graph, beta: float, driver: Driver, share: float) -> Bracket:
    """log Z of `graph`, which is the model at `beta`. It is kept for the model's later questions."""
    side = side_driver(driver, share, driver.budget.gap)
    log_z = remembered_log_z(model, beta, side.budget)
    if log_z is None and not has_time(driver, graph, once=True):
        return remembered_log_z(model, beta, replace(side.budget, gap=math.inf)) or Bracket()
    if log_z is None:
        solution = solve_question(graph, None, Method(None, model), "log_z", side).solution
        log_z, known = solution.bracket, _known.setdefault(model, {})
        if beta in known:
            log_z = intersection(log_z, known[beta].log_z.lower, known[beta].log_z.upper)
        if len(known) >= _BETAS_KEPT:
            known.clear()
        seconds = max(side.elapsed(), 1e-9) if solution.stop in ("gap", "cancelled") else side.budget.seconds
        known[beta] = _Known(log_z, replace(side.budget, seconds=seconds))
    return log_z


def log_evidence(graph: Graph, evidence: Floats, observed: Bracket, total: Bracket, driver: Driver) -> Bracket:
    """From log Z with the evidence and without, narrowed in the time that `driver` has."""
    peaks = ragged.reduce_rows(np.maximum, evidence, graph.state_start)
    result = intersection(
        observed - total, upper=math.fsum(peaks[peaks != 0]) + 4 * EPSILON * float(np.abs(peaks).sum())
    )
    informed = np.flatnonzero(ragged.reduce_rows(np.minimum, evidence, graph.state_start) < peaks)
    if result.exact or result.width <= driver.budget.gap or len(informed) > _MOST_CHAINED:
        return result
    return intersection(result, *_by_chain_rule(graph, evidence, peaks, informed, observed, total, driver))


def _by_chain_rule(
    graph: Graph,
    evidence: Floats,
    peaks: Floats,
    informed: np.ndarray,
    observed: Bracket,
    total: Bracket,
    driver: Driver,
) -> tuple[float, float]:
    """P(e) = Π_i E[λ_i | λ_1 ... λ_(i-1)], each term bounded locally. The widths of two brackets on log Z would add."""
    peak_sum, size = math.fsum(peaks[peaks != 0]), float(np.abs(peaks).sum())
    lower = upper = peak_sum
    # log Z given some of the evidence lies between these, which is all that the margin for rounding needs.
    between = Bracket(min(observed.lower - peak_sum, total.lower), total.upper)
    given = np.zeros(len(evidence))
    for index, variable in enumerate(informed.tolist()):
        if not has_time(driver, graph):
            lower = -math.inf
            break
        try:
            conditioned = condition(graph, given, memory=driver.allowance().memory)
        except ZeroProbability:
            return -math.inf, math.inf
        states = slice(*graph.state_start[variable : variable + 2])
        side = side_driver(driver, 1 / (len(informed) - index))
        low, high = local_bounds(conditioned, np.array([variable], np.int32), between, side)[states].T
        given[states] = evidence[states] - peaks[variable]
        weights, error = np.exp(given[states]), (len(low) + 1500 + 4 * abs(peaks[variable])) * EPSILON
        spare = 1 - low.sum()  # goes to the worst state or the best
        least = low @ weights + max(spare - error, 0) * weights.min()
        greatest = min(high @ weights, low @ weights + spare + error)
        lower += math.log(least) - error if least > 1e-290 else -math.inf
        upper += math.log(greatest + 1e-290) + error
    slack = 4 * EPSILON * len(informed) * (size + 700 * len(informed)) + 4 * EPSILON * size
    return lower - slack, upper + slack
