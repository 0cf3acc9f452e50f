"""Bounds on the weight of a bipartite graph's matchings.

For any P on the edges whose rows sum to 1, and whose columns leave a share s ≥ 0 each, Bethe's value

    Σ P (θ − log P) + Σ (1 − P) log(1 − P) − Σ s log s

is at most log Z (Gurvits, 2011, for permanents; Straszak and Vishnoi, 2017, with free columns).

Bregman bounds a permanent of zeros and ones by Π γ(a row's count), with γ(k) = (k!)^(1/k). Any row is a positive sum of
such rows, so a permanent is at most Π Σₖ (γ(k) − γ(k − 1)) · (the row's k-th largest entry) (Soules, 2003). That
holds after any scaling of the columns, and its logarithm is convex in the scales' logarithms.
"""

import math

import numpy as np
from scipy.special import entr, gammaln

from cumulant.methods.permanent.bipartite import Bipartite
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats
from cumulant.structure.embedding import forest_flow, spanning_forest

_WHOLE = 2**40  # units in a probability of 1
_FAINT = 1e-250


def _others(values: Floats, group: np.ndarray, count: int) -> Floats:
    """For each value, the sum of the rest of its group. A value that is most of the sum is kept out of it."""
    is_most = 1.5 * values > np.bincount(group, values, count)[group]
    most, rest = (np.bincount(group, values * part, count)[group] for part in (is_most, ~is_most))
    return np.where(is_most, rest, rest - values + most)


def propagate(graph: Bipartite, messages: Floats) -> tuple[Floats, Floats]:
    """A half step of belief propagation on the columns' log-messages. Returns them, and the edges' beliefs."""
    beliefs, _ = ragged.softmax(graph.logs + messages, graph.row_start)
    odds = np.log(beliefs + _FAINT) - np.log(_others(beliefs, graph.row, graph.rows) + _FAINT) - messages
    peaks = np.full(graph.columns, 0.0 if graph.columns > graph.rows else -np.inf)
    np.maximum.at(peaks, graph.column, odds)
    free = np.exp(-peaks)[graph.column] if graph.columns > graph.rows else 0.0
    rivals = free + _others(np.exp(odds - peaks[graph.column]), graph.column, graph.columns)
    return (messages - np.log(rivals + _FAINT) - peaks[graph.column]) / 2, beliefs


def bethe(graph: Bipartite, beliefs: Floats) -> float:
    """The beliefs are counted in whole units, and mended along a forest until they sum exactly. -inf if that fails."""
    spare = np.arange(graph.columns if graph.columns > graph.rows else 0)  # one more row takes what each leaves
    left = np.maximum(1 - np.bincount(graph.column, beliefs, graph.columns), 0)[spare]
    one: np.ndarray = np.append(graph.row, np.full(len(spare), graph.rows))
    other: np.ndarray = np.append(graph.column, spare) + graph.rows + 1
    units = np.rint(np.append(beliefs, left) * _WHOLE).astype(np.int64)
    supply = _WHOLE * np.concatenate(
        [np.ones(graph.rows, np.int64), [len(spare) and graph.columns - graph.rows], np.full(graph.columns, -1)]
    )
    np.subtract.at(supply, one, units)
    np.add.at(supply, other, units)
    tree = spanning_forest(one, other, len(supply), np.argsort(-units))
    flow = forest_flow(one[tree], other[tree], supply)
    units[tree] += flow
    np.subtract.at(supply, one[tree], flow)
    np.add.at(supply, other[tree], flow)
    if supply.any() or units.min() < 0:
        return -math.inf
    taken = units[: len(beliefs)] / _WHOLE
    terms = np.concatenate([taken * graph.logs, entr(units / _WHOLE), -entr(1 - taken)])
    return float(terms.sum()) - rounding.margin(float(np.abs(terms).sum()), 0.0, 64)


def soules(graph: Bipartite, scales: Floats) -> tuple[float, Floats]:
    """The bound with the columns scaled by exp(scales), and its gradient plus 1.

    Rows of ones make the matrix square, and multiply the permanent by the factorial of their number.
    """
    spare, ranks = graph.columns - graph.rows, np.arange(1, graph.columns + 1)
    log_steps = np.log(
        np.diff(np.exp(gammaln(ranks + 1) / ranks), prepend=0.0) * (1 + 2.0**-46 * ranks * np.log(ranks + 1))
    )
    logs = np.append(graph.logs + scales[graph.column], scales)
    start = np.append(graph.row_start, len(logs))
    row, times = ragged.row_of(start), np.append(np.ones(graph.rows), spare)
    order = np.lexsort((-logs, row))
    shares, sums = ragged.softmax(logs[order] + log_steps[np.arange(len(logs)) - start[row]], start)
    value = math.fsum(times * sums) - math.fsum(scales) - math.lgamma(spare + 1)
    size = (
        times @ (np.abs(sums) + np.log(graph.columns) + 1)
        + graph.columns * np.abs(scales).max()
        + math.lgamma(spare + 1)
    )
    used = np.bincount(np.append(graph.column, ranks - 1)[order], shares * times[row], graph.columns)
    return value + rounding.margin(float(size), value, graph.columns + 32), used.astype(float)
