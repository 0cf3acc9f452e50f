"""Messages through typed factors, in time linear in their scopes, or nearly.

A factor's cells are the living states of its variables, one variable after another. Each rule takes the `cavities`,
which sum to 1 for each variable, fills `out` with its messages up to a factor for each, and returns its log-normaliser.
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.numerics.elementary import exp, log
from cumulant.numerics.kernels import Floats, Ints, Longs, Out, bare_kernel, i64, inlined, inner, u
from cumulant.propagation.count_kernels import count_messages
from cumulant.propagation.sweep_kernels import SMALLEST

HIGHEST, PARITY, COUNT, SPARSE = range(4)
_DEEPEST = -660.0  # of a log-cavity: one over its exponential is still finite


class Rules(NamedTuple):
    kinds: Ints
    slot_start: Longs  # of each factor
    cell_start: Longs  # of each slot
    places: Ints  # of each cell in the beliefs. A decided variable's is 0, and its messages stay 0.
    data_start: Longs
    data: Floats
    messages: Floats


class Scratch(NamedTuple):
    logs: Floats
    cavities: Floats
    out: Floats
    work: Floats
    nodes: Longs


@inlined
def _highest(start: Longs, rows: Floats, levels: int, cavities: Floats, out: Floats, work: Floats) -> float:
    """The last variable is the highest of the others' draws. `rows` has each cell's distribution of levels.

    α_i is the distribution of the highest draw before variable i, and β_i the weight of each such level after it.
    """
    count, origin, log_sum = len(start) - 2, start[0], 0.0
    beta, drawn, gains = (count + 1) * levels, (count + 2) * levels, (count + 3) * levels
    for level in range(levels):
        work[level], work[beta + level] = level == 0, 0.0
    for i in range(count):
        below = reach = total = 0.0
        for level in range(levels):
            chance, before = 0.0, work[u(i * levels + level)]
            for cell in range(start[i] - origin, start[i + 1] - origin):
                chance += cavities[u(cell)] * rows[u(cell * levels + level)]
            reach += chance
            work[u((i + 1) * levels + level)] = before * reach + below * chance
            below, total = below + before, total + work[u((i + 1) * levels + level)]
        if 0 < total < 1e-50:
            log_sum += math.log(total)
            for level in range(levels):
                work[(i + 1) * levels + level] /= total
    mass = 0.0
    for cell in range(start[count] - origin, start[count + 1] - origin):
        out[cell] = 0.0
        for level in range(levels):
            out[cell] += rows[cell * levels + level] * work[count * levels + level]
            work[beta + level] += rows[cell * levels + level] * cavities[cell]
        mass += out[cell] * cavities[cell]
    for i in range(count - 1, -1, -1):
        below = above = reach = total = 0.0
        for level in range(levels):
            below += work[u(i * levels + level)]
            work[u(gains + level)], work[u(drawn + level)] = below * work[u(beta + level)], 0.0
        for level in range(levels - 1, -1, -1):
            work[u(gains + level)] += above
            above += work[u(i * levels + level)] * work[u(beta + level)]
        for cell in range(start[i] - origin, start[i + 1] - origin):
            message = 0.0
            for level in range(levels):
                message += rows[u(cell * levels + level)] * work[u(gains + level)]
                work[u(drawn + level)] += rows[u(cell * levels + level)] * cavities[u(cell)]
            out[u(cell)] = message
        above = 0.0
        for level in range(levels - 1, -1, -1):
            work[u(gains + level)], above = above, above + work[u(drawn + level)] * work[u(beta + level)]
        for level in range(levels):
            reach += work[u(drawn + level)]
            work[u(beta + level)] = work[u(beta + level)] * reach + work[u(gains + level)]
            total += work[u(beta + level)]
        for level in range(levels * (0 < total < 1e-50)):
            work[beta + level] /= total
    return log_sum + math.log(mass + SMALLEST)


@inner
def _split(start: Longs, is_on: Floats, cavities: Floats, pairs: Floats) -> None:
    """Each variable's chances of adding 0 and 1."""
    for i in range(len(start) - 1):
        off = on = 0.0
        for cell in range(start[i] - start[0], start[i + 1] - start[0]):
            off, on = off + cavities[u(cell)] * (1 - is_on[u(cell)]), on + cavities[u(cell)] * is_on[u(cell)]
        pairs[2 * i], pairs[2 * i + 1] = off, on


@inner
def _parity(value: float, pairs: Floats, out: Floats) -> float:
    """`out` first holds the chances of an even and an odd number before each variable."""
    even, odd = 1.0, 0.0
    for i in range(0, len(pairs), 2):
        out[i], out[i + 1] = even, odd
        even, odd = even * pairs[i] + odd * pairs[i + 1], even * pairs[i + 1] + odd * pairs[i]
    mass, even, odd = odd if value else even, 1 - value, value
    for i in range(len(pairs) - 2, -1, -2):
        out[i], out[i + 1] = out[i] * even + out[i + 1] * odd, out[i] * odd + out[i + 1] * even
        even, odd = even * pairs[i] + odd * pairs[i + 1], even * pairs[i + 1] + odd * pairs[i]
    return math.log(mass + SMALLEST)


@inner
def _sparse(count: int, data: Floats, cavities: Floats, out: Floats, work: Floats) -> float:
    """The default, plus each entry's excess over it times the product of the other cavities at its cells."""
    entries, logs = (len(data) - 1) // (count + 1), work[len(cavities) :]
    for cell in range(len(cavities)):
        work[cell], out[cell] = log(cavities[cell]), 0.0
    peak = data[0]
    for entry in range(entries):
        logs[entry] = 0.0
        for i in range(count):
            logs[entry] += work[int(data[1 + entries + entry * count + i])]
        peak = max(peak, logs[entry] + data[1 + entry])
    mass = default = math.exp(data[0] - peak)
    for entry in range(entries):
        excess = math.exp(logs[entry] + data[1 + entry] - peak) - default * math.exp(logs[entry])
        mass += excess
        for i in range(count):
            out[int(data[1 + entries + entry * count + i])] += excess
    for cell in range(len(cavities)):
        out[cell] = max(default + out[cell] / cavities[cell], 1e-16 * default)
    return peak + math.log(max(mass, 1e-16))


@inlined
def _read_cavities(rules: Rules, start: Longs, beliefs: Floats, scratch: Scratch, with_sums: bool) -> float:
    """Returns the sum of their log-normalisers, `with_sums`."""
    logs, cavities, origin, total = scratch.logs, scratch.cavities, start[0], 0.0
    for i in range(len(start) - 1):
        peak = -np.inf
        for cell in range(start[i], start[i + 1]):
            logs[u(cell - origin)] = beliefs[u(rules.places[u(cell)])] - rules.messages[u(cell)]
            peak = max(peak, logs[u(cell - origin)])
        for cell in range(start[i] - origin, start[i + 1] - origin):
            logs[u(cell)] = max(logs[u(cell)] - peak, _DEEPEST)
        total += peak * (start[i + 1] - start[i] > 1)
    for cell in range(start[-1] - origin):
        cavities[cell] = exp(logs[cell])
    for i in range(len(start) - 1):
        mass = 0.0
        for cell in range(start[i] - origin, start[i + 1] - origin):
            mass += cavities[u(cell)]
        for cell in range(start[i] - origin, start[i + 1] - origin):
            cavities[u(cell)] *= 1 / mass
        total += log(mass) if with_sums else 0.0
    return total


@inlined
def _write_messages(rules: Rules, start: Longs, beliefs: Floats, scratch: Scratch, step: float) -> float:
    """Returns the largest change of a message, where one that falls counts only as much as it still weighs."""
    out, changes, origin, worst = scratch.out, scratch.logs, start[0], 0.0
    messages = rules.messages[origin : start[-1]]
    for i in range(len(start) - 1):
        peak = 0.0
        for cell in range(start[i] - origin, start[i + 1] - origin):
            peak = max(peak, out[u(cell)])
        for cell in range(start[i] - origin, start[i + 1] - origin):
            out[u(cell)] = out[u(cell)] * (1 / peak) + SMALLEST if peak > 1e-305 else 1.0
    for cell in range(len(messages)):
        changes[cell] = log(out[cell]) - messages[cell]
        messages[cell] += step * changes[cell]
    for cell in range(len(messages)):
        beliefs[u(rules.places[u(origin + cell)])] += step * changes[cell]
        size = max(changes[cell], -changes[cell] * out[cell])
        worst = size if size > worst else worst
    return worst


@bare_kernel
def sweep_rules(rules: Rules, factors: Longs, beliefs: Out[Floats], scratch: Scratch, step: float) -> float:
    """Returns the residual, or with a `step` of 0 the sum of the log-normalisers."""
    result = 0.0
    for factor in factors:
        start = rules.cell_start[rules.slot_start[factor] : rules.slot_start[factor + 1] + 1]
        data, kind = rules.data[rules.data_start[factor] : rules.data_start[factor + 1]], rules.kinds[factor]
        cells, count, work, out = start[-1] - start[0], len(start) - 1, scratch.work, scratch.out
        log_sum, cavities = _read_cavities(rules, start, beliefs, scratch, step == 0), scratch.cavities[:cells]
        if kind == HIGHEST and len(data) == 2 * cells:  # compiled apart, so that its loops over the levels unroll
            log_sum += _highest(start, data, i64(2), cavities, out, work)
        elif kind == HIGHEST:
            log_sum += _highest(start, data, len(data) // cells, cavities, out, work)
        elif kind == SPARSE:
            log_sum += _sparse(count, data, cavities, out, work)
        else:
            pairs, sent = work[: 2 * count], work[2 * count : 4 * count]
            _split(start, data, cavities, pairs)
            if kind == PARITY:
                log_sum += _parity(data[cells], pairs, sent)
            else:
                log_sum += count_messages(data[cells:], pairs, sent, work[4 * count :], scratch.nodes)
            for i in range(count):
                for cell in range(start[i] - start[0], start[i + 1] - start[0]):
                    out[u(cell)] = sent[2 * i + (data[u(cell)] > 0)]
        result = max(result, _write_messages(rules, start, beliefs, scratch, step)) if step else result + log_sum
    return result
