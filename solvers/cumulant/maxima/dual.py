"""An upper bound on the largest log-weight, by ascent on the dual of its linear relaxation.

For any messages μ, max log w ≤ Σ_v max(θ_v + Σ_f μ_fv) + Σ_f max(θ_f − Σ_v μ_fv). They are improved as in Kolmogorov,
"A new look at reweighted message passing" (2015), which is TRW-S on a pairwise graph.
"""

from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph, GraphArrays
from cumulant.numerics import ragged
from cumulant.numerics.kernels import (
    FloatRows,
    Floats,
    IntRows,
    Ints,
    Longs,
    bare_kernel,
    in_parallel,
    inlined,
    inner,
    u,
)
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance
from cumulant.structure.bands import find_bands

_FORWARD, _BACKWARD, _EVALUATE = 0, 1, 2
_CENTRE, _SLOPE, _FLOOR = 0, 1, 2
_WORK_PER_STEP = 20_000_000


class _Messages(NamedTuple):
    start: Longs  # for each slot
    values: Floats
    penalty: float
    lines: FloatRows  # each table as max(centre − slope · distance, floor), with a slope below 0 if it is not one
    ends: IntRows  # each factor's first and last variable
    state: Ints
    terms: FloatRows  # each variable's part of the bound, and that part's size


class _Scratch(NamedTuple):
    sums: Floats
    out: Floats  # a factor's maximum for each state of one variable
    belief: Floats
    score: Floats  # the belief, given the states that are already decoded


class Dual:
    """`penalty` is the most that a message may hold against a state."""

    def __init__(self, graph: Graph, penalty: float, allowance: Allowance) -> None:
        widths = graph.states[graph.scopes]
        self.memory = 8 * int(widths.sum()) + 60 * len(widths) + 16 * len(graph.tables)
        allowance.require(self.memory, "the dual bound")
        self._graph, self.state = graph, np.zeros(graph.variable_count, np.int32)  # decoded by `evaluate`

        bands = find_bands(graph)
        is_band = (bands.reach > 0) & (bands.centre >= bands.floor)
        lines = np.stack([bands.centre, np.where(is_band, bands.slope, -1.0), bands.floor], axis=1)
        self._band_error = float(np.abs(graph.weights) @ bands.error[graph.table_of])
        ends = np.stack(
            [ragged.reduce_rows(end, graph.scopes, graph.scope_start) for end in (np.minimum, np.maximum)], 1
        )
        terms, values = np.empty((graph.variable_count, 2)), np.zeros(widths.sum())
        self._messages = _Messages(ragged.starts(widths), values, float(penalty), lines, ends, self.state, terms)
        start, slots, factors = graph.incidence
        self._roundings = int(graph.arity.max(initial=0) + np.diff(start).max(initial=0) + graph.states.max(initial=0))
        sizes = np.diff(graph.table_start)
        self._scratch = max(int(sizes.max(initial=0)), 1), int(graph.states.max(initial=1))

        cost = np.where(is_band[graph.table_of] & (graph.weights > 0), 0, sizes[graph.table_of])[factors]
        work = ragged.starts(cost + 10 * widths[slots] + 30)[start]
        self.work = int(work[-1])
        self._threads = allowance.threads if self.work > _WORK_PER_STEP / 4 else 1
        pieces = self._threads * (1 + self.work // (_WORK_PER_STEP * self._threads))
        self._cuts = [*np.searchsorted(work, np.arange(pieces) * self.work / pieces).tolist(), graph.variable_count]

    def improve(self) -> Pausing[None]:
        """Each thread sweeps its own run of variables. Where two runs meet they may race, which no bound minds."""
        each = (len(self._cuts) - 1) // self._threads
        for mode, order in ((_FORWARD, range(each)), (_BACKWARD, reversed(range(each)))):
            for piece in order:
                self._together(mode, range(piece, len(self._cuts) - 1, each))
                yield

    def evaluate(self) -> Pausing[tuple[float, float]]:
        """The bound and its margin for rounding. It also decodes `state`, one variable after another."""
        for piece in range(len(self._cuts) - 1):
            self._together(_EVALUATE, range(piece, piece + 1))
            yield
        terms = self._messages.terms
        value, size = float(terms[:, 0].sum()) + self._graph.constant, float(terms[:, 1].sum())
        # NumPy adds in pairs, so a term passes through fewer than 64 additions.
        return value, EPSILON * (self._roundings + 70) * (size + self._graph.magnitude) + 2 * self._band_error

    def _together(self, mode: int, pieces: range) -> None:
        def work(thread: int) -> None:
            scratch = _Scratch(np.empty(self._scratch[0]), *np.empty((3, self._scratch[1])))
            first, last = self._cuts[pieces[thread] : pieces[thread] + 2]
            _sweep(self._graph.arrays, *self._graph.incidence, self._messages, scratch, mode, first, last)

        in_parallel(work, len(pieces))


@inlined
def _wide_message(
    graph: GraphArrays, messages: _Messages, scratch: _Scratch, factor: int, slot: int, decided: int
) -> None:
    """max (θ_f − Σ μ) over all but one slot of any factor. Variables below `decided` stay in their `state`."""
    sums, weight, table = scratch.sums, graph.weights[factor], graph.table_start[graph.table_of[factor]]
    size, stride, count = 1, 1, 1
    sums[0] = 0.0
    for axis in range(graph.scope_start[factor + 1] - 1, graph.scope_start[factor] - 1, -1):
        variable, width = graph.scopes[axis], messages.start[axis + 1] - messages.start[axis]
        if axis == slot:
            stride, count = size, width
        for value in range(width - 1, -1, -1):
            term = 0.0 if axis == slot else -messages.values[messages.start[axis] + value]
            if variable < decided and messages.state[variable] != value:
                term = -np.inf
            for entry in range(size):
                sums[value * size + entry] = sums[entry] + term
        size *= width
    for value in range(count):
        best = -np.inf
        for block in range(value * stride, size, count * stride):
            for entry in range(block, block + stride):
                best = max(best, weight * graph.tables[table + entry] + sums[entry])
        scratch.out[value] = best


@inner
def _band_message(line: Floats, weight: float, values: Floats, theirs: int, count: int, out: Floats) -> None:
    """A distance transform (Felzenszwalb and Huttenlocher, 2006)."""
    slope, running, best = weight * line[_SLOPE], -np.inf, -np.inf
    for value in range(count):
        running = max(running - slope, -values[theirs + value])
        out[value], best = running, max(best, running)
    centre, floor, running = weight * line[_CENTRE], weight * line[_FLOOR] + best, -np.inf
    for value in range(count - 1, -1, -1):
        running = max(running - slope, out[value])
        out[value] = max(running + centre, floor)


@inner
def _largest(values: Floats, count: int) -> float:
    best = -np.inf
    for value in range(count):
        best = max(best, values[value])
    return best


@bare_kernel
def _sweep(
    graph: GraphArrays, incident_start: Longs, slots: Ints, factors: Ints, messages: _Messages, scratch: _Scratch,
    mode: int, first: int, last: int,
) -> None:  # fmt: skip
    """A variable collects from the factors that began before it, and shares its belief among those that go on."""
    entering, leaving = (1, 0) if mode == _BACKWARD else (0, 1)
    values, ends, penalty, (_, out, belief, score) = messages.values, messages.ends, messages.penalty, scratch
    for step in range(last - first):
        variable = last - 1 - step if mode == _BACKWARD else first + step
        count = graph.state_start[variable + 1] - graph.state_start[variable]
        for value in range(count):
            belief[value] = score[value] = graph.unary[graph.state_start[variable] + value]
        onward, total, size = 0, 0.0, 0.0
        for position in range(incident_start[variable], incident_start[variable + 1]):
            factor, slot = factors[position], slots[position]
            own, begin, end = messages.start[slot], graph.scope_start[factor], graph.scope_start[factor + 1]
            onward += ends[factor, leaving] != variable
            weight, table = graph.weights[factor], graph.table_of[factor]
            if ends[factor, entering] == variable:
                for value in range(count if mode == _EVALUATE else 0):
                    score[value] += values[own + value]
            elif end - begin > 2:
                for decoding in range(mode == _EVALUATE, -1, -1):
                    _wide_message(graph, messages, scratch, factor, slot, variable * decoding)
                    for value in range(count * decoding):
                        score[value] += max(out[value], -penalty)
            else:
                other, entries = begin + end - 1 - slot, graph.table_start[table]
                theirs, width = messages.start[other], messages.start[other + 1] - messages.start[other]
                step_own, step_other = (width, 1) if slot == begin else (1, count)
                if messages.lines[table, _SLOPE] >= 0 and weight > 0:
                    _band_message(messages.lines[table], weight, values, theirs, count, out)
                else:
                    for value in range(count):
                        best = -np.inf
                        for their_value in range(width):
                            entry = graph.tables[u(entries + value * step_own + their_value * step_other)]
                            best = max(best, weight * entry - values[u(theirs + their_value)])
                        out[value] = best
                for value in range(count if mode == _EVALUATE else 0):
                    entry = graph.tables[entries + value * step_own + messages.state[graph.scopes[other]] * step_other]
                    score[value] += max(weight * entry, -penalty)

            if mode == _EVALUATE:
                best, largest = -np.inf, 0.0
                for value in range(count):
                    best, largest = max(best, out[value] - values[own + value]), max(largest, abs(values[own + value]))
                    belief[value] += values[own + value]
                if ends[factor, 1] == variable:
                    total, size = total + best, size + abs(best)
                size += 4 * largest
            elif ends[factor, entering] == variable:
                for value in range(count):
                    belief[value] += values[own + value]
            else:
                best = _largest(out, count)
                for value in range(count):
                    values[own + value] = message = max(out[value] - best, -penalty)
                    belief[value] += message

        best, chosen = _largest(belief, count), 0
        if mode == _EVALUATE:
            for value in range(count):
                chosen = value if score[value] > score[chosen] else chosen
            messages.state[variable] = chosen
            messages.terms[variable, 0], messages.terms[variable, 1] = total + best, size + abs(best)
            continue
        share = 1 / max(onward, incident_start[variable + 1] - incident_start[variable] - onward, 1)
        for position in range(incident_start[variable], incident_start[variable + 1]):
            if ends[factors[position], leaving] != variable:
                own = messages.start[slots[position]]
                for value in range(count):
                    values[own + value] -= share * max(belief[value] - best, -penalty)
