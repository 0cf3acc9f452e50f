"""A search for the heaviest state. Its weight is a lower bound on Z, and in a cold model q does best around it."""

import math
from contextlib import closing

import numpy as np

from cumulant.numerics.kernels import clock
from cumulant.solving import costs
from cumulant.solving.steps import Step, Steps, Task

METHOD = "heavy_state"
_WARM_SHARE, _COLD_SHARE = 0.01, 0.25  # of the time. A proof ends it sooner.
_COLD = 1.5  # the temperature at which its variables start to hold still, from which a model is cold
_ENTROPY = 0.15  # of log |X|: a state this far below the lower bound is no place to start
_FIRST_PATIENCE, _PATIENCE = 2.5, 4  # for a heavier state: seconds, and times as long as the last one took
_LEAST_SECONDS, _SET_UPS = 0.3, 20  # that the lane must have


def applies(task: Task) -> bool:
    graph = task.graph
    set_up = costs.PLANNED_SLOT * len(graph.scopes) + costs.GATHERED_ENTRY * graph.entry_start[-1]
    return _LEAST_SECONDS + _SET_UPS * set_up < task.allowance.seconds_left()


def solve(task: Task) -> Steps:
    from cumulant.maxima.local_search import scales
    from cumulant.maxima.most_probable import find_heavy

    graph, began, seconds = task.graph, clock(), min(task.allowance.seconds_left(), 1e3)
    useful = task.findings.lower - _ENTROPY * float(np.log(graph.states).sum())
    is_cold = graph.has_zeros or scales(graph)[0] > _COLD
    heaviest, patience = -math.inf, _FIRST_PATIENCE
    with closing(find_heavy(graph, task.allowance)) as steps:
        for step in steps:
            if "assignment" in step.extras and step.lower >= useful:
                task.findings.state, is_cold = step.extras["assignment"], True
            if step.lower > heaviest:
                heaviest, patience = step.lower, max(patience, _PATIENCE * (clock() - began))
            yield Step(METHOD, step.lower)
            share = _COLD_SHARE if is_cold else _WARM_SHARE
            if step.upper < useful or clock() - began > min(share * seconds, patience):
                return
