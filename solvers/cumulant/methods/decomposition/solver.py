"""Convex decomposition: Φ(θ) ≤ Σᵢ ρᵢ Φ(θⁱ) whenever Σᵢ ρᵢ θⁱ = θ (Wainwright, Jaakkola and Willsky, 2005).

Each piece has every variable and some of the factors, and is summed exactly. The bound is convex in the split, and
its gradient is the pieces' disagreement on the slots that they share.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.exact.contraction.engine import sum_steps
from cumulant.exact.planning.plan import Plan
from cumulant.methods.decomposition import pieces as decomposition_pieces
from cumulant.model import slots
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats, Longs
from cumulant.solving import lbfgs
from cumulant.solving.lbfgs import Work
from cumulant.solving.options import Piece
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Allowance, Certificate, Step, Steps, Task

_METHOD = "decomposition"
_TOLERANCE = 1e-7  # of the pieces' disagreement, at which the split counts as the best
_LIGHTEST = 1e-30  # so that a log-weight divided by a piece's weight stays finite
_BYTES_PER_SLOT = 8 * (lbfgs.VECTORS + 8)


@dataclass(frozen=True, eq=False)
class Total:
    """Σᵢ ρᵢ Φ(θⁱ), to within `margin`, and each piece's beliefs."""

    value: float
    margin: float
    beliefs: Floats


class Split:
    """The slots of all the pieces, one piece after another. `origin` is where each is among the graph's slots."""

    def __init__(self, graph: Graph, pieces: Sequence[Piece], plans: Sequence[Plan], allowance: Allowance) -> None:
        weights = np.maximum([piece.weight for piece in pieces], _LIGHTEST)
        self.graph, self.plans, self.weights, self._threads = graph, plans, weights / weights.sum(), allowance.threads
        self.schedules = [plan.schedule("factor_beliefs", allowance.memory / 4) for plan in plans]
        self.start = ragged.starts([slots.count(plan.graph) for plan in plans])
        self.memory = max(schedule.memory for schedule in self.schedules) + _BYTES_PER_SLOT * float(self.start[-1])
        self.seconds = sum(schedule.seconds(allowance.threads) for schedule in self.schedules)
        self._factors = [piece.factors for piece in pieces]

    @classmethod
    def of(cls, graph: Graph, pieces: Sequence[Piece] | None, allowance: Allowance) -> "Work[Split]":
        """Raises `BudgetTooSmall` unless the pieces are tractable. With none given, it chooses them."""
        if pieces is None:
            pieces = yield from decomposition_pieces.choose(graph, decomposition_pieces.width_for(graph))
        pieces = [Piece(np.flatnonzero(np.bincount(piece.factors)).astype(np.int32), piece.weight) for piece in pieces]
        total = sum(len(graph.unary) + float(np.diff(graph.entry_start)[piece.factors].sum()) for piece in pieces)
        allowance.require(_BYTES_PER_SLOT * total, "a decomposition into these pieces")
        plans = []
        for index, piece in enumerate(pieces):
            plan = yield from decomposition_pieces.find_plan(
                graph.with_factors(piece.factors), allowance.memory, _METHOD
            )
            if plan is None:
                raise BudgetTooSmall(f"method.pieces[{index}]: is far too wide to sum exactly. Give it fewer parts.")
            plans.append(plan)
            yield Step(_METHOD)
            plan.schedule("factor_beliefs", allowance.memory / 4)
            yield Step(_METHOD)
        split = cls(graph, pieces, plans, allowance)
        allowance.require(split.memory, "summing these pieces exactly")
        return split

    @cached_property
    def origin(self) -> Longs:
        graph, states = self.graph, np.arange(len(self.graph.unary))
        entries = (len(states) + ragged.positions(graph.entry_start, factors) for factors in self._factors)
        return np.concatenate([part for own in entries for part in (states, own)])

    @cached_property
    def share(self) -> Floats:
        """For each slot, its piece's weight."""
        return np.repeat(self.weights, np.diff(self.start))

    @cached_property
    def cover(self) -> Floats:
        """For each of the graph's slots, the weight of the pieces that have it."""
        return np.bincount(self.origin, self.share, slots.count(self.graph)).astype(np.float64)

    @cached_property
    def shared(self) -> Longs:
        """The slots that another piece has too."""
        return np.flatnonzero(np.bincount(self.origin)[self.origin] > 1)

    def lift(self, logs: Floats) -> Floats:
        """The even split of the graph's log-weights."""
        return (logs / self.cover)[self.origin]

    def average(self, values: Floats) -> Floats:
        """For each of the graph's slots, the weighted mean over the pieces that have it."""
        return np.bincount(self.origin, self.share * values, len(self.cover)) / self.cover

    def parts(self, values: NDArray) -> list[NDArray]:
        return np.split(values, self.start[1:-1])

    def graphs(self, logs: Floats, constant: float = 0.0) -> list[Graph]:
        pairs = zip(self.plans, self.parts(logs), strict=True)
        return [replace(slots.graph_with(plan.graph, own), constant=constant) for plan, own in pairs]

    def evaluate(self, logs: Floats) -> Work[Total]:
        values, margins, beliefs = [], [], []
        for schedule, graph in zip(self.schedules, self.graphs(logs), strict=True):
            outcome = yield from as_steps(sum_steps(schedule, graph, self._threads), _METHOD)
            if outcome.beliefs is None:  # no state escapes this piece's zeros, which the graph has too
                raise ZeroProbability
            assert outcome.beliefs.factors is not None
            values.append(outcome.log_z)
            # The spare roundings are for the weighted sum, and for weights that miss 1 by rounding.
            margins.append(outcome.margin + rounding.margin(self._log_states, outcome.log_z, len(self.plans) + 2))
            beliefs += [outcome.beliefs.variables, outcome.beliefs.factors]
        return Total(float(self.weights @ values), float(self.weights @ margins), np.concatenate(beliefs))

    @cached_property
    def _log_states(self) -> float:
        return float(np.log(self.graph.states).sum())


@dataclass(frozen=True, eq=False)
class _Bound(lbfgs.Point):
    logs: Floats
    beliefs: Floats  # for each of the graph's slots
    disagreement: float


def solve(task: Task) -> Steps:
    graph, options = task.graph, task.options
    roundings = graph.variable_count + graph.factor_count + int(graph.states.max(initial=0))
    # With every factor at its peak: a bound for a request that ends before the pieces are summed once.
    peaks = ragged.reduce_rows(np.logaddexp, graph.unary, graph.state_start).sum() + graph.peaks.sum() + graph.constant
    if not task.certificate:
        yield Step(_METHOD, upper=peaks + rounding.margin(graph.magnitude, peaks, roundings + 4))
    split = yield from Split.of(graph, options.pieces, task.allowance)
    if split.seconds > max(2 * task.allowance.seconds_left(), 1.0):
        raise BudgetTooSmall(
            f"budget.seconds: summing method.pieces once takes about {split.seconds:.3g} s. Raise the budget.",
            seconds=split.seconds,
        )
    yield from _tighten(split, options.tolerance, options.max_iterations)


def _tighten(split: Split, tolerance: float | None, max_iterations: int | None) -> Steps:
    graph, shared = split.graph, split.shared
    even, origin, share = split.lift(slots.logs(graph)), split.origin[shared], split.share[shared]
    portion, roundings = share / split.cover[origin], 2 * len(split.plans) + 6
    best, iterations = math.inf, 0

    def step(point: _Bound, converged: bool = False) -> Step:
        """A certificate comes only with the best bound so far."""
        nonlocal best
        upper, states = point.value + point.noise, len(graph.unary)
        improves, best = upper < best, min(best, upper)
        return Step(
            _METHOD,
            upper=best,
            beliefs=lambda: Beliefs(point.beliefs[:states], point.beliefs[states:]),
            certificate=(lambda: Certificate("upper", split.weights, split.graphs(point.logs, graph.constant)))
            if improves
            else None,
            iterations=iterations,
            residual=point.disagreement,
            converged=converged,
        )

    def evaluate(shifts: Floats) -> Work[_Bound]:
        logs = even.copy()
        logs[shared] += shifts - np.bincount(origin, portion * shifts, len(split.cover))[origin]
        total = yield from split.evaluate(logs)
        value, beliefs = total.value + graph.constant, split.average(total.beliefs)
        own, agreed = total.beliefs[shared], beliefs[origin]
        # The split misses θ by a few roundings of θ itself, and of the shifts.
        missed = rounding.margin(graph.magnitude + float(share @ np.abs(shifts)), value, roundings)
        point = _Bound(
            shifts, value, total.margin + missed, share * (own - agreed), share * (np.maximum(own, agreed) + 1e-12),
            logs, beliefs, float(np.abs(own - agreed).max(initial=0)),
        )  # fmt: skip
        if value + point.noise < best:
            yield step(point)
        return point

    def agrees(point: _Bound) -> bool:
        return point.disagreement <= (_TOLERANCE if tolerance is None else tolerance)

    def done(point: _Bound) -> bool:
        nonlocal iterations
        if agrees(point) or iterations == max_iterations:
            return True
        iterations += 1
        return False

    reach = 4 + np.median(np.abs(even[np.isfinite(even)])) * 4 if len(even) else 4.0
    start = yield from evaluate(np.zeros(len(shared)))
    end = yield from lbfgs.minimise(evaluate, start, done, reach)
    yield step(end, agrees(end))
