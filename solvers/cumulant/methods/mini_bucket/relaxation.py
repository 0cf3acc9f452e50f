"""Weighted mini-buckets (Liu and Ihler, 2011) on one plan: the bound, its beliefs and its proposal.

By Hölder's inequality Σₓ Πᵣ fᵣ(x) ≤ Πᵣ (Σₓ fᵣ(x)^(1/wᵣ))^wᵣ whenever the weights wᵣ sum to 1, so each region eliminates
its own copy of the variable. In conjugate form the entropy is at most Σᵥ Σᵣ wᵣ H(xᵥ | parents in r).
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.methods.mini_bucket import passes
from cumulant.methods.mini_bucket.patterns import address
from cumulant.methods.mini_bucket.regions import Plan
from cumulant.model.graph import Beliefs
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats, IntRows
from cumulant.solving.pausing import Pausing

STEP = 0.75  # of the way to agreement across a link
# Each is usual, and then brisk.
_WEIGHT_STEPS = (0.3, 0.5)  # as a share of the shifts' step
_FIRST_FLOORS = (0.05, 0.01)
_NOISES = (3e-3, 5e-4)  # nats of information that are too few to move weights quickly
_DAMPING = 0.5  # the share of the old beliefs that is kept
DAMPING_MEMORY = 0.34  # the most that they add to a plan's memory, as a share of it
# An entry that the beliefs hold to be rare can ask for a vast step, which then makes it likely. So steps have a reach.
_LEAST_REACH, _REACH_SHARE = 2.0, 0.25  # in nats, and as a share of the tables' mean deviation
_CAUTION, _RECOVERY = 0.5, 1.15  # of the reach and the weights' step, when the bound rises and when it falls
_GUESS_SMOOTHING = 0.1  # a sure guess that is wrong takes many passes to undo
# Small weights are tighter but make the steps unstable, so their floor sinks only as long as the bound keeps falling.
_LOWEST_FLOOR, _HIGHEST_FLOOR, _FLOOR_SINKS, _FLOOR_RISES = 0.002, 0.05, 0.87, 2.5
_INPUTS = 100_000  # between pauses
_ROUNDINGS = 32  # in one elimination: the exponential, the logarithm and their scaling


class Manner(NamedTuple):
    is_brisk: bool = False  # weights move fast and from the first pass: half the passes if warm, and more if cold
    is_damped: bool = False  # each pass goes by an average of the earlier beliefs, for models where they swing


PLAIN = Manner()


class Relaxation:
    """Use `start` once, and then `forward` and `backward` in turn."""

    def __init__(self, plan: Plan, factor_beliefs: bool = False, manner: Manner = PLAIN) -> None:
        self.plan, self.graph, self.states = plan, plan.ordered.graph, plan.ordered.terms.states
        self.regions = plan.regions._replace(weights=plan.regions.weights.copy())
        self.temperatures = np.ones(len(self.states))  # each variable's weights' sum: near 0 it is maximised
        self.bound, self.margin = math.inf, 0.0  # of the last forward pass; the bound includes the margin
        self.beliefs = Beliefs(np.empty(0))  # of the last backward pass
        self.passes = self.backward_passes = 0
        self._factor_beliefs, self._least_weight = factor_beliefs, _FIRST_FLOORS[manner.is_brisk]
        self._boldness, self._manner = 1.0, manner
        self._chunks = plan.chunks()

    def start(self, marginals: Floats | None = None) -> Pausing[None]:
        """Make the tables. `marginals` are a guess for the first pass to go by."""
        plan, graph, regions, ordered = self.plan, self.graph, self.regions, self.plan.ordered
        state_start, count = ordered.terms.state_start, len(regions.taker)
        pattern, patterns = np.empty(count, np.int64), np.empty(1 << 16, np.int32)
        seen, stride, done = np.zeros(4099, np.int64), np.zeros(len(self.states), np.int64), 0
        while done < count:
            end = min(done + _INPUTS, count)
            done = address(regions, self.states, done, end, pattern, patterns, seen, stride)
            if done < end:
                patterns = np.concatenate([patterns, np.empty_like(patterns)])
            yield

        # After the plan's values come the beliefs: of the variables in order, and of the factors.
        entries = int(graph.entry_start[-1]) if self._factor_beliefs else 0
        values = np.zeros(plan.value_count + len(graph.unary) + entries)
        values[: len(graph.tables)] = graph.tables
        values[state_start[0] : state_start[-1]] = graph.unary[ordered.states_in_graph]
        yield
        self._target = np.where(regions.source >= state_start[-1], regions.source, -1)
        self._target[regions.input_start[:-1]] = state_start[:-1] - state_start[0] + plan.value_count
        if self._factor_beliefs:
            inputs = ragged.spans(regions.input_start[:-1] + 1, np.diff(ordered.terms.factor_start))
            self._target[inputs] = graph.entry_start[ordered.factors] + plan.value_count + len(graph.unary)
        self.tables = passes.Tables(
            values, np.empty(regions.table_start[-1], np.float32), pattern, patterns, np.ones(count, np.float32),
            np.empty(plan.largest_bucket), np.empty((7, plan.largest_table + 24)),
        )  # fmt: skip
        sums = ragged.reduce_rows(np.add, regions.weights, regions.region_start)
        regions.weights[:] /= np.repeat(sums, np.diff(regions.region_start))
        guess, starts = np.repeat(1 / self.states, self.states), state_start - state_start[0]
        if marginals is not None:
            guess += (1 - _GUESS_SMOOTHING) * (marginals[ordered.states_in_graph] - guess)
        some = graph.tables[:_INPUTS][graph.tables[:_INPUTS] > -np.inf]
        deviation = np.abs(some - some.mean()).mean() * np.abs(graph.weights[:_INPUTS]).mean() if len(some) else 0.0
        self._reach = max(_LEAST_REACH, _REACH_SHARE * float(deviation))
        for begin, end in self._chunks:
            yield
            passes.assume(regions, values, starts, guess, begin, end)
        if self._manner.is_damped:
            self._averages = np.zeros(regions.table_start[-1] // self.states.min(initial=2**30), np.float32)
            yield from self._damp(0.0)

    def _damp(self, kept: float) -> Pausing[None]:
        at = 0
        for begin, end in self._chunks:
            yield
            at += passes.damp(self.regions, self.tables.values, self.states, self._averages[at:], kept, begin, end)

    def forward(self, step: float = STEP) -> Pausing[float]:
        """Move the shifts and weights, and return the bound that they then prove."""
        is_brisk = self._manner.is_brisk
        weight_step = _WEIGHT_STEPS[is_brisk] * step * min(self._boldness, 1.0) if self.passes or is_brisk else 0.0
        step = 1.0 if is_brisk and not self.passes else step
        reach = self._reach * max(self._boldness, 1.0) if self.passes else math.inf
        rates = passes.Rates(float(step), weight_step, self._least_weight, reach, _NOISES[is_brisk])
        parts, shifted = [self.graph.constant], 0.0
        for begin, end in self._chunks:
            yield
            part, size = passes.forward(self.regions, self.tables, self.states, self.temperatures, begin, end, rates)
            parts.append(part)
            shifted += size
        value = math.fsum(parts)
        if value == -math.inf:
            raise ZeroProbability
        # A term passes through at most every addition and elimination. Shifts count as terms, once at each end.
        roundings = 2 * len(self.regions.taker) + _ROUNDINGS * len(self.regions.arity) + len(self.graph.unary)
        self.margin = rounding.margin(self.graph.magnitude + 8 * shifted, value, roundings)
        bound = value + self.margin
        floor = self._least_weight * (_FLOOR_SINKS if bound < self.bound else _FLOOR_RISES)
        self._least_weight = min(max(floor, _LOWEST_FLOOR), _HIGHEST_FLOOR)
        self._boldness = (
            min(self._boldness * _RECOVERY, 1e6) if bound < self.bound else min(self._boldness, 1) * _CAUTION
        )
        self.bound, self.passes = bound, self.passes + 1
        return self.bound

    def backward(self) -> Pausing[None]:
        for begin, end in reversed(self._chunks):
            yield
            passes.backward(self.regions, self.tables, self.states, self._target, begin, end)
        if self._manner.is_damped:
            yield from self._damp(_DAMPING)
        found, count = self.tables.values[self.plan.value_count :], len(self.graph.unary)
        marginals, self.backward_passes = np.empty(count), self.passes
        marginals[self.plan.ordered.states_in_graph] = found[:count]
        self.beliefs = Beliefs(marginals, found[count:].copy() if self._factor_beliefs else None)

    def draw(self, count: int, random: np.random.Generator | None) -> Pausing[tuple[IntRows, Floats]]:
        """Joint states from the last forward pass's proposal q, and their log q. Without `random`, greedy ones.

        No weight w(x) / q(x) passes the bound (Liu, Fisher and Ihler, 2015), but for the rounding of q.
        """
        columns, log_proposal = np.empty((len(self.states), count), np.int32), np.zeros(count)
        shares, reach = np.empty(self.states.max(initial=1)), max(_INPUTS // max(count, 1), 1)
        for end in range(len(self.states), 0, -reach):
            yield
            shape = (min(end, reach), count)
            uniform = np.full(shape, -1.0) if random is None else random.random(shape)
            passes.draw(
                self.regions, self.tables.conditionals, self.states, end - shape[0], end, uniform, shares, columns,
                log_proposal,
            )  # fmt: skip
        rows = np.empty((count, len(self.states)), np.int32)
        rows[:, self.plan.ordered.order] = columns.T
        return rows, log_proposal
