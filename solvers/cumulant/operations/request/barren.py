"""The part of a model that a question about a few variables needs.

A leaf is barren if summing it out of its only factor leaves a constant, as an unobserved child does in a Bayesian
network. Dropping it can make its parents barren too.
"""

import math
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from cumulant.exact.planning.orders import greedy_steps
from cumulant.exact.simplify.reduction import FILE_ROUNDING
from cumulant.model.graph import Graph
from cumulant.model.leaves import MOST_LAYERS, pinned, strip, uninformed
from cumulant.model.typed_graph import TypedGraph, with_typed
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints
from cumulant.numerics.rounding import EPSILON
from cumulant.solving import costs
from cumulant.solving.driver import Driver
from cumulant.solving.pausing import finish, while_patient
from cumulant.structure.row_sums import row_sums

_OWN_ROUNDING = 1e-13
_QUICK_BITS = 28  # of a table, up to which a sum is quick enough to take the tables exactly as written
_FEW_VARIABLES = 30
_BYTES_PER_ENTRY = 64

_is_wide: WeakKeyDictionary[Graph, tuple[float, bool]] = WeakKeyDictionary()  # with the memory that it was judged for


def without_barren(graph: Graph, evidence: Floats | None, needed: Ints, driver: Driver) -> tuple[Graph, float]:
    """The graph without the barren variables' factors, and its slack. Those variables are left with one state."""
    if isinstance(graph, TypedGraph):
        return _without_typed(graph, evidence, needed, driver)
    entries, count = int(graph.entry_start[-1]), graph.variable_count
    affordable = min(driver.allowance().memory / _BYTES_PER_ENTRY, driver.seconds_left() / 4 / costs.NUMPY_ENTRY)
    if count <= _FEW_VARIABLES or entries > affordable:
        return graph, 0.0
    degree = np.bincount(graph.scopes, minlength=count)
    free = _free(graph, evidence, needed)
    leaves = np.flatnonzero(free & (degree == 1))
    if not len(leaves):
        return graph, 0.0

    tolerance = FILE_ROUNDING if _too_wide(graph, driver) else _OWN_ROUNDING
    slot_sum = np.zeros(count, np.int64)  # of the places in `scopes` that are left: a leaf's only one
    np.add.at(slot_sum, graph.scopes, np.arange(len(graph.scopes)))
    kept, dropped = np.ones(graph.factor_count, np.bool_), np.zeros(count, np.bool_)
    constants, slack = [graph.constant], 0.0
    for _ in range(MOST_LAYERS):
        factors = np.searchsorted(graph.scope_start, slot_sum[leaves], "right") - 1
        low, high = row_sums(graph, factors, slot_sum[leaves])
        barren = np.flatnonzero((low > -np.inf) & (high <= low + tolerance))
        barren = barren[np.unique(factors[barren], return_index=True)[1]]  # a factor goes with only one of its leaves
        if not len(barren):
            break
        leaves, factors, low, high = leaves[barren], factors[barren], low[barren], high[barren]
        kept[factors], dropped[leaves] = False, True
        constants.append(math.fsum((low + high) / 2))
        rounding = 2 * EPSILON * (graph.states[leaves] + 8) * (2 + np.abs(high))
        slack += float(((high - low) / 2 + rounding).sum())
        slots = ragged.positions(graph.scope_start, factors)
        np.subtract.at(degree, graph.scopes[slots], 1)
        np.subtract.at(slot_sum, graph.scopes[slots], slots)
        touched = np.unique(graph.scopes[slots])
        leaves = touched[free[touched] & (degree[touched] == 1)]
    if kept.all():
        return graph, 0.0
    return replace(
        pinned(graph.with_factors(np.flatnonzero(kept)), np.flatnonzero(dropped)), constant=math.fsum(constants)
    ), slack


def _free(graph: Graph, evidence: Floats | None, needed: Ints) -> Bools:
    free = uninformed(graph, evidence)
    free[needed] = False
    return free


def _without_typed(graph: TypedGraph, evidence: Floats | None, needed: Ints, driver: Driver) -> tuple[Graph, float]:
    """Typed factors and tables take turns."""
    plain, typed, slack = graph.plain, graph.typed, 0.0
    for _ in range(MOST_LAYERS):
        (plain, typed, layer), before = strip(plain, typed, _free(plain, evidence, needed)), plain.factor_count
        plain, error = without_barren(plain, evidence, np.append(needed, typed.scopes), driver)
        slack += error
        if (not len(layer.leaves) and plain.factor_count == before) or driver.interruption():
            break
    return with_typed(plain, typed), slack


def _too_wide(graph: Graph, driver: Driver) -> bool:
    allowance = driver.allowance(0.1)
    if graph not in _is_wide or _is_wide[graph][0] != allowance.memory:
        ordering = greedy_steps(graph, _QUICK_BITS, memory=allowance.memory)
        order = finish(while_patient(ordering, lambda: allowance.seconds_left() > 0 and not driver.interruption()))
        if order is None and (allowance.seconds_left() <= 0 or driver.interruption()):
            return True
        _is_wide[graph] = allowance.memory, order is None
    return _is_wide[graph][1]
