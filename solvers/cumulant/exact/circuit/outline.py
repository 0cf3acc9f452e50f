"""The tree of sums and products that an elimination order gives, before any table is read."""

import math
from dataclasses import dataclass, field

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Ints

_MOST_CHILDREN = 4


@dataclass(eq=False)
class Node:
    """Multiplies its inputs over `scope`, and sums out all but the variables of `kept`."""

    scope: frozenset[int]
    kept: frozenset[int]
    children: list[int]
    factors: list[int] = field(default_factory=list)
    variables: list[int] = field(default_factory=list)  # whose unary terms and evidence come in here


class Outline:
    """Children come before their parents, and the last node is the root, which keeps nothing."""

    def __init__(self, graph: Graph, order: Ints) -> None:
        self.nodes: list[Node] = []
        self._states = graph.states.tolist()
        self.rank = {variable: position for position, variable in enumerate(order.tolist())}
        flat, start = graph.scopes.tolist(), graph.scope_start.tolist()
        # A variable of one state is no axis of any table.
        self.scopes = [
            [variable for variable in flat[start[factor] : start[factor + 1]] if self._states[variable] > 1]
            for factor in range(graph.factor_count)
        ]
        self._build_buckets()
        self.sizes = [self.size(node.scope) for node in self.nodes]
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
        self.nodes.append(Node(scope, scope, children))
        return len(self.nodes) - 1

    def _combine(self, children: list[int], size: int) -> list[int]:
        """Multiply small messages together first, so that a table of `size` entries has few inputs."""
        while len(children) > 1:
            waiting = sorted(children, key=lambda child: -self.size(self.nodes[child].kept))
            combined: list[int] = []
            while waiting:
                first = waiting.pop()
                unions = {other: self.nodes[first].kept | self.nodes[other].kept for other in waiting[-6:]}
                partner = min(unions, key=lambda other: self.size(unions[other]), default=None)
                crowded = len(waiting) + len(combined) >= _MOST_CHILDREN
                if partner is not None and (crowded or 4 * self.size(unions[partner]) <= size):
                    waiting[-6:] = [other for other in waiting[-6:] if other != partner]
                    first = self._add(unions[partner], [first, partner])
                combined.append(first)
            if len(combined) == len(children):
                break
            children = combined
        return children

    def _place_variables(self) -> None:
        smallest: dict[int, Node] = {}
        for position in sorted(range(len(self.nodes)), key=self.sizes.__getitem__, reverse=True):
            smallest.update(dict.fromkeys(self.nodes[position].scope, self.nodes[position]))
        for variable, node in smallest.items():
            node.variables.append(variable)
