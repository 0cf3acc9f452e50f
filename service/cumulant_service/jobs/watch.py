"""Waiting for jobs to change. However many clients wait, the store gets one query at a time."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from cumulant_service.http.problems import Problem
from cumulant_service.store import jobs
from cumulant_service.store.database import Database

# Between looks for changes made by other processes. A look at many jobs costs more, so it comes less often.
_POLL_SECONDS, _POLL_SECONDS_PER_JOB = 0.1, 0.001


class Watch:
    def __init__(self, database: Database, most_streams: int) -> None:
        self._database = database
        self._most_streams, self._streams = most_streams, 0
        self._waiting: dict[asyncio.Future[sa.Row], sa.Row] = {}
        self._poked = asyncio.Event()
        self._suspects: set[str] = set()
        self.closed = False

    @contextmanager
    def stream(self) -> Iterator[None]:
        """Counts one client that holds its connection open."""
        if self._streams >= self._most_streams:
            raise Problem("overloaded", f"{self._most_streams} clients are waiting on jobs. Poll without `wait`.")
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    def poke(self, job_id: str) -> None:
        """This job may have changed."""
        self._suspects.add(job_id)
        self._poked.set()

    async def change(self, job: sa.Row, seconds: float) -> sa.Row:
        """The job once it differs from this row, or this same row if the time runs out or the server stops."""
        changed: asyncio.Future[sa.Row] = asyncio.get_running_loop().create_future()
        self._waiting[changed] = job
        self.poke(job.id)
        try:
            return job if self.closed else await asyncio.wait_for(changed, seconds)
        except TimeoutError:
            return job
        finally:
            del self._waiting[changed]

    async def end(self, job: sa.Row, seconds: float) -> sa.Row:
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        while job.finished is None and not self.closed and clock() < deadline:
            job = await self.change(job, deadline - clock())
        return job

    def close(self) -> None:
        self.closed = True
        for changed, job in self._waiting.items():
            if not changed.done():
                changed.set_result(job)

    async def run(self) -> None:
        clock, next_poll = asyncio.get_running_loop().time, 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(next_poll if self._waiting else None):
                    await self._poked.wait()
            self._poked.clear()
            suspects, self._suspects = self._suspects, set()
            if polls := clock() >= next_poll:
                next_poll = clock() + _POLL_SECONDS + _POLL_SECONDS_PER_JOB * len(self._waiting)
            if waiting := {changed: job for changed, job in self._waiting.items() if polls or job.id in suspects}:
                with suppress(Problem):  # clients go on waiting while the store is away
                    rows = await self._database.read(jobs.get_many, list({job.id for job in waiting.values()}))
                    _tell(waiting, rows)


def _tell(waiting: dict[asyncio.Future[sa.Row], sa.Row], rows: dict[str, sa.Row]) -> None:
    for changed, job in waiting.items():
        if changed.done():
            continue
        if job.id not in rows:
            changed.set_exception(jobs.not_found(job.id))
        elif rows[job.id] != job:
            changed.set_result(rows[job.id])
