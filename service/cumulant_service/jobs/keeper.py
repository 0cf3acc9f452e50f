"""The parent's side of a solver's journal: it takes the solver's questions to the store, and calls for helpers."""

import asyncio
import threading
import time
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from cumulant.solving.journal import Offer
from cumulant_service.jobs.host import TICK_SECONDS, Host, persist
from cumulant_service.jobs.queue import Call, CallHelpers
from cumulant_service.pool.child import Question
from cumulant_service.pool.solver import SolverLost
from cumulant_service.store import work

_READS: dict[str, Callable[..., Any]] = {"load": work.load, "collect": work.collect}
_WRITES: dict[str, Callable[..., Any]] = {
    "offer": work.offer,
    "withdraw": work.withdraw,
    "take": work.take,
    "finish": work.finish,
}
_OUTAGE_SECONDS = 10.0  # that a solver waits for the store: its clock runs on, so after this the job is handed back
_WRITING_SPEED = 2**20  # bytes a second, of the slowest store that is not taken to be away
_SLOWEST_CALLS = 4.0  # seconds between calls for helpers who do not stay: less has a new worker join sooner


@dataclass
class _Calling:
    offer: Offer
    due: float
    pause: float = TICK_SECONDS
    answered: threading.Event | None = None  # the last call


class Keeper:
    def __init__(self, host: Host, holder: work.Holder) -> None:
        self._host, self._holder = host, holder
        self._calls: dict[str, _Calling] = {}

    @property
    def has_offers(self) -> bool:
        return bool(self._calls)

    async def answer(self, question: Question) -> Any:
        method, arguments, size = question
        try:
            async with asyncio.timeout(_OUTAGE_SECONDS + size / _WRITING_SPEED):
                if method in _READS:
                    return await persist(self._host.database.read, _READS[method], self._holder, *arguments)
                reply = await self._host.write_large(_WRITES[method], self._holder, *arguments)
        except TimeoutError:
            raise SolverLost("retired", None) from None
        if method == "offer":
            self._calls[arguments[0].key] = _Calling(arguments[0], time.monotonic() + arguments[0].delay)
        elif method == "withdraw":
            self._calls.pop(arguments[0], None)
        return reply

    async def call_helpers(self, send: CallHelpers, unsaved: Container[str]) -> None:
        """One for each worker that could take a part and has not been asked. A helper needs the offer's record."""
        host, job_id, now = self._host, self._holder.job, time.monotonic()
        for call in [call for call in self._calls.values() if call.due <= now and call.offer.key not in unsaved]:
            if call.answered is not None and not call.answered.is_set():
                continue
            offer = call.offer
            wanted = min(host.queue.other_seats(offer.threaded), offer.most_helpers)
            free = wanted and await host.database.read(work.free_items, job_id, offer.key)
            called = free and min(free, await asyncio.to_thread(host.queue.helpers_lacking, job_id, offer, wanted))
            if called:
                call.answered = threading.Event()
                send(Call(offer, called, call.answered))
            call.pause = min(2 * call.pause, _SLOWEST_CALLS) if called else max(call.pause / 2, 1.0)
            call.due = time.monotonic() + call.pause
