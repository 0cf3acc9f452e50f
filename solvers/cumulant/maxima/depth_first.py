"""Depth-first branch and bound, with soft arc consistency at every node.

It branches on the variable whose factors have most often raised the floor, for its number of labels (Boussemart and
others, "Boosting systematic search by weighting constraints", 2004), or again on one that has just failed.
"""

from typing import NamedTuple

import numpy as np

from cumulant.maxima.consistency import CEILING, DROPPED, FLOOR, WORK, Consistency, Costs, find_minima, sweep
from cumulant.maxima.links import Links
from cumulant.maxima.network import DEAD, Network
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Ints, Longs, Out, inlined, strict_bare_kernel, u

PAUSED, FOUND, EXHAUSTED, FULL = range(4)
_TOP, _OPENING, _CONFLICT, _SWEEPS, _IS_BACKWARD, _COST = range(6)
_FRAME = 4  # numbers that follow a branch's costs on the stack
_LEAST_BLAME = 1e-3  # so that before any failure the variable with most factors goes first
# A sweep that drops no more labels, and gains no more of the gap, is a node's last. Less gives fewer and slower nodes.
_FEW_LABELS, _SMALL_GAIN = 3, 0.1


class _Tree(NamedTuple):
    place: Longs
    stack: Longs  # for each open branch: the costs before it, and then their floor, its node, its label and its start
    incident_start: Longs
    incident: Ints


class DepthFirst:
    """Searches the states that cost less than a ceiling, and can start again with another and what it has learned."""

    def __init__(self, network: Network, ceiling: int, has_overlaps: bool, memory: float) -> None:
        self._root, self._memory = Consistency(network, ceiling, has_overlaps), memory
        start, slots = ragged.group_by(network.tables.scopes, len(network.labels))
        factors = ragged.row_of(network.tables.scope_start)[slots]
        self._tree = _Tree(np.zeros(6, np.int64), np.empty(0, np.int64), start, factors)
        self.state = np.zeros(len(network.labels), np.int32)
        self.restart(ceiling)

    def restart(self, ceiling: int) -> None:
        root = self._root.costs
        copies: list = [array.copy() for array in root]
        self._costs = Costs(*copies)._replace(blame=root.blame)
        self._costs.totals[CEILING] = min(ceiling, root.totals[CEILING])
        self._tree.place[:] = 0, -1, -1, 0, 0, 0

    @property
    def ceiling(self) -> int:
        return int(self._costs.totals[CEILING])

    @property
    def cost(self) -> int:
        return int(self._tree.place[_COST])

    @property
    def work(self) -> int:
        """Since the last start."""
        return int(self._costs.totals[WORK])

    def advance(self, ceiling: int, work: int) -> int:
        """After FOUND, `state` has a `cost` below the ceiling."""
        self._costs.totals[CEILING] = min(ceiling, self.ceiling)
        outcome = _search(self._root.links, self._costs, self._tree, work, self.state)
        if outcome == FULL:
            old, top = self._tree.stack, self._tree.place[_TOP]
            size = 2 * len(old) + 8 * (len(self._costs.costs) + len(self._costs.unary))
            if 8 * (size + len(old)) <= self._memory:
                self._tree = self._tree._replace(stack=np.empty(size, np.int64))
                self._tree.stack[:top] = old[:top]
                return PAUSED
        return outcome


@inlined
def _save(costs: Costs, stack: Longs, top: int) -> int:
    for label in range(len(costs.unary)):
        stack[u(top + label)] = costs.unary[label]
    top += len(costs.unary)
    for node in range(len(costs.living)):
        stack[u(top + node)] = costs.living[node]
    top += len(costs.living)
    for factor in range(len(costs.sizes)):
        stack[u(top)] = costs.sizes[factor]
        top += 1
        for row in range(costs.row_start[factor], costs.row_start[factor] + costs.sizes[factor]):
            stack[u(top)], stack[u(top + 1)] = costs.rows[u(row)], costs.costs[u(row)]
            top += 2
    return top


@inlined
def _restore(costs: Costs, stack: Longs, top: int) -> None:
    for label in range(len(costs.unary)):
        costs.unary[label] = stack[u(top + label)]
    top += len(costs.unary)
    for node in range(len(costs.living)):
        costs.living[node] = stack[u(top + node)]
    top += len(costs.living)
    for factor in range(len(costs.sizes)):
        costs.sizes[factor] = stack[u(top)]
        top += 1
        for row in range(costs.row_start[factor], costs.row_start[factor] + costs.sizes[factor]):
            costs.rows[u(row)], costs.costs[u(row)] = stack[u(top)], stack[u(top + 1)]
            top += 2


@inlined
def _branching_node(links: Links, costs: Costs, tree: _Tree) -> int:
    """-1 if every node is decided."""
    best, most = -1, -1.0
    if tree.place[_CONFLICT] >= 0 and costs.living[tree.place[_CONFLICT]] > 1:
        return tree.place[_CONFLICT]
    for node in range(len(costs.living)):
        variable, blame = links.variable[node], 0.0
        if costs.living[node] > 1:
            for position in range(
                tree.incident_start[variable], tree.incident_start[variable + 1] if variable >= 0 else 0
            ):
                factor = u(tree.incident[u(position)])
                blame += costs.blame[factor] + _LEAST_BLAME if costs.sizes[factor] else 0.0
            if blame / costs.living[node] > most:
                best, most = node, blame / costs.living[node]
    return best


@inlined
def _best_label(links: Links, costs: Costs, node: int) -> int:
    first, size, best = links.label_start[node], links.label_start[node + 1] - links.label_start[node], 0
    score, minima = costs.share, costs.minima[:size]
    for label in range(size):
        score[label] = costs.unary[first + label]
    for index in range(links.start[node], links.start[node + 1] if costs.living[node] > 1 else 0):
        if costs.sizes[links.factor[index]]:
            find_minima(links, costs, index, minima)
            for label in range(size):
                score[label] = min(score[label] + minima[label], DEAD)
    for label in range(size):
        best = label if score[label] < score[best] else best
    return best


@inlined
def _branch(links: Links, costs: Costs, tree: _Tree, node: int) -> None:
    """Give a node its best label."""
    place, stack, label = tree.place, tree.stack, _best_label(links, costs, node)
    top = _save(costs, stack, place[_TOP])
    stack[top], stack[top + 1], stack[top + 2], stack[top + 3] = costs.totals[FLOOR], node, label, place[_TOP]
    place[_TOP], place[_OPENING], place[_SWEEPS] = top + _FRAME, node, 0
    for other in range(links.label_start[node], links.label_start[node + 1]):
        costs.unary[other] = costs.unary[other] if other == links.label_start[node] + label else DEAD


@inlined
def _backtrack(links: Links, costs: Costs, tree: _Tree) -> None:
    """Rule out the label that was given last."""
    place, stack, top = tree.place, tree.stack, tree.place[_TOP] - _FRAME
    costs.totals[FLOOR], node, label, place[_TOP] = stack[top], stack[top + 1], stack[top + 2], stack[top + 3]
    _restore(costs, stack, place[_TOP])
    costs.unary[links.label_start[node] + label] = DEAD
    place[_CONFLICT], place[_OPENING], place[_SWEEPS] = place[_OPENING], node, 0


@strict_bare_kernel
def _search(links: Links, costs: Costs, tree: _Tree, work: int, state: Out[Ints]) -> int:
    totals, place, end = costs.totals, tree.place, costs.totals[WORK] + work
    while totals[WORK] < end:
        if totals[FLOOR] >= totals[CEILING]:
            if not place[_TOP]:
                return EXHAUSTED
            _backtrack(links, costs, tree)
            continue
        before, totals[DROPPED] = totals[FLOOR], 0
        sweep(links, costs, not place[_IS_BACKWARD], work > 0, -1 if place[_SWEEPS] else place[_OPENING])
        place[_IS_BACKWARD], place[_SWEEPS] = 1 - place[_IS_BACKWARD], place[_SWEEPS] + 1
        gap = totals[CEILING] - totals[FLOOR]
        if gap <= 0 or totals[DROPPED] > _FEW_LABELS or totals[FLOOR] - before > _SMALL_GAIN * gap:
            continue
        if place[_OPENING] == place[_CONFLICT]:
            place[_CONFLICT] = -1
        node = _branching_node(links, costs, tree)
        if node < 0:
            for node in range(len(costs.living)):
                if links.variable[node] >= 0:
                    state[links.variable[node]] = _best_label(links, costs, node)
            place[_COST], totals[FLOOR] = totals[FLOOR], totals[CEILING]
            return FOUND
        if place[_TOP] + 2 * (len(costs.unary) + len(costs.costs)) + len(costs.sizes) + _FRAME > len(tree.stack):
            return FULL
        _branch(links, costs, tree, node)
    return PAUSED
