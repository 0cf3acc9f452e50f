"""Reweighted belief propagation (Wainwright, Jaakkola and Willsky, 2005). With every ρ at 1 it is loopy BP.

    log-belief    B_v = θ_v + Σ_f ρ_f m_fv
    log-message   m_fv = log Σ exp(θ_f / ρ_f + Σ_{u ≠ v} (B_u - m_fu)), summed over the rest of f

A sweep visits each factor once, renews all its messages and corrects the beliefs at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, IntRows, Ints
from cumulant.propagation.schedule import Schedule
from cumulant.propagation.sweep_kernels import add_messages
from cumulant.solving.pausing import Pausing, finish


def log_sum_exp(values: NDArray, axes: int | tuple[int, ...]) -> NDArray:
    """Every sum must have a finite term."""
    peak = values.max(axis=axes, keepdims=True)
    return np.log(np.exp(values - peak).sum(axis=axes)) + peak.squeeze(axes)


class Batch(ABC):
    """Factors of one shape, as [row, lane]. Each row has a row of `first` for each axis and of `messages` for each
    number that its messages hold: `sizes[axis]` of them, whose beliefs start at `first`."""

    factors: IntRows
    first: IntRows
    sizes: Ints
    rho: FloatRows
    messages: FloatRows

    @abstractmethod
    def sweep(self, beliefs: Floats, step: float, backward: bool) -> float:
        """Move the messages by this share of their update, and return the residual."""

    @abstractmethod
    def log_normaliser(self, beliefs: Floats) -> float:
        """Σ_f ρ_f log Σ exp(θ_f / ρ_f + Σ_v (B_v - m_fv))"""

    @abstractmethod
    def log_joint(self, beliefs: Floats) -> NDArray:
        """The factors' unnormalised log-beliefs, as [row, entry, lane]."""

    def joint(self, beliefs: Floats) -> NDArray:
        logs = self.log_joint(beliefs)
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def by_factor(self, rows: NDArray) -> NDArray:
        """`first` or `messages` as [row, position, lane]."""
        return rows.reshape(len(self.factors), -1, self.factors.shape[1])


B = TypeVar("B", bound=Batch)


class Engine(ABC, Generic[B]):
    """`messages` holds every batch's. After changing it, call `refresh`."""

    graph: Graph
    batches: Schedule[B]
    rho: Floats | None
    messages: Floats
    unary: Floats  # the log-beliefs when every message is 0
    log_beliefs: Floats
    size: int  # bytes
    message_count: int
    skipped_states = 0  # how many of each variable's first states have messages of 0, which are not stored
    loses_digits = False  # whether the messages can be so large that corrections to the beliefs do not add up

    def _lay_out(self, plan: Schedule[IntRows], size: Callable[[IntRows], int], spare: int = 0) -> dict[int, FloatRows]:
        """Allocate `size(factors)` messages for each factor. Returns each batch's, by its first factor."""
        self.messages = np.zeros(sum(factors.size * size(factors) for factors in plan) + spare)
        views, begin = {}, 0
        for factors in plan:
            end = begin + factors.size * size(factors)
            views[int(factors[0, 0])] = self.messages[begin:end].reshape(-1, factors.shape[1])
            begin = end
        return views

    @abstractmethod
    def build(self, rho: Floats | None) -> Pausing[None]:
        """Prepare for these weights, or for 1 on every factor. The messages start at 0."""

    @abstractmethod
    def marginals(self) -> Floats: ...

    @abstractmethod
    def log_normalisers(self, part: slice) -> Floats:
        """log Σ exp B_v for each of these variables."""

    @abstractmethod
    def shifts(self) -> Pausing[Floats]:
        """ρ_f m_fv, what each factor has passed to each of its variables: by factor, then by variable and state."""

    @abstractmethod
    def _adopt(self, batch: B, shifts: Floats) -> None: ...

    @property
    @abstractmethod
    def _offset(self) -> float:
        """The part of the model's log-weights that neither `unary` nor the batches hold."""

    def sweep(self, step: float, backward: bool = False) -> Pausing[float]:
        residuals = yield from self.batches.apply(lambda batch: batch.sweep(self.log_beliefs, step, backward), backward)
        if self.loses_digits:
            yield from self.refresh()
        return max(residuals, default=0.0)

    def refresh(self) -> Pausing[None]:
        beliefs = self.unary.copy()
        yield from self.batches.apply(
            lambda batch: add_messages(batch.first, batch.sizes, batch.rho, batch.messages, beliefs)
        )
        self.log_beliefs = beliefs

    def adopt(self, shifts: Floats) -> Pausing[None]:
        """Take on the messages that have these shifts."""
        yield from self.batches.apply(lambda batch: self._adopt(batch, shifts))
        yield from self.refresh()

    def free_energy(self) -> Pausing[float]:
        """The estimate of log Z, in the dual form whose error is of second order near a fixed point."""
        shares = yield from self.batches.apply(lambda batch: batch.log_normaliser(self.log_beliefs))
        parts = ragged.chunks(self.graph.variable_count)
        own = sum(float((self._counting[part] * self.log_normalisers(part)).sum()) for part in parts)
        return self._offset + own + sum(shares)

    @cached_property
    def _counting(self) -> Floats:
        """How often each variable's entropy counts. An engine that gives estimates is built only once."""
        counting = np.ones(self.graph.variable_count)
        np.subtract.at(counting, self.graph.scopes, 1.0 if self.rho is None else np.repeat(self.rho, self.graph.arity))
        return counting

    def scopes(self, batch: B) -> NDArray:
        """The batch's variables, as [axis, row, lane]."""
        return self.graph.scopes[self.graph.scope_start[batch.factors] + np.arange(len(batch.sizes))[:, None, None]]

    def beliefs(self, with_factors: bool) -> Beliefs:
        if not with_factors:
            return Beliefs(self.marginals())
        start = self.graph.entry_start
        tables = np.empty(start[-1])

        def write(batch: B) -> None:
            joint = batch.joint(self.log_beliefs)
            tables[start[batch.factors][:, None, :] + np.arange(joint.shape[1])[:, None]] = joint

        finish(self.batches.apply(write))
        return Beliefs(self.marginals(), tables)
