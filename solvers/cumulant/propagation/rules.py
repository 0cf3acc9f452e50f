"""Loopy BP on a model's own variables, with messages that pass through typed factors whole.

Chains of hidden variables have the same fixed points, but take many more sweeps to reach them.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.model import lowering
from cumulant.model import typed as types
from cumulant.model.assembly import Visible
from cumulant.model.conditioning import Lowered, condition
from cumulant.model.typed import TypedFactors
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, IntRows
from cumulant.propagation import count_kernels
from cumulant.propagation.rule_kernels import COUNT, HIGHEST, PARITY, SPARSE, Rules, Scratch, sweep_rules
from cumulant.propagation.schedule import Schedule
from cumulant.propagation.tables import TableEngine, spreads
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance

_WIDEST_SPREAD = 300.0  # of a table's logarithms: a rule's messages stand for a zero by about e^-660
_STEP_NUMBERS = 500_000  # of the rules' data, between pauses


class _Group(NamedTuple):
    """Rules of one kind. `variables` are their slots', and -1 stands for one more decided variable."""

    kind: int
    arity: NDArray
    variables: NDArray
    lengths: NDArray
    data: NDArray


def suits(lowered: Lowered) -> bool:
    graph = lowered.graph
    tables = spreads(graph.tables, graph.table_start)[graph.table_of] * np.abs(graph.weights)
    unary = spreads(lowered.visible.graph.unary, lowered.visible.graph.state_start)
    return lowered.has_hidden and max(tables.max(initial=0), unary.max(initial=0)) <= _WIDEST_SPREAD


class RuleEngine(TableEngine):
    """The typed factors that leave hidden variables when lowered are rules, and the others are tables."""

    def __init__(self, lowered: Lowered, allowance: Allowance) -> None:
        typed, visible, graph = lowered.source.typed, lowered.visible, lowered.graph
        assert typed is not None
        has_hidden = ragged.reduce_rows(np.maximum, graph.scopes, graph.scope_start) >= visible.graph.variable_count
        is_rule = np.isin(typed.positions, lowered.factors[has_hidden])
        tables = lowering.lower(typed.only(np.flatnonzero(~is_rule)), visible, allowance.memory)
        super().__init__(condition(tables.graph, memory=allowance.memory).graph, allowance)
        wide = typed.only(np.flatnonzero(is_rule))
        groups = [
            group for kind in np.unique(wide.types).tolist() for group in _GROUPS[kind](wide.of_type(kind), visible)
        ]
        arity, variables, lengths, data = (np.concatenate(each) for each in list(zip(*groups, strict=True))[1:])
        counts, kinds = (
            np.append(visible.counts, 1)[variables],
            np.repeat([g.kind for g in groups], [len(g.arity) for g in groups]),
        )
        self._degrees = np.bincount(visible.number[variables[counts > 1]], minlength=self.graph.variable_count)
        first = np.where(counts > 1, self.graph.state_start[visible.number[variables]], 0)
        cell_start, places = ragged.starts(counts), ragged.spans(first, counts).astype(np.int32)
        self._rules = Rules(
            kinds.astype(np.int32), ragged.starts(arity), cell_start, places, ragged.starts(lengths), data, data[:0]
        )
        cells, (work, nodes) = np.diff(cell_start[self._rules.slot_start]), count_kernels.room_for(int(arity.max()))
        work = max(work + 4 * arity.max(), 4 * lengths.max()) + cells.max()
        self._scratch = Scratch(*np.empty((3, cells.max())), np.empty(work), np.empty(nodes, np.int64))
        cuts = np.flatnonzero(np.diff(self._rules.data_start[:-1] // _STEP_NUMBERS)) + 1
        self._parts = [np.arange(begin, end) for begin, end in pairwise([0, *cuts, len(kinds)])]

    def _lay_out(self, plan: Schedule[IntRows], size: Callable[[IntRows], int], spare: int = 0) -> dict[int, FloatRows]:
        cells = len(self._rules.places)
        views = super()._lay_out(plan, size, cells)
        self._rules = self._rules._replace(messages=self.messages[len(self.messages) - cells :])
        return views

    def sweep(self, step: float, backward: bool = False) -> Pausing[float]:
        residual, direction = (yield from super().sweep(step, backward)), -1 if backward else 1
        for part in self._parts[::direction]:
            residual = max(
                residual, sweep_rules(self._rules, part[::direction].copy(), self.log_beliefs, self._scratch, step)
            )
            yield
        return residual

    def refresh(self) -> Pausing[None]:
        yield from super().refresh()
        self.log_beliefs += np.bincount(self._rules.places, self._rules.messages, len(self.log_beliefs))

    def free_energy(self) -> Pausing[float]:
        total = (yield from super().free_energy()) - self._degrees @ self.log_normalisers(slice(0, len(self._degrees)))
        for part in self._parts:
            total += sweep_rules(self._rules, part, self.log_beliefs, self._scratch, 0.0)
            yield
        return float(total)


def _with_cells(
    kind: int, arity: NDArray, variables: NDArray, is_on: NDArray, tails: tuple[Floats, NDArray], visible: Visible
) -> _Group:
    """Each factor's data are whether each of its cells is on, and then its tail."""
    cells = ragged.starts(visible.counts[variables])[ragged.starts(arity)]
    data = np.insert(is_on.astype(np.float64), np.repeat(cells[1:], tails[1]), tails[0])
    return _Group(kind, arity, variables, np.diff(cells) + tails[1], data)


def _counting(typed: TypedFactors, visible: Visible) -> Iterator[_Group]:
    kind, tails = PARITY if typed.types[0] == types.PARITY else COUNT, (typed.numbers, np.diff(typed.number_start))
    yield _with_cells(kind, typed.arity, typed.scopes, visible.living(typed.scopes)[1], tails, visible)


def _all_different(typed: TypedFactors, visible: Visible) -> Iterator[_Group]:
    """A count for each position, as in its lowering. The exact messages would need permanents."""
    for k in range(len(typed)):
        slots, states = visible.living(scope := typed.scope(k))
        order, sizes = np.argsort(states, kind="stable"), np.unique(states, return_counts=True)[1]
        variables = scope[slots[order]]
        which, living = visible.living(variables)
        counts = ragged.spans(np.zeros_like(sizes), sizes + 1)
        values = np.where((counts == 1) | ((counts == 0) & (len(sizes) > len(scope))), 0.0, -np.inf)
        yield _with_cells(COUNT, sizes, variables, living == states[order][which], (values, sizes + 1), visible)


def _clauses(typed: TypedFactors, visible: Visible) -> Iterator[_Group]:
    """The highest of the literals, with a child that is decided to be on."""
    which, states = visible.living(typed.scopes)
    cells = ragged.starts(visible.counts[typed.scopes])[typed.scope_start]
    rows = np.eye(2)[np.insert(states == typed.numbers[which], cells[1:], True).astype(np.int64)]
    yield _Group(
        HIGHEST,
        typed.arity + 1,
        np.insert(typed.scopes, typed.scope_start[1:], -1),
        2 * np.diff(cells) + 2,
        rows.ravel(),
    )


def _noisy(every: TypedFactors, visible: Visible) -> Iterator[_Group]:
    """The leak is one more parent, which is decided. Levels above the child's living ones are left out."""
    for width in np.unique(every.states[every.last]).tolist():
        typed = every.only(np.flatnonzero(every.states[every.last] == width))
        rows, first_row, leaks = lowering.draws(typed, width)
        which, states = visible.living(typed.scopes)
        owner = ragged.row_of(typed.scope_start)[which]
        is_child, cells = typed.scopes[which] == typed.last[owner], ragged.starts(np.bincount(owner))
        drawn = np.where(
            is_child[:, None], states[:, None] == np.arange(width), rows[(first_row[which] + states) * ~is_child]
        )
        drawn = np.insert(drawn, cells[:-1], rows[leaks], axis=0)
        drawn *= np.arange(width) <= np.repeat(states[cells[1:] - 1], np.diff(cells) + 1)[:, None]
        variables = np.insert(typed.scopes, typed.scope_start[:-1], -1)
        yield _Group(HIGHEST, typed.arity + 1, variables, width * (np.diff(cells) + 1), drawn.ravel())


def _sparse(typed: TypedFactors, visible: Visible) -> Iterator[_Group]:
    for k in range(len(typed)):
        (default, values, entries), scope = typed.sparse(k), typed.scope(k)
        entries = visible.position(scope, entries)
        kept = (entries >= 0).all(axis=1)
        data = np.concatenate(
            [[default], values[kept], entries[kept] + ragged.starts(visible.counts[scope])[:-1]], axis=None
        )
        yield _Group(SPARSE, np.array([len(scope)]), scope, np.array([len(data)]), data)


_GROUPS = {
    types.NOISY_OR: _noisy, types.NOISY_MAX: _noisy, types.PARITY: _counting, types.CLAUSE: _clauses,
    types.COUNT: _counting, types.ALL_DIFFERENT: _all_different, types.SPARSE: _sparse,
}  # fmt: skip
