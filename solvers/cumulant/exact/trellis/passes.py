"""The forward and backward passes over a trellis (Bahl, Cocke, Jelinek and Raviv, 1974).

A state s has a bit for each open row. Reading a column with weights (w₀, w₁), and closing a row with weights e, are

    α' = w₀ α + w₁ T α          α'(s) = e₀ α(s, 0) + e₁ α(s, 1)

T depends on the rule. XOR flips the bits of the column's rows. OR sets each, independently, with its edge's strength.
ONE sets one that was clear, chosen with its edge's strength. Nothing is ever subtracted.
"""

from typing import NamedTuple

from cumulant.numerics.kernels import FloatRows, Floats, Ints, Longs, Out, bare_kernel, i64, inner, kernel, u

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
def _add(target: Floats, source: Floats, shift: int, run: int, kept: float, moved: float) -> None:
    """target[s] = kept · target[s] + moved · source[s + shift], for each s whose bit of value `run` is clear."""
    size = min(len(target), len(source) - shift)
    if run < _SHORT_RUN:
        for offset in range(run):
            for s in range(offset, size, 2 * run):
                target[u(s)] = kept * target[u(s)] + moved * source[u(s + shift)]
        return
    for first in range(0, size, 2 * run):
        some, others = target[first : min(first + run, size)], source[first + shift :]
        for s in range(len(some)):
            some[s] = kept * some[s] + moved * others[s]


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
        run = 1 << layout.edge_bits[edge]
        if layout.rule == OR:
            _turn_on(after, run, layout.strengths[edge])
        else:
            _add(after[run:], before, i64(0), run, 1.0, on * layout.strengths[edge])
    for s in range(len(before) * (layout.rule == OR)):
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
        if item >= 0:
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
def _moved(layout: Layout, column: int, alpha: Floats, beta: Floats, moved: Floats, masses: Floats) -> None:
    """moved = Tᵀβ. Under the rule ONE, `masses` gets each edge's part of ⟨α, Tᵀβ⟩."""
    mask = _mask(layout, column) * (layout.rule == XOR)
    for s in range(len(beta)):
        moved[s] = beta[u(s ^ mask)] * (layout.rule != ONE)
    for edge in range(layout.edge_start[column], layout.edge_start[column + 1] * (layout.rule != XOR)):
        run, strength = 1 << layout.edge_bits[edge], layout.strengths[edge]
        if layout.rule == OR:
            _add(moved, moved, run, run, 1 - strength, strength)
            continue
        _add(moved, beta, run, run, 1.0, strength)
        total = 0.0
        for first in range(0, len(alpha), 2 * run):
            for s in range(first, min(first + run, len(alpha))):
                total += alpha[u(s)] * beta[u(s + run)]
        masses[edge] = strength * total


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
            _moved(layout, item, alpha, beta, moved, masses.edges)
            masses.columns[item, 0], masses.columns[item, 1] = off * _dot(alpha, beta), on * _dot(alpha, moved)
            for s in range(size):
                beta[s] = off * beta[s] + on * moved[s]
            continue
        bit, factor = layout.closed_bits[~item], 1 / weights.scales[~item]
        for s in range(len(beta)):
            moved[s] = min(beta[s] * factor, 1e300)
        for s in range(size):
            betas[0, s] = weights.rows[~item, s >> bit & 1] * moved[u((s >> bit + 1 << bit) + (s & (1 << bit) - 1))]
