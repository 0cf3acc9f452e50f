"""What a method gains from a model's typed factors, before it runs on their lowering as on any other graph."""

import math
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from cumulant.errors import BudgetTooSmall
from cumulant.exact.planning.needs import Needs
from cumulant.exact.solver import prepare
from cumulant.exact.trellis import matchings
from cumulant.methods.bethe import solver as bethe
from cumulant.methods.decoding.solver import Question
from cumulant.methods.diagnosis import solver as diagnosis
from cumulant.methods.diagnosis.network import Network
from cumulant.methods.permanent import solver as permanent
from cumulant.model.conditioning import Lowered, condition
from cumulant.numerics.kernels import Floats, clock
from cumulant.propagation import rules
from cumulant.solving.pausing import as_steps, finish
from cumulant.solving.steps import Solver, Step, Steps, Task, lifted, within
from cumulant.structure.recognition import Recognised

_QUICK = 0.2  # seconds of a sum, under which no quicker way is looked for
_OPENING = 0.1  # seconds that `auto` gets first, so that its first bracket does not wait
_PLANNING_SHARE = 0.05  # for seeing whether elimination fits where a trellis does not
_PROPAGATION_SHARE = 0.05
_BEAM_SHARE = 0.3


def solve(lowered: Lowered, method: str, general: Solver, task: Task) -> Steps:
    """The beliefs in these steps may leave out the hidden variables."""
    if method == "bethe" and rules.suits(lowered):
        yield from bethe.through_rules(lowered, task)
        return
    if method not in ("auto", "exact") or not task.graph.factor_count:
        yield from general(task)
        return
    network, code = Network.of(lowered), (yield from as_steps(Question.of(lowered)))
    exactly = _trellis(lowered, network, code)
    if (yield from _last(exactly(task, _QUICK))).converged:
        return
    is_special = network or code or matchings.may_apply(lowered)
    prepared = (yield from prepare(task, _PLANNING_SHARE)) if is_special else None
    rival = prepared.needs.seconds if prepared is not None and prepared.fits else math.inf
    if is_special and rival > _QUICK and (yield from _last(exactly(task, rival))).converged:
        return
    if method == "auto" and network and rival == math.inf:
        yield from diagnosis.bounded(network, task)
    elif method == "auto" and code and rival == math.inf:
        yield from _decoding(lowered, code, general, task)
    else:
        if method == "auto" and rival == math.inf and (matching := matchings.read(lowered)) is not None:
            yield from permanent.of_typed(matching, lowered.magnitude, task)
        yield from general(task)


def before(general: Steps, method: str, task: Task, recognised: Recognised, evidence: Floats | None) -> Steps:
    """The steps of a question about tables, unless their types give a quicker sum. Both are about the model's graph."""
    with closing(general):
        due = clock() + _OPENING
        for step in general if method == "auto" else ():
            yield step
            if step.exact and step.converged:
                return
            if clock() > due:
                break
        prepared = yield from prepare(task, _PLANNING_SHARE)
        if (rival := prepared.needs.seconds if prepared.fits else math.inf) > _QUICK:
            with suppress(BudgetTooSmall):
                lowered = replace(
                    condition(recognised.graph, evidence, memory=task.allowance.memory), slack=recognised.slack
                )
                assert isinstance(lowered, Lowered)
                own = replace(task, graph=lowered.graph)
                if (yield from _last(lifted(_summed(lowered, own, rival), lowered))).converged:
                    return
        yield from general


def _summed(lowered: Lowered, task: Task, seconds: float) -> Steps:
    """Exactly, if that takes less than `seconds`."""
    exactly = _trellis(lowered, Network.of(lowered), (yield from as_steps(Question.of(lowered))))
    if not (yield from _last(exactly(task, seconds))).converged and lowered.has_hidden:
        prepared = yield from prepare(task, 2 * _PLANNING_SHARE)
        if prepared.fits and prepared.needs.seconds < seconds:
            yield from prepared.run()


def trellis_needs(lowered: Lowered, wants_beliefs: bool) -> Needs | None:
    """Of the sum that `solve` tries beside elimination, if there is one that any memory could hold."""
    if not lowered.graph.factor_count:
        return None
    if network := Network.of(lowered):
        needs: Needs | None = diagnosis.needs(network, wants_beliefs)
    else:
        code = finish(Question.of(lowered))
        needs = code.needs(wants_beliefs) if code else matchings.needs(lowered, wants_beliefs)
    return needs if needs is not None and needs.memory < math.inf else None


def _trellis(lowered: Lowered, network: Network | None, code: Question | None) -> Callable[[Task, float], Steps]:
    """A solver that gives nothing unless it can sum the model within the budget, and within these seconds."""
    if network:
        return partial(diagnosis.exactly, network)
    return code.exactly if code else partial(matchings.solve, lowered)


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
