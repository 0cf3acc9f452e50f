"""The circuit's two passes under evidence λ, over eight cases at a time (Darwiche, 2003).

    up:    m(slot) = Σ c(entry) Π m(link), over the slot's entries, with m = λ at a variable's slots
    down:  p(entry) = p(slot) c(entry) Π m(link) / m(slot), and p(link) = Σ p(entry) over the entries that read it

The constants c are conditional probabilities, so the circuit is a Bayesian network with the model's distribution. A
message with no evidence below it is then all ones and costs nothing, the root is the probability of the evidence, and
p is the posterior. No derivative of the root exceeds 1, so underflow changes it by less than 2**-960. A case is safe
if the root is far above that, or if the least factors of every product show that nothing underflowed.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cumulant.exact.circuit.circuit import Circuit, slots_of
from cumulant.numerics.kernels import Bools, FloatRows, Floats, IntRows, Out, i64, inlined, strict_bare_kernel, u
from cumulant.numerics.lanes import LANES, greater, lesser, load, or_else, over, plus, repeat, store, times

LEAST = 2.0**-1010  # stands in for any smaller positive factor, and fails the test for underflow
_NO_UNDERFLOW = 2.0**-1000
_LOG_SAFE_ROOT = -880 * math.log(2)
_RESCALE_BELOW = 2.0**-16  # a higher one rescales more often, and a lower one leaves less room above underflow


class Constants(NamedTuple):
    values: Floats  # by entry
    least: Floats  # by node


class Answers(NamedTuple):
    """A row for each case. `log_z` is -inf for one proved impossible, and NaN for one that underflow makes unsafe."""

    log_z: Floats
    likelihood_sizes: Floats  # Σ |log max λ| over the variables
    marginals: FloatRows  # set only for the query


class _Work(NamedTuple):
    """One tile's numbers, with a lane for each case."""

    messages: Floats  # by slot
    posteriors: Floats
    floors: Floats  # by source: its least positive slot
    scales: Floats  # by source: the power of 2 that its message was multiplied by
    exponents: Floats  # taken out by those, in all
    spare: Floats
    touched: Bools  # by source: whether any case has evidence below it


@inlined
def _divide(circuit: Circuit, space: Floats, touched: Bools) -> _Work:
    work = space[-(space.ctypes.data // 8) % LANES :]  # aligned to a cache line
    slots, sources = LANES * circuit.slot_start[-1], LANES * len(touched)
    rest = work[2 * slots :]
    last = rest[2 * sources :]
    return _Work(work, work[slots:], rest, rest[sources:], last, last[LANES:], touched)


@inlined
def _fill(circuit: Circuit, source: int, values: Floats, value: float) -> None:
    for slot in slots_of(circuit, source):
        store(values, slot, repeat(value))


@inlined
def _enter_evidence(circuit: Circuit, evidence: FloatRows, first: int, cases: int, work: _Work, out: Answers) -> None:
    """m = λ / max λ for each variable. The logs of the peaks go into log Z."""
    for variable in range(circuit.variables):
        _fill(circuit, variable, work.messages, 1.0)
        store(work.floors, variable, repeat(1.0))
        work.touched[variable] = False
    for lane in range(cases):
        row, shift, size = evidence[first + lane], 0.0, 0.0
        for variable in range(circuit.variables):
            peak, lowest = -np.inf, 1.0
            for slot in slots_of(circuit, variable):
                peak = max(peak, row[u(slot)])
            for slot in slots_of(circuit, variable):
                if row[u(slot)] == -np.inf:
                    work.messages[u(slot * LANES + lane)], work.touched[variable] = 0.0, True
                elif row[u(slot)] < peak:
                    work.messages[u(slot * LANES + lane)] = weight = max(math.exp(row[u(slot)] - peak), LEAST)
                    lowest, work.touched[variable] = min(lowest, weight), True
            work.floors[variable * LANES + lane] = lowest
            if peak > -np.inf:
                shift, size = shift + peak, size + abs(peak)
        out.log_z[first + lane], out.likelihood_sizes[first + lane] = shift, size


@inlined
def _prepare_inputs(circuit: Circuit, node: int, needed: bool, least: float, work: _Work) -> Any:
    """Write the ones of the inputs that had no evidence, if they will be read. Returns a floor under the products."""
    source, floor = circuit.variables + node, repeat(least)
    inputs = circuit.inputs[circuit.input_start[node] : circuit.input_start[node + 1]]
    work.touched[source] = False
    for below in inputs:
        work.touched[source] |= work.touched[below]
    store(work.scales, source, repeat(1.0))
    store(work.floors, source, repeat(1.0))
    if work.touched[source] or needed:
        for below in inputs:
            floor = times(floor, load(work.floors, below))
            if not work.touched[below]:
                _fill(circuit, i64(below), work.messages, 1.0)
    return floor


@inlined
def _send_up(circuit: Circuit, constants: Floats, node: int, cases: int, work: _Work) -> None:
    """The node's message, times a power of 2 if it is small."""
    source, links, messages = circuit.variables + node, circuit.links.places, work.messages
    link, width = u(circuit.links.start[node]), u(circuit.links.width[node])
    top, bottom = repeat(0.0), repeat(1.0)
    for slot in slots_of(circuit, source):
        total = repeat(0.0)
        for entry in range(u(circuit.entry_start[slot]), u(circuit.entry_start[slot + 1])):
            product, stop = repeat(constants[entry]), link + width
            while link != stop:
                product, link = times(product, load(messages, links[link])), link + u(1)
            total = plus(total, product)
        store(messages, slot, total)
        top, bottom = greater(top, total), lesser(bottom, or_else(total, bottom))
    store(work.spare, 0, top)
    is_small = False
    for lane in range(cases):
        if _NO_UNDERFLOW < work.spare[lane] < _RESCALE_BELOW:
            exponent = math.frexp(work.spare[lane])[1]
            work.scales[source * LANES + lane], is_small = math.ldexp(1.0, -exponent), True
            work.exponents[lane] += exponent
    scale = load(work.scales, source)
    store(work.floors, source, lesser(times(bottom, scale), repeat(1.0)))
    if is_small:
        for slot in slots_of(circuit, source):
            store(messages, slot, times(load(messages, slot), scale))


@inlined
def _send_down(circuit: Circuit, constants: Floats, node: int, work: _Work, counts: Floats, terms: int) -> None:
    """The posteriors of the node's inputs. Each entry's is also added to the `counts` of so many of its terms."""
    source, links, messages, posteriors = circuit.variables + node, circuit.links.places, work.messages, work.posteriors
    for position in range(circuit.input_start[node], circuit.input_start[node + 1]):
        _fill(circuit, i64(circuit.inputs[position]), posteriors, 0.0)
    link, width, scale = u(circuit.links.start[node]), u(circuit.links.width[node]), load(work.scales, source)
    term = circuit.terms.start[node]
    for slot in slots_of(circuit, source):
        share = over(times(load(posteriors, slot), scale), or_else(load(messages, slot), repeat(1.0)))
        for entry in range(u(circuit.entry_start[slot]), u(circuit.entry_start[slot + 1])):
            product, stop, again = times(share, repeat(constants[entry])), link + width, link
            while link != stop:
                product, link = times(product, load(messages, links[link])), link + u(1)
            while again != stop:
                store(posteriors, links[again], plus(load(posteriors, links[again]), product))
                again += u(1)
            for _ in range(terms):
                place, term = circuit.terms.places[u(term)], term + 1
                store(counts, place, plus(load(counts, place), product))


@inlined
def _read_marginal(circuit: Circuit, variable: int, first: int, cases: int, work: _Work, marginals: FloatRows) -> None:
    total = repeat(0.0)
    for slot in slots_of(circuit, variable):
        total = plus(total, load(work.posteriors, slot))
    for slot in slots_of(circuit, variable):
        store(work.spare, 0, over(load(work.posteriors, slot), total))
        for lane in range(cases):
            marginals[u(first + lane), u(slot)] = work.spare[lane]


@inlined
def _ascend(circuit: Circuit, constants: Constants, needed: Bools, work: _Work, log_z: Floats) -> None:
    """Adds the log of the root to the tile's `log_z`, or NaN where it is unsafe."""
    root, lowest_product = circuit.slot_start[-1] - 1, repeat(1.0)
    store(work.exponents, 0, repeat(0.0))
    store(work.messages, root, repeat(1.0))
    for node in range(len(constants.least)):
        floor = _prepare_inputs(circuit, node, needed[circuit.variables + node], constants.least[node], work)
        if work.touched[circuit.variables + node]:
            lowest_product = lesser(lowest_product, floor)
            _send_up(circuit, constants.values, node, len(log_z), work)
    store(work.spare, 0, lowest_product)
    for lane in range(len(log_z)):
        log_root = math.log(work.messages[root * LANES + lane]) + work.exponents[lane] * math.log(2)
        log_z[lane] += log_root if log_root > _LOG_SAFE_ROOT or work.spare[lane] > _NO_UNDERFLOW else np.nan


@strict_bare_kernel
def evaluate(
    circuit: Circuit, constants: Constants, needed: Bools, evidence: FloatRows, touched: Out[Bools], space: Out[Floats],
    out: Answers,
) -> None:  # fmt: skip
    """A row of `evidence` has a log-likelihood for each state. `needed` marks the sources that lead to the query."""
    work = _divide(circuit, space, touched)
    for first in range(0, len(evidence), LANES):
        cases = min(LANES, len(evidence) - first)
        _enter_evidence(circuit, evidence, first, cases, work, out)
        _ascend(circuit, constants, needed, work, out.log_z[first : first + cases])
        store(work.posteriors, circuit.slot_start[-1] - 1, repeat(1.0))
        for node in range(len(constants.least) - 1, -1, -1):
            if needed[circuit.variables + node]:
                _send_down(circuit, constants.values, node, work, space, i64(0))
        for variable in range(circuit.variables):
            if needed[variable]:
                _read_marginal(circuit, variable, first, cases, work, out.marginals)


@inlined
def _enter_states(circuit: Circuit, rows: IntRows, work: _Work) -> None:
    """m(a) = max(1 − (x − a)², [x is missing]), which is 1 at the observed state x and 0 at the others."""
    for variable in range(circuit.variables):
        for lane in range(LANES):
            work.spare[lane] = rows[lane, variable] if lane < len(rows) else -1.0
        distance, minus_one = load(work.spare, 0), repeat(-1.0)
        is_missing = greater(times(distance, minus_one), repeat(0.0))
        for slot in slots_of(circuit, variable):
            match = plus(repeat(1.0), times(distance, times(distance, minus_one)))
            store(work.messages, slot, greater(match, is_missing))
            distance = plus(distance, minus_one)
        store(work.floors, variable, repeat(1.0))
        work.touched[variable] = True


@strict_bare_kernel
def expect(
    circuit: Circuit, constants: Constants, everything: Bools, rows: IntRows, weights: Floats, touched: Out[Bools],
    space: Out[Floats], log_z: Out[Floats], counts: Out[Floats],
) -> None:  # fmt: skip
    """For rows of states, with -1 for a gap. Their weighted posteriors are added to the lanes of the graph's slots."""
    work, states = _divide(circuit, space, touched), circuit.slot_start[circuit.variables]
    for first in range(0, len(rows), LANES):
        _enter_states(circuit, rows[first : first + LANES], work)
        _ascend(circuit, constants, everything, work, log_z[first : first + LANES])
        for lane in range(LANES):
            work.spare[lane] = weights[first + lane] if first + lane < len(rows) else 0.0
        store(work.posteriors, circuit.slot_start[-1] - 1, load(work.spare, 0))
        for node in range(len(constants.least) - 1, -1, -1):
            _send_down(circuit, constants.values, node, work, counts[LANES * states :], circuit.terms.width[node])
        for slot in range(states):
            store(counts, slot, plus(load(counts, slot), load(work.posteriors, slot)))
