"""The compiled loop that runs a schedule of products, and keeps their tables within the range of a double.

Marginals come from differentiating Z (Darwiche, 2003): a table's adjoint is ∂ log Z / ∂ table, and is itself a product,
of its parent's adjoint and its sibling. Tables hold weights times a power of two. Each has bounds `HIGH` and `LOW`
on the log₂ of its positive entries, so a product that could overflow or underflow is noticed without reading it.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from cumulant.exact.contraction.tiles import LEFT, LENGTH, LINEAR, RESULT, RIGHT, Workspace, contract
from cumulant.numerics.kernels import Bytes, FloatRows, Floats, IntRows, Ints, LongRows, Longs, i64, inner, kernel, u

VALUE, ADJOINT, DRAW = range(3)  # what an instruction does
HIGH, LOW, SHIFT, ADJOINT_HIGH = range(4)  # the columns of `scales`
WHOLE, FINISH = -1, -2  # in place of the number of a piece

_RANGE_BITS = 900.0  # of a double's 1022, with room for the sums
_RECENTRE_BITS = 200.0  # lower spends more passes on rescaling, and higher falls back on logs sooner


class Wiring(NamedTuple):
    """What kernels need of a `Tree`."""

    left: Ints
    right: Ints
    parent: Ints
    sizes: Floats
    work: Floats
    growth: Floats
    axis_start: Longs
    axes: IntRows


class Tables(NamedTuple):
    modes: Bytes  # of each product
    places: LongRows  # of each node's VALUE and ADJOINT in the arena
    scales: FloatRows
    root_values: Floats
    arena: Floats


@inner
def _recentre(arena: Floats, at: int, size: int, linear: bool) -> tuple[float, float, float]:
    """Rescale a table so that its entries lie around 1, or its logs peak at 0. Returns its high, low and shift."""
    if not linear:
        peak = -np.inf
        for i in range(size):
            peak = max(peak, arena[u(at + i)])
        peak = peak if peak > -np.inf else 0.0
        for i in range(size):
            arena[u(at + i)] -= peak
        return 0.0, 0.0, peak
    # The bits of positive numbers sort as the numbers do, and these loops vectorise. Less 1, a zero sorts last.
    largest, smallest = u(0), u(1) << u(63)
    for i in range(size):
        bits = u(np.float64(arena[u(at + i)]).view(np.uint64))
        largest, smallest = max(largest, bits), min(smallest, bits - u(1))
    if largest == 0:
        return 0.0, 0.0, 0.0
    high, low = i64(largest >> u(52)) - 1022, i64(smallest >> u(52)) - 1023
    shift = (high + low) >> 1 if abs(high + low) > 40 else 0
    if shift:
        scale = math.exp2(-shift)
        for i in range(size):
            arena[u(at + i)] *= scale
    return float(high - shift), float(low - shift), float(shift)


@partial(kernel, _nrt=False, fastmath={"contract"})  # it allocates nothing, and counting references is slow
def run(program: LongRows, piece: int, pieces: int, wiring: Wiring, tables: Tables, workspace: Workspace) -> bool:
    """Carry out instructions (VALUE or ADJOINT, node, address). False if the weights' range is too wide for LINEAR.

    A large instruction is run as numbered pieces, and then once more to FINISH.
    """
    left, right, parent, sizes, work, growth, axis_start, axes = wiring
    modes, places, scales, root_values, arena = tables
    leaves = len(parent) - len(left)
    for step in range(len(program)):
        task, node, at = program[step, 0], program[step, 1], program[step, 2]
        product = (node if task == VALUE or parent[node] < 0 else parent[node]) - leaves
        mode, size = i64(modes[product]), i64(sizes[node])
        if task == VALUE:
            x_node, y_node, out, x, y = left[product], right[product], RESULT, LEFT, RIGHT
        elif left[product] == node:
            x_node, y_node, out, x, y = parent[node], right[product], LEFT, RESULT, RIGHT
        else:
            x_node, y_node, out, x, y = parent[node], left[product], RIGHT, RESULT, LEFT
        first, count = axis_start[product], axis_start[product + 1] - axis_start[product]
        x_at, y_at = places[x_node, task], places[y_node, VALUE]

        if task == ADJOINT and parent[node] < 0:
            total = root_values[product]
            arena[at] = 0.0 if mode != LINEAR else 1.0 / total if total > 0 else 0.0
        elif piece == WHOLE and mode == LINEAR and 1 <= count <= 2 and work[product] <= 100:
            last = first + count - 1
            for i in range(size):
                arena[u(at + i)] = 0.0
            for i in range(axes[first, LENGTH] if count == 2 else 1):
                place, x_row, y_row = at + i * axes[first, out], x_at + i * axes[first, x], y_at + i * axes[first, y]
                for k in range(axes[last, LENGTH]):
                    term = arena[u(x_row + k * axes[last, x])] * arena[u(y_row + k * axes[last, y])]
                    arena[u(place + k * axes[last, out])] += term
        elif piece != FINISH:
            own = axes[first : first + count]
            contract(own, (out, x, y), (at, x_at, y_at), mode, work[product], max(piece, 0), pieces, arena, workspace)
        if piece >= 0:
            continue

        places[node, task] = at
        if task == VALUE:
            high = scales[x_node, HIGH] + scales[y_node, HIGH] + growth[product]
            low, shift = scales[x_node, LOW] + scales[y_node, LOW], 0.0
            if mode == LINEAR and max(high, -low) > _RANGE_BITS:
                return False
            if mode != LINEAR or max(high, -low) > _RECENTRE_BITS:
                high, low, shift = _recentre(arena, at, size, mode == LINEAR)
            scales[node, HIGH], scales[node, LOW], scales[node, SHIFT] = high, low, shift
            root_values[product] = arena[at]
        elif mode != LINEAR:
            for i in range(size):
                arena[u(at + i)] -= scales[node, SHIFT]
        else:
            # Σ table · adjoint = 1 bounds the adjoint where the table is positive. Elsewhere it may as well be 0.
            high = np.inf if parent[node] < 0 else scales[x_node, ADJOINT_HIGH] + scales[y_node, HIGH]
            high += 64.0 if work[product] > 1024 * size else 10.0
            if high > 1000 or scales[node, SHIFT] != 0:
                scale, table_at = math.exp2(-scales[node, SHIFT]), places[node, VALUE]
                for i in range(size):
                    arena[u(at + i)] = arena[u(at + i)] * scale if arena[u(table_at + i)] > 0 else 0.0
                high = -scales[node, LOW] - scales[node, SHIFT]
            scales[node, ADJOINT_HIGH] = high
    return True
