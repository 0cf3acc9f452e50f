"""The marginal likelihood of rows with gaps, in any exponential family:

    L(θ) = mean over rows of log Z(θ | row) − log Z(θ),    ∇L = mean over rows of E[T | row] − E[T]

It is climbed by L-BFGS where both sums are exact. Otherwise the means come from persistent Gibbs chains, and Adam
follows them: stochastic maximum likelihood (Younes, 1989; Kingma and Ba, 2015).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cumulant.duality import statistics
from cumulant.learning import restarts
from cumulant.learning.completions import Completions, completions
from cumulant.learning.counting import Data
from cumulant.model import slots
from cumulant.model.model import Model
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats
from cumulant.solving import lbfgs
from cumulant.solving.driver import Driver
from cumulant.solving.lbfgs import Point, Work
from cumulant.solving.steps import Allowance, Step, Steps

METHOD = "marginal_likelihood"
# In log-weights:
_NUDGE, _SPREAD = 0.03, 0.5  # the noise that parts hidden units which start alike, and that of a fresh start
_LARGEST_START = 20.0  # past this the likelihood is too flat to climb from
_REACH = 2.0  # the most that one step changes one
_RATE = 0.05  # of Adam's first steps: larger ones learn sooner, and outrun the chains
_MOMENTUM, _SQUARE_MOMENTUM = 0.7, 0.99
_SAMPLED_STEPS = 5000
_CHAINED_SLOTS, _MOST_CHAINS = 1_000_000, 200  # for E[T]: more chains make each step less noisy, and slower
_FLATTEST = 1e-6  # a floor under a statistic's curvature


class _Peak(NamedTuple):
    position: Floats
    height: float
    converged: bool


class Search:
    """`theta` is the best so far, whenever `steps` is stopped. An impossible entry's is 0."""

    def __init__(self, model: Model, data: Data, l2: float, driver: Driver) -> None:
        self._graph, self._data, self._l2, self._driver = model.graph, data, l2, driver
        self.matrix = statistics.matrix(model)
        self.support = np.where(slots.logs(model.graph) > -np.inf, 0.0, -np.inf)
        columns = self.matrix.T.tocsr()
        largest = ragged.reduce_rows(np.maximum, np.abs(columns.data), columns.indptr)
        self._squares, self._unit = columns.power(2), 1 / np.where(largest > 1e-100, largest, 1)
        given, most = np.nan_to_num(statistics.parameters(model), neginf=0.0), _LARGEST_START * self._unit
        self._given = np.clip(given, -most, most)
        self.theta = np.zeros(len(self._given))
        self.clamped: Completions | None = None
        self._free: Completions | None = None
        self._height, self._iterations = -math.inf, 0
        self._saved = restarts.Saved(METHOD, data, driver, given=self._given, l2=l2)

    @property
    def is_exact(self) -> bool:
        return all(sums is None or sums.is_exact for sums in (self.clamped, self._free))

    def steps(self, allowance: Allowance) -> Steps:
        graph, random = slots.graph_with(self._graph, self.support), restarts.random_generator()
        chains = min(max(_CHAINED_SLOTS // len(self.support), 1), _MOST_CHAINS)
        self.clamped = yield from completions(graph, self._data.partial, self._driver)
        self._free = yield from completions(
            graph, np.full((1, graph.variable_count), -1, np.int32), self._driver, chains
        )

        def noise(size: float) -> Floats:
            return size * self._unit * random.normal(size=len(self._unit))

        def others() -> Iterator[Floats]:
            while is_hidden:
                yield noise(_SPREAD)

        is_hidden = restarts.hidden(self._data).any()
        first = self.theta = self._saved.or_else(self._given + noise(_NUDGE) if is_hidden else self.theta)
        if not self.is_exact:
            yield from self._follow(first, allowance)
            return
        peak = yield from restarts.highest(self._climb, first, others(), allowance)
        self.theta = peak.position
        yield Step(METHOD, estimate=peak.height, iterations=self._iterations, converged=peak.converged)

    def _evaluate(self, theta: Floats) -> Work[Point]:
        """Minus the penalised likelihood."""
        assert self.clamped is not None and self._free is not None
        data, weighted = self._data, self.matrix @ theta
        clamped = yield from self.clamped.evaluate(self.support + weighted)
        free = yield from self._free.evaluate(self.support + weighted)
        shares = (clamped.beliefs + data.complete) / data.rows
        value = free.value - (clamped.value + float(data.complete @ weighted)) / data.rows
        value += self._l2 / 2 * float(theta @ theta)
        gradient = (free.beliefs - shares) @ self.matrix + self._l2 * theta
        curvature = self._squares @ (free.beliefs + shares) / 2 + self._l2 + _FLATTEST / self._unit**2
        self._iterations += 1
        if -value > self._height:
            self._height, self.theta = -value, theta
            self._saved.update(theta)
        yield Step(METHOD, estimate=self._height if self.is_exact else None, iterations=self._iterations)
        return Point(theta, value, free.margin + clamped.margin / data.rows, gradient, curvature)

    def _climb(self, start: Floats, tolerance: float, steps: int) -> Work[_Peak]:
        last = self._iterations + steps

        def is_level(point: Point) -> bool:
            return float(point.gradient**2 @ (1 / point.curvature)) <= tolerance

        def done(point: Point) -> bool:
            return is_level(point) or self._iterations >= last

        point = yield from lbfgs.minimise(self._evaluate, (yield from self._evaluate(start)), done, _REACH * self._unit)
        return _Peak(point.position, -point.value, is_level(point) or self._iterations < last)

    def _follow(self, theta: Floats, allowance: Allowance) -> Work[None]:
        """The steps shrink to nothing as the time runs out."""
        seconds, (mean, square) = max(allowance.seconds_left(), 1e-9), np.zeros((2, len(theta)))
        for step in range(1, _SAMPLED_STEPS):
            gradient = (yield from self._evaluate(theta)).gradient * self._unit
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _SQUARE_MOMENTUM) * (gradient**2 - square)
            left = max(min(allowance.seconds_left() / seconds, 1 - step / _SAMPLED_STEPS), 0.0)
            spread = np.sqrt(square / (1 - _SQUARE_MOMENTUM**step)) + _FLATTEST
            self.theta = theta = theta - _RATE * left * self._unit * mean / spread
            self._saved.update(theta)
