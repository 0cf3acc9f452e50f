"""A model as its user wrote it: a graph, with its names and what is needed to give it back in the same form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from cumulant.errors import InvalidRequest
from cumulant.model import showing
from cumulant.model.conditional_table import ConditionalTable
from cumulant.model.fields import shown
from cumulant.model.graph import Graph
from cumulant.model.names import Names
from cumulant.numerics.kernels import Floats, Ints

Kind = Literal["factor_graph", "bayesian_network", "ising", "pairwise", "exponential_family"]
Scale = Literal["potential", "log", "energy"]
Domain = Literal["spin", "binary"]
_LISTED_STATES = 1000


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

    def parents(self, variable: str) -> list[str]:
        """Of a variable of a `bayesian_network`."""
        return list(map(self.names.variable, self.graph.scope(self._factor(variable))[:-1]))

    def table(self, variable: str) -> ConditionalTable:
        """A copy of the conditional probabilities of a variable of a `bayesian_network`."""
        from cumulant.model import networks

        factor, names = self._factor(variable), self.names
        states = {names.variable(v): list(names.states_of(v)) for v in self.graph.scope(factor)}
        return ConditionalTable(variable, self.parents(variable), states, networks.table(self, factor))

    def overview(self) -> Iterator[list[str]]:
        """A heading, and then each variable with its states and, in a network, its parents."""
        names, is_network = self.names, self.kind == "bayesian_network"
        yield ["variable", "states", *["parents"] * is_network]
        for variable in range(self.graph.variable_count):
            name, states = names.variable(variable), names.states_of(variable)
            listed = ", ".join(states[:_LISTED_STATES]) + ", ..." * (len(states) > _LISTED_STATES)
            yield [name, listed, ", ".join(self.parents(name))] if is_network else [name, listed]

    def __str__(self) -> str:
        scale = f" on the {self.scale} scale" * (self.kind != "bayesian_network")
        return f"{self.kind}{scale}: {self.graph.variable_count:,} variables, {self.graph.factor_count:,} factors"

    def __repr__(self) -> str:
        return f"<{self}>"

    def _repr_html_(self) -> str:
        return showing.as_html(self.overview(), str(self))

    def _factor(self, variable: str) -> int:
        if self.kind != "bayesian_network":
            raise InvalidRequest(f"Only a bayesian_network has parents and conditional tables, and not a {self.kind}.")
        return int(self._factor_of[self.names.resolve(variable, "variable")])

    @cached_property
    def _factor_of(self) -> Ints:
        from cumulant.model import networks

        return networks.factor_of(self.graph)


def check_model(value: object, name: str = "model") -> None:
    if not isinstance(value, Model):
        raise InvalidRequest(f"{name}: must be a Model, from `load` or `from_dict`, not {shown(value)}.")
