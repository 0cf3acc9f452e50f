"""One route for each declared operation, which answers directly or accepts a job."""

import codecs
import math
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import orjson
import structlog
from fastapi import APIRouter, Request, Response

from cumulant.solving.budget import Budget
from cumulant_service.http import openapi, payloads
from cumulant_service.http.bodies import Outline
from cumulant_service.http.problems import Problem
from cumulant_service.operations import OPERATIONS, Operation
from cumulant_service.pool import tasks
from cumulant_service.pool.catalogue import Copy
from cumulant_service.pool.pool import CHORE_PATIENCE_SECONDS, CHORE_SECONDS, Lane, Lease, Need, overloaded
from cumulant_service.pool.solver import SolverLost
from cumulant_service.routes import exchange
from cumulant_service.routes.documents import job_response
from cumulant_service.store import jobs

MOST_DIRECT_SECONDS = 30.0
_LEAST_PATIENCE_SECONDS = 0.1
_RESPOND_ASYNC = re.compile(r"(^|,)\s*respond-async\s*($|[,;])", re.IGNORECASE)
_IDEMPOTENCY_KEY = re.compile(openapi.IDEMPOTENCY_KEY)

log = structlog.get_logger()
router = APIRouter(tags=["operations"])


class _Unstarted(Exception):
    """The solver had died before it got the work, which another can do."""


class _Call:
    """One request to an operation, whose body has arrived."""

    def __init__(self, operation: Operation, request: Request, received: exchange.Received) -> None:
        self.started = time.monotonic()
        self.operation, self.request, self.received = operation, request, received
        self.service, self.owner = exchange.service_of(request), exchange.owner_of(request)

    async def answer(self) -> Response:
        if self.received.tiny:
            outline = _outline_here(self.received.body)
            if not self._is_job(outline):
                return await self._answer_directly(outline)
        while True:
            with exchange.reading(), suppress(_Unstarted):
                return await self._read_and_answer()

    async def _read_and_answer(self) -> Response:
        """Only a solver process may read a larger body, so that takes its turn before its budget is known."""
        pool = self.service.pool
        with await pool.acquire(self.received.reading_need(), CHORE_PATIENCE_SECONDS) as lease:
            waited = time.monotonic() - self.started
            outline = await _chore(lease, tasks.outline, self.received.body)
            if is_job := self._is_job(outline):
                keyed = "idempotency-key" in self.request.headers
                fingerprint = await _chore(lease, tasks.check, self.operation.name, keyed)
            elif waited > _patience(outline):
                raise overloaded()
            elif pool.resize(lease, outline.memory_mb):
                response = await self._solve(lease, outline, None, await self._model(outline))
                if response is not None:
                    return response
        return await (self._accept(outline, fingerprint) if is_job else self._answer_directly(outline))

    async def _answer_directly(self, outline: Outline) -> Response:
        copy = await self._model(outline)
        small = self.received.small and (copy is None or copy.size <= exchange.SMALL_MODEL)
        lane: Lane = "express" if small else "direct"
        expected = copy.processor_seconds.get(self.operation.name) if copy and self.received.tiny else None
        need = Need(lane, outline.memory_mb, expected or math.inf)
        while True:
            with await self.service.pool.acquire(need, self.started + _patience(outline) - time.monotonic()) as lease:
                if response := await self._solve(lease, outline, self.received.body, copy):
                    return response
            need = Need(lane if need.shares else "direct", outline.memory_mb)

    def _is_job(self, outline: Outline) -> bool:
        most_seconds, most_mb = self.service.settings.max_seconds, self.service.pool.largest_mb
        if outline.seconds > most_seconds:
            raise Problem("too_large", f"budget.seconds: this server allows at most {most_seconds:.10g}.")
        if (outline.memory_mb or 0) > most_mb and outline.memory_mb != Budget.memory_mb:  # the default always serves
            raise Problem("too_large", f"budget.memory_mb: this server allows at most {math.floor(most_mb)}.")
        preferences = ",".join(self.request.headers.getlist("prefer"))
        return outline.seconds > MOST_DIRECT_SECONDS or bool(_RESPOND_ASYNC.search(preferences))

    async def _model(self, outline: Outline) -> Copy | None:
        return None if outline.model_id is None else await self.service.catalogue.find(self.owner, outline.model_id)

    async def _solve(
        self, lease: Lease, outline: Outline, body: tasks.Body | None, copy: Copy | None
    ) -> Response | None:
        """None if it proved too long for a shared lease or for the express lane, or its solver was dead."""
        name, as_npz = self.operation.name, openapi.NPZ in self.request.headers.get("accept", "")
        model = copy.model if copy else None
        order = tasks.Order(name, body, model, self.started, lease.memory_mb, lease.threads, as_npz=as_npz)
        order.owner = self.owner
        if name == "plan":
            order.workers = self.service.queue.workers
        if lease.need.shares:
            order.gives_way = "unasked"
        elif lease.lane == "express":
            order.gives_way, order.last_chance = "if cancelled", self.started + _patience(outline)
        try:
            answer = await lease.solver.solve(order, outline.seconds)
        except SolverLost as lost:
            raise lost.problem() from None
        if copy is not None:
            copy.processor_seconds[name] = math.inf if answer is None else answer.processor_seconds
        if answer is None:
            return None
        return exchange.respond(answer.payload, media_type=openapi.NPZ if as_npz else exchange.JSON)

    async def _accept(self, outline: Outline, fingerprint: str) -> Response:
        service, settings = self.service, self.service.settings
        key = self.request.headers.get("idempotency-key")
        if key is not None and not _IDEMPOTENCY_KEY.fullmatch(key):
            raise Problem("invalid_request", "Idempotency-Key: it must be 1 to 255 printable ASCII characters.")
        submission = jobs.Submission(
            self.owner, self.operation.name, self.received.body.payload, outline, fingerprint, key
        )
        job = await service.database.write(
            jobs.accept, submission, service.queue.enqueue, settings.max_queued_jobs, settings.max_stored_mb
        )
        service.queue.wake()
        log.info("job accepted", job_id=job.id)
        return await job_response(service, job, 202, {"Location": f"{settings.root_path}/v1/jobs/{job.id}"})


async def _chore(lease: Lease, task: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return await lease.solver.call(task, *arguments, seconds=CHORE_SECONDS)
    except SolverLost as lost:
        raise _Unstarted if lost.reason == "unstarted" else lost from None


def _outline_here(body: tasks.Body) -> Outline:
    try:
        return Outline.of(orjson.loads(payloads.read(body.payload).removeprefix(codecs.BOM_UTF8)))
    except orjson.JSONDecodeError:
        return Outline()  # the solver process will say where the fault is


def _patience(outline: Outline) -> float:
    """A solver that comes free later than this is of little use."""
    return max(outline.seconds / 2, _LEAST_PATIENCE_SECONDS)


def _endpoint(operation: Operation) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        received = await exchange.receive_body(request)
        try:
            with exchange.WhileConnected(request):
                await exchange.service_of(request).wait_until_started()
                return await _Call(operation, request, received).answer()
        finally:
            payloads.discard(received.body.payload)

    return endpoint


for _operation in OPERATIONS.values():
    router.add_api_route(
        _operation.path,
        _endpoint(_operation),
        methods=["POST"],
        operation_id=_operation.name,
        summary=_operation.summary,
        openapi_extra=openapi.of_operation(_operation),
    )
