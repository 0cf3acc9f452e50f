"""Cov[T]: exactly where a clique tree fits, and otherwise from Gibbs samples."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cumulant.duality.dual import Family
from cumulant.exact.circuit import outline
from cumulant.exact.circuit.circuit import Circuit, lay_out
from cumulant.exact.circuit.covariance import Cost, Covariance
from cumulant.methods.decomposition.pieces import find_plan
from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import FloatRows, Floats
from cumulant.sampling import gibbs
from cumulant.solving.lbfgs import Work
from cumulant.solving.steps import Allowance, Step, Steps
from cumulant.structure import feasible

_CHAINS, _UNTEMPERED = 64, np.ones(1)
_SLOTS_A_STEP = 1_000_000
_BURN_IN = 0.2  # of the time
_ENOUGH_SAMPLES = 1_000_000


@dataclass
class Estimator:
    """`result()` is the best covariance so far, whenever `steps` is stopped."""

    family: Family
    marginals: Floats  # where the chains start from
    allowance: Allowance
    exact: bool = False
    samples: int = 0
    result: Callable[[], FloatRows] | None = None

    def steps(self) -> Steps:
        graph, count = self.family.conditioned.graph, self.family.matrix.shape[1]
        plan = yield from find_plan(graph, self.allowance.memory, "covariance")
        if plan is not None:
            cost, left = Cost.of(plan), self.allowance.seconds_left()
            in_time = count * cost.seconds_per_direction(cost.lanes) <= max(left, 0.05)
            if in_time and cost.fits(self.allowance.memory - 16 * count**2, left):
                yield from self._sum(lay_out(outline.of_plan(plan), graph), graph, cost.lanes)
                return
        yield from self._sample(graph)

    def _sum(self, circuit: Circuit, graph: Graph, lanes: int) -> Work[None]:
        columns = sparse.csr_array(self.family.matrix.T)
        covariance, total = Covariance(circuit, slots.logs(graph)), np.empty((columns.shape[0],) * 2)
        for first in range(0, len(total), lanes):
            if first:
                yield Step("covariance")
            total[first : first + lanes] = (columns @ covariance.times(columns[first : first + lanes].toarray().T)).T
        self.exact, self.result = True, lambda: (total + total.T) / 2

    def _sample(self, graph: Graph) -> Work[None]:
        random, logs, matrix = np.random.default_rng(0), slots.logs(graph), self.family.matrix
        chains = min(max(_SLOTS_A_STEP // (8 * len(logs)), 2), _CHAINS)
        noise = random.gumbel(size=(chains, len(self.marginals)))
        rows = np.array([feasible.likeliest(graph, np.log(self.marginals + 1e-300) + own) for own in noise])
        if (stuck := graph.log_weights(rows) == -np.inf).any():
            rows[stuck] = yield from feasible.search(graph, self.allowance, prefer=self.marginals, method="covariance")
        taken = np.ascontiguousarray(slots.taken(graph, rows).T)
        around, size = gibbs.blankets(graph, np.ones(graph.factor_count)), graph.variable_count

        def draw(sweeps: int) -> FloatRows:
            """T of each chain after each sweep."""
            seen = np.empty((sweeps, *taken.shape), np.int64)
            for index in range(sweeps):
                for row, own, uniforms in zip(rows, taken, random.random((chains, size)), strict=True):
                    gibbs.visit(around, logs, logs, _UNTEMPERED, 0, uniforms, row, own[size:])
                taken[:, :size] = graph.state_start[:-1] + rows
                seen[index] = taken
            starts = np.arange(0, seen.size + 1, taken.shape[1])
            return (
                sparse.csr_array((np.ones(seen.size), seen.ravel(), starts), (len(starts) - 1, len(logs))) @ matrix
            ).toarray()

        count = matrix.shape[1]
        sweeps = max(min(_SLOTS_A_STEP // len(logs), 10**9 // count**2) // chains, 1)
        begin = self.allowance.seconds_left()
        centre = draw(1).mean(axis=0)  # taken off every sample, so that the sums do not cancel
        for _ in range(_ENOUGH_SAMPLES // (5 * sweeps * chains)):
            if self.allowance.seconds_left() <= (1 - _BURN_IN) * begin:
                break
            centre = draw(sweeps).mean(axis=0)
            yield Step("covariance")
        first, second = np.zeros(count), np.zeros((count, count))
        self.result = lambda: second / self.samples - np.outer(first / self.samples, first / self.samples)
        while self.samples < _ENOUGH_SAMPLES:
            values = draw(sweeps) - centre
            first += values.sum(axis=0)
            second += values.T @ values
            self.samples += len(values)
            yield Step("covariance")
