"""What a job has saved, and the parts that its workers share: the store's side of the library's `Journal`.

An offer's parts always divide its items, with no gap or overlap, and a part is finished once. So each item counts once,
however many workers try it. Whoever changes parts locks their offer first.
"""

from typing import Any, NamedTuple

import sqlalchemy as sa

from cumulant.solving.journal import Offer, Part
from cumulant_service.http.payloads import Payload
from cumulant_service.store import blobs
from cumulant_service.store.tables import blobs as blob_rows
from cumulant_service.store.tables import executors, offers, parts, records

LEAD = "lead"  # the turn of the job's own run, in every attempt
_UNFINISHED = 0  # a part's serial number until it is finished
_MOST_SHRINKING = 8  # of the last parts, so that all workers end together: smaller ones cost more commits


class Holder(NamedTuple):
    job: str
    owner: str
    executor: str
    turn: str  # `LEAD`, or a helper's workflow


def save(connection: sa.Connection, job_id: str, saved: dict[str, bytes]) -> None:
    for key, data in saved.items():
        if not connection.execute(records.update().filter_by(job=job_id, key=key), {"data": data}).rowcount:
            connection.execute(records.insert(), {"job": job_id, "key": key, "data": data})


def load(connection: sa.Connection, holder: Holder, key: str) -> bytes | None:
    return connection.scalar(sa.select(records.c.data).filter_by(job=holder.job, key=key))


def offer(connection: sa.Connection, holder: Holder, offered: Offer) -> None:
    place = {"job": holder.job, "key": offered.key}
    if not connection.execute(offers.update().filter_by(**place), {"open": True, "kind": offered.kind}).rowcount:
        connection.execute(offers.insert(), place | {"kind": offered.kind, "count": offered.count, "open": True})
        _add_free(connection, place, 0, offered.count)


def withdraw(connection: sa.Connection, holder: Holder, key: str) -> None:
    """Helpers can take no more, and the job's own run can take what they hold."""
    connection.execute(offers.update().filter_by(job=holder.job, key=key), {"open": False})


def find_offer(connection: sa.Connection, job_id: str, key: str, hold: bool = False) -> sa.Row | None:
    query = sa.select(offers).filter_by(job=job_id, key=key)
    return connection.execute(query.with_for_update(key_share=True) if hold else query).first()


def take(connection: sa.Connection, holder: Holder, key: str, size: int) -> Part | None:
    """From the first part that is free. A holder has one part at a time, so any that it held before is free too."""
    offered = find_offer(connection, holder.job, key, hold=True)
    if offered is None or not (offered.open or holder.turn == LEAD):
        return None
    unfinished = _unfinished(connection, holder.job, key)
    free = [part for part in unfinished if not (offered.open and part.is_held) or part.turn == holder.turn]
    if not free:
        return None
    workers, left = 1 + len(unfinished) - len(free), sum(part.stop - part.start for part in free)
    if workers > 1:
        size = min(size, max(left // (2 * workers), size // _MOST_SHRINKING, 1))
    items = range(free[0].start, min(free[0].start + size, free[0].stop))
    _cut(connection, free[0], items.stop, executor=holder.executor, turn=holder.turn)
    return Part(items, (left - len(items)) / workers)


def finish(
    connection: sa.Connection, holder: Holder, key: str, items: range, record: bytes, lines: Payload | None
) -> None:
    """What the part has beyond `items` becomes free."""
    job, mine = holder.job, parts.c.job == holder.job
    blob = None if lines is None else blobs.put(connection, holder.owner, lines)
    find_offer(connection, job, key, hold=True)
    query = sa.select(parts).filter_by(job=job, key=key, start=items.start, serial=_UNFINISHED)
    if part := connection.execute(query.where(parts.c.stop >= items.stop)).first():
        last = connection.scalar(sa.select(sa.func.max(parts.c.serial)).where(mine, parts.c.key == key))
        _cut(connection, part, items.stop, serial=last + 1, record=record, lines_blob=blob)
    else:
        blobs.release(connection, blob)


def collect(connection: sa.Connection, holder: Holder, key: str, after: int) -> list[tuple[range, bytes]]:
    """The parts that were finished after the first `after`."""
    query = sa.select(parts.c.start, parts.c.stop, parts.c.record).filter_by(job=holder.job, key=key)
    found = connection.execute(query.where(parts.c.serial > after).order_by(parts.c.serial))
    return [(range(start, stop), record) for start, stop, record in found]


def let_go(connection: sa.Connection, holder: Holder, key: str) -> None:
    find_offer(connection, holder.job, key, hold=True)
    query = parts.update().filter_by(job=holder.job, key=key, serial=_UNFINISHED, turn=holder.turn)
    connection.execute(query, {"executor": None, "turn": None})


def free_items(connection: sa.Connection, job_id: str, key: str) -> int:
    return sum(part.stop - part.start for part in _unfinished(connection, job_id, key) if not part.is_held)


def keep_only_lines(connection: sa.Connection, job_id: str) -> None:
    """Once the job has ended."""
    connection.execute(records.delete().filter_by(job=job_id))
    if connection.execute(offers.update().filter_by(job=job_id), {"open": False}).rowcount:
        connection.execute(parts.delete().filter_by(job=job_id, lines_blob=None))


def delete(connection: sa.Connection, job_id: str) -> None:
    connection.execute(offers.update().filter_by(job=job_id), {"open": False})
    held = connection.scalars(parts.delete().filter_by(job=job_id).returning(parts.c.lines_blob)).all()
    blobs.release(connection, *held)


def lines_from(connection: sa.Connection, job_id: str, key: str, first: int, most: int | None) -> list[sa.Row]:
    """The finished parts that hold item `first` or later ones, in order, with the key and size of their lines."""
    mine = (parts.c.job == job_id, parts.c.key == key)
    start = sa.select(sa.func.max(parts.c.start)).where(*mine, parts.c.start <= first).correlate(None)
    query = (
        sa.select(parts.c.start, parts.c.stop, blob_rows.c.key, blob_rows.c.size)
        .join_from(parts, blob_rows)
        .where(*mine, parts.c.start >= sa.func.coalesce(start.scalar_subquery(), 0), parts.c.stop > first)
    )
    return list(connection.execute(query.order_by(parts.c.start).limit(most)))


def _unfinished(connection: sa.Connection, job_id: str, key: str) -> list[sa.Row]:
    """A part whose executor has been taken for dead is held no more."""
    is_held = sa.exists().where(executors.c.id == parts.c.executor).label("is_held")
    query = sa.select(parts, is_held).where(parts.c.job == job_id, parts.c.key == key, parts.c.serial == _UNFINISHED)
    return sorted(connection.execute(query), key=lambda part: part.start)


def _cut(connection: sa.Connection, part: sa.Row, stop: int, **values: Any) -> None:
    place = {"job": part.job, "key": part.key}
    connection.execute(parts.update().filter_by(**place, start=part.start), values | {"stop": stop})
    _add_free(connection, place, stop, part.stop)


def _add_free(connection: sa.Connection, place: dict[str, str], start: int, stop: int) -> None:
    if start < stop:
        connection.execute(parts.insert(), place | {"start": start, "stop": stop, "serial": _UNFINISHED})
