"""Jobs that an operation has accepted."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Query, Request, Response
from fastapi.sse import EventSourceResponse

from cumulant_service.http import payloads
from cumulant_service.http.payloads import Payload
from cumulant_service.http.problems import Problem
from cumulant_service.routes import exchange
from cumulant_service.routes.exchange import Cursor, Limit, json_bytes, owner_of, respond, service_of
from cumulant_service.schemas.jobs import Job, JobPage, Status
from cumulant_service.service import Service
from cumulant_service.store import blobs, jobs

MOST_WAIT_SECONDS = 30.0
_CANCEL_WAIT_SECONDS = 7.0
_PING_SECONDS = 10.0

Wait = Annotated[
    float,
    Query(ge=0, allow_inf_nan=False, description="Hold until the job ends, for this many seconds but at most 30."),
]

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


@router.get("", operation_id="list_jobs", summary="List jobs, newest first", response_model=JobPage)
async def list_jobs(
    request: Request, status: Status | None = None, limit: Limit = 100, cursor: Cursor = None
) -> Response:
    """Results are left out."""
    rows, next_cursor = await service_of(request).database.read(jobs.page, owner_of(request), status, limit, cursor)
    items = [jobs.describe(row) | {"result": None} for row in rows]
    return respond(json_bytes({"items": items, "next_cursor": next_cursor}))


@router.get("/{id}", operation_id="get_job", summary="A job, with its result once it has one", response_model=Job)
async def get_job(request: Request, id: str, wait: Wait = 0) -> Response:
    service = service_of(request)
    job = await service.database.read(jobs.get, owner_of(request), id)
    if wait and job.finished is None:
        with service.watch.stream(), exchange.WhileConnected(request):
            job = await service.watch.end(job, min(wait, MOST_WAIT_SECONDS))
    return await job_response(service, job)


@router.get(
    "/{id}/events",
    operation_id="follow_job",
    summary="Follow a job as server-sent events",
    response_class=Response,
    responses={200: {"content": {EventSourceResponse.media_type: {"schema": {"type": "string"}}}}},
)
async def follow_job(request: Request, id: str) -> Response:
    """Each `progress` event holds the job's `progress` and `status`. The last, `done`, holds the whole job."""
    service = service_of(request)
    job = await service.database.read(jobs.get, owner_of(request), id)
    afterwards = ExitStack()
    afterwards.enter_context(service.watch.stream())
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    response = exchange.ClosingResponse(_events(service, job, afterwards), 200, headers, EventSourceResponse.media_type)
    response.afterwards = afterwards
    return response


@router.post("/{id}/cancel", operation_id="cancel_job", summary="Stop a job and keep its answer", response_model=Job)
async def cancel_job(request: Request, id: str) -> Response:
    """Answers once the job has stopped, or after 7 s if its worker does not respond."""
    service, owner = service_of(request), owner_of(request)
    job = await service.database.write(jobs.cancel, owner, id)
    service.watch.poke(id)
    return await job_response(service, await service.watch.end(job, _CANCEL_WAIT_SECONDS))


@router.delete("/{id}", operation_id="delete_job", summary="Delete a job, stopping it if need be", status_code=204)
async def delete_job(request: Request, id: str) -> None:
    await service_of(request).database.write(jobs.delete, owner_of(request), id)


async def job_response(
    service: Service, job: sa.Row, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return respond(*await _document(service, job), status=status, headers=headers)


async def _document(service: Service, job: sa.Row) -> list[Payload]:
    """The job as JSON. Its result may be huge, so it is passed on as it was stored."""
    result: Payload | None = b"null"
    if job.result_blob is not None:
        reading = asyncio.create_task(service.database.read(blobs.get, job.result_blob, service.scratch.new_path()))
        try:
            result = await asyncio.shield(reading)
        except asyncio.CancelledError:  # the client has left, but its file is still being written
            reading.add_done_callback(lambda _: payloads.discard(None if reading.exception() else reading.result()))
            raise
    if result is None:
        raise jobs.not_found(job.id)
    return [json_bytes(jobs.describe(job))[:-1] + b',"result":', result, b"}"]


async def _events(service: Service, job: sa.Row, afterwards: ExitStack) -> AsyncIterator[bytes]:
    """Ends without `done` if the job is deleted or the server stops."""
    sent = None
    with suppress(Problem):
        while True:
            progress = job.progress | {"status": job.status}
            yield b": ping\n\n" if progress == sent else b"event: progress\ndata: %s\n\n" % json_bytes(progress)
            sent = progress
            if job.finished is not None:
                break
            if service.watch.closed:
                return
            job = await service.watch.change(job, _PING_SECONDS)
        parts = await _document(service, job)
        afterwards.callback(payloads.discard, parts[1])
        async for chunk in exchange.stream(b"event: done\ndata: ", *parts, b"\n\n"):
            yield chunk
