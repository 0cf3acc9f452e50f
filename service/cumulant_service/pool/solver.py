"""The server's handle on one solver process."""

import asyncio
import math
import pickle
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast

import psutil
import structlog

from cumulant.operations.outputs.results import as_dict
from cumulant.solving.budget import Progress
from cumulant_service.http.payloads import Scratch, discard
from cumulant_service.http.problems import Problem
from cumulant_service.pool import child, tasks
from cumulant_service.pool.launch import forks
from cumulant_service.process import logs, metrics
from cumulant_service.process.settings import MB

# A solver is killed at this many times its budget, plus these seconds. Less would kill sound runs on a busy machine.
_OVERRUN, _OVERRUN_SECONDS = 1.25, 3.0

T = TypeVar("T")
Reason = Literal["crashed", "time", "memory", "cancelled", "abandoned", "retired"]


class SolverLost(Exception):
    """The process died, or was killed, in the middle of a task."""

    def __init__(self, reason: Reason, progress: Progress | None) -> None:
        self.reason, self.progress = reason, progress

    def problem(self) -> Problem:
        """With the bracket that had been proved, if there was one."""
        extra = {} if self.progress is None else {"log_z": as_dict(self.progress.log_z)}
        if self.reason in ("time", "memory"):
            field = "seconds" if self.reason == "time" else "memory_mb"
            detail = f"budget.{field}: the work went far past it, and was stopped. Raise the budget, or ask for less."
            return Problem("budget_too_small", detail, extra)
        detail = "The solver process died. Try again, or with a smaller budget.memory_mb."
        return Problem("solver_crashed", detail, extra)


class _Call(NamedTuple):
    ticket: int
    deadline: float
    reply: asyncio.Future[Any]


class Solver(asyncio.Protocol):
    """The process answers calls in the order that they were sent."""

    def __init__(self, process: BaseProcess, control: Connection, scratch: Scratch) -> None:
        self._process, self._control = process, control
        self._system = psutil.Process(process.pid)
        self._spill_prefix = f"{scratch.new_path()}-"
        self._received = bytearray()
        self._calls: deque[_Call] = deque()
        self._ticket = 0
        self.alive = True
        self._born_mb = self.resting_mb = self.resident_mb()
        self.progress: Progress | None = None

    @classmethod
    async def start(cls, scratch: Scratch) -> "Solver":
        ours, theirs = socket.socketpair()
        listening, control = forks.Pipe(duplex=False)
        process = forks.Process(target=child.main, args=(theirs, listening), name="cumulant-solver")
        try:
            with theirs, listening:
                await asyncio.to_thread(process.start)
            solver = cls(process, control, scratch)
            await asyncio.get_running_loop().create_unix_connection(lambda: solver, sock=ours)
        except BaseException:
            ours.close()
            control.close()
            raise
        return solver

    @property
    def busy(self) -> bool:
        return bool(self._calls)

    @property
    def kept_mb(self) -> float:
        return self.resting_mb - self._born_mb

    @property
    def deadline(self) -> float:
        return self._calls[0].deadline if self._calls else math.inf

    def resident_mb(self) -> float:
        """Mapped files are left out: all the processes share them, and the system can drop them."""
        try:
            memory = self._system.memory_info()
        except psutil.Error:
            return 0.0
        return (memory.rss - getattr(memory, "shared", 0)) / MB

    async def call(self, task: Callable[..., T], *arguments: Any, seconds: float) -> T:
        """Runs a task there. The process is killed after `seconds`."""
        if not self.alive:
            raise SolverLost("crashed", None)
        self._ticket += 1
        call = _Call(self._ticket, time.monotonic() + seconds, asyncio.get_running_loop().create_future())
        self._transport.write(child.frame((call.ticket, self._spill(call), logs.context.get(), task, arguments)))
        self._calls.append(call)
        try:
            return await call.reply
        except asyncio.CancelledError:
            discard(Path(self._spill(call)))
            raise

    async def solve(self, order: tasks.Order, seconds: float) -> tasks.Answer | None:
        """`seconds` is the budget. None if the order should be given again, on a lease of its own."""
        if not self.alive and order.gives_way:
            return None
        allowed = order.started + _OVERRUN * seconds + _OVERRUN_SECONDS - time.monotonic()
        answer = await self.call(tasks.solve, order, seconds=allowed)
        if answer is not None:
            metrics.count_answer(order.operation, answer.stop, answer.seconds)
        return answer

    def cancel(self) -> None:
        """Asks the running task for its best answer so far."""
        if self._calls:
            with suppress(OSError):
                self._control.send(self._calls[0].ticket)

    def kill(self, reason: Reason) -> None:
        """Only the running task fails. Any behind it, which are orders to solve, get None."""
        if not self.alive:
            return
        self.alive = False
        with suppress(psutil.Error):
            self._system.kill()
        self._transport.abort()
        self._control.close()
        if self._calls:
            discard(Path(self._spill(self._calls[0])))
            self._reply(SolverLost(reason, self.progress))
        while self._calls:
            self._reply(None)
        if reason != "retired":
            metrics.solvers_lost.labels(reason).inc()
            structlog.get_logger().warning("solver lost", reason=reason, pid=self._process.pid)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.kill("crashed")

    def data_received(self, data: bytes) -> None:
        self._received += data
        while self.alive and (message := child.unframe(self._received)) is not None:
            if isinstance(content := pickle.loads(message), Progress):
                self.progress = content
            else:
                self._reply(content)

    def _reply(self, content: Any) -> None:
        call, self.progress = self._calls.popleft(), None
        if call.reply.cancelled():
            discard(Path(self._spill(call)))
        elif isinstance(content, Exception):
            call.reply.set_exception(content)
        else:
            call.reply.set_result(content)

    def _spill(self, call: _Call) -> str:
        """The file in which the task may put a large reply."""
        return f"{self._spill_prefix}{call.ticket}"
