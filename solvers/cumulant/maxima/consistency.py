"""Soft arc consistency: raise a network's floor by moving costs, and drop the labels and rows that reach the ceiling.

    m_f(a) = min {cost_f(r) : row r has label a}        belief(a) = unary(a) + Σ_f m_f(a)

A node takes every m_f, gives its least belief to the floor, and shares the rest among the factors that the sweep has
yet to leave (Kolmogorov, "A new look at reweighted message passing", 2015). No state's total cost changes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cumulant.maxima.links import Links, link
from cumulant.maxima.network import DEAD, Network
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs, i64, inlined, inner, strict_bare_kernel, u

FLOOR, CEILING, WORK, DROPPED = range(4)


class Costs(NamedTuple):
    """All that a sweep changes. A factor with no rows has given all that it had to its one undecided node."""

    totals: Longs
    unary: Longs
    living: Ints  # each node's labels, as of its last update
    row_start: Longs
    sizes: Longs
    rows: Ints  # the number that each had in the network
    costs: Longs
    first: Ints  # each factor's first and last undecided nodes in this sweep
    last: Ints
    minima: Longs  # scratch: m_f, for each link of a node
    share: Longs  # scratch
    blame: Floats  # how much each factor has raised the floor, in shares of the gap


class Consistency:
    def __init__(self, network: Network, ceiling: int, has_overlaps: bool) -> None:
        self._network, self.links, tables = network, link(network, has_overlaps), network.tables
        labels, is_variable = np.diff(self.links.label_start), self.links.variable >= 0
        self._own = ragged.positions(self.links.label_start, np.flatnonzero(is_variable))
        self._theirs = ragged.positions(ragged.starts(network.labels), self.links.variable[is_variable])
        unary, factors = np.zeros(self.links.label_start[-1], np.int64), len(tables.sizes)
        unary[self._own] = network.unary[self._theirs]
        self.costs = Costs(
            np.array([network.floor, ceiling, 0, 0]), unary, np.maximum(labels, 2).astype(np.int32), tables.row_start,
            tables.sizes.copy(), ragged.spans(np.zeros(factors, np.int64), tables.sizes).astype(np.int32),
            tables.costs.copy(), np.empty(factors, np.int32), np.empty(factors, np.int32),
            np.empty((labels * np.diff(self.links.start)).max(initial=0), np.int64),
            np.empty(labels.max(initial=0), np.int64), np.zeros(factors),
        )  # fmt: skip

    @property
    def floor(self) -> int:
        return int(min(self.costs.totals[FLOOR], self.costs.totals[CEILING]))

    @property
    def work(self) -> int:
        return int(self.costs.totals[WORK])

    def sweep(self, ceiling: int, work: int) -> None:
        """Forward and back, as often as that much work allows, and at least once."""
        self.costs.totals[CEILING] = min(ceiling, self.costs.totals[CEILING])
        _sweeps(self.links, self.costs, work)

    def network(self) -> Network:
        """With the costs as they are now. The overlaps hold none."""
        tables, costs, unary = self._network.tables, self.costs, self._network.unary.copy()
        unary[self._theirs] = costs.unary[self._own]
        keys = tables.keys[np.repeat(tables.row_start, tables.sizes) + costs.rows]
        tables = tables._replace(sizes=costs.sizes.copy(), keys=keys, costs=costs.costs.copy())
        return replace(self._network, unary=unary, tables=tables, floor=self.floor)


@inlined
def find_minima(links: Links, costs: Costs, index: int, minima: Longs) -> None:
    factor, column = links.factor[u(index)], links.column[u(index)]
    for label in range(len(minima)):
        minima[u(label)] = DEAD
    for row in range(costs.row_start[u(factor)], costs.row_start[u(factor)] + costs.sizes[u(factor)]):
        label = u(links.columns[u(column + costs.rows[u(row)])])
        minima[label] = min(minima[label], costs.costs[u(row)])


@inlined
def _update(links: Links, costs: Costs, node: int, is_search: bool) -> None:
    begin, end, totals = links.start[node], links.start[node + 1], costs.totals
    belief = costs.unary[links.label_start[node] : links.label_start[node + 1]]
    size, onward, degree = len(belief), 0, 0
    for index in range(begin, end):
        factor = u(links.factor[u(index)])
        if costs.sizes[factor]:
            minima = costs.minima[degree * size : (degree + 1) * size]
            find_minima(links, costs, index, minima)
            for label in range(size):
                belief[u(label)] = min(belief[u(label)] + minima[u(label)], DEAD)
            degree, onward = degree + 1, onward + (costs.last[factor] != node)
            totals[WORK] += costs.sizes[factor] + size + 8

    least, best, living = DEAD, 0, 0
    for label in range(size):
        if belief[u(label)] < least:
            least, best = belief[u(label)], label
    before = totals[CEILING] - totals[FLOOR]
    totals[FLOOR] += min(least, before)
    gap = before - least
    for label in range(size):
        belief[u(label)] = belief[u(label)] - least if belief[u(label)] < before else DEAD
        living += belief[u(label)] < DEAD
    totals[DROPPED] += costs.living[node] - living
    costs.living[node] = living

    # Outside a search an overlap keeps nothing, as the network has no place for it.
    keeps_nothing = links.variable[node] < 0 and not is_search
    to_all = keeps_nothing and not onward
    onward = degree if to_all else onward
    parts = max(onward if keeps_nothing else max(onward, degree - onward), 1)
    for label in range(size):
        costs.share[u(label)] = belief[u(label)] // parts if belief[u(label)] < DEAD else 0
    done, waiting = 0, onward
    for index in range(begin, end):
        factor = u(links.factor[u(index)])
        if not costs.sizes[factor]:
            continue
        minima, column = costs.minima[done * size : (done + 1) * size], links.column[u(index)]
        done += 1
        if is_search and least:
            costs.blame[factor] += min(minima[best], least, before) / before
        if is_search and costs.first[factor] == costs.last[factor]:
            costs.sizes[factor] = 0
            continue
        gets = to_all or costs.last[factor] != node
        waiting -= gets
        for label in range(size if gets and keeps_nothing and not waiting else 0):
            costs.share[u(label)] = belief[u(label)] - (onward - 1) * costs.share[u(label)]
        kept = first = costs.row_start[factor]
        for row in range(first, first + costs.sizes[factor]):
            number = costs.rows[u(row)]
            label = u(links.columns[u(column + number)])
            rest = costs.costs[u(row)] - minima[label]
            costs.rows[u(kept)], costs.costs[u(kept)] = number, rest + costs.share[label] * gets
            kept += rest + belief[label] < gap
        costs.sizes[factor] = kept - first
    for label in range(size):
        if belief[u(label)] < DEAD:
            belief[u(label)] = 0 if keeps_nothing else belief[u(label)] - onward * costs.share[u(label)]


@inner
def sweep(links: Links, costs: Costs, is_forward: bool, is_search: bool, opening: int) -> None:
    """Update the node `opening`, if it is one, and then each undecided node, until the floor meets the ceiling."""
    nodes = len(costs.living)
    for factor in range(len(costs.first)):
        costs.first[factor] = -1
    for step in range(nodes):
        node = step if is_forward else nodes - 1 - step
        for index in range(links.start[node], links.start[node + 1] if costs.living[node] > 1 else 0):
            factor = u(links.factor[u(index)])
            costs.first[factor], costs.last[factor] = node if costs.first[factor] < 0 else costs.first[factor], node
    costs.totals[WORK] += nodes + len(costs.first)
    for step in range(-1 if opening >= 0 else 0, nodes):
        node = opening if step < 0 else step if is_forward else nodes - 1 - step
        if costs.living[node] > 1 and costs.totals[FLOOR] < costs.totals[CEILING]:
            _update(links, costs, node, is_search)


@strict_bare_kernel
def _sweeps(links: Links, costs: Costs, work: int) -> None:
    end, is_forward = costs.totals[WORK] + work, work > 0
    while (
        costs.totals[FLOOR] < costs.totals[CEILING]
        and len(costs.living)
        and (costs.totals[WORK] < end or not is_forward)
    ):
        sweep(links, costs, is_forward, work < 0, i64(-1))
        is_forward = not is_forward
