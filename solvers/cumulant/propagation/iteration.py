"""Sweep until the messages settle, with damping that rises while they oscillate, and acceleration."""

import math
from typing import Protocol

from cumulant.numerics.anderson import Anderson
from cumulant.numerics.kernels import Floats, clock
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Task

TOLERANCE = 1e-6
_SPARE_SECONDS = 0.02  # kept back for the last report
_REPORT_SECONDS = 1.0  # the longest between reports, unless they would take over a tenth of the time
_WINDOW = 30  # sweeps with no new least residual before the damping rises
_PROGRESS = 0.99  # a residual is a new least below this share of the last
_STEP_DECAY, _SHORTEST_STEP = 0.7, 0.2  # shorter steps calm more oscillations, and settle more slowly
_FIRST_SWEEPS, _MOST_SWEEPS = 31, 512  # between reports, each of which costs about a sweep
_HISTORY_BYTES = 160e6  # beyond this, reading the history costs more than the sweeps that it saves
_PLAIN_SWEEPS = 16  # where there may be several fixed points, plain sweeps choose one before any acceleration


class Sweeper(Protocol):
    messages: Floats
    size: int  # bytes in use

    def sweep(self, step: float, backward: bool) -> Pausing[float]: ...

    def refresh(self) -> Pausing[None]: ...


class Iteration:
    """`convex` says that there is one fixed point. Sweeps go forwards and backwards in turn."""

    def __init__(self, sweeper: Sweeper, task: Task, *, convex: bool, step: float = 1.0, sweeps: int = 0) -> None:
        options = task.options
        self.sweeps, self.residual = sweeps, math.inf
        self.tolerance = TOLERANCE if options.tolerance is None else options.tolerance
        self._sweeper, self._task, self._convex = sweeper, task, convex
        self._step = step if options.damping is None else 1 - options.damping
        self._first = sweeps
        self._least, self._least_at = math.inf, sweeps
        self._anderson: Anderson | None = None
        self._paused_at = clock()
        self._closing = False

    @property
    def converged(self) -> bool:
        return self.residual <= self.tolerance

    @property
    def out_of_sweeps(self) -> bool:
        return self.sweeps >= (self._task.options.max_iterations or math.inf)

    @property
    def finished(self) -> bool:
        return self.converged or self.out_of_sweeps

    def advance(self, sweeps: int | None = None) -> Pausing[None]:
        """Sweep until a report is due: by default after 1, 32, 64, ... sweeps, and just before time is up."""
        done = self.sweeps - self._first
        due = self.sweeps + (sweeps or (min(max(done, _FIRST_SWEEPS), _MOST_SWEEPS) if done else 1))
        resumed = clock()
        report_seconds = resumed - self._paused_at
        while True:
            began = clock()
            yield from self._sweep()
            self._paused_at = clock()
            needed = 1.5 * report_seconds + 2 * (self._paused_at - began) + _SPARE_SECONDS
            if not self._closing and self._task.allowance.seconds_left() < needed:
                self._closing = True
                return
            overdue = self._paused_at - resumed > max(_REPORT_SECONDS, 10 * report_seconds)
            if self.finished or self.sweeps >= due or overdue:
                return

    def _sweep(self) -> Pausing[None]:
        done = self.sweeps - self._first
        if done % 2 == 0:
            yield from self._accelerate(done)
        self.residual = yield from self._sweeper.sweep(self._step, done % 2 == 1)
        self.sweeps += 1
        if self.residual < _PROGRESS * self._least:
            self._least, self._least_at = self.residual, self.sweeps
        elif self.sweeps - self._least_at >= _WINDOW / self._step and self._task.options.damping is None:
            self._step = max(_STEP_DECAY * self._step, min(self._step, _SHORTEST_STEP))
            self._least, self._least_at = math.inf, self.sweeps

    def _accelerate(self, done: int) -> Pausing[None]:
        sweeper = self._sweeper
        if self._anderson is not None:
            if self._anderson.extrapolate(downhill=not self._convex):
                yield
                yield from sweeper.refresh()
        elif done == (2 if self._convex else _PLAIN_SWEEPS):
            memory = min((self._task.allowance.memory - sweeper.size) / 3, _HISTORY_BYTES)
            self._anderson = Anderson.within(sweeper.messages, memory)
