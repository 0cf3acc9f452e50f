"""The most probable state, and those that come next."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.errors import BudgetTooSmall, InvalidRequest, TooLarge
from cumulant.limits import MAX_ALTERNATIVES, MAX_ANSWER_NUMBERS
from cumulant.maxima import alternatives, assignment, marginal_map, most_probable
from cumulant.model.conditioning import Conditioned, Lowered, condition
from cumulant.model.evidence import Evidence, Likelihoods, log_likelihoods
from cumulant.model.interventions import Interventions, intervened
from cumulant.model.model import Model
from cumulant.numerics.kernels import Ints
from cumulant.operations.outputs.assignment import Assignment
from cumulant.operations.outputs.notebook import Result
from cumulant.operations.outputs.results import optional
from cumulant.operations.request.barren import without_barren
from cumulant.operations.request.entry import operation
from cumulant.operations.request.methods import Method
from cumulant.solving import costs
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Budget, Control
from cumulant.solving.diagnostics import Diagnostics
from cumulant.solving.driver import Driver, Solution
from cumulant.solving.journal import key_of
from cumulant.solving.steps import Allowance, Steps, Task, lifted
from cumulant.structure.locality import is_scattered, localise

_SAVED = "map.best"
_BEST, _RANKING, _SUM = 0.5, 0.7, 0.5  # shares of the time left, in turn, where alternatives are wanted
_BYTES_A_LISTED_STATE = 40


@dataclass
class Alternative:
    assignment: Mapping[str, str]
    log_weight: float
    probability: float | None
    """Given the evidence: the weight over the estimate of Z in `log_z`. Null if there is none."""


@dataclass
class MapResult(Result):
    """`assignment` has at least the weight of `log_weight.lower`. It is None if no possible state was found."""

    assignment: Mapping[str, str] | None
    log_weight: Bracket
    """Brackets the log of the largest weight."""
    diagnostics: Diagnostics
    alternatives: list[Alternative] | None = optional()
    """With `count`: the heaviest states, best first. Proved to be those if `exact_outputs` has this field."""
    log_z: Bracket | None = optional()
    """With `count`: brackets the log of the sum of the weights, under the evidence."""


@operation
def map(
    model: Model,
    *,
    evidence: Evidence | None = None,
    likelihoods: Likelihoods | None = None,
    interventions: Interventions | None = None,
    query: Sequence[str] | None = None,
    count: int | None = None,
    budget: Budget | None = None,
    control: Control | None = None,
) -> MapResult:
    """The joint state of largest weight. With `query`, that of those variables with all others summed out.

    With `count`, also that many of the heaviest.
    """
    control = control or Control()
    # An interrupted run's lower bound counts only with the state that earned it, which is in the journal.
    driver = Driver(budget, replace(control, known=Bracket(upper=control.known.upper)))
    driver.saves_all_it_earns, model = True, intervened(model, interventions)
    everything = np.arange(model.graph.variable_count, dtype=np.int32)
    variables = everything if query is None else model.names.resolve_all(query, "query")
    _reserve(driver, count, len(variables), len(everything))
    observed = log_likelihoods(model, evidence, likelihoods)
    graph, slack = model.graph, 0.0
    if query is not None and graph.typed is not None:
        graph, slack = without_barren(graph, observed, variables, driver)
    conditioned = replace(condition(graph, observed, memory=driver.allowance().memory, to_maximise=True), slack=slack)
    search, allowance = _Search(model, conditioned, variables), driver.allowance(_BEST if count else 1.0)
    solution = driver.solve(lifted(search.best(allowance), conditioned), allowance)

    state = solution.extras.get("assignment")
    if state is None:
        driver.warn("No possible state was found in the time, and none was ruled out. Raise the budget.")
    elif not solution.bracket.exact:
        driver.errors["assignment"] = None
    result = MapResult(None if state is None else search.named(state), solution.bracket, driver.diagnostics())
    exact_outputs = ["assignment", "log_weight"] * solution.bracket.exact
    if count:
        exact_outputs += ["alternatives"] * search.add_alternatives(result, solution, count, driver)
    return replace(result, diagnostics=driver.diagnostics(exact_outputs))


def _reserve(driver: Driver, count: int | None, named: int, variables: int) -> None:
    if count is not None and (type(count) is not int or not 1 <= count <= MAX_ALTERNATIVES):
        raise InvalidRequest(f"count: must be a whole number from 1 to {MAX_ALTERNATIVES:,}.")
    listed = (count or 0) * variables
    if listed > MAX_ANSWER_NUMBERS:
        raise TooLarge(f"count: the alternatives have {listed:,} states, and the limit is {MAX_ANSWER_NUMBERS:,}.")
    driver.allowance().require(_BYTES_A_LISTED_STATE * listed, "listing the alternatives")
    driver.held = _BYTES_A_LISTED_STATE * listed
    driver.reserve = min(4 * costs.WRITTEN_NUMBER * named * (1 + (count or 0)), driver.budget.seconds / 2)


class _Search:
    def __init__(self, model: Model, conditioned: Conditioned, variables: Ints) -> None:
        self._names, self._conditioned, self._variables = model.names, conditioned, variables
        self._graph, self._maximised = conditioned.graph, conditioned.maximised(variables)
        self._order: Ints = np.arange(self._graph.variable_count, dtype=np.int32)
        self._solver = Method(None, model).solver
        if self._maximised.all() and is_scattered(self._graph):
            renumbered = localise(self._graph)
            self._graph, self._order = renumbered.graph, renumbered.variables

    def named(self, state: Ints) -> Assignment:
        row = np.empty_like(state)
        row[self._order] = state
        return Assignment(self._names, self._variables, self._conditioned.lift_rows(row[None])[0, self._variables])

    def best(self, allowance: Allowance) -> Steps:
        """Starts from the state that an interrupted run saved, and saves each better one before it is reported."""
        graph, journal = self._graph, allowance.journal
        layout = key_of(_SAVED, {"states": graph.states, "scopes": graph.scopes}) if journal.keeps else ""
        saved = journal.load(_SAVED)
        start = (float(saved["lower"]), np.array(saved["state"])) if saved and saved["layout"] == layout else None
        if self._maximised.all():
            steps = self._jointly(allowance, start[1] if start else None)
        elif (explanation := self._explanation()) is not None:
            steps = explanation.steps(allowance, start[1] if start else None)
        else:
            steps = marginal_map.maximise(graph, self._maximised, self._solver, allowance, start)
        with closing(steps):
            for step in steps:
                if "assignment" in step.extras:
                    journal.save(_SAVED, {"state": step.extras["assignment"], "lower": step.lower, "layout": layout})
                yield step

    def _jointly(self, allowance: Allowance, start: Ints | None) -> Steps:
        lowered = self._conditioned
        for step in assignment.maximise(lowered, allowance) if isinstance(lowered, Lowered) else ():
            if "assignment" in step.extras:
                step = replace(step, extras={"assignment": (start := step.extras["assignment"][self._order])})
            yield step
            if step.converged:
                return
        yield from most_probable.maximise(self._graph, allowance, start, _upper_bounds)

    def _explanation(self) -> Any:
        """Of a two-layer noisy-OR network, if only hidden variables are to be summed."""
        lowered = self._conditioned
        if not isinstance(lowered, Lowered) or not self._maximised[: lowered.visible.graph.variable_count].all():
            return None
        from cumulant.methods.diagnosis.explanation import Explanation, Network  # it loads SciPy

        return (network := Network.of(lowered)) and Explanation(network, len(self._maximised))

    def add_alternatives(self, result: MapResult, best: Solution, count: int, driver: Driver) -> bool:
        """Whether they are proved to be the heaviest."""
        ranking, bracket = alternatives.Ranking(self._graph, self._maximised, count), best.bracket
        if "assignment" in best.extras:
            ranking.start(best.extras["assignment"], bracket)
        if ranking.states and driver.stop != "cancelled":
            allowance = driver.allowance(_RANKING)
            driver.solve(alternatives.rank(ranking, self._solver, allowance), allowance, headline=False)
        result.log_z = self._log_z(driver) if ranking.states else Bracket()
        total = result.log_z.estimate
        result.alternatives = [
            Alternative(self.named(state), value, None if total is None else math.exp(min(value - total, 0.0)))
            for value, state in ranking.states
        ]
        if ranking.states and ranking.states[0].state is not best.extras["assignment"]:  # overtaken
            result.assignment = result.alternatives[0].assignment
            lower = ranking.lower - self._conditioned.margin(ranking.lower)
            result.log_weight = replace(bracket, lower=lower, estimate=ranking.states[0].log_weight)
        if not ranking.is_proved:
            driver.errors["alternatives"] = None
            driver.warn("The alternatives are the heaviest states found, and heavier ones may exist. Raise the budget.")
        return ranking.is_proved

    def _log_z(self, driver: Driver) -> Bracket:
        allowance = driver.allowance(_SUM)
        with suppress(BudgetTooSmall):
            if driver.stop != "cancelled":
                steps = self._solver(Task(self._graph, allowance=allowance, wants="log_z"))
                return driver.solve(lifted(steps, self._conditioned), allowance, headline=False).bracket
        return Bracket()


def _upper_bounds(task: Task) -> Steps:
    from cumulant.auto import portfolio  # a small question starts faster without its solvers

    return portfolio.lane("upper", task)
