"""The most probable joint state, with a bracket on its log-weight."""

import math
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import numpy as np

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.exact import decode
from cumulant.maxima import proof
from cumulant.maxima.dual import Dual
from cumulant.maxima.local_search import LocalSearch
from cumulant.maxima.neighbourhoods import Neighbourhoods
from cumulant.methods.bethe import solver as bethe
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Ints, clock
from cumulant.numerics.rounding import EPSILON
from cumulant.solving import costs
from cumulant.solving.incumbent import Incumbent
from cumulant.solving.options import Options
from cumulant.solving.pausing import as_steps, is_large
from cumulant.solving.race import Runner, race
from cumulant.solving.steps import Allowance, Solver, Step, Steps, Task, within
from cumulant.structure import feasible

_LOCAL = "local_search"
_BYTES_PER_SLOT = 80
_CLOSING = 1e-10  # of the graph's magnitude: the most that rounding may leave between the ends of an exact answer
_AT_ONCE = 0.03  # seconds for an exact run that is tried before anything else
_OPENING, _ELIMINATION = 0.1, 0.15  # shares of the time: to search before, and to plan, a longer exact run
_PROOF_MEMORY, _NEIGHBOURHOOD_MEMORY = 0.5, 0.1  # shares; the other bounds have the rest
_LEADING, _TRAILING, _SEARCHING = (
    4.0,
    0.5,
    2.0,
)  # shares of the time: for a bound that is the best or is not, and states
_PROPAGATION_SWEEPS, _PROPAGATION_SHARE = 200, 0.05
_NEIGHBOURHOODS = 30  # the fewest that there must be time for
_TRIAL = 0.25  # of the time, for the bound on log Z to overtake the others
_COLDNESS = 6.0  # times that the entropy goes into the gap: colder has less of it, and bounds that settle more slowly


def maximise(graph: Graph, allowance: Allowance, start: Ints | None = None, bound: Solver | None = None) -> Steps:
    """A step's `extras["assignment"]` is a state whose log-weight is at least the step's `lower`.

    `bound` gives upper bounds on log Z, which at a low temperature bound the maximum too.
    """
    search = _Search(graph, allowance, start)
    return search.reported(search.run(bound))


def find_heavy(graph: Graph, allowance: Allowance) -> Steps:
    """As `maximise`, with only the methods that find states quickly."""
    search = _Search(graph, allowance, None)
    return search.reported(search.run_quickly())


class _Search:
    def __init__(self, graph: Graph, allowance: Allowance, start: Ints | None) -> None:
        held = _BYTES_PER_SLOT * (len(graph.scopes) + graph.variable_count) + 32 * len(graph.unary)
        allowance.require(held, "the search for the most probable state")
        self._graph, self._allowance = graph, replace(allowance, memory=allowance.memory - held)
        self._spare = self._allowance.memory  # what the dual leaves
        self._best = Incumbent(graph, feasible.likeliest(graph, graph.unary) if start is None else start)
        self._local, self._proof = LocalSearch(self._best), proof.Proof(self._best, self._allowance)
        self._margin = 70 * EPSILON * graph.magnitude  # the part of the dual bound that is there for rounding
        self._upper, self._leader = math.inf, ""

    def reported(self, steps: Steps) -> Steps:
        """`steps`, with each better state, until the bracket closes."""
        lower = -math.inf
        with closing(steps):
            for step in steps:
                if step.exact and step.converged:
                    yield step
                    return
                if step.upper < self._upper:
                    self._upper, self._leader = step.upper, step.method
                state, value, margin = self._best.found
                found = Step(_LOCAL, value - margin, estimate=value, extras={"assignment": state}, seconds=0.0)
                if self._upper - value <= 2 * self._margin + margin or "is_proved" in step.extras:
                    yield replace(
                        found, method=self._leader, upper=self._upper, exact=True, converged=True, seconds=None
                    )
                    return
                if found.lower > lower:
                    lower = found.lower
                    yield found
                yield step

    def run(self, bound: Solver | None) -> Steps:
        graph, allowance = self._graph, self._allowance
        peaks = ragged.reduce_rows(np.maximum, graph.unary, graph.state_start).sum() + graph.peaks.sum()
        yield Step("dual", upper=float(peaks + graph.constant) + self._margin)
        with ExitStack() as stack:
            bounding = stack.enter_context(closing(self._bound(bound)))
            yield from _until_first_round(bounding)  # which often settles an image
            if not is_large(graph):
                yield from within(
                    _AT_ONCE, lambda task: self._eliminate(task.allowance), Task(graph, allowance=allowance)
                )
            runners = self._runners(stack)
            if self._proof.fits:
                end = clock() + _OPENING * min(allowance.seconds_left(), 1e3)
                yield from _while(race(runners, allowance.threads), lambda: clock() < end)
            yield from self._eliminate(replace(allowance, memory=self._spare - self._proof.memory))
            runners.append(Runner(bounding, lambda: _LEADING))
            runners[-1].service = min(runner.service for runner in runners if not runner.has_ended)
            yield from race([runner for runner in runners if not runner.has_ended], allowance.threads)

    def run_quickly(self) -> Steps:
        with ExitStack() as stack:
            yield Step(_LOCAL)
            with closing(self._ascend()) as ascent, suppress(BudgetTooSmall):
                yield from _until_first_round(ascent)
            yield from race(self._runners(stack), self._allowance.threads)

    def _runners(self, stack: ExitStack) -> list[Runner]:
        self._proof = proof.Proof(self._best, replace(self._allowance, memory=_PROOF_MEMORY * self._spare))
        shares: dict[Steps, Callable[[], float]] = {
            self._prove(): lambda: _LEADING if self._leader in (proof.METHOD, "dual") else _TRAILING,
            self._improve(): lambda: _SEARCHING,
            self._find_possible(): lambda: _SEARCHING,
        }
        return [Runner(stack.enter_context(closing(steps)), share, is_kept=True) for steps, share in shares.items()]

    def _rest(self) -> Allowance:
        share = 1 - _PROOF_MEMORY * self._proof.fits - _NEIGHBOURHOOD_MEMORY
        return replace(self._allowance, memory=share * self._spare)

    def _eliminate(self, allowance: Allowance) -> Steps:
        with suppress(BudgetTooSmall):
            yield from decode.maximise(self._graph, allowance, share=_ELIMINATION)

    def _prove(self) -> Steps:
        yield from self._proof.run()
        if self._proof.is_done and self._best.value == -math.inf:
            raise ZeroProbability
        if self._proof.is_done:
            yield Step(proof.METHOD, upper=self._proof.upper, extras={"is_proved": True})

    def _bound(self, bound: Solver | None) -> Steps:
        try:
            yield from self._ascend()
        except BudgetTooSmall as error:
            yield Step("dual", warnings=(f"The upper bound is loose. {error.detail}",))
        with suppress(BudgetTooSmall):
            yield from self._round_beliefs()
        if bound is not None:
            with suppress(BudgetTooSmall):
                yield from self._cool(bound)

    def _ascend(self) -> Steps:
        spread = self._local.largest_spread
        dual = Dual(self._graph, 1000 * spread, self._allowance)
        self._spare = self._allowance.memory - dual.memory
        rounds, before = 0, math.inf
        while True:
            for _ in range(max(2, rounds // 2)):
                yield from as_steps(dual.improve(), "dual")
                rounds += 1
            value, margin = yield from as_steps(dual.evaluate(), "dual")
            yield from as_steps(self._local.polish(dual.state), _LOCAL)
            # Huge penalties make the dual's margin huge, and a bound that coarse must not end the search.
            self._margin = min(margin, _CLOSING * (self._graph.magnitude + abs(value)))
            yield Step("dual", upper=value + margin, iterations=rounds)
            if before - value <= max(margin, 1e-3 * min(value - self._best.value, spread * 1e3)):
                return
            before = value

    def _round_beliefs(self) -> Steps:
        """Belief propagation decodes what neither the dual nor single moves can, such as a parity-check code."""
        task, beliefs = Task(self._graph, Options(max_iterations=_PROPAGATION_SWEEPS), self._rest()), None
        for step in within(_PROPAGATION_SHARE * self._allowance.seconds_left(), bethe.solve, task):
            beliefs = step.beliefs or beliefs
            yield Step(_LOCAL)
        if beliefs is not None:
            yield from as_steps(self._local.polish(feasible.likeliest(self._graph, beliefs().variables)), _LOCAL)

    def _cool(self, bound: Solver) -> Steps:
        """β · max log w ≤ log Σ w^β. A power of 2 scales the log-weights without rounding them."""
        gap = min(self._upper - self._best.value, self._graph.magnitude)
        beta = 2.0 ** round(math.log2(_COLDNESS * float(np.log(self._graph.states).sum() + 1) / max(gap, 1e-3)))
        task = Task(self._graph.tempered(beta), allowance=replace(self._rest(), threads=1), wants="log_z")
        for share in (_TRIAL, 1.0):
            best = math.inf
            for step in within(share * self._allowance.seconds_left(), bound, task):
                best = min(best, step.upper / beta)
                yield Step(step.method, upper=step.upper / beta, iterations=step.iterations)
            if best > self._upper:
                return

    def _improve(self) -> Steps:
        """Annealing and neighbourhoods by turns. The one that gained last has more of the time."""
        best, seconds_left = self._best, self._allowance.seconds_left
        neighbourhoods = Neighbourhoods(best, replace(self._allowance, memory=_NEIGHBOURHOOD_MEMORY * self._spare))
        set_up = costs.PLANNED_SLOT * len(self._graph.scopes)
        spent, favourite = [0.0, 0.0], 0
        while True:
            turn = int(spent[1] < spent[0] and best.value > -math.inf and _NEIGHBOURHOODS * set_up < seconds_left())
            began, before = clock(), best.value
            yield from as_steps(neighbourhoods.improve() if turn else self._local.anneal(seconds_left()), _LOCAL)
            favourite = turn if best.value > before + best.margin else favourite
            spent[turn] += (clock() - began) / (3 if turn == favourite else 1)
            yield Step(_LOCAL)

    def _find_possible(self) -> Steps:
        if self._best.value == -math.inf:
            prefer = feasible.indicator(self._graph, self._best.state)
            with suppress(BudgetTooSmall):
                self._best.offer((yield from feasible.search(self._graph, self._rest(), prefer, _LOCAL)))


def _until_first_round(steps: Steps) -> Steps:
    """That leaves them open."""
    for step in steps:
        yield step
        if step.iterations or step.warnings:
            return


def _while(steps: Steps, patient: Callable[[], bool]) -> Steps:
    with closing(steps):
        for step in steps:
            yield step
            if not patient():
                return
