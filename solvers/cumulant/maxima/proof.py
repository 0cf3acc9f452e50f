"""Prove that no state is better than the best one, or find one that is.

Each level eliminates larger buckets than the last, which tightens the bound of soft arc consistency, which drops rows,
which makes more buckets small. Branch and bound then searches the level that it does best on. Its ceiling rises by
steps, as in iterative deepening, so that each finished search is an upper bound and none needs a good first state.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from cumulant.maxima.consistency import Consistency
from cumulant.maxima.depth_first import EXHAUSTED, FOUND, FULL, DepthFirst
from cumulant.maxima.dominance import undominated
from cumulant.maxima.elimination import Round, eliminate
from cumulant.maxima.network import Network, Scale
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Bools, Ints, Longs, clock
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Allowance, Step, Steps

METHOD = "branch_and_bound"
_FIRST_ROWS, _ROWS_GROWTH, _MOST_ROWS = (
    16,
    8,
    2**19,
)  # of a bucket: finer levels stop sooner, and there are more of them
_WORK_A_STEP = 3_000_000
_STALLED = 0.03  # of the gap, gained in the later half of a level's sweeps
_ASCENT_WORK, _LEAST_SWEEPS = 40_000_000, 8  # the most for one ascent, unless that is too few sweeps
_FIRST_RISE = 1 / 16  # of the gap
_SEARCH_GROWTH = 4.0  # of the work from one ceiling to the next: less gives more bounds on the way, and repeats more
_BYTES_A_ROW, _BYTES_A_SLOT = 110, 200
_WORKING_MEMORY = 0.3  # the share for joins, or for the stack of a search
_LEAST_PASSES = 10
_TRIAL = 1.5  # times a level's own time, that it is searched for: more delays the levels that a lattice needs
_LOYALTY = 3.0  # by which the best level's time grows for each that fails to beat it


class Record(Protocol):
    graph: Graph
    value: float  # the log-weight to beat

    def offer(self, other: Ints) -> None: ...


@dataclass(eq=False)
class _Level:
    network: Network
    rounds: tuple[Round, ...]
    search: DepthFirst
    reached: int  # no state costs less
    rise: float
    work: int = 0  # of the last search that finished


class Proof:
    """Its steps have upper bounds, and it offers the states that it finds to `best`."""

    def __init__(self, best: Record, allowance: Allowance) -> None:
        self._best, self._allowance, graph = best, allowance, best.graph
        self.is_done, self.upper = False, math.inf  # once done, no state is better than `best`
        self._rounds: list[Round] = []
        self.memory = 0.0  # the most that it has held
        self.fits = self._fits(np.diff(graph.entry_start), graph.arity, 0)

    def _fits(self, rows: Longs, arity: NDArray, held: float) -> bool:
        """Whether there is room for two networks of this size, an ascent and a search, and time for many passes."""
        cells, slots = float(rows @ arity), float(arity.sum() + len(self._best.graph.unary))
        size = (_BYTES_A_ROW * float(rows.sum()) + 8 * cells + _BYTES_A_SLOT * slots + held) / (1 - _WORKING_MEMORY)
        seconds = _LEAST_PASSES * (costs.GATHERED_ENTRY * cells + costs.NUMPY_ENTRY * slots)
        fits = size <= self._allowance.memory and seconds <= self._allowance.seconds_left()
        self.memory = max(self.memory, size * fits)
        return fits

    def run(self) -> Steps:
        best = self._best
        is_alive = (yield from as_steps(self._candidates(), METHOD)) if self.fits else np.empty(0, np.bool_)
        while self.fits and not self.is_done:
            self._scale, self._rounds = Scale(best.graph, best.value), []
            self._floor, self._network = 0, self._scale.network(self._ceiling, is_alive)
            yield Step(METHOD)
            yield from self._climb_levels()
            if not self._is_closed:
                return
            # A first state that broke a huge penalty leaves the costs too coarse to tell the best states apart.
            is_done = self._scale.coarseness < 4 * Scale(best.graph, best.value).coarseness or self._scale.is_fine(
                best.value
            )
            step, self.is_done = self._bound(self._floor), is_done
            yield step

    def _candidates(self) -> Pausing[Bools]:
        return undominated(self._best.graph)

    @property
    def _working(self) -> float:
        return _WORKING_MEMORY * self._allowance.memory

    @property
    def _ceiling(self) -> int:
        return self._scale.ceiling(self._best.value)

    @property
    def _is_closed(self) -> bool:
        return self._floor >= self._ceiling

    def _bound(self, floor: int) -> Step:
        """Rows were dropped at the ceiling, so that nothing is known above it."""
        self._floor = max(self._floor, min(floor, self._ceiling))
        self.upper = min(self.upper, self._scale.upper(self._floor))
        return Step(METHOD, upper=self.upper, iterations=len(self._rounds))

    def _climb_levels(self) -> Steps:
        """A new level and the best so far each search for longer than the new one took to make."""
        most_rows, leader, misses = 0, None, 0
        while most_rows <= _MOST_ROWS and self._has_room() and not self._is_closed:
            began, before, self._has_overlaps = clock(), self._network.labels.sum(), most_rows > 0
            yield from self._tighten(most_rows)
            is_new = most_rows <= _FIRST_ROWS or self._network.labels.sum() < before
            most_rows = max(_FIRST_ROWS, most_rows * _ROWS_GROWTH)
            if is_new and not self._is_closed and self._has_room():
                level, seconds = self._level(), _TRIAL * (clock() - began)
                yield from self._search(level, seconds)
                if leader is not None:
                    yield from self._search(leader, seconds * _LOYALTY**misses)
                leader, misses = (leader, misses + 1) if leader and leader.reached >= level.reached else (level, 0)
                del level
        if leader is not None:
            yield from self._search(leader, math.inf)

    def _has_room(self) -> bool:
        tables = self._network.tables
        return self._fits(tables.sizes, np.diff(tables.scope_start), sum(each.memory for each in self._rounds))

    def _tighten(self, most_rows: int) -> Steps:
        """Eliminate and ascend in turn, for as long as the ascent drops most of the rows."""
        rows = math.inf
        while self._network.rows < rows / 2 and not self._is_closed:
            yield from self._eliminate(most_rows)
            rows = self._network.rows
            if self._is_closed or not self._has_room():
                return
            yield from self._ascend()
        if not self._is_closed:
            self._offer(self._network.decoded(self._ceiling), self._rounds)
            yield from self._eliminate(0)

    def _eliminate(self, most_rows: int) -> Steps:
        is_tried = np.full(len(self._network.labels), not most_rows)
        while True:
            self._network, back = eliminate(self._network, self._ceiling, most_rows, is_tried, self._working)
            self._rounds.append(back)
            is_solved = self._network.floor < self._ceiling and (self._network.labels == 1).all()
            if is_solved:
                yield from self._take(np.zeros(len(is_tried), np.int32), self._network.floor, self._rounds)
            yield self._bound(self._ceiling if is_solved else self._network.floor)
            if self._is_closed or not len(back.choices.sizes) or not self._has_room():
                return

    def _ascend(self) -> Steps:
        at, rows = Consistency(self._network, self._ceiling, self._has_overlaps), self._network.rows
        floors, work = [at.floor], 1
        while not self._is_closed and (at.work < _ASCENT_WORK or len(floors) <= _LEAST_SWEEPS // 2):
            yield Step(METHOD)
            at.sweep(self._ceiling, work)
            floors, work = [*floors, at.floor], min(at.work // 3, _WORK_A_STEP)
            yield self._bound(at.floor)
            gain = floors[-1] - floors[max(len(floors) - 4, 0)]
            if gain <= _STALLED * (self._ceiling - at.floor) or at.costs.sizes.sum() < rows / 4:
                break
        self._network = at.network()

    def _level(self) -> _Level:
        network = self._network
        rise = _FIRST_RISE * (self._ceiling - network.floor)
        search = DepthFirst(network, self._ceiling, self._has_overlaps, self._working)
        search.restart(network.floor + math.ceil(rise))
        return _Level(network, tuple(self._rounds), search, network.floor, rise)

    def _search(self, level: _Level, seconds: float) -> Steps:
        end, search = clock() + seconds, level.search
        while clock() < end and not self._is_closed:
            outcome = search.advance(self._ceiling, int(min(_WORK_A_STEP, seconds / costs.GATHERED_ENTRY + 1)))
            if outcome == FULL:
                return
            if outcome == FOUND:
                yield from self._take(search.state, search.cost, level.rounds)
            if outcome == EXHAUSTED:
                growth = max(search.work / level.work, 1.01) if level.work else 1.01
                level.rise *= min(max(math.log(_SEARCH_GROWTH) / math.log(growth), 0.5), 2.0)
                level.reached, level.work = search.ceiling, search.work
                is_near = level.reached + 1.5 * level.rise >= self._ceiling
                search.restart(self._ceiling if is_near else level.reached + math.ceil(level.rise))
            yield self._bound(level.reached) if outcome in (FOUND, EXHAUSTED) else Step(METHOD)

    def _take(self, state: Ints, cost: int, rounds: Sequence[Round]) -> Steps:
        """A state of the network after these rounds, which the search will not come back to."""
        self._offer(state, rounds)
        yield Step(METHOD)

    def _offer(self, state: Ints, rounds: Sequence[Round]) -> None:
        for back in reversed(rounds):
            state = back.lift(state)[0]
        self._best.offer(state)
