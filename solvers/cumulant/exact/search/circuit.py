"""Beliefs and samples from the trace of a finished search.

Each branch gets its share of its node's sum. A sample walks down from the root and takes one branch of each node that
it meets, so a literal's marginal is the flow through the branches that assign it (Darwiche, 2003).
"""

import math

import numpy as np

from cumulant.exact.search.counter import Counter
from cumulant.exact.search.counting import DONE, ITEMS, NODES, Trace, log_add
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, IntRows, Ints, Longs, Out, kernel
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing

_ITEMS_A_STEP = 2_000_000
_MOST_LANES = 32  # entries whose probabilities one pass finds


class Circuit:
    def __init__(self, counter: Counter) -> None:
        self._counter, self._trace, counts = counter, counter.trace, counter.stack.counts
        self._root = counter.formula.proposition_count
        self._size = int(counts[ITEMS] + 4 * counts[NODES])
        order = np.concatenate([np.arange(self._root), self._trace.finished[: counts[DONE]], [self._root]])
        self._stretches = np.array_split(order.astype(np.int32), 1 + self._size // _ITEMS_A_STEP)
        self._shares = np.empty(2 * counts[NODES])

    def weigh(self) -> Pausing[None]:
        """Call this first."""
        sums = np.empty(len(self._shares) // 2)
        for nodes in self._stretches:
            _share_out(self._trace, nodes, self._counter.weighted.weights, sums, self._shares)
            yield

    def marginals(self) -> Pausing[Floats]:
        flows, literals = np.zeros(len(self._shares) // 2), np.zeros(2 * self._root)
        flows[self._root] = 1.0
        for nodes in reversed(self._stretches):
            _flow(self._trace, nodes, self._shares, flows, literals)
            yield
        return ragged.normalise(literals[self._counter.formula.literal_of], self._counter.graph.state_start)

    def factor_beliefs(self, memory: float, seconds: float) -> Pausing[Floats | None]:
        """None if they do not fit. Each possible entry takes one lane of a pass over the circuit."""
        graph, literal_of, count = self._counter.graph, self._counter.formula.literal_of, len(self._shares) // 2
        lanes = int(min((memory - 24 * graph.entry_start[-1]) / (8 * count), _MOST_LANES))
        if lanes < 1 or graph.entry_start[-1] / lanes * self._size * costs.GATHERED_ENTRY > 2 * seconds:
            return None
        beliefs, chances = np.zeros(graph.entry_start[-1]), np.empty((count + 1, lanes))
        for shape, factors, scopes in graph.shape_groups():
            size = math.prod(shape)
            tables = graph.tables[graph.table_start[graph.table_of[factors], None] + np.arange(size)]
            possible = np.flatnonzero(tables > -np.inf)
            for begin in range(0, len(possible), lanes):
                rows, entries = np.divmod(possible[begin : begin + lanes], size)
                states = graph.state_start[scopes[rows]] + np.stack(np.unravel_index(entries, shape), axis=1)
                barred = np.zeros(2 * self._root, np.int64)
                np.bitwise_or.at(barred, literal_of[states] ^ 1, 1 << np.arange(len(rows))[:, None])
                for nodes in self._stretches:
                    _avoid(self._trace, nodes, self._shares, barred, chances)
                    yield
                beliefs[graph.entry_start[factors[rows]] + entries] = chances[self._root, : len(rows)]
        return beliefs

    def draw(self, count: int, random: np.random.Generator) -> Pausing[IntRows]:
        graph, formula = self._counter.graph, self._counter.formula
        state_of = np.full(2 * self._root, -1, np.int32)
        state_of[formula.literal_of] = np.arange(len(graph.unary)) - np.repeat(graph.state_start[:-1], graph.states)
        rows, waiting = np.empty((count, graph.variable_count), np.int32), np.empty(self._root + 1, np.int32)
        step = 1 + _ITEMS_A_STEP // (4 * self._root)
        for begin in range(0, count, step):
            some = rows[begin : begin + step]
            chances = random.random((len(some), self._root))
            _walk(self._trace, self._shares, formula.owner, state_of, chances, waiting, some)
            yield
        return rows


@kernel
def _share_out(trace: Trace, nodes: Ints, weights: Floats, sums: Out[Floats], shares: Out[Floats]) -> None:
    for node in nodes:
        for branch in range(2 * node, 2 * node + 2):
            shares[branch] = trace.penalties[branch]
            for slot in range(trace.spans[branch, 0], trace.spans[branch, 1]):
                item = trace.items[slot]
                shares[branch] += weights[item] if item >= 0 else sums[~item]
        one, other = shares[2 * node], shares[2 * node + 1]
        sums[node] = log_add(one, other)
        shares[2 * node], shares[2 * node + 1] = 1 / (1 + math.exp(other - one)), 1 / (1 + math.exp(one - other))


@kernel
def _flow(trace: Trace, nodes: Ints, shares: Floats, flows: Out[Floats], literals: Out[Floats]) -> None:
    for position in range(len(nodes) - 1, -1, -1):
        for branch in range(2 * nodes[position], 2 * nodes[position] + 2):
            flow = flows[branch >> 1] * shares[branch]
            for slot in range(trace.spans[branch, 0], trace.spans[branch, 1]):
                item = trace.items[slot]
                if item >= 0:
                    literals[item] += flow
                else:
                    flows[~item] += flow


@kernel
def _avoid(trace: Trace, nodes: Ints, shares: Floats, barred: Longs, chances: Out[FloatRows]) -> None:
    """In each lane, the chance that a walk from a node meets no literal with that lane's bit. The last row is spare."""
    lanes, spare = chances.shape[1], len(chances) - 1
    for node in nodes:
        for branch in range(2 * node, 2 * node + 2):
            row, met = spare if branch & 1 else node, 0
            for lane in range(lanes):
                chances[row, lane] = shares[branch]
            for slot in range(trace.spans[branch, 0], trace.spans[branch, 1]):
                item = trace.items[slot]
                if item >= 0:
                    met |= barred[item]
                else:
                    for lane in range(lanes):
                        chances[row, lane] *= chances[~item, lane]
            for lane in range(lanes if met else 0):
                chances[row, lane] *= ~met >> lane & 1
        for lane in range(lanes):
            chances[node, lane] += chances[spare, lane]


@kernel
def _walk(
    trace: Trace, shares: Floats, owner: Ints, state_of: Ints, chances: FloatRows, waiting: Out[Ints],
    rows: Out[IntRows],
) -> None:  # fmt: skip
    for row in range(len(rows)):
        waiting[0], count, met = len(owner), 1, 0
        while count:
            count -= 1
            branch = 2 * waiting[count] + (chances[row, met] >= shares[2 * waiting[count]])
            met += 1
            for slot in range(trace.spans[branch, 0], trace.spans[branch, 1]):
                item = trace.items[slot]
                if item < 0:
                    waiting[count], count = ~item, count + 1
                elif state_of[item] >= 0:
                    rows[row, owner[item >> 1]] = state_of[item]
