"""Joint states drawn from the model."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.errors import BudgetTooSmall, InvalidRequest, TooLarge
from cumulant.exact import decode
from cumulant.exact.search import solver as search
from cumulant.exact.trellis import matchings
from cumulant.limits import MAX_ANSWER_NUMBERS
from cumulant.model.conditioning import Conditioned, Lowered
from cumulant.model.evidence import Evidence, Likelihoods, log_likelihoods
from cumulant.model.interventions import Interventions, intervened
from cumulant.model.leaves import Ancestral, condition_to_sample
from cumulant.model.model import Model
from cumulant.numerics.kernels import Floats, IntRows
from cumulant.operations.outputs.notebook import Result
from cumulant.operations.outputs.results import optional
from cumulant.operations.request.entry import operation
from cumulant.operations.request.methods import COUNTS
from cumulant.sampling.drawing import Drawing
from cumulant.sampling.solver import METHOD
from cumulant.solving import costs
from cumulant.solving.budget import Budget, Control
from cumulant.solving.diagnostics import Diagnostics
from cumulant.solving.driver import Driver
from cumulant.solving.options import Options
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Allowance, Step, Steps, Task

_BYTES_PER_NUMBER = 24
_BATCH_SHARE = 0.15  # of the time, for one batch of exact rows: each sums the graph again, and a late one is lost
_NOMINAL_SHARE = 0.35  # of the time, for Monte Carlo: with more, a slow machine would be cut short and give other rows
_FEW = 0.1  # of the rows' number, below which their worth gets a warning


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
    """`count` rows of states' positions. The same request gives the same rows, unless the time ends first."""
    driver, model = Driver(budget, control), intervened(model, interventions)
    _check("count", count, 1)
    _check("seed", seed, 0)
    numbers = count * max(model.graph.variable_count, 1)
    if numbers > MAX_ANSWER_NUMBERS:
        raise TooLarge(f"count: the samples have {numbers:,} numbers, and the limit is {MAX_ANSWER_NUMBERS:,}.")
    driver.allowance().require(_BYTES_PER_NUMBER * numbers, "the samples")
    driver.reserve = min(costs.SWEPT_ENTRY * numbers, driver.budget.seconds / 2)
    observed = log_likelihoods(model, evidence, likelihoods)
    conditioned = condition_to_sample(model.graph, observed, seed, driver.allowance().memory)

    rows = _Rows(conditioned, count, seed, driver)
    driver.solve(rows.steps(), headline=False)
    result = rows.result()
    if len(result.samples) < count and driver.stop != "cancelled":
        if not len(result.samples):
            raise BudgetTooSmall("budget.seconds: no sample was ready in time. Raise it.")
        driver.warn(f"count: only {len(result.samples):,} of the {count:,} samples were ready. Raise budget.seconds.")
    return result


def _check(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= COUNTS["seed"][1]:
        raise InvalidRequest(f"{name}: must be a whole number from {least} to {COUNTS['seed'][1]}.")


class _Rows:
    """Every choice goes by the budget as it was given, and not by what is left of it."""

    def __init__(self, conditioned: Conditioned, count: int, seed: int, driver: Driver) -> None:
        self._conditioned, self._count, self._seed, self._driver = conditioned, count, seed, driver
        self._exact: list[IntRows] = []
        self._drawing: Drawing | None = None

    def steps(self) -> Steps:
        graph, count, seconds = self._conditioned.graph, self._count, self._driver.budget.seconds
        allowance = Allowance(self._driver.allowance().memory, self._driver.control.threads, lambda: seconds / 2)
        core = self._conditioned.core if isinstance(self._conditioned, Ancestral) else self._conditioned
        draw = (yield from as_steps(matchings.sampler(core, allowance))) if isinstance(core, Lowered) else None
        try:
            yield from self._draw_exactly(draw or (lambda some, random: decode.sample(graph, some, random, allowance)))
        except BudgetTooSmall:
            memory = allowance.memory - _BYTES_PER_NUMBER * count * graph.variable_count / 2
            allowance = replace(allowance, memory=memory)
            if not self._exact and (draw := (yield from search.sampler(graph, allowance))):
                yield from self._draw_exactly(draw)
            if not self._exact:
                allowance = replace(allowance, seconds_left=lambda: _NOMINAL_SHARE * seconds)
                self._drawing = Drawing(Task(graph, Options(seed=self._seed), allowance), count)
                yield from self._drawing.steps()
        yield Step(METHOD if self._drawing else "exact", exact=not self._drawing, converged=True)

    def _draw_exactly(self, draw: search.Draw) -> Steps:
        random, seconds = np.random.default_rng(self._seed), self._driver.budget.seconds
        batch = math.ceil(
            _BATCH_SHARE * min(seconds, 1e9) / costs.SWEPT_ENTRY / (self._conditioned.source.variable_count + 1)
        )
        batch = min(max(batch, 1), self._count)
        for first in range(0, self._count, batch):
            rows = yield from draw(min(batch, self._count - first), random)
            self._exact.append(self._conditioned.lift_rows(rows))

    def result(self) -> SampleResult:
        driver, source = self._driver, self._conditioned.source
        if self._exact:
            rows = self._exact[0] if len(self._exact) == 1 else np.concatenate(self._exact)
            return SampleResult(rows, True, driver.diagnostics(["samples"]))
        driver.errors["samples"] = None
        if self._drawing is None or (drawn := self._drawing.drawn()) is None:
            return SampleResult(np.empty((0, source.variable_count), np.int32), False, driver.diagnostics())
        driver.sources["samples"] = METHOD
        if drawn.worth is None:
            driver.warn("The samples are possible states, but how well they follow the model is unknown.")
        elif drawn.worth < _FEW * len(drawn.rows):
            driver.warn(f"The {len(drawn.rows):,} samples may be worth as few as {drawn.worth:,.0f} exact ones.")
        return SampleResult(self._conditioned.lift_rows(drawn.rows), False, driver.diagnostics(), drawn.log_weights)
