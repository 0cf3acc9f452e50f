"""A solver process's side of the conversation: it runs one task at a time, and reports to its parent."""

import os
import pickle
import signal
import socket
import threading
from multiprocessing.connection import Connection
from typing import Any

from cumulant.solving.budget import Progress
from cumulant_service.http.problems import as_problem
from cumulant_service.process import logs

_LENGTH_BYTES = 8
_REPORT_SECONDS = 0.05  # between reports of progress: each takes the GIL from the solver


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
    """Tasks and replies go through `channel`. `control` brings cancellations, and closes when the parent dies."""

    def __init__(self, channel: socket.socket, control: Connection) -> None:
        self._channel, self._control = channel, control
        self._ticket = self._cancelled_ticket = -1
        self.spill = ""  # the file in which the running task may put a large reply
        self._unsent: Progress | None = None
        self._sending = threading.Lock()

    def cancelled(self) -> bool:
        return self._cancelled_ticket == self._ticket

    def report(self, progress: Progress) -> None:
        self._unsent = progress

    def serve(self) -> None:
        threading.Thread(target=self._keep_in_touch, daemon=True).start()
        incoming = self._channel.makefile("rb")
        while length := int.from_bytes(incoming.read(_LENGTH_BYTES)):
            self._run(*pickle.loads(incoming.read(length)))

    def _run(self, ticket: int, spill: str, context: dict[str, str], task: Any, arguments: tuple) -> None:
        self._ticket, self.spill = ticket, spill
        try:
            reply = task(self, *arguments)
        except Exception as error:
            logs.context.set(context)
            reply = as_problem(error)
        with self._sending:
            self._unsent = None
            self._channel.sendall(frame(reply))

    def _keep_in_touch(self) -> None:
        sent = None
        try:
            while True:
                if self._control.poll(_REPORT_SECONDS):
                    self._cancelled_ticket = self._control.recv()
                with self._sending:
                    if (progress := self._unsent) is not None and progress is not sent:
                        self._channel.sendall(frame(sent := progress))
        finally:
            os._exit(0)


def main(channel: socket.socket, control: Connection) -> None:
    # A terminal or a service manager signals the whole group. The parent decides what then happens to the work.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    logs.configure()
    channel.setblocking(True)
    try:
        Parent(channel, control).serve()
    except ConnectionError:
        os._exit(0)
