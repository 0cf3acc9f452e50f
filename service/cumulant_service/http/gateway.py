"""The one middleware, which every request passes: its id, its right to be here, its failure, its log line."""

import os
import re
import time
from collections.abc import Iterable
from typing import Any

import structlog
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cumulant_service.http import problems
from cumulant_service.http.problems import Problem
from cumulant_service.http.security import Guard
from cumulant_service.process import logs, metrics

_PROBES = ("/healthz", "/readyz")
_NEEDS_KEY = ("/v1/", "/metrics")
_METHODS = ("GET", "HEAD", "POST", "DELETE")
_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_HUNG_UP = 499

log = structlog.get_logger()


def problem_response(problem: Problem) -> Response:
    return Response(problem.json(), problem.status, problem.headers(), problems.MEDIA_TYPE)


class Gateway:
    def __init__(self, app: ASGIApp, guard: Guard, root_path: str, shortcuts: Iterable[Any]) -> None:
        """`shortcuts` are POST routes that take only the request. They skip FastAPI, which would double their cost."""
        self._app, self._guard, self._root_path = app, guard, root_path
        self._shortcuts = {route.path: route for route in shortcuts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), None
        headers = dict(scope["headers"])
        given_id = headers.get(b"x-request-id", b"")
        request_id = given_id.decode() if _REQUEST_ID.fullmatch(given_id) else os.urandom(8).hex()
        logs.context.set({"request_id": request_id})
        path = self._place_under_root(scope)

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                marks = (b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message["headers"], *marks]
            await send(message)

        try:
            self._admit(scope, path, headers)
            if scope["method"] == "POST" and (route := self._shortcuts.get(path)):
                scope["route"] = route
                response = await route.endpoint(Request(scope, receive))
                await response(scope, receive, send_marked)
            else:
                await self._app(scope, receive, send_marked)
        except ClientDisconnect:
            pass
        except Exception as error:
            problem = problems.as_problem(error)
            if status is None:
                await problem_response(problem)(scope, receive, send_marked)
        finally:
            _record(scope, path, status or _HUNG_UP, time.perf_counter() - began)

    def _place_under_root(self, scope: Scope) -> str:
        """The path below the prefix. A proxy may have stripped the prefix, or not."""
        path, root = scope["path"], self._root_path
        if root:
            path = path.removeprefix(root) or "/" if f"{path}/".startswith(f"{root}/") else path
            scope["root_path"], scope["path"] = root, root + path
        return path

    def _admit(self, scope: Scope, path: str, headers: dict[bytes, bytes]) -> None:
        if path in _PROBES:
            return
        origin = headers[b"origin"].decode("latin-1") if b"origin" in headers else None
        self._guard.check_place(headers.get(b"host", b"").decode("latin-1"), origin)
        if path.startswith(_NEEDS_KEY):
            scope["owner"] = self._guard.owner(headers.get(b"authorization", b"").decode("latin-1"))


def _record(scope: Scope, path: str, status: int, seconds: float) -> None:
    route = getattr(scope.get("route"), "path", "other")
    method = scope["method"] if scope["method"] in _METHODS else "other"
    metrics.count_request(method, route, status, seconds)
    write = log.debug if path in _PROBES else log.info
    write("request", method=method, path=path[:200], status=status, seconds=round(seconds, 6))
