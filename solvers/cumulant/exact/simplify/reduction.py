"""A smaller graph with the same Z, and the way back for its beliefs.

Factors merge into those that cover them, and lose the variables that they do not depend on. A variable that another
determines is replaced by it. Leaves and chains are summed out, which removes a barren node: its sum is a constant.
No factor gains a variable, so a pairwise graph stays pairwise.
"""

import math
from dataclasses import dataclass

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.exact.simplify import rewriting
from cumulant.exact.simplify.rewriting import (
    ARITY,
    DEGREE,
    GONE,
    HEAD,
    PINNED,
    QUEUE,
    QUEUED,
    SCOPE,
    SIZE,
    TABLE,
    VARIABLE,
)
from cumulant.model.conditioning import condition
from cumulant.model.graph import Beliefs, Graph, independent_factor_beliefs
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats, LongRows, Longs
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Reduction, Wants

FILE_ROUNDING = 1e-6  # how far a table may be from a simpler one, when only log Z is wanted
_OWN_ROUNDING = 1e-13
_MOST_ENTRIES = 8_000_000
_BYTES_PER_ENTRY = 200
_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Simplified:
    """A chain of reductions. Solve `graph` for `wants`: lifting beliefs may take those of its factors.

    Given only its variables' beliefs, `lift_beliefs` treats them as independent, and the result is an estimate.
    """

    graph: Graph
    wants: Wants
    chain: tuple[Reduction, ...] = ()

    @property
    def memory(self) -> float:
        """The bytes that are held for lifting."""
        return sum(each.memory for each in self.chain if isinstance(each, _Rewritten))

    def margin(self, value: float) -> float:
        return sum(reduction.margin(value) for reduction in self.chain)

    def lift_beliefs(self, beliefs: Beliefs) -> Beliefs:
        for reduction in reversed(self.chain):
            beliefs = reduction.lift_beliefs(beliefs)
        return beliefs

    def then(self, other: "Simplified") -> "Simplified":
        return Simplified(other.graph, other.wants, self.chain + other.chain)


def simplify_steps(graph: Graph, wants: Wants = "beliefs", memory: float = math.inf) -> Pausing[Simplified]:
    """`graph` is in the form that solvers take, and so is the result's. Raises `ZeroProbability` if it shows Z = 0."""
    result = Simplified(graph, wants)
    for _ in range(_ROUNDS):
        # The beliefs of all factors need every factor's variables to stay together.
        if result.wants == "factor_beliefs" or not _promising(result.graph, memory):
            break
        rewritten = yield from _rewrite(result.graph, wants == "beliefs")
        pruned = condition(rewritten.graph)
        needs = "factor_beliefs" if rewritten.needs_factors else wants
        result = result.then(Simplified(pruned.graph, needs, (rewritten, pruned)))
        if pruned.alive.all():
            break
    return result


def _promising(graph: Graph, memory: float) -> bool:
    entries = graph.entry_start[-1] + len(graph.unary)
    if not graph.factor_count or entries > min(_MOST_ENTRIES, memory / _BYTES_PER_ENTRY):
        return False
    if entries < 500_000 or graph.has_zeros or not graph.is_pairwise:
        return True
    return bool(np.mean(np.bincount(graph.scopes, minlength=graph.variable_count) <= 2) > 0.02)


@dataclass(frozen=True, eq=False)
class _Rewritten:
    source: Graph
    graph: Graph
    kept: Longs  # the rows of `factors` that are the unary terms of `graph`, and then its factors
    factors: LongRows
    slots: LongRows
    pool: Floats
    tape: LongRows
    slack: float
    rounded: float  # the sizes of the numbers that were rounded, summed
    sums: int

    @property
    def memory(self) -> float:
        return 3.0 * self.pool.nbytes + 4 * self.factors.nbytes

    @property
    def needs_factors(self) -> bool:
        return bool(self.factors[self.kept[self.graph.variable_count :], PINNED].any())

    def margin(self, value: float) -> float:
        # Each bounds the rounding. The first is smaller on long chains, and the second with huge penalties.
        by_size = rounding.EPSILON * (2 * self.rounded + abs(self.graph.constant))
        return self.slack + min(by_size, rounding.margin(self.source.magnitude, value, 8 + 4 * self.sums))

    def lift_beliefs(self, beliefs: Beliefs) -> Beliefs:
        known, kept = beliefs.variables, self.kept[: self.graph.variable_count]
        if self.needs_factors:
            tables = independent_factor_beliefs(self.graph, known) if beliefs.factors is None else beliefs.factors
            known, kept = np.concatenate([known, tables]), self.kept
        every = np.zeros(len(self.pool))
        every[ragged.spans(self.factors[kept, TABLE], self.factors[kept, SIZE])] = known
        variables = np.zeros((self.source.variable_count, 5), np.int64)
        at = np.empty(self.factors[:, SIZE].max(), np.int64)
        rewriting.undo(self.source.states, self.factors, self.slots, self.pool, self.tape, variables, at, every)
        return Beliefs(every[: len(self.source.unary)].copy())


def _rewrite(source: Graph, lifting: bool) -> Pausing[_Rewritten]:
    count = source.variable_count
    graph = source.with_factors(np.argsort(-source.arity, kind="stable"))  # a factor comes after those that cover it
    given, slot_count = count + graph.factor_count, count + len(graph.scopes)
    entries = len(graph.unary) + int(graph.entry_start[-1])
    factors, slots = np.zeros((4 * given + 1000, 6), np.int64), np.empty((5 * slot_count + 4000, 3), np.int64)
    pool, tape = np.empty(5 * entries + 100_000), np.empty((len(factors) + 1, 2), np.int64)
    factors[:given, SCOPE] = np.concatenate([np.arange(count), count + graph.scope_start[:-1]])
    factors[:given, ARITY] = np.concatenate([np.ones(count, np.int32), graph.arity])
    starts = np.concatenate([graph.state_start[:-1], len(graph.unary) + graph.entry_start])
    factors[:given, TABLE], factors[:given, SIZE], factors[:count, PINNED] = starts[:-1], np.diff(starts), lifting
    slots[:slot_count, VARIABLE] = np.concatenate([np.arange(count), graph.scopes])
    pool[:entries] = np.concatenate([graph.unary, graph.entries()])
    variables = np.zeros((count, 5), np.int64)
    variables[:, HEAD], variables[:, QUEUED], variables[:, QUEUE] = -1, 1, np.arange(count)
    used, totals = np.array([given, slot_count, entries, 0, count, 0, count, 0]), np.zeros(4)
    inputs, at = np.empty(1000, np.int64), np.empty(max(4 * factors[:given, SIZE].max(), 1 << 14), np.int64)
    trying, tolerance = not lifting and graph.has_zeros, _OWN_ROUNDING if lifting else FILE_ROUNDING
    while rewriting.rewrite(
        graph.states, lifting, trying, tolerance, factors, slots, variables, pool, tape, used, totals, inputs, at
    ):
        yield
    if not totals[rewriting.CONSTANT] > -math.inf:
        raise ZeroProbability

    factors, pool = factors[: used[rewriting.FACTORS]], pool[: used[rewriting.POOL]]
    alive, kept = variables[:, DEGREE] >= 0, np.flatnonzero(factors[:, GONE] == 0)
    unary, rest = factors[kept[kept < count]], factors[kept[kept >= count]]
    reduced = Graph(
        states=graph.states[alive],
        unary=pool[ragged.spans(unary[:, TABLE], unary[:, SIZE])],
        scope_start=ragged.starts(rest[:, ARITY]),
        scopes=(np.cumsum(alive, dtype=np.int32) - 1)[slots[ragged.spans(rest[:, SCOPE], rest[:, ARITY]), VARIABLE]],
        table_of=np.arange(len(rest), dtype=np.int32),
        weights=np.ones(len(rest)),
        table_start=ragged.starts(rest[:, SIZE]),
        tables=pool[ragged.spans(rest[:, TABLE], rest[:, SIZE])],
        constant=math.fsum([graph.constant, totals[rewriting.CONSTANT], totals[rewriting.CONSTANT_ERROR]]),
    )
    return _Rewritten(
        source, reduced, kept, factors, slots, pool, tape[: used[rewriting.TAPE]], float(totals[rewriting.SLACK]),
        float(totals[rewriting.ROUNDING]), int(used[rewriting.SUMS]),
    )  # fmt: skip
