"""A graph's connected components, solved apart."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cumulant.exact.planning.orders import subgraph
from cumulant.exact.summing import Sum
from cumulant.model.graph import Beliefs, Graph, independent_factor_beliefs
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Bools
from cumulant.structure import sweeps

_EASY_BITS = 20  # a component with fewer joint states is cheap whatever its shape
_MOST_PARTS = 16


@dataclass(frozen=True, eq=False)
class Part:
    """Some components of a graph. `variables` and `factors` are None if it is the whole graph, with its constant."""

    graph: Graph
    variables: Bools | None = None
    factors: np.ndarray | None = None

    @classmethod
    def of(cls, graph: Graph, variables: Bools) -> "Part":
        part, factors = subgraph(graph, variables)
        return cls(part, variables, factors)


def split(graph: Graph) -> list[Part]:
    """The easy components together, the few largest each alone, and any others together."""
    component = sweeps.search(graph).component
    bits = np.bincount(component, np.log2(graph.states))
    group = (bits > _EASY_BITS).astype(np.int32)
    largest = np.argsort(-bits, kind="stable")[: min(_MOST_PARTS, group.sum())]
    group[largest] = 2 + np.arange(len(largest))
    groups = np.unique(group)
    return [Part(graph)] if len(groups) < 2 else [Part.of(graph, group[component] == each) for each in groups]


@dataclass(frozen=True, eq=False)
class Joined:
    """The reduction of `source` to the components that are not solved."""

    source: Graph
    solved: list[tuple[Part, Sum]]

    @cached_property
    def _is_whole(self) -> bool:
        return any(part.variables is None for part, _ in self.solved)

    @cached_property
    def _rest(self) -> Part:
        left = np.ones(self.source.variable_count, np.bool_)
        for part, _ in self.solved:
            left[part.variables] = False
        return Part.of(self.source, left)

    @cached_property
    def graph(self) -> Graph:
        if not self.solved:
            return self.source
        if self._is_whole:
            return replace(_EMPTY, constant=self.solved[0][1].log_z)
        constant = math.fsum([self.source.constant, *(result.log_z for _, result in self.solved)])
        return replace(self._rest.graph, constant=constant)

    def margin(self, value: float) -> float:
        return sum(result.margin for _, result in self.solved) + rounding.margin(0.0, self.graph.constant, 2)

    def lift_beliefs(self, beliefs: Beliefs) -> Beliefs:
        if not self.solved or self._is_whole:
            return self.solved[0][1].beliefs or beliefs if self.solved else beliefs
        source = self.source
        known = [(part, result.beliefs) for part, result in self.solved if result.beliefs] + [(self._rest, beliefs)]
        variables = np.empty(len(source.unary))
        factors = np.empty(source.entry_start[-1]) if any(own.factors is not None for _, own in known[:-1]) else None
        for part, own in known:
            assert part.variables is not None and part.factors is not None
            variables[np.repeat(part.variables, source.states)] = own.variables
            if factors is not None:
                tables = independent_factor_beliefs(part.graph, own.variables) if own.factors is None else own.factors
                factors[ragged.positions(source.entry_start, part.factors)] = tables
        return Beliefs(variables, factors)


_EMPTY = Graph.from_factors([], [])
