"""The search as a solver: when it is tried, when it gives up, and what it answers.

Its time is counted in work and not read from a clock, so the same request always ends in the same way.
"""

import itertools
import math
from collections.abc import Callable, Generator

import numpy as np

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.exact.search.circuit import Circuit
from cumulant.exact.search.counter import Counter
from cumulant.exact.search.priority import priorities
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import IntRows
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Allowance, Step, Steps, Task
from cumulant.structure import greedy
from cumulant.structure.feasible import without_impossible_states
from cumulant.structure.sat.clauses import BYTES_A_LITERAL, BYTES_A_STATE, encode
from cumulant.structure.sat.solver import WORK_A_STEP, WORK_SECONDS

Draw = Callable[[int, np.random.Generator], Generator[Step, None, IntRows]]

METHOD = "search"
_SET_UP_SHARE = 0.1  # of the time: more lets larger models try, at the cost of the methods that follow a failure
_TRIAL_SHARE = 0.005  # before its progress is judged
_LONGEST = 1e4  # seconds, where there is no limit
# It goes on while it could finish by leaving this many first branches with each doubling of its work, and a few more.
# Formulas that it counts leave about four, and those that it cannot about one. Higher wastes more time on the second.
_BRANCHES_A_DOUBLING, _SPARE_BRANCHES = 4.0, 8
_REPORT_GROWTH = 1.2  # of the work between two brackets, each of which reads the whole formula
_READING_SHARE = 0.25  # of the memory, which the counter leaves for reading its trace


def applies(graph: Graph, allowance: Allowance) -> bool:
    """Without zeros nothing propagates, and a search is only a slow elimination."""
    if not graph.has_zeros:
        return False
    high, low = (ragged.reduce_rows(extreme, graph.tables, graph.table_start) for extreme in (np.maximum, np.minimum))
    sizes = np.diff(graph.table_start)
    below = ragged.reduce_rows(np.add, graph.tables < np.repeat(high, sizes), graph.table_start)
    clauses = np.where(graph.weights < 0, (sizes * (low < high))[graph.table_of], below[graph.table_of])
    literals = float(clauses @ (graph.arity + 1.0))
    seconds = costs.SORTED_ITEM * (literals + 10 * len(graph.unary)) + costs.SWEPT_ENTRY * len(graph.tables)
    memory = 2 * BYTES_A_LITERAL * literals + 4 * BYTES_A_STATE * len(graph.unary) + 30 * sizes.max()
    return seconds < _SET_UP_SHARE * allowance.seconds_left() and memory < allowance.memory / 2


def solve(task: Task) -> Steps:
    """Bounds, and the exact sum if that comes within the time. The beliefs follow in a step of their own."""
    counter = yield from _count(task.graph, task.allowance, is_traced=task.wants != "log_z")
    if counter is None:
        return
    value = counter.log_z()
    lower, upper = value - counter.margin(value), value + counter.margin(value)
    yield Step(METHOD, lower, upper, value, exact=True, converged=task.wants == "log_z", iterations=counter.nodes)
    if counter.is_traced and (beliefs := (yield from as_steps(_beliefs(Circuit(counter), task), METHOD))):
        yield Step(METHOD, lower, upper, value, True, lambda: beliefs, iterations=counter.nodes, converged=True)


def sampler(graph: Graph, allowance: Allowance) -> Generator[Step, None, Draw | None]:
    """What draws exact samples, or None if the search does not finish or its trace does not fit."""
    if not applies(graph, allowance):
        return None
    rest = yield from as_steps(without_impossible_states(graph, allowance), METHOD)
    counter = yield from _count(graph if rest is None else rest.graph, allowance, is_traced=True, needs_trace=True)
    if counter is None or not counter.is_traced:
        return None
    circuit = Circuit(counter)
    yield from as_steps(circuit.weigh(), METHOD)

    def draw(count: int, random: np.random.Generator) -> Generator[Step, None, IntRows]:
        rows = yield from as_steps(circuit.draw(count, random), METHOD)
        return rows if rest is None else rest.lift_rows(rows)

    return draw


def _beliefs(circuit: Circuit, task: Task) -> Pausing[Beliefs | None]:
    yield from circuit.weigh()
    variables = yield from circuit.marginals()
    if task.wants == "beliefs":
        return Beliefs(variables)
    factors = yield from circuit.factor_beliefs(_READING_SHARE * task.allowance.memory, task.allowance.seconds_left())
    return None if factors is None else Beliefs(variables, factors)


def _count(
    graph: Graph, allowance: Allowance, is_traced: bool, needs_trace: bool = False
) -> Generator[Step, None, Counter | None]:
    """A counter that is done, or None."""
    seconds = min(allowance.seconds_left(), _LONGEST)
    most, pauses = seconds / WORK_SECONDS, itertools.count(1)

    def patient() -> bool:
        return next(pauses) * greedy.WORK_PER_STEP * costs.GATHERED_ENTRY < _SET_UP_SHARE * seconds

    formula = yield from as_steps(encode(graph, soft=True), METHOD)
    priority = yield from as_steps(priorities(graph, allowance.memory / 4, patient), METHOD)
    try:
        counter, due = Counter(graph, formula, priority, allowance, is_traced), 0.0
        while not counter.advance(WORK_A_STEP):
            goes_on = allowance.seconds_left() > 0 and _is_promising(counter, most)
            goes_on &= counter.is_traced or not needs_trace
            if needs_trace or (goes_on and counter.work < due):
                yield Step(METHOD)
            else:
                due = _REPORT_GROWTH * counter.work
                yield Step(METHOD, *counter.bounds(), iterations=counter.nodes)
            if not goes_on:
                return None
    except BudgetTooSmall:
        return None
    if counter.log_z() == -math.inf:
        raise ZeroProbability
    return counter


def _is_promising(counter: Counter, most: float) -> bool:
    """`most` is the work that the time allows on a modest core. The clock may allow more, up to twice that."""
    if counter.work < _TRIAL_SHARE * most:
        return True
    doublings = math.log2(most / counter.work) if most > 0 else -math.inf
    is_lost = not counter.has_model and counter.work > _SET_UP_SHARE * most
    return doublings > -1 and not is_lost and counter.stuck() <= _BRANCHES_A_DOUBLING * doublings + _SPARE_BRANCHES
