"""A Bayesian network's parameters: rows of probabilities, from which its tables follow."""

from dataclasses import replace

import numpy as np

from cumulant.model import networks, slots
from cumulant.model.builders import packed_factor_graph
from cumulant.model.model import Model
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints


class Parameters:
    """Each entry of each table is one. The rows begin at `start`, and `graph` has the structure with no zeros."""

    is_direct = True  # counts of the entries are those of the parameters

    def __init__(self, model: Model) -> None:
        self.model, self.start = model, networks.row_start(model.graph)
        self.graph = slots.graph_with(model.graph, np.zeros(slots.count(model.graph)))
        self.given = ragged.normalise(np.exp(model.graph.entries()), self.start)
        self.factor_of_row: Ints = ragged.row_of(model.graph.entry_start)[self.start[:-1]]

    def logs(self, values: Floats) -> Floats:
        """By slot of `graph`."""
        with np.errstate(divide="ignore"):
            return np.concatenate([self.graph.unary, np.log(values)])

    def expected(self, values: Floats, counts: Floats) -> Floats:
        """How often each parameter was drawn, if the slots were taken this often."""
        return counts[len(self.graph.unary) :]

    def maximised(self, counts: Floats) -> Floats:
        """A row with no count is uniform."""
        is_empty = np.add.reduceat(counts, self.start[:-1]) <= 0
        return ragged.normalise(counts + np.repeat(is_empty, np.diff(self.start)), self.start)

    def as_written(self, values: Floats) -> Floats:
        """What the fitted network's numbers will stand for."""
        return values

    def roundings(self) -> int:
        """How many may separate a joint state's weight in `graph` from its probability in the fitted network."""
        return 2 * len(self.graph.unary) + 4 * self.graph.variable_count

    def fitted(self, values: Floats) -> tuple[Floats, Model]:
        """The numbers of each factor in turn, and the network that has them."""
        model, graph = self.model, self.model.graph
        tables = packed_factor_graph(model.names, graph.scope_start, graph.scopes, values.copy(), "potential")
        return values, replace(tables, kind="bayesian_network")

    def described(self, row: int) -> str:
        factor = int(self.factor_of_row[row])
        return networks.described_row(self.model, factor, row - int((self.factor_of_row == factor).argmax()))
