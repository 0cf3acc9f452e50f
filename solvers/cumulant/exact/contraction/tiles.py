"""out = Σ x · y for tables with any axes, a cache-sized tile at a time. These run inside `products.run`.

Where a tile makes matrices that are large enough, it is copied out of the tables, multiplied and copied back (Springer
and Bientinesi, 2018), so no table is ever transposed. Otherwise its entries are read in place, through offsets.
"""

import math
import threading
from typing import NamedTuple

import numpy as np

from cumulant.numerics.kernels import Floats, IntRows, LongRows, i64, inner, u
from cumulant.numerics.lanes import LANES, load, plus, repeat, store, times
from cumulant.solving.costs import DIRECT, MATRIX, PACKING

LINEAR, LOG_SUM, LOG_MAX = range(3)  # how a product combines its terms
LENGTH, RESULT, LEFT, RIGHT = range(4)  # the columns of `axes`: the length, and a stride in each table or 0

_TILE = 16384  # entries of a tile
_ROOM = 2 * _TILE  # with its padding
_BLOCK_ROWS, _BLOCK_COLUMNS = 4, 2 * LANES  # of the result that is held in registers
_NEGLIGIBLE = -45.0  # a term this far below the largest is under a thousandth of one rounding
_BATCH, _ROWS, _COLUMNS, _INNER = range(4)  # an axis is in all three tables, in out and x, in out and y, or summed
_KIND, _TAKEN, _DIGIT, _WHEEL = range(4)  # the columns of `marks`
_MAX_AXES = 96  # three tables of under 2^31 entries
_EXTENTS = _MAX_AXES  # the row of `marks` with the tile's extent for each kind of axis
WORKSPACE_BYTES = 8 * (3 * _ROOM + 12 * _TILE // 4)

_local = threading.local()


class Workspace(NamedTuple):
    marks: LongRows
    offsets: IntRows
    tiles: Floats


def workspace() -> Workspace:
    """This thread's own. The tiles start on a cache line."""
    if not hasattr(_local, "arrays"):
        tiles = np.zeros(3 * _ROOM + LANES)
        aligned = tiles[-tiles.ctypes.data // 8 % LANES :]
        _local.arrays = Workspace(np.empty((_MAX_AXES + 1, 4), np.int64), np.empty((12, _TILE + 16), np.int32), aligned)
    return _local.arrays


@inner
def _extend(offsets: IntRows, row: int, count: int, length: int, stride: int) -> None:
    """Add a slower axis to a row of `count` offsets."""
    for i in range(count * (length - 1)):
        offsets[u(row), u(count + i)] = offsets[u(row), u(i)] + stride


@inner
def _pitch(length: int) -> int:
    """Room for a row of a tile: whole blocks, and no large power of two, which would crowd a few cache sets."""
    return ((length + _BLOCK_COLUMNS - 1) & -_BLOCK_COLUMNS) + (LANES if length >= 64 else 0)


@inner
def _choose_matrices(axes: IntRows, out: int, x: int, y: int, marks: LongRows) -> int:
    """Mark the axes of a tile. Returns the kind of axis to lie along the vectors, or -1 if it would not pay."""
    for kind in range(4):
        marks[_EXTENTS, kind] = 1
    fastest = _COLUMNS
    for i in range(len(axes)):
        in_out, in_x, in_y = axes[i, out] > 0, axes[i, x] > 0, axes[i, y] > 0
        marks[i, _KIND] = _INNER if not in_out else _ROWS if not in_y else _BATCH if in_x else _COLUMNS
        marks[i, _TAKEN] = 0
        fastest = marks[i, _KIND] if axes[i, out] == 1 else fastest
    while True:
        # First whole cache lines of each table, then the shortest side of the matrices, then the batch.
        best, best_rank = -1, 1 << 40
        for i in range(len(axes) - 1, -1, -1):
            kind, before = marks[i, _KIND], marks[_EXTENTS, marks[i, _KIND]]
            rank = _TILE if kind == _BATCH else before
            if 0 < axes[i, out] < 8 or 0 < axes[i, x] < 8 or 0 < axes[i, y] < 8:
                rank = 0 if before < 8 else rank
            if rank < best_rank and not marks[i, _TAKEN]:
                best, best_rank = i, rank
        if best < 0:
            break
        marks[_EXTENTS, marks[best, _KIND]] *= axes[best, LENGTH]
        batch, rows, columns = marks[_EXTENTS, _BATCH], marks[_EXTENTS, _ROWS], marks[_EXTENTS, _COLUMNS]
        depth, long, short = marks[_EXTENTS, _INNER], max(rows, columns), min(rows, columns)
        marks[best, _TAKEN] = 1
        if batch * long * max(depth, short) > _TILE or batch * _pitch(long + 3) * max(depth, _pitch(short)) > _ROOM:
            marks[_EXTENTS, marks[best, _KIND]] //= axes[best, LENGTH]
            marks[best, _TAKEN] = -1
    rows, columns, depth = marks[_EXTENTS, _ROWS], marks[_EXTENTS, _COLUMNS], marks[_EXTENTS, _INNER]
    along_columns = ((rows + 3) & -4) * ((columns + 15) & -16) * (1.0 if fastest == _COLUMNS else 1.3)
    along_rows = ((columns + 3) & -4) * ((rows + 15) & -16) * (1.0 if fastest == _ROWS else 1.3)
    cost = MATRIX * depth * min(along_columns, along_rows) + PACKING * (depth * (rows + columns) + rows * columns)
    return -1 if cost > DIRECT * rows * columns * depth else _COLUMNS if along_columns <= along_rows else _ROWS


@inner
def _map_tile(
    axes: IntRows, column: int, slow: int, fast: int, marks: LongRows, offsets: IntRows, row: int
) -> tuple[int, int]:
    """Offsets into a table and into its tile [batch, slow, fast], in two levels of two rows each.

    Returns the levels' lengths. The first is negative if it is one unbroken run on both sides.
    """
    slow_stride, fast_stride = _pitch(marks[_EXTENTS, fast]), 1
    batch_stride = slow_stride * (marks[_EXTENTS, slow] if slow == _INNER else (marks[_EXTENTS, slow] + 3) & -4)
    low, high, unbroken = i64(1), i64(1), True
    for level in range(4):
        offsets[row + level, 0] = 0
    for i in range(len(axes) - 1, -1, -1):
        kind, length, stride = marks[i, _KIND], i64(axes[i, LENGTH]), i64(axes[i, column])
        if marks[i, _TAKEN] <= 0 or (kind != _BATCH and kind != slow and kind != fast):
            continue
        tile_stride = batch_stride if kind == _BATCH else slow_stride if kind == slow else fast_stride
        batch_stride *= length if kind == _BATCH else 1
        slow_stride *= length if kind == slow else 1
        fast_stride *= length if kind == fast else 1
        continues = unbroken and stride == low and tile_stride == low
        is_low = high == 1 and (continues or low < (16 if unbroken else 128))
        _extend(offsets, row if is_low else row + 2, low if is_low else high, length, stride)
        _extend(offsets, row + 1 if is_low else row + 3, low if is_low else high, length, tile_stride)
        low, high, unbroken = (low * length, high, continues) if is_low else (low, high * length, unbroken)
    return -low if unbroken else low, high


@inner
def _copy_tile(
    source: Floats, origin: int, target: Floats, place: int, offsets: IntRows, read: int, lengths: tuple[int, int],
    add: bool,
) -> None:  # fmt: skip
    """`read` is the row of the source's offsets, and the target's are in the other row of that pair."""
    (low, high), write = lengths, read ^ 1
    for h in range(high):
        start, goal = origin + offsets[read + 2, h], place + offsets[write + 2, h]
        if add:
            for i in range(abs(low)):
                target[u(goal + offsets[u(write), i])] += source[u(start + offsets[u(read), i])]
        elif low < 0:
            for i in range(-low):
                target[u(goal + i)] = source[u(start + i)]
        else:
            for i in range(low):
                target[u(goal + offsets[u(write), i])] = source[u(start + offsets[u(read), i])]


@inner
def _multiply_tiles(tiles: Floats, batch: int, rows: int, columns: int, depth: int, add: bool) -> None:
    """The tiles are x[batch, depth, rows], y[batch, depth, columns] and out[batch, rows, columns]."""
    x_pitch, pitch, padded_rows = _pitch(rows), _pitch(columns) // LANES, (rows + 3) & -4
    for b in range(batch):
        for row in range(0, rows, _BLOCK_ROWS):
            for column in range(0, (columns + LANES - 1) // LANES, 2):
                x, y = b * depth * x_pitch + row, _ROOM // LANES + b * depth * pitch + column
                a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = repeat(0.0)
                for _ in range(depth):
                    y0, y1 = load(tiles, y), load(tiles, y + 1)
                    xa, xb = repeat(tiles[u(x)]), repeat(tiles[u(x + 1)])
                    xc, xd = repeat(tiles[u(x + 2)]), repeat(tiles[u(x + 3)])
                    a0, a1 = plus(a0, times(xa, y0)), plus(a1, times(xa, y1))
                    b0, b1 = plus(b0, times(xb, y0)), plus(b1, times(xb, y1))
                    c0, c1 = plus(c0, times(xc, y0)), plus(c1, times(xc, y1))
                    d0, d1 = plus(d0, times(xd, y0)), plus(d1, times(xd, y1))
                    x, y = x + x_pitch, y + pitch
                out = 2 * _ROOM // LANES + (b * padded_rows + row) * pitch + column
                _put(tiles, out, a0, a1, add)
                _put(tiles, out + pitch, b0, b1, add)
                _put(tiles, out + 2 * pitch, c0, c1, add)
                _put(tiles, out + 3 * pitch, d0, d1, add)


@inner
def _put(tiles: Floats, place: int, first: object, second: object, add: bool) -> None:
    store(tiles, place, plus(first, load(tiles, place)) if add else first)
    store(tiles, place + 1, plus(second, load(tiles, place + 1)) if add else second)


@inner
def _combine_in_place(
    arena: Floats, at: int, x_at: int, y_at: int, offsets: IntRows, outputs: int, terms: int, mode: int, add: bool
) -> None:
    """Rows 0 to 2 of `offsets` place each output in the three tables, and rows 4 and 5 each term in the operands."""
    if mode == LINEAR and terms <= 2 and not add:
        x_next, y_next = x_at + offsets[4, terms - 1], y_at + offsets[5, terms - 1]
        for i in range(outputs):
            total = arena[u(x_at + offsets[1, i])] * arena[u(y_at + offsets[2, i])]
            if terms == 2:
                total += arena[u(x_next + offsets[1, i])] * arena[u(y_next + offsets[2, i])]
            arena[u(at + offsets[0, i])] = total
        return
    for i in range(outputs):
        place, x, y = u(at + offsets[0, i]), x_at + offsets[1, i], y_at + offsets[2, i]
        if mode == LINEAR:
            total, other = arena[place] if add else 0.0, 0.0  # two sums, which the processor can overlap
            for k in range(terms):
                total, other = other, total + arena[u(x + offsets[4, k])] * arena[u(y + offsets[5, k])]
            arena[place] = total + other
            continue
        peak = earlier = arena[place] if add else -np.inf
        for k in range(terms):
            term = arena[u(x + offsets[4, k])] + arena[u(y + offsets[5, k])]
            peak = term if term > peak else peak
        if mode == LOG_SUM and peak > -np.inf:
            total = 0.0
            for k in range(terms + 1):
                term = arena[u(x + offsets[4, k])] + arena[u(y + offsets[5, k])] if k < terms else earlier
                if term == peak:
                    total += 1.0
                elif term >= peak + _NEGLIGIBLE:
                    total += math.exp(term - peak)
            if total > 1.0:
                peak += math.log(total)
        arena[place] = peak


@inner
def contract(
    axes: IntRows, columns: tuple[int, int, int], addresses: tuple[int, int, int], mode: int, work: float, piece: int,
    pieces: int, arena: Floats, workspace: Workspace,
) -> None:  # fmt: skip
    """One of several pieces of out = Σ x · y, whose three tables have their strides in these `columns` of `axes`.

    If `pieces` is negative, a piece may end in the middle of a sum, and adds to what is there.
    """
    (out, x, y), (at, x_at, y_at), (marks, offsets, tiles) = columns, addresses, workspace
    along = _choose_matrices(axes, out, x, y, marks) if mode == LINEAR and work > 1000 else -1
    across = _ROWS + _COLUMNS - along
    outputs = terms = i64(1)
    x_lengths = y_lengths = lengths = (terms, terms)
    if along == _ROWS:
        x, y, x_at, y_at = y, x, y_at, x_at
    if along >= 0:
        x_lengths = _map_tile(axes, x, i64(_INNER), across, marks, offsets, i64(0))
        y_lengths = _map_tile(axes, y, i64(_INNER), along, marks, offsets, i64(4))
        lengths = _map_tile(axes, out, across, along, marks, offsets, i64(8))
    else:
        for row in range(6):
            offsets[row, 0] = 0
        for i in range(len(axes) - 1, -1, -1):
            length, summed = i64(axes[i, LENGTH]), axes[i, out] == 0
            filled = terms if summed else outputs
            marks[i, _TAKEN] = filled * length <= (_TILE if filled < 8 else 256 if work > 4000 else 32)
            if marks[i, _TAKEN]:
                row, moves = 3 * summed, (axes[i, out], axes[i, x], axes[i, y])
                for k in range(3):
                    _extend(offsets, row + k, filled, length, i64(moves[k]))
                terms, outputs = (terms * length, outputs) if summed else (terms, outputs * length)

    # The other axes turn like an odometer, the summed ones fastest.
    wheels, sum_steps, steps = 0, 1, 1
    for turn in range(2):
        sum_steps = steps
        for i in range(len(axes) - 1, -1, -1):
            if marks[i, _TAKEN] <= 0 and (axes[i, out] == 0) == (turn == 0):
                marks[wheels, _WHEEL], marks[wheels, _DIGIT] = i, 0
                steps *= axes[i, LENGTH]
                wheels += 1
    begin, end, phase = 0, steps, 0
    if pieces != 1:
        unit = 1 if pieces < 0 else sum_steps
        begin, end = steps // unit * piece // abs(pieces) * unit, steps // unit * (piece + 1) // abs(pieces) * unit
        rest, phase = begin, begin % sum_steps
        for wheel in range(wheels):
            axis = marks[wheel, _WHEEL]
            rest, digit = rest // axes[axis, LENGTH], rest % axes[axis, LENGTH]
            marks[wheel, _DIGIT] = digit
            at, x_at, y_at = at + digit * axes[axis, out], x_at + digit * axes[axis, x], y_at + digit * axes[axis, y]
    x_held = y_held = -1
    for step in range(begin, end):
        if along >= 0:
            no = x_at < 0
            if x_at != x_held:
                _copy_tile(arena, x_at, tiles, i64(0), offsets, i64(0), x_lengths, no)
            if y_at != y_held:
                _copy_tile(arena, y_at, tiles, i64(_ROOM), offsets, i64(4), y_lengths, no)
            x_held, y_held = x_at, y_at
            batch, depth = marks[_EXTENTS, _BATCH], marks[_EXTENTS, _INNER]
            _multiply_tiles(
                tiles, batch, marks[_EXTENTS, across], marks[_EXTENTS, along], depth, phase > 0 and step > begin
            )
            if phase + 1 == sum_steps or step + 1 == end:
                _copy_tile(tiles, i64(2 * _ROOM), arena, at, offsets, i64(9), lengths, pieces < 0)
        else:
            _combine_in_place(arena, at, x_at, y_at, offsets, outputs, terms, mode, phase > 0)
        phase = phase + 1 if phase + 1 < sum_steps else 0
        for wheel in range(wheels):
            axis = marks[wheel, _WHEEL]
            move = 1 if marks[wheel, _DIGIT] + 1 < axes[axis, LENGTH] else -marks[wheel, _DIGIT]
            marks[wheel, _DIGIT] += move
            at, x_at, y_at = at + move * axes[axis, out], x_at + move * axes[axis, x], y_at + move * axes[axis, y]
            if move == 1:
                break
