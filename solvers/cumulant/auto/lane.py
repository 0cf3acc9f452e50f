"""The specialists that give one thing, each in its turn."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from cumulant.errors import BudgetTooSmall
from cumulant.solving.diagnostics import Gives
from cumulant.solving.steps import Solver, Step, Steps, Task, within

_TRIAL_SHARE = 0.1  # that a specialist gets to overtake a rival: more finds slow starters, and delays the rival
_LEFT_OUT = "A method was left out for want of memory. Raise budget.memory_mb."


@dataclass(frozen=True)
class Specialist:
    name: str
    gives: Gives  # which decides its lane. Its steps may hold more.
    solve: Solver
    applies: Callable[[Task], bool] = lambda task: True  # asked when its turn comes
    share: float | Callable[[Task], float] = 1.0  # of the time that its lane then has left
    is_rival: bool = False  # it pauses after its share, and has the rest of the time unless a later one overtakes it
    instead_of: str | None = None  # it runs only if that earlier specialist gave nothing
    certificate: bool | None = False  # it runs where one is asked for, where none is, or (None) in both cases


def run_lane(specialists: Sequence[Specialist], gives: Gives, task: Task, warns: bool = False) -> Steps:
    """One that does not fit the memory is passed over. With `warns`, the user hears if none of them fits."""
    bounds: dict[str, float] = {}  # of those that gave something, the best; greater is better on either side
    rivals: dict[str, Steps] = {}
    is_left_out = False
    with ExitStack() as paused:
        for each in _due(specialists, gives, task, bounds):
            own = replace(task, start=task.findings.marginals) if gives == "lower" else task
            share = each.share(own) if callable(each.share) else each.share
            if each.is_rival:
                rivals[each.name] = paused.enter_context(closing(each.solve(own)))
            leading = max((bounds.get(name, -math.inf) for name in rivals), default=-math.inf)
            steps = _opening(rivals[each.name], share, own) if each.is_rival else _for_share(each.solve, share, own)
            try:
                best = yield from _followed(steps, gives, leading, own)
            except BudgetTooSmall:
                is_left_out = True
                rivals.pop(each.name, None)
            else:
                bounds |= {} if best is None else {each.name: best}
        leader = max([*rivals, *list(bounds)[-1:]], key=lambda name: bounds.get(name, -math.inf), default=None)
        if leader in rivals:
            yield from rivals[leader]
    if is_left_out and (warns or task.certificate) and max(bounds.values(), default=-math.inf) == -math.inf:
        yield Step("auto", warnings=(_LEFT_OUT,))


def _due(specialists: Sequence[Specialist], gives: Gives, task: Task, heard: dict[str, float]) -> Iterator[Specialist]:
    for each in specialists:
        is_wanted = each.gives == gives and each.certificate in (None, task.certificate)
        if is_wanted and each.instead_of not in heard and each.applies(task):
            yield each


def _for_share(solver: Solver, share: float, task: Task) -> Steps:
    return solver(task) if share >= 1 else within(share * task.allowance.seconds_left(), solver, task)


def _opening(steps: Steps, share: float, task: Task) -> Steps:
    """Until its share is used and it has given something. That leaves `steps` open."""
    end, has_news = (1 - share) * task.allowance.seconds_left(), False
    for step in steps:
        yield step
        if (has_news := has_news or step.has_news) and task.allowance.seconds_left() < end:
            return


def _followed(steps: Steps, gives: Gives, to_beat: float, task: Task) -> Generator[Step, None, float | None]:
    """The steps, unless they trail `to_beat` after a trial. Returns their best bound, or None if they had no news."""
    trial_end, best, has_news = (1 - _TRIAL_SHARE) * task.allowance.seconds_left(), -math.inf, False
    with closing(steps):
        for step in steps:
            yield step
            best, has_news = max(best, -step.upper if gives == "upper" else step.lower), has_news or step.has_news
            if best < to_beat and task.allowance.seconds_left() < trial_end:
                break
    return best if has_news else None
