"""The heartbeats of the processes that share the store."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from cumulant.solving import machine
from cumulant.solving.journal import Workers
from cumulant_service.store.tables import executors


def beat(connection: sa.Connection, executor_id: str, slots: int, cores: dict[str, Any]) -> list[sa.Row]:
    """Counts one beat, and gives everyone's row."""
    if not count_beat(connection, executor_id):
        connection.execute(executors.insert(), {"id": executor_id, "slots": slots, "beats": 0, "cores": cores})
    return list(connection.execute(sa.select(executors)))


def count_beat(connection: sa.Connection, executor_id: str) -> bool:
    query = executors.update().filter_by(id=executor_id).values(beats=executors.c.beats + 1)
    return bool(connection.execute(query).rowcount)


def remove(connection: sa.Connection, executor_ids: list[str]) -> None:
    connection.execute(executors.delete().where(executors.c.id.in_(executor_ids)))


def own_cores() -> dict[str, Any]:
    """Containers on one machine have one boot id, and may have different host names."""
    try:
        name = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        numbers = sorted(os.sched_getaffinity(0))
    except (OSError, AttributeError):
        name, numbers = socket.gethostname(), list(range(machine.cores()))
    return {"machine": name, "numbers": numbers, "count": machine.cores()}


def as_workers(rows: Sequence[sa.Row]) -> Workers:
    """Those that run jobs. A core that several of them may use counts once."""
    each = [row.cores for row in rows if row.slots and row.cores]
    distinct = {(cores["machine"], number) for cores in each for number in cores["numbers"]}
    return Workers(len(each), min(sum(cores["count"] for cores in each), len(distinct)))
