"""Simulated annealing from the best state, which keeps each state's conditional log-weight up to date.

    field_v(a) = θ_v(a) + Σ_{f ∋ v} θ_f(a, x_rest)

A visit draws x_v = argmax field_v + T · Gumbel noise. Only a move touches the tables, and in the cold few visits move.
"""

import math
from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph, GraphArrays
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Longs, bare_kernel, clock, inlined, u
from cumulant.solving.incumbent import FORBIDDING, Incumbent
from cumulant.solving.pausing import Pausing

_WORK_A_STEP = 3_000_000
_NOISE = 2**13  # draws that are kept, and read from random places
_PENALTY_RATIO = 1e3  # to the median entry, past which an entry is a penalty and sets no temperature
_PENALTY = 6.0  # temperatures that a forbidden entry costs: less crosses more of them, and ends on more
_HOTTEST = 1.5  # times the temperature at which variables start to hold still
_FIRST_SWEEPS = 8
_GROWTH = 4  # a run this many times as long is as many times as rare (Luby, Sinclair and Zuckerman, 1993)
_FRESH_STARTS = 0.4  # of the runs: more finds other basins, and less goes deeper into the best one
_VISITS, _GAIN, _BEST_GAIN = range(3)


class _Chain(NamedTuple):
    state: Ints
    best: Ints  # at the end of any sweep
    entries: Longs  # where each factor's present log-weight is in `tables`
    field: Floats
    totals: Floats
    floors: Floats  # the least that each factor counts for
    strides: Ints
    noise: Floats


class LocalSearch:
    def __init__(self, best: Incumbent, seed: int = 0) -> None:
        self._best, self._random, graph = best, np.random.default_rng(seed), best.graph
        self.temperature, self.largest_spread, spreads = scales(graph)
        self._floors = graph.peaks - np.maximum(spreads, _PENALTY * self.temperature)
        self._noise = self._random.gumbel(size=_NOISE + int(graph.states.max(initial=0)))
        self._runs, self._sweep_seconds, self._margins = 0, 0.0, np.full(2, self.temperature)

    def polish(self, state: Ints) -> Pausing[None]:
        """Take a state to a local maximum, and keep its better parts."""
        yield from self._run(state, np.zeros(3))

    def field(self, state: Ints) -> Pausing[Floats]:
        """Each state's log-weight beside the rest of this joint state, with a forbidden entry as a mere penalty."""
        return (yield from self._run(state, np.empty(0)))

    def anneal(self, seconds_left: float) -> Pausing[None]:
        """Heat a state to a random temperature, and cool it until its weakest variables hold still."""
        began, (weak, usual), graph = clock(), self._margins, self._best.graph
        self._runs, length = self._runs + 1, 1
        while (
            self._runs % (length * _GROWTH) == 0
            and 3 * _FIRST_SWEEPS * length * _GROWTH * self._sweep_seconds < seconds_left
        ):
            length *= _GROWTH
        lowest = min(usual / 4, self.temperature / 2)
        hottest = lowest * (_HOTTEST * self.temperature / lowest) ** self._random.random() ** (
            1 / math.log2(2 * length)
        )
        temperatures = np.geomspace(hottest, min(hottest / 5, max(weak / 3, hottest / 300)), _FIRST_SWEEPS * length)
        field = yield from self._run(self._start(), np.append(temperatures, [0, 0]))
        self._sweep_seconds = (clock() - began) / len(temperatures)
        losses = np.repeat(ragged.reduce_rows(np.maximum, field, graph.state_start), graph.states) - field
        margins = ragged.reduce_rows(
            np.minimum, np.where(losses > 1e-7 * self.temperature, losses, np.inf), graph.state_start
        )
        if (margins < np.inf).any():
            self._margins = np.quantile(margins[margins < np.inf][:: 1 + len(margins) // 1000], [0.1, 0.5])

    def _start(self) -> Ints:
        """The best state, a random one, or one with the same label throughout, which attraction would favour."""
        states, draw = self._best.graph.states, self._random.random() / _FRESH_STARTS
        if draw >= 1:
            return self._best.state
        labels = self._random.integers(states.max(initial=1), size=1 if draw < 0.5 else len(states))
        return (labels % states).astype(np.int32)

    def _run(self, state: Ints, temperatures: Floats) -> Pausing[Floats]:
        best, graph = self._best, self._best.graph
        totals, entries = np.array([-graph.variable_count, 0, -np.inf]), best.entries(state)
        chain = _Chain(
            state.copy(), state.copy(), entries, graph.unary.copy(), totals, self._floors, best.strides, self._noise
        )
        while chain.totals[_VISITS] < len(temperatures) * graph.variable_count:
            _visit(graph.arrays, *graph.incidence, chain, temperatures, int(self._random.integers(2**62)))
            yield
        best.offer(chain.best)
        return chain.field


def scales(graph: Graph) -> tuple[float, float, Floats]:
    """The temperature at which variables start to hold still, the widest range of any term, and each factor's."""
    sizes = np.abs(graph.tables[(graph.tables != 0) & (graph.tables > -FORBIDDING)])
    deepest = min(_PENALTY_RATIO * max(float(np.median(sizes)), 1.0), FORBIDDING) if len(sizes) else FORBIDDING
    finite = np.where(graph.tables > -deepest, graph.tables, np.nan)
    high, low = (ragged.reduce_rows(end, finite, graph.table_start) for end in (np.fmax, np.fmin))
    spreads = np.abs(graph.weights) * np.nan_to_num(high - low)[graph.table_of]
    unary = float(np.abs(graph.unary).max(initial=0, where=graph.unary > -FORBIDDING))
    temperature = math.sqrt(float(spreads**2 @ graph.arity) / max(graph.variable_count, 1)) / 2
    return temperature or unary or 1.0, max(float(spreads.max(initial=0)), unary) or 1.0, spreads


@inlined
def _add_row(graph: GraphArrays, chain: _Chain, factor: int, slot: int, entry: int, sign: float) -> int:
    """To the field of a slot's variable, the factor's entries that differ from `entry` only in that variable."""
    variable, stride = graph.scopes[u(slot)], chain.strides[u(slot)]
    first, entry = graph.state_start[u(variable)], entry - chain.state[u(variable)] * stride
    weight, floor = graph.weights[u(factor)], chain.floors[u(factor)]
    for value in range(graph.states[u(variable)]):
        chain.field[u(first + value)] += sign * max(weight * graph.tables[u(entry + value * stride)], floor)
    return graph.states[u(variable)] + 4


@bare_kernel
def _visit(
    graph: GraphArrays, start: Longs, slots: Ints, factors: Ints, chain: _Chain, temperatures: Floats, seed: int
) -> None:
    """The visits below 0 set up the field."""
    state, field, totals, count = chain.state, chain.field, chain.totals, len(chain.state)
    sweep, variable, work = int(totals[_VISITS]) // count, int(totals[_VISITS]) % count, 0
    while work < _WORK_A_STEP and sweep < len(temperatures):
        first, old = graph.state_start[u(variable)], state[u(variable)]
        new, work = old, work + graph.states[u(variable)] + 2
        if sweep < 0:
            for position in range(start[variable], start[variable + 1]):
                work += _add_row(
                    graph, chain, factors[position], slots[position], chain.entries[factors[position]], 1.0
                )
        else:
            seed = seed * 6364136223846793005 + 1442695040888963407
            place, temperature = (seed >> 40) & (_NOISE - 1), temperatures[sweep]
            highest = field[u(first + old)] + temperature * chain.noise[u(place + old)]
            for value in range(graph.states[u(variable)]):
                score = field[u(first + value)] + temperature * chain.noise[u(place + value)]
                if score > highest:
                    highest, new = score, value
        if new != old:
            totals[_GAIN] += field[first + new] - field[first + old]
            for position in range(start[variable], start[variable + 1]):
                factor, own = factors[u(position)], slots[u(position)]
                before = chain.entries[u(factor)]
                after = chain.entries[u(factor)] = before + (new - old) * chain.strides[u(own)]
                for slot in range(graph.scope_start[u(factor)], graph.scope_start[u(factor + 1)]):
                    if slot != own:
                        work += _add_row(graph, chain, factor, slot, before, -1.0)
                        work += _add_row(graph, chain, factor, slot, after, 1.0)
            state[variable] = new
        variable += 1
        if variable == count:
            if sweep >= 0 and totals[_GAIN] >= totals[_BEST_GAIN]:
                totals[_BEST_GAIN] = totals[_GAIN]
                for each in range(count):
                    chain.best[each] = state[each]
            sweep, variable = sweep + 1, 0
    totals[_VISITS] = sweep * count + variable
