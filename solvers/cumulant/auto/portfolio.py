"""The lanes of the specialists, side by side, for a graph that is too wide to sum."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial

from cumulant.auto import warm_up
from cumulant.auto.apart import UpperApart
from cumulant.auto.lane import run_lane
from cumulant.auto.specialists import SPECIALISTS
from cumulant.methods.cutset import solver as cutset
from cumulant.methods.mini_bucket import moving
from cumulant.methods.mini_bucket.growth import LONG_SECONDS
from cumulant.numerics.blas import blas_threads
from cumulant.numerics.kernels import clock
from cumulant.solving.diagnostics import Gives
from cumulant.solving.extremes import extremes
from cumulant.solving.race import Runner, race
from cumulant.solving.steps import Allowance, Step, Steps, Task, lifted, within
from cumulant.structure.feasible import is_constrained
from cumulant.structure.symmetries import find_symmetry

_ESTIMATE_MEMORY = 0.2  # the share for the estimates, if they run: less leaves the sampler fewer particles
_LOWER_MEMORY = 0.36  # of the bounds' memory; the upper one has the rest
_LEAST_SHARE = 0.25  # of the bounds' time: the slower side may be building something better
_HELPED_SHARE = 0.05  # for the upper bound while another worker has it too: more loses less if that one leaves
_PRECISE = 3e-3  # an error below which more time does more for the bounds
_PRECISE_SHARE = 0.05  # of the time, that the estimates then keep
_MOST_ESTIMATE_SHARE = 0.8  # the estimates start from the lower bound's q
_HEAD_START = 5  # warm-ups by which the bounds lead the estimates: more gives a first bracket sooner
_FEWEST_WARM_UPS = 10  # in a budget of fewer, the warm-up is all the message passing that there is time for


class _Side:
    """One bound's progress."""

    def __init__(self) -> None:
        self._history: list[tuple[float, float]] = []

    def note(self, bound: float) -> None:
        if math.isfinite(bound) and (not self._history or bound > self._history[-1][1]):
            self._history.append((clock(), bound))

    @property
    def has_bound(self) -> bool:
        return bool(self._history)

    def share(self, other: "_Side") -> float:
        """Of the time that the two sides get."""
        own, total = self._gain(), self._gain() + other._gain()
        return min(max(own / total, _LEAST_SHARE), 1 - _LEAST_SHARE) if total else 0.5

    def _gain(self) -> float:
        """How far it rose in the later half of its time."""
        if not self._history:
            return 0.0
        middle = max((self._history[0][0] + clock()) / 2, self._history[0][0])
        return self._history[-1][1] - next(bound for moment, bound in reversed(self._history) if moment <= middle)


def solve(task: Task) -> Steps:
    """If a certificate is wanted, only the methods that give one take part."""
    if task.certificate:
        yield from _Lanes(task).steps()
        return
    yield extremes(task.graph)
    if (pinned := find_symmetry(task.graph)) is None:
        yield from _Lanes(task).steps()
    else:
        own = replace(task, graph=pinned.graph)
        own.findings.unpinned = task.graph
        yield from lifted(_Lanes(own).steps(), pinned)


def is_precise(step: Step, task: Task) -> bool:
    errors = [step.error] if task.wants == "log_z" else [step.error, step.belief_error]
    return all(error is not None and error < _PRECISE for error in errors)


def lane(gives: Gives, task: Task, warns: bool = False) -> Steps:
    with closing(run_lane(SPECIALISTS, gives, task, warns)) as steps:
        for step in steps:  # an estimate's own bound has no certificate
            yield replace(step, lower=-math.inf) if task.certificate and gives == "estimate" else step


class _Lanes:
    def __init__(self, task: Task) -> None:
        self._task, whole = task, task.allowance
        self._below, self._above = _Side(), _Side()
        self._apart = UpperApart(task)
        has_time = _FEWEST_WARM_UPS * warm_up.seconds(task) < whole.seconds_left()
        self._estimate_share = min(task.options.estimate_share, _MOST_ESTIMATE_SHARE) * has_time
        self._estimate_threads = max(round(self._estimate_share * whole.threads), 1)
        self._bound_threads = max(whole.threads - self._estimate_threads * (self._estimate_share > 0), 1)
        self._bound_memory = 1 - _ESTIMATE_MEMORY * (self._estimate_share > 0)

    def steps(self) -> Steps:
        return self._apart.beside(self._own_steps())

    def _own_steps(self) -> Steps:
        """The two sides share the memory, and if that is what holds the upper one back, they take it in turn."""
        task, began, threads = self._task, clock(), self._bound_threads
        memory = self._bound_memory
        lower = Runner(lane("lower", self._given(_LOWER_MEMORY * memory, threads // 2)), self._lower_share)
        upper_task = self._given((1 - _LOWER_MEMORY) * memory, threads - threads // 2)
        # Under constraints the lower bound gains more from new starts than from memory, so it goes on as regions move.
        keeps_lower = is_constrained(task.graph) and not task.certificate
        upper = Runner(_upper(upper_task) if keeps_lower else lane("upper", upper_task), self._upper_share)
        estimating = lane("estimate", self._given(_ESTIMATE_MEMORY, self._estimate_threads))
        estimates = Runner(estimating, self._estimates_beside_bounds, is_kept=True, has_ended=not self._estimate_share)
        estimates.service = _HEAD_START * warm_up.seconds(task) / max(self._estimate_share, _PRECISE_SHARE)

        def wants_more_memory() -> bool:
            least = 2 * (clock() - began)
            if (regions := task.findings.regions) and regions.has_left_time:
                least = min(least, LONG_SECONDS / 2)
            is_early = task.allowance.seconds_left() > least
            return upper.has_ended and self._below.has_bound and is_early and not task.certificate

        with closing(estimating), blas_threads(max(task.allowance.threads // 3, 1)):  # a share for each lane
            yield from self._race([lower, upper, estimates], wants_more_memory)
            if task.certificate:
                return
            if moves := task.findings.regions is not None:
                yield from self._lower_beside_trials(estimates)
            alone = self._given(memory, threads, 1 - self._estimate_share)
            last, estimates.service = Runner((_largest_then_parts if moves else _in_turn)(alone), lambda: 1), 0.0
            yield from self._race([last, estimates], lambda: False)

    def _lower_beside_trials(self, estimates: Runner) -> Steps:
        """The lower bound has its turn with the memory while the upper one tries its regions at a small size."""
        threads, kept = self._bound_threads, (1 - moving.TRIAL_TIME) * min(self._task.allowance.seconds_left(), 1e300)
        large = self._given((1 - moving.TRIAL_MEMORY) * self._bound_memory, threads // 2, kept=kept)
        small = self._given(moving.TRIAL_MEMORY * self._bound_memory, threads - threads // 2, kept=kept)
        lower = Runner(within(math.inf, partial(lane, "lower", warns=True), large), self._lower_share)
        upper, estimates.service = Runner(within(math.inf, moving.trials, small), self._upper_share), 0.0
        return self._race([lower, upper, estimates], lambda: lower.has_ended and upper.has_ended)

    def _lower_share(self) -> float:
        return self._below.share(self._above)

    def _upper_share(self) -> float:
        return _HELPED_SHARE if self._apart.is_helped else self._above.share(self._below)

    def _estimates_beside_bounds(self) -> float:
        return self._estimate_share / (1 - self._estimate_share)

    def _given(self, memory: float, threads: int, of_one_thread: float = 0.5, kept: float = 0.0) -> Task:
        whole = self._task.allowance

        def seconds_left() -> float:
            """Solvers time their passes by this, so it must not follow their changing shares of a single thread."""
            return (whole.seconds_left() - kept) * (1.0 if whole.threads > 1 else of_one_thread)

        allowance = Allowance(memory * whole.memory, max(threads, 1), seconds_left, whole.journal)
        return replace(self._task, allowance=allowance)

    def _race(self, runners: list[Runner], should_end: Callable[[], bool]) -> Steps:
        task, findings = self._task, self._task.findings
        with closing(race([each for each in runners if not each.has_ended], task.allowance.threads)) as steps:
            for step in steps:
                self._below.note(step.lower)
                self._above.note(-step.upper)
                findings.lower, findings.upper = max(findings.lower, step.lower), min(findings.upper, step.upper)
                is_alone = all(each.has_ended for each in runners[:-1])
                findings.idle_threads = (task.allowance.threads - self._estimate_threads) * is_alone
                if is_precise(step, task):
                    self._estimate_share = min(self._estimate_share, _PRECISE_SHARE)
                yield step
                if should_end():
                    return


def _in_turn(task: Task) -> Steps:
    """Each bound with all the memory."""
    yield from within(task.allowance.seconds_left() / 2, partial(_upper, warns=True), task)
    yield from lane("lower", task, warns=True)


def _upper(task: Task, warns: bool = False) -> Steps:
    yield from lane("upper", task, warns)
    yield from moving.go_on(task, _largest_then_parts)


def _largest_then_parts(task: Task) -> Steps:
    yield from moving.largest(task)
    if task.findings.regions is not None:
        yield from cutset.solve(task)
