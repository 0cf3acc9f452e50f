"""The loops over mini-buckets' tables: forward to the bound, backward to the beliefs, and sampling.

A region's table has its eliminated variable slowest. Everything that reaches the bound is in double precision.
"""

from typing import NamedTuple

import numpy as np

from cumulant.methods.mini_bucket.partition import Regions
from cumulant.methods.mini_bucket.patterns import ONE, RUN, SCATTERED
from cumulant.numerics.elementary import exp, log
from cumulant.numerics.kernels import FloatRows, Floats, IntRows, Ints, Longs, Out, Singles, bare_kernel, inner

_RARE = 1e-40  # matching takes no conditional probability to be smaller
_MOMENTUM = 0.3
_NOISE = 0.003  # nats of information that are too few to move weights quickly


class Tables(NamedTuple):
    """Any shifts, and any positive weights that sum to 1 for each variable, give a bound."""

    # What the inputs read. A message gives way to the belief of its variables in the backward pass.
    values: Floats
    conditionals: Singles  # of each region's variable given its parents
    pattern: Longs  # by input, into `patterns`
    patterns: Ints
    gain: Singles  # by input: a link's share of the full step
    bucket: Floats  # room for one bucket's tables
    spare: FloatRows  # six rows with room for any separator or message


@inner
def _add(table: Floats, term: Floats, scale: float, pattern: Ints, block: Floats) -> None:
    """table += scale · term, where `term` is over some of the table's variables."""
    kind, length, kept, repeats, inside = pattern[0], pattern[1], pattern[2], pattern[3], pattern[5:]
    for index in range(length, length + kept):
        source = term[inside[index] :]
        if kind == ONE:
            value = source[0]
            for k in range(length):
                block[k] = value
        elif kind == SCATTERED:
            for k in range(length):
                block[k] = source[np.uint32(inside[k])]
        if kind != RUN:
            source = block
        for repeat in range(length + 2 * kept, length + 2 * kept + repeats):
            target = table[inside[index + kept] + inside[repeat] :]
            for k in range(length):
                target[k] += scale * source[k]


@inner
def _marginalise(table: Floats, result: Floats, pattern: Ints, block: Floats) -> None:
    kind, length, kept, repeats, inside = pattern[0], pattern[1], pattern[2], pattern[3], pattern[5:]
    for k in range(pattern[4]):
        result[k] = 0.0
    for index in range(length, length + kept):
        target = result[inside[index] :]
        sums = target if kind == RUN else block
        for k in range(length):
            block[k] = 0.0
        for repeat in range(length + 2 * kept, length + 2 * kept + repeats):
            source = table[inside[index + kept] + inside[repeat] :]
            for k in range(length):
                sums[k] += source[k]
        if kind == ONE:
            total = 0.0
            for k in range(length):
                total += block[k]
            target[0] += total
        elif kind == SCATTERED:
            for k in range(length):
                target[np.uint32(inside[k])] += block[k]


@inner
def _peaks(table: Floats, peak: Floats, total: Floats) -> None:
    """The largest entry over the first variable. `total` is cleared."""
    for k in range(len(peak)):
        peak[k], total[k] = -np.inf, 0.0
    for begin in range(0, len(table), len(peak)):
        row = table[begin:]
        for k in range(len(peak)):
            peak[k] = max(peak[k], row[k])


@inner
def _eliminate(table: Floats, weight: float, conditional: Singles, message: Floats, total: Floats) -> None:
    """message = weight · log Σ exp(table / weight) over the first variable, and that variable's conditional."""
    size, cold = len(message), 1 / weight
    if len(table) == 2 * size:
        other, other_conditional = table[size:], conditional[size:]
        for k in range(size):
            message[k] = max(table[k], other[k])
            total[k] = exp((min(table[k], other[k]) - max(message[k], -1e300)) * cold)
        for k in range(size):
            likely = np.float32(message[k] > -np.inf) / np.float32(1 + total[k])
            conditional[k] = likely if table[k] > other[k] else total[k] * likely
            other_conditional[k] = total[k] * likely if table[k] > other[k] else likely
            total[k] += 1
    else:
        _peaks(table, message, total)
        for begin in range(0, len(table), size):
            row, shares = table[begin:], conditional[begin:]
            for k in range(size):
                share = exp((row[k] - max(message[k], -1e300)) * cold)
                shares[k] = share
                total[k] += share
        for begin in range(0, len(table), size):
            shares = conditional[begin:]
            for k in range(size):
                shares[k] /= np.float32(max(total[k], 1.0))
    for k in range(size):
        message[k] += weight * log(max(total[k], 1.0))


@inner
def _rough_exp(x: float) -> float:
    """exp(x) for x <= 0, to five digits: for the search alone."""
    scaled = max(x, -100.0) * 1.4426950408889634
    power = np.floor(scaled)
    r = scaled - power
    scale = np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
    return ((1 + 0.693045 * r) + r * r * (0.241280 + r * (0.052242 + r * 0.013427))) * scale


@inner
def _belief(table: Floats, weight: float, parents: Floats, joint: Floats, peak: Floats, total: Floats) -> float:
    """A region's joint belief as its table stands. Returns the entropy of its variable given its parents."""
    size, cold, entropy = len(parents), 1 / weight, 0.0
    if len(table) == 2 * size:
        other, other_joint = table[size:], joint[size:]
        for k in range(size):
            high = max(table[k], other[k])
            gap = max((min(table[k], other[k]) - max(high, -1e300)) * cold, -100.0)
            odds = _rough_exp(gap)
            mass = parents[k] if high > -np.inf else 0.0
            likely = mass / (1 + odds)
            joint[k] = likely if table[k] > other[k] else odds * likely
            other_joint[k] = odds * likely if table[k] > other[k] else likely
            log1p = odds * (0.999494 + odds * (-0.491909 + odds * (0.289475 + odds * (-0.136063 + odds * 0.032158))))
            entropy += mass * log1p - odds * likely * gap
        return entropy
    _peaks(table, peak[:size], total)
    for begin in range(0, len(table), size):
        row, shares = table[begin:], joint[begin:]
        for k in range(size):
            shares[k] = _rough_exp((row[k] - max(peak[k], -1e300)) * cold)
            total[k] += shares[k]
    for k in range(size):
        mass = parents[k] if peak[k] > -np.inf else 0.0
        entropy += mass * log(total[k])
        total[k] = mass / total[k]
    for begin in range(0, len(table), size):
        row, shares = table[begin:], joint[begin:]
        for k in range(size):
            shares[k] *= total[k]
            entropy -= shares[k] * max((row[k] - max(peak[k], -1e300)) * cold, -100.0)
    return entropy


@inner
def _log_conditional(belief: Floats, states: int, total: Floats) -> float:
    """Turn a joint belief into the log-conditional of its first variable, and return that conditional's entropy."""
    size, entropy = len(belief) // states, 0.0
    for k in range(size):
        total[k] = 1e-300
    for begin in range(0, len(belief), size):
        row = belief[begin:]
        for k in range(size):
            total[k] += row[k]
    for begin in range(0, len(belief), size):
        row = belief[begin:]
        for k in range(size):
            logarithm = log(row[k] / total[k] + _RARE)
            entropy -= row[k] * logarithm
            row[k] = logarithm
    return entropy


@bare_kernel
def forward(
    regions: Regions, tables: Tables, states: Ints, heat: Floats, begin: int, end: int, step: float,
    weight_step: float, least_weight: float,
) -> tuple[float, float]:  # fmt: skip
    """Eliminate the variables `begin` to `end`, each after a step towards agreement across its links.

    Returns their part of the bound, and the sum of their shifts' sizes. At the optimum linked regions give the variable
    one conditional on their separator, and one entropy. What a region tells beyond the separator goes as 1 / weight²,
    which sets the step in the weights. A link whose step turns back slows down.
    """
    values, bucket, patterns, spare = tables.values, tables.bucket, tables.patterns, tables.spare
    weights, start, taker, pattern = regions.weights, regions.table_start, regions.taker, tables.pattern
    block, total, mass, one, other, peak = spare[0], spare[1], spare[2], spare[3], spare[4], spare[5]
    bound, shifted = 0.0, 0.0
    for variable in range(begin, end):
        first, last = regions.region_start[variable], regions.region_start[variable + 1]
        base, warmth = start[first], heat[variable]
        joint = bucket[start[last] - base :]
        for k in range(start[last] - base):
            bucket[k] = 0.0
        for item in range(regions.input_start[variable], regions.input_start[variable + 1]):
            table, term = bucket[start[taker[item]] - base :], values[regions.source[item] :]
            _add(table, term, regions.scale[item], patterns[pattern[item] :], block)

        for link in range(regions.link_start[variable], regions.input_start[variable + 1], 2):
            size, ratio = patterns[pattern[link] + 4], 1.0
            shift, previous = values[regions.source[link] :], values[regions.source[link] + size :]
            for side in range(2):
                region, belief = taker[link + side], (other if side else one)[:size]
                table = bucket[start[region] - base : start[region + 1] - base]
                parents = values[regions.message[region] :][: len(table) // states[variable]]
                entropy = _belief(table, weights[region] * warmth, parents, joint, peak, total)
                _marginalise(joint, belief, patterns[pattern[link + side] :], block)
                for k in range(size):
                    mass[k] = belief[k] + (mass[k] if side else 0.0)
                told = max(_log_conditional(belief, states[variable], total) - entropy, 0.0) + _NOISE
                ratio = ratio / told if side else told
            along = 0.0
            for k in range(size):
                along += mass[k] * previous[k] * (other[k] - one[k])
            gain = tables.gain[link] = min(tables.gain[link] * (0.6 if along < 0 else 1.15), 1.0)

            a, b = taker[link], taker[link + 1]
            old, both = weights[a], weights[a] + weights[b]
            odds = old / weights[b] * min(max(ratio, 0.05), 20.0) ** (weight_step * gain)
            floor = min(least_weight, 0.25 * both)
            weights[a] = min(max(both * odds / (1 + odds), floor), both - floor)
            weights[b] = both - weights[a]

            pull, moved = warmth * step * gain * old * (both - old) / both, warmth * (weights[a] - old) / both
            keep = _MOMENTUM if along > 0 else 0.0
            memory = 1.0 if weight_step > 0 else 1e-3  # the first step is too long to carry on with
            squares = 0.0
            for k in range(size):
                change = keep * previous[k] + pull * (other[k] - one[k])
                previous[k] = memory * change
                one[k] = change + moved * (old * one[k] + (both - old) * other[k])
                squares += shift[k] * shift[k] + one[k] * one[k]
                shift[k] += one[k]
            shifted += np.sqrt(squares)
            for item in range(link, link + 2):
                _add(bucket[start[taker[item]] - base :], one, regions.scale[item], patterns[pattern[item] :], block)

        for region in range(first, last):
            table = bucket[start[region] - base : start[region + 1] - base]
            message = values[regions.message[region] :][: len(table) // states[variable]]
            _eliminate(table, weights[region] * warmth, tables.conditionals[start[region] :], message, total)
            if len(message) == 1:
                bound, message[0] = bound + message[0], 1.0
    return bound, shifted


@bare_kernel
def backward(regions: Regions, tables: Tables, states: Ints, target: Longs, begin: int, end: int) -> None:
    """Hand beliefs down from the variables `end` to `begin`: each input's goes to its `target`, unless that is -1."""
    values, start = tables.values, regions.table_start
    for variable in range(end - 1, begin - 1, -1):
        base = start[regions.region_start[variable]]
        for region in range(regions.region_start[variable], regions.region_start[variable + 1]):
            joint = tables.bucket[start[region] - base : start[region + 1] - base]
            parents = values[regions.message[region] :][: len(joint) // states[variable]]
            for offset in range(0, len(joint), len(parents)):
                row, conditional = joint[offset:], tables.conditionals[start[region] + offset :]
                for k in range(len(parents)):
                    row[k] = conditional[k] * parents[k]
        for item in range(regions.input_start[variable], regions.link_start[variable]):
            if target[item] >= 0:
                joint, pattern = (
                    tables.bucket[start[regions.taker[item]] - base :],
                    tables.patterns[tables.pattern[item] :],
                )
                _marginalise(joint, values[target[item] :], pattern, tables.spare[0])


@bare_kernel
def assume(regions: Regions, values: Out[Floats], state_start: Longs, marginals: Floats, begin: int, end: int) -> None:
    """Take each region's parents to be independent, with these marginals, until a backward pass knows better."""
    for region in range(regions.region_start[begin], regions.region_start[end]):
        belief, size = values[regions.message[region] :], 1
        belief[0] = 1.0
        for axis in range(regions.arity[region] - 1, 0, -1):
            parent = regions.scopes[regions.scope_begin[region] + axis]
            for value in range(state_start[parent + 1] - state_start[parent] - 1, -1, -1):
                row, share = belief[value * size :], marginals[state_start[parent] + value]
                for k in range(size):
                    row[k] = share * belief[k]
            size *= state_start[parent + 1] - state_start[parent]


@bare_kernel
def draw(
    regions: Regions, conditionals: Singles, states: Ints, begin: int, end: int, uniform: FloatRows,
    shares: Out[Floats], columns: Out[IntRows], log_proposal: Out[Floats],
) -> None:  # fmt: skip
    """Draw the variables `end` to `begin` from the weighted mixture of their regions' conditionals.

    Each column is one sample. Where `uniform` is negative the likeliest state is taken.
    """
    for variable in range(end - 1, begin - 1, -1):
        count = states[variable]
        for sample in range(len(log_proposal)):
            for value in range(count):
                shares[value] = 1e-300
            for region in range(regions.region_start[variable], regions.region_start[variable + 1]):
                entry, size = 0, 1
                for slot in range(regions.scope_begin[region] + 1, regions.scope_begin[region] + regions.arity[region]):
                    parent = regions.scopes[slot]
                    entry, size = entry * states[parent] + columns[parent, sample], size * states[parent]
                for value in range(count):
                    shares[value] += (
                        regions.weights[region] * conditionals[regions.table_start[region] + value * size + entry]
                    )
            total, chosen = 0.0, 0
            for value in range(count):
                total += shares[value]
                chosen = value if shares[value] > shares[chosen] else chosen
            left = uniform[variable - begin, sample] * total
            if left >= 0:
                chosen = 0
                for value in range(count - 1):
                    left -= shares[value]
                    chosen += left >= 0
            columns[variable, sample] = chosen
            log_proposal[sample] += log(shares[chosen] / total)
