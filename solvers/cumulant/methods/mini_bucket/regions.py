"""Plans for weighted mini-buckets: a graph in an order, split into regions of a chosen size."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cumulant.methods.mini_bucket import partition
from cumulant.methods.mini_bucket.groups import Groups
from cumulant.methods.mini_bucket.partition import Fill, Regions, Style, Terms, Work
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs
from cumulant.solving.pausing import Pausing

MAX_BITS = 22.0  # of one region's table, so that no step is long
_MAX_VARIABLES = 31
_CHUNK = 30_000  # variables and factors between pauses


@dataclass(frozen=True, eq=False)
class Ordered:
    """A graph with its variables numbered in the order of elimination."""

    graph: Graph
    order: Ints
    factors: Ints  # of the graph, in the order of `terms`
    scopes: Ints
    terms: Terms

    @cached_property
    def states_in_graph(self) -> Longs:
        return ragged.positions(self.graph.state_start, self.order)


def in_order(graph: Graph, order: Ints, strengths: Floats, uncertainty: Floats) -> Pausing[Ordered]:
    position = np.empty(len(order), np.int32)
    position[order] = np.arange(len(order))
    scopes = position[graph.scopes]
    yield
    first = ragged.reduce_rows(np.minimum, scopes, graph.scope_start)
    factor_start, factors = ragged.group_by(first, len(order))
    yield
    scopes = scopes[ragged.positions(graph.scope_start, factors)]
    yield
    states = graph.states[order]
    terms = Terms(
        states, uncertainty[order], ragged.starts(states) + len(graph.tables), factor_start,
        ragged.starts(graph.arity[factors]), graph.table_start[graph.table_of[factors]], graph.weights[factors],
        strengths[factors],
    )  # fmt: skip
    return Ordered(graph, order, factors, scopes, terms)


@dataclass(frozen=True, eq=False)
class Plan:
    ordered: Ordered
    regions: Regions
    bits: float
    value_count: int

    @property
    def is_split(self) -> bool:
        return len(self.regions.arity) > len(self.ordered.order)

    @cached_property
    def work_start(self) -> Floats:
        """About how many nanoseconds a pass forward and back takes, up to each variable."""
        regions = self.regions
        sizes = np.diff(regions.table_start)[regions.taker]
        # An input of a link costs more than another, and the first of a variable stands for the elimination.
        linked = np.append(regions.source[1:] == regions.source[:-1], False) & (np.append(regions.scale[1:], 0) < 0)
        linked[1:] |= linked[:-1].copy()
        by_input = np.cumsum(np.where(linked, 2.0 * sizes + 200, 0.3 * sizes + 40))
        by_input = np.append(0.0, by_input)[regions.input_start]
        return by_input + 1.5 * regions.table_start[regions.region_start] + 100 * regions.region_start

    @property
    def work(self) -> float:
        return float(self.work_start[-1])

    @property
    def largest_bucket(self) -> int:
        return int(np.diff(self.regions.table_start[self.regions.region_start]).max(initial=0))

    @property
    def largest_table(self) -> int:
        return int(np.diff(self.regions.table_start).max(initial=0))

    @property
    def memory(self) -> float:
        graph, entries = self.ordered.graph, float(self.regions.table_start[-1])
        arrays = sum(array.nbytes for array in (*self.regions, *self.ordered.terms)) + 28 * len(self.regions.taker)
        tables = 8 * self.value_count + 4 * entries + 8 * self.largest_bucket + 56 * self.largest_table
        return arrays + tables + 40 * len(graph.unary) + 2**20

    @property
    def longest_step(self) -> float:
        return float(np.diff(self.work_start).max(initial=0.0))

    def chunks(self, nanoseconds: float = 2e7) -> list[tuple[int, int]]:
        """Ranges of variables that each take about that long."""
        return list(_ranges(self.work_start, nanoseconds))


def _ranges(start: NDArray, size: float) -> Iterator[tuple[int, int]]:
    cuts = np.unique(np.append(np.searchsorted(start[:-1], np.arange(0, start[-1], size)), len(start) - 1)).tolist()
    return itertools.pairwise(cuts)


def make_plan(
    ordered: Ordered, bits: float, style: Style, memory: float, i_bound: int | None = None
) -> Pausing[Plan | None]:
    """Regions of about 2**bits entries, or None if they do not fit the memory."""
    terms, count = ordered.terms, len(ordered.order)
    max_variables = min(_MAX_VARIABLES if i_bound is None else i_bound + 1, _MAX_VARIABLES)
    width = max(min(max_variables, math.ceil(bits) + 8), int(ordered.graph.arity.max(initial=1)))
    # Sizes come in steps of a variable's states. A limit that slopes across one step makes the total continuous.
    step = math.log2(terms.states.mean()) if count else 0.0
    limits = 2 ** np.minimum(bits + step * np.linspace(0, 1, count), MAX_BITS)
    room = 2 * count + len(ordered.factors) + 2000
    while True:
        regions, work = _empty(ordered, room, width)
        for begin, end in _ranges(terms.factor_start + np.arange(count + 1), _CHUNK):
            reached = partition.split(terms, regions, work, begin, end, style, min(max_variables, width), limits)
            region_count, input_count = regions.region_start[reached], regions.input_start[reached]
            if 8.0 * work.used[partition.VALUES] + 4.0 * regions.table_start[region_count] + 60 * input_count > memory:
                return None
            yield
            if reached < end:
                break
        else:
            break
        room *= 4
    region_count, input_count = regions.region_start[-1], regions.input_start[-1]
    regions = regions._replace(
        scopes=regions.scopes[: work.used[partition.SCOPES]],
        table_start=regions.table_start[: region_count + 1],
        **{name: getattr(regions, name)[:region_count] for name in ("scope_begin", "arity", "message", "weights")},
        **{name: getattr(regions, name)[:input_count] for name in Regions._fields[-5:]},
    )
    plan = Plan(ordered, regions, bits, int(work.used[partition.VALUES]))
    return plan if plan.memory <= memory else None


def _empty(ordered: Ordered, room: int, width: int) -> tuple[Regions, Work]:
    """Arrays for up to `room` regions. The pages of them that are never written cost no memory."""
    count, inputs, groups = len(ordered.order), 8 * room, partition.GROUPS + 2

    def ints(size: int) -> Ints:
        return np.zeros(size, np.int32)

    def longs(size: int) -> Longs:
        return np.zeros(size, np.int64)

    regions = Regions(
        longs(count + 1), longs(count + 1), longs(count), ints(len(ordered.scopes) + 4 * room * width),
        longs(room), ints(room), longs(room + 1), longs(room), np.zeros(room),
        ints(inputs), longs(inputs), np.zeros(inputs), longs(inputs), ints(inputs),
    )  # fmt: skip
    regions.scopes[: len(ordered.scopes)] = ordered.scopes
    cells = min(20 * room, 1 << 20)
    head = np.append(np.full(count, -1), cells - 1).astype(np.int32)
    work = Work(
        np.array([len(ordered.scopes), ordered.terms.state_start[-1]]), np.full(count, -1, np.int32), ints(room),
        longs(room), np.zeros(room), Fill(head, np.arange(-1, cells - 1, dtype=np.int32), ints(cells), np.zeros(cells)),
        Groups(
            ordered.terms.states, np.zeros(count), longs(count), ints(count), np.zeros((groups, width), np.int32),
            longs(groups), np.zeros(groups), np.zeros(groups), longs(groups),
        ),
    )  # fmt: skip
    return regions, work
