"""The order in which a tree's tables are computed, and where in one block of memory each is kept."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from cumulant.exact.contraction.products import ADJOINT, DRAW, VALUE
from cumulant.exact.contraction.tiles import LINEAR, LOG_MAX
from cumulant.exact.contraction.tree import Tree
from cumulant.numerics.kernels import Bools, Floats, Ints, LongRows, Longs, Out, kernel
from cumulant.solving import costs

Wants = Literal["log_z", "beliefs", "factor_beliefs", "draws"]

_HOPELESS = 2.0**50  # entries: too many to give addresses to
_SMALL = 16  # a table this small never gives its place to another
_DRAWN_TOGETHER = 1 << 15  # entries of small components: fewer calls from Python, against tables that wait
_THREAD_GAIN = 0.8  # of each further thread, on products large enough to share
SHARED_COST = 400_000.0


@dataclass(frozen=True, eq=False)
class Schedule:
    """`program` has a row (task, node, address) for each instruction. The leaves' adjoints start at address 0."""

    tree: Tree
    wants: Wants
    program: LongRows
    entries: float  # of the block of memory
    _stretches: dict[int, list[tuple[int, int, float]]] = field(default_factory=dict)

    @cached_property
    def products(self) -> Longs:
        """The product that each instruction works on."""
        tasks, nodes = self.program[:, 0], self.program[:, 1]
        above = self.tree.parent[nodes]
        return np.where((tasks == ADJOINT) & (above >= 0), above, nodes) - (self.tree.one + 1)

    def costs(self, mode: int) -> Floats:
        """Of each instruction."""
        tree = self.tree
        each = (
            tree.costs
            if mode == LINEAR
            else costs.CALL + tree.work * (costs.LOG_MAX if mode == LOG_MAX else costs.LOG_SUM)
        )
        return np.where(self.program[:, 0] == DRAW, costs.CALL, each[self.products])

    @cached_property
    def terms(self) -> Floats:
        """In one sum of each instruction."""
        return self.tree.work[self.products] / self.tree.sizes[self.program[:, 1]]

    def stretches(self, mode: int, step_cost: float) -> list[tuple[int, int, float]]:
        """Runs (begin, end, cost) of instructions of about `step_cost`. One that is worth sharing stands alone."""
        if mode not in self._stretches:
            draws = self.program[:, 0] == DRAW
            each = self.costs(mode)
            total = np.concatenate([[0.0], np.cumsum(each)])
            alone = each > SHARED_COST
            breaks = (np.diff(total[1:] // step_cost) > 0) | alone[1:] | alone[:-1] | (draws[1:] != draws[:-1])
            bounds = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(each)] if len(each) else []
            self._stretches[mode] = [(begin, end, total[end] - total[begin]) for begin, end in pairwise(bounds)]
        return self._stretches[mode]

    @property
    def memory(self) -> float:
        """In bytes."""
        return 8 * self.entries + self.tree.overhead_bytes

    def cost(self, threads: int = 1, mode: int = LINEAR, runs: float = 1) -> float:
        each = self.costs(mode)
        shared = float(each[each > SHARED_COST].sum())
        one_run = each.sum() - shared + shared / (1 + _THREAD_GAIN * (threads - 1))
        return float(runs * (one_run + costs.RUN + costs.LEAF * self.tree.leaf_entries) + costs.FRESH * self.entries)

    def seconds(self, threads: int = 1, mode: int = LINEAR, runs: float = 1) -> float:
        return costs.seconds(self.cost(threads, mode, runs))


def make_schedule(tree: Tree, wants: Wants, memory: float = math.inf) -> Schedule:
    """If keeping every table for the backward pass would take more than `memory`, stretches are computed twice."""
    schedule = _with_cuts(tree, wants, np.zeros(len(tree.left), np.bool_))
    if wants == "log_z" or 8 * schedule.entries <= memory or not len(tree.left):
        return schedule
    sizes = tree.sizes[tree.one + 1 :]
    if sizes.max() <= _SMALL:  # none would give up its place
        return schedule
    inner_sizes = np.where(np.arange(len(tree.sizes)) > tree.one, tree.sizes, 0.0)
    waiting = np.cumsum(sizes - inner_sizes[tree.left] - inner_sizes[tree.right])
    # Checkpoints of size s, one for every stretch of √(s · total), take the least room (Griewank, 1992).
    shortest = math.sqrt(np.square(sizes / sizes.max()).sum()) * sizes.max()
    for stretch in sorted({max(memory / 16, 2 * shortest), 2 * shortest, shortest}, reverse=True):
        window = np.cumsum(sizes) // (stretch / 2)
        by_window = np.lexsort((waiting, window))
        lightest = by_window[np.flatnonzero(np.diff(window[by_window], prepend=-1))]
        cuts = np.zeros(len(sizes), np.bool_)
        cuts[lightest[window[lightest] % 2 == 1]] = True
        schedule = min(schedule, _with_cuts(tree, wants, cuts), key=lambda option: option.entries)
        if 8 * schedule.entries <= memory:
            break
    return schedule


def _with_cuts(tree: Tree, wants: Wants, cuts: Bools) -> Schedule:
    leaves = tree.one + 1
    first_wanted = {"beliefs": tree.factor_count, "factor_beliefs": 0}.get(wants, tree.one)
    program = np.empty((5 * len(tree.left) if wants != "log_z" else len(tree.left), 3), np.int64)
    backward = VALUE if wants == "log_z" else DRAW if wants == "draws" else ADJOINT
    turns = _turning_points(tree, _DRAWN_TOGETHER if backward == DRAW else 0)
    program = program[: _list(tree.left, tree.right, tree.parent, cuts, turns, backward, first_wanted, program)]
    if tree.sizes.sum() > _HOPELESS:
        return Schedule(tree, wants, program, float(tree.sizes.max() * (2 if wants == "log_z" else 4)))
    sizes = tree.sizes.astype(np.int64)
    places = np.full((len(sizes), 2), -1, np.int64)
    ends = np.cumsum(sizes[first_wanted : leaves - 1])
    places[first_wanted : leaves - 1, ADJOINT] = ends - sizes[first_wanted : leaves - 1]
    holes = np.empty((2 * len(sizes) + 2, 2), np.int64)
    top = _allocate(tree.left, tree.right, tree.parent, sizes, int(ends[-1:].sum()), places, holes, program)
    return Schedule(tree, wants, program, float(top))


def _turning_points(tree: Tree, entries: int) -> Bools:
    """The roots after which the backward pass runs. Components with about so many `entries` in all share one."""
    roots, turns = tree.roots - (tree.one + 1), np.zeros(len(tree.left), np.bool_)
    turns[roots] = True
    if entries and len(roots) > 1:
        turns[roots[:-1]] = np.diff(np.cumsum(tree.sizes[tree.one + 1 :].clip(max=entries))[roots] // entries) > 0
    return turns


@kernel
def _list(
    left: Ints, right: Ints, parent: Ints, cuts: Bools, turns: Bools, backward: int, first_wanted: int,
    program: Out[LongRows],
) -> int:  # fmt: skip
    """Up to each of `turns` forwards, then its stretches backwards. A stretch ends after each of `cuts`."""
    leaves, count, begin = len(parent) - len(left), 0, 0
    for root in range(len(left)):
        program[count, 0], program[count, 1] = VALUE, leaves + root
        count += 1
        if backward == VALUE or not turns[root]:
            continue
        if backward == ADJOINT:
            program[count, 0], program[count, 1] = ADJOINT, leaves + root
            count += 1
        for product in range(root, begin - 1, -1):
            if cuts[product] and product < root:
                first = product
                while first > begin and not cuts[first - 1]:
                    first -= 1
                for again in range(first, product):
                    if parent[leaves + again] <= leaves + product:
                        program[count, 0], program[count, 1] = VALUE, leaves + again
                        count += 1
            if backward == DRAW:
                program[count, 0], program[count, 1] = DRAW, leaves + product
                count += 1
                continue
            for side in range(2):
                child = left[product] if side else right[product]
                if child >= first_wanted and child != leaves - 1:
                    program[count, 0], program[count, 1] = ADJOINT, child
                    count += 1
        begin = root + 1
    return count


@kernel
def _allocate(
    left: Ints, right: Ints, parent: Ints, sizes: Longs, top: int, places: Out[LongRows], holes: Out[LongRows],
    program: Out[LongRows],
) -> int:  # fmt: skip
    """Going back in time, a table takes a place when it is last read and leaves it when it is written.

    `holes` lists the free (start, end) in order. A table takes the smallest that fits, or else extends the block.
    """
    leaves, hole_count = len(parent) - len(left), 0
    for step in range(len(program) - 1, -1, -1):
        task, node = program[step, 0], program[step, 1]
        above = parent[node] if task == ADJOINT else node
        for use in range(4):
            if (use == 0 and task == DRAW) or (use == 3 and task != ADJOINT) or (use > 1 and above < 0):
                continue
            if use == 0:
                table, kind = node, task
            elif use == 3:
                table, kind = above, ADJOINT
            else:
                table = node if above < 0 else left[above - leaves] if use == 1 else right[above - leaves]
                kind = VALUE
            if table < leaves or places[table, kind] >= 0:
                continue
            size, best = sizes[table] if sizes[table] <= _SMALL else (sizes[table] + 7) // 8 * 8, -1
            for hole in range(hole_count if size > _SMALL else 0):
                room = holes[hole, 1] - holes[hole, 0]
                if room >= size and (best < 0 or room < holes[best, 1] - holes[best, 0]):
                    best = hole
            if best < 0 and size > _SMALL and hole_count and holes[hole_count - 1, 1] == top:
                best = hole_count - 1
                top = holes[best, 1] = holes[best, 0] + size
            if best < 0:
                places[table, kind] = top
                top += size
            else:
                places[table, kind] = holes[best, 0]
                holes[best, 0] += size
        if task == DRAW:
            continue
        start = program[step, 2] = places[node, task]
        if node >= leaves:
            places[node, task] = -1
        if node >= leaves and sizes[node] > _SMALL:
            end, kept = start + (sizes[node] + 7) // 8 * 8, 0
            for hole in range(hole_count):
                if holes[hole, 1] == start:
                    start = holes[hole, 0]
                elif holes[hole, 0] == end:
                    end = holes[hole, 1]
                elif holes[hole, 0] < holes[hole, 1]:
                    holes[kept, 0], holes[kept, 1] = holes[hole, 0], holes[hole, 1]
                    kept += 1
            hole_count = kept + 1
            while kept and holes[kept - 1, 0] > start:
                holes[kept, 0], holes[kept, 1] = holes[kept - 1, 0], holes[kept - 1, 1]
                kept -= 1
            holes[kept, 0], holes[kept, 1] = start, end
    return top
