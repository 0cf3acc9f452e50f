"""Mixtures of forests, where a forest is a set of factors whose factor graph has no cycle."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cumulant.limits import MAX_ARITY
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bytes, Floats, Ints, Longs, Out, i64, inner, kernel
from cumulant.solving.pausing import Pausing

UNIT = 2.0**-52  # weights are multiples of this, so that their sums are exact

_TRACE = 2.0**-44
_CHUNK = 500_000  # factors between two pauses
_FINELY_SORTED = 100_000  # more factors than this are ranked coarsely and a block at a time, to suit the cache
_DENSE = 8  # a graph with more links than this for each variable is dealt into thinner ones
_ROUNDS = 12  # how often each factor is taken on average, where that is cheap
_CHEAP_WORK = 3e6  # in factors and variables, summed over the forests
_MOST_WORK = 1.5e7


@dataclass(frozen=True, eq=False)
class Mixture:
    """The weights are positive and sum to exactly 1. Each forest lists its factors in increasing order."""

    weights: Floats
    forests: list[Ints]
    factor_count: int

    @classmethod
    def of(cls, weights: ArrayLike, forests: Sequence[Ints], factor_count: int) -> "Mixture":
        """With weights in about these proportions."""
        exact = np.floor(np.asarray(weights) / np.sum(weights) / UNIT).astype(np.int64)
        exact[exact.argmax()] += int(1 / UNIT) - exact.sum()
        return cls(exact[exact > 0] * UNIT, [forests[k] for k in np.flatnonzero(exact > 0).tolist()], factor_count)

    @cached_property
    def rho(self) -> Floats:
        """The weight of the forests that hold each factor."""
        rho = np.zeros(self.factor_count)
        for weight, forest in zip(self.weights, self.forests, strict=True):
            rho[forest] += weight
        return rho


def greedy_forest(graph: Graph, order: NDArray) -> Pausing[Ints]:
    """Take the factors in this order, leaving out each that would close a cycle."""
    parent, roots = np.full(graph.variable_count, -1, np.int32), np.empty(MAX_ARITY, np.int32)
    taken = np.zeros(graph.factor_count, np.uint8)
    for begin in range(0, len(order), _CHUNK):
        take_acyclic(graph.scope_start, graph.scopes, order[begin : begin + _CHUNK], parent, roots, taken)
        yield
    return np.flatnonzero(taken.view(np.bool_)).astype(np.int32)


def heaviest_forest(graph: Graph, gains: Floats) -> Pausing[Ints]:
    """The forest of greatest gain if the graph is pairwise. Otherwise that is NP-hard, and this is a good one."""
    return greedy_forest(graph, np.argsort(-gains / (graph.arity - 1))[: np.count_nonzero(gains > 0)])


def cover_rest(graph: Graph, mixture: Mixture) -> Pausing[Mixture]:
    """The mixture with a trace of further forests, so that every factor is in one."""
    rest, forests = np.flatnonzero(mixture.rho == 0), []
    while len(rest):
        forests.append((yield from greedy_forest(graph, rest)))
        rest = np.setdiff1d(rest, forests[-1], assume_unique=True)
    weights = np.append(mixture.weights, np.full(len(forests), _TRACE))
    return Mixture.of(weights, [*mixture.forests, *forests], graph.factor_count)


def grow_mixture(
    graph: Graph, demand: Floats, random: np.random.Generator, *, cost: float = 1.0, complete: bool = True
) -> Pausing[Mixture]:
    """Equally weighted forests that hold each factor about in proportion to its demand.

    A weak factor of strength s adds about s² / 2ρ to the bound, and the sum of those is least where ρ ∝ s.
    `cost` is that of summing over a factor, with 1 for two binary variables. Unless `complete`, a factor may be left
    in no forest when covering it would take too many.
    """
    count = graph.factor_count
    links = len(graph.scopes) - count
    parts = min(max(links // (_DENSE * max(graph.variable_count, 1)), 1), max(count, 1))
    work = count / parts + cost * graph.variable_count + 2000
    wanted = min(_ROUNDS * max(links / parts / max(graph.variable_count, 1), 1), _CHEAP_WORK / work / parts)
    most = math.inf if complete else max(_MOST_WORK / work / parts, 4 * _DENSE)
    log_demand = np.log2(demand / (graph.arity - 1) + 1e-9 * demand.max(initial=0) + 1e-300).astype(np.float32)
    log_demand -= log_demand.max(initial=-np.inf)
    if parts == 1:
        forests = yield from _apportion(graph, log_demand, wanted, most, random)
    else:
        forests, dealt = [], random.integers(parts, size=count, dtype=np.uint16 if parts < 2**16 else np.uint32)
        for members in np.split(np.argsort(dealt, kind="stable"), np.cumsum(np.bincount(dealt))[:-1]):
            found = yield from _apportion(_structure(graph, members), log_demand[members], wanted, most, random)
            forests += [members[forest].astype(np.int32) for forest in found]
    distinct: dict[bytes, list[Ints]] = {}
    for forest in forests:
        distinct.setdefault(forest.tobytes(), []).append(forest)
    return Mixture.of([len(copies) for copies in distinct.values()], [copies[0] for copies in distinct.values()], count)


def _structure(graph: Graph, factors: NDArray) -> Graph:
    """These factors' scopes, without the cost of their tables."""
    scope_start, nothing = ragged.starts(graph.arity[factors]), np.zeros(len(factors), np.int32)
    scopes = graph.scopes[ragged.positions(graph.scope_start, factors)]
    return replace(graph, scope_start=scope_start, scopes=scopes, table_of=nothing)


def _apportion(
    graph: Graph, log_demand: NDArray, wanted: float, most: float, random: np.random.Generator
) -> Pausing[list[Ints]]:
    """Each forest prefers the factors that are in none so far, then those with most demand for each time taken."""
    forests: list[Ints] = []
    times = np.zeros(graph.factor_count, np.float32)
    block_size = max(_FINELY_SORTED // 4, graph.variable_count // 127 + 1)
    blocks = (graph.scopes[graph.scope_start[:-1]] // block_size << 8).astype(np.uint16)
    while len(forests) < most and (not forests or len(forests) < wanted or not times.all()):
        rank = np.log2(times * (times + 1) + np.float32(2.0**-64)) / 2 - log_demand
        if len(rank) <= _FINELY_SORTED:
            order = np.argsort(rank + 0.02 * random.random(len(rank), np.float32))
        else:
            order = np.argsort(
                (times > 0) * np.uint16(2**15) + blocks + (3 * rank + 97).astype(np.uint16), kind="stable"
            )
        forest = yield from greedy_forest(graph, order)
        forests.append(forest)
        times[forest] += 1
        if len(forest) == graph.factor_count:
            break
    return forests


@inner
def _root(parent: Ints, variable: int) -> int:
    """`parent` is negative at a root: minus the size of its tree."""
    while parent[variable] >= 0:
        above = parent[np.uint32(parent[variable])]
        if above < 0:
            return parent[variable]
        parent[variable] = above
        variable = above
    return variable


@kernel
def take_acyclic(
    scope_start: Longs, scopes: Ints, order: Longs, parent: Out[Ints], roots: Out[Ints], taken: Out[Bytes]
) -> None:
    """Kruskal's algorithm: take each factor in turn unless it closes a cycle."""
    for factor in order:
        begin, arity = scope_start[factor], scope_start[factor + 1] - scope_start[factor]
        apart = True
        for axis in range(arity):
            roots[axis] = _root(parent, i64(scopes[begin + axis]))
            for earlier in range(axis):
                apart &= roots[earlier] != roots[axis]
        if apart:
            taken[factor] = 1
            top = roots[0]
            for axis in range(1, arity):
                top, other = (top, roots[axis]) if parent[top] <= parent[roots[axis]] else (roots[axis], top)
                parent[top] += parent[other]
                parent[other] = top
