"""Work that outlives its process, and work that several processes share.

A record is saved under a key, and is there for the run that takes over. Work that divides is offered as a count of
like items, such as cases, slices or rounds of replicas. Each worker takes a range of them, and each item's result
counts once, whoever dies. A key must name all that its record depends on: `key_of` makes one from the arrays.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import clock

Record = Mapping[str, Any]  # of arrays, numbers and strings, which nobody changes afterwards

SAVING_SECONDS = 3.0  # the work that a kill may cost, against the time to save it


@dataclass(frozen=True)
class Offer:
    """`count` items. Another worker calls `operations.helping.KINDS[kind]` with the record saved under `key`."""

    key: str
    kind: str
    count: int
    most_helpers: int = 2**20
    threaded: bool = True  # one worker keeps all of a machine's cores busy, so a second there would gain nothing
    delay: float = 0.0  # seconds before helpers are called, so that another offer can have the first


class Part(NamedTuple):
    items: range
    later: float = 0.0  # the items that each worker now at them will still have to do after this


@dataclass(frozen=True)
class Done:
    record: Record
    lines: bytes | None = None  # a line of JSON for each item, which users can read at once
    count: int | None = None  # of the part's first items, if it was cut short. With 0 the worker leaves.


@dataclass(frozen=True)
class Workers:
    """Those that could take a job's parts, its own included."""

    count: int = 1
    cores: int = 0  # in all, where that is known


Worker = Callable[[Part], Generator[None, None, Done]]


class Journal:
    """This one keeps and shares nothing, so that a solver need not ask whether it runs as a job."""

    keeps = False
    leads = True  # the run is the job's own, and not a helper's
    workers = Workers()

    def load(self, key: str) -> Record | None:
        return None

    def due(self, key: str) -> bool:
        """Whether it is time to save this again."""
        return False

    def save(self, key: str, record: Record, spent: float | None = None) -> None:
        """Cheap, and committed no later than the next progress, so save what earned a bound before reporting it.

        With `spent`, the saved work is worth that many seconds of the budget, which a resumed run does not get again.
        """

    def offer(self, offer: Offer) -> None:
        """Lets other workers take parts. Those that were finished earlier stay."""

    def withdraw(self, key: str) -> None:
        """Sends the helpers away, so that this run can take what they hold."""

    def take(self, key: str, size: int) -> Part | None:
        """About `size` items that nobody holds or has finished."""
        return None

    def finish(self, key: str, items: range, done: Done) -> None:
        """Ignored if another worker has finished them."""

    def collect(self, key: str, after: int) -> list[tuple[range, Record]]:
        """The parts that were finished after the first `after`, whoever did them and whenever. Takes about 2 ms."""
        return []


class LocalJournal(Journal):
    """In memory, for one run at a time. After `restart` it is as a job's would be after a kill."""

    keeps = True

    def __init__(self, workers: Workers = Journal.workers) -> None:
        self.workers, self.spent = workers, 0.0
        self._records: dict[str, Record] = {}
        self._counts: dict[str, int] = {}
        self._finished: defaultdict[str, list[tuple[range, Record]]] = defaultdict(list)
        self.restart()

    def restart(self) -> None:
        self._saved_at: dict[str, float] = {}

    def load(self, key: str) -> Record | None:
        return self._records.get(key)

    def due(self, key: str) -> bool:
        return clock() - self._saved_at.get(key, -np.inf) > SAVING_SECONDS

    def save(self, key: str, record: Record, spent: float | None = None) -> None:
        self._records[key], self._saved_at[key], self.spent = record, clock(), spent or self.spent

    def offer(self, offer: Offer) -> None:
        self._counts[offer.key] = offer.count

    def take(self, key: str, size: int) -> Part | None:
        start = self._finished[key][-1][0].stop if self._finished[key] else 0
        items = range(start, min(start + size, self._counts[key]))
        return Part(items, self._counts[key] - items.stop) if items else None

    def finish(self, key: str, items: range, done: Done) -> None:
        self._finished[key].append((items, done.record))

    def collect(self, key: str, after: int) -> list[tuple[range, Record]]:
        return self._finished[key][after:]


def key_of(name: str, *records: Record) -> str:
    """Change `name` when the meaning of what is saved changes, as an upgrade finds the old records."""
    digest = hashlib.sha256()
    for record in records:
        for field, value in record.items():
            array = np.ascontiguousarray(value)
            digest.update(f"{field} {array.dtype} {array.shape}".encode())
            digest.update(array.data)
    return f"{name}.{digest.hexdigest()[:24]}"


def graph_record(graph: Graph) -> Record:
    return {field.name: getattr(graph, field.name) for field in fields(Graph)}


def graph_of(record: Record) -> Graph:
    return Graph(**{field.name: record[field.name] for field in fields(Graph)})
