"""Exact products with ∇²Φ = Cov[T], by passing conditional expectations over a circuit.

For a direction g, which has a number for each state and each entry of a factor, and with c and p as in `passes`:

    up:    v(slot) = E[the part of g(x) below | slot] = Σ c(entry) v(entry), where v(entry) sums v over what it reads
    down:  r(entry) = Cov[entry, g] = c(entry) r(slot) + p(entry) (v(entry) − v(slot)), added to all that it reads
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cumulant.exact.circuit.circuit import Circuit, entries_of, slots_of
from cumulant.exact.circuit.network import conditionals
from cumulant.exact.planning.plan import Plan
from cumulant.numerics.kernels import FloatRows, Floats, Ints, Out, bare_kernel, inlined, kernel, u
from cumulant.solving import costs

MOST_LANES = 32  # directions in one pass: more share the reading of the circuit, and take more memory
_FEWEST_LANES = 8  # fewer do not fill a vector register
_PASS_SECONDS = 0.04  # so that the clock is looked at often
_PASSES_IN_TIME = 50  # a longer pass is allowed if this many fit in the time left
_MOST_BYTES = 2**33  # places are 32-bit


@dataclass(frozen=True)
class Cost:
    """What the circuit of a plan would take, known before it is made."""

    reads: float
    entries: float

    @classmethod
    def of(cls, plan: Plan) -> "Cost":
        sizes = np.exp2(np.minimum(plan.bits, 100))
        inputs = 1 + np.bincount(np.append(plan.home, plan.parent) + 1, minlength=len(sizes) + 1)[1:]
        return cls(float(sizes @ inputs), float(sizes.sum()))

    @property
    def lanes(self) -> int:
        """How many directions to take at once."""
        lanes = int(min(MOST_LANES, _PASS_SECONDS / self.seconds_per_direction(MOST_LANES)))
        return lanes if lanes >= _FEWEST_LANES else 1

    def fits(self, memory: float, seconds: float) -> bool:
        """A pass cannot be paused, so it must be short beside the time left."""
        needed = 4 * self.reads + (44 + 16 * self.lanes) * self.entries
        is_short = self.seconds_per_direction(1) <= max(_PASS_SECONDS, seconds / _PASSES_IN_TIME)
        return needed <= min(memory, _MOST_BYTES) and is_short

    def seconds_per_direction(self, lanes: int) -> float:
        return (self.reads + 1) * (costs.GATHERED_ENTRY / lanes + costs.USUAL_UNIT)


class _Columns(NamedTuple):
    """A column for each direction."""

    slots: FloatRows
    terms: FloatRows


class Covariance:
    """The covariance of a graph's slots, under the distribution with these log-weights."""

    def __init__(self, circuit: Circuit, logs: Floats) -> None:
        self._circuit, self._states = circuit, int(circuit.slot_start[circuit.variables])
        _, self._conditionals = conditionals(circuit, logs[: self._states], logs[self._states :])
        self._chances = np.zeros(circuit.slot_start[-1])
        _send_chances(circuit, self._conditionals, self._chances)

    def times(self, directions: FloatRows) -> FloatRows:
        """For each column g, which has a number for each slot, the covariance of each slot with g(x)."""
        states, lanes = self._states, directions.shape[1]
        expected, responses = np.zeros((2, len(self._chances), lanes))
        expected[:states], result = directions[:states], np.zeros(directions.shape)
        values, out = _Columns(expected, np.array(directions[states:], order="C")), _Columns(responses, result[states:])
        _respond(self._circuit, self._conditionals, self._chances, values, out, np.empty(lanes))
        result[:states] = responses[:states]
        return result


@kernel
def _send_chances(circuit: Circuit, conditionals: Floats, chances: Out[Floats]) -> None:
    chances[-1] = 1.0
    for node in range(len(circuit.links.width) - 1, -1, -1):
        link = circuit.links.start[node]
        for slot in slots_of(circuit, circuit.variables + node):
            for entry in entries_of(circuit, slot):
                for _ in range(circuit.links.width[node]):
                    chances[circuit.links.places[link]] += conditionals[entry] * chances[slot]
                    link += 1


@inlined
def _gather(places: Ints, first: int, count: int, weight: float, rows: FloatRows, total: Floats) -> None:
    for position in range(first, first + count):
        row = rows[u(places[u(position)])]
        for lane in range(len(total)):
            total[lane] += weight * row[lane]


@inlined
def _scatter(places: Ints, first: int, count: int, values: Floats, rows: FloatRows) -> None:
    for position in range(first, first + count):
        row = rows[u(places[u(position)])]
        for lane in range(len(values)):
            row[lane] += values[lane]


@inlined
def _recentre(slots: range, chances: Floats, responses: FloatRows) -> None:
    """A message's responses sum to 0, but for rounding that would build up."""
    for lane in range(responses.shape[1]):
        drift = 0.0
        for slot in slots:
            drift += responses[slot, lane]
        for slot in slots:
            responses[slot, lane] -= drift * chances[slot]


@bare_kernel
def _respond(
    circuit: Circuit, conditionals: Floats, chances: Floats, values: _Columns, responses: _Columns, own: Out[Floats]
) -> None:
    links, terms, link, term = circuit.links, circuit.terms, 0, 0
    for node in range(len(links.width)):
        link_count, term_count = links.width[node], terms.width[node]
        for slot in slots_of(circuit, circuit.variables + node):
            for entry in entries_of(circuit, slot):
                _gather(links.places, link, link_count, conditionals[entry], values.slots, values.slots[slot])
                _gather(terms.places, term, term_count, conditionals[entry], values.terms, values.slots[slot])
                link, term = link + link_count, term + term_count
    for node in range(len(links.width) - 1, -1, -1):
        link, link_count, term, term_count = links.start[node], links.width[node], terms.start[node], terms.width[node]
        _recentre(slots_of(circuit, circuit.variables + node), chances, responses.slots)
        for slot in slots_of(circuit, circuit.variables + node):
            for entry in entries_of(circuit, slot):
                chance = conditionals[entry] * chances[slot]
                for lane in range(len(own)):
                    own[lane] = conditionals[entry] * responses.slots[slot, lane] - chance * values.slots[slot, lane]
                _gather(links.places, link, link_count, chance, values.slots, own)
                _gather(terms.places, term, term_count, chance, values.terms, own)
                _scatter(links.places, link, link_count, own, responses.slots)
                _scatter(terms.places, term, term_count, own, responses.terms)
                link, term = link + link_count, term + term_count
