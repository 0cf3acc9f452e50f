"""A graph with typed factors beside its tables."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cumulant.errors import TooLarge
from cumulant.limits import MAX_EXPANDED_ENTRIES
from cumulant.model.graph import Graph, table_sizes
from cumulant.model.typed import TYPES, TypedFactors
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs


def with_typed(plain: Graph, typed: TypedFactors) -> Graph:
    """`plain` has the variables and, in order, the factors at the positions that `typed` leaves free."""
    if not len(typed):
        return plain
    graph = object.__new__(TypedGraph)
    vars(graph).update(_plain=plain, typed=typed, states=plain.states, unary=plain.unary, constant=plain.constant)
    return graph


def refusal(typed: TypedFactors, sizes: Floats, need: str, remedy: str) -> TooLarge:
    """Names the factor whose table would be the largest."""
    k = int(sizes.argmax())
    size = f"{sizes[k]:.3g}" if sizes[k] < np.inf else "over 1e+308"
    return TooLarge(
        f"{need} the table of factors[{typed.positions[k]}], a {TYPES[typed.types[k]]} over {typed.arity[k]:,} "
        f"variables with {size} entries, which is too large. {remedy}".strip()
    )


class TypedGraph(Graph):
    """It reads as the graph in which each typed factor is its own table, but makes those only when they are read.

    So what knows only tables is either right or refused by name. `condition` lowers the factors without expanding them.
    """

    _plain: Graph
    typed: TypedFactors  # type: ignore[misc]
    has_zeros = True  # it may

    def __new__(cls, *fields: Any, **named: Any) -> Any:
        """`dataclasses.replace` reads every table, and so gives a graph of tables."""
        return Graph(*fields, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return with_typed, (self.plain, self.typed)

    def __repr__(self) -> str:
        return f"<TypedGraph of {self.variable_count} variables and {self.factor_count} factors>"

    @property
    def plain(self) -> Graph:
        return self._plain

    @property
    def factor_count(self) -> int:
        return self.plain.factor_count + len(self.typed)

    @cached_property
    def table_positions(self) -> Ints:
        """Where the factors of `plain` are among all. If some have been dropped, the positions keep their gaps."""
        return np.setdiff1d(np.arange(self.factor_count, dtype=np.int32), self.typed.positions)[
            : self.plain.factor_count
        ]

    @cached_property
    def _places(self) -> Longs:
        """Where each factor is among the plain ones followed by the typed ones."""
        return np.argsort(np.concatenate([self.table_positions, self.typed.positions]), kind="stable")

    @cached_property
    def _scopes(self) -> tuple[Ints, Longs]:
        start = np.concatenate([self.plain.scope_start[:-1], len(self.plain.scopes) + self.typed.scope_start])
        scopes = np.concatenate([self.plain.scopes, self.typed.scopes])
        return ragged.take_rows(scopes, start, ragged.as_slice(self._places))

    scopes = property(lambda self: self._scopes[0])
    scope_start = property(lambda self: self._scopes[1])
    table_of = property(lambda self: self.expanded().table_of)
    weights = property(lambda self: self.expanded().weights)
    table_start = property(lambda self: self.expanded().table_start)
    tables = property(lambda self: self.expanded().tables)

    @cached_property
    def typed_sizes(self) -> Floats:
        return table_sizes(self.states, self.typed.scope_start, self.typed.scopes)

    @cached_property
    def can_expand(self) -> bool:
        return bool(np.minimum(self.typed_sizes, 1e100).sum() <= MAX_EXPANDED_ENTRIES)

    def expanded(self, need: str = "This request needs", remedy: str = "") -> Graph:
        if not self.can_expand:
            raise refusal(self.typed, self.typed_sizes, need, remedy)
        return self._tabulated

    @cached_property
    def _tabulated(self) -> Graph:
        """The typed factors' tables follow the plain ones."""
        plain, count, (tables, start) = self.plain, len(self.typed), self.typed.tables()
        table_of = np.concatenate([plain.table_of, len(plain.table_start) - 1 + np.arange(count, dtype=np.int32)])
        return replace(
            plain,
            scope_start=self.scope_start,
            scopes=self.scopes,
            table_of=table_of[self._places],
            weights=np.concatenate([plain.weights, np.ones(count)])[self._places],
            table_start=np.concatenate([plain.table_start[:-1], len(plain.tables) + start]),
            tables=np.concatenate([plain.tables, tables]),
        )

    def table(self, factor: int) -> NDArray[np.float64]:
        k = self._places[factor] - self.plain.factor_count
        if k < 0:
            return self.plain.table(self._places[factor])
        return self.with_factors(np.array([factor])).expanded().table(0)

    def with_factors(self, factors: NDArray) -> Graph:
        places = self._places[factors] - self.plain.factor_count
        typed = replace(self.typed.only(places[places >= 0]), positions=np.flatnonzero(places >= 0).astype(np.int32))
        return with_typed(self.plain.with_factors(places[places < 0] + self.plain.factor_count), typed)

    def with_tables(self, factors: Iterable[tuple[ArrayLike, ArrayLike]]) -> Graph:
        return with_typed(self.plain.with_tables(factors), self.typed)

    def with_unary(self, unary: Floats) -> Graph:
        return with_typed(self.plain.with_unary(unary), self.typed)

    def tempered(self, beta: float) -> Graph:
        if beta == 1:
            return self
        return with_typed(self.plain.tempered(beta), replace(self.typed, power=self.typed.power * beta))

    def log_weights(self, rows: NDArray) -> Floats:
        return self.plain.log_weights(rows) + self.typed.log_weights(rows)
