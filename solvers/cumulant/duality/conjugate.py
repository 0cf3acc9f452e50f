"""The conjugate H(μ) = inf Φ(θ) − θ·μ: exactly where Φ is tractable, and otherwise for a relaxation of Φ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from cumulant.duality import descent
from cumulant.duality.descent import MATCHED
from cumulant.duality.dual import TOLERANCE, Dual, DualPoint, Family, Relaxation
from cumulant.duality.hessian import Hessian
from cumulant.duality.relaxations import Pieces, Tables
from cumulant.errors import BudgetTooSmall
from cumulant.methods.decomposition import pieces as decomposition_pieces
from cumulant.methods.decomposition.solver import Split
from cumulant.model import slots
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats
from cumulant.solving import costs
from cumulant.solving.bracket import Bracket
from cumulant.solving.driver import Driver
from cumulant.solving.journal import key_of
from cumulant.solving.lbfgs import Work
from cumulant.solving.options import Piece
from cumulant.solving.steps import Allowance, Step

Realizable = Literal["interior", "boundary", "outside", "unknown"]

_EXACT_EVALUATIONS = 25  # what must fit in the time for the exact conjugate to be tried
_AMPLE_EVALUATIONS = 1000
_WIDE_EVALUATIONS = 100  # what the wide pieces are sized for
_ENTRIES_A_SECOND = 1 / costs.GATHERED_ENTRY
_BYTES_PER_SLOT = 700
_ROUGH, _FINE = 1e-2, 1e-7  # the residual at which a bound ends, if it only guides the next or is the last


@dataclass
class Search:
    """A search for the conjugate at `means`, whose fields hold the best that it knows whenever it is stopped."""

    family: Family
    means: Floats
    l2: float = 0.0
    realizable: Realizable = "unknown"
    entropy: Bracket = field(default_factory=Bracket)  # with `l2`, the least value with its penalty
    theta: Floats = field(init=False)
    direction: Floats | None = None  # separating, if outside
    tractable: bool = False  # Φ itself is summed
    allowance: Allowance = field(init=False)
    _shortening: bool = False
    _iterations: int = 0
    _key: str = ""  # under which a job saves θ
    _driver: Driver = field(init=False)

    def __post_init__(self) -> None:
        self.theta = np.zeros(len(self.means))

    def run(self, work: Work[None], driver: Driver, share: float) -> None:
        """One of the methods below, for a share of the time that is left."""
        self.allowance, self._driver, journal = driver.allowance(share), driver, driver.control.journal
        if journal.keeps and not self._key:
            self._key = key_of("conjugate", {"means": self.means, "l2": self.l2})
            self.theta = np.array((journal.load(self._key) or {"theta": self.theta})["theta"])
        try:
            driver.stop = driver.solve(work, self.allowance, headline=False).stop
        except descent.Outside as outside:
            self.realizable, self.direction = "outside", outside.direction
            driver.stop = "exact" if self.tractable else "converged"
        except TimeoutError:
            driver.stop = "time"
        if self._shortening:
            driver.warn("The time ended before theta was reduced to the solution of least norm. Raise the budget.")

    def exactly_or_bounded(self, only_exactly: bool = False) -> Work[None]:
        """The true conjugate if Φ can be summed often enough, and otherwise a bound from pieces that can."""
        yield from self.exactly()
        if self.tractable:
            return
        if only_exactly:
            raise BudgetTooSmall("budget: the model is too wide for an exact conjugate. Raise it, or leave method out.")
        yield from self.bounded()

    def exactly(self) -> Work[None]:
        """Does nothing unless Φ is `tractable`."""
        graph, allowance = self.family.conditioned.graph, self.allowance
        self.entropy = Bracket(upper=float(np.log(graph.states).sum()) * (1 + 1e-12))
        plan = yield from decomposition_pieces.find_plan(graph, allowance.memory, "exact")
        if plan is not None:
            whole = Split(graph, [Piece(np.arange(graph.factor_count, dtype=np.int32), 1.0)], [plan], allowance)
            quick = plan.width <= 2 or whole.seconds * _EXACT_EVALUATIONS <= max(allowance.seconds_left(), 0.1)
            if quick and whole.memory <= allowance.memory:
                self.tractable = True
                yield from self._settle(self._dual(Pieces(whole, allowance)), "exact", whole.seconds)

    def bounded(self) -> Work[None]:
        graph, allowance = self.family.conditioned.graph, self.allowance
        if graph.factor_count <= decomposition_pieces.FEW_FACTORS:  # forests show which factors deserve wide pieces
            yield from self._bound(1, last=False)
        entries = min(_ENTRIES_A_SECOND * allowance.seconds_left() / _WIDE_EVALUATIONS, allowance.memory / 100)
        yield from self._bound(decomposition_pieces.width_for(graph, entries), last=True)

    def of_pieces(self, pieces: Sequence[Piece] | None) -> Work[None]:
        """The conjugate of a convex decomposition."""
        split = yield from Split.of(self.family.conditioned.graph, pieces, self.allowance)
        yield from self._settle(self._dual(Pieces(split, self.allowance)), "decomposition", split.seconds)

    def of_counting_numbers(self, rho: Floats, method: str) -> Work[None]:
        """The largest Σ_f ρ_f H(b_f) + Σ_v c_v H(b_v), with c_v = 1 − Σ_f ρ_f, over locally consistent beliefs.

        The convex terms (c_v − 1) H(b_v) are replaced by their tangents, over and over (Yuille, 2002). Unless
        parameters are tied the means fix the beliefs, and the second round is the last.
        """
        graph = self.family.conditioned.graph
        tables, states = Tables(graph, np.maximum(rho, 1e-6)), len(graph.unary)
        dual = self._dual(tables)
        excess = np.repeat(np.bincount(graph.scopes, np.repeat(rho, graph.arity), graph.variable_count), graph.states)
        counting = np.concatenate([1 - excess, np.repeat(rho, np.diff(graph.entry_start))])
        position, before = np.zeros(dual.size), np.full(states, np.inf)
        while True:
            point = yield from descent.match(dual, self._evaluator(dual, None), position)
            if point.residual > TOLERANCE:
                return
            logs = np.log(np.maximum(point.beliefs, 1e-300))
            self.entropy = Bracket(estimate=-float((counting * point.beliefs) @ logs))
            self.theta, position = dual.theta(point.position), point.position
            change, before = float(np.abs(point.beliefs[:states] - before).max(initial=0)), point.beliefs[:states]
            yield Step(method, estimate=self.entropy.estimate, iterations=self._iterations, residual=change)
            if change <= TOLERANCE:
                break
            dual.base = dual.support.copy()
            dual.base[:states] += excess * np.maximum(logs[:states], -40)
        yield from self._conclude(dual, point)
        yield Step(method, estimate=self.entropy.estimate, iterations=self._iterations, residual=change, converged=True)

    def _dual(self, relaxation: Relaxation) -> Dual:
        self.allowance.require(_BYTES_PER_SLOT * len(relaxation.share), "the search for θ")
        if 4 * costs.SET_UP_SLOT * len(relaxation.share) > max(self.allowance.seconds_left(), 0.05):
            raise TimeoutError  # making it cannot be paused
        return Dual(self.family, relaxation, self.means, self.l2)

    def _evaluator(self, dual: Dual, method: str | None) -> descent.Evaluate:
        """With a `method`, the dual's values bound the entropy, and the best is kept."""

        def evaluate(position: Floats) -> Work[DualPoint]:
            point = yield from dual.evaluate(position)
            self._iterations += 1
            # The bound also holds for any means within the tolerance of these.
            upper = point.value + point.noise + TOLERANCE * float(np.abs(position).sum())
            if method is not None and 0 <= upper < self.entropy.upper:
                self.entropy, self.theta = Bracket(upper=upper, estimate=point.value), dual.theta(position)
                if (journal := self._driver.control.journal).due(self._key):
                    journal.save(self._key, {"theta": self.theta}, self._driver.elapsed())
                yield Step(method, upper=upper, iterations=self._iterations, residual=point.residual)
            return point

        return evaluate

    def _bound(self, width: int, last: bool) -> Work[None]:
        graph = self.family.graph_at(self.theta)
        pieces = yield from decomposition_pieces.choose(graph, width)
        dual = self._dual(Pieces((yield from Split.of(graph, pieces, self.allowance)), self.allowance))
        evaluate = self._evaluator(dual, "decomposition")
        point = yield from evaluate(dual.position(self.theta))
        goal = _FINE if last else _ROUGH
        point = yield from descent.approach(dual, evaluate, point, goal, patient=last)
        if point.residual > goal:
            yield from descent.check_direction(dual, -point.gradient)
        residual, upper = point.residual, self.entropy.upper
        yield Step(
            "decomposition", upper=upper, iterations=self._iterations, residual=residual, converged=residual <= goal
        )

    def _settle(self, dual: Dual, method: str, seconds: float) -> Work[None]:
        """Where an evaluation takes many `seconds`, the last digits are not worth their time."""
        goal = MATCHED if seconds * _AMPLE_EVALUATIONS < self.allowance.seconds_left() else TOLERANCE / 10
        point = yield from descent.match(dual, self._evaluator(dual, method), dual.position(self.theta), goal)
        if point.residual > TOLERANCE:
            return
        # The entropy of p_θ is value − θ·gradient. As much again, and more, allows for the means that it misses.
        margin = point.noise + 2 * float(np.abs(point.gradient) @ (np.abs(point.position) + 1))
        lower = max(point.value - margin, 0.0) if self.tractable else -math.inf
        self.entropy = Bracket(lower, max(point.value + margin, 0.0), point.value, exact=self.tractable)
        self.theta = dual.theta(point.position)
        if not self.l2 and self.realizable != "boundary":
            yield from self._conclude(dual, point)
        yield Step(
            method, lower, self.entropy.upper, point.value, exact=self.tractable, iterations=self._iterations,
            residual=point.residual, converged=True,
        )  # fmt: skip

    def _conclude(self, dual: Dual, point: DualPoint) -> Work[None]:
        """Tell the interior from the boundary, and take out of θ what makes no difference."""
        if self.tractable and self._least_conditional() > 100 * max(point.residual, MATCHED):
            self.realizable = "interior"
        elif dual.relaxation.lanes:
            self.realizable = "interior" if (yield from descent.is_interior(dual, point)) else "boundary"
        if self.realizable != "boundary":
            yield from self.shorten(dual if dual.relaxation.lanes else None)

    def shorten(self, dual: Dual | None = None) -> Work[None]:
        """With no `dual`, it takes out only what moves weight between tables through single variables."""
        graph, self._shortening = self.family.conditioned.graph, True
        dual = dual or self._dual(Tables(graph, np.ones(graph.factor_count)))
        self.theta = yield from descent.least_norm(dual, self.theta, (yield from Hessian.of(dual, dual.support)))
        self._shortening = False

    def _least_conditional(self) -> float:
        """A floor under the probability of any state of a factor's variables, given all the others.

        No face of the realizable set is much nearer than that to the means of p_θ.
        """
        graph = self.family.graph_at(self.theta)
        logs, start = slots.logs(graph), slots.table_start(graph)
        spread = ragged.reduce_rows(np.maximum, logs, start) - ragged.reduce_rows(np.minimum, logs, start)
        own, factors = np.split(spread, [graph.variable_count])
        around = own + np.bincount(graph.scopes, np.repeat(factors, graph.arity), len(own)) + np.log(graph.states)
        worst = ragged.reduce_rows(np.add, around[graph.scopes], graph.scope_start).max(initial=around.max(initial=0))
        return math.exp(-worst)
