"""Running a contraction: every slice in turn, as weights if their range allows and otherwise as logs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cumulant.exact.contraction.engine import Engine, Outcome
from cumulant.exact.contraction.schedule import Wants
from cumulant.exact.planning.search import Contraction
from cumulant.exact.planning.slicing import slices
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import rounding
from cumulant.numerics.kernels import Floats
from cumulant.solving.pausing import Pausing


@dataclass(frozen=True)
class Sum:
    log_z: float
    margin: float
    beliefs: Beliefs | None


class Total:
    """Adds up the sums over disjoint sets of a graph's states, and mixes their beliefs."""

    def __init__(self, graph: Graph, wants: Wants) -> None:
        self._values: list[float] = []
        self._margins: list[float] = []
        self._log_z, self._wants = -math.inf, wants
        self._variables = np.zeros(len(graph.unary))
        self._factors = np.zeros(graph.entry_start[-1]) if wants == "factor_beliefs" else None

    def add(self, term: Sum | Outcome, states: Any = slice(None), entries: Any = slice(None)) -> None:
        """Its beliefs are about these of the graph's states and entries."""
        if term.log_z == -math.inf:
            return
        self._values.append(term.log_z)
        self._margins.append(term.margin)
        before, self._log_z = self._log_z, float(np.logaddexp(self._log_z, term.log_z))
        if term.beliefs is not None:
            kept, share = math.exp(before - self._log_z), math.exp(term.log_z - self._log_z)
            kept, share = kept / (kept + share), share / (kept + share)
            self._variables *= kept
            self._variables[states] += share * term.beliefs.variables
            if self._factors is not None and term.beliefs.factors is not None:
                self._factors *= kept
                self._factors[entries] += share * term.beliefs.factors

    def sum(self) -> Sum:
        total, values = self._log_z, np.array(self._values)
        if not len(values):
            return Sum(-math.inf, 0.0, None)
        lower, upper = (np.logaddexp.reduce(values + sign * np.array(self._margins)) for sign in (-1, 1))
        margin = max(upper - total, total - lower) + rounding.margin(1.0, total, 4 * len(values))
        return Sum(total, float(margin), None if self._wants == "log_z" else Beliefs(self._variables, self._factors))


class Summer:
    """Sums slices in one block of memory."""

    def __init__(self, contraction: Contraction, graph: Graph, threads: int, linear: bool) -> None:
        self._contraction, self._graph, self._threads, self._linear = contraction, graph, threads, linear
        self._arena: Floats | None = None

    def sum(self, chosen: range | None = None) -> Pausing[Sum | None]:
        """Of the `chosen` slices, or of all. None if `linear` and the weights' range is too wide."""
        schedule, sliced = self._contraction.schedule, self._contraction.sliced
        total = Total(self._graph, schedule.wants) if sliced else None
        for part in slices(self._graph, sliced, chosen):
            engine = Engine(schedule, part.graph, self._threads, self._arena)
            if not (yield from engine.attempt(self._linear)):
                return None
            outcome, self._arena = engine.outcome(), engine.arena
            if total is None:
                return Sum(outcome.log_z, outcome.margin, outcome.beliefs)
            yield
            total.add(outcome, part.states, part.entries)
        assert total is not None
        return total.sum()
