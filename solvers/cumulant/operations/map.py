"""The most probable state."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import orjson

from cumulant.maxima import marginal_map, most_probable
from cumulant.model.conditioning import condition
from cumulant.model.evidence import Evidence, Likelihoods, log_likelihoods
from cumulant.model.interventions import Interventions, intervened
from cumulant.model.model import Model
from cumulant.model.names import Names
from cumulant.numerics.kernels import Ints
from cumulant.operations.outputs.belief_table import GAP, fill
from cumulant.operations.outputs.notebook import Result
from cumulant.operations.request.entry import operation
from cumulant.operations.request.methods import Method
from cumulant.solving import costs
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Budget, Control
from cumulant.solving.diagnostics import Diagnostics
from cumulant.solving.driver import Driver
from cumulant.solving.steps import lifted
from cumulant.structure.locality import is_scattered, localise


class Assignment(Mapping[str, str]):
    """`{variable: state}`. `positions` has the same states as an array, in the order of `variables`."""

    def __init__(self, names: Names, variables: Ints, positions: Ints) -> None:
        self._names, self.variables, self.positions = names, variables, positions

    def __len__(self) -> int:
        return len(self.variables)

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __getitem__(self, name: str) -> str:
        return self._named[name]

    def __repr__(self) -> str:
        return repr(self._named) if len(self) <= 1000 else f"<Assignment of {len(self)} variables>"

    def json(self) -> bytes:
        names = self._names
        if names.variables is not None or names.states is not None or not len(self):
            return orjson.dumps(self._named)
        members = [b'"%b":%b' % (GAP, orjson.dumps(label)) for label in names.states_of(int(names.counts.argmax()))]
        return fill(b"{%b}" % b",".join([members[state] for state in self.positions.tolist()]), self.variables)

    @cached_property
    def _named(self) -> dict[str, str]:
        names, pairs = self._names, zip(self.variables.tolist(), self.positions.tolist(), strict=True)
        if names.states is None and names.common_states is None:
            return {names.variable(variable): str(state) for variable, state in pairs}
        return {names.variable(variable): names.states_of(variable)[state] for variable, state in pairs}


@dataclass
class MapResult(Result):
    """`assignment` has at least the weight of `log_weight.lower`. It is None if no possible state was found."""

    assignment: Mapping[str, str] | None
    log_weight: Bracket
    """Brackets the log of the largest weight."""
    diagnostics: Diagnostics


@operation
def map(
    model: Model,
    *,
    evidence: Evidence | None = None,
    likelihoods: Likelihoods | None = None,
    interventions: Interventions | None = None,
    query: Sequence[str] | None = None,
    budget: Budget | None = None,
    control: Control | None = None,
) -> MapResult:
    """The joint state of largest weight. With `query`, that of those variables with all others summed out."""
    driver, model = Driver(budget, control), intervened(model, interventions)
    driver.saves_all_it_earns = True
    everything = np.arange(model.graph.variable_count, dtype=np.int32)
    variables = everything if query is None else model.names.resolve_all(query, "query")
    driver.reserve = min(4 * costs.WRITTEN_NUMBER * len(variables), driver.budget.seconds / 2)
    observed = log_likelihoods(model, evidence, likelihoods)
    conditioned = condition(model.graph, observed, memory=driver.allowance().memory, to_maximise=True)
    graph, maximised = conditioned.graph, conditioned.maximised(variables)

    order = np.arange(graph.variable_count, dtype=np.int32)
    if maximised.all():
        if is_scattered(graph):
            renumbered = localise(graph)
            graph, order = renumbered.graph, renumbered.variables
        steps = most_probable.maximise(graph, driver.allowance())
    else:
        steps = marginal_map.maximise(graph, maximised, Method(None, model).solver, driver.allowance())
    solution = driver.solve(lifted(steps, conditioned))

    assignment = None
    if "assignment" in solution.extras:
        state = np.empty(graph.variable_count, np.int32)
        state[order] = solution.extras["assignment"]
        assignment = Assignment(model.names, variables, conditioned.lift_rows(state[None])[0, variables])
    if solution.bracket.lower == -math.inf:
        driver.warn("No possible state was found in the time, and none was ruled out. Raise the budget.")
    exact_outputs = ["assignment", "log_weight"] if solution.bracket.exact else []
    return MapResult(assignment, solution.bracket, driver.diagnostics(exact_outputs))
