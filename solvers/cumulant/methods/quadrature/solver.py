"""The Hubbard–Stratonovich integral of a model of low rank r, by the trapezoid rule.

With m = Bᵀx, exp(|m|² / 2) = E exp(m · z) over a standard normal z in r dimensions, and given z the variables are
independent. By Poisson's summation, a lattice of spacing h gets that mean right to a factor (1 ± η)^r at every m, where
η = 2q / (1 − q) and q = exp(−2π² / h²). So it gets Z right to that factor, and the weight of every state too.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cumulant.methods.quadrature.low_rank import LowRank, low_rank
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.elementary import exp, log
from cumulant.numerics.kernels import FloatRows, Floats, Longs, Out, bare_kernel
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Steps, Task
from cumulant.structure.pair_matrix import centred, has_pair_matrix, pair_matrix, pair_places

METHOD = "quadrature"
_SPACINGS = np.arange(14, 45) / 16  # from an η of 1e-11 to one of 0.15
_LEAST_DENSITY = 0.25  # of the pairs of variables that have a factor
_MOST_SLACK = 2.0  # beyond which other bounds are usually as tight
_SHARE = 0.5  # of the time left
_LUXURY = 0.1  # of that, for a spacing below 1, which adds only digits past the eighth
_LONGEST = 1e5  # seconds
_EXACT_WIDTH, _EXACT_BELIEFS = 1e-6, 1e-9  # what the rule may lose, where that counts as rounding
_ENTRIES_A_STEP = 1 << 17
_ENTRY = 0.15 * costs.SWEPT_ENTRY  # for each point and state
_NEGLIGIBLE = 1e-18  # of the heaviest point: a lighter one is left out of the factors' beliefs


class Lattice(NamedTuple):
    """The points spacing · k within a box and a ball, which both reach `reach` beyond any m."""

    spacing: float
    reach: float
    low: Longs
    shape: Longs
    radius: float

    @property
    def size(self) -> float:
        """About how many points it has."""
        rank = len(self.shape)
        ball = (math.sqrt(math.pi) * self.radius / self.spacing) ** rank / math.gamma(rank / 2 + 1)
        return min(ball, float(np.prod(self.shape, dtype=float)))

    def seconds(self, for_a_point: float) -> float:
        """The points are picked out of the whole box."""
        return self.size * for_a_point + costs.GATHERED_ENTRY * len(self.shape) * float(
            np.prod(self.shape, dtype=float)
        )

    def points(self, count: int) -> Iterator[FloatRows]:
        """As columns, up to `count` at a time."""
        total = math.prod(self.shape.tolist())
        for begin in range(0, total, _ENTRIES_A_STEP):
            index = np.unravel_index(np.arange(begin, min(begin + _ENTRIES_A_STEP, total)), self.shape.tolist())
            points = self.spacing * (np.array(index) + self.low[:, None])
            points = points[:, (points**2).sum(axis=0) <= self.radius**2]
            yield from np.array_split(points, points.shape[1] // count + 1, axis=1)

    def errors(self) -> tuple[float, float]:
        """The logs of the least and greatest factor by which its sum misses. Chernoff's bound gives the tail."""
        rank, q = len(self.shape), math.exp(-2 * (math.pi / self.spacing) ** 2)
        ripple, tilt = 2 * q / (1 - q), rank / self.reach**2
        tail = math.exp((tilt - 1) * self.reach**2 / 2) * ((1 + ripple) / math.sqrt(tilt)) ** rank
        return math.log((1 - ripple) ** rank - tail), rank * math.log1p(ripple)


def applies(task: Task) -> bool:
    graph = task.graph
    return (
        graph.factor_count > _LEAST_DENSITY * graph.variable_count**2 / 2
        and costs.NUMPY_ENTRY * len(graph.unary) ** 2 < task.allowance.seconds_left()
        and has_pair_matrix(graph, task.allowance.memory)
    )


def solve(task: Task) -> Steps:
    graph = task.graph
    form = yield from as_steps(centred((yield from as_steps(pair_matrix(graph), METHOD)), graph), METHOD)
    model = yield from as_steps(low_rank(form, graph, task.options.random()), METHOD)
    if model is None or not model.slack < _MOST_SLACK:
        return
    has_pairs, count = task.wants == "factor_beliefs", len(graph.unary)
    seconds = count * (_ENTRY + has_pairs * count * costs.BLAS_PRODUCT / 4)
    affordable = min(_SHARE * task.allowance.seconds_left(), _LONGEST)
    lattices = (_lattice(model, graph, spacing) for spacing in _SPACINGS.tolist())
    lattice = next(
        (each for each in lattices if each.seconds(seconds) < affordable * (1 if each.spacing >= 1 else _LUXURY)), None
    )
    if lattice is None:
        return
    total, beliefs = yield from as_steps(_sum(model, graph, lattice, has_pairs), METHOD)
    value, (least, most) = form.constant + total, lattice.errors()
    reach = float(np.abs(model.loadings).sum()) + len(lattice.shape) * lattice.radius
    roundings = int(np.bincount(graph.scopes).max()) + count + lattice.size * count / _ENTRIES_A_STEP + 64
    margin = model.slack + rounding.margin(form.magnitude + reach * lattice.radius + count, value, roundings)
    lower, upper = value - most - margin, value - least + margin
    truncation = most - least + 2 * model.slack
    if truncation < _EXACT_BELIEFS:
        yield Step(METHOD, lower, upper, value, exact=True, converged=True, beliefs=lambda: beliefs)
        return
    error = min(math.expm1(upper - lower) / 4, 1.0)  # the most that reweighting within the bracket moves a probability
    moved = Beliefs(beliefs.variables + error / 2, None if beliefs.factors is None else beliefs.factors * (1 + error))
    yield Step(
        METHOD, lower, upper, value, error=(upper - lower) / 2, converged=True,
        beliefs=lambda: beliefs, belief_error=error, perturbed=lambda: [moved],
    )  # fmt: skip
    if truncation < _EXACT_WIDTH:
        yield Step(METHOD, lower, upper, value, exact=True, converged=True)


def _lattice(model: LowRank, graph: Graph, spacing: float) -> Lattice:
    """Its tail is well under its ripple."""
    loadings, start = model.loadings, graph.state_start[:-1]
    reach = 2 * math.pi / spacing + 0.4 * loadings.shape[1]
    low = np.ceil((np.minimum.reduceat(loadings, start).sum(axis=0) - 1.001 * reach) / spacing).astype(np.int64)
    high = np.floor((np.maximum.reduceat(loadings, start).sum(axis=0) + 1.001 * reach) / spacing).astype(np.int64)
    means = np.add.reduceat(loadings, start) / graph.states[:, None]
    norm = np.linalg.norm(loadings - np.repeat(means, graph.states, axis=0), 2)
    radius = norm * math.sqrt((1 - 1 / graph.states).sum()) + np.linalg.norm(means.sum(axis=0))
    return Lattice(spacing, reach, low, high - low + 1, 1.001 * float(radius + reach))


def _sum(model: LowRank, graph: Graph, lattice: Lattice, has_pairs: bool) -> Pausing[tuple[float, Beliefs]]:
    count = len(graph.unary)
    peak, total, marginals, pairs = -1e300, 0.0, np.zeros(count), np.zeros((count, count) if has_pairs else 0)
    for points in lattice.points(max(_ENTRIES_A_STEP // count, 64)):
        given, logs = model.loadings @ points, -(points**2).sum(axis=0) / 2
        _normalise(given, model.fields, graph.state_start, logs, np.empty((2, len(logs))))
        if (highest := float(logs.max(initial=peak))) > peak:
            peak, scale = highest, math.exp(peak - highest)
            total, marginals, pairs = scale * total, scale * marginals, scale * pairs
        weights = np.exp(logs - peak)
        total, marginals = total + float(weights.sum()), marginals + given @ weights
        if has_pairs and (heavy := weights > _NEGLIGIBLE).any():
            roots = given[:, heavy] * np.sqrt(weights[heavy])
            pairs += roots @ roots.T
        yield
    factors = pairs[pair_places(graph, np.arange(graph.factor_count))] / total if has_pairs else None
    value = peak + math.log(total) + len(lattice.shape) * math.log(lattice.spacing / math.sqrt(2 * math.pi))
    return value, Beliefs(ragged.normalise(marginals, graph.state_start), factors)


@bare_kernel
def _normalise(given: Out[FloatRows], fields: Floats, start: Longs, logs: Out[Floats], spare: Out[FloatRows]) -> None:
    """Turn each column's B z into the variables' marginals given z, and add the logs of their normalisers."""
    peak, total = spare[0], spare[1]
    for variable in range(len(start) - 1):
        for k in range(len(logs)):
            peak[k], total[k] = -np.inf, 0.0
        for state in range(start[variable], start[variable + 1]):
            row, field = given[state], fields[state]
            for k in range(len(logs)):
                peak[k] = max(peak[k], row[k] + field)
        for state in range(start[variable], start[variable + 1]):
            row, field = given[state], fields[state]
            for k in range(len(logs)):
                row[k] = exp(row[k] + field - peak[k])
                total[k] += row[k]
        for k in range(len(logs)):
            logs[k], total[k] = logs[k] + peak[k] + log(total[k]), 1 / total[k]
        for state in range(start[variable], start[variable + 1]):
            row = given[state]
            for k in range(len(logs)):
                row[k] *= total[k]
