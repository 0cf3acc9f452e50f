"""Expectation maximisation for a Bayesian network (Lauritzen, 1995), with a pseudo-count α:

    E: n = the expected count of each parameter under p, given the rows        M: p ∝ n + α, in each row of p

Each step raises log-likelihood + α Σ log p. From two steps, with r = Δ√p and v = Δ²√p, SQUAREM (Varadhan and Roland,
2008) jumps to √p + 2 s r + s² v, where s = |r| / |v|. Each row of p has its own s, as rare rows converge far more
slowly. A jump that loses is undone.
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
_FIRST_LONGEST = 4.0  # the limit on s, which grows as jumps succeed: a higher one wastes more of the first
_STEEPEST_FALL = 0.01  # of a probability in one jump, since EM is slow to raise one that fell too far
_NUDGE = 0.1  # the power of random tables that parts hidden states which start alike
_SAMPLED_COUNT = 0.1  # the least pseudo-count while sampling, so that the chain can reach every state
_BURN_IN = 0.5  # of the time, before a sampled E-step's counts are averaged
_SAMPLED_STEPS = 2000
_SUM_ROUNDINGS = 64


class _Peak(NamedTuple):
    position: Floats
    height: float
    counts: Floats  # expected there
    following: Floats  # where EM goes next
    gain: float  # at least, by going there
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

    def _step(self, values: Floats) -> Work[_Peak]:
        parameters, alpha, rows = self._parameters, self._pseudo_count, self._data.rows
        total = yield from self.total(values)
        height = (total.value + alpha * float(np.log(values).sum())) / rows
        counts = parameters.expected(values, total.beliefs)
        following = np.maximum(parameters.maximised(counts + alpha), _LEAST)
        gain = float((counts + alpha) @ np.log(following / values)) / rows
        if height > self._height:
            self._height, self.counts = height, counts
            self._saved.update(values)
        self._iterations += 1
        yield Step(METHOD, estimate=self._height, iterations=self._iterations, residual=gain)
        return _Peak(values, height, counts, following, gain)

    def _climb(self, start: Floats, tolerance: float, steps: int) -> Work[_Peak]:
        row_start, last = self._parameters.start, self._iterations + steps
        longest = np.full(len(row_start) - 1, _FIRST_LONGEST)
        first = yield from self._step(np.maximum(start, _LEAST))
        while first.gain > tolerance and self._iterations < last:
            second = yield from self._step(first.following)
            root, middle, end = np.sqrt([first.position, second.position, second.following])
            move, bend = middle - root, end - 2 * middle + root
            sizes = np.add.reduceat([move**2, bend**2 + _LEAST**2], row_start[:-1], axis=1)
            lengths = np.clip(np.sqrt(sizes[0] / sizes[1]), 1, longest)
            length = np.repeat(lengths, np.diff(row_start))
            jump = np.maximum((root + 2 * length * move + length**2 * bend) ** 2, _STEEPEST_FALL * second.following)
            trial = yield from self._step(self._parameters.maximised(jump))
            if trial.height >= second.height:
                longest[lengths == longest] *= 2
            else:
                trial, longest = second, np.maximum(longest / 4, _FIRST_LONGEST / 2)
            first = yield from self._step(trial.following)
        return first._replace(converged=first.gain <= tolerance)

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
    if len(data.partial) < data.rows:
        return np.zeros(graph.factor_count, np.bool_)
    matters, children = data.partial.max(axis=0) >= 0, networks.children(graph)
    for factor in networks.parents_first(graph)[::-1].tolist() if not matters.all() else ():
        matters[graph.scope(factor)] |= matters[children[factor]]
    return ~matters[children]
