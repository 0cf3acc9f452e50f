"""The circuit's kernels: its constants, and its two passes over eight cases at a time.

The constants are conditional probabilities, so the circuit is a Bayesian network with the model's distribution. A
message with no evidence below it is then all ones and costs nothing, and the root is the probability of the evidence.
No derivative of the root exceeds 1, so underflow changes it by less than 2**-960. A case is safe if the root is far
above that, or if the least factors of every product show that nothing underflowed.
"""

import math

import numpy as np

from cumulant.numerics.kernels import Bools, FloatRows, Floats, Ints, LongRows, Longs, Out, kernel
from cumulant.numerics.lanes import LANES, greater, lesser, load, or_else, over, plus, repeat, store, times

_LEAST = 2.0**-1010  # stands in for any smaller positive factor, and fails the test for underflow
_NO_UNDERFLOW = 2.0**-1000
_LOG_SAFE_ROOT = -880 * math.log(2)
_RESCALE_BELOW = 2.0**-16


@kernel
def fill_constants(
    slot_start: Longs, entry_start: Longs, input_start: Longs, places: LongRows, links: Ints, terms: Ints,
    log_weights: Floats, log_messages: Out[Floats], constants: Out[Floats], least: Out[Floats],
) -> None:  # fmt: skip
    """Eliminate with no evidence, in logs. The last of `log_messages`, which start as zeros, becomes log Z."""
    for node in range(len(places)):
        source = len(slot_start) - 1 - len(places) + node
        link, term, smallest = places[node, 0], places[node, 1], 1.0
        for slot in range(slot_start[source], slot_start[source + 1]):
            peak, total = -np.inf, 0.0
            for entry in range(entry_start[slot], entry_start[slot + 1]):
                value = 0.0
                for _ in range(places[node, 2]):
                    value += log_weights[terms[term]]
                    term += 1
                for _ in range(input_start[source + 1] - input_start[source]):
                    value += log_messages[links[link]]
                    link += 1
                constants[entry], peak = value, max(peak, value)
            for entry in range(entry_start[slot], entry_start[slot + 1]):
                constants[entry] = math.exp(constants[entry] - peak)
                total += constants[entry]
            for entry in range(entry_start[slot], entry_start[slot + 1]):
                constants[entry] = max(constants[entry] / total, _LEAST)
                smallest = min(smallest, constants[entry])
            log_messages[slot] = peak + math.log(total)
        least[node] = smallest


@kernel
def evaluate(
    slot_start: Longs, entry_start: Longs, input_start: Longs, inputs: Ints, places: LongRows, links: Ints,
    constants: Floats, least: Floats, needed: Bools, evidence: FloatRows, touched: Out[Bools], space: Out[Floats],
    totals: Out[FloatRows], marginals: Out[FloatRows],
) -> None:  # fmt: skip
    """A row of `evidence` has a log-likelihood for each state. `needed` marks the sources that lead to the query.

    A row of `totals` gets the log of the evidence's expected weight (NaN if that is unsafe), and the size of the
    likelihoods. `space` has eight doubles for each slot twice, for each source twice, and three times more.
    """
    sources, slots = len(slot_start) - 1, slot_start[-1]
    variables, one = sources - len(places), np.uint64(1)
    work = space[-(space.ctypes.data // 8) % LANES :]  # aligned to a cache line
    posteriors, floors, scales, spare = slots, 2 * slots, 2 * slots + sources, 2 * (slots + sources)
    for first in range(0, len(evidence), LANES):
        cases = min(LANES, len(evidence) - first)
        for slot in range(slot_start[variables]):
            store(work, slot, repeat(1.0))
        for variable in range(variables):
            store(work, floors + variable, repeat(1.0))
            touched[variable] = False
        for lane in range(cases):
            shift, size = 0.0, 0.0
            for variable in range(variables):
                peak, lowest = -np.inf, 1.0
                for slot in range(slot_start[variable], slot_start[variable + 1]):
                    peak = max(peak, evidence[first + lane, slot])
                for slot in range(slot_start[variable], slot_start[variable + 1]):
                    value = evidence[first + lane, slot]
                    if value == -np.inf:
                        work[slot * LANES + lane], touched[variable] = 0.0, True
                    elif value < peak:
                        work[slot * LANES + lane], touched[variable] = max(math.exp(value - peak), _LEAST), True
                        lowest = min(lowest, work[slot * LANES + lane])
                work[(floors + variable) * LANES + lane] = lowest
                if peak > -np.inf:
                    shift, size = shift + peak, size + abs(peak)
            totals[first + lane, 0], totals[first + lane, 1] = shift, size

        lowest_product = repeat(1.0)
        store(work, spare + 1, repeat(0.0))  # the exponents taken out
        store(work, slots - 1, repeat(1.0))
        for source in range(variables, sources):
            touched[source] = False
            for position in range(input_start[source], input_start[source + 1]):
                touched[source] |= touched[inputs[position]]
            store(work, scales + source, repeat(1.0))
            store(work, floors + source, repeat(1.0))
            if not (touched[source] or needed[source]):
                continue
            floor = repeat(least[source - variables])
            for position in range(input_start[source], input_start[source + 1]):
                floor = times(floor, load(work, floors + inputs[position]))
                if not touched[inputs[position]]:
                    for slot in range(slot_start[inputs[position]], slot_start[inputs[position] + 1]):
                        store(work, slot, repeat(1.0))
            if not touched[source]:
                continue
            lowest_product = lesser(lowest_product, floor)
            link, width = np.uint64(places[source - variables, 0]), input_start[source + 1] - input_start[source]
            top, bottom = repeat(0.0), repeat(1.0)
            for slot in range(slot_start[source], slot_start[source + 1]):
                total = repeat(0.0)
                for entry in range(np.uint64(entry_start[slot]), np.uint64(entry_start[slot + 1])):
                    product, stop = repeat(constants[entry]), link + np.uint64(width)
                    while link != stop:
                        product = times(product, load(work, links[link]))
                        link += one
                    total = plus(total, product)
                store(work, slot, total)
                top, bottom = greater(top, total), lesser(bottom, or_else(total, bottom))
            store(work, spare, top)
            rescale = False
            for lane in range(cases):
                if _NO_UNDERFLOW < work[spare * LANES + lane] < _RESCALE_BELOW:
                    exponent = math.frexp(work[spare * LANES + lane])[1]
                    work[(scales + source) * LANES + lane], rescale = math.ldexp(1.0, -exponent), True
                    work[(spare + 1) * LANES + lane] += exponent
            scale = load(work, scales + source)
            store(work, floors + source, lesser(times(bottom, scale), repeat(1.0)))
            for slot in range(slot_start[source], slot_start[source + 1] if rescale else 0):
                store(work, slot, times(load(work, slot), scale))
        store(work, spare, lowest_product)
        for lane in range(cases):
            log_root = math.log(work[(slots - 1) * LANES + lane]) + work[(spare + 1) * LANES + lane] * math.log(2)
            safe = log_root > _LOG_SAFE_ROOT or work[spare * LANES + lane] > _NO_UNDERFLOW
            totals[first + lane, 0] += log_root if safe else np.nan

        store(work, posteriors + slots - 1, repeat(1.0))
        for source in range(sources - 1, variables - 1, -1):
            if not needed[source]:
                continue
            for position in range(input_start[source], input_start[source + 1]):
                for slot in range(slot_start[inputs[position]], slot_start[inputs[position] + 1]):
                    store(work, posteriors + slot, repeat(0.0))
            link, width = np.uint64(places[source - variables, 0]), input_start[source + 1] - input_start[source]
            scale = load(work, scales + source)
            for slot in range(slot_start[source], slot_start[source + 1]):
                share = over(times(load(work, posteriors + slot), scale), or_else(load(work, slot), repeat(1.0)))
                for entry in range(np.uint64(entry_start[slot]), np.uint64(entry_start[slot + 1])):
                    product, stop, again = times(share, repeat(constants[entry])), link + np.uint64(width), link
                    while link != stop:
                        product = times(product, load(work, links[link]))
                        link += one
                    while again != stop:
                        target = posteriors + links[again]
                        store(work, target, plus(load(work, target), product))
                        again += one
        for variable in range(variables):
            if needed[variable]:
                total = repeat(0.0)
                for slot in range(slot_start[variable], slot_start[variable + 1]):
                    total = plus(total, load(work, posteriors + slot))
                for slot in range(slot_start[variable], slot_start[variable + 1]):
                    store(work, spare, over(load(work, posteriors + slot), total))
                    for lane in range(cases):
                        marginals[first + lane, slot] = work[spare * LANES + lane]


@kernel
def mark_needed(input_start: Longs, inputs: Ints, needed: Out[Bools]) -> None:
    """Extend the marks on some variables to every node above them."""
    for source in range(len(needed)):
        for position in range(input_start[source], input_start[source + 1]):
            needed[source] |= needed[inputs[position]]
