"""One pass of a schedule over a graph's weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cumulant.errors import TooLarge
from cumulant.exact.contraction import products, tiles
from cumulant.exact.contraction.products import DRAW, FINISH, HIGH, LOW, SHIFT, VALUE, WHOLE
from cumulant.exact.contraction.schedule import SHARED_COST, Schedule
from cumulant.exact.contraction.tiles import LINEAR, LOG_MAX, LOG_SUM
from cumulant.exact.contraction.tree import leaf_start
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Bytes, FloatRows, Floats, Ints, LongRows, Longs, Out, in_parallel, kernel
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing

_TOUCHED = 1 << 21  # entries
_PRIVATE = 1 << 16  # threads split the sums of a result this small, each into a copy of its own
_LINEAR_SPREAD = 1200.0  # the widest range of log-weights that one table can hold as weights
_COMBINE = {LINEAR: np.add, LOG_SUM: np.logaddexp, LOG_MAX: np.maximum}
Draw = Callable[[Longs], Pausing[None]]  # carries out the DRAW instructions for these nodes
THREAD_BYTES = 8 * _PRIVATE + tiles.WORKSPACE_BYTES


@dataclass(frozen=True)
class Outcome:
    """`log_z` is right to within `margin`. There are no beliefs where Z = 0."""

    log_z: float
    margin: float
    beliefs: Beliefs | None


def sum_steps(schedule: Schedule, graph: Graph, threads: int = 1, arena: Floats | None = None) -> Pausing[Outcome]:
    """As weights where their range allows, which is many times faster, and otherwise as logs."""
    engine = Engine(schedule, graph, threads, arena)
    if not (yield from engine.attempt(linear=True)):
        yield from engine.attempt(linear=False)
    return engine.outcome()


class Engine:
    """The block of memory holds the schedule's tables, then the leaves, then each thread's share of a sum."""

    def __init__(self, schedule: Schedule, graph: Graph, threads: int = 1, arena: Floats | None = None) -> None:
        self.schedule, self.tree, self.graph, self.threads = schedule, schedule.tree, graph, threads
        self.leaf_start = leaf_start(graph)
        if self.tree.sizes.max() >= 2**31:
            raise TooLarge("An elimination cannot use a table of over 2^31 entries.")
        self.shares_tables = self.leaf_start is graph.table_start and bool((graph.weights == graph.weights[:1]).all())
        self.leaves_at = int(schedule.entries)
        self.unary_at = self.leaves_at + int(self.leaf_start[-1])
        self.one_at = self.unary_at + len(graph.unary)
        size = self.one_at + 8 + threads * _PRIVATE
        self.arena = np.empty(size) if arena is None or len(arena) < size else arena
        self.untouched = self.arena[: 0 if self.arena is arena else size]
        nodes = len(self.tree.sizes)
        self.places, self.scales = np.empty((nodes, 2), np.int64), np.zeros((nodes, 4))
        self.root_values = np.empty(len(self.tree.left))

    def attempt(self, linear: bool, modes: Bytes | None = None, draw: Draw | None = None) -> Pausing[bool]:
        """Run the schedule. False if the weights' range is too wide for `linear`."""
        yield from self._touch()
        return self._load(linear, modes) and (yield from self._steps(draw)) and self._lost_nothing()

    def _touch(self) -> Pausing[None]:
        """New memory can take seconds a gigabyte to fetch, so it is fetched between pauses and on every thread."""
        while len(self.untouched) > 2 * _TOUCHED:
            in_parallel(lambda thread: self.untouched[thread * _TOUCHED :][:_TOUCHED:512].fill(0.0), self.threads)
            self.untouched = self.untouched[self.threads * _TOUCHED :]
            yield

    def _load(self, linear: bool, modes: Bytes | None) -> bool:
        """Write the leaves. False if they cannot be held as weights."""
        self.linear, self.cutoff = linear, math.inf
        self.modes = np.full(len(self.tree.left), LINEAR if linear else LOG_SUM, np.uint8) if modes is None else modes
        self.tables = products.Tables(self.modes, self.places, self.scales, self.root_values, self.arena)
        if self._write_leaves() > _LINEAR_SPREAD and linear:
            # Penalties that stand in for "impossible" become zeros. `_lost_nothing` checks that they did not matter.
            self.cutoff = 4 * self.magnitude + _LINEAR_SPREAD
            if self._write_leaves() > _LINEAR_SPREAD:
                return False
        self.arena[self.one_at] = 0.0
        if linear:
            leaves = self.arena[self.leaves_at : self.one_at + 1]
            np.exp(leaves, out=leaves)
        return True

    def _write_leaves(self) -> float:
        graph, factor_count = self.graph, self.graph.factor_count
        self.centres = np.zeros(self.tree.one)
        slots = graph.table_of if self.shares_tables else np.arange(factor_count, dtype=np.int32)
        each, states_at = np.arange(graph.variable_count, dtype=np.int32), graph.state_start
        spread, self.magnitude = 0.0, abs(graph.constant) + self.tree.log_states + self.tree.one
        factors = graph.tables, graph.table_start, graph.table_of, graph.weights
        for first, at, slot_of, slot_start, source in (
            (0, self.leaves_at, slots, self.leaf_start, factors),
            (factor_count, self.unary_at, each, states_at, (graph.unary, states_at, each, np.ones(len(each)))),
        ):
            writer = np.full(len(slot_start), -1, np.int32)
            leaves = _Leaves(writer, self.places[first:], self.scales[first:], self.centres[first:], self.arena, at)
            widest, peaks = _centre(*source, slot_of, slot_start, self.linear, self.cutoff, leaves)
            spread, self.magnitude = max(spread, widest), self.magnitude + peaks
        self.places[self.tree.one, VALUE] = self.one_at
        return spread

    def _steps(self, draw: Draw | None) -> Pausing[bool]:
        program, unpaused = self.schedule.program, 0.0
        for begin, end, cost in self.schedule.stretches(int(self.modes.min(initial=LOG_MAX)), costs.STEP):
            if program[begin, 0] == DRAW and draw is not None:
                yield from draw(program[begin:end, 1])
            elif end == begin + 1 and cost > (SHARED_COST if self.threads > 1 else costs.STEP):
                yield from self._in_pieces(begin, cost)
                if not self._run(program[begin:end], FINISH, 1):
                    return False
            elif not self._run(program[begin:end], WHOLE, 1):
                return False
            unpaused += cost
            if unpaused > costs.STEP / 2:
                unpaused = 0.0
                yield
        return True

    def _in_pieces(self, step: int, cost: float) -> Pausing[None]:
        _, node, at = self.schedule.program[step].tolist()
        size, mode = int(self.tree.sizes[node]), int(self.modes[self.schedule.products[step]])
        rounds = math.ceil(cost / (costs.STEP * self.threads))
        pieces, private = rounds * self.threads, size <= _PRIVATE
        instructions = np.repeat(self.schedule.program[step : step + 1], self.threads, axis=0)
        if private:
            instructions[:, 2] = [self.one_at + 8 + thread * _PRIVATE for thread in range(self.threads)]
            copies = [self.arena[place : place + size] for place in instructions[:, 2]]
            for copy in copies:
                copy.fill(0.0 if self.linear else -np.inf)
        for turn in range(rounds):
            if turn:
                yield

            def work(thread: int, turn: int = turn) -> bool:
                piece = thread * rounds + turn
                return self._run(instructions[thread : thread + 1], piece, -pieces if private else pieces)

            in_parallel(work, self.threads)
        if private:
            _COMBINE[mode].reduce(copies, axis=0, out=self.arena[at : at + size])

    def _run(self, program: LongRows, piece: int, pieces: int) -> bool:
        return products.run(program, piece, pieces, self.tree.wiring, self.tables, tiles.workspace())

    def _lost_nothing(self) -> bool:
        """Whether the states cut off, which weigh at most exp(magnitude - cutoff) in all, are lost in rounding."""
        return self.cutoff == math.inf or bool(self._components().min(initial=0) > self.magnitude - self.cutoff + 80)

    def _components(self) -> Floats:
        tree = self.tree
        totals = self.root_values[tree.roots - (tree.one + 1)]
        if self.linear:
            totals = np.log(totals, out=np.full(len(totals), -np.inf), where=totals > 0)
        sums = np.zeros((len(totals), 2))
        _add_up(tree.component, self.centres, self.scales, math.log(2) if self.linear else 1.0, sums)
        return totals + (sums[:, 0] + sums[:, 1])

    def outcome(self) -> Outcome:
        tree, components = self.tree, self._components()
        log_z = math.fsum([self.graph.constant, *components.tolist()])
        size = float(np.abs(components[components > -np.inf]).sum())
        # All terms are positive, so each product adds a relative error of one rounding for each term of its sums.
        terms = self.schedule.terms
        margin = rounding.EPSILON * (float(terms.sum()) + 2 * len(terms))
        if self.linear:  # each leaf's weight, centre and exponential; then adding up the centres and shifts
            scaling = np.abs(self.scales[:, SHIFT]).sum() + self.scales[: tree.one, HIGH].sum()
            margin += rounding.margin(self.magnitude + float(scaling), size, 8)
        else:  # a log-weight is rounded a few times in each product between its leaf and the root
            tiles = np.bincount(tree.component[self.schedule.program[:, 1]], np.ceil(terms / 8))
            margin += rounding.margin(self.magnitude, size, 8 + 4 * float(tiles.max(initial=0)))
        wanted = self.schedule.wants in ("beliefs", "factor_beliefs") and log_z > -math.inf
        return Outcome(log_z, margin, self._beliefs() if wanted else None)

    def _beliefs(self) -> Beliefs:
        graph, tables, begin = self.graph, None, 0
        if self.schedule.wants == "factor_beliefs":
            leaves = self.arena[self.leaves_at : self.unary_at]
            if self.shares_tables:
                leaves = replace(graph, tables=leaves, weights=np.ones(graph.factor_count)).entries()
            else:
                leaves = leaves.copy()
            begin = len(leaves)
            tables = self._normalised(leaves, self.arena[:begin], graph.entry_start)
        unary = self.arena[self.unary_at : self.one_at].copy()
        return Beliefs(self._normalised(unary, self.arena[begin : begin + len(unary)], graph.state_start), tables)

    def _normalised(self, leaves: Floats, adjoints: Floats, start: Longs) -> Floats:
        """It writes over `leaves`."""
        if self.linear:
            return ragged.normalise(np.multiply(leaves, adjoints, out=leaves), start)
        return ragged.softmax(np.add(leaves, adjoints, out=leaves), start)[0]


class _Leaves(NamedTuple):
    writer: Ints  # of each slot, which leaves may share
    places: LongRows
    scales: FloatRows
    centres: Floats
    arena: Floats
    at: int


@kernel
def _centre(
    values: Floats, start: Longs, rows: Ints, weights: Floats, slot_of: Ints, slot_start: Longs, linear: bool,
    cutoff: float, leaves: _Leaves,
) -> tuple[float, float]:  # fmt: skip
    """Write each leaf's logs, less their middle (or as logs, their peak). Returns the widest spread and Σ |peak|."""
    writer, places, scales, centres, arena, at = leaves
    widest, peaks = 0.0, 0.0
    for leaf in range(len(rows)):
        place, other = at + slot_start[slot_of[leaf]], writer[slot_of[leaf]]
        if other >= 0:
            centre, half = centres[other], scales[other, HIGH] * math.log(2)
            scales[leaf, HIGH], scales[leaf, LOW] = scales[other, HIGH], scales[other, LOW]
        else:
            writer[slot_of[leaf]] = leaf
            begin, size, peak = start[rows[leaf]], start[rows[leaf] + 1] - start[rows[leaf]], -np.inf
            for i in range(size):
                peak = max(peak, weights[leaf] * values[begin + i])
            least = peak = peak if peak > -np.inf else 0.0
            for i in range(size):
                value = weights[leaf] * values[begin + i]
                least = min(least, value if value - peak > -cutoff else peak)
            half = (peak - least) / 2 if linear else 0.0
            centre, widest = peak - half, max(widest, peak - least)
            for i in range(size):
                value = weights[leaf] * values[begin + i]
                arena[place + i] = value - peak + half if value >= least else -np.inf
            scales[leaf, HIGH], scales[leaf, LOW] = half / math.log(2), -half / math.log(2)
        places[leaf, VALUE], centres[leaf] = place, centre
        peaks += abs(centre + half)
    return widest, peaks


@kernel
def _add_up(component: Ints, centres: Floats, scales: FloatRows, unit: float, sums: Out[FloatRows]) -> None:
    """Each component's sum of what was taken out of its tables, and that sum's rounding error (Knuth's two-sum)."""
    for node in range(len(component)):
        term = centres[node] if node < len(centres) else unit * scales[node, SHIFT]
        if term != 0:
            before = sums[component[node], 0]
            total = sums[component[node], 0] = before + term
            sums[component[node], 1] += (before - (total - (total - before))) + (term - (total - before))
