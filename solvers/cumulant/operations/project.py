"""The member of a tractable family that is nearest to a model."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from cumulant.duality import projection, statistics
from cumulant.duality.conjugate import Search
from cumulant.errors import BudgetTooSmall, InvalidRequest, ZeroProbability
from cumulant.model import fields, slots
from cumulant.model.graph import Graph
from cumulant.model.model import Model
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats
from cumulant.operations.outputs.notebook import Result
from cumulant.operations.request.entry import operation
from cumulant.operations.request.family import AS_DOCUMENT, AS_NUMBERS, family_of
from cumulant.operations.request.methods import Method
from cumulant.operations.request.question import solve_question
from cumulant.operations.request.side_questions import has_time, intersection, setup_seconds, side_driver
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Budget, Control
from cumulant.solving.diagnostics import Diagnostics
from cumulant.solving.driver import Driver

_SETUPS = 4  # of the stages, none of which can be left out
_HOPELESS = (
    "family: every member that was found gives weight to a state that the model makes impossible, so its KL divergence "
    "is infinite. Use a factor_graph or pairwise family, whose entries can be zero."
)


@dataclass
class ProjectResult(Result):
    kl: Bracket
    log_z: Bracket
    theta: Floats = field(metadata=AS_NUMBERS)
    model: Model = field(metadata=AS_DOCUMENT)
    diagnostics: Diagnostics


@operation
def project(
    model: Model, *, family: Model, budget: Budget | None = None, control: Control | None = None
) -> ProjectResult:
    """The member q of `family` with the least KL(q ‖ p) found, where p is the model."""
    driver = Driver(budget, control)
    if not isinstance(family, Model):
        raise InvalidRequest(f"family: must be a model, not {fields.shown(family)}.")
    model, family = model.expanded("model: a projection needs"), family.expanded("family: a projection needs")
    target = _in_order_of(family, model)
    family_of(family, driver, "family")
    driver.allowance().require(statistics.BYTES_PER_SLOT * slots.count(target), "the projection")
    if (least := _SETUPS * (setup_seconds(target) + setup_seconds(family.graph))) > max(driver.seconds_left(), 0.2):
        detail = f"budget.seconds: a projection of this size takes at least {least:.2g} s. Raise the budget."
        raise BudgetTooSmall(detail, seconds=least)
    try:
        family, means = _freely(target, family, driver)
        search = Search(family_of(family, driver, "family"), means)
        search.run(search.exactly_or_bounded(only_exactly=True), side_driver(driver), 0.25)
        climb = projection.Climb(target, search.family, search.theta)
        starts = [search.theta, np.nan_to_num(statistics.parameters(family), neginf=0.0)][: 1 + _is_tied(family)]
        driver.solve(climb.steps(starts, driver.allowance()), driver.allowance(0.4), headline=False)
    except BudgetTooSmall as error:
        detail = "family: is too wide to sum exactly within the budget. Give it fewer edges, or raise the budget."
        raise BudgetTooSmall(detail, **error.extra) from None
    if climb.hopeless:
        raise InvalidRequest(_HOPELESS)

    climbed, log_z = driver.stop, Bracket()
    if has_time(driver, target, once=True):
        log_z = solve_question(model.graph, None, Method("auto", model), "log_z", driver).solution.bracket
    log_z = intersection(log_z, lower=climb.bound.lower)
    if driver.stop == "exact":
        driver.stop = climbed
    kl, theta = intersection(log_z - climb.bound, lower=0.0), statistics.keeping_zeros(family, climb.theta)
    exact = ["log_z"] * log_z.exact + ["kl"] * kl.exact
    driver.errors |= dict.fromkeys(["theta", "model"])  # a local search, which nothing measures against the best
    nearest = statistics.with_parameters(family, theta)
    return ProjectResult(kl, log_z, statistics.on_scale(family, theta), nearest, driver.diagnostics(exact))


def _is_tied(family: Model) -> bool:
    return family.kind == "exponential_family" or family.shared_table


def _freely(target: Graph, family: Model, driver: Driver) -> tuple[Model, Floats]:
    """Structured mean field on the family's scopes, with nothing tied: the family with its zeros, and its means."""
    graph = projection.joined(target, family.graph)
    tractable = {"name": "mean_field", "tractable": projection.sharing_scopes(graph, target.factor_count)}
    method = Method(tractable, Model("factor_graph", "log", graph, family.names))
    try:
        beliefs = solve_question(graph, None, method, "factor_beliefs", side_driver(driver, 0.3)).beliefs
    except ZeroProbability:
        raise ZeroProbability(
            "No joint state is possible in both the model and the family. Check their zeros."
        ) from None
    assert beliefs.factors is not None
    shares, matrix = (
        np.concatenate([beliefs.variables, beliefs.factors[target.entry_start[-1] :]]),
        statistics.matrix(family),
    )
    if (family.lists_factors or family.kind == "pairwise") and slots.logs(target).min(initial=0) == -math.inf:
        unused = ((shares > 0) @ abs(matrix) == 0) & (matrix.sum(axis=0) > 0) & ((matrix < 0).sum(axis=0) == 0)
        family = statistics.with_parameters(family, np.where(unused, -np.inf, statistics.parameters(family)))
    return family, shares @ matrix


def _in_order_of(family: Model, model: Model) -> Graph:
    """The model's graph, with its variables in the family's order: by name, or by position if either has no names."""
    graph, count = model.graph, model.graph.variable_count
    if family.graph.variable_count != count:
        raise InvalidRequest(f"family: has {family.graph.variable_count} variables, and must have the model's {count}.")
    order = np.arange(count, dtype=np.int32)
    labels = [] if family.names.variables is model.names.variables else list(map(family.names.variable, range(count)))
    both_named = family.names.variables is not None and model.names.variables is not None
    if labels and (both_named or None not in map(model.names.find_variable, labels)):
        order = model.names.resolve_all(labels, "family.variables")
    named = range(count if family.names.states or model.names.states else 1)
    for v in (*np.flatnonzero(graph.states[order] != family.graph.states)[:1], *named[:count]):
        ours, theirs = list(family.names.states_of(v)), list(model.names.states_of(order[v]))
        if len(ours) != len(theirs) or (ours != theirs and set(ours) == set(theirs)):
            name = fields.shown(family.names.variable(v))
            raise InvalidRequest(f"family: the states of {name} must be the model's, in order: {fields.shown(theirs)}.")
    unary, scopes = graph.unary[ragged.positions(graph.state_start, order)], np.argsort(order)[graph.scopes]
    return replace(graph, states=graph.states[order], unary=unary, scopes=scopes.astype(np.int32))
