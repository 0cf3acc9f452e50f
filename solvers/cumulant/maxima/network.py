"""A graph as a cost function network: whole numbers, and only the rows that a better state could use.

    log w(x) = Σ peaks − unit · cost(x),    cost(x) = floor + Σ_v unary_v(x_v) + Σ_f cost_f(x_f)

No cost is negative, so `floor` bounds them all, and a row whose cost takes the floor to the `ceiling` can go. Costs are
rounded down once. After that they are only moved, added and compared, which is exact.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph, GraphArrays
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Bools, Floats, Ints, LongRows, Longs, Out, kernel, u

DEAD = 2**61  # the cost of a label that is ruled out. Two of them add without overflow.
BYTES_PER_ROW = 16
_ROUNDINGS = 70  # NumPy adds the peaks in pairs, so each passes through fewer than 64 additions
_TIES = 1e-10  # for each term: less makes an exact answer narrower, and slower to prove where many states tie
_SAMPLE, _DIVISORS = 20, 6  # the factors first tried for a common step, and the fractions of their least term
_LEAST_STEP, _MOST_STEPS, _STEP_SLACK = 1e-6, 1e9, 1e-4  # so that rounding never amounts to the slack's share of a step
_RANGE = 2.0**58  # units between the peaks and the lightest state of interest


class Tables(NamedTuple):
    """Factor f has `sizes[f]` rows from `row_start[f]`. A key packs a row's labels, with the scope's first lowest."""

    scope_start: Longs
    scopes: Ints
    row_start: Longs
    sizes: Longs
    keys: Longs
    costs: Longs


@dataclass(frozen=True, eq=False)
class Network:
    """A variable's labels are some of its states in the graph. One that is decided or eliminated has one label."""

    labels: Ints  # the number for each variable
    unary: Longs
    tables: Tables
    floor: int

    @property
    def rows(self) -> int:
        return int(self.tables.sizes.sum())

    def decoded(self, ceiling: int) -> Ints:
        """Each variable in turn takes its cheapest label, given those before it."""
        start, slots = ragged.group_by(self.tables.scopes, len(self.labels))
        before = ragged.starts(bits_for(self.labels)[self.tables.scopes])
        owner = ragged.row_of(self.tables.scope_start)
        places = np.stack([owner, before[:-1] - before[self.tables.scope_start[owner]]], axis=1)[slots]
        state, known = np.zeros(len(self.labels), np.int32), np.zeros((len(self.tables.sizes), 2), np.int64)
        _decode(
            self.tables,
            ragged.starts(self.labels),
            self.unary.copy(),
            start,
            places,
            ceiling - self.floor,
            known,
            state,
        )
        return state


def bits_for(labels: Ints) -> Ints:
    return np.frexp(labels - 1)[1].astype(np.int32)


class Scale:
    """Between log-weights and costs, for the states that weigh more than `lightest`, which may be -inf."""

    def __init__(self, graph: Graph, lightest: float) -> None:
        self._graph = graph
        self._unary_peaks = ragged.reduce_rows(np.maximum, graph.unary, graph.state_start)
        self._top = float(self._unary_peaks.sum() + graph.peaks.sum() + graph.constant)
        self._depth = min(self._top - lightest, 1.001 * _spread(graph)) + 1e-3 * (1 + 1e-6 * graph.magnitude)
        self._unit = 2.0 ** math.ceil(math.log2(self._depth / _RANGE))
        self._step, self._misfit = _common_step(graph, self._unary_peaks)
        self.coarseness = self._unit * (graph.variable_count + graph.factor_count)  # the most that a cost is rounded by

    def tolerance(self, log_weight: float) -> float:
        """How much heavier than this a state must be to count as better. Ties would otherwise never be closed."""
        graph = self._graph
        ties = _TIES * min(self._top - log_weight, graph.variable_count + graph.factor_count)
        return max(ties, 0.0) + self.coarseness + 3 * rounding.margin(graph.magnitude, log_weight, _ROUNDINGS)

    def is_fine(self, log_weight: float) -> bool:
        return 2 * self.coarseness <= self.tolerance(log_weight)

    def ceiling(self, log_weight: float) -> int:
        """The least cost of a state that is no better than one of this weight."""
        wanted = self._top - log_weight - self.tolerance(log_weight)
        if self._step and wanted < math.inf:  # the next better state is a whole step away
            wanted = min(
                wanted, self._top - log_weight - self._step * (1 - _STEP_SLACK) + 4 * self.tolerance(log_weight)
            )
        return math.ceil(min(wanted, self._depth) / self._unit)

    def upper(self, cost: int) -> float:
        """The most that a state of at least this cost weighs."""
        value, depth = self._top - self._unit * cost, self._unit * cost
        if self._step and depth < _MOST_STEPS * self._step:
            value = min(value, self._top - self._step * math.ceil(depth / self._step - _STEP_SLACK / 2) + self._misfit)
        return value + rounding.margin(self._graph.magnitude, value, _ROUNDINGS)

    def network(self, ceiling: int, is_alive: Bools) -> Network:
        graph, size = self._graph, self._graph.entry_start[-1]
        unary = np.minimum((np.repeat(self._unary_peaks, graph.states) - graph.unary) / self._unit, DEAD)
        unary[~is_alive] = DEAD
        tables = Tables(
            graph.scope_start.copy(), graph.scopes.copy(), np.empty(graph.factor_count, np.int64),
            np.empty(graph.factor_count, np.int64), np.empty(size, np.int64), np.empty(size, np.int64),
        )  # fmt: skip
        _list_rows(graph.arrays, graph.peaks, bits_for(graph.states), 1 / self._unit, float(ceiling), tables)
        return Network(graph.states.copy(), unary.astype(np.int64), tables, 0)


def _common_step(graph: Graph, unary_peaks: Floats) -> tuple[float, float]:
    """A number of which every term is a multiple below its peak, or 0, and how far a state may be from one."""
    step, misfit = 0.0, 0.0
    for part in (graph.with_factors(np.arange(min(graph.factor_count, _SAMPLE))), graph):
        start = np.append(graph.state_start[:-1], len(graph.unary) + part.entry_start)
        depths = np.repeat(np.append(unary_peaks, part.peaks), np.diff(start)) - np.append(graph.unary, part.entries())
        depths[depths == np.inf] = 0.0
        least = float(depths.min(where=depths > _LEAST_STEP, initial=np.inf))
        if least == np.inf or depths.max() > _MOST_STEPS * least / _DIVISORS:
            return 0.0, 0.0
        for step in least / np.arange(1, _DIVISORS + 1):
            misfits = np.abs(depths - step * np.round(depths / step)) + 4 * rounding.EPSILON * depths
            misfit = float(ragged.reduce_rows(np.maximum, misfits, start).sum())
            if misfit <= min(_TIES * len(start), _STEP_SLACK * step / 8):
                break
        else:
            return 0.0, 0.0
    return float(step), misfit


def _spread(graph: Graph) -> float:
    """How far below the peaks a possible state can be."""

    def ranges(values: Floats, start: Longs) -> Floats:
        least = ragged.reduce_rows(np.minimum, np.where(values > -np.inf, values, np.inf), start)
        return ragged.reduce_rows(np.maximum, values, start) - least

    of_tables = ranges(graph.tables, graph.table_start)[graph.table_of]
    return float(ranges(graph.unary, graph.state_start).sum() + np.abs(graph.weights) @ of_tables)


@kernel
def _list_rows(graph: GraphArrays, peaks: Floats, bits: Ints, per_unit: float, ceiling: float, tables: Tables) -> None:
    row = 0
    for factor in range(len(peaks)):
        begin, end, table = graph.scope_start[factor], graph.scope_start[factor + 1], graph.table_of[factor]
        tables.row_start[factor], key, width = row, 0, 0
        for slot in range(begin, end):
            width += bits[graph.scopes[slot]]
        for entry in range(graph.table_start[table], graph.table_start[table + 1]):
            cost = (peaks[factor] - graph.weights[factor] * graph.tables[entry]) * per_unit
            if cost <= ceiling:
                tables.keys[row], tables.costs[row] = key, int(cost)
                row += 1
            shift = width
            for slot in range(end - 1, begin - 1, -1):  # count on, with the last variable fastest
                variable = graph.scopes[slot]
                shift -= bits[variable]
                label = (key >> shift) & ((1 << bits[variable]) - 1)
                if label + 1 < graph.states[variable]:
                    key += 1 << shift
                    break
                key -= label << shift
        tables.sizes[factor] = row - tables.row_start[factor]


@kernel
def _decode(
    tables: Tables, label_start: Longs, scores: Out[Longs], start: Longs, places: LongRows, gap: int,
    known: Out[LongRows], state: Out[Ints],
) -> None:  # fmt: skip
    """`places` has each variable's factors and its shift in their keys, and `known` each factor's decided bits and
    their values. A label that has no row left in a factor costs the whole gap there."""
    minima = np.empty(len(scores), np.int64)
    for variable in range(len(state)):
        first, last, mask = label_start[variable], label_start[variable + 1], 0
        while mask < last - first - 1:
            mask = 2 * mask + 1
        for position in range(start[variable], start[variable + 1]):
            factor, shift = places[position, 0], places[position, 1]
            for label in range(first, last):
                minima[label] = gap
            for row in range(tables.row_start[factor], tables.row_start[factor] + tables.sizes[factor]):
                if tables.keys[u(row)] & known[factor, 0] == known[factor, 1]:
                    label = first + (tables.keys[u(row)] >> shift & mask)
                    minima[label] = min(minima[label], tables.costs[u(row)])
            for label in range(first, last):
                scores[label] = min(scores[label] + minima[label], 2 * DEAD)
        for label in range(first, last):
            state[variable] = label - first if scores[label] < scores[first + state[variable]] else state[variable]
        for position in range(start[variable], start[variable + 1]):
            known[places[position, 0], 0] |= mask << places[position, 1]
            known[places[position, 0], 1] |= state[variable] << places[position, 1]
