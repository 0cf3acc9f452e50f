"""A graph that is being extended by hidden variables and their tables."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cumulant.errors import BudgetTooSmall
from cumulant.model.graph import Graph, distinct_tables
from cumulant.model.typed import TYPES, TypedFactors
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs

_BYTES_PER_ENTRY = 24  # of a table while it is made and sliced


def hard(is_possible: ArrayLike) -> Floats:
    """A log-table that only rules entries out."""
    return np.where(is_possible, 0.0, -np.inf)


@dataclass(frozen=True, eq=False)
class Visible:
    """A model's variables under the evidence. `graph` has the undecided ones, with their living states and tables."""

    graph: Graph
    state_start: Longs  # of the model
    alive: Bools

    @cached_property
    def _before(self) -> Longs:
        return ragged.starts(self.alive)

    @cached_property
    def counts(self) -> Ints:
        return ragged.lengths_of(self._before[self.state_start])

    @cached_property
    def number(self) -> Ints:
        """Each variable's place in `graph`. The decided ones share one more variable, which has one state."""
        return np.where(self.counts > 1, np.cumsum(self.counts > 1) - 1, self.graph.variable_count).astype(np.int32)

    @cached_property
    def lowest(self) -> Longs:
        """Each variable's first living state."""
        return np.flatnonzero(self.alive)[self._before[self.state_start[:-1]]] - self.state_start[:-1]

    def position(self, variables: NDArray, states: NDArray) -> Longs:
        """Of these states among their variables' living ones, or -1."""
        first = self.state_start[variables]
        return np.where(self.alive[first + states], self._before[first + states] - self._before[first], -1)

    def living(self, variables: NDArray) -> tuple[Longs, Longs]:
        """For each living state of each of these variables: which of them it belongs to, and the state."""
        first, which = self.state_start[variables], np.repeat(np.arange(len(variables)), self.counts[variables])
        return which, np.flatnonzero(self.alive)[ragged.spans(self._before[first], self.counts[variables])] - first[
            which
        ]


class Assembly:
    """Each new factor has an owner: the posted factor that it is a part of."""

    def __init__(self, visible: Visible, memory: float) -> None:
        self.visible, self._memory, self._entries = visible, memory, 0.0
        self._states = np.append(visible.graph.states, np.int32(1))
        self._is_random = np.zeros(len(self._states), np.bool_)
        self._parts: list[tuple[NDArray, ...]] = []
        self._table_count = len(visible.graph.table_start) - 1

    def require(self, entries: float, typed: TypedFactors) -> None:
        self._entries += entries
        if len(typed) and _BYTES_PER_ENTRY * self._entries > self._memory:
            k, megabytes = int(typed.arity.argmax()), float(np.ceil(_BYTES_PER_ENTRY * self._entries / 2**20))
            raise BudgetTooSmall(
                f"budget.memory_mb: the typed factors, such as the {TYPES[typed.types[k]]} at "
                f"factors[{typed.positions[k]}], need about {megabytes:.6g} MB as small tables. Raise the budget.",
                memory_mb=megabytes,
            )

    def add_variables(self, states: NDArray, is_random: bool = False) -> Ints:
        self._states = np.append(self._states, states.astype(np.int32))
        self._is_random = np.append(self._is_random, np.full(len(states), is_random))
        return np.arange(len(self._states) - len(states), len(self._states), dtype=np.int32)

    def add(self, owners: Ints, scopes: NDArray, tables: list[NDArray], table_of: NDArray | None = None) -> None:
        """Factors of one arity. Laid end to end, `tables` are theirs in turn, or those that `table_of` points to."""
        arity = np.full(len(scopes), scopes.shape[1])
        if table_of is not None:
            return self.add_ragged(owners, arity, scopes.ravel(), tables, table_of)
        flat = np.concatenate([np.empty(0), *tables], axis=None)
        return self._add(owners, arity, scopes.ravel(), None, self._states[scopes].prod(axis=1), flat)

    def add_ragged(self, owners: Ints, arity: NDArray, scopes: NDArray, tables: list[NDArray], table_of: Ints) -> None:
        sizes = np.array([table.size for table in tables])
        self._add(owners, arity, scopes, table_of, sizes, np.concatenate([np.empty(0), *tables], axis=None))

    def add_unary(self, owners: Ints, variables: Ints, logs: NDArray) -> None:
        self.add(owners, variables[:, None], [logs])

    def add_whole(self, typed: TypedFactors, tables: Floats, start: Longs) -> None:
        """Typed factors as one table each, over their undecided variables."""
        is_open = self.visible.counts[typed.scopes] > 1
        scope_start, scopes = ragged.starts(is_open)[typed.scope_start], self.visible.number[typed.scopes[is_open]]
        tables, start, table_of = distinct_tables(self._states, scope_start, scopes, tables)
        self._add(typed.positions, np.diff(scope_start), scopes, table_of, np.diff(start), tables)

    def add_chains(
        self, owners: Ints, sizes: NDArray, chains: NDArray, variables: NDArray, tables: list[NDArray],
        table_of: NDArray | None, is_random: bool = False,
    ) -> tuple[Ints, Ints]:  # fmt: skip
        """Link k reads `variables[k]` into the chain `chains[k]`, which rise. Returns each chain's two ends."""
        lengths = np.bincount(chains, minlength=len(sizes)) + 1
        hidden, start = self.add_variables(np.repeat(sizes, lengths), is_random), ragged.starts(lengths)
        before = hidden[np.arange(len(chains)) + chains]
        self.add(owners[chains], np.stack([self.visible.number[variables], before, before + 1], 1), tables, table_of)
        return hidden[start[:-1]], hidden[start[1:] - 1]

    def _add(
        self, owners: Ints, arity: NDArray, scopes: NDArray, table_of: NDArray | None, sizes: NDArray, tables: Floats
    ) -> None:
        table_of = np.arange(len(arity)) if table_of is None else table_of
        self._parts.append((owners, arity, scopes, self._table_count + table_of, sizes.astype(np.int64), tables))
        self._table_count += len(sizes)

    def finish(self) -> tuple[Graph, Ints, Bools]:
        """The graph, the new factors' owners, and which variables are hidden and not fixed by the visible ones."""
        graph = self.visible.graph
        given = (
            np.empty(0, np.int32),
            graph.arity,
            graph.scopes,
            graph.table_of,
            np.diff(graph.table_start),
            graph.tables,
        )
        owners, arity, scopes, table_of, sizes, tables = map(np.concatenate, zip(given, *self._parts, strict=True))
        extended = replace(
            graph,
            states=self._states,
            unary=np.append(graph.unary, np.zeros(self._states[graph.variable_count :].sum())),
            scope_start=ragged.starts(arity),
            scopes=scopes.astype(np.int32),
            table_of=table_of.astype(np.int32),
            weights=np.append(graph.weights, np.ones(len(owners))),
            table_start=ragged.starts(sizes),
            tables=tables,
        )
        return extended, owners, self._is_random
