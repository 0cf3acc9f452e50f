"""Gibbs sampling at a falling temperature: a search for a joint state of large weight, and weighted samples."""

import numpy as np

from cumulant.numerics.kernels import Floats, Ints
from cumulant.sampling import gibbs
from cumulant.solving.incumbent import Incumbent
from cumulant.solving.pausing import Pausing

_WORK_PER_STEP = 5_000_000  # table entries read between pauses


class Annealer:
    """`penalty` stands in for a forbidding entry, so that a search can cross one."""

    def __init__(self, incumbent: Incumbent, penalty: float) -> None:
        self._incumbent, graph = incumbent, incumbent.graph
        self._around = gibbs.blankets(graph, graph.weights, penalty)
        self.work = int(((np.diff(graph.incidence.start) + 4) * graph.states).sum()) + 1  # of one sweep

    def run(self, state: Ints, temperatures: Floats, random: np.random.Generator) -> Pausing[float]:
        """Change `state` by a sweep at each temperature. At 0 each variable takes its best state.

        Returns the sum over the moves of the gain in log-weight divided by the temperature, where that is above 0.
        """
        graph, entries = self._incumbent.graph, self._incumbent.entries(state)
        visits = len(temperatures) * graph.variable_count
        step, heat = max(1, _WORK_PER_STEP * graph.variable_count // self.work), 0.0
        for first in range(0, visits, step):
            uniforms = random.random(min(step, visits - first))
            heat += gibbs.visit(self._around, graph.unary, graph.tables, temperatures, first, uniforms, state, entries)
            yield
        return heat
