"""One turn of one job at this process: claim it, solve it while committing its progress, and end it or give it back."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import sqlalchemy as sa
import structlog

from cumulant.operations.outputs.results import as_dict
from cumulant_service.http import payloads
from cumulant_service.http.payloads import Payload
from cumulant_service.http.problems import Problem, as_problem
from cumulant_service.jobs import progress
from cumulant_service.jobs.host import GRACE_SECONDS, TICK_SECONDS, Host, persist
from cumulant_service.jobs.keeper import Keeper
from cumulant_service.jobs.queue import CallHelpers
from cumulant_service.pool import tasks
from cumulant_service.pool.pool import Lease, Need
from cumulant_service.pool.solver import Solver, SolverLost
from cumulant_service.process import logs, metrics
from cumulant_service.store import fairness, jobs, work

T = TypeVar("T")

MOST_DEATHS = 5
_PATIENCE_SECONDS = 1.0  # for a solver and its memory, after which another process may try
_CLOCK_SECONDS = 1.0  # between commits of progress in which only the time has changed
_FAIRNESS_SECONDS = 2.0  # between looks for an owner who is kept waiting
_MOST_SPENT = 0.9  # of its budget, when a job resumes: it needs some time to set up again

log = structlog.get_logger()


async def run_job(host: Host, job_id: str, workflow_id: str, send: CallHelpers) -> None:
    logs.context.set({"job_id": job_id})
    job = await persist(host.job, job_id)
    if job is not None and job.workflow == workflow_id and job.finished is None:
        host.at_work[job_id, None] += 1
        try:
            await _Turn(host, job, send).take()
        finally:
            host.at_work -= Counter([(job_id, None)])


class _Turn:
    def __init__(self, host: Host, job: sa.Row, send: CallHelpers) -> None:
        self._send = send
        self._host, self._job = host, job  # the row is the latest that this turn has seen
        self._keeper = Keeper(host, work.Holder(job.id, job.owner, host.queue.id, work.LEAD))
        self._started = 0.0
        self._priority: int | None = None  # to wait again with, once it has given way
        self._fairness_due, self._was_unfair = time.monotonic() + _FAIRNESS_SECONDS, False

    async def take(self) -> None:
        job, lost_its_worker = self._job, self._job.status == "running"
        if job.cancelling:
            return await self._end("cancelled", jobs.finish_cancelled)
        if job.deaths + lost_its_worker >= MOST_DEATHS:
            detail = f"The process that ran this job died {MOST_DEATHS} times. Try a smaller budget.memory_mb."
            return await self._fail(Problem("solver_crashed", detail))
        try:
            lease = await self._host.pool.acquire(Need("job", job.memory_mb), _PATIENCE_SECONDS)
        except Problem:
            return await self._hand_back(lost_its_worker)
        try:
            with lease:
                if self._host.queue.closing.is_set():
                    return await self._hand_back(lost_its_worker)
                if not (claimed := await self._commit(jobs.claim)):
                    return
                self._job = claimed
                log.info("job started", operation=claimed.operation, attempt=claimed.attempts)
                answer = await self._solve(lease)
            await self._succeed(answer)
        except Exception as error:
            await self._give_up(error)

    async def _solve(self, lease: Lease) -> tasks.Answer:
        host, job, solver = self._host, self._job, lease.solver
        workers = await persist(asyncio.to_thread, host.queue.free_workers)
        async with host.order(job, lease, min(job.kept_seconds, _MOST_SPENT * job.seconds)) as order:
            order.workers, order.attempt, order.known = workers, job.attempts, progress.known(job)
            self._started, solver.answer = order.started, self._keeper.answer
            solving = asyncio.create_task(solver.solve(order, job.seconds))
            await self._follow(solver, solving)
            try:
                answer = await solving
            except SolverLost:
                with suppress(Problem):
                    await self._sync(solver)
                raise
        if answer is None:
            raise SolverLost("unstarted", None)
        return answer

    async def _follow(self, solver: Solver, solving: asyncio.Task[Any]) -> None:
        """Until the solver ends."""
        closing, grace = self._host.queue.closing, math.inf
        while not (await asyncio.wait([solving], timeout=TICK_SECONDS))[0]:
            with suppress(Problem):  # the solver carries on while the store is away
                if not await self._sync(solver):
                    solver.kill("abandoned")
                elif not self._job.cancelling:
                    await self._share(solver)
            if self._job.cancelling:
                solver.cancel()
                grace = min(grace, GRACE_SECONDS) - TICK_SECONDS * (not solver.is_asking)
            if closing.is_set() or grace <= 0:
                solver.kill("retired" if closing.is_set() else "cancelled")

    async def _sync(self, solver: Solver) -> bool:
        """Commits what is news, and reads the job's row. False if the job was deleted or taken over."""
        job, saved, spent = self._job, dict(solver.saved), solver.spent
        latest = progress.merged(job, as_dict(solver.progress or {}), time.monotonic() - self._started)
        stale = abs(latest["seconds"] - job.progress["seconds"])
        is_due = stale > _CLOCK_SECONDS or self._keeper.has_offers  # helpers set their clocks by it
        if saved or is_due or latest | {"seconds": job.progress["seconds"]} != job.progress:
            with suppress(Problem):  # on a full disk we must still notice a deletion
                row = await self._host.database.write(jobs.record, job, latest, saved, spent)
                solver.saved = {key: data for key, data in solver.saved.items() if data is not saved.get(key)}
                self._host.watch.poke(job.id)
                self._job = row or job
                return row is not None
        row = await self._host.job(job.id)
        if row is None or (row.attempts, row.status) != (job.attempts, "running"):
            return False
        self._job = row
        return True

    async def _share(self, solver: Solver) -> None:
        """Takes the workers that nobody needs, and gives up its own to an owner who has been wronged twice running."""
        await self._keeper.call_helpers(self._send, unsaved=solver.saved)
        if time.monotonic() > self._fairness_due:
            self._fairness_due = time.monotonic() + _FAIRNESS_SECONDS
            priority = await self._host.database.read(fairness.priority_to_give_way, self._job)
            if priority and self._was_unfair:
                self._priority = priority
                log.info("job gives way")
                solver.kill("retired")
            self._was_unfair = priority is not None

    async def _succeed(self, answer: tasks.Answer) -> None:
        status = "cancelled" if answer.stop == "cancelled" else "succeeded"
        last = progress.merged(self._job, answer.progress or {}, time.monotonic() - self._started)
        try:
            if await self._host.write_large(_record_result, self._job, status, answer.payload, last):
                self._host.watch.poke(self._job.id)
                _report(status)
        finally:
            payloads.discard(answer.payload)

    async def _give_up(self, error: Exception) -> None:
        row, is_closing = await persist(self._host.job, self._job.id), self._host.queue.closing.is_set()
        if row is not None and row.cancelling:
            await self._end("cancelled", jobs.finish_cancelled)
        elif isinstance(error, SolverLost) and error.reason in ("time", "memory"):
            await self._fail(error.problem())
        elif isinstance(error, SolverLost) or is_closing:  # whatever goes wrong in a stop is not the job's fault
            await self._hand_back(isinstance(error, SolverLost) and error.reason == "crashed" and not is_closing)
        else:
            await self._fail(as_problem(error))

    async def _hand_back(self, died: bool) -> None:
        await self._commit(jobs.hand_back, self._host.queue.enqueue, died, self._priority)

    async def _fail(self, problem: Problem) -> None:
        await self._end("failed", jobs.finish, "failed", None, problem)

    async def _end(self, status: str, finish: Callable[..., bool], *arguments: Any) -> None:
        if await self._commit(finish, *arguments):
            _report(status)

    async def _commit(self, change: Callable[..., T], *arguments: Any) -> T:
        result = await persist(self._host.database.write, change, self._job, *arguments)
        self._host.watch.poke(self._job.id)
        return result


def _report(status: str) -> None:
    metrics.jobs_finished.labels(status).inc()
    log.info("job ended", status=status)


def _record_result(connection: sa.Connection, job: sa.Row, status: str, result: Payload, last: dict[str, Any]) -> bool:
    return bool(jobs.record(connection, job, last, {}, None)) and jobs.finish(connection, job, status, result)
