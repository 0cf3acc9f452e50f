"""The passes of weighted mini-buckets (Liu and Ihler, 2011): forward to the bound, backward to beliefs, and sampling.

A region's table θ is the sum of its inputs, and `power_sums` turns it into a message for a later region. The bound is
the sum of the messages that have no variables. It is least when any two linked regions a and b give their variable one
conditional q on the link's separator, and one entropy given their parents. So before each elimination

    shift += w_a w_b / (w_a + w_b) · (log q_b − log q_a)        θ_a += shift,  θ_b −= shift
    w_a / w_b *= (I_a / I_b)^step,

where I is what a region's parents tell about the variable beyond the separator, which goes as 1 / w².
"""

from typing import NamedTuple

import numpy as np

from cumulant.methods.mini_bucket.partition import Regions
from cumulant.methods.mini_bucket.patterns import add, marginalise
from cumulant.methods.mini_bucket.power_sums import belief, eliminate, log_conditional
from cumulant.numerics.elementary import log
from cumulant.numerics.kernels import FloatRows, Floats, IntRows, Ints, Longs, Out, Singles, bare_kernel, inlined

_MOMENTUM = 0.3  # of a shift's last step that is repeated: faster along a valley, and less stable
_SHRINK, _GROW = 0.6, 1.15  # a link's gain, when its step turns back and when it does not
_LARGEST_RATIO = 20.0  # of informations that one step in the weights heeds
_BLOCK, _TOTAL, _PEAK, _MASS, _ONE, _OTHER, _JOINT = range(7)  # the rows of `Tables.spare`


class Rates(NamedTuple):
    shift: float  # the share of the way to agreement
    weight: float
    least_weight: float
    reach: float  # the longest step in an entry of a shift, which is infinite in the first pass
    noise: float  # added to each information


class Tables(NamedTuple):
    """Any shifts, and any positive weights that sum to 1 for each variable, give a bound."""

    # What the inputs read. A message gives way to the belief of its variables in the backward pass.
    values: Floats
    conditionals: Singles  # of each region's variable given its parents
    pattern: Longs  # by input, into `patterns`
    patterns: Ints
    gain: Singles  # by input: a link's share of the full step
    bucket: Floats  # room for one bucket's tables
    spare: FloatRows  # seven rows with room for any region's table


@inlined
def _span(regions: Regions, variable: int, region: int) -> slice:
    """Where a region's table is in its variable's bucket."""
    base = regions.table_start[regions.region_start[variable]]
    return slice(regions.table_start[region] - base, regions.table_start[region + 1] - base)


@inlined
def _add_input(regions: Regions, tables: Tables, variable: int, item: int, term: Floats) -> None:
    table = tables.bucket[_span(regions, variable, regions.taker[item])]
    add(table, term, regions.scale[item], tables.patterns[tables.pattern[item] :], tables.spare[_BLOCK])


@inlined
def _compare(
    regions: Regions, tables: Tables, variable: int, link: int, states: int, temperature: float, noise: float
) -> float:
    """Put log q_a, log q_b and the sum of both beliefs on the separator in the spare rows. Returns I_a / I_b."""
    spare, size, ratio = tables.spare, tables.patterns[tables.pattern[link] + 4], 1.0
    joint, mass = spare[_JOINT], spare[_MASS]
    for side in range(2):
        region, shared = regions.taker[link + side], spare[_ONE + side, :size]
        table = tables.bucket[_span(regions, variable, region)]
        parents = tables.values[regions.message[region] :][: len(table) // states]
        entropy = belief(table, regions.weights[region] * temperature, parents, joint, spare[_PEAK], spare[_TOTAL])
        marginalise(joint, shared, tables.patterns[tables.pattern[link + side] :], spare[_BLOCK])
        for k in range(size):
            mass[k] = shared[k] + (mass[k] if side else 0.0)
        information = max(log_conditional(shared, states, spare[_TOTAL]) - entropy, 0.0) + noise
        ratio = ratio / information if side else information
    return ratio


@inlined
def _move_weights(weights: Floats, a: int, b: int, ratio: float, step: float, least: float) -> None:
    both, floor = weights[a] + weights[b], min(least, 0.25 * (weights[a] + weights[b]))
    odds = weights[a] / weights[b] * min(max(ratio, 1 / _LARGEST_RATIO), _LARGEST_RATIO) ** step
    weights[a] = min(max(both * odds / (1 + odds), floor), both - floor)
    weights[b] = both - weights[a]


@inlined
def _match(regions: Regions, tables: Tables, link: int, ratio: float, temperature: float, rates: Rates) -> float:
    """Step a compared link's weights and shift, and leave the shift's step in the row `_ONE`. Returns their size."""
    size, weights = tables.patterns[tables.pattern[link] + 4], regions.weights
    a, b = regions.taker[link], regions.taker[link + 1]
    mass, one, other = tables.spare[_MASS], tables.spare[_ONE], tables.spare[_OTHER]
    shift, previous, along = tables.values[regions.source[link] :], tables.values[regions.source[link] + size :], 0.0
    for k in range(size):
        along += mass[k] * previous[k] * (other[k] - one[k])
    gain = tables.gain[link] = min(tables.gain[link] * (_SHRINK if along < 0 else _GROW), 1.0)
    old_a, old_b = weights[a], weights[b]
    _move_weights(weights, a, b, ratio, rates.weight * gain, rates.least_weight)
    pull = temperature * rates.shift * gain * old_a * old_b / (old_a + old_b)
    moved = temperature * (weights[a] - old_a) / (old_a + old_b)  # weight takes its share of log q along
    momentum, squares = _MOMENTUM if along > 0 else 0.0, 0.0
    memory = 1.0 if rates.reach < np.inf else 1e-3  # the first step is too long to carry on with
    for k in range(size):
        change = min(max(momentum * previous[k] + pull * (other[k] - one[k]), -rates.reach), rates.reach)
        previous[k] = memory * change
        one[k] = change + moved * (old_a * one[k] + old_b * other[k])
        squares += shift[k] * shift[k] + one[k] * one[k]
        shift[k] += one[k]
    return np.sqrt(squares)


@bare_kernel
def forward(
    regions: Regions, tables: Tables, states: Ints, temperatures: Floats, begin: int, end: int, rates: Rates
) -> tuple[float, float]:
    """Eliminate the variables `begin` to `end`. Returns their part of the bound, and the sum of their shifts' sizes."""
    bound, shifted = 0.0, 0.0
    for variable in range(begin, end):
        first, last = regions.region_start[variable], regions.region_start[variable + 1]
        temperature, links = temperatures[variable], regions.link_start[variable]
        for k in range(regions.table_start[last] - regions.table_start[first]):
            tables.bucket[k] = 0.0
        for item in range(regions.input_start[variable], regions.input_start[variable + 1]):
            _add_input(regions, tables, variable, item, tables.values[regions.source[item] :])
        for link in range(links, regions.input_start[variable + 1], 2):
            ratio = _compare(regions, tables, variable, link, states[variable], temperature, rates.noise)
            shifted += _match(regions, tables, link, ratio, temperature, rates)
            for item in range(link, link + 2):
                _add_input(regions, tables, variable, item, tables.spare[_ONE])
        for region in range(first, last):
            table, weight = tables.bucket[_span(regions, variable, region)], regions.weights[region] * temperature
            message = tables.values[regions.message[region] :][: len(table) // states[variable]]
            eliminate(table, weight, tables.conditionals[regions.table_start[region] :], message, tables.spare[_TOTAL])
            if len(message) == 1:
                bound, message[0] = bound + message[0], 1.0
    return bound, shifted


@bare_kernel
def backward(regions: Regions, tables: Tables, states: Ints, target: Longs, begin: int, end: int) -> None:
    """Hand beliefs down from the variables `end` to `begin`: each input's goes to its `target`, unless that is -1."""
    for variable in range(end - 1, begin - 1, -1):
        for region in range(regions.region_start[variable], regions.region_start[variable + 1]):
            joint = tables.bucket[_span(regions, variable, region)]
            parents = tables.values[regions.message[region] :][: len(joint) // states[variable]]
            for offset in range(0, len(joint), len(parents)):
                row, conditional = joint[offset:], tables.conditionals[regions.table_start[region] + offset :]
                for k in range(len(parents)):
                    row[k] = conditional[k] * parents[k]
        for item in range(regions.input_start[variable], regions.link_start[variable]):
            if target[item] >= 0:
                joint = tables.bucket[_span(regions, variable, regions.taker[item])]
                pattern = tables.patterns[tables.pattern[item] :]
                marginalise(joint, tables.values[target[item] :], pattern, tables.spare[_BLOCK])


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
def damp(
    regions: Regions, values: Out[Floats], states: Ints, averages: Out[Singles], kept: float, begin: int, end: int
) -> int:
    """Replace the parents' beliefs by their moving averages. Returns how many of those it has passed."""
    at = 0
    for variable in range(begin, end):
        for region in range(regions.region_start[variable], regions.region_start[variable + 1]):
            size = (regions.table_start[region + 1] - regions.table_start[region]) // states[variable]
            belief, average = values[regions.message[region] :], averages[at:]
            for k in range(size):
                belief[k] = kept * average[k] + (1 - kept) * belief[k]
                average[k] = belief[k]
            at += size
    return at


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
