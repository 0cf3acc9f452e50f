"""The one loop that owns the clock, the stop reason and the best bracket so far."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from cumulant.model.graph import Beliefs
from cumulant.numerics.kernels import clock
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Budget, Control, Progress
from cumulant.solving.diagnostics import Diagnostics, Gives, Run, Stop, TracePoint
from cumulant.solving.steps import Allowance, Certificate, Step, Steps

_TRACE_POINTS = 1000
# The least that a resumed job gets, as its solvers' tables and trees are lost. Less ends it with a wider bracket.
_REBUILDING_SECONDS = 120.0
_TOO_COARSE = (
    "The log-weights are so large that rounding can change a probability many times over, so the beliefs are estimates."
)


@dataclass
class Solution:
    """The best that a solver gave before it ended or was stopped."""

    bracket: Bracket = field(default_factory=Bracket)
    stop: Stop = "time"
    believed: Step = field(default_factory=lambda: Step(""))  # the step whose beliefs are the best
    estimate_source: str | None = None
    rounding: float = math.inf  # the width of the full sum that gave the beliefs, if one did
    certificates: dict[str, Callable[[], Certificate]] = field(default_factory=dict)  # by "lower" and "upper"
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def beliefs(self) -> Callable[[], Beliefs] | None:
        return self.believed.beliefs

    @property
    def exact_beliefs(self) -> bool:
        return self.rounding <= 1

    def absorb(self, step: Step) -> None:
        old = self.bracket
        if step.certificate is not None:
            self.certificates["lower" if step.lower > -math.inf else "upper"] = step.certificate
        # In this order a NaN wins, and the bracket refuses it.
        lower, upper = float(max(step.lower, old.lower)), float(min(step.upper, old.upper))
        estimate, error, source = step.best_estimate or (step.estimate, step.error, step.method)
        if estimate is None or (old.exact and not step.exact):
            estimate, error = old.estimate, old.error
        else:
            self.estimate_source = source
        self.bracket = Bracket(lower, upper, estimate, old.exact or step.exact, error)
        if step.beliefs is not None and (step.exact or self.rounding == math.inf):
            self.believed, self.rounding = step, step.upper - step.lower if step.exact else math.inf
        self.extras.update(step.extras)


class Driver:
    """One request's clock and records. An operation makes one, and runs any number of solvers through it."""

    def __init__(self, budget: Budget | None = None, control: Control | None = None) -> None:
        self.budget = budget or Budget()
        self.control = control or Control()
        self.warnings: list[str] = []
        self.trace: list[TracePoint] = []
        self.stop: Stop = "exact"
        self.errors: dict[str, float | None] = {}
        self.sources: dict[str, str] = {}
        self.reserve = 0.0  # seconds kept back for writing the answer
        self.held = 0.0  # bytes kept back for the outputs
        self.checkpoints = False  # the answer is what `checkpoints.checkpointed` can save
        self.saves_all_it_earns = False  # so the time of each better bracket counts, even if the run is interrupted
        self.rebuilding_seconds = _REBUILDING_SECONDS
        self._started = clock() - self.control.spent
        self._runs: dict[tuple[str, Gives], Run] = {}
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def elapsed(self) -> float:
        return clock() - self._started

    def kept_seconds(self) -> float:
        """What a run that took over now would not get again."""
        return max(min(self.elapsed(), self.budget.seconds - self.rebuilding_seconds), 0.0)

    def seconds_left(self) -> float:
        return self.budget.seconds - self.reserve - self.elapsed()

    def interruption(self) -> Stop | None:
        """Why the request must stop now, if it must."""
        return "cancelled" if self.control.cancelled() else "time" if self.seconds_left() <= 0 else None

    def allowance(self, share: float = 1.0) -> Allowance:
        """The request's memory and threads, and a share of the time that is left."""
        kept = max(self.seconds_left(), 0.0) * (1 - share)
        memory, control = self.budget.memory_mb * 2**20 - self.held, self.control
        return Allowance(memory, control.threads, lambda: self.seconds_left() - kept, control.journal)

    def solve(self, steps: Steps, allowance: Allowance | None = None, *, headline: bool = True) -> Solution:
        """Run a solver until it ends or must stop. It always gets its first step.

        Only the request's `headline` number is traced, reported as progress and held to the budget's gap. Bounds
        that are only known from an earlier run do not count towards the gap, as this run's outputs must earn it.
        """
        seconds_left = self.seconds_left if allowance is None else allowance.seconds_left
        known = self.control.known if headline else Bracket()
        solution = Solution(replace(known, exact=False))
        before, usual, lower, upper = self.elapsed(), 0.0, -math.inf, math.inf
        with closing(steps):
            step = Step("")
            for count, step in enumerate(steps):
                now, previous = self.elapsed(), solution.bracket
                solution.absorb(step)
                lower, upper = max(lower, step.lower), min(upper, step.upper)
                self._record(step, now - before if step.seconds is None else step.seconds)
                if headline and solution.bracket != previous:
                    self._report(now, solution.bracket)
                # The first step includes set-up, so it says little about the next.
                usual, before = max(0.8 * usual, now - before) if count else 0.0, now
                if step.exact and step.converged:
                    solution.stop = "exact"
                elif self.control.cancelled():
                    solution.stop = "cancelled"
                elif headline and not solution.bracket.exact and upper - lower <= self.budget.gap:
                    solution.stop = "gap"
                elif seconds_left() > usual / 2:
                    continue
                break
            else:
                solution.stop = "exact" if solution.bracket.exact else "converged" if step.converged else "iterations"
        if solution.rounding < math.inf and not solution.exact_beliefs:
            self.warn(_TOO_COARSE)
        if headline or self.stop == "exact" or solution.stop == "cancelled":
            self.stop = solution.stop
        if headline and solution.estimate_source:
            self.sources["estimate"] = solution.estimate_source
        return solution

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def diagnostics(self, exact_outputs: Sequence[str] = ()) -> Diagnostics:
        for run in self._runs.values():
            run.seconds = self._seconds[run.method]
        runs = list(self._runs.values())
        return Diagnostics(
            self.stop, list(exact_outputs), self.elapsed(), self.warnings, runs, self.errors, self.sources
        )

    def _record(self, step: Step, seconds: float) -> None:
        self._seconds[step.method] += seconds
        for warning in step.warnings:
            self.warn(warning)
        values: dict[Gives, float | None] = {"lower": step.lower, "upper": step.upper, "estimate": step.estimate}
        if step.exact:
            values = {"exact": step.estimate}
        for gives, value in values.items():
            old = self._runs.get((step.method, gives))
            if value is None or not math.isfinite(value):
                continue
            if old is not None and gives in ("lower", "upper"):
                value = max(value, old.value) if gives == "lower" else min(value, old.value)
            residual = float(step.residual) if step.residual is not None and math.isfinite(step.residual) else None
            self._runs[step.method, gives] = Run(
                step.method, gives, float(value), int(step.iterations), residual, bool(step.converged), 0.0
            )

    def _report(self, now: float, bracket: Bracket) -> None:
        if len(self.trace) >= _TRACE_POINTS:
            del self.trace[1::2]
        self.trace.append(TracePoint(now, bracket.lower, bracket.upper, bracket.estimate, bracket.error))
        if self.saves_all_it_earns:
            self.control.journal.save("clock", {}, self.kept_seconds())
        self.control.on_progress(Progress(now, bracket))
