"""Several solvers on a few threads. A free thread goes to the solver that is furthest behind its share of the time."""

import copy
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cumulant.model.graph import Beliefs
from cumulant.numerics.kernels import clock
from cumulant.solving.steps import Step, Steps

_SLICE = 0.005  # seconds that a solver keeps its thread for, unless it has news
_POLL = 0.02


@dataclass(eq=False)
class Runner:
    steps: Steps
    share: Callable[[], float]
    is_kept: bool = False  # left open at the end, to go on in another race
    has_ended: bool = False
    service: float = 0.0  # its seconds, each divided by its share at the time
    _running: threading.Lock = field(default_factory=threading.Lock)
    _turnstile: threading.Lock = field(default_factory=threading.Lock)  # so that a reader is not overtaken for ever

    def advance(self) -> Step | None:
        """None once the solver has ended. The step's beliefs may be read while the race goes on."""
        with self._turnstile:
            self._running.acquire()
        try:
            step = self._advance()
        finally:
            self._running.release()
        if step is None or step.beliefs is None:
            return step
        return replace(step, beliefs=partial(self._read, step.beliefs))

    def _read(self, beliefs: Callable[[], Beliefs]) -> Beliefs:
        with self._turnstile, self._running:
            return copy.deepcopy(beliefs())

    def _advance(self) -> Step | None:
        started, step = clock(), None
        for step in self.steps:
            if step.has_news or step.warnings or clock() - started > _SLICE:
                break
        else:
            self.has_ended = True
            return None
        seconds = clock() - started
        self.service += seconds / self.share()
        return replace(step, seconds=seconds)


def race(runners: Sequence[Runner], threads: int) -> Steps:
    """Every runner's steps as they come. Closing this waits for the steps in hand, so that their beliefs are whole."""
    waiting, lock, stopping = list(runners), threading.Lock(), threading.Event()
    news: queue.SimpleQueue[Step | BaseException | None] = queue.SimpleQueue()

    def work() -> None:
        runner = None
        try:
            while not stopping.is_set():
                with lock:
                    waiting.extend([runner] if runner else [])
                    if not waiting:
                        return
                    runner = min(waiting, key=lambda each: each.service)
                    waiting.remove(runner)
                if (step := runner.advance()) is None:
                    runner = None
                else:
                    news.put(step)
        except BaseException as error:
            news.put(error)
        finally:
            news.put(None)

    workers = [threading.Thread(target=work, daemon=True) for _ in range(min(threads, len(runners)))]
    for worker in workers:
        worker.start()
    try:
        working = len(workers)
        while working:
            try:
                item = news.get(timeout=_POLL)
            except queue.Empty:
                item = Step("auto", seconds=0.0)
            if isinstance(item, BaseException):
                raise item
            if item is None:
                working -= 1
            else:
                yield item
    finally:
        stopping.set()
        for worker in workers:
            worker.join()
        for runner in runners:
            if not runner.is_kept:
                runner.steps.close()
