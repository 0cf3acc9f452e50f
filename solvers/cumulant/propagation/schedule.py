"""The order of a sweep: batches of like factors, in rounds whose threads touch no variable in common."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, IntRows, Ints, Longs, Out, kernel
from cumulant.solving.pausing import Pausing, side_by_side

T = TypeVar("T")
R = TypeVar("R")

# Work is counted in rough nanoseconds.
_BATCH_WORK = 2e6  # more saves Python's calls, and delays a pause
_MOST_BATCH_WORK = 1e7  # allowed where less would leave lanes empty
_THREAD_WORK = 1.5e5  # less than this does not pay for waking a thread
_BATCH_FACTORS = 30_000  # so that NumPy's temporaries stay in the cache
_CACHED_VARIABLES = 2**18  # more are cut into ranges even for one thread
_FEWEST_ROWS = 8  # factors in one row see stale beliefs, so fewer rows fill more lanes but need more sweeps
_PAUSE_SECONDS = 0.025


@dataclass(frozen=True)
class Schedule(Generic[T]):
    """Rounds, each a list of batches for each thread."""

    rounds: list[list[list[T]]]

    def __iter__(self) -> Iterator[T]:
        return (batch for shares in self.rounds for share in shares for batch in share)

    def apply(self, work: Callable[[T], R], backward: bool = False) -> Pausing["Schedule[R]"]:
        direction = -1 if backward else 1

        def run(share: list[T]) -> Pausing[list[R]]:
            results, resumed = [], time.perf_counter()
            for batch in share[::direction]:
                if time.perf_counter() - resumed > _PAUSE_SECONDS:
                    yield
                    resumed = time.perf_counter()
                results.append(work(batch))
            return results

        done = []
        for shares in self.rounds[::direction]:
            done.append((yield from side_by_side([run(share) for share in shares])))
            yield
        return Schedule(done)


def plan(
    scope_start: Longs, scopes: Ints, variable_count: int, kinds: Ints, work: Floats, lanes: NDArray, threads: int
) -> Schedule[IntRows]:
    """Batches of factors of one kind, as [row, lane]. Each kind has its `work` for one factor and its most `lanes`.

    The variables are cut into ranges. Factors between ranges a and b go in round a XOR b, in which no other pair has
    either range. Factors over three ranges or more go last, on one thread.
    """
    total = sum(float(work.take(kinds[part]).sum()) for part in ragged.chunks(len(kinds)))
    threads = int(max(1, min(threads, total / _THREAD_WORK, 32)))
    is_whole = threads == 1 and variable_count < _CACHED_VARIABLES
    ranges = 1 if is_whole else 1 << (2 * max(threads, 2) - 1).bit_length()
    keys = np.empty(len(kinds), np.int32)
    _place(scope_start, scopes, kinds, len(work), ranges, ranges / max(variable_count, 1), keys)
    start, members = ragged.group_by(keys, (ranges + 1) * ranges * len(work))
    sizes = np.diff(start).reshape(ranges + 1, ranges, len(work))
    rounds = []
    for round_, counts in enumerate(sizes):
        loads = counts @ work
        shares: list[list[IntRows]] = [[] for _ in range(threads)]
        taken = np.zeros(threads if loads.sum() - loads.max() > _THREAD_WORK / 2 else 1)
        for group in np.argsort(-loads, kind="stable"):
            thread = int(taken.argmin())
            taken[thread] += loads[group]
            for kind in np.flatnonzero(counts[group]):
                key = (round_ * ranges + group) * len(work) + kind
                shares[thread] += _batches(members[start[key] : start[key + 1]], work[kind], int(lanes[kind]))
        rounds += [[share for share in shares if share]] if any(shares) else []
    return Schedule(rounds)


def _batches(factors: Ints, work: float, most_lanes: int) -> Iterator[IntRows]:
    """Each lane runs through its own stretch of the factors, so those in one row seldom share a variable."""
    most = int(max(1, min(_BATCH_WORK / work, _BATCH_FACTORS), min(_MOST_BATCH_WORK / work, most_lanes * _FEWEST_ROWS)))
    while len(factors):
        count = min(len(factors), most)
        lanes = min(most_lanes, max(1, count // _FEWEST_ROWS))
        lanes -= lanes % (32 if lanes >= 32 else 8 if lanes >= 8 else 1)
        rows = count // lanes
        yield factors[: rows * lanes].reshape(lanes, rows).T.copy()  # a view would keep all of `factors` alive
        factors = factors[rows * lanes :]


@kernel
def _place(
    scope_start: Longs, scopes: Ints, kinds: Ints, kind_count: int, ranges: int, density: float, keys: Out[Ints]
) -> None:
    for factor in range(len(keys)):
        one = other = int(scopes[scope_start[factor]] * density)
        spread = False
        for slot in range(scope_start[factor] + 1, scope_start[factor + 1]):
            here = int(scopes[slot] * density)
            spread |= (here != one) & (here != other) & (one != other)
            other = other if here == one else here
        group = ranges * ranges if spread else (one ^ other) * ranges + min(one, other)
        keys[factor] = group * kind_count + kinds[factor]
