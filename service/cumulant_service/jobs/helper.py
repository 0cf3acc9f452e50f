"""One turn as a helper of a job that another solver leads: take its parts until none is free or a job is waiting."""

import asyncio
import math
import time
from collections import Counter
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
import structlog

from cumulant.solving.sharing import PART_SECONDS
from cumulant_service.http.problems import Problem
from cumulant_service.jobs.host import GRACE_SECONDS, TICK_SECONDS, Host, persist
from cumulant_service.jobs.keeper import Keeper
from cumulant_service.pool import tasks
from cumulant_service.pool.child import Question
from cumulant_service.pool.pool import Lease, Need
from cumulant_service.pool.solver import Solver, SolverLost
from cumulant_service.process import logs
from cumulant_service.store import work

_LOOK_SECONDS = 0.5  # between looks at the job, or more where there are many workers to make them
_CLAIMING_SECONDS = 0.2  # after its next poll, by which an idle worker would have taken a waiting job

log = structlog.get_logger()


async def help_job(host: Host, job_id: str, workflow_id: str, key: str, threaded: bool) -> None:
    """A helper may leave at any time and for any reason, as the job's own run does whatever is left."""
    logs.context.set({"job_id": job_id})
    if host.queue.closing.is_set() or (threaded and (host.at_work[job_id, None] or host.at_work[job_id, key])):
        return
    here = Counter([(job_id, key)])
    host.at_work.update(here)
    try:
        job, offer = await host.job(job_id), await host.database.read(work.find_offer, job_id, key)
        if job and offer and offer.open and job.status == "running" and not job.cancelling:
            with await host.pool.acquire(Need("job", job.memory_mb), 0) as lease:
                await _Helper(host, work.Holder(job_id, job.owner, host.queue.id, workflow_id)).run(job, offer, lease)
    except (Problem, SolverLost) as error:
        log.info("helper left", reason=getattr(error, "detail", None) or getattr(error, "reason", None))
    finally:
        host.at_work -= here


class _Helper(Keeper):
    _parts, _asked = 0, -math.inf  # finished, and when it last asked for one

    async def run(self, job: sa.Row, offer: sa.Row, lease: Lease) -> None:
        host, solver = self._host, lease.solver
        try:
            async with host.order(job, lease, job.progress["seconds"] + TICK_SECONDS) as order:
                solver.answer = self.answer
                allowed = order.seconds_allowed(job.seconds)
                helping = asyncio.create_task(
                    solver.call(tasks.help_with, order, offer.kind, offer.key, job.seconds, seconds=allowed)
                )
                await self._follow(solver, helping)
                await helping
        finally:
            await persist(host.database.write, work.let_go, self._holder, offer.key)
            log.info("helped", kind=offer.kind, parts=self._parts)

    async def answer(self, question: Question) -> Any:
        if question.method == "take" and await self._is_in_the_way():
            return None
        self._parts += question.method == "finish"
        return await super().answer(question)

    def _is_overdue(self) -> bool:
        return time.monotonic() > self._asked + PART_SECONDS

    async def _is_in_the_way(self) -> bool:
        self._asked = time.monotonic()
        with suppress(Problem):
            if await self._has_waiting():
                await asyncio.sleep(self._host.queue.poll_seconds + _CLAIMING_SECONDS)
                return await self._has_waiting()
        return False

    async def _has_waiting(self) -> bool:
        return await asyncio.to_thread(self._host.queue.has_waiting_jobs)

    async def _follow(self, solver: Solver, helping: asyncio.Task[None]) -> None:
        """Usually it leaves between two parts. This is for a part that goes on too long."""
        host, kill_at = self._host, math.inf
        while not (await asyncio.wait([helping], timeout=max(_LOOK_SECONDS, 2 * host.queue.poll_seconds)))[0]:
            with suppress(Problem):
                job = await host.job(self._holder.job)
                if job is None or job.finished is not None:
                    solver.kill("retired")
                elif job.cancelling:
                    solver.cancel()
                is_wanted_gone = job is None or job.cancelling or (self._is_overdue() and await self._has_waiting())
                kill_at = min(kill_at, time.monotonic() + GRACE_SECONDS) if is_wanted_gone else math.inf
            if host.queue.closing.is_set() or time.monotonic() > kill_at:
                solver.kill("retired")
