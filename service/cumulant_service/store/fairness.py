"""Whose job comes next, by start-time fair queuing (Goyal, Vin and Cheng, 1996).

A job's priority is the round in which it starts. Each owner has one job in a round, and an owner with none waiting
joins the round that is under way. So a newcomer waits for at most one job of each other owner.
"""

import sqlalchemy as sa

from cumulant_service.store import tables
from cumulant_service.store.tables import jobs

_PATIENCE_SECONDS = 10  # of a waiting job, before one of a greedier owner is interrupted and loses unsaved work

_earlier = jobs.alias("earlier")
JOBS_AHEAD = sa.case(
    (
        jobs.c.status == "queued",
        sa.select(sa.func.count())
        .where(
            _earlier.c.status == "queued",
            sa.tuple_(_earlier.c.priority, _earlier.c.created) < sa.tuple_(jobs.c.priority, jobs.c.created),
        )
        .scalar_subquery(),
    )
).label("jobs_ahead")


def next_priority(connection: sa.Connection, owner: str) -> int:
    latest = sa.select(jobs.c.priority).order_by(jobs.c.priority.desc()).limit(1)
    started = jobs.c.started.is_not(None)
    queries = (
        latest.where(started),
        sa.select(sa.func.min(jobs.c.priority)).filter_by(status="queued"),
        latest.where(jobs.c.owner == owner, started | (jobs.c.status == "queued")),
    )
    under_way, first_waiting, own = connection.execute(sa.select(*(q.scalar_subquery() for q in queries))).one()
    return max(under_way or 0, (first_waiting or 0) - 1, (own or 0) + 1)


def priority_to_give_way(connection: sa.Connection, job: sa.Row) -> int | None:
    """Where this job should wait again, if its owner runs two more jobs than another who has long been waiting."""
    long_ago = tables.now() - _PATIENCE_SECONDS * 10**6
    query = sa.select(jobs.c.owner, sa.func.min(jobs.c.priority)).filter_by(status="queued").group_by(jobs.c.owner)
    waiting = connection.execute(query.where(jobs.c.owner != job.owner, jobs.c.created < long_ago)).all()
    if not waiting:
        return None
    query = sa.select(jobs.c.owner, jobs.c.id).filter_by(status="running").order_by(jobs.c.started, jobs.c.id)
    running: dict[str, list[str]] = {}
    for owner, job_id in connection.execute(query):
        running.setdefault(owner, []).append(job_id)
    own = running.get(job.owner, [])
    wronged = [priority for owner, priority in waiting if len(running.get(owner, [])) + 2 <= len(own)]
    return max(job.priority, min(wronged) + 1) if wronged and own[-1] == job.id else None
