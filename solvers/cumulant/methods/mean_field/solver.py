"""The method `mean_field`: naive, then structured or a mixture if the options ask."""

from cumulant.methods.mean_field import mixture, structured
from cumulant.methods.naive_mean_field.ascent import MeanField
from cumulant.methods.naive_mean_field.fit import Record
from cumulant.solving.steps import Steps, Task

_RESTARTS = 8  # more find better optima, and take as much longer
_SWEEPS_AS_A_START, _MOST_SWEEPS = 50, 1000  # a start for a richer family need not have converged


def solve(task: Task) -> Steps:
    options = task.options
    is_structured = options.tractable is not None or bool(options.max_width)
    is_start = is_structured or options.components > 1
    restarts = max(options.restarts, 1) if options.restarts is not None else _RESTARTS
    field, record = MeanField(task), Record(task)
    modes = yield from field.restarts(restarts, record, _SWEEPS_AS_A_START if is_start else _MOST_SWEEPS)
    if options.components > 1:
        yield from mixture.solve(field, modes, record, is_structured)
    elif is_structured:
        yield from structured.refine(task, modes[0], record)
