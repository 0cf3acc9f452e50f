"""Taking parts of the work that a job has offered, and gathering everyone's results."""

import time
from collections.abc import Callable
from typing import Self

from cumulant.numerics.kernels import clock
from cumulant.solving.journal import Journal, Offer, Record, Worker
from cumulant.solving.pausing import Pausing

PART_SECONDS = 2.0  # the work that a kill may cost, against the two commits that a part takes
_LONGEST_PART, _OVERHEAD = 6.0, 0.02  # where those commits are slow, parts grow until they take this share
_GROWTH = 16  # of a part's size over the last one's, whose speed may mislead
_COLLECTING_SECONDS = 0.25  # how late others' parts show in the progress, against queries of the store
_WAITING_SECONDS = 0.03  # the same, when there is nothing else to do
_ANY_SIZE = range(1, 2**30)


def take_parts(journal: Journal, key: str, worker: Worker, sizes: range = _ANY_SIZE) -> Pausing[None]:
    """Works until no part is free. Each is sized to last `PART_SECONDS`, or more on a slow store, within `sizes`."""
    size = sizes[0]
    while part := journal.take(key, size):
        began = clock()
        done = yield from worker(part)
        if not (items := part.items[: done.count]):
            return
        worked = max(clock() - began, 1e-6)
        journal.finish(key, items, done)
        seconds = min(max(2 * (clock() - began - worked) / _OVERHEAD, PART_SECONDS), _LONGEST_PART)
        size = max(sizes[0], min(round(len(items) / worked * seconds), _GROWTH * size, sizes[-1]))
        yield


class SharedWork:
    """On offer inside a `with`. `add` gets each part's record once, whoever did the part and whenever."""

    def __init__(self, journal: Journal, offer: Offer, add: Callable[[range, Record], None]) -> None:
        self._journal, self._offer, self._add = journal, offer, add
        self.left = offer.count
        self._parts, self._collected = 0, -float("inf")  # how many have been added, and when

    def __enter__(self) -> Self:
        self._journal.offer(self._offer)
        return self

    def __exit__(self, *_: object) -> None:
        self.withdraw()

    def withdraw(self) -> None:
        self._journal.withdraw(self._offer.key)

    def run(self, worker: Worker, sizes: range = _ANY_SIZE) -> Pausing[None]:
        """Joins in, until every item is done."""
        self.collect()
        while self.left:
            for _ in take_parts(self._journal, self._offer.key, worker, sizes):
                self.collect_if_due()
                yield
            if self.left:
                self.wait()
            yield

    def wait(self) -> None:
        """For a moment, unless some part has been finished."""
        if not self.collect():
            time.sleep(_WAITING_SECONDS)

    def collect_if_due(self) -> None:
        if clock() > self._collected + _COLLECTING_SECONDS:
            self.collect()

    def collect(self) -> bool:
        for items, record in (found := self._journal.collect(self._offer.key, self._parts)):
            self._parts, self.left = self._parts + 1, self.left - len(items)
            self._add(items, record)
        self._collected = clock()
        return bool(found)
