"""Questions that an operation asks along the way, which stay out of its own runs and progress."""

import math
from dataclasses import replace

import numpy as np

from cumulant.errors import BudgetTooSmall
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Floats
from cumulant.solving import costs
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Budget, Control
from cumulant.solving.driver import Driver

_MOMENT = 0.05  # seconds
_GRACE = 0.25  # seconds: an answer that is this late is still better than a refusal


def setup_seconds(graph: Graph) -> float:
    """About how long a question takes to reach its first pause."""
    return costs.SET_UP_SLOT * (len(graph.scopes) + len(graph.unary))


def has_time(driver: Driver, graph: Graph, *, once: bool = False) -> bool:
    """Whether another question to the graph can be begun. One that is asked only `once` may end a moment late."""
    return driver.seconds_left() + once * _MOMENT > setup_seconds(graph) and not driver.control.cancelled()


def require_time(seconds: float, driver: Driver, purpose: str) -> None:
    """Call before work that cannot pause."""
    if seconds > driver.budget.seconds + _GRACE:
        detail = f"budget.seconds: {purpose} takes about {seconds:.2g} s. Raise the budget."
        raise BudgetTooSmall(detail, seconds=seconds)


def side_driver(driver: Driver, share: float = 1.0, gap: float = 0.0, memory: float = 1.0) -> Driver:
    """A driver of its own, with a share of the time that `driver` has left, and a share of its `memory`."""
    budget = Budget(max(share * driver.seconds_left(), 1e-6), memory * max(driver.allowance().memory, 1) / 2**20, gap)
    return Driver(budget, Control(driver.control.threads, driver.control.cancelled))


def observing(graph: Graph, evidence: Floats | None, variables: list[int], states: list[int]) -> Floats:
    """The evidence, with these variables in these states as well."""
    result = np.zeros(len(graph.unary)) if evidence is None else evidence.copy()
    for variable, state in zip(variables, states, strict=True):
        row = result[graph.state_start[variable] : graph.state_start[variable + 1]]
        row[:state] = row[state + 1 :] = -np.inf
    return result


def intersection(bracket: Bracket, lower: float = -math.inf, upper: float = math.inf) -> Bracket:
    return replace(bracket, lower=max(bracket.lower, lower), upper=min(bracket.upper, upper))
