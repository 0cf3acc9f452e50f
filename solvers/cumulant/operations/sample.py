"""Joint states drawn from the model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.errors import BudgetTooSmall, InvalidRequest, TooLarge
from cumulant.exact import decode
from cumulant.limits import MAX_ANSWER_NUMBERS
from cumulant.model.conditioning import Conditioned, condition
from cumulant.model.evidence import Evidence, Likelihoods, log_likelihoods
from cumulant.model.interventions import Interventions, intervened
from cumulant.model.model import Model
from cumulant.numerics.kernels import Floats, IntRows
from cumulant.operations.outputs.notebook import Result
from cumulant.operations.outputs.results import optional
from cumulant.operations.request.entry import operation
from cumulant.operations.request.methods import COUNTS
from cumulant.sampling.samplers import choose_sampler, effective_count
from cumulant.solving import costs
from cumulant.solving.budget import Budget, Control
from cumulant.solving.diagnostics import Diagnostics
from cumulant.solving.driver import Driver
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Allowance, Step, Steps

_BYTES_PER_NUMBER = 24
_NUMBERS_PER_STEP = 1_000_000


@dataclass
class SampleResult(Result):
    """Unless they are `exact`, the samples have importance weights, whose mean estimates Z."""

    samples: IntRows
    """Rows of states' positions."""
    exact: bool
    diagnostics: Diagnostics
    log_weights: Floats | None = optional()


@operation
def sample(
    model: Model,
    *,
    evidence: Evidence | None = None,
    likelihoods: Likelihoods | None = None,
    interventions: Interventions | None = None,
    count: int = 1,
    seed: int = 0,
    budget: Budget | None = None,
    control: Control | None = None,
) -> SampleResult:
    """`count` rows of states' positions. The same request gives the same rows, or `BudgetTooSmall`, but never fewer."""
    driver, model = Driver(budget, control), intervened(model, interventions)
    _check("count", count, 1)
    _check("seed", seed, 0)
    numbers = count * max(model.graph.variable_count, 1)
    if numbers > MAX_ANSWER_NUMBERS:
        raise TooLarge(f"count: the samples have {numbers:,} numbers, and the limit is {MAX_ANSWER_NUMBERS:,}.")
    driver.allowance().require(_BYTES_PER_NUMBER * numbers, "the samples")
    driver.reserve = min(costs.SWEPT_ENTRY * numbers, driver.budget.seconds / 2)
    observed = log_likelihoods(model, evidence, likelihoods)
    conditioned = condition(model.graph, observed, memory=driver.allowance().memory)

    found = driver.solve(_draw(conditioned, count, seed, driver), headline=False).extras
    if "rows" not in found:
        if driver.stop != "cancelled":
            raise BudgetTooSmall("budget.seconds: the samples were not ready in time. Raise it, or lower count.")
        return SampleResult(np.empty((0, model.graph.variable_count), np.int32), False, driver.diagnostics())
    log_weights = found.get("log_weights")
    if log_weights is None:
        return SampleResult(found["rows"], True, driver.diagnostics(["samples"]))
    effective = effective_count(log_weights)
    if not effective:
        driver.warn("Every sample is an impossible state, of weight 0. Raise the budget or count.")
    elif effective < count / 10:
        driver.warn(f"The weights are uneven: the {count:,} samples are worth about {effective:.3g} exact ones.")
    return SampleResult(found["rows"], False, driver.diagnostics(), log_weights)


def _check(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= COUNTS["seed"][1]:
        raise InvalidRequest(f"{name}: must be a whole number from {least} to {COUNTS['seed'][1]}.")


def _draw(conditioned: Conditioned, count: int, seed: int, driver: Driver) -> Steps:
    # Whether exact draws fit is judged by the budget as it was given, and not by what is left of it.
    seconds = driver.budget.seconds
    allowance = Allowance(driver.allowance().memory, driver.control.threads, lambda: seconds / 2)
    try:
        rows = yield from decode.sample(conditioned.graph, count, np.random.default_rng(seed), allowance)
        found = {"rows": conditioned.lift_rows(rows)}
    except BudgetTooSmall:
        found = yield from as_steps(_weighted(conditioned, count, np.random.default_rng(seed), allowance), "importance")
    yield Step(
        "importance" if "log_weights" in found else "exact",
        exact="log_weights" not in found,
        converged=True,
        extras=found,
    )


def _weighted(
    conditioned: Conditioned, count: int, random: np.random.Generator, allowance: Allowance
) -> Pausing[dict[str, Any]]:
    source = conditioned.source
    memory = allowance.memory - _BYTES_PER_NUMBER * count * source.variable_count / 2
    draw = yield from choose_sampler(conditioned.graph, count, random, replace(allowance, memory=memory))
    rows, log_weights = np.empty((count, source.variable_count), np.int32), np.empty(count)
    step = 1 + _NUMBERS_PER_STEP // (source.variable_count + len(source.scopes) + 1)
    for first in range(0, count, step):
        drawn, log_weights[first : first + step] = yield from draw(min(step, count - first))
        rows[first : first + step] = conditioned.lift_rows(drawn)
    return {"rows": rows, "log_weights": log_weights}
