"""What the routes share: taking a body in, lending it a solver, and sending a payload out."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Annotated, Any

import orjson
from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import iterate_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from cumulant.solving.budget import Budget
from cumulant_service.http import payloads
from cumulant_service.http.bodies import GZIP_MAGIC
from cumulant_service.http.payloads import Payload
from cumulant_service.http.problems import Problem
from cumulant_service.pool.pool import Need
from cumulant_service.pool.solver import SolverLost
from cumulant_service.pool.tasks import Body
from cumulant_service.process.settings import MB
from cumulant_service.service import Service
from cumulant_service.store.tables import CURSOR

JSON = "application/json"
TINY_BODY = 2**16  # the event loop may parse this much
SMALL_BODY = 4 * MB  # and the express lane this much
SMALL_MODEL = 4 * MB
_SILENCE_SECONDS = 60.0
_PARSED_SIZE, _GZIP_RATIO = 10, 10  # times the text's size, and the body's: too little gets a sound reader killed
_QUICK_SECONDS = 0.05  # work that ends sooner is not worth a listener for the client's leaving

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(pattern=CURSOR, description="The `next_cursor` of the page before.")]


def service_of(request: Request) -> Service:
    return request.scope["app"].state.service


def owner_of(request: Request) -> str:
    return request.scope["owner"]


def json_bytes(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_UTC_Z)


@dataclass
class Received:
    body: Body
    size: int
    gzipped: bool

    @property
    def tiny(self) -> bool:
        return self.size <= TINY_BODY and not self.gzipped

    @property
    def small(self) -> bool:
        return self.size <= SMALL_BODY and not self.gzipped

    def reading_need(self) -> Need:
        """Parsing takes several times the size of the text, and gzip hides that size."""
        estimate = self.size / MB * _PARSED_SIZE * (_GZIP_RATIO if self.gzipped else 1)
        return Need("express" if self.small else "direct", estimate if estimate > Budget.memory_mb else None)


async def receive_body(request: Request) -> Received:
    """A large body goes to a file as it arrives. The caller discards it."""
    service = service_of(request)
    limit = service.settings.max_body_bytes
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise Problem("unsupported_media_type", "Content-Encoding: only gzip is understood.")
    length = int(request.headers.get("content-length", -1))
    _check_size(length, limit)
    # A body that stalls holds memory and a file, unless it is tiny.
    next_message = request.receive if 0 <= length <= TINY_BODY else partial(_message_in_time, request)
    pieces: list[bytes] = []
    size, written, first, path = 0, 0, b"", None
    try:
        more = True
        while more:
            if (message := await next_message())["type"] == "http.disconnect":
                raise ClientDisconnect
            piece, more = message.get("body", b""), message.get("more_body", False)
            pieces.append(piece)
            size, first = size + len(piece), first + piece[: 2 - len(first)]
            _check_size(size, limit)
            if size - written > payloads.CHUNK or (path and not more):
                path = path or service.scratch.new_path()
                await asyncio.to_thread(payloads.append, pieces, path)
                pieces, written = [], size
        if encoding != "identity" and first != GZIP_MAGIC:
            raise Problem("invalid_request", "Content-Encoding: it says gzip, but the body is not.")
    except BaseException:
        payloads.discard(path)
        raise
    return Received(Body(path or b"".join(pieces), limit), size, first == GZIP_MAGIC)


async def _message_in_time(request: Request) -> Message:
    try:
        async with asyncio.timeout(_SILENCE_SECONDS):
            return await request.receive()
    except TimeoutError:
        raise Problem("timeout", f"No part of the body came for {_SILENCE_SECONDS:g} s.") from None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Problem("too_large", f"The body is over the limit of {limit:,} bytes. A model is smallest as npz.")


class WhileConnected:
    """Abandons the work inside if the client hangs up. Quick work is over before anyone is set to listen."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._listener: asyncio.Task[None] | None = None
        self._hung_up = False

    def __enter__(self) -> None:
        work = asyncio.current_task()
        assert work is not None
        self._timer = work.get_loop().call_later(_QUICK_SECONDS, self._start, work)

    def _start(self, work: asyncio.Task[Any]) -> None:
        self._listener = asyncio.create_task(self._listen(work))

    async def _listen(self, work: asyncio.Task[Any]) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        self._hung_up = True
        work.cancel()

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._timer.cancel()
        if self._listener is not None:
            self._listener.cancel()
        if self._hung_up:
            raise ClientDisconnect from None


@contextmanager
def reading() -> Iterator[None]:
    """Around work that has no budget to overrun."""
    try:
        yield
    except SolverLost as lost:
        if lost.reason in ("time", "memory"):
            detail = f"This takes more {lost.reason} than the server allows. A model is read fastest as npz."
            raise Problem("too_large", detail) from None
        raise lost.problem() from None


async def stream(*parts: Payload) -> AsyncIterator[bytes]:
    for part in parts:
        if isinstance(part, bytes):
            yield part
        else:
            async for chunk in iterate_in_threadpool(payloads.chunks(part)):
                yield chunk


def respond(
    *parts: Payload, media_type: str = JSON, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    """The parts one after another. Files among them are deleted once sent."""
    if all(isinstance(part, bytes) for part in parts):
        return Response(b"".join(parts), status, headers, media_type)  # type: ignore[arg-type]
    length = {"Content-Length": str(sum(map(payloads.size_of, parts)))}
    response = ClosingResponse(stream(*parts), status, length | (headers or {}), media_type)
    for part in parts:
        response.afterwards.callback(payloads.discard, part)
    return response


class ClosingResponse(StreamingResponse):
    """Clears up however it ends, even if the client left before the first byte."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.afterwards = ExitStack()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.afterwards:
            await super().__call__(scope, receive, send)
