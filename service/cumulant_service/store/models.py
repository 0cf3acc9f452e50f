"""Stored models. Each owner has their own, even where the contents are the same."""

from typing import Any

import sqlalchemy as sa

from cumulant_service.http.payloads import Payload
from cumulant_service.http.problems import Problem
from cumulant_service.store import blobs, tables
from cumulant_service.store.tables import models


def not_found(model_id: str) -> Problem:
    return Problem("not_found", f"model_id: there is no model {model_id[:80]!r}. Store it with POST /v1/models.")


def add(
    connection: sa.Connection, owner: str, model_id: str, packed: Payload, facts: dict[str, Any], quota_mb: float
) -> tuple[sa.Row, bool]:
    """The model's row, and whether it is new."""
    tables.take_turns(connection, owner, model_id)
    if row := connection.execute(sa.select(models).filter_by(owner=owner, id=model_id)).first():
        return row, False
    blobs.require_room(connection, owner, packed, quota_mb)
    values = {"id": model_id, "created": tables.now(), "blob": blobs.put(connection, owner, packed), "facts": facts}
    return connection.execute(models.insert().values(owner=owner, **values).returning(models)).one(), True


def get(connection: sa.Connection, owner: str, model_id: str, hold: bool = False) -> sa.Row:
    """With `hold`, it cannot be deleted until the transaction ends."""
    query = sa.select(models).filter_by(owner=owner, id=model_id)
    query = query.with_for_update(read=True) if hold else query
    if tables.ID.fullmatch(model_id) and (row := connection.execute(query).first()):
        return row
    raise not_found(model_id)


def page(connection: sa.Connection, owner: str, limit: int, cursor: str | None) -> tuple[list[sa.Row], str | None]:
    return tables.page(connection, models, sa.select(models).filter_by(owner=owner), limit, cursor)


def delete(connection: sa.Connection, owner: str, model_id: str) -> None:
    query = models.delete().filter_by(owner=owner, id=model_id).returning(models.c.blob)
    if not (tables.ID.fullmatch(model_id) and (blob := connection.scalar(query))):
        raise not_found(model_id)
    blobs.release(connection, blob)


def describe(row: sa.Row) -> dict[str, Any]:
    return {"id": row.id, **row.facts, "created_at": tables.as_datetime(row.created)}
