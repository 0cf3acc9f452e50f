"""What makes a factor graph a Bayesian network: a table for each variable, no cycle, and rows that sum to 1."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import InvalidModel
from cumulant.model.fields import shown
from cumulant.model.graph import Graph
from cumulant.model.model import Model
from cumulant.model.typed import TYPES
from cumulant.model.typed_graph import TypedGraph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs, Out, kernel

_DECIMALS = (5, 4, 3)  # to which a row may have been rounded; any other is allowed the error of single precision
_FINEST = 1e-6


class _Row(NamedTuple):
    """One that does not sum to 1."""

    factor: int
    position: int
    total: float


def children(graph: Graph) -> Ints:
    """The last variable of each factor's scope."""
    return graph.scopes[graph.scope_start[1:] - 1]


def factor_of(graph: Graph) -> Ints:
    """Each variable's own."""
    return np.argsort(children(graph)).astype(np.int32)


def table(model: Model, factor: int) -> NDArray[np.float64]:
    """One factor's probabilities as they were written, with an axis for each variable."""
    graph, place = model.graph.plain, factor
    if (typed := model.graph.typed) is not None:
        if factor in typed.positions:
            return np.exp(model.graph.table(factor))
        place -= int(np.searchsorted(typed.positions, factor))
    assert model.table_potentials is not None
    begin, end = graph.table_start[graph.table_of[place] : graph.table_of[place] + 2]
    return model.table_potentials[begin:end].reshape(graph.states[graph.scope(place)]).copy()


def row_start(graph: Graph) -> Longs:
    """Where each row, which is one state of the parents, starts in `entries()`."""
    widths = graph.states[children(graph)]
    return ragged.starts(np.repeat(widths, np.diff(graph.entry_start) // widths))


def parents_first(graph: Graph) -> Ints:
    """The factors, each after those of its parents. Those on a cycle or above one are left out."""
    count = graph.variable_count
    own, order = factor_of(graph), np.empty(count, np.int32)
    waiting = np.bincount(graph.scopes, minlength=count) - 1
    return own[order[: _strip_childless(graph.scope_start, graph.scopes, own, waiting, order)][::-1]]


def checked(model: Model) -> Model:
    """The factor graph as a `bayesian_network`. Raises unless it is one."""
    if (typed := model.graph.typed) is not None and not typed.is_noisy.all():
        k = typed.is_noisy.argmin()
        raise InvalidModel(
            f"factors[{typed.positions[k]}].type: a network has tables, noisy_or and noisy_max, and no "
            f"{TYPES[typed.types[k]]}. Use the kind factor_graph."
        )
    if fault := _table_fault(model) or _cycle_fault(model):
        raise InvalidModel(f"factors: {fault}.")
    if (row := wrong_row(model)) is not None:
        scope = model.graph.scope(row.factor)
        hint = "Put the child last in the scope, with its states on the table's last axis."
        if len(scope) == 1:
            hint = "Divide the table by its sum."
        raise InvalidModel(
            f"factors[{row.factor}].values: the probabilities of {described_row(model, row.factor, row.position)} "
            f"sum to {row.total:.6g}, not 1. {hint}"
        )
    return replace(model, kind="bayesian_network")


def if_qualified(model: Model) -> Model:
    """A file's network: a `bayesian_network`, or else the factor graph with warnings that say why not."""
    warnings = []
    if (row := wrong_row(model)) is not None:
        name = model.names.variable(model.graph.scope(row.factor)[-1])
        warnings.append(
            f"Some rows of this Bayesian network do not sum to 1: one of variable {shown(name)} sums to "
            f"{row.total:.6g}. Tables are used as written, so Z need not be 1."
        )
    if fault := _table_fault(model) or _cycle_fault(model):
        warnings.append(f"{fault[0].upper()}{fault[1:]}, so Z need not be 1.")
    if warnings:
        return replace(model, warnings=(*model.warnings, *warnings))
    return replace(model, kind="bayesian_network")


def described_row(model: Model, factor: int, row: int) -> str:
    """Such as 'grass' given rain = no, sprinkler = on."""
    names, (*parents, child) = model.names, model.graph.scope(factor).tolist()
    states = np.unravel_index(row, model.graph.states[parents]) if parents else ()
    given = ", ".join(
        f"{names.variable(v)} = {names.states_of(v)[s]}" for v, s in zip(parents, map(int, states), strict=True)
    )
    return shown(names.variable(child)) + f" given {given}" * bool(parents)


def _table_fault(model: Model) -> str | None:
    graph = model.graph
    if not graph.arity.all():
        return f"factor {graph.arity.argmin()} has no variable"
    counts = np.bincount(children(graph), minlength=graph.variable_count)
    for variable in (*np.flatnonzero(counts > 1)[:1], *np.flatnonzero(counts == 0)[:1]):
        name = shown(model.names.variable(variable))
        return f"variable {name} is the last of {counts[variable]} scopes, where a network has one table for each"
    return None


def _cycle_fault(model: Model) -> str | None:
    graph, child = model.graph, children(model.graph)
    is_left = np.ones(graph.variable_count, np.bool_)
    is_left[child[parents_first(graph)]] = False
    if not is_left.any():
        return None
    # Each variable that is left has a child that is left, so following those long enough ends on a cycle.
    child_of_slot, following = np.repeat(child, graph.arity), np.arange(len(child))
    leads_on = is_left[child_of_slot] & (graph.scopes != child_of_slot)
    following[graph.scopes[leads_on]] = child_of_slot[leads_on]
    for _ in range(len(child).bit_length()):
        following = following[following]
    return f"variable {shown(model.names.variable(following[is_left.argmax()]))} is its own ancestor"


@kernel
def _strip_childless(scope_start: Longs, scopes: Ints, factor_of: Ints, waiting: Out[Longs], queue: Out[Ints]) -> int:
    """Queue each variable once none of its children is `waiting`. Returns how many were queued."""
    head = tail = 0
    for variable in range(len(waiting) - 1, -1, -1):
        if waiting[variable] == 0:
            queue[tail] = variable
            tail += 1
    while head < tail:
        factor = factor_of[queue[head]]
        head += 1
        for slot in range(scope_start[factor + 1] - 2, scope_start[factor] - 1, -1):
            waiting[scopes[slot]] -= 1
            if waiting[scopes[slot]] == 0:
                queue[tail] = scopes[slot]
                tail += 1
    return tail


def _factor_of_table(graph: Graph) -> Longs:
    """The first factor that has each table, or -1 for a constant."""
    factors = np.flatnonzero(graph.arity > 0)[::-1]
    result = np.full(len(graph.table_start) - 1, -1)
    result[graph.table_of[factors]] = factors
    return result


def row_widths(graph: Graph) -> Longs:
    """Of each distinct table."""
    factors, widths = _factor_of_table(graph), np.ones(len(graph.table_start) - 1, np.int64)
    widths[factors >= 0] = graph.states[graph.scopes[graph.scope_start[factors[factors >= 0] + 1] - 1]]
    return widths


def _rows(graph: Graph) -> tuple[Longs, Longs]:
    """The factor of each row of each distinct table, and where the row starts."""
    widths = row_widths(graph)
    counts = np.diff(graph.table_start) // widths
    return np.repeat(_factor_of_table(graph), counts), ragged.starts(np.repeat(widths, counts))


def row_sums(model: Model) -> Floats:
    """A constant counts as a row that sums to 1."""
    factors, start = _rows(model.graph.plain)
    assert model.table_potentials is not None
    with np.errstate(over="ignore"):
        return np.where(factors < 0, 1.0, np.add.reduceat(model.table_potentials, start[:-1]))


def wrong_row(model: Model) -> _Row | None:
    """The first that misses 1 by more than the rounding of its decimals."""
    if model.table_potentials is None:
        return None
    (factors, row_start), sums = _rows(model.graph.plain), row_sums(model)
    rows = np.flatnonzero(np.abs(sums - 1) > _FINEST * np.diff(row_start))
    entries, start = ragged.take_rows(np.minimum(model.table_potentials, 2), row_start, rows)
    allowed = np.zeros(len(rows))
    for decimals in _DECIMALS:
        is_rounded = ragged.reduce_rows(np.logical_and, entries.round(decimals) == entries, start)
        allowed[is_rounded] = 0.500001 * 10.0**-decimals  # a little over a half, for the rounding of the sum
    # An entry that is written as 0 can have been rounded down, but not up.
    rounded = np.where(sums[rows] < 1, np.diff(start), ragged.reduce_rows(np.add, np.sign(entries), start))
    for row in rows[np.abs(sums[rows] - 1) > allowed * rounded][:1]:
        factor = model.graph.table_positions[factors[row]] if isinstance(model.graph, TypedGraph) else factors[row]
        return _Row(int(factor), int(row - (factors == factors[row]).argmax()), float(sums[row]))
    return None
