"""The sum of a planar or toroidal model as Pfaffians: in doubles, and in double-doubles if that proves too little."""

import math
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.methods.pfaffian import forms, kasteleyn
from cumulant.methods.pfaffian.forms import Form
from cumulant.methods.pfaffian.skew import Skew
from cumulant.numerics import rounding
from cumulant.numerics.kernels import Floats
from cumulant.solving import costs
from cumulant.solving.pausing import as_steps, aside
from cumulant.solving.steps import Step, Steps, Task
from cumulant.structure import feasible
from cumulant.structure.embedding import embed
from cumulant.structure.matching_form import matching_form

METHOD = "pfaffian"
_EXACT_WIDTH, _USEFUL_ERROR = 1e-4, 0.1
_LONG_SHARE = 0.35  # of the time left, for an attempt in double-doubles: it may fail, and the bounds then need the rest
_SOUND_DEFECT = 1e-8  # of the edges' probabilities, past which another attempt is made
_UNSEEN = 10  # how many times its defect a probability may be off
_ASIDE_SHARE, _ASIDE_SECONDS = 0.25, 5.0  # of the time left, and the most, for a call that cannot be stopped
_ORDERING_ENTRY, _BYTES_AN_ENTRY = costs.PYTHON_ITEM / 2, 1500  # for each entry of the matrix, with its fill


class _Attempt(NamedTuple):
    """Each starts from the last one's likely state."""

    is_long: bool  # in double-doubles
    strongest: float = math.inf  # a model whose couplings are capped is only for finding that state
    jitter: float = 0.0  # which undoes a pivot that symmetry makes 0, and widens the bracket


_ATTEMPTS = _Attempt(False), _Attempt(False, strongest=1.0), _Attempt(True), _Attempt(True, jitter=1e-5)


class _Found(NamedTuple):
    value: float
    edges: Floats


def applies(task: Task) -> bool:
    graph = task.graph
    return (
        graph.is_binary
        and graph.factor_count > 0
        and _is_affordable(task, len(graph.scopes) * (0.5 if graph.has_zeros else 2))
    )


def solve(task: Task) -> Steps:
    if (make := (yield from _recognise(task))) is None:
        return
    form, allowance = make(None, math.inf), task.allowance
    rows, columns = form.matchings.rows, form.matchings.columns
    if not _is_affordable(task, len(rows)):
        return
    skew = yield from as_steps(aside(lambda: Skew(rows, columns)), METHOD)
    allowance.require(skew.memory, "a Pfaffian")
    earlier, random = None, task.options.random()
    for is_long, strongest, jitter in _ATTEMPTS:
        skew.use_double_doubles(is_long)
        if skew.seconds * len(form.matchings.orientations) > (_LONG_SHARE if is_long else 1) * allowance.seconds_left():
            return
        form = make(None if earlier is None else earlier.edges, strongest)
        matchings = form.matchings.jittered(jitter, random)  # so that no two attempts round alike
        if (found := (yield from as_steps(kasteleyn.total(matchings, skew), METHOD))) is None:
            continue
        latest = _Found(form.constant + found.log if strongest == math.inf else math.inf, form.edges(found.taken))
        if strongest == math.inf:
            lower, upper = yield from as_steps(kasteleyn.bracket(matchings, skew, found), METHOD)
            margin = form.slack + jitter + rounding.margin(abs(form.constant) + abs(found.log), latest.value, 4)
            lower, upper = lower + form.constant - margin, upper + form.constant + margin
            yield _estimate(task, form, latest, earlier, upper - lower, found.defect)
            is_exact, has_beliefs = upper - lower < _EXACT_WIDTH, task.wants != "log_z" and form.beliefs is not None
            if is_exact and not (has_beliefs and found.defect > _SOUND_DEFECT and not jitter):
                is_done = task.wants == "log_z" or (has_beliefs and found.defect < _EXACT_WIDTH)
                yield Step(METHOD, lower, upper, latest.value, exact=True, converged=is_done)
                return
            yield Step(METHOD, lower, upper)
        earlier = latest


def _estimate(task: Task, form: Form, latest: _Found, earlier: _Found | None, width: float, defect: float) -> Step:
    """The rounding of the beliefs is not bounded, so they are estimates even where log Z is exact."""
    error = float(width)
    if earlier is not None:
        distance = abs(latest.value - earlier.value) + np.abs(latest.edges - earlier.edges).max()
        error = min(error, float(distance + form.slack))
    if not error < _USEFUL_ERROR:
        return Step(METHOD)
    step, beliefs = Step(METHOD, estimate=latest.value, error=error, converged=True), form.beliefs
    if beliefs is None or task.wants == "log_z":
        return step
    error = min(max(error, _UNSEEN * defect), 1.0)
    return replace(
        step, beliefs=lambda: beliefs(latest.edges), belief_error=error,
        perturbed=lambda: [beliefs(latest.edges + error / 2)],
    )  # fmt: skip


def _is_affordable(task: Task, entries: float) -> bool:
    return _ORDERING_ENTRY * entries < _patience(task) and _BYTES_AN_ENTRY * entries < task.allowance.memory


def _patience(task: Task) -> float:
    return min(_ASIDE_SHARE * task.allowance.seconds_left(), _ASIDE_SECONDS)


def _recognise(task: Task) -> Generator[Step, None, Callable[[Floats | None, float], Form] | None]:
    """What makes the form, from a guess at the edges' probabilities and a cap on the couplings."""
    graph, memory = task.graph, task.allowance.memory
    if not graph.has_zeros:
        spins = yield from as_steps(forms.planar_spins(graph, _patience(task), memory), METHOD)
        return None if spins is None else spins.form
    if (form := matching_form(graph, memory)) is None or form.entries is None or not form.required.all():
        return None
    if (following := (yield from as_steps(embed(form.ends, len(form.required), _patience(task)), METHOD))) is None:
        return None
    if (side := form.sides()) is None:
        perfect = np.flatnonzero((yield from feasible.search(graph, task.allowance, method=METHOD)))
    elif 2 * len(perfect := form.largest_matching(side)) < len(side):
        raise ZeroProbability
    dimers = forms.of_dimers(graph, form, following, perfect)
    return lambda *_: dimers
