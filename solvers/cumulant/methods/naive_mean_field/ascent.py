"""Naive mean field: coordinate ascent on L(q) = E_q[log w] + H(q) over the q whose variables are independent."""

import itertools
import math
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from cumulant.methods.naive_mean_field.fit import METHOD, Fit, Record
from cumulant.methods.naive_mean_field.sweep_kernel import Links, Rule, Scratch, sweep
from cumulant.model.graph import Graph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Task
from cumulant.structure import feasible

TOLERANCE = 1e-8
_WORK_A_STEP = 8_000_000  # table entries read
_PENALTIES = np.geomspace(1, 200, 40)  # stand-ins for a zero, one a sweep, below the least ordinary entry
_COOLING = np.geomspace(0.15, 1, 30)  # β, one a sweep: slower finds better modes


class Sweeper:
    """Sweeps over one graph's factors, with any unary terms."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        start, slots, factors = graph.incidence
        axis = (slots - graph.scope_start[factors]).astype(np.int32)
        other = np.where(graph.arity[factors] == 2, graph.scopes.take(slots + 1 - 2 * axis, mode="clip"), ~factors)
        self._links = Links(
            start.copy(),
            other,
            axis,
            graph.table_start[graph.table_of][factors],
            graph.weights[factors],
            graph.scope_start.copy(),
        )
        self._shared = _shared_table(graph)
        most_states, arity = int(graph.states.max(initial=1)), int(graph.arity.max(initial=1))
        reads = np.diff(graph.table_start)[graph.table_of] * (graph.arity - 1) // (16 if len(self._shared) else 1)
        work = ragged.starts(reads[factors] + 8)[start] + 8 * graph.state_start
        self._cuts = [0, *(np.flatnonzero(np.diff(work[:-1] // _WORK_A_STEP)) + 1).tolist(), graph.variable_count]
        self._scratch = (np.empty(most_states), np.empty(most_states), np.zeros(arity, np.int64))
        self._terms = np.empty(graph.variable_count)
        # An entry is added to a field along with all others at its variable, times marginals that each miss a sum of 1
        # by a rounding a state. NumPy's pairwise sum over the variables takes fewer than 64 more.
        self.roundings = int(np.diff(work).max(initial=0)) + (arity + 3) * (most_states + 2) + 64

    def sweep(
        self, unary: Floats, q: Floats, floor: float = -math.inf, beta: float = 1.0, damping: float = 0.0
    ) -> Pausing[tuple[float, float]]:
        """Improve q in place. Returns L(q) for the floored tables, before any margin, and the largest change."""
        graph, shared, residual = self.graph, self._shared, 0.0
        products = np.empty((graph.variable_count, shared.shape[1]))
        for begin, end in itertools.pairwise(self._cuts if len(shared) else ()):
            np.matmul(q.reshape(-1, len(shared))[begin:end], shared, out=products[begin:end])
            yield
        scratch = Scratch(shared, products, self._terms, *self._scratch)
        for begin, end in itertools.pairwise(self._cuts):
            rule = Rule(begin, end, float(floor), float(beta), float(damping))
            change = sweep(graph.state_start, unary, graph.scopes, graph.tables, self._links, rule, q, scratch)
            residual = max(residual, change)
            yield
        return float(self._terms.sum()) + graph.constant, residual


def _shared_table(graph: Graph) -> np.ndarray:
    """`Scratch.shared`. It makes one product a variable do for all its edges."""
    labels = int(graph.states.max(initial=0))
    is_shared = len(graph.table_start) == 2 and graph.is_pairwise and (graph.states == labels).all()
    if not is_shared or labels < 4 or feasible.is_constrained(graph):
        return np.empty((0, 0))
    table = graph.tables.reshape(labels, labels)
    return table if np.array_equal(table, table.T) else np.hstack([table.T, table])


class MeanField:
    """Runs of naive mean field on one task."""

    def __init__(self, task: Task) -> None:
        graph = task.graph
        task.allowance.require(64 * len(graph.unary) + 64 * len(graph.scopes), "mean field")
        self.task, self.random = task, task.options.random()
        self.sweeper = Sweeper(graph)

    def starts(self) -> Iterator[Floats]:
        """Marginals to start from, without end."""
        graph = self.task.graph
        if self.task.start is not None:
            yield self.task.start
        yield graph.unary_beliefs()
        for state in itertools.count():
            if state < min(graph.states.max(initial=0), 4):  # the modes of a magnet
                favoured = feasible.indicator(graph, np.minimum(graph.states - 1, state))
                yield ragged.normalise(favoured + 1e-3, graph.state_start)
            yield ragged.normalise(self.random.exponential(size=len(graph.unary)) + 1e-9, graph.state_start)

    def runs(self, record: Record, sweeps: int) -> Iterator[Generator[Step, None, Fit]]:
        """One from each start. Every other one is annealed, but never a mode."""
        for index, start in enumerate(self.starts()):
            anneal = index > 0 and index % 2 == (self.task.start is not None)
            yield self.run(self.task.graph.unary, start, record, sweeps, anneal=anneal)

    def restarts(self, count: int, record: Record, sweeps: int = 1000) -> Generator[Step, None, list[Fit]]:
        """The best runs, one for each component, best first."""
        fits: list[Fit] = []
        for run in itertools.islice(self.runs(record, sweeps), count):
            fits.append((yield from run))
            fits = sorted(fits, key=lambda fit: -fit.lower)[: self.task.options.components]
        return fits

    def run(
        self, unary: Floats, start: Floats, record: Record, sweeps: int = 1000, anneal: bool = False
    ) -> Generator[Step, None, Fit]:
        """Climb from `start`. `unary` may rule states out, and `ZeroProbability` says that it leaves no weight."""
        graph, options = self.task.graph, self.task.options
        q = start.copy()
        if anneal:
            q = yield from as_steps(self._anneal(unary, q), METHOD)
        tolerance = TOLERANCE if options.tolerance is None else options.tolerance
        for _ in range(options.max_iterations or sweeps):
            value, residual = yield from as_steps(self.sweeper.sweep(unary, q, damping=options.damping or 0.0), METHOD)
            if value == -math.inf:  # from one possible state, sweeps grow the support wherever they can
                state = yield from feasible.search(replace(graph, unary=unary), self.task.allowance, q)
                q = feasible.indicator(graph, state)
                value, residual = yield from as_steps(self.sweeper.sweep(unary, q), METHOD)
            lower = value - rounding.margin(graph.magnitude, value, self.sweeper.roundings)
            fit = Fit(lower, q.copy(), residual=residual, converged=residual <= tolerance)
            yield record.offer(fit)
            if fit.converged:
                break
        return fit

    def _anneal(self, unary: Floats, q: Floats) -> Pausing[Floats]:
        """Rising penalties share out the states more fairly than growth from one joint state does."""
        graph = self.task.graph
        if not feasible.is_constrained(graph):
            for beta in _COOLING:
                q = ragged.normalise(q * self.random.uniform(0.95, 1.05, len(q)), graph.state_start)
                yield from self.sweeper.sweep(unary, q, beta=beta)
            return q
        least = graph.tables[graph.tables > feasible.PENALTY].min(initial=0.0) * np.abs(graph.weights).max()
        for penalty in _PENALTIES:
            yield from self.sweeper.sweep(unary, q, floor=least - penalty)
        return ragged.normalise(np.where(q > 1e-7 / graph.states.max(), q, 0.0), graph.state_start)
