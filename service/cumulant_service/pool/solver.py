"""The server's handle on one solver process."""

import asyncio
import math
import os
import pickle
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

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

T = TypeVar("T")
Pipe = tuple[Connection, Connection]  # the ends to read and to write
Reason = Literal["crashed", "time", "memory", "cancelled", "abandoned", "retired", "unstarted"]


class SolverLost(Exception):
    """The process died, or was killed, in the middle of a task, or ("unstarted") before it had begun it."""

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


@dataclass
class _Call:
    ticket: int
    deadline: float
    reply: asyncio.Future[Any]


class Solver(asyncio.Protocol):
    """The process answers calls in the order that they were sent."""

    def __init__(self, process: BaseProcess, control: Connection, tokens: Pipe, scratch: Scratch) -> None:
        self._process, self._control, self._tokens = process, control, tokens
        self._system = psutil.Process(process.pid)
        self._spill_prefix = f"{scratch.new_path()}-"
        self._received = bytearray()
        self._calls: deque[_Call] = deque()
        self._ticket = 0
        self.alive = True
        self._born_mb = self.resting_mb = self.resident_mb()
        self.progress: Progress | None = None
        self.mapped: set[Path] = set()  # the stored models that it may hold open
        # For a job: what answers its journal's questions, and what it has saved that is not yet committed.
        self.answer: Callable[[child.Question], Awaitable[Any]] | None = None
        self.saved: dict[str, bytes] = {}
        self.spent: float | None = None
        self._answering: asyncio.Task[None] | None = None

    @classmethod
    async def start(cls, scratch: Scratch) -> "Solver":
        ours, theirs = socket.socketpair()
        listening, control = forks.Pipe(duplex=False)
        tokens = forks.Pipe(duplex=False)
        os.set_blocking(tokens[0].fileno(), False)
        process = forks.Process(target=child.main, args=(theirs, listening, tokens[0]), name="cumulant-solver")
        try:
            with theirs, listening:
                await asyncio.to_thread(process.start)
            solver = cls(process, control, tokens, scratch)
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
    def is_asking(self) -> bool:
        """It waits for the store, which is not its fault."""
        return self._answering is not None

    @property
    def kept_mb(self) -> float:
        return self.resting_mb - self._born_mb

    @property
    def deadline(self) -> float:
        return self._calls[0].deadline if self._calls and not self.is_asking else math.inf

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
            raise SolverLost("unstarted", None)
        if not self._calls:
            self.progress, self.saved, self.spent = None, {}, None
        self.mapped.update(tasks.files_of(arguments))
        self._ticket += 1
        os.write(self._tokens[1].fileno(), b".")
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
        try:
            answer = await self.call(tasks.solve, order, seconds=order.seconds_allowed(seconds))
        except SolverLost as lost:
            if lost.reason != "unstarted":
                raise
            return None
        if answer is not None:
            metrics.count_answer(order.operation, answer.stop, answer.seconds)
        return answer

    def cancel(self) -> None:
        """Asks the running task for its best answer so far."""
        if self._calls:
            with suppress(OSError):
                self._control.send(self._calls[0].ticket)

    def kill(self, reason: Reason, error: Exception | None = None) -> None:
        """Only the running task fails. Any behind it, which are orders to solve, get None."""
        if not self.alive:
            return
        self.alive = False
        with suppress(psutil.Error):
            self._system.kill()
        self._transport.abort()
        self._control.close()
        if self._answering is not None:
            self._answering.cancel()
        is_unstarted = self._count_tokens() == len(self._calls) and reason == "crashed"
        if self._calls:
            discard(Path(self._spill(self._calls[0])))
            self._reply(error or SolverLost("unstarted" if is_unstarted else reason, self.progress))
        while self._calls:
            self._reply(None)
        if reason != "retired":
            metrics.solvers_lost.labels(reason).inc()
            structlog.get_logger().warning("solver lost", reason=reason, pid=self._process.pid)

    def _count_tokens(self) -> int:
        with self._tokens[0] as reading, suppress(BlockingIOError):
            self._tokens[1].close()
            return len(os.read(reading.fileno(), len(self._calls)))
        return 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.kill("crashed")

    def data_received(self, data: bytes) -> None:
        self._received += data
        while self.alive and (message := child.unframe(self._received)) is not None:
            if isinstance(content := pickle.loads(message), child.Report):
                self.progress, self.spent = content.progress, content.spent or self.spent
                self.saved |= content.saved
            elif isinstance(content, child.Question):
                self._answering = asyncio.create_task(self._answer(content))
            else:
                self.progress = None
                self._reply(content)

    async def _answer(self, question: child.Question) -> None:
        assert self.answer is not None
        began = time.monotonic()
        try:
            self._transport.write(child.frame(await self.answer(question)))
            self._calls[0].deadline += time.monotonic() - began
        except Exception as error:
            self.kill("retired", error)
        finally:
            self._answering = None

    def _reply(self, content: Any) -> None:
        call = self._calls.popleft()
        if call.reply.cancelled():
            discard(Path(self._spill(call)))
        elif isinstance(content, Exception):
            call.reply.set_exception(content)
        else:
            call.reply.set_result(content)

    def _spill(self, call: _Call) -> str:
        """The file in which the task may put a large reply."""
        return f"{self._spill_prefix}{call.ticket}"
