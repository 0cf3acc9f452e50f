"""A sum over independent columns that meet only in rows, read one column at a time."""

import math
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.exact.planning.needs import Needs
from cumulant.exact.trellis import passes
from cumulant.exact.trellis.passes import ONE, Layout, Masses, Weights
from cumulant.model.frontier import open_counts, reading_order
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, IntRows, Ints, Longs
from cumulant.numerics.rounding import EPSILON
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance

MOST_BITS = 26  # a step over more states would be too long between pauses
_FLOOR = 1e-280  # more than an entry can lose to underflow in a step
_SAFE_LOG = -550.0  # of a sum in which all the floors together are less than a rounding
_STEP_WORK = 3e7  # entries passed over between pauses
_SCALAR_EDGE = 3.0  # the work of an edge under ONE, whose loop is not vector code
_CACHED_ENTRIES = 2**19  # of α that are kept whole; more are computed again from checkpoints
_DRAWS_AT_ONCE = 10_000  # between pauses
_ORDERS, _WORK_PER_ORDER = 24, 2e4  # the most to try, and the work that repays each, for each row


class Edges(NamedTuple):
    """No pair of row and column comes twice."""

    rows: Ints
    columns: Ints
    strengths: Floats

    def only(self, kept: NDArray) -> "Edges":
        return Edges(*(each[kept] for each in self))


def narrow_order(edges: Edges, row_count: int, column_count: int, uses: float = 1.0, most: int = _ORDERS) -> Longs:
    """An order of the columns that keeps few rows open. More are tried where more `uses` would repay that."""
    start, by_row = ragged.group_by(edges.rows, row_count)
    scopes, passes_over = edges.columns[by_row], 2.0 + np.bincount(edges.columns, minlength=column_count)
    best, least = np.arange(column_count), math.inf
    for seed in range(-1, most):
        order = np.arange(column_count) if seed < 0 else reading_order(start, scopes, column_count, seed)
        widths = open_counts(start, scopes, np.argsort(order))
        if (work := float(passes_over[order] @ np.exp2(np.minimum(widths, 900)))) < least:
            best, least = order, work
        if seed >= 0 and (uses * least < (seed + 1) * _WORK_PER_ORDER * row_count or widths.max(initial=0) > 150):
            break
    return best


class Sum(NamedTuple):
    lower: float
    upper: float
    weights: Weights  # with the scales that the pass chose
    checkpoints: list[Floats]

    @property
    def is_exact(self) -> bool:
        """False if underflow may have lost a part that matters."""
        return self.upper - self.lower < 1e-7 * (1 + abs(self.upper) / 100)


class Trellis:
    """Each column's weights, and under ONE its strengths, must sum to at most 1. A row's weights are at most 1."""

    def __init__(self, rule: int, edges: Edges, row_count: int, order: Longs, is_forced: bool = False) -> None:
        """`is_forced` says that under ONE no column can be off, so that only states of one size can be reached."""
        rank = np.argsort(order).astype(np.int32)[edges.columns]
        last = np.full(row_count, -1)
        np.maximum.at(last, edges.rows, rank)
        by_end = np.argsort(-last[edges.rows], kind="stable")  # so that those that close last get the lowest bits
        start, members = ragged.group_by(rank[by_end], len(order))
        self.order, self._edges, self._is_idle = order, by_end[members], last < 0
        steps = len(order) + int((last >= 0).sum())
        filled = (np.zeros(size, np.int64) for size in (len(members), steps, steps + 1, row_count))
        self._layout = layout = Layout(rule, start, edges.strengths[self._edges], *filled)
        passes.lay_out(layout, edges.rows[self._edges], last, np.empty(row_count + 1, np.int64))
        self.bits = int(layout.widths.max())
        self._sizes = np.exp2(np.minimum(layout.widths, 900))
        degrees = np.append(np.diff(start), 1)[np.maximum(layout.items, -1)]
        degrees = degrees * (_SCALAR_EDGE / max(is_forced * self.bits / 2, 1) if rule == ONE else 1)
        self._work = (np.maximum(self._sizes[1:], self._sizes[:-1]) + 20) * (2 + (degrees if rule else 1))
        self._roundings = 4 * len(members) + 8 * steps

    def seconds(self, with_masses: bool) -> float:
        return float(self._work.sum()) * costs.TRELLIS_ENTRY * (4 if with_masses else 1)

    def fits(self, allowance: Allowance, seconds: float, with_masses: bool) -> bool:
        in_time = self.seconds(with_masses) <= min(seconds, allowance.seconds_left())
        return in_time and self.memory(with_masses) <= allowance.memory

    def needs(self, with_masses: bool) -> Needs:
        return Needs(self.bits, self.memory(with_masses), self.seconds(with_masses))

    def memory(self, with_masses: bool) -> float:
        if self.bits > MOST_BITS:
            return math.inf
        held = self._sizes[self._cuts].sum() + self._stretch + 2.0 * 2**self.bits if with_masses else 0.0
        return 8 * (2.0 * 2**self.bits + held)

    @cached_property
    def _stretch(self) -> float:
        """The entries of α between two checkpoints."""
        return max(math.sqrt(self._sizes.sum() * 2**self.bits), _CACHED_ENTRIES)

    @cached_property
    def _cuts(self) -> list[int]:
        before = np.cumsum(self._sizes[:-1]) // self._stretch
        return [0, *(np.flatnonzero(np.diff(before)) + 1).tolist(), len(self._work)]

    @cached_property
    def _pauses(self) -> list[list[int]]:
        """For each stretch, its ends and the steps between at which to pause."""
        due = np.flatnonzero(np.diff(np.cumsum(self._work) // _STEP_WORK)) + 1
        return [[begin, *due[(due > begin) & (due < end)].tolist(), end] for begin, end in pairwise(self._cuts)]

    @cached_property
    def _alternating(self) -> Longs:
        return np.arange(len(self._sizes)) % 2 << self.bits

    def _forward(self, weights: Weights, checkpoints: list[Floats] | None = None) -> Pausing[float]:
        space, places = np.empty(2 << self.bits), self._alternating
        space[0] = 1.0
        for pauses in self._pauses:
            if checkpoints is not None:
                checkpoints.append(space[places[pauses[0]] :][: int(self._sizes[pauses[0]])].copy())
            for begin, end in pairwise(pauses):
                passes.forward(self._layout, weights, begin, places[begin : end + 1], space)
                yield
        return float(space[places[-1]])

    def sum(self, columns: FloatRows, rows: FloatRows, with_masses: bool = False) -> Pausing[Sum]:
        """Bounds on its log. The upper pass adds a floor, and a lower one is made only if that may matter."""
        weights, checkpoints = (
            Weights(columns[self.order], rows, self._is_idle.astype(np.float64), _FLOOR),
            list[Floats](),
        )
        upper = lower = self._log(weights, (yield from self._forward(weights, checkpoints if with_masses else None)))
        if np.log(weights.scales).sum() < _SAFE_LOG:
            bare = weights._replace(scales=self._is_idle.astype(np.float64), floor=0.0)
            lower = self._log(bare, (yield from self._forward(bare)))
        margin = EPSILON * (
            self._roundings + 64 * float(np.abs(np.log(weights.scales)).sum() + abs(max(upper, -1e300)))
        )
        return Sum(lower - margin, upper + margin, weights, checkpoints)

    def _log(self, weights: Weights, last: float) -> float:
        with np.errstate(divide="ignore"):
            return float(np.log(np.concatenate([weights.scales, weights.rows[self._is_idle, 0], [last]])).sum())

    def expectation(self, total: Sum, factors: Floats) -> Pausing[float]:
        """Of the product of these factors over the columns that are on."""
        columns = total.weights.columns.copy()
        columns[:, 1] *= factors[self.order]
        return (yield from self._forward(total.weights._replace(columns=columns)))

    def marginals(self, total: Sum) -> Pausing[tuple[FloatRows, Floats]]:
        """Each column's probabilities of off and on, and under ONE each edge's of being chosen."""
        layout, weights, betas = self._layout, total.weights, np.ones((2, 1 << self.bits))
        masses = Masses(np.empty((len(self.order), 2)), np.zeros(len(self._edges)))
        space = self._room_for_a_stretch()
        for pauses, checkpoint in zip(self._pauses[::-1], total.checkpoints[::-1], strict=True):
            for begin, own in (yield from self._replay(weights, pauses, checkpoint, space))[::-1]:
                passes.backward(layout, weights, begin, own, space, betas, masses)
                yield
        totals, columns, edges = masses.columns.sum(axis=1), np.empty_like(masses.columns), np.empty(len(self._edges))
        columns[self.order] = masses.columns / totals[:, None]
        if layout.rule == ONE:
            edges[self._edges] = masses.edges * np.repeat(weights.columns[:, 1] / totals, np.diff(layout.edge_start))
        return columns, edges

    def draw(self, total: Sum, count: int, random: np.random.Generator) -> Pausing[IntRows]:
        """Under ONE, the edge that each column takes in each of `count` draws, or -1. The columns are in `order`."""
        states, chosen = np.zeros(count, np.int64), np.empty((count, len(self.order)), np.int32)
        space = self._room_for_a_stretch()
        for pauses, checkpoint in zip(self._pauses[::-1], total.checkpoints[::-1], strict=True):
            parts = yield from self._replay(total.weights, pauses, checkpoint, space)
            for step, place in [(begin + k, at) for begin, own in parts for k, at in enumerate(own[:-1])][::-1]:
                alpha, item = space[place:][: 1 << self._layout.widths[step]], self._layout.items[step]
                for first in range(0, count, _DRAWS_AT_ONCE):
                    some = slice(first, first + _DRAWS_AT_ONCE)
                    earlier, weights, edges = self._ways_into(states[some, None], item, total.weights)
                    sums = (weights * np.where(earlier < len(alpha), alpha[earlier % len(alpha)], 0.0)).cumsum(axis=1)
                    way = (sums < (1 - random.random((len(sums), 1))) * sums[:, -1:]).sum(axis=1)
                    states[some] = earlier[np.arange(len(way)), way]
                    if item >= 0:
                        chosen[some, item] = edges[way]
                    yield
        return chosen

    def _ways_into(self, states: NDArray, item: int, weights: Weights) -> tuple[NDArray, NDArray, NDArray]:
        """The states from which a step under ONE leads to these, with each way's weight and edge."""
        layout = self._layout
        if item < 0:
            bit = layout.closed_bits[~item]
            return states + (states >> bit << bit) + [0, 1 << bit], weights.rows[~item], np.full(2, -1)
        own, (off, on) = slice(*layout.edge_start[item : item + 2]), weights.columns[item]
        masks = np.append(0, 1 << layout.edge_bits[own])
        chances = np.append(off, on * layout.strengths[own]) * (states & masks == masks)
        return states ^ masks, chances, np.append(-1, self._edges[own])

    def _room_for_a_stretch(self) -> Floats:
        return np.empty(int(max(self._sizes[begin : end + 1].sum() for begin, end in pairwise(self._cuts))))

    def _replay(
        self, weights: Weights, pauses: list[int], checkpoint: Floats, space: Floats
    ) -> Pausing[list[tuple[int, Longs]]]:
        """Leaves every α of a stretch in `space`. Gives the first step and the places of each run between pauses."""
        places, space[: len(checkpoint)] = ragged.starts(self._sizes[pauses[0] : pauses[-1]].astype(int)), checkpoint
        parts = [(begin, places[begin - pauses[0] : end - pauses[0] + 1]) for begin, end in pairwise(pauses)]
        for begin, own in parts:
            passes.forward(self._layout, weights, begin, own, space)
            yield
        return parts
