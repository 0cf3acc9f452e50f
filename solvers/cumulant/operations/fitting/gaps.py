"""The fits that sum over what the rows leave unobserved: any of a network, and those of other kinds with gaps."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cumulant.duality import statistics
from cumulant.errors import BudgetTooSmall, InvalidRequest, ZeroProbability
from cumulant.learning import em, marginal
from cumulant.learning.completions import Completions
from cumulant.learning.counting import Data
from cumulant.learning.noisy import NoisyParameters
from cumulant.learning.parameters import Parameters
from cumulant.methods.decomposition.solver import Total
from cumulant.model import slots
from cumulant.model.fields import shown
from cumulant.model.model import Model
from cumulant.numerics.kernels import Floats
from cumulant.numerics.rounding import EPSILON
from cumulant.operations.fitting import data as reading
from cumulant.operations.fitting.result import NOT_CONVERGED, FitResult, l2_advice
from cumulant.operations.request.family import log_z_of, make_room, product
from cumulant.operations.request.methods import Method
from cumulant.operations.request.question import solve_question
from cumulant.operations.request.rows import Rows
from cumulant.operations.request.side_questions import has_time, intersection, observing, side_driver
from cumulant.solving.bracket import Bracket
from cumulant.solving.driver import Driver
from cumulant.solving.lbfgs import Work
from cumulant.solving.steps import Allowance, Step, Steps

_SEARCH_SHARE, _SAMPLING_SHARE = 0.9, 0.7  # of the time: the rest brackets the likelihood, by a sum or by bounds
_LAST_SUMS = 2  # iterations' time that is kept back for it too
_BYTES_PER_SLOT = 400  # with the optimiser's history
_HUGE = 8.0  # a log-weight that finite data rarely supports
_NAMED = 3  # in a warning
_SAMPLED = "The sums are too wide to do exactly, so the parameters are estimates from Gibbs samples."
_STEPS_ENDED = "The likelihood was still rising a little at the limit of steps."


def fit_network(model: Model, rows: Rows, pseudo_count: float, driver: Driver) -> FitResult:
    make_room(replace(model, graph=model.graph.plain), driver)
    parameters = Parameters(model) if model.graph.typed is None else NoisyParameters(model)
    data, _ = reading.read(model, parameters.graph, rows, driver)
    search = em.Search(parameters, data, pseudo_count, driver)
    if not search.is_counted:
        driver.allowance().require(_BYTES_PER_SLOT * slots.count(parameters.graph), "EM")
        _run(search.steps, lambda: search.sums is None or search.sums.is_exact, driver)
    values = search.result()
    for warning in _unseen_warnings(parameters, search):
        driver.warn(warning)
    logs = parameters.logs(values)
    total = product(logs, data.complete) + _over_gaps(search.sums, data, logs, model, driver)
    # Each row of a table sums to 1 but for rounding, and so does Z.
    slack = parameters.roundings() * EPSILON
    likelihood = intersection(_mean(total, data.rows) + Bracket(-slack, slack, 0.0, exact=True), upper=0.0)
    realizable = "unknown" if not search.is_counted else "interior" if search.counts.all() else "boundary"
    exact = ["theta", "model"] * search.is_counted + ["log_likelihood"] * likelihood.exact
    theta, fitted = parameters.fitted(values)
    return FitResult(realizable, likelihood, theta, fitted, driver.diagnostics(exact))  # type: ignore[arg-type]


def fit_marginal(model: Model, data: Data, l2: float, path: str, driver: Driver) -> FitResult:
    driver.allowance().require(_BYTES_PER_SLOT * slots.count(model.graph), "fitting the model")
    search = marginal.Search(model, data, l2, driver)
    try:
        _run(search.steps, lambda: search.is_exact, driver)
    except ZeroProbability:
        raise _impossible_row(model, data, path, driver) from None
    written = statistics.keeping_zeros(model, search.theta)
    fitted, weighted = statistics.with_parameters(model, written), search.matrix @ search.theta
    if not l2 and np.abs(weighted).max(initial=0) > _HUGE:
        driver.warn(f"Some parameters are huge, and may have no finite best value. {l2_advice(data.rows)}")
    logs = search.support + weighted
    total = product(logs, data.complete) + _over_gaps(search.clamped, data, logs, model, driver, 0.5)
    # The log-weights are rounded, and so is a potential.
    slack = 64 * EPSILON * float((abs(search.matrix) @ (np.abs(search.theta) + (model.scale == "potential"))).sum())
    likelihood = _mean(total, data.rows) - log_z_of(fitted, driver) + Bracket(-slack, slack, 0.0, exact=True)
    diagnostics = driver.diagnostics(["log_likelihood"] * likelihood.exact)
    return FitResult(
        "unknown", intersection(likelihood, upper=0.0), statistics.on_scale(model, written), fitted, diagnostics
    )


def _run(steps: Callable[[Allowance], Steps], is_exact: Callable[[], bool], driver: Driver) -> None:
    whole, seconds, ends = driver.allowance(), max(driver.seconds_left(), 0.0), deque[float](maxlen=2)

    def seconds_left() -> float:
        kept = seconds * (1 - (_SEARCH_SHARE if is_exact() else _SAMPLING_SHARE))
        return driver.seconds_left() - max(kept, _LAST_SUMS * (ends[-1] - ends[0]) if ends else 0.0)

    def timed(steps: Steps) -> Steps:
        for step in steps:
            ends.extend([driver.elapsed()] * bool(step.iterations))
            yield step

    allowance = Allowance(whole.memory, whole.threads, seconds_left)
    driver.stop = driver.solve(timed(steps(allowance)), allowance, headline=False).stop
    if not is_exact():
        driver.warn(_SAMPLED)
    elif driver.stop != "converged":
        driver.warn(_STEPS_ENDED if driver.stop == "iterations" else NOT_CONVERGED)


def _over_gaps(
    sums: Completions | None, data: Data, logs: Floats, model: Model, driver: Driver, share: float = 1.0
) -> Bracket:
    """The sum, over the rows that have gaps, of the log-weight of what each observes."""
    if not len(data.partial):
        return Bracket(0.0, 0.0, 0.0, exact=True)
    if sums is None:
        return Bracket()
    side = side_driver(driver, share, memory=0.5)
    with suppress(BudgetTooSmall):
        if sums.is_exact:
            return side.solve(_as_bound(sums.evaluate(logs))).bracket
        if (ground := sums.ground) is not None and has_time(driver, ground.graph):
            graph = slots.graph_with(ground.graph, ground.matrix @ logs)
            return (
                ground.constant(logs)
                + solve_question(graph, None, Method("auto", model), "log_z", side).solution.bracket
            )
    return Bracket()


def _as_bound(work: Work[Total]) -> Steps:
    total = yield from work
    if math.isfinite(total.margin):
        yield Step("exact", total.value - total.margin, total.value + total.margin, total.value, True, converged=True)


def _mean(total: Bracket, count: int) -> Bracket:
    lower, upper = math.nextafter(total.lower / count, -math.inf), math.nextafter(total.upper / count, math.inf)
    return Bracket(lower, upper, None if total.estimate is None else total.estimate / count, total.exact)


def _unseen_warnings(parameters: Parameters, search: em.Search) -> list[str]:
    graph, names, warnings = parameters.model.graph, parameters.model.names, []
    if len(barren := np.flatnonzero(search.barren[: graph.factor_count])):
        listed = ", ".join(shown(names.variable(graph.scope(factor)[-1])) for factor in barren[:_NAMED])
        listed += f" and {len(barren) - _NAMED:,} more" * (len(barren) > _NAMED)
        warnings.append(f"No row observes {listed}, or any descendant, so the fit leaves their tables uniform.")
    if len(rows := np.flatnonzero(search.unseen & ~search.barren[parameters.factor_of_row])):
        listed = "; ".join(map(parameters.described, rows[:_NAMED].tolist()))
        listed += f"; and {len(rows) - _NAMED:,} more" * (len(rows) > _NAMED)
        warnings.append(f"Some states of parents were never seen, so these rows are uniform: {listed}.")
    return warnings


def _impossible_row(model: Model, data: Data, path: str, driver: Driver) -> InvalidRequest:
    """Its observed cells break no single table."""
    for row, place in zip(data.partial, data.places, strict=True):
        if not has_time(driver, model.graph):
            break
        seen = np.flatnonzero(row >= 0)
        evidence = observing(model.graph, None, seen.tolist(), row[seen].tolist())
        try:
            solve_question(model.graph, evidence, Method("auto", model), "log_z", side_driver(driver, 0.1, math.inf))
        except ZeroProbability:
            return InvalidRequest(f"{path}[{place}]: the model makes it impossible, however its gaps are filled.")
    return InvalidRequest(f"{path}: the model makes one of the rows impossible, however its gaps are filled.")
