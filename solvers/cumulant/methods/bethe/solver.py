"""Loopy belief propagation: the Bethe estimate of log Z, which on an attractive binary model is a lower bound."""

import math
from dataclasses import replace

from cumulant.methods.bethe.bound import bethe_bound
from cumulant.propagation.choice import live_beliefs, make_engine
from cumulant.propagation.iteration import Iteration
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Step, Steps, Task, lifted
from cumulant.structure.attraction import find_attraction
from cumulant.structure.locality import is_scattered, localise

_METHOD = "bethe"
_CACHED_BELIEFS = 1_500_000  # with fewer, the schedule's ranges fit the cache and renumbering does not pay
_FEWEST_SWEEPS = 16  # renumbering costs about what it saves in ten, and a second graph's memory


def solve(task: Task) -> Steps:
    graph = task.graph
    is_long = (task.options.max_iterations or math.inf) >= _FEWEST_SWEEPS
    if is_long and len(graph.unary) - graph.variable_count > _CACHED_BELIEFS and is_scattered(graph):
        near = localise(graph)
        yield Step(_METHOD)
        yield from lifted(_propagate(replace(task, graph=near.graph)), near)
    else:
        yield from _propagate(task)


def _propagate(task: Task) -> Steps:
    engine = make_engine(task)
    yield from as_steps(engine.build(None), _METHOD)
    iteration, attraction = Iteration(engine, task, convex=False), None
    while not iteration.finished:
        yield from as_steps(iteration.advance(), _METHOD)
        step = Step(
            _METHOD,
            estimate=(yield from as_steps(engine.free_energy(), _METHOD)),
            beliefs=live_beliefs(engine, task),
            iterations=iteration.sweeps,
            residual=iteration.residual,
            converged=iteration.converged,
        )
        yield step
        if iteration.sweeps == 1:
            attraction = yield from as_steps(find_attraction(task.graph), _METHOD)
        if attraction is not None:
            yield replace(step, lower=(yield from as_steps(bethe_bound(engine, attraction), _METHOD)))
        elif iteration.sweeps == 1:
            yield step  # the last step must say whether it converged
