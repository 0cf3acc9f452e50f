"""The forward and backward passes over a trellis (Bahl, Cocke, Jelinek and Raviv, 1974).

A state s has a bit for each open row. Reading a column with weights (w₀, w₁), and closing a row with weights e, are

    α' = w₀ α + w₁ T α          α'(s) = e₀ α(s, 0) + e₁ α(s, 1)

T depends on the rule. XOR flips the bits of the column's rows. OR sets each, independently, with its edge's strength.
ONE sets one that was clear, chosen with its edge's strength. Nothing is ever subtracted.
"""

from typing import NamedTuple

from cumulant.numerics.kernels import FloatRows, Floats, Ints, Longs, Out, bare_kernel, inner, kernel, u

XOR, OR, ONE = range(3)
_SHORT_RUN = 8  # of states with a bit clear: shorter runs are walked across, since a vector loop is slow to start


class Layout(NamedTuple):
    rule: int
    edge_start: Longs  # of each column
    strengths: Floats
    edge_bits: Longs
    items: Longs  # each step's column, or ~row
    widths: Longs  # the bits before each step, and at the end
    closed_bits: Longs  # of each row, as it closes


class Weights(NamedTuple):
    columns: FloatRows
    rows: FloatRows
    scales: Floats  # that divide the state after each row closes; 0 where the pass is to choose one
    floor: float  # added to every entry in every step


@kernel
def lay_out(layout: Layout, rows: Ints, last: Longs, opened: Out[Longs]) -> None:
    """A row takes the highest bit at its first edge, and closes after its `last` column."""
    step = width = 0
    for column in range(len(layout.edge_start) - 1):
        layout.items[step], layout.widths[step], step = column, width, step + 1
        for edge in range(layout.edge_start[column], layout.edge_start[column + 1]):
            bit = 0
            while bit < width and opened[bit] != rows[edge]:
                bit += 1
            opened[bit], layout.edge_bits[edge], width = rows[edge], bit, max(width, bit + 1)
        for bit in range(width - 1, -1, -1):
            if last[opened[bit]] == column:
                layout.items[step], layout.widths[step], layout.closed_bits[opened[bit]] = ~opened[bit], width, bit
                step, width = step + 1, width - 1
                for later in range(bit, width):
                    opened[later] = opened[later + 1]
    layout.widths[step] = 0


@inner
def _mask(layout: Layout, column: int) -> int:
    mask = 0
    for edge in range(layout.edge_start[column], layout.edge_start[column + 1]):
        mask |= 1 << layout.edge_bits[edge]
    return mask


@inner
def _turn_back(states: Floats, run: int, strength: float) -> None:
    """The transpose of `_turn_on`."""
    if run < _SHORT_RUN:
        for offset in range(run):
            for s in range(offset, len(states), 2 * run):
                states[u(s)] = (1 - strength) * states[u(s)] + strength * states[u(s + run)]
        return
    for first in range(0, len(states), 2 * run):
        off, on = states[first : first + run], states[first + run :]
        for s in range(len(off)):
            off[s] = (1 - strength) * off[s] + strength * on[s]


@inner
def _turn_on(states: Floats, run: int, strength: float) -> None:
    if run < _SHORT_RUN:
        for offset in range(run):
            for s in range(offset, len(states), 2 * run):
                states[u(s + run)] += strength * states[u(s)]
                states[u(s)] *= 1 - strength
        return
    for first in range(0, len(states), 2 * run):
        off, on = states[first : first + run], states[first + run :]
        for s in range(len(off)):
            on[s] += strength * off[s]
            off[s] *= 1 - strength


@inner
def _choose(layout: Layout, weights: Weights, column: int, before: Floats, after: Floats) -> None:
    """Under ONE few states can be reached. The others are passed over: they would send no more than the floor."""
    off, on, floor = weights.columns[column, 0], weights.columns[column, 1], weights.floor
    for s in range(len(after)):
        after[s] = floor
    for s in range(len(before)):
        if before[s] > floor:
            after[s], mass = after[s] + off * before[s], on * before[s]
            for edge in range(layout.edge_start[column], layout.edge_start[column + 1]):
                bit = layout.edge_bits[u(edge)]
                after[u(s | 1 << bit)] += mass * layout.strengths[u(edge)] * (~s >> bit & 1)


@inner
def _read(layout: Layout, weights: Weights, column: int, before: Floats, after: Floats) -> None:
    off, on, floor = weights.columns[column, 0], weights.columns[column, 1], weights.floor
    first = on if layout.rule == OR else off
    for s in range(len(before)):
        after[s] = first * before[s] + floor
    for s in range(len(before), len(after)):
        after[u(s)] = floor
    if layout.rule == XOR:
        mask = _mask(layout, column)
        for s in range(len(before)):
            after[u(s ^ mask)] += on * before[s]
        return
    for edge in range(layout.edge_start[column], layout.edge_start[column + 1]):
        _turn_on(after, 1 << layout.edge_bits[edge], layout.strengths[edge])
    for s in range(len(before)):
        after[s] += off * before[s] + floor


@inner
def _close(bit: int, weights: Weights, row: int, before: Floats, after: Floats) -> None:
    off, on, total = weights.rows[row, 0], weights.rows[row, 1], 0.0
    for s in range(len(after)):
        clear = s + (s >> bit << bit)
        after[s] = off * before[u(clear)] + on * before[u(clear + (1 << bit))] + weights.floor
        total += after[s]
    if weights.scales[row] == 0:
        weights.scales[row] = max(total, 1e-300)
    factor = 1 / weights.scales[row]
    for s in range(len(after)):
        after[s] *= factor


@bare_kernel
def forward(layout: Layout, weights: Weights, begin: int, places: Longs, space: Out[Floats]) -> None:
    """Step `begin + k` takes α from `space[places[k]]` to `space[places[k + 1]]`."""
    for k in range(len(places) - 1):
        item, step = layout.items[begin + k], begin + k
        before = space[places[k] : places[k] + (1 << layout.widths[step])]
        after = space[places[k + 1] : places[k + 1] + (1 << layout.widths[step + 1])]
        if item >= 0 and layout.rule == ONE:
            _choose(layout, weights, item, before, after)
        elif item >= 0:
            _read(layout, weights, item, before, after)
        else:
            _close(layout.closed_bits[~item], weights, ~item, before, after)


@inner
def _dot(one: Floats, other: Floats) -> float:
    total = 0.0
    for s in range(len(one)):
        total += one[s] * other[s]
    return total


@inner
def _moved(layout: Layout, column: int, beta: Floats, moved: Floats) -> None:
    """moved = Tᵀβ"""
    mask = _mask(layout, column) * (layout.rule == XOR)
    for s in range(len(beta)):
        moved[s] = beta[u(s ^ mask)]
    for edge in range(layout.edge_start[column], layout.edge_start[column + 1] * (layout.rule == OR)):
        _turn_back(moved, 1 << layout.edge_bits[edge], layout.strengths[edge])


@inner
def _chosen(
    layout: Layout, column: int, alpha: Floats, floor: float, beta: Floats, moved: Floats, masses: Floats
) -> None:
    """The same under ONE, at the states that can be reached. `masses` gets each edge's part of ⟨α, Tᵀβ⟩."""
    for s in range(len(alpha)):
        total = 0.0
        for edge in range(layout.edge_start[column], layout.edge_start[column + 1] if alpha[s] > floor else 0):
            bit = layout.edge_bits[u(edge)]
            term = layout.strengths[u(edge)] * beta[u(s | 1 << bit)] * (~s >> bit & 1)
            total, masses[u(edge)] = total + term, masses[u(edge)] + alpha[s] * term
        moved[s] = total


class Masses(NamedTuple):
    """Each column's weight when it is off and on, and each edge's, up to a factor for each column."""

    columns: FloatRows
    edges: Floats


@bare_kernel
def backward(
    layout: Layout, weights: Weights, begin: int, places: Longs, space: Floats, betas: Out[FloatRows], masses: Masses
) -> None:
    """Take β in `betas[0]` back through the steps whose α `forward` left in `space`."""
    for k in range(len(places) - 2, -1, -1):
        item, size = layout.items[begin + k], 1 << layout.widths[begin + k]
        beta, moved = betas[0, : 1 << layout.widths[begin + k + 1]], betas[1, : 1 << layout.widths[begin + k + 1]]
        if item >= 0:
            alpha, off, on = space[places[k] : places[k] + size], weights.columns[item, 0], weights.columns[item, 1]
            if layout.rule == ONE:
                _chosen(layout, item, alpha, weights.floor, beta, moved, masses.edges)
            else:
                _moved(layout, item, beta, moved)
            masses.columns[item, 0], masses.columns[item, 1] = off * _dot(alpha, beta), on * _dot(alpha, moved)
            for s in range(size):
                beta[s] = off * beta[s] + on * moved[s]
            continue
        bit, factor = layout.closed_bits[~item], 1 / weights.scales[~item]
        for s in range(len(beta)):
            moved[s] = min(beta[s] * factor, 1e300)
        for s in range(size):
            betas[0, s] = weights.rows[~item, s >> bit & 1] * moved[u((s >> bit + 1 << bit) + (s & (1 << bit) - 1))]
