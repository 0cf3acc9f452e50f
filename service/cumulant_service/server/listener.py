"""Runs the service under Uvicorn, from the socket's opening to the last job's return to the queue."""

import asyncio
import gc
import signal
import socket
import sys
from contextlib import suppress

import structlog
import uvicorn
import uvloop
from fastapi import FastAPI

from cumulant_service.http.security import Guard
from cumulant_service.process.settings import CannotStart, Settings
from cumulant_service.server.app import create_app
from cumulant_service.service import Service

_GRACE_SECONDS = 8  # within the 10 s that Docker gives
_ACCEPTS_PER_TURN = 8  # libuv takes one connection from each listening socket in a turn of the loop, however long

log = structlog.get_logger()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("stopping")
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(self._service.drain(), super().shutdown(sockets)), _GRACE_SECONDS)


def listen(settings: Settings, serves_requests: bool) -> None:
    guard = Guard(settings, holds_data=serves_requests)
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        door = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise CannotStart(f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}.") from None
    service = Service(settings, serves_requests)
    uvloop.run(_run(service, create_app(service, guard, serves_requests), door))


async def _run(service: Service, app: FastAPI, door: socket.socket) -> None:
    settings = service.settings
    config = uvicorn.Config(
        app, lifespan="off", log_config=None, access_log=False, proxy_headers=False, ws="none", timeout_keep_alive=75
    )
    server = _Server(config, service)
    # Uvicorn raises the signal again once it has stopped, which must not cut short our own ending.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    gc.freeze()  # a full collection would otherwise stall every request for as long as 100 ms
    sys.setswitchinterval(0.001)  # the loop waits this long for a busy store thread, after each of its system calls
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    log.info("listening", url=f"http://{host}:{door.getsockname()[1]}{settings.root_path}")
    running = asyncio.create_task(service.run())
    running.add_done_callback(lambda _: setattr(server, "should_exit", True))
    try:
        await server.serve([door, *(door.dup() for _ in range(_ACCEPTS_PER_TURN - 1))])
    finally:
        running.cancel()
        service.close()
    try:
        await running
    except* asyncio.CancelledError:
        pass
    except* CannotStart as errors:
        raise errors.exceptions[0] from None
