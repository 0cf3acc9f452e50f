"""The outputs `means`, `covariance` and `entropy`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.duality import statistics
from cumulant.duality.covariance import Estimator
from cumulant.duality.dual import Family
from cumulant.model import slots
from cumulant.model.conditioning import condition
from cumulant.model.graph import Graph
from cumulant.model.model import Model
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import FloatRows, Floats
from cumulant.operations.request.methods import Method
from cumulant.operations.request.question import Solved, solve_question
from cumulant.operations.request.side_questions import has_time
from cumulant.solving.bracket import Bracket
from cumulant.solving.driver import Driver


def moment(
    output: str, model: Model, graph: Graph, observed: Floats | None, solved: Solved, driver: Driver
) -> tuple[Any, bool]:
    """One of the three outputs, and whether it is exact. `graph` and `observed` are what `solved` is about."""
    squares = slots.statistic_count(model) ** 2 * (output == "covariance")
    driver.allowance().require(statistics.BYTES_PER_SLOT * slots.count(graph) + 32 * squares, f"the output {output}")
    if output == "means":
        return statistics.means(model, solved.beliefs), solved.solution.exact_beliefs
    if output == "covariance":
        return _covariance(model, graph, observed, solved, driver)
    entropy = _entropy(model, graph, observed, solved, driver)
    return entropy, entropy.exact


def _covariance(
    model: Model, graph: Graph, observed: Floats | None, solved: Solved, driver: Driver
) -> tuple[FloatRows | None, bool]:
    allowance = driver.allowance()
    conditioned = condition(graph, observed, keep_idle=True, memory=allowance.memory)
    marginals = solved.beliefs.variables[conditioned.source_states()]
    estimator = Estimator(Family.of(model, conditioned), marginals, allowance)
    driver.solve(estimator.steps(), allowance, headline=False)
    if estimator.result is None:
        driver.warn("The run ended before there was a covariance. Raise the budget.")
        return None, False
    if not estimator.exact:
        driver.warn(
            f"The covariance is estimated from {estimator.samples:,} Gibbs samples, which can miss states that strong "
            "interactions or zeros cut off."
        )
    return estimator.result(), estimator.exact


def _entropy(model: Model, graph: Graph, observed: Floats | None, solved: Solved, driver: Driver) -> Bracket:
    """H = log Z − E[log w]. Without exact beliefs, Rényi's entropies of orders 1 ± δ bracket it."""
    auto, first = Method("auto", model), solved.solution
    # A named method bounds one side at most.
    if not first.exact_beliefs and not math.isfinite(first.bracket.width) and has_time(driver, graph):
        solved = solve_question(graph, observed, auto, "factor_beliefs", driver, share=0.4, headline=False)
        solved = replace(solved, warn=lambda _: None)  # its beliefs are not the answer's
    log_z, beliefs = solved.solution.bracket, solved.beliefs
    assert beliefs.factors is not None
    shares, logs, start = (
        np.concatenate([beliefs.variables, beliefs.factors]),
        slots.logs(graph),
        slots.table_start(graph),
    )
    logs[: len(graph.unary)] += 0.0 if observed is None else observed
    logs[(shares == 0) | (logs == -np.inf)] = 0
    table_means = ragged.reduce_rows(np.add, shares * logs, start)
    deviations = logs - np.repeat(table_means, np.diff(start))
    most = float(np.log(solved.conditioned.graph.states).sum()) * (1 + 64 * rounding.EPSILON)
    estimate = None if log_z.estimate is None else log_z.estimate - graph.constant - float(table_means.sum())

    if solved.solution.exact_beliefs and estimate is not None:
        # A belief is a ratio of two sums, each as accurate as Z.
        margin = log_z.width + math.expm1(solved.solution.rounding) * float(shares @ np.abs(deviations))
        margin += (
            (64 + np.diff(start).max(initial=0)) * rounding.EPSILON * (shares @ np.abs(logs) + abs(graph.constant))
        )
        return Bracket(max(float(estimate - margin), 0.0), min(float(estimate + margin), most), estimate, exact=True)
    if not math.isfinite(log_z.width):
        return Bracket(0.0, most, estimate)

    # A wider δ costs about δ Var[log w] / 2, and a narrower one the bracket's width over δ.
    variance = float(shares @ np.minimum(np.abs(deviations), 1e100) ** 2) + 1e-9
    delta = 2.0 ** round(math.log2(min(max(math.sqrt(log_z.width / variance), 1e-6), 1.0)))

    def renyi_limit(beta: float, share: float) -> float:
        """|1 − β| times the entropy of order β is ±(Φ(β) − β Φ(1)). This bounds the bracketed term from above."""
        if not has_time(driver, graph):
            return math.inf
        powered = (
            None if observed is None else np.multiply(observed, beta, out=observed.copy(), where=observed > -np.inf)
        )
        other = solve_question(graph.tempered(beta), powered, auto, "log_z", driver, share=share, headline=False)
        upper = other.solution.bracket.upper
        return upper - beta * log_z.lower + 4 * rounding.EPSILON * (abs(upper) + abs(log_z.lower))

    upper, lower = renyi_limit(1 - delta, 0.5) / delta, -renyi_limit(1 + delta, 1.0) / delta
    return Bracket(max(lower, 0.0), min(upper, most), estimate)
