"""Long work as a generator that pauses every few tens of milliseconds and then returns its result."""

import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from typing import TypeVar

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import in_parallel
from cumulant.solving.steps import Step

T = TypeVar("T")
Pausing = Generator[None, None, T]

BARE_STEP_SECONDS = 0.002  # the least between two: on a small model, a step costs more than the work between pauses
_ASIDE_SECONDS = 0.02
_thread = threading.local()  # so that many short pieces of work in a row still add up to a step


def finish(work: Pausing[T]) -> T:
    """Run `work` without pausing."""
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value


def while_patient(work: Pausing[T], patient: Callable[[], bool]) -> Pausing[T | None]:
    """`work`, dropped at the first pause where patience has run out."""
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value
        if not patient():
            return None
        yield


def side_by_side(works: list[Pausing[T]]) -> Pausing[list[T]]:
    """Each of `works` on a thread of its own. They pause together."""
    results: dict[int, T] = {}

    def advance(index: int) -> None:
        try:
            if index not in results:
                next(works[index])
        except StopIteration as end:
            results[index] = end.value

    while in_parallel(advance, len(works)) and len(results) < len(works):
        yield
    return [results[index] for index in range(len(works))]


def is_large(graph: Graph) -> bool:
    """Whether one pass over the graph takes a noticeable time."""
    return len(graph.scopes) > 50_000


def pause_if_large(graph: Graph) -> Pausing[None]:
    """Between two passes over a graph."""
    if is_large(graph):
        yield


def as_steps(work: Pausing[T], method: str = "exact") -> Generator[Step, None, T]:
    """`work`, with a bare step at a pause whenever one is due."""
    with closing(work):
        while True:
            try:
                next(work)
            except StopIteration as end:
                return end.value
            if time.perf_counter() >= getattr(_thread, "due", 0.0):
                yield Step(method)
                _thread.due = time.perf_counter() + BARE_STEP_SECONDS


def aside(call: Callable[[], T]) -> Pausing[T]:
    """A library's call that cannot pause, on a thread of its own. It runs to its end, so it must be short."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(call)
    pool.shutdown(wait=False)
    while not wait([future], _ASIDE_SECONDS).done:
        yield
    return future.result()
