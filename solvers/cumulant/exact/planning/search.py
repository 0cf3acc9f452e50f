"""The search for a cheap contraction, with effort in proportion to what it can save.

Effort is counted in the units of `costs`, not read from a clock, so a search can be repeated exactly.
"""

import functools
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cumulant.exact.contraction.engine import THREAD_BYTES
from cumulant.exact.contraction.schedule import Schedule, Wants, make_schedule
from cumulant.exact.contraction.tiles import LINEAR, LOG_MAX
from cumulant.exact.contraction.tree import Tree, leaf_entries, least_overhead_bytes, make_tree
from cumulant.exact.planning import annealing, orders
from cumulant.exact.planning.plan import Plan, make_plan
from cumulant.exact.planning.slicing import best_to_slice, slice_count, slices
from cumulant.model.graph import Graph
from cumulant.solving import costs
from cumulant.solving.budget import OWNER
from cumulant.solving.pausing import Pausing, pause_if_large, side_by_side

_EFFORT_SHARE = 0.3  # of the cost of the best contraction so far
_FRUITLESS_SHARE, _FRUITFUL = 0.1, 0.95  # the same since it last fell to this share, if it is well within reach
_SLICING_SHARE = 0.02  # likewise, to repair the tree after each sliced variable
_FIRST_SWEEPS = 40
_FIRST_BETAS, _BETA_AFTER_SLICING = (8.0, 3.0, 2.0, 5.0, 2.5), 6.0  # lower explores further, and needs more sweeps
# Doublings of the cost that more search could still undo. Higher gives up later on a tree that is out of reach.
_FIRST_GAIN, _LATER_GAIN, _GAIN_LOST_A_ROUND = 30.0, 16.0, 1.4
_SLOW_TREE = 1e9  # from which the spectral orders are a small part of the cost
_SPARSE_SLOTS, _MOST_SPECTRAL_SLOTS = 8, 50_000  # for each variable and in all: more would take too long between pauses
_SPECTRAL_BITS = 48.0  # annealing gains less on these orders than on min-fill's
_LONG_ROUND = 3e6  # effort that is worth more threads, and a pause
_LARGEST_TABLE = 2.0**27  # entries: a pass over a larger one would be too long a step
_ROOMY = 2.0**26  # bytes: past this, computing a table again is about as cheap as touching new memory for it
_SIMILAR_MEMORY = 1.5  # budgets within this factor share a search: a larger one plans less often, and less well
_REMEMBERED_NODES = 50_000
_MOST_SLICES = 2.0**24  # each takes a run's fixed cost


@dataclass(frozen=True, eq=False)
class Contraction:
    """A way to sum a graph: one run of `schedule` for each joint state of the `sliced` variables."""

    schedule: Schedule
    sliced: tuple[int, ...]
    slices: float
    width: int  # of the best elimination order that was seen
    extra_memory: float = 0.0

    def memory(self, threads: int) -> float:
        return self.schedule.memory + self.extra_memory + THREAD_BYTES * threads

    def seconds(self, threads: int, mode: int = LINEAR) -> float:
        return self.schedule.seconds(threads, mode, self.slices)


@dataclass(frozen=True)
class Goal:
    wants: Wants
    memory: float
    threads: int
    horizon: float  # in the units of `costs`: a contraction that costs more is of no use
    patient: Callable[[], bool]  # whether the search may go on
    matrices: bool = True  # whether the tables will hold weights, which matrix products can multiply
    speedup: float = 1.0  # that other workers give the sum, and not this search

    def cost(self, tree: Tree) -> float:
        """Of a run, with a guess at what memory and slicing will add."""
        each = tree.costs.sum() if self.matrices else tree.work.sum() * costs.LOG_MAX
        passes, size = 3 if self.wants in ("beliefs", "factor_beliefs") else 1, tree.sizes[tree.one :].max()
        each = each * max(1.0, size / self.largest) ** 0.3 / math.sqrt(self.threads)
        return float(passes * (each + costs.FRESH * min(size, self.largest)))

    @property
    def largest(self) -> float:
        return min(self.memory / (24 if self.wants == "log_z" else 80), _LARGEST_TABLE)


@dataclass(eq=False)
class Record:
    """What is known about one structure. A later search for it starts from here."""

    tree: Tree | None = None
    width: int = 0
    rounds: int = 0
    spent: float = 0.0
    fruitless: float = 0.0  # of `spent`
    is_lined_up: bool = False
    memory: float = 0.0  # that the search was for
    fitted: dict[tuple[Wants, float, int], Contraction] = field(default_factory=dict)

    def offer(self, tree: Tree, goal: Goal) -> None:
        if self.tree is None or goal.cost(tree) < goal.cost(self.tree):
            self.tree, self.fitted = tree, {}

    def offer_plan(self, plan: Plan, goal: Goal) -> None:
        self.width = plan.width if self.tree is None else min(self.width, plan.width)
        self.offer(make_tree(plan.graph, *plan.pairs()), goal)


@functools.lru_cache(maxsize=32)
def _remembered(owner: str, digest: bytes, leaf_entries: int, matrices: bool) -> Record:
    return Record()


forget = _remembered.cache_clear


def record_of(graph: Graph, matrices: bool) -> Record:
    if graph.variable_count + graph.factor_count > _REMEMBERED_NODES:
        return Record()
    digest = hashlib.sha256(b"|".join([graph.states.tobytes(), graph.arity.tobytes(), graph.scopes.tobytes()]))
    digest.update(b"%d %d" % (graph.variable_count, graph.factor_count))
    return _remembered(OWNER.get(), digest.digest(), leaf_entries(graph), matrices)


def start(graph: Graph, goal: Goal, record: Record) -> Pausing[None]:
    """Give the record a first tree, unless the graph is far too wide."""
    is_fresh = not record.memory / _SIMILAR_MEMORY <= goal.memory <= record.memory * _SIMILAR_MEMORY
    if is_fresh:  # its tree may still serve, but its effort went into another problem
        record.memory, record.rounds, record.spent, record.fruitless = goal.memory, 0, 0.0, 0.0
    if (is_fresh or record.tree is None) and not record.rounds and least_overhead_bytes(graph) <= goal.memory:
        plan = yield from orders.first_plan(graph, goal.memory, goal.patient)
        if plan is not None:
            yield from pause_if_large(graph)
            record.offer_plan(plan, goal)
            yield from pause_if_large(graph)
        elif goal.patient():
            record.rounds = 1


def line_up(graph: Graph, goal: Goal, record: Record) -> Pausing[None]:
    """Offer the spectral orders, once, if the graph is sparse and its first tree is slow."""
    is_slow = record.tree is None or goal.cost(record.tree) > _SLOW_TREE
    is_sparse = len(graph.scopes) <= min(_SPARSE_SLOTS * graph.variable_count, _MOST_SPECTRAL_SLOTS)
    if (
        is_slow
        and is_sparse
        and not record.is_lined_up
        and goal.patient()
        and least_overhead_bytes(graph) <= goal.memory
    ):
        from cumulant.exact.planning import spectral  # it loads SciPy

        for order in (yield from spectral.orders(graph, _SPECTRAL_BITS, goal.memory)):
            record.rounds *= record.tree is not None
            record.offer_plan(make_plan(graph, order), goal)
        record.is_lined_up = True


def improve(graph: Graph, goal: Goal, record: Record) -> Pausing[None]:
    """Anneal for twice as long in each round, by turns from a melt of the best tree and gently."""
    while record.tree is not None and len(record.tree.movable) and goal.patient():
        tree, cost = record.tree, goal.cost(record.tree)
        sweeps = _FIRST_SWEEPS << min(record.rounds, 7 + record.rounds // 4)
        effort = annealing.effort(tree, sweeps)
        doublings = _LATER_GAIN - _GAIN_LOST_A_ROUND * record.rounds if record.rounds else _FIRST_GAIN
        if record.spent + effort > _EFFORT_SHARE * cost / goal.speedup or cost > goal.horizon * 2 ** max(doublings, 1):
            return
        is_stuck = effort > _LONG_ROUND and record.fruitless + effort > _FRUITLESS_SHARE * cost / goal.speedup
        if is_stuck and record.fruitless and 2 * cost < goal.horizon:
            return
        if record.rounds == 1:
            for plan in orders.sweep_plans(graph, np.log2(cost) + 8):
                record.offer_plan(plan, goal)
                yield
        chains = goal.threads if effort > _LONG_ROUND else 1
        seeds = range(record.rounds * chains, (record.rounds + 1) * chains)
        for found in (yield from side_by_side([_chain(graph, record.tree, goal, sweeps, seed) for seed in seeds])):
            record.offer(found, goal)
        record.rounds, record.spent = record.rounds + 1, record.spent + effort
        record.fruitless = 0.0 if goal.cost(record.tree) < _FRUITFUL * cost else record.fruitless + effort
        if effort > _LONG_ROUND:
            yield


def _chain(graph: Graph, tree: Tree, goal: Goal, sweeps: int, seed: int) -> Pausing[Tree]:
    first_beta = _FIRST_BETAS[seed % len(_FIRST_BETAS)]
    largest = min(goal.largest, max(goal.cost(tree) / 200, 2.0**18))
    return annealing.anneal(graph, tree, sweeps, first_beta, seed, largest, goal.matrices, goal.patient)


def fit(graph: Graph, goal: Goal, record: Record) -> Pausing[Contraction]:
    """The record's tree, sliced until it fits the memory, and further while saving memory saves time."""
    key, tree = (goal.wants, goal.memory, goal.threads), record.tree
    assert tree is not None
    if key in record.fitted:
        return record.fitted[key]
    sliced: tuple[int, ...] = ()
    whole, best, least = None, None, math.inf
    while True:
        option = contraction_of(graph, tree, sliced, goal, record.width)
        yield from pause_if_large(graph)
        schedule, room = option.schedule, _room(tree, option.extra_memory, goal)
        whole, cost = whole or option, schedule.cost(goal.threads, LINEAR if goal.matrices else LOG_MAX, option.slices)
        size = tree.sizes[tree.one :].max()
        if 8 * schedule.entries <= room and size <= _LARGEST_TABLE and cost < least:
            best, least = option, cost
        if best is not None and (cost > 1.1 * least or size < 2**20 or costs.FRESH * schedule.entries < 0.1 * cost):
            break
        yield
        variable = best_to_slice(tree)
        if variable is None or room <= 0 or cost > 4 * goal.horizon or option.slices > _MOST_SLICES:
            break
        sliced += (variable,)
        tree = yield from sliced_tree(graph, tree, sliced, goal, cost)
    if best is not None:
        record.fitted[key] = best
    return best or whole


def contraction_of(graph: Graph, tree: Tree, sliced: tuple[int, ...], goal: Goal, width: int) -> Contraction:
    extra = 80.0 * graph.entry_start[-1] if sliced else 0.0
    schedule = make_schedule(tree, goal.wants, min(_room(tree, extra, goal), _ROOMY))
    return Contraction(schedule, sliced, slice_count(graph, sliced), width, extra)


def _room(tree: Tree, extra: float, goal: Goal) -> float:
    return goal.memory - extra - THREAD_BYTES * goal.threads - tree.overhead_bytes


def sliced_tree(graph: Graph, tree: Tree, sliced: tuple[int, ...], goal: Goal, cost: float) -> Pausing[Tree]:
    """The tree, repaired for the last of the `sliced` variables. `cost` is that of the whole sum."""
    part, size = next(slices(graph, sliced)).graph, tree.sizes[tree.one :].max()
    tree = make_tree(part, tree.left, tree.right)
    sweeps = int(
        min(_SLICING_SHARE * min(cost, goal.horizon) / goal.speedup / annealing.effort(tree, 1000) * 1000, 3000)
    )
    if sweeps <= 20 or not goal.patient():
        return tree
    largest = min(size / 2, goal.largest)
    cooled = yield from annealing.anneal(part, tree, sweeps, _BETA_AFTER_SLICING, len(sliced), largest, goal.matrices)
    return min(tree, cooled, key=goal.cost)


def search(graph: Graph, goal: Goal, record: Record) -> Pausing[Contraction | None]:
    """None if the graph is far too wide. The result may still be past the goal's memory or horizon."""
    yield from start(graph, goal, record)
    yield from line_up(graph, goal, record)
    yield from improve(graph, goal, record)
    return None if record.tree is None else (yield from fit(graph, goal, record))
