"""Expectation maximisation for a Bayesian network (Lauritzen, 1995), with a pseudo-count α:

    E: n = the expected count of each parameter under p, given the rows        M: p ∝ n + α, in each row of p

Each step raises log-likelihood + α Σ log p. Anderson mixing of √p speeds it up, and is undone where that falls.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cumulant.learning import restarts
from cumulant.learning.completions import Completions, completions
from cumulant.learning.counting import Counter, Data
from cumulant.learning.parameters import Parameters
from cumulant.methods.decomposition.solver import Total
from cumulant.model import networks
from cumulant.numerics.anderson import Anderson
from cumulant.numerics.kernels import Bools, Floats
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.driver import Driver
from cumulant.solving.lbfgs import Work
from cumulant.solving.steps import Allowance, Step, Steps

METHOD = "em"
_LEAST = 1e-30  # of a probability during the search, so that no row becomes impossible
_UNSEEN = 1e-7  # the expected count below which a row of parents was never seen
_NEGLIGIBLE = 1e-10  # an expected count that is on its way to 0, and is set there
_OPENING = 1e-4  # of the uniform, mixed into given tables: EM can never raise a zero
_START_COUNT = 0.5  # added to the available cases' counts, for the same reason
_NUDGE = 0.1  # the power of random tables that parts hidden states which start alike
_SAMPLED_COUNT = 0.1  # the least pseudo-count while sampling, so that the chain can reach every state
_BURN_IN = 0.5  # of the time, before a sampled E-step's counts are averaged
_SAMPLED_STEPS = 2000
_SUM_ROUNDINGS = 64


class _Peak(NamedTuple):
    position: Floats
    height: float
    counts: Floats  # expected there
    converged: bool = False


class Search:
    """`counts` are those that give the best parameters so far, whenever `steps` is stopped."""

    def __init__(self, parameters: Parameters, data: Data, pseudo_count: float, driver: Driver) -> None:
        self._parameters, self._data, self._pseudo_count, self._driver = parameters, data, pseudo_count, driver
        self.is_counted = parameters.is_direct and not len(data.partial)
        self.sums: Completions | None = None
        self.barren = _barren(parameters, data)
        available = data.complete + Counter(parameters.graph).add(data.partial.T).counts
        self.counts = parameters.expected(self._opened(parameters.given), available)
        self._height, self._iterations = -math.inf, 0
        self._saved = restarts.Saved(METHOD, data, driver, given=parameters.given, pseudo_count=pseudo_count)

    @property
    def unseen(self) -> Bools:
        """The rows of parameters that the data says nothing about."""
        parameters = self._parameters
        return (np.add.reduceat(self.counts, parameters.start[:-1]) < _UNSEEN) | self.barren[parameters.factor_of_row]

    def result(self) -> Floats:
        parameters = self._parameters
        kept = np.repeat(~self.unseen, np.diff(parameters.start)) & (self.counts > _NEGLIGIBLE)
        return parameters.as_written(parameters.maximised(kept * self.counts + self._pseudo_count))

    def total(self, values: Floats) -> Work[Total]:
        """The log-likelihood of all the rows, and the slots' expected counts."""
        logs, complete = self._parameters.logs(values), self._data.complete
        terms = complete[complete > 0] * logs[complete > 0]
        value, margin = float(terms.sum()), _SUM_ROUNDINGS * EPSILON * float(np.abs(terms).sum())
        if self.sums is None:
            return Total(value, margin, complete)
        partial = yield from self.sums.evaluate(logs)
        return Total(value + partial.value, margin + partial.margin, complete + partial.beliefs)

    def steps(self, allowance: Allowance) -> Steps:
        parameters, data = self._parameters, self._data
        if len(data.partial):
            self.sums = yield from completions(parameters.graph, data.partial, self._driver)
        is_hidden = restarts.hidden(data)[networks.children(parameters.graph)] & ~self.barren
        is_hidden = is_hidden[: parameters.model.graph.factor_count]
        first = self._opened(parameters.given) if is_hidden.any() else parameters.maximised(self.counts + _START_COUNT)
        if self.sums is not None and not self.sums.is_exact:
            nudged = parameters.maximised(first * next(self._random_starts()) ** _NUDGE)
            yield from self._sample(self._saved.or_else(nudged), allowance)
            return
        others = self._random_starts() if is_hidden.any() else iter(())
        peak = yield from restarts.highest(self._climb, self._saved.or_else(first), others, allowance)
        self.counts = peak.counts
        yield Step(METHOD, estimate=peak.height, iterations=self._iterations, converged=peak.converged)

    def _opened(self, values: Floats) -> Floats:
        return self._parameters.maximised(values + _OPENING)

    def _random_starts(self) -> Iterator[Floats]:
        random = restarts.random_generator()
        while True:
            yield self._parameters.maximised(random.gamma(2.0, size=len(self.counts)))

    def _climb(self, start: Floats, tolerance: float, steps: int) -> Work[_Peak]:
        parameters, alpha, rows = self._parameters, self._pseudo_count, self._data.count
        roots, best, has_jumped = np.sqrt(start), _Peak(start, -math.inf, self.counts), False
        mixer = Anderson.within(roots, self._driver.allowance().memory / 4)
        for _ in range(steps):
            values = parameters.maximised(np.maximum(roots**2, _LEAST))
            total = yield from self.total(values)
            height = (total.value + alpha * float(np.log(values + _LEAST).sum())) / rows
            has_fallen = has_jumped and not height >= best.height
            if not has_fallen:
                best = _Peak(values, height, parameters.expected(values, total.beliefs))
            if best.height > self._height:
                self._height, self.counts = best.height, best.counts
                self._saved.update(best.position)
            following = np.maximum(parameters.maximised(best.counts + alpha), _LEAST)
            gain = float((best.counts + alpha) @ np.log(following / np.maximum(best.position, _LEAST))) / rows
            self._iterations += 1
            yield Step(METHOD, estimate=self._height, iterations=self._iterations, residual=gain)
            if gain <= tolerance:
                return best._replace(converged=True)
            np.sqrt(following, out=roots)
            if mixer is not None and has_fallen:
                mixer.restart()
            has_jumped = mixer is not None and not has_fallen and mixer.extrapolate(downhill=True)
        return best

    def _sample(self, values: Floats, allowance: Allowance) -> Steps:
        """Stochastic EM (Celeux and Diebolt, 1985), whose later counts are averaged."""
        parameters, settled, averaged = self._parameters, (1 - _BURN_IN) * allowance.seconds_left(), 0
        for step in range(_SAMPLED_STEPS):
            counts = parameters.expected(values, (yield from self.total(values)).beliefs)
            values = parameters.maximised(counts + max(self._pseudo_count, _SAMPLED_COUNT))
            averaged += allowance.seconds_left() < settled or step > _BURN_IN * _SAMPLED_STEPS
            self.counts = self.counts + (counts - self.counts) / max(averaged, 1)
            self._saved.update(values)
            yield Step(METHOD, iterations=step + 1)


def _barren(parameters: Parameters, data: Data) -> Bools:
    """The factors whose variable is never observed, and has no descendant that is."""
    graph = parameters.graph
    if len(data.partial) < data.count:
        return np.zeros(graph.factor_count, np.bool_)
    matters, children = (data.partial >= 0).any(axis=0), networks.children(graph)
    for factor in networks.parents_first(graph)[::-1].tolist() if not matters.all() else ():
        matters[graph.scope(factor)] |= matters[children[factor]]
    return ~matters[children]
