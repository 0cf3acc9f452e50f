"""A solver process's side of the conversation: it runs one task at a time, and reports to its parent."""

import os
import pickle
import signal
import socket
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from cumulant.solving.budget import Progress
from cumulant_service.http.problems import as_problem
from cumulant_service.process import logs

_LENGTH_BYTES = 8
_REPORT_SECONDS = 0.05  # between reports of progress: each takes the GIL from the solver
_BYTES_PER_SECOND = 2**24  # of records in reports: more shows a huge model's progress sooner, and loads the store


class Report(NamedTuple):
    """With every record that was saved before this progress was made."""

    progress: Progress | None
    saved: dict[str, bytes]
    spent: float | None


class Question(NamedTuple):
    """A call to the job's journal, which the parent answers."""

    method: str
    arguments: tuple
    size: int  # of what it writes


def frame(message: Any) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(_LENGTH_BYTES) + data


def unframe(received: bytearray) -> bytearray | None:
    """Takes out the first pickle, if all of it has come."""
    end = _LENGTH_BYTES + int.from_bytes(received[:_LENGTH_BYTES])
    if len(received) < end:
        return None
    data = received[_LENGTH_BYTES:end]
    del received[:end]
    return data


class Parent:
    """Tasks and replies go through `channel`. `control` brings cancellations, and closes when the parent dies.

    `tokens` holds a byte for each task that has not been begun, so the parent can tell if we die.
    """

    def __init__(self, channel: socket.socket, control: Connection, tokens: Connection) -> None:
        self._channel, self._control, self._tokens = channel, control, tokens
        self._incoming = channel.makefile("rb")
        self._ticket = self._cancelled_ticket = -1
        self.spill = ""  # the file in which the running task may put a large reply
        self._progress: Progress | None = None
        self._sent: Progress | None = None
        self._rested = 0.0
        self._unsaved: dict[str, tuple[Callable[[], bytes], float | None]] = {}
        self._sending, self._asking = threading.Lock(), threading.Lock()

    def cancelled(self) -> bool:
        return self._cancelled_ticket == self._ticket

    def report(self, progress: Progress) -> None:
        self._progress = progress

    def save(self, key: str, encode: Callable[[], bytes], spent: float | None) -> None:
        self._unsaved[key] = encode, spent

    def ask(self, method: str, *arguments: Any, size: int = 0) -> Any:
        with self._asking:
            with self._sending:
                self._send_report()
                self._channel.sendall(frame(Question(method, arguments, size)))
            return self._receive()

    def serve(self) -> None:
        threading.Thread(target=self._keep_in_touch, daemon=True).start()
        while True:
            self._run(*self._receive())

    def _receive(self) -> Any:
        if not (length := int.from_bytes(self._incoming.read(_LENGTH_BYTES))):
            os._exit(0)
        return pickle.loads(self._incoming.read(length))

    def _run(self, ticket: int, spill: str, context: dict[str, str], task: Any, arguments: tuple) -> None:
        os.read(self._tokens.fileno(), 1)
        self._ticket, self.spill = ticket, spill
        try:
            reply = task(self, *arguments)
        except Exception as error:
            logs.context.set(context)
            reply = as_problem(error)
        with self._sending:
            self._progress = self._sent = None
            self._unsaved.clear()
            self._channel.sendall(frame(reply))

    def _keep_in_touch(self) -> None:
        try:
            while True:
                if self._control.poll(_REPORT_SECONDS):
                    self._cancelled_ticket = self._control.recv()
                with self._sending:
                    if time.monotonic() > self._rested:
                        self._send_report()
        finally:
            os._exit(0)

    def _send_report(self) -> None:
        progress = self._progress  # read first, so that no record is older than it
        unsaved = {key: self._unsaved.pop(key) for key in list(self._unsaved)}
        if unsaved or progress is not self._sent:
            spent = max((spent for _, spent in unsaved.values() if spent), default=None)
            message = frame(Report(progress, {key: encode() for key, (encode, _) in unsaved.items()}, spent))
            self._channel.sendall(message)
            self._sent, self._rested = progress, time.monotonic() + len(message) / _BYTES_PER_SECOND


def main(channel: socket.socket, control: Connection, tokens: Connection) -> None:
    # A terminal or a service manager signals the whole group. The parent decides what then happens to the work.
    # Blocked and not ignored, as a library may put in a handler of its own.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    logs.configure()
    channel.setblocking(True)
    try:
        Parent(channel, control, tokens).serve()
    except ConnectionError:
        os._exit(0)
