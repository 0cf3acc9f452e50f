"""Typed factors laid out for the kernels that pass their messages."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import ZeroProbability
from cumulant.model import lowering
from cumulant.model import typed as types
from cumulant.model.assembly import Visible
from cumulant.model.typed import TypedFactors
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats
from cumulant.propagation.or_kernels import Ors
from cumulant.propagation.rule_kernels import COUNT, HIGHEST, PARITY, SPARSE, Rules


class _Group(NamedTuple):
    """Rules of one kind. `variables` are their slots', and -1 stands for one more decided variable."""

    kind: int
    arity: NDArray
    variables: NDArray
    lengths: NDArray
    data: NDArray


def are_ors(typed: TypedFactors, visible: Visible) -> Bools:
    most = ragged.reduce_rows(np.maximum, visible.counts[typed.scopes], typed.scope_start)
    return (typed.types == types.NOISY_OR) | ((typed.types == types.CLAUSE) & (most <= 2))


def as_ors(typed: TypedFactors, visible: Visible) -> Ors:
    """Pruning has dropped those that are already met, and those whose child is off. Both kinds have a number a slot."""
    owner, slots, is_open = (
        ragged.row_of(typed.scope_start),
        np.arange(len(typed.scopes)),
        visible.counts[typed.scopes] > 1,
    )
    is_clause = (typed.types == types.CLAUSE)[owner]
    is_parent, own = ~is_clause & (slots + 1 < typed.scope_start[owner + 1]), np.minimum(slots + 1, len(slots) - 1)
    marked = visible.position(typed.scopes, np.where(is_clause, typed.posted, 1).astype(np.int64))
    drops = np.bincount(owner, np.where(is_parent & ~is_open & (marked >= 0), typed.numbers[own], 0.0), len(typed))
    drops = drops + np.where(typed.types == types.CLAUSE, 0.0, typed.numbers[typed.scope_start[:-1]])
    kept = is_open & (marked >= 0)
    first = visible.graph.state_start[visible.number[typed.scopes[kept]]]
    places, others = ((first + state).astype(np.int32) for state in (marked[kept], 1 - marked[kept]))
    has_child = (typed.types == types.NOISY_OR) & (visible.counts[typed.last] > 1)
    strengths, leaks = np.where(is_parent, typed.posted[own], 1.0)[kept], np.stack([np.exp(drops), -np.expm1(drops)], 1)
    return Ors(ragged.starts(kept)[typed.scope_start], places, others, strengths, has_child, leaks, np.empty(0))


def as_rules(typed: TypedFactors, visible: Visible) -> Rules:
    nothing = np.empty(0, np.int64)
    groups = [_Group(HIGHEST, nothing, nothing, nothing, np.empty(0))]
    groups += [
        group for kind in np.unique(typed.types).tolist() for group in _GROUPS[kind](typed.of_type(kind), visible)
    ]
    arity, variables, lengths, data = (np.concatenate(each) for each in list(zip(*groups, strict=True))[1:])
    kinds = np.repeat(np.array([group.kind for group in groups], np.int32), [len(group.arity) for group in groups])
    counts = np.append(visible.counts, 1)[variables]
    places = ragged.spans(np.where(counts > 1, visible.graph.state_start[visible.number[variables]], 0), counts)
    starts = ragged.starts(arity), ragged.starts(counts)
    return Rules(kinds, *starts, places.astype(np.int32), ragged.starts(lengths), data, np.empty(0))


def _with_cells(
    kind: int, arity: NDArray, variables: NDArray, is_on: NDArray, tails: tuple[Floats, NDArray], visible: Visible
) -> _Group:
    """Each factor's data are whether each of its cells is on, and then its tail."""
    cells = ragged.starts(visible.counts[variables])[ragged.starts(arity)]
    data = np.insert(is_on.astype(np.float64), np.repeat(cells[1:], tails[1]), tails[0])
    return _Group(kind, arity, variables, np.diff(cells) + tails[1], data)


def _counting(typed: TypedFactors, visible: Visible) -> Iterator[_Group]:
    if typed.types[0] == types.COUNT:  # a long one has not been through pruning
        owner = ragged.row_of(typed.scope_start)
        ons, free = (
            np.bincount(owner, each[typed.scopes]).astype(np.int64) for each in (visible.lowest, visible.counts - 1)
        )
        values = typed.numbers[ragged.spans(typed.number_start[:-1] + ons, free + 1)]
        if ragged.reduce_rows(np.maximum, values, ragged.starts(free + 1)).min() == -np.inf:
            raise ZeroProbability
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
    types.NOISY_MAX: _noisy, types.PARITY: _counting, types.CLAUSE: _clauses,
    types.COUNT: _counting, types.ALL_DIFFERENT: _all_different, types.SPARSE: _sparse,
}  # fmt: skip
