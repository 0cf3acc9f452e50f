"""Orders in which to eliminate a graph's variables. They depend on its states and scopes alone."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from cumulant.exact.planning.plan import Plan, make_plan
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Ints, Longs
from cumulant.solving.pausing import Pausing, finish, pause_if_large, while_patient
from cumulant.structure import greedy, sweeps

_SAMPLE = 10_000  # variables of a large graph that are tried first
_WIDEST_BITS = 72.0  # the search for a tree has never brought a wider order within reach


def greedy_steps(
    graph: Graph, max_bits: float = 40.0, noise: float = 0.0, seed: int = 0,
    *, last: Bools | None = None, memory: float = math.inf,
) -> Pausing[Ints | None]:  # fmt: skip
    """Weighted min-fill, or None once a table would pass 2**max_bits entries. `noise`, up to 1, varies the rule.

    The variables marked `last` come after all the others.
    """
    weights, jitter, size_share = np.log2(np.maximum(graph.states, 2)), np.ones(graph.variable_count), 0.01
    if noise:
        random = np.random.default_rng(seed)
        weights **= random.choice([0, 1, 2])
        jitter += noise * random.random(graph.variable_count)
        size_share = float(random.choice([0.01, 0.3, 3]))
    first = greedy.peel(graph) if last is None else np.empty(0, np.int32)
    if last is not None:
        jitter[last] *= 1e15
    if graph.variable_count - len(first) > 3 * _SAMPLE and max_bits < math.inf:
        yield
        if (yield from greedy_steps(_ball(graph, first), max_bits)) is None:
            return None
    order = yield from greedy.eliminate(graph, first, greedy.Rule(weights, jitter, size_share, float(max_bits)), memory)
    # A marked variable goes early only where no other is narrow enough.
    return None if order is None or (last is not None and (last[order[:-1]] > last[order[1:]]).any()) else order


def _ball(graph: Graph, peeled: Ints) -> Graph:
    """The part of a graph nearest to one variable. If that is too wide, so is the graph."""
    core = np.ones(graph.variable_count, np.bool_)
    core[peeled] = False
    distance = sweeps.search(graph, np.flatnonzero(core)[[core.sum() // 3]]).distance
    inside = core & (distance >= 0)
    inside &= distance <= np.searchsorted(np.cumsum(np.bincount(distance[inside])), _SAMPLE)
    inside[np.flatnonzero(inside)[3 * _SAMPLE :]] = False
    return subgraph(graph, inside)[0]


def subgraph(graph: Graph, variables: Bools) -> tuple[Graph, Longs]:
    """The marked variables with the factors among them, and those factors' positions. It has no constant."""
    factors = np.flatnonzero(ragged.reduce_rows(np.logical_and, variables[graph.scopes], graph.scope_start))
    part = graph.with_factors(factors)
    scopes = (np.cumsum(variables, dtype=np.int32) - 1)[part.scopes]
    unary = graph.unary[np.repeat(variables, graph.states)]
    return replace(part, states=graph.states[variables], unary=unary, scopes=scopes, constant=0.0), factors


def greedy_order(graph: Graph, max_bits: float = 40.0, noise: float = 0.0, seed: int = 0) -> Ints | None:
    """`greedy_steps`, without pausing."""
    return finish(greedy_steps(graph, max_bits, noise, seed))


def first_plan(graph: Graph, memory: float, patient: Callable[[], bool]) -> Pausing[Plan | None]:
    """A start for the search for a tree. None if the graph is far too wide, or if patience runs out."""
    max_bits = _WIDEST_BITS if graph.variable_count < _SAMPLE / 2 else _WIDEST_BITS / 1.5
    order = yield from while_patient(greedy_steps(graph, max_bits, memory=memory), patient)
    if order is None:
        return None
    yield from pause_if_large(graph)
    return make_plan(graph, order)


def sweep_plans(graph: Graph, max_bits: float) -> Iterator[Plan]:
    """The plan of the narrowest sweep, if it has fewer than 2**max_bits entries in all."""
    bits, order = best_sweep(graph)
    if bits <= max_bits:
        yield make_plan(graph, order)


def best_sweep(graph: Graph) -> tuple[float, Ints]:
    """log₂ of a bound on the entries of all cliques, and the order."""
    first = greedy.peel(graph)
    if len(first) == graph.variable_count:
        return make_plan(graph, first).total_bits, first
    scored = (
        (float(np.logaddexp2.reduce(sweeps.front_bits(graph, order, len(first)))), order)
        for order in sweeps.sweep_orders(graph, first)
    )
    return min(scored, key=lambda pair: pair[0])
