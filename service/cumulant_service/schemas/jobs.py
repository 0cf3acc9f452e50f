"""A job, as clients see it."""

from datetime import datetime
from typing import Any, Literal

from cumulant.operations.batches.results import CaseProblem, CaseResult
from cumulant.solving.budget import Progress
from cumulant_service.schemas.answers import Answer, schema_of
from cumulant_service.schemas.problems import Problem

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Job(Answer):
    id: str
    operation: str
    """The `operationId` of the request."""
    status: Status
    model_id: str | None
    attempts: int
    """How many times it has been started."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    seconds: float
    """Its `budget.seconds`."""
    jobs_ahead: int | None
    """While it is queued: how many waiting jobs will start before it."""
    progress: schema_of(Progress)  # type: ignore[valid-type]
    result: dict[str, Any] | None
    """What the operation would have answered with 200. A cancelled job keeps its best answer so far."""
    problem: Problem | None


class CasePage(Answer):
    items: list[schema_of(CaseResult) | schema_of(CaseProblem)]  # type: ignore[valid-type]
    next_cursor: str | None
    """The position of the next case, which may not be answered yet. Null after the last."""


class JobPage(Answer):
    items: list[Job]
    next_cursor: str | None
