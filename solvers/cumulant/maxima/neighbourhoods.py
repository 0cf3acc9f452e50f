"""Large neighbourhood search: hold most variables in the best state, and find the best state of the rest."""

from contextlib import closing, suppress

import numpy as np

from cumulant.errors import BudgetTooSmall
from cumulant.maxima.proof import Proof
from cumulant.model.conditioning import condition
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, clock
from cumulant.solving.incumbent import Incumbent
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance
from cumulant.structure.feasible import indicator

_FIRST_SIZE, _LEAST_SIZE = 30.0, 4.0
_SECONDS, _SET_UPS = 0.04, 3  # for one, unless that is few times its set-up: longer allows larger ones, and fewer
_GROWTH, _SHRINKING = 1.15, 0.75  # after one that was solved, and one that was not


class Neighbourhoods:
    def __init__(self, best: Incumbent, allowance: Allowance) -> None:
        self._best, self._allowance, self._random, self._size = best, allowance, np.random.default_rng(1), _FIRST_SIZE

    def improve(self) -> Pausing[None]:
        """The best state must be possible."""
        graph, state, began = self._best.graph, self._best.state, clock()
        is_free, proof = self._ball(), None
        yield
        with suppress(BudgetTooSmall):
            is_allowed = np.repeat(is_free, graph.states) | (indicator(graph, state) > 0)
            part = condition(graph, np.where(is_allowed, 0.0, -np.inf), memory=self._allowance.memory)
            yield
            before = ragged.starts(part.alive)
            first = graph.state_start[part.variables]
            best = Incumbent(part.graph, (before[first + state[part.variables]] - before[first]).astype(np.int32))
            proof, start, end = (
                Proof(best, self._allowance),
                best.state,
                clock() + max(_SECONDS, _SET_UPS * (clock() - began)),
            )
            with closing(proof.run()) as steps:
                while next(steps, None) and clock() < end:
                    yield
            if best.state is not start:
                self._best.offer(part.lift_rows(best.state[None])[0])
        self._size *= _GROWTH if proof and proof.is_done else _SHRINKING
        self._size = min(max(self._size, _LEAST_SIZE), graph.variable_count)

    def _ball(self) -> Bools:
        """The variables nearest to a random one, when each factor has a random length."""
        from scipy.sparse import csgraph, csr_array

        graph, random = self._best.graph, self._random
        owner = ragged.row_of(graph.scope_start)
        lengths = random.exponential(size=graph.factor_count)[owner]
        edges = csr_array(
            (lengths, (graph.scopes[graph.scope_start[owner]], graph.scopes)), (graph.variable_count,) * 2
        )
        distance = csgraph.dijkstra(edges, directed=False, indices=random.integers(graph.variable_count))
        is_free = np.zeros(graph.variable_count, np.bool_)
        is_free[np.lexsort((random.random(len(distance)), distance))[: int(self._size)]] = True
        return is_free
