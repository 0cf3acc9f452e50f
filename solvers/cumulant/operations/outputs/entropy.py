"""The output `entropy`."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from cumulant.model import slots
from cumulant.numerics import ragged, rounding
from cumulant.operations.outputs.distribution import Distribution, Found
from cumulant.operations.outputs.moments import expectation
from cumulant.operations.request.methods import Method
from cumulant.operations.request.question import solve_question
from cumulant.operations.request.side_questions import has_time
from cumulant.solving.bracket import Bracket
from cumulant.solving.driver import Driver


def entropy(distribution: Distribution, driver: Driver) -> Found:
    """H = log Z − E[log w]. Without exact beliefs, Rényi's entropies of orders 1 ± δ bracket it."""
    graph, observed, solved = distribution.graph, distribution.evidence, distribution.solved
    model, first = distribution.asked.model, solved.solution
    auto, bounds = Method("auto", model), Method({"estimate_share": 0}, model)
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
    mean = replace(distribution, solved=solved).from_beliefs(partial(expectation, logs), is_probability=False)
    estimate = None if log_z.estimate is None else log_z.estimate - graph.constant - float(table_means.sum())
    error = None if log_z.error is None or mean.error is None else log_z.error + mean.error

    if solved.solution.exact_beliefs and estimate is not None:
        # A belief is a ratio of two sums, each as accurate as Z.
        margin = log_z.width + math.expm1(solved.solution.rounding) * float(shares @ np.abs(deviations))
        margin += (
            (64 + np.diff(start).max(initial=0)) * rounding.EPSILON * (shares @ np.abs(logs) + abs(graph.constant))
        )
        lower, upper = max(float(estimate - margin), 0.0), min(float(estimate + margin), most)
        return Found(Bracket(lower, upper, estimate, exact=True), mean.source, exact=True)
    if not math.isfinite(log_z.width):
        return Found(Bracket(0.0, most, estimate, error=error), mean.source)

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
        other = solve_question(graph.tempered(beta), powered, bounds, "log_z", driver, share=share, headline=False)
        upper = other.solution.bracket.upper
        return upper - beta * log_z.lower + 4 * rounding.EPSILON * (abs(upper) + abs(log_z.lower))

    upper, lower = renyi_limit(1 - delta, 0.5) / delta, -renyi_limit(1 + delta, 1.0) / delta
    return Found(Bracket(max(lower, 0.0), min(upper, most), estimate, error=error), mean.source)
