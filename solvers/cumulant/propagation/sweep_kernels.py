"""The message updates. Each kernel takes factors a row of `lanes` at a time, so that its loops are vector code.

Arrays have one column for each lane. A batch's rows follow one another, and each sees the beliefs that the last left.
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.numerics.elementary import exp, log, twice_atanh
from cumulant.numerics.kernels import (
    FloatRows,
    Floats,
    IntRows,
    Ints,
    Out,
    bare_kernel,
    i64,
    inlined,
    inner,
    kernel,
    vector_kernel,
)

SMALLEST = 1e-290  # added to a sum that may have underflowed: more than all that it can have lost
_PEAK, _WORST, _SHIFT = 2, 3, 4  # rows of `work`, from its end


@inner
def _larger(a: float, b: float) -> float:
    return a if a > b else b


@vector_kernel
def sweep_spins(
    ends: IntRows, couplings: FloatRows, rho: FloatRows, messages: Out[FloatRows], beliefs: Out[Floats],
    work: Out[FloatRows], step: float, backward: bool,
) -> float:  # fmt: skip
    """Update edges between binary variables, in log-odds. Returns the largest change that a full step would make."""
    rows, lanes = couplings.shape
    for lane in range(lanes):
        work[2, lane] = 0.0
    for count in range(rows):
        row = rows - 1 - count if backward else count
        for lane in range(lanes):
            work[0, lane] = beliefs[np.uint32(ends[2 * row + 1, lane])] - messages[2 * row + 1, lane]
            work[1, lane] = beliefs[np.uint32(ends[2 * row, lane])] - messages[2 * row, lane]
        for side in range(2):
            for lane in range(lanes):
                # log cosh((cavity + coupling) / 2) - log cosh((cavity - coupling) / 2), at any strength
                aligned = abs(work[side, lane] + couplings[row, lane])
                opposed = abs(work[side, lane] - couplings[row, lane])
                p, q = exp(-aligned), exp(-opposed)
                z = (p - q) / (2 + p + q)
                change = (aligned - opposed) / 2 + twice_atanh(z) - messages[2 * row + side, lane]
                work[2, lane] = _larger(abs(change), work[2, lane])
                messages[2 * row + side, lane] += step * change
                work[side, lane] = step * change * rho[row, lane]
        for lane in range(lanes):
            beliefs[np.uint32(ends[2 * row, lane])] += work[0, lane]
            beliefs[np.uint32(ends[2 * row + 1, lane])] += work[1, lane]
    worst = 0.0
    for lane in range(lanes):
        worst = _larger(work[2, lane], worst)
    return worst


@vector_kernel
def spins_log_normaliser(
    ends: IntRows, couplings: FloatRows, rho: FloatRows, messages: FloatRows, beliefs: Floats, work: Out[FloatRows]
) -> float:
    """The sum over these edges of ρ times the log of each one's normaliser."""
    total = 0.0
    for row in range(len(couplings)):
        for side in range(2):
            for lane in range(couplings.shape[1]):
                work[side, lane] = beliefs[np.uint32(ends[2 * row + side, lane])] - messages[2 * row + side, lane]
        for lane in range(couplings.shape[1]):
            aligned, opposed = abs(work[0, lane] + work[1, lane]), abs(work[0, lane] - work[1, lane])
            lead = (aligned - opposed) / 2 + couplings[row, lane]
            one, other, lesser = 1 + exp(-aligned), 1 + exp(-opposed), exp(-abs(lead))
            mass = one + lesser * other if lead > 0 else other + lesser * one
            total += rho[row, lane] * ((aligned + opposed) / 4 + abs(lead) / 2 + log(mass))
    return total


@kernel
def add_messages(first: IntRows, shape: Ints, rho: FloatRows, messages: FloatRows, beliefs: Out[Floats]) -> None:
    """Add ρ times each log-message to the log-belief of its variable."""
    position = 0
    for row in range(len(rho)):
        for axis in range(len(shape)):
            for state in range(shape[axis]):
                for lane in range(rho.shape[1]):
                    beliefs[first[row * len(shape) + axis, lane] + state] += rho[row, lane] * messages[position, lane]
                position += 1


@inner
def _fill(work: FloatRows, begin: int, end: int, value: float) -> None:
    for row in range(begin, end):
        for lane in range(work.shape[1]):
            work[row, lane] = value


@inner
def _peak(work: FloatRows, begin: int, end: int, target: int) -> None:
    _fill(work, target, target + 1, -np.inf)
    for row in range(begin, end):
        for lane in range(work.shape[1]):
            work[target, lane] = _larger(work[row, lane], work[target, lane])


@inner
def _exchange(work: FloatRows, begin: int, end: int, first: IntRows, row: int, beliefs: Floats, adds: np.bool_) -> None:
    """Read each lane's variable's beliefs into these rows of `work`, or add the rows to them.

    Few states go in the outer loop, since starting a loop costs more than two or three steps of it.
    """
    if end - begin < 8:
        for position in range(begin, end):
            for lane in range(work.shape[1]):
                place = np.uint64(first[row, lane] + position - begin)
                if adds:
                    beliefs[place] += work[position, lane]
                else:
                    work[position, lane] = beliefs[place]
        return
    for lane in range(work.shape[1]):
        offset = first[row, lane] - begin
        for position in range(begin, end):
            if adds:
                beliefs[np.uint64(offset + position)] += work[np.uint64(position), lane]
            else:
                work[np.uint64(position), lane] = beliefs[np.uint64(offset + position)]


@inner
def _contract(work: FloatRows, shape: Ints, total: int, tables: FloatRows, page: int) -> None:
    """Every message of a row of factors, in about four operations for each table entry whatever the arity.

    `work` holds `total` rows of cavities, then as many of messages, then the products of the leading axes' cavities.
    Each product, once used, makes way for the table summed over the later axes.
    """
    lanes, arity = work.shape[1], len(shape)
    product, size, cavity = 2 * total, 1, 0
    _fill(work, product, product + 1, 1.0)
    for axis in range(arity - 1):
        for prefix in range(size):
            for state in range(shape[axis]):
                target = product + size + prefix * shape[axis] + state
                for lane in range(lanes):
                    work[target, lane] = work[product + prefix, lane] * work[cavity + state, lane]
        product, size, cavity = product + size, size * shape[axis], cavity + shape[axis]
    _fill(work, total, 2 * total, SMALLEST)
    source, origin, held = tables, page, len(work) - 1
    for axis in range(arity - 1, -1, -1):
        for prefix in range(size):
            summed = product + prefix
            for lane in range(lanes):
                work[held, lane] = work[summed, lane]
                work[summed, lane] = 0.0
            for state in range(shape[axis]):
                entry, into, out = origin + prefix * shape[axis] + state, cavity + state, total + cavity + state
                if source.shape[1] == 1:
                    shared = source[entry, 0]
                    for lane in range(lanes):
                        work[summed, lane] += shared * work[into, lane]
                        work[out, lane] += shared * work[held, lane]
                else:
                    for lane in range(lanes):
                        own = source[entry, lane]
                        work[summed, lane] += own * work[into, lane]
                        work[out, lane] += own * work[held, lane]
        source, origin = work, product
        size //= shape[axis - 1]
        product, cavity = product - size, cavity - shape[axis - 1]


@inner
def band_message(
    work: FloatRows, into: int, out: int, spare: int, states: int, reach: int, band: FloatRows, page: int
) -> None:
    """Pass `work[into:]` through a table that is centre · decay^|i-j| for |i-j| < reach and `floor` beyond, in O(K).

    The four rows of `band` from `page` hold centre, decay, decay^reach and floor. Two running sums, one decaying and
    one plain, are taken from each end. What is subtracted is never more than the result, so little is cancelled.
    """
    lanes = work.shape[1]
    decaying, plain = spare, spare + states + 1
    for state in range(states):
        for lane in range(lanes):
            work[out + state, lane] = SMALLEST + band[page, lane] * work[into + state, lane]
    for side in range(2):
        for lane in range(lanes):
            work[decaying, lane] = work[plain, lane] = 0.0
        for count in range(states):
            state = states - 1 - count if side else count
            far = max(count + 1 - reach, 0)
            for lane in range(lanes):
                value, near = work[into + state, lane], band[page + 1, lane] * work[decaying + count, lane]
                within = near - band[page + 2, lane] * work[decaying + far, lane]
                work[out + state, lane] += within + band[page + 3, lane] * work[plain + far, lane]
                work[decaying + count + 1, lane] = near + value
                work[plain + count + 1, lane] = work[plain + count, lane] + value


class TableRows(NamedTuple):
    """Factors of one shape, whose `tables` are weights of at most 1, or a band if `reach` is positive."""

    first: IntRows
    shape: Ints
    rho: FloatRows
    messages: FloatRows
    tables: FloatRows
    page_rows: int  # of `tables` for each row of factors; 0 if all have one table
    reach: int
    weighted: bool  # whether the residual is the change to a message, rather than to its logarithm


@inlined
def _read_cavities(batch: TableRows, row: int, beliefs: Floats, work: FloatRows) -> None:
    """exp(B_v - m_fv) over its peak, for each axis. The sum of the log-peaks goes to the row `_SHIFT`."""
    base, begin, peak, shift = row * (len(batch.messages) // len(batch.rho)), 0, len(work) - _PEAK, len(work) - _SHIFT
    _fill(work, shift, shift + 1, 0.0)
    for axis, size in enumerate(batch.shape):
        _exchange(work, begin, begin + size, batch.first, row * len(batch.shape) + axis, beliefs, np.bool_(False))
        _fill(work, peak, peak + 1, -np.inf)
        for position in range(begin, begin + size):
            for lane in range(work.shape[1]):
                work[position, lane] -= batch.messages[base + position, lane]
                work[peak, lane] = _larger(work[position, lane], work[peak, lane])
        for position in range(begin, begin + size):
            for lane in range(work.shape[1]):
                work[position, lane] = exp(work[position, lane] - work[peak, lane])
        for lane in range(work.shape[1]):
            work[shift, lane] += work[peak, lane]
        begin += size


@inlined
def _write_messages(batch: TableRows, row: int, beliefs: Floats, work: FloatRows, step: float) -> None:
    """Move the log-messages towards those in `work`, and correct the beliefs."""
    messages, total = batch.messages, len(batch.messages) // len(batch.rho)
    begin, peak, worst = 0, len(work) - _PEAK, len(work) - _WORST
    for axis, size in enumerate(batch.shape):
        _peak(work, total + begin, total + begin + size, peak)
        for lane in range(work.shape[1]):
            work[peak, lane] = 1 / work[peak, lane]
        for position in range(begin, begin + size):
            for lane in range(work.shape[1]):
                message = work[total + position, lane] * work[peak, lane]
                change = log(message) - messages[row * total + position, lane]
                residual = abs(change) * (message if batch.weighted and change < 0 else 1.0)
                work[worst, lane] = _larger(residual, work[worst, lane])
                messages[row * total + position, lane] += step * change
                work[position, lane] = step * change * batch.rho[row, lane]
        _exchange(work, begin, begin + size, batch.first, row * len(batch.shape) + axis, beliefs, np.bool_(True))
        begin += size


@bare_kernel
def sweep_tables(
    batch: TableRows, beliefs: Out[Floats], work: Out[FloatRows], log_sums: Out[FloatRows], step: float, backward: bool
) -> float:
    """Returns the largest change that a full step would make. A `step` of 0 gives the normalisers' `log_sums`."""
    (rows, lanes), states, worst = batch.rho.shape, batch.shape[0], len(work) - _WORST
    total, largest = len(batch.messages) // rows, 0.0
    _fill(work, worst, worst + 1, 0.0)
    for count in range(rows):
        row = rows - 1 - count if backward else count
        _read_cavities(batch, row, beliefs, work)
        page = row * batch.page_rows
        if batch.reach:
            for into in (0, i64(states)):
                band_message(work, into, total + states - into, 2 * total, states, batch.reach, batch.tables, page)
        else:
            _contract(work, batch.shape, total, batch.tables, page)
        if step:
            _write_messages(batch, row, beliefs, work, step)
            continue
        for lane in range(lanes):
            mass = 0.0
            for position in range(states):
                mass += work[position, lane] * work[total + position, lane]
            log_sums[row, lane] = math.log(mass) + work[len(work) - _SHIFT, lane]
    for lane in range(lanes):
        largest = _larger(work[worst, lane], largest)
    return largest


@bare_kernel
def exchange_row(batch: TableRows, row: int, beliefs: Out[Floats], work: Out[FloatRows], step: float) -> float:
    """The two ends of `sweep_tables` for one row, around a matrix product. A `step` of 0 reads; any other writes."""
    worst, largest = len(work) - _WORST, 0.0
    _fill(work, worst, worst + 1, 0.0)
    if not step:
        _read_cavities(batch, row, beliefs, work)
        return 0.0
    _write_messages(batch, row, beliefs, work, step)
    for lane in range(work.shape[1]):
        largest = _larger(work[worst, lane], largest)
    return largest
