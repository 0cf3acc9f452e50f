"""One variable's table in a Bayesian network, with its labels."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant.model import showing

_TEXT_ROWS = 200


@dataclass(frozen=True, eq=False)
class ConditionalTable:
    """`values` has an axis for each of `parents` and then one for `variable`. `states` names each axis's states."""

    variable: str
    parents: list[str]
    states: dict[str, list[str]]
    values: NDArray[np.float64]

    def rows(self) -> Iterator[list[str]]:
        """A heading, and then the parents' states and the probabilities of each row."""
        own = self.states[self.variable]
        yield [*self.parents, *(f"P({self.variable}={state})" for state in own)]
        conditions = itertools.product(*map(self.states.__getitem__, self.parents))
        for condition, row in zip(conditions, self.values.reshape(-1, len(own)), strict=True):
            yield [*condition, *(f"{value:.6g}" for value in row)]

    def to_frame(self) -> Any:
        """A pandas DataFrame, indexed by the parents' states, with a column for each of the variable's."""
        import pandas

        own, axes = self.states[self.variable], [self.states[parent] for parent in self.parents]
        index = pandas.MultiIndex.from_product(axes, names=self.parents) if axes else None
        index = index.get_level_values(0) if index is not None and len(axes) == 1 else index
        return pandas.DataFrame(self.values.reshape(-1, len(own)), index, pandas.Index(own, name=self.variable))

    def __repr__(self) -> str:
        return showing.as_text(self.rows(), _TEXT_ROWS).rstrip()

    def _repr_html_(self) -> str:
        return showing.as_html(self.rows())
