"""Bounds on the marginals of any factor graph, by passing boxes along its self-avoiding walks.

Give a variable one copy in each of its factors, and change the copies from state b to state a one at a time. Then
p(a) / p(b) = ψ(a) / ψ(b) · Π_f E[f(a, ·)] / E[f(b, ·)], each expectation taken without f and with the other copies
pinned. The chain rule splits an expectation into marginals of single variables, which are bounded in the same way.
A binary variable's copies are pinned as in Weitz's tree. Any other pin is left free, as in Mooij and Kappen, "Bounds
on marginal probability distributions" (2008), so short cycles leave a width that no depth removes.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph, GraphArrays
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, IntRows, Ints, Longs, Out, inner, kernel
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.steps import Allowance

MAX_DEPTH = 200
_TINY = 1e-150  # moves each bound outwards by more than underflow can lose
_UNVISITED = -1
_MOST_INFLUENCE = 0.8  # of a table: below 1, so that even a path of hard constraints is cut off


class BoxTree(NamedTuple):
    incident_start: Longs
    incident: Ints
    table_of: Ints
    table_start: Longs
    tables: Floats  # weights, at most 1
    strengths: Floats  # roughly, the share of a change that each table passes on
    least_unary: Floats
    greatest_unary: Floats


class _Stack(NamedTuple):
    place: Longs  # the root and the depth
    roles: Ints  # f while the path leaves a variable by factor f, and -2 - f once it has a box for f's expectation
    removed: Bools
    path: IntRows  # a variable, its factor's position in `incident`, and the next slot of that factor or -1
    influences: Floats
    low: Floats
    high: Floats
    scratch: Floats


class Boxes(NamedTuple):
    graph: GraphArrays
    tree: BoxTree

    def walker(self, roots: Ints, threshold: float, lower: Floats, upper: Floats) -> Callable[[int], int]:
        """As `WeitzTree.walker`."""
        stack = _Stack(
            np.array([0, -1]), np.full(len(self.graph.states), _UNVISITED, np.int32),
            np.zeros(len(self.tree.table_of), np.bool_), np.empty((MAX_DEPTH, 3), np.int32), np.empty(MAX_DEPTH),
            np.empty(len(lower)), np.empty(len(lower)), np.empty(np.diff(self.tree.table_start).max(initial=0)),
        )  # fmt: skip
        return partial(_walk, *self, stack, roots, threshold, lower, upper)


def prepare(graph: Graph, allowance: Allowance) -> Boxes:
    examples, table_of = ragged.distinct_rows(
        np.ascontiguousarray(graph.weights).view(np.int64), np.arange(graph.factor_count + 1), graph.table_of
    )
    distinct = graph.with_factors(examples)
    size = 48 * int(distinct.entry_start[-1]) + 24 * int(graph.states[graph.scopes].sum()) + 80 * len(graph.unary)
    allowance.require(size, "bounding the beliefs")
    tables, shifts, peaks = _balanced(distinct)
    shift_start = ragged.starts(ragged.reduce_rows(np.add, distinct.states[distinct.scopes], distinct.scope_start))
    shifts = shifts[ragged.positions(shift_start, table_of)]
    targets = ragged.positions(graph.state_start, graph.scopes)
    unary = graph.unary + np.bincount(targets, shifts, len(graph.unary))
    unary_peaks = ragged.reduce_rows(np.maximum, unary, graph.state_start)
    unary -= np.repeat(unary_peaks, graph.states)

    # Each rounding in a table, a unary term or a product is a relative error at some variable. All are counted here.
    # A weight that does not underflow is within 750 of its peak, and a shift is at most 30.
    start, _, incident = graph.incidence
    of_factor = (graph.arity + 4) * (np.abs(peaks[table_of]) + 60.0 * graph.arity + 750)
    shifted = ragged.reduce_rows(np.maximum, np.bincount(targets, -shifts, len(unary)), graph.state_start)
    roundings = (np.diff(start) + 2) * (np.abs(unary_peaks) + shifted + 750)
    slack = np.repeat(EPSILON * (roundings + ragged.reduce_rows(np.add, of_factor[incident], start)), graph.states)
    least = np.where(slack < 1e-3, np.exp(unary - slack), 0.0)  # with none above 0, a variable's box says nothing
    greatest = np.exp(unary + np.minimum(slack, 1e-3)) + _TINY
    floors = np.sqrt(ragged.reduce_rows(np.minimum, tables, distinct.entry_start))
    strengths, least = np.minimum((1 - floors) / (1 + floors), _MOST_INFLUENCE), np.maximum(least - _TINY, 0)
    tree = BoxTree(start, incident, table_of, distinct.entry_start, tables, strengths, least, greatest)
    return Boxes(graph.arrays, tree)


def _balanced(graph: Graph) -> tuple[Floats, Floats, Floats]:
    """Tables with nearly uniform marginals, the log-weights that this moves to each slot's states, and the old peaks.

    A box cannot tell that a large column of a table raises every entry of the message alike.
    """
    tables, peaks = graph.entries(), graph.peaks
    slot_start = ragged.starts(graph.states[graph.scopes])
    shifts = np.zeros(slot_start[-1])
    for shape, factors, _ in graph.shape_groups():
        where = ragged.positions(graph.entry_start, factors)
        axes = tuple(range(1, len(shape) + 1))
        logs = tables[where].reshape(len(factors), *shape)
        logs -= logs.max(axes, keepdims=True)
        weights, scales = np.exp(logs), dict.fromkeys(axes, np.ones(1))
        for axis in 3 * axes:
            marginal = weights.sum(tuple(other for other in axes if other != axis), keepdims=True)
            step = np.maximum(marginal / marginal.max(axis, keepdims=True), np.exp(-10))
            weights /= step
            scales[axis] = scales[axis] * step
        for axis in axes:
            shift = np.log(scales[axis])
            logs -= shift
            shifts[ragged.positions(slot_start, graph.scope_start[factors] + axis - 1)] = shift.ravel()
        tables[where] = np.exp(logs - logs.max(axes, keepdims=True)).ravel()
    return tables, shifts, peaks


@inner
def _extreme_mean(
    values: Floats, first: int, stride: int, count: int, sign: float, low: Floats, high: Floats, box: int
) -> float:
    """The greatest mean (the least, with `sign` -1) over the distributions in a box, or over all if `box` is -1.

    For any t the mean is at most t + Σ (v - t) p, with p high where v > t and low elsewhere. The best t is a quantile.
    """
    best, largest = -np.inf, 0.0
    for state in range(count):
        best = max(best, sign * values[first + state * stride])
        largest = max(largest, values[first + state * stride])
    above, below = -np.inf, np.inf
    for candidate in range(count if box >= 0 else 0):
        level = sign * values[first + candidate * stride]
        if above < level < below:
            bound, mass, scale = level, 0.0, 1.0
            for state in range(count):
                excess = sign * values[first + state * stride] - level
                share = high[box + state] if excess > 0 else low[box + state]
                bound, mass, scale = bound + excess * share, mass + share, scale + share
            best = min(best, bound + (count + 3) * EPSILON * largest * scale + _TINY)
            if mass > 1:
                above = level
            else:
                below = level
    return max(sign * best, 0.0)


@kernel
def _walk(
    graph: GraphArrays, tree: BoxTree, stack: _Stack, roots: Ints, threshold: float, lower: Out[Floats],
    upper: Out[Floats], work: int,
) -> int:  # fmt: skip
    states, state_start, scope_start, scopes = graph.states, graph.state_start, graph.scope_start, graph.scopes
    incident_start, incident, table_of, table_start, tables, strengths, least_unary, greatest_unary = tree
    place, roles, removed, path, influences, low, high, scratch = stack
    root, depth, done = place[0], place[1], 0
    while done < work and root < len(roots):
        if depth < 0:
            depth, influences[0] = 0, 1.0
            path[0, 0], path[0, 1] = roots[root], -1
        variable = path[depth, 0]
        first, count = state_start[variable], states[variable]
        done += 1
        if path[depth, 1] < 0:
            path[depth, 1], path[depth, 2] = incident_start[variable], -1
            for state in range(first, first + count):
                low[state], high[state] = least_unary[state], greatest_unary[state]

        if path[depth, 1] == incident_start[variable + 1]:  # every factor is in: turn weights into probabilities
            least, greatest, error = 0.0, 0.0, (count + 4) * EPSILON
            for state in range(first, first + count):
                least, greatest = least + low[state], greatest + high[state]
            for state in range(first, first + count):
                spread = high[state] - low[state]
                low[state] = max(low[state] / (greatest - spread + error * greatest) * (1 - error) - _TINY, 0.0)
                high[state] = min(high[state] / (least + spread) * (1 + error), 1.0)
                if depth == 0:
                    lower[state], upper[state] = max(lower[state], low[state]), min(upper[state], high[state])
            depth -= 1
            roles[variable] = _UNVISITED if depth < 0 else -2 - incident[path[depth, 1]]
            root += depth < 0
            continue

        factor = incident[path[depth, 1]]
        table, begin, end = table_of[factor], scope_start[factor], scope_start[factor + 1]
        if path[depth, 2] < 0:
            if removed[factor]:
                path[depth, 1] += 1
                continue
            removed[factor], roles[variable], path[depth, 2] = True, factor, begin
        if path[depth, 2] < end:
            other = scopes[path[depth, 2]]
            path[depth, 2] += 1
            influence = influences[depth] * strengths[table]
            if roles[other] == _UNVISITED and influence > threshold and depth + 1 < len(path):
                depth += 1
                path[depth, 0], path[depth, 1], influences[depth] = other, -1, influence
            continue

        for side in range(2):  # take the expectation over one axis at a time, from the last
            size, kept = table_start[table + 1] - table_start[table], 1
            done += 2 * size
            for entry in range(size):
                scratch[entry] = tables[table_start[table] + entry]
            for slot in range(end - 1, begin - 1, -1):
                other, role = scopes[slot], roles[scopes[slot]]
                if other == variable:
                    kept = count
                    continue
                box = state_start[other] if role == -2 - factor else -1
                size //= states[other]
                for block in range(size // kept):
                    for state in range(kept):
                        origin = block * kept * states[other] + state
                        if role >= 0 and states[other] == 2:
                            mean = scratch[origin + kept * (factor < role)]
                        else:
                            mean = _extreme_mean(scratch, origin, kept, states[other], 2.0 * side - 1, low, high, box)
                        scratch[block * kept + state] = mean
            for state in range(count):
                if side:
                    high[first + state] *= scratch[state] + _TINY
                else:
                    low[first + state] *= max(scratch[state] - _TINY, 0.0)
        greatest = 0.0
        for state in range(first, first + count):
            greatest = max(greatest, high[state])
        for state in range(first, first + count):
            low[state], high[state] = max(low[state] / greatest - _TINY, 0.0), high[state] / greatest + _TINY
        for slot in range(begin, end):
            if roles[scopes[slot]] == -2 - factor:
                roles[scopes[slot]] = _UNVISITED
        removed[factor] = False
        path[depth, 1], path[depth, 2] = path[depth, 1] + 1, -1
    place[0], place[1] = root, depth
    return done
