"""Bounds on the marginals of a binary pairwise model, from its tree of self-avoiding walks.

Weitz, "Counting independent sets up to the tree threshold" (2006): a variable's marginal is that of the root of this
tree, where a walk that closes a cycle ends in a variable pinned by the order of the cycle's two edges. A branch that
is cut off is replaced by the interval of all that it could send.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import FloatRows, Floats, Ints, Longs, Out, i64, kernel
from cumulant.numerics.rounding import EPSILON

BYTES_PER_SLOT = 120
MAX_DEPTH = 200
_MOST_INFLUENCE = 0.9  # of an edge: below 1, so that even a path of hard couplings is cut off
_MAX_LOG_ODDS = 300  # a product of two odds stays finite


class WeitzTree(NamedTuple):
    """Edges are listed at both ends, as in `Graph.incidence`."""

    start: Longs
    neighbour: Ints
    twin: Ints  # the same edge, as listed at its other end
    edges: FloatRows  # exp(2J), and the least and greatest odds that the neighbour can send
    odds: FloatRows  # the least and greatest odds of each variable's own field

    def walker(self, roots: Ints, threshold: float, lower: Floats, upper: Floats) -> Callable[[int], int]:
        """One thread's walk from each root. A call does about that much work, or less at the end, and says how much."""
        leaving, path = np.full(len(self.odds), -1, np.int32), np.empty(MAX_DEPTH, np.int32)
        stack = _Stack(np.array([0, -1]), leaving, path, np.empty((MAX_DEPTH, 3)))
        return partial(_walk, self, stack, roots, threshold, lower, upper)


class _Stack(NamedTuple):
    place: Longs  # the root and the depth
    leaving: Ints  # the edge by which the path leaves each variable, or -1
    path: Ints
    frames: FloatRows  # at each depth: the least and greatest odds so far, and the influence on the root


def prepare(graph: Graph) -> WeitzTree | None:
    """None unless the graph is binary and pairwise, with weights that odds can hold."""
    if not (graph.is_binary and graph.is_pairwise) or graph.has_zeros:
        return None
    count, (start, slots, factors) = graph.variable_count, graph.incidence
    t00, t01, t10, t11 = (graph.tables[graph.table_start[:-1] + entry] for entry in range(4))

    def per_edge(of_table: Floats) -> Floats:
        return of_table[graph.table_of] * graph.weights

    def at_ends(first: Floats, second: Floats) -> Floats:
        totals = np.bincount(graph.scopes[::2], first, count) + np.bincount(graph.scopes[1::2], second, count)
        return totals.astype(np.float64, copy=False)

    coupling = per_edge((t00 + t11 - t01 - t10) / 2)  # 2J
    field = graph.unary[1::2] - graph.unary[::2]
    field += at_ends(per_edge((t10 + t11 - t00 - t01) / 2), per_edge((t01 + t11 - t00 - t10) / 2))
    reach = at_ends(np.abs(coupling), np.abs(coupling))
    # Every rounding in a field, a coupling or a message is an error in some variable's log-odds. All are counted here.
    size = np.abs(per_edge(np.abs(t00) + np.abs(t01) + np.abs(t10) + np.abs(t11))) + 1
    sizes = at_ends(size, size) + np.abs(graph.unary[::2]) + np.abs(graph.unary[1::2]) + 1
    slack = EPSILON * (np.diff(start) + 16) * sizes
    if (np.abs(field) + reach).max(initial=0) > _MAX_LOG_ODDS or slack.max(initial=0) > 1e-6:
        return None

    neighbour = graph.scopes[slots ^ 1]
    listed_at = np.empty(len(slots), np.int32)
    listed_at[slots] = np.arange(len(slots), dtype=np.int32)
    edges = np.empty((len(slots), 3))
    coupling = coupling[factors]
    edges[:, 0] = strength = np.exp(coupling)
    swing = np.copysign((reach + 2 * slack)[neighbour] - np.abs(coupling), coupling)
    for column, sign in ((1, -1), (2, 1)):
        cavity = np.exp(field[neighbour] + sign * swing)
        edges[:, column] = (cavity * strength + 1) / (cavity + strength)
    odds = np.exp(np.stack([field - slack, field + slack], axis=1))
    return WeitzTree(start, neighbour, listed_at[slots ^ 1], edges, odds)


@kernel
def _walk(
    tree: WeitzTree, stack: _Stack, roots: Ints, threshold: float, lower: Out[Floats], upper: Out[Floats], work: int
) -> int:
    (start, neighbour, twin, edges, odds), (place, leaving, path, frames) = tree, stack
    root, depth, done = place[0], place[1], 0
    while done < work and root < len(roots):
        if depth < 0:
            depth, variable = 0, roots[root]
            path[0], leaving[variable] = variable, start[variable]
            frames[0, 0], frames[0, 1], frames[0, 2] = odds[variable, 0], odds[variable, 1], 1.0
        variable = path[depth]
        low, high, influence = frames[depth, 0], frames[depth, 1], frames[depth, 2]
        edge, end = i64(leaving[variable]), start[variable + 1]
        done += 1
        while edge < end:
            other = neighbour[edge]
            if leaving[other] < 0:
                least, greatest = edges[edge, 1], edges[edge, 2]
                if influence * (greatest - least) > threshold * greatest and depth + 1 < len(path):
                    break
                low, high = low * least, high * greatest
            elif twin[edge] != leaving[other]:
                pinned = edges[edge, 0] if twin[edge] < leaving[other] else 1 / edges[edge, 0]
                low, high = low * pinned, high * pinned
            edge += 1
            done += 1
        if edge < end:
            frames[depth, 0], frames[depth, 1], leaving[variable] = low, high, edge
            other, strength = neighbour[edge], edges[edge, 0]
            depth += 1
            path[depth], leaving[other] = other, start[other]
            frames[depth, 0], frames[depth, 1] = odds[other, 0], odds[other, 1]
            frames[depth, 2] = influence * min(abs(strength - 1) / (strength + 1), _MOST_INFLUENCE)
            continue
        leaving[variable] = -1
        depth -= 1
        if depth < 0:
            state = 2 * variable
            lower[state] = max(lower[state], (1 - 2 * EPSILON) / (1 + high))
            upper[state] = min(upper[state], (1 + 2 * EPSILON) / (1 + low))
            lower[state + 1] = max(lower[state + 1], low / (1 + low) * (1 - 2 * EPSILON))
            upper[state + 1] = min(upper[state + 1], high / (1 + high) * (1 + 2 * EPSILON))
            root += 1
            continue
        strength = edges[leaving[path[depth]], 0]
        low, high = (low * strength + 1) / (low + strength), (high * strength + 1) / (high + strength)
        frames[depth, 0] *= min(low, high)
        frames[depth, 1] *= max(low, high)
        leaving[path[depth]] += 1
    place[0], place[1] = root, depth
    return done
