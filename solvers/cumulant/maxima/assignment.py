"""The heaviest bipartite matching, as an assignment problem (Kuhn, 1955). For any prices v on the columns of W,

    max_σ Σ_i W[i, σ(i)] ≤ Σ_j v_j + Σ_i max_j (W[i, j] - v_j),

with equality once each row's own column is its best buy. Raising the prices until then is Bellman and Ford's iteration.
"""

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import ZeroProbability
from cumulant.exact.trellis import matchings
from cumulant.exact.trellis.matchings import Matching
from cumulant.model.conditioning import Lowered, condition
from cumulant.numerics import rounding
from cumulant.numerics.kernels import FloatRows, Floats, Ints
from cumulant.solving.incumbent import Incumbent
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Allowance, Step, Steps

METHOD = "assignment"
_MOST_NODES = 1500  # SciPy's solver cannot pause, and takes up to a second on this many
_BYTES_PER_CELL = 32
_SETTLED = 1e-14  # of the largest price: a smaller rise is rounding
_CLOSED = 1e-8  # of the log-weight: the widest bracket that is called exact


def maximise(lowered: Lowered, allowance: Allowance) -> Steps:
    """Nothing, unless the model is a matching. The last step is exact, unless rounding leaves its bracket open."""
    if (matching := matchings.read(lowered)) is None:
        return
    if (size := sum(map(len, matching.nodes))) > _MOST_NODES or _BYTES_PER_CELL * size**2 > allowance.memory:
        return
    from scipy.optimize import linear_sum_assignment

    (rows, columns), (weights, logs) = matching.ends, _square(matching)
    try:
        taken = linear_sum_assignment(weights, maximize=True)[1]
    except ValueError:  # no assignment has a finite weight
        raise ZeroProbability from None
    best, chosen = np.flatnonzero((taken[rows] == columns) & (logs == weights[rows, columns])), np.zeros(len(logs))
    chosen[best[np.unique(rows[best], return_index=True)[1]]] = 1.0  # of parallel edges, one
    state = _with_hidden(lowered, matchings.states_of(matching, chosen[None], lowered)[0], allowance.memory)
    _, value, margin = Incumbent(lowered.graph, state).found
    yield Step(METHOD, value - margin, estimate=value, extras={"assignment": state})
    prices = yield from as_steps(_prices(weights, taken), METHOD)
    upper = float(matching.constant + prices.sum() + (weights - prices).max(axis=1).sum())
    terms = np.concatenate([lowered.visible.graph.unary, *(each.ravel() for each in matching.nodes)])
    magnitude = lowered.magnitude + np.abs(terms[terms > -np.inf]).sum() + size * prices.max()
    upper += rounding.margin(float(magnitude), upper, 64)
    is_closed = upper - value <= _CLOSED * (1 + abs(value))
    yield Step(METHOD, value - margin, upper, value, exact=is_closed, converged=is_closed)


def _square(matching: Matching) -> tuple[FloatRows, Floats]:
    """W, in which each node has a partner of its own for being unmatched, and each edge's entry."""
    (rows, columns), (own, others) = matching.ends, matching.nodes
    weights = np.full((len(own) + len(others),) * 2, -np.inf)
    np.maximum.at(weights, (rows, columns), logs := matching.logs + own[rows, 1] + others[columns, 1])
    np.fill_diagonal(weights[: len(own), len(others) :], own[:, 0])
    np.fill_diagonal(weights[len(own) :, : len(others)], others[:, 0])
    weights[len(own) :, len(others) :] = 0.0
    return weights, logs


def _prices(weights: FloatRows, taken: NDArray) -> Pausing[Floats]:
    prices, own = np.zeros(len(weights)), weights[np.arange(len(weights)), taken]
    for _ in range(len(weights)):
        before, prices = prices, np.maximum(prices, (weights - (own - prices[taken])[:, None]).max(axis=0))
        if (prices - before).max() <= _SETTLED * (1 + prices.max()):
            break
        yield
    return prices


def _with_hidden(lowered: Lowered, visible: NDArray, memory: float) -> Ints:
    """The visible variables fix the others, so pruning finds them."""
    graph = lowered.graph
    evidence = np.zeros(len(graph.unary))
    evidence[: len(lowered.visible.graph.unary)] = -np.inf
    evidence[graph.state_start[: len(visible)] + visible] = 0.0
    return condition(graph, evidence, memory=memory).lift_rows(np.empty((1, 0), np.int32))[0]
