"""A model under evidence, solved by one method: the first half of most operations."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from cumulant.errors import InvalidRequest
from cumulant.exact.solver import prepare
from cumulant.limits import MAX_LOG_WEIGHT
from cumulant.model.conditioning import Conditioned, Lowered, condition
from cumulant.model.graph import Beliefs, Graph, independent_factor_beliefs
from cumulant.numerics.kernels import Floats, Ints
from cumulant.operations.request.barren import without_barren
from cumulant.operations.request.methods import Method
from cumulant.operations.request.side_questions import setup_seconds
from cumulant.solving.checkpoints import checkpointed
from cumulant.solving.driver import Driver, Solution
from cumulant.solving.pausing import finish, while_patient
from cumulant.solving.steps import Solver, Task, Wants, lifted
from cumulant.structure.recognition import recognise

_QUICK_SETUP = 0.02  # seconds: up to this, planning twice costs little


@dataclass(frozen=True, eq=False)
class Solved:
    """`solution` is about `conditioned.source`, except that its certificates are about `conditioned.graph`."""

    conditioned: Conditioned
    solution: Solution
    wants: Wants
    warn: Callable[[str], None]

    @cached_property
    def beliefs(self) -> Beliefs:
        if self.solution.beliefs is not None:
            return self.solution.beliefs()
        self.warn("The run ended before any method had beliefs, so they ignore every interaction.")
        graph = self.conditioned.graph
        marginals = graph.unary_beliefs()
        factors = independent_factor_beliefs(graph, marginals) if self.wants == "factor_beliefs" else None
        return self.conditioned.lift_beliefs(Beliefs(marginals, factors))


def solve_question(
    graph: Graph, evidence: Floats | None, method: Method, wants: Wants, driver: Driver,
    *, share: float = 1.0, headline: bool = True, certificate: bool = False, needed: Ints | None = None,
) -> Solved:  # fmt: skip
    """Run `method` for a `share` of the time left. `evidence` is from `model.evidence.log_likelihoods`.

    With `needed`, only those variables' beliefs mean anything.
    """
    allowance, slack = driver.allowance(share), 0.0
    if certificate or wants == "factor_beliefs":
        graph = graph.expanded("outputs: a number for each entry needs", "Leave that output out.")
    if needed is None and wants == "log_z" and graph.typed is not None and method.may_eliminate:
        needed = np.empty(0, np.int32)
    if needed is not None:
        graph, slack = without_barren(graph, evidence, needed, driver)
    # An edge of weight 0 has a joint belief all the same, which only an elimination that keeps the edge can give.
    keep_idle = wants == "factor_beliefs" and (method.may_eliminate or method.name in ("mini_bucket", "importance"))
    conditioned = condition(
        graph, evidence, keep_idle=keep_idle, memory=allowance.memory, to_propagate=method.name == "bethe"
    )
    if slack:
        conditioned = replace(conditioned, slack=slack)
    task = Task(conditioned.graph, method.options(conditioned), allowance, wants, certificate=certificate)
    if headline and share < 1 and _deserves_all_the_time(method, task, driver):
        allowance = driver.allowance()
        task = replace(task, allowance=allowance)
    steps = lifted(_solver(method, conditioned)(task), conditioned)
    if method.may_eliminate and wants != "factor_beliefs" and not certificate and (recognised := recognise(graph)):
        from cumulant.auto import typed

        steps = typed.before(steps, method.name, task, recognised._replace(slack=recognised.slack + slack), evidence)
    if headline and driver.checkpoints:
        steps = checkpointed(steps, driver.control.journal, driver.kept_seconds)
    solution = driver.solve(steps, allowance, headline=headline)
    return Solved(conditioned, solution, wants, driver.warn)


def _solver(method: Method, conditioned: Conditioned) -> Solver:
    if not isinstance(conditioned, Lowered):
        return method.solver
    from cumulant.auto import typed  # a small exact question starts faster without its solvers

    return partial(typed.solve, conditioned, method.name, method.solver)


def _deserves_all_the_time(method: Method, task: Task, driver: Driver) -> bool:
    """An exact sum takes only what it needs, and leaves the other outputs little to do."""
    if method.name != "auto" or task.certificate or setup_seconds(task.graph) > _QUICK_SETUP:
        return method.name == "exact"
    preparing: Any = prepare(replace(task, allowance=driver.allowance()), share=0.1)
    prepared = finish(while_patient(preparing, lambda: not driver.interruption()))
    return prepared is not None and prepared.fits


def tempered(graph: Graph, beta: Any, path: str = "beta") -> Graph:
    """The graph at a user's `beta`."""
    if isinstance(beta, bool) or not isinstance(beta, int | float) or not math.isfinite(beta):
        raise InvalidRequest(f"{path}: must be a finite number.")
    if abs(beta) > 1:
        logs = graph.unary, graph.plain.tables, np.empty(0) if graph.typed is None else graph.typed.numbers
        unary, tables, typed = (float(np.abs(v).max(initial=0, where=v > -np.inf)) for v in logs)
        if abs(beta) * max(unary, typed, tables * float(np.abs(graph.plain.weights).max(initial=1))) > MAX_LOG_WEIGHT:
            raise InvalidRequest(f"{path}: takes a log-weight past ±{MAX_LOG_WEIGHT:g}. Use a smaller one.")
    return graph.tempered(float(beta))
