"""Binary pairwise models as spins: a belief or a message is one number, its log-odds."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, IntRows
from cumulant.propagation.engine import Batch, Engine
from cumulant.propagation.schedule import plan
from cumulant.propagation.sweep_kernels import add_messages, spins_log_normaliser, sweep_spins
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance

_LARGEST = 1e6  # splitting a table into fields and a coupling keeps ten digits after the point up to here
_LANES = 128  # more amortise the start of each loop, and fall out of the first cache
_EDGE_WORK = 4.0  # in rough nanoseconds
# A 2×2 table as its mean, the log-odds that it gives each end, and its coupling (twice the physicist's J).
_TERMS = np.array([[0.5, 0.5, 0.5, 0.5], [-1, -1, 1, 1], [-1, 1, -1, 1], [1, -1, -1, 1]]) / 2


def suits(graph: Graph) -> bool:
    def largest(values: Floats) -> float:
        return float(max(values.max(initial=0), -values.min(initial=0)))

    if not (graph.is_binary and graph.is_pairwise):
        return False
    return largest(graph.unary) <= _LARGEST and largest(graph.tables) * largest(graph.weights) <= _LARGEST


class SpinBatch(Batch):
    sizes = np.ones(2, np.int32)

    def __init__(self, factors: IntRows, first: IntRows, couplings: FloatRows, rho: FloatRows) -> None:
        self.factors, self.first, self.couplings, self.rho = factors, first, couplings, rho
        self._work = np.empty((3, factors.shape[1]))

    def sweep(self, beliefs: Floats, step: float, backward: bool) -> float:
        return sweep_spins(self.first, self.couplings, self.rho, self.messages, beliefs, self._work, step, backward)

    def log_normaliser(self, beliefs: Floats) -> float:
        return spins_log_normaliser(self.first, self.couplings, self.rho, self.messages, beliefs, self._work)

    def log_joint(self, beliefs: Floats) -> NDArray:
        cavities = beliefs.take(self.first) - self.messages
        return _TERMS[1:].T @ np.stack([cavities[::2], cavities[1::2], self.couplings], axis=1)


class SpinEngine(Engine[SpinBatch]):
    skipped_states = 1

    def __init__(self, graph: Graph, allowance: Allowance) -> None:
        self.size = 56 * graph.factor_count + 48 * graph.variable_count + 8 * len(graph.tables)
        allowance.require(self.size, "passing messages")
        self.graph, self._threads = graph, allowance.threads
        self.message_count = 2 * graph.factor_count
        self._tables = tables = graph.tables.reshape(-1, 4)
        self._has_fields = bool((tables[:, 0] != tables[:, 3]).any() or (tables[:, 1] != tables[:, 2]).any())
        self.log_beliefs = graph.unary[1::2] - graph.unary[::2]

    def _terms(self, factors: IntRows, which: slice) -> NDArray:
        """These of the factors' `_TERMS`, as [row, term, lane]."""
        weights = self.graph.weights.take(factors)[:, None, :]
        if len(self._tables) == 1:
            return (_TERMS[which] @ self._tables.T) * weights
        tables = self._tables.take(self.graph.table_of.take(factors), axis=0)
        return (_TERMS[which] @ tables.transpose(0, 2, 1)) * weights

    def _fields(self, factors: IntRows) -> NDArray:
        return self._terms(factors, slice(1, 3))

    def build(self, rho: Floats | None) -> Pausing[None]:
        graph, self.rho = self.graph, rho
        kinds = np.zeros(graph.factor_count, np.int32)
        work, lanes = np.array([_EDGE_WORK]), np.array([_LANES])
        schedule = plan(graph.scope_start, graph.scopes, graph.variable_count, kinds, work, lanes, self._threads)
        yield
        views = self._lay_out(schedule, lambda factors: 2)
        ones = np.ones(max((factors.size for factors in schedule), default=0))
        self.unary = graph.unary[1::2] - graph.unary[::2]

        def make(factors: IntRows) -> SpinBatch:
            ends = graph.scopes.reshape(-1, 2).take(factors, axis=0).transpose(0, 2, 1)
            first = np.ascontiguousarray(ends).reshape(-1, factors.shape[1])
            unit = ones[: factors.size].reshape(factors.shape)
            weights = unit if rho is None else rho.take(factors)
            terms = self._terms(factors, slice(1 if self._has_fields else 3, 4))
            batch = SpinBatch(factors, first, terms[:, -1] / weights, weights)
            batch.messages = views[int(factors[0, 0])]
            if self._has_fields:
                add_messages(
                    first, batch.sizes, unit, np.ascontiguousarray(terms[:, :2]).reshape(first.shape), self.unary
                )
            return batch

        self.batches = yield from schedule.apply(make)
        self.log_beliefs[:] = self.unary

    def marginals(self) -> Floats:
        result = np.empty((self.graph.variable_count, 2))
        with np.errstate(over="ignore"):
            for part in ragged.chunks(len(result)):
                result[part, 0] = 1 / (1 + np.exp(self.log_beliefs[part]))
                result[part, 1] = 1 / (1 + np.exp(-self.log_beliefs[part]))
        return result.ravel()

    def scopes(self, batch: SpinBatch) -> NDArray:
        return batch.by_factor(batch.first).transpose(1, 0, 2)

    def log_normalisers(self, part: slice) -> Floats:
        size = np.abs(self.log_beliefs[part])
        return size / 2 + np.log(1 + np.exp(-np.minimum(size, 40)))

    @cached_property
    def _offset(self) -> float:
        graph = self.graph
        means = (
            sum(
                (self._tables.take(graph.table_of[part], axis=0) @ _TERMS[0]) @ graph.weights[part]
                for part in ragged.chunks(graph.factor_count)
            )
            if len(self._tables) != 1
            else (self._tables[0] @ _TERMS[0]) * graph.weights.sum()
        )
        return float(graph.constant + graph.unary.sum() / 2 + means)

    def shifts(self) -> Pausing[Floats]:
        result = np.empty(self.graph.factor_count, np.complex128)

        def write(batch: SpinBatch) -> None:
            shifts = batch.by_factor(batch.messages) * batch.rho[:, None, :]
            if self._has_fields:
                shifts += self._fields(batch.factors)
            pairs = np.ascontiguousarray(shifts.transpose(2, 0, 1)).view(np.complex128)  # moved as one number
            result.put(batch.factors.T, pairs)

        yield from self.batches.apply(write)
        return result.view(np.float64)

    def _adopt(self, batch: SpinBatch, shifts: Floats) -> None:
        own = shifts.reshape(-1, 2)[batch.factors].transpose(0, 2, 1) - self._fields(batch.factors)
        batch.by_factor(batch.messages)[:] = own / batch.rho[:, None, :]
