"""One turn of one job at this process: claim it, solve it while committing its progress, and end it or give it back."""

import asyncio
import contextvars
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import sqlalchemy as sa
import structlog

from cumulant.operations.outputs.results import as_dict
from cumulant.solving.bracket import Bracket
from cumulant_service.http import payloads
from cumulant_service.http.payloads import Payload, Scratch
from cumulant_service.http.problems import Problem, as_problem
from cumulant_service.jobs.queue import Queue
from cumulant_service.jobs.watch import Watch
from cumulant_service.pool import tasks
from cumulant_service.pool.catalogue import Catalogue
from cumulant_service.pool.pool import Lease, Need, Pool
from cumulant_service.pool.solver import SolverLost
from cumulant_service.process import logs, metrics
from cumulant_service.store import blobs, jobs
from cumulant_service.store.database import Database

T = TypeVar("T")

MOST_DEATHS = 5
_PATIENCE_SECONDS = 1.0  # for a solver and its memory, after which another process may try
_TICK_SECONDS = 0.2  # how late a cancel is seen, against queries of the store
_CLOCK_SECONDS = 1.0  # between commits of progress in which only the time has changed
_CANCEL_GRACE_SECONDS = 5.0
_MOST_SPENT = 0.9  # of its budget, when a job resumes: it needs some time to rebuild its beliefs
_NO_LIMIT = 2**62  # a stored request has already passed the limit on size

log = structlog.get_logger()


class Runner:
    def __init__(
        self, database: Database, queue: Queue, pool: Pool, catalogue: Catalogue, watch: Watch, scratch: Scratch
    ) -> None:
        self._database, self._queue, self._pool = database, queue, pool
        self._catalogue, self._watch, self._scratch = catalogue, watch, scratch
        self._loop = asyncio.get_running_loop()

    def run(self, job_id: str, workflow_id: str) -> None:
        """Called on a thread of the queue's, whose context must not leak into the event loop."""
        turn = self._take_turn(job_id, workflow_id)
        contextvars.Context().run(asyncio.run_coroutine_threadsafe, turn, self._loop).result()
        # The queue sees that there is room only after this returns.
        self._loop.call_soon_threadsafe(self._loop.call_later, 0.01, self._queue.wake, context=contextvars.Context())

    async def _take_turn(self, job_id: str, workflow_id: str) -> None:
        logs.context.set({"job_id": job_id})
        job = (await _persist(self._database.read, jobs.get_many, [job_id])).get(job_id)
        if job is None or job.workflow != workflow_id or job.finished is not None:
            return
        lost_its_worker = job.status == "running"
        if job.cancelling:
            return await self._end("cancelled", jobs.finish_cancelled, job)
        if job.deaths + lost_its_worker >= MOST_DEATHS:
            detail = f"The process that ran this job died {MOST_DEATHS} times. Try a smaller budget.memory_mb."
            return await self._fail(job, Problem("solver_crashed", detail))
        try:
            lease = await self._pool.acquire(Need("job", job.memory_mb), _PATIENCE_SECONDS)
        except Problem:
            return await self._commit(jobs.hand_back, job, self._queue.enqueue, lost_its_worker)
        with lease:
            if self._queue.closing.is_set():
                await self._commit(jobs.hand_back, job, self._queue.enqueue, lost_its_worker)
            elif job := await self._commit(jobs.claim, job):
                log.info("job started", operation=job.operation, attempt=job.attempts)
                await self._attempt(job, lease)

    async def _attempt(self, job: sa.Row, lease: Lease) -> None:
        body = answer = None
        try:
            body = await _persist(self._database.read, blobs.get, job.request_blob, self._scratch.new_path())
            if body is None:
                return
            copy = job.model_id and await _persist(self._catalogue.open, job.model_id, job.model_blob)
            # A solver's state is lost with its process, so only a job that keeps a bracket keeps its clock too.
            spent = min(job.progress["seconds"], _MOST_SPENT * job.seconds) if jobs.keeps_bracket(job) else 0.0
            order = tasks.Order(
                job.operation,
                tasks.Body(body, _NO_LIMIT),
                copy and copy.model,
                time.monotonic() - spent,
                lease.memory_mb,
                lease.threads,
                known=_known(job.progress["log_z"]),
            )
            solving = asyncio.create_task(lease.solver.solve(order, job.seconds))
            job = await self._follow(job, lease, solving, order.started)
            answer = await solving
            assert answer is not None
            await self._succeed(job, answer, _progress(job, answer.progress or {}, order.started))
        except SolverLost as lost:
            if job.cancelling:
                await self._end("cancelled", jobs.finish_cancelled, job)
            elif lost.reason in ("time", "memory"):
                await self._fail(job, lost.problem())
            else:
                await self._commit(jobs.hand_back, job, self._queue.enqueue, not self._queue.closing.is_set())
        except Exception as error:
            if job.cancelling:
                await self._end("cancelled", jobs.finish_cancelled, job)
            else:
                await self._fail(job, as_problem(error))
        finally:
            payloads.discard(body)
            payloads.discard(answer.payload if answer else None)

    async def _follow(self, job: sa.Row, lease: Lease, solving: asyncio.Task[Any], started: float) -> sa.Row:
        """Until the solver ends. Gives the job's latest row."""
        solver, kill_at = lease.solver, math.inf
        while not (await asyncio.wait([solving], timeout=_TICK_SECONDS))[0]:
            with suppress(Problem):  # the solver carries on while the store is away
                latest = await self._sync(job, _progress(job, as_dict(solver.progress or {}), started))
                if latest is None:
                    solver.kill("abandoned")
                job = latest or job
            if job.cancelling:
                solver.cancel()
                kill_at = min(kill_at, time.monotonic() + _CANCEL_GRACE_SECONDS)
            if self._queue.closing.is_set() or time.monotonic() > kill_at:
                solver.kill("retired" if self._queue.closing.is_set() else "cancelled")
        return job

    async def _sync(self, job: sa.Row, progress: dict[str, Any]) -> sa.Row | None:
        """The job's row, with this progress if it is news. None if the job was deleted or taken over."""
        seconds = job.progress["seconds"]
        if progress | {"seconds": seconds} != job.progress or abs(progress["seconds"] - seconds) > _CLOCK_SECONDS:
            with suppress(Problem):  # on a full disk we must still notice a deletion
                latest = await self._database.write(jobs.record, job, progress)
                self._watch.poke(job.id)
                return latest
        latest = (await self._database.read(jobs.get_many, [job.id])).get(job.id)
        return latest if latest and (latest.attempts, latest.status) == (job.attempts, "running") else None

    async def _succeed(self, job: sa.Row, answer: tasks.Answer, progress: dict[str, Any]) -> None:
        status = "cancelled" if answer.stop == "cancelled" else "succeeded"
        if await _persist(self._database.write, _record_result, job, status, answer.payload, progress, codes=_AWAY):
            self._watch.poke(job.id)
            self._report(status)

    async def _fail(self, job: sa.Row, problem: Problem) -> None:
        await self._end("failed", jobs.finish, job, "failed", None, problem)

    async def _end(self, status: str, finish: Callable[..., bool], *arguments: Any) -> None:
        if await self._commit(finish, *arguments):
            self._report(status)

    def _report(self, status: str) -> None:
        metrics.jobs_finished.labels(status).inc()
        log.info("job ended", status=status)

    async def _commit(self, change: Callable[..., T], job: sa.Row, *arguments: Any) -> T:
        result = await _persist(self._database.write, change, job, *arguments)
        self._watch.poke(job.id)
        return result


_AWAY = ("unavailable",)


async def _persist(
    call: Callable[..., Awaitable[T]], *arguments: Any, codes: tuple[str, ...] = (*_AWAY, "storage_full")
) -> T:
    """Tries until the store is back."""
    while True:
        try:
            return await call(*arguments)
        except Problem as problem:
            if problem.code not in codes:
                raise
        await asyncio.sleep(0.5)


def _record_result(
    connection: sa.Connection, job: sa.Row, status: str, result: Payload, progress: dict[str, Any]
) -> bool:
    return bool(jobs.record(connection, job, progress)) and jobs.finish(connection, job, status, result)


def _progress(job: sa.Row, news: dict[str, Any], started: float) -> dict[str, Any]:
    return job.progress | news | {"seconds": time.monotonic() - started}


def _known(log_z: dict[str, Any]) -> Bracket:
    lower, upper = log_z["lower"], log_z["upper"]
    return Bracket(-math.inf if lower is None else lower, math.inf if upper is None else upper, log_z["estimate"])
