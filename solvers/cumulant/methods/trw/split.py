"""The bound that any messages give: they split θ among forests, and log Z is convex in θ.

With the shifts λ_fv = ρ_f m_fv, every forest has the unary terms θ_v + Σ_f λ_fv and, for each of its factors,
(θ_f - Σ_v λ_fv) / ρ_f. Their weighted sum is θ whatever λ is. Log Z rises with every log-weight, so the bound stays
true in floating point if each step is rounded up.
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.methods.trw.split_kernels import STRETCH, Terms, add_shifts, peel, sum_inwards, sum_spins_inwards
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bytes, FloatRows, Floats, Ints, frozen
from cumulant.numerics.rounding import EPSILON
from cumulant.propagation.tables import slot_start
from cumulant.solving.pausing import Pausing, side_by_side
from cumulant.solving.steps import Certificate
from cumulant.structure.bands import find_bands
from cumulant.structure.forests import UNIT, Mixture

_CHUNK_WORK = 4e5  # between two pauses, in binary edges


class Rooted(NamedTuple):
    order: Ints
    towards: Bytes
    roots: Ints


def edge_cost(graph: Graph) -> float:
    """The mean cost of summing over one factor, with 1 for two binary variables."""
    sizes = np.diff(graph.table_start)
    costs = np.where(find_bands(graph).reach > 0, np.sqrt(sizes) / 2, sizes / 8) + 3 * (sizes > 4)
    return max(float(costs[graph.table_of].mean()), 1.0) if graph.factor_count else 1.0


def _sum_up(terms: Floats) -> float:
    """NumPy adds in pairs, down to blocks of 128 taken eight abreast: at most 64 roundings."""
    return float(terms.sum() + 32 * EPSILON * np.abs(terms).sum())


class Split:
    """Evaluates the bound for one ρ: over the forests of a mixture, or factor by factor if ρ is known to have one."""

    def __init__(self, graph: Graph, rho: Floats, mixture: Mixture | None, skipped: int, threads: int) -> None:
        """The shifts will leave out the first `skipped` states of each variable, where they are 0."""
        self.graph, self.rho, self.mixture, self._skipped, self._threads = graph, rho, mixture, skipped, threads
        self._shift_start = graph.scope_start if skipped else slot_start(graph)
        self._outside = np.flatnonzero(rho == 0).astype(np.int32)
        # A factor in no forest is bounded by its largest entry, which is the limit as its ρ falls to 0.
        self._rho = np.maximum(rho, UNIT) if len(self._outside) else rho
        sizes = int(np.diff(graph.table_start).max(initial=2)) // 2, int(graph.states.max(initial=0))
        self._terms = Terms(frozen(self._rho), frozen(self._shift_start), *self._bands(), *sizes)
        self._chunk = max(int(_CHUNK_WORK / edge_cost(graph)), 1)
        self._rooted: dict[int, Rooted] = {}

    def _bands(self) -> tuple[Ints, FloatRows]:
        graph, bands = self.graph, find_bands(self.graph)
        if not bands.reach.any():
            return np.empty(0, np.int32), np.empty((0, 5))
        scales = graph.weights / self._rho
        reach = bands.usable_reach(graph.table_of, scales)
        rows, banded = np.zeros((graph.factor_count, 5)), np.flatnonzero(reach)
        weights, peaks = bands.weights(graph.table_of[banded], scales[banded])
        rows[banded] = np.vstack([weights, peaks + np.abs(scales[banded]) * bands.error[graph.table_of[banded]]]).T
        return reach, rows

    def bound(self, shifts: Floats) -> Pausing[float]:
        unary = self._unary(shifts)
        yield
        if self.mixture is None:
            terms = yield from self._factor_by_factor(shifts, unary)
        else:
            terms = yield from self._over_forests(self.mixture, shifts, unary)
        if len(self._outside):
            peaks = yield from self._peaks(shifts, np.zeros(len(unary)), self._outside, 0)
            terms.append(_sum_up(UNIT * peaks))
        return _sum_up(np.array([self.graph.constant, *terms]))

    def _unary(self, shifts: Floats) -> Floats:
        unary = self.graph.unary.copy()
        add_shifts(self.graph.state_start, self.graph.scopes, shifts, self._skipped, unary)
        return unary

    def _over_forests(self, mixture: Mixture, shifts: Floats, unary: Floats) -> Pausing[list[float]]:
        terms: list[float] = []
        threads = self._threads if max(map(len, mixture.forests)) > self._chunk / 100 else 1
        for first in range(0, len(mixture.forests), threads):
            indices = range(first, min(first + threads, len(mixture.forests)))
            sums = [self._log_z(index, mixture.forests[index], shifts, unary) for index in indices]
            values = yield from side_by_side(sums)
            terms += [mixture.weights[index] * value for index, value in zip(indices, values, strict=True)]
        return terms

    def _log_z(self, index: int, forest: Ints, shifts: Floats, unary: Floats) -> Pausing[float]:
        if index not in self._rooted:
            self._rooted[index] = _root(self.graph, forest)
            yield
        order, towards, roots = self._rooted[index]
        unary, terms = unary.copy(), []
        for begin in range(0, len(order), self._chunk):
            part = slice(begin, begin + self._chunk)
            terms.append(_sum_up(self._sum(shifts, unary, order[part], towards[part], passes_on=True)))
            yield
        at_roots = unary[ragged.positions(self.graph.state_start, roots)]
        return _sum_up(np.array([*terms, _sum_up(_log_sums(at_roots, self.graph.states[roots]))]))

    def _factor_by_factor(self, shifts: Floats, unary: Floats) -> Pausing[list[float]]:
        """In any forest, summing out a factor's leaves gives at most the largest ratio of its marginal to a belief."""
        graph = self.graph
        log_sums = _log_sums(unary, graph.states)
        unary = np.nextafter(unary - np.repeat(log_sums, graph.states), np.inf)
        worst = np.where(self.rho > 0, -np.inf, 0.0)
        for axis in range(graph.arity.max(initial=0)):
            factors = np.flatnonzero((graph.arity > axis) & (self.rho > 0)).astype(np.int32)
            worst[factors] = np.maximum(worst[factors], (yield from self._peaks(shifts, unary, factors, axis)))
        return [_sum_up(log_sums), _sum_up(self.rho * worst)]

    def _peaks(self, shifts: Floats, unary: Floats, factors: Ints, axis: int) -> Pausing[Floats]:
        parts = [np.empty(0)]
        for begin in range(0, len(factors), self._chunk):
            part = factors[begin : begin + self._chunk]
            parts.append(self._sum(shifts, unary, part, np.full(len(part), axis, np.uint8), passes_on=False))
            yield
        return np.concatenate(parts)

    def _sum(self, shifts: Floats, unary: Floats, order: Ints, towards: Bytes, *, passes_on: bool) -> Floats:
        peaks, summing = np.empty(len(order)), sum_spins_inwards if self._skipped else sum_inwards
        summing(self.graph.arrays, self._terms, shifts, order, towards, passes_on, unary, peaks)
        return peaks

    def certificate(self, shifts: Floats) -> Certificate:
        """For a mixture that holds every factor."""
        assert self.mixture is not None
        graph, entries = self.graph, self.graph.entries()
        for shape, factors, _ in graph.shape_groups():
            where = graph.entry_start[factors, None] + np.arange(math.prod(shape))
            tables, start = entries[where].reshape(-1, *shape), self._shift_start[factors]
            for axis, size in enumerate(shape):
                given = np.zeros((len(factors), size))
                given[:, self._skipped :] = shifts[start[:, None] + np.arange(size - self._skipped)]
                tables -= given.reshape(-1, *(size if other == axis else 1 for other in range(len(shape))))
                start = start + size - self._skipped
            entries[where] = tables.reshape(where.shape) / self.rho[factors, None]
        whole = graph.with_entries(self._unary(shifts), entries)
        return Certificate("upper", self.mixture.weights, [whole.with_factors(f) for f in self.mixture.forests])


def _root(graph: Graph, forest: Ints) -> Rooted:
    degree, links = np.zeros(graph.variable_count, np.int32), np.zeros(graph.variable_count, np.int32)
    order, waiting, towards = np.empty_like(forest), np.empty(len(forest), np.uint8), np.empty(len(forest), np.uint8)
    peel(
        graph.scope_start, graph.scopes, forest, degree, links, waiting, np.empty(2 * STRETCH, np.int32), order, towards
    )
    return Rooted(order, towards, np.flatnonzero(degree == 0).astype(np.int32))


def _log_sums(values: Floats, lengths: Ints) -> Floats:
    """At least log Σ exp of each row."""
    _, log_sums = ragged.softmax(values, ragged.starts(lengths))
    return log_sums + (2 * np.abs(log_sums) + 2 * lengths + 16) * EPSILON
