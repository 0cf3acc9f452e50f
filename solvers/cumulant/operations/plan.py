"""What an exact run would cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.exact import solver
from cumulant.exact.planning.needs import Needs
from cumulant.model.conditioning import Conditioned, Lowered, condition
from cumulant.model.evidence import Evidence, Likelihoods, log_likelihoods
from cumulant.model.interventions import Interventions, intervened
from cumulant.model.model import Model
from cumulant.operations.outputs.asked import Output, checked_outputs, wants_of
from cumulant.operations.outputs.notebook import Result
from cumulant.operations.request.barren import without_barren
from cumulant.operations.request.entry import operation
from cumulant.solving.budget import Budget, Control
from cumulant.solving.diagnostics import Diagnostics
from cumulant.solving.driver import Driver
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Task

_RIVAL_SHARE = 0.05  # of the time, for finding an elimination where a trellis fits


@dataclass
class PlanResult(Result):
    """What an exact run would cost."""

    width: int
    memory_mb: float
    seconds: float
    exact_fits: bool
    workers: int
    """The processes that run jobs. In the library, 1."""
    job_seconds: float
    """What the run would take as a job on all of them, if they were free."""
    diagnostics: Diagnostics


@operation
def plan(
    model: Model,
    *,
    evidence: Evidence | None = None,
    likelihoods: Likelihoods | None = None,
    interventions: Interventions | None = None,
    outputs: Sequence[Output] = ("beliefs",),
    budget: Budget | None = None,
    control: Control | None = None,
) -> PlanResult:
    """Plan `infer` with the method `exact` and the same fields. `seconds` includes the planning, as the run would."""
    driver, model = Driver(budget, control), intervened(model, interventions)
    wants = wants_of(checked_outputs(outputs), model.graph, math.inf)
    allowance = replace(
        driver.allowance(), seconds_left=lambda: 0.0 if driver.interruption() else driver.seconds_left()
    )
    observed = log_likelihoods(model, evidence, likelihoods)
    graph = model.graph
    if wants == "log_z" and graph.typed is not None:
        graph, _ = without_barren(graph, observed, np.empty(0, np.int32), driver)
    conditioned = condition(graph, observed, keep_idle=wants == "factor_beliefs", memory=allowance.memory)
    trellis = _trellis_needs(conditioned, wants != "log_z")
    task = Task(conditioned.graph, allowance=allowance, wants=wants)
    preparing: Any = (
        solver.prepare(task, _RIVAL_SHARE) if trellis and trellis.within(allowance) else solver.prepare(task)
    )
    prepared = finish(preparing)
    needs, fits, planned = prepared.needs, prepared.fits, driver.elapsed()
    workers = allowance.journal.workers
    if trellis and (not trellis.within(allowance), trellis.seconds) < (not fits, needs.seconds):
        needs, fits, as_job = trellis, trellis.within(allowance), trellis.seconds
    else:
        as_job = finish(prepared.seconds_as_job(workers)) if workers.count > 1 else needs.seconds
    driver.stop = driver.interruption() or "converged"
    return PlanResult(
        needs.width, needs.memory / 2**20, needs.seconds + planned, fits, workers.count, as_job + planned,
        driver.diagnostics(),
    )  # fmt: skip


def _trellis_needs(conditioned: Conditioned, wants_beliefs: bool) -> Needs | None:
    if not isinstance(conditioned, Lowered):
        return None
    from cumulant.auto import typed  # a small question starts faster without its solvers

    return typed.trellis_needs(conditioned, wants_beliefs)
