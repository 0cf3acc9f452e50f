"""The one distribution that all of an answer's outputs describe, and how far off each of them may be."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import BudgetTooSmall
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics.kernels import Floats, IntRows
from cumulant.operations.outputs.asked import Asked
from cumulant.operations.request.methods import Method
from cumulant.operations.request.question import Solved, solve_question
from cumulant.operations.request.side_questions import has_time, side_driver
from cumulant.solving import uncertainty
from cumulant.solving.driver import Driver
from cumulant.solving.uncertainty import Samples

SAMPLER = "monte_carlo"
_ENOUGH = 0.002  # an error at which the sampler stops: the samples that it keeps would show no less
_GROUPS = 16  # of replicas, whose spread is an error: more steady it, and each costs a pass
_UNSEEN_SHARE = 0.25  # of the worst belief's error, that any other keeps: replicas can agree on a state they never left


class Found(NamedTuple):
    """One output."""

    value: Any
    source: str | None
    exact: bool = False
    error: float | None = None


@dataclass(eq=False)
class Distribution:
    """`graph` is the model at `beta`, and `solved` is about it under `evidence`."""

    asked: Asked
    graph: Graph
    beta: float
    evidence: Floats | None
    solved: Solved
    _sampled: Solved | None = None

    @property
    def has_beliefs(self) -> bool:
        """Without them, `solved.beliefs` ignore every interaction, and nothing should be derived from those."""
        return self.solved.solution.beliefs is not None

    def from_beliefs(self, read: Callable[[Beliefs], Any], is_probability: bool = True) -> Found:
        solution, value = self.solved.solution, read(self.solved.beliefs)
        step = solution.believed
        source, error = step.belief_source or step.method or None, step.belief_error
        if solution.exact_beliefs or error is None:
            return Found(value, source, solution.exact_beliefs)
        if step.perturbed is None:
            return Found(value, source, error=error if is_probability else None)
        own = uncertainty.largest_error(value, map(read, step.perturbed()))
        if own is not None and is_probability:
            own = min(max(own, _UNSEEN_SHARE * error), 1.0)
        return Found(value, source, error=own)

    def sampled(self, driver: Driver, share: float = 1.0) -> Solved | None:
        """A run of the sampler, made at most once."""
        asked = self.asked
        if asked.method.name == SAMPLER:
            return self.solved
        if self._sampled is None and has_time(driver, self.graph):
            method = Method({"name": SAMPLER, "seed": asked.method.seed, "tolerance": _ENOUGH}, asked.model)
            with suppress(BudgetTooSmall):
                side = side_driver(driver, share)
                self._sampled = solve_question(self.graph, self.evidence, method, self.solved.wants, side)
        return self._sampled

    def prefer(self, other: Solved | None) -> None:
        """Take that run's beliefs, if their measured error is less, or if there are no others."""
        own = self.solved.solution
        if other is None:
            return
        error, own_error = other.solution.believed.belief_error, own.believed.belief_error
        if not self.has_beliefs or (error is not None and (own_error is None or error < own_error)):
            self.solved = replace(self.solved, solution=replace(own, believed=other.solution.believed))

    def from_samples(self, read: Callable[[IntRows, Floats], NDArray | float], most: int | None = None) -> Found:
        """`read` takes joint states of the model, with weights that sum to 1. It gets no more than `most` at once."""
        if self._samples is None:
            return Found(None, None)
        rows, weights, replica = self._samples
        if most is not None and most < len(rows):
            chosen = np.linspace(0, len(rows) - 1, most).astype(np.int64)
            rows, weights, replica = rows[chosen], weights[chosen] / weights[chosen].sum(), replica[chosen]
        value, group = read(rows, weights), np.unique(replica, return_inverse=True)[1] % _GROUPS
        shares = np.bincount(group, weights)
        if len(shares) < 2 or self._sampler.solution.believed.belief_error is None:
            return Found(value, SAMPLER)
        # The spread of a ratio of sums, from each group's pull on it.
        scale = len(shares) / math.sqrt(len(shares) - 1)
        deviations = [
            share and scale * share * uncertainty.deviation(value, read(rows[group == k], weights[group == k] / share))
            for k, share in enumerate(shares.tolist())
        ]
        return Found(value, SAMPLER, error=uncertainty.prediction_limit(deviations))

    @property
    def _sampler(self) -> Solved:
        return self._sampled or self.solved

    @property
    def _samples(self) -> Samples | None:
        return None if self._sampler.solution.believed.samples is None else self._lifted_samples

    @cached_property
    def _lifted_samples(self) -> Samples:
        draw = self._sampler.solution.believed.samples
        assert draw is not None
        rows, weights, replica = draw()
        kept = weights > 0
        return Samples(self._sampler.conditioned.lift_rows(rows[kept]), weights[kept], replica[kept])
