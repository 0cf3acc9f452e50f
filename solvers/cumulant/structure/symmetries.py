"""Permutations of the states, the same at every variable, that leave the weights as they are.

A global flip of spins is one, and so is any relabelling of a Potts model. They split the weight evenly among modes, of
which a q covers only one.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import FloatRows, Floats, Longs

_TOLERANCE = 1e-7  # of a joint state's log-weight, which the bracket then pays for
_MOST_STATES = 64  # every swap of two is tried
_MOST_ENTRIES = 4_000_000  # times the states: more would hold up the first bracket
_TILT = 30.0  # how far the pinned variable's other states are lowered


@dataclass(frozen=True, eq=False)
class Symmetry:
    """The group that `generators` make. None of them moves a log-weight by more than `defect`."""

    source: Graph
    generators: list[Longs]
    defect: float

    def averaged(self, beliefs: Beliefs) -> Beliefs:
        """The mean over the group."""
        graph = self.source
        variables = self._mean(beliefs.variables.reshape(graph.variable_count, -1), 1).ravel()
        if beliefs.factors is None:
            return Beliefs(variables)
        factors = np.empty_like(beliefs.factors)
        for arity in np.unique(graph.arity).tolist():
            chosen = np.flatnonzero(graph.arity == arity)
            where = slice(None) if len(chosen) == graph.factor_count else ragged.positions(graph.entry_start, chosen)
            factors[where] = self._mean(beliefs.factors[where].reshape(len(chosen), -1), arity).ravel()
        return Beliefs(variables, factors)

    def _mean(self, rows: FloatRows, arity: int) -> NDArray:
        orbit = _orbits([_on_entries(each, arity) for each in self.generators])
        sizes = np.bincount(orbit)
        sums = np.add.reduceat(rows.take(np.argsort(orbit, kind="stable"), axis=1), ragged.starts(sizes)[:-1], axis=1)
        return (sums / sizes).take(orbit, axis=1)


@dataclass(frozen=True, eq=False)
class Pinned(Symmetry):
    """The reduction that breaks the symmetry at one variable, and keeps the graph's shape.

    Z(x_v = s) is the same for all s in an orbit, so Z stays if they are weighted in any way whose mean is 1. Nearly all
    the weight goes to one state of each orbit, and a q that covers one mode then gets the credit for all of them.
    """

    @cached_property
    def graph(self) -> Graph:
        source, orbit = self.source, _orbits(self.generators)
        sizes, first = np.bincount(orbit), np.unique(orbit, return_index=True)[1]
        tilt = np.full(len(orbit), -_TILT)
        tilt[first] = np.log(sizes - (sizes - 1) * math.exp(-_TILT))
        unary = source.unary.copy()
        unary.reshape(-1, len(orbit))[np.bincount(source.scopes).argmax()] += tilt
        return replace(source, unary=unary)

    def margin(self, value: float) -> float:
        """Fewer generators than there are states take any state to any other in its orbit."""
        return len(self.generators[0]) * self.defect + rounding.margin(self.source.magnitude + _TILT, value, 8)

    def lift_beliefs(self, beliefs: Beliefs) -> Beliefs:
        return self.averaged(beliefs)


def find_symmetry(graph: Graph) -> Pinned | None:
    """Among the swaps of two states, the rotation and the reflection of a ring of them."""
    count = int(graph.states.max(initial=0))
    size = (len(graph.tables) + len(graph.unary)) * max(count // 8, 1)
    if not graph.factor_count or graph.states.min() < count or count > _MOST_STATES or size > _MOST_ENTRIES:
        return None
    for terms in _forms(graph):
        generators: list[Longs] = []
        defect, swapped = 0.0, np.arange(count)  # each state's class under the swaps found so far
        for permutation in _candidates(count):
            if (swapped[permutation] != swapped).any() and (own := terms.defect(permutation)) <= _TOLERANCE:
                generators.append(permutation)
                defect = max(defect, own)
                if len(moved := np.flatnonzero(permutation != np.arange(count))) == 2:
                    swapped[swapped == swapped[moved[1]]] = swapped[moved[0]]
        if generators:
            return Pinned(graph, generators, defect)
    return None


@dataclass(frozen=True, eq=False)
class _Terms:
    """log w as a sum of rows of each arity, with how much each row counts."""

    groups: list[tuple[int, FloatRows, Floats]]
    rounding: float = 0.0

    def defect(self, permutation: Longs) -> float:
        total = self.rounding
        for part in (slice(2), slice(2, None)):  # nearly every candidate fails on the first rows
            for arity, rows, counts in self.groups:
                own, moved = rows[part], rows[part].take(_on_entries(permutation, arity), axis=1)
                changed = np.subtract(own, moved, out=np.zeros(own.shape), where=own != moved)
                total += 2 * float((np.abs(changed).max(axis=1) * counts[part]).sum())  # twice, for this sum's rounding
                if not total <= _TOLERANCE:
                    return math.inf
        return total


def _forms(graph: Graph) -> Iterator[_Terms]:
    """As written, and then with what the edges say of single variables moved to those, as in 0/1 spins."""
    count, sizes = int(graph.states[0]), np.diff(graph.table_start)
    unary, once = graph.unary.reshape(-1, count), np.ones(graph.variable_count)
    uses: NDArray = np.bincount(graph.table_of, np.abs(graph.weights), len(sizes))
    groups = [(1, unary, once)]
    for size in np.unique(sizes[uses > 0]).tolist():
        chosen = np.flatnonzero((sizes == size) & (uses > 0))
        rows = ragged.take_rows(graph.tables, graph.table_start, ragged.as_slice(chosen))[0].reshape(-1, size)
        groups.append((round(math.log(size, count)), rows, uses[chosen]))
    yield _Terms(groups)
    if graph.is_pairwise and not graph.has_zeros and count * graph.factor_count <= _MOST_ENTRIES // 4:
        tables = graph.tables.reshape(-1, count, count)
        first, second = tables.mean(axis=2), tables.mean(axis=1)
        shares = np.stack([first, second], axis=1)[graph.table_of] * graph.weights[:, None, None]
        fields = np.stack([np.bincount(graph.scopes, column, len(unary)) for column in shares.reshape(-1, count).T], 1)
        couplings = (tables - first[:, :, None] - second[:, None, :]).reshape(len(tables), -1)
        size = float(np.abs(unary).max(axis=1).sum() + uses @ np.abs(tables).max(axis=(1, 2)))
        slack = 4 * (int(np.bincount(graph.scopes).max()) + 8) * rounding.EPSILON * size
        yield _Terms([(1, unary + fields, once), (2, couplings, uses)], slack)


def _candidates(count: int) -> Iterator[Longs]:
    identity = np.arange(count)
    for pair in itertools.combinations(range(count), 2):
        swap = identity.copy()
        swap[list(pair)] = pair[::-1]
        yield swap
    yield from (np.roll(identity, 1), identity[::-1])


def _on_entries(permutation: Longs, arity: int) -> Longs:
    result = permutation
    for _ in range(arity - 1):
        result = (result[:, None] * len(permutation) + permutation).ravel()
    return result


def _orbits(permutations: list[Longs]) -> Longs:
    """Numbered from 0."""
    least = np.arange(len(permutations[0]))
    while not np.array_equal(least, reached := np.minimum.reduce([least, *(least[each] for each in permutations)])):
        least = reached[reached]
    return np.unique(least, return_inverse=True)[1]
