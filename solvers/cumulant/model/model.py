"""A model as its user wrote it: a graph, with its names and what is needed to give it back in the same form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from cumulant.model.graph import Graph
from cumulant.model.names import Names
from cumulant.numerics.kernels import Floats, Ints

Kind = Literal["factor_graph", "bayesian_network", "ising", "pairwise", "exponential_family"]
Scale = Literal["potential", "log", "energy"]
Domain = Literal["spin", "binary"]


@dataclass(frozen=True, eq=False)
class Statistics:
    """An exponential family's statistics. Its graph has a factor for each term, weighted by ±theta."""

    names: Sequence[str]
    theta: Floats  # on the model's scale
    of_factor: Ints


@dataclass(frozen=True, eq=False)
class Model:
    """The graph's factors are, in order, the posted `factors`, `edges` or statistics' `terms`.

    Only `ising` and `pairwise` models use the graph's `unary`. An Ising model is one shared table, weighted by ±J.
    """

    kind: Kind
    scale: Scale
    graph: Graph
    names: Names
    domain: Domain | None = None
    shared_table: bool = False  # a `pairwise` model posted with one table for all edges: the graph's first
    statistics: Statistics | None = None
    # `graph.unary` and `graph.tables` as posted on the potential scale, since exp(log(v)) is not always v.
    unary_potentials: Floats | None = None
    table_potentials: Floats | None = None
    warnings: tuple[str, ...] = ()

    @property
    def lists_factors(self) -> bool:
        """Whether its parameters are the entries of posted `factors`."""
        return self.kind in ("factor_graph", "bayesian_network")

    def expanded(self, need: str = "This request needs", remedy: str = "") -> "Model":
        """With each typed factor as its table, or `TooLarge`."""
        if self.graph.typed is None:
            return self
        graph, potentials = self.graph.expanded(need, remedy), self.table_potentials
        if potentials is not None:
            potentials = np.append(potentials, np.exp(graph.tables[len(potentials) :]))
        return replace(self, graph=graph, table_potentials=potentials)
