"""Weighted bipartite matchings, and so permanents, by a recursion over the subsets of one side.

They come as `all_different` factors with no variable in common, or as bits that each lie in at most two `count` factors
that allow at most one to be on.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.exact.planning.needs import Needs
from cumulant.exact.trellis.passes import ONE
from cumulant.exact.trellis.trellis import Edges, Trellis, narrow_order
from cumulant.model.conditioning import Lowered
from cumulant.model.graph import Beliefs
from cumulant.model.typed import ALL_DIFFERENT, COUNT, TypedFactors
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import FloatRows, Floats, IntRows
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Allowance, Step, Steps, Task
from cumulant.structure.embedding import two_colouring

METHOD = "exact"
_CELLS_AT_ONCE = 10**6  # draws times edges, between pauses

Draw = Callable[[int, np.random.Generator], Generator[Step, None, IntRows]]


class Matching(NamedTuple):
    """Each side's nodes have log-weights for being unmatched and matched."""

    ends: tuple[NDArray, NDArray]
    logs: Floats  # of each edge
    nodes: tuple[FloatRows, FloatRows]
    constant: float
    beliefs: Callable[[Floats], Beliefs]  # from the edges' probabilities


def may_apply(lowered: Lowered) -> bool:
    typed = lowered.source.typed
    is_alone = not lowered.visible.graph.factor_count and lowered.graph.factor_count > 0
    return is_alone and typed is not None and any((typed.types == kind).all() for kind in _READERS)


def read(lowered: Lowered) -> Matching | None:
    typed = lowered.source.typed
    return _READERS[typed.types[0]](typed, lowered) if typed is not None and may_apply(lowered) else None


def solve(lowered: Lowered, task: Task, seconds: float = math.inf) -> Steps:
    """Nothing, unless the model is a matching that fits the budget."""
    if (matching := read(lowered)) is not None:
        yield from sum_of(matching, lowered.magnitude, task, seconds)


def sum_of(matching: Matching, magnitude: float, task: Task, seconds: float = math.inf) -> Steps:
    wants_beliefs = task.wants != "log_z"
    trellis, columns, rows, constant = _quicker_side(matching)
    if not trellis.fits(task.allowance, seconds, wants_beliefs):
        return
    total = yield from as_steps(trellis.sum(columns, rows, wants_beliefs), METHOD)
    value = constant + (total.lower + total.upper) / 2
    margin = rounding.margin(magnitude + abs(constant), value, 16 + 2 * trellis.bits + len(columns))
    if not total.is_exact:
        return
    bounds = constant + total.lower - margin, constant + total.upper + margin
    yield (step := Step(METHOD, *bounds, value, exact=True, converged=not wants_beliefs))
    if wants_beliefs:
        _, edges = yield from as_steps(trellis.marginals(total), METHOD)
        yield replace(step, converged=True, beliefs=lambda: matching.beliefs(edges))


def needs(lowered: Lowered, wants_beliefs: bool) -> Needs | None:
    return None if (matching := read(lowered)) is None else _quicker_side(matching)[0].needs(wants_beliefs)


def sampler(lowered: Lowered, allowance: Allowance) -> Pausing[Draw | None]:
    """Draws the visible variables, if the model is a matching whose sum fits the budget."""
    if (matching := read(lowered)) is None:
        return None
    trellis, columns, rows, _ = _quicker_side(matching)
    if (
        not trellis.fits(allowance, math.inf, True)
        or not (total := (yield from trellis.sum(columns, rows, True))).is_exact
    ):
        return None

    def draw(count: int, random: np.random.Generator) -> Pausing[IntRows]:
        edges, drawn = (yield from trellis.draw(total, count, random)), []
        for some in np.array_split(edges, 1 + count * len(matching.logs) // _CELLS_AT_ONCE):
            chosen = np.zeros((len(some), len(matching.logs) + 1))  # the last is for a column that takes no edge
            np.put_along_axis(chosen, some, 1.0, axis=1)
            drawn.append(states_of(matching, chosen[:, :-1], lowered))
            yield
        return np.concatenate(drawn)

    return lambda count, random: as_steps(draw(count, random), METHOD)


def states_of(matching: Matching, chosen: FloatRows, lowered: Lowered) -> IntRows:
    """The visible variables' states, for each row that has a 1 for each edge that is taken."""
    graph = lowered.visible.graph
    places = np.flatnonzero(matching.beliefs(chosen.ravel()).variables) % len(graph.unary)
    return (places.reshape(-1, graph.variable_count) - graph.state_start[:-1]).astype(np.int32)


def _quicker_side(matching: Matching) -> tuple[Trellis, FloatRows, FloatRows, float]:
    return min((_oriented(matching, side) for side in (0, 1)), key=lambda each: each[0].seconds(False))


def _oriented(matching: Matching, side: int) -> tuple[Trellis, FloatRows, FloatRows, float]:
    """With this side's nodes as the columns. Each row's heaviest edge is scaled to 1, so that little underflows."""
    columns, rows = (matching.ends[each].astype(np.int32) for each in (side, 1 - side))
    own, others = matching.nodes[side], matching.nodes[1 - side].copy()
    logs, peaks = matching.logs + own[columns, 1] + others[rows, 1], np.full(len(others), -1e300)
    np.maximum.at(peaks, rows, logs)
    others[:, 1] = np.where(others[:, 0] > -np.inf, others[:, 0], peaks)
    logs -= others[rows, 1]
    start, by_column = ragged.group_by(np.append(np.arange(len(own), dtype=np.int32), columns), len(own))
    shares = np.empty(len(by_column))
    shares[by_column], sums = ragged.softmax(np.append(own[:, 0], logs)[by_column], start)
    edges = Edges(rows, columns, shares[len(own) :])
    order = narrow_order(edges, len(others), len(own), most=4)
    trellis = Trellis(ONE, edges, len(others), order, is_forced=not shares[: len(own)].any())
    weights = np.stack([shares[: len(own)], np.ones(len(own))], axis=1)
    return trellis, weights, np.exp(others - others[:, 1:]), float(matching.constant + sums.sum() + others[:, 1].sum())


def _of_all_different(typed: TypedFactors, lowered: Lowered) -> Matching | None:
    """Pruning has taken the decided variables' positions from the others."""
    visible, graph = lowered.visible, lowered.visible.graph
    if np.bincount(typed.scopes).max() > 1:
        return None
    owners = len(typed) + np.arange(len(visible.counts))  # a variable in no factor has positions of its own
    owners[typed.scopes] = ragged.row_of(typed.scope_start)
    undecided = np.flatnonzero(visible.counts > 1)
    variables, states = visible.living(undecided)
    keys, positions = np.unique(owners[undecided][variables] * (states.max() + 1) + states, return_inverse=True)
    nodes = np.tile([-np.inf, 0.0], (len(undecided), 1)), np.zeros((len(keys), 2))
    return Matching((variables, positions), graph.unary, nodes, graph.constant, Beliefs)


def _of_counts(typed: TypedFactors, lowered: Lowered) -> Matching | None:
    visible, graph, count = lowered.visible, lowered.visible.graph, lowered.visible.graph.variable_count
    owner, is_open = ragged.row_of(typed.scope_start), visible.counts[typed.scopes] > 1
    ons = np.bincount(owner, ~is_open & (visible.lowest[typed.scopes] == 1), len(typed)).astype(np.int64)
    sizes, first = np.bincount(owner[is_open], minlength=len(typed)), typed.number_start[:-1] + ons
    is_loose = (typed.numbers[ragged.spans(first + 2, np.maximum(sizes - 1, 0))] > -np.inf).any()
    start, slots = ragged.group_by(visible.number[typed.scopes[is_open]], count)
    if is_loose or not graph.is_binary or np.diff(start).max() > 2:
        return None
    ends = len(typed) + np.arange(2 * count).reshape(count, 2)  # a bit in fewer factors has nodes of its own
    ends[ragged.row_of(start), ragged.spans(np.zeros(count, np.int64), np.diff(start))] = owner[is_open][slots]
    nodes = np.zeros((len(typed) + 2 * count, 2))
    nodes[: len(typed), 0] = typed.numbers[first]
    nodes[np.flatnonzero(sizes), 1] = typed.numbers[first[sizes > 0] + 1]
    used, ends = np.unique(ends, return_inverse=True)
    ends = ends.reshape(-1, 2)
    if (side := two_colouring(ends[:, 0], ends[:, 1], True, len(used))) is None:
        return None
    ends = np.where(side[ends[:, :1]], ends[:, ::-1], ends)
    numbers = np.where(side, np.cumsum(side), np.cumsum(~side)) - 1
    constant = graph.constant + graph.unary[::2].sum() + nodes[: len(typed), 0][sizes == 0].sum()
    return Matching(
        (numbers[ends[:, 0]], numbers[ends[:, 1]]), graph.unary[1::2] - graph.unary[::2],
        (nodes[used][~side], nodes[used][side]), constant,
        lambda edges: Beliefs(np.stack([1 - edges, edges], 1).ravel().clip(0)),
    )  # fmt: skip


_READERS = {ALL_DIFFERENT: _of_all_different, COUNT: _of_counts}
