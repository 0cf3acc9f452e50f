"""The engine that suits a task."""

from collections.abc import Callable

from cumulant.model.graph import Beliefs
from cumulant.propagation import spins
from cumulant.propagation.engine import Engine
from cumulant.propagation.tables import TableEngine
from cumulant.solving.steps import Task


def make_engine(task: Task) -> Engine:
    graph = task.graph
    if task.wants == "factor_beliefs":
        task.allowance.require(8.0 * graph.entry_start[-1], "a belief for every factor")
    return spins.SpinEngine(graph, task.allowance) if spins.suits(graph) else TableEngine(graph, task.allowance)


def live_beliefs(engine: Engine, task: Task) -> Callable[[], Beliefs]:
    """The engine's beliefs as they are when asked for."""
    return lambda: engine.beliefs(task.wants == "factor_beliefs")
