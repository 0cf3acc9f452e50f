"""Maximum likelihood, from rows of data."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.duality import pseudo_likelihood
from cumulant.errors import InvalidModel, InvalidRequest
from cumulant.model import networks, slots
from cumulant.model.model import Model
from cumulant.operations.fitting.complete import fit_complete
from cumulant.operations.fitting.data import read
from cumulant.operations.fitting.gaps import fit_marginal, fit_network
from cumulant.operations.fitting.result import FitResult
from cumulant.operations.request.entry import operation
from cumulant.operations.request.family import make_room
from cumulant.operations.request.rows import Rows
from cumulant.solving.budget import Budget, Control
from cumulant.solving.driver import Driver

__all__ = ["FitResult", "fit"]

_LARGEST = 1e100
_AS_TABLES = "Noisy factors are fitted as full tables here. To keep them, send a bayesian_network, with no l2."


@operation
def fit(
    model: Model,
    *,
    data: Any,
    l2: float = 0.0,
    pseudo_count: float = 0.0,
    budget: Budget | None = None,
    control: Control | None = None,
) -> FitResult:
    """The member of the model's family under which what the rows observe is the most likely.

    `data` is a list of {variable: state}, a DataFrame, or {"variables", "rows"} with states' positions. A network adds
    `pseudo_count` to each entry's count. Any other kind takes (l2 / 2) |θ|² off the mean, θ being on the log scale.
    """
    driver, kind = Driver(budget, control), model.kind
    for name, value in (("l2", l2), ("pseudo_count", pseudo_count)):
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= _LARGEST:
            raise InvalidRequest(f"{name}: must be a number from 0 to {_LARGEST:g}.")
    is_noisy = model.graph.typed is not None and model.graph.typed.is_noisy.any()
    if is_noisy and model.scale == "potential" and not l2:
        with suppress(InvalidModel):
            model = networks.checked(model)
    is_network = model.kind == "bayesian_network"
    if l2 if is_network else pseudo_count:
        wrong, right = ("l2", "pseudo_count, such as 1") if is_network else ("pseudo_count", "l2")
        raise InvalidRequest(f"{wrong}: is not for the kind {model.kind}, whose fit is smoothed by {right}.")
    rows = Rows(model.names, data)
    driver.warnings += rows.warnings
    if is_network:
        result = fit_network(model, rows, float(pseudo_count), driver).with_errors()
        return replace(result, model=result.model and replace(result.model, kind=kind))
    driver.warnings += [_AS_TABLES] * bool(is_noisy)
    model = model.expanded("model: a parameter for each entry needs")
    make_room(model, driver)
    graph = model.graph
    found, some_rows = read(model, graph, rows, driver, pseudo_likelihood.affordable_rows(graph, driver.allowance()))
    if len(found.partial):
        return fit_marginal(model, found, float(l2), rows.path, driver).with_errors()
    taken = np.ascontiguousarray(slots.taken(graph, some_rows).T)
    return fit_complete(model, found, taken, float(l2), driver).with_errors()
