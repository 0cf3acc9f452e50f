"""What `conjugate`, `fit` and `project` share: a model as a family, and parameters as an answer."""

import numpy as np

from cumulant.duality import statistics
from cumulant.duality.dual import Family
from cumulant.errors import TooLarge
from cumulant.formats import document
from cumulant.limits import MAX_ANSWER_NUMBERS
from cumulant.model import slots
from cumulant.model.conditioning import condition
from cumulant.model.model import Model
from cumulant.numerics import rounding
from cumulant.numerics.kernels import Floats
from cumulant.operations.request.methods import Method
from cumulant.operations.request.question import solve_question
from cumulant.operations.request.side_questions import has_time, require_time, side_driver
from cumulant.solving import costs
from cumulant.solving.bracket import Bracket
from cumulant.solving.driver import Driver

_PASSES = 4  # over the statistics, before a search among them can first pause
# How a result's fields are written. An impossible entry of θ is "inf" or "-inf", as it is in a model.
AS_NUMBERS, AS_DOCUMENT = {"write": document.spelled}, {"write": document.to_dict}


def family_of(model: Model, driver: Driver, path: str = "model") -> Family:
    make_room(model, driver, path)
    graph = model.graph
    tables = graph.variable_count + graph.factor_count
    needed = _PASSES * (costs.NUMPY_ENTRY * slots.count(graph) + costs.SORTED_ITEM * tables)
    require_time(needed, driver, f"setting up the statistics of the {path}")
    return Family.of(model, condition(model.graph, keep_idle=True, memory=driver.allowance().memory))


def make_room(model: Model, driver: Driver, path: str = "model") -> None:
    """Refuses a family that is too large, and keeps back the time to write its parameters."""
    count, allowance = slots.statistic_count(model), driver.allowance()
    if count > MAX_ANSWER_NUMBERS:
        raise TooLarge(f"{path}: has {count:,} statistics, and the limit for an answer is {MAX_ANSWER_NUMBERS:,}.")
    allowance.require(statistics.BYTES_PER_SLOT * slots.count(model.graph), f"listing the statistics of the {path}")
    named = model.graph.factor_count * (model.kind not in ("ising", "pairwise"))
    driver.reserve = min(3 * count * costs.WRITTEN_NUMBER + named * costs.PYTHON_ITEM, driver.budget.seconds / 2)


def log_z_of(model: Model, driver: Driver, share: float = 1.0) -> Bracket:
    """By `auto`, in a share of the time that is left. It stays out of the request's own runs."""
    if not has_time(driver, model.graph, once=True):
        return Bracket()
    side = side_driver(driver, share, driver.budget.gap, memory=0.5)  # the family is still held
    return solve_question(model.graph, None, Method("auto", model), "log_z", side).solution.bracket


def product(theta: Floats, means: Floats) -> Bracket:
    """θ·μ, where an impossible entry has the mean 0."""
    terms = np.where(theta > -np.inf, theta, 0.0) * means
    value, margin = float(terms.sum()), 64 * rounding.EPSILON * float(np.abs(terms).sum())
    return Bracket(value - margin, value + margin, value, exact=True)
