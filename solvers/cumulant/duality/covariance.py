"""The exact covariance of any statistics, where a circuit fits."""

import numpy as np
from scipy import sparse

from cumulant.exact.circuit import outline
from cumulant.exact.circuit.circuit import lay_out
from cumulant.exact.circuit.covariance import Cost, Covariance
from cumulant.methods.decomposition.pieces import find_plan
from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import FloatRows
from cumulant.solving.lbfgs import Work
from cumulant.solving.steps import Allowance, Step

_MOMENT = 0.05  # seconds: a sum this quick is done even if the time is up


def exact_covariance(graph: Graph, matrix: sparse.csr_array, allowance: Allowance) -> Work[FloatRows | None]:
    """`matrix` has what each slot adds to each statistic. None if the graph is too wide."""
    plan, count = (yield from find_plan(graph, allowance.memory, "covariance")), matrix.shape[1]
    if plan is None:
        return None
    cost, left = Cost.of(plan), allowance.seconds_left()
    is_slow = count * cost.seconds_per_direction(cost.lanes) > max(left, _MOMENT)
    if is_slow or not cost.fits(allowance.memory - 16 * count**2, left):
        return None
    columns, total = sparse.csr_array(matrix.T), np.empty((count, count))
    covariance = Covariance(lay_out(outline.of_plan(plan), graph), slots.logs(graph))
    for first in range(0, count, cost.lanes):
        if first:
            yield Step("covariance")
        some = slice(first, first + cost.lanes)
        total[some] = (columns @ covariance.times(columns[some].toarray().T)).T
    return (total + total.T) / 2
