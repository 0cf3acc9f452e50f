"""A circuit with one graph's numbers in it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.exact.circuit import passes
from cumulant.exact.circuit.circuit import Circuit
from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.numerics import rounding
from cumulant.numerics.kernels import Bools, FloatRows, Floats, in_parallel
from cumulant.numerics.lanes import LANES

_ENTRIES_PER_THREAD = 200_000  # fewer are done before another thread wakes


class Answers(NamedTuple):
    """A row for each case. `log_z` is -inf for one proved impossible, and NaN for one that underflow makes unsafe."""

    log_z: Floats
    likelihood_sizes: Floats
    marginals: FloatRows  # set only for the query


class Network:
    def __init__(self, circuit: Circuit, graph: Graph) -> None:
        self.circuit = circuit
        self._variables, self._magnitude = graph.variable_count, graph.magnitude
        constants, least = np.empty(circuit.entries), np.empty(len(circuit.places))
        log_messages = np.zeros(circuit.slot_start[-1])
        structure = circuit.slot_start, circuit.entry_start, circuit.input_start
        passes.fill_constants(
            *structure, circuit.places, circuit.links, circuit.terms, slots.logs(graph),
            log_messages, constants, least,
        )  # fmt: skip
        self.log_z = graph.constant + float(log_messages[-1])
        self._arrays = (*structure, circuit.inputs, circuit.places, circuit.links, constants, least)
        self._everything = np.ones(len(circuit.slot_start) - 1, np.bool_)
        self._space = circuit.workspace_bytes // 8

    def needed_for(self, variables: NDArray | None) -> Bools:
        """What must be computed for the marginals of these variables, or of all."""
        if variables is None:
            return self._everything
        needed = np.zeros(len(self._everything), np.bool_)
        needed[variables] = True
        passes.mark_needed(self.circuit.input_start, self.circuit.inputs, needed)
        return needed

    def answer(self, evidence: FloatRows, needed: Bools, threads: int = 1) -> Answers:
        """A row of `evidence` has a log-likelihood for each state."""
        totals, marginals = np.empty((len(evidence), 2)), np.empty(evidence.shape)
        tiles = -(-len(evidence) // LANES)
        threads = max(1, min(threads, tiles, tiles * self.circuit.entries // _ENTRIES_PER_THREAD))
        share = LANES * -(-tiles // threads)

        def work(thread: int) -> None:
            rows = slice(thread * share, (thread + 1) * share)
            touched, space = np.empty(len(needed), np.bool_), np.empty(self._space)
            passes.evaluate(*self._arrays, needed, evidence[rows], touched, space, totals[rows], marginals[rows])

        in_parallel(work, threads)
        return Answers(totals[:, 0] + self.log_z, totals[:, 1], marginals)

    def margin(self, log_z: Floats, likelihood_sizes: Floats) -> Floats:
        """How far rounding can have moved each case's log Z."""
        in_logs = rounding.margin(self._magnitude + likelihood_sizes + np.abs(log_z), 0.0, self.circuit.log_roundings)  # type: ignore[arg-type]
        # The likelihoods' peaks are added up one by one.
        return in_logs + rounding.EPSILON * (self.circuit.product_roundings + self._variables * likelihood_sizes)

    @property
    def backward_error(self) -> float:
        """What the backward pass adds to a marginal's error: each entry is added to a slot once on the way down."""
        return rounding.EPSILON * (self.circuit.entries + self.circuit.product_roundings)
