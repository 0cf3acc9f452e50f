"""A batch's results while its job runs and after: a page at a time, or as one stream of NDJSON or CSV."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Annotated, Literal

import orjson
import sqlalchemy as sa
from fastapi import APIRouter, Query, Request, Response

from cumulant.operations.batches.parts import CASES
from cumulant.operations.batches.results import NOT_ATTEMPTED_JSON
from cumulant_service.http import payloads
from cumulant_service.http.batch_csv import BatchCsv
from cumulant_service.http.problems import Problem
from cumulant_service.pool import tasks
from cumulant_service.pool.pool import Need
from cumulant_service.routes import documents, exchange
from cumulant_service.routes.exchange import json_bytes, owner_of, respond, service_of
from cumulant_service.routes.jobs import MOST_WAIT_SECONDS
from cumulant_service.schemas.jobs import CasePage
from cumulant_service.service import Service
from cumulant_service.store import blobs, jobs, work

_MEDIA_TYPES = {"ndjson": "application/x-ndjson", "csv": "text/csv"}
_PAGE_BYTES = 4 * 2**20  # after which a page takes no more cases, whatever its limit
_PARTS_AT_ONCE = 100
_GAP_AT_ONCE = 10_000
_LOOK_SECONDS = 0.5  # between looks for new parts, if the job's row shows no change

Format = Annotated[
    Literal["json", "ndjson", "csv"] | None,
    Query(description="By default what `Accept` names, or `json`, which is a page. The others run to the last case."),
]
Cursor = Annotated[str, Query(pattern="^[0-9]{1,9}$", description="The position of the first case wanted.")]
Limit = Annotated[int, Query(ge=1, le=100_000, description="The most cases in a page.")]
Wait = Annotated[
    float, Query(ge=0, allow_inf_nan=False, description="Hold a page that would be empty, for at most 30 seconds.")
]
Errors = Annotated[bool, Query(description="In a CSV, add a column with the error of each output.")]
Lines = AsyncGenerator[list[bytes], None]

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


@router.get(
    "/{id}/results",
    operation_id="get_job_results",
    summary="A batch's results, in order, as they come",
    response_model=CasePage,
    responses={200: {"content": {kind: {"schema": {"type": "string"}} for kind in _MEDIA_TYPES.values()}}},
)
async def get_job_results(
    request: Request,
    id: str,
    format: Format = None,
    cursor: Cursor = "0",
    limit: Limit = 1000,
    wait: Wait = 0,
    errors: Errors = False,
) -> Response:
    service, accepted = service_of(request), request.headers.get("accept", "")
    job = await service.database.read(jobs.get, owner_of(request), id)
    if job.operation != "infer_batch":
        raise Problem("conflict", f"This job is `{job.operation}`, and only a batch has results. Read the job itself.")
    reader = _Reader(service, job, int(cursor))
    acceptable = [name for name, kind in _MEDIA_TYPES.items() if kind in accepted]
    chosen: str = format or [*acceptable, "json"][0]
    if chosen == "json":
        with exchange.WhileConnected(request):
            return respond(await _page(reader, limit, min(wait, MOST_WAIT_SECONDS)))
    if job.finished is not None:
        await reader.look()  # so that a job with no cases is refused, and not cut off
    pieces = _ndjson(reader) if chosen == "ndjson" else _csv(reader, errors)
    response = exchange.ClosingResponse(pieces, 200, {"X-Accel-Buffering": "no"}, _MEDIA_TYPES[chosen])
    response.afterwards.enter_context(service.watch.stream())
    return response


class _Reader:
    def __init__(self, service: Service, job: sa.Row, position: int) -> None:
        self.service, self._job, self.position = service, job, position
        self.count: int | None = None  # known once the job has started

    async def look(self) -> list[sa.Row]:
        job = self._job
        offer, parts = await self.service.database.read(_finished_parts, job, self.position)
        if offer is None and job.finished is not None and job.result_blob is None:
            raise Problem("conflict", f"This job ended before its first case. Its status is {job.status}.")
        self.count = None if offer is None else offer._mapping["count"]
        return parts

    async def wait(self, seconds: float) -> None:
        if self.service.watch.closed:
            raise Problem("unavailable", "The server is stopping.")
        self._job = await self.service.watch.change(self._job, min(seconds, _LOOK_SECONDS))

    async def lines(self) -> Lines:
        """A line for each case, some at a time, and none whenever it is time to `wait`."""
        while self.count is None or self.position < self.count:
            has_ended, before, parts = self._job.finished is not None, self.position, await self.look()
            if self.count is None and has_ended:
                async for lines in self._from_one_piece():
                    yield lines
                return
            for part in parts:
                if part.start > self.position:
                    break
                async for lines in self._split(
                    documents.chunks(self.service, self._job, part.key, part.size), part.start
                ):
                    yield lines
            if self.position == before and (self.count is None or self.position < self.count):
                gap = min((parts[0].start if parts else self.count or 0) - self.position, _GAP_AT_ONCE) * has_ended
                self.position += gap
                yield [NOT_ATTEMPTED_JSON] * gap

    async def _split(self, chunks: AsyncIterator[bytes], number: int) -> Lines:
        """From `position` on. `number` is that of the first line."""
        rest = b""
        async for chunk in chunks:
            *lines, rest = (rest + chunk).split(b"\n")
            wanted, number = lines[max(self.position - number, 0) :], number + len(lines)
            if wanted:
                self.position = number
                yield wanted

    async def _from_one_piece(self) -> Lines:
        """For a job that ended before results were stored in parts."""
        service, result, lines = self.service, None, None
        try:
            await service.wait_until_started()
            result = await service.database.read(blobs.get, self._job.result_blob, service.scratch.new_path())
            if result is None:
                raise jobs.not_found(self._job.id)
            with exchange.reading():
                lines = await service.pool.chore(Need("direct"), tasks.case_lines, result)
            async for some in self._split(exchange.stream(lines), 0):
                yield some
        finally:
            payloads.discard(result)
            payloads.discard(lines)


def _finished_parts(connection: sa.Connection, job: sa.Row, first: int) -> tuple[sa.Row | None, list[sa.Row]]:
    parts = work.lines_from(connection, job.id, CASES, first, _PARTS_AT_ONCE)
    offer = work.find_offer(connection, job.id, CASES)
    jobs.get(connection, job.owner, job.id)  # or a deleted job would seem to have no parts
    return offer, parts


async def _page(reader: _Reader, limit: int, seconds: float) -> bytes:
    first, deadline, size = reader.position, time.monotonic() + seconds, 0
    items: list[bytes] = []
    async with aclosing(reader.lines()) as source:
        async for lines in source:
            items += lines
            size += sum(map(len, lines))
            if len(items) >= limit or size > _PAGE_BYTES or (not lines and (items or time.monotonic() >= deadline)):
                following = first + min(len(items), limit)
                cursor = None if following == reader.count else str(following)
                break
            if not lines:
                with reader.service.watch.stream():
                    await reader.wait(deadline - time.monotonic())
        else:
            cursor = None
    return b'{"items":[%b],"next_cursor":%b}' % (b",".join(items[:limit]), json_bytes(cursor))


async def _to_the_end(reader: _Reader) -> Lines:
    async for lines in reader.lines():
        if lines:
            yield lines
        else:
            await reader.wait(_LOOK_SECONDS)


async def _ndjson(reader: _Reader) -> AsyncIterator[bytes]:
    async for lines in _to_the_end(reader):
        yield b"\n".join([*lines, b""])


async def _csv(reader: _Reader, errors: bool) -> AsyncIterator[bytes]:
    table = BatchCsv(first=reader.position, errors=errors)
    async for lines in _to_the_end(reader):
        yield (await asyncio.to_thread(table.add, map(orjson.loads, lines))).encode()
    yield table.end().encode()
