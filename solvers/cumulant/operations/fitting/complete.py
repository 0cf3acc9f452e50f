"""Maximum likelihood from complete rows: the conjugate at their means."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cumulant.duality import pseudo_likelihood, statistics
from cumulant.duality.conjugate import Search
from cumulant.errors import BudgetTooSmall, TooLarge
from cumulant.learning.counting import Data
from cumulant.model import slots
from cumulant.model.model import Model
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats, LongRows
from cumulant.operations.fitting.result import NOT_CONVERGED, FitResult, l2_advice
from cumulant.operations.request.family import family_of, log_z_of, product
from cumulant.operations.request.side_questions import has_time, intersection, side_driver
from cumulant.solving import costs
from cumulant.solving.bracket import Bracket
from cumulant.solving.driver import Driver

_EXACT_SHARE, _BOUND_SHARE = 0.75, 0.45  # of the time; most of the rest brackets the likelihood of what was found
_WITNESS_ROWS = 200
_BOUNDARY = (
    "The data's means are on the boundary{}, so no finite theta is the most likely. log_likelihood is the limit. "
)
_TOO_WIDE = (
    "The model is too wide for an exact fit, so theta is an estimate. It is proved to do at least as well as the "
    "maximum that was found of a lower bound on the likelihood."
)


def fit_complete(model: Model, data: Data, some_rows: LongRows, l2: float, driver: Driver) -> FitResult:
    """`some_rows` has the slots of some evenly spaced rows."""
    family = family_of(model, driver)
    shares, columns = data.complete / data.rows, statistics.matrix(model).T.tocsr()
    means = ragged.reduce_rows(np.add, columns.data * shares[columns.indices], columns.indptr)
    unseen = None if l2 else _unseen_slot(model, columns, shares, some_rows)
    search = Search(family, means, l2, "unknown" if unseen is None else "boundary")
    search.run(search.exactly(), driver, _EXACT_SHARE)
    if not search.tractable and has_time(driver, model.graph, once=True):
        with suppress(BudgetTooSmall):  # the pseudo-likelihood needs far less memory
            search.run(search.bounded(), driver, _BOUND_SHARE)
    # The search's least value is the penalised likelihood, with its sign changed.
    best, found = intersection(-search.entropy, upper=0.0), search.theta

    if search.realizable == "boundary":
        witness = "" if unseen is None else f" (no row has {slots.described(model, unseen)})"
        driver.warn(_BOUNDARY.format(witness) + l2_advice(data.rows))
        return FitResult("boundary", best, None, None, driver.diagnostics(["log_likelihood"] * best.exact))
    if not best.exact:
        driver.warn(NOT_CONVERGED if search.tractable else _TOO_WIDE)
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


def _unseen_slot(model: Model, columns: sparse.csr_array, shares: Floats, rows: LongRows) -> int | None:
    """A slot whose absence from the data proves that their means are on the boundary."""
    if np.isfinite(slots.logs(model.graph)).all():
        return statistics.unseen_slot(model, columns, shares > 0)
    # A statistic that is never negative, and is 0 in every row but not in every possible state
    at_least = (abs(columns) @ shares == 0) & ((columns < 0).sum(axis=1) == 0)
    witnesses = (at_least @ columns > 0) & pseudo_likelihood.within_one_move(model.graph, rows[:_WITNESS_ROWS])
    return int(witnesses.argmax()) if witnesses.any() else None
