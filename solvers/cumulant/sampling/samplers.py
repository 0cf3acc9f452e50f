"""Weighted samples from a graph that is too wide for exact ones. They depend on the arguments, and on no clock."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from cumulant.errors import BudgetTooSmall
from cumulant.methods.mini_bucket import solver as mini_bucket
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Floats, IntRows
from cumulant.sampling.annealing import Annealer
from cumulant.solving import costs
from cumulant.solving.incumbent import Incumbent
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance

Sampler = Callable[[int], Pausing[tuple[IntRows, Floats]]]  # that many rows, and their log importance weights

_PILOT = 24  # draws from each sampler, to choose between them
# For each second allowed: the nanoseconds of a pass over the proposal, and the work of annealing.
_PROPOSAL_WORK, _MOST_PROPOSAL_WORK = 1.6e7, 2e8
_ANNEALING_WORK = 1.2e8
_FEWEST_SWEEPS, _MOST_SWEEPS = 20, 1000
_PENALTY = 12.0  # stands in for a zero until the last sweep is done
_BYTES_PER_SLOT = 60


def choose_sampler(graph: Graph, count: int, random: np.random.Generator, allowance: Allowance) -> Pausing[Sampler]:
    """The mini-bucket proposal suits sparse graphs, and annealing dense ones and those with many constraints."""
    allowance.require(2 * _BYTES_PER_SLOT * (len(graph.scopes) + graph.variable_count), "drawing weighted samples")
    seconds = allowance.seconds_left()
    annealer = Annealer(Incumbent(graph, np.zeros(graph.variable_count, np.int32)), _PENALTY)
    sweeps = int(np.clip(_ANNEALING_WORK * seconds / (annealer.work * (count + _PILOT)), 1, _MOST_SWEEPS))
    annealed = partial(annealer.weighted_draws, sweeps=sweeps, random=random)
    yield
    if 2 * costs.PLANNED_SLOT * (len(graph.scopes) + len(graph.unary)) > seconds:
        return annealed
    with suppress(BudgetTooSmall):
        work = min(_PROPOSAL_WORK * seconds, _MOST_PROPOSAL_WORK)
        proposal = yield from mini_bucket.proposal(graph, allowance.memory / 2, work)

        def proposed(count: int) -> Pausing[tuple[IntRows, Floats]]:
            rows, log_proposal = yield from proposal.draw(count, random)
            return rows, graph.log_weights(rows) - log_proposal

        if sweeps < _FEWEST_SWEEPS:
            return proposed
        _, log_weights = yield from proposed(_PILOT)
        if effective_count(log_weights) > _PILOT / 2:
            return proposed
        _, rival = yield from annealed(_PILOT)
        # The mean of √weight is √Z times the sampler's Bhattacharyya coefficient with the model.
        return annealed if np.logaddexp.reduce(rival / 2) > np.logaddexp.reduce(log_weights / 2) else proposed
    return annealed


def effective_count(log_weights: Floats) -> float:
    """How many exact samples these are worth."""
    shares = np.exp(log_weights - max(log_weights.max(), -1e300))
    return float(shares.sum() ** 2 / max(shares @ shares, 1))
