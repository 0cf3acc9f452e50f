"""A circuit with one graph's numbers in it."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from cumulant.exact.circuit import passes
from cumulant.exact.circuit.circuit import Circuit, entries_of, slots_of
from cumulant.exact.circuit.passes import Answers, Constants
from cumulant.model.graph import Graph
from cumulant.numerics import rounding
from cumulant.numerics.kernels import Bools, FloatRows, Floats, IntRows, Longs, Out, in_parallel, kernel
from cumulant.numerics.lanes import LANES

T = TypeVar("T")
_ENTRIES_PER_THREAD = 200_000  # fewer are done before another thread wakes
_NODE_ROUNDINGS = 4  # beside one for each number read: the peak, the exponential, the sum and the logarithm
_OTHER_ROUNDINGS = 12  # reading the model and the likelihoods, and adding up the result


def conditionals(circuit: Circuit, unary: Floats, entries: Floats) -> tuple[float, Floats]:
    """log Z under these log-weights, and the probability of each of the circuit's entries given its slot."""
    log_messages, values = np.empty(circuit.slot_start[-1]), np.empty(circuit.entries)
    log_messages[: len(unary)] = unary
    _eliminate(circuit, entries, log_messages, values)
    return float(log_messages[-1]), values


@kernel
def _eliminate(circuit: Circuit, log_terms: Floats, log_messages: Out[Floats], values: Out[Floats]) -> None:
    """Only an impossible entry gets the probability 0. On the way it is marked by -1."""
    link = term = 0
    for node in range(len(circuit.links.width)):
        for slot in slots_of(circuit, circuit.variables + node):
            peak, total = -np.inf, 0.0
            for entry in entries_of(circuit, slot):
                value = 0.0
                for _ in range(circuit.terms.width[node]):
                    value, term = value + log_terms[circuit.terms.places[term]], term + 1
                for _ in range(circuit.links.width[node]):
                    value, link = value + log_messages[circuit.links.places[link]], link + 1
                values[entry], peak = value, max(peak, value)
            for entry in entries_of(circuit, slot):
                values[entry] = math.exp(values[entry] - peak) if values[entry] > -np.inf else -1.0
                total += max(values[entry], 0.0)
            for entry in entries_of(circuit, slot):
                values[entry] = max(values[entry] / total, passes.LEAST) if values[entry] >= 0 else 0.0
            log_messages[slot] = peak + math.log(total)


@kernel
def _spread_up(circuit: Circuit, values: Out[Longs]) -> None:
    """Add to each node's value the largest of its inputs'."""
    for node in range(len(circuit.links.width)):
        most = 0
        for position in range(circuit.input_start[node], circuit.input_start[node + 1]):
            most = max(most, values[circuit.inputs[position]])
        values[circuit.variables + node] += most


class Network:
    def __init__(self, circuit: Circuit, graph: Graph) -> None:
        self.circuit, self._magnitude = circuit, graph.magnitude
        log_z, values = conditionals(circuit, graph.unary, graph.entries())
        self.log_z = graph.constant + log_z
        node_start = circuit.entry_start[circuit.slot_start[circuit.variables : -1]]
        self._constants = Constants(values, np.minimum.reduceat(np.where(values > 0, values, 1.0), node_start))
        self._everything = np.ones(len(circuit.slot_start) - 1, np.bool_)

    def needed_for(self, variables: NDArray | None) -> Bools:
        """What must be computed for the marginals of these variables, or of all."""
        if variables is None:
            return self._everything
        needed = np.zeros(len(self._everything), np.int64)
        needed[variables] = 1
        _spread_up(self.circuit, needed)
        return needed > 0

    def answer(self, evidence: FloatRows, needed: Bools, threads: int = 1) -> Answers:
        """A row of `evidence` has a log-likelihood for each state."""
        answers = Answers(np.empty(len(evidence)), np.empty(len(evidence)), np.empty(evidence.shape))

        def work(rows: slice, touched: Bools, space: Floats) -> None:
            own = Answers(answers.log_z[rows], answers.likelihood_sizes[rows], answers.marginals[rows])
            passes.evaluate(self.circuit, self._constants, needed, evidence[rows], touched, space, own)

        self._in_parts(work, len(evidence), threads)
        answers.log_z[:] += self.log_z
        return answers

    def expect(self, rows: IntRows, weights: Floats, slots: int, threads: int = 1) -> tuple[Floats, Floats]:
        """For rows of states with -1 for a gap: each one's log Z, and the weighted sum of their posteriors by slot."""
        log_z = np.zeros(len(rows))

        def work(part: slice, touched: Bools, space: Floats) -> Floats:
            counts, given = np.zeros(LANES * slots), (self._everything, rows[part], weights[part])
            passes.expect(self.circuit, self._constants, *given, touched, space, log_z[part], counts)
            return counts.reshape(-1, LANES).sum(axis=1)

        counts = np.sum(self._in_parts(work, len(rows), threads), axis=0)
        return log_z + self.log_z, counts

    def _in_parts(self, work: Callable[[slice, Bools, Floats], T], cases: int, threads: int) -> list[T]:
        """Each thread gets whole tiles, and a workspace."""
        tiles, size = -(-cases // LANES), self.circuit.workspace_bytes // 8
        threads = max(1, min(threads, tiles, tiles * self.circuit.entries // _ENTRIES_PER_THREAD))
        share = LANES * -(-tiles // threads)
        return in_parallel(
            lambda k: work(slice(k * share, (k + 1) * share), np.empty_like(self._everything), np.empty(size)), threads
        )

    def margin(self, log_z: Floats, likelihood_sizes: Floats) -> Floats:
        """How far rounding can have moved each case's log Z."""
        in_logs = rounding.margin(self._magnitude + likelihood_sizes + np.abs(log_z), 0.0, self._log_roundings)  # type: ignore[arg-type]
        # The likelihoods' peaks are added up one by one.
        return in_logs + rounding.EPSILON * (self._product_roundings + self.circuit.variables * likelihood_sizes)

    @property
    def backward_error(self) -> float:
        """What the backward pass adds to a marginal's error: each entry is added to a slot once on the way down."""
        return rounding.EPSILON * (self.circuit.entries + self._product_roundings)

    @cached_property
    def _log_roundings(self) -> int:
        """The most that a log-weight passes through on its way to the root."""
        circuit = self.circuit
        own = circuit.links.width + circuit.terms.width + _NODE_ROUNDINGS
        depths = np.append(np.ones(circuit.variables, np.int64), own)
        _spread_up(circuit, depths)
        return int(depths[-1]) + _OTHER_ROUNDINGS

    @cached_property
    def _product_roundings(self) -> int:
        """The most that the weight of one joint state passes through."""
        circuit = self.circuit
        longest = np.maximum.reduceat(np.diff(circuit.entry_start), circuit.slot_start[circuit.variables : -1])
        return int((2 * longest + 3 * circuit.links.width + _NODE_ROUNDINGS).sum())
