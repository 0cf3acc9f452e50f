"""Keeps a fixed number of solver processes alive."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

import psutil
import structlog

from cumulant_service.http.payloads import Scratch
from cumulant_service.pool import launch
from cumulant_service.pool.solver import Solver
from cumulant_service.process.settings import CannotStart

_MOST_KEPT_MB = 768.0  # of caches and fragments, past which an idle process is replaced
_LEAST_KEPT_MB = 32.0  # which any may hold
_LOADING_SECONDS = 3.0  # enough to load cached kernels: less would start compilers for nothing
_START_TRIES = 3
_ROUND_SECONDS = 0.25  # between looks at the idle processes

log = structlog.get_logger()


class Crew:
    def __init__(self, size: int, kept_mb: float, scratch: Scratch, on_arrival: Callable[[], None]) -> None:
        """`kept_mb` is what all the processes together may hold on to between requests."""
        self._size, self._kept_mb, self._scratch, self._on_arrival = size, kept_mb, scratch, on_arrival
        self._idle: list[Solver] = []
        self._lent: set[Solver] = set()
        self._lost_one = asyncio.Event()

    def lend(self) -> Solver | None:
        """The process used last, as it has the warmest caches."""
        while self._idle:
            if (solver := self._idle.pop()).alive:
                self._lent.add(solver)
                return solver
            self._lost_one.set()
        return None

    def take_back(self, solver: Solver) -> None:
        """One that is still at work is killed, so that nothing of that work reaches its next holder."""
        self._lent.remove(solver)
        if solver.busy:
            solver.kill("abandoned")
        if solver.alive:
            self._idle.append(solver)
        else:
            self._lost_one.set()

    async def start(self, compiles: bool) -> None:
        """A template that is slow to start must be compiling, and then gets help on the other cores."""
        compilers = []

        def share_the_compiling() -> None:
            if compiles:
                log.info("loading kernels; a first start compiles them")
                compilers.extend(launch.start_compilers())

        timer = asyncio.get_running_loop().call_later(_LOADING_SECONDS, share_the_compiling)
        try:
            for _ in range(_START_TRIES):
                if await self._fill():
                    return
            raise CannotStart("The solver processes do not start. The cause should be printed above.")
        finally:
            timer.cancel()
            for compiler in compilers:
                compiler.kill()

    async def keep_full(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._lost_one.wait(), _ROUND_SECONDS)
            self._lost_one.clear()
            self._retire_the_bloated()
            self._idle = [solver for solver in self._idle if solver.alive]
            await self._fill()

    def _retire_the_bloated(self) -> None:
        for solver in self._idle:
            solver.resting_mb = solver.resident_mb()
            if not all(map(os.path.exists, solver.mapped)):  # or the disk would not get a deleted model's room back
                solver.kill("retired")
        room = self._kept_mb - sum(solver.kept_mb for solver in self._lent)
        for solver in sorted(self._idle, key=lambda solver: solver.kept_mb):
            if solver.kept_mb > min(max(room, _LEAST_KEPT_MB), _MOST_KEPT_MB):
                solver.kill("retired")
            else:
                room -= solver.kept_mb

    def dismiss(self) -> None:
        for solver in [*self._idle, *self._lent]:
            solver.kill("retired")

    async def _fill(self) -> bool:
        while len(self._idle) + len(self._lent) < self._size:
            try:
                solver = await Solver.start(self._scratch)
            except (OSError, EOFError, psutil.Error) as error:
                log.warning("could not start a solver", error=repr(error))
                return False
            self._idle.insert(0, solver)
            self._on_arrival()
        return True
