"""The E-step: Σ log Σ w(x) over rows and their completions x, and its gradient, the expected count of each slot.

It runs on the model's circuit, eight rows at a time, or on the rows' ground graph, whichever is quicker. Where both
are too wide, a Gibbs chain on the ground graph gives noisy counts, and no value.
"""

import math
from dataclasses import replace
from typing import Protocol

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.exact.circuit.cache import circuit_for
from cumulant.exact.circuit.circuit import Circuit
from cumulant.exact.circuit.network import Network
from cumulant.learning import grounding
from cumulant.learning.grounding import Ground
from cumulant.methods.decomposition.pieces import find_plan
from cumulant.methods.decomposition.solver import Split, Total
from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats, IntRows
from cumulant.numerics.lanes import LANES
from cumulant.sampling import gibbs
from cumulant.solving import costs
from cumulant.solving.driver import Driver
from cumulant.solving.lbfgs import Work
from cumulant.solving.options import Piece
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Step
from cumulant.structure import feasible

PAUSE = Step("")
_EVALUATIONS = 60  # that must fit in the time: with fewer, many noisy steps get further than a few exact ones
_QUICK_SECONDS = 0.005  # an evaluation that is always affordable
_ENTRIES_A_STEP = 4_000_000  # of the circuit, summed over tiles, between pauses
_BYTES_PER_READ, _BYTES_PER_TABLE = 40, 400  # of a ground graph, while it is made and planned
_GROUND_TABLE_SECONDS = 3 * costs.NUMPY_ENTRY
_VISITS_A_STEP = 200_000
_SUM_ROUNDINGS = 64


class Completions(Protocol):
    is_exact: bool

    @property
    def ground(self) -> Ground | None: ...

    def evaluate(self, logs: Floats) -> Work[Total]:
        """`logs` and the counts are by slot. The graph's constant is left out."""


def completions(graph: Graph, rows: IntRows, driver: Driver, chains: int = 1) -> Work[Completions]:
    """`graph` has the zeros that `logs` will have. If the rows must be sampled, each is copied for `chains`."""
    size, allowance = grounding.expected_size(graph, rows), driver.allowance()
    seconds = max(allowance.seconds_left() / _EVALUATIONS, _QUICK_SECONDS)
    fits = _BYTES_PER_READ * size.reads + _BYTES_PER_TABLE * size.tables <= allowance.memory / 2
    ground_seconds = size.reads * costs.SWEPT_ENTRY + size.tables * _GROUND_TABLE_SECONDS if fits else math.inf
    distinct, weights = _distinct(rows, allowance.memory)
    if len(distinct) > 1:
        # Reading a ground graph's slots costs as much whether they are summed or sampled.
        most = min(max(ground_seconds, _QUICK_SECONDS), _EVALUATIONS * seconds) / costs.GATHERED_ENTRY
        if circuit := circuit_for(graph, driver, most / -(-len(distinct) // LANES)):
            return _Compiled(graph, circuit, distinct, weights, driver)
    return (yield from _grounded(graph, rows, driver, seconds, chains))


def _distinct(rows: IntRows, memory: float) -> tuple[IntRows, Floats]:
    if 4 * 8 * rows.size > memory or not rows.size:
        return rows, np.ones(len(rows))
    first, classes = ragged.distinct_rows(rows.ravel(), np.arange(0, rows.size + 1, rows.shape[1]))
    return rows[first], np.bincount(classes).astype(np.float64)


def _grounded(graph: Graph, rows: IntRows, driver: Driver, seconds: float, chains: int) -> Work[Completions]:
    size, allowance = grounding.expected_size(graph, rows), driver.allowance()
    allowance.require(
        _BYTES_PER_READ * size.reads + _BYTES_PER_TABLE * size.tables, "summing over the gaps of the rows"
    )
    ground = yield from as_steps(grounding.ground(graph, rows), "")
    plan = yield from find_plan(ground.graph, allowance.memory, "", math.log2(allowance.memory))
    if plan is not None:
        split = Split(
            ground.graph, [Piece(np.arange(ground.graph.factor_count, dtype=np.int32), 1.0)], [plan], allowance
        )
        sweep_seconds = slots.count(ground.graph) * costs.NUMPY_ENTRY
        if split.memory <= allowance.memory and split.seconds <= max(seconds, 4 * sweep_seconds):
            return _Summed(ground, split)
    if chains > 1:
        ground = yield from as_steps(grounding.ground(graph, np.tile(rows, (chains, 1))), "")
    support = slots.graph_with(ground.graph, ground.matrix @ np.where(slots.logs(graph) > -np.inf, 0.0, -np.inf))
    random = np.random.default_rng(0)
    state = feasible.likeliest(support, support.unary + random.gumbel(size=len(support.unary)))
    if support.log_weights(state[None])[0] == -np.inf:
        state = yield from feasible.search(support, allowance, method="")
    return _Sampled(ground, state, chains, random)


class _Compiled:
    is_exact = True
    ground: Ground | None = None

    def __init__(self, graph: Graph, circuit: Circuit, rows: IntRows, weights: Floats, driver: Driver) -> None:
        self._graph, self._circuit, self._rows, self._weights, self._driver = graph, circuit, rows, weights, driver
        self._in_logs: Completions | None = None

    def evaluate(self, logs: Floats) -> Work[Total]:
        network, threads = Network(self._circuit, self._weighted(logs)), self._driver.control.threads
        step = LANES * threads * max(_ENTRIES_A_STEP // (self._circuit.entries + 8 * len(self._graph.unary)), 1)
        log_z, counts = np.empty(len(self._rows)), np.zeros(len(logs))
        for part in (slice(first, first + step) for first in range(0, len(log_z), step)):
            log_z[part], own = network.expect(self._rows[part], self._weights[part], len(logs), threads)
            counts += own
            yield PAUSE
        if (log_z == -np.inf).any():
            raise ZeroProbability
        if np.isnan(log_z).any():  # some row's weight underflows
            if self._in_logs is None:
                rows = np.repeat(self._rows, self._weights.astype(np.int64), axis=0)
                self._in_logs = yield from _grounded(self._graph, rows, self._driver, math.inf, 1)
                self.is_exact, self.ground = self._in_logs.is_exact, self._in_logs.ground
            return (yield from self._in_logs.evaluate(logs))
        margins = network.margin(log_z, np.zeros(1)) + _SUM_ROUNDINGS * rounding.EPSILON * np.abs(log_z)
        return Total(float((self._weights * log_z).sum()), float(self._weights @ margins), counts)

    def _weighted(self, logs: Floats) -> Graph:
        return replace(slots.graph_with(self._graph, logs), constant=0.0)


class _Summed:
    is_exact = True

    def __init__(self, ground: Ground, split: Split) -> None:
        self.ground, self._split = ground, split

    def evaluate(self, logs: Floats) -> Work[Total]:
        ground = self.ground
        total = yield from self._split.evaluate(ground.matrix @ logs)
        yield PAUSE
        known = ground.constant(logs)
        value, counts = total.value + known.lower, total.beliefs @ ground.matrix + ground.observed
        return Total(value + known.width / 2, total.margin + known.width + rounding.EPSILON * abs(value), counts)


class _Sampled:
    """Each evaluation is one more sweep of a persistent chain (Younes, 1989)."""

    is_exact = False

    def __init__(self, ground: Ground, state: np.ndarray, chains: int, random: np.random.Generator) -> None:
        graph = ground.graph
        self.ground, self._chains, self._random = ground, chains, random
        self._state, self._taken = state.astype(np.int32), slots.taken(graph, state[None])[:, 0].copy()
        self._around = gibbs.blankets(graph)

    def evaluate(self, logs: Floats) -> Work[Total]:
        ground, state, taken = self.ground, self._state, self._taken
        own, count = ground.matrix @ logs, len(state)
        for first in range(0, count, _VISITS_A_STEP):
            uniforms = self._random.random(min(_VISITS_A_STEP, count - first))
            gibbs.visit(self._around, own, first, uniforms, state, taken[count:])
            yield PAUSE
        taken[:count] = ground.graph.state_start[:-1] + state
        counts = np.bincount(taken, minlength=len(own)) @ ground.matrix + ground.observed
        return Total(math.nan, math.inf, counts / self._chains)
