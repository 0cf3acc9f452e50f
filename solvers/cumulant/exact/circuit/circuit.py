"""An outline's entries, listed with the places that each reads: an arithmetic circuit (Darwiche, 2003).

It depends on scopes and zeros alone, so it serves any log-weights with those.
"""

from typing import NamedTuple

import numpy as np

from cumulant.exact.circuit.outline import Outline
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Ints, Longs, Out, inlined, kernel, u
from cumulant.numerics.lanes import LANES
from cumulant.numerics.subtables import align, span
from cumulant.solving.pausing import Pausing


class Reads(NamedTuple):
    """The entries of node n read `width[n]` of the `places` each, one after another from `start[n]`."""

    start: Longs
    width: Longs
    places: Ints


class Circuit(NamedTuple):
    """The sources are the variables and then the nodes. A variable has a slot for each state, and a node has one for
    each entry of its message. The root's is the last.

    A node's slot is the sum, over its entries, of the product of the entry's terms and links.
    """

    variables: int
    slot_start: Longs  # by source
    entry_start: Longs  # by slot
    input_start: Longs  # by node
    inputs: Ints  # sources
    links: Reads  # a slot of each input
    terms: Reads  # an entry of each factor, as a position in the graph's `entries()`

    @property
    def entries(self) -> int:
        return int(self.entry_start[-1])

    @property
    def workspace_bytes(self) -> int:
        """For one thread: two lanes for each slot and each source, and a few to spare."""
        return 8 * LANES * (2 * len(self.entry_start) + 2 * len(self.slot_start) + 3)

    @property
    def nbytes(self) -> int:
        return self.links.places.nbytes + self.terms.places.nbytes + 8 * len(self.entry_start) + 56 * len(self.inputs)


class _Tables(NamedTuple):
    """Table t starts at the place `first[t]`, and has the variables `scopes[begin[t]:end[t]]`."""

    first: Longs
    begin: Longs
    end: Longs
    scopes: Ints


def lay_out(outline: Outline, graph: Graph) -> Circuit:
    """Every entry of every node."""
    count, begin = graph.variable_count, outline.scope_start[:-1]
    axes = graph.states[outline.scopes].astype(np.int64)
    cuts = np.append(np.stack([begin, begin + outline.kept], axis=1), len(outline.scopes))
    slots, runs = ragged.reduce_rows(np.multiply, axes, cuts, 1).reshape(-1, 2).T
    slot_start, sizes = ragged.starts(np.concatenate([graph.states, slots])), slots * runs
    scopes = np.concatenate([outline.scopes, np.arange(count, dtype=np.int32), graph.scopes])
    single, scope_start = len(outline.scopes) + np.arange(count), len(outline.scopes) + count + graph.scope_start
    sources = _Tables(slot_start, np.append(single, begin), np.append(single + 1, begin + outline.kept), scopes)
    factors = _Tables(graph.entry_start.copy(), scope_start[:-1], scope_start[1:], scopes)
    strides, index = np.zeros(count + 1, np.int32), np.empty(sizes.max(), np.int32)

    def listed(tables: _Tables, start: Longs, members: Ints) -> Reads:
        first = ragged.starts(sizes * np.diff(start))
        reads = Reads(first, np.diff(start), np.empty(first[-1], np.int32))
        _list_reads(graph.states, outline.scope_start, tables, start, members, strides, index, reads)
        return reads

    return Circuit(
        count,
        slot_start,
        ragged.starts(np.repeat(np.append(0, runs), np.append(len(graph.unary), slots))),
        outline.input_start,
        outline.inputs,
        listed(sources, outline.input_start, outline.inputs),
        listed(factors, outline.factor_start, outline.factors),
    )


@kernel
def _list_reads(
    states: Ints, scope_start: Longs, tables: _Tables, start: Longs, members: Ints, strides: Out[Ints],
    index: Out[Ints], reads: Reads,
) -> None:  # fmt: skip
    for node, width in enumerate(reads.width):
        for column in range(width):
            table = members[start[node] + column]
            scope = tables.begin[table], tables.end[table]
            align(scope, span(scope_start, node), len(states), states, tables.scopes, strides, index)
            for entry, place in enumerate(range(reads.start[node] + column, reads.start[node + 1], width)):
                reads.places[place] = tables.first[table] + index[entry]


def build(outline: Outline, graph: Graph, possible: Bools) -> Pausing[Circuit | None]:
    """The entries that some possible joint state has, or None. `possible` is laid out as the graph's slots are."""
    circuit = lay_out(outline, graph)
    if possible.all():
        return circuit
    yield
    states, entries = len(graph.unary), np.empty(circuit.entries, np.bool_)
    slots = np.append(possible[:states], np.zeros(circuit.slot_start[-1] - states, np.bool_))
    _mark_possible(circuit, possible[states:], slots, entries)
    if not slots[-1]:
        return None
    slots[:states], slots[states:-1] = True, False
    _keep_used(circuit, slots, entries)
    yield
    slots_before, entries_before = ragged.starts(slots), ragged.starts(entries)
    node_start = circuit.entry_start[circuit.slot_start[circuit.variables :]]

    def thinned(reads: Reads) -> Reads:
        places = reads.places[np.repeat(entries, np.repeat(reads.width, np.diff(node_start)))]
        return Reads(ragged.starts(np.diff(entries_before[node_start]) * reads.width), reads.width, places)

    links = thinned(circuit.links)
    yield
    return circuit._replace(
        slot_start=slots_before[circuit.slot_start],
        entry_start=entries_before[circuit.entry_start[np.append(slots, True)]],
        links=links._replace(places=slots_before.astype(np.int32)[links.places]),
        terms=thinned(circuit.terms),
    )


@inlined
def slots_of(circuit: Circuit, source: int) -> range:
    return range(circuit.slot_start[u(source)], circuit.slot_start[u(source + 1)])


@inlined
def entries_of(circuit: Circuit, slot: int) -> range:
    return range(circuit.entry_start[u(slot)], circuit.entry_start[u(slot + 1)])


@kernel
def _mark_possible(circuit: Circuit, terms: Bools, slots: Out[Bools], entries: Out[Bools]) -> None:
    """From the leaves up: an entry is possible if all that it reads are, and a slot if any of its entries is."""
    link = term = 0
    for node in range(len(circuit.links.width)):
        for slot in slots_of(circuit, circuit.variables + node):
            for entry in entries_of(circuit, slot):
                possible = True
                for _ in range(circuit.links.width[node]):
                    possible, link = possible & slots[circuit.links.places[link]], link + 1
                for _ in range(circuit.terms.width[node]):
                    possible, term = possible & terms[circuit.terms.places[term]], term + 1
                entries[entry] = possible
                slots[slot] |= possible


@kernel
def _keep_used(circuit: Circuit, slots: Out[Bools], entries: Out[Bools]) -> None:
    """From the root down: a slot stays if an entry that stays reads it."""
    for node in range(len(circuit.links.width) - 1, -1, -1):
        link = circuit.links.start[node]
        for slot in slots_of(circuit, circuit.variables + node):
            for entry in entries_of(circuit, slot):
                entries[entry] &= slots[slot]
                for _ in range(circuit.links.width[node]):
                    slots[circuit.links.places[link]] |= entries[entry]
                    link += 1
