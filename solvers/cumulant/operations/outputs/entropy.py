"""The output `entropy`."""

import functools
import math
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from cumulant.model import slots
from cumulant.model.conditioning import Lowered, condition
from cumulant.model.graph import Beliefs, Graph, table_sizes
from cumulant.model.typed_graph import refusal
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats
from cumulant.operations.outputs.distribution import Distribution, Found
from cumulant.operations.request.methods import Method
from cumulant.operations.request.question import solve_question
from cumulant.operations.request.side_questions import has_time
from cumulant.solving.bracket import Bracket
from cumulant.solving.driver import Driver


class _Sums(NamedTuple):
    """Over all tables, of expectations of a table's log-weight t."""

    mean: float  # E[t]
    size: float  # E|t|
    deviation: float  # E|t − E[t]|
    variance: float


def _sums(graph: Graph, unary: Floats, beliefs: Beliefs) -> _Sums:
    factors = beliefs.factors
    assert factors is not None
    of_factors = ((factors[where], logs, start) for where, logs, start in slots.logs_in_pieces(graph))
    pieces = []
    for shares, logs, start in chain([(beliefs.variables, unary.copy(), graph.state_start)], of_factors):
        logs[(shares == 0) | (logs == -np.inf)] = 0
        means = ragged.reduce_rows(np.add, shares * logs, start)
        spread = np.abs(logs - np.repeat(means, np.diff(start)))
        pieces.append((means.sum(), shares @ np.abs(logs), shares @ spread, shares @ np.minimum(spread, 1e100) ** 2))
    return _Sums(*map(math.fsum, zip(*pieces, strict=True)))


def entropy(distribution: Distribution, driver: Driver) -> Found:
    """H = log Z − E[log w]. Without exact beliefs, Rényi's entropies of orders 1 ± δ bracket it."""
    if not distribution.graph.can_expand:
        return _of_lowered(distribution, driver)
    graph, observed, solved = distribution.graph.expanded(), distribution.evidence, distribution.solved
    model, first = distribution.asked.model, solved.solution
    auto, bounds = Method("auto", model), Method({"estimate_share": 0}, model)
    # A named method bounds one side at most.
    if not first.exact_beliefs and not math.isfinite(first.bracket.width) and has_time(driver, graph):
        solved = solve_question(graph, observed, auto, "factor_beliefs", driver, share=0.4, headline=False)
        solved = replace(solved, warn=lambda _: None)  # its beliefs are not the answer's
    log_z, beliefs = solved.solution.bracket, solved.beliefs
    sums_of = functools.partial(_sums, graph, graph.unary if observed is None else graph.unary + observed)
    sums = sums_of(beliefs)
    most = float(np.log(solved.conditioned.graph.states).sum()) * (1 + 64 * rounding.EPSILON)
    mean = replace(distribution, solved=solved).from_beliefs(
        lambda each: (sums if each is beliefs else sums_of(each)).mean, is_probability=False
    )
    estimate = None
    if log_z.estimate is not None and solved.solution.beliefs is not None:
        estimate = log_z.estimate - graph.constant - sums.mean
    error = None if log_z.error is None or mean.error is None else log_z.error + mean.error

    if solved.solution.exact_beliefs and estimate is not None:
        # A belief is a ratio of two sums, each as accurate as Z.
        margin = log_z.width + math.expm1(solved.solution.rounding) * sums.deviation
        longest = max(graph.states.max(initial=0), np.diff(graph.table_start).max(initial=0))
        margin += (64 + longest) * rounding.EPSILON * (sums.size + abs(graph.constant))
        lower, upper = max(float(estimate - margin), 0.0), min(float(estimate + margin), most)
        return Found(Bracket(lower, upper, estimate, exact=True), mean.source, exact=True)
    if not math.isfinite(log_z.width):
        return Found(Bracket(0.0, most, estimate, error=error), mean.source)

    # A wider δ costs about δ Var[log w] / 2, and a narrower one the bracket's width over δ.
    variance = sums.variance + 1e-9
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


def _of_lowered(distribution: Distribution, driver: Driver) -> Found:
    """Hidden variables that the visible ones fix add no entropy. A noisy factor's do, so it needs its table."""
    lowered = condition(distribution.graph, distribution.evidence, memory=driver.allowance().memory, to_maximise=True)
    assert isinstance(lowered, Lowered)
    if lowered.is_random.any():
        owners = np.unique(lowered.factors[lowered.is_random[lowered.graph.scopes[lowered.graph.scope_start[1:] - 1]]])
        typed = distribution.graph.typed
        assert typed is not None
        noisy = typed.only(np.flatnonzero(np.isin(typed.positions, owners)))
        sizes = table_sizes(noisy.states, noisy.scope_start, noisy.scopes)
        raise refusal(noisy, sizes, "outputs: entropy needs", "Leave it out.")
    auto = Method("auto", distribution.asked.model)
    solved = solve_question(lowered.graph, None, auto, "factor_beliefs", driver, share=0.5, headline=False)
    found = entropy(replace(distribution, graph=lowered.graph, evidence=None, solved=solved), driver)
    # Each log-weight was rounded, which moves each probability and so the mean of its logarithm.
    margin = 2 * lowered.margin(solved.solution.bracket.upper) * (1 + float(np.log(lowered.graph.states).sum()))
    bracket = found.value
    return found._replace(value=replace(bracket, lower=max(bracket.lower - margin, 0.0), upper=bracket.upper + margin))
