"""Loopy belief propagation: the Bethe estimate of log Z, which on an attractive binary model is a lower bound."""

import math
from collections.abc import Callable, Generator
from dataclasses import replace

from cumulant.methods.bethe.bound import bethe_bound
from cumulant.model.conditioning import Lowered
from cumulant.model.graph import Beliefs
from cumulant.propagation.choice import live_beliefs, make_engine
from cumulant.propagation.engine import Engine
from cumulant.propagation.iteration import Iteration
from cumulant.propagation.rules import RuleEngine
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Steps, Task, lifted
from cumulant.structure.attraction import find_attraction
from cumulant.structure.locality import is_scattered, localise
from cumulant.structure.symmetries import Symmetry, find_symmetry

_METHOD = "bethe"
_CACHED_BELIEFS = 1_500_000  # with fewer, the schedule's ranges fit the cache and renumbering does not pay
_FEWEST_SWEEPS = 16  # renumbering costs about what it saves in ten, and a second graph's memory
_NUDGE = 0.1  # the largest field: more leaves an unstable point sooner, and takes longer to fade at a stable one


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
    beliefs = live_beliefs(engine, task)
    while not iteration.finished:
        yield from as_steps(iteration.advance(), _METHOD)
        is_first = iteration.sweeps == 1
        if is_first and iteration.converged and not iteration.out_of_sweeps and (symmetry := _symmetry(task)):
            yield from as_steps(_nudge(engine, task), _METHOD)
            iteration, beliefs = Iteration(engine, task, convex=False, sweeps=1), _averaged(symmetry, beliefs)
        yield (step := (yield from _report(engine, iteration, beliefs)))
        if is_first:
            attraction = yield from as_steps(find_attraction(task.graph), _METHOD)
        if attraction is not None:
            yield replace(step, lower=(yield from as_steps(bethe_bound(engine, attraction), _METHOD)))
        elif is_first:
            yield step  # the last step must say whether it converged


def through_rules(lowered: Lowered, task: Task) -> Steps:
    """On the visible variables alone, with each typed factor's own messages."""
    engine = RuleEngine(lowered, task.allowance)
    yield from as_steps(engine.build(None), _METHOD)
    iteration = Iteration(engine, task, convex=False)
    while not iteration.finished:
        yield from as_steps(iteration.advance(), _METHOD)
        yield (yield from _report(engine, iteration, live_beliefs(engine, task)))


def _report(engine: Engine, iteration: Iteration, beliefs: Callable[[], Beliefs]) -> Generator[Step, None, Step]:
    return Step(
        _METHOD,
        estimate=(yield from as_steps(engine.free_energy(), _METHOD)),
        beliefs=beliefs,
        iterations=iteration.sweeps,
        residual=iteration.residual,
        converged=iteration.converged,
    )


def _symmetry(task: Task) -> Symmetry | None:
    """Of a graph with cycles. A forest has only one fixed point."""
    graph = task.graph
    return find_symmetry(graph) if len(graph.scopes) - graph.factor_count >= graph.variable_count else None


def _nudge(engine: Engine, task: Task) -> Pausing[None]:
    """With no field, uniform messages are a fixed point even where it is unstable. One sweep in a field leaves it."""
    graph, unary = task.graph, engine.unary
    engine.unary = unary.copy()
    firsts = slice(None) if engine.skipped_states else graph.state_start[:-1]
    engine.unary[firsts] += task.options.random().uniform(0, _NUDGE, graph.variable_count)
    yield from engine.refresh()
    yield from engine.sweep(1.0)
    engine.unary = unary
    yield from engine.refresh()


def _averaged(symmetry: Symmetry, beliefs: Callable[[], Beliefs]) -> Callable[[], Beliefs]:
    """Over the fixed points that mirror this one."""
    return lambda: symmetry.averaged(beliefs())
