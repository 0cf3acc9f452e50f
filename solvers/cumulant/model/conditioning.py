"""A graph given its evidence: impossible states pruned, decided variables gone, and the way back."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.model.assembly import Visible
from cumulant.model.graph import Beliefs, Graph, independent_factor_beliefs
from cumulant.model.lowering import lower
from cumulant.model.pruning import prune
from cumulant.model.typed import COUNT
from cumulant.model.typed_graph import TypedGraph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs, Out, kernel

# Reading a model: a logarithm, a weight, a power, a likelihood, and adding up the constant.
_READING_ROUNDINGS = 8
_LONG_COUNT = 32  # undecided variables. A shorter count is lowered even for BP, and so prunes states.
_MAXIMISED_ENTRIES = 2**20  # in noisy factors' tables: more makes more maxima plain ones, and each pass slower


@dataclass(frozen=True, eq=False)
class Conditioned:
    """`graph` has the Z of `source` under the evidence, to within `margin`.

    Its variables have two or more states and finite unary terms, its factors have two or more variables, every table
    is in use, and every state has a possible entry in each of its factors. The order of the source is kept.
    """

    source: Graph
    graph: Graph
    alive: Bools  # for each state of `source`
    variables: Ints  # the source of each variable of `graph`
    factors: Ints  # the source of each factor of `graph`
    magnitude: float
    roundings: int
    slack: float = field(default=0.0, kw_only=True)  # how far `source` is from the graph that it stands in for

    def margin(self, value: float) -> float:
        return rounding.margin(self.magnitude, value, self.roundings) + self.slack

    def complete(self, memory: float) -> "Conditioned":
        """With every factor in `graph`, whatever it was made for."""
        return self

    def maximised(self, variables: Ints) -> Bools:
        """Which of `graph`'s variables to maximise over, with the others summed, for these of the source's."""
        return np.isin(self.variables, variables, kind="table")

    def source_states(self) -> Longs:
        """For each state of `graph`, its position in `source.unary`."""
        kept = np.zeros(self.source.variable_count, np.bool_)
        kept[self.variables] = True
        return np.flatnonzero(self.alive & np.repeat(kept, self.source.states))

    def lift_beliefs(self, beliefs: Beliefs) -> Beliefs:
        if self.graph.states is self.source.states:
            return beliefs
        marginals = beliefs.variables
        if len(marginals) < len(self.alive):
            marginals = self.alive.astype(np.float64)
            marginals[self.source_states()] = beliefs.variables
        if beliefs.factors is None:
            return Beliefs(marginals)
        # A factor that is gone has at most one undecided variable, or no weight.
        tables = independent_factor_beliefs(self.source, marginals)
        for part in ragged.row_chunks(self.graph.entry_start):
            start, factors = self.graph.entry_start[part.start : part.stop + 1], self.factors[part]
            where = surviving_entries(self.source, self.alive, factors, int(start[-1] - start[0]))
            where += np.repeat(self.source.entry_start[factors], np.diff(start))
            tables[where] = beliefs.factors[start[0] : start[-1]]
        return Beliefs(marginals, tables)

    def lift_rows(self, rows: NDArray) -> NDArray[np.int32]:
        """Joint states of `graph`, one a row, as joint states of `source`."""
        living = np.flatnonzero(self.alive)
        chosen = np.tile(np.searchsorted(living, self.source.state_start[:-1]), (len(rows), 1))
        chosen[:, self.variables] += rows
        return (living[chosen] - self.source.state_start[:-1]).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Lowered(Conditioned):
    """Of a graph with typed factors. `graph` has the variables of `visible.graph`, and then hidden ones.

    In `variables` those are numbered after the source's. A typed factor is the source of all its parts.
    """

    visible: Visible
    is_random: Bools  # for each variable of `graph`: whether it is hidden and the visible ones do not fix it
    omitted: Bools  # the typed factors that `graph` lacks: none, unless it was made `to_propagate`
    evidence: Floats

    def complete(self, memory: float) -> Conditioned:
        return condition(self.source, self.evidence, memory=memory) if self.omitted.any() else self

    @property
    def has_hidden(self) -> bool:
        return self.graph.variable_count > self.visible.graph.variable_count

    def maximised(self, variables: Ints) -> Bools:
        marked, count = super().maximised(variables), self.visible.graph.variable_count
        return ~self.is_random if marked[:count].all() else marked

    def source_states(self) -> Longs:
        """Only for the visible states, which come first."""
        return np.flatnonzero(self.alive & np.repeat(self.visible.counts > 1, self.source.states))

    def lift_beliefs(self, beliefs: Beliefs) -> Beliefs:
        """The hidden variables' may be left out. No factor's is given."""
        marginals = self.alive.astype(np.float64)
        marginals[self.source_states()] = beliefs.variables[: len(self.visible.graph.unary)]
        return Beliefs(marginals)

    def lift_rows(self, rows: NDArray) -> NDArray[np.int32]:
        count = self.visible.graph.variable_count
        return Conditioned.lift_rows(replace(self, variables=self.variables[:count]), rows[:, :count])


def _lowered(
    source: TypedGraph, log_likelihoods: Floats | None, memory: float, noisy_entries: float, to_propagate: bool
) -> Lowered:
    """Lower again for as long as the typed factors rule out more of the visible states."""
    evidence = np.zeros(len(source.unary)) if log_likelihoods is None else log_likelihoods.copy()
    while True:
        tables = condition(source.plain, evidence, memory=memory)
        visible = Visible(tables.graph, source.state_start, tables.alive)
        free = ragged.reduce_rows(np.add, visible.counts[source.typed.scopes] - 1, source.typed.scope_start)
        omitted = (source.typed.types == COUNT) & (free > _LONG_COUNT) & to_propagate
        lowering = lower(source.typed.only(np.flatnonzero(~omitted)), visible, memory, noisy_entries)
        parts = condition(lowering.graph, memory=memory)
        if (kept := parts.alive[: len(tables.graph.unary)]).all():
            break
        evidence[tables.source_states()[~kept]] = -np.inf
    hidden = source.variable_count + np.arange(parts.graph.variable_count - len(tables.variables), dtype=np.int32)
    owners = np.append(source.table_positions[tables.factors], lowering.owners)
    return Lowered(
        source, parts.graph, tables.alive, np.append(tables.variables, hidden), owners[parts.factors],
        tables.magnitude + parts.magnitude, max(tables.roundings, parts.roundings + lowering.roundings), visible,
        lowering.is_random[parts.variables], omitted, evidence,
    )  # fmt: skip


def condition(
    source: Graph, log_likelihoods: Floats | None = None, *, keep_idle: bool = False, memory: float = math.inf,
    to_maximise: bool = False, to_propagate: bool = False,
) -> Conditioned:  # fmt: skip
    """Absorb evidence, laid out as `source.unary`. Factors of weight 0 go too, unless `keep_idle`.

    Typed factors are lowered, or with `keep_idle` expanded. `to_maximise` avoids hidden variables that must be summed.
    `to_propagate` leaves out the long counts, whose tables grow faster than their scopes, and which BP reads itself.
    Raises `ZeroProbability` if pruning shows that no state is possible.
    """
    if isinstance(source, TypedGraph) and not keep_idle:
        return _lowered(source, log_likelihoods, memory, _MAXIMISED_ENTRIES * to_maximise, to_propagate)
    source = source.expanded()
    unary = source.unary if log_likelihoods is None else source.unary + log_likelihoods
    alive = unary > -np.inf
    if not prune(source, alive):
        raise ZeroProbability
    magnitude = source.magnitude
    if log_likelihoods is not None:
        magnitude += float(np.abs(ragged.reduce_rows(np.maximum, log_likelihoods, source.state_start)).sum())

    active = np.full(source.factor_count, True) if keep_idle else source.weights != 0
    graph = source if log_likelihoods is None else replace(source, unary=unary)
    undecided = alive.all() and source.states.min(initial=2) >= 2
    arity = ragged.lengths_of(source.scope_start)  # not `source.arity`, which would stay in memory with the model
    if undecided and active.all() and arity.min(initial=2) >= 2:
        every = np.arange(max(source.variable_count, source.factor_count), dtype=np.int32)
        variables, factors = every[: source.variable_count], every[: source.factor_count]
        if not source.uses_every_table:
            graph = graph.with_factors(factors)
        return Conditioned(source, graph, alive, variables, factors, magnitude, _READING_ROUNDINGS)

    counts = (
        source.states.copy() if undecided else ragged.reduce_rows(np.add, alive, source.state_start).astype(np.int32)
    )
    # `states` is the source's own array only where nothing is gone.
    sliced = replace(graph, states=counts) if undecided else _slice(source, unary, alive, counts, memory)
    arity = arity if undecided else sliced.arity
    factors = np.flatnonzero((arity >= 2) & active).astype(np.int32)
    unary, most_folded = _with_singles(sliced, np.flatnonzero(arity == 1))
    graph = replace(
        sliced.with_factors(factors),
        unary=unary,
        constant=math.fsum([sliced.constant, *sliced.with_factors(np.flatnonzero(arity == 0)).entries().tolist()]),
    )
    roundings = _READING_ROUNDINGS + most_folded
    variables = np.flatnonzero(counts > 1).astype(np.int32)
    return Conditioned(source, graph, alive, variables, factors, magnitude, roundings)


def _with_singles(graph: Graph, singles: Longs) -> tuple[Floats, int]:
    """The unary terms plus these factors of one variable, and the most that any variable has."""
    unary, added = graph.unary.copy(), np.zeros(graph.variable_count, np.int32)
    for part in ragged.chunks(len(singles)):
        factors = singles[part]
        variables = graph.scopes[graph.scope_start[factors]]
        entries = graph.tables[ragged.positions(graph.table_start, graph.table_of[factors])]
        entries *= np.repeat(graph.weights[factors], graph.states[variables])
        np.add.at(unary, ragged.positions(graph.state_start, variables), entries)
        np.add.at(added, variables, np.int32(1))
    return unary, int(added.max(initial=0))


def _slice(source: Graph, unary: Floats, alive: Bools, counts: Ints, memory: float) -> Graph:
    """Every factor, over the living states of the undecided variables."""
    _, pattern = ragged.distinct_rows(alive, source.state_start)
    examples, table_of = ragged.distinct_rows(pattern[source.scopes], source.scope_start, source.table_of)
    sizes = ragged.reduce_rows(np.multiply, counts[source.scopes].astype(np.int64), source.scope_start, 1)[examples]
    needed = 32 * int(sizes.sum())
    if needed > memory:
        raise BudgetTooSmall(
            f"budget.memory_mb: absorbing the evidence needs {needed >> 20} MB. Raise the budget.",
            memory_mb=needed >> 20,
        )
    where = surviving_entries(source, alive, examples, int(sizes.sum()))
    where += np.repeat(source.table_start[source.table_of[examples]], sizes)
    undecided = counts > 1
    in_scope, state_kept = undecided[source.scopes], np.repeat(undecided, source.states)
    return Graph(
        states=counts[undecided],
        unary=unary[alive & state_kept],
        scope_start=ragged.starts(in_scope)[source.scope_start],
        scopes=(np.cumsum(undecided, dtype=np.int32) - 1)[source.scopes[in_scope]],
        table_of=table_of,
        weights=source.weights,
        table_start=ragged.starts(sizes),
        tables=source.tables[where],
        constant=math.fsum([source.constant, *unary[alive & ~state_kept].tolist()]),
    )


def surviving_entries(graph: Graph, alive: Bools, factors: Ints, count: int) -> Longs:
    """For each of `factors` in turn, the positions in its table whose states are all alive: `count` in all."""
    result = np.empty(count, np.int64)
    _list_survivors(graph.state_start, graph.scope_start, graph.scopes, alive, factors, result)
    return result


@kernel
def _list_survivors(
    state_start: Longs, scope_start: Longs, scopes: Ints, alive: Bools, factors: Ints, result: Out[Longs]
) -> None:
    begin = 0
    for factor in factors:
        result[begin] = 0
        size, stride = 1, 1
        for slot in range(scope_start[factor + 1] - 1, scope_start[factor] - 1, -1):
            first, last = state_start[scopes[slot]], state_start[scopes[slot] + 1]
            copies, previous = 0, 0
            for state in range(last - first):
                if alive[first + state]:
                    origin = begin + max(copies - 1, 0) * size
                    for k in range(size):
                        result[begin + copies * size + k] = result[origin + k] + (state - previous) * stride
                    copies, previous = copies + 1, state
            size *= copies
            stride *= last - first
        begin += size
