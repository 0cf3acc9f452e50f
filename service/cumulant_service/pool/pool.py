"""Who gets a solver process, with how much memory and how many threads.

Jobs and direct requests each have `workers` processes, so neither can starve the other. One more is the express lane,
for small direct requests: one that proves slow there gives way to the next, and waits for an ordinary turn.

Requests that are expected to take very little time share a lease, and queue at its process. Running them back to back
saves the switches between processes, which would cost more than the solving.
"""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from cumulant.solving import machine
from cumulant.solving.budget import Budget
from cumulant_service.http.payloads import Scratch
from cumulant_service.http.problems import Problem
from cumulant_service.pool.crew import Crew
from cumulant_service.pool.solver import Solver, SolverLost
from cumulant_service.process import metrics
from cumulant_service.process.settings import Settings

T = TypeVar("T")
Lane = Literal["job", "direct", "express"]

CHORE_PATIENCE_SECONDS = 15.0  # half of the longest direct budget
CHORE_SECONDS = 600.0
SHARED_SECONDS = 0.003  # the most work that may be queued on one lease
_OPEN_SECONDS = 0.05  # after which a shared lease takes no one new, so that others get their turn
_MOST_WAITING = 1024
_LEAST_MB = 32.0  # with less, a request does better to wait
_WATCH_SECONDS = 0.05  # between looks at the solvers' time and memory: each reads /proc
_CACHE_SHARE = 1 / 6  # of the memory, that solvers may keep between requests: more saves planning again
_SMALL_SHARE, _MOST_SMALL_MB = 1 / 8, 512.0  # kept for small requests, and so lost to the largest
_EXCESS, _EXCESS_MB = 1.5, 512.0  # the model and the answer come on top of a budget, so only this much is a fault


class Need(NamedTuple):
    lane: Lane  # "express" takes an ordinary direct turn where there is one
    memory_mb: float | None = None  # None takes the default budget, or less if little is free
    expected_seconds: float = math.inf

    @property
    def shares(self) -> bool:
        return 2 * self.expected_seconds <= SHARED_SECONDS


@dataclass(eq=False, slots=True)
class Lease:
    pool: "Pool"
    solver: Solver
    need: Need
    lane: Lane
    memory_mb: float
    threads: int
    since: float
    holders: int = 1

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.pool.release(self)

    def has_room_for(self, need: Need) -> bool:
        return (
            self.need.shares
            and self.need.memory_mb == need.memory_mb
            and (self.holders + 1) * need.expected_seconds <= SHARED_SECONDS
            and time.monotonic() < self.since + _OPEN_SECONDS
            and self.solver.alive
        )


def overloaded() -> Problem:
    return Problem("overloaded", "No solver came free in time. Try again, or send it as a job (Prefer: respond-async).")


class Pool:
    def __init__(self, settings: Settings, scratch: Scratch, serves_requests: bool) -> None:
        self._precompiled = settings.precompile
        self._cores = machine.cores()
        self._width: dict[Lane, int] = {
            "job": settings.workers * settings.run_jobs,
            "direct": settings.workers * serves_requests,
            "express": int(serves_requests),
        }
        self._crew = Crew(sum(self._width.values()), settings.memory_mb * _CACHE_SHARE, scratch, self._serve_waiting)
        self._memory_mb = settings.memory_mb
        # Neither one request nor all the jobs together can take the memory that small requests need.
        self.largest_mb = self._memory_mb - min(self._memory_mb * _SMALL_SHARE, _MOST_SMALL_MB) * serves_requests
        self._leases: list[Lease] = []
        self._taken: Counter[Lane] = Counter()
        self._waiting: deque[tuple[Need, asyncio.Future[Lease]]] = deque()
        self._closing_time = math.inf
        self.ready = asyncio.Event()
        metrics.solvers_busy.set_function(lambda: len(self._leases))
        metrics.solvers_awaited.set_function(lambda: len(self._waiting))

    async def run(self) -> None:
        """Starts the processes, and then keeps them alive and within their limits until it is cancelled."""
        try:
            await self._crew.start(self._precompiled)
            self.ready.set()
            await asyncio.gather(self._crew.keep_full(), self._enforce_limits())
        finally:
            self._crew.dismiss()

    async def acquire(self, need: Need, patience: float) -> Lease:
        """Whoever is still waiting cannot use what is free, so a newcomer may try at once."""
        if lease := self._grant(need):
            return lease
        if len(self._waiting) >= _MOST_WAITING or patience <= 0:
            raise overloaded()
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[Lease] = loop.create_future()
        self._waiting.append(entry := (need, turn))
        timer = loop.call_later(patience, lambda: None if turn.done() else turn.set_exception(overloaded()))
        try:
            return await turn
        except BaseException:
            if entry in self._waiting:
                self._waiting.remove(entry)
            elif not turn.cancelled() and turn.exception() is None:
                self.release(turn.result())
            raise
        finally:
            timer.cancel()

    async def chore(self, need: Need, task: Callable[..., T], *arguments: Any) -> T:
        """Work that has no budget. If its solver turns out to have died before beginning it, it goes to another."""
        while True:
            with await self.acquire(need, CHORE_PATIENCE_SECONDS) as lease:
                try:
                    return await lease.solver.call(task, *arguments, seconds=CHORE_SECONDS)
                except SolverLost as lost:
                    if lost.reason != "unstarted":
                        raise

    def resize(self, lease: Lease, memory_mb: float | None) -> bool:
        """For a request whose budget was not known until a solver had read it. False if it must ask again."""
        if lease.lane == "express":
            return False
        lease.memory_mb = 0.0
        lease.memory_mb = self._memory_for(Need(lease.lane, memory_mb))
        return lease.memory_mb > 0

    def release(self, lease: Lease) -> None:
        lease.holders -= 1
        if not lease.holders:
            self._leases.remove(lease)
            self._taken[lease.lane] -= 1
            self._crew.take_back(lease.solver)
            self._serve_waiting()

    def hurry_after(self, seconds: float) -> None:
        """From then on, direct requests answer with what they have."""
        self._closing_time = time.monotonic() + seconds

    def _serve_waiting(self) -> None:
        waiting, self._waiting = self._waiting, deque()
        unmet = set()  # so that a long queue costs few tries
        for need, turn in waiting:
            if need in unmet or turn.done():
                self._waiting.append((need, turn))
            elif lease := self._grant(need):
                turn.set_result(lease)
            else:
                unmet.add(need)
                self._waiting.append((need, turn))

    def _grant(self, need: Need) -> Lease | None:
        if need.shares:
            for lease in self._leases:
                if lease.has_room_for(need):
                    lease.holders += 1
                    return lease
        lane = need.lane
        if lane == "express" and self._taken["direct"] < self._width["direct"]:
            lane = "direct"
        if self._taken[lane] >= self._width[lane] or not (memory_mb := self._memory_for(need)):
            return None
        if (solver := self._crew.lend()) is None:
            return None
        self._leases.append(lease := Lease(self, solver, need, lane, memory_mb, self._threads(need), time.monotonic()))
        self._taken[lane] += 1
        return lease

    def _threads(self, need: Need) -> int:
        """A solve keeps its threads to its end, so it shares the cores only with work that may last as long."""
        if need.shares:
            return 1
        rivals = self._taken["job"] if need.lane == "job" else sum(not lease.need.shares for lease in self._leases)
        return max(1, self._cores // (rivals + 1))

    def _memory_for(self, need: Need) -> float:
        """Zero if it must wait."""
        free = self._memory_mb - sum(lease.memory_mb for lease in self._leases)
        if need.lane == "job":
            free = min(free, self.largest_mb - sum(lease.memory_mb for lease in self._leases if lease.lane == "job"))
        if need.memory_mb is None:
            return min(Budget.memory_mb, free / 2) if free >= 2 * _LEAST_MB else 0.0
        wanted = min(need.memory_mb, self.largest_mb)
        return wanted if wanted <= free else 0.0

    async def _enforce_limits(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            now = time.monotonic()
            express_is_awaited = any(need.lane == "express" for need, _ in self._waiting)
            for lease in [lease for lease in self._leases if now > lease.since + _WATCH_SECONDS]:
                solver = lease.solver
                if (now > self._closing_time and lease.lane != "job") or (
                    express_is_awaited and lease.lane == "express"
                ):
                    solver.cancel()
                if self._precompiled and now > solver.deadline:  # or it may only be compiling
                    solver.kill("time")
                elif solver.resident_mb() > solver.resting_mb + _EXCESS * lease.memory_mb + _EXCESS_MB:
                    solver.kill("memory")
