"""One search over a graph, and the bounds that it proves before it ends."""

import numpy as np

from cumulant.exact.search import counting
from cumulant.exact.search.cache import make_cache
from cumulant.exact.search.components import make_marks, weigh
from cumulant.exact.search.counting import (
    BEGIN,
    DEPTH,
    END,
    FINISHED,
    FIRST,
    FIRST_PENDING,
    IS_TRACED,
    ITEMS,
    LITERAL,
    NODES,
    OWN_NODE,
    PENDING,
    PRODUCT,
    SOLVING,
    STAGE,
    STARTED,
    Stack,
    Trace,
)  # fmt: skip
from cumulant.model.graph import Graph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats
from cumulant.solving.steps import Allowance
from cumulant.structure import feasible
from cumulant.structure.sat.clauses import Formula
from cumulant.structure.sat.solver import SatSolver, needed_bytes
from cumulant.structure.sat.trail import WORK

# Of the memory that the formula leaves. What is over is for reading the trace.
_LEARNING_SHARE, _CACHE_SHARE, _TRACED_CACHE_SHARE, _TRACE_SHARE = 0.1, 0.75, 0.3, 0.25
_BYTES_A_PROPOSITION, _LEAST_BYTES = 300, 50_000
_ITEMS_A_NODE = 12  # in the trace, usually at most
_WORDS_A_SLOT, _SLOTS_A_SECOND = 16, 2**16  # of the cache: fewer slots touch less memory, and make longer chains


def least_bytes(formula: Formula) -> float:
    return 2 * needed_bytes(formula) + _BYTES_A_PROPOSITION * formula.proposition_count + _LEAST_BYTES


class Counter:
    """With `is_traced` it keeps a circuit of its search, for as long as that fits."""

    def __init__(self, graph: Graph, formula: Formula, priority: Floats, allowance: Allowance, is_traced: bool) -> None:
        allowance.require(least_bytes(formula), "the search")
        self.graph, self.formula, count = graph, formula, formula.proposition_count
        spare = min(allowance.memory, 2.0**33) - least_bytes(formula) + _LEAST_BYTES
        self.solver = SatSolver(formula, Allowance(needed_bytes(formula) + _LEARNING_SHARE * spare))
        self.solver.prefer(feasible.indicator(graph, feasible.likeliest(graph, graph.unary)) > 0)
        self.weighted, self._constant = weigh(graph, formula, priority)
        self._marks, clauses = make_marks(self.weighted), len(self.weighted.penalties)
        words = int(spare * (_TRACED_CACHE_SHARE if is_traced else _CACHE_SHARE) / 8)
        slots = min(words / _WORDS_A_SLOT, _SLOTS_A_SECOND * max(allowance.seconds_left(), 1.0), 2.0 ** min(count, 30))
        self._cache = make_cache(words, int(slots), count, clauses)
        self.trace = _make_trace(count, _TRACE_SHARE * spare if is_traced else 0.0)
        self.stack = Stack(
            np.zeros(IS_TRACED + 1, np.int64), np.zeros((count + 1, STARTED + 1), np.int64),
            np.full((count + 1, 2), -np.inf), np.zeros((count, STAGE), np.int64), np.arange(count, dtype=np.int32),
            self.solver.model,
        )  # fmt: skip
        self.stack.frames[0, [BEGIN, END, STAGE, OWN_NODE]] = 1, count, SOLVING, count
        self.stack.counts[[NODES, ITEMS, IS_TRACED]] = count + 1, 2 * count, is_traced

    @property
    def work(self) -> int:
        return int(self.solver.trail.counts[WORK])

    @property
    def nodes(self) -> int:
        return int(self.stack.counts[NODES]) - self.formula.proposition_count

    @property
    def is_traced(self) -> bool:
        return bool(self.stack.counts[IS_TRACED])

    @property
    def has_model(self) -> bool:
        return bool(self.stack.frames[0, STAGE] != SOLVING)

    def stuck(self) -> int:
        """The frames that have been in their first branch for half of the work. Each may double what is left."""
        frames = self.stack.frames[: self.stack.counts[DEPTH] + 1]
        return int(np.count_nonzero((frames[:, STAGE] == FIRST) & (2 * frames[:, STARTED] < self.work)))

    def advance(self, work: int) -> bool:
        """Whether it is done."""
        solver = self.solver
        solver.make_room()
        return counting.count(
            self.stack, self.weighted, self._marks, self._cache, self.trace, solver.trail, solver.order,
            self.work + work,
        )  # fmt: skip

    def log_z(self) -> float:
        """Once it is done."""
        return float(self._constant + self.stack.sums[0, PRODUCT])

    def margin(self, value: float) -> float:
        """A term passes through one addition for each literal, clause and part, and a sum of two at each level."""
        count = self.formula.proposition_count
        roundings = 8 * count + int((self.weighted.penalties > -np.inf).sum()) + 16
        return rounding.margin(self.graph.magnitude + count, value, roundings)

    def bounds(self) -> tuple[float, float]:
        """The finished branches count in full. Of the rest, the model is one state, and no clause adds weight."""
        stack, weights = self.stack, self.weighted.weights
        frames, sums = stack.frames[: stack.counts[DEPTH] + 1], stack.sums[: stack.counts[DEPTH] + 1]
        pending = stack.pending[: stack.counts[PENDING]]
        pending_start = np.append(frames[:, FIRST_PENDING], len(pending))
        free = np.logaddexp(weights[::2], weights[1::2])
        before = np.append(0.0, np.cumsum(free[stack.members]))
        whole = before[frames[:, END]] - before[frames[:, BEGIN]]
        is_solving = frames[:, STAGE] == SOLVING

        def total(parts: Floats, unentered: Floats) -> float:
            reached = np.cumsum(sums[:, PRODUCT] + ragged.reduce_rows(np.add, parts, pending_start))
            own = np.logaddexp(sums[:, FINISHED], unentered) + np.append(0.0, reached[:-1])
            return float(
                self._constant + np.logaddexp.reduce(np.append(own, -np.inf if is_solving[-1] else reached[-1]))
            )

        other = frames[:, LITERAL] ^ (frames[:, STAGE] == FIRST)
        unentered = np.where(
            (frames[:, STAGE] == FIRST) | is_solving, whole - free[other >> 1] + weights[other], -np.inf
        )
        lower = total(self._under_the_model(pending), np.full(len(frames), -np.inf))
        upper = total(before[pending[:, END]] - before[pending[:, BEGIN]], unentered)
        return lower - self.margin(lower), upper + 2 * self.margin(upper)

    def _under_the_model(self, pending: np.ndarray) -> Floats:
        """The log-weight that the model has in each of these components."""
        weighted, model, sizes = self.weighted, self.stack.model, pending[:, END] - pending[:, BEGIN]
        members, part = self.stack.members[ragged.spans(pending[:, BEGIN], sizes)], np.arange(1, len(sizes) + 1)
        part_of = np.zeros(len(model), np.int64)
        part_of[members] = np.repeat(part, sizes)
        total = np.bincount(part_of[members], weighted.weights[2 * members + model[members]], len(part) + 1)
        if weighted.is_soft:
            holds = model[weighted.literals >> 1] == weighted.literals & 1
            is_broken = ~ragged.reduce_rows(np.logical_or, holds, weighted.start) & (weighted.penalties > -np.inf)
            owners = ragged.reduce_rows(np.maximum, part_of[weighted.literals >> 1], weighted.start)
            total = total + np.bincount(owners[is_broken], weighted.penalties[is_broken], len(part) + 1)
        return total[1:].astype(np.float64)


def _make_trace(propositions: int, memory: float) -> Trace:
    nodes = propositions + 1 + min(int(memory / (52 + 4 * _ITEMS_A_NODE)), 2**30)
    items = np.empty(2 * propositions + _ITEMS_A_NODE * (nodes - propositions), np.int32)
    trace = Trace(items, np.empty((2 * nodes, 2), np.int64), np.empty(2 * nodes), np.empty(nodes, np.int32))
    literals = np.arange(2 * propositions)
    trace.items[literals], trace.spans[literals], trace.penalties[literals] = literals, literals[:, None] + [0, 1], 0.0
    trace.spans[2 * propositions], trace.penalties[2 * propositions] = 0, -np.inf
    return trace
