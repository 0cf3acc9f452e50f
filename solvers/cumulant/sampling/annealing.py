"""Gibbs sampling at a falling temperature: a search for a joint state of large weight, and weighted samples."""

import math

import numpy as np

from cumulant.numerics.kernels import Floats, IntRows, Ints, Longs, Out, i64, kernel
from cumulant.solving.incumbent import FORBIDDING, Incumbent
from cumulant.solving.pausing import Pausing

_WORK_PER_STEP = 5_000_000


class Annealer:
    """`penalty` stands in for a forbidding entry, so that a search can cross one."""

    def __init__(self, incumbent: Incumbent, penalty: float) -> None:
        self._incumbent, self._penalty, graph = incumbent, penalty, incumbent.graph
        self.work = int(((np.diff(graph.incidence.start) + 4) * graph.states).sum()) + 1  # of one sweep

    def run(self, state: Ints, temperatures: Floats, random: np.random.Generator) -> Pausing[float]:
        """Change `state` by a sweep at each temperature. At 0 each variable takes its best state.

        Returns the sum over the moves of the gain in log-weight divided by the temperature, where that is above 0.
        """
        graph, entries = self._incumbent.graph, self._incumbent.entries(state)
        scores, visits = np.empty(2 * graph.states.max(initial=0)), len(temperatures) * graph.variable_count
        step, heat = max(1, _WORK_PER_STEP * graph.variable_count // self.work), 0.0
        for first in range(0, visits, step):
            heat += _visit(
                graph.state_start, graph.unary, graph.weights, graph.tables, *graph.incidence, self._incumbent.strides,
                self._penalty, temperatures, first, random.random(min(step, visits - first)), state, entries, scores,
            )  # fmt: skip
            yield
        return heat

    def weighted_draws(self, count: int, sweeps: int, random: np.random.Generator) -> Pausing[tuple[IntRows, Floats]]:
        """Annealed importance sampling (Neal, 2001), from uniform states: rows, and log-weights whose mean is Z's."""
        graph = self._incumbent.graph
        temperatures = (sweeps / np.arange(1, sweeps + 1)) ** 2
        rows, heats = random.integers(graph.states, size=(count, graph.variable_count), dtype=np.int32), np.empty(count)
        for index, row in enumerate(rows):
            heats[index] = yield from self.run(row, temperatures, random)
        return rows, graph.log_weights(rows) + np.log(graph.states).sum() - heats


@kernel
def _visit(
    state_start: Longs, unary: Floats, weights: Floats, tables: Floats, incident_start: Longs, slots: Ints,
    factors: Ints, strides: Ints, penalty: float, temperatures: Floats, first: int, uniforms: Floats,
    state: Out[Ints], entries: Out[Longs], scores: Out[Floats],
) -> float:  # fmt: skip
    """The second half of `scores` takes running sums of the states' chances."""
    sweep, variable, heat = first // len(state), first % len(state), 0.0
    for uniform in uniforms:
        count, old = state_start[variable + 1] - state_start[variable], state[variable]
        for value in range(count):
            scores[value] = unary[state_start[variable] + value]
        for position in range(incident_start[variable], incident_start[variable + 1]):
            factor, stride = factors[position], strides[slots[position]]
            entry = entries[factor] - old * stride
            for value in range(count):
                term = weights[factor] * tables[np.uint64(entry + value * stride)]
                scores[value] += term if term > -FORBIDDING else -penalty
        new = i64(old)
        for value in range(count):
            new = value if scores[value] > scores[new] else new
        if temperatures[sweep] > 0:
            best, total = scores[new], 0.0
            for value in range(count):
                exponent = (scores[value] - best) / temperatures[sweep]
                total += 1.0 if exponent == 0 else math.exp(exponent) if exponent > -37 else 0.0
                scores[count + value] = total
            new = 0
            while scores[count + new] <= uniform * total and new < count - 1:
                new += 1
            heat += (scores[new] - scores[old]) / temperatures[sweep]
        if new != old:
            state[variable] = new
            for position in range(incident_start[variable], incident_start[variable + 1]):
                entries[factors[position]] += (new - old) * strides[slots[position]]
        variable += 1
        if variable == len(state):
            sweep, variable = sweep + 1, 0
    return heat
