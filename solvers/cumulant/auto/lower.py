"""The tightest lower bound that the time allows."""

from functools import partial

from cumulant.methods.dense_spins import gaussian as dense
from cumulant.methods.directed import planning
from cumulant.methods.directed.ascent import Ascent
from cumulant.methods.naive_mean_field.ascent import MeanField
from cumulant.methods.naive_mean_field.fit import Record
from cumulant.methods.parity import solver as parity
from cumulant.solving.steps import Steps, Task, within
from cumulant.structure.spin_form import is_dense

_DENSE_DEGREE = 16  # below it a directed q keeps most couplings
_DENSE_SHARE = 0.4  # of the time


def can_grow(task: Task) -> bool:
    """Whether there is room for more than naive mean field."""
    graph = task.graph
    return bool(planning.least_memory(graph) + 16 * graph.entry_start[-1] < task.allowance.memory)


def solve(task: Task) -> Steps:
    """Mean field for a first bound, and then directed q's of growing size. `task.start` should hold BP's marginals."""
    if can_grow(task):
        field = MeanField(task)
        start = next(field.starts())
        yield from field.run(task.graph.unary, start, Record(task), sweeps=3)
        del field
        graph, allowance = task.graph, task.allowance
        if is_dense(graph, allowance) and len(graph.scopes) >= _DENSE_DEGREE * graph.variable_count:
            yield from within(_DENSE_SHARE * allowance.seconds_left(), partial(dense.solve, marginals=start), task)
        yield from parity.solve(task)
        ascent = Ascent(task, start)
        yield from ascent.steps()
        if ascent.passes:
            return
    yield from MeanField(task).restarts(8, Record(task))
