"""A graph cut into layers, with the factors between each two as a matrix product operator.

A strip is the variables of two neighbouring layers in one line, each of them a site. The bond between two sites holds
the states of the earlier ones that a later factor still needs, so a site's tensor is a list of entries
(left, state, right).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cumulant.model import slots
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Longs
from cumulant.solving.incumbent import scope_strides
from cumulant.solving.pausing import Pausing
from cumulant.structure import sweeps

_MOST_BITS, _USUAL_BITS = 10, 6.1  # of the widest site's entries, and of the mean: wider is no lattice
_BYTES_PER_DIGIT = 64  # at the peak of laying out: a digit is one variable's state in one entry


class Operator(NamedTuple):
    """Strip s is the sites `strip_start[s]:strip_start[s + 1]`. It joins layers s - 1 and s."""

    strip_start: Longs
    is_later: Bools  # for each site: whether its variable is of the later layer
    first_state: Longs  # in the graph's `unary`
    states: Longs
    bond: Longs  # to its left; and a last one of 1
    entry_start: Longs  # entry `left + bond * state`
    right: Longs
    weight: Floats


class _Line(NamedTuple):
    """Every variable is a site in two strips."""

    strip: Longs
    variable: Longs
    is_later: Bools
    of_slot: Longs  # the site of each place in a scope
    ends: Longs  # for each factor, the last of its sites
    reach: Longs  # for each site, the last that needs its state
    bits: Floats  # of each site's entries


@dataclass(frozen=True, eq=False)
class Strips:
    graph: Graph
    operator: Operator
    slots_of_entry: sparse.csr_array  # a variable's state counts half at each of its sites
    log_scale: float  # taken out of the weights

    def beliefs(self, shares: Floats, with_factors: bool = False) -> Beliefs:
        """From the probability of each entry."""
        variables, factors = np.split(shares @ self.slots_of_entry, [len(self.graph.unary)])
        return Beliefs(variables, factors if with_factors else None)

    def mismatch(self, shares: Floats) -> float:
        """The most by which a variable's two sites disagree on the probability of a state."""
        op = self.operator
        site = ragged.row_of(op.entry_start)
        state = op.first_state[site] + (np.arange(len(site)) - op.entry_start[site]) // op.bond[site]
        return float(np.abs(np.bincount(state, np.where(op.is_later[site], shares, -shares))).max())


def cut_into_strips(graph: Graph, memory: float) -> Pausing[Strips | None]:
    """None unless a breadth-first front is like a line, and its entries can be laid out in `memory`."""
    at = sweeps.corners(graph, np.arange(graph.variable_count, dtype=np.int32))
    best = None
    for layer, along in ((at.start, at.side - at.other_side), (at.side, at.start - at.end), (at.start, at.side)):
        yield
        line = _line(graph, layer.astype(np.int64), at.component * 4.0 * graph.variable_count + along)
        if line.bits.max() <= _MOST_BITS and (best is None or np.exp2(line.bits).sum() < np.exp2(best.bits).sum()):
            best = line
    if best is None or np.exp2(best.bits).mean() > 2**_USUAL_BITS:
        return None
    sizes = np.exp2(best.bits)
    if _BYTES_PER_DIGIT * (sizes @ best.bits + sizes[best.ends] @ graph.arity) > memory:
        return None
    yield
    return (yield from _strips(graph, best))


def _line(graph: Graph, layer: Longs, along: NDArray) -> _Line:
    count, owner = graph.variable_count, ragged.row_of(graph.scope_start)
    centres = ragged.reduce_rows(np.add, along[graph.scopes], graph.scope_start) / graph.arity
    around = np.bincount(graph.scopes, centres[owner], count) / np.maximum(np.bincount(graph.scopes, None, count), 1)
    strip = np.concatenate([layer, layer + 1])
    order = np.lexsort((np.tile(around, 2), np.tile(along, 2), strip))
    site = np.empty(2 * count, np.int64)
    site[order] = np.arange(2 * count)
    earliest = ragged.reduce_rows(np.minimum, layer[graph.scopes], graph.scope_start)
    of_slot = site[graph.scopes + count * (layer[graph.scopes] == earliest[owner])]
    ends, reach = ragged.reduce_rows(np.maximum, of_slot, graph.scope_start), np.arange(2 * count)
    np.maximum.at(reach, of_slot, ends[owner])
    own = np.log2(graph.states[order % count])
    bits: NDArray = np.cumsum(own - np.bincount(reach + 1, own, 2 * count + 1)[:-1])
    return _Line(strip[order], order % count, order < count, of_slot, ends, reach, bits)


def _strips(graph: Graph, line: _Line) -> Pausing[Strips]:
    sites, states = np.arange(len(line.reach)), graph.states[line.variable].astype(np.int64)
    sizes = np.rint(np.exp2(line.bits)).astype(np.int64)
    entry_start, bond = ragged.starts(sizes), np.append(sizes // states, 1)

    # A site is a member of each site that it reaches, with a stride in that one's entries.
    spans = line.reach - sites + 1
    first, member, host = ragged.starts(spans)[:-1], np.repeat(sites, spans), ragged.spans(sites, spans)
    by_host, stride = np.argsort(host, kind="stable"), np.empty(len(host), np.int64)
    before = np.cumsum(bits := np.log2(states[member[by_host]])) - bits
    stride[by_host] = np.rint(np.exp2(before - before[np.searchsorted(host[by_host], host[by_host])]))

    def digits(members: Longs, hosts: Longs, strides: Longs) -> tuple[Longs, Longs]:
        """Each entry of each host, and the member's state in it times the given stride."""
        entries, repeats = ragged.positions(entry_start, hosts), sizes[hosts]
        within = entries - np.repeat(entry_start[hosts], repeats)
        state = within // np.repeat(stride[first[members] + hosts - members], repeats)
        return entries, state % np.repeat(states[members], repeats) * np.repeat(strides, repeats)

    yield
    stays = np.flatnonzero(host < line.reach[member])
    right = np.bincount(*digits(member[stays], host[stays], stride[stays + 1]), entry_start[-1]).astype(np.int64)
    yield

    owner = ragged.row_of(graph.scope_start)
    entries, offsets = digits(line.of_slot, line.ends[owner], scope_strides(graph).astype(np.int64))
    yield
    pair_start = ragged.starts(sizes[line.ends])  # a pair is a factor and an entry of its last site
    pairs = entries + np.repeat((pair_start[:-1] - entry_start[line.ends])[owner], sizes[line.ends[owner]])
    factor_slots = np.bincount(pairs, offsets, pair_start[-1]).astype(np.int64)
    factor_slots += np.repeat(len(graph.unary) + graph.entry_start[:-1], sizes[line.ends])
    yield
    own_entries, own_states = digits(sites, sites, np.ones_like(sites))
    first_state = graph.state_start[line.variable]
    rows = np.concatenate([own_entries, ragged.positions(entry_start, line.ends)])
    columns = np.concatenate([own_states + np.repeat(first_state, sizes), factor_slots])
    counts = np.where(np.arange(len(rows)) < len(own_entries), 0.5, 1.0)
    matrix = sparse.csr_array((counts, (rows, columns)), (entry_start[-1], slots.count(graph)))
    yield

    logs = matrix @ _centred(graph)
    peaks = np.nan_to_num(ragged.reduce_rows(np.maximum, logs, entry_start), neginf=0.0)
    weight = np.exp(logs - np.repeat(peaks, sizes))
    strip_start = np.searchsorted(line.strip, np.arange(line.strip[-1] + 2))
    operator = Operator(strip_start, line.is_later, first_state, states, bond, entry_start, right, weight)
    return Strips(graph, operator, matrix, graph.constant + float(peaks.sum()))


def _centred(graph: Graph) -> Floats:
    """The slots' log-weights, with what a factor says of one variable moved to it.

    Both sides of a layer then see half of each field, and a truncation does not drop what only the other side favours.
    """
    logs = slots.logs(graph)
    for shape, factors, scopes in graph.shape_groups():
        where = len(graph.unary) + ragged.positions(graph.entry_start, factors)
        tables = logs[where].reshape(-1, *shape)
        is_soft = np.isfinite(tables).reshape(len(factors), -1).all(axis=1)
        for axis, size in enumerate(shape):
            others = tuple(other + 1 for other in range(len(shape)) if other != axis)
            field = tables[is_soft].mean(axis=others, keepdims=True)
            tables[is_soft] -= field
            np.add.at(logs, graph.state_start[scopes[is_soft, axis], None] + np.arange(size), field.reshape(-1, size))
        logs[where] = tables.ravel()
    return logs
