"""From means to their entropy and their parameters."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cumulant.duality import statistics
from cumulant.duality.conjugate import Realizable, Search
from cumulant.duality.dual import TOLERANCE
from cumulant.errors import InvalidRequest
from cumulant.limits import MAX_LOG_WEIGHT
from cumulant.model import fields, slots
from cumulant.model.graph import Graph
from cumulant.model.model import Model
from cumulant.numerics.kernels import Floats
from cumulant.operations.outputs.notebook import Result
from cumulant.operations.request.entry import operation
from cumulant.operations.request.family import AS_NUMBERS, family_of, log_z_of, product
from cumulant.operations.request.methods import Method, MethodSpec
from cumulant.operations.request.side_questions import side_driver
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Budget, Control
from cumulant.solving.diagnostics import Diagnostics
from cumulant.solving.driver import Driver, Solution
from cumulant.solving.options import Options
from cumulant.solving.steps import Task

_RELAXATIONS = ("trw", "decomposition", "bethe")
_LOG_Z_SHARE = 0.2  # of the time, for the model's own log Z


@dataclass
class ConjugateResult(Result):
    realizable: Realizable
    entropy: Bracket | None
    theta: Floats | None = field(metadata=AS_NUMBERS)
    """On the model's scale. Null on the boundary and outside."""
    separating_direction: Floats | None
    """Outside: a d with d·means > d·T(x) for every possible x."""
    fenchel_young_gap: float | None
    """log Z − θ·means − entropy, for the model's own θ."""
    fenchel_young_bounds: Bracket | None
    diagnostics: Diagnostics


@operation
def conjugate(
    model: Model,
    *,
    means: Any,
    method: MethodSpec | None = None,
    budget: Budget | None = None,
    control: Control | None = None,
) -> ConjugateResult:
    """The largest entropy of a distribution with these means of the model's statistics, and its parameters.

    With the `method` "trw", "decomposition" or "bethe", it is that approximation's entropy, over its larger domain.
    """
    driver = Driver(budget, control)
    model = model.expanded("model: a mean for each entry needs")
    chosen = Method(method, model)
    if not chosen.may_eliminate and chosen.name not in _RELAXATIONS:
        raise InvalidRequest(
            f"method.name: must be one of {', '.join(_RELAXATIONS)}, or left out for the true entropy."
        )
    target = fields.vector(means, "means", slots.statistic_count(model), "statistic", InvalidRequest)
    fields.refuse(abs(target) > MAX_LOG_WEIGHT, target, "means", f"must lie within ±{MAX_LOG_WEIGHT:g}", InvalidRequest)
    search = Search(family_of(model, driver), target)
    if chosen.may_eliminate:
        search.run(search.exactly_or_bounded(only_exactly=chosen.name == "exact"), driver, 1 - _LOG_Z_SHARE)
        log_z = Bracket() if search.realizable == "outside" else log_z_of(model, driver)
    else:
        log_z = _relaxed(search, chosen, driver)

    if search.realizable == "outside":
        return ConjugateResult("outside", None, None, search.direction, None, None, driver.diagnostics(["realizable"]))
    if search.realizable == "unknown":
        driver.warn(_why_unknown(search, chosen))
    gap = log_z - product(statistics.parameters(model), target) - search.entropy
    if chosen.name != "bethe":  # the gap of a convex function is never negative
        gap = replace(gap, lower=max(gap.lower, 0.0), upper=max(gap.upper, 0.0))
    theta = statistics.on_scale(model, statistics.keeping_zeros(model, search.theta))
    exact = ["realizable", "entropy", "theta"] * (search.entropy.exact and search.realizable != "unknown")
    if not exact and search.realizable != "boundary":
        driver.errors["theta"] = None
    if not gap.exact:
        driver.errors["fenchel_young_gap"] = gap.error
    return ConjugateResult(
        search.realizable, search.entropy, None if search.realizable == "boundary" else theta, None, gap.estimate, gap,
        driver.diagnostics(exact + ["fenchel_young_gap"] * gap.exact),
    )  # fmt: skip


def _relaxed(search: Search, method: Method, driver: Driver) -> Bracket:
    """The method runs on the model first, which settles its weights or its pieces. Returns the value that it gave."""
    family = search.family
    graph, options = family.conditioned.graph, method.options(family.conditioned)
    if options.tolerance is None:
        options = replace(options, tolerance=TOLERANCE)

    def run(graph: Graph, options: Options, share: float) -> Solution:
        side = side_driver(driver, share)
        solution = side.solve(method.solver(Task(graph, options, side.allowance(), "log_z")))
        for warning in side.warnings:
            driver.warn(warning)
        return solution

    own = run(graph, options, _LOG_Z_SHARE)
    rho = np.ones(graph.factor_count) if method.name == "bethe" else own.extras.get("rho")
    if method.name == "decomposition":
        search.run(search.of_pieces(options.pieces), driver, 1.0)
    elif rho is not None:
        search.run(search.of_counting_numbers(rho, method.name), driver, 1 - _LOG_Z_SHARE * (method.name == "trw"))
    else:
        driver.stop = own.stop
    if method.name == "trw" and rho is not None and search.realizable != "outside":
        # U(θ) − θ·μ is a proof at any θ, whether or not the search converged.
        upper = run(family.graph_at(search.theta), replace(options, rho=rho), 1.0).bracket.upper
        bound = Bracket(upper=upper + family.margin(search.theta)) - product(search.theta, search.means)
        search.entropy = Bracket(upper=bound.upper, estimate=search.entropy.estimate)
    return Bracket(estimate=own.bracket.upper if own.bracket.upper < math.inf else own.bracket.estimate)


def _why_unknown(search: Search, method: Method) -> str:
    if method.may_eliminate and not search.tractable:
        return (
            "The model is too wide to tell whether the means are realizable. If they are, entropy.upper bounds their "
            "entropy. theta gives that bound, and does not give the means."
        )
    return "The search ended before it could tell where the means lie, and theta is where it was. Raise the budget."
