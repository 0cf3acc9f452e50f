"""The regions of Kikuchi's cluster variation method, and their counting numbers.

Sets of variables are rows, padded at the end with -1.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import BudgetTooSmall
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, IntRows, Ints, Longs
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance

_MOST_CYCLES = 0.7  # for each edge; no lattice in the plane has more
_ITEM_BYTES = 120  # while listing paths, cycles or subsets
_PATH_ITEMS = 2.5  # paths are sorted and searched, which takes longer
_ALWAYS_AFFORDABLE = 0.05  # seconds


@dataclass(frozen=True)
class Regions:
    """Outer regions count once. The inner ones are their intersections, and make up for what is counted again."""

    outer: IntRows
    inner: IntRows
    counting: Floats
    link_start: Longs  # the outer regions that hold inner region k are `links[link_start[k] : link_start[k + 1]]`
    links: Ints
    factor_home: Ints  # an outer region that holds each factor
    variable_home: Ints


def afford(allowance: Allowance, size: float, seconds: float) -> None:
    remedy = "Raise the budget, give fewer or smaller method.regions, or use bethe."
    if size > allowance.memory:
        megabytes = float(np.ceil(min(size, 1e300) / 2**20))
        detail = f"budget.memory_mb: kikuchi needs at least {megabytes:.6g} MB. {remedy}"
        raise BudgetTooSmall(detail, memory_mb=megabytes)
    if seconds > max(allowance.seconds_left(), _ALWAYS_AFFORDABLE):
        raise BudgetTooSmall(f"budget.seconds: kikuchi cannot set up its regions in the time. {remedy}")


def _afford_items(allowance: Allowance, count: float) -> None:
    afford(allowance, count * _ITEM_BYTES, count * costs.SORTED_ITEM)


def padded(values: NDArray, start: Longs) -> IntRows:
    lengths = np.diff(start)
    rows = np.full((len(lengths), lengths.max(initial=1)), -1, np.int32)
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = values
    return rows


def short_cycles(graph: Graph, allowance: Allowance) -> Pausing[list[IntRows]]:
    """Triangles, and squares with no chord, each found from its variable of most neighbours (Chiba and Nishizeki)."""
    _afford_items(allowance, float(np.square(graph.arity).sum()))
    count, scopes = graph.variable_count, padded(graph.scopes, graph.scope_start).astype(np.int64)
    pairs = [scopes[scopes[:, j] >= 0][:, [i, j]] for i, j in itertools.combinations(range(scopes.shape[1]), 2)]
    ends = np.concatenate([np.empty((0, 2), np.int64), *pairs])
    by_degree = np.argsort(np.bincount(ends.ravel(), minlength=count), kind="stable")
    one, other = np.argsort(by_degree)[ends.T]
    yield
    arcs = np.sort(np.concatenate([one * count + other, other * count + one]))
    arcs = arcs[np.diff(arcs, prepend=-1) > 0]
    tails, heads = np.divmod(arcs, max(count, 1))
    yield

    def adjacent(one: NDArray, other: NDArray) -> NDArray:
        keys = one * count + other
        return arcs[np.minimum(np.searchsorted(arcs, keys), len(arcs) - 1)] == keys

    top, middle = tails[heads < tails], heads[heads < tails]
    first = ragged.starts(np.bincount(tails, minlength=count))[middle]
    lengths = np.searchsorted(arcs, middle * count + top) - first
    # Paths that outnumber the pairs of variables must meet in many squares.
    _afford_items(allowance, lengths.sum() * max(_PATH_ITEMS, lengths.sum() / max(count, 1) ** 2))
    yield
    top, middle, far = np.repeat(top, lengths), np.repeat(middle, lengths), heads[ragged.spans(first, lengths)]
    yield
    closed = adjacent(top, far)
    triangles = np.stack([top, middle, far], axis=1)[closed & (middle < far)]
    yield
    keys = (top * count + far)[~closed]
    order = np.argsort(keys, kind="stable")
    keys, middle, paths = keys[order], middle[~closed][order], np.arange(len(keys))
    later = np.searchsorted(keys, keys, "right") - paths - 1
    _afford_items(allowance, later.sum())
    yield
    left, right = np.repeat(paths, later), ragged.spans(paths + 1, later)
    squares = np.stack([*np.divmod(keys[left], max(count, 1)), middle[left], middle[right]], axis=1)
    squares = squares[~adjacent(middle[left], middle[right])]
    cycles = [triangles, squares[:, [0, 2, 1, 3]]]
    most = _MOST_CYCLES * len(arcs) / 2
    _afford_items(allowance, 10 * min(len(triangles) + 2 * len(squares), most))  # less than `close` will need
    if len(triangles) + len(squares) > most:
        yield
        cycles = _independent(cycles, arcs, count)
    return [by_degree[group].astype(np.int32) for group in cycles]


def _independent(cycles: list[NDArray], arcs: Longs, count: int) -> list[NDArray]:
    """Only the last triangle through each edge, or else the last square.

    With many cycles through each edge the counting numbers grow large, and the free energy's optimum is far from log Z.
    Independent cycles avoid that (Welling, Minka and Teh, 2005).
    """
    kept, covered = [], np.zeros(len(arcs), np.bool_)
    for group in cycles:
        following = np.roll(group, 1, axis=1)
        edges = np.searchsorted(arcs, np.maximum(group, following) * count + np.minimum(group, following))
        last = np.full(len(arcs), -1)
        np.maximum.at(last, edges.ravel(), np.arange(edges.size) // edges.shape[1])
        kept.append(group[np.unique(last[(last >= 0) & ~covered])])
        covered |= last >= 0
    return kept


def by_size(regions: Sequence[Ints]) -> list[IntRows]:
    sets = sorted((np.unique(region) for region in regions), key=len)
    return [np.array(list(group), np.int32) for size, group in itertools.groupby(sets, len) if size]


def close(graph: Graph, chosen: list[IntRows], allowance: Allowance) -> Pausing[Regions]:
    """The largest of the chosen sets, the factors and the variables, with all their intersections."""
    _afford_items(allowance, 2.0 * (graph.variable_count + len(graph.scopes)))
    scopes, arities = padded(graph.scopes, graph.scope_start), np.flatnonzero(np.bincount(graph.arity))
    factors = [np.flatnonzero(graph.arity == arity) for arity in arities]
    groups = [scopes[members, :arity] for members, arity in zip(factors, arities, strict=True)]
    groups = [np.arange(graph.variable_count, dtype=np.int32)[:, None], *groups, *filter(len, chosen)]
    groups = [np.sort(group, axis=1) for group in groups]
    _afford_items(allowance, sum(len(g) * 2.0 ** min(g.shape[1], 200) * (1 + g.shape[1] / 8) for g in groups))
    sets, subsets = yield from _name_subsets(groups)
    sizes = (sets >= 0).sum(axis=1)

    # From here on `subsets` has a row for each outer region, and `holders` counts the rows that each set is in.
    wholes, is_part = [names[:, -1] for names in subsets], np.zeros(len(sets), np.bool_)
    for names in subsets:
        is_part[names[:, :-1]] = True
    for index, names in enumerate(subsets):
        distinct, rows = np.unique(names[:, -1], return_index=True)
        subsets[index] = names[rows[~is_part[distinct]]]
        is_part[distinct] = True
    yield
    outer = np.concatenate([names[:, -1] for names in subsets])
    order = np.argsort(sets[outer, 0], kind="stable")
    members = np.concatenate([names.ravel() for names in subsets])
    holder = np.argsort(order).astype(np.int32)[np.repeat(np.arange(len(outer)), 1 << sizes[outer])]
    holders, home = np.bincount(members, minlength=len(sets)), np.empty(len(sets), np.int32)
    home[members] = holder

    # A set is an intersection unless a larger one is in all the same outer regions.
    is_inner = (holders > 1) & (sizes > 0)
    for names in subsets:
        for bit in range(names.shape[1].bit_length() - 1):
            without, within = np.moveaxis(names.reshape(-1, 2, 1 << bit), 1, 0)
            is_inner[without[holders[without] == holders[within]]] = False
        yield
    inner = np.flatnonzero(is_inner)
    inner = inner[np.argsort(home[inner], kind="stable")]
    position = np.zeros(len(sets), np.int32)
    position[inner] = np.arange(len(inner))
    link_start, linked = ragged.group_by(position[members[is_inner[members]]], len(inner))
    factor_home = np.empty(graph.factor_count, np.int32)
    for group, whole in zip(factors, wholes[1:], strict=False):
        factor_home[group] = home[whole]
    counting = yield from _counting_numbers(sets[inner], holders[inner], allowance)
    links = holder[is_inner[members]][linked]
    return Regions(sets[outer[order]], sets[inner], counting, link_start, links, factor_home, home[wholes[0]])


def _name_subsets(groups: list[IntRows]) -> Pausing[tuple[IntRows, list[IntRows]]]:
    """Every distinct subset of these sorted rows, and for each row the position there of each subset, by bit mask."""
    masks = [(np.arange(1 << group.shape[1])[:, None] >> np.arange(group.shape[1])) & 1 for group in groups]
    values = np.concatenate([group[:, mask.nonzero()[1]].ravel() for group, mask in zip(groups, masks, strict=True)])
    lengths = [np.tile(mask.sum(axis=1), len(group)) for group, mask in zip(groups, masks, strict=True)]
    start = ragged.starts(np.concatenate(lengths))
    yield
    first, names = ragged.distinct_rows(values, start)
    yield
    sets = padded(values[ragged.positions(start, first)], ragged.starts(np.diff(start)[first]))
    parts = np.split(names, np.cumsum([len(each) for each in lengths])[:-1])
    return sets, [part.reshape(-1, len(mask)) for part, mask in zip(parts, masks, strict=True)]


def _counting_numbers(inner: IntRows, holders: NDArray, allowance: Allowance) -> Pausing[Floats]:
    """By Möbius inversion: a region's number and those of all that hold it sum to 1."""
    if not len(inner):
        return np.empty(0)
    sizes = (inner >= 0).sum(axis=1)
    _afford_items(allowance, np.exp2(sizes).sum())
    levels = [np.flatnonzero(sizes == size) for size in np.unique(sizes)[::-1]]
    sets, subsets = yield from _name_subsets([inner[level, : sizes[level[0]]] for level in levels])
    counting, above = 1.0 - holders, np.zeros(len(sets))
    for level, names in zip(levels, subsets, strict=True):
        counting[level] -= above[names[:, -1]]
        above += np.bincount(names.ravel(), np.repeat(counting[level], names.shape[1]), len(sets))
    return counting
