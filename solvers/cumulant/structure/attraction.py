"""Whether a binary model is log-supermodular (attractive), perhaps after swapping some variables' two states."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Bools, Bytes, FloatRows, IntRows, Ints, Out, i64, kernel
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.pausing import Pausing

_TOLERANCE = 1e-8  # the most by which rounding may hide a repulsion; what it hides is paid for
_WIDEST_WITH_ZEROS = 8  # beyond two variables, a table with zeros is checked at every pair of its entries
_CHUNK = 2**18
_FIRST_LOOK = 1024  # factors: these are often enough to say no
PENALTY = 1e6  # an entry this far below its table's peak is avoided as if it were impossible


@dataclass(frozen=True)
class Attraction:
    """With the `flipped` variables' states swapped, and after a change that costs the bound at most `slack`.

    A row (u, v) of `implications` says that u = 1 needs v = 1.
    """

    flipped: Bools
    slack: float
    implications: IntRows


def find_attraction(graph: Graph) -> Pausing[Attraction | None]:
    if not graph.is_binary:
        return None
    parent, parity = np.arange(graph.variable_count, dtype=np.int32), np.zeros(graph.variable_count, np.uint8)
    slack, hard = 0.0, []
    for scopes, tables in _chunks(graph):
        has_penalties = bool((tables.min(axis=0) < tables.max(axis=0) - PENALTY).any())
        if has_penalties:
            hard.append((scopes, tables))
        cube = tables.reshape(*[2] * len(scopes), -1)
        for i, j in itertools.combinations(range(len(scopes)), 2):
            corners = np.moveaxis(cube, (i, j), (0, 1)).reshape(4, -1, tables.shape[1])
            if has_penalties:  # zeros can hide every square's sign, and maximising over the rest keeps it
                corners = np.concatenate([corners, corners.max(axis=1, keepdims=True)], axis=1)
            sign, hidden = _attraction(*corners)
            together, apart = np.logical_or.reduce(sign > 0), np.logical_or.reduce(sign < 0)
            if (together & apart).any() or hidden.max() > _TOLERANCE:
                return None
            slack += 3 * float(hidden.max(axis=0).sum())
            linked = together | apart
            if not _join(scopes[i, linked], scopes[j, linked], apart[linked].view(np.uint8), parent, parity):
                return None
            yield
    while (parent[parent] != parent).any():
        parity ^= parity[parent]
        parent = parent[parent]
    implications = [np.empty((0, 2), np.int32)]
    for scopes, tables in hard:
        arity = len(scopes)
        masks = (parity[scopes].astype(np.int64) << np.arange(arity)[::-1, None]).sum(axis=0)
        tables = np.take_along_axis(tables, np.arange(len(tables))[:, None] ^ masks, axis=0)
        if arity > 2 and np.isinf(tables).any():
            unpaid = (yield from _shortfall_at_every_pair(tables)) if arity <= _WIDEST_WITH_ZEROS else None
            if unpaid is None:
                return None
            slack += arity**2 * unpaid
        avoided = (tables < tables.max(axis=0) - PENALTY).reshape(*[2] * arity, -1)
        for i, j in itertools.permutations(range(arity), 2):
            needs = np.moveaxis(avoided, (i, j), (0, 1))[1, 0].reshape(-1, tables.shape[1]).all(axis=0)
            implications.append(scopes[[i, j]].T[needs])
    return Attraction(parity.view(np.bool_), slack, np.concatenate(implications))


def _chunks(graph: Graph) -> Iterator[tuple[IntRows, FloatRows]]:
    """Scopes as [axis, factor], with their log-weights as [entry, factor]."""
    cuts = [0, *range(_FIRST_LOOK, graph.factor_count, _CHUNK // 4), graph.factor_count]
    for begin, end in itertools.pairwise(cuts):
        arities = np.diff(graph.scope_start[begin : end + 1])
        for arity in np.flatnonzero(np.bincount(arities)).tolist():
            members = begin + np.flatnonzero(arities == arity)
            for factors in np.array_split(members, min(1 + (len(members) << arity) // _CHUNK, len(members))):
                tables = graph.tables[graph.table_start[graph.table_of[factors]] + np.arange(1 << arity)[:, None]]
                scopes = graph.scopes[graph.scope_start[factors] + np.arange(arity)[:, None]]
                yield scopes, tables * graph.weights[factors]


def _attraction(low: NDArray, one: NDArray, other: NDArray, high: NDArray) -> tuple[NDArray, NDArray]:
    """The sign of low + high - one - other; or 0 if it is within rounding of 0, with how large it can then be.

    Adding that much times the product of the two variables settles the sign, and moves log Z and the Bethe value by
    no more than as much each. Where both sums are impossible, either sign will do.
    """
    with np.errstate(invalid="ignore"):
        halves = np.array([[low - one, high - other], [low - other, high - one]])
        sizes = np.abs(halves).sum(axis=1)  # of the two ways to pair them, one may cancel a huge penalty exactly
        gain = np.where(sizes[0] <= sizes[1], halves[0].sum(axis=0), halves[1].sum(axis=0))
    error = 2 * EPSILON * sizes.min(axis=0)
    noise = 8 * EPSILON * np.minimum(np.abs([low, one, other, high]).sum(axis=0), PENALTY)
    is_unsure = np.isfinite(gain) & (np.abs(gain) <= error + noise)
    return np.where(is_unsure | np.isnan(gain), 0, np.sign(gain)), np.where(is_unsure, np.abs(gain) + error, 0)


def _shortfall_at_every_pair(tables: FloatRows) -> Pausing[float | None]:
    """How far f(x ∧ y) + f(x ∨ y) ≥ f(x) + f(y) may fail through rounding, summed over the tables. None if it fails."""
    worst, every = np.zeros(tables.shape[1]), np.arange(len(tables))
    for x in every:
        y = every[(every > x) & (every & x != x)]
        sign, hidden = _attraction(tables[x & y], np.broadcast_to(tables[x], tables[y].shape), tables[y], tables[x | y])
        worst = np.maximum(worst, hidden.max(axis=0, initial=0))
        if (sign < 0).any() or worst.max() > _TOLERANCE:
            return None
        yield
    return float(worst.sum())


@kernel
def _join(one: Ints, other: Ints, differ: Bytes, parent: Out[Ints], parity: Out[Bytes]) -> bool:
    """Union-find in which `parity` says whether a variable is flipped against its parent. False at a contradiction."""
    for pair in range(len(one)):
        odd, first = i64(differ[pair]), -1
        for side in range(2):
            node = other[pair] if side else one[pair]
            while parent[node] != node:
                parity[node] ^= parity[parent[node]]
                parent[node] = parent[parent[node]]
                odd ^= parity[node]
                node = parent[node]
            if not side:
                first = node
            elif node != first:
                parent[max(node, first)], parity[max(node, first)] = min(node, first), odd
            elif odd:
                return False
    return True
