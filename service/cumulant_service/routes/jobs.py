"""Jobs that an operation has accepted."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Query, Request, Response
from fastapi.sse import EventSourceResponse

from cumulant_service.http.problems import Problem
from cumulant_service.routes import documents, exchange
from cumulant_service.routes.documents import job_response
from cumulant_service.routes.exchange import Cursor, Limit, json_bytes, owner_of, respond, service_of
from cumulant_service.schemas.jobs import Job, JobPage, Status
from cumulant_service.service import Service
from cumulant_service.store import jobs

MOST_WAIT_SECONDS = 30.0
_CANCEL_WAIT_SECONDS = 7.0
_PING_SECONDS = 10.0

Wait = Annotated[
    float,
    Query(ge=0, allow_inf_nan=False, description="Hold until the job ends, for this many seconds but at most 30."),
]
WithResults = Annotated[bool, Query(description="`false` leaves out a batch's `result.results`, which may be huge.")]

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
async def get_job(request: Request, id: str, wait: Wait = 0, results: WithResults = True) -> Response:
    service = service_of(request)
    job = await service.database.read(jobs.get, owner_of(request), id)
    if wait and job.finished is None:
        with service.watch.stream(), exchange.WhileConnected(request):
            job = await service.watch.end(job, min(wait, MOST_WAIT_SECONDS))
    return await job_response(service, job, with_cases=results)


@router.get(
    "/{id}/events",
    operation_id="follow_job",
    summary="Follow a job as server-sent events",
    response_class=Response,
    responses={200: {"content": {EventSourceResponse.media_type: {"schema": {"type": "string"}}}}},
)
async def follow_job(request: Request, id: str, results: WithResults = True) -> Response:
    """A `progress` event holds the job's `progress`, `status` and `jobs_ahead`. The last, `done`, holds the job."""
    service = service_of(request)
    job = await service.database.read(jobs.get, owner_of(request), id)
    afterwards = ExitStack()
    afterwards.enter_context(service.watch.stream())
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    response = exchange.ClosingResponse(_events(service, job, results), 200, headers, EventSourceResponse.media_type)
    response.afterwards = afterwards
    return response


@router.get(
    "/{id}/request",
    operation_id="get_job_request",
    summary="The body that a job was sent with",
    responses={200: {"content": {exchange.JSON: {"schema": {"type": "object"}}}}},
)
async def get_job_request(request: Request, id: str) -> Response:
    """One that was gzipped comes back so, with `Content-Encoding`."""
    service = service_of(request)
    return await documents.request_response(service, await service.database.read(jobs.get, owner_of(request), id))


@router.post("/{id}/cancel", operation_id="cancel_job", summary="Stop a job and keep its answer", response_model=Job)
async def cancel_job(request: Request, id: str, results: WithResults = True) -> Response:
    """Answers once the job has stopped, or after 7 s if its worker does not respond."""
    service, owner = service_of(request), owner_of(request)
    job = await service.database.write(jobs.cancel, owner, id)
    service.watch.poke(id)
    return await job_response(service, await service.watch.end(job, _CANCEL_WAIT_SECONDS), with_cases=results)


@router.delete("/{id}", operation_id="delete_job", summary="Delete a job, stopping it if need be", status_code=204)
async def delete_job(request: Request, id: str) -> None:
    await service_of(request).database.write(jobs.delete, owner_of(request), id)
    service_of(request).deleted_something.set()


async def _events(service: Service, job: sa.Row, with_cases: bool) -> AsyncIterator[bytes]:
    """Ends without `done` if the job is deleted or the server stops."""
    sent = None
    with suppress(Problem):
        while True:
            progress = jobs.progress_of(job) | {"status": job.status, "jobs_ahead": job.jobs_ahead}
            yield b": ping\n\n" if progress == sent else b"event: progress\ndata: %s\n\n" % json_bytes(progress)
            sent = progress
            if job.finished is not None:
                break
            if service.watch.closed:
                return
            job = await service.watch.change(job, _PING_SECONDS)
        _, document = await documents.job_document(service, job, with_cases)
        yield b"event: done\ndata: "
        async for piece in document:
            yield piece
        yield b"\n\n"
