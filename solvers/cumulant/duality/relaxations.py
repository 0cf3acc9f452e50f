"""The two kinds of `Relaxation`: pieces that are summed exactly, and tables that only agree on single variables."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from cumulant.exact.circuit import outline
from cumulant.exact.circuit.circuit import Circuit, lay_out
from cumulant.exact.circuit.covariance import MOST_LANES, Cost, Covariance
from cumulant.methods.decomposition.solver import Split, Total
from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import FloatRows, Floats
from cumulant.solving import costs
from cumulant.solving.lbfgs import Work
from cumulant.solving.steps import Allowance, Step


class Pieces:
    """A convex decomposition. With one piece it is the model itself."""

    def __init__(self, split: Split, allowance: Allowance) -> None:
        self.split, self.share, self.lift, self.evaluate = split, split.share, split.lift, split.evaluate
        self.table_start = ragged.starts(np.concatenate([np.diff(slots.table_start(p.graph)) for p in split.plans]))
        parts = [Cost.of(plan) for plan in split.plans]
        cost = Cost(sum(cost.reads for cost in parts), sum(cost.entries for cost in parts))
        self.lanes = cost.lanes if cost.fits(allowance.memory - 2 * split.memory, allowance.seconds_left()) else 0
        self.seconds_per_direction = cost.seconds_per_direction(cost.lanes)

    def matrix(self, family: sparse.csr_array) -> sparse.csr_array:
        split, size = self.split, len(self.share)
        lift = sparse.csr_array(
            (1 / split.cover[split.origin], (np.arange(size), split.origin)), (size, len(split.cover))
        )
        add = sparse.csr_array((self.share, (split.origin, np.arange(size))), (len(split.cover), size))
        shifts = sparse.eye_array(size, format="csc")[:, split.shared]
        return sparse.hstack([lift @ family, shifts - lift @ (add @ shifts)], format="csr")

    def covariance(self, logs: Floats) -> Callable[[FloatRows], FloatRows]:
        each = [Covariance(*pair) for pair in zip(self._circuits, self.split.parts(logs), strict=True)]
        return lambda directions: np.concatenate(
            [covariance.times(own) for covariance, own in zip(each, self.split.parts(directions), strict=True)]
        )

    @cached_property
    def _circuits(self) -> list[Circuit]:
        return [lay_out(outline.of_plan(plan), plan.graph) for plan in self.split.plans]


class Tables:
    """Each variable is a piece of weight 1, and each factor one of weight ρ. The domain is the local polytope."""

    lanes = MOST_LANES

    def __init__(self, graph: Graph, rho: Floats) -> None:
        self.graph, self.table_start = graph, slots.table_start(graph)
        self._table = ragged.row_of(self.table_start)
        self._weights = np.concatenate([np.ones(graph.variable_count), rho])
        self.share = self._weights[self._table]
        self.seconds_per_direction = costs.SWEPT_ENTRY * len(self.share)

    def lift(self, logs: Floats) -> Floats:
        return logs / self.share

    def matrix(self, family: sparse.csr_array) -> sparse.csr_array:
        """A shift is a message: it moves weight from a variable's state to one factor's entries with that state."""
        graph = self.graph
        first = ragged.starts(graph.states[graph.scopes])
        rows, columns = [ragged.positions(graph.state_start, graph.scopes)], [np.arange(first[-1])]
        for shape, factors, _ in graph.shape_groups():
            entries = len(graph.unary) + ragged.positions(graph.entry_start, factors)
            for axis, states in enumerate(np.indices(shape).reshape(len(shape), -1)):
                rows.append(entries)
                columns.append((first[graph.scope_start[factors] + axis, None] + states).ravel())
        row = np.concatenate(rows)
        signs = np.where(row < len(graph.unary), -1.0, 1.0)
        messages = sparse.csr_array((signs, (row, np.concatenate(columns))), (len(self.share), first[-1]))
        return sparse.diags_array(1 / self.share) @ sparse.hstack([family, messages], format="csr")

    def evaluate(self, logs: Floats) -> Work[Total]:
        yield Step("")
        beliefs, values = ragged.softmax(logs, self.table_start)
        roundings = 64 + int(np.diff(self.table_start).max(initial=0))
        margin = rounding.margin(float(self.share.sum()), float(self._weights @ np.abs(values)), roundings)
        return Total(float((self._weights * values).sum()), margin, beliefs)

    def covariance(self, logs: Floats) -> Callable[[FloatRows], FloatRows]:
        beliefs = ragged.softmax(logs, self.table_start)[0]
        mean = sparse.csr_array((beliefs, np.arange(len(logs)), self.table_start), (len(self._weights), len(logs)))
        return lambda directions: beliefs[:, None] * (directions - (mean @ directions)[self._table])
