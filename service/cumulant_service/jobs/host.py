"""What a job's turn and a helper's turn both need of the process that they run in."""

import asyncio
import contextvars
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import sqlalchemy as sa

from cumulant_service.http import payloads
from cumulant_service.http.payloads import Scratch
from cumulant_service.http.problems import Problem
from cumulant_service.jobs.queue import Queue
from cumulant_service.jobs.watch import Watch
from cumulant_service.pool import tasks
from cumulant_service.pool.catalogue import Catalogue
from cumulant_service.pool.pool import Lease, Pool
from cumulant_service.store import blobs, executors, jobs
from cumulant_service.store.database import Database

T = TypeVar("T")

TICK_SECONDS = 0.2  # how late a cancel is seen, against queries of the store
GRACE_SECONDS = 5.0  # that a solver has to stop by itself
_RETRY_SECONDS = 0.5
_MOST_REFUSALS = 3  # of a large write by a store that takes small ones: fewer could mistake a short outage for that
_NO_LIMIT = 2**62  # a stored request has already passed the limit on size
_WAKING_SECONDS = 0.01  # the queue sees that there is room only after a turn has returned


@dataclass
class Host:
    database: Database
    queue: Queue
    pool: Pool
    catalogue: Catalogue
    watch: Watch
    scratch: Scratch
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    at_work: Counter[tuple[str, str | None]] = field(default_factory=Counter)  # jobs, with the offer of a helper

    def start(self, turn: Coroutine[Any, Any, None]) -> Future[None]:
        """Called on a thread of the queue's, whose context must not leak into the event loop."""

        async def take() -> None:
            await turn
            self.loop.call_later(_WAKING_SECONDS, self.queue.wake)

        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, take(), self.loop)

    async def job(self, job_id: str) -> sa.Row | None:
        return (await self.database.read(jobs.get_many, [job_id])).get(job_id)

    @asynccontextmanager
    async def order(self, job: sa.Row, lease: Lease, spent: float) -> AsyncIterator[tasks.Order]:
        """The job's request, with its body and its model at hand for as long as this lasts."""
        body = await persist(self.database.read, blobs.get, job.request_blob, self.scratch.new_path())
        if body is None:
            raise jobs.not_found(job.id)
        try:
            copy = job.model_id and await persist(self.catalogue.open, job.model_id, job.model_blob)
            request, model, started = tasks.Body(body, _NO_LIMIT), copy and copy.model, time.monotonic() - spent
            yield tasks.Order(job.operation, request, model, started, lease.memory_mb, lease.threads, owner=job.owner)
        finally:
            payloads.discard(body)

    async def write_large(self, change: Callable[..., T], *arguments: Any) -> T:
        """Tries until the store is back, but not if it is there and has no room for this."""
        refusals = 0
        while refusals < _MOST_REFUSALS:
            try:
                return await self.database.write(change, *arguments)
            except Problem as problem:
                if problem.code != "unavailable":
                    raise
            await asyncio.sleep(_RETRY_SECONDS)
            try:
                await self.database.write(executors.count_beat, self.queue.id)
                refusals += 1
            except Problem:
                refusals = 0
        raise Problem(
            "storage_full", "The store cannot take this job's result. Ask for less, or its operator for room."
        )


async def persist(call: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Tries until the store is back."""
    while True:
        try:
            return await call(*arguments)
        except Problem as problem:
            if problem.code not in ("unavailable", "storage_full"):
                raise
        await asyncio.sleep(_RETRY_SECONDS)
