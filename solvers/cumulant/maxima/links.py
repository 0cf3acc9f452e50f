"""The nodes through which a network's factors pass costs: its variables, and the larger overlaps of their scopes.

An overlap is a node whose labels are the joint labels of its variables. Factors that agree on it give a tighter bound
than factors that agree on each variable apart (Werner, "Revisiting the linear programming relaxation approach to
Gibbs energy minimization and weighted constraint satisfaction", 2010).
"""

from typing import NamedTuple

import numpy as np

from cumulant.maxima.joins import hashed
from cumulant.maxima.network import Network, Tables, bits_for
from cumulant.numerics import ragged
from cumulant.numerics.kernels import IntRows, Ints, Longs, Out, kernel, u

_PARTNERS = 6  # the overlaps kept for each factor, largest first: more are tighter, and make each sweep slower
_MOST_NEIGHBOURS = 200  # factors of one variable that are searched for overlaps


class Links(NamedTuple):
    """The nodes are in the order of a sweep. Link k gives row r of its factor the label `columns[column[k] + r]`."""

    variable: Ints  # of each node, or -1 for an overlap
    label_start: Longs
    start: Longs  # of each node's links
    factor: Ints
    column: Longs
    columns: Ints


def link(network: Network, has_overlaps: bool) -> Links:
    tables, count = network.tables, len(network.labels)
    owner = ragged.row_of(tables.scope_start)
    overlap_start, overlaps, sides, slots = _overlaps(tables, owner, count, has_overlaps)
    variables = np.flatnonzero(network.labels > 1).astype(np.int32)
    node_of = np.cumsum(network.labels > 1) - 1
    nodes = np.append(node_of[tables.scopes[slots]], len(variables) + sides[:, 0])
    scope_start = np.append(np.arange(len(variables)), len(variables) + overlap_start)
    scopes = np.append(variables, overlaps)
    order = np.argsort(
        ragged.reduce_rows(np.add, scopes.astype(np.float64), scope_start) / np.diff(scope_start), kind="stable"
    )
    start, members = ragged.group_by(np.argsort(order)[nodes].astype(np.int32), len(order))
    factors = np.append(owner[slots], sides[:, 1]).astype(np.int32)[members]
    column = ragged.starts(tables.sizes[factors])
    variable = np.append(variables, np.full(len(overlap_start) - 1, -1, np.int32))[order]
    links = Links(variable, np.zeros(len(order) + 1, np.int64), start, factors, column, np.empty(column[-1], np.int32))
    room = 4 * int(np.diff(column[start])[variable < 0].max(initial=1))
    scratch: tuple = np.empty(room, np.int64), np.empty(room, np.int32), np.empty(count, np.int32)
    _label(
        tables, network.labels, bits_for(network.labels), *ragged.take_rows(scopes, scope_start, order), links, *scratch
    )
    return links


def _overlaps(tables: Tables, owner: Ints, count: int, are_wanted: bool) -> tuple[Longs, Ints, np.ndarray, np.ndarray]:
    """The overlaps' scopes, their (overlap, factor) pairs, and the slots that still need a link to their variable."""
    from scipy.sparse import coo_array, csgraph

    wide = np.flatnonzero((np.diff(tables.scope_start)[owner] > 2) & are_wanted).astype(np.int32)
    start, members = ragged.group_by(tables.scopes[wide], count)
    shared = np.empty((_PARTNERS * len(wide), 2), np.int32)
    shared = shared[: _pair_slots(tables, owner, start, wide[members], np.zeros(len(tables.sizes), np.int32), shared)]
    if not len(shared):
        return np.zeros(1, np.int64), np.empty(0, np.int32), np.empty((0, 2), np.int64), np.arange(len(owner))
    pairs, variables = owner[shared], tables.scopes[shared[:, 0]]
    is_first = np.append(True, (pairs[1:] != pairs[:-1]).any(axis=1))
    pair_start = np.append(np.flatnonzero(is_first), len(shared))
    variables = variables[np.lexsort((variables, np.cumsum(is_first)))]
    examples, overlap_of = ragged.distinct_rows(variables, pair_start)
    scopes, scope_start = ragged.take_rows(variables, pair_start, examples)
    sides = np.unique(overlap_of[:, None].astype(np.int64) * len(tables.sizes) + pairs[is_first])
    joined = coo_array((np.ones(len(shared), bool), tuple(shared.T)), (len(owner),) * 2)
    slots = np.unique(csgraph.connected_components(joined, directed=False)[1], return_index=True)[1]
    return scope_start, scopes, np.stack(np.divmod(sides, len(tables.sizes)), axis=1), slots


@kernel
def _pair_slots(tables: Tables, owner: Ints, start: Longs, slots: Ints, common: Out[Ints], pairs: Out[IntRows]) -> int:
    """For each wide factor and each of its partners in turn, the two slots of every variable that they share."""
    found = 0
    for factor in range(len(tables.sizes)):
        begin, end, partner = tables.scope_start[factor], tables.scope_start[factor + 1], -1
        for turn in range(_PARTNERS + 2 if end - begin > 2 else 0):  # count, then list and choose, then clear
            best, most = -1, 1
            for slot in range(begin, end):
                first, last = start[tables.scopes[slot]], start[tables.scopes[slot] + 1]
                for position in range(first, min(last, first + _MOST_NEIGHBOURS)):
                    other = owner[slots[position]]
                    if other == partner:
                        pairs[found, 0], pairs[found, 1], common[other] = slot, slots[position], 0
                        found += 1
                    common[other] = 0 if turn > _PARTNERS else common[other] + (turn == 0 and other != factor)
                    if common[other] > most:
                        best, most = other, common[other]
            partner = best if turn < _PARTNERS else -1
    return found


@kernel
def _label(
    tables: Tables, labels: Ints, bits: Ints, scopes: Ints, scope_start: Longs, links: Links, keys: Out[Longs],
    numbers: Out[Ints], shift: Out[Ints],
) -> None:  # fmt: skip
    """An overlap's labels are numbered as they are met, through a hash table of `keys` and `numbers`."""
    for node in range(len(links.variable)):
        variable, size = links.variable[node], 2
        count = labels[variable] if variable >= 0 else 0
        while variable < 0 and size < 2 * (links.column[links.start[node + 1]] - links.column[links.start[node]]):
            size *= 2
        for place in range(size):
            numbers[place] = -1
        for index in range(links.start[node], links.start[node + 1]):
            factor, width = links.factor[index], 0
            for slot in range(tables.scope_start[factor], tables.scope_start[factor + 1]):
                shift[tables.scopes[slot]] = width
                width += bits[tables.scopes[slot]]
            for row in range(tables.sizes[factor]):
                whole, key = tables.keys[u(tables.row_start[factor] + row)], 0
                for slot in range(scope_start[node], scope_start[node + 1]):
                    own = u(scopes[u(slot)])
                    key = key << bits[own] | (whole >> shift[own]) & ((1 << bits[own]) - 1)
                if variable < 0:
                    place = hashed(key, size)
                    while numbers[place] >= 0 and keys[place] != key:
                        place = (place + 1) & (size - 1)
                    if numbers[place] < 0:
                        keys[place], numbers[place] = key, count
                        count += 1
                    key = numbers[place]
                links.columns[u(links.column[index] + row)] = key
        links.label_start[node + 1] = links.label_start[node] + count
