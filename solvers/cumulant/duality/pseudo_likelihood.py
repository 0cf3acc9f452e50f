"""Maximum pseudo-likelihood (Besag, 1975). It needs no sum over all states, and enough rows give it the true θ."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, LongRows
from cumulant.sampling import gibbs
from cumulant.solving import costs, lbfgs
from cumulant.solving.lbfgs import Point, Work
from cumulant.solving.steps import Allowance, Step, Steps

_PAUSE = Step("pseudo_likelihood")
_WORK_PER_STEP = 10_000_000
_LEAST_GAIN = 1e-3  # in the log-likelihood of all the rows together
_RIDGE = 0.1  # rows' worth, which keeps θ finite where a variable's neighbours always give it away


def affordable_rows(graph: Graph, allowance: Allowance) -> int:
    in_memory = allowance.memory / 8 / (16 * (graph.variable_count + graph.factor_count + 1))
    return int(max(min(4 * allowance.seconds_left() / costs.FITTED_SLOT / _work(graph), in_memory), 1))


def _work(graph: Graph) -> int:
    """For one row."""
    return int(graph.states[graph.scopes].sum()) + 4 * len(graph.unary) + 1


def within_one_move(graph: Graph, taken: LongRows) -> Bools:
    """Among the slots that no row takes, those of a possible state that differs from a row in one variable."""
    slope = np.zeros(slots.count(graph))
    gibbs.surprise(gibbs.blankets(graph), _support(graph), taken, slope)
    return slope > 0


def _support(graph: Graph) -> Floats:
    return np.where(slots.logs(graph) > -np.inf, 0.0, -np.inf)


@dataclass
class Climb:
    """`theta` is the best so far, whenever `steps` is stopped. `columns` is the transpose of the family's matrix."""

    graph: Graph
    columns: sparse.csr_array
    taken: LongRows
    l2: float
    theta: Floats

    def steps(self) -> Steps:
        graph, columns, count = self.graph, self.columns, len(self.taken)
        around = gibbs.blankets(graph)
        support, ridge = _support(graph), max(self.l2, _RIDGE / count)
        yield _PAUSE
        curvature = columns.power(2) @ (np.bincount(self.taken.ravel(), minlength=len(support)) / count) + ridge
        largest = ragged.reduce_rows(np.maximum, np.abs(columns.data), columns.indptr)
        blocks = np.array_split(self.taken, min(1 + count * _work(graph) // _WORK_PER_STEP, count))

        def evaluate(theta: Floats) -> Work[Point]:
            logs, slope, value = support + theta @ columns, np.zeros(len(support)), 0.0
            for block in blocks:
                yield _PAUSE
                value += gibbs.surprise(around, logs, block, slope) / count
            value += ridge / 2 * float(theta @ theta)
            return Point(theta, value, 1e-12 * value, columns @ slope / count + ridge * theta, curvature)

        def done(point: Point) -> bool:
            self.theta = point.position
            return count * float(point.gradient**2 @ (1 / curvature)) <= _LEAST_GAIN

        start = yield from evaluate(self.theta)
        yield from lbfgs.minimise(evaluate, start, done, 2 / np.where(largest > 1e-100, largest, 1))
