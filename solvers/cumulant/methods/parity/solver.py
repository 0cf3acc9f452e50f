"""A bound for parity checks, which no q of bounded width can satisfy without fixing most of the variables.

Gaussian elimination solves the checks for the least certain bits. q leaves the others free and independent, so it keeps
the whole code as its support, and the mean of a solved spin is a product of free spins' means.
"""

import numpy as np
from scipy.special import entr

from cumulant.model.graph import Graph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Bools, Floats, Longs
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Steps, Task

METHOD = "parity"
_MOST_CELLS = 2e7  # checks times variables
_TRIES = 12  # orders of the bits, of which the best counts
_SHUFFLE = 0.1  # how much further each try strays from the order of certainty
_SHARE = 0.05  # of the time left


def solve(task: Task) -> Steps:
    """Nothing, unless each factor with zeros forbids entries of only one parity. It gives no beliefs."""
    graph = task.graph
    cells = graph.factor_count * graph.variable_count
    if not (graph.is_binary and graph.has_zeros) or cells > min(_MOST_CELLS, task.allowance.memory / 12):
        return
    if graph.entry_start[-1] > task.allowance.memory / 64 or (found := _checks(graph)) is None:
        return
    checks, floor = found
    fields, random = (graph.unary[1::2] - graph.unary[::2]) / 2, task.options.random()
    constant = graph.constant + floor + float(graph.unary.sum()) / 2
    magnitude = graph.magnitude + float(np.abs(graph.unary).sum()) + abs(floor)
    enough = (1 - _SHARE) * task.allowance.seconds_left()
    for attempt in range(_TRIES):
        order = np.argsort(np.abs(fields) * random.uniform(1, 1 + _SHUFFLE * attempt, len(fields)), kind="stable")
        rows = checks.copy()
        solved = yield from as_steps(_eliminate(rows, order), METHOD)
        if rows[len(solved) :, -1].any():  # these checks contradict each other, though the factors may be looser
            return
        means = np.tanh(fields)
        means[solved] = 1.0
        value = constant + _value(rows[: len(solved)], solved, fields, means)
        margin = rounding.margin(magnitude, value, 2 * len(graph.unary) + graph.factor_count + 16)
        yield Step(METHOD, lower=value - margin, iterations=attempt + 1)
        if task.allowance.seconds_left() < enough:
            return


def _checks(graph: Graph) -> tuple[np.ndarray, float] | None:
    """A row of bits for each factor with zeros, ending in the parity that it allows, and the least that all can add."""
    entries, start = graph.entries(), graph.entry_start
    is_odd = np.bitwise_count(ragged.spans(np.zeros(graph.factor_count, np.int64), np.diff(start))) % 2 == 1
    zeros = entries == -np.inf
    no_even, no_odd = (ragged.reduce_rows(np.logical_or, zeros & half, start) for half in (~is_odd, is_odd))
    hard = no_even | no_odd
    if (no_even & no_odd).any() or not (graph.arity[hard] > 2).any():
        return None
    allowed = np.where(is_odd, ~np.repeat(no_odd, np.diff(start)), ~np.repeat(no_even, np.diff(start)))
    floor = float(ragged.reduce_rows(np.minimum, np.where(allowed, entries, np.inf), start).sum())
    rows = np.zeros((graph.factor_count, graph.variable_count + 1), np.bool_)
    rows[ragged.row_of(graph.scope_start), graph.scopes], rows[:, -1] = True, no_even
    return rows[hard], floor


def _eliminate(rows: Bools, order: Longs) -> Pausing[Longs]:
    """Reduce the rows in place, so that row k alone holds the k-th variable returned."""
    solved: list[int] = []
    for variable in order.tolist():
        done, holders = len(solved), np.flatnonzero(rows[:, variable])
        if len(holders) and holders[-1] >= done:
            rows[holders[:-1]] ^= rows[holders[-1]]
            rows[[done, holders[-1]]] = rows[[holders[-1], done]]
            solved.append(variable)
            yield
    return np.array(solved, np.int64)


def _value(rows: Bools, solved: Longs, fields: Floats, means: Floats) -> float:
    """E[fields · s] + H(q), with s = 2x − 1. `means` are the free spins', and 1 at the solved ones."""
    # The product of a row's spins is -1 to the number of its bits that are 0.
    signs = np.where((rows.sum(axis=1) % 2) == 0, 1.0, -1.0)
    every = means.copy()
    every[solved] = signs * np.where(rows[:, :-1], means, 1.0).prod(axis=1)
    return float(fields @ every + (entr((1 + means) / 2) + entr((1 - means) / 2)).sum())
