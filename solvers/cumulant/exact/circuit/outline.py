"""The tree of sums and products that an elimination order gives, before any table is read."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cumulant.exact.planning.plan import Plan
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Ints, Longs

_MOST_CHILDREN = 4  # more make fewer nodes, but each entry then reads more
_PARTNERS = 6  # tried for a message: more find smaller products, and take longer
_WORTH_COMBINING = 4  # how much smaller than the clique a product of two messages must be to pay for its own node


class Outline(NamedTuple):
    """Each node multiplies its inputs and factors over its scope, and sums out all but the first `kept` variables.

    An input is a source: a variable, or a node counted on from the last variable. Children come before their parents,
    and the last node is the root, which keeps nothing.
    """

    scope_start: Longs
    scopes: Ints
    kept: Longs
    input_start: Longs
    inputs: Ints
    factor_start: Longs
    factors: Ints


def of_plan(plan: Plan) -> Outline:
    """A node for each clique. It takes no time to make, at any size."""
    count = len(plan.order)
    scopes = np.insert(plan.separators, plan.separator_start[1:], plan.order)
    readers = np.concatenate([np.argsort(plan.order), plan.parent], dtype=np.int32) % (count + 1)  # -1 is the root
    return Outline(
        np.append(plan.separator_start + np.arange(count + 1), len(scopes)),
        scopes,
        np.append(np.diff(plan.separator_start), 0),
        *ragged.group_by(readers, count + 1),
        *ragged.group_by(plan.home % (count + 1), count + 1),
    )


def compact(graph: Graph, order: Ints) -> Outline:
    """With fewer and cheaper products than `of_plan`, for a circuit that will be used many times."""
    tree = _Tree(graph, order)

    def rows(lists: list[list[int]]) -> tuple[Longs, Ints]:
        return ragged.starts([len(row) for row in lists]), np.array([x for row in lists for x in row], np.int32)

    # The variables eliminated first come last, so that each sum is over a run of entries.
    return Outline(
        *rows([sorted(node.scope, key=tree.rank.__getitem__, reverse=True) for node in tree.nodes]),
        np.array([len(node.kept) for node in tree.nodes]),
        *rows([[len(order) + child for child in node.children] + node.variables for node in tree.nodes]),
        *rows([node.factors for node in tree.nodes]),
    )


@dataclass(eq=False)
class _Node:
    scope: frozenset[int]
    kept: frozenset[int]
    children: list[int]
    factors: list[int] = field(default_factory=list)
    variables: list[int] = field(default_factory=list)  # whose unary terms and evidence come in here


class _Tree:
    def __init__(self, graph: Graph, order: Ints) -> None:
        self.nodes: list[_Node] = []
        self._states = graph.states.tolist()
        self.rank = {variable: position for position, variable in enumerate(order.tolist())}
        flat, start = graph.scopes.tolist(), graph.scope_start.tolist()
        # A variable of one state is no axis of any table.
        self.scopes = [
            [variable for variable in flat[start[factor] : start[factor + 1]] if self._states[variable] > 1]
            for factor in range(graph.factor_count)
        ]
        self._build_buckets()
        self._place_variables()

    def size(self, variables: frozenset[int]) -> int:
        return math.prod(map(self._states.__getitem__, variables))

    def _build_buckets(self) -> None:
        last = len(self.rank)
        factors: list[list[int]] = [[] for _ in range(last + 1)]
        children: list[list[int]] = [[] for _ in range(last + 1)]
        for factor, scope in enumerate(self.scopes):
            factors[min(map(self.rank.__getitem__, scope), default=last)].append(factor)
        for variable, bucket in self.rank.items():
            kept = [self.nodes[child].kept for child in children[bucket]]
            union = frozenset([variable]).union(*kept, *(self.scopes[factor] for factor in factors[bucket]))
            if kept == [union]:  # the only child can sum this variable out as well
                position = children[bucket][0]
            else:
                position = self._add(union, self._combine(children[bucket], self.size(union)))
            node = self.nodes[position]
            node.kept = union - {variable}
            node.factors += factors[bucket]
            children[min(map(self.rank.__getitem__, node.kept), default=last)].append(position)
        self.nodes[self._add(frozenset(), self._combine(children[last], 1))].factors = factors[last]

    def _add(self, scope: frozenset[int], children: list[int]) -> int:
        self.nodes.append(_Node(scope, scope, children))
        return len(self.nodes) - 1

    def _combine(self, children: list[int], size: int) -> list[int]:
        """Multiply small messages together first, so that a table of `size` entries has few inputs."""
        while len(children) > 1:
            waiting = sorted(children, key=lambda child: -self.size(self.nodes[child].kept))
            combined: list[int] = []
            while waiting:
                first = waiting.pop()
                unions = {other: self.nodes[first].kept | self.nodes[other].kept for other in waiting[-_PARTNERS:]}
                partner = min(unions, key=lambda other: self.size(unions[other]), default=None)
                crowded = len(waiting) + len(combined) >= _MOST_CHILDREN
                if partner is not None and (crowded or _WORTH_COMBINING * self.size(unions[partner]) <= size):
                    waiting[-_PARTNERS:] = [other for other in waiting[-_PARTNERS:] if other != partner]
                    first = self._add(unions[partner], [first, partner])
                combined.append(first)
            if len(combined) == len(children):
                break
            children = combined
        return children

    def _place_variables(self) -> None:
        smallest: dict[int, _Node] = {}
        for node in sorted(self.nodes, key=lambda node: self.size(node.scope), reverse=True):
            smallest.update(dict.fromkeys(node.scope, node))
        for variable, node in smallest.items():
            node.variables.append(variable)
