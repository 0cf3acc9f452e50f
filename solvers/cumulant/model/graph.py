"""A factor graph as flat arrays of log-weights: what every solver works on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cumulant.model.typed import TypedFactors
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Frozen, IntRows, Ints, Longs, Out, frozen, kernel, u


class Incidence(NamedTuple):
    """Variable v is at `graph.scopes[slots[k]]`, in factor `factors[k]`, for k in `start[v]:start[v + 1]`."""

    start: Longs
    slots: Ints
    factors: Ints


class GraphArrays(NamedTuple):
    """A graph as one argument of a kernel."""

    states: Frozen[Ints]
    state_start: Frozen[Longs]
    unary: Frozen[Floats]
    scope_start: Frozen[Longs]
    scopes: Frozen[Ints]
    table_of: Frozen[Ints]
    weights: Frozen[Floats]
    table_start: Frozen[Longs]
    tables: Frozen[Floats]


class ShapeGroup(NamedTuple):
    """The factors whose tables have one shape."""

    shape: tuple[int, ...]
    factors: Ints
    scopes: IntRows


@dataclass(frozen=True, eq=False)
class Graph:
    """log w(x) = constant + Σ_v unary_v(x_v) + Σ_f weights[f] · tables[table_of[f]](x_f).

    Tables are flat, with the scope's last variable fastest, and only factors of one shape share a table. -inf marks
    an impossible entry, and a factor whose table has one has a positive weight. The arrays are never written to.
    """

    states: Ints
    unary: Floats
    scope_start: Longs
    scopes: Ints
    table_of: Ints
    weights: Floats
    table_start: Longs
    tables: Floats
    constant: float = 0.0
    typed: ClassVar[TypedFactors | None] = None  # a model's graph may be a `TypedGraph`, and a solver's never is

    @classmethod
    def from_factors(
        cls, states: ArrayLike, factors: Iterable[tuple[ArrayLike, ArrayLike]], unary: Floats | None = None
    ) -> "Graph":
        """A graph from a few (scope, log-table) pairs, which are not checked."""
        states = np.asarray(states, np.int32)
        pairs = [(np.asarray(scope, np.int32), np.asarray(table, np.float64).ravel()) for scope, table in factors]
        return cls(
            states,
            np.zeros(states.sum()) if unary is None else unary,
            ragged.starts([len(scope) for scope, _ in pairs]),
            np.concatenate([np.empty(0, np.int32), *(scope for scope, _ in pairs)]),
            np.arange(len(pairs), dtype=np.int32),
            np.ones(len(pairs)),
            ragged.starts([len(table) for _, table in pairs]),
            np.concatenate([np.empty(0), *(table for _, table in pairs)]),
        )

    @property
    def plain(self) -> "Graph":
        """Without its typed factors."""
        return self

    @property
    def can_expand(self) -> bool:
        return True

    def expanded(self, need: str = "", remedy: str = "") -> "Graph":
        """With each typed factor as its table. If they are too large, the refusal says what had the `need`."""
        return self

    @property
    def variable_count(self) -> int:
        return len(self.states)

    @property
    def factor_count(self) -> int:
        return len(self.table_of)

    @cached_property
    def state_start(self) -> Longs:
        """Where each variable starts in `unary`, and in any other array with a number for each state."""
        return ragged.starts(self.states)

    @cached_property
    def arrays(self) -> GraphArrays:
        return GraphArrays(*(frozen(getattr(self, name)) for name in GraphArrays._fields))

    @cached_property
    def entry_start(self) -> Longs:
        """Where each factor starts in an array with a number for each entry of each factor."""
        return ragged.starts(np.diff(self.table_start)[self.table_of])

    @cached_property
    def arity(self) -> Ints:
        return ragged.lengths_of(self.scope_start)

    @cached_property
    def is_pairwise(self) -> bool:
        return not self.factor_count or ragged.common_length(self.scope_start) == 2

    @cached_property
    def is_binary(self) -> bool:
        return bool((self.states == 2).all())

    @cached_property
    def has_zeros(self) -> bool:
        """Whether any table has an impossible entry."""
        return bool(self.tables.min(initial=0.0) == -np.inf)

    @cached_property
    def uses_every_table(self) -> bool:
        return bool(self._used_by(self.table_of).all())

    @cached_property
    def incidence(self) -> Incidence:
        start, slots = ragged.group_by(self.scopes, self.variable_count)
        return Incidence(start, slots, ragged.row_of(self.scope_start)[slots])

    @cached_property
    def peaks(self) -> Floats:
        """The largest log-weight of each factor."""
        return np.concatenate([np.empty(0), *self._peaks_in_chunks()])

    def _peaks_in_chunks(self) -> Iterator[Floats]:
        high = low = ragged.reduce_rows(np.maximum, self.tables, self.table_start)
        if self.weights.min(initial=0) < 0:
            low = ragged.reduce_rows(np.minimum, self.tables, self.table_start)
        for part in ragged.chunks(self.factor_count):
            weights, tables = self.weights[part], self.table_of[part if len(high) > 1 else slice(1)]
            yield weights * np.where(weights < 0, low.take(tables), high.take(tables))

    @cached_property
    def magnitude(self) -> float:
        """The size of the numbers that make up log Z, as `rounding.margin` needs it."""
        total = abs(self.constant) + sum(np.abs(peaks).sum() for peaks in self._peaks_in_chunks())
        unary_peaks = ragged.reduce_rows(np.maximum, self.unary, self.state_start)
        for part in ragged.chunks(self.variable_count):
            total += np.abs(unary_peaks[part]).sum() + np.log(self.states[part]).sum()
        return float(total + self.variable_count + self.factor_count)

    def _used_by(self, table_of: Ints) -> Bools:
        used = np.zeros(len(self.table_start) - 1, np.bool_)
        used[table_of if len(used) > 1 else table_of[:1]] = True
        return used

    def scope(self, factor: int) -> Ints:
        return self.scopes[self.scope_start[factor] : self.scope_start[factor + 1]]

    def table(self, factor: int) -> NDArray[np.float64]:
        """One factor's log-weights, with an axis for each variable of its scope."""
        begin, end = self.table_start[self.table_of[factor] : self.table_of[factor] + 2]
        return (self.weights[factor] * self.tables[begin:end]).reshape(self.states[self.scope(factor)])

    def entries(self) -> Floats:
        """Every factor's log-weights in full, laid out by `entry_start`. Large where many share a large table."""
        if size := ragged.common_length(self.table_start):
            rows = self.tables.reshape(-1, size).take(self.table_of, axis=0)
            rows *= self.weights[:, None]
            return rows.ravel()
        where = ragged.positions(self.table_start, self.table_of)
        return self.tables[where] * np.repeat(self.weights, np.diff(self.entry_start))

    def with_entries(self, unary: Floats, entries: Floats) -> "Graph":
        """The same structure with other log-weights, laid out as `unary` and `entries()` are."""
        own = np.arange(self.factor_count, dtype=np.int32)
        return replace(
            self, unary=unary, table_of=own, weights=np.ones(len(own)), table_start=self.entry_start, tables=entries
        )

    def with_factors(self, factors: NDArray) -> "Graph":
        """The same variables with only the factors at these positions, and only the tables that they use."""
        chosen = ragged.as_slice(factors)
        table_of = self.table_of[chosen]
        used = self._used_by(table_of)
        scopes, scope_start = ragged.take_rows(self.scopes, self.scope_start, chosen)
        tables, table_start = ragged.take_rows(self.tables, self.table_start, ragged.as_slice(np.flatnonzero(used)))
        return replace(
            self,
            scope_start=scope_start,
            scopes=scopes,
            table_of=table_of if used.all() else (np.cumsum(used, dtype=np.int32) - 1)[table_of],
            weights=self.weights[chosen],
            table_start=table_start,
            tables=tables,
        )

    def with_tables(self, factors: Iterable[tuple[ArrayLike, ArrayLike]]) -> "Graph":
        """With these (scope, log-table) pairs after its own factors."""
        new = Graph.from_factors(self.states, factors, self.unary)
        return replace(
            self,
            scope_start=np.append(self.scope_start[:-1], len(self.scopes) + new.scope_start),
            scopes=np.append(self.scopes, new.scopes),
            table_of=np.append(self.table_of, len(self.table_start) - 1 + new.table_of),
            weights=np.append(self.weights, new.weights),
            table_start=np.append(self.table_start[:-1], len(self.tables) + new.table_start),
            tables=np.append(self.tables, new.tables),
        )

    def with_unary(self, unary: Floats) -> "Graph":
        return replace(self, unary=unary)

    def tempered(self, beta: float) -> "Graph":
        """The weights raised to the power `beta`. Zeros stay zeros."""
        if beta == 1:
            return self

        def power(values: Floats) -> Floats:
            return np.multiply(values, beta, out=values.copy(), where=values > -np.inf)

        return replace(self, unary=power(self.unary), tables=power(self.tables), constant=self.constant * beta)

    def shape_groups(self) -> Iterator[ShapeGroup]:
        """The factors, grouped so that NumPy can treat each group as one array."""
        first, classes = shape_classes(self.states, self.scope_start, self.scopes)
        start, members = ragged.group_by(classes, len(first))
        for index, example in enumerate(first):
            factors = members[start[index] : start[index + 1]]
            shape = tuple(self.states[self.scope(example)].tolist())
            yield ShapeGroup(shape, factors, self.scopes[self.scope_start[factors, None] + np.arange(len(shape))])

    def unary_beliefs(self) -> Floats:
        """The marginals that the unary terms alone would give."""
        return ragged.softmax(self.unary, self.state_start)[0]

    def log_weights(self, rows: NDArray) -> Floats:
        """log w(x) for each row x of state positions."""
        total = self.constant + self.unary[self.state_start[:-1] + rows].sum(axis=1)
        for shape, factors, scopes in self.shape_groups():
            entry = np.zeros((len(rows), len(factors)), np.int64)
            for axis, size in enumerate(shape):
                entry = entry * size + rows[:, scopes[:, axis]]
            total += (self.tables[self.table_start[self.table_of[factors]] + entry] * self.weights[factors]).sum(axis=1)
        return total


def shape_classes(states: Ints, scope_start: Longs, scopes: Ints, tags: NDArray | None = None) -> tuple[Ints, Ints]:
    """The first factor of each class with one shape of table and one small tag, and the class of each factor."""
    if not len(scopes) or states.min() < states.max():
        return ragged.distinct_rows(states[scopes], scope_start, tags)
    keys = ragged.lengths_of(scope_start)  # the shape follows from the arity
    if tags is not None:
        keys += tags * (keys.max() + 1)
    first = np.full(keys.max() + 1, len(keys), np.int32)
    for part in ragged.chunks(len(keys)):
        np.minimum.at(first, keys[part], np.arange(part.start, part.stop, dtype=np.int32))
    examples = np.sort(first[first < len(keys)])
    class_of = np.searchsorted(examples, first).astype(np.int32)
    for part in ragged.chunks(len(keys)):
        keys[part] = class_of.take(keys[part])
    return examples, keys


def distinct_tables(states: Ints, scope_start: Longs, scopes: Ints, values: Floats) -> tuple[Floats, Longs, Ints]:
    """Of tables laid end to end: each once, where each starts, and which each factor has."""
    shape_examples, shapes = shape_classes(states, scope_start, scopes)
    example_scopes, example_start = ragged.take_rows(scopes, scope_start, shape_examples)
    sizes = ragged.reduce_rows(np.multiply, states[example_scopes].astype(np.int64), example_start, 1)
    start = ragged.starts(sizes.astype(np.int32)[shapes])
    examples, table_of = ragged.distinct_rows(values.view(np.int64), start, shapes)
    if len(examples) < len(shapes):
        values, start = ragged.take_rows(values, start, examples)
    return values, start, table_of


def table_sizes(states: Ints, scope_start: Longs, scopes: Ints) -> Floats:
    """The entries that each scope needs, as floats since they may be vast."""
    sizes = np.empty(len(scope_start) - 1)
    for part in ragged.chunks(len(sizes)):
        start = scope_start[part.start : part.stop + 1]
        axes = states.take(scopes[start[0] : start[-1]]).astype(np.float64)
        with np.errstate(over="ignore"):
            sizes[part] = ragged.reduce_rows(np.multiply, axes, start - start[0], empty=1)
    return sizes


@dataclass(frozen=True)
class Beliefs:
    """Marginals of a graph's variables, laid out by `state_start`, and of its factors, by `entry_start`."""

    variables: Floats
    factors: Floats | None = None


def independent_factor_beliefs(graph: Graph, marginals: Floats) -> Floats:
    """The factors' beliefs if the variables were independent, with these marginals."""
    result = np.empty(graph.entry_start[-1])
    _multiply_out(graph.state_start, graph.scope_start, graph.scopes, graph.entry_start, marginals, result)
    return result


@kernel
def _multiply_out(
    state_start: Longs, scope_start: Longs, scopes: Ints, entry_start: Longs, marginals: Floats, result: Out[Floats]
) -> None:
    """Each table grows from its last axis: every state of the next one takes a scaled copy of what is there."""
    for factor in range(len(entry_start) - 1):
        begin, size = entry_start[factor], 1
        result[begin] = 1.0
        for slot in range(scope_start[factor + 1] - 1, scope_start[factor] - 1, -1):
            first, last = state_start[scopes[slot]], state_start[scopes[slot] + 1]
            for state in range(last - first - 1, -1, -1):
                for k in range(size):
                    result[u(begin + state * size + k)] = result[u(begin + k)] * marginals[u(first + state)]
            size *= last - first
