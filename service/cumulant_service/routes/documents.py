"""A job's document and its request, which may be huge. They are sent from the store, a chunk at a time."""

from collections.abc import AsyncIterator

import sqlalchemy as sa
from fastapi import Response
from fastapi.responses import StreamingResponse

from cumulant.operations.batches.parts import CASES
from cumulant_service.http.bodies import GZIP_MAGIC
from cumulant_service.http.payloads import CHUNK
from cumulant_service.http.problems import Problem
from cumulant_service.routes.exchange import JSON, json_bytes
from cumulant_service.service import Service
from cumulant_service.store import blobs, jobs, work

Pieces = AsyncIterator[bytes]


async def chunks(service: Service, job: sa.Row, key: str, size: int) -> Pieces:
    for position in range(-(-size // CHUNK)):
        if (chunk := await service.database.read(blobs.chunk, key, position)) is None:
            raise jobs.not_found(job.id)
        yield chunk


async def job_document(service: Service, job: sa.Row, with_cases: bool) -> tuple[int, Pieces]:
    """Its length, and its pieces. A batch's cases are put into its result from its parts."""
    head, size, parts = json_bytes(jobs.describe(job))[:-1] + b',"result":', 0, None
    if job.result_blob is not None:
        size, parts = await service.database.read(_result, job, with_cases)

    async def pieces() -> Pieces:
        yield head if size else head + b"null"
        if parts is not None:
            yield b'{"results":['
            async for piece in _as_items(service, job, parts):
                yield piece
        opening = None if parts is None else b"],"
        async for chunk in chunks(service, job, job.result_blob, size):
            yield chunk if opening is None else opening + chunk[1:]
            opening = None
        yield b"}"

    cases = 0 if parts is None else len(b'{"results":[],') - 1 + max(sum(part.size for part in parts) - 1, 0)
    return len(head) + cases + (size or len(b"null")) + 1, pieces()


def _result(connection: sa.Connection, job: sa.Row, with_cases: bool) -> tuple[int, list[sa.Row] | None]:
    is_in_parts = with_cases and job.operation == "infer_batch" and work.find_offer(connection, job.id, CASES)
    parts = work.lines_from(connection, job.id, CASES, 0, None) if is_in_parts else None
    if (size := blobs.size_of(connection, job.result_blob)) is None:
        raise jobs.not_found(job.id)
    return size, parts


async def _as_items(service: Service, job: sa.Row, parts: list[sa.Row]) -> Pieces:
    left = sum(part.size for part in parts)
    for part in parts:
        async for chunk in chunks(service, job, part.key, part.size):
            left -= len(chunk)
            yield (chunk if left else chunk[:-1]).replace(b"\n", b",")


async def job_response(
    service: Service, job: sa.Row, status: int = 200, headers: dict[str, str] | None = None, with_cases: bool = True
) -> Response:
    return await _response(*await job_document(service, job, with_cases), status, headers or {})


async def request_response(service: Service, job: sa.Row) -> Response:
    if job.request_blob is None:
        raise Problem("not_found", "This job ended under an earlier version, which did not keep its request.")
    size = await service.database.read(blobs.size_of, job.request_blob)
    first = await service.database.read(blobs.chunk, job.request_blob, 0)
    if not size or not first:
        raise jobs.not_found(job.id)
    headers = {"Content-Encoding": "gzip"} if first.startswith(GZIP_MAGIC) else {}
    return await _response(size, chunks(service, job, job.request_blob, size), 200, headers)


async def _response(size: int, pieces: Pieces, status: int, headers: dict[str, str]) -> Response:
    if size <= CHUNK:
        return Response(b"".join([piece async for piece in pieces]), status, headers, JSON)
    return StreamingResponse(pieces, status, headers | {"Content-Length": str(size)}, JSON)
