"""The output `belief_bounds`."""

import math
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from cumulant.belief_bounds.marginals import bound_marginals
from cumulant.errors import BudgetTooSmall
from cumulant.model.conditioning import Conditioned
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, Ints
from cumulant.solving.bracket import Bracket
from cumulant.solving.driver import Driver

_LARGEST_DRIFT = 30.0  # of a log-probability: past it the bounds would say nothing


def around_exact(marginals: NDArray, error: float | NDArray, decided: NDArray) -> NDArray[np.float64]:
    """`[lower, upper]` on a new last axis. The states that are `decided` have a marginal of exactly 0 or 1."""
    slack = np.where(decided, 0.0, error)
    return np.clip(np.stack([marginals - slack, marginals + slack], axis=-1), 0.0, 1.0)


def exact_error(log_z_width: float | NDArray) -> float | NDArray:
    """A marginal is a ratio of two sums, each within half of log Z's width. The rest covers the backward pass."""
    return 2 * log_z_width


def decided_states(possible: NDArray, state_start: NDArray) -> NDArray:
    """The states that are not `possible`, or that are their variable's only one. The last axis is the states."""
    if not possible.size:
        return possible
    counts = np.add.reduceat(possible, state_start[:-1], axis=-1, dtype=np.int32)
    return ~possible | np.repeat(counts == 1, np.diff(state_start), axis=-1)


def local_bounds(conditioned: Conditioned, variables: Ints | None, log_z: Bracket, driver: Driver) -> FloatRows:
    """For every state of the source; narrowed only for `variables`, in the time that `driver` has."""
    conditioned = conditioned.complete(driver.allowance().memory)
    graph = conditioned.graph
    kept = (
        np.flatnonzero(conditioned.variables < conditioned.source.variable_count)
        if variables is None
        else np.flatnonzero(np.isin(conditioned.variables, variables))
    )
    try:
        with closing(bound_marginals(graph, kept.astype(np.int32), driver.allowance())) as steps:
            for lower, upper in steps:  # noqa: B007
                if driver.interruption():
                    break
    except BudgetTooSmall as error:
        driver.warn(f"belief_bounds say nothing. {error.detail}")

    # Reading the model and absorbing the evidence rounded each log-weight, which moves each marginal a little.
    size = max(abs(log_z.lower), abs(log_z.upper))
    drift = 2 * conditioned.margin((size if math.isfinite(size) else _deepest(conditioned)) + 750)
    bounds = np.repeat(conditioned.alive[:, None], 2, axis=1).astype(np.float64)
    states = conditioned.source_states()
    if drift < _LARGEST_DRIFT:
        slack = math.exp(drift)
        bounds[states] = np.stack([lower / slack, np.minimum(upper * slack, 1)], axis=1)[: len(states)]
    else:
        bounds[states, 0] = 0.0
    return bounds


def _deepest(conditioned: Conditioned) -> float:
    """A limit on |log Z| for when no bracket gives one."""
    graph = conditioned.graph
    tables = ragged.reduce_rows(np.maximum, np.abs(np.nan_to_num(graph.tables, neginf=0.0)), graph.table_start)
    return graph.magnitude + float(np.abs(graph.unary).sum() + np.abs(graph.weights) @ tables[graph.table_of])


def moved_inside(marginals: Floats, bounds: FloatRows, counts: Ints) -> Floats:
    """Marginals that lie within their bounds and still sum to 1. Those that already do stay as they are."""
    lower, upper = bounds.T
    clipped = np.clip(marginals, lower, upper)
    start = ragged.starts(counts)
    missing = np.repeat(ragged.reduce_rows(np.add, marginals - clipped, start), counts)
    room = np.where(missing > 0, upper - clipped, clipped - lower)
    total = np.repeat(ragged.reduce_rows(np.add, room, start), counts)
    return np.clip(clipped + missing * np.divide(room, total, out=np.zeros(len(room)), where=total > 0), lower, upper)
