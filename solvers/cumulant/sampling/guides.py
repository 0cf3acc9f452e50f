"""Guides for sequential sampling: graphs with the same weights, whose factors are conditionals of their last variable.

Each is a sum that telescopes, so it is exact however poor the messages that it is made from.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cumulant.methods.mini_bucket.growth import Search
from cumulant.methods.mini_bucket.partition import Regions
from cumulant.methods.mini_bucket.recipes import Recipe
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs, Out, Singles, inner, kernel, u
from cumulant.numerics.subtables import align
from cumulant.propagation.choice import make_engine
from cumulant.propagation.iteration import Iteration
from cumulant.sampling.terms import IMPOSSIBLE, LARGEST_TABLE
from cumulant.solving import costs
from cumulant.solving.options import Options
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance, Task

PROPAGATION_SWEEPS, MINI_BUCKET_PASSES = 30, 6  # more make a better guide, and leave less time to follow it
_LEAST_CAVITY = -8.0  # BP can be sure and wrong. Lower follows rare evidence better, and hides more of what it misses.
_ENTRIES_A_STEP = 500_000


def from_propagation(graph: Graph, order: Ints, memory: float) -> Pausing[Graph]:
    """Each factor f over x_1, ..., x_k, in the order drawn, becomes the conditionals f_j / f_{j−1} of its BP belief.

        f_k = f        f_{j−1} = Σ_{x_j} f_j · (the message from x_j to f)

    In a Bayesian network's order this is forward sampling, drawn toward any evidence (Yuan and Druzdzel, 2003).
    """
    cavities = yield from _cavities(graph, memory)
    step_of = np.empty(len(order), np.int64)
    step_of[order] = np.arange(len(order))
    owner = ragged.row_of(graph.scope_start)
    slots = np.argsort(owner * np.int64(len(order)) + step_of[graph.scopes])
    yield
    scopes, first = np.concatenate([graph.scopes, graph.scopes[slots]]), graph.scope_start[owner]
    digits = ragged.starts(graph.states[graph.scopes])
    logs = np.append(0, np.cumsum(np.log(graph.states[scopes[len(slots) :]])))
    table_start = ragged.starts(np.exp(logs[1:] - logs[first]).round().astype(np.int64))
    tables, constant = np.empty(table_start[-1], np.float32), graph.constant
    largest = int(np.diff(graph.table_start).max(initial=1))
    room = np.empty(largest), np.zeros(graph.variable_count, np.int32), np.empty(largest, np.int32)
    cavities, entries = cavities[ragged.positions(digits, slots)], graph.entries()
    sources = graph.states, graph.scope_start, scopes
    cuts = np.unique(np.searchsorted(graph.entry_start, np.arange(0, len(entries), _ENTRIES_A_STEP))).tolist()
    for begin, end in zip(cuts, [*cuts[1:], graph.factor_count], strict=False):
        yield
        own = entries[graph.entry_start[begin] :], cavities[digits[graph.scope_start[begin]] :]
        constant += _chain(begin, end, *sources, *own, tables[table_start[graph.scope_start[begin]] :], Scratch(*room))
    arity = np.arange(len(slots)) - first + 1
    chains = Graph(
        graph.states, graph.unary, ragged.starts(arity), scopes[len(slots) + ragged.spans(first, arity)],
        np.arange(len(slots), dtype=np.int32), np.ones(len(slots)), table_start, tables, constant,
    )  # fmt: skip
    yield
    return _without_unary_factors(chains)


def _cavities(graph: Graph, memory: float) -> Pausing[Floats]:
    """The log-message to each factor from each of its variables."""
    task = Task(graph, Options(max_iterations=PROPAGATION_SWEEPS, tolerance=1e-3, damping=0.3), Allowance(memory))
    engine = make_engine(task)
    yield from engine.build(None)
    iteration = Iteration(engine, task, convex=False)
    while not iteration.finished:
        yield from iteration.advance()
    shifts, states = (yield from engine.shifts()), ragged.positions(graph.state_start, graph.scopes)
    if engine.skipped_states:
        shifts = np.outer(shifts, [0, 1]).ravel()
    shifts = np.maximum(shifts, -1e6)
    cavities = (graph.unary + np.bincount(states, shifts, len(graph.unary)))[states] - shifts
    yield
    sizes = graph.states[graph.scopes]
    cavities -= np.repeat(ragged.reduce_rows(np.maximum, cavities, ragged.starts(sizes)), sizes)
    return np.fmax(cavities, _LEAST_CAVITY)


def _without_unary_factors(graph: Graph) -> Graph:
    """Also levels each variable's unary terms, and the factors' rows with them."""
    lone = np.flatnonzero(graph.arity == 1)
    states = ragged.positions(graph.state_start, graph.scopes[graph.scope_start[lone]])
    unary = graph.unary + np.bincount(states, graph.tables[ragged.positions(graph.table_start, lone)], len(graph.unary))
    return replace(graph.with_factors(np.flatnonzero(graph.arity > 1)), unary=unary)


class Scratch(NamedTuple):
    table: Floats
    strides: Ints
    places: Ints


@kernel
def _chain(
    begin: int, end: int, states: Ints, scope_start: Longs, scopes: Ints, entries: Floats, cavities: Floats,
    tables: Out[Singles], scratch: Scratch,
) -> float:  # fmt: skip
    """`scopes` lists the scopes as they are, and then in the order drawn. Returns Σ log f_0."""
    table, strides, index = scratch
    constant, entry, digit, written, again = 0.0, 0, 0, 0, len(scopes) // 2
    for factor in range(begin, end):
        first, last, size = scope_start[factor], scope_start[factor + 1], 1
        align((first, last), (again + first, again + last), 0, states, scopes, strides, index)
        for slot in range(first, last):
            size *= states[scopes[again + slot]]
            written, digit = written + size, digit + states[scopes[again + slot]]
        for i in range(size):
            table[i] = entries[u(entry + index[i])]
        entry, place, message = entry + size, written, digit
        for slot in range(last - 1, first - 1, -1):
            count = states[scopes[again + slot]]
            place, message, size = place - size, message - count, size // count
            for row in range(size):
                peak, mass = -np.inf, 0.0
                for a in range(count):
                    peak = max(peak, table[row * count + a] + cavities[message + a])
                for a in range(count if peak > -np.inf else 0):
                    mass += math.exp(table[row * count + a] + cavities[message + a] - peak)
                total = peak + math.log(mass)
                for a in range(count):
                    tables[place + row * count + a] = (
                        max(table[row * count + a] - total, IMPOSSIBLE) if mass else IMPOSSIBLE
                    )
                table[row] = total
        constant += table[0]
    return constant


def bucket_seconds(size: float) -> float:
    """To make a guide of this size."""
    return costs.USUAL_UNIT * size * (MINI_BUCKET_PASSES + 5)


class MiniBuckets:
    """Guides of growing size. A region's conditional is the sum of its inputs, less its message."""

    def __init__(self, graph: Graph, memory: float) -> None:
        self._search = Search(Task(graph, allowance=Allowance(memory)))
        self.least_work = 2 * self._search.least_work

    def guide(self, recipe: Recipe, work: float) -> Pausing[tuple[Graph, Ints] | None]:
        """With the order to draw in. `work` is of one pass, in nominal nanoseconds."""
        search = self._search
        plan = yield from search.plan(recipe, work, tries=2)
        if plan is None or plan.largest_table > LARGEST_TABLE:
            return None
        relaxation = yield from search.begin(plan)
        for _ in range(MINI_BUCKET_PASSES * plan.is_split):
            yield from relaxation.forward()
            yield from relaxation.backward()
            search.marginals = relaxation.beliefs.variables
        yield from relaxation.forward()
        regions, values, order = relaxation.regions, relaxation.tables.values, plan.ordered.order
        tables, largest = np.empty(regions.table_start[-1], np.float32), plan.largest_table
        scratch = Scratch(np.empty(largest), np.zeros(len(order), np.int32), np.empty(largest, np.int32))
        constant = search.graph.constant
        input_start, inputs = ragged.group_by(regions.taker, len(regions.arity))
        cuts = np.unique(np.searchsorted(regions.table_start, np.arange(0, len(tables), _ENTRIES_A_STEP))).tolist()
        for begin, end in zip(cuts, [*cuts[1:], len(regions.arity)], strict=True):
            yield
            constant += _condition(begin, end, regions, relaxation.states, input_start, inputs, values, tables, scratch)
        # A region's variable goes from the front of its scope to the back.
        scope_start = ragged.starts(regions.arity)
        slots = ragged.spans(regions.scope_begin + 1, regions.arity)
        slots[scope_start[1:] - 1] = regions.scope_begin
        graph, own = search.graph, np.arange(len(regions.arity), dtype=np.int32)
        return Graph(
            graph.states, np.zeros(len(graph.unary)), scope_start, order[regions.scopes[slots]], own, np.ones(len(own)),
            regions.table_start, tables, constant,
        ), order[::-1]  # fmt: skip


@inner
def _power_sum(logs: Floats, count: int, weight: float) -> float:
    peak, mass = -np.inf, 0.0
    for a in range(count):
        peak = max(peak, logs[a])
    for a in range(count):
        mass += math.exp((logs[a] - peak) / weight)
    return peak + weight * math.log(mass)


@kernel
def _condition(
    begin: int, end: int, regions: Regions, states: Ints, input_start: Longs, inputs: Ints, values: Floats,
    tables: Out[Singles], scratch: Scratch,
) -> float:  # fmt: skip
    """Returns the sum of the messages that have no variables, which the forward pass does not keep."""
    (table, strides, index), constant = scratch, 0.0
    for region in range(begin, end):
        front, first = regions.scope_begin[region], regions.table_start[region]
        v, parents = regions.scopes[front], (front + 1, front + regions.arity[region])
        count, size = states[v], regions.table_start[region + 1] - first
        for i in range(size):
            table[i] = 0.0
        for k in range(input_start[region], input_start[region + 1]):
            item = inputs[k]
            part = regions.part_begin[item], regions.part_begin[item] + regions.part_arity[item]
            stride = align(part, parents, v, states, regions.scopes, strides, index)
            for a in range(count):
                source, scale = regions.source[item] + a * stride, regions.scale[item]
                for row in range(size // count):
                    table[u(row * count + a)] += scale * values[u(source + index[row])]
        for row in range(size // count):
            message = values[regions.message[region] + row]
            if size == count:
                message = _power_sum(table, count, regions.weights[region])
                constant += message
            for i in range(row * count, (row + 1) * count):
                tables[u(first + i)] = max(table[u(i)] - message, IMPOSSIBLE) if message > -np.inf else IMPOSSIBLE
    return constant
