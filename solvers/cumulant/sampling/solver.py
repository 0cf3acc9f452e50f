"""The method `monte_carlo`: log Z, beliefs and weighted states, each with a measured error."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats
from cumulant.numerics.wide import WIDTH
from cumulant.sampling.arms import Verdict
from cumulant.sampling.engine import Engine
from cumulant.sampling.moves import are_spins
from cumulant.sampling.sharing import Elsewhere
from cumulant.solving import costs
from cumulant.solving.pausing import as_steps, is_large
from cumulant.solving.steps import Step, Steps, Task
from cumulant.solving.uncertainty import Moments, Samples

METHOD = "monte_carlo"
_ROUNDS_AN_OFFER = 16
_SINGLE_ROUNDING = 2.0**-23


def sweeps_in_reach(task: Task) -> float:
    """Of one block of particles, roughly, in the time that is left."""
    graph = task.graph
    one = costs.SPIN_FLIP * graph.variable_count + costs.SPIN_COUPLING * len(graph.scopes)
    if not are_spins(graph):
        one = costs.DRAWN_STATE * 2 * len(graph.unary) + costs.DRAWN_ROW * len(graph.scopes)
    return (task.allowance.seconds_left() - costs.SET_UP_SLOT * len(graph.scopes)) / (WIDTH * one + 1e-9)


def solve(task: Task) -> Steps:
    """An iteration is a round of runs. It has converged once every error is within the tolerance."""
    graph, options = task.graph, task.options
    if not graph.variable_count:
        yield _decided(graph)
        return
    elsewhere, rounds = Elsewhere(task), 0
    engine = Engine(task, generation=elsewhere.generation)
    yield from as_steps(engine.build(), METHOD)
    with elsewhere.helped():
        while rounds != options.max_iterations:
            _, replicas = yield from as_steps(engine.advance(), METHOD)
            rounds += 1
            if rounds % _ROUNDS_AN_OFFER == 0 and replicas[0].rows is not None and not is_large(graph):
                _offer(task, replicas[0].rows[:WIDTH])
            yield (step := report(engine, elsewhere, task, rounds))
            if step.converged:
                return


def _offer(task: Task, rows: NDArray) -> None:
    """The heaviest of these states, where a lower bound can use one: in a cold model, or under constraints."""
    known = task.findings.state
    if known is not None or task.graph.has_zeros:
        rows = np.vstack([rows, *([] if known is None else [known])], dtype=np.int32)
        task.findings.state = rows[task.graph.log_weights(rows).argmax()]


def report(engine: Engine, elsewhere: Elsewhere, task: Task, rounds: int) -> Step:
    """The estimate and the beliefs may come from different paths."""
    graph, own = engine.graph, engine.contest.verdicts
    if not own:
        return Step(METHOD)
    best = min(own, key=lambda each: (each.error, -each.summary.log_z))
    drawn = min(own, key=lambda each: (each.belief_error, each is not best))
    joined = elsewhere.joined(engine.contest.pooled(best))
    best, surest = (
        min(best, joined, key=lambda each: each.error),
        min(drawn, joined, key=lambda each: each.belief_error),
    )
    # Each term that a likely state takes is rounded once.
    depth = abs(best.summary.log_z - graph.constant) + float(np.abs(graph.weights[graph.weights < 0]).sum())
    rounding = _SINGLE_ROUNDING * (depth + graph.variable_count)
    error = best.error + rounding + 8 * math.ulp(graph.constant)
    belief_error = surest.belief_error + 4 * rounding / graph.variable_count
    residual = max(error, belief_error * (task.wants != "log_z")) if belief_error < math.inf else error
    is_known = belief_error < 1
    return Step(
        METHOD,
        estimate=best.summary.log_z if error < math.inf or best.summary.log_z > task.findings.lower else None,
        error=error if error < math.inf else None,
        beliefs=lambda: _as_beliefs(task, surest.summary.slots(copies=False)[0]),
        belief_error=belief_error if is_known else None,
        perturbed=partial(_perturbed, task, surest, belief_error) if is_known else None,
        samples=drawn.summary.samples,
        extras={"log_weight": surest.summary.moments(is_known)},
        iterations=rounds,
        residual=residual,
        converged=is_known and residual <= (task.options.tolerance or 0.0),
    )


def _as_beliefs(task: Task, slots: Floats) -> Beliefs:
    graph, (variables, factors) = task.graph, np.split(slots.astype(np.float64), [len(task.graph.unary)])
    tables = ragged.normalise(factors, graph.entry_start) if task.wants == "factor_beliefs" else None
    return Beliefs(ragged.normalise(variables, graph.state_start), tables)


def _perturbed(task: Task, verdict: Verdict, error: float) -> Iterator[Beliefs]:
    widening = error / max(verdict.summary.belief_spread, 1e-4 * error, 1e-30)
    return (_as_beliefs(task, own) for own in verdict.summary.slots(widening=widening)[1:])


def _decided(graph: Graph) -> Step:
    beliefs = Beliefs(np.empty(0), np.empty(0))
    samples = Samples(np.empty((2, 0), np.int32), np.full(2, 0.5), np.arange(2, dtype=np.int32))
    return Step(
        METHOD, estimate=graph.constant, error=0.0, beliefs=lambda: beliefs, belief_error=0.0, converged=True,
        perturbed=lambda: [beliefs], samples=lambda: samples, extras={"log_weight": Moments(graph.constant, 0, 0, 0)},
    )  # fmt: skip
