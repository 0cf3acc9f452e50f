"""The way back down a tree: each product chooses the variables that it summed, given those of its result."""

import math

import numpy as np

from cumulant.exact.contraction.engine import Engine
from cumulant.exact.contraction.products import VALUE, Tables, Wiring
from cumulant.exact.contraction.tiles import LEFT, LENGTH, LINEAR, LOG_MAX, RESULT, RIGHT
from cumulant.numerics.kernels import FloatRows, Floats, IntRows, Ints, Longs, Out, kernel
from cumulant.solving.pausing import Pausing

_STEP_TERMS = 2_000_000
_LONG_SUM = 64  # terms: from here it pays to sort the draws, so that equal ones share a sum


def draw(engine: Engine, nodes: Longs, columns: IntRows, random: np.random.Generator | None) -> Pausing[None]:
    """Fill in `columns`, which has a row for each variable. Without `random`, only maximised variables are chosen."""
    tree, count = engine.tree, columns.shape[1]
    axis_start, variables, axes = tree.layout
    products = nodes - (tree.one + 1)
    if random is None:
        products = products[engine.modes[products] == LOG_MAX]
    terms = tree.work[products] / tree.sizes[products + tree.one + 1]
    products, terms = products[terms > 1], terms[terms > 1]
    is_long = terms > _LONG_SUM
    steps = np.cumsum((terms + 20) * count) // _STEP_TERMS
    breaks = np.flatnonzero((np.diff(steps) > 0) | is_long[1:] | is_long[:-1]) + 1
    running = np.empty(int(terms.max(initial=0)) if random is not None else 0)
    for group in np.split(np.arange(len(products)), breaks) if len(products) else ():
        visits, cost = np.arange(count), np.full(count, terms[group].sum() + 20 * len(group))
        if is_long[group[0]]:  # draws that agree so far share the long sum
            own = slice(*axis_start[products[group[0]] :][:2])
            entry = axes[own, RESULT].astype(np.int64) @ columns[variables[own]]
            visits = np.argsort(entry, kind="stable")
            cost[1:][np.diff(entry[visits]) == 0] = 50
        for rows in np.split(visits, np.flatnonzero(np.diff(np.cumsum(cost) // _STEP_TERMS)) + 1):
            chances = np.zeros((0, 0)) if random is None else random.random((len(group), len(rows)))
            _choose(products[group], rows, chances, tree.wiring, variables, engine.tables, running, columns)
            if len(breaks):
                yield


@kernel
def _choose(
    products: Longs, rows: Longs, chances: FloatRows, wiring: Wiring, variables: Ints, tables: Tables,
    running: Out[Floats], columns: Out[IntRows],
) -> None:  # fmt: skip
    left, right, axis_start, axes = wiring.left, wiring.right, wiring.axis_start, wiring.axes
    modes, places, arena = tables.modes, tables.places, tables.arena
    for step in range(len(products)):
        product = products[step]
        first, kept, mode = axis_start[product], axis_start[product], modes[product]
        terms, best, held = 1, 0, -1
        while kept < axis_start[product + 1] and axes[kept, RESULT] == 0:
            terms *= axes[kept, LENGTH]
            kept += 1
        for visit in range(len(rows)):
            row, x, y, entry = rows[visit], places[left[product], VALUE], places[right[product], VALUE], 0
            for axis in range(first, axis_start[product + 1]):
                state = columns[variables[axis], row] = columns[variables[axis], row] if axis >= kept else 0
                x, y, entry = (
                    x + state * axes[axis, LEFT],
                    y + state * axes[axis, RIGHT],
                    entry + state * axes[axis, RESULT],
                )
            if entry != held:
                held, peak, total = entry, -np.inf, 0.0
                for term in range(terms):
                    value = arena[x] * arena[y] if mode == LINEAR else arena[x] + arena[y]
                    if value > peak:
                        peak, best = value, term
                    if mode != LOG_MAX:
                        running[term] = value
                    for axis in range(kept - 1, first - 1, -1):
                        state = columns[variables[axis], row]
                        move = 1 if state + 1 < axes[axis, LENGTH] else -state
                        columns[variables[axis], row] += move
                        x, y = x + move * axes[axis, LEFT], y + move * axes[axis, RIGHT]
                        if move == 1:
                            break
                for term in range(terms if mode != LOG_MAX else 0):
                    total += running[term] if mode == LINEAR else math.exp(running[term] - peak)
                    running[term] = total
            chosen = best
            if mode != LOG_MAX:  # the first term whose running sum passes the target
                target, chosen, last = chances[step, visit] * running[terms - 1], 0, terms - 1
                while chosen < last:
                    middle = (chosen + last) >> 1
                    chosen, last = (chosen, middle) if running[middle] > target else (middle + 1, last)
            for axis in range(kept - 1, first - 1, -1):
                chosen, columns[variables[axis], row] = chosen // axes[axis, LENGTH], chosen % axes[axis, LENGTH]
