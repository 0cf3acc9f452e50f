"""A job's row is all that clients ever see of it, so nothing is reported before it is committed.

queued -> running -> succeeded | failed | cancelled
   ^---------'   when its process stops, or its solver dies
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import orjson
import sqlalchemy as sa

from cumulant.operations.outputs.results import as_dict
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Progress
from cumulant.solving.diagnostics import Diagnostics
from cumulant_service.http.bodies import Outline
from cumulant_service.http.payloads import Payload
from cumulant_service.http.problems import Problem
from cumulant_service.operations import OPERATIONS
from cumulant_service.store import blobs, fairness, models, tables, work
from cumulant_service.store.tables import jobs

ACTIVE = ("queued", "running")
NO_PROGRESS = as_dict(Progress(0.0, Bracket()))
_SHOWN = sa.select(jobs, fairness.JOBS_AHEAD)

# Puts the job on the queue in the same transaction, under the workflow id that its row now has.
Enqueue = Callable[[sa.Connection, sa.Row], None]


@dataclass(frozen=True)
class Submission:
    owner: str
    operation: str
    body: Payload
    outline: Outline
    fingerprint: str
    idempotency_key: str | None


def not_found(job_id: str) -> Problem:
    return Problem("not_found", f"There is no job {job_id[:80]!r}. It may have been deleted, or have expired.")


def accept(connection: sa.Connection, job: Submission, enqueue: Enqueue, most_queued: int, quota_mb: float) -> sa.Row:
    if job.idempotency_key is not None:
        tables.take_turns(connection, job.owner, job.idempotency_key)
        query = _SHOWN.where(jobs.c.owner == job.owner, jobs.c.idempotency_key == job.idempotency_key)
        if earlier := connection.execute(query).first():
            if earlier.fingerprint != job.fingerprint:
                raise Problem("conflict", "Idempotency-Key: it was used for another request. Choose a new one.")
            return earlier
    model_id = job.outline.model_id
    model = None if model_id is None else models.get(connection, job.owner, model_id, hold=True)
    waiting = sa.select(sa.func.count()).where(jobs.c.status == "queued", jobs.c.owner == job.owner)
    if connection.execute(waiting).scalar_one() >= most_queued:
        raise Problem("overloaded", f"The queue is full, with {most_queued} of your jobs waiting. Try again later.")
    blobs.require_room(connection, job.owner, job.body, quota_mb)
    values = {
        "id": uuid.uuid4().hex,
        "owner": job.owner,
        "operation": job.operation,
        "status": "queued",
        "idempotency_key": job.idempotency_key,
        "fingerprint": job.fingerprint,
        "seconds": float(job.outline.seconds),
        "memory_mb": job.outline.memory_mb and float(job.outline.memory_mb),
        "model_id": model_id,
        "model_blob": model and model.blob,
        "request_blob": blobs.put(connection, job.owner, job.body),
        "progress": NO_PROGRESS,
        "workflow": uuid.uuid4().hex,
        "attempts": 0,
        "deaths": 0,
        "cancelling": False,
        "created": tables.now(),
        "priority": fairness.next_priority(connection, job.owner),
    }
    connection.execute(jobs.insert(), values)
    enqueue(connection, row := connection.execute(_SHOWN.where(jobs.c.id == values["id"])).one())
    return row


def get(connection: sa.Connection, owner: str, job_id: str, hold: bool = False) -> sa.Row:
    query = (sa.select(jobs).with_for_update() if hold else _SHOWN).where(jobs.c.owner == owner, jobs.c.id == job_id)
    if tables.ID.fullmatch(job_id) and (row := connection.execute(query).first()):
        return row
    raise not_found(job_id)


def get_many(connection: sa.Connection, job_ids: list[str]) -> dict[str, sa.Row]:
    return {row.id: row for row in connection.execute(_SHOWN.where(jobs.c.id.in_(job_ids)))}


def page(
    connection: sa.Connection, owner: str, status: str | None, limit: int, cursor: str | None
) -> tuple[list[sa.Row], str | None]:
    conditions = [jobs.c.owner == owner, sa.true() if status is None else jobs.c.status == status]
    return tables.page(connection, jobs, _SHOWN.where(*conditions), limit, cursor)


def counts(connection: sa.Connection) -> dict[str, int]:
    query = sa.select(jobs.c.status, sa.func.count()).where(jobs.c.status.in_(ACTIVE)).group_by(jobs.c.status)
    return dict(connection.execute(query).tuples().all())


def cancel(connection: sa.Connection, owner: str, job_id: str) -> sa.Row:
    """A running job is only marked: its worker ends it, with the best answer so far."""
    job = get(connection, owner, job_id, hold=True)
    if job.status == "queued":
        finish_cancelled(connection, job)
    elif job.status == "running":
        _update(connection, job, cancelling=True)
    return get(connection, owner, job_id)


def delete(connection: sa.Connection, owner: str, job_id: str) -> None:
    _delete(connection, get(connection, owner, job_id, hold=True))


def expire(connection: sa.Connection, finished_before: int) -> int:
    query = sa.select(jobs).where(jobs.c.finished < finished_before).limit(100).with_for_update(skip_locked=True)
    expired = connection.execute(query).all()
    for job in expired:
        _delete(connection, job)
    return len(expired)


def claim(connection: sa.Connection, job: sa.Row) -> sa.Row | None:
    """Starts a new attempt, after which no earlier one can write. A job found running has lost its worker."""
    return _update(
        connection,
        job,
        status="running",
        attempts=job.attempts + 1,
        deaths=job.deaths + (job.status == "running"),
        started=job.started or tables.now(),
    )


def record(
    connection: sa.Connection, job: sa.Row, progress: dict[str, Any], saved: dict[str, bytes], spent: float | None
) -> sa.Row | None:
    """A bound and what earned it are committed together."""
    if row := _update(connection, job, progress=progress, kept_seconds=spent or job.kept_seconds):
        work.save(connection, job.id, saved)
    return row


def hand_back(
    connection: sa.Connection, job: sa.Row, enqueue: Enqueue, died: bool = False, priority: int | None = None
) -> None:
    """To the queue, in its old place unless it is given another."""
    turn = {"workflow": uuid.uuid4().hex, "priority": priority or job.priority}
    if row := _update(connection, job, status="queued", deaths=job.deaths + died, **turn):
        enqueue(connection, row)


def rescue(connection: sa.Connection, ended_workflows: list[str], enqueue: Enqueue) -> None:
    query = sa.select(jobs).where(jobs.c.status.in_(ACTIVE), jobs.c.workflow.in_(ended_workflows))
    for job in connection.execute(query).all():
        hand_back(connection, job, enqueue, died=True)


def keeps_bracket(job: sa.Row) -> bool:
    """Whether its progress holds a bound that is of use without its solver."""
    log_z = job.progress["log_z"]
    return OPERATIONS[job.operation].bracket is not None and (log_z["lower"], log_z["upper"]) != (None, None)


def finish_cancelled(connection: sa.Connection, job: sa.Row) -> bool:
    """For a job that has no solver to give an answer."""
    result = None
    if keeps_bracket(job):
        operation = OPERATIONS[job.operation]
        lost = {name: None for name, field in operation.response.model_fields.items() if field.is_required()}
        warnings = ["The run was interrupted, so only its bracket was kept."]
        diagnostics = as_dict(Diagnostics("cancelled", [], job.progress["seconds"], warnings, []))
        kept = {operation.bracket: progress_of(job)["log_z"], "diagnostics": diagnostics}
        result = orjson.dumps(lost | kept)
    return finish(connection, job, "cancelled", result)


def finish(
    connection: sa.Connection, job: sa.Row, status: str, result: Payload | None = None, problem: Problem | None = None
) -> bool:
    ended = {"status": status, "finished": tables.now(), "problem": problem and problem.json().decode()}
    if not _update(connection, job, model_blob=None, **ended):
        return False
    if result is not None:
        connection.execute(
            jobs.update().filter_by(id=job.id), {"result_blob": blobs.put(connection, job.owner, result)}
        )
    blobs.release(connection, job.model_blob)
    work.keep_only_lines(connection, job.id)
    return True


def progress_of(job: sa.Row) -> dict[str, Any]:
    """With every field that this version has, whichever version stored it."""
    return NO_PROGRESS | job.progress | {"log_z": NO_PROGRESS["log_z"] | job.progress["log_z"]}


def describe(job: sa.Row) -> dict[str, Any]:
    """All but the result."""
    return {
        "id": job.id,
        "operation": job.operation,
        "status": job.status,
        "model_id": job.model_id,
        "attempts": job.attempts,
        "created_at": tables.as_datetime(job.created),
        "started_at": tables.as_datetime(job.started),
        "finished_at": tables.as_datetime(job.finished),
        "seconds": job.seconds,
        "jobs_ahead": job.jobs_ahead,
        "progress": progress_of(job),
        "problem": job.problem and orjson.Fragment(job.problem),
    }


def _update(connection: sa.Connection, job: sa.Row, **values: Any) -> sa.Row | None:
    """Does nothing if the job has since ended, or passed to another workflow or attempt."""
    query = jobs.update().filter_by(id=job.id, workflow=job.workflow, attempts=job.attempts, finished=None)
    return connection.execute(query.returning(jobs), values).first()


def _delete(connection: sa.Connection, job: sa.Row) -> None:
    work.delete(connection, job.id)
    connection.execute(jobs.delete().filter_by(id=job.id))
    blobs.release(connection, job.model_blob, job.request_blob, job.result_blob)
