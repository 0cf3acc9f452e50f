"""Whether a given ρ comes from a mixture of forests."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs, kernel
from cumulant.solving.pausing import Pausing
from cumulant.structure.forests import Mixture, heaviest_forest
from cumulant.structure.locality import localise

_WHOLE = 2**38  # units in a weight of 1: few enough that any sum over the edges fits in 64 bits
_CLOSE = 1e-11
_TRIES = 200  # at a better forest, where the greedy one need not be the best
_WORK = 2_000_000  # between two pauses


class _Flow(NamedTuple):
    paid: Longs  # by each slot's variable, for its edge
    funds: Longs
    queue: Ints  # of a breadth-first search, with the slot by which it reached each variable
    via: Ints
    seen: Bools


def prove_pairwise(graph: Graph, rho: Floats) -> Pausing[Floats | None]:
    """ρ rounded down to whole units if the edges inside every set S of variables then weigh at most |S| - 1.

    That is Edmonds's description of the forest polytope, and it is tested by flows. Each edge is paid for by its two
    ends, and each variable has funds of 1. First every debt is cleared. Then each variable in turn must be able to
    pay nothing, which tests the sets that hold it, and is taken out.
    """
    count = graph.variable_count
    if rho.max(initial=0) >= 1 + 1 / _WHOLE or rho.sum() > count:
        return None
    units = (rho * _WHOLE).astype(np.int64)
    near = localise(graph)
    yield
    scopes, incidence = near.graph.scopes, near.graph.incidence
    paid = (units[near.factors, None] + np.arange(2)).ravel() // 2
    flow = _Flow(
        paid, np.full(count, _WHOLE), np.empty(count, np.int32), np.empty(count, np.int32), np.zeros(count, bool)
    )
    np.subtract.at(flow.funds, scopes, paid)
    for wanted in (0, _WHOLE):
        done = 0
        while 0 <= done < count:
            yield
            done = _gather(incidence.start, incidence.slots, scopes, flow, wanted, done)
        if done < 0:
            return None
    return units / _WHOLE


@kernel
def _gather(start: Longs, slots: Ints, scopes: Ints, flow: _Flow, wanted: int, variable: int) -> int:
    """Raise each variable's funds to `wanted`. Returns the variable to go on from, or -1 if it cannot be done."""
    (paid, funds, queue, via, seen), work, narrowing = flow, 0, 2
    while variable < len(funds) and (work < _WORK or narrowing > 2):
        lacking, refunds = wanted - funds[variable], 0
        for position in range(start[variable], start[variable + 1]):
            refunds += paid[slots[position] ^ 1]
            work += 1
        # A variable whose edges weigh 1 or less in all adds no more to a set's weight than to its size.
        if lacking <= 0 or (wanted and lacking + refunds <= wanted):
            for position in range(start[variable], start[variable + 1] if wanted else 0):
                funds[scopes[slots[position] ^ 1]] += paid[slots[position] ^ 1]
                paid[slots[position]] = paid[slots[position] ^ 1] = 0
            variable, narrowing = variable + 1, 2
            continue
        # Search outwards along the edges that each variable pays for, until there are enough funds in sight.
        queue[0], seen[variable] = variable, True
        head, tail, found = 0, 1, 0
        while head < tail and found < lacking:
            for position in range(start[queue[head]], start[queue[head] + 1]):
                other = scopes[slots[position] ^ 1]
                work += 1
                if paid[slots[position]] > min(lacking, _WHOLE) >> narrowing and not seen[other]:
                    queue[tail], via[other], seen[other] = other, slots[position], True
                    tail += 1
                    found += max(funds[other], 0)
            head += 1
        if found == 0 and min(lacking, _WHOLE) >> narrowing == 0:
            return -1
        # Wide paths first: crumbs left on the edges would otherwise each take a search of their own.
        narrowing = 2 if found else narrowing + 3
        # Pull in all that was found, even beyond the need: the next variables will want it nearby.
        for index in range(tail - 1, 0, -1):
            node = queue[index]
            amount = max(min(funds[node], paid[via[node]]), 0)
            paid[via[node]] -= amount
            paid[via[node] ^ 1] += amount
            funds[node] -= amount
            funds[scopes[via[node]]] += amount
            seen[node] = False
        seen[variable] = False
    return variable


def decompose(
    graph: Graph, rho: Floats, random: np.random.Generator, late: Callable[[], bool]
) -> Pausing[Mixture | None]:
    """A mixture with this ρ to within rounding, or None if none is found. It takes about 24 m² bytes for m factors.

    Lawson and Hanson's non-negative least squares, over columns that are made when needed: the forest that best
    matches the residual. A last row of ones makes the weights sum to 1.
    """
    from scipy import linalg

    target = np.append(rho, 1.0)
    forests = [np.empty(0, np.int32)]
    q, r = linalg.qr(np.append(np.zeros(len(rho)), 1.0)[:, None], mode="economic")
    weights = np.ones(1)
    for _ in range(100 * len(target)):
        residual = target - q @ (q.T @ target)
        if np.abs(residual).max() <= _CLOSE:
            return Mixture.of(weights, forests, len(rho))
        residual -= q @ (q.T @ residual)
        forest = yield from _better_forest(graph, residual / np.linalg.norm(residual), random)
        if forest is None or len(forests) == len(target) or late():
            return None
        column = np.zeros(len(target))
        column[forest] = column[-1] = 1
        q, r = linalg.qr_insert(q, r, column, len(forests), "col", check_finite=False)
        forests, weights = [*forests, forest], np.append(weights, 0.0)
        while ((best := linalg.solve_triangular(r, q.T @ target, check_finite=False)) <= 0).any():
            reach = np.where(best <= 0, weights / np.maximum(weights - best, 1e-300), np.inf)
            spent = int(reach.argmin())
            weights = np.delete(weights + reach[spent] * (best - weights), spent)
            del forests[spent]
            q, r = linalg.qr_delete(q, r, spent, which="col", check_finite=False)
            q, r = q[:, : len(forests)], r[: len(forests)]
            yield
        weights = best
    return None


def _better_forest(graph: Graph, direction: Floats, random: np.random.Generator) -> Pausing[Ints | None]:
    gains = direction[:-1]
    forest = yield from heaviest_forest(graph, gains)
    for _ in range(1 if graph.is_pairwise else _TRIES):
        if gains[forest].sum() + direction[-1] > 1e-9:
            return forest
        forest = yield from heaviest_forest(graph, gains * random.lognormal(size=len(gains)))
    return None
