"""An upper bound on the largest log-weight, by ascent on the dual of its linear relaxation.

For any messages μ, max log w ≤ Σ_v max(θ_v + Σ_f μ_fv) + Σ_f max(θ_f − Σ_v μ_fv). They are improved as in Kolmogorov,
"A new look at reweighted message passing" (2015), which is TRW-S on a pairwise graph.
"""

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, IntRows, Ints, Longs, Out, in_parallel, inner, vector_kernel
from cumulant.numerics.rounding import EPSILON
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance
from cumulant.structure.bands import find_bands

_FORWARD, _BACKWARD, _EVALUATE = 0, 1, 2
_WORK_PER_STEP = 20_000_000


class Dual:
    """`penalty` is the most that a message may hold against a state."""

    def __init__(self, graph: Graph, penalty: float, allowance: Allowance) -> None:
        widths = graph.states[graph.scopes]
        self.memory = 8 * int(widths.sum()) + 60 * len(widths) + 16 * len(graph.tables)
        allowance.require(self.memory, "the dual bound")
        self._graph, self.message_start = graph, ragged.starts(widths)
        self.messages = np.zeros(self.message_start[-1])
        self.state = np.zeros(graph.variable_count, np.int32)  # decoded by `evaluate`
        self._terms = np.empty((graph.variable_count, 2))

        bands = find_bands(graph)
        is_band = (bands.reach > 0) & (bands.centre >= bands.floor)
        lines = np.stack([bands.centre, np.where(is_band, bands.slope, -1.0), bands.floor], axis=1)
        self._band_error = float(np.abs(graph.weights) @ bands.error[graph.table_of])
        ends = [ragged.reduce_rows(end, graph.scopes, graph.scope_start) for end in (np.minimum, np.maximum)]
        start, slots, factors = graph.incidence
        self._arrays = (
            graph.state_start, graph.unary, graph.scope_start, graph.scopes, graph.table_of, graph.weights,
            graph.table_start, graph.tables, lines, start, slots, factors, np.stack(ends, axis=1), self.message_start,
            penalty, self.messages, self.state, self._terms,
        )  # fmt: skip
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
        value, size = float(self._terms[:, 0].sum()) + self._graph.constant, float(self._terms[:, 1].sum())
        # NumPy adds in pairs, so a term passes through fewer than 64 additions.
        return value, EPSILON * (self._roundings + 70) * (size + self._graph.magnitude) + 2 * self._band_error

    def _together(self, mode: int, pieces: range) -> None:
        def work(thread: int) -> None:
            scratch = np.empty(self._scratch[0]), *np.empty((3, self._scratch[1]))
            arguments: tuple = (*self._arrays, mode, *self._cuts[pieces[thread] : pieces[thread] + 2], *scratch)
            _sweep(*arguments)

        in_parallel(work, len(pieces))


@inner
def _wide_message(
    state_start: Longs, scopes: Ints, begin: int, end: int, slot: int, weight: float, tables: Floats, table: int,
    message_start: Longs, messages: Floats, state: Ints, decided: int, sums: Floats, out: Floats,
) -> None:  # fmt: skip
    """max (θ_f − Σ μ) over all but one slot of any factor. Variables below `decided` stay in their `state`."""
    size, stride, count = 1, 1, 1
    sums[0] = 0.0
    for axis in range(end - 1, begin - 1, -1):
        width = state_start[scopes[axis] + 1] - state_start[scopes[axis]]
        if axis == slot:
            stride, count = size, width
        for value in range(width - 1, -1, -1):
            term = 0.0 if axis == slot else -messages[message_start[axis] + value]
            if scopes[axis] < decided and state[scopes[axis]] != value:
                term = -np.inf
            for entry in range(size):
                sums[value * size + entry] = sums[entry] + term
        size *= width
    for value in range(count):
        best = -np.inf
        for block in range(value * stride, size, count * stride):
            for entry in range(block, block + stride):
                best = max(best, weight * tables[table + entry] + sums[entry])
        out[value] = best


@vector_kernel
def _sweep(
    state_start: Longs, unary: Floats, scope_start: Longs, scopes: Ints, table_of: Ints, weights: Floats,
    table_start: Longs, tables: Floats, lines: FloatRows, incident_start: Longs, slots: Ints, factors: Ints,
    ends: IntRows, message_start: Longs, penalty: float, messages: Out[Floats], state: Out[Ints],
    terms: Out[FloatRows], mode: int, first: int, last: int, sums: Out[Floats], out: Out[Floats],
    belief: Out[Floats], score: Out[Floats],
) -> None:  # fmt: skip
    """`ends` has each factor's first and last variable. `terms` gets each variable's part of the bound and its size."""
    entering, leaving = (1, 0) if mode == _BACKWARD else (0, 1)
    for step in range(last - first):
        variable = last - 1 - step if mode == _BACKWARD else first + step
        count = state_start[variable + 1] - state_start[variable]
        for value in range(count):
            belief[value] = score[value] = unary[state_start[variable] + value]
        onward, total, size = 0, 0.0, 0.0
        for position in range(incident_start[variable], incident_start[variable + 1]):
            factor, slot = factors[position], slots[position]
            own, begin, end = message_start[slot], scope_start[factor], scope_start[factor + 1]
            onward += ends[factor, leaving] != variable
            if ends[factor, entering] == variable:
                for value in range(count):
                    belief[value] += messages[own + value]
                if mode == _EVALUATE:
                    largest = 0.0
                    for value in range(count):
                        score[value] += messages[own + value]
                        largest = max(largest, abs(messages[own + value]))
                    size += 4 * largest
                continue

            weight, table, line = weights[factor], table_start[table_of[factor]], table_of[factor]
            if end - begin > 2:
                for decoding in range(mode == _EVALUATE, -1, -1):
                    _wide_message(
                        state_start, scopes, begin, end, slot, weight, tables, table, message_start, messages, state,
                        variable * decoding, sums, out,
                    )  # fmt: skip
                    for value in range(count * decoding):
                        score[value] += max(out[value], -penalty)
            else:
                other = begin + end - 1 - slot
                theirs, width = message_start[other], message_start[other + 1] - message_start[other]
                step_own, step_other = (width, 1) if slot == begin else (1, count)
                if lines[line, 1] >= 0 and weight > 0:  # a distance transform
                    slope, running, best = weight * lines[line, 1], -np.inf, -np.inf
                    for value in range(count):
                        running = max(running - slope, -messages[theirs + value])
                        out[value], best = running, max(best, running)
                    centre, floor, running = weight * lines[line, 0], weight * lines[line, 2] + best, -np.inf
                    for value in range(count - 1, -1, -1):
                        running = max(running - slope, out[value])
                        out[value] = max(running + centre, floor)
                else:
                    for value in range(count):
                        best = -np.inf
                        for theirs_value in range(width):
                            entry = tables[np.uint64(table + value * step_own + theirs_value * step_other)]
                            best = max(best, weight * entry - messages[np.uint64(theirs + theirs_value)])
                        out[value] = best
                for value in range(count if mode == _EVALUATE else 0):
                    entry = tables[table + value * step_own + state[scopes[other]] * step_other]
                    score[value] += max(weight * entry, -penalty)

            best, largest = -np.inf, 0.0
            if mode == _EVALUATE:
                for value in range(count):
                    best, largest = (
                        max(best, out[value] - messages[own + value]),
                        max(largest, abs(messages[own + value])),
                    )
                    belief[value] += messages[own + value]
                if ends[factor, 1] == variable:
                    total, size = total + best, size + abs(best)
                size += 4 * largest
            else:
                for value in range(count):
                    best = max(best, out[value])
                for value in range(count):
                    message = max(out[value] - best, -penalty)
                    messages[own + value] = message
                    belief[value] += message

        best, chosen = -np.inf, 0
        for value in range(count):
            best = max(best, belief[value])
        if mode == _EVALUATE:
            for value in range(count):
                chosen = value if score[value] > score[chosen] else chosen
            state[variable], terms[variable, 0], terms[variable, 1] = chosen, total + best, size + abs(best)
            continue
        share = 1 / max(onward, incident_start[variable + 1] - incident_start[variable] - onward, 1)
        for position in range(incident_start[variable], incident_start[variable + 1]):
            if ends[factors[position], leaving] != variable:
                own = message_start[slots[position]]
                for value in range(count):
                    messages[own + value] -= share * max(belief[value] - best, -penalty)
