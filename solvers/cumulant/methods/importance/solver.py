"""The method `importance`: weighted samples from the mini-bucket proposal, whose weights the bound caps."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cumulant.methods.mini_bucket.growth import Search, peak_bound
from cumulant.methods.mini_bucket.solver import choose
from cumulant.model import slots
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics.kernels import Floats, IntRows
from cumulant.solving.options import Options
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Step, Steps, Task

METHOD = "importance"
_PASSES = 12  # that tighten the proposal: more give evener weights, and leave less time to draw
_PROPOSAL_SHARE = 0.4  # of the time
_TOLERANCE = 1e-3  # the interval's width
_BATCH_SLOTS = 400_000  # samples times variables and factors
_STAKES = np.concatenate([[0.9, 0.7], 0.5 ** np.arange(1, 21)])  # the λ of `_shortfall`: each costs a little width


@dataclass
class Tally:
    """Running sums of weights, in units of exp(`unit`), the largest weight so far."""

    slot_sums: Floats
    unit: float = -math.inf
    count: int = 0
    mean: float = 0.0
    spread: float = 0.0  # the sum of squared differences from the mean

    def add(self, graph: Graph, rows: IntRows, log_weights: Floats) -> None:
        unit = max(self.unit, float(log_weights.max()), -1e300)
        shrink, weights = math.exp(self.unit - unit), np.exp(log_weights - unit)
        count, difference = self.count + len(weights), float(weights.mean()) - shrink * self.mean
        self.spread = shrink**2 * self.spread + len(weights) * float(weights.var() + difference**2 * self.count / count)
        self.mean = shrink * self.mean + difference * len(weights) / count
        self.unit, self.count = unit, count
        size = len(self.slot_sums)
        taken = slots.taken(graph, rows).T if size > len(graph.unary) else graph.state_start[:-1] + rows
        self.slot_sums = shrink * self.slot_sums + np.bincount(taken.ravel(), np.repeat(weights, taken.shape[1]), size)

    @property
    def log_mean(self) -> float:
        return self.unit + math.log(self.mean) if self.mean > 0 else -math.inf

    def interval(self, log_cap: float, confidence: float) -> tuple[float, float]:
        """Holds log Z at every count at once, with this probability, if no weight passes exp(`log_cap`)."""
        risk, below = (1 - confidence) / 4, math.exp(min(self.unit - log_cap, 0.0))
        lower = -math.inf
        if self.mean > 0:  # Ville's inequality on the running mean itself needs no variance
            lower = self.log_mean - math.log(
                min(1 + _shortfall(self.count, self.spread / self.mean**2, risk), 1 / risk)
            )
        # The same for what the weights leave of the cap.
        used = below * self.mean
        if (
            used < 1
            and (excess := _shortfall(self.count, self.spread * (below / (1 - used)) ** 2, 2 * risk)) < math.inf
        ):
            return lower, log_cap + math.log((used + excess) / (1 + excess))
        return lower, log_cap


def _shortfall(count: int, spread: float, risk: float) -> float:
    """t such that samples X >= 0 with the sample mean 1 and this spread have a true mean m of at least 1 / (1 + t).

    Π (1 + λ(X/m − 1)) is a martingale for each stake λ, so by Ville's inequality it rarely gets large. Its log is at
    least λ Σ y − ψ Σ y², with y = X/m − 1 and ψ = −log(1 − λ) − λ, which is a quadratic in t.
    """
    psi = -np.log1p(-_STAKES) - _STAKES
    square, linear = psi * (count + spread), _STAKES * count - 2 * psi * spread
    constant = psi * spread + math.log(len(_STAKES) / risk)
    discriminant = linear**2 - 4 * square * constant
    solved = (discriminant >= 0) & (linear > 0)
    return float((2 * constant[solved] / (linear[solved] + np.sqrt(discriminant[solved]))).min(initial=math.inf))


def solve(task: Task) -> Steps:
    graph, options = task.graph, task.options
    search = Search(replace(task, options=Options(i_bound=options.i_bound, damping=options.damping)))
    yield peak_bound(graph)
    # Rounded, so that a seed gives the same samples unless the budget is quite different.
    work = 4.0 ** math.floor(math.log(min(search.affordable(_PASSES, _PROPOSAL_SHARE), 1e12) + 1, 4))
    proposal = yield from as_steps(search.begin((yield from as_steps(choose(search, work), METHOD))), METHOD)
    yield from search.tighten(proposal, _PASSES)

    # The proposal's conditionals are in single precision.
    log_cap = proposal.bound + 2.0**-21 * len(graph.unary)
    tally = Tally(np.zeros(slots.count(graph) if task.wants == "factor_beliefs" else len(graph.unary)))
    batch = min(max(_BATCH_SLOTS // (graph.variable_count + len(graph.scopes) + 1), 1), 4096)
    random, iterations = options.random(), 0
    tolerance = _TOLERANCE if options.tolerance is None else options.tolerance
    while iterations != options.max_iterations:
        rows, log_proposal = yield from as_steps(proposal.draw(batch, random), METHOD)
        tally.add(graph, rows, graph.log_weights(rows) - log_proposal)
        lower, upper = tally.interval(log_cap, options.confidence)
        # Widened for the rounding of the weights, for which the proved bound already allows.
        lower, upper = lower - proposal.margin, min(upper + proposal.margin, search.best)
        iterations, converged = iterations + 1, upper - lower <= tolerance
        yield Step(
            METHOD,
            estimate=tally.log_mean if tally.mean > 0 else None,
            beliefs=partial(_beliefs, graph, tally.slot_sums, tally.mean * tally.count) if tally.mean > 0 else None,
            iterations=iterations,
            residual=upper - lower,
            converged=converged,
            extras={"log_z_interval": {"lower": min(lower, upper), "upper": upper, "confidence": options.confidence}},
        )
        if converged:
            return


def _beliefs(graph: Graph, slot_sums: Floats, total: float) -> Beliefs:
    variables, factors = np.split(slot_sums / total, [len(graph.unary)])
    return Beliefs(variables, factors if len(factors) or graph.factor_count == 0 else None)
