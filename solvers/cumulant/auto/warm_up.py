"""A short run of belief propagation, because a q fits best when it starts from BP's beliefs."""

import math
from dataclasses import replace

from cumulant.methods.bethe import solver as bethe
from cumulant.methods.directed import planning
from cumulant.solving import costs
from cumulant.solving.steps import Step, Steps, Task, within

_LEAST_SECONDS = 0.01
_SHARE, _SHARE_BEFORE_NAIVE = 0.2, 0.65  # the most of the time: more where naive mean field is all that can follow


def seconds(task: Task) -> float:
    graph = task.graph
    return _LEAST_SECONDS + costs.SET_UP_SLOT * len(graph.scopes) * len(graph.unary) / max(graph.variable_count, 1)


def has_room_for_parents(task: Task) -> bool:
    return bool(planning.least_memory(task.graph) + 16 * task.graph.entry_start[-1] < task.allowance.memory)


def solve(task: Task) -> Steps:
    share, last = _SHARE if has_room_for_parents(task) else _SHARE_BEFORE_NAIVE, None
    for step in within(min(seconds(task), share * task.allowance.seconds_left()), bethe.solve, task):
        last = step if step.beliefs else last
        yield Step(step.method, lower=-math.inf if task.certificate else step.lower)
    if last is not None and last.beliefs is not None:
        beliefs = last.beliefs()
        task.findings.marginals = beliefs.variables
        yield replace(last, beliefs=lambda: beliefs, lower=-math.inf)
