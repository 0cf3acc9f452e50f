"""Merge each variable's unlikely labels into one that outweighs them all, in a pairwise graph.

For any messages m_f, let q(a) ∝ exp(θ(a) + Σ_f m_f(a)) over the merged labels, with normaliser exp(B). By Hölder's
inequality, for any weights w_f that sum to at most 1 and whatever the neighbours' labels y,

    Σ_a exp(θ(a) + Σ_f θ_f(a, y_f))  ≤  exp(B) Π_f (Σ_a q(a) exp((θ_f(a, y_f) − m_f(a)) / w_f))^w_f

The right side is the weight of one label in a graph of the same shape, whose Z is therefore no smaller. The messages
are those of reweighted belief propagation, with the neighbours already merged. With plain BP's, two merged labels would
each excuse the other's clashes, and the states with many of them would outweigh all the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph, GraphArrays
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs, Out, inlined, inner, strict_bare_kernel
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.pausing import Pausing

_WORK_A_STEP = 1_000_000
_DEEPEST = 60.0  # that a message goes below its peak
_LEAST_GAP = 1e-4  # so that every factor keeps some weight


class _State(NamedTuple):
    is_merged: Bools
    log_q: Floats
    log_mass: Floats  # B, for each variable
    beliefs: Floats  # log-probabilities of the labels
    excess: Floats  # the log of the factor by which merging inflates each variable's merged labels
    start: Longs  # of each slot's `messages` and `cavities`
    messages: Floats
    cavities: Floats  # from a variable to a factor: for its kept labels, and then the merged one
    weights: Floats
    gaps: Floats  # each slot's part of `excess`
    rho: Floats  # of each factor: about its share of a spanning tree
    table: Floats  # scratch
    row: Floats


class Merging:
    def __init__(self, graph: Graph) -> None:
        self.graph, slots, labels = graph, len(graph.scopes), len(graph.unary)
        start, most = ragged.starts(graph.states[graph.scopes]), int(graph.states.max())
        rho = 1.5 / (1 + np.diff(graph.incidence.start)[graph.scopes].reshape(-1, 2).max(axis=1))
        scratch = np.empty(int(np.diff(graph.table_start).max())), np.empty(2 * most)
        self._state = _State(
            np.zeros(labels, bool), np.zeros(labels), np.zeros(graph.variable_count), np.zeros(labels),
            np.zeros(graph.variable_count), start, np.zeros(start[-1]), np.zeros(start[-1]), np.ones(slots),
            np.zeros(slots), rho, *scratch,
        )  # fmt: skip
        work = ragged.starts(np.diff(graph.entry_start)[graph.incidence.factors])[graph.incidence.start]
        self._cuts = [*np.searchsorted(work, np.arange(0, work[-1], _WORK_A_STEP)).tolist(), graph.variable_count]

    @property
    def is_merged(self) -> Bools:
        return self._state.is_merged

    @property
    def entries(self) -> float:
        """Of the merged graph, at most."""
        labels = ragged.reduce_rows(np.add, ~self.is_merged * 1.0, self.graph.state_start) + 1
        return float(labels[self.graph.scopes[::2]] @ labels[self.graph.scopes[1::2]])

    def sweep(self, log_masses: Floats) -> Pausing[None]:
        """Each variable merges its least likely labels, up to about this probability once inflated."""
        for first, last in zip(self._cuts, self._cuts[1:], strict=False):
            _sweep(self.graph.arrays, *self.graph.incidence, self._state, log_masses, first, last)
            yield

    def merged(self) -> tuple[Graph, Longs, float]:
        """The graph with the merged label last in each variable that has one, those labels' places in its `unary` or
        -1, and how far rounding may have lowered its log Z."""
        graph, state = self.graph, self._state
        kept = ragged.reduce_rows(np.add, ~state.is_merged * 1, graph.state_start)
        has_merged = kept < graph.states
        states = (kept + has_merged).astype(np.int32)
        places = np.where(has_merged, ragged.starts(states)[1:] - 1, -1)
        unary = np.insert(graph.unary[~state.is_merged], np.cumsum(kept)[has_merged], state.log_mass[has_merged])
        table_start = ragged.starts(states[graph.scopes[::2]].astype(np.int64) * states[graph.scopes[1::2]])
        tables, own = np.empty(table_start[-1]), np.arange(graph.factor_count, dtype=np.int32)
        _write_tables(graph.arrays, state, tables)
        merged = Graph(
            states, unary, graph.scope_start, graph.scopes, own, np.ones(len(own)), table_start, tables, graph.constant
        )
        return merged, places, self._margin()

    def spread(self, beliefs: Floats, places: Longs) -> Floats:
        """The merged graph's beliefs, with each merged label's divided among its parts."""
        result = np.repeat(beliefs[places], self.graph.states) * np.exp(np.minimum(self._state.log_q, 0.0))
        result[~self.is_merged] = np.delete(beliefs, places[places >= 0])
        return result

    def _margin(self) -> float:
        """Each merged term comes from its own table, two messages and two q's, and a q from all of a variable's."""
        graph, degrees = self.graph, np.diff(self.graph.incidence.start)
        sizes = ragged.reduce_rows(
            np.maximum, np.abs(np.where(graph.tables > -np.inf, graph.tables, 0)), graph.table_start
        )
        own = ragged.reduce_rows(np.maximum, np.abs(graph.unary), graph.state_start) + (degrees + 1) * _DEEPEST
        of_tables = 16 * float(np.abs(graph.weights) @ sizes[graph.table_of])
        return EPSILON * (of_tables + float((own + graph.states) @ (34.0 * degrees + 16)))


@inner
def _log_sum(values: Floats, count: int, weight: float) -> float:
    """weight · log Σ exp(values / weight)"""
    top, total = -np.inf, 0.0
    for index in range(count):
        top = max(top, values[index])
    for index in range(count):
        if values[index] > top - 40 * weight:
            total += math.exp((values[index] - top) / weight)
    return top + weight * math.log(total) if total > 1 else top


@inlined
def _merge_row(
    graph: GraphArrays, state: _State, slot: int, source: Floats, stride: int, scale: float, out: Floats
) -> int:
    """Write one row along a slot's variable as its kept labels and then the merged one. Returns their number."""
    first, weight, kept, merged = graph.state_start[graph.scopes[slot]], state.weights[slot], 0, 0
    for label in range(graph.states[graph.scopes[slot]]):
        entry = scale * source[label * stride]
        if state.is_merged[first + label]:
            state.row[merged] = entry - state.messages[state.start[slot] + label] + weight * state.log_q[first + label]
            merged += 1
        else:
            out[kept] = entry
            kept += 1
    if merged:
        out[kept] = _log_sum(state.row, merged, weight)
    return kept + (merged > 0)


@inlined
def _half_merged(graph: GraphArrays, state: _State, slot: int) -> int:
    """`state.table` gets a row for each label of this slot, over the other's merged labels. Returns a row's length."""
    factor, width = slot // 2, 0
    own, other = graph.states[graph.scopes[slot]], graph.states[graph.scopes[slot ^ 1]]
    step, stride = (1, own) if slot & 1 else (other, 1)
    for label in range(own):
        source = graph.tables[graph.table_start[graph.table_of[factor]] + label * step :]
        width = _merge_row(graph, state, slot ^ 1, source, stride, graph.weights[factor], state.table[label * width :])
    return width


@inner
def _choose(state: _State, first: int, count: int, log_mass: float) -> float:
    """Merge the least likely labels, but not all. Returns the log of their probability."""
    beliefs, total, most, merged = state.beliefs[first : first + count], 0.0, min(math.exp(log_mass), 0.5), 0
    for label in range(count):
        state.is_merged[first + label] = False
    while merged < count - 1:
        least = -1
        for label in range(count):
            if not state.is_merged[first + label] and (least < 0 or beliefs[label] < beliefs[least]):
                least = label
        total += math.exp(beliefs[least])
        if total > most:
            break
        state.is_merged[first + least], state.row[merged] = True, beliefs[least]
        merged += 1
    return _log_sum(state.row, merged, 1.0)


@inlined
def _collect(graph: GraphArrays, state: _State, slot: int, beliefs: Floats) -> None:
    """Renew a factor's message to a variable, and add it to the beliefs."""
    width, messages = _half_merged(graph, state, slot), state.messages[state.start[slot] :]
    cavity, peak = state.cavities[state.start[slot ^ 1] :], -1e200
    for label in range(len(beliefs)):
        for theirs in range(width):
            state.row[theirs] = state.table[label * width + theirs] + cavity[theirs]
        messages[label] = _log_sum(state.row, width, state.rho[slot // 2])
        peak = max(peak, messages[label])
    for label in range(len(beliefs)):
        messages[label] = max(messages[label] - peak, -_DEEPEST)
        beliefs[label] += messages[label]
    state.gaps[slot] = -peak


@inlined
def _gap(graph: GraphArrays, state: _State, slot: int) -> float:
    """How far a factor's message to the merged label is above those to its parts, which were less `-gaps[slot]`."""
    width, column = _half_merged(graph, state, slot), state.row[len(state.row) // 2 :]
    for theirs in range(width):
        height = _merge_row(graph, state, slot, state.table[theirs:], width, 1.0, column)
        state.table[theirs] = column[height - 1] + state.cavities[state.start[slot ^ 1] + theirs]
    return min(max(_log_sum(state.table, width, state.rho[slot // 2]) + state.gaps[slot], 0.0), _DEEPEST)


@strict_bare_kernel
def _sweep(
    graph: GraphArrays,
    start: Longs,
    slots: Ints,
    factors: Ints,
    state: _State,
    log_masses: Floats,
    begin: int,
    end: int,
) -> None:
    for variable in range(begin, end):
        first, count, own = (
            graph.state_start[variable],
            graph.states[variable],
            slots[start[variable] : start[variable + 1]],
        )
        beliefs, total = state.beliefs[first : first + count], 0.0
        for label in range(count):
            beliefs[label] = graph.unary[first + label]
        for slot in own:  # a gap is about σ² / 2w, and their sum is least with w ∝ σ
            state.weights[slot] = math.sqrt((state.gaps[slot] + _LEAST_GAP) * state.weights[slot])
            total += state.weights[slot]
            _collect(graph, state, slot, beliefs)
        log_total = _log_sum(beliefs, count, 1.0)
        for label in range(count):
            beliefs[label] -= log_total
        log_mass = _choose(state, first, count, log_masses[variable] - state.excess[variable])
        state.log_mass[variable], excess = log_mass + log_total, 0.0
        for label in range(count):
            state.log_q[first + label] = beliefs[label] - log_mass
        for slot in own:
            state.weights[slot] /= total * (1 + (len(own) + 2) * EPSILON)
            state.gaps[slot] = _gap(graph, state, slot) if log_mass > -np.inf else 0.0
            excess += state.gaps[slot]
        state.excess[variable] = (state.excess[variable] + excess) / 2
        for slot in own:
            cavity, kept = state.cavities[state.start[slot] : state.start[slot + 1]], 0
            for label in range(count):
                if not state.is_merged[first + label]:
                    cavity[kept] = state.rho[slot // 2] * beliefs[label] - state.messages[state.start[slot] + label]
                    kept += 1
            if kept < count:
                cavity[kept] = state.rho[slot // 2] * min(log_mass + excess, log_masses[variable]) - state.gaps[slot]


@strict_bare_kernel
def _write_tables(graph: GraphArrays, state: _State, tables: Out[Floats]) -> None:
    """A table's two power sums do not commute, so all tables take them in one order: the later variable's first."""
    at = 0
    for first in range(0, len(graph.scopes), 2):
        slot = first + (graph.scopes[first] > graph.scopes[first + 1])
        width, column, height = _half_merged(graph, state, slot), state.row[len(state.row) // 2 :], 0
        for theirs in range(width):
            height = _merge_row(graph, state, slot, state.table[theirs:], width, 1.0, column)
            for own in range(height):
                tables[at + (theirs * height + own if slot & 1 else own * width + theirs)] = column[own]
        at += height * width
