"""Rows of unequal length, kept as one flat array and the position where each row starts."""

import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cumulant.numerics.kernels import Floats, Ints, Longs, Out, i64, kernel, u

_CHUNK = 2**15


def chunks(count: int) -> Iterator[slice]:
    """Stretches of `range(count)` whose temporaries stay in the cache, and need no fresh pages."""
    return (slice(begin, min(begin + _CHUNK, count)) for begin in range(0, count, _CHUNK))


def row_chunks(start: Longs) -> Iterator[slice]:
    """Stretches of whole rows, with about as many values as one of `chunks`."""
    firsts = np.unique(np.searchsorted(start, np.arange(0, start[-1], _CHUNK), "right") - 1).tolist()
    return map(slice, firsts, [*firsts[1:], len(start) - 1])


def starts(lengths: ArrayLike) -> Longs:
    """Where each row starts, and after them the total length."""
    lengths = np.asarray(lengths)
    start = np.zeros(len(lengths) + 1, np.int64)
    for part in chunks(len(lengths)):  # `cumsum` copies what it casts
        ends = np.cumsum(lengths[part], out=start[1:][part], dtype=np.int64)
        ends += start[part.start]
    return start


def lengths_of(start: Longs) -> Ints:
    return np.subtract(start[1:], start[:-1], out=np.empty(len(start) - 1, np.int32), casting="unsafe")


def common_length(start: Longs) -> int:
    """The length that every row has, or else 0."""
    length = int(start[-1]) // max(len(start) - 1, 1)
    is_common = all((start[1:][part] - start[part] == length).all() for part in chunks(len(start) - 1))
    return length * is_common


def row_of(start: Longs) -> Ints:
    """The row that each position belongs to."""
    return np.repeat(np.arange(len(start) - 1, dtype=np.int32), np.diff(start))


def spans(first: NDArray, lengths: NDArray) -> Longs:
    """`first[i], first[i] + 1, ...` for `lengths[i]` positions, for each i in turn."""
    start = starts(lengths)
    return np.repeat(first - start[:-1], lengths) + np.arange(start[-1])


def positions(start: Longs, rows: NDArray) -> Longs:
    """The positions of the chosen rows, one row after another."""
    return spans(start[rows], start[rows + 1] - start[rows])


def as_slice(rows: NDArray) -> NDArray | slice:
    """Consecutive positions as a slice, so that indexing shares memory. Any others stay as they are."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all():
        return slice(int(rows[0]), int(rows[-1]) + 1)
    return rows


def take_rows(values: NDArray, start: Longs, rows: NDArray | slice) -> tuple[NDArray, Longs]:
    """The chosen rows, and where each then starts."""
    if isinstance(rows, slice):
        start = start[rows.start : rows.stop + 1]
        return values[start[0] : start[-1]], start - start[0] if start[0] else start
    new_start = starts(lengths_of(start)[rows])
    result = np.empty(new_start[-1], values.dtype)
    for part in chunks(len(rows)):
        result[new_start[part.start] : new_start[part.stop]] = values[positions(start, rows[part])]
    return result, new_start


def reduce_rows(operation: np.ufunc, values: NDArray, start: Longs, empty: float = 0) -> NDArray:
    """`operation` over each row; `empty` for a row with nothing in it."""
    rows = len(start) - 1
    length = len(values) // rows if rows > 1000 and values.dtype.kind == "f" and values.ndim == 1 else 0
    if 2 <= length <= 8 and length * rows == len(values) and common_length(start):
        result, table = np.empty(rows, values.dtype), values.reshape(rows, length)
        for part in chunks(rows):  # `reduceat` is slow on short rows
            result[part] = functools.reduce(operation, table[part].T)
        return result
    filled = start[1:] > start[:-1]
    if filled.all():
        return operation.reduceat(values, start[:-1])
    reduced = operation.reduceat(values, start[:-1][filled])
    result = np.full(len(filled), empty, reduced.dtype)
    result[filled] = reduced
    return result


def softmax(logs: Floats, start: Longs) -> tuple[Floats, Floats]:
    """Each row of log-weights as probabilities, and the log of its sum."""
    weights, peaks, sums = np.empty(len(logs)), np.empty(len(start) - 1), np.empty(len(start) - 1)
    _less_peaks(logs, start, weights, peaks)
    _divide_by_sums(np.exp(weights, out=weights), start, sums)
    peaks += np.log(sums, out=sums)
    return weights, peaks


def normalise(weights: Floats, start: Longs) -> Floats:
    """Divide each row by its sum, in place."""
    _divide_by_sums(weights, start, np.empty(len(start) - 1))
    return weights


@kernel
def _less_peaks(values: Floats, start: Longs, result: Out[Floats], peaks: Out[Floats]) -> None:
    for row in range(len(peaks)):
        peak = -np.inf
        for position in range(start[row], start[row + 1]):
            peak = max(peak, values[u(position)])
        for position in range(start[row], start[row + 1]):
            result[u(position)] = values[u(position)] - peak
        peaks[row] = peak


@kernel
def _divide_by_sums(values: Out[Floats], start: Longs, sums: Out[Floats]) -> None:
    for row in range(len(sums)):
        total = 0.0
        for position in range(start[row], start[row + 1]):
            total += values[u(position)]
        for position in range(start[row], start[row + 1]):
            values[u(position)] /= total
        sums[row] = total


def distinct_rows(values: NDArray, start: Longs, tags: NDArray | None = None) -> tuple[Ints, Ints]:
    """The first row of each class of rows with equal integer values and tag, and the class of each row."""
    count = len(start) - 1
    tags = np.zeros(count, np.int32) if tags is None else tags.astype(np.int32, copy=False)
    slots = np.zeros(1 << (2 * count).bit_length(), np.int32)
    first, classes = np.empty(count, np.int32), np.empty(count, np.int32)
    found = _classify(values.astype(np.int64, copy=False), start, tags, slots, first, classes)
    first.resize(found, refcheck=False)
    return first, classes


@kernel
def _classify(values: Longs, start: Longs, tags: Ints, slots: Out[Ints], first: Out[Ints], classes: Out[Ints]) -> int:
    """A slot holds a class, counted from 1, and in its spare high bits some of the class's hash."""
    for row in range(len(tags)):
        code = i64(tags[row])
        for position in range(start[row], start[row + 1]):
            code = (code ^ values[position] ^ (code >> 29)) * 0x2545F4914F6CDD1D + 1
        classes[row] = ((code ^ (code >> 32)) * 0x2545F4914F6CDD1D >> 31) & 0x7FFFFFFF
    found, mask = 0, len(slots) - 1
    for row in range(len(tags)):
        if row % 64 == 0:  # reading a stretch of slots first lets their cache misses overlap
            ready = 0
            for ahead in range(row, min(row + 64, len(tags))):
                ready |= slots[classes[ahead] & mask]
            first[found] = ready
        begin, length = start[row], start[row + 1] - start[row]
        slot, mark = classes[row] & mask, classes[row] & ~mask
        while slots[slot]:
            if slots[slot] & ~mask == mark:
                other = first[(slots[slot] & mask) - 1]
                same = tags[other] == tags[row] and start[other + 1] - start[other] == length
                k = 0
                while same and k < length:
                    same = values[start[other] + k] == values[begin + k]
                    k += 1
                if same:
                    break
            slot = (slot + 1) & mask
        if not slots[slot]:
            first[found] = row
            found += 1
            slots[slot] = mark | found
        classes[row] = (slots[slot] & mask) - 1
    return found


def group_by(keys: Ints, count: int) -> tuple[Longs, Ints]:
    """Rows that list the positions holding each key in `range(count)`, in order."""
    start, members = np.zeros(count + 2, np.int64), np.empty(len(keys), np.int32)
    _deal(keys, start, members)
    return start[:-1], members


@kernel
def _deal(keys: Ints, start: Out[Longs], members: Out[Ints]) -> None:
    for key in keys:
        start[key + 2] += 1
    for position in range(2, len(start)):
        start[position] += start[position - 1]
    for position in range(len(keys)):
        members[start[keys[position] + 1]] = position
        start[keys[position] + 1] += 1
