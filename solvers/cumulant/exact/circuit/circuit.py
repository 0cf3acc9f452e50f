"""An outline's possible entries, listed with the places that each reads. It depends on scopes and zeros alone."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cumulant.exact.circuit.outline import Node, Outline
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Ints, LongRows, Longs
from cumulant.numerics.lanes import LANES
from cumulant.solving.pausing import Pausing

_ENTRIES_PER_PAUSE = 500_000
_OTHER_ROUNDINGS = 12  # reading the model and the likelihoods, and adding up the result


@dataclass(frozen=True, eq=False)
class Circuit:
    """The sources are the variables and then the nodes. A variable has a slot for each state, which holds its
    evidence, and a node has one for each possible entry of its message.

    A node's slot is the sum over its entries of a constant times one slot of each input.
    """

    slot_start: Longs  # by source
    entry_start: Longs  # by slot
    input_start: Longs  # by source
    inputs: Ints  # sources
    places: LongRows  # for each node: where its links start, where its terms start, and how many terms an entry has
    links: Ints  # for each entry, a slot of each input
    terms: Ints  # for each entry, positions in `unary` followed by `entries()`: the log-weights that it adds
    log_roundings: int  # the most that a log-weight passes through on its way to the root
    product_roundings: int  # the most that the weight of one joint state passes through

    @cached_property
    def entries(self) -> int:
        return int(self.entry_start[-1])

    @cached_property
    def workspace_bytes(self) -> int:
        """For one thread."""
        return 8 * LANES * (2 * int(self.slot_start[-1]) + 2 * len(self.slot_start) + 3)

    @cached_property
    def nbytes(self) -> int:
        return sum(getattr(getattr(self, field.name), "nbytes", 0) for field in fields(self))


def build(outline: Outline, graph: Graph, possible: Bools) -> Pausing[Circuit | None]:
    """`possible` is laid out as the terms are. None if no joint state is."""
    tables = _Tables(outline, graph)
    nodes, first_node = outline.nodes, graph.variable_count
    masks: list[NDArray] = []  # over each node's scope
    messages: list[NDArray] = []  # over what each node keeps
    for node in nodes:
        mask = np.ones(tables.shape(node.scope), np.bool_)
        inputs = [possible[positions] for positions in tables.term_positions(node)]
        for allowed in inputs + [tables.spread(messages[child], nodes[child].kept, node) for child in node.children]:
            if not allowed.all():
                mask &= allowed
        masks.append(mask.reshape(outline.size(node.kept), -1))
        messages.append(np.logical_or.reduce(masks[-1], axis=1))
        yield from tables.pause(mask.size)
    if not messages[-1].any():
        return None

    # From the root down, since an entry of a message is needed only if the parent reads it.
    unset: NDArray = np.empty(0, np.int32)
    links, terms, lengths = ([unset] * len(nodes) for _ in range(3))
    for position in reversed(range(len(nodes))):
        node, mask = nodes[position], masks.pop()
        mask &= messages[position][:, None]
        lengths[position] = mask.sum(axis=1)[messages[position]]
        mask = mask.reshape(tables.shape(node.scope))
        term_positions = tables.term_positions(node)
        terms[position] = _listed(term_positions, mask)
        whole = [tables.spread(np.arange(len(messages[c]), dtype=np.int32), nodes[c].kept, node) for c in node.children]
        links[position] = read = _listed(whole + term_positions[len(node.factors) :], mask)
        for column, child in enumerate(node.children):
            messages[child] = np.bincount(read[:, column], minlength=len(messages[child])) > 0
            if not messages[child].all():
                read[:, column] = (np.cumsum(messages[child]) - 1)[read[:, column]]
        yield from tables.pause(mask.size)

    slot_start = ragged.starts([*graph.states.tolist(), *map(len, lengths)])
    depths: list[int] = []
    for node, read, added in zip(nodes, links, terms, strict=True):
        read[:, : len(node.children)] += slot_start[first_node:][node.children].astype(np.int32)
        depths.append(read.shape[1] + added.shape[1] + 4 + max((depths[child] for child in node.children), default=0))
    sources = [[first_node + child for child in node.children] + node.variables for node in nodes]
    places = [ragged.starts([table.size for table in listed])[:-1] for listed in (links, terms)]
    return Circuit(
        slot_start=slot_start,
        entry_start=ragged.starts(np.concatenate([np.zeros(len(graph.unary), np.int64), *lengths])),
        input_start=ragged.starts([0] * first_node + [len(listed) for listed in sources]),
        inputs=np.array([source for listed in sources for source in listed], np.int32),
        places=np.stack([*places, [table.shape[1] for table in terms]], axis=1),
        links=np.concatenate([table.ravel() for table in links]),
        terms=np.concatenate([table.ravel() for table in terms]),
        log_roundings=depths[-1] + _OTHER_ROUNDINGS,
        product_roundings=sum(2 * int(n.max()) + 3 * len(s) + 4 for n, s in zip(lengths, sources, strict=True)),
    )


def _listed(tables: list[NDArray], mask: NDArray) -> NDArray[np.int32]:
    """A row for each entry of the mask that is set, with the value of each table there."""
    result = np.empty((len(tables), *mask.shape), np.int32)
    for column, table in enumerate(tables):
        result[column] = table
    result = result.reshape(len(tables), mask.size)
    return np.ascontiguousarray((result if mask.all() else result[:, mask.ravel()]).T)


class _Tables:
    """Gives tables a node's axes. The variables eliminated first come last, so each sum is over a run of entries."""

    def __init__(self, outline: Outline, graph: Graph) -> None:
        self._outline, self._states = outline, graph.states.tolist()
        self._state_start = graph.state_start.tolist()
        self._entry_start = (graph.entry_start + len(graph.unary)).tolist()
        self._axes: dict[frozenset[int], list[int]] = {}
        self._work = 0

    def axes(self, scope: frozenset[int]) -> list[int]:
        if scope not in self._axes:
            self._axes[scope] = sorted(scope, key=self._outline.rank.__getitem__, reverse=True)
        return self._axes[scope]

    def shape(self, scope: frozenset[int]) -> list[int]:
        return [self._states[variable] for variable in self.axes(scope)]

    def spread(self, table: NDArray, scope: frozenset[int] | list[int], node: Node) -> NDArray:
        return table.reshape([self._states[variable] if variable in scope else 1 for variable in self.axes(node.scope)])

    def term_positions(self, node: Node) -> list[NDArray]:
        result = []
        for factor in node.factors:
            scope = self._outline.scopes[factor]
            table = np.arange(self._entry_start[factor], self._entry_start[factor + 1], dtype=np.int32)
            table = table.reshape([self._states[variable] for variable in scope])
            order = [scope.index(variable) for variable in self.axes(node.scope) if variable in scope]
            result.append(self.spread(table.transpose(order), scope, node))
        for variable in node.variables:
            table = np.arange(self._state_start[variable], self._state_start[variable + 1], dtype=np.int32)
            result.append(self.spread(table, [variable], node))
        return result

    def pause(self, entries: int) -> Pausing[None]:
        self._work += entries + 1000
        if self._work > _ENTRIES_PER_PAUSE:
            self._work = 0
            yield
