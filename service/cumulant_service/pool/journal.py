"""A job's journal in a solver process. Its parent holds the store, so this reports to it and asks it."""

import io
import math
import time
from pathlib import Path

import numpy as np

from cumulant.solving.journal import SAVING_SECONDS, Done, Journal, Offer, Part, Record
from cumulant_service.http import payloads
from cumulant_service.pool.child import Parent

_MOST_BYTES = 2**28  # in a record: a larger one is not saved, as it would hold up the store for seconds
_BYTES_PER_SECOND = 2**22  # that a job may save: more loses less of a huge model's work, and loads the store


class StoredJournal(Journal):
    keeps = True

    def __init__(self, parent: Parent, leads: bool, is_first: bool = False) -> None:
        """The first attempt of a job has nothing to load."""
        self._parent, self.leads, self._is_first = parent, leads, is_first
        self._saved: dict[str, Record] = {}
        self._due: dict[str, float] = {}

    def load(self, key: str) -> Record | None:
        if key in self._saved or self._is_first:
            return self._saved.get(key)
        data = self._parent.ask("load", key)
        return None if data is None else _decoded(data)

    def due(self, key: str) -> bool:
        return time.monotonic() > self._due.get(key, -math.inf)

    def save(self, key: str, record: Record, spent: float | None = None) -> None:
        size = sum(np.asarray(value).nbytes for value in record.values())
        self._due[key] = time.monotonic() + max(SAVING_SECONDS, size / _BYTES_PER_SECOND)
        if size <= _MOST_BYTES and self.leads:
            self._saved[key] = record
            self._parent.save(key, lambda: _encoded(record), spent)

    def offer(self, offer: Offer) -> None:
        self._parent.ask("offer", offer)

    def withdraw(self, key: str) -> None:
        self._parent.ask("withdraw", key)

    def take(self, key: str, size: int) -> Part | None:
        return self._parent.ask("take", key, size)

    def finish(self, key: str, items: range, done: Done) -> None:
        spill = Path(self._parent.spill)
        lines = None if done.lines is None else payloads.keep([done.lines], len(done.lines), spill)
        record = _encoded(done.record)
        self._parent.ask("finish", key, items, record, lines, size=len(record) + len(done.lines or b""))
        spill.unlink(missing_ok=True)

    def collect(self, key: str, after: int) -> list[tuple[range, Record]]:
        return [(items, _decoded(data)) for items, data in self._parent.ask("collect", key, after)]


def _encoded(record: Record) -> bytes:
    file = io.BytesIO()
    np.savez(file, **record)
    return file.getvalue()


def _decoded(data: bytes) -> Record:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return {name: array if array.ndim else array.item() for name, array in arrays.items()}
