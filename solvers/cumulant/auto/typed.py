"""What a method gains from a model's typed factors, before it runs on their lowering as on any other graph."""

from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from cumulant.errors import BudgetTooSmall
from cumulant.exact.solver import prepare
from cumulant.exact.trellis import matchings
from cumulant.methods.bethe import solver as bethe
from cumulant.methods.decoding.solver import Question
from cumulant.methods.diagnosis import solver as diagnosis
from cumulant.methods.diagnosis.network import Network
from cumulant.model.conditioning import Lowered
from cumulant.propagation import rules
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Solver, Step, Steps, Task, within

_PLANNING_SHARE = 0.05  # for seeing whether elimination fits where a trellis does not
_PROPAGATION_SHARE = 0.05
_BEAM_SHARE = 0.3


def solve(lowered: Lowered, method: str, general: Solver, task: Task) -> Steps:
    """The beliefs in these steps may leave out the hidden variables."""
    if method == "bethe" and rules.suits(lowered):
        yield from bethe.through_rules(lowered, task)
        return
    if method not in ("auto", "exact") or task.graph.variable_count == lowered.visible.graph.variable_count == 0:
        yield from general(task)
        return
    network, code = Network.of(lowered), (yield from as_steps(Question.of(lowered)))
    exactly = (
        partial(diagnosis.exactly, network) if network else code.exactly if code else partial(matchings.solve, lowered)
    )
    if (yield from _last(exactly(task))).converged:
        return
    if method == "exact" or not (network or code) or (yield from prepare(task, _PLANNING_SHARE)).fits:
        yield from general(task)
    elif network:
        yield from diagnosis.bounded(network, task)
    elif code:
        yield from _decoding(lowered, code, general, task)


def _decoding(lowered: Lowered, code: Question, general: Solver, task: Task) -> Steps:
    """Where the beam settles, the other methods only add their bounds."""
    others = None
    if task.wants != "log_z" and rules.suits(lowered):
        with suppress(BudgetTooSmall):
            seconds = _PROPAGATION_SHARE * task.allowance.seconds_left()
            others = (yield from _last(within(seconds, partial(bethe.through_rules, lowered), task))).beliefs
    beams = within(_BEAM_SHARE * task.allowance.seconds_left(), partial(code.roughly, others=others), task)
    last = yield from _last(beams)
    if not last.converged or (task.wants != "log_z" and others is None):
        yield from general(task)
        return
    with closing(general(replace(task, wants="log_z", options=replace(task.options, estimate_share=0.0)))) as steps:
        for step in steps:
            yield (
                replace(step, converged=False)
                if step.exact
                else replace(step, estimate=None, best_estimate=None, beliefs=None)
            )


def _last(steps: Steps) -> Generator[Step, None, Step]:
    """The steps, and then the last that had news."""
    last = Step("")
    with closing(steps):
        for step in steps:
            last = step if step.has_news or step.converged else last
            yield step
    return last
