"""A directed q on a layout: its conditionals, its bound and its marginals."""

import itertools

import numpy as np

from cumulant.methods.directed.pass_kernels import Tables, improve, marginalise, place_tables
from cumulant.methods.directed.planning_kernels import Layout
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Longs
from cumulant.solving.pausing import Pausing

_WORK_A_STEP = 2_000_000  # entries
_KINDS = 128


def _placed(layout: Layout) -> tuple[Longs, int]:
    """Where each table is, and how many entries that takes. Those of one kind are within √2 of each other in size."""
    sizes, place = np.diff(layout.entry_start), layout.entry_start[:-1].copy()
    kinds, made = (2 * np.log2(sizes, dtype=np.float32)).astype(np.int32), slice(layout.made_start[0], None)
    room = np.zeros(_KINDS, np.int64)
    np.maximum.at(room, kinds[made], sizes[made])
    return place, place_tables(layout, kinds, room, np.full(_KINDS, -1, np.int32), np.empty_like(kinds), place)


class Network:
    """It takes its `memory` only at `start`. After that `marginalise` and `improve` must alternate, in that order."""

    def __init__(self, graph: Graph, layout: Layout) -> None:
        self.graph, self.layout = graph, layout
        self._q_start = ragged.starts(layout.family_size)
        sums = np.diff(layout.entry_start[layout.made_start]) * graph.states[layout.order]
        self._share_start = ragged.starts(np.where(sums == layout.family_size, 0, sums // graph.states[layout.order]))
        self.is_exact = not self._share_start[-1]
        self.largest = int(sums.max(initial=0))
        self.size = int(layout.entry_start[-1] - graph.entry_start[-1] + self._q_start[-1])  # what the price buys
        self._place, self._entries = _placed(layout)
        self._roots = self._place[np.diff(layout.scope_start) == 0]
        tables = len(layout.scope_start)
        self.memory = 8 * (self._entries + int(self._q_start[-1])) + 2 * int(self._share_start[-1]) + 14 * self.largest
        self.memory += 32 * tables + 4 * len(layout.scopes) + 40 * graph.variable_count
        work = np.cumsum(sums + 20 * np.diff(layout.made_start)) // _WORK_A_STEP
        cuts = [0, *(np.flatnonzero(np.diff(work)) + 1).tolist(), graph.variable_count]
        self._slices = list(itertools.pairwise(cuts))
        # On its way to the total, a term meets each other table in at most one sum. A step weights it by a
        # conditional, which is off by a rounding for each state and a few more, and adds up over the states.
        self.roundings = tables + 2 * len(graph.unary) + 8 * graph.variable_count + 64

    def start(self, marginals: Floats) -> Pausing[None]:
        """Make the variables independent, with these marginals."""
        graph, layout = self.graph, self.layout
        q, entries, half = np.empty(self._q_start[-1]), np.empty(self._entries), self.largest // 2
        strides, index = np.zeros(graph.variable_count, np.int32), np.empty(half, np.int32)
        shares, sums = np.empty(self._share_start[-1], np.uint16), np.empty(self.largest)
        self._tables = Tables(
            self._q_start, q, self._place, entries, self._share_start, shares, sums, np.empty(half), strides, index
        )
        for begin, end in self._slices:
            variables = layout.order[begin:end]
            labels = graph.states[variables]
            repeats = np.repeat(layout.family_size[begin:end] // labels, labels)
            own = marginals[ragged.positions(graph.state_start, variables)]
            self._tables.q[self._q_start[begin] : self._q_start[end]] = np.repeat(own, repeats)
            yield

    def marginalise(self) -> Pausing[Floats]:
        """The variables' marginals. The factors' are then in `factor_entries`."""
        graph = self.graph
        marginals = np.empty(len(graph.unary))
        for begin, end in reversed(self._slices):
            marginalise(begin, end, graph.states, graph.state_start, marginals, self.layout, self._tables)
            yield
        return marginals

    @property
    def factor_entries(self) -> Floats:
        """Laid out by the graph's `entry_start`. Fill it with finite log-weights before `improve`."""
        return self._tables.entries[: self.graph.entry_start[-1]]

    def improve(self, unary: Floats) -> Pausing[float]:
        """One pass of coordinate ascent over the conditionals. Returns E_q[log w] + H(q), without the constant."""
        graph = self.graph
        for begin, end in self._slices:
            improve(begin, end, graph.states, graph.state_start, unary, self.layout, self._tables)
            yield
        return float(self._tables.entries[self._roots].sum())
