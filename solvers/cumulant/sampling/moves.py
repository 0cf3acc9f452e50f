"""Markov moves that keep p_β(x) ∝ exp(base(x) + β · score(x)), where base + score = log w − constant.

The base is a sum of unary terms, so p_0 is easy to draw.
"""

import math
from abc import ABC, abstractmethod
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged, wide
from cumulant.numerics.kernels import FloatRows, Floats, SingleBlocks, Singles
from cumulant.numerics.wide import WIDTH
from cumulant.sampling import particles, spin_kernels, table_kernels, terms
from cumulant.sampling.particles import STEP_SECONDS
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, pause_if_large

FORBIDDEN = -1e3  # an entry this far below its table's largest is a constraint, and sets no temperature
_PENALTY_MARGIN = 4.0  # nats beyond log(factors) that a broken constraint costs: fewer leave more particles dead
_PINNED = 20.0  # nats between a variable's unary terms, past which relabelling leaves it alone
_DENSE_DEGREE, _DENSE_SHARE = 24, 0.3  # neighbours, and their share of all variables, from which pairs share loads
NO_TALLY = np.empty(0)


class Moves(ABC):
    """`graph` is levelled. Only its forbidden unary terms are in the first base."""

    seconds: float  # of one particle's sweep
    score_seconds: float
    constant: float
    _base: Singles

    def __init__(self, graph: Graph) -> None:
        self.graph, self.base = graph, np.where(graph.unary < FORBIDDEN, graph.unary, 0.0)
        troughs = ragged.reduce_rows(np.minimum, graph.unary, graph.state_start)
        self._labels = int(np.bincount(graph.states).argmax())
        self._free = np.flatnonzero((troughs > -_PINNED) & (graph.states == self._labels))

    @abstractmethod
    def build(self) -> Pausing[None]: ...

    @abstractmethod
    def _take_base(self) -> None: ...

    @abstractmethod
    def _sweep(self, x: Singles, betas: Floats, counter: int, changes: FloatRows, tally: Floats) -> None: ...

    @abstractmethod
    def _evaluate(self, x: Singles, totals: Floats) -> None: ...

    @property
    @abstractmethod
    def log_base_sum(self) -> float:
        """constant + log Σ exp base"""

    def marginals(self, tally: Floats) -> Floats:
        """From a tally that has been divided by the number of particles' sweeps."""
        return tally

    def softened(self) -> Self:
        """With a penalty for each forbidden entry, so that a particle can cross it."""
        return self

    def with_base(self, logs: Floats) -> Self:
        other = copy(self)
        other.base = np.where(self.graph.unary < FORBIDDEN, self.graph.unary, logs)
        other._take_base()
        return other

    def sweep(
        self, x: SingleBlocks, betas: Floats, random: np.random.Generator, tally: Floats = NO_TALLY
    ) -> Pausing[FloatRows]:
        """A sweep at each β. Returns how each sweep changed each particle's score."""
        changes, reach = np.empty((len(betas), len(x) * WIDTH)), max(int(STEP_SECONDS / (WIDTH * self.seconds)), 1)
        blocks = max(reach // len(betas), 1)
        for block in range(0, len(x), blocks):
            for first in range(0, len(betas), reach):
                own, part = x[block : block + blocks], betas[first : first + reach]
                found = np.zeros((len(part), len(own) * WIDTH))
                self._sweep(own.ravel(), part, particles.counter(random), found, tally)
                changes[first : first + reach, block * WIDTH : (block + blocks) * WIDTH] = found
                yield
        return changes

    def scores(self, x: SingleBlocks) -> Pausing[Floats]:
        totals, blocks = np.zeros((len(x), WIDTH)), max(int(STEP_SECONDS / (WIDTH * self.score_seconds)), 1)
        for block in range(0, len(x), blocks):
            self._evaluate(x[block : block + blocks].ravel(), totals[block : block + blocks].ravel())
            yield
        return totals.ravel()

    def unary_scores(self, logs: Floats, x: SingleBlocks) -> Floats:
        """Σ_v logs_v(x_v)"""
        totals, room = (
            np.zeros(len(x) * WIDTH),
            table_kernels.Room(np.empty(WIDTH, np.int32), *np.empty((2, 2 * WIDTH), np.float32)),
        )
        table_kernels.evaluate(
            self.unary_terms._replace(tables=terms.singles(logs, 8)), x.shape[1], x.ravel(), totals, room
        )
        return totals

    @cached_property
    def unary_terms(self) -> table_kernels.Terms:
        return terms.all_terms(self.graph.with_factors(np.empty(0, np.int32)))

    def relabel(self, x: SingleBlocks, scores: Floats, random: np.random.Generator) -> Pausing[int]:
        """Offer each particle to swap two labels everywhere, which jumps between the modes of a near symmetry.

        It is for β = 1 and the first base. Returns how many did.
        """
        one, other = random.choice(self._labels, 2, replace=False).tolist()
        table_kernels.swap(x, self._free, one, other, np.ones(len(scores), np.float32))
        gains = (yield from self.scores(x)) - scores
        # Barker's rule. By Metropolis's, two equal modes would only trade their particles.
        accepts = random.logistic(size=len(scores)) < gains
        table_kernels.swap(x, self._free, one, other, (~accepts).astype(np.float32))
        scores[accepts] += gains[accepts]
        return int(accepts.sum())


class SpinMoves(Moves):
    def build(self) -> Pausing[None]:
        graph = self.graph
        tables, (start, slots, factors) = graph.tables.reshape(-1, 4), graph.incidence

        def part(*signs: int) -> Floats:
            return (tables @ np.array(signs))[graph.table_of] * graph.weights

        self._fields = graph.unary[1::2] - graph.unary[::2]
        for axis, signs in enumerate([(-1, 0, 1, 0), (-1, 1, 0, 0)]):
            self._fields += np.bincount(graph.scopes[axis::2], part(*signs), graph.variable_count)
            yield from pause_if_large(graph)
        self.constant = graph.constant + float(graph.unary[::2].sum() + part(1, 0, 0, 0).sum())
        couplings = part(1, -1, -1, 1).astype(np.float32)[factors]
        none, size = np.empty(0, np.float32), graph.variable_count
        self._spins = spin_kernels.Spins(none, start.copy(), graph.scopes[slots ^ 1], couplings, none)
        products = costs.SPIN_COUPLING * len(slots)
        if len(slots) > max(_DENSE_DEGREE, _DENSE_SHARE * size) * size:
            yield
            self._spins = _in_pairs(self._spins)
            products = costs.PAIRED_COUPLING * len(self._spins.couplings)
        self.seconds = products + costs.SPIN_FLIP * size + costs.SWEPT_PARTICLE
        self.score_seconds = products + costs.SPIN_FLIP * size / 4
        self._take_base()

    def _take_base(self) -> None:
        self._base = terms.singles(self.base[1::2] - self.base[::2])
        self._spins = self._spins._replace(fields=terms.singles(self._fields - self._base))

    @property
    def log_base_sum(self) -> float:
        return self.constant + float(np.logaddexp(0, self._base, dtype=np.float64).sum())

    def marginals(self, tally: Floats) -> Floats:
        on = tally[: self.graph.variable_count].clip(0, 1)
        return np.stack([1 - on, on], axis=1).ravel()

    def _sweep(self, x: Singles, betas: Floats, counter: int, changes: FloatRows, tally: Floats) -> None:
        spin_kernels.sweep(self._spins, self._base, betas, counter, x, changes, tally, wide.empty(2))

    def _evaluate(self, x: Singles, totals: Floats) -> None:
        spin_kernels.evaluate(self._spins, x, totals, wide.empty(2))


def _in_pairs(spins: spin_kernels.Spins) -> spin_kernels.Spins:
    size = len(spins.start) - 1
    even = size + size % 2
    places = ragged.row_of(spins.start) * np.int64(even) + spins.neighbours
    matrix = np.bincount(places, spins.couplings, even**2).astype(np.float32).reshape(-1, 2, even)
    pairs, neighbours = np.nonzero(matrix.any(axis=1))
    start, within = ragged.starts(np.bincount(pairs, minlength=even // 2)), matrix[:, 0, 1::2].diagonal().copy()
    return spin_kernels.Spins(
        spins.fields, start, neighbours.astype(np.int32), matrix[pairs, :, neighbours].ravel(), within
    )


class TableMoves(Moves):
    def build(self) -> Pausing[None]:
        graph = self.graph
        everyone = np.arange(graph.variable_count, dtype=np.int32)
        self._model = yield from terms.by_last_variable((yield from terms.rotations(graph)), everyone)
        self._terms, self._room = terms.all_terms(graph), terms.rooms_for(self._model)
        self.seconds, self.constant = terms.pass_seconds(self._model) + costs.SWEPT_PARTICLE, graph.constant
        self.score_seconds = costs.DRAWN_ROW * len(self._terms.offset) + costs.DRAWN_PARENT * len(self._terms.scopes)
        self._take_base()

    def _take_base(self) -> None:
        self._base = terms.singles(self.base)
        unary = terms.singles(np.where(self.graph.unary < FORBIDDEN, 0.0, self.graph.unary - self._base))
        self._model = self._model._replace(unary=unary)
        self._terms = self._terms._replace(tables=np.concatenate([unary, self._terms.tables[len(unary) :]]))

    @property
    def log_base_sum(self) -> float:
        sums = ragged.reduce_rows(np.add, np.exp(self._base, dtype=np.float64), self.graph.state_start)
        return self.constant + float(np.log(sums).sum())

    def softened(self) -> Self:
        graph = self.graph
        if not graph.tables.min(initial=0) < FORBIDDEN:
            return self
        usual = graph.tables[graph.tables >= FORBIDDEN].mean() + graph.unary[graph.unary >= FORBIDDEN].mean()
        penalty = np.float32(2 * usual - math.log(graph.factor_count) - _PENALTY_MARGIN)

        def soften(hard: table_kernels.Terms) -> table_kernels.Terms:
            return hard._replace(tables=np.where(hard.tables < FORBIDDEN, penalty, hard.tables))

        other = copy(self)
        other._model, other._terms = self._model._replace(terms=soften(self._model.terms)), soften(self._terms)
        return other

    def _sweep(self, x: Singles, betas: Floats, counter: int, changes: FloatRows, tally: Floats) -> None:
        table_kernels.sweep(self._model, self._base, betas, counter, x, changes, tally, self._room())

    def _evaluate(self, x: Singles, totals: Floats) -> None:
        table_kernels.evaluate(self._terms, self.graph.variable_count, x, totals, self._room())


def are_spins(graph: Graph) -> bool:
    """Whether fields and couplings hold the graph without losing its ordinary terms beside vast ones."""
    if not (graph.is_binary and graph.is_pairwise) or graph.has_zeros:
        return False
    coupling = float(np.ptp(graph.tables)) * float(np.abs(graph.weights).max()) if graph.factor_count else 0.0
    return bool(max(coupling, np.abs(graph.unary[1::2] - graph.unary[::2]).max(initial=0)) <= -FORBIDDEN)
