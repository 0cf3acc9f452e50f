"""The bytes of models, requests and results. A blob lives for as long as a row names it."""

import uuid
from pathlib import Path

import sqlalchemy as sa

from cumulant_service.http import payloads
from cumulant_service.http.payloads import Payload
from cumulant_service.http.problems import Problem
from cumulant_service.process.settings import MB
from cumulant_service.store.tables import blobs, chunks, jobs, models, parts

_USES = (models.c.blob, jobs.c.model_blob, jobs.c.request_blob, jobs.c.result_blob, parts.c.lines_blob)
_KEYS_AT_ONCE = 500  # well within either database's limit on a statement's parameters


def require_room(connection: sa.Connection, owner: str, payload: Payload, quota_mb: float) -> None:
    used = int(connection.scalar(sa.select(sa.func.sum(blobs.c.size)).where(blobs.c.owner == owner)) or 0)
    if used + payloads.size_of(payload) > quota_mb * MB:
        detail = f"This would pass the limit of {quota_mb:g} MB stored for each owner. Delete some models or jobs."
        raise Problem("too_large", detail)


def put(connection: sa.Connection, owner: str, payload: Payload) -> str:
    key = uuid.uuid4().hex
    connection.execute(blobs.insert(), {"key": key, "owner": owner, "size": payloads.size_of(payload)})
    for position, data in enumerate(payloads.chunks(payload)):
        connection.execute(chunks.insert(), {"blob": key, "position": position, "data": data})
    return key


def size_of(connection: sa.Connection, key: str) -> int | None:
    return connection.scalar(sa.select(blobs.c.size).where(blobs.c.key == key))


def chunk(connection: sa.Connection, key: str, position: int) -> bytes | None:
    return connection.scalar(sa.select(chunks.c.data).filter_by(blob=key, position=position))


def get(connection: sa.Connection, key: str, path: Path, as_file: bool = False) -> Payload | None:
    """None if it has been deleted. It is written to `path` if it is large, or with `as_file`."""
    if (size := size_of(connection, key)) is None:
        return None
    query = sa.select(chunks.c.data).where(chunks.c.blob == key).order_by(chunks.c.position)
    pieces = connection.scalars(query.execution_options(yield_per=1) if size > payloads.CHUNK else query)
    payload = payloads.write(pieces, path) if as_file else payloads.keep(pieces, size, path)
    if payloads.size_of(payload) == size:
        return payload
    payloads.discard(payload)
    return None


def release(connection: sa.Connection, *keys: str | None) -> None:
    """Deletes those that no row names any more."""
    given = [key for key in keys if key is not None]
    for held in (given[first : first + _KEYS_AT_ONCE] for first in range(0, len(given), _KEYS_AT_ONCE)):
        # Two that let go of one blob at once take turns, so that the second sees that it is the last.
        connection.execute(sa.select(blobs.c.key).where(blobs.c.key.in_(held)).with_for_update(key_share=True))
        connection.execute(blobs.delete().where(blobs.c.key.in_(held), *_UNUSED))


_UNUSED = [~sa.exists().where(column == blobs.c.key) for column in _USES]
