"""Bounds for more present effects than a trellis can hold, by branching on the causes.

In each part a few effects are summed exactly. For the upper bound the others are replaced by their `tilts`. For the
lower, they are summed in groups: under independent causes, increasing events are positively correlated (Harris, 1960),
so P(all are present) ≥ Π P(a group is). Both tighten as the causes that explain the effects are decided.
"""

import math
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logsumexp

from cumulant.exact.trellis.passes import OR
from cumulant.exact.trellis.trellis import Edges, Trellis
from cumulant.methods.diagnosis.network import Effects, Network
from cumulant.methods.diagnosis.tilts import Tilts, tighten
from cumulant.numerics.kernels import FloatRows, Floats, in_parallel
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.branching import BestFirst, Splitting
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Step, Steps, Task

METHOD = "diagnosis"
_PARTS = (
    600  # that the time should allow. Each further effect in their trellises doubles their cost, and tightens them.
)
_FEWEST_EXACT, _MOST_EXACT = 10, 20  # effects: fewer are no quicker
_FIT_EXACT = 12  # effects, for fitting the tilts, which needs the marginals and little precision
_LONGEST_PART = 0.05  # seconds
_PASSES = 3  # over such a trellis, for one part
_SWEEPS = 3
FREE = -1


class Part(NamedTuple):
    states: NDArray  # of each cause, or FREE
    cause: int  # to branch on, or -1


def given(network: Network, states: NDArray) -> tuple[Effects, float]:
    """The present effects over the free causes, and the log-probability of the decided ones."""
    (edges, leaks), decided = network.present, np.flatnonzero(states != FREE)
    on, is_free = states[edges.columns] == 1, states[edges.columns] == FREE
    leaks = leaks + np.bincount(edges.rows[on], network.present.drops[on], len(leaks))
    return Effects(edges.only(is_free), leaks), float(network.logs[decided, states[decided]].sum())


def tilts_of(effects: Effects) -> Tilts:
    count, columns = len(effects.leaks), effects.edges.columns
    found = np.zeros(count), np.zeros(len(columns)), np.zeros(count)
    return Tilts(effects.start, columns, effects.drops, effects.leaks, np.ones(count, np.bool_), *found)


def _trellis(effects: Effects, chosen: NDArray) -> tuple[Trellis, NDArray]:
    """Of these effects and their causes. Those with the fewest causes close first."""
    rank = np.full(len(effects.leaks), -1, np.int32)
    rank[chosen] = np.arange(len(chosen))
    rows, columns, strengths = effects.edges.only(rank[effects.edges.rows] >= 0)
    causes, places = np.unique(columns, return_inverse=True)
    sizes, first = np.bincount(rows), np.full(len(causes), np.iinfo(np.int64).max)
    np.minimum.at(first, places, sizes[rows] * len(rank) + rows)
    edges = Edges(rank[rows], places.astype(np.int32), strengths)
    return Trellis(OR, edges, len(chosen), np.argsort(first, kind="stable")), causes


def _both(odds: Floats) -> FloatRows:
    return np.stack([expit(-odds), expit(odds)], axis=1)


def _log_odds(marginals: FloatRows) -> Floats:
    return np.diff(np.log(marginals + 1e-300))[:, 0]


class Tree:
    def __init__(self, network: Network) -> None:
        self._network, self._odds = network, network.logs[:, 1] - network.logs[:, 0]
        self._threads, self._exact = 1, min(_FEWEST_EXACT, _MOST_EXACT)
        self._lowers: dict[int, float] = {}  # of the parts that are left, by their ids

    def steps(self, task: Task) -> Steps:
        network, count, self._threads = self._network, len(self._odds), min(task.allowance.threads, 2)
        each = min(task.allowance.seconds_left() * self._threads / _PARTS, _LONGEST_PART) / _PASSES
        allowance = replace(task.allowance, memory=task.allowance.memory / 4)
        for size in range(self._exact + 1, min(_MOST_EXACT, len(network.present.leaks) // 2) + 1):
            self._exact = (
                size if _trellis(network.present, np.arange(size))[0].fits(allowance, each, False) else self._exact
            )
        upper, whole = self._part(np.full(count, FREE, np.int8))
        search = BestFirst("sum", upper, whole, task.allowance.memory / 2 / (count + 500))
        for step in chain([Step(METHOD, upper=upper)], search.run(METHOD, self._split)):
            if step.has_news:
                lower, upper = network.constant + np.array([logsumexp(list(self._lowers.values())), step.upper])
                slack = network.margin(lower) + EPSILON * len(self._lowers)
                step = replace(step, lower=lower - slack, upper=upper + network.margin(upper))
            yield step

    def _split(self, bound: float, part: Part) -> Splitting[Part]:
        if part.cause < 0:
            return None
        sides = np.tile(part.states, (2, 1))
        sides[:, part.cause] = 0, 1
        found = in_parallel(lambda k: list(map(self._part, sides[k :: self._threads])), self._threads)
        yield Step(METHOD)
        del self._lowers[id(part)]
        return [(min(upper, bound), child) for upper, child in chain(*found) if upper > -math.inf]

    def _part(self, states: NDArray) -> tuple[float, Part]:
        effects, decided = given(self._network, states)
        if effects.is_impossible:
            return -math.inf, Part(states, -1)
        tilts = tilts_of(effects)
        tighten(tilts, self._odds.copy(), _SWEEPS, 1.0)
        by_loss = np.argsort(-tilts.losses)
        upper, cause = self._upper(effects, tilts, by_loss[: self._exact], states == FREE)
        part = Part(states, cause)
        self._lowers[id(part)] = decided + self._lower(effects, by_loss)
        return decided + upper, part

    def _upper(self, effects: Effects, tilts: Tilts, exact: NDArray, is_free: NDArray) -> tuple[float, int]:
        """The tilts are fitted again to what the exact effects say. Also gives the cause to branch on."""
        logs, heard = self._network.logs, np.zeros(len(self._odds))

        def without(chosen: NDArray) -> tuple[NDArray, Floats]:
            """The other effects' slopes for each cause, and its log-odds with them."""
            tilts.is_bounded[chosen] = False
            is_bounded = tilts.is_bounded[effects.edges.rows]
            slopes = np.bincount(tilts.columns[is_bounded], tilts.slopes[is_bounded], len(logs))
            return slopes, self._odds + slopes

        (trellis, causes), (_, odds) = _trellis(effects, first := exact[:_FIT_EXACT]), without(first)
        total = finish(trellis.sum(_both(odds[causes]), effects.ends[first], with_masses=True))
        heard[causes] = _log_odds(finish(trellis.marginals(total))[0]) - odds[causes]
        tighten(tilts, odds + heard, _SWEEPS, 1.0)
        on = expit(without(first)[1] + heard)
        (trellis, causes), (slopes, odds) = _trellis(effects, exact), without(exact)
        total = finish(trellis.sum(_both(odds[causes]), effects.ends[exact]))
        terms = np.logaddexp(logs[is_free, 0], logs[is_free, 1] + slopes[is_free])
        terms = np.append(terms, tilts.intercepts[tilts.is_bounded])
        scores = np.nan_to_num(on * (slopes + heard) * is_free)
        cause = int(scores.argmax()) if scores.max(initial=0) > 0 and slopes.any() else -1
        return float(total.upper + terms.sum() + EPSILON * tilts.rounded(terms, slopes)), cause

    def _lower(self, effects: Effects, order: NDArray) -> float:
        total = 0.0
        for first in range(0, len(order), self._exact):
            trellis, causes = _trellis(effects, group := order[first : first + self._exact])
            total += finish(trellis.sum(np.exp(self._network.logs[causes]), effects.ends[group])).lower
        return total
