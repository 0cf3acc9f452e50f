"""Boundary contraction with ever larger bonds. What one doubling changes is the error of the next."""

import math
from typing import NamedTuple

import numpy as np

from cumulant.methods.boundary.passes import Scratch, entry_weights, log_overlap, sweep
from cumulant.methods.boundary.strips import Strips, cut_into_strips
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, clock
from cumulant.solving import costs, uncertainty
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Steps, Task

METHOD = "boundary"
_BONDS = (2, 4, 8, 16, 32, 64, 128)
_FITTING_SWEEPS = 3  # the first has random blocks on its far side
_GROWTH = 5.0  # of the time, from one bond to the next
_MOST_DEGREE = 12  # places in scopes for each variable
_BYTES_PER_ENTRY = 300  # of the graph's tables, while the strips are laid out
_HELD_PER_ENTRY, _HELD_PER_SLOT = 120, 16  # bytes: of the operator with its levels' shares, and of the way back
_CHANCE = 0.02  # of the change before the last, that still counts: two bonds may agree by chance
_LEAST_ERROR = 1e-5  # which cancellation leaves in a cold model
_SETTLED = 1e-3  # a change below which the time does more for the bounds
_MOST_NEGATIVE = 0.2  # probability at a site: past it a cold model's fronts have dropped the states that matter
_HOPELESS_BOND = 16  # at which that ends the attempt


class _Level(NamedTuple):
    log_z: float
    shares: Floats  # the probability of each entry


def applies(task: Task) -> bool:
    graph, allowance = task.graph, task.allowance
    entries = int(graph.entry_start[-1]) + 4 * len(graph.unary)
    return (
        0 < len(graph.scopes) <= _MOST_DEGREE * graph.variable_count
        and _BYTES_PER_ENTRY * entries < allowance.memory
        and 4 * costs.FITTED_SLOT * entries < allowance.seconds_left()
    )


def solve(task: Task) -> Steps:
    strips = yield from as_steps(cut_into_strips(task.graph, task.allowance.memory), METHOD)
    if strips is None:
        return
    levels: list[_Level] = []
    for chi in _BONDS:
        if _bytes(strips, chi) > task.allowance.memory:
            return
        began = clock()
        level = yield from as_steps(_contract(strips, chi, task.options.random()), METHOD)
        levels = [*levels[-2:], level] if level is not None else []
        if len(levels) == 3:
            step = _report(strips, levels, chi, task.wants == "factor_beliefs")
            yield step
            if step.converged:
                return
        if _GROWTH * (clock() - began) > task.allowance.seconds_left() or (level is None and chi >= _HOPELESS_BOND):
            return


def _report(strips: Strips, levels: list[_Level], chi: int, with_factors: bool) -> Step:
    first, second, last = levels
    change = max(abs(last.log_z - second.log_z), _CHANCE * abs(second.log_z - first.log_z))
    shifts = (second.shares - last.shares, _CHANCE * (first.shares - second.shares))
    copy = last.shares + np.where(np.abs(shifts[0]) > np.abs(shifts[1]), *shifts) / 2  # a standard error is half
    moved = uncertainty.largest_error(strips.beliefs(last.shares).variables, [strips.beliefs(copy).variables]) or 0.0
    # Cancellation in a cold model can lose the same states at every bond. It shows where two strips overlap.
    mismatch = strips.mismatch(last.shares)
    change, belief_error = change + mismatch**2, max(moved, mismatch)
    return Step(
        METHOD, estimate=last.log_z, error=change + _LEAST_ERROR, belief_error=belief_error + _LEAST_ERROR,
        beliefs=lambda: strips.beliefs(last.shares, with_factors), iterations=chi, residual=change,
        perturbed=(lambda: [strips.beliefs(copy, with_factors)]) if mismatch < moved + _LEAST_ERROR else None,
        converged=max(change, belief_error) < _SETTLED,
    )  # fmt: skip


def _bytes(strips: Strips, chi: int) -> int:
    op = strips.operator
    matrices = 2 * (len(strips.graph.unary) + _block_room(strips)) + int(op.states.max()) * (int(op.bond.max()) + 2)
    return 8 * matrices * chi**2 + _HELD_PER_ENTRY * len(op.weight) + _HELD_PER_SLOT * strips.slots_of_entry.nnz


def _block_room(strips: Strips) -> int:
    op = strips.operator
    return int(ragged.reduce_rows(np.add, op.bond[:-1], op.strip_start).max()) + 1


def _contract(strips: Strips, chi: int, random: np.random.Generator) -> Pausing[_Level | None]:
    """None if the truncation lost the weight."""
    op, count = strips.operator, len(strips.operator.strip_start) - 1
    before, after = np.zeros((2, len(strips.graph.unary) * chi**2))
    noise, widest = random.normal(size=_block_room(strips) * chi**2), int(op.states.max()) * chi**2
    work = Scratch(noise.copy(), np.empty(0, np.int64), np.empty(widest * int(op.bond.max())), np.empty(2 * widest))

    def scratch(strip: int) -> Scratch:
        bonds = op.bond[op.strip_start[strip] : op.strip_start[strip + 1]]
        return work._replace(block_start=chi**2 * ragged.starts(bonds))

    def advance(strip: int, onwards: bool) -> Pausing[Scratch]:
        own, front = scratch(strip), before if onwards else after
        own.blocks[: own.block_start[-1] + chi**2] = noise[: own.block_start[-1] + chi**2]
        for index in range(_FITTING_SWEEPS):
            sweep(op, strip, onwards, (index + strip) % 2 == 0, True, chi, front, front, own)
            yield
        return own

    for strip in range(count - 1, 0, -1):
        yield from advance(strip, onwards=False)
    weights, terms = np.empty(len(op.weight)), [strips.log_scale]
    for strip in range(count):
        own = yield from advance(strip, onwards=True)
        terms.append(sweep(op, strip, True, True, False, chi, before, after, own))
        entry_weights(op, strip, chi, before, after, own, weights)
        terms.append(-log_overlap(op, strip, chi, before, after, own))
        yield
    sums = ragged.reduce_rows(np.add, weights, op.entry_start)
    if not (np.isfinite(terms).all() and (np.abs(sums) > 1e-200).all()):
        return None
    weights /= np.repeat(sums, np.diff(op.entry_start))
    if weights.min() < -_MOST_NEGATIVE and chi > _BONDS[1]:
        return None
    return _Level(math.fsum(terms), ragged.normalise(np.maximum(weights, 0), op.entry_start))
