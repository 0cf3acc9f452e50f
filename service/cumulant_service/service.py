"""The parts of one running process, and the order in which they start and stop."""

import asyncio
from contextlib import suppress

import sqlalchemy as sa
import structlog

from cumulant_service.http.payloads import Scratch
from cumulant_service.http.problems import Problem
from cumulant_service.jobs.helper import help_job
from cumulant_service.jobs.host import Host
from cumulant_service.jobs.queue import Queue
from cumulant_service.jobs.runner import run_job
from cumulant_service.jobs.watch import Watch
from cumulant_service.pool.catalogue import Catalogue
from cumulant_service.pool.pool import Pool
from cumulant_service.process.settings import CannotStart, Settings
from cumulant_service.store import jobs, tables
from cumulant_service.store.database import Database

_STARTING_PATIENCE_SECONDS = 90.0
_DRAIN_SECONDS = 3.0  # after which direct requests answer with what they have
_TIDY_SECONDS = 30.0  # how long an expired job or an unused copy may stay
_SETTLING_SECONDS = 0.5  # so that many deletions share one tidying

log = structlog.get_logger()


class Service:
    def __init__(self, settings: Settings, serves_requests: bool) -> None:
        self.settings = settings
        self.database = Database(settings.store_url)
        try:
            self.database.migrate()
            self.queue = Queue(self.database, settings.workers * settings.run_jobs)
        except sa.exc.DBAPIError as error:
            raise CannotStart(f"The store cannot be opened: {error.orig}") from None
        self.scratch = Scratch(settings.data_dir / "scratch")
        self.pool = Pool(settings, self.scratch, serves_requests)
        self.catalogue = Catalogue(self.database, self.scratch)
        self.watch = Watch(self.database, settings.max_streams)
        self.started = asyncio.Event()
        self.deleted_something = asyncio.Event()
        self.stopping = False

    async def run(self) -> None:
        """Until it is cancelled, or a part fails."""
        host = Host(self.database, self.queue, self.pool, self.catalogue, self.watch, self.scratch)
        async with asyncio.TaskGroup() as parts:
            parts.create_task(self.pool.run())
            parts.create_task(self.watch.run())
            parts.create_task(self._tidy())
            await self.pool.ready.wait()
            if not self.stopping:
                turns = (
                    lambda *given: host.start(run_job(host, *given)),
                    lambda *given: host.start(help_job(host, *given)),
                )
                await asyncio.to_thread(self.queue.launch, *turns)
                self.started.set()
                log.info("ready")

    async def wait_until_started(self) -> None:
        """A request that comes while the kernels compile waits for them, outside its budget."""
        if not self.started.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.started.wait(), _STARTING_PATIENCE_SECONDS)
        if self.stopping or not self.started.is_set():
            raise Problem("unavailable", "The server is starting or stopping. Try again shortly.")

    async def drain(self) -> None:
        """Takes no more work, and hands running jobs back to the queue."""
        self.stopping = True
        self.started.set()
        self.watch.close()
        self.pool.hurry_after(_DRAIN_SECONDS)
        await asyncio.to_thread(self.queue.close)

    def close(self) -> None:
        self.database.close()
        self.scratch.close()

    async def _tidy(self) -> None:
        retention = self.settings.job_retention_hours * 3600
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.deleted_something.wait(), min(_TIDY_SECONDS, retention))
                await asyncio.sleep(_SETTLING_SECONDS)
            self.deleted_something.clear()
            self.catalogue.tidy()
            with suppress(Problem):
                while await self.database.write(jobs.expire, tables.now() - int(retention * 10**6)):
                    pass
            await asyncio.to_thread(self.database.shrink)
