"""Many unobserved effects' beliefs at once, by the signed sum over subsets S of the present ones (Heckerman, 1989).

    Z = Σ_S W(S)          W(S) = Π_{f ∈ S} (leak_f - 1) · Π_j (1 - p_j + p_j t_j(S))

where t_j(S) is the chance that cause j, if on, leaves all of S absent. An unobserved effect multiplies each term by
Π (1 - strength_j π_j(S)) over its own causes alone, with π_j = p_j t_j / (1 - p_j + p_j t_j). Every factor is so
1 - c · table(S), over a few of S's bits. The sum cancels, so it is done in twice the precision, with a bounded error.
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.methods.diagnosis.network import Network
from cumulant.numerics import ragged
from cumulant.numerics.double_double import ERROR, add, divide, times
from cumulant.numerics.kernels import FloatRows, Floats, IntRows, Ints, Longs, Out, inner, strict_bare_kernel, u
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, side_by_side
from cumulant.solving.steps import Allowance

_MOST_BITS = 22
_LARGEST_ERROR = 1e-8  # of a belief that is called exact
_STEP_ENTRIES = 2**21  # subsets summed between pauses


class _Tables(NamedTuple):
    """One for each cause, and then one for each present effect's sign and leak."""

    masks: Longs
    start: Longs
    values: FloatRows  # the high parts, and the low


class _Product(NamedTuple):
    """Factors in buckets by their highest bit: those of sum u and bit b start at `start[u * bits + b]`."""

    start: Longs
    tables: Ints
    coefficients: Floats


class _Scratch(NamedTuple):
    """Each table has its high parts in a row, and its low parts in the next."""

    rows: FloatRows
    places: IntRows


# Of `rows`. Each of the first two has a second place after it, as a step reads one and writes the other.
_BUCKET, _PARTIAL, _FACTOR, _SMALL, _ROWS = 0, 4, 8, 10, 12
_RUN_BITS = 5  # the lowest, which every table is spread over so that its loops are vector code


@inner
def _locate(space: int, own: int, index: Ints) -> int:
    """For each subset of the bits of `space`, its place among those of `own`. Returns their number."""
    index[0], size, stride = 0, 1, 1
    while space:
        bit = space & -space
        for k in range(size):
            index[u(size + k)] = index[u(k)] + (stride if own & bit else 0)
        space, size, stride = space ^ bit, 2 * size, 2 * stride if own & bit else stride
    return size


@inner
def _bucket(tables: _Tables, product: _Product, row: int, run: int, scratch: _Scratch) -> tuple[int, int]:
    """Multiply out a bucket, over only the bits that it has so far. Returns its row, and its bits above the run's."""
    rows, index, union, held = scratch.rows, scratch.places, 0, _BUCKET
    for s in range(run):
        rows[held, s], rows[held + 1, s] = 1.0, 0.0
    for k in range(product.start[row], product.start[row + 1]):
        first, mask = tables.start[product.tables[k]], tables.masks[product.tables[k]]
        for s in range(tables.start[product.tables[k] + 1] - first):
            term = times((-product.coefficients[k], 0.0), (tables.values[0, first + s], tables.values[1, first + s]))
            rows[_SMALL, s], rows[_SMALL + 1, s] = add((1.0, 0.0), term)
        for s in range(_locate(mask | run - 1, mask, index[0])):
            rows[_FACTOR, s], rows[_FACTOR + 1, s] = rows[_SMALL, u(index[0, s])], rows[_SMALL + 1, u(index[0, s])]
        _locate(union | mask & -run, union, index[0])
        for block in range(_locate(union | mask & -run, mask & -run, index[1])):
            old, own, new = index[0, block] * run, index[1, block] * run, block * run
            for s in range(run):
                rows[held ^ 2, u(new + s)], rows[held ^ 3, u(new + s)] = times(
                    (rows[held, u(old + s)], rows[held + 1, u(old + s)]),
                    (rows[_FACTOR, u(own + s)], rows[_FACTOR + 1, u(own + s)]),
                )
        union, held = union | mask & -run, held ^ 2
    return held, union


@strict_bare_kernel
def _sum(
    tables: _Tables, product: _Product, terms: Out[FloatRows], first: int, sums: Out[Floats], scratch: _Scratch
) -> None:
    """The sums from `first` on, the highest bit summed out first. With no `sums`, make `terms` the product instead."""
    bits, rows, index = round(math.log2(terms.shape[1])), scratch.rows, scratch.places[0]
    for k in range(max(len(sums), 1)):
        high, low = terms[0], terms[1]
        for level in range(bits):
            bit = bits - 1 - level if len(sums) else level
            size, run, target = 1 << bit, 1 << min(bit, _RUN_BITS), _PARTIAL + level % 2 * 2
            held, union = _bucket(tables, product, (first + k) * bits + bit, run, scratch)
            blocks = _locate(2 * size - run, union, index) // 2
            highs, lows, new_high, new_low = rows[held], rows[held + 1], rows[target], rows[target + 1]
            for block in range(blocks):
                at, off, on = block * run, index[block] * run, index[blocks + block] * run
                for s in range(run * (not len(sums))):
                    term = high[at + s], low[at + s]
                    high[at + s], low[at + s] = times(term, (highs[off + s], lows[off + s]))
                    high[size + at + s], low[size + at + s] = times(term, (highs[on + s], lows[on + s]))
                for s in range(run * (len(sums) > 0)):
                    new_high[u(at + s)], new_low[u(at + s)] = add(
                        times((high[u(at + s)], low[u(at + s)]), (highs[u(off + s)], lows[u(off + s)])),
                        times((high[u(size + at + s)], low[u(size + at + s)]), (highs[u(on + s)], lows[u(on + s)])),
                    )
            if len(sums):
                high, low, sums[k] = new_high, new_low, new_high[0]


@strict_bare_kernel
def _tabulate(tables: _Tables, edges: _Product) -> None:
    """Fill the causes' tables with 1 - t. `edges` are by cause."""
    high, low = tables.values[0], tables.values[1]
    for cause in range(len(edges.start) - 1):
        first, size = tables.start[cause], 1
        for edge in range(edges.start[cause], edges.start[cause + 1]):
            passes = add((1.0, 0.0), (-edges.coefficients[edge], 0.0))
            for s in range(first, first + size):
                high[s + size], low[s + size] = add((edges.coefficients[edge], 0.0), times(passes, (high[s], low[s])))
            size *= 2


@strict_bare_kernel
def _condition(tables: _Tables, priors: Floats) -> None:
    """Turn the causes' tables from 1 - t to π."""
    high, low = tables.values[0], tables.values[1]
    for cause in range(len(priors)):
        for s in range(tables.start[cause], tables.start[cause + 1]):
            lost = times((priors[cause], 0.0), (-high[s], -low[s]))
            high[s], low[s] = divide(add((priors[cause], 0.0), lost), add((1.0, 0.0), lost))


def seconds(network: Network) -> float:
    bits = len(network.present.leaks)
    return math.inf if not 0 < bits <= _MOST_BITS else costs.GATHERED_ENTRY * 2**bits * (len(network.leaves) + 20)


def absent(network: Network, log_z: float, allowance: Allowance) -> Pausing[tuple[Floats, float] | None]:
    """Each unobserved effect's chance of being absent, and their error. None if the sum cancels too much."""
    ((rows, columns, strengths), leaks), priors = network.present, np.exp(network.logs[:, 1])
    bits, count, threads = len(leaks), len(priors), allowance.threads
    by_degree = np.argsort(
        -np.bincount(rows, minlength=bits), kind="stable"
    )  # so that the largest sums have few factors
    rows = np.argsort(by_degree).astype(np.int32)[rows]
    start, by_cause = ragged.starts(np.bincount(columns, minlength=count)), np.lexsort((rows, columns))
    masks = np.append(np.bincount(columns, np.exp2(rows), count).astype(np.int64), 1 << np.arange(bits))
    table_start = ragged.starts(1 << np.bitwise_count(masks).astype(np.int64))
    if 16 * (table_start[-1] + (1 + 6 * threads) * 2**bits) > allowance.memory or priors.max() > 1 - 1e-6:
        return None
    tables, tops = _Tables(masks, table_start, np.zeros((2, table_start[-1]))), np.frexp(masks)[1] - 1
    signs = table_start[count:-1] + 1
    tables.values[0, signs] = 2 - (chances := network.present.ends[by_degree, 0])
    tables.values[1, signs] = (2 - tables.values[0, signs]) - chances

    def product(sums: Ints, members: Ints, coefficients: Floats, total: int) -> _Product:
        widths = np.bitwise_count(masks[members])
        kept = np.argsort(widths, kind="stable")[(widths == 0).sum() :]  # the narrowest first
        start, order = ragged.group_by((sums[kept] * bits + tops[members[kept]]).astype(np.int32), total * bits)
        return _Product(start, members[kept[order]], coefficients[kept[order]])

    rooms = [_Scratch(np.empty((_ROWS, 8 + (1 << bits))), np.empty((2, 1 << bits), np.int32)) for _ in range(threads)]
    terms, every = np.zeros((2, 1 << bits)), np.arange(len(masks), dtype=np.int32)
    terms[0, 0] = 1.0
    _tabulate(tables, _Product(start, rows[by_cause], strengths[by_cause]))
    _sum(tables, product(0 * every, every, np.append(priors, np.ones(bits)), 1), terms, 0, np.empty(0), rooms[0])
    _condition(tables, priors)
    others, other_leaks = network.unobserved
    operations = (11 * np.count_nonzero(masks) + 2 * len(rows)) / (1 - priors.max())  # each factor is at least 1 - p
    if not (error := ERROR * operations * float(np.abs(terms[0]).sum())) < _LARGEST_ERROR * math.exp(log_z):
        return None
    sums, own = np.empty(len(other_leaks)), product(*others, len(other_leaks))
    step = max(_STEP_ENTRIES >> bits, 1)

    def share(thread: int) -> Pausing[None]:
        for first in range(thread * step, len(sums), threads * step):
            _sum(tables, own, terms, first, sums[first : first + step], rooms[thread])
            yield

    yield from side_by_side([share(thread) for thread in range(threads)])
    apart = network.absent_if_independent(np.where(masks[:count], 0.0, priors))
    return apart * sums / math.exp(log_z), error / math.exp(log_z)
