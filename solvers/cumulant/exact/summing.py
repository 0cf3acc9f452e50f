"""Running a contraction: every slice in turn, as weights if their range allows and otherwise as logs."""

import math
from dataclasses import dataclass

import numpy as np

from cumulant.exact.contraction.engine import Engine
from cumulant.exact.planning.search import Contraction
from cumulant.exact.planning.slicing import slices
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import rounding
from cumulant.solving.pausing import Pausing


@dataclass(frozen=True)
class Sum:
    log_z: float
    margin: float
    beliefs: Beliefs | None


def sum_slices(contraction: Contraction, graph: Graph, threads: int, linear: bool) -> Pausing[Sum | None]:
    """None if `linear` and the weights' range is too wide."""
    values, margins, arena = [], [], None
    wants, total = contraction.schedule.wants, -math.inf
    variables = np.zeros(len(graph.unary) if contraction.sliced else 0)
    factors = np.zeros(graph.entry_start[-1]) if contraction.sliced and wants == "factor_beliefs" else None
    for part in slices(graph, contraction.sliced):
        engine = Engine(contraction.schedule, part.graph, threads, arena)
        if not (yield from engine.attempt(linear)):
            return None
        outcome, arena = engine.outcome(), engine.arena
        if not contraction.sliced:
            return Sum(outcome.log_z, outcome.margin, outcome.beliefs)
        yield
        if outcome.log_z == -math.inf:
            continue
        values.append(outcome.log_z)
        margins.append(outcome.margin)
        before, total = total, float(np.logaddexp(total, outcome.log_z))
        if outcome.beliefs is not None:
            kept, share = math.exp(before - total), math.exp(outcome.log_z - total)
            kept, share = kept / (kept + share), share / (kept + share)
            variables *= kept
            variables[part.states] += share * outcome.beliefs.variables
            if factors is not None and outcome.beliefs.factors is not None:
                factors *= kept
                factors[part.entries] += share * outcome.beliefs.factors
    if not values:
        return Sum(-math.inf, 0.0, None)
    lower, upper = (np.logaddexp.reduce(np.array(values) + sign * np.array(margins)) for sign in (-1, 1))
    margin = max(upper - total, total - lower) + rounding.margin(1.0, total, 4 * len(values))
    return Sum(total, float(margin), None if wants == "log_z" else Beliefs(variables, factors))
