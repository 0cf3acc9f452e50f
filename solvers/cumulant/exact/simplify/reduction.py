"""A smaller graph with the same Z, and the way back for its beliefs.

Factors merge into those that cover them, and lose the variables that they do not depend on. A variable that another
determines is replaced by it. Leaves and chains are summed out, which removes a barren node: its sum is a constant.
No factor gains a variable, so a pairwise graph stays pairwise.
"""

import math
from dataclasses import dataclass

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.exact.simplify import rewriting, workspace
from cumulant.exact.simplify.workspace import ARITY, DEGREE, GONE, PINNED, SCOPE, SIZE, TABLE, Workspace
from cumulant.model import slots
from cumulant.model.conditioning import condition
from cumulant.model.graph import Beliefs, Graph, independent_factor_beliefs
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Longs
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Reduction, Wants

FILE_ROUNDING = 1e-6  # how far a table may be from a simpler one, when only log Z is wanted
_OWN_ROUNDING = 1e-13  # the same, when beliefs are
_MOST_ENTRIES = 8_000_000  # beyond this, rewriting takes too much of a budget
_FEW_ENTRIES = 500_000  # below this, it is too quick to be worth predicting
_LEAST_THIN_SHARE = 0.02  # of the variables of a large, soft, pairwise graph that must lie on chains or be leaves
_BYTES_PER_ENTRY = 200
_ROUNDS = 4  # of rewriting and pruning in turn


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
    if entries < _FEW_ENTRIES or graph.has_zeros or not graph.is_pairwise:
        return True
    return bool(np.mean(np.bincount(graph.scopes, minlength=graph.variable_count) <= 2) > _LEAST_THIN_SHARE)


@dataclass(frozen=True, eq=False)
class _Rewritten:
    source: Graph
    graph: Graph
    kept: Longs  # the workspace's factors that are the unary terms of `graph`, and then its factors
    space: Workspace
    slack: float
    rounded: float  # the sizes of the numbers that were rounded, summed
    sums: int

    @property
    def memory(self) -> float:
        return 3.0 * self.space.pool.nbytes + 4 * self.space.factors.nbytes

    @property
    def needs_factors(self) -> bool:
        return bool(self.space.factors[self.kept[self.graph.variable_count :], PINNED].any())

    def margin(self, value: float) -> float:
        # Each bounds the rounding. The first is smaller on long chains, and the second with huge penalties.
        by_size = rounding.EPSILON * (2 * self.rounded + abs(self.graph.constant))
        return self.slack + min(by_size, rounding.margin(self.source.magnitude, value, 8 + 4 * self.sums))

    def lift_beliefs(self, beliefs: Beliefs) -> Beliefs:
        known, kept = beliefs.variables, self.kept[: self.graph.variable_count]
        if self.needs_factors:
            tables = independent_factor_beliefs(self.graph, known) if beliefs.factors is None else beliefs.factors
            known, kept = np.concatenate([known, tables]), self.kept
        factors, every = self.space.factors, np.zeros(len(self.space.pool))
        every[ragged.spans(factors[kept, TABLE], factors[kept, SIZE])] = known
        scratch = {"strides": np.zeros_like(self.space.strides), "places": np.empty(factors[:, SIZE].max(), np.int32)}
        rewriting.undo(self.space._replace(**scratch), every)
        return Beliefs(every[: len(self.source.unary)].copy())


def _workspace(graph: Graph, lifting: bool) -> Workspace:
    """The graph, with every variable queued and room for four or five times as much."""
    count, entries = graph.variable_count, slots.count(graph)
    given, slot_count, starts = count + graph.factor_count, count + len(graph.scopes), slots.table_start(graph)
    factors, scopes = np.zeros((4 * given + 1000, 6), np.int64), np.empty(5 * slot_count + 4000, np.int32)
    factors[:given, SCOPE] = np.concatenate([np.arange(count), count + graph.scope_start[:-1]])
    factors[:given, ARITY] = np.concatenate([np.ones(count, np.int32), graph.arity])
    factors[:given, TABLE], factors[:given, SIZE], factors[:count, PINNED] = starts[:-1], np.diff(starts), lifting
    pool, variables = np.empty(5 * entries + 100_000), np.zeros((count, 4), np.int64)
    scopes[:slot_count], pool[:entries] = np.concatenate([np.arange(count), graph.scopes]), slots.logs(graph)
    variables[:, workspace.HEAD], variables[:, workspace.QUEUED], variables[:, workspace.QUEUE] = (
        -1,
        1,
        np.arange(count),
    )
    index = np.empty(max(4 * factors[:given, SIZE].max(), 1 << 14), np.int32)
    links, tape = np.empty((len(scopes), 2), np.int64), np.empty((len(factors) + 1, 2), np.int64)
    used, strides = np.array([given, slot_count, entries, 0, count, 0, count, 0, 0]), np.zeros(count, np.int32)
    return Workspace(
        graph.states.copy(), factors, scopes, pool, strides, index, variables, links, tape, used, np.zeros(4)
    )


def _rewrite(source: Graph, lifting: bool) -> Pausing[_Rewritten]:
    graph = source.with_factors(np.argsort(-source.arity, kind="stable"))  # a factor comes after those that cover it
    w, bucket = _workspace(graph, lifting), np.empty(rewriting.MOST_NEIGHBOURS + 1, np.int64)
    rules = rewriting.Rules(lifting, not lifting and graph.has_zeros, _OWN_ROUNDING if lifting else FILE_ROUNDING)
    while rewriting.rewrite(w, rules, bucket):
        yield
    constant, constant_error, rounded, slack = w.totals.tolist()
    if not constant > -math.inf:
        raise ZeroProbability

    factors, pool, count = w.factors[: w.used[workspace.FACTORS]], w.pool[: w.used[workspace.POOL]], len(w.states)
    alive, kept = w.variables[:, DEGREE] >= 0, np.flatnonzero(factors[:, GONE] == 0)
    unary, rest = factors[kept[kept < count]], factors[kept[kept >= count]]
    reduced = Graph(
        states=graph.states[alive],
        unary=pool[ragged.spans(unary[:, TABLE], unary[:, SIZE])],
        scope_start=ragged.starts(rest[:, ARITY]),
        scopes=(np.cumsum(alive, dtype=np.int32) - 1)[w.scopes[ragged.spans(rest[:, SCOPE], rest[:, ARITY])]],
        table_of=np.arange(len(rest), dtype=np.int32),
        weights=np.ones(len(rest)),
        table_start=ragged.starts(rest[:, SIZE]),
        tables=pool[ragged.spans(rest[:, TABLE], rest[:, SIZE])],
        constant=math.fsum([graph.constant, constant, constant_error]),
    )
    nothing, tape = np.empty((0, 0), np.int64), w.tape[: w.used[workspace.TAPE]]
    held = w._replace(
        factors=factors, pool=pool, tape=tape, places=w.places[:0].copy(), variables=nothing, links=nothing
    )
    return _Rewritten(source, reduced, kept, held, slack, rounded, int(w.used[workspace.SUMS]))
