"""A job's best answer so far, saved so that the run that takes over gives none worse."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.model.graph import Beliefs
from cumulant.numerics.kernels import clock
from cumulant.solving.driver import Solution
from cumulant.solving.journal import Journal, Record
from cumulant.solving.steps import Estimate, Step, Steps

_KEY = "answer"
_MOST_SHARE = 0.02  # of the time, for reading the beliefs: more saves a huge model's more often


def checkpointed(steps: Steps, journal: Journal, spent: Callable[[], float]) -> Steps:
    """The steps, with an earlier run's estimate and beliefs until this run has caught up with it."""
    earlier, began = journal.load(_KEY), clock()
    own, has_news, rested = Solution(), False, 0.0
    with closing(steps):
        if earlier is not None:
            yield _standing_in(earlier, Step("", seconds=0.0))
        for step in steps:
            own.absorb(step)
            has_news = has_news or step.has_news
            if earlier is not None and _has_caught_up(own, step, clock() - began, earlier):
                if not step.exact:
                    yield _as_step(own)
                earlier = None
            if has_news and clock() > rested and journal.due(_KEY) and not step.exact:
                reading = clock()
                journal.save(_KEY, earlier or _record(own, reading - began), spent())
                has_news, rested = False, reading + (clock() - reading) / _MOST_SHARE
            yield step if earlier is None else _standing_in(earlier, step)
    if earlier is not None and own.beliefs is not None:  # it has ended by itself, as an uninterrupted run would have
        yield replace(_as_step(own), converged=step.converged)


def _has_caught_up(own: Solution, step: Step, seconds: float, earlier: Record) -> bool:
    """By measured errors where the earlier run had them, and otherwise by the time that each has worked."""
    if "beliefs" in earlier and own.beliefs is None:
        return False
    if step.exact:
        return True
    errors = {"error": own.bracket.error, "belief_error": own.believed.belief_error}
    if measured := errors.keys() & earlier.keys():
        return all((error := errors[name]) is not None and error <= earlier[name] for name in measured)
    return seconds >= earlier["seconds"] and ("estimate" not in earlier or own.bracket.estimate is not None)


def _record(own: Solution, seconds: float) -> Record:
    step, bracket = own.believed, own.bracket
    record: dict[str, Any] = {"seconds": seconds}
    record |= {"estimate": bracket.estimate, "error": bracket.error, "source": own.estimate_source}
    if step.beliefs is not None:
        record |= {"beliefs": np.array(step.beliefs().variables), "belief_error": step.belief_error}
        record["belief_source"] = step.belief_source or step.method
    return {name: value for name, value in record.items() if value is not None}


def _standing_in(earlier: Record, step: Step) -> Step:
    if step.exact:  # without beliefs, which the earlier run's must not pass for
        return step
    if "estimate" in earlier:
        step = replace(step, best_estimate=Estimate(earlier["estimate"], earlier.get("error"), earlier["source"]))
    if "beliefs" in earlier:
        step = replace(
            step, beliefs=lambda: Beliefs(earlier["beliefs"]), belief_error=earlier.get("belief_error"),
            belief_source=earlier["belief_source"], perturbed=None,
        )  # fmt: skip
    return step


def _as_step(own: Solution) -> Step:
    """This run's own best, which the earlier run's has hidden until now."""
    step, bracket = own.believed, own.bracket
    best = None if bracket.estimate is None else Estimate(bracket.estimate, bracket.error, own.estimate_source or "")
    return Step(
        step.method, beliefs=step.beliefs, belief_error=step.belief_error, perturbed=step.perturbed,
        belief_source=step.belief_source, best_estimate=best, seconds=0.0,
    )  # fmt: skip
