"""A layer's front is a matrix product state (Verstraete and Cirac, 2004): the weight of all to one side of it.

    F_s ≈ F_(s-1) W_s        B_(s-1) ≈ W_s B_s        log Z ≈ Σ_s log F_(s-1) W_s B_s − Σ_s log F_s B_s

Each ≈ is an alternating least-squares fit with bonds of size χ. The fronts' scales cancel in log Z, and its error is of
second order in theirs. A front has a χ × χ matrix for each state of each variable.

A block is the contraction of all the sites to one side of a bond, as [new front's bond, operator's bond, old front's].
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.methods.boundary.strips import Operator
from cumulant.numerics.kernels import FloatRows, Floats, Longs, Out, inner, u, vector_kernel

_NEGLIGIBLE = 1e-26  # of a row's squared length, left after orthogonalising


class Scratch(NamedTuple):
    blocks: Floats
    block_start: Longs  # for each bond of the strip
    spread: Floats  # a block under one site's entries
    tensor: Floats


@inner
def _matrix(values: Floats, begin: int, rows: int, columns: int) -> FloatRows:
    return values[begin : begin + rows * columns].reshape(rows, columns)


@inner
def _clear(values: Floats, begin: int, count: int) -> None:
    for k in range(count):
        values[u(begin + k)] = 0.0


@inner
def _rescale(values: Floats, begin: int, count: int) -> float:
    """To length 1. Returns the log of the old length."""
    total = 1e-300
    for k in range(count):
        total += values[u(begin + k)] ** 2
    scale = 1 / math.sqrt(total)
    for k in range(count):
        values[u(begin + k)] *= scale
    return -math.log(scale)


@inner
def _place(is_new: bool, states: int, bond: int, chi: int, state: int, target: int) -> tuple[int, int]:
    """In a spread block, the offset and the stride of the rows. At a site of the new front it is a matrix
    [(state, new), (bond, old)], and at one of the old front [(new, bond), (state, old)]."""
    if is_new:
        return (state * chi * bond + target) * chi, bond * chi
    return (target * states + state) * chi, bond * states * chi


@inner
def _spread(op: Operator, site: int, is_new: bool, rightwards: bool, chi: int, begin: int, work: Scratch) -> None:
    """The block at `begin`, through the operator's entries at this site."""
    states, lefts, rights = op.states[site], op.bond[site], op.bond[site + 1]
    sources, targets = (lefts, rights) if rightwards else (rights, lefts)
    blocks, spread = work.blocks, work.spread
    _clear(spread, 0, states * targets * chi * chi)
    for entry in range(states * lefts):
        left, right, weight = (
            entry % lefts,
            op.right[op.entry_start[site] + entry],
            op.weight[op.entry_start[site] + entry],
        )
        source, target = (left, right) if rightwards else (right, left)
        offset, stride = _place(is_new, states, targets, chi, entry // lefts, target)
        for row in range(chi if weight else 0):
            to, of = offset + row * stride, begin + (row * sources + source) * chi
            for k in range(chi):
                spread[u(to + k)] += weight * blocks[u(of + k)]


@inner
def _copy(source: Floats, begin: int, target: Floats, to: int, states: int, chi: int, transposes: bool) -> None:
    across, down = (chi, 1) if transposes else (1, chi)
    for state in range(states):
        for row in range(chi):
            for k in range(chi):
                target[u(to + (state * chi + row) * chi + k)] = source[
                    u(begin + state * chi * chi + row * down + k * across)
                ]


@inner
def _orthonormalise(rows: FloatRows) -> None:
    """Gram–Schmidt, twice over. A row that adds nothing becomes 0."""
    for row in range(len(rows)):
        before, after = 0.0, 0.0
        for k in range(rows.shape[1]):
            before += rows[row, k] ** 2
        for other in range(2 * row):
            earlier, overlap = u(other % row), 0.0
            for k in range(rows.shape[1]):
                overlap += rows[row, k] * rows[earlier, k]
            for k in range(rows.shape[1]):
                rows[row, k] -= overlap * rows[earlier, k]
        for k in range(rows.shape[1]):
            after += rows[row, k] ** 2
        scale = 1 / math.sqrt(after) if after > _NEGLIGIBLE * before else 0.0
        for k in range(rows.shape[1]):
            rows[row, k] *= scale


@inner
def _start(work: Scratch, bond: int, chi: int) -> None:
    _clear(work.blocks, work.block_start[bond], chi * chi)
    work.blocks[work.block_start[bond]] = 1.0


@vector_kernel
def sweep(
    op: Operator, strip: int, onwards: bool, rightwards: bool, fits: bool, chi: int, old: Floats, new: Out[Floats],
    work: Scratch,
) -> float:  # fmt: skip
    """Along a strip, replacing each block by the one from this side. Returns log |old W new|.

    If it `fits`, each of the new front's tensors first becomes the best, given the block on its far side.
    """
    first, count = op.strip_start[strip], op.strip_start[strip + 1] - op.strip_start[strip]
    _start(work, 0 if rightwards else count, chi)
    total, to = 0.0, 0
    for step in range(count):
        index = step if rightwards else count - 1 - step
        site, near, far = first + index, index + (not rightwards), index + rightwards
        is_new, states, bond = op.is_later[site] == onwards, op.states[site], op.bond[first + far]
        stored, to = op.first_state[site] * chi * chi, work.block_start[far]
        _spread(op, site, is_new, rightwards, chi, work.block_start[near], work)
        tensor = _matrix(work.tensor, 0, states * chi, chi)
        if is_new:
            spread, block = _matrix(work.spread, 0, states * chi, bond * chi), _matrix(work.blocks, to, chi, bond * chi)
            if fits:
                rows = _matrix(work.tensor, states * chi * chi, chi, states * chi)
                np.dot(block, spread.T, rows)
                _orthonormalise(rows)
                for row in range(chi):
                    for k in range(states * chi):
                        tensor[k, row] = rows[row, k]
                _copy(work.tensor, 0, new, stored, states, chi, not rightwards)
            else:
                _copy(new, stored, work.tensor, 0, states, chi, not rightwards)
            np.dot(tensor.T, spread, block)
        else:
            _copy(old, stored, work.tensor, 0, states, chi, not rightwards)
            np.dot(_matrix(work.spread, 0, chi * bond, states * chi), tensor, _matrix(work.blocks, to, chi * bond, chi))
        total += _rescale(work.blocks, to, bond * chi * chi)
    return total + np.log(abs(work.blocks[to]))


@vector_kernel
def entry_weights(
    op: Operator, strip: int, chi: int, before: Floats, after: Floats, work: Scratch, out: Out[Floats]
) -> None:
    """In proportion to each entry's probability. The blocks must be those from the left, of F W B."""
    first, count = op.strip_start[strip], op.strip_start[strip + 1] - op.strip_start[strip]
    blocks, spread = work.blocks, work.spread
    _start(work, count, chi)
    for index in range(count - 1, -1, -1):
        site, here, there = first + index, work.block_start[index], work.block_start[index + 1]
        is_new, states, lefts, rights = op.is_later[site], op.states[site], op.bond[site], op.bond[site + 1]
        _copy(after if is_new else before, op.first_state[site] * chi * chi, work.tensor, 0, states, chi, False)
        tensor = _matrix(work.tensor, 0, states * chi, chi)
        if is_new:
            np.dot(tensor, _matrix(blocks, there, chi, rights * chi), _matrix(spread, 0, states * chi, rights * chi))
        else:
            np.dot(_matrix(blocks, there, chi * rights, chi), tensor.T, _matrix(spread, 0, chi * rights, states * chi))
        for left in range(lefts):
            _clear(work.tensor, 0, chi * chi)  # the block from the right, for this state of the bond
            for state in range(states):
                entry, overlap = op.entry_start[site] + left + lefts * state, 0.0
                offset, stride = _place(is_new, states, rights, chi, state, op.right[entry])
                for row in range(chi):
                    for k in range(chi):
                        term = op.weight[entry] * spread[u(offset + row * stride + k)]
                        overlap += term * blocks[u(here + (row * lefts + left) * chi + k)]
                        work.tensor[u(row * chi + k)] += term
                out[entry] = overlap
            for row in range(chi):
                for k in range(chi):
                    blocks[u(here + (row * lefts + left) * chi + k)] = work.tensor[u(row * chi + k)]
        _rescale(blocks, here, lefts * chi * chi)


@vector_kernel
def log_overlap(op: Operator, strip: int, chi: int, before: Floats, after: Floats, work: Scratch) -> float:
    """log |F B| at the strip's later layer."""
    total, size = 0.0, chi * chi
    _start(work, 0, chi)
    block = _matrix(work.blocks, 0, chi, chi)
    for site in range(op.strip_start[strip], op.strip_start[strip + 1]):
        if op.is_later[site]:
            states, stored = op.states[site], op.first_state[site] * size
            _copy(before, stored, work.tensor, 0, states, chi, False)
            for state in range(states):
                np.dot(
                    block, _matrix(work.tensor, state * size, chi, chi), _matrix(work.spread, state * size, chi, chi)
                )
            _copy(after, stored, work.tensor, 0, states, chi, False)
            np.dot(_matrix(work.tensor, 0, states * chi, chi).T, _matrix(work.spread, 0, states * chi, chi), block)
            total += _rescale(work.blocks, 0, size)
    return total + np.log(abs(block[0, 0]))
