"""A job's progress across its attempts: what a new one inherits, and how its reports add to what has been shown."""

import math
from typing import Any

import sqlalchemy as sa

from cumulant.operations.outputs.results import as_dict
from cumulant.solving.bracket import Bracket
from cumulant_service.operations import OPERATIONS
from cumulant_service.store import jobs


def known(job: sa.Row) -> Bracket:
    """The lower bound of `map` is the weight of a state, so it comes back only with that state, from the journal."""
    if OPERATIONS[job.operation].bracket is None:
        return Bracket()
    shown = _bracket(jobs.progress_of(job)["log_z"])
    return Bracket(upper=shown.upper) if job.operation == "map" else shown


def merged(job: sa.Row, news: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Neither the bracket nor the share that is done goes back."""
    shown = jobs.progress_of(job)
    latest: dict[str, Any] = shown | news | {"seconds": seconds}
    if shown["done"] is not None:
        latest["done"] = max(shown["done"], latest["done"] or 0.0)
    if OPERATIONS[job.operation].bracket is not None:
        old, new = _bracket(shown["log_z"]), _bracket(latest["log_z"])
        lower, upper = max(old.lower, new.lower), min(old.upper, new.upper)
        if (lower, upper) != (new.lower, new.upper) and lower <= upper:
            guess = old if new.estimate is None else new
            latest["log_z"] = as_dict(Bracket(lower, upper, guess.estimate, latest["log_z"]["exact"], guess.error))
    return latest


def _bracket(written: dict[str, Any]) -> Bracket:
    lower, upper = written["lower"], written["upper"]
    ends = -math.inf if lower is None else lower, math.inf if upper is None else upper
    return Bracket(*ends, written["estimate"], error=written["error"])
