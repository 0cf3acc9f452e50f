"""Maximum likelihood from complete rows: the conjugate at their means."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cumulant.duality import pseudo_likelihood, statistics
from cumulant.duality.conjugate import Realizable, Search
from cumulant.errors import BudgetTooSmall, InvalidRequest, TooLarge
from cumulant.model import slots
from cumulant.model.model import Model
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats, LongRows
from cumulant.operations.request.entry import operation
from cumulant.operations.request.family import AS_DOCUMENT, AS_NUMBERS, family_of, log_z_of, product
from cumulant.operations.request.rows import read_rows
from cumulant.operations.request.side_questions import has_time, intersection, side_driver
from cumulant.solving import costs
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Budget, Control
from cumulant.solving.diagnostics import Diagnostics
from cumulant.solving.driver import Driver

_BLOCK = 500_000  # slots counted at a time
_EXACT_SHARE, _BOUND_SHARE = 0.75, 0.45  # of the time; most of the rest brackets the likelihood of what was found
_WITNESS_ROWS = 200
_LARGEST_L2 = 1e100
_BOUNDARY = (
    "The data's means are on the boundary{}, so no finite theta is the most likely. log_likelihood is the limit. "
    "Give l2 above 0, or more rows."
)
_NOT_CONVERGED = "The time ended before theta was the most likely. Raise the budget."
_TOO_WIDE = (
    "The model is too wide for an exact fit, so theta is an estimate. It is proved to do at least as well as the "
    "maximum that was found of a lower bound on the likelihood."
)


@dataclass
class FitResult:
    """`realizable` says where the data's means lie. On the boundary, `log_likelihood` is the limit that θ runs to."""

    realizable: Realizable
    log_likelihood: Bracket
    """The mean over the rows."""
    theta: Floats | None = field(metadata=AS_NUMBERS)
    model: Model | None = field(metadata=AS_DOCUMENT)
    diagnostics: Diagnostics


@operation
def fit(
    model: Model, *, data: Any, l2: float = 0.0, budget: Budget | None = None, control: Control | None = None
) -> FitResult:
    """The θ of the model's family with the largest mean log-likelihood less (l2 / 2) |θ|², θ being on the log scale.

    `data` is a list of {variable: state}, or {"variables", "rows"} with states' positions.
    """
    driver = Driver(budget, control)
    if isinstance(l2, bool) or not isinstance(l2, int | float) or not 0 <= l2 <= _LARGEST_L2:
        raise InvalidRequest(f"l2: must be a number from 0 to {_LARGEST_L2:g}.")
    model = model.expanded("model: a parameter for each entry needs")
    family = family_of(model, driver)
    (shares, some_rows), columns = _read(model, data, driver), statistics.matrix(model).T.tocsr()
    means = ragged.reduce_rows(np.add, columns.data * shares[columns.indices], columns.indptr)
    unseen = None if l2 else _unseen_slot(model, columns, shares, some_rows)
    search = Search(family, means, float(l2), "unknown" if unseen is None else "boundary")
    search.run(search.exactly(), driver, _EXACT_SHARE)
    if not search.tractable and has_time(driver, model.graph, once=True):
        with suppress(BudgetTooSmall):  # the pseudo-likelihood needs far less memory
            search.run(search.bounded(), driver, _BOUND_SHARE)
    # The search's least value is the penalised likelihood, with its sign changed.
    best, found = intersection(-search.entropy, upper=0.0), search.theta

    if search.realizable == "boundary":
        driver.warn(_BOUNDARY.format("" if unseen is None else f" (no row has {_described(model, unseen)})"))
        return FitResult("boundary", best, None, None, driver.diagnostics(["log_likelihood"] * best.exact))
    if not best.exact:
        driver.warn(_NOT_CONVERGED if search.tractable else _TOO_WIDE)
    stop, spread = driver.stop, abs(columns) @ shares

    def weighed(theta: Floats, share: float, floor: float = -math.inf) -> _Candidate:
        """`floor` is a proved lower bound on θ's penalised likelihood."""
        search.theta = theta
        if not best.exact and not l2 and model.kind != "ising" and not driver.interruption():
            try:
                search.run(search.shorten(), driver, 0.4 * share)
            except BudgetTooSmall as error:
                driver.warn(f"theta is not reduced to the solution of least norm. {error.detail}")
        written = statistics.keeping_zeros(model, search.theta)
        fitted, penalty = statistics.with_parameters(model, written), l2 / 2 * float(search.theta @ search.theta)
        likelihood = product(written, means) - log_z_of(fitted, driver, share)
        if not likelihood.exact and np.array_equal(theta, search.theta):
            likelihood = intersection(likelihood, lower=floor + penalty * (1 - 1e-9))
        # The means are rounded, and so is a potential.
        margin = 64 * rounding.EPSILON * float(spread @ (np.abs(search.theta) + (model.scale == "potential")))
        likelihood = intersection(likelihood + Bracket(-margin, margin, 0.0, exact=True), upper=0.0)
        return _Candidate(written, fitted, likelihood, penalty)

    rival = None
    if not search.tractable and costs.FITTED_SLOT * len(shares) < driver.seconds_left() and not driver.interruption():
        climb, side = pseudo_likelihood.Climb(model.graph, columns, some_rows, l2, found), side_driver(driver, 0.35)
        side.solve(climb.steps())
        if not driver.interruption():
            with suppress(TooLarge):
                rival = weighed(climb.theta, 0.5)
    chosen = weighed(found, 1.0, best.lower)
    if rival is not None and rival.likelihood.lower - rival.penalty >= best.lower and rival.score > chosen.score:
        chosen = rival
    driver.stop = "cancelled" if not chosen.likelihood.exact and driver.control.cancelled() else stop
    exact = ["theta", "model"] * best.exact + ["log_likelihood"] * chosen.likelihood.exact
    theta = statistics.on_scale(model, chosen.theta)
    return FitResult(search.realizable, chosen.likelihood, theta, chosen.model, driver.diagnostics(exact))


class _Candidate(NamedTuple):
    theta: Floats
    model: Model
    likelihood: Bracket
    penalty: float

    @property
    def score(self) -> float:
        """The middle of the bracket: its lower end alone favours weak interactions, whose bounds are tighter."""
        return (self.likelihood.lower + self.likelihood.upper) / 2 - self.penalty


def _read(model: Model, data: Any, driver: Driver) -> tuple[Floats, LongRows]:
    """The share of the rows that take each slot, and the slots of some evenly spaced rows."""
    graph, total = model.graph, 0
    counts, impossible = np.zeros(slots.count(graph)), slots.logs(graph) == -math.inf
    size = max(_BLOCK // (graph.variable_count + graph.factor_count + 1), 1)
    most, kept = pseudo_likelihood.affordable_rows(graph, driver.allowance()), []
    for rows in read_rows(model.names, data, size):
        if total and driver.interruption():
            raise BudgetTooSmall(f"budget.seconds: the request ended after {total:,} rows were read. Raise the budget.")
        taken = slots.taken(graph, rows)
        counts += np.bincount(taken.ravel(), minlength=len(counts))
        is_table = isinstance(data, Mapping)
        if counts[impossible].any():
            row = int(impossible[taken].any(axis=0).argmax())
            cell = _described(model, int(taken[impossible[taken[:, row]].argmax(), row]))
            place = "data.rows" if is_table else "data"
            raise InvalidRequest(f"{place}[{total + row}]: has {cell}, which the model makes impossible.")
        spacing = -(-len(data["rows"] if is_table else data) // most)
        kept.append(taken[:, -total % spacing :: spacing].T.copy())
        total += len(rows)
    return counts / total, np.concatenate(kept)


def _unseen_slot(model: Model, columns: sparse.csr_array, shares: Floats, rows: LongRows) -> int | None:
    """A slot whose absence from the data proves that their means are on the boundary."""
    if np.isfinite(slots.logs(model.graph)).all():
        return statistics.unseen_slot(model, columns, shares > 0)
    # A statistic that is never negative, and is 0 in every row but not in every possible state
    at_least = (abs(columns) @ shares == 0) & ((columns < 0).sum(axis=1) == 0)
    witnesses = (at_least @ columns > 0) & pseudo_likelihood.within_one_move(model.graph, rows[:_WITNESS_ROWS])
    return int(witnesses.argmax()) if witnesses.any() else None


def _described(model: Model, slot: int) -> str:
    graph, names, start = model.graph, model.names, slots.table_start(model.graph)
    table = int(np.searchsorted(start, slot, "right")) - 1
    scope = [table] if table < graph.variable_count else graph.scope(table - graph.variable_count).tolist()
    states = np.unravel_index(slot - start[table], graph.states[scope]) if scope else ()
    return " with ".join(f"{names.variable(v)} = {names.states_of(v)[s]}" for v, s in zip(scope, states, strict=True))
