"""Bounds for more present effects than a trellis can hold, by branching on the causes.

In each part a few effects are summed exactly. For the upper bound the others are replaced by their `tilts`. For the
lower, they are summed in groups: under independent causes, increasing events are positively correlated (Harris, 1960),
so P(all are present) ≥ Π P(a group is). Both tighten as the causes that explain the effects are decided.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logsumexp

from cumulant.exact.trellis.passes import OR
from cumulant.exact.trellis.trellis import Edges, Trellis
from cumulant.methods.diagnosis.network import Effects, Network
from cumulant.methods.diagnosis.tilts import Tilts, tighten
from cumulant.numerics.kernels import FloatRows, Floats
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.branching import BestFirst, Splitting
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Step, Steps, Task

METHOD = "diagnosis"
_EXACT = 8  # effects in a part's trellis: each more doubles its cost, and saves some branching
_SWEEPS = 3
_FREE = -1


class Part(NamedTuple):
    states: NDArray  # of each cause, or _FREE
    fields: Floats  # what the exact effects last added to each cause's log-odds
    cause: int  # to branch on, or -1
    lower: float


def given(network: Network, states: NDArray) -> tuple[Effects, float]:
    """The present effects over the free causes, and the log-probability of the decided ones."""
    edges, leaks = network.present
    on, decided = states[edges.columns] == 1, np.flatnonzero(states != _FREE)
    with np.errstate(divide="ignore"):
        leaks = leaks - np.bincount(edges.rows[on], np.log1p(-edges.strengths[on]), len(leaks))
    return Effects(edges.only(states[edges.columns] == _FREE), leaks), float(
        network.logs[decided, states[decided]].sum()
    )


def tilts_of(effects: Effects) -> Tilts:
    with np.errstate(divide="ignore"):
        drops = -np.log1p(-effects.edges.strengths)
    count, edges = len(effects.leaks), effects.edges
    return Tilts(
        effects.start,
        edges.columns,
        drops,
        effects.leaks,
        np.ones(count, np.bool_),
        *map(np.zeros, (count, len(drops), count)),
    )


def _trellis(effects: Effects, chosen: NDArray) -> tuple[Trellis, NDArray]:
    """Of these effects and their causes. Those with the fewest causes close first."""
    rank = np.full(len(effects.leaks), -1, np.int32)
    rank[chosen] = np.arange(len(chosen))
    rows, columns, strengths = effects.edges.only(rank[effects.edges.rows] >= 0)
    causes, columns = np.unique(columns, return_inverse=True)
    sizes, first = np.bincount(rows), np.full(len(causes), np.iinfo(np.int64).max)
    np.minimum.at(first, columns, sizes[rows] * len(rank) + rows)
    edges = Edges(rank[rows], columns.astype(np.int32), strengths)
    return Trellis(OR, edges, len(chosen), np.argsort(first, kind="stable")), causes


def _both(odds: Floats) -> FloatRows:
    return np.stack([expit(-odds), expit(odds)], axis=1)


def _log_odds(marginals: FloatRows) -> Floats:
    return np.diff(np.log(marginals + 1e-300))[:, 0]


class Tree:
    def __init__(self, network: Network) -> None:
        self._network, self._odds = network, network.logs[:, 1] - network.logs[:, 0]

    def steps(self, task: Task) -> Steps:
        network, count = self._network, len(self._odds)
        upper, whole = self._part(np.full(count, _FREE, np.int8), np.zeros(count, np.float32))
        search, lowers = (
            BestFirst("sum", upper, whole, task.allowance.memory / 2 / (5 * count + 500)),
            {id(whole): whole.lower},
        )

        def split(bound: float, part: Part) -> Splitting[Part]:
            if part.cause < 0:
                return None
            parts = []
            for state in range(2):
                states = part.states.copy()
                states[part.cause] = state
                upper, child = self._part(states, part.fields)
                parts += [(min(upper, bound), child)] * (upper > -math.inf)
                yield Step(METHOD)
            del lowers[id(part)]
            lowers.update({id(child): child.lower for _, child in parts})
            return parts

        def bracket(upper: float, nodes: int) -> Step:
            lower, upper = network.constant + float(logsumexp(list(lowers.values()))), network.constant + upper
            slack = network.margin(lower) + EPSILON * len(lowers)
            return Step(METHOD, lower - slack, upper + network.margin(upper), iterations=nodes)

        yield bracket(upper, 0)
        for step in search.run(METHOD, split):
            yield bracket(step.upper, step.iterations) if step.has_news else step

    def _part(self, states: NDArray, fields: Floats) -> tuple[float, Part]:
        effects, decided = given(self._network, states)
        if (np.diff(effects.start) + effects.leaks == 0).any():
            return -math.inf, Part(states, fields, -1, -math.inf)
        tilts, odds = tilts_of(effects), self._odds.copy()
        tighten(tilts, odds, _SWEEPS)
        by_loss = np.argsort(-tilts.losses)
        exact = by_loss[:_EXACT]
        trellis, causes = _trellis(effects, exact)
        tilts.is_bounded[exact] = False
        is_bounded, heard = tilts.is_bounded[effects.edges.rows], np.zeros(len(odds))
        for last in (False, True):
            added = np.bincount(tilts.columns[is_bounded], tilts.slopes[is_bounded], len(odds))
            odds = self._odds + added
            total = finish(trellis.sum(_both(odds[causes]), effects.ends[exact], not last))
            if last:
                break
            heard[causes] = _log_odds(finish(trellis.marginals(total))[0]) - odds[causes]
            tighten(tilts, odds + heard, 2)
        free, logs = states == _FREE, self._network.logs
        terms = np.append(np.logaddexp(logs[free, 0], logs[free, 1] + added[free]), tilts.intercepts[tilts.is_bounded])
        sizes = np.abs(terms).sum() + added.sum() + np.abs(tilts.intercepts) @ np.diff(tilts.start) + len(tilts.drops)
        upper = decided + total.upper + terms.sum() + (64 + len(by_loss)) * EPSILON * sizes
        on = expit(odds + heard)
        scores = on * (added + heard) * free
        cause = int(scores.argmax()) if scores.max(initial=0) > 0 else -1
        return float(upper), Part(states, fields, cause, decided + self._lower(effects, by_loss))

    def _lower(self, effects: Effects, order: NDArray) -> float:
        total = 0.0
        for first in range(0, len(order), _EXACT):
            trellis, causes = _trellis(effects, group := order[first : first + _EXACT])
            total += finish(trellis.sum(np.exp(self._network.logs[causes]), effects.ends[group])).lower
        return total
